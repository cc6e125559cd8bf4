//! The Gaussian process's covariance function.
//!
//! At a distance `r` it is `exp(-r) (a + b (1 + r) + c (1 + r + r^2 / 3)) + d / (1 + r^2 / 25)`:
//! the Matern kernels of smoothness 1/2, 3/2 and 5/2, and a rational quadratic of long range.

use faer::MatMut;
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Error, Result};
use crate::runtime::simd::*;
use crate::solve::cholesky;

pub(super) const PARTS: usize = 4;
/// Added to every squared distance, so that the rough kernel has a slope between equal rows.
const SOFTENING: f64 = 1e-8;
/// One over the squared range of the rational quadratic kernel.
const FAR: f64 = 0.04;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Covariance {
    pub(super) amplitudes: [f64; PARTS],
    /// The variance of the noise on a row of average weight.
    pub(super) noise: f64,
    /// [`SOFTENING`] and [`FAR`], as they were at the fit.
    pub(super) softening: f64,
    pub(super) far_rate: f64,
}

/// The kernels at some squared distances, and the derivative of their weighted sum.
pub(super) struct Parts<S: Simd> {
    pub(super) values: [Vector<S>; PARTS],
    pub(super) slope: Vector<S>,
}

impl Covariance {
    pub(super) fn new(amplitudes: [f64; PARTS], noise: f64) -> Self {
        Self { amplitudes, noise, softening: SOFTENING, far_rate: FAR }
    }

    #[inline(always)]
    pub(super) fn parts<S: Simd>(&self, simd: S, squared: Vector<S>) -> Parts<S> {
        let [rough, middling, smooth, far] = self.amplitudes;
        let r = (squared + self.softening).sqrt();
        let decay = exp(simd, -r);
        let once = decay * (r + 1.0);
        let tail = splat(simd, 1.0) / squared.mul_add(self.far_rate, 1.0);
        Parts {
            values: [decay, once, (decay * squared).mul_add(1.0 / 3.0, once), tail],
            slope: -(decay * (splat(simd, 0.5 * rough) / r + 0.5 * middling)
                + once * (smooth / 6.0)
                + tail * tail * (far * self.far_rate)),
        }
    }

    /// Replaces squared distances, a whole number of vectors of them, by covariances.
    pub(super) fn apply(&self, level: Level, values: &mut [f64]) {
        let [a, b, c, d] = self.amplitudes;
        dispatch!(level, simd => for at in offsets(values.len()) {
            let [w, x, y, z] = self.parts(simd, load(simd, values, at)).values;
            store(w.mul_add(a, x.mul_add(b, y.mul_add(c, z * d))), values, at);
        });
    }
}

/// Rows of a column-major table of points are padded to a multiple of this.
pub(in crate::stack) const PADDING: usize = 2 * LANES;

/// Fills `out` with the squared distances from `query` to the first points of a column-major
/// table whose columns lie `step` apart. The length of `out` is a multiple of [`PADDING`].
pub(in crate::stack) fn squared_distances(
    level: Level,
    points: &[f64],
    step: usize,
    query: &[f64],
    out: &mut [f64],
) {
    dispatch!(level, simd => for (index, out) in out.chunks_exact_mut(PADDING).enumerate() {
        let mut sums = [splat(simd, 0.0); 2];
        for (axis, &value) in query.iter().enumerate() {
            let column = &points[axis * step + index * PADDING..][..PADDING];
            let gaps = [load(simd, column, 0) - value, load(simd, column, LANES) - value];
            sums = [gaps[0].mul_add(gaps[0], sums[0]), gaps[1].mul_add(gaps[1], sums[1])];
        }
        store(sums[0], out, 0);
        store(sums[1], out, LANES);
    });
}

/// Replaces the lower triangle of `matrix` by its Cholesky factor, and `sides` by the solution.
pub(super) fn solve(matrix: MatMut<f64>, sides: MatMut<f64>) -> Result<()> {
    cholesky::solve(matrix, sides)?.then_some(()).ok_or_else(|| {
        Error::Numerical("the Gaussian process's covariance is not positive definite")
    })
}
