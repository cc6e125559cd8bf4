//! The expert's covariance function, and the dense algebra on its matrices.
//!
//! At a distance `r` it is `exp(-r) (a + b (1 + r) + c (1 + r + r^2 / 3)) + d / (1 + r^2 / 25)`:
//! three Matern kernels, from rough to smooth, that share one exponential, and a far-reaching one.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Error, Result};
use crate::runtime::simd::*;

pub(super) const PARTS: usize = 4;
/// Added to every squared distance, so that the rough kernel has a slope between equal rows.
const SOFTENING: f64 = 1e-8;
/// One over the squared range of the far-reaching kernel.
const FAR: f64 = 0.04;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Covariance {
    pub(super) amplitudes: [f64; PARTS],
    /// The variance of the noise on a row of average weight.
    pub(super) noise: f64,
}

/// The kernels at some squared distances, and the derivative of their weighted sum.
pub(super) struct Parts<S: Simd> {
    pub(super) values: [Vector<S>; PARTS],
    pub(super) slope: Vector<S>,
}

impl Covariance {
    #[inline(always)]
    pub(super) fn parts<S: Simd>(&self, simd: S, squared: Vector<S>) -> Parts<S> {
        let [rough, middling, smooth, far] = self.amplitudes;
        let r = (squared + SOFTENING).sqrt();
        let decay = exp(simd, -r);
        let once = decay * (r + 1.0);
        let tail = splat(simd, 1.0) / squared.mul_add(FAR, 1.0);
        Parts {
            values: [decay, once, (decay * squared).mul_add(1.0 / 3.0, once), tail],
            slope: -(decay * (splat(simd, 0.5 * rough) / r + 0.5 * middling)
                + once * (smooth / 6.0)
                + tail * tail * (far * FAR)),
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

/// The first `rows` of a column-major table whose columns lie `step` apart.
pub(super) fn view(values: &[f64], rows: usize, step: usize) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, step, values.len() / step).subrows(0, rows)
}

pub(super) fn view_mut(values: &mut [f64], rows: usize, step: usize) -> MatMut<'_, f64> {
    let columns = values.len() / step;
    MatMut::from_column_major_slice_mut(values, step, columns).subrows_mut(0, rows)
}

/// Replaces the lower triangle of `matrix` by its Cholesky factor, and `sides` by the solution.
pub(super) fn solve(mut matrix: MatMut<f64>, mut sides: MatMut<f64>) -> Result<()> {
    let needs =
        llt::factor::cholesky_in_place_scratch::<f64>(matrix.nrows(), Par::Seq, Default::default());
    let mut memory =
        MemBuffer::try_new(needs).map_err(|_| Error::OutOfMemory(needs.size_bytes()))?;
    let stack = MemStack::new(&mut memory);
    llt::factor::cholesky_in_place(
        matrix.as_mut(),
        Default::default(),
        Par::Seq,
        stack,
        Default::default(),
    )
    .map_err(|_| {
        Error::Unsupported("the kernel expert's covariance is not positive definite".into())
    })?;
    solve_lower_triangular_in_place(matrix.as_ref(), sides.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(matrix.as_ref().transpose(), sides, Par::Seq);
    Ok(())
}
