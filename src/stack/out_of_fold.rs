//! The learners' out-of-fold predictions, from which a stack learns how to weigh them.
//!
//! An *index* counts the rows of this table, and a *row* those of the whole sample. The
//! table has at most about 10,000 rows, however large the sample is.

use ndarray::{Array2, ArrayView3, s};

use super::link::Link;
use super::numbers::{inner, row_of};
use crate::data::features::select_rows;
use crate::data::targets::Targets;
use crate::formula::criterion::Criterion;
use crate::formula::loss::{Loss, tweedie_deviance};
use crate::runtime::error::Result;
use crate::runtime::memory::{zero_matrix, zeros};

/// Numbers that a criterion is handed in one call.
const BATCH: usize = 4_000_000;

pub(super) struct OutOfFold {
    pub(super) link: Link,
    /// How many of the learners are base models.
    pub(super) models: usize,
    /// Which rows of the sample these are, rising.
    pub(super) rows: Vec<usize>,
    /// Learner after learner: a standardised value, or a probability for each class.
    pub(super) predictions: Array2<f64>,
    pub(super) targets: Targets,
    /// The sample weights, scaled to add up to Kish's effective size `(sum w)^2 / sum w^2`.
    pub(super) weights: Vec<f64>,
    /// What multiplies each weight in a fit, for its row's [noise](super::noise).
    pub(super) precisions: Vec<f64>,
}

impl OutOfFold {
    pub(super) fn new(
        link: Link,
        models: usize,
        rows: Vec<usize>,
        predictions: Array2<f64>,
        targets: Targets,
        mut weights: Vec<f64>,
    ) -> Self {
        let top = weights.iter().copied().fold(0.0, f64::max);
        weights.iter_mut().for_each(|weight| *weight = (*weight / top).max(1e-100));
        let factor = weights.iter().sum::<f64>() / inner(&weights, &weights);
        weights.iter_mut().for_each(|weight| *weight *= factor);
        let precisions = vec![1.0; rows.len()];
        Self { link, models, rows, predictions, targets, weights, precisions }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn effective_size(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// Each weight times its precision.
    pub(super) fn fit_weights(&self) -> Vec<f64> {
        self.weights.iter().zip(&self.precisions).map(|(weight, factor)| weight * factor).collect()
    }

    pub(super) fn learners(&self) -> usize {
        self.predictions.ncols() / self.link.outputs()
    }

    pub(super) fn all_learners(&self) -> Vec<usize> {
        (0..self.learners()).collect()
    }

    pub(super) fn predictions(&self, index: usize) -> &[f64] {
        row_of(&self.predictions, index)
    }

    /// A learner's standardised value, or its probability of the true class.
    pub(super) fn of_truth(&self, index: usize, learner: usize) -> f64 {
        self.predictions(index)[learner * self.link.outputs() + self.targets.class(index)]
    }

    /// The same table with one more learner, and without precisions.
    pub(super) fn with_learner(&self, predicted: &Array2<f64>) -> Result<Self> {
        let width = self.predictions.ncols();
        let mut predictions = zero_matrix(self.len(), width + predicted.ncols())?;
        predictions.slice_mut(s![.., ..width]).assign(&self.predictions);
        predictions.slice_mut(s![.., width..]).assign(predicted);
        let (rows, targets) = (self.rows.clone(), self.targets.try_clone()?);
        Ok(Self::new(self.link, self.models, rows, predictions, targets, self.weights.clone()))
    }

    /// The standardised target.
    pub(super) fn value(&self, index: usize) -> f64 {
        self.link.standardised(self.targets.value(index))
    }

    /// Replaces each row's score less its target, or its probability of the true class, by its loss.
    pub(super) fn apply_loss(&self, loss: Loss, values: &mut [f64]) {
        let Loss::Tweedie { power } = loss else { return loss.apply(values) };
        for (index, value) in values.iter_mut().enumerate() {
            let truth = self.value(index);
            *value = tweedie_deviance(power, truth, (truth + *value).max(f64::MIN_POSITIVE));
        }
    }

    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.len()).collect()
    }

    /// The indices of those of the rising `rows` that are here.
    pub(super) fn indices(&self, rows: &[usize]) -> Vec<usize> {
        (0..self.len()).filter(|&index| rows.binary_search(&self.rows[index]).is_ok()).collect()
    }

    pub(super) fn select(&self, indices: &[usize]) -> Result<Self> {
        let some = |all: &[f64]| indices.iter().map(|&index| all[index]).collect();
        let rows = indices.iter().map(|&index| self.rows[index]).collect();
        let predictions = select_rows(self.predictions.view(), indices)?;
        let (targets, weights) = (self.targets.select(indices)?, some(&self.weights));
        let selected = Self::new(self.link, self.models, rows, predictions, targets, weights);
        Ok(Self { precisions: some(&self.precisions), ..selected })
    }

    /// The loss of each of `count` candidates at the `indices`, under `weights` for the whole table.
    /// `scores(index, candidate, out)` gives a candidate's scores. A loss of NaN becomes infinite.
    pub(super) fn losses(
        &self,
        criterion: Criterion,
        (indices, weights): (&[usize], &[f64]),
        count: usize,
        mut scores: impl FnMut(usize, usize, &mut [f64]),
    ) -> Result<Vec<f64>> {
        let (outputs, targets) = (self.link.outputs(), self.targets.select(indices)?);
        let weights: Vec<f64> = indices.iter().map(|&index| weights[index]).collect();
        // A custom loss of counts or amounts, such as a deviance, may refuse a value at or below 0.
        let floor = match (criterion, self.link, targets.values()) {
            (Criterion::Custom(_), Link::Values { spread, .. }, Some(values))
                if values.iter().all(|&value| value >= 0.0) =>
            {
                1e-6 * spread
            }
            _ => f64::MIN,
        };
        let batch = (BATCH / (indices.len() * outputs)).clamp(1, count);
        let (mut memory, mut losses) = (zeros(batch * indices.len() * outputs)?, Vec::new());
        for first in (0..count).step_by(batch) {
            let size = batch.min(count - first);
            for (line, &index) in memory.chunks_exact_mut(batch * outputs).zip(indices) {
                for (candidate, out) in (first..first + size).zip(line.chunks_exact_mut(outputs)) {
                    scores(index, candidate, out);
                    self.link.predict(out);
                    out[0] = out[0].max(floor);
                }
            }
            let predicted = ArrayView3::from_shape((indices.len(), batch, outputs), &memory);
            let predicted = predicted.expect("the memory was sized from this shape");
            let predicted = predicted.slice_move(s![.., ..size, ..]);
            losses.extend(criterion.scores(&targets, predicted, &weights)?);
        }
        losses.iter_mut().filter(|loss| loss.is_nan()).for_each(|loss| *loss = f64::INFINITY);
        Ok(losses)
    }
}
