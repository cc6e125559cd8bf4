//! The bulk of a column, and the targets that a robust loss skips.

use ndarray::ArrayView1;

use super::features::Features;
use super::targets::Targets;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled};

/// Quantiles are estimated from at most this many values.
const SAMPLED: usize = 500;

/// Tukey's fences: `low - k (high - low)` and `high + k (high - low)`, for two quantiles.
#[derive(Clone, Copy)]
pub(crate) struct Fences {
    low: f64,
    high: f64,
}

impl Fences {
    pub(crate) const OPEN: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// Beyond these, 22 standard deviations out under a normal law, a value would wreck a scale.
    pub(crate) fn of_scale(values: impl ExactSizeIterator<Item = f64>) -> Self {
        Self::new(values, 0.02, 5.0)
    }

    /// Beyond these, 9 standard deviations out, lie gross errors, even if they are a tenth of all.
    fn of_targets(values: impl ExactSizeIterator<Item = f64>) -> Self {
        Self::new(values, 0.1, 3.0)
    }

    /// The quantiles leave a share `tail` at either end. They are those of the values that differ
    /// from the median, so that a column of mostly zeros has the bulk of its other values.
    fn new(values: impl ExactSizeIterator<Item = f64>, tail: f64, k: f64) -> Self {
        const LEAST_VALUES: usize = 20;
        let step = values.len().div_ceil(SAMPLED).max(1);
        let mut values: Vec<f64> = values.step_by(step).filter(|value| !value.is_nan()).collect();
        if values.len() < LEAST_VALUES {
            return Self::OPEN;
        }
        let middle = values.len() / 2;
        let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
        values.retain(|&value| value != median);
        if values.len() < LEAST_VALUES {
            return Self::OPEN;
        }
        let (outside, last) = ((tail * values.len() as f64).ceil() as usize, values.len() - 1);
        let low = values.select_nth_unstable_by(outside, f64::total_cmp).1.min(median);
        let high = values.select_nth_unstable_by(last - outside, f64::total_cmp).1.max(median);
        if high > low {
            Self { low: low - k * (high - low), high: high + k * (high - low) }
        } else {
            Self::OPEN
        }
    }

    pub(crate) fn contain(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }
}

/// Which of `rows` have a target that is a gross error: far from the bulk, with nothing in
/// `columns` to explain it. Models that minimise squares stand in for a robust loss by skipping
/// them, as Huber's skipped mean does (Hampel and others, 1986).
///
/// A column explains the `m` far targets that lie beyond all other rows in it, if chance would
/// hardly put them there: `2 columns (share of far targets)^m < 0.01`.
pub(crate) fn gross_errors<'a>(
    columns: impl Iterator<Item = ArrayView1<'a, f64>>,
    targets: &[f64],
    rows: &[usize],
) -> Result<Vec<bool>> {
    let fences = Fences::of_targets(rows.iter().map(|&row| targets[row]));
    let far = rows.iter().copied().filter(|&row| !fences.contain(targets[row])).try_vec()?;
    let mut gross = filled(false, targets.len())?;
    if far.is_empty() {
        return Ok(gross);
    }
    far.iter().for_each(|&row| gross[row] = true);
    let (columns, share) = (columns.try_vec()?, far.len() as f64 / rows.len() as f64);
    for column in &columns {
        for sign in [1.0, -1.0] {
            let others = rows.iter().filter(|&&row| fences.contain(targets[row]));
            let edge = others.map(|&row| sign * column[row]).fold(f64::NEG_INFINITY, f64::max);
            let beyond = || far.iter().filter(|&&row| sign * column[row] > edge);
            let count = beyond().count();
            if count > 1 && 2.0 * columns.len() as f64 * share.powf(count as f64) < 0.01 {
                beyond().for_each(|&row| gross[row] = false);
            }
        }
    }
    Ok(gross)
}

/// The `weights`, with 0 for each [gross error](gross_errors).
pub(crate) fn without_gross_errors(
    rows: Features,
    targets: &Targets,
    weights: &[f64],
) -> Result<Vec<f64>> {
    let Some(values) = targets.values() else { return copied(weights) };
    let counted = (0..weights.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
    let tables = rows.inputs.iter().chain([&rows.predictions]);
    let gross = gross_errors(tables.flat_map(|table| table.columns()), values, &counted)?;
    weights.iter().zip(gross).map(|(&weight, gross)| if gross { 0.0 } else { weight }).try_vec()
}
