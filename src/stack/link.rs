//! The link between a stack's *scores*, in which it is linear, and its predictions.

use serde::{Deserialize, Serialize};

use super::numbers::{quantiles, softmax, variance};
use crate::data::scaling::standardised;
use crate::data::targets::Targets;
use crate::runtime::error::Result;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Link {
    /// `center + spread * score`.
    Values { center: f64, spread: f64 },
    /// The softmax of one score for each class.
    Classes(usize),
}

impl Link {
    /// Centres and scales by quantiles of the targets, so that a few far ones change nothing.
    pub(super) fn new(targets: &Targets, rows: &[usize]) -> Result<Self> {
        let Some(values) = targets.values() else { return Ok(Self::Classes(targets.outputs())) };
        let values = rows.iter().map(|&row| values[row]);
        let [least, low, center, high, most] =
            quantiles(values.clone(), [0.0, 0.05, 0.5, 0.95, 1.0])?;
        // For normal targets, this is their standard deviation.
        let (robust, range) = ((high - low) / 3.29, most - least);
        let deviation = || range * variance(values.map(|value| (value - least) / range)).sqrt();
        let spread = if robust > 1e-6 * range || range == 0.0 { robust } else { deviation() };
        Ok(Self::Values { center, spread })
    }

    pub(super) fn outputs(self) -> usize {
        self.classes().unwrap_or(1)
    }

    pub(super) fn classes(self) -> Option<usize> {
        match self {
            Self::Values { .. } => None,
            Self::Classes(count) => Some(count),
        }
    }

    /// A value as a score. A probability stays one.
    pub(super) fn standardised(self, value: f64) -> f64 {
        match self {
            Self::Values { center, spread } => standardised(value, center, spread),
            Self::Classes(_) => value.clamp(0.0, 1.0),
        }
    }

    /// Replaces one row's scores by its prediction.
    pub(super) fn predict(self, scores: &mut [f64]) {
        match self {
            Self::Values { center, spread } => scores[0] = center + spread * scores[0],
            Self::Classes(_) => softmax(scores),
        }
    }
}
