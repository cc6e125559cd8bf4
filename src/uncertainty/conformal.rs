//! Split conformal bounds (Vovk, Gammerman and Shafer 2005).
//!
//! A new score is one more among n, and may be the largest. So its bound at level p is the
//! ceil(p (n + 1))-th score, and is infinite if there is none. With weights, the scores' weights
//! add up in place of their number, and the new score has the weight `total / effective_rows`.

use serde::{Deserialize, Serialize};

use super::statistics::{GroupBy, argsort};
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, zeros};
use crate::runtime::stored;

/// Levels this close are equal: 19 rows support 0.95, however its last digit was rounded.
const SLACK: f64 = 1e-10;
/// A finite bound goes this many ranks further, because the model was tuned on the same rows. With
/// 15 rows and two parameters, coverage fell short by about a sixth of a rank on each side.
const TUNING_RANKS: f64 = 0.25;

/// The weighted empirical distribution of some scores. With none, every bound is infinite.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scores {
    #[serde(with = "stored::floats")]
    sorted: Vec<f64>,
    /// The share of the weight up to and with each score. The rest belongs to the new score.
    #[serde(with = "stored::floats")]
    cumulative: Vec<f64>,
}

impl Scores {
    pub(super) fn new(scores: &[f64], weights: &[f64], groups: Option<&[usize]>) -> Result<Self> {
        let order = argsort(scores)?;
        let total: f64 = weights.iter().sum();
        let with_new = total + total / effective_rows(scores, weights, groups)?;
        let cumulative = order.iter().scan(0.0, |sum, &row| {
            *sum += weights[row];
            Some(*sum / with_new)
        });
        Ok(Self {
            cumulative: cumulative.try_vec()?,
            sorted: order.iter().map(|&row| scores[row]).try_vec()?,
        })
    }

    /// A new score is at most this, with a probability of at least `level`.
    pub(super) fn upper_bound(&self, level: f64) -> f64 {
        self.first_to_reach(self.with_tuning_margin(level))
    }

    /// A new score is below this, with a probability of at most `level`.
    fn lower_bound(&self, level: f64) -> f64 {
        let below = self.highest_level() + SLACK - self.with_tuning_margin(1.0 - level);
        let place = self.cumulative.partition_point(|&share| share <= below);
        self.sorted.get(place).copied().filter(|_| below >= 0.0).unwrap_or(f64::NEG_INFINITY)
    }

    /// The bound that errs away from the median, so that two of them enclose what they promise.
    pub(super) fn quantile(&self, level: f64) -> f64 {
        if (level - 0.5).abs() <= SLACK {
            self.estimate(0.5)
        } else if level < 0.5 {
            self.lower_bound(level)
        } else {
            self.upper_bound(level)
        }
    }

    /// The same, but the outermost score where that would be infinite.
    pub(super) fn finite_quantile(&self, level: f64) -> f64 {
        self.quantile(level).max(self.estimate(0.0)).min(self.estimate(1.0))
    }

    /// The empirical quantile, which is always finite. Where `level` falls between two scores, it
    /// is their midpoint.
    pub(super) fn estimate(&self, level: f64) -> f64 {
        let last = self.sorted.last().copied().unwrap_or(0.0);
        let near = |nudge: f64| self.first_to_reach(level * self.highest_level() + nudge).min(last);
        near(0.0).midpoint(near(2.0 * SLACK))
    }

    /// The highest level with a finite bound: n / (n + 1).
    fn highest_level(&self) -> f64 {
        self.cumulative.last().copied().unwrap_or(0.0)
    }

    /// The margin never makes a finite bound infinite.
    fn with_tuning_margin(&self, level: f64) -> f64 {
        let highest = self.highest_level();
        (level + TUNING_RANKS * (1.0 - highest)).min(highest).max(level)
    }

    fn first_to_reach(&self, level: f64) -> f64 {
        let place = self.cumulative.partition_point(|&share| share < level - SLACK);
        self.sorted.get(place).copied().unwrap_or(f64::INFINITY)
    }
}

/// The effective sample size: Kish's `(sum w)^2 / sum w^2`.
///
/// Each pair of rows in a group adds its product of weights to the divisor, times the scores'
/// correlation within groups. So copies count once, and groups unrelated to the scores cost nothing.
pub(crate) fn effective_rows(
    scores: &[f64],
    weights: &[f64],
    groups: Option<&[usize]>,
) -> Result<f64> {
    let total: f64 = weights.iter().sum();
    let shares = weights.iter().map(|weight| weight / total).try_vec()?;
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    let Some(groups) = groups else { return Ok(1.0 / squares) };
    let by_group = GroupBy::new(groups)?;
    let count = by_group.groups().count() as f64;
    if count < 2.0 {
        return Ok(1.0);
    }
    let sum_over_pairs = |value: &dyn Fn(usize) -> f64| -> f64 {
        let within = |rows: &[usize]| {
            let terms = rows.iter().map(|&row| shares[row] * value(row));
            terms.clone().sum::<f64>().powi(2) - terms.map(|term| term * term).sum::<f64>()
        };
        by_group.groups().map(within).sum()
    };
    // A group may share an offset (the ranks) or a level of noise (the ranks of their sizes).
    let ranks = centred_ranks(scores, &shares)?;
    let sizes = centred_ranks(&ranks.iter().map(|rank| rank.abs()).try_vec()?, &shares)?;
    let mut correlated: f64 = 0.0;
    for ranks in [ranks, sizes] {
        let variance: f64 = ranks.iter().zip(&shares).map(|(rank, w)| w * rank * rank).sum();
        correlated = correlated.max(sum_over_pairs(&|row| ranks[row]) / variance.max(SLACK));
    }
    // A few groups understate the variance between groups.
    let correction = (count + 1.0) / (count - 1.0);
    Ok(1.0 / (squares + (correction * correlated).min(sum_over_pairs(&|_| 1.0))))
}

/// Mid-ranks, from -1/2 to 1/2. `shares` add up to 1.
fn centred_ranks(values: &[f64], shares: &[f64]) -> Result<Vec<f64>> {
    let (mut ranks, mut below) = (zeros(values.len())?, -0.5);
    let equal = |&a: &usize, &b: &usize| values[b] - values[a] <= SLACK * values[b].abs();
    for tied in argsort(values)?.chunk_by(equal) {
        let share: f64 = tied.iter().map(|&row| shares[row]).sum();
        tied.iter().for_each(|&row| ranks[row] = below + share / 2.0);
        below += share;
    }
    Ok(ranks)
}
