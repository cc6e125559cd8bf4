//! Fits a stack with a half-life afresh on its window, where that pays.
//!
//! On a time series the online layer does the work, and a new fit gains nothing for its cost. On
//! rows that might as well be shuffled, the stack's kernel expert learns more than the layer can.

use std::sync::Arc;

use ndarray::{Array2, aview1, s};

use super::head::{Head, Rule, Training, Trial};
use crate::data::sample::{HeldOut, Sample};
use crate::data::weights::relative_weights;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::stack::Stack;
use crate::stream::{Batch, Rows, looks_shuffled};
use crate::{Control, Folds, HalfLife};

/// Fewer rows than this are left to the online layer.
const LEAST_ROWS: usize = 20;
/// The models whose errors are tested for drift. More would only raise false alarms.
const TESTED_MODELS: usize = 8;
/// From this many rows on, a stack must have beaten the plain one by `LEAST_GAIN` of the squared
/// error to be fitted again. On fewer, its expert may not yet have found what there is.
const PROVING_ROWS: usize = 2000;
const LEAST_GAIN: f64 = 0.02;

impl Head {
    /// `all` is the window, and `trial` what was forecast for its rows.
    pub(super) fn refit(&mut self, all: &Training, trial: &Trial, control: &Control) -> Result<()> {
        let Rule::Stack(stack) = &self.rule else { return Ok(()) };
        // Rows whose targets a replay has not yet shown are left out.
        let (count, known) =
            (all.targets.len(), all.targets.len().saturating_sub(self.settings.delay));
        let weight = |row: usize| match self.settings.half_life {
            _ if row >= known => 0.0,
            HalfLife::Rows(rows) => all.weights[row] * (-((known - row) as f64) / rows).exp2(),
            _ => all.weights[row],
        };
        let rows = (0..known).filter(|&row| weight(row) > 0.0).try_vec()?;
        let proven = || rows.len() < PROVING_ROWS || beats_plain_stack(stack, all, trial, known);
        // A short half-life leaves too few rows that count for a kernel expert to learn from.
        let brief =
            matches!(self.settings.half_life, HalfLife::Rows(rows) if 4.0 * rows < count as f64);
        if rows.len() < LEAST_ROWS || brief || !proven() || !is_exchangeable(all, &rows)? {
            return Ok(());
        }
        let weights = &relative_weights(Some(&(0..count).map(weight).try_vec()?), count)?;
        let sample = Sample { weights, ..all.sample(&self.reader, &self.settings) };
        let (folds, criterion) = (Folds::leave_one_out(count)?, self.settings.criterion()?);
        let (stack, tuning) = control.install(|| Stack::fit(sample, &folds, criterion, control))?;
        self.rule = Rule::Stack(Arc::new(stack));

        let HeldOut { rows, predicted } = tuning.held_out;
        let (held_out, outputs) =
            (all.sample(&self.reader, &self.settings).select(&rows)?, predicted.ncols());
        let Sample { rows: models, targets, .. } = held_out.view();
        let mut experts = zero_matrix(rows.len(), outputs + models.predictions.ncols())?;
        experts.slice_mut(s![.., ..outputs]).assign(&predicted);
        experts.slice_mut(s![.., outputs..]).assign(&models.predictions);
        let none = Array2::zeros((rows.len(), 0));
        let rows = Rows { inputs: none.view(), experts: experts.view(), ranges: none.view() };
        let record = Batch { rows, targets, weights: held_out.view().weights };
        self.growth
            .stream
            .iter_mut()
            .for_each(|own| Arc::make_mut(own).restart_corrections(record));
        Ok(())
    }
}

/// Whether the targets, the models' errors and their sizes all look shuffled.
fn is_exchangeable(all: &Training, rows: &[usize]) -> Result<bool> {
    let (targets, predictions, rows) = (&all.targets, &all.rows.predictions, rows.iter().copied());
    let mut passed =
        looks_shuffled(rows.clone().map(|row| targets.value(row) + targets.class(row) as f64))?;
    for first in (0..predictions.ncols()).step_by(targets.outputs()).take(TESTED_MODELS) {
        let errors = rows.clone().map(|row| {
            let class = targets.class(row);
            predictions[[row, first + class]] - targets.truth(row, class)
        });
        passed = passed && looks_shuffled(errors.clone())? && looks_shuffled(errors.map(f64::abs))?;
    }
    Ok(passed)
}

/// Compares them on the later half of the `known` rows.
fn beats_plain_stack(stack: &Stack, all: &Training, trial: &Trial, known: usize) -> bool {
    let (weights, intercept, outputs) =
        (stack.global_weights(), stack.intercept(), all.targets.outputs());
    let answers = trial.scored.rows.iter().zip(trial.predicted.outer_iter());
    let (mut own, mut plain) = (0.0, 0.0);
    for (&row, answer) in answers.filter(|(row, _)| (known / 2..known).contains(row)) {
        for (output, value) in answer.iter().enumerate() {
            let stacked =
                all.rows.predictions.slice(s![row, output..;outputs]).dot(&aview1(&weights));
            let truth = all.targets.truth(row, output);
            own += all.weights[row] * (value - truth).powi(2);
            plain += all.weights[row] * (stacked + intercept - truth).powi(2);
        }
    }
    own < (1.0 - LEAST_GAIN) * plain
}
