//! Base models for Python, which converts them.

use std::sync::Arc;

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::run::run;
use super::table::PyColumn;
use crate::base::{BaseModel, BaseModels};
use crate::runtime::memory::TryVec;
use crate::runtime::stored;
use crate::{Control, Result};

/// Roughly the nanoseconds of one row. Rows are shared among threads in blocks of some hundreds.
pub(super) const ROW: f64 = 750.0;

#[pyclass(name = "BaseModel", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyBaseModel(Arc<BaseModel>);

#[pymethods]
impl PyBaseModel {
    /// Reads a base model in MessagePack, as a model file holds it.
    #[new]
    fn new(py: Python, contents: &[u8]) -> Result<Self> {
        py.detach(|| stored::decode(contents)).map(Self)
    }

    /// Its outputs as they are, NaN too.
    fn apply<'py>(&self, inputs: Matrix<'py>) -> Result<NewMatrix<'py>> {
        let (py, inputs) = (inputs.py(), inputs.as_array());
        let outputs = py.detach(|| {
            self.0.width(inputs.ncols()).and_then(|_| self.0.apply(inputs, &Control::serial()))
        });
        Ok(outputs?.into_pyarray(py))
    }
}

#[pyclass(name = "BaseModels", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyBaseModels {
    pub(super) base: Arc<BaseModels>,
    /// The columns of predictions of all models together.
    pub(super) width: usize,
}

#[pymethods]
impl PyBaseModels {
    #[new]
    fn new(
        columns: Vec<PyColumn>,
        models: Vec<Option<PyRef<PyBaseModel>>>,
        width: usize,
    ) -> Result<Self> {
        let base = BaseModels {
            columns: columns.into_iter().map(|column| column.0).try_vec()?,
            models: models.iter().map(|model| Some(model.as_ref()?.0.clone())).try_vec()?,
        };
        base.check(width)?;
        Ok(Self { base: Arc::new(base), width })
    }

    #[getter]
    fn columns(&self) -> Result<Vec<PyColumn>> {
        self.base.columns.iter().cloned().map(PyColumn).try_vec()
    }

    /// The positions of the models that are there.
    #[getter]
    fn present(&self) -> Result<Vec<usize>> {
        (0..self.base.models.len()).filter(|&model| self.base.models[model].is_some()).try_vec()
    }

    /// The predictions of the models at the `wanted` positions, and NaN for the others.
    fn predict<'py>(&self, inputs: Matrix<'py>, wanted: Vec<usize>) -> PyResult<NewMatrix<'py>> {
        let (py, inputs) = (inputs.py(), inputs.as_array());
        let job = |control: &_| {
            self.base.predict(inputs, self.width, |model| wanted.contains(&model), control)
        };
        Ok(run(py, ROW * inputs.nrows() as f64, None, job)?.into_pyarray(py))
    }
}
