//! A test for serial correlation, on the signs of some values about their median.

use crate::runtime::error::Result;
use crate::runtime::memory::TryVec;

/// A normal score is this large once in ten thousand tries.
const CRITICAL_VALUE: f64 = 3.9;

/// Whether `sqrt(n)` times the signs' lag-one autocorrelation is within chance.
pub(crate) fn looks_shuffled(values: impl Iterator<Item = f64> + Clone) -> Result<bool> {
    let mut sorted = values.clone().try_vec()?;
    let Some(middle) = sorted.len().checked_sub(1).map(|last| last / 2) else { return Ok(true) };
    let median = *sorted.select_nth_unstable_by(middle, f64::total_cmp).1;
    let mut signs =
        values.map(|value| f64::from(value > median) - f64::from(value < median)).try_vec()?;
    let count = signs.len() as f64;
    let mean = signs.iter().sum::<f64>() / count;
    signs.iter_mut().for_each(|sign| *sign -= mean);
    let squares: f64 = signs.iter().map(|sign| sign * sign).sum();
    let products: f64 = signs.windows(2).map(|pair| pair[0] * pair[1]).sum();
    Ok(products.abs() * count.sqrt() <= CRITICAL_VALUE * squares)
}
