//! Folds for Python.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::convert::*;
use crate::runtime::memory::{Grow, copied};
use crate::{Error, Fold, Folds};

/// The held-out rows of each fold.
#[pyfunction]
pub(super) fn deal_folds<'py>(
    py: Python<'py>,
    rows: usize,
    count: usize,
    seed: Option<u32>,
    classes: Option<Indices>,
) -> PyResult<Bound<'py, PyList>> {
    let classes = optional_indices(&classes)?;
    let dealt = Folds::k_fold(rows, count, seed, classes.as_deref())?;
    let folds = PyList::empty(py);
    for fold in dealt.folds {
        folds.append(new_indices(py, fold.held_out)?)?;
    }
    Ok(folds)
}

#[pyclass(name = "Folds", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyFolds(pub(super) Folds);

#[pymethods]
impl PyFolds {
    /// Fold `k` holds out `held_out[ends[k - 1]:ends[k]]`, and all others vote unless `voters` has `k`.
    #[new]
    fn new(
        held_out: Indices,
        ends: Indices,
        voters: Bound<PyDict>,
        scored: Option<Flags>,
        groups: Option<Indices>,
    ) -> PyResult<Self> {
        let (held_out, ends) = (indices(&held_out)?, indices(&ends)?);
        let mut folds = Vec::new();
        let mut start = 0;
        for (fold, end) in ends.into_iter().enumerate() {
            let rows = held_out.get(start..end).ok_or(Error::Empty("a fold"))?;
            let listed: Option<Indices> =
                voters.get_item(fold)?.map(|rows| rows.extract()).transpose()?;
            folds.try_push(Fold { held_out: copied(rows)?, voters: optional_indices(&listed)? })?;
            start = end;
        }
        Ok(Self(Folds {
            folds,
            scored: optional_flags(&scored)?,
            groups: optional_indices(&groups)?,
        }))
    }
}
