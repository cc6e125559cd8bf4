//! Sample weights. Only their ratios matter.

use crate::runtime::error::{Result, require, require_all, require_size, require_some};
use crate::runtime::memory::{TryVec, filled};

/// Sample weights below this share of the largest count as zero.
pub(crate) const LEAST_WEIGHT: f64 = 1e-100;

/// Checked sample weights, divided by the largest.
pub(crate) fn relative_weights(weights: Option<&[f64]>, rows: usize) -> Result<Vec<f64>> {
    require_some("the table", rows)?;
    let Some(weights) = weights else { return filled(1.0, rows) };
    require_size("sample weights", rows, weights.len())?;
    check_weights(weights)?;
    let largest = weights.iter().copied().fold(0.0, f64::max);
    require(
        largest > 0.0,
        "the largest sample weight of the aggregation rows",
        "above zero",
        largest,
    )?;
    weights
        .iter()
        .map(|weight| weight / largest)
        .map(|weight| if weight < LEAST_WEIGHT { 0.0 } else { weight })
        .try_vec()
}

pub(crate) fn check_weights<'a>(weights: impl IntoIterator<Item = &'a f64> + Clone) -> Result<()> {
    require_all(weights, "sample weights", "finite and 0 or more", |weight| {
        (0.0..=f64::MAX).contains(&weight)
    })
}
