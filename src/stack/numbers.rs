//! Small numerical helpers that the parts of a stack share.

use ndarray::Array2;

use crate::runtime::error::{Result, require_all};
use crate::runtime::memory::TryVec;

/// No learned number comes near this, and products of a few such numbers stay finite.
const MAX_LEARNED: f64 = 1e40;

/// Refuses numbers that no fit produces.
pub(super) fn require_learned<'a>(
    values: impl IntoIterator<Item = &'a f64> + Clone,
    name: &'static str,
) -> Result<()> {
    require_all(values, name, "finite and at most 1e40 in size", |value| value.abs() <= MAX_LEARNED)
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

/// The places of the `most` largest values, largest first; the earlier wins a tie.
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
