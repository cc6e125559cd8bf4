//! [`Model`] for Python: its answers and its file.

use std::path::{Path, PathBuf};

use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::base::{PyBaseModels, ROW};
use super::convert::*;
use super::describe::{self, Description, Parts};
use super::plugins::custom;
use super::run::{Progress, run};
use super::stream::Shared;
use crate::{Candidate, Error, Errors, Features, Model, Names, Overrides};

/// The cost of a call that may first have to calibrate, or that visits every row.
const LONG: f64 = f64::INFINITY;

#[pyclass(name = "Model", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyModel(pub(super) Shared);

#[derive(IntoPyObject)]
struct Explained<'py> {
    rows: Bound<'py, PyAny>,
    weights: NewMatrix<'py>,
    targets: Bound<'py, PyAny>,
    effective_neighbors: NewList<'py>,
    fallback: NewList<'py, bool>,
    novelty: NewList<'py>,
    model_weights: Option<NewMatrix<'py>>,
    expert_weights: Option<NewList<'py>>,
    terms: Bound<'py, PyDict>,
}

impl PyModel {
    pub(super) fn of(model: Model) -> Self {
        Self(Shared::new(model))
    }
}

#[pymethods]
impl PyModel {
    /// Reads what `encode` or `to_bytes` wrote.
    #[new]
    #[pyo3(signature = (contents, plugins=None))]
    fn new(py: Python, contents: &[u8], plugins: Option<&Bound<PyAny>>) -> PyResult<Self> {
        let custom = plugins.map(custom).transpose()?.unwrap_or_default();
        Ok(Self::of(py.detach(|| Model::decode(contents, &custom))?))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        let bytes = run(py, LONG, None, |control| self.0.get().to_bytes_with(control))?;
        py.detach(|| crate::file::write(&path, &bytes)).map_err(|error| with_path(py, error, &path))
    }

