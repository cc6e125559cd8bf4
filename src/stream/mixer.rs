//! Convex weights for several forecasts, which follow the leader and start afresh after a change.
//!
//! With `e` the members' errors on a row, the weights minimise `w' G w` on the simplex, where `G`
//! is the discounted sum of `e e'`. A second, short memory runs beside the long one. A CUSUM test
//! adds up how much better it forecasts, and when that passes a threshold it replaces the long one.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::aim::{Aim, OUTLIER, Recent, retention};
use super::require_bounded;
use crate::runtime::error::{Result, require, require_all, require_size};
use crate::runtime::memory::{TryVec, copied, zero_matrix, zeros};
use crate::runtime::stored;

/// Brief enough that a break shows in the weights within some twenty rows.
const SHORT_HALF_LIFE: f64 = 12.0;
/// The half-life of the typical error, by which rows are made comparable.
const SIZE_HALF_LIFE: f64 = 100.0;
/// Rows' worth of doubt in a member, so that weights do not leap on little. The first has less.
const PRIOR: f64 = 3.0;
const FIRST_PRIOR: f64 = 0.5;
/// Twice the log likelihood ratio that counts as a change. A plain break reaches it in 15 rows.
const THRESHOLD: f64 = 20.0;
/// The likelihood is Student's with these degrees of freedom, and one row gives at most so much
/// evidence, so that heavy tails raise no alarm.
const FREEDOM: f64 = 2.0;
const MOST_EVIDENCE: f64 = 4.0;
/// Evidence against a change counts this many times, so that noise alone never adds up.
const AGAINST: f64 = 1.5;
/// Steps of the solver for each row. They start from the last row's weights.
const STEPS: usize = 3;
/// Steps for a row with missing members, whose weights may be far from the usual ones.
const STEPS_WITH_GAPS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct Leader {
    #[serde(with = "stored::matrix")]
    products: Array2<f64>,
    #[serde(with = "stored::floats")]
    weights: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mixer {
    long: Leader,
    short: Leader,
    typical: Recent,
    evidence: f64,
}

/// Forecasts side by side, `outputs` numbers each. One that holds a NaN is missing.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    pub(super) values: &'a [f64],
    pub(super) outputs: usize,
}

impl Members<'_> {
    /// Each member's forecast, if it has one.
    pub(super) fn iter(&self) -> impl Iterator<Item = Option<&[f64]>> + Clone {
        let members = self.values.chunks_exact(self.outputs);
        members.map(|member| (!member.iter().any(|value| value.is_nan())).then_some(member))
    }

    pub(super) fn blend(&self, weights: &[f64]) -> Result<Vec<f64>> {
        let mut blend = zeros::<f64>(self.outputs)?;
        for (member, weight) in self.iter().zip(weights) {
            let terms = blend.iter_mut().zip(member.unwrap_or_default());
            terms.for_each(|(sum, value)| *sum += weight * value);
        }
        Ok(blend)
    }
}

impl Mixer {
    pub(super) fn new(members: usize) -> Result<Self> {
        let leader = || -> Result<_> {
            let weights = (0..members).map(|member| f64::from(member == 0)).try_vec()?;
            Ok(Leader { products: zero_matrix(members, members)?, weights })
        };
        Ok(Self { long: leader()?, short: leader()?, typical: Recent::default(), evidence: 0.0 })
    }

    /// They add up to 1, and are 0 for a missing member. One member at least must be present.
    pub(super) fn weights(&self, members: Members) -> Result<Vec<f64>> {
        self.long.weights_among(members)
    }

    /// How much better the short memory forecasts `truth` than the long one does.
    pub(super) fn evidence(&self, members: Members, truth: &[f64], aim: Aim) -> Result<f64> {
        let cost = |leader: &Leader| -> Result<f64> {
            let blend = members.blend(&leader.weights_among(members)?)?;
            let residuals = truth.iter().zip(blend).map(|(truth, value)| truth - value);
            Ok(residuals.map(|residual| aim.cost(residual, self.typical.size())).sum())
        };
        let ratio = (FREEDOM + cost(&self.long)?) / (FREEDOM + cost(&self.short)?);
        Ok(((FREEDOM + 1.0) * ratio.ln()).clamp(-MOST_EVIDENCE, MOST_EVIDENCE))
    }

    /// Adds a row's [`Mixer::evidence`], and forgets the past if it is now enough.
    pub(super) fn weigh(&mut self, evidence: f64) {
        let counted = if evidence < 0.0 { AGAINST * evidence } else { evidence };
        self.evidence = (self.evidence + counted).max(0.0);
        if self.evidence > THRESHOLD {
            self.long.products.assign(&self.short.products);
            self.long.weights.copy_from_slice(&self.short.weights);
            self.evidence = 0.0;
        }
    }

