//! What Python reads off a [`Model`]: its names, its shape, and the parts behind its attributes.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::table::PyColumn;
use crate::{Coding, Label, Model, Names, Result};

#[derive(FromPyObject, IntoPyObject)]
enum PyLabel {
    Bool(bool),
    Integer(i64),
    Text(String),
    Float(f64),
}

fn from_python(labels: Vec<PyLabel>) -> Vec<Label> {
    let convert = |label| match label {
        PyLabel::Bool(flag) => Label::Bool(flag),
        PyLabel::Integer(number) => Label::Integer(number),
        PyLabel::Text(text) => Label::Text(text),
        PyLabel::Float(number) => Label::Float(number),
    };
    labels.into_iter().map(convert).collect()
}

fn to_python(labels: &[Label]) -> Vec<PyLabel> {
    let convert = |label: &Label| match label.clone() {
        Label::Bool(flag) => PyLabel::Bool(flag),
        Label::Integer(number) => PyLabel::Integer(number),
        Label::Text(text) => PyLabel::Text(text),
        Label::Float(number) => PyLabel::Float(number),
    };
    labels.iter().map(convert).collect()
}

/// [`Names`], as a dictionary.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(super) struct NameParts {
    classes: Vec<PyLabel>,
    inputs: Vec<String>,
    models: Vec<String>,
    predictions_are_classes: bool,
    other_labels: Vec<PyLabel>,
    predictions: Vec<String>,
    as_predictions: bool,
    rows: Vec<PyLabel>,
}

impl From<NameParts> for Names {
    fn from(parts: NameParts) -> Self {
        let NameParts {
            classes,
            inputs,
            models,
            predictions_are_classes,
            other_labels,
            predictions,
            as_predictions,
            rows,
        } = parts;
        let [classes, other_labels, rows] = [classes, other_labels, rows].map(from_python);
        Self {
            classes,
            inputs,
            models,
            predictions_are_classes,
            other_labels,
            predictions,
            as_predictions,
            rows,
        }
    }
}

#[derive(IntoPyObject)]
pub(super) struct Description {
    names: NameParts,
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
    let names = model.names();
    Description {
        names: NameParts {
            classes: to_python(&names.classes),
            inputs: names.inputs.clone(),
            models: names.models.clone(),
            predictions_are_classes: names.predictions_are_classes,
            other_labels: to_python(&names.other_labels),
            predictions: names.predictions.clone(),
            as_predictions: names.as_predictions,
            rows: to_python(&names.rows),
        },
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
