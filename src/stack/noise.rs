//! Weights for a regression whose noise changes with the level of the prediction.
//!
//! Unweighted, the noisiest rows decide every constant, and their error in it can exceed the whole
//! value of a quiet row. With `v` the mean loss at a row's level, the row's weight is multiplied by
//! `(1 + mean(v) / v) / 2`, so the fit minimises the absolute and the relative loss in equal parts.
//! That is feasible generalised least squares (Carroll and Ruppert, 1988), shrunk half way. A weight
//! depends on the predictions and not on the row's own target, so the fit still aims at the mean.

use super::global::{Surrogate, select};
use super::numbers::{inner, quantile, sorted};
use super::out_of_fold::OutOfFold;
use crate::runtime::error::Result;
use crate::runtime::memory::TryVec;

/// The levels are cut into at most this many bins, of at least so many rows.
const BINS: usize = 16;
const ROWS_A_BIN: usize = 15;
/// The standard errors by which the bins must beat one constant variance.
const SIGNIFICANCE: f64 = 3.0;
/// A larger ratio of weights would be lost to rounding in the normal equations.
const MAX_PRECISION: f64 = 1e11;

/// Sets the table's precisions. They stay 1 unless the noise clearly changes with the level.
pub(super) fn set_precisions(table: &mut OutOfFold, surrogate: Surrogate) -> Result<()> {
    if surrogate == Surrogate::Log || table.len() < 2 * ROWS_A_BIN {
        return Ok(());
    }
    // A learner that is poor on quiet rows hides how quiet they are, until weights remove it.
    for _ in 0..3 {
        let Some(precisions) = precisions(table, surrogate)? else { break };
        table.precisions = precisions;
    }
    Ok(())
}

fn precisions(table: &OutOfFold, surrogate: Surrogate) -> Result<Option<Vec<f64>>> {
    let (count, mixture) = (table.len(), select(table, surrogate)?);
    let level = |index: usize| {
        mixture.iter().map(|part| part.share * table.predictions(index)[part.learner]).sum::<f64>()
    };
    let levels = (0..count).map(level).try_vec()?;
    let mut losses = (0..count).map(|index| levels[index] - table.value(index)).try_vec()?;
    surrogate.symmetric().apply(&mut losses);
    let size = table.effective_size();
    let mean = |values: &[f64]| inner(values, &table.weights) / size;
    let overall = mean(&losses);

    // Each bin's typical loss is a quantile, which a rare large target cannot move.
    let (bins, ranked) = ((count / ROWS_A_BIN).min(BINS), sorted(levels.iter().copied())?);
    let edges = (1..bins).map(|bin| ranked[bin * count / bins]).try_vec()?;
    let bin_of =
        levels.iter().map(|level| edges.partition_point(|edge| edge <= level)).try_vec()?;
    let typical = (0..bins).map(|bin| {
        let own =
            sorted((0..count).filter(|&index| bin_of[index] == bin).map(|index| losses[index]))?;
        Ok(if own.is_empty() { 0.0 } else { quantile(&own, 0.8) }.max(overall / MAX_PRECISION))
    });
    let typical = typical.collect::<Result<Vec<f64>>>()?;
    let relative = losses.iter().zip(&bin_of).map(|(loss, &bin)| loss / typical[bin]).try_vec()?;

    // The profile log likelihood that the bins gain on each row. Its standard error is mostly that
    // of the logarithms of the two means, which is large if a few rows hold most of the loss.
    let logs = bin_of.iter().map(|&bin| typical[bin].ln()).try_vec()?;
    let factor = mean(&relative);
    let gain = overall.ln() - factor.ln() - mean(&logs);
    let relative_variance = |values: &[f64]| {
        let squares =
            values.iter().zip(&table.weights).map(|(value, weight)| (value * weight).powi(2));
        squares.sum::<f64>() / inner(values, &table.weights).powi(2)
    };
    let error = (relative_variance(&losses) + relative_variance(&relative)).sqrt();
    // James and Stein's shrinkage brings the weights in gradually.
    let share = 0.5 * (1.0 - (SIGNIFICANCE * error / gain).powi(2));
    let precision =
        |&bin: &usize| 1.0 - share + share * (overall / (factor * typical[bin])).min(MAX_PRECISION);
    (gain > SIGNIFICANCE * error).then(|| bin_of.iter().map(precision).try_vec()).transpose()
}
