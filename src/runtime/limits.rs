//! The largest requests that the crate accepts.

use crate::runtime::error::{Error, Result, require_all, require_some};

/// Candidates in one grid, such as 5,000 x 5,000.
pub const MAX_CANDIDATES: usize = 25_000_000;
/// Entries in a matrix that is returned whole: 8 GB, or 31,622 rows against themselves.
pub const MAX_MATRIX_ENTRIES: usize = 1_000_000_000;
/// Classes in one problem.
pub const MAX_CLASSES: usize = 100_000;
/// The largest alpha, beta or normalising constant.
pub const MAX_PARAMETER: f64 = 1e30;
/// The largest magnitude of a target or a normalised value, so that its square is finite.
pub const MAX_VALUE: f64 = 1e100;

pub(crate) fn require_within(what: &'static str, sides: [usize; 2], limit: usize) -> Result<usize> {
    let size = sides[0].saturating_mul(sides[1]);
    if size > limit {
        return Err(Error::TooLarge { what, size, limit });
    }
    Ok(size)
}

pub(crate) fn require_parameters(name: &'static str, values: &[f64]) -> Result<()> {
    require_some(name, values.len())?;
    require_all(values, name, "between 0 and 1e30", |value| (0.0..=MAX_PARAMETER).contains(&value))
}

pub(crate) fn require_moderate<'a>(
    values: impl IntoIterator<Item = &'a f64> + Clone,
    name: &'static str,
) -> Result<()> {
    require_all(values, name, "finite and at most 1e100 in size", |value| value.abs() <= MAX_VALUE)
}

/// A zeroed matrix, within [`MAX_MATRIX_ENTRIES`] and the memory at hand.
pub(crate) fn matrix(what: &'static str, rows: usize, columns: usize) -> Result<Vec<f64>> {
    crate::runtime::memory::zeros(require_within(what, [rows, columns], MAX_MATRIX_ENTRIES)?)
}
