//! Covariances, ridge regression and correlation screening, on a few columns.

use faer::MatMut;
use ndarray::{Array2, ArrayView1, ArrayView2, aview1};

use super::statistics::argsort;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, TryVec, copied_matrix, zero_matrix};
use crate::solve::cholesky;

/// The columns' weighted means and covariance matrix.
pub(super) fn moments(table: ArrayView2<f64>, weights: &[f64]) -> Result<(Vec<f64>, Array2<f64>)> {
    let (width, total) = (table.ncols(), weights.iter().sum::<f64>());
    let mean = |column: ArrayView1<f64>| column.dot(&aview1(weights)) / total;
    let means = table.columns().into_iter().map(mean).try_vec()?;
    let (mut covariance, mut centred) = (zero_matrix(width, width)?, Vec::new());
    for (row, weight) in table.outer_iter().zip(weights).filter(|(_, weight)| **weight > 0.0) {
        centred.refill(row.iter().zip(&means).map(|(x, mean)| x - mean))?;
        for (mut sums, x) in covariance.outer_iter_mut().zip(&centred) {
            sums.scaled_add(weight / total * x, &aview1(&centred));
        }
    }
    Ok((means, covariance))
}

/// Replaces each row b of `sides` by the x that solves `(C + ridge diag(C)) x = b`. C is the
/// `covariance` of columns of about unit size, of which some may be constant.
pub(super) fn solve_ridge(
    covariance: ArrayView2<f64>,
    ridge: f64,
    sides: &mut Array2<f64>,
) -> Result<()> {
    fn transposed(matrix: &mut Array2<f64>) -> MatMut<'_, f64> {
        let (rows, columns) = matrix.dim();
        let values = matrix.as_slice_mut().expect("it is row-major");
        MatMut::from_column_major_slice_mut(values, columns, rows)
    }
    let mut covariance = copied_matrix(covariance)?;
    covariance.diag_mut().mapv_inplace(|variance| variance * (1.0 + ridge) + f64::EPSILON);
    let solved = cholesky::solve(transposed(&mut covariance), transposed(sides))?;
    solved.then_some(()).ok_or(Error::Numerical("the inputs' covariances are not finite"))
}

/// The inverse of `C + 0.0001 diag(C)`. A category's indicators make the covariance C singular.
pub(super) fn precision(covariance: ArrayView2<f64>) -> Result<Array2<f64>> {
    let mut inverse = zero_matrix(covariance.nrows(), covariance.ncols())?;
    inverse.diag_mut().fill(1.0);
    solve_ridge(covariance, 1e-4, &mut inverse).map(|()| inverse)
}

/// The at most `most` columns that correlate best with one of the `outputs` of `truth(row, output)`
/// on `rows`, in rising order (sure independence screening; Fan and Lv 2008).
pub(super) fn screen_columns(
    table: ArrayView2<f64>,
    rows: &[usize],
    outputs: usize,
    truth: impl Fn(usize, usize) -> f64,
    most: usize,
) -> Result<Vec<usize>> {
    if table.ncols() <= most {
        return (0..table.ncols()).try_vec();
    }
    let unit_vector = |value: &dyn Fn(usize) -> f64| -> Result<Vec<f64>> {
        let mean = rows.iter().map(|&row| value(row)).sum::<f64>() / rows.len() as f64;
        let length = rows.iter().map(|&row| (value(row) - mean).powi(2)).sum::<f64>().sqrt();
        rows.iter().map(|&row| (value(row) - mean) / length.max(f64::MIN_POSITIVE)).try_vec()
    };
    let (mut targets, mut keys) = (Vec::new(), Vec::new());
    for output in 0..outputs {
        targets.try_push(unit_vector(&|row| truth(row, output))?)?;
    }
    for column in table.columns() {
        let column = unit_vector(&|row| column[row])?;
        let correlation = |target: &Vec<f64>| aview1(target).dot(&aview1(&column)).abs();
        // Rounded, so that equal correlations keep their order in any units.
        keys.try_push(-f64::from(targets.iter().map(correlation).fold(0.0, f64::max) as f32))?;
    }
    let mut best = argsort(&keys)?;
    best.truncate(most);
    best.sort_unstable();
    Ok(best)
}
