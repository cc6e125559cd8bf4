//! The built-in components, called on their own.

use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::prelude::*;

use super::convert::*;
use super::run::run;
use crate::runtime::error::{require_finite, require_size};
use crate::runtime::limits::{MAX_MATRIX_ENTRIES, require_within};
use crate::runtime::memory::zeros;
use crate::runtime::simd::Level;

/// Raises what a search with these components would, so that no base model is fitted in vain.
#[pyfunction]
#[pyo3(signature = (*, distance=None, kernel=None, loss=None, classifying=false))]
pub(super) fn check_components(
    distance: Option<Named>,
    kernel: Option<Named>,
    loss: Option<Named>,
    classifying: bool,
) -> PyResult<()> {
    // The width is not known yet.
    distance.map_or(Ok(()), |named| named.distance()?.check(usize::MAX))?;
    kernel.map_or(Ok(()), |named| named.kernel()?.check())?;
    Ok(loss.map_or(Ok(()), |named| named.loss()?.check_for(classifying))?)
}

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

/// Mixes two C-ordered matrices of distances. A `kernel` then turns the result into weights, and
/// scales up a row whose weights would all but vanish.
#[pyfunction]
pub(super) fn mix<'py>(
    py: Python<'py>,
    u: Matrix,
    v: Matrix,
    at: (f64, f64),
    kernel: Option<Named>,
) -> PyResult<NewMatrix<'py>> {
    let (kernel, (rows, columns)) =
        (kernel.map(|named| named.kernel()).transpose()?, v.as_array().dim());
    let (u, v) = (u.as_slice()?, v.as_slice()?);
    require_size("input distances", v.len(), u.len())?;
    let mut mixed = zeros(v.len())?;
    py.detach(|| {
        candidate(at).mix(Level::new(), u, v, &mut mixed);
        kernel.map_or(Ok(()), |kernel| {
            mixed.chunks_mut(columns.max(1)).try_for_each(|row| kernel.apply_without_underflow(row))
        })
    })?;
    Ok(crate::runtime::memory::into_matrix(mixed, rows, columns).into_pyarray(py))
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
