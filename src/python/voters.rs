//! [`Voters`] for Python.

use std::sync::{Mutex, PoisonError};

use ndarray::ArrayView2;
use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::run::{Progress, run};
use crate::Voters;
use crate::runtime::memory::copied_matrix;
use crate::voters::{Ruler, Space};

#[derive(FromPyObject)]
pub(super) enum Measure {
    BuiltIn(Named),
    /// `f(queries, are_inputs)`, the distances from the queries to every voter.
    Function(Py<PyAny>),
}

#[pyclass(name = "Voters", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyVoters(pub(super) Voters);

impl PyVoters {
    /// Roughly the nanoseconds that it takes to weigh every voter for `queries` rows.
    pub(super) fn cost(&self, queries: usize) -> f64 {
        cost(&self.0, queries)
    }
}

pub(super) fn cost(voters: &Voters, queries: usize) -> f64 {
    // One query cannot be shared among threads.
    let queries = if queries > 1 { queries } else { 0 };
    let rows = voters.table.view();
    queries as f64
        * rows.len() as f64
        * (3.0 + 0.15 * (rows.input_width() + rows.predictions.ncols()) as f64)
}

#[pymethods]
impl PyVoters {
    #[new]
    fn new(
        py: Python,
        rows: Rows,
        outcomes: Outcomes,
        weights: Option<List>,
        distance: Measure,
    ) -> PyResult<Self> {
        let (rows, targets, weights) =
            (rows.features(), outcomes.targets()?, optional_floats(weights)?);
        let voters = py.detach(|| match distance {
            Measure::BuiltIn(named) => {
                Voters::new(rows, targets, weights.as_deref(), named.distance()?)
            }
            Measure::Function(function) => {
                Voters::with_ruler(rows, targets, weights.as_deref(), ruler(function))
            }
        });
        Ok(Self(voters?))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        queries: Rows,
        kernel: Named,
        at: (f64, f64),
        progress: Progress,
    ) -> PyResult<NewMatrix<'py>> {
        let (queries, kernel) = (queries.features(), kernel.kernel()?);
        let job = |control: &_| self.0.predict(queries, kernel, candidate(at), control);
        Ok(run(py, self.cost(queries.len()), progress, job)?.into_pyarray(py))
    }

    fn shares<'py>(
        &self,
        py: Python<'py>,
        queries: Rows,
        kernel: Named,
        at: (f64, f64),
    ) -> PyResult<NewMatrix<'py>> {
        let (queries, kernel) = (queries.features(), kernel.kernel()?);
        let job = |control: &_| self.0.shares(queries, kernel, candidate(at), control);
        Ok(run(py, self.cost(queries.len()), None, job)?.into_pyarray(py))
    }

    /// The distances from each query to each voter, in the input space (if any) and the other.
    fn distances<'py>(
        &self,
        py: Python<'py>,
        queries: Rows,
    ) -> PyResult<(Option<NewMatrix<'py>>, NewMatrix<'py>)> {
        let queries = queries.features();
        let table = run(py, 0.0, None, |control| self.0.distances(queries, control))?;
        Ok((table.inputs.map(|matrix| matrix.into_pyarray(py)), table.predictions.into_pyarray(py)))
    }

    fn typical_distances(&self, py: Python) -> PyResult<[f64; 2]> {
        run(py, 0.0, None, |control| self.0.typical_distances(control))
    }
}

fn ruler(function: Py<PyAny>) -> Ruler {
    // Users' code need not be thread-safe.
    let turn = Mutex::new(());
    Ruler::Callback(Box::new(move |queries: ArrayView2<f64>, space| {
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        Python::attach(|py| {
            let matrix = function
                .bind(py)
                .call1((copied_matrix(queries)?.into_pyarray(py), space == Space::Inputs))?;
            let matrix: Matrix = matrix.extract()?;
            Ok(copied_matrix(matrix.as_array())?)
        })
        .map_err(raised)
    }))
}
