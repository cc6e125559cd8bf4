//! Positive definite systems, by faer's Cholesky factorisation, in the caller's memory.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};

use crate::runtime::error::{Error, Result};

/// The first `rows` of a column-major matrix whose columns lie `step` apart.
pub(crate) fn view(values: &[f64], rows: usize, step: usize) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, step, values.len() / step).subrows(0, rows)
}

pub(crate) fn view_mut(values: &mut [f64], rows: usize, step: usize) -> MatMut<'_, f64> {
    let columns = values.len() / step;
    MatMut::from_column_major_slice_mut(values, step, columns).subrows_mut(0, rows)
}

/// Replaces the lower triangle of `matrix` by its Cholesky factor, and `sides` by the solution.
/// Returns false, with `sides` unchanged, if the matrix is not positive definite.
pub(crate) fn solve(mut matrix: MatMut<f64>, mut sides: MatMut<f64>) -> Result<bool> {
    let needs = cholesky_in_place_scratch::<f64>(matrix.nrows(), Par::Seq, Default::default());
    let mut memory =
        MemBuffer::try_new(needs).map_err(|_| Error::OutOfMemory(needs.size_bytes()))?;
    let stack = MemStack::new(&mut memory);
    let factored =
        cholesky_in_place(matrix.as_mut(), Default::default(), Par::Seq, stack, Default::default());
    if factored.is_ok() {
        solve_lower_triangular_in_place(matrix.as_ref(), sides.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(matrix.as_ref().transpose(), sides, Par::Seq);
    }
    Ok(factored.is_ok())
}
