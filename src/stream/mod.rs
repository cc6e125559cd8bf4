//! Blends forecasts as their targets arrive, in constant time and memory for each row.
//!
//! A forecast is a convex mean of candidates: the experts, and for a local stack its learned
//! [`corrections`]. An [`aggregator`] with a regret bound sets their weights, so a correction that
//! fails costs little. A [`calibrator`] adds intervals and sets.
//!
//! Every part learns from the forecast that could have been issued: one made before any target of
//! its batch, or of the `delay` rows before that batch, was known.
//!
//! A series is *at rest* on a row for which every base model predicts the last target that half of
//! them got right, such as the 0 of a night or a shutdown. Those rows say nothing of the others, so
//! they have a learner and a calibrator of their own. That calibrator takes a row once half of the
//! models predict that value, since errors near 0 would narrow the other rows' intervals.

mod aggregator;
mod calibrator;
mod config;
mod corrections;
mod features;
mod forecaster;
mod kalman;
mod learner;
mod newton;
mod order;
mod quantiles;
mod recency;
mod scale;
mod symmetric;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::aggregator::{Aggregator, Rule};
use self::calibrator::{Calibrator, Scored};
pub(crate) use self::config::Config;
pub use self::config::HalfLife;
use self::config::discount;
use self::features::FeatureMap;
pub(crate) use self::forecaster::{Forecaster, Row, Rows};
pub(crate) use self::learner::Forecast;
use self::learner::Learner;
pub(crate) use self::order::looks_shuffled;
pub(crate) use self::recency::Recency;
use crate::runtime::error::{Result, require, require_all, require_positive, require_size};
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::simd::Level;
use crate::runtime::stored;
use crate::{Control, Targets};

/// No forecast or coefficient is larger: targets are at most 1e100, and no part multiplies them by 1e20.
const LARGEST: f64 = 1e20 * MAX_VALUE;
/// A sample weight counts as at most this many times the fit's largest, so that regrets stay finite.
const HEAVIEST: f64 = 1e50;
/// Filters and quantiles take a sample weight relative to the recent mean, which has this half-life.
const WEIGHT_HALF_LIFE: f64 = 2000.0;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stream {
    config: Config,
    map: FeatureMap,
    /// Base predictions this close to a value count as that value.
    tolerance: f64,
    current: State,
    /// With a delay, the state before the `waiting` rows.
    lagging: Option<State>,
    waiting: VecDeque<Observation>,
    /// What sample weights are divided by.
    unit_weight: f64,
    /// The discounted sums of the weights, and of the rows.
    weight_sums: [f64; 2],
}

/// All that a stream has learned at one moment.
#[derive(Clone, Serialize, Deserialize)]
struct State {
    moving: Regime,
    resting: Option<Regime>,
    /// The last target that most base models got right.
    rest_value: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Regime {
    learner: Learner,
    /// Without a half-life, intervals and sets are not the stream's to give.
    calibrator: Option<Calibrator>,
}

/// What never changes in a stream, and the instruction set.
#[derive(Clone, Copy)]
struct Context<'a> {
    config: &'a Config,
    map: &'a FeatureMap,
    level: Level,
}

/// A row's target.
#[derive(Clone, Serialize, Deserialize)]
struct Outcome {
    /// The value, or 1 for the true class and 0 for the others.
    #[serde(with = "stored::floats")]
    truth: Vec<f64>,
    weight: f64,
    /// The weight over the recent mean of the weights.
    relative_weight: f64,
    /// The rows of positive weight that were forecast together, and whether this is their last.
    batch: usize,
    ends_batch: bool,
    /// Whether at least half of the base models got it right.
    is_exact: bool,
}

/// A target, with what was issued before it was known.
#[derive(Clone, Serialize, Deserialize)]
struct Observation {
    #[serde(with = "stored::floats")]
    inputs: Vec<f64>,
    forecast: Forecast,
    scored: Option<Scored>,
    outcome: Outcome,
}

