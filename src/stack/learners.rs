//! What a stack weighs: the base models, then the Gaussian process's outputs.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::metric::Metric;
use super::numbers::{map_rows, row_of};
use super::process::{GaussianProcess, LeftOut};
use super::units::UnitMap;
use crate::data::features::Features;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_finite, require_size};
use crate::runtime::memory::Grow;
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// With fewer rows, most would be alone in their cell of the process.
const BATCH_ROWS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Learners {
    pub(super) link: Link,
    /// The number of columns of inputs.
    pub(super) inputs: usize,
    /// One for each base model.
    #[serde(with = "stored::list")]
    pub(super) units: Vec<UnitMap>,
    pub(super) metric: Metric,
    pub(super) process: Option<GaussianProcess>,
}

/// What the learners make of one row.
#[derive(Default)]
pub(super) struct Evaluation {
    /// Its coordinates in the metric.
    pub(super) point: Vec<f64>,
    /// Learner after learner: a standardised value, or a probability for each class.
    pub(super) predictions: Vec<f64>,
    /// The base models whose predictions were raised to the link's floor, each with that floor.
    pub(super) raised: Vec<(usize, f64)>,
    scratch: Vec<f64>,
}

/// How [`Learners::evaluate`] comes by the process's outputs.
#[derive(Clone, Copy)]
pub(super) enum Process<'a> {
    /// It computes them. With a [`LeftOut`], it predicts one of its own rows without that row.
    Compute(Option<LeftOut>),
    /// It reads them from [`Learners::batch`].
    Read(&'a Batch),
}

/// For each of many rows, its coordinates in the metric and the process's outputs.
pub(super) struct Batch {
    points: Array2<f64>,
    outputs: Array2<f64>,
}

impl Learners {
    pub(super) fn models(&self) -> usize {
        self.units.len()
    }

    /// The length of [`Evaluation::predictions`].
    pub(super) fn width(&self) -> usize {
        let process = self.process.as_ref().map_or(0, GaussianProcess::outputs);
        self.models() * self.link.outputs() + process
    }

    pub(super) fn count(&self) -> usize {
        self.width() / self.link.outputs()
    }

    /// Turns the weights of the base models' mapped predictions into those of their own.
    pub(super) fn to_model_units(&self, weights: &mut [f64]) {
        weights.iter_mut().zip(&self.units).for_each(|(weight, unit)| *weight *= unit.slope);
    }

    /// The constant, in the targets' units, of the score `offset + weights . predictions`.
    pub(super) fn intercept(&self, offset: f64, weights: &[f64]) -> f64 {
        let Link::Values { center, spread, .. } = self.link else { return 0.0 };
        let shifts = self.units.iter().map(|unit| unit.shift).chain(std::iter::repeat(0.0));
        let shifted = weights.iter().zip(shifts).map(|(weight, shift)| weight * (shift - center));
        center + spread * offset + shifted.sum::<f64>()
    }

    /// Runs the process on all `rows` at once, which is quicker, and gives the same bits. `None` if
    /// there is no process, or too few rows to gain.
    pub(super) fn batch(&self, rows: Features, control: &Control) -> Result<Option<Batch>> {
        let (Some(process), Some(inputs), BATCH_ROWS..) =
            (&self.process, rows.inputs.filter(|_| self.metric.width() > 0), rows.len())
        else {
            return Ok(None);
        };
        let points = map_rows(rows.len(), self.metric.width(), control, |row, (), out| {
            self.metric.embed(inputs.row(row), out);
            Ok(())
        })?;
        Ok(Some(Batch { outputs: process.predict_all(&points, control)?, points }))
    }

    pub(super) fn evaluate(
        &self,
        level: Level,
        rows: Features,
        row: usize,
        source: Process,
        out: &mut Evaluation,
    ) -> Result<()> {
        let Evaluation { point, predictions, raised, scratch } = out;
        point.resize(self.metric.width(), 0.0);
        predictions.try_resize(self.width())?;
        let (models, of_process) = predictions.split_at_mut(rows.predictions.ncols());
        models.iter_mut().zip(rows.predictions.row(row)).for_each(|(out, value)| *out = *value);
        if self.link.classes().is_none() {
            models.iter_mut().zip(&self.units).for_each(|(x, unit)| *x = unit.apply(*x));
        }
        match source {
            Process::Read(batch) => {
                point.copy_from_slice(row_of(&batch.points, row));
                of_process.copy_from_slice(row_of(&batch.outputs, row));
            }
            Process::Compute(left_out) => {
                rows.inputs.inspect(|inputs| self.metric.embed(inputs.row(row), point));
                if let Some(process) = &self.process {
                    process.predict(level, point, left_out, scratch, of_process);
                }
            }
        }
        predictions.iter_mut().for_each(|value| *value = self.link.standardised(*value));
        raised.clear();
        let floor = self.link.floor();
        for (learner, value) in predictions.iter_mut().enumerate().filter(|(_, x)| **x < floor) {
            *value = floor;
            raised.extend((learner < self.models()).then_some((learner, floor)));
        }
        Ok(())
    }

    pub(super) fn check_queries(&self, rows: Features) -> Result<()> {
        let columns = self.models() * self.link.outputs();
        require_size("columns of inputs", self.inputs, rows.input_width())?;
        require_size("columns of predictions", columns, rows.predictions.ncols())?;
        rows.check_rows()?;
        rows.inputs.map_or(Ok(()), |inputs| require_finite(inputs, "inputs"))?;
        require_finite(rows.predictions, "predictions")
    }

    pub(super) fn check(
        &self,
        inputs: usize,
        columns: usize,
        classes: Option<usize>,
    ) -> Result<()> {
        let Self { link, units, metric, process, .. } = self;
        let outputs = link.outputs();
        let same = link.classes() == classes && outputs > 0;
        require(same, "the stack's classes", "those of the model", outputs as f64)?;
        require_size("inputs of the stack", inputs, self.inputs)?;
        require_size("predictions of the stack", columns, units.len().saturating_mul(outputs))?;
        metric.check(inputs)?;
        process.iter().try_for_each(|process| process.check(metric.width(), classes))
    }
}
