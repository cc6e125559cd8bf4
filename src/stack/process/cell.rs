//! The exact solution on one cell's rows.
//!
//! Left out of the fit, row `i` would be predicted as `y_i - a_i / P_ii`, with `P = K^-1` and
//! `a = P y` (Rasmussen and Williams, 2006, equation 5.12). The block of `P` for the last rows needs
//! only the last block of the Cholesky factor, so rows that are to be left out in turn come last.

use faer::Par;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::covariance::{Covariance, PADDING, solve, squared_distances};
use super::response::Response;
use crate::data::targets::Targets;
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{Grow, TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::runtime::simd::{Buffer, LANES, Level, dispatch, dot};
use crate::runtime::stored;
use crate::solve::cholesky::{view, view_mut};
use crate::stack::numbers::{flat, inner, require_learned, require_tuning, with_columns};

/// A row's vote is `(squared distance + core)^-power`: a tenth further away is a fifth
/// of the weight, and rows that all but coincide vote alike.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct VoteKernel {
    core: f64,
    power: i32,
}

impl VoteKernel {
    pub(super) const FITTED: Self = Self { core: 0.01, power: 8 };

    fn weigh(self, level: Level, squared: &[f64], out: &mut [f64]) {
        let Self { core, power } = self;
        // Only a power that the compiler knows is vectorised.
        if power == Self::FITTED.power {
            dispatch!(level, _ => for (out, squared) in out.iter_mut().zip(squared) {
                *out = (squared + core).recip().powi(Self::FITTED.power);
            });
        } else {
            out.iter_mut()
                .zip(squared)
                .for_each(|(out, squared)| *out = (squared + core).powi(-power));
        }
    }

    pub(super) fn check(self) -> Result<()> {
        require_tuning(&[self.core], "the core of the vote")?;
        require((1..=16).contains(&self.power), "the vote's power", "1 to 16", self.power.into())
    }
}

/// Its matrices are padded in memory, and not in a file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Cell {
    /// Axes by rows, padded with zeros.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    /// Outputs by rows, likewise.
    #[serde(with = "stored::matrix")]
    coefficients: Array2<f64>,
    #[serde(with = "stored::floats")]
    means: Vec<f64>,
    /// Each row's weight, and then for each output that times its departure from the mean.
    #[serde(with = "stored::matrix")]
    votes: Array2<f64>,
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let last = self.votes.row(0).iter().rposition(|&weight| weight != 0.0);
        let cut = self.resized(|_| last.unwrap_or(0) + 1);
        Self::serialize(
            &cut.map_err(|cause| ser::Error::custom(stored::remember(cause)))?,
            serializer,
        )
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let padded =
            Self::deserialize(deserializer)?.resized(|rows| rows.next_multiple_of(PADDING));
        padded.map_err(|cause| de::Error::custom(stored::remember(cause)))
    }
}

/// What it takes to leave one of a cell's rows out.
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
    pub(super) points: ArrayView2<'a, f64>,
    pub(super) noise_factors: &'a [f64],
}

impl Cell {
    fn resized(&self, columns: impl Fn(usize) -> usize) -> Result<Self> {
        let resized = |matrix: &Array2<f64>| with_columns(matrix, columns(matrix.ncols()));
        Ok(Self {
            points: resized(&self.points)?,
            coefficients: resized(&self.coefficients)?,
            means: copied(&self.means)?,
            votes: resized(&self.votes)?,
        })
    }