/// Rows that were forecast together.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a, 'rows> {
    pub(crate) rows: Rows<'rows>,
    pub(crate) targets: &'a Targets,
    /// In one scale for the whole stream. A row of zero weight is forecast, and not learned from.
    pub(crate) weights: &'a [f64],
}

impl Stream {
    /// `relevance` says how much each input is thought to matter, in any scale. `unit_weight` is a
    /// large sample weight.
    pub(crate) fn new(
        config: Config,
        relevance: &[f64],
        tolerance: f64,
        unit_weight: f64,
    ) -> Result<Self> {
        config.check()?;
        let map = FeatureMap::new(relevance, if config.stacked { config.deviations() } else { 0 });
        let current =
            State { moving: Regime::new(&config, &map)?, resting: None, rest_value: None };
        let lagging = (config.delay > 0).then(|| current.clone());
        let (waiting, weight_sums) = (VecDeque::new(), [0.0; 2]);
        Ok(Self { config, map, tolerance, current, lagging, waiting, unit_weight, weight_sums })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Forecasts from all that is known. Its intervals serve the first `rows` places of a batch.
    pub(crate) fn forecaster(&self, rows: usize, control: &Control) -> Forecaster<'_> {
        let context = Context { config: &self.config, map: &self.map, level: control.level };
        Forecaster::new(context, &self.current, self.tolerance, rows)
    }

    /// Forecasts every row of the batch, shows each forecast to `watch`, and learns from them.
    /// An error leaves the stream part of the way, so callers work on a copy.
    pub(crate) fn learn(
        &mut self,
        batch: Batch,
        control: &Control,
        mut watch: impl FnMut(&Forecaster, &Row, &Forecast),
    ) -> Result<()> {
        let Self { config, map, tolerance, current, lagging, waiting, unit_weight, weight_sums } =
            self;
        let (context, count) = (Context { config, map, level: control.level }, batch.weights.len());
        let weight_of = |place: usize| (batch.weights[place] / *unit_weight).min(HEAVIEST);
        let counted = (0..count).filter(|&place| weight_of(place).is_normal());
        let (size, last) = (counted.clone().count(), counted.max());
        // The state changes with each row, so a longer batch is forecast from a copy.
        let copy = (count > 1).then(|| lagging.as_ref().unwrap_or(current).clone());
        let held = copy.as_ref().map(|state| Forecaster::new(context, state, *tolerance, count));
        for place in 0..count {
            control.check()?;
            let issuer = match &held {
                Some(held) => held,
                None => {
                    &Forecaster::new(context, lagging.as_ref().unwrap_or(current), *tolerance, 1)
                }
            };
            let row = batch.rows.row(place);
            let forecast = issuer.forecast(&row)?;
            watch(issuer, &row, &forecast);
            let weight = weight_of(place);
            if !weight.is_normal() {
                continue;
            }
            let [weights, rows] = weight_sums.map(|sum| sum * discount(WEIGHT_HALF_LIFE));
            *weight_sums = [weights + weight, rows + 1.0];
            let truth = truth_of(batch.targets, place);
            let scored = issuer.score(&row, &forecast, &truth);
            let outcome = Outcome {
                is_exact: row.share_predicting(truth[0], *tolerance) >= 0.5,
                truth,
                weight,
                relative_weight: (weight * (weight_sums[1] / weight_sums[0]))
                    .max(f64::MIN_POSITIVE),
                batch: size,
                ends_batch: Some(place) == last,
            };
            let observation = Observation { inputs: row.inputs, forecast, scored, outcome };
            current.learn(context, &observation)?;
            if let Some(lagging) = lagging {
                waiting.push_back(observation);
                for due in waiting.drain(..waiting.len().saturating_sub(config.delay)) {
                    lagging.learn(context, &due)?;
                }
            }
        }
        Ok(())
    }

