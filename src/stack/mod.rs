//! Local stacking: the most accurate way that this crate has to combine models.
//!
//! The base models are joined by an [`expert`] of the stack's own, a Gaussian process in a learned
//! [`metric`]. A [`global`] stack weighs these members for the chosen loss, and a [`local`] fit
//! corrects it from place to place. [`fit`] scores each part on rows that it did not learn from,
//! so a part that a table cannot support gets no weight.

mod exam;
mod expert;
mod fit;
mod global;
mod local;
mod metric;
mod numbers;
mod panel;
mod predict;
mod rounds;
#[cfg(test)]
mod tests;
mod units;
// Only a pickle can hold a stack of format 1.
#[cfg_attr(not(feature = "python"), allow(dead_code))]
pub(crate) mod v1;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::global::{Global, Plain};
use self::local::Local;
use self::panel::Link;
use self::predict::Members;

use crate::data::sample::HeldOut;
use crate::runtime::error::{Result, require, require_finite, require_size};
use crate::tune::grid::Surface;
use crate::voters::ballot::Candidate;

/// A fitted local stack, for one output or for classes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    members: Members,
    global: Global,
    local: Local,
    plain: Plain,
}

/// What a fit learned about itself.
pub(crate) struct Tuning {
    /// The finished blend's predictions.
    pub(crate) held_out: HeldOut,
    /// The held-out score of each local kernel, at its best penalty, and the best kernel.
    pub(crate) surface: Surface,
    pub(crate) best: Candidate,
    /// The score of `held_out`.
    pub(crate) score: f64,
}

/// Each model's prediction times its weight, plus the other terms, is the stack's prediction.
pub(crate) struct Terms {
    /// Queries by models.
    pub(crate) model_weights: Array2<f64>,
    /// Each is queries by outputs.
    pub(crate) others: Vec<(&'static str, Array2<f64>)>,
}

impl Stack {
    /// The weight of each base model in the global stack, and then the expert's.
    pub(crate) fn member_weights(&self) -> Vec<f64> {
        let mut weights = vec![0.0; self.members.count()];
        self.global.credit(&self.global.weights, &mut weights);
        let expert = weights.drain(self.members.models()..).fold(0.0, |sum, weight| sum + weight);
        self.members.convert(&mut weights);
        weights.push(expert);
        weights
    }

    /// The weights of the best linear stack of the base models alone.
    pub(crate) fn global_weights(&self) -> Vec<f64> {
        let mut weights = self.plain.weights.clone();
        self.members.convert(&mut weights);
        weights
    }

    /// That stack's constant; 0 among classes.
    pub(crate) fn intercept(&self) -> f64 {
        let Link::Values { center, spread } = self.members.link else { return 0.0 };
        let shifts = self.plain.weights.iter().zip(&self.members.units);
        center
            + spread * self.plain.offset
            + shifts.map(|(weight, unit)| weight * (unit.shift - center)).sum::<f64>()
    }

    /// How far one standard deviation of each input moves a row. Their squares add up to 1.
    pub(crate) fn column_weights(&self) -> Vec<f64> {
        let (metric, mut weights) = (&self.members.metric, vec![0.0; self.members.inputs]);
        let length =
            metric.reaches().map(|reach| reach * reach).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        metric
            .axes
            .columns
            .iter()
            .zip(metric.reaches())
            .for_each(|(&column, reach)| weights[column] = reach / length);
        weights
    }

    /// One row of alpha, beta, penalty and weight for each local fit that is averaged.
    pub(crate) fn candidates(&self) -> Array2<f64> {
        let mix = &self.local.mix;
        Array2::from_shape_fn((mix.weights.len(), 4), |(fit, column)| {
            let Candidate { alpha, beta } = mix.kernels[fit / mix.penalties.len()];
            [alpha, beta, mix.penalties[fit % mix.penalties.len()], mix.weights[fit]][column]
        })
    }

    /// Radial kernels on Euclidean distances between [`Stack::place`]s, with weights that add to 1.
    pub(crate) fn kernels(&self) -> Vec<(Candidate, f64)> {
        let mix = &self.local.mix;
        let total: f64 = mix.weights.iter().sum();
        if !total.is_normal() {
            return vec![(mix.kernels[0], 1.0)];
        }
        let shares = mix
            .weights
            .chunks(mix.penalties.len())
            .map(|weights| weights.iter().sum::<f64>() / total);
        mix.kernels.iter().copied().zip(shares).filter(|(_, share)| *share > 0.0).collect()
    }

    /// Refuses a stored stack that does not fit so many inputs, columns of predictions and classes.
    pub(crate) fn check(
        &self,
        inputs: usize,
        columns: usize,
        classes: Option<usize>,
    ) -> Result<()> {
        let Members { link, units, metric, expert, .. } = &self.members;
        let outputs = link.outputs();
        require(
            link.classes() == classes && outputs > 0,
            "the stack's classes",
            "those of the model",
            outputs as f64,
        )?;
        if let Link::Values { center, spread } = link {
            require_finite([center, spread], "the stack's scale")?;
        }
        require_size("inputs of the stack", inputs, self.members.inputs)?;
        require_size("predictions of the stack", columns, units.len().saturating_mul(outputs))?;
        require_finite(
            units.iter().flat_map(|unit| [&unit.shift, &unit.slope]),
            "the models' units",
        )?;
        metric.check(inputs)?;
        expert.iter().try_for_each(|expert| expert.check(metric.width(), classes))?;
        self.global.check(self.members.count(), outputs)?;
        self.plain.check(units.len())?;
        self.local.check(metric.width(), self.global.terms.len())
    }
}
