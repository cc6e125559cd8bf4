//! The link between a stack's *scores*, in which it is linear, and its predictions.

use serde::{Deserialize, Serialize};

use super::numbers::{mean, quantiles, range, variance};
use crate::data::sample::Sample;
use crate::data::scaling::standardised;
use crate::formula::criterion::Criterion;
use crate::formula::loss::Loss;
use crate::runtime::error::{Result, require};
use crate::solve::softmax::softmax;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Link {
    /// `center + spread * score`.
    Values {
        center: f64,
        spread: f64,
        /// The least score of a learner, where means must be positive. `center` is then 0.
        #[serde(default)]
        floor: Option<f64>,
    },
    /// The softmax of one score for each class.
    Classes(usize),
}

impl Link {
    /// Centres and scales by quantiles of the targets, so that a few far ones change nothing.
    pub(super) fn new(sample: &Sample, rows: &[usize], criterion: Criterion) -> Result<Self> {
        let targets = sample.targets;
        let Some(values) = targets.values() else { return Ok(Self::Classes(targets.outputs())) };
        if let Criterion::BuiltIn(Loss::Tweedie { .. }) = criterion {
            return Self::of_means(rows.iter().map(|&row| values[row]));
        }
        let values = rows.iter().map(|&row| values[row]);
        let [least, low, center, high, most] =
            quantiles(values.clone(), [0.0, 0.05, 0.5, 0.95, 1.0])?;
        // For normal targets, this is their standard deviation.
        let (robust, range) = ((high - low) / 3.29, most - least);
        let deviation = || range * variance(values.map(|value| (value - least) / range)).sqrt();
        let spread = if robust > 1e-6 * range || range == 0.0 { robust } else { deviation() };
        Ok(Self::Values { center, spread, floor: None })
    }

    /// Scales by the mean. The floor lies well below that, and below every positive target.
    fn of_means(values: impl Iterator<Item = f64> + Clone) -> Result<Self> {
        let spread = mean(values.clone());
        require(spread > 1e-100, "the mean of y", "positive under this loss", spread)?;
        let [least, _] = range(values.filter(|&value| value > 0.0));
        let floor = (0.1 * least / spread).clamp(1e-12, 0.01);
        Ok(Self::Values { center: 0.0, spread, floor: Some(floor) })
    }

    /// The least score of a learner.
    pub(super) fn floor(self) -> f64 {
        if let Self::Values { floor: Some(floor), .. } = self { floor } else { f64::NEG_INFINITY }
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
            Self::Values { center, spread, .. } => standardised(value, center, spread),
            Self::Classes(_) => value.clamp(0.0, 1.0),
        }
    }

    /// Replaces one row's scores by its prediction.
    pub(super) fn predict(self, scores: &mut [f64]) {
        match self {
            Self::Values { center, spread, .. } => scores[0] = center + spread * scores[0],
            Self::Classes(_) => softmax(scores),
        }
    }
}