    /// Solves for the rising `indices` into the set. Also returns what leaves each validation row out.
    pub(super) fn solve(
        level: Level,
        set: &TrainingSet,
        indices: &[usize],
        memory: &mut Buffer,
    ) -> Result<(Self, Vec<LeftOut>)> {
        let (size, outputs) = (indices.len(), set.response.outputs());
        let (padded, train) =
            (size.next_multiple_of(PADDING), indices.partition_point(|&index| index < set.train));
        let mut points = zero_matrix(set.points.ncols(), padded)?;
        points
            .columns_mut()
            .into_iter()
            .zip(indices)
            .for_each(|(mut point, &index)| point.assign(&set.points.row(index)));
        let rows = indices.iter().map(|&index| set.rows[index]).try_vec()?;
        let factors = indices.iter().map(|&index| set.noise_factors[index]).try_vec()?;

        let (step, mut query) = (padded + LANES, Vec::new());
        let matrix = memory.take(step * size)?;
        for (index, column) in matrix.chunks_exact_mut(step).enumerate() {
            let first = index / PADDING * PADDING;
            query.refill(set.points.row(indices[index]).iter().copied())?;
            squared_distances(
                level,
                &flat(&points)[first..],
                padded,
                &query,
                &mut column[first..padded],
            );
            set.covariance.apply(level, &mut column[first..padded]);
            column[index] += set.covariance.noise * factors[index];
        }
        let mut sides = zeros(outputs * padded)?;
        // The validation rows have no part in the means, which they could not be left out of.
        let means = set.response.fill(set.targets, &rows, &factors[..train], &mut sides, padded)?;
        let mut votes = zero_matrix(1 + outputs, padded)?;
        for (index, factor) in factors.iter().enumerate() {
            let values = [&1.0].into_iter().chain(sides[index..].iter().step_by(padded));
            votes
                .column_mut(index)
                .iter_mut()
                .zip(values)
                .for_each(|(out, value)| *out = value / factor);
        }
        solve(view_mut(matrix, size, step), view_mut(&mut sides, size, padded))?;

        let (validation, mut left_out) = (size - train, Vec::new());
        if validation > 0 {
            let mut inverse = zeros(validation * validation)?;
            let corner = view(matrix, size, step).submatrix(train, train, validation, validation);
            invert_lower_triangular(
                view_mut(&mut inverse, validation, validation),
                corner,
                Par::Seq,
            );
            let columns = inverse.chunks_exact(validation).zip(train..size);
            left_out.refill(
                columns.map(|(column, index)| LeftOut { index, precision: inner(column, column) }),
            )?;
        }
        Ok((
            Self { points, coefficients: into_matrix(sides, outputs, padded), means, votes },
            left_out,
        ))
    }

    /// Fills `out` with the process's outputs and then the vote's, without any `left_out` row.
    pub(super) fn predict(
        &self,
        level: Level,
        (covariance, vote_kernel): (&Covariance, VoteKernel),
        point: &[f64],
        left_out: Option<LeftOut>,
        scratch: &mut Vec<f64>,
        out: &mut [f64],
    ) -> Result<()> {
        let size = self.points.ncols();
        scratch.try_resize(2 * size)?;
        let (covariances, closeness) = scratch.split_at_mut(size);
        squared_distances(level, flat(&self.points), size, point, covariances);
        vote_kernel.weigh(level, covariances, closeness);
        covariance.apply(level, covariances);
        left_out.inspect(|left_out| closeness[left_out.index] = 0.0);
        let (weights, votes) = flat(&self.votes).split_at(size);
        let total = dot(level, closeness, weights).max(f64::MIN_POSITIVE);
        let (process, vote) = out.split_at_mut(self.means.len());
        let lines = flat(&self.coefficients).chunks_exact(size).zip(votes.chunks_exact(size));
        for (output, (coefficients, votes)) in lines.enumerate() {
            process[output] = self.means[output]
                + match left_out {
                    Some(LeftOut { index, precision }) => {
                        votes[index] / weights[index] - coefficients[index] / precision
                    }
                    None => dot(level, covariances, coefficients),
                };
            vote[output] = self.means[output] + dot(level, closeness, votes) / total;
        }
        Ok(())
    }

    pub(super) fn check(&self, width: usize, outputs: usize) -> Result<()> {
        let (Self { points, coefficients, means, votes }, size) = (self, self.points.ncols());
        let shaped = points.nrows() == width
            && coefficients.dim() == (outputs, size)
            && means.len() == outputs
            && votes.dim() == (outputs + 1, size);
        require(
            shaped && size > 0 && size % PADDING == 0,
            "the size of a cell",
            "the same in all its parts",
            size as f64,
        )?;
        require_learned(
            points.iter().chain(coefficients).chain(means).chain(votes),
            "a cell of the process",
        )
    }
}
