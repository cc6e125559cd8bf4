//! The learned candidates of a local stack's stream. The last aggregator weighs them against the
//! experts, under its regret bound.
//!
//! | Candidate | Formula |
//! | --- | --- |
//! | The blend | ML-Poly on the experts |
//! | The leader | Regret matching on the experts, each with and without its recent bias |
//! | Two corrected blends | The blend plus a Kalman filter's estimate of its error, with and without the transient level |
//! | The mean | That of the targets so far, which foresees the total of rare large ones |
//!
//! Among classes the filter corrects the log probabilities, and no bias is learned.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::aggregator::{Aggregator, Mixture, Rule};
use super::config::discount;
use super::features::{FeatureMap, LEVEL, TRANSIENT};
use super::kalman::Kalman;
use super::newton::{newton_step, step_precision};
use super::{Config, Context, HalfLife, LARGEST, Outcome, require_bounded, require_sums};
use crate::runtime::error::{Result, require_size};
use crate::runtime::stored;
use crate::solve::softmax::softmax;

/// Half-lives in rows: of an expert's bias, of its squared errors, and of the inner aggregators.
const BIAS_HALF_LIFE: f64 = 5.0;
const ERROR_HALF_LIFE: f64 = 300.0;
pub(super) const REGRET_HALF_LIFE: f64 = 2000.0;
/// The Newton step of a robust loss takes its scale from the median of this many errors.
const TYPICAL_ERRORS: usize = 31;
/// The blend's probabilities are floored, so that a filter can revive a class.
const LEAST_PROBABILITY: f64 = 1e-4;
/// A confident forecast that fails moves the log odds no more than one of about 98% would.
const LEAST_CURVATURE: f64 = 0.02;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Corrections {
    blend: Aggregator,
    leader: Aggregator,
    #[serde(with = "stored::list")]
    errors: Vec<Errors>,
    filter: Kalman,
    /// The weighted mean of the targets, and the sum of its weights.
    #[serde(with = "stored::floats")]
    mean: Vec<f64>,
    total_weight: f64,
    /// The sizes of the blend's latest errors that were not 0.
    sizes: VecDeque<f64>,
}

/// One expert's recent errors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Errors {
    /// What it should have added to its forecasts.
    bias: f64,
    /// The discounted sum of their squares, and of the rows.
    squares: f64,
    rows: f64,
}

/// What the candidates of one row were made from.
#[derive(Clone)]
pub(super) struct Intermediates {
    blend: Mixture,
    leader: Mixture,
    pub(super) features: Vec<f64>,
    /// What each expert's deviation was multiplied by.
    deviation_factors: Vec<f64>,
    /// The sum of each squared deviation over that expert's past squared errors. The filter divides
    /// the row's weight by 1 plus this. It does not depend on the target, so it adds no bias.
    leverage: f64,
}

impl Corrections {
    /// Its candidates, in the order of the table above.
    pub(super) const COUNT: usize = 5;

    pub(super) fn new(config: &Config, map: &FeatureMap) -> Result<Self> {
        let layout = map.layout();
        Ok(Self {
            blend: Aggregator::new(Rule::MlPoly, config.experts),
            leader: Aggregator::new(Rule::RegretMatching, leaders(config)),
            errors: vec![Errors::default(); config.experts],
            filter: Kalman::new(config.prior(), &layout, layout.fourier.end, config.outputs())?,
            mean: vec![0.0; config.outputs()],
            total_weight: 0.0,
            sizes: VecDeque::new(),
        })
    }

