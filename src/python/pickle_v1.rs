//! Builds a [`Model`] from what a pickle of format 1 held. `_estimators/pickle_v1.py` unpacks it.

use pyo3::prelude::*;

use super::convert::*;
use super::fit::TrainingRows;
use super::model::PyModel;
use super::plugins::custom;
use super::run::run;
use super::table::PyEncoder;
use crate::file::v1::{CombinerV1, ModelV1};
use crate::model::predictor::{Format, Inputs, Spaces};
use crate::runtime::memory::{copied_matrix, filled};
use crate::{Candidate, Error, Loss, Names};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct Pickled<'py> {
    encoder: Option<Bound<'py, PyEncoder>>,
    indicators: bool,
    joined: bool,
    input_scaling: Option<ScalingParts<'py>>,
    prediction_scaling: ScalingParts<'py>,
    /// The normalised voters.
    inputs: Option<Matrix<'py>>,
    predictions: Matrix<'py>,
    distance: Option<Named>,
    kernel: Option<Named>,
    loss: Option<Named>,
    alpha: f64,
    beta: f64,
    stack: Option<PickledStack<'py>>,
}

/// The attributes of a `LocalStackingRegressor`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PickledStack<'py> {
    prediction_design_: Matrix<'py>,
    local_columns_: Vec<usize>,
    input_scale_: f64,
    stack_offset_: f64,
    candidates_: Matrix<'py>,
    column_weights_: List<'py>,
}

#[pyfunction]
pub(super) fn model_of_pickle_v1(
    training: TrainingRows,
    pickled: Pickled,
    plugins: &Bound<PyAny>,
) -> PyResult<PyModel> {
    let (custom, rows) = (custom(plugins)?, features(&training.inputs, &training.predictions));
    let targets = training.targets.first().ok_or(Error::Empty("the list of outputs"))?.targets()?;
    let weights =
        optional_floats(&training.weights)?.map_or_else(|| filled(1.0, targets.len()), Ok)?;
    let spaces = Spaces {
        inputs: pickled.input_scaling.as_ref().map(ScalingParts::scaling).transpose()?,
        predictions: pickled.prediction_scaling.scaling()?,
        joined: pickled.joined,
        custom_output: custom.normalizer.as_ref().map(|_| 0),
        custom_predictions: custom.normalizer.is_some() && !targets.are_classes(),
    };
    let voters = spaces.join(features(&pickled.inputs, &pickled.predictions).try_to_owned()?)?;
    let inputs = match &pickled.encoder {
        Some(encoder) => Inputs::Encoded(encoder.get().0.clone().into()),
        None if training.predictions_as_inputs => Inputs::Predictions,
        None => Inputs::None,
    };
    let combiner = match &pickled.stack {
        Some(stack) => CombinerV1::Stack {
            prediction_design: copied_matrix(stack.prediction_design_.as_array())?,
            local_columns: stack.local_columns_.clone(),
            input_scale: stack.input_scale_,
            stack_offset: stack.stack_offset_,
            candidates: copied_matrix(stack.candidates_.as_array())?,
            column_weights: floats(&stack.column_weights_)?,
        },
        None => CombinerV1::Vote {
            distance: pickled
                .distance
                .as_ref()
                .map(Named::distance)
                .transpose()?
                .unwrap_or_default(),
            kernel: pickled.kernel.as_ref().map(Named::kernel).transpose()?.unwrap_or_default(),
            at: Candidate { alpha: pickled.alpha, beta: pickled.beta },
            by_labels: !pickled.indicators && training.coding().spread(true) > 1,
        },
    };
    let old = ModelV1 {
        format: Format {
            inputs,
            coding: training.coding(),
            indicators: pickled.indicators,
            probabilities: false,
            columns: rows.predictions.ncols(),
            outputs: 1,
        },
        rows,
        targets,
        weights,
        groups: optional_indices(&training.groups)?,
        folds: training.folds.get().0.try_clone()?,
        loss: pickled.loss.as_ref().map_or(Ok(Loss::default()), Named::loss)?,
        spaces,
        voters,
        combiner,
    };
    let convert = |control: &_| old.convert(Names::default(), &custom, control);
    run(plugins.py(), f64::INFINITY, None, convert).map(PyModel::of)
}
