//! Forecasts a row by ML-Poly over the experts and their corrections, and learns from its target.

use ndarray::aview1;
use serde::{Deserialize, Serialize};

use super::aggregator::{Aggregator, Mixture, Rule};
use super::corrections::{Corrections, Intermediates, REGRET_HALF_LIFE};
use super::features::FeatureMap;
use super::{Config, Context, Outcome, require_bounded};
use crate::formula::aggregate::argmax;
use crate::runtime::error::{Result, require_size};

/// The stack and its corrections may leave the range of the base predictions and the past targets
/// by this share of its width, which lets them follow a trend.
pub(super) const MARGIN: f64 = 0.1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Learner {
    /// Its candidates are the experts and, for a stack, the corrections and `one_step`'s mean.
    pub(super) aggregator: Aggregator,
    /// Follows the best of the same candidates, by forecasts made one row ahead. It sees a change
    /// within a batch, where the issued forecasts all predate it.
    one_step: Option<Aggregator>,
    pub(super) corrections: Option<Corrections>,
    /// The least and the greatest target so far.
    target_range: Option<[f64; 2]>,
}

/// The answer for one row.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Forecast {
    pub(super) mixture: Mixture,
    /// For a stack, with the mixture of `one_step`. A row that waits has no more use for them.
    #[serde(skip)]
    pub(super) intermediates: Option<(Intermediates, Mixture)>,
    /// Whether it came from the learner of the rows at rest.
    pub(super) at_rest: bool,
    /// Whether the calibrator of those rows gives its intervals.
    pub(super) half_at_rest: bool,
}

impl Learner {
    pub(super) fn new(config: &Config, map: &FeatureMap) -> Result<Self> {
        Ok(Self {
            aggregator: Aggregator::new(Rule::MlPoly, candidates(config)),
            one_step: config
                .stacked
                .then(|| Aggregator::new(Rule::RegretMatching, candidates(config) - 1)),
            corrections: config.stacked.then(|| Corrections::new(config, map)).transpose()?,
            target_range: None,
        })
    }

    /// One expert at least must have answered.
    pub(super) fn forecast(&self, context: Context, inputs: &[f64], experts: &[f64]) -> Forecast {
        let mut candidates = experts.to_vec();
        let intermediates =
            self.corrections.as_ref().zip(self.one_step.as_ref()).map(|(corrections, one_step)| {
                let range = context.config.classes.is_none().then(|| self.allowed_range(experts));
                if let Some([low, high]) = range {
                    candidates[0] = candidates[0].clamp(low, high);
                }
                let intermediates = corrections.append_candidates(context, inputs, &mut candidates);
                if let Some([low, high]) = range {
                    let corrected = &mut candidates[experts.len()..];
                    corrected.iter_mut().for_each(|value| *value = value.max(low).min(high));
                }
                let one_step = one_step.mix(candidates.clone());
                candidates.extend(&one_step.value);
                (intermediates, one_step)
            });
        let mixture = self.aggregator.mix(candidates);
        Forecast { mixture, intermediates, at_rest: false, half_at_rest: false }
    }

    /// The range of the base predictions and the past targets, widened by [`MARGIN`]. The stack
    /// stands in for the base models where none of them answers as an expert.
    fn allowed_range(&self, experts: &[f64]) -> [f64; 2] {
        let (stack, models) = experts.split_at(1);
        let predictions = if models.iter().all(|model| model.is_nan()) { stack } else { models };
        let known = predictions.iter().chain(self.target_range.iter().flatten()).copied();
        let (low, high) = (known.clone().fold(f64::MAX, f64::min), known.fold(f64::MIN, f64::max));
        let margin = MARGIN * (high - low);
        [low - margin, high + margin]
    }

