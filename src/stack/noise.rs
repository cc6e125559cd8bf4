//! Weights for a regression whose noise changes with the level of the prediction.
//!
//! Unweighted, the noisiest rows decide every constant, and their error in it can exceed the whole
//! value of a quiet row. With `v` the mean loss at a row's level, the row's weight is multiplied by
//! `0.1 + 0.9 mean(v) / v`: feasible generalised least squares (Carroll and Ruppert, 1988), in which
//! no weight falls below 0.1. A weight depends on the row's predictions and not on its own target, so
//! the fit still aims at the mean.

use super::global::{select, symmetric};
use super::numbers::{inner, quantiles};
use super::out_of_fold::OutOfFold;
use crate::Loss;
use crate::runtime::error::Result;

/// The levels are cut into at most this many bins, of at least so many rows.
const BINS: usize = 16;
const ROWS_PER_BIN: usize = 15;
/// The standard errors by which a curve through them must beat one constant variance.
const SIGNIFICANCE: f64 = 3.0;
/// The part of the relative loss in what is minimised.
const RELATIVE_SHARE: f64 = 0.9;
/// A larger ratio of weights would be lost to rounding in the normal equations.
const MAX_PRECISION: f64 = 1e11;

/// Sets the table's precisions. They stay 1 unless the noise clearly changes with the level.
pub(super) fn set_precisions(table: &mut OutOfFold, loss: Loss) -> Result<()> {
    // Where noise is in few large steps, as for whole scores, weights would shift an outer quantile.
    // A deviance already says how the noise grows.
    let is_likelihood = matches!(loss, Loss::Log | Loss::Tweedie { .. });
    if is_likelihood || loss != symmetric(loss) || table.len() < 2 * ROWS_PER_BIN {
        return Ok(());
    }
    // A learner that is poor on quiet rows hides how quiet they are, until weights remove it.
    for _ in 0..3 {
        let Some(precisions) = precisions(table, loss)? else { break };
        table.precisions = precisions;
    }
    Ok(())
}

fn precisions(table: &OutOfFold, loss: Loss) -> Result<Option<Vec<f64>>> {
    let (count, mixture) = (table.len(), select(table, &table.all_learners(), loss)?);
    let level = |index: usize| {
        mixture.iter().map(|part| part.share * table.predictions(index)[part.learner]).sum::<f64>()
    };
    let levels: Vec<f64> = (0..count).map(level).collect();
    let sizes: Vec<f64> =
        (0..count).map(|index| (levels[index] - table.value(index)).abs()).collect();
    let (mut typical, mut losses) = (typical_sizes(&levels, &sizes)?, sizes);
    loss.apply(&mut losses);
    loss.apply(&mut typical);
    let size = table.effective_size();
    let mean = |values: &[f64]| inner(values, &table.weights) / size;
    let overall = mean(&losses);
    typical.iter_mut().for_each(|loss| *loss = loss.max(overall / MAX_PRECISION));
    let relative: Vec<f64> =
        losses.iter().zip(&typical).map(|(loss, typical)| loss / typical).collect();

    // The profile log likelihood that the curve gains on each row. Its standard error is mostly that
    // of the logarithms of the two means, which is large if a few rows hold most of the loss.
    let logs: Vec<f64> = typical.iter().map(|loss| loss.ln()).collect();
    let factor = mean(&relative);
    let gain = overall.ln() - factor.ln() - mean(&logs);
    let relative_variance = |values: &[f64]| {
        let squares =
            values.iter().zip(&table.weights).map(|(value, weight)| (value * weight).powi(2));
        squares.sum::<f64>() / inner(values, &table.weights).powi(2)
    };
    let error = (relative_variance(&losses) + relative_variance(&relative)).sqrt();
    // James and Stein's shrinkage brings the weights in gradually.
    let share = RELATIVE_SHARE * (1.0 - (SIGNIFICANCE * error / gain).powi(2));
    let precision =
        |loss: &f64| 1.0 - share + share * (overall / (factor * loss)).min(MAX_PRECISION);
    Ok((gain > SIGNIFICANCE * error).then(|| typical.iter().map(precision).collect()))
}

/// The typical size of a residual at each row's level: a broken line through a quantile of the
/// `sizes` in each bin of `levels`. A rare large target cannot move a quantile.
fn typical_sizes(levels: &[f64], sizes: &[f64]) -> Result<Vec<f64>> {
    let mut pairs: Vec<_> = levels.iter().copied().zip(sizes.iter().copied()).collect();
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut knots, mut rest) = (Vec::new(), pairs.as_slice());
    while !rest.is_empty() {
        // Rows of equal level share a bin, and the last bin takes the remainder.
        let length = (levels.len() / BINS).max(ROWS_PER_BIN);
        let last = rest[if rest.len() < 2 * length { rest.len() } else { length } - 1].0;
        let (bin, later) = rest.split_at(rest.partition_point(|pair| pair.0 <= last));
        knots.push((bin[bin.len() / 2].0, quantiles(bin.iter().map(|pair| pair.1), [0.8])?[0]));
        rest = later;
    }
    let at = |&level: &f64| {
        let right = knots.partition_point(|knot| knot.0 < level).max(1).min(knots.len() - 1);
        let (a, b) = (knots[right.saturating_sub(1)], knots[right]);
        let slope = if right > 0 { (b.1 - a.1) / (b.0 - a.0) } else { 0.0 };
        // Beyond the outer knots the line goes on, but never down to 0.
        (a.1 + slope * (level - a.0)).max(0.25 * a.1.min(b.1))
    };
    Ok(levels.iter().map(at).collect())
}
