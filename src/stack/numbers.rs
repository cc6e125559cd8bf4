//! Small numerical helpers that the parts of a stack share.

use ndarray::{Array2, ArrayView1};
use serde::{Deserialize, Serialize};

use crate::data::outliers::Fences;
use crate::runtime::control::{Control, ScratchPool};
use crate::runtime::error::{Result, require_finite};
use crate::runtime::limits;
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::uncertainty;

/// Every matrix that a stack makes or reads is stored row by row.
#[inline]
pub(super) fn flat(matrix: &Array2<f64>) -> &[f64] {
    matrix.as_slice().expect("the matrix is stored row by row")
}

#[inline]
pub(super) fn row_of(matrix: &Array2<f64>, row: usize) -> &[f64] {
    &flat(matrix)[row * matrix.ncols()..][..matrix.ncols()]
}

/// Quantiles of values of equal weight.
pub(super) fn quantiles<const N: usize>(
    values: impl Iterator<Item = f64>,
    levels: [f64; N],
) -> Result<[f64; N]> {
    let values = values.try_vec()?;
    uncertainty::quantiles(&values, &filled(1.0, values.len())?, levels)
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    sum / f64::max(count, 1.0)
}

pub(super) fn variance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let center = mean(values.clone());
    mean(values.map(|value| (value - center).powi(2)))
}

/// The least and the greatest value.
pub(super) fn range(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
}

/// The values within their [`Fences`].
pub(super) fn inliers(values: ArrayView1<'_, f64>) -> impl Iterator<Item = f64> + Clone {
    let fences = Fences::of_scale(values.iter().copied());
    values.into_iter().copied().filter(move |&value| fences.contain(value))
}

/// The inner product, for vectors too short to be worth a dispatch.
#[inline]
pub(super) fn inner(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

#[inline]
pub(super) fn add_scaled(out: &mut [f64], factor: f64, values: &[f64]) {
    out.iter_mut().zip(values).for_each(|(out, value)| *out += factor * value);
}

/// The indices of the `most` largest values, largest first; the earlier wins a tie.
pub(super) fn largest(values: &[f64], most: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order.truncate(most);
    order
}

/// The index of the least value; the earlier wins a tie.
pub(super) fn argmin(values: &[f64]) -> usize {
    (0..values.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0)
}

/// The sum of independent `values` in its standard errors; 0 if they are all 0.
pub(super) fn standard_score(values: &[f64]) -> f64 {
    let error = (variance(values.iter().copied()) * values.len() as f64).sqrt();
    values.iter().sum::<f64>() / error.max(f64::MIN_POSITIVE)
}

/// How far a standardised value lies outside a range, in lengths of that range, or of 1 if more.
pub(super) fn excess(value: f64, low: f64, high: f64) -> f64 {
    (low - value).max(value - high).max(0.0) / (high - low).max(1.0)
}

/// `1 / (1 + (e / h)^4)` for an [`excess`] `e`, where `h` is this number: 1 within the range, and a
/// half at `h` ranges out. It falls faster than any linear term grows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Fade(f64);

impl Fade {
    pub(super) const FITTED: Self = Self(0.5);
    /// The Gaussian process stops at the margin of its targets' range, so it must give way sooner.
    pub(super) const OF_PROCESS: Self = Self(0.25);

    pub(super) fn at(self, squared_excess: f64) -> f64 {
        1.0 / (1.0 + (squared_excess / self.0.powi(2)).powi(2))
    }
}

/// Fills `width` numbers for each of `rows` in parallel, with a workspace for each thread.
///
/// Only a damaged model gives a number that is not finite. Refusing it here lets each stored
/// part check just its shapes.
pub(super) fn map_rows<W: Default + Send>(
    rows: usize,
    width: usize,
    control: &Control,
    work: impl Fn(usize, &mut W, &mut [f64]) -> Result<()> + Sync,
) -> Result<Array2<f64>> {
    let (mut out, pool) = (limits::matrix("the result", rows, width)?, ScratchPool::<W>::default());
    control.fill(rows, &mut out, |block, out| {
        let mut rows = block.zip(out.chunks_exact_mut(width));
        pool.with(|workspace| rows.try_for_each(|(row, out)| work(row, workspace, out)))
    })?;
    require_finite(&out, "the stack's answers")?;
    Ok(into_matrix(out, rows, width))
}
