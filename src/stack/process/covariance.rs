//! The Gaussian process's covariance function.
//!
//! At a distance `r` it is `exp(-r) (a + b (1 + r) + c (1 + r + r^2 / 3)) + d / (1 + r^2 / 25)`:
//! the Matern kernels of smoothness 1/2, 3/2 and 5/2, and a rational quadratic of long range.

use faer::MatMut;
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Error, Result};
use crate::runtime::simd::*;
use crate::solve::cholesky;
use crate::stack::numbers::flat;

pub(super) const PARTS: usize = 4;
/// The queries whose sums fit in the registers at once.
pub(super) const TOGETHER: usize = 4;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Covariance {
    pub(super) amplitudes: [f64; PARTS],
    /// The variance of the noise on a row of average weight.
    pub(super) noise: f64,
    /// Added to every squared distance, so that the rough kernel has a slope between equal rows.
    softening: f64,
    /// One over the squared range of the rational quadratic kernel.
    far_rate: f64,
}

/// The kernels at some squared distances, and the derivative of their weighted sum.
pub(super) struct Parts<S: Simd> {
    pub(super) values: [Vector<S>; PARTS],
    pub(super) slope: Vector<S>,
}

impl Covariance {
    pub(super) fn new(amplitudes: [f64; PARTS], noise: f64) -> Self {
        Self { amplitudes, noise, softening: 1e-8, far_rate: 0.04 }
    }

    #[inline(always)]
    pub(super) fn parts<S: Simd>(&self, simd: S, squared: Vector<S>) -> Parts<S> {
        let [a, b, c, d] = self.amplitudes;
        let r = (squared + self.softening).sqrt();
        let decay = exp(simd, -r);
        let matern_3_2 = decay * (r + 1.0);
        let rational = splat(simd, 1.0) / squared.mul_add(self.far_rate, 1.0);
        Parts {
            values: [decay, matern_3_2, (decay * squared).mul_add(1.0 / 3.0, matern_3_2), rational],
            slope: -(decay * (splat(simd, 0.5 * a) / r + 0.5 * b)
                + matern_3_2 * (c / 6.0)
                + rational * rational * (d * self.far_rate)),
        }
    }

    /// Fills the lower triangle of the column-major `matrix` with the covariances of the `points`,
    /// axes by rows, and their noise. Any `squared` matrix receives their squared distances.
    pub(super) fn fill(
        &self,
        level: Level,
        points: &Array2<f64>,
        noise_factors: &[f64],
        matrix: &mut [f64],
        mut squared: Option<&mut [f64]>,
    ) {
        let (size, mut query) = (points.ncols(), Vec::new());
        let step = column_step(size);
        for (index, factor) in noise_factors.iter().enumerate() {
            // Whole vectors, from one that holds the diagonal.
            let first = index / WIDTH * WIDTH;
            let below = index * step + first..index * step + size.next_multiple_of(WIDTH);
            query.clear();
            query.extend(points.column(index));
            let column = &mut matrix[below.clone()];
            squared_distances(level, &flat(points)[first..], size, &query, column);
            squared.iter_mut().for_each(|squared| squared[below.clone()].copy_from_slice(column));
            self.apply(level, column);
            matrix[index * step + index] += self.noise * factor;
        }
    }

    /// Replaces squared distances by covariances.
    pub(super) fn apply(&self, level: Level, values: &mut [f64]) {
        let [a, b, c, d] = self.amplitudes;
        dispatch!(level, simd => for at in offsets(values.len()) {
            let [w, x, y, z] = self.parts(simd, load_or(simd, values, at, 0.0)).values;
            store(w.mul_add(a, x.mul_add(b, y.mul_add(c, z * d))), values, at);
        });
    }
}

/// How far apart the columns of a covariance matrix lie. An odd number of cache lines keeps them
/// from evicting each other.
pub(super) fn column_step(rows: usize) -> usize {
    rows.next_multiple_of(WIDTH) + LANES
}

/// Fills `out` with the squared distances from `query` to the first points of a column-major
/// table whose columns lie `step` apart.
pub(in crate::stack) fn squared_distances(
    level: Level,
    points: &[f64],
    step: usize,
    query: &[f64],
    out: &mut [f64],
) {
    dispatch!(level, simd => measure::<_, 1, 2>(simd, points, step, [query], [out]));
}

/// The same for several queries, which then share each load of the points.
pub(super) fn squared_distances_of_each(
    level: Level,
    points: &[f64],
    step: usize,
    queries: [&[f64]; TOGETHER],
    outs: [&mut [f64]; TOGETHER],
) {
    dispatch!(level, simd => measure::<_, TOGETHER, 1>(simd, points, step, queries, outs));
}

#[inline(always)]
fn measure<S: Simd, const QUERIES: usize, const VECTORS: usize>(
    simd: S,
    points: &[f64],
    step: usize,
    mut queries: [&[f64]; QUERIES],
    mut outs: [&mut [f64]; QUERIES],
) {
    let axes = queries[0].len();
    for query in &mut queries {
        *query = &query[..axes];
    }
    for first in (0..outs[0].len()).step_by(VECTORS * LANES) {
        // Lanes past the end of a line read the next column, and are dropped.
        let sums = if first + axes.saturating_sub(1) * step + VECTORS * LANES <= points.len() {
            sum_squares::<_, QUERIES, VECTORS, true>(simd, points, first, step, &queries)
        } else {
            sum_squares::<_, QUERIES, VECTORS, false>(simd, points, first, step, &queries)
        };
        for (sums, out) in sums.iter().zip(&mut outs) {
            for (vector, &sum) in sums.iter().enumerate() {
                store(sum, out, first + vector * LANES);
            }
        }
    }
}

/// `WITHIN` says that no vector passes the end of `points`, which keeps that test out of the loop.
#[inline(always)]
fn sum_squares<S: Simd, const QUERIES: usize, const VECTORS: usize, const WITHIN: bool>(
    simd: S,
    points: &[f64],
    first: usize,
    step: usize,
    queries: &[&[f64]; QUERIES],
) -> [[Vector<S>; VECTORS]; QUERIES] {
    let mut sums = [[splat(simd, 0.0); VECTORS]; QUERIES];
    for axis in 0..queries[0].len() {
        let values = each!(simd, |i| match axis * step + first + i * LANES {
            at if WITHIN => load(simd, points, at),
            at => load_or(simd, points, at, 0.0),
        }; VECTORS);
        for (sums, query) in sums.iter_mut().zip(queries) {
            let gaps = each!(simd, |i| values[i] - query[axis]; VECTORS);
            *sums = each!(simd, |i| gaps[i].mul_add(gaps[i], sums[i]); VECTORS);
        }
    }
    sums
}

/// Replaces the lower triangle of `matrix` by its Cholesky factor, and `sides` by the solution.
pub(super) fn solve(matrix: MatMut<f64>, sides: MatMut<f64>) -> Result<()> {
    cholesky::solve(matrix, sides)?.then_some(()).ok_or_else(|| {
        Error::Numerical("the Gaussian process's covariance is not positive definite")
    })
}
