//! The size of error to expect on a row: a recent mean, times a factor that depends on the row.
//!
//! Only intervals use it, and [`quantiles`](super::quantiles) keeps their coverage whatever it says.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::features::Layout;
use super::kalman::{Kalman, Prior};
use super::quantiles::WINDOW;
use super::{Context, require_bounded};
use crate::runtime::error::{Result, require};

/// The mean covers at least this many effective rows, `(sum w)^2 / sum w^2`, and this many batches.
const MEAN_ROWS: f64 = 64.0;
const MEAN_BATCHES: usize = 3;
/// So that it rises quickly, it is at least this share of the mean of so few effective rows.
const SHORT_SHARE: f64 = 0.7;
const SHORT_ROWS: f64 = 8.0;
/// The row's factor lies within e to this power, either way.
const LOG_FACTOR_RANGE: f64 = 3.0;
/// The factor's filter takes an error as at most this many times the expected one.
const LARGEST_RATIO: f64 = 6.0;
/// Sizes say less than signed errors do, so that filter has fewer Fourier features.
const FOURIER_FEATURES: usize = 48;
const PRIOR: Prior =
    Prior { transient: 0.0, level: 0.0, deviations: 0.25, fourier: 0.3, ..Prior::DRIFTING };

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scale {
    /// The latest errors, newest first.
    history: VecDeque<PastError>,
    /// The logarithm of the row's factor, fitted to the errors' Laplace likelihood.
    log_factor: Kalman,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[f64; 5]", into = "[f64; 5]")]
pub(super) struct PastError {
    /// The target less the forecast.
    pub(super) residual: f64,
    /// What [`Scale::factor`] said.
    pub(super) factor: f64,
    pub(super) weight: f64,
    /// What [`Learner::offset`](super::learner::Learner::offset) said.
    pub(super) offset: f64,
    /// The rows that were forecast together.
    pub(super) batch: f64,
}

impl From<[f64; 5]> for PastError {
    fn from([residual, factor, weight, offset, batch]: [f64; 5]) -> Self {
        Self { residual, factor, weight, offset, batch }
    }
}

impl From<PastError> for [f64; 5] {
    fn from(error: PastError) -> Self {
        [error.residual, error.factor, error.weight, error.offset, error.batch]
    }
}

impl Scale {
    pub(super) fn new(layout: &Layout) -> Result<Self> {
        Ok(Self {
            history: VecDeque::new(),
            log_factor: Kalman::new(PRIOR, layout, Self::features(layout), 1)?,
        })
    }

    /// How many of a row's features it uses.
    pub(super) fn features(layout: &Layout) -> usize {
        layout.fourier.end.min(layout.fourier.start + FOURIER_FEATURES)
    }

    /// Those features, with deviations of either sign alike.
    pub(super) fn unsigned(layout: &Layout, features: &[f64]) -> Vec<f64> {
        let mut features = features[..Self::features(layout)].to_vec();
        features[layout.deviations.clone()]
            .iter_mut()
            .for_each(|value| *value = value.abs().ln_1p());
        features
    }

    /// `features` are [unsigned](Scale::unsigned).
    pub(super) fn factor(&self, context: Context, features: &[f64]) -> f64 {
        let log = self.log_factor.predict(context.level, features, 0);
        log.clamp(-LOG_FACTOR_RANGE, LOG_FACTOR_RANGE).exp()
    }

    /// The rows of the latest batch.
    pub(super) fn latest_batch(&self) -> usize {
        self.history.front().map_or(1, |error| error.batch as usize)
    }

    /// The mean size that the latest errors would have had in batches of `batch` rows. A row of a
    /// shorter batch would then have had an older offset, by half the difference on average.
    pub(super) fn mean(&self, batch: usize) -> f64 {
        let (mut total, mut weights, mut squared_weights, mut short) = (0.0, 0.0, 0.0, 0.0);
        let longest_lag = self.history.len() / 2;
        for (age, error) in self.history.iter().enumerate() {
            let wanted = ((batch as f64 - error.batch) / 2.0).max(0.0);
            let lag = (wanted as usize).min(longest_lag);
            let Some(earlier) = self.history.get(age + lag) else { break };
            let mut residual = error.residual;
            if lag > 0 {
                // Beyond the history, the offset is taken to wander as a random walk does.
                residual += (error.offset - earlier.offset) * (wanted / lag as f64).sqrt();
            }
            total += error.weight * residual.abs() / error.factor;
            weights += error.weight;
            squared_weights += error.weight * error.weight;
            if weights * weights <= SHORT_ROWS * squared_weights {
                short = SHORT_SHARE * total / weights;
            }
            if age + 1 >= MEAN_BATCHES * batch && weights * weights >= MEAN_ROWS * squared_weights {
                break;
            }
        }
        if weights > 0.0 { short.max(total / weights) } else { 0.0 }
    }

    /// `mean` is what [`Scale::mean`] said when the row was forecast.
    pub(super) fn learn(
        &mut self,
        context: Context,
        features: &[f64],
        mean: f64,
        error: PastError,
    ) {
        if mean > 0.0 {
            let factor = self.factor(context, features);
            let step = (error.residual.abs() / (mean * factor)).min(LARGEST_RATIO) - 1.0;
            // At the edge of its range the factor is pushed no further.
            let at_edge = factor.ln() * step.signum() >= LOG_FACTOR_RANGE - 1e-9;
            let residual = if at_edge { 0.0 } else { step };
            // A heavy row is still one observation of the error's size.
            let precision = error.weight.min(1.0) / 2.0;
            self.log_factor.update(context.level, features, &[residual], precision);
        }
        self.history.truncate(WINDOW - 1);
        self.history.push_front(error);
    }

    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        for &error in &self.history {
            require_bounded(&<[f64; 5]>::from(error))?;
            let least = error.factor.min(error.weight).min(error.batch);
            require(least > 0.0, "an error's factor, weight and batch", "positive", least)?;
            require(error.batch < 1e15, "an error's batch", "countable", error.batch)?;
        }
        self.log_factor.check(Self::features(layout), 1)
    }
}
