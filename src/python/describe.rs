//! What Python reads off a [`Model`]: its names, its shape, and the parts behind its attributes.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::table::PyColumn;
use crate::{Coding, Model, Names, Result};

#[derive(IntoPyObject)]
pub(super) struct Description {
    names: Names,
    /// `None` for a model that reads no table of inputs.
    columns: Option<Vec<PyColumn>>,
    classes: Option<usize>,
    outputs: usize,
    /// The columns of predictions.
    width: usize,
    binary_probability: bool,
    labels: Option<usize>,
}

pub(super) fn description(model: &Model) -> Description {
    Description {
        names: model.names().clone(),
        columns: model
            .reads_inputs()
            .then(|| model.columns().iter().cloned().map(PyColumn).collect()),
        classes: model.classes(),
        outputs: model.outputs(),
        width: model.widths().1,
        binary_probability: model.coding() == Coding::BinaryProbability,
        labels: if let Coding::Labels { count } = model.coding() { Some(count) } else { None },
    }
}

/// One output's tuned values. A vote has the scalings, and a stack the rest.
#[derive(Default, IntoPyObject)]
pub(super) struct Parts<'py> {
    alpha: f64,
    beta: f64,
    joined: bool,
    input_scaling: Option<NewScaling<'py>>,
    prediction_scaling: Option<NewScaling<'py>>,
    weights: Option<NewList<'py>>,
    intercept: Option<f64>,
    member_weights: Option<NewList<'py>>,
    column_weights: Option<NewList<'py>>,
    candidates: Option<NewMatrix<'py>>,
}

pub(super) fn parts<'py>(py: Python<'py>, model: &Model, output: usize) -> Result<Parts<'py>> {
    let (at, spaces) = model.tuned_values(output)?;
    let mut parts = Parts { alpha: at.alpha, beta: at.beta, ..Parts::default() };
    if let Some(spaces) = spaces {
        parts.joined = spaces.joined;
        parts.input_scaling =
            spaces.inputs.as_ref().map(|scaling| new_scaling(py, scaling)).transpose()?;
        parts.prediction_scaling = Some(new_scaling(py, &spaces.predictions)?);
    }
    if let Some(summary) = model.stack_summary(output)? {
        parts.weights = Some(summary.weights.into_pyarray(py));
        parts.member_weights = Some(summary.member_weights.into_pyarray(py));
        parts.intercept = Some(summary.intercept);
        parts.column_weights = Some(summary.column_weights.into_pyarray(py));
        parts.candidates = Some(summary.candidates.into_pyarray(py));
    }
    Ok(parts)
}