    /// Appends its candidates to `out`, which holds the experts' forecasts.
    pub(super) fn append_candidates(
        &self,
        context: Context,
        inputs: &[f64],
        out: &mut Vec<f64>,
    ) -> Intermediates {
        let (Context { config, map, level }, experts) = (context, &out[..]);
        let (blend, mut leaders) = (self.blend.mix(experts.to_vec()), experts.to_vec());
        let each = experts.iter().zip(blend.value.iter().cycle());
        let mut deviations: Vec<f64> = each
            .map(|(expert, blend)| if expert.is_nan() { 0.0 } else { expert - blend })
            .collect();
        let (mut deviation_factors, mut leverage) = (Vec::new(), 0.0);
        if config.classes.is_some() {
            let logs = blend.value.iter().map(|&share| log(share));
            let mean = logs.clone().sum::<f64>() / blend.value.len() as f64;
            deviations.extend(logs.map(|log| log - mean));
        } else {
            leaders.extend(
                experts.iter().zip(&self.errors).map(|(value, errors)| value + errors.bias),
            );
            for (deviation, errors) in deviations.iter_mut().zip(&self.errors) {
                // With the row's own square in the mean, a feature is at most sqrt(rows + 1).
                let square = deviation.powi(2);
                let mean_square = (errors.squares + square) / (errors.rows + 1.0);
                let factor = if mean_square.is_normal() { mean_square.sqrt().recip() } else { 0.0 };
                leverage += square / errors.squares.max(f64::MIN_POSITIVE);
                *deviation *= factor;
                deviation_factors.push(factor);
            }
        }
        let intermediates = Intermediates {
            leader: self.leader.mix(leaders),
            features: map.features(inputs, &deviations),
            leverage: leverage.min(LARGEST),
            deviation_factors,
            blend,
        };
        out.extend(&intermediates.blend.value);
        out.extend(&intermediates.leader.value);
        let (first, outputs) = (out.len(), config.outputs());
        out.extend(
            (0..outputs).map(|output| self.filter.predict(level, &intermediates.features, output)),
        );
        for output in 0..outputs {
            out.push(out[first + output] - self.filter.coefficients(output)[TRANSIENT]);
        }
        out[first..]
            .chunks_exact_mut(outputs)
            .for_each(|shifts| intermediates.shift(config, shifts));
        // Without a half-life, a stream starts cold at each renewal and sees too few targets.
        let has_mean = self.total_weight > 0.0 && config.half_life != HalfLife::None;
        out.extend(if has_mean { &self.mean } else { &intermediates.blend.value });
        intermediates
    }

    pub(super) fn learn(
        &mut self,
        context: Context,
        intermediates: &Intermediates,
        outcome: &Outcome,
    ) {
        let (Context { config, level, .. }, truth) = (context, &outcome.truth);
        let typical = self.typical_error(config, intermediates.blend.value[0] - truth[0]);
        let predict = |output| self.filter.predict(level, &intermediates.features, output);
        let mut corrected: Vec<f64> = (0..truth.len()).map(predict).collect();
        intermediates.shift(config, &mut corrected);
        // The mean of the nonzero eigenvalues of the log loss's Hessian, diag(p) - p p'.
        let curvature = config.classes.map_or(1.0, |classes| {
            let trace: f64 = corrected.iter().map(|share| share * (1.0 - share)).sum();
            (trace / (classes.max(2) - 1) as f64).max(LEAST_CURVATURE)
        });
        let step = |(value, target)| newton_step(config.loss, value - target, typical) / curvature;
        let steps: Vec<f64> = corrected.into_iter().zip(truth).map(step).collect();
        let precision = outcome.relative_weight * curvature * step_precision(config.loss);
        self.filter.update(
            level,
            &intermediates.features,
            &steps,
            precision / (1.0 + intermediates.leverage),
        );
        if config.classes.is_none() {
            let rate = (1.0 - discount(BIAS_HALF_LIFE)) * outcome.relative_weight.min(1.0);
            let kept = discount(ERROR_HALF_LIFE);
            let answers = self.errors.iter_mut().zip(&intermediates.blend.candidates);
            for (errors, value) in answers.filter(|(_, value)| !value.is_nan()) {
                let error = value - truth[0];
                let step = newton_step(config.loss, error + errors.bias, typical);
                errors.bias += rate * step_precision(config.loss) * step;
                (errors.squares, errors.rows) =
                    (kept * errors.squares + error * error, kept * errors.rows + 1.0);
            }
        }
        self.total_weight *= discount(config.half_life.rows_or(f64::INFINITY));
        self.total_weight += outcome.weight;
        for (mean, target) in self.mean.iter_mut().zip(truth) {
            *mean += outcome.weight / self.total_weight * (target - *mean);
        }
        let half_life = config.half_life.rows_or(REGRET_HALF_LIFE);
        self.blend.step(&intermediates.blend, truth, outcome.weight, config.loss, half_life);
        self.leader.step(&intermediates.leader, truth, outcome.weight, config.loss, half_life);
    }