    /// After a refit of the stack, replaces the blend by one that has learned the experts'
    /// out-of-fold predictions in `record`.
    pub(crate) fn restart_blend(&mut self, record: Batch) {
        let mut blend = Aggregator::new(Rule::MlPoly, self.config.experts);
        for (place, weight) in record.weights.iter().enumerate() {
            let mixture = blend.mix(record.rows.experts.row(place).to_vec());
            let weight = (weight / self.unit_weight).min(HEAVIEST);
            let truth = truth_of(record.targets, place);
            blend.step(&mixture, &truth, weight, self.config.loss, f64::INFINITY);
        }
        for state in std::iter::once(&mut self.current).chain(&mut self.lagging) {
            state
                .moving
                .learner
                .corrections
                .iter_mut()
                .for_each(|corrections| corrections.set_blend(blend.clone()));
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { config, map, .. } = self;
        config.check()?;
        map.check(config.inputs, if config.stacked { config.deviations() } else { 0 })?;
        require_size("lagging states", usize::from(config.delay > 0), self.lagging.iter().len())?;
        for state in std::iter::once(&self.current).chain(&self.lagging) {
            for Regime { learner, calibrator } in
                std::iter::once(&state.moving).chain(&state.resting)
            {
                learner.check(config, map)?;
                let is_ordered = config.half_life != HalfLife::None;
                require_size("calibrators", is_ordered.into(), calibrator.iter().len())?;
                calibrator.iter().try_for_each(|calibrator| calibrator.check(map))?;
            }
        }
        for Observation { inputs, forecast, scored, outcome } in &self.waiting {
            forecast.check(config, inputs)?;
            scored.iter().try_for_each(|scored| scored.check(config, map))?;
            outcome.check(config)?;
        }
        require_positive("the unit of the weights", self.unit_weight)?;
        require_sums(&self.weight_sums)
    }
}

impl State {
    fn learn(&mut self, context: Context, observation: &Observation) -> Result<()> {
        let Observation { inputs, forecast, scored, outcome } = observation;
        if outcome.is_exact {
            self.rest_value = Some(outcome.truth[0]);
            if self.resting.is_none() {
                self.resting = Some(Regime::new(context.config, context.map)?);
            }
        }
        self.regime(forecast.at_rest).learner.learn(context, inputs, forecast, outcome);
        let calibrator = self.regime(forecast.half_at_rest).calibrator.as_mut();
        if let Some((calibrator, scored)) = calibrator.zip(scored.as_ref()) {
            calibrator.learn(context, forecast, scored, outcome);
        }
        if outcome.ends_batch {
            for regime in std::iter::once(&mut self.moving).chain(&mut self.resting) {
                regime.learner.close_round(context.config);
            }
        }
        Ok(())
    }

    fn regime(&mut self, at_rest: bool) -> &mut Regime {
        self.resting.as_mut().filter(|_| at_rest).unwrap_or(&mut self.moving)
    }
}

impl Regime {
    fn new(config: &Config, map: &FeatureMap) -> Result<Self> {
        let is_ordered = config.half_life != HalfLife::None;
        let calibrator = is_ordered.then(|| Calibrator::new(map)).transpose()?;
        Ok(Self { learner: Learner::new(config, map)?, calibrator })
    }
}

impl Outcome {
    fn check(&self, config: &Config) -> Result<()> {
        require_size("outputs of a waiting row", config.outputs(), self.truth.len())?;
        let least = self.weight.min(self.relative_weight);
        require(least > 0.0, "the weight of a waiting row", "positive", least)?;
        require(self.batch < 1 << 48, "a waiting row's batch", "countable", self.batch as f64)?;
        require_bounded(self.truth.iter().chain([&self.weight, &self.relative_weight]))
    }
}

fn truth_of(targets: &Targets, row: usize) -> Vec<f64> {
    (0..targets.outputs()).map(|output| targets.truth(row, output)).collect()
}

fn require_bounded<'a>(values: impl IntoIterator<Item = &'a f64> + Clone) -> Result<()> {
    require_all(values, "a stream's numbers", "finite and at most 1e120 in size", |value| {
        value.abs() <= LARGEST
    })
}

/// For sums of weighted squares, which may be far larger.
fn require_sums(values: &[f64]) -> Result<()> {
    require_all(values, "a stream's sums", "from 0 to 1e300", |sum| (0.0..=1e300).contains(&sum))
}
