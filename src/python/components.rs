//! The built-in components, called on their own.

use numpy::{IntoPyArray, PyArrayMethods, PyReadwriteArray2};
use pyo3::prelude::*;

use super::convert::*;
use super::run::run;
use crate::limits::{MAX_MATRIX_ENTRIES, require_within};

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

/// Replaces a C-ordered matrix of distances by weights. With `rescue`, a row whose weights would
/// all but vanish is scaled up instead.
#[pyfunction]
pub(super) fn kernel_weights(
    py: Python,
    kernel: Named,
    mut distances: PyReadwriteArray2<f64>,
    rescue: bool,
) -> PyResult<()> {
    let (kernel, width) = (kernel.kernel()?, distances.as_array().ncols());
    let distances = distances.as_slice_mut()?;
    Ok(py.detach(|| {
        if rescue {
            distances
                .chunks_mut(width.max(1))
                .try_for_each(|row| kernel.apply_without_underflow(row))
        } else {
            kernel.apply(distances)
        }
    })?)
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
    crate::error::require_finite(&values, "y_true and y_pred")?;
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
    Ok(new_scaling(py, normalizer(name)?.fit(rows.as_array(), None)?))
}

#[pyfunction]
pub(super) fn input_scaling<'py>(
    py: Python<'py>,
    name: &str,
    inputs: Matrix,
    weights: Option<List>,
    constant: f64,
    models: usize,
) -> PyResult<NewScaling<'py>> {
    Ok(new_scaling(
        py,
        normalizer(name)?.for_inputs(
            inputs.as_array(),
            optional_floats(weights)?.as_deref(),
            constant,
            models,
        )?,
    ))
}

#[pyfunction]
pub(super) fn prediction_scaling<'py>(
    py: Python<'py>,
    name: &str,
    predictions: Matrix,
    outcomes: Outcomes,
    weights: Option<List>,
    constant: f64,
    models: usize,
) -> PyResult<NewScaling<'py>> {
    let weights = optional_floats(weights)?;
    Ok(new_scaling(
        py,
        normalizer(name)?.for_predictions(
            predictions.as_array(),
            &outcomes.targets()?,
            weights.as_deref(),
            constant,
            models,
        )?,
    ))
}

#[pyfunction]
pub(super) fn apply_scaling<'py>(
    py: Python<'py>,
    parts: ScalingParts,
    rows: Matrix,
) -> PyResult<NewMatrix<'py>> {
    Ok(scaling(parts)?.apply(rows.as_array())?.into_pyarray(py))
}
