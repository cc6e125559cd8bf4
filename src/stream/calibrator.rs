//! A stream's intervals and sets.
//!
//! A row's conformal score is its residual over the [`Scale`] expected for it, or among classes the
//! probability denied to the true one.

use serde::{Deserialize, Serialize};

use super::config::discount;
use super::features::FeatureMap;
use super::learner::Forecast;
use super::quantiles::{Quantiles, Ranked};
use super::scale::{PastError, Scale};
use super::{Config, Context, Outcome, require_bounded};
use crate::runtime::error::{Result, require};
use crate::runtime::stored;

/// After a run of exact forecasts the scale is 0, and a score counts as at most this.
const LARGEST_SCORE: f64 = 1e3;
/// A vote's offset varies from row to row, and is smoothed with this half-life.
const OFFSET_HALF_LIFE: f64 = 3.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Calibrator {
    scale: Scale,
    pub(super) quantiles: Quantiles,
    offset: f64,
}

/// How a forecast fared against the intervals or sets that were issued with it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scored {
    ranked: Ranked,
    #[serde(with = "stored::floats")]
    features: Vec<f64>,
    mean: f64,
    factor: f64,
    offset: f64,
}

/// [`Scale::mean`] for each place in a batch of forecasts.
pub(super) struct MeanErrors {
    latest_batch: usize,
    /// For the places within the latest batch's length, and then for each doubling of it.
    means: Vec<f64>,
}

impl MeanErrors {
    pub(super) fn at(&self, place: usize) -> f64 {
        self.means[doublings(place, self.latest_batch).min(self.means.len() - 1)]
    }
}

/// How often `batch` must be doubled to reach beyond `place`.
fn doublings(place: usize, batch: usize) -> usize {
    (place / batch).checked_ilog2().map_or(0, |power| power as usize + 1)
}

impl Calibrator {
    pub(super) fn new(map: &FeatureMap) -> Result<Self> {
        Ok(Self { scale: Scale::new(&map.layout())?, quantiles: Quantiles::new(), offset: 0.0 })
    }

    /// Rows within the length of the latest batch are expected to fare as it did. A later row lies
    /// further ahead, as the middle row of a longer batch would.
    pub(super) fn mean_errors(&self, rows: usize) -> MeanErrors {
        let latest_batch = self.scale.latest_batch().max(1);
        let usual = self.scale.mean(latest_batch);
        let further = (1..=doublings(rows.saturating_sub(1), latest_batch)).map(|power| {
            // The places from 2^(power - 1) to 2^power batches have their middle at 3/4 of the end.
            usual.max(self.scale.mean(3 * (latest_batch << power) / 2))
        });
        MeanErrors { latest_batch, means: std::iter::once(usual).chain(further).collect() }
    }

    /// What a regression's mean error is multiplied by on this row.
    pub(super) fn factor(&self, context: Context, inputs: &[f64], forecast: &Forecast) -> f64 {
        self.scale.factor(context, &scale_features(context, inputs, forecast))
    }

    /// `mean` is the [`MeanErrors`] of the row's place, and `offset` the learner's.
    pub(super) fn score(
        &self,
        context: Context,
        inputs: &[f64],
        forecast: &Forecast,
        [mean, offset]: [f64; 2],
        truth: &[f64],
    ) -> Scored {
        if context.config.classes.is_some() {
            let class = truth.iter().position(|&indicator| indicator > 0.0).unwrap_or(0);
            let ranked = self.quantiles.rank(forecast.score_of(class), class);
            return Scored { ranked, features: Vec::new(), mean, factor: 1.0, offset };
        }
        let features = scale_features(context, inputs, forecast);
        let (residual, factor) =
            (truth[0] - forecast.values()[0], self.scale.factor(context, &features));
        let score = if residual == 0.0 { 0.0 } else { residual / (mean * factor) };
        let ranked = self.quantiles.rank(score.clamp(-LARGEST_SCORE, LARGEST_SCORE), 0);
        Scored { ranked, features, mean, factor, offset }
    }

    pub(super) fn learn(
        &mut self,
        context: Context,
        forecast: &Forecast,
        scored: &Scored,
        outcome: &Outcome,
    ) {
        let (weight, batch) = (outcome.relative_weight, outcome.batch);
        let is_regression = context.config.classes.is_none();
        // The first batch of a regression has no scale to be scored by.
        if !is_regression
            || scored.mean > 0.0
            || scored.ranked.is_zero()
            || self.quantiles.len() > 0
        {
            self.quantiles.learn(scored.ranked, weight, batch);
        }
        if is_regression {
            let kept = if context.config.stacked { 0.0 } else { discount(OFFSET_HALF_LIFE) };
            self.offset = scored.offset + kept * (self.offset - scored.offset);
            let residual = outcome.truth[0] - forecast.values()[0];
            let (factor, offset, batch) = (scored.factor, self.offset, batch as f64);
            let error = PastError { residual, factor, weight, offset, batch };
            self.scale.learn(context, &scored.features, scored.mean, error);
        }
    }

    pub(super) fn check(&self, map: &FeatureMap) -> Result<()> {
        self.scale.check(&map.layout())?;
        require_bounded(&[self.offset])?;
        self.quantiles.check()
    }
}

impl Scored {
    pub(super) fn check(&self, config: &Config, map: &FeatureMap) -> Result<()> {
        let (found, needed) = (self.features.len(), Scale::features(&map.layout()));
        let is_whole = config.classes.is_some() || found == needed;
        require(is_whole, "the features of a score", "those of the scale", found as f64)?;
        require_bounded(self.features.iter().chain(&[self.mean, self.factor, self.offset]))?;
        self.ranked.check()
    }
}

fn scale_features(context: Context, inputs: &[f64], forecast: &Forecast) -> Vec<f64> {
    let layout = context.map.layout();
    match &forecast.intermediates {
        Some((intermediates, _)) => Scale::unsigned(&layout, &intermediates.features),
        None => Scale::unsigned(&layout, &context.map.features(inputs, &[])),
    }
}
