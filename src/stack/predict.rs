//! Answers queries, one row at a time: learners, gate, global stack, local correction.

use ndarray::{Array2, s};

use super::Stack;
use super::gate::Gating;
use super::learners::{Batch, Evaluation, Process};
use super::linear::Shrinkage;
use super::local::Correction;
use super::local::features::{LocalFeatures, Margin};
use super::numbers::map_rows;
use crate::data::features::{Features, Table};
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{copied_matrix, zero_matrix};
use crate::runtime::simd::Level;

/// The intermediate results for one query.
#[derive(Default)]
pub(super) struct Workspace {
    pub(super) learners: Evaluation,
    pub(super) shrinkage: Shrinkage,
    pub(super) gating: Gating,
    pub(super) margin: Margin,
    pub(super) local: LocalFeatures,
    pub(super) correction: Correction,
}

impl Stack {
    /// Fills `work` as far as the row's local features.
    fn prepare(
        &self,
        level: Level,
        rows: Features,
        row: usize,
        batch: Option<&Batch>,
        work: &mut Workspace,
    ) -> Result<()> {
        let Workspace { learners, shrinkage, gating, margin, local, .. } = work;
        let process = batch.map_or(Process::Compute(None), Process::Read);
        self.learners.evaluate(level, rows, row, process, learners)?;
        if self.learners.link.classes().is_none() {
            self.linear.shrink_to_median(&mut learners.predictions, shrinkage);
            // Far from its rows the process only returns to the mean, where a model may extrapolate.
            if let Some(inputs) = rows.inputs {
                let share = 1.0 - self.learners.metric.support(inputs.row(row));
                self.linear.replace_process(&mut learners.predictions, share);
            }
        }
        if let Some(gate) = &self.gate {
            gate.append(
                (rows, row),
                self.learners.link.outputs(),
                &mut learners.predictions,
                gating,
            );
        }
        margin.set(&self.global, &learners.predictions)?;
        self.local.features.apply(&learners.point, &margin.gradient, local);
        Ok(())
    }

    pub(super) fn predict_row(
        &self,
        control: &Control,
        rows: Features,
        row: usize,
        batch: Option<&Batch>,
        work: &mut Workspace,
        out: &mut [f64],
    ) -> Result<()> {
        control.check()?;
        self.prepare(control.level, rows, row, batch, work)?;
        out.copy_from_slice(&work.margin.scores);
        out[work.margin.output] +=
            self.local.correct(control.level, &work.local, &mut work.correction)?;
        self.learners.link.predict(out);
        Ok(())
    }

    /// Rows by one value, or by classes.
    pub(crate) fn predict(&self, rows: Features, control: &Control) -> Result<Array2<f64>> {
        self.learners.check_queries(rows)?;
        let batch = self.learners.batch(rows, control)?;
        map_rows(rows.len(), self.learners.link.outputs(), control, |row, work, out| {
            self.predict_row(control, rows, row, batch.as_ref(), work, out)
        })
    }

    /// The rows in the coordinates that the local kernels measure distances in.
    pub(crate) fn place(&self, rows: Features) -> Result<Table> {
        self.learners.check_queries(rows)?;
        let (axes, control) = (self.learners.metric.width(), Control::serial());
        let width = axes + self.local.features.prediction_axes.nrows();
        let points = map_rows(rows.len(), width, &control, |row, work: &mut Workspace, out| {
            self.prepare(control.level, rows, row, None, work)?;
            out.copy_from_slice(&work.local.point);
            Ok(())
        })?;
        let inputs = || match axes {
            0 => zero_matrix(rows.len(), 1),
            _ => copied_matrix(points.slice(s![.., ..axes])),
        };
        Ok(Table {
            inputs: rows.inputs.map(|_| inputs()).transpose()?,
            predictions: copied_matrix(points.slice(s![.., axes..]))?,
        })
    }
}
