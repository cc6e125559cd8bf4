//! Small numerical helpers that the parts of a stack share.

use ndarray::{Array2, ArrayView1, s};
use serde::{Deserialize, Serialize};

use crate::data::outliers::Fences;
use crate::runtime::control::{Control, ScratchPool};
use crate::runtime::error::{Result, require_all};
use crate::runtime::limits;
use crate::runtime::memory::{TryVec, into_matrix, zero_matrix};

/// No learned number comes near this, and products of a few such numbers stay finite.
const MAX_LEARNED: f64 = 1e40;

/// Refuses numbers that no fit produces.
pub(super) fn require_learned<'a>(
    values: impl IntoIterator<Item = &'a f64> + Clone,
    name: &'static str,
) -> Result<()> {
    require_all(values, name, "finite and at most 1e40 in size", |value| value.abs() <= MAX_LEARNED)
}

/// Refuses a stored tuning constant that is so small or large that a power of it could overflow.
pub(super) fn require_tuning(values: &[f64], name: &'static str) -> Result<()> {
    require_all(values, name, "from 1e-12 to 1e6", |value| (1e-12..=1e6).contains(&value))
}

/// A copy with so many columns: the last ones are cut off, or zeros are added.
pub(super) fn with_columns(matrix: &Array2<f64>, columns: usize) -> Result<Array2<f64>> {
    let (mut copy, kept) = (zero_matrix(matrix.nrows(), columns)?, columns.min(matrix.ncols()));
    copy.slice_mut(s![.., ..kept]).assign(&matrix.slice(s![.., ..kept]));
    Ok(copy)
}

/// Every matrix that a stack makes or reads is stored row by row.
pub(super) fn flat(matrix: &Array2<f64>) -> &[f64] {
    matrix.as_slice().expect("the matrix is stored row by row")
}

pub(super) fn sorted(values: impl Iterator<Item = f64>) -> Result<Vec<f64>> {
    let mut values = values.try_vec()?;
    values.sort_unstable_by(f64::total_cmp);
    Ok(values)
}

/// The element of `sorted`, which is not empty, nearest to a `share` of the way along it.
pub(super) fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    sum / f64::max(count, 1.0)
}

pub(super) fn variance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let center = mean(values.clone());
    mean(values.map(|value| (value - center).powi(2)))
}

/// For vectors too short to be worth a dispatch.
pub(super) fn inner(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

pub(super) fn add_scaled(out: &mut [f64], factor: f64, values: &[f64]) {
    out.iter_mut().zip(values).for_each(|(out, value)| *out += factor * value);
}

/// The indices of the `most` largest values, largest first; the earlier wins a tie.
pub(super) fn largest(values: &[f64], most: usize) -> Result<Vec<usize>> {
    let mut order = (0..values.len()).try_vec()?;
    order.sort_unstable_by(|&a, &b| values[b].total_cmp(&values[a]).then(a.cmp(&b)));
    order.truncate(most);
    Ok(order)
}

pub(super) fn softmax(scores: &mut [f64]) {
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - top).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}

/// The index of the least value; the earlier wins a tie.
pub(super) fn smallest(values: &[f64]) -> usize {
    (0..values.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0)
}

/// The values, without any that would wreck a scale.
pub(super) fn bulk(values: ArrayView1<'_, f64>) -> impl Iterator<Item = f64> + Clone {
    let fences = Fences::of_scale(values.iter().copied());
    values.into_iter().copied().filter(move |&value| fences.contain(value))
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

    pub(super) fn at(self, squared_excess: f64) -> f64 {
        1.0 / (1.0 + (squared_excess / self.0.powi(2)).powi(2))
    }

    pub(super) fn check(self) -> Result<()> {
        require_tuning(&[self.0], "the reach of a fade")
    }
}

/// Fills `width` numbers for each of `rows` in parallel, with a workspace for each thread.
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
    Ok(into_matrix(out, rows, width))
}
