//! Tests for serial correlation and for drift, on the signs of some values about their median.

use crate::runtime::error::Result;
use crate::runtime::memory::TryVec;

/// Critical values at a level of about 1e-4: of `sqrt(n)` times the lag-one autocorrelation, and of
/// the largest standardised cumulative sum.
const MOST_CORRELATION: f64 = 3.9;
const MOST_DRIFT: f64 = 4.7;

/// Whether neighbours are no more alike than chance makes them, and early values are like late ones.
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
    let mut sum = 0.0;
    let is_steady = signs[..signs.len() - 1].iter().zip(1..).all(|(sign, earlier)| {
        sum += sign;
        let share = f64::from(earlier) / count;
        // Near either end the sum is far from normal, which the addend allows for.
        sum * sum <= MOST_DRIFT.powi(2) * (squares * share * (1.0 - share) + 1.0)
    });
    Ok(is_steady && products.abs() * count.sqrt() <= MOST_CORRELATION * squares)
}
