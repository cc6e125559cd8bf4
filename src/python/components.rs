//! The built-in components, called on their own.

use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::prelude::*;

use super::convert::*;
use super::run::run;
use crate::runtime::error::require_finite;
use crate::runtime::limits::{MAX_MATRIX_ENTRIES, require_within};

#[pyfunction]
pub(super) fn distance_matrix<'py>(
    py: Python<'py>,
    distance: Named,
    x: Matrix,
    y: Matrix,
) -> PyResult<NewMatrix<'py>> {
    let (distance, x, y) = (distance.distance()?, x.as_array(), y.as_array());
    let entries =
        require_within("the distance matrix", [x.nrows(), y.nrows()], MAX_MATRIX_ENTRIES)?;
    // NumPy's allocator raises MemoryError, and asks for huge pages.
    let matrix = py
        .import("numpy")?
        .call_method1("empty", ((x.nrows(), y.nrows()),))?
        .cast_into::<numpy::PyArray2<f64>>()?;
    let mut entries_out = matrix.readwrite();
    let out = entries_out.as_slice_mut()?;
    run(py, entries as f64 * (1.0 + 0.15 * x.ncols() as f64), None, |control| {
        distance.fill_matrix(x, y, out, control)
    })?;
    drop(entries_out);
    Ok(matrix)
}

#[pyfunction]
pub(super) fn kernel_weights<'py>(
    py: Python<'py>,
    kernel: Named,
    distances: List,
) -> PyResult<NewList<'py>> {
    let (kernel, mut weights) = (kernel.kernel()?, floats(&distances)?);
    py.detach(|| kernel.apply(&mut weights))?;
    Ok(weights.into_pyarray(py))
}

#[pyfunction]
pub(super) fn loss_of_rows<'py>(
    py: Python<'py>,
    loss: Named,
    truth: Outcomes,
    predicted: Matrix,
) -> PyResult<NewList<'py>> {
    Ok(loss.loss()?.of_rows(&truth.targets()?, predicted.as_array())?.into_pyarray(py))
}

/// The loss of residuals, of the true class's probabilities, or of margins.
#[pyfunction]
pub(super) fn loss_of_values<'py>(
    py: Python<'py>,
    loss: Named,
    values: List,
) -> PyResult<NewList<'py>> {
    let (loss, mut values) = (loss.loss()?, floats(&values)?);
    loss.check()?;
    require_finite(&values, "y_true and y_pred")?;
    loss.apply(&mut values);
    Ok(values.into_pyarray(py))
}

#[pyfunction]
pub(super) fn aggregate<'py>(
    py: Python<'py>,
    outcomes: Outcomes,
    weights: Matrix,
) -> PyResult<NewMatrix<'py>> {
    let (targets, weights) = (outcomes.targets()?, weights.as_array());
    Ok(py.detach(|| targets.aggregate(weights))?.into_pyarray(py))
}

#[pyfunction]
pub(super) fn column_scaling<'py>(
    py: Python<'py>,
    name: &str,
    rows: Matrix,
) -> PyResult<NewScaling<'py>> {
    Ok(new_scaling(py, &normalizer(name)?.fit(rows.as_array(), None)?)?)
}

#[pyfunction]
pub(super) fn apply_scaling<'py>(
    py: Python<'py>,
    parts: ScalingParts,
    rows: Matrix,
) -> PyResult<NewMatrix<'py>> {
    Ok(parts.scaling()?.apply(rows.as_array())?.into_pyarray(py))
}
