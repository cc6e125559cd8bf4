//! The gate: a mixture of experts (Jacobs, Jordan, Nowlan and Hinton, 1991) whose shares say which
//! model to trust at each row.
//!
//! ```text
//! logits = slopes' f + outputs' softplus(hidden' f) + the effects of the row's levels
//! shares = max(softmax(logits) - trim, 0), rescaled to add up to 1
//! ```
//!
//! f are the row's [`features`]. The gated mixture is one more learner of the global stack, and
//! [`validation`] keeps it only where held-out rows show a gain.

mod features;
mod fit;
#[cfg(test)]
mod tests;
mod validation;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::features::{GateFeatures, Row};
pub(super) use self::validation::GateValidation;
use super::numbers::{add_scaled, flat, row_of};
use crate::data::features::Features;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::stored;
use crate::solve::softmax::softmax;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Gate {
    pub(super) features: GateFeatures,
    network: Network,
    /// Each model's mean share on the held-out rows.
    #[serde(with = "stored::floats")]
    mean_shares: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Network {
    /// Features by the models' `slopes`, and then the `hidden` units'.
    #[serde(with = "stored::matrix")]
    first: Array2<f64>,
    /// Hidden units by models.
    #[serde(with = "stored::matrix")]
    outputs: Array2<f64>,
    /// Levels by models.
    #[serde(with = "stored::matrix")]
    effects: Array2<f64>,
    /// A softmax never reaches 0, and a specialist can be wrong without bound outside its region.
    trim: f64,
}

/// The gate at one row.
#[derive(Default)]
pub(super) struct Gating {
    row: Row,
    /// One for each of the gate's models.
    shares: Vec<f64>,
}

/// A smooth `max(z, 0)`, less its value at 0, and its slope.
fn softplus(z: f64) -> (f64, f64) {
    let root = (z * z + 0.25).sqrt();
    (0.5 * (z + root) - 0.25, 0.5 * (1.0 + z / root))
}

impl Network {
    /// `layer` is the first layer's output. Replaces its first numbers by the models' softmax.
    fn activate(&self, layer: &mut [f64], levels: &[usize]) {
        let (logits, hidden) = layer.split_at_mut(self.outputs.ncols());
        for (&z, outputs) in hidden.iter().zip(flat(&self.outputs).chunks_exact(logits.len())) {
            add_scaled(logits, softplus(z).0, outputs);
        }
        levels.iter().for_each(|&level| add_scaled(logits, 1.0, row_of(&self.effects, level)));
        softmax(logits);
    }

    fn shares(&self, values: &[f64], levels: &[usize], out: &mut Vec<f64>) {
        out.clear();
        out.resize(self.first.ncols(), 0.0);
        for (&value, slopes) in values.iter().zip(flat(&self.first).chunks_exact(out.len())) {
            add_scaled(out, value, slopes);
        }
        self.activate(out, levels);
        out.truncate(self.outputs.ncols());
        out.iter_mut().for_each(|share| *share = (*share - self.trim).max(0.0));
        let total: f64 = out.iter().sum();
        out.iter_mut().for_each(|share| *share /= total);
    }
}

/// Fills `out` with the mixture of the `models`' predictions under their `shares`.
fn mix(models: &[usize], shares: &[f64], predictions: &[f64], out: &mut [f64]) {
    out.fill(0.0);
    for (model, &share) in models.iter().zip(shares) {
        add_scaled(out, share, &predictions[model * out.len()..]);
    }
}

impl Gate {
    /// Appends the gated mixture, of so many `outputs`, to one row of the learners' `predictions`.
    pub(super) fn append(
        &self,
        (rows, row): (Features, usize),
        outputs: usize,
        predictions: &mut Vec<f64>,
        work: &mut Gating,
    ) {
        self.features.compute((rows, row), predictions, outputs, &mut work.row);
        self.network.shares(&work.row.values, &work.row.levels, &mut work.shares);
        let width = predictions.len();
        predictions.resize(width + outputs, 0.0);
        let (models, mixture) = predictions.split_at_mut(width);
        mix(&self.features.models, &work.shares, models, mixture);
    }

    /// Hands the last of the learners' `weights`, the gate's own, on to those that it mixes: by
    /// their shares `at` a row, or else by their mean shares.
    pub(super) fn pass_weight(&self, weights: &mut Vec<f64>, at: Option<&Gating>) {
        let (own, shares) = (weights.pop(), at.map_or(&self.mean_shares, |work| &work.shares));
        for (&model, share) in self.features.models.iter().zip(shares) {
            weights[model] += own.unwrap_or(0.0) * share;
        }
    }

    pub(super) fn check(&self, inputs: usize, given: usize) -> Result<()> {
        let Self { features, network: Network { first, outputs, effects, .. }, mean_shares } = self;
        features.check(inputs, given)?;
        let mixed = features.models.len();
        require_size("mean shares of the gate", mixed, mean_shares.len())?;
        let found = (first.dim(), outputs.ncols(), effects.dim());
        let first = (features.width(), mixed.saturating_add(outputs.nrows()));
        let agree = found == (first, mixed, (features.levels(), mixed));
        require(agree, "the gate's weights", "one for each feature and model", mixed as f64)
    }
}