    /// Records the blend's error, and returns the median size of the latest.
    fn typical_error(&mut self, config: &Config, error: f64) -> f64 {
        // The Newton step of the squared loss needs no scale.
        if config.loss == crate::Loss::Squared {
            return 0.0;
        }
        if error != 0.0 {
            self.sizes.push_front(error.abs());
            self.sizes.truncate(TYPICAL_ERRORS);
        }
        let mut sizes = Vec::from(self.sizes.clone());
        let Some(last) = sizes.len().checked_sub(1) else { return 0.0 };
        *sizes.select_nth_unstable_by(last / 2, f64::total_cmp).1
    }

    /// Takes a blend that knows a newly fitted stack. The filter stays, since it alone
    /// knows the levels that the fit never saw.
    pub(super) fn set_blend(&mut self, blend: Aggregator) {
        self.blend = blend;
    }

    /// The part of a regression's forecast that is the same for every row. `shares` are the weights
    /// of these candidates in it.
    pub(super) fn offset(&self, intermediates: &Intermediates, shares: &[f64]) -> f64 {
        let debiased = self.errors.iter().zip(&intermediates.leader.weights[self.errors.len()..]);
        let bias: f64 = debiased.map(|(errors, weight)| weight * errors.bias).sum();
        let coefficients = self.filter.coefficients(0);
        shares[1] * bias
            + shares[2] * coefficients[TRANSIENT]
            + (shares[2] + shares[3]) * coefficients[LEVEL]
    }

    /// Adds to each expert's weight what reaches it through these candidates, which have `shares`.
    /// Among classes a correction is not linear in the experts, and counts as the blend.
    pub(super) fn add_expert_weights(
        &self,
        context: Context,
        intermediates: &Intermediates,
        shares: &[f64],
        weights: &mut [f64],
    ) {
        let corrected = shares[2] + shares[3];
        let mut through_blend = shares[0] + corrected;
        let slopes = context.map.slopes(self.filter.coefficients(0));
        for (expert, factor) in intermediates.deviation_factors.iter().enumerate() {
            if !intermediates.blend.candidates[expert].is_nan() {
                let slope = corrected * slopes[expert] * factor;
                weights[expert] += slope;
                through_blend -= slope;
            }
        }
        for (mixture, share) in
            [(&intermediates.blend, through_blend), (&intermediates.leader, shares[1])]
        {
            for (weight, expert) in mixture.weights.iter().zip((0..weights.len()).cycle()) {
                weights[expert] += share * weight;
            }
        }
    }

    pub(super) fn check(&self, config: &Config, map: &FeatureMap) -> Result<()> {
        self.blend.check(config.experts)?;
        self.leader.check(leaders(config))?;
        require_size("experts' errors", config.experts, self.errors.len())?;
        for errors in &self.errors {
            require_bounded(&[errors.bias, errors.rows])?;
            require_sums(&[errors.squares, errors.rows])?;
        }
        require_bounded(self.sizes.iter().chain(&self.mean))?;
        require_size("outputs of the targets' mean", config.outputs(), self.mean.len())?;
        require_sums(&[self.total_weight])?;
        self.filter.check(map.layout().fourier.end, config.outputs())
    }
}

impl Intermediates {
    /// Replaces a filter's `shifts` by the blend that they correct.
    fn shift(&self, config: &Config, shifts: &mut [f64]) {
        let pairs = shifts.iter_mut().zip(&self.blend.value);
        if config.classes.is_none() {
            return pairs.for_each(|(shift, blend)| *shift += blend);
        }
        pairs.for_each(|(shift, &blend)| *shift += log(blend));
        softmax(shifts);
    }
}

fn leaders(config: &Config) -> usize {
    if config.classes.is_some() { config.experts } else { 2 * config.experts }
}

fn log(probability: f64) -> f64 {
    probability.max(LEAST_PROBABILITY).ln()
}
