//! [`Params::fit_outputs`](crate::Params::fit_outputs) for Python.

use pyo3::prelude::*;

use super::convert::*;
use super::folds::PyFolds;
use super::model::PyModel;
use super::params::PyParams;
use super::plugins;
use super::run::{Progress, run};
use super::table::PyColumn;
use super::tune::{Record, record};
use crate::model::options::Reference;
use crate::runtime::memory::TryVec;
use crate::{Coding, FitOptions, Result};

/// Python's `Voters`: rows whose copies share a group, and what their columns hold.
#[derive(FromPyObject)]
pub(super) struct TrainingRows<'py> {
    pub(super) inputs: Option<Matrix<'py>>,
    pub(super) predictions: Matrix<'py>,
    pub(super) targets: Vec<Outcomes<'py>>,
    pub(super) weights: Option<List<'py>>,
    pub(super) groups: Option<Indices<'py>>,
    pub(super) folds: Bound<'py, PyFolds>,
    columns: Option<Vec<PyColumn>>,
    binary_probability: bool,
    labels: Option<usize>,
    pub(super) predictions_as_inputs: bool,
    reference: Option<AllRows<'py>>,
}

#[derive(FromPyObject)]
struct AllRows<'py> {
    inputs: Option<Matrix<'py>>,
    targets: Vec<Outcomes<'py>>,
    weights: Option<List<'py>>,
}

impl TrainingRows<'_> {
    pub(super) fn coding(&self) -> Coding {
        let numbers =
            if self.binary_probability { Coding::BinaryProbability } else { Coding::Numbers };
        self.labels.map_or(numbers, |count| Coding::Labels { count })
    }
}

#[derive(IntoPyObject)]
pub(super) struct Fitted<'py> {
    model: PyModel,
    searches: Vec<Record<'py>>,
}

#[pyfunction]
#[pyo3(signature = (params, training, *, plugins, optimizer, cluster, progress))]
pub(super) fn fit<'py>(
    params: &PyParams,
    training: TrainingRows<'py>,
    plugins: &Bound<'py, PyAny>,
    optimizer: Option<Py<PyAny>>,
    cluster: Option<Py<PyAny>>,
    progress: Progress,
) -> PyResult<Fitted<'py>> {
    let (py, rows) = (plugins.py(), features(&training.inputs, &training.predictions));
    let (targets, weights, groups) = (
        all_targets(&training.targets)?,
        optional_floats(&training.weights)?,
        optional_indices(&training.groups)?,
    );
    let columns = training
        .columns
        .as_ref()
        .map(|columns| columns.iter().map(|column| column.0.clone()).try_vec())
        .transpose()?;
    let all = training.reference.as_ref();
    let all_rows = all
        .map(|all| PyResult::Ok((all_targets(&all.targets)?, optional_floats(&all.weights)?)))
        .transpose()?;
    let all_inputs = all.and_then(|all| all.inputs.as_ref()).map(|inputs| inputs.as_array());
    let plugins = plugins::plugins(plugins, optimizer, cluster)?;
    let options = FitOptions {
        weights: weights.as_deref(),
        groups: groups.as_deref(),
        folds: Some(&training.folds.get().0),
        control: None,
        columns: columns.as_deref(),
        coding: training.coding(),
        predictions_as_inputs: training.predictions_as_inputs,
        copies_grouped: true,
        reference: all_rows.as_ref().map(|(targets, weights)| Reference {
            inputs: all_inputs.as_deref(),
            targets,
            weights: weights.as_deref(),
        }),
        plugins: Some(&plugins),
    };
    // Nanoseconds for each row's pairs, and for its share of a default grid.
    let cost = rows.len() as f64 * (50.0 * rows.len() as f64 + 1000.0);
    let (model, searches) = run(py, cost, progress, |control| {
        params.0.fit_outputs(rows, targets, FitOptions { control: Some(control), ..options })
    })?;
    let searches = searches.into_iter().map(|tuned| record(py, tuned)).collect::<Result<_>>()?;
    Ok(Fitted { model: PyModel::of(model), searches })
}
