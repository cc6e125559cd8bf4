//! What the Gaussian process regresses: one-hot classes, or a target both warped and as it is.
//!
//! A target is first mapped to `u` in [0, 1]. The warp `ln(1 + (e^w - 1) u) / w` then runs from a
//! logarithm (`w` large) through the identity to a mirrored logarithm. It is learned with the
//! covariance, as in Snelson, Rasmussen and Ghahramani (2004).

use serde::{Deserialize, Serialize};

use crate::data::targets::Targets;
use crate::runtime::error::{Result, require};
use crate::stack::numbers::{inner, range};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Response {
    Classes(usize),
    Values { low: f64, range: f64, warp: f64 },
}

impl Response {
    /// The unwarped response.
    pub(super) fn new(targets: &Targets, rows: &[usize]) -> Self {
        let Some(values) = targets.values() else { return Self::Classes(targets.outputs()) };
        let [low, high] = range(rows.iter().map(|&row| values[row]));
        Self::Values { low, range: (high - low).max(f64::MIN_POSITIVE), warp: 0.0 }
    }

    pub(super) fn warped(self, warp: f64) -> Self {
        match self {
            Self::Values { low, range, .. } => Self::Values { low, range, warp },
            classes => classes,
        }
    }

    pub(super) fn outputs(self) -> usize {
        match self {
            Self::Classes(count) => count,
            Self::Values { .. } => 2,
        }
    }

    fn encode(self, targets: &Targets, row: usize, output: usize) -> f64 {
        match self {
            Self::Classes(_) => f64::from(targets.class(row) == output),
            Self::Values { low, range, warp } => {
                let share = (targets.value(row) - low) / range;
                if output == 0 && warp.abs() > 1e-9 {
                    (warp.exp_m1() * share).ln_1p() / warp
                } else {
                    share
                }
            }
        }
    }

    /// Fills `columns` with the rows' outputs less their means, and returns those. The means are of
    /// the first rows, as many as there are `noise_factors`.
    pub(super) fn fill(
        self,
        targets: &Targets,
        rows: &[usize],
        noise_factors: &[f64],
        columns: &mut [f64],
    ) -> Vec<f64> {
        let weights: Vec<f64> = noise_factors.iter().map(|factor| factor.recip()).collect();
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let means = columns.chunks_exact_mut(rows.len()).enumerate().map(|(output, column)| {
            for (out, &row) in column.iter_mut().zip(rows) {
                *out = self.encode(targets, row, output);
            }
            let mean = inner(column, &weights) / total;
            column.iter_mut().for_each(|value| *value -= mean);
            mean
        });
        means.collect()
    }

    /// The logarithm of the warp's slope at a row's target.
    pub(super) fn log_slope(self, targets: &Targets, row: usize) -> f64 {
        match self {
            Self::Values { warp, .. } if warp.abs() > 1e-9 => {
                (warp.exp_m1() / warp).ln() - warp * self.encode(targets, row, 0)
            }
            _ => 0.0,
        }
    }

    /// Turns predicted outputs into the targets' units.
    pub(super) fn decode(self, margin: f64, outputs: &mut [f64]) {
        let Self::Values { low, range, warp } = self else { return };
        if warp.abs() > 1e-9 {
            outputs[0] = (warp * outputs[0].clamp(-1.0, 2.0)).exp_m1() / warp.exp_m1();
        }
        outputs.iter_mut().for_each(|u| *u = low + range * u.max(-margin).min(1.0 + margin));
    }

    pub(super) fn check(self, classes: Option<usize>) -> Result<()> {
        let fits = match self {
            Self::Classes(count) => classes == Some(count),
            Self::Values { .. } => classes.is_none(),
        };
        require(fits, "the process's outputs", "those of the model", self.outputs() as f64)
    }
}