    /// The model as it stands, for a pickle, without custom components.
    fn encode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, &run(py, LONG, None, |control| self.0.get().encode(control))?)
    }

    fn with_names(&self, names: Names) -> PyResult<Self> {
        Ok(Self::of(self.0.get().with_names(names)?))
    }

    fn with_base_models(&self, base: &PyBaseModels) -> PyResult<Self> {
        Ok(Self::of(Model::clone(&self.0.get()).with_base_models(base.base.clone())?))
    }

    fn base_models(&self) -> Option<PyBaseModels> {
        let model = self.0.get();
        Some(PyBaseModels { base: model.base_models()?.clone(), width: model.widths().1 })
    }

    fn without_rows(&self, py: Python) -> PyResult<Self> {
        run(py, LONG, None, |control| self.0.get().without_rows(control)).map(Self::of)
    }

    #[pyo3(signature = (inputs, predictions, overrides=None, progress=None))]
    fn evaluate<'py>(
        &self,
        inputs: Option<Matrix>,
        predictions: Matrix<'py>,
        overrides: Option<Overrides>,
        progress: Progress,
    ) -> PyResult<NewMatrix<'py>> {
        let overrides = overrides.unwrap_or_default();
        let (py, queries) = (predictions.py(), features(&inputs, &predictions));
        let job = |control: &_| self.0.get().evaluate_with(queries, overrides, control);
        Ok(run(py, self.0.get().query_cost(queries.len(), false), progress, job)?.into_pyarray(py))
    }

    /// Like `evaluate`, for arguments as they came; `None` unless they are matrices of floats.
    /// Without `predictions`, the stored base models are run.
    fn evaluate_floats<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        predictions: &Bound<'py, PyAny>,
    ) -> PyResult<Option<NewMatrix<'py>>> {
        fn plain<'py>(array: &Bound<'py, PyAny>) -> Option<Matrix<'py>> {
            let array = array
                .is_exact_instance_of::<PyUntypedArray>()
                .then(|| array.cast::<PyArray2<f64>>())?
                .ok()?;
            (array.is_aligned() && !array.is_empty()).then(|| array.try_readonly().ok())?
        }
        match (plain(inputs), plain(predictions)) {
            (found, Some(predictions)) if found.is_some() || inputs.is_none() => {
                self.evaluate(found, predictions, None, None).map(Some)
            }
            (Some(found), None) if predictions.is_none() => {
                let (py, model, inputs) = (inputs.py(), self.0.get(), found.as_array());
                let job = |control: &_| {
                    let predictions = model.base_predictions(inputs, &[], control)?;
                    model.evaluate(Features::new(inputs, predictions.view()), control)
                };
                let cost = model.query_cost(inputs.nrows(), false) + ROW * inputs.nrows() as f64;
                Ok(Some(run(py, cost, None, job)?.into_pyarray(py)))
            }
            _ => Ok(None),
        }
    }

    fn quantiles<'py>(
        &self,
        inputs: Option<Matrix>,
        predictions: Matrix<'py>,
        levels: List,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (py, queries, levels) =
            (predictions.py(), features(&inputs, &predictions), floats(&levels)?);
        let job = |control: &_| self.0.get().predict_quantiles(queries, &levels, control);
        Ok(run(py, self.0.get().query_cost(queries.len(), true), None, job)?.into_pyarray(py))
    }

    fn intervals<'py>(
        &self,
        inputs: Option<Matrix>,
        predictions: Matrix<'py>,
        coverage: f64,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (py, queries) = (predictions.py(), features(&inputs, &predictions));
        let job = |control: &_| self.0.get().predict_interval(queries, coverage, control);
        Ok(run(py, self.0.get().query_cost(queries.len(), true), None, job)?.into_pyarray(py))
    }

    fn sets<'py>(
        &self,
        inputs: Option<Matrix>,
        predictions: Matrix<'py>,
        coverage: f64,
        per_class: bool,
    ) -> PyResult<Bound<'py, PyArray2<bool>>> {
        let (py, queries) = (predictions.py(), features(&inputs, &predictions));
        let job = |control: &_| self.0.get().predict_set(queries, coverage, per_class, control);
        Ok(run(py, self.0.get().query_cost(queries.len(), true), None, job)?.into_pyarray(py))
    }

    fn explain<'py>(
        &self,
        inputs: Option<Matrix>,
        predictions: Matrix<'py>,
        neighbors: usize,
        output: usize,
    ) -> PyResult<Explained<'py>> {
        let (py, queries) = (predictions.py(), features(&inputs, &predictions));
        let cost = if queries.len() > 1 { LONG } else { 0.0 };
        let found = run(py, cost, None, |control| {
            self.0.get().explain(queries, neighbors, output, control)
        })?;
        let terms = PyDict::new(py);
        for (name, values) in found.terms {
            terms.set_item(name, values.into_pyarray(py))?;
        }
        let shape = found.rows.dim();
        Ok(Explained {
            rows: new_indices(py, found.rows)?.call_method1("reshape", shape)?,
            weights: found.weights.into_pyarray(py),
            targets: new_targets(py, &found.targets)?.call_method1("reshape", shape)?,
            effective_neighbors: found.effective_neighbors.into_pyarray(py),
            fallback: found.fallback.into_pyarray(py),
            novelty: found.novelty.into_pyarray(py),
            model_weights: found.model_weights.map(|weights| weights.into_pyarray(py)),
            expert_weights: found.expert_weights.map(|weights| weights.into_pyarray(py)),
            terms,
        })
    }

    fn errors(&self, py: Python, output: usize) -> PyResult<Vec<Errors>> {
        run(py, LONG, None, |control| self.0.get().held_out_errors(output, control))
    }

    /// The scored rows, each followed by the prediction that was made without it.
    fn held_out<'py>(&self, py: Python<'py>, output: usize) -> PyResult<NewMatrix<'py>> {
        let job = |control: &_| self.0.get().out_of_fold_table(output, control);
        Ok(run(py, LONG, None, job)?.into_pyarray(py))
    }

    fn score_at(&self, py: Python, output: usize, alpha: f64, beta: f64) -> PyResult<f64> {
        run(py, LONG, None, |control| {
            self.0.get().score_at(output, Candidate { alpha, beta }, control)
        })
    }

    fn rows_seen(&self) -> usize {
        self.0.get().rows_seen()
    }

    fn used_models(&self) -> Vec<usize> {
        self.0.get().used_models()
    }

    fn is_ordered(&self) -> bool {
        self.0.get().is_ordered()
    }

    fn describe(&self) -> Description {
        describe::description(&self.0.get())
    }

    fn parts<'py>(&self, py: Python<'py>, output: usize) -> PyResult<Parts<'py>> {
        Ok(describe::parts(py, &self.0.get(), output)?)
    }

    /// The training rows as the kernel compares them: their inputs, or else their predictions.
    fn placed<'py>(
        &self,
        py: Python<'py>,
        output: usize,
        inputs: bool,
    ) -> PyResult<Option<NewMatrix<'py>>> {
        Ok(self.0.get().compared_rows(output, inputs)?.map(|rows| rows.into_pyarray(py)))
    }
}

/// Python's own kind of `OSError`, with its `errno` and `filename`.
pub(super) fn with_path(py: Python, error: Error, path: &Path) -> PyErr {
    let Error::Io(cause) = &error else { return error.into() };
    let Some(code) = cause.raw_os_error() else { return error.into() };
    let name = path.as_os_str().to_owned();
    // On Windows the code is the system's, from which Python derives the errno.
    let windows_code = cfg!(windows).then_some(code);
    let error = py.get_type::<PyOSError>().call1((code, cause.to_string(), name, windows_code));
    error.map_or_else(|failure| failure, PyErr::from_value)
}
