//! The kernel expert: a Gaussian process on the inputs, which joins the base models.
//!
//! It predicts `mean + k(z, points)' (K + noise)^-1 (y - mean)` in the learned metric. From the
//! same distances it also gives a *vote* of the nearest rows, weighted by a steep inverse power,
//! which sees fine detail that the process takes for noise. A large table is cut into cells, so
//! that a fit is linear in the rows and a query meets one cell only.

mod cells;
pub(super) mod covariance;
pub(super) mod learn;
mod response;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::covariance::{Covariance, PADDING, solve, squared_distances, view_mut};
use self::response::Response;
use super::metric::Metric;
use super::numbers::{mean, require_learned};
use super::rounds::drawn;
use crate::data::sample::Sample;
use crate::data::targets::Targets;
use crate::runtime::control::{Control, Spares};
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{Grow, TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::runtime::simd::{Buffer, LANES, Level, dispatch, dot};
use crate::runtime::stored;

/// Rows in a cell. A fit costs the table's rows times their square, so larger tables get smaller
/// cells, to keep that product near `EFFORT`.
const LARGEST_CELL: usize = 2048;
const SMALLEST_CELL: usize = 512;
const EFFORT: f64 = 1e10;
/// Beyond this many rows, or numbers in their places and outputs, the expert learns from a sample.
const MAX_ROWS: usize = 131_072;
const MAX_NUMBERS: usize = 4_000_000;

/// A row's vote is its squared distance plus the core, to minus this power: a tenth further away
/// is a fifth of the weight. The core lets rows that all but coincide vote alike.
const VOTE_POWER: i32 = 8;
const VOTE_CORE: f64 = 0.01;

/// What an expert needs besides its rows.
pub(super) struct Lesson {
    pub(super) metric: Metric,
    covariance: Covariance,
    warp: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Expert {
    response: Response,
    covariance: Covariance,
    #[serde(with = "stored::matrix")]
    walls: Array2<f64>,
    #[serde(with = "stored::list")]
    cells: Vec<Cell>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Cell {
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

impl Expert {
    /// `None` where the metric has no column.
    pub(super) fn fit(
        sample: &Sample,
        lesson: &Lesson,
        teachers: &[usize],
        control: &Control,
    ) -> Result<Option<Self>> {
        let (Lesson { metric, covariance, warp }, width) = (lesson, lesson.metric.width());
        let Some(inputs) = sample.rows.inputs.filter(|_| width > 0) else { return Ok(None) };
        let most = (MAX_NUMBERS / (width + sample.targets.outputs())).clamp(LARGEST_CELL, MAX_ROWS);
        let (response, rows) =
            Response::survey(sample.targets, &drawn(teachers.iter().copied(), most, sample.seed)?)?;
        let (response, factors) = (response.warped(*warp), noise_factors(sample.weights, &rows)?);
        let mut places = zeros(rows.len() * width)?;
        control.fill(rows.len(), &mut places, |block, out| {
            rows[block]
                .iter()
                .zip(out.chunks_exact_mut(width))
                .for_each(|(&row, out)| metric.place(inputs.row(row), out));
            Ok(())
        })?;
        let places = into_matrix(places, rows.len(), width);
        let size =
            ((EFFORT / rows.len() as f64).sqrt() as usize).clamp(SMALLEST_CELL, LARGEST_CELL);
        let cells::Partition { walls, cells } = cells::partition(places.view(), size, control)?;

        let spares = Spares::<Buffer>::default();
        let cells = control.map(cells.len(), |cell| {
            let members = &cells[cell];
            let (size, padded) = (members.len(), members.len().next_multiple_of(PADDING));
            let mut points = zeros(width * padded)?;
            for (index, &member) in members.iter().enumerate() {
                points[index..]
                    .iter_mut()
                    .step_by(padded)
                    .zip(places.row(member))
                    .for_each(|(out, value)| *out = *value);
            }
            let own_rows = members.iter().map(|&member| rows[member]).try_vec()?;
            let factors = members.iter().map(|&member| factors[member]).try_vec()?;
            spares.lend(|memory| {
                let step = padded + LANES;
                let memory = memory.take(step * size + padded * response.outputs())?;
                let (matrix, sides) = memory.split_at_mut(step * size);
                let mut query = Vec::new();
                for (index, column) in matrix.chunks_exact_mut(step).enumerate() {
                    let first = index / PADDING * PADDING;
                    query.refill(places.row(members[index]).iter().copied())?;
                    squared_distances(
                        control.level,
                        &points[first..],
                        padded,
                        &query,
                        &mut column[first..padded],
                    );
                    covariance.apply(control.level, &mut column[first..padded]);
                    column[index] += covariance.noise * factors[index];
                }
                let means =
                    fill_outputs(response, sample.targets, &own_rows, &factors, sides, padded)?;
                let mut votes = zero_matrix(1 + means.len(), padded)?;
                for (index, factor) in factors.iter().enumerate() {
                    let values = [&1.0].into_iter().chain(sides[index..].iter().step_by(padded));
                    votes
                        .column_mut(index)
                        .iter_mut()
                        .zip(values)
                        .for_each(|(out, value)| *out = value / factor);
                }
                solve(view_mut(matrix, size, step), view_mut(sides, size, padded))?;
                let coefficients = into_matrix(copied(sides)?, response.outputs(), padded);
                Ok(Cell { points: into_matrix(points, width, padded), coefficients, means, votes })
            })
        })?;
        Ok(Some(Self { response, covariance: *covariance, walls, cells }))
    }

    /// The process's outputs, and then the vote's.
    pub(super) fn outputs(&self) -> usize {
        2 * self.response.outputs()
    }

    pub(super) fn predict(
        &self,
        level: Level,
        place: &[f64],
        scratch: &mut Vec<f64>,
        out: &mut [f64],
    ) -> Result<()> {
        let Cell { points, coefficients, means, votes } =
            &self.cells[cells::locate(&self.walls, place)];
        let size = points.ncols();
        let [points, coefficients, votes] = [points, coefficients, votes]
            .map(|part| part.as_slice().expect("cells are stored row by row"));
        scratch.try_resize(2 * size)?;
        let (covariances, closeness) = scratch.split_at_mut(size);
        squared_distances(level, points, size, place, covariances);
        dispatch!(level, _ => for (out, squared) in closeness.iter_mut().zip(&*covariances) {
            *out = (squared + VOTE_CORE).recip().powi(VOTE_POWER);
        });
        self.covariance.apply(level, covariances);
        let (weights, votes) = votes.split_at(size);
        let total = dot(level, closeness, weights).max(f64::MIN_POSITIVE);
        let (process, vote) = out.split_at_mut(means.len());
        for (output, mean) in means.iter().enumerate() {
            process[output] =
                mean + dot(level, covariances, &coefficients[output * size..][..size]);
            vote[output] = mean + dot(level, closeness, &votes[output * size..][..size]) / total;
        }
        self.response.decode(process);
        self.response.decode(vote);
        Ok(())
    }

    pub(super) fn check(&self, width: usize, classes: Option<usize>) -> Result<()> {
        self.response.check(classes)?;
        require_learned(&self.covariance.amplitudes, "the expert's covariance")?;
        require_learned(&self.walls, "the expert's walls")?;
        let (count, outputs) = (self.cells.len(), self.response.outputs());
        let complete = count.is_power_of_two() && self.walls.dim() == (count - 1, width + 1);
        require(complete, "the expert's cells", "the leaves of its tree", count as f64)?;
        self.cells.iter().try_for_each(|Cell { points, coefficients, means, votes }| {
            let size = points.ncols();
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
                "a cell of the expert",
            )
        })
    }
}

/// What multiplies each row's noise: the mean weight over its own.
fn noise_factors(weights: &[f64], rows: &[usize]) -> Result<Vec<f64>> {
    let usual = mean(rows.iter().map(|&row| weights[row]));
    // The bounds keep the matrix well conditioned.
    rows.iter().map(|&row| (usual / weights[row]).clamp(0.01, 1e12)).try_vec()
}

/// Fills columns, `step` apart, with the rows' outputs less their means, and returns those.
fn fill_outputs(
    response: Response,
    targets: &Targets,
    rows: &[usize],
    noise_factors: &[f64],
    columns: &mut [f64],
    step: usize,
) -> Result<Vec<f64>> {
    columns.fill(0.0);
    let total: f64 = noise_factors.iter().map(|factor| factor.recip()).sum();
    let means = columns.chunks_exact_mut(step).enumerate().map(|(output, column)| {
        column
            .iter_mut()
            .zip(rows)
            .for_each(|(out, &row)| *out = response.encode(targets, row, output));
        let center =
            column.iter().zip(noise_factors).map(|(value, factor)| value / factor).sum::<f64>()
                / total;
        column[..rows.len()].iter_mut().for_each(|value| *value -= center);
        center
    });
    means.try_vec()
}
