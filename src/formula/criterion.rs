//! What a fit minimises: a built-in loss, or a custom one.

use ndarray::{ArrayView2, ArrayView3, Axis};

use super::loss::Loss;
use crate::data::targets::Targets;
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::zeros;

/// A custom loss. It sees many rows at once, so it may be a ranking score too.
pub trait CustomLoss: Send + Sync {
    /// One score for each candidate, where less is better. `predicted` is rows by candidates by
    /// outputs, and `weights` are positive.
    fn scores(
        &self,
        truth: &Targets,
        predicted: ArrayView3<f64>,
        weights: &[f64],
    ) -> Result<Vec<f64>>;
}

#[derive(Clone, Copy)]
pub(crate) enum Criterion<'a> {
    BuiltIn(Loss),
    Custom(&'a dyn CustomLoss),
}

impl Criterion<'_> {
    /// The weighted mean loss of each candidate. `predicted` is rows by candidates by outputs.
    pub(crate) fn scores(
        self,
        truth: &Targets,
        predicted: ArrayView3<f64>,
        weights: &[f64],
    ) -> Result<Vec<f64>> {
        let loss = match self {
            Self::BuiltIn(loss) => loss,
            Self::Custom(loss) => {
                let scores = loss.scores(truth, predicted, weights)?;
                require_size("scores of the loss", predicted.dim().1, scores.len())?;
                return Ok(scores);
            }
        };
        let total: f64 = weights.iter().sum();
        let mut scores = zeros(predicted.dim().1)?;
        for (score, predicted) in scores.iter_mut().zip(predicted.axis_iter(Axis(1))) {
            let losses = loss.of_rows(truth, predicted)?;
            *score =
                losses.iter().zip(weights).map(|(loss, weight)| loss * weight).sum::<f64>() / total;
        }
        Ok(scores)
    }

    /// The weighted mean loss of one set of predictions, rows by outputs.
    pub(crate) fn score(
        self,
        truth: &Targets,
        predicted: ArrayView2<f64>,
        weights: &[f64],
    ) -> Result<f64> {
        Ok(self.scores(truth, predicted.insert_axis(Axis(1)), weights)?[0])
    }
}
