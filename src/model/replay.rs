//! The record of a replay: what was said of each row before its target was known.

use std::ops::Range;

use ndarray::{Array2, Array3, s};

use super::Model;
use super::answers::{interval_levels, zero_array};
use super::calibration::Calibrator;
use super::explain::mixed_terms;
use super::online::RowForecast;
use super::predictor::{Predictor, Query};
use super::training::Trained;
use crate::runtime::error::Result;
use crate::runtime::memory::copied_matrix;
use crate::{Control, Features};

/// What a model said of each row of a history before it knew the row's target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// Rows by outputs, or by classes.
    pub predictions: Array2<f64>,
    /// In regression, rows by outputs by 2.
    pub intervals: Option<Array3<f64>>,
    /// Among classes, rows by classes.
    pub sets: Option<Array2<bool>>,
    /// Rows by outputs by the base models of a local stack, or by the `half_lives` of a vote.
    pub weights: Array3<f64>,
    /// The half-lives that a vote mixes, if it has any. The last of several squares the kernel.
    pub half_lives: Vec<f64>,
}

/// Collects a [`Replay`].
pub(super) struct Recorder {
    pub(super) replay: Replay,
    coverage: f64,
    /// The rows of the current step.
    rows: Range<usize>,
}

impl Recorder {
    pub(super) fn new(model: &Model, rows: usize, coverage: f64) -> Result<Self> {
        let (predictor, outputs, classes) = (model.predictor(), model.outputs(), model.classes());
        let half_lives =
            predictor.vote().map_or(Vec::new(), |_| predictor.settings.half_life.candidates());
        let models = model.outputs[0].trained().given_models();
        let (what, weights) =
            ("the replay", predictor.stack().map_or(half_lives.len(), |_| models));
        let replay = Replay {
            predictions: zero_array(what, (rows, classes.unwrap_or(outputs)))?,
            intervals: classes
                .is_none()
                .then(|| zero_array(what, (rows, outputs, 2)))
                .transpose()?,
            sets: classes.map(|classes| zero_array(what, (rows, classes))).transpose()?,
            weights: zero_array(what, (rows, outputs, weights))?,
            half_lives,
        };
        Ok(Self { replay, coverage, rows: 0..0 })
    }

    pub(super) fn move_to(&mut self, rows: Range<usize>) {
        self.rows = rows;
    }

    /// Without a half-life, records the model's usual answers.
    pub(super) fn record_answers(
        &mut self,
        model: &Model,
        queries: Features,
        control: &Control,
    ) -> Result<()> {
        let Self { replay: Replay { predictions, intervals, sets, weights, .. }, coverage, rows } =
            self;
        predictions.slice_mut(s![rows.clone(), ..]).assign(&model.evaluate(queries, control)?);
        if let Some(intervals) = intervals {
            let found = model.predict_interval(queries, *coverage, control)?;
            intervals.slice_mut(s![rows.clone(), .., ..]).assign(&found);
        }
        if let Some(sets) = sets {
            let found = model.predict_set(queries, *coverage, false, control)?;
            sets.slice_mut(s![rows.clone(), ..]).assign(&found);
        }
        for (number, output) in model.outputs.iter().enumerate() {
            if let Some(terms) = output.terms(&output.predictor.query(queries)?, control)? {
                let found = output.trained().for_all_models(terms.model_weights)?;
                weights.slice_mut(s![rows.clone(), number, ..]).assign(&found);
            }
        }
        Ok(())
    }

    /// In time order, records the interval or the set of one `row` of the step.
    pub(super) fn record_uncertainty(
        &mut self,
        predictor: &Predictor,
        row: usize,
        forecast: &RowForecast,
    ) {
        let (row, output) = (self.rows.start + row, predictor.preprocessor.output);
        if let Some(intervals) = &mut self.replay.intervals {
            let out = intervals.slice_mut(s![row, output, ..]).into_slice();
            forecast.quantiles(&interval_levels(self.coverage), out.expect("rows are contiguous"));
        }
        if let Some(sets) = &mut self.replay.sets {
            forecast
                .set(self.coverage, sets.row_mut(row).into_slice().expect("rows are contiguous"));
        }
    }

    /// In time order, records the predictions and the weights of all rows of the step, and widens
    /// the intervals or the sets of the incomplete ones.
    pub(super) fn record_forecasts(
        &mut self,
        (model, calibrator): (Trained, &Calibrator),
        query: &Query,
        forecasts: &Array2<f64>,
        expert_weights: Array2<f64>,
        control: &Control,
    ) -> Result<()> {
        let predictor = model.predictor;
        let weights = match predictor.stack() {
            Some(stack) => model.for_all_models(
                mixed_terms(stack, query, &expert_weights, control)?.model_weights,
            )?,
            None => expert_weights,
        };
        let (rows, output) = (self.rows.clone(), predictor.preprocessor.output);
        self.replay.weights.slice_mut(s![rows.clone(), output, ..]).assign(&weights);
        let Replay { predictions, intervals, sets, .. } = &mut self.replay;
        predictions
            .slice_mut(s![rows.clone(), output..output + forecasts.ncols()])
            .assign(forecasts);
        let predict = || copied_matrix(forecasts.view());
        if let Some(intervals) = intervals {
            let (levels, out) =
                (interval_levels(self.coverage), intervals.slice_mut(s![rows, output, ..]));
            calibrator.widen_quantiles(model, query, predict, &levels, out, control)?;
        } else if let Some(sets) = sets {
            let out = sets.slice_mut(s![rows, ..]);
            calibrator.enlarge_sets(model, query, predict, (self.coverage, false), out, control)?;
        }
        Ok(())
    }
}
