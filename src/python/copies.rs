//! Copies of rows and gross errors in targets, for Python.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use super::convert::*;
use crate::data::outliers;
use crate::data::weights::relative_weights;
use crate::runtime::error::require_size;
use crate::runtime::memory::{Grow, TryVec};
use crate::{Result, Targets};

/// `targets` has a column for each output, or class numbers if there are `classes`.
#[pyfunction]
pub(super) fn group_copies<'py>(
    inputs: Matrix<'py>,
    targets: Matrix,
    classes: Option<usize>,
    weights: Option<List>,
    groups: Option<Indices>,
) -> Result<Option<NewList<'py, i64>>> {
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
    let (weights, groups) = (optional_floats(&weights)?, optional_indices(&groups)?);
    let merged =
        crate::group_copies(inputs.as_array(), &outputs, weights.as_deref(), groups.as_deref())?;
    merged.map(|groups| new_indices(inputs.py(), groups)).transpose()
}

/// Whether each target is a gross error.
#[pyfunction]
pub(super) fn gross_errors<'py>(
    inputs: Matrix<'py>,
    targets: List,
    weights: Option<List>,
) -> Result<NewList<'py, bool>> {
    let (table, targets) = (inputs.as_array(), floats(&targets)?);
    require_size("rows of inputs", targets.len(), table.nrows())?;
    let weights = relative_weights(optional_floats(&weights)?.as_deref(), targets.len())?;
    let rows = (0..targets.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
    let gross = outliers::gross_errors(table.columns().into_iter(), &targets, &rows)?;
    Ok(gross.into_pyarray(inputs.py()))
}
