//! [`ForecastBlender`] for Python.

use std::path::PathBuf;

use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::convert::*;
use super::model::{PyModel, with_path};
use super::run::run;
use super::table::PyColumn;
use crate::file::{self, Contents};
use crate::panel::{Band, LongTable, Schema, Settings};
use crate::runtime::memory::TryVec;
use crate::{Control, Errors, ForecastBlender, Model, Result};

/// Rough costs of one forecast of one model, in nanoseconds.
const FITTING: f64 = 2000.0;
const PREDICTING: f64 = 50.0;

/// It never changes: `partial_fit` returns another.
#[pyclass(name = "Blender", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyBlender(ForecastBlender);

/// A [`Schema`], as a dictionary.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Names {
    id: String,
    time: PyColumn,
    cutoff: PyColumn,
    target: String,
    models: Vec<String>,
    bands: Vec<(String, String)>,
    inputs: Vec<PyColumn>,
}

#[derive(FromPyObject)]
struct Table<'py> {
    ids: Vec<String>,
    series: Indices<'py>,
    times: List<'py>,
    forecasts: Matrix<'py>,
    cutoffs: Option<List<'py>>,
    targets: Option<List<'py>>,
    widths: Option<Matrix<'py>>,
    inputs: Option<Matrix<'py>>,
}

impl Table<'_> {
    /// Runs `job` on this table without the GIL. Each forecast in it has that `cost`.
    fn run<T: Send>(
        &self,
        cost: f64,
        job: impl FnOnce(&LongTable, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let series = indices(&self.series)?;
        let table = LongTable {
            ids: &self.ids,
            series: &series,
            times: self.times.as_slice()?,
            forecasts: self.forecasts.as_array(),
            cutoffs: self.cutoffs.as_ref().map(List::as_slice).transpose()?,
            targets: self.targets.as_ref().map(List::as_slice).transpose()?,
            widths: self.widths.as_ref().map(Matrix::as_array),
            inputs: self.inputs.as_ref().map(Matrix::as_array),
        };
        let cost = cost * table.forecasts.len() as f64;
        run(self.times.py(), cost, None, |control| job(&table, control))
    }
}

#[pymethods]
impl PyBlender {
    #[new]
    fn new(py: Python, contents: &[u8]) -> Result<Self> {
        py.detach(|| ForecastBlender::from_bytes(contents)).map(Self)
    }

    #[staticmethod]
    fn fit(
        schema: Names,
        table: Table,
        loss: Named,
        bounds: (f64, f64),
        seed: u64,
    ) -> PyResult<Self> {
        let Names { id, time, cutoff, target, models, bands, inputs } = schema;
        let bands = bands.into_iter().map(|(lower, upper)| Band { lower, upper }).collect();
        let inputs = inputs.into_iter().map(|column| column.0).collect();
        let schema = Schema { id, time: time.0, cutoff: cutoff.0, target, models, bands, inputs };
        let settings = Settings::default().loss(loss.loss()?).bounds(bounds.0, bounds.1).seed(seed);
        table
            .run(FITTING, |table, control| ForecastBlender::fit(schema, settings, table, control))
            .map(Self)
    }

    fn partial_fit(&self, table: Table, names: Vec<Vec<String>>) -> PyResult<Self> {
        let mut blender = self.0.clone();
        table.run(f64::INFINITY, |table, control| {
            blender.partial_fit_with_levels(table, &names, control)
        })?;
        Ok(Self(blender))
    }

    fn predict<'py>(&self, table: Table<'py>, coverages: Vec<f64>) -> PyResult<NewMatrix<'py>> {
        let found =
            table.run(PREDICTING, |table, control| self.0.predict(table, &coverages, control))?;
        Ok(found.into_pyarray(table.times.py()))
    }

    fn model_weights<'py>(&self, table: Table<'py>) -> PyResult<NewMatrix<'py>> {
        let found = table.run(PREDICTING, |table, control| self.0.model_weights(table, control))?;
        Ok(found.into_pyarray(table.times.py()))
    }

    fn steps<'py>(&self, table: Table<'py>) -> PyResult<NewList<'py, i64>> {
        Ok(new_indices(table.times.py(), table.run(0.0, |table, _| self.0.steps(table))?)?)
    }

    fn errors(&self, py: Python) -> PyResult<Vec<Errors>> {
        run(py, f64::INFINITY, None, |control| self.0.held_out_errors(control))
    }

    fn weights<'py>(&self, py: Python<'py>) -> Result<NewMatrix<'py>> {
        new_matrix(py, self.0.weights_by_step())
    }

    fn ids(&self) -> &[String] {
        self.0.ids()
    }

    fn knows_any(&self, ids: Vec<String>) -> bool {
        ids.iter().any(|id| self.0.ids().binary_search(id).is_ok())
    }

    fn scales<'py>(&self, py: Python<'py>) -> Result<NewList<'py>> {
        Ok(self.0.scales().try_vec()?.into_pyarray(py))
    }

    fn schema(&self) -> Names {
        let Schema { id, time, cutoff, target, models, bands, inputs } = self.0.schema().clone();
        let bands = bands.into_iter().map(|band| (band.lower, band.upper)).collect();
        let inputs = inputs.into_iter().map(PyColumn).collect();
        Names { id, time: PyColumn(time), cutoff: PyColumn(cutoff), target, models, bands, inputs }
    }

    /// The loss's name and parameter, the bounds, and the seed.
    fn settings(&self) -> (&'static str, f64, (f64, f64), u64) {
        let Settings { loss, low, high, seed } = self.0.settings;
        let (name, parameter) = match loss {
            crate::Loss::Squared => ("mse", 0.0),
            crate::Loss::Huber { delta } => ("huber", delta),
            crate::Loss::Quantile { tau } => ("quantile", tau),
            _ => ("mae", 0.0),
        };
        (name, parameter, (low, high), seed)
    }

    fn without_rows(&self, py: Python) -> PyResult<Self> {
        run(py, f64::INFINITY, None, |control| self.0.without_rows(control)).map(Self)
    }

    fn encode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, &py.detach(|| self.0.to_bytes())?)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(&path)).map_err(|error| with_path(py, error, &path))
    }
}

/// The model or the blender that a file holds.
#[pyfunction]
pub(super) fn load(py: Python, path: PathBuf) -> PyResult<Py<PyAny>> {
    let bytes = py.detach(|| file::read(&path)).map_err(|error| with_path(py, error, &path))?;
    match Contents::of(&bytes) {
        Contents::Blender => PyBlender::new(py, &bytes)?.into_py_any(py),
        Contents::Model => PyModel::of(py.detach(|| Model::from_bytes(&bytes))?).into_py_any(py),
    }
}
