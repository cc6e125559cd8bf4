//! The search for copies of rows, for Python.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::table::{Floats, Weights, floats};
use crate::runtime::memory::{Grow, TryVec};
use crate::{Result, Targets};

type Indices<'py> = Bound<'py, PyArray1<isize>>;

#[derive(IntoPyObject)]
pub(super) struct Screened<'py> {
    weights: Option<Floats<'py>>,
    groups: Option<Indices<'py>>,
    copies: Indices<'py>,
    wild: Indices<'py>,
}

/// `targets` has a column for each output, or class numbers if there are `classes`.
#[pyfunction]
pub(super) fn screen<'py>(
    inputs: PyReadonlyArray2<'py, f64>,
    targets: PyReadonlyArray2<f64>,
    classes: Option<usize>,
    weights: Weights,
    groups: Option<PyReadonlyArray1<isize>>,
    ordered: bool,
) -> Result<Screened<'py>> {
    let py = inputs.py();
    let mut outputs = Vec::new();
    for column in targets.as_array().columns() {
        let values = column.iter().copied();
        outputs.try_push(match classes {
            Some(count) => {
                Targets::Classes { codes: values.map(|code| code as usize).try_vec()?, count }
            }
            None => Targets::Values(values.try_vec()?),
        })?;
    }
    let groups = groups.map(|all| all.as_array().iter().map(|&group| group as usize).try_vec());
    let (weights, groups) = (floats(weights)?, groups.transpose()?);
    let found =
        crate::screen(inputs.as_array(), &outputs, weights.as_deref(), groups.as_deref(), ordered)?;
    let indices = |rows: Vec<usize>| -> Result<_> {
        Ok(rows.into_iter().map(|row| row as isize).try_vec()?.into_pyarray(py))
    };
    Ok(Screened {
        weights: found.weights.map(|weights| weights.into_pyarray(py)),
        groups: found.groups.map(indices).transpose()?,
        copies: indices(found.copies)?,
        wild: indices(found.wild)?,
    })
}
