//! What the Python binding reads of a model, beyond its public answers.

use ndarray::Array2;

use super::Model;
use super::predictor::{Combiner, Inputs, Spaces};
use crate::runtime::error::Result;
use crate::runtime::memory::{copied_matrix, zero_matrix};
use crate::{Candidate, Control};

/// Roughly the nanoseconds of one query to a local stack, or of one interval.
const STACK_QUERY: f64 = 3000.0;

impl Model {
    pub(crate) fn is_ordered(&self) -> bool {
        self.predictor().is_ordered()
    }

    /// Whether a query brings a table of inputs.
    pub(crate) fn reads_inputs(&self) -> bool {
        matches!(self.format().inputs, Inputs::Encoded(_))
    }

    /// Roughly the nanoseconds of work that threads could share in predicting so many queries,
    /// `with_intervals` or sets, or without. It is infinite if the calibrator must first be fitted.
    pub(crate) fn query_cost(&self, queries: usize, with_intervals: bool) -> f64 {
        let predictor = self.predictor();
        let calibrates = with_intervals || predictor.settings.quantile.is_some();
        if calibrates && !self.is_ordered() && !self.outputs[0].calibrator.is_fitted() {
            return f64::INFINITY;
        }
        let (inputs, predictions) = predictor.preprocessor.widths();
        let each_voter = 3.0 + 0.15 * (inputs + predictions) as f64;
        let each = predictor
            .vote()
            .map_or(STACK_QUERY, |vote| vote.smoother.voters.len() as f64 * each_voter);
        // One prediction cannot be shared.
        (each * f64::from(queries > 1) + STACK_QUERY * f64::from(with_intervals)) * queries as f64
    }

    /// A line for each scored row: its number, then its out-of-fold prediction.
    pub(crate) fn out_of_fold_table(
        &self,
        output: usize,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let output = self.output(output)?;
        let out_of_fold = output.trained().out_of_fold(control)?;
        let mut table =
            zero_matrix(out_of_fold.predicted.nrows(), 1 + out_of_fold.predicted.ncols())?;
        for (mut line, (row, predicted)) in table.outer_iter_mut().zip(out_of_fold.iter()) {
            line[0] = (output.recent.forgotten + row) as f64;
            line.slice_mut(ndarray::s![1..]).assign(&predicted);
        }
        Ok(table)
    }

    /// One output's alpha and beta, and for a vote its scalings.
    pub(crate) fn tuned_values(&self, output: usize) -> Result<(Candidate, Option<&Spaces>)> {
        let predictor = &self.output(output)?.predictor;
        Ok((predictor.candidate(), predictor.vote().map(|vote| &vote.spaces)))
    }

    /// The training rows as the kernel compares them: their `inputs`, or else their predictions.
    pub(crate) fn compared_rows(&self, output: usize, inputs: bool) -> Result<Option<Array2<f64>>> {
        let output = self.output(output)?;
        let points;
        let rows = match &output.predictor.combiner {
            Combiner::Vote(vote) => vote.spaces.split(vote.smoother.voters.table.view()),
            Combiner::Stack(stack) => {
                points = stack.place(output.training.data.rows.view())?;
                points.view()
            }
        };
        if inputs { rows.inputs } else { Some(rows.predictions) }.map(copied_matrix).transpose()
    }
}
