//! Refits a stack in time order on its window, if the rows look exchangeable.
//!
//! On a time series the online state does the work, and a refit gains nothing for its cost. On
//! exchangeable rows, the stack's Gaussian process learns more than the online state can.

use std::sync::Arc;

use ndarray::{aview1, s};

use super::LEAST_ROWS;
use crate::data::weights::relative_weights;
use crate::model::output::Output;
use crate::model::train::{FoldPlan, Task, train};
use crate::model::training::{OutOfFold, TrainingRows};
use crate::runtime::error::Result;
use crate::runtime::memory::TryVec;
use crate::stack::Stack;
use crate::stream::looks_shuffled;
use crate::{Control, HalfLife};

/// The models whose errors are tested. More would only raise false alarms.
const TESTED_MODELS: usize = 8;
/// From this many rows on, a refit needs the forecasts to have beaten the linear stack by
/// `LEAST_GAIN` of the squared error.
const PROVING_ROWS: usize = 2000;
const LEAST_GAIN: f64 = 0.02;

/// `forecasts` are those that were issued for the rows of the `window`.
pub(super) fn refit_stack(
    output: &mut Output,
    window: &TrainingRows,
    forecasts: &OutOfFold,
    control: &Control,
) -> Result<()> {
    let (predictor, count) = (&mut output.predictor, window.len());
    let (Some(stack), settings) = (predictor.stack(), &predictor.settings) else { return Ok(()) };
    // The targets of the last `delay` rows count as unknown.
    let known = count.saturating_sub(settings.delay);
    let weight = |row: usize| match settings.half_life {
        _ if row >= known => 0.0,
        HalfLife::Rows(rows) => window.weights[row] * (-((known - row) as f64) / rows).exp2(),
        _ => window.weights[row],
    };
    let rows = (0..known).filter(|&row| weight(row) > 0.0).try_vec()?;
    let has_gained =
        || rows.len() < PROVING_ROWS || beats_linear_stack(stack, window, forecasts, known);
    // A short half-life leaves the Gaussian process too few rows that count.
    let is_short = matches!(settings.half_life, HalfLife::Rows(rows) if 4.0 * rows < count as f64);
    if rows.len() < LEAST_ROWS || is_short || !has_gained() || !is_exchangeable(window, &rows)? {
        return Ok(());
    }
    let weights = relative_weights(Some(&(0..count).map(weight).try_vec()?), count)?;
    let sample = window.sample(&predictor.preprocessor, settings.seed);
    let folds = FoldPlan::LeaveOneOut.folds(sample.targets, sample.groups)?;
    let result = train(Task::STACK, sample.with_weights(&weights), &folds, settings, control)?;
    if let Some((online, out_of_fold)) = output.online.as_mut().zip(result.out_of_fold) {
        Arc::make_mut(online).restart_blend(sample, &out_of_fold)?;
    }
    predictor.combiner = result.combiner;
    Ok(())
}

/// Whether the models' errors, and their sizes, all look shuffled.
fn is_exchangeable(window: &TrainingRows, rows: &[usize]) -> Result<bool> {
    let (targets, predictions, rows) =
        (&window.targets, &window.rows.predictions, rows.iter().copied());
    let mut passed = true;
    for first in (0..predictions.ncols()).step_by(targets.outputs()).take(TESTED_MODELS) {
        let errors = rows.clone().map(|row| {
            let class = targets.class(row);
            predictions[[row, first + class]] - targets.truth(row, class)
        });
        passed = passed && looks_shuffled(errors.clone())? && looks_shuffled(errors.map(f64::abs))?;
    }
    Ok(passed)
}

/// Compares the squared errors on the later half of the `known` rows.
fn beats_linear_stack(
    stack: &Stack,
    window: &TrainingRows,
    forecasts: &OutOfFold,
    known: usize,
) -> bool {
    let (weights, intercept, outputs) =
        (stack.global_weights(), stack.intercept(), window.targets.outputs());
    let (mut forecast_error, mut linear_error) = (0.0, 0.0);
    for (row, forecast) in forecasts.iter().filter(|(row, _)| (known / 2..known).contains(row)) {
        for (output, value) in forecast.iter().enumerate() {
            let models = window.rows.predictions.slice(s![row, output..;outputs]);
            let (linear, truth) =
                (models.dot(&aview1(&weights)) + intercept, window.targets.truth(row, output));
            forecast_error += window.weights[row] * (value - truth).powi(2);
            linear_error += window.weights[row] * (linear - truth).powi(2);
        }
    }
    forecast_error < (1.0 - LEAST_GAIN) * linear_error
}
