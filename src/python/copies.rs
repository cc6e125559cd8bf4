//! Copies of rows and gross errors in targets, for Python.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::table::{Weights, floats};
use crate::data::outliers;
use crate::data::weights::relative_weights;
use crate::runtime::error::require_size;
use crate::runtime::memory::{Grow, TryVec};
use crate::{Result, Targets};

/// `targets` has a column for each output, or class numbers if there are `classes`.
#[pyfunction]
pub(super) fn group_copies<'py>(
    inputs: PyReadonlyArray2<'py, f64>,
    targets: PyReadonlyArray2<f64>,
    classes: Option<usize>,
    weights: Weights,
    groups: Option<PyReadonlyArray1<isize>>,
) -> Result<Option<Bound<'py, PyArray1<isize>>>> {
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
    let merged =
        crate::group_copies(inputs.as_array(), &outputs, weights.as_deref(), groups.as_deref())?;
    let merged = merged.map(|all| all.into_iter().map(|group| group as isize).try_vec());
    Ok(merged.transpose()?.map(|all| all.into_pyarray(inputs.py())))
}

/// Whether each target is a gross error.
#[pyfunction]
pub(super) fn gross_errors<'py>(
    inputs: PyReadonlyArray2<'py, f64>,
    targets: PyReadonlyArray1<f64>,
    weights: Weights,
) -> Result<Bound<'py, PyArray1<bool>>> {
    let (table, targets) = (inputs.as_array(), targets.as_array().iter().copied().try_vec()?);
    require_size("rows of inputs", targets.len(), table.nrows())?;
    let weights = relative_weights(floats(weights)?.as_deref(), targets.len())?;
    let rows = (0..targets.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
    let gross = outliers::gross_errors(table.columns().into_iter(), &targets, &rows)?;
    Ok(gross.into_pyarray(inputs.py()))
}
