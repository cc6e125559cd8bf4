//! [`LocalRidge`] for Python.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use super::run::{Progress, run};
use super::search::PyValidation;
use super::voters::PyVoters;
use crate::Candidate;
use crate::stack::local::LocalRidge;

/// The voters' design, the `(alpha, beta)` pairs, and the penalties.
#[derive(FromPyObject)]
pub(super) struct Ridge<'py>(Matrix<'py>, Vec<(f64, f64)>, Vec<f64>);

impl Ridge<'_> {
    fn candidates(&self) -> Vec<Candidate> {
        self.1.iter().copied().map(candidate).collect()
    }
}

/// How many plain votes one local fit costs, roughly.
const COST: f64 = 20.0;

#[pyfunction]
pub(super) fn local_predict<'py>(
    py: Python<'py>,
    voters: &PyVoters,
    ridge: Ridge,
    queries: Rows,
    centers: Matrix,
    progress: Progress,
) -> PyResult<NewMatrix<'py>> {
    let (candidates, queries, centers) =
        (ridge.candidates(), queries.features(), centers.as_array());
    let ridge = LocalRidge::new(ridge.0.as_array(), &candidates, &ridge.2)?;
    let job = |control: &_| ridge.predict(&voters.0, queries, centers, control);
    Ok(run(py, COST * voters.cost(queries.len()), progress, job)?.into_pyarray(py))
}

#[pyfunction]
pub(super) fn local_held_out<'py>(
    py: Python<'py>,
    validation: &PyValidation,
    ridge: Ridge,
    progress: Progress,
) -> PyResult<NewMatrix<'py>> {
    let candidates = ridge.candidates();
    let ridge = LocalRidge::new(ridge.0.as_array(), &candidates, &ridge.2)?;
    Ok(run(py, COST * validation.cost(1), progress, |control| {
        ridge.held_out(&validation.get(), control)
    })?
    .into_pyarray(py))
}
