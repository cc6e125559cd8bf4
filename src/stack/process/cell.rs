//! The exact solution on one cell's rows.
//!
//! Left out of the fit, row `i` would be predicted as `y_i - a_i / P_ii`, with `P = K^-1` and
//! `a = P y` (Rasmussen and Williams, 2006, equation 5.12). The block of `P` for the last rows needs
//! only the last block of the Cholesky factor, so rows that are to be left out in turn come last.

use faer::Par;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use ndarray::{Array2, aview1, s};
use serde::{Deserialize, Serialize};

use super::covariance::{
    Covariance, TOGETHER, column_step, solve, squared_distances, squared_distances_of_each,
};
use super::response::Response;
use crate::data::features::select_rows;
use crate::data::targets::Targets;
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{copied_matrix, into_matrix, zero_matrix, zeros};
use crate::runtime::simd::{Buffer, Level, dispatch, dot};
use crate::runtime::stored;
use crate::solve::cholesky::{view, view_mut};
use crate::stack::numbers::{flat, inner, row_of};

/// A row's weight in the neighbours' vote is `(squared distance + core)^-power` (Shepard, 1968).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct VoteKernel {
    core: f64,
    power: i32,
}

impl VoteKernel {
    /// A tenth further away is a fifth of the weight.
    pub(super) const FITTED: Self = Self { core: 0.01, power: 8 };

