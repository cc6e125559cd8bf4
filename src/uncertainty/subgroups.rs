//! Finds rare subgroups whose errors are larger than the forest predicts, and scales them up.
//!
//! The forest's leaves are too large for a subgroup of a few rows in a thousand. Here each tail of
//! each feature is a candidate. Its rows' scores should exceed the 95% quantile one time in twenty,
//! and a binomial likelihood ratio tests that (a scan statistic; Kulldorff 1997). The test sees only
//! ranks, so a few wrong targets make no subgroup.
//!
//! Rare rows are far from the others, so they often have a larger scale already, but not large
//! enough. That would hide them, so the test caps each scale at what all but the rarest rows have.

use ndarray::{ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use super::distance::FARTHEST;
use super::statistics::{ErrorScale, TIE, quantiles};
use super::tree::threshold_between;
use crate::runtime::error::{Result, require};
use crate::runtime::memory::TryVec;

/// The largest share of the rows in a subgroup. Larger ones are the forest's to find.
const MAX_SHARE: f64 = 0.025;
/// The share of the scores that count as large.
const LARGE: f64 = 0.05;
/// The likelihood ratio that a subgroup needs, times the number of features that are scanned.
const EVIDENCE: f64 = 50.0;
/// This bounds the time of a fit.
const MAX_SUBGROUPS: usize = 8;

/// The rows with `sign * features[feature] > threshold`. Their scale is multiplied by `factor`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subgroup {
    feature: usize,
    sign: f64,
    threshold: f64,
    factor: f64,
}

impl Subgroup {
    /// The subgroups, the most significant first. `scores` are residuals over their `scales`, and
    /// `weights` add up to the effective number of rows.
    pub(super) fn find(
        features: ArrayView2<f64>,
        scores: &[f64],
        scales: &[f64],
        weights: &[f64],
    ) -> Result<Vec<Self>> {
        let (mut found, mut sizes) =
            (Vec::new(), scores.iter().map(|score| score.abs()).try_vec()?);
        let [bound] = quantiles(&sizes, weights, [1.0 - LARGE])?;
        let [cap] = quantiles(scales, weights, [1.0 - MAX_SHARE])?;
        let mut bounds = scales.iter().map(|scale| bound * (cap / scale).min(1.0)).try_vec()?;
        while found.len() < MAX_SUBGROUPS {
            let is_large = |row: usize| sizes[row] > bounds[row] + TIE;
            let (mut best, mut to_beat) = (None, (EVIDENCE * features.ncols() as f64).ln());
            for (feature, values) in features.columns().into_iter().enumerate() {
                for sign in [1.0, -1.0] {
                    let (evidence, threshold) = scan_tail(values, sign, weights, is_large)?;
                    if evidence > to_beat {
                        best = Some(Self { feature, sign, threshold, factor: 1.0 });
                        to_beat = evidence + TIE;
                    }
                }
            }
            let Some(mut subgroup) = best else { break };
            let values = features.column(subgroup.feature);
            let rows = (0..sizes.len()).filter(|&row| subgroup.holds(values[row])).try_vec()?;
            let select = |all: &[f64]| rows.iter().map(|&row| all[row]).try_vec();
            let (its_sizes, its_weights) = (select(&sizes)?, select(weights)?);
            let ratio = ErrorScale::of(&its_sizes, &its_weights)?.mean
                / ErrorScale::of(&sizes, weights)?.mean.max(TIE);
            // An upper confidence limit, since the mean of so few sizes is uncertain.
            let margin = 1.0 + 2.0 / its_weights.iter().sum::<f64>().sqrt();
            subgroup.factor = (ratio * margin).clamp(1.0, FARTHEST);
            for &row in &rows {
                sizes[row] /= subgroup.factor;
                bounds[row] = bound;
            }
            found.push(subgroup);
        }
        Ok(found)
    }

    fn holds(&self, value: f64) -> bool {
        self.sign * value > self.threshold
    }

    /// What multiplies the scale of a row with these features.
    pub(super) fn factor(&self, features: &[f64]) -> f64 {
        if self.holds(features[self.feature]) { self.factor } else { 1.0 }
    }

    pub(super) fn check(&self, features: usize) -> Result<()> {
        let column = self.feature;
        require(column < features, "a subgroup's column", "among the columns", column as f64)
    }
}

/// The largest log likelihood ratio among the upper tails of `sign * values`, and that tail's
/// threshold. The ratio is divided by the number of tails (Bonferroni), so a flag beats a
/// continuous feature that cuts off most of the same rows.
fn scan_tail(
    values: ArrayView1<f64>,
    sign: f64,
    weights: &[f64],
    is_large: impl Fn(usize) -> bool,
) -> Result<(f64, f64)> {
    let mut tail = values.iter().map(|value| sign * value).zip(0..).try_vec()?;
    let last = (MAX_SHARE * values.len() as f64) as usize;
    let falling = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0);
    tail.select_nth_unstable_by(last, falling);
    tail.truncate(last + 1);
    tail.sort_unstable_by(falling);

    let (mut large, mut all, mut best) = (0.0, 0.0, (0.0, 0.0));
    for pair in tail.windows(2) {
        let [(value, row), (next, _)] = [pair[0], pair[1]];
        all += weights[row];
        large += weights[row] * f64::from(is_large(row));
        if value - next > TIE && large > 2.0 * LARGE * all {
            let term = |count: f64, share: f64| count * (count / (share * all)).max(TIE).ln();
            let evidence = term(large, LARGE) + term(all - large, 1.0 - LARGE);
            if evidence > best.0 + TIE {
                best = (evidence, threshold_between(next, value));
            }
        }
    }
    let tails = tail.windows(2).filter(|pair| pair[0].0 - pair[1].0 > TIE).count().max(1);
    Ok((best.0 - (tails as f64).ln(), best.1))
}
