//! Builds a [`Model`] from what a pickle of format 1 held. `_storage/pickle_v1.py` unpacks it.

use std::sync::Arc;

use pyo3::prelude::*;

use super::convert::*;
use super::fit::Training;
use super::model::PyModel;
use super::plugins::custom;
use super::run::run;
use super::table::PyEncoder;
use crate::data::features::Table;
use crate::file::v1::Old;
use crate::model::Contents;
use crate::model::head::{Derived, Rule, Trial};
use crate::model::reader::{Format, Inputs, Reader};
use crate::model::spaces::Spaces;
use crate::model::vote::Vote;
use crate::runtime::memory::{copied_matrix, filled};
use crate::runtime::stored::Lazy;
use crate::stack::Stack;
use crate::stack::v1::V1;
use crate::tune::smoother::Smoother;
use crate::{Candidate, Error, Loss, Model, Result, Scaling};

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
    training: Training,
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
    let voters = spaces.arrange(features(&pickled.inputs, &pickled.predictions).try_to_owned()?)?;
    let inputs = match &pickled.encoder {
        Some(encoder) => Inputs::Encoded(encoder.get().0.clone().into()),
        None if training.predictions_as_inputs => Inputs::Predictions,
        None => Inputs::None,
    };
    let old = Old {
        format: Format {
            inputs,
            coding: training.coding(),
            indicators: pickled.indicators,
            probabilities: false,
            columns: rows.predictions.ncols(),
            outputs: 1,
        },
        rows,
        targets: targets.try_clone()?,
        weights: weights.clone(),
        groups: training.groups()?,
        folds: training.folds.get().0.try_clone()?,
        loss: pickled.loss.as_ref().map_or(Ok(Loss::default()), Named::loss)?,
    };
    let mut head = old.into_head(|reader| match &pickled.stack {
        Some(stack) => stack.rule(
            reader,
            spaces,
            voters,
            targets.values().unwrap_or_default().to_vec(),
            weights,
        ),
        None => {
            let distance =
                pickled.distance.as_ref().map(Named::distance).transpose()?.unwrap_or_default();
            let kernel =
                pickled.kernel.as_ref().map(Named::kernel).transpose()?.unwrap_or_default();
            let smoother = Smoother::new(
                voters.view(),
                targets,
                Some(&weights),
                distance,
                kernel,
                custom.clone(),
            )?;
            let at = Candidate { alpha: pickled.alpha, beta: pickled.beta };
            Ok(Rule::Vote(Box::new(Vote {
                spaces,
                smoother,
                at,
                by_labels: !pickled.indicators && training.coding().spread(true) > 1,
            })))
        }
    })?;
    (head.settings.has_custom_loss, head.settings.custom_loss) =
        (custom.loss.is_some(), custom.loss);
    if let Rule::Stack(stack) = &head.rule {
        let held_out = run(plugins.py(), f64::INFINITY, None, |control| {
            stack.v1_held_out(&head.folds, control)
        })?;
        let trial = Trial::of_stack(held_out, &head.training.weights, head.settings.bounds)?;
        head.derived = Arc::new(Derived { trial: Lazy::new(Some(trial)), ..Derived::default() });
    }
    Ok(PyModel::of(Model::checked(Contents { heads: vec![head], names: Arc::default() })?))
}

impl PickledStack<'_> {
    fn rule(
        &self,
        reader: &Reader,
        spaces: Spaces,
        voters: Table,
        targets: Vec<f64>,
        weights: Vec<f64>,
    ) -> Result<Rule> {
        // A stack is handed standardised inputs, so its own scaling must start from those.
        let (old, standard) = spaces
            .inputs
            .zip(reader.standard.as_ref())
            .ok_or(Error::Empty("the inputs of a stack"))?;
        let over_spread = |values: Vec<f64>| {
            values
                .iter()
                .zip(&standard.spread)
                .map(|(value, &spread)| if spread > 0.0 { value / spread } else { 0.0 })
                .collect()
        };
        let shifts = old
            .center
            .iter()
            .zip(&standard.center)
            .map(|(center, standard)| center - standard)
            .collect();
        let parts = V1 {
            input_scaling: Scaling {
                center: over_spread(shifts),
                spread: over_spread(old.spread),
                factor: old.factor,
            },
            prediction_scaling: spaces.predictions,
            voters,
            targets,
            weights: Some(weights),
            prediction_design: copied_matrix(self.prediction_design_.as_array())?,
            local_columns: self.local_columns_.clone(),
            input_scale: self.input_scale_,
            stack_offset: self.stack_offset_,
            candidates: copied_matrix(self.candidates_.as_array())?,
            column_weights: floats(&self.column_weights_)?,
        };
        Ok(Rule::Stack(Arc::new(Stack::from_v1(parts)?)))
    }
}