    fn weigh(self, level: Level, squared: &[f64], out: &mut [f64]) {
        let (Self { core, power }, pairs) = (self, out.iter_mut().zip(squared));
        // Only a power that the compiler knows is vectorised.
        if power == Self::FITTED.power {
            dispatch!(level, _ => for (out, squared) in pairs {
                *out = (squared + core).recip().powi(Self::FITTED.power);
            });
        } else {
            pairs.for_each(|(out, squared)| *out = (squared + core).recip().powi(power));
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cell {
    /// Axes by rows.
    #[serde(with = "stored::matrix")]
    pub(super) points: Array2<f64>,
    /// Outputs by rows.
    #[serde(with = "stored::matrix")]
    pub(super) coefficients: Array2<f64>,
    #[serde(with = "stored::floats")]
    pub(super) means: Vec<f64>,
    /// Each row's weight, and then for each output that times its departure from the mean.
    #[serde(with = "stored::matrix")]
    pub(super) votes: Array2<f64>,
}

/// One of a cell's rows, and its `P_ii`.
#[derive(Clone, Copy)]
pub(in crate::stack) struct LeftOut {
    index: usize,
    precision: f64,
}

/// The rows that cells are cut from: first `train` training rows, then those to leave out in turn.
pub(super) struct TrainingSet<'a> {
    pub(super) targets: &'a Targets,
    pub(super) response: Response,
    pub(super) covariance: Covariance,
    pub(super) rows: &'a [usize],
    pub(super) train: usize,
    pub(super) points: &'a Array2<f64>,
    pub(super) noise_factors: &'a [f64],
}

impl Cell {
    /// Solves for the rising `indices` into the set. Also returns what leaves each validation row out.
    pub(super) fn solve(
        level: Level,
        set: &TrainingSet,
        indices: &[usize],
        memory: &mut Buffer,
    ) -> Result<(Self, Vec<LeftOut>)> {
        let (size, outputs) = (indices.len(), set.response.outputs());
        let (step, train) = (column_step(size), indices.partition_point(|&at| at < set.train));
        let points = copied_matrix(select_rows(set.points.view(), indices)?.t())?;
        let (rows, factors): (Vec<_>, Vec<_>) =
            indices.iter().map(|&at| (set.rows[at], set.noise_factors[at])).unzip();
        let matrix = memory.take(step * size)?;
        set.covariance.fill(level, &points, &factors, matrix, None);

        let mut sides = zeros(outputs * size)?;
        // The validation rows have no part in the means, which they could not be left out of.
        let means = set.response.fill(set.targets, &rows, &factors[..train], &mut sides);
        let mut votes = zero_matrix(1 + outputs, size)?;
        votes.row_mut(0).fill(1.0);
        votes.slice_mut(s![1.., ..]).iter_mut().zip(&sides).for_each(|(out, side)| *out = *side);
        votes /= &aview1(&factors);
        solve(view_mut(matrix, size, step), view_mut(&mut sides, size, size))?;

        let (count, mut left_out) = (size - train, Vec::new());
        if count > 0 {
            let mut inverse = zeros(count * count)?;
            let corner = view(matrix, size, step).submatrix(train, train, count, count);
            invert_lower_triangular(view_mut(&mut inverse, count, count), corner, Par::Seq);
            for (column, index) in inverse.chunks_exact(count).zip(train..) {
                left_out.push(LeftOut { index, precision: inner(column, column) });
            }
        }
        let coefficients = into_matrix(sides, outputs, size);
        Ok((Self { points, coefficients, means, votes }, left_out))
    }

    /// Fills `out` with the process's outputs and then the vote's, without any `left_out` row.
    pub(super) fn predict(
        &self,
        level: Level,
        kernels: (&Covariance, VoteKernel),
        point: &[f64],
        left_out: Option<LeftOut>,
        scratch: &mut Vec<f64>,
        out: &mut [f64],
    ) {
        let size = self.points.ncols();
        scratch.resize(2 * size, 0.0);
        let (squared, spare) = scratch.split_at_mut(size);
        squared_distances(level, flat(&self.points), size, point, squared);
        self.predict_from_distances(level, kernels, left_out, [squared, spare], out);
    }

    /// [`Cell::predict`] for several points. `outs` has the outputs of one after another.
    pub(super) fn predict_each(
        &self,
        level: Level,
        kernels: (&Covariance, VoteKernel),
        points: [&[f64]; TOGETHER],
        scratch: &mut Vec<f64>,
        outs: &mut [f64],
    ) {
        let size = self.points.ncols();
        scratch.resize((1 + TOGETHER) * size, 0.0);
        let (spare, mut rest) = scratch.split_at_mut(size);
        let mut lines = [(); TOGETHER].map(|()| rest.split_off_mut(..size).unwrap_or_default());
        let squared = lines.each_mut().map(|line| &mut **line);
        squared_distances_of_each(level, flat(&self.points), size, points, squared);
        for (squared, out) in lines.into_iter().zip(outs.chunks_exact_mut(2 * self.means.len())) {
            self.predict_from_distances(level, kernels, None, [squared, spare], out);
        }
    }

    /// `covariances` comes holding the squared distances.
    fn predict_from_distances(
        &self,
        level: Level,
        (covariance, vote_kernel): (&Covariance, VoteKernel),
        left_out: Option<LeftOut>,
        [covariances, kernel]: [&mut [f64]; 2],
        out: &mut [f64],
    ) {
        vote_kernel.weigh(level, covariances, kernel);
        covariance.apply(level, covariances);
        left_out.inspect(|left_out| kernel[left_out.index] = 0.0);
        let weights = row_of(&self.votes, 0);
        let total = dot(level, kernel, weights).max(f64::MIN_POSITIVE);
        for (output, mean) in self.means.iter().enumerate() {
            let (coefficients, votes) =
                (row_of(&self.coefficients, output), row_of(&self.votes, 1 + output));
            let departure = match left_out {
                Some(LeftOut { index, precision }) => {
                    votes[index] / weights[index] - coefficients[index] / precision
                }
                None => dot(level, covariances, coefficients),
            };
            out[output] = mean + departure;
            out[self.means.len() + output] = mean + dot(level, kernel, votes) / total;
        }
    }

    /// Fills `out` with the squared distance from `point` to each of its rows.
    pub(super) fn distances(&self, level: Level, point: &[f64], out: &mut Vec<f64>) {
        out.resize(self.points.ncols(), 0.0);
        squared_distances(level, flat(&self.points), self.points.ncols(), point, out);
    }

    pub(super) fn check(&self, width: usize, outputs: usize) -> Result<()> {
        let (Self { points, coefficients, means, votes }, size) = (self, self.points.ncols());
        let found = (points.nrows(), coefficients.dim(), means.len(), votes.dim());
        let agree = found == (width, (outputs, size), outputs, (outputs + 1, size));
        require(agree, "the size of a cell", "the same in all its parts", size as f64)
    }
}
