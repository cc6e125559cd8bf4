//! Ridge regressions of some columns of a table on all the others.
//!
//! With P the inverse of the columns' correlation matrix, the standardised columns A have the
//! conditional mean `-inv(P_AA) P_AB x_B` given the others, B. So one inverse serves every choice of A.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::{MatMut, Par};
use ndarray::{Array2, ArrayView1, ArrayView2};

use super::statistics::argsort;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, TryVec, zero_matrix, zeros};

/// Added to the diagonal of the correlation matrix, which a category's indicators make singular.
const RIDGE: f64 = 1e-4;

/// The first two moments of a table's columns.
pub(super) struct Gaussian {
    means: Vec<f64>,
    /// One over each standard deviation; 0 for a constant column.
    inverse_deviations: Vec<f64>,
    precision: Array2<f64>,
}

/// Responses by columns, with zeros on the responses' own columns.
pub(super) struct Regression {
    pub(super) slopes: Array2<f64>,
    intercepts: Vec<f64>,
}

impl Gaussian {
    /// The columns must be of about unit size.
    pub(super) fn fit(table: ArrayView2<f64>, weights: &[f64]) -> Result<Self> {
        let (width, total) = (table.ncols(), weights.iter().sum::<f64>());
        let mean = |column: ArrayView1<f64>| column.dot(&ndarray::aview1(weights)) / total;
        let means = table.columns().into_iter().map(mean).try_vec()?;
        let (mut matrix, mut centred) = (zeros::<f64>(width * width)?, Vec::new());
        for (row, weight) in table.outer_iter().zip(weights) {
            centred.refill(row.iter().zip(&means).map(|(x, mean)| x - mean))?;
            for (first, sums) in matrix.chunks_exact_mut(width.max(1)).enumerate() {
                let factor = weight / total * centred[first];
                sums[first..].iter_mut().zip(&centred[first..]).for_each(|(s, x)| *s += factor * x);
            }
        }
        let inverse = |variance: f64| if variance > 1e-20 { variance.sqrt().recip() } else { 0.0 };
        let inverse_deviations = (0..width).map(|i| inverse(matrix[i * width + i])).try_vec()?;
        let mut precision = zero_matrix(width, width)?;
        for i in 0..width {
            for j in i + 1..width {
                matrix[i * width + j] *= inverse_deviations[i] * inverse_deviations[j];
            }
            (matrix[i * width + i], precision[[i, i]]) = (1.0 + RIDGE, 1.0);
        }
        solve(&mut matrix, &mut precision)?;
        Ok(Self { means, inverse_deviations, precision })
    }

    /// The share of a column's variance that the others leave unexplained: 1 - R^2.
    pub(super) fn unexplained(&self, column: usize) -> f64 {
        self.precision[[column, column]].recip()
    }

    pub(super) fn regress(&self, responses: &[usize]) -> Result<Regression> {
        let (count, width) = (responses.len(), self.means.len());
        let entry =
            |place: usize| self.precision[[responses[place / count], responses[place % count]]];
        let mut transposed = zero_matrix(width, count)?;
        for ((column, response), out) in transposed.indexed_iter_mut() {
            *out = -self.precision[[column, responses[response]]];
        }
        solve(&mut (0..count * count).map(entry).try_vec()?, &mut transposed)?;
        let mut slopes = transposed.reversed_axes();
        for ((response, column), slope) in slopes.indexed_iter_mut() {
            let own = self.inverse_deviations[responses[response]];
            let counts = own > 0.0 && !responses.contains(&column);
            *slope = if counts { *slope * self.inverse_deviations[column] / own } else { 0.0 };
        }
        let intercept = |(slopes, &response): (ArrayView1<f64>, &usize)| {
            self.means[response] - slopes.dot(&ndarray::aview1(&self.means))
        };
        Ok(Regression {
            intercepts: slopes.outer_iter().zip(responses).map(intercept).try_vec()?,
            slopes,
        })
    }
}

impl Regression {
    /// `row` may stop short of the last columns, if those are responses.
    pub(super) fn predict(&self, response: usize, row: &[f64]) -> f64 {
        let terms = self.slopes.row(response).into_iter().zip(row).map(|(slope, x)| slope * x);
        self.intercepts[response] + terms.sum::<f64>()
    }
}

/// Replaces each row b of `sides` by the solution of `A x = b`. `matrix` holds the upper triangle
/// of A, row by row.
fn solve(matrix: &mut [f64], sides: &mut Array2<f64>) -> Result<()> {
    let (count, size) = sides.dim();
    let mut matrix = MatMut::from_column_major_slice_mut(matrix, size, size);
    let sides = sides.as_slice_mut().expect("it was built row by row");
    let sides = MatMut::from_column_major_slice_mut(sides, size, count);
    let needs = llt::factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
    let mut memory =
        MemBuffer::try_new(needs).map_err(|_| Error::OutOfMemory(needs.size_bytes()))?;
    let stack = MemStack::new(&mut memory);
    llt::factor::cholesky_in_place(
        matrix.as_mut(),
        <_>::default(),
        Par::Seq,
        stack,
        <_>::default(),
    )
    .map_err(|_| Error::Numerical("the columns' correlations are not finite"))?;
    llt::solve::solve_in_place(matrix.as_ref(), sides, Par::Seq, stack);
    Ok(())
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
    (0..outputs)
        .try_for_each(|output| targets.try_push(unit_vector(&|row| truth(row, output))?))?;
    for column in table.columns() {
        let column = unit_vector(&|row| column[row])?;
        let correlation = |target: &Vec<f64>| target.iter().zip(&column).map(|(a, b)| a * b).sum();
        // Rounded, so that equal correlations keep their order in any units.
        let best = targets.iter().map(correlation).map(f64::abs).fold(0.0, f64::max);
        keys.try_push(-f64::from(best as f32))?;
    }
    let mut best = argsort(&keys)?;
    best.truncate(most);
    best.sort_unstable();
    Ok(best)
}