    pub(super) fn learn(
        &mut self,
        context: Context,
        inputs: &[f64],
        issued: &Forecast,
        outcome: &Outcome,
    ) {
        let (config, Outcome { truth, weight, .. }) = (context.config, outcome);
        self.aggregator.observe(&issued.mixture, truth, *weight, config.loss);
        if config.stacked {
            let experts = &issued.mixture.candidates[..config.experts * config.outputs()];
            let is_stale = outcome.batch > 1 || config.delay > 0;
            let latest = if is_stale { &self.forecast(context, inputs, experts) } else { issued };
            if let (Some(corrections), Some(one_step), Some((intermediates, mixture))) =
                (&mut self.corrections, &mut self.one_step, &latest.intermediates)
            {
                corrections.learn(context, intermediates, outcome);
                one_step.step(
                    mixture,
                    truth,
                    *weight,
                    config.loss,
                    config.half_life.rows_or(REGRET_HALF_LIFE),
                );
            }
        }
        let target = outcome.truth[0];
        let [low, high] = self.target_range.unwrap_or([target; 2]);
        self.target_range = Some([low.min(target), high.max(target)]);
    }

    /// Moves the weights, once a whole batch has been learned.
    pub(super) fn close_round(&mut self, config: &Config) {
        // `one_step` has dealt with a break by now, so the break is not held against it.
        let charged = candidates(config) - usize::from(config.stacked);
        self.aggregator.close_round(config.half_life.rows_or(f64::INFINITY), charged);
    }

    /// Each expert's weight in a forecast. With corrections, one may be negative.
    pub(super) fn weights(&self, context: Context, forecast: &Forecast) -> Vec<f64> {
        let mut weights = forecast.shares();
        let shares = weights.split_off(context.config.experts);
        if let Some((corrections, (intermediates, _))) =
            self.corrections.as_ref().zip(forecast.intermediates.as_ref())
        {
            corrections.add_expert_weights(context, intermediates, &shares, &mut weights);
        }
        weights
    }

    /// What a regression's forecast owes to the latest targets, and so would be stale in a long
    /// batch. For a vote it is the distance from the first expert, which has the longest memory.
    pub(super) fn offset(&self, config: &Config, forecast: &Forecast) -> f64 {
        let Mixture { candidates, value, .. } = &forecast.mixture;
        match self.corrections.as_ref().zip(forecast.intermediates.as_ref()) {
            Some((corrections, (intermediates, _))) => {
                corrections.offset(intermediates, &forecast.shares()[config.experts..])
            }
            None => value[0] - candidates[0],
        }
    }

    pub(super) fn check(&self, config: &Config, map: &FeatureMap) -> Result<()> {
        self.aggregator.check(candidates(config))?;
        require_size("corrections", config.stacked.into(), self.corrections.iter().len())?;
        require_size(
            "aggregators of single rows",
            config.stacked.into(),
            self.one_step.iter().len(),
        )?;
        self.corrections.iter().try_for_each(|corrections| corrections.check(config, map))?;
        self.one_step.iter().try_for_each(|one_step| one_step.check(candidates(config) - 1))?;
        require_bounded(self.target_range.iter().flatten())
    }
}

impl Forecast {
    /// One value, or one probability for each class.
    pub(crate) fn values(&self) -> &[f64] {
        &self.mixture.value
    }

    /// The weight of each expert and correction, with what reaches it through `one_step`.
    fn shares(&self) -> Vec<f64> {
        let mut shares = self.mixture.weights.clone();
        if let Some((_, one_step)) = &self.intermediates {
            let through = shares.pop().unwrap_or(0.0);
            shares
                .iter_mut()
                .zip(&one_step.weights)
                .for_each(|(share, weight)| *share += through * weight);
        }
        shares
    }

    /// The conformal score of a class: the probability denied to it. The likeliest class is in
    /// every set, so it scores below any other.
    pub(super) fn score_of(&self, class: usize) -> f64 {
        f64::from(argmax(aview1(self.values())) != class) - self.values()[class]
    }

    /// Whether the set that holds the scores up to `ceiling` has this class.
    pub(crate) fn admits(&self, class: usize, ceiling: f64) -> bool {
        self.score_of(class) <= ceiling.max(0.0)
    }

    pub(super) fn check(&self, config: &Config, inputs: &[f64]) -> Result<()> {
        self.mixture.check(candidates(config), config.outputs())?;
        config.check_row(inputs, &self.mixture.candidates[..config.experts * config.outputs()])
    }
}

fn candidates(config: &Config) -> usize {
    config.experts + if config.stacked { Corrections::COUNT + 1 } else { 0 }
}
