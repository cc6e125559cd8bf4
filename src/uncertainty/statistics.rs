//! Sorting, weighted means and quantiles, and scales that one outlier cannot move.

use super::conformal::Scores;
use crate::runtime::error::Result;
use crate::runtime::memory::TryVec;

/// Standardised values this close are equal, so that rounding, and with it units, decides nothing.
pub(super) const TIE: f64 = 1e-6;
/// The share of the largest errors that an [`ErrorScale`] caps.
const TRIM: f64 = 0.01;

/// The positions of `values`, from the least to the greatest. Ties keep their order.
pub(super) fn argsort(values: &[f64]) -> Result<Vec<usize>> {
    // The integer that sorts as `f64::total_cmp` does, above the position.
    let key = |(place, value): (usize, &f64)| {
        let bits = value.to_bits();
        let ordered = if value.is_sign_negative() { !bits } else { bits | 1 << 63 };
        u128::from(ordered) << 64 | place as u128
    };
    let mut keys = values.iter().enumerate().map(key).try_vec()?;
    keys.sort_unstable();
    keys.iter().map(|&key| key as u64 as usize).try_vec()
}

pub(super) fn mean(values: &[f64], weights: &[f64]) -> f64 {
    let sum: f64 = values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
    sum / weights.iter().sum::<f64>()
}

/// Weighted quantiles at each of `levels`: the inverse of the empirical distribution function, and
/// the midpoint where it is flat (definition 2 of Hyndman and Fan 1996).
pub(crate) fn quantiles<const N: usize>(
    values: &[f64],
    weights: &[f64],
    levels: [f64; N],
) -> Result<[f64; N]> {
    let sorted = Scores::new(values, weights, None)?;
    Ok(levels.map(|level| sorted.estimate(level)))
}

/// The winsorised mean of the absolute values of some errors.
pub(super) struct ErrorScale {
    /// Larger errors count as this large.
    pub(super) cap: f64,
    pub(super) mean: f64,
}

impl ErrorScale {
    pub(super) fn of(errors: &[f64], weights: &[f64]) -> Result<Self> {
        let mut sizes = errors.iter().map(|error| error.abs()).try_vec()?;
        // The largest is capped even among few.
        let trim = TRIM.max(1.25 / sizes.len() as f64).min(0.5);
        let [cap] = quantiles(&sizes, weights, [1.0 - trim])?;
        sizes.iter_mut().for_each(|size| *size = size.min(cap));
        Ok(Self { cap, mean: mean(&sizes, weights) })
    }
}

/// Rows, gathered by a label.
pub(super) struct GroupBy<'a> {
    labels: &'a [usize],
    rows: Vec<usize>,
}

impl<'a> GroupBy<'a> {
    pub(super) fn new(labels: &'a [usize]) -> Result<Self> {
        let mut rows = (0..labels.len()).try_vec()?;
        rows.sort_unstable_by_key(|&row| (labels[row], row));
        Ok(Self { labels, rows })
    }

    /// The rows of each label, by rising label.
    pub(super) fn groups(&self) -> impl Iterator<Item = &[usize]> {
        self.rows.chunk_by(|&a, &b| self.labels[a] == self.labels[b])
    }
}
