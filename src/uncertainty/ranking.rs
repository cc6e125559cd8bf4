//! Conformal bounds: which held-out score a new one stays under, with a given probability.
//!
//! The new score is one more among n, and may be the largest. So the bound at level p is the
//! ceil(p (n + 1))-th score, and is infinite if there is none. With weights, the scores' weights
//! add up in place of their number, and the new score has the weight `total / effective_rows`.
//! A finite bound goes a quarter of a row further, since the rule was tuned on the same rows.

use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_all, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{TryVec, zeros};
use crate::runtime::stored;

/// Levels this close are equal: 19 rows support 0.95, however its last digit was rounded.
const SLACK: f64 = 1e-10;

/// Tuning a rule on its held-out rows flatters their scores. With 15 rows and two parameters, the
/// coverage fell short by about a sixth of a row on each side.
const TUNING_ROWS: f64 = 0.25;

/// Scores in rising order. With none, every bound is infinite.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ranking {
    #[serde(with = "stored::floats")]
    scores: Vec<f64>,
    /// The share of the weight up to and with each score. What the last leaves is the new score's.
    #[serde(with = "stored::floats")]
    shares: Vec<f64>,
}

impl Ranking {
    pub(super) fn new(scores: &[f64], weights: &[f64], groups: Option<&[usize]>) -> Result<Self> {
        let order = rising(scores)?;
        let total: f64 = weights.iter().sum();
        let whole = total + total / effective_rows(scores, weights, groups)?;
        let shares = order.iter().scan(0.0, |sum, &row| {
            *sum += weights[row];
            Some(*sum / whole)
        });
        Ok(Self {
            shares: shares.try_vec()?,
            scores: order.iter().map(|&row| scores[row]).try_vec()?,
        })
    }

    /// A new score is at most this, with a probability of at least `level`.
    pub(super) fn ceiling(&self, level: f64) -> f64 {
        self.first_to_reach(self.cautious(level))
    }

    /// A higher level, unless that would take it beyond the last score.
    fn cautious(&self, level: f64) -> f64 {
        (level + TUNING_ROWS * (1.0 - self.total())).min(self.total()).max(level)
    }

    fn first_to_reach(&self, level: f64) -> f64 {
        let place = self.shares.partition_point(|&share| share < level - SLACK);
        self.scores.get(place).copied().unwrap_or(f64::INFINITY)
    }

    /// A new score is below this, with a probability of at most `level`.
    fn floor(&self, level: f64) -> f64 {
        let spare = self.total() + SLACK - self.cautious(1.0 - level);
        let place = self.shares.partition_point(|&share| share <= spare);
        self.scores.get(place).copied().filter(|_| spare >= 0.0).unwrap_or(f64::NEG_INFINITY)
    }

    /// The quantile that errs away from the median, so that two of them enclose what they promise.
    pub(super) fn quantile(&self, level: f64) -> f64 {
        if (level - 0.5).abs() <= SLACK {
            self.estimate(0.5)
        } else if level < 0.5 {
            self.floor(level)
        } else {
            self.ceiling(level)
        }
    }

    /// The scores' own quantile, which is finite and promises nothing. Where `level` falls between
    /// two scores, it is their middle.
    pub(super) fn estimate(&self, level: f64) -> f64 {
        let last = self.scores.last().copied().unwrap_or(0.0);
        let near = |nudge: f64| self.first_to_reach(level * self.total() + nudge).min(last);
        near(0.0).midpoint(near(2.0 * SLACK))
    }

    fn total(&self) -> f64 {
        self.shares.last().copied().unwrap_or(0.0)
    }

    pub(super) fn check(&self) -> Result<()> {
        require_size("shares of the scores", self.scores.len(), self.shares.len())?;
        require_moderate(&self.scores, "scores")?;
        require_levels(&self.shares, "shares of the scores")?;
        let sorted = self.scores.is_sorted() && self.shares.is_sorted();
        require(sorted, "scores and their shares", "in rising order", self.total())
    }
}

pub(super) fn require_levels(levels: &[f64], name: &'static str) -> Result<()> {
    require_all(levels, name, "between 0 and 1", |level| (0.0..=1.0).contains(&level))
}

/// How many independent rows of equal weight these are worth.
///
/// This is Kish's `(sum w)^2 / sum w^2`, where each pair of rows in a group adds its product of
/// weights to the divisor, times the correlation within groups. So copies count once, and groups
/// that say nothing of the scores cost nothing.
pub(super) fn effective_rows(
    scores: &[f64],
    weights: &[f64],
    groups: Option<&[usize]>,
) -> Result<f64> {
    let total: f64 = weights.iter().sum();
    let shares = weights.iter().map(|weight| weight / total).try_vec()?;
    let alone: f64 = shares.iter().map(|share| share * share).sum();
    let Some(groups) = groups else { return Ok(1.0 / alone) };
    let members = Members::of(groups)?;
    let count = members.groups().count() as f64;
    if count < 2.0 {
        return Ok(1.0);
    }
    let over_pairs = |value: &dyn Fn(usize) -> f64| -> f64 {
        let within = |rows: &[usize]| {
            let terms = rows.iter().map(|&row| shares[row] * value(row));
            terms.clone().sum::<f64>().powi(2) - terms.map(|term| term * term).sum::<f64>()
        };
        members.groups().map(within).sum()
    };
    let pairs = over_pairs(&|_| 1.0);
    // A group may share an offset, or a level of noise.
    let ranks = centred_ranks(scores, &shares)?;
    let extremes = centred_ranks(&ranks.iter().map(|rank| rank.abs()).try_vec()?, &shares)?;
    let mut together: f64 = 0.0;
    for ranks in [ranks, extremes] {
        let variance: f64 = ranks.iter().zip(&shares).map(|(rank, w)| w * rank * rank).sum();
        together = together.max(over_pairs(&|row| ranks[row]) / variance.max(SLACK));
    }
    // A few groups understate how much groups differ.
    let caution = (count + 1.0) / (count - 1.0);
    Ok(1.0 / (alone + (caution * together).min(pairs)))
}

/// Each value's place from -1/2 to 1/2. Equal values share one.
fn centred_ranks(values: &[f64], shares: &[f64]) -> Result<Vec<f64>> {
    let (mut ranks, mut below) = (zeros(values.len())?, -0.5);
    let equal = |&a: &usize, &b: &usize| values[b] - values[a] <= SLACK * values[b].abs();
    for tied in rising(values)?.chunk_by(equal) {
        let share: f64 = tied.iter().map(|&row| shares[row]).sum();
        tied.iter().for_each(|&row| ranks[row] = below + share / 2.0);
        below += share;
    }
    Ok(ranks)
}

/// The positions of `values`, from the least to the greatest.
pub(super) fn rising(values: &[f64]) -> Result<Vec<usize>> {
    let mut order = (0..values.len()).try_vec()?;
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]).then(a.cmp(&b)));
    Ok(order)
}

/// Rows, gathered by a label.
pub(super) struct Members<'a> {
    labels: &'a [usize],
    rows: Vec<usize>,
}

impl<'a> Members<'a> {
    pub(super) fn of(labels: &'a [usize]) -> Result<Self> {
        let mut rows = (0..labels.len()).try_vec()?;
        rows.sort_unstable_by_key(|&row| (labels[row], row));
        Ok(Self { labels, rows })
    }

    /// The rows of each label, by rising label.
    pub(super) fn groups(&self) -> impl Iterator<Item = &[usize]> {
        self.rows.chunk_by(|&a, &b| self.labels[a] == self.labels[b])
    }
}