    pub(super) fn learn(
        &mut self,
        members: Members,
        truth: &[f64],
        weight: f64,
        aim: Aim,
        half_life: f64,
    ) -> Result<()> {
        let blend = members.blend(&self.weights(members)?)?;
        let miss = truth.iter().zip(&blend).map(|(truth, value)| (truth - value).powi(2));
        let miss = miss.sum::<f64>().sqrt();
        self.typical.add_size(miss, SIZE_HALF_LIFE);
        let typical = self.typical.size();
        let damping = if aim == Aim::Mean { (OUTLIER * typical / miss).min(1.0) } else { 1.0 };
        for (leader, half_life) in
            [(&mut self.long, half_life), (&mut self.short, SHORT_HALF_LIFE.min(half_life))]
        {
            leader.products *= retention(half_life);
        }
        for (output, (truth, &blend)) in truth.iter().zip(&blend).enumerate() {
            let goal = blend + aim.pull(truth - blend, typical);
            // A missing member is taken to agree with the blend: it neither gains nor loses.
            let values = members.iter().map(|member| member.map_or(blend, |member| member[output]));
            let mut errors = values.map(|value| value - goal).try_vec()?;
            // Beside a blend that is all but exact, the others' errors must still be finite.
            let unit = errors.iter().fold(typical, |unit, error| unit.max(1e-3 * error.abs()));
            let factor = (weight * damping * aim.precision()).sqrt() / unit;
            errors.iter_mut().for_each(|error| *error *= factor);
            self.long.add(&errors);
            self.short.add(&errors);
        }
        for Leader { products, weights } in [&mut self.long, &mut self.short] {
            descend(products, weights, |_| true, STEPS)?;
        }
        Ok(())
    }

    pub(super) fn check(&self, members: usize) -> Result<()> {
        for Leader { products, weights } in [&self.long, &self.short] {
            for size in [products.nrows(), products.ncols(), weights.len()] {
                require_size("members of a mixer", members, size)?;
            }
            require_bounded(products)?;
            require_all(weights, "a mixer's weights", "0 or more", |weight| weight >= 0.0)?;
            let total: f64 = weights.iter().sum();
            require((total - 1.0).abs() < 1e-6, "the sum of a mixer's weights", "1", total)?;
        }
        require_bounded(&[self.evidence])?;
        self.typical.check()
    }
}

impl Leader {
    fn add(&mut self, errors: &[f64]) {
        for (mut row, error) in self.products.outer_iter_mut().zip(errors) {
            row.scaled_add(*error, &ndarray::aview1(errors));
        }
    }

    fn weights_among(&self, members: Members) -> Result<Vec<f64>> {
        if members.iter().all(|member| member.is_some()) {
            return copied(&self.weights);
        }
        let present = members.iter().map(|member| member.is_some()).try_vec()?;
        // The addend shares the weight evenly when it was all on missing members.
        let kept = self.weights.iter().zip(&present);
        let mut weights = kept.map(|(weight, &is)| f64::from(is) * (weight + 1e-9)).try_vec()?;
        normalize(&mut weights);
        descend(&self.products, &mut weights, |member| present[member], STEPS_WITH_GAPS)?;
        Ok(weights)
    }
}

/// Each step moves weight from the member that costs most to the one that costs least, as far as
/// lowers `w' G w` and the prior's penalty.
fn descend(
    products: &Array2<f64>,
    weights: &mut [f64],
    allowed: impl Fn(usize) -> bool,
    steps: usize,
) -> Result<()> {
    let prior = |member: usize| if member == 0 { FIRST_PRIOR } else { PRIOR };
    let entry = |a: usize, b: usize| products[[a, b]] + if a == b { prior(a) } else { 0.0 };
    let members = 0..weights.len();
    let mut slopes = zeros::<f64>(weights.len())?;
    let shift = |slopes: &mut [f64], member: usize, by: f64| {
        slopes
            .iter_mut()
            .enumerate()
            .for_each(|(other, slope)| *slope += by * entry(member, other));
    };
    for member in members.clone().filter(|&member| weights[member] > 0.0) {
        shift(&mut slopes, member, weights[member]);
    }
    for _ in 0..steps {
        let by_slope = |a: &usize, b: &usize| slopes[*a].total_cmp(&slopes[*b]);
        let to = members.clone().filter(|&member| allowed(member)).min_by(by_slope);
        let from = members.clone().filter(|&member| weights[member] > 0.0).max_by(by_slope);
        let (Some(to), Some(from)) = (to, from) else { break };
        let curvature = entry(to, to) + entry(from, from) - 2.0 * entry(to, from);
        if !(curvature > 0.0 && slopes[from] > slopes[to]) {
            break;
        }
        let step = ((slopes[from] - slopes[to]) / curvature).min(weights[from]);
        for (member, by) in [(to, step), (from, -step)] {
            weights[member] += by;
            shift(&mut slopes, member, by);
        }
    }
    normalize(weights);
    Ok(())
}

pub(super) fn normalize(weights: &mut [f64]) {
    let total: f64 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
}
