//! The kernel expert: a Gaussian process on the inputs, which joins the base models.
//!
//! It predicts `mean + k(z, points)' (K + noise)^-1 (y - mean)` in the learned metric. From the
//! same distances it also gives a *vote* of the nearest rows, weighted by a steep inverse power,
//! which sees fine detail that the process takes for noise. A large table is cut into cells, so
//! that a fit is linear in the rows and a query meets one cell only.

mod cell;
pub(super) mod covariance;
pub(super) mod learn;
mod likelihood;
mod partition;
mod response;
#[cfg(test)]
mod tests;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

pub(super) use self::cell::Seat;
use self::cell::{Cell, Roll};
use self::covariance::Covariance;
use self::partition::{Partition, locate, partition};
use self::response::Response;
use super::metric::Metric;
use super::numbers::{flat, mean, require_learned};
use super::rounds::drawn;
use crate::data::sample::Sample;
use crate::runtime::control::{Control, Spares};
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{TryVec, filled, into_matrix, zeros};
use crate::runtime::simd::{Buffer, Level};
use crate::runtime::stored;

/// Rows in a cell. A fit costs the table's rows times their square, so larger tables get smaller
/// cells, to keep that product near `EFFORT`.
const LARGEST_CELL: usize = 2048;
const SMALLEST_CELL: usize = 512;
const EFFORT: f64 = 1e10;
/// Beyond this many rows, or numbers in their places and outputs, the expert learns from a sample.
const MAX_ROWS: usize = 131_072;
const MAX_NUMBERS: usize = 4_000_000;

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

impl Expert {
    /// Fits the `teachers` and the rising `pupils`, and gives each pupil the seat that leaves it
    /// out again, if it needs one. There is no expert where the metric has no column.
    pub(super) fn fit(
        sample: &Sample,
        lesson: &Lesson,
        teachers: &[usize],
        pupils: &[usize],
        control: &Control,
    ) -> Result<(Option<Self>, Vec<Option<Seat>>)> {
        let (metric, width, mut seats) =
            (&lesson.metric, lesson.metric.width(), filled(None, pupils.len())?);
        let Some(inputs) = sample.rows.inputs.filter(|_| width > 0) else {
            return Ok((None, seats));
        };
        let most =
            (MAX_NUMBERS / (width + 2 * sample.targets.outputs())).clamp(LARGEST_CELL, MAX_ROWS);
        let teachers = drawn(teachers.iter().copied(), most, sample.seed)?;
        let (response, rows) =
            Response::survey(sample.targets, &teachers.iter().chain(pupils).copied().try_vec()?)?;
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
        let Partition { walls, cells } = partition(&places, size, control)?;

        let roll = Roll {
            targets: sample.targets,
            response: response.warped(lesson.warp),
            covariance: lesson.covariance,
            rows: &rows,
            teachers: rows.partition_point(|row| pupils.binary_search(row).is_err()),
            places: places.view(),
            noise_factors: &noise_factors(sample.weights, &rows)?,
        };
        let spares = Spares::<Buffer>::default();
        let solved = control.map(cells.len(), |cell| {
            spares.lend(|memory| Cell::solve(control.level, &roll, &cells[cell], memory))
        })?;
        for (cell, (members, (_, own))) in cells.iter().zip(&solved).enumerate() {
            for (&member, &seat) in members[members.len() - own.len()..].iter().zip(own) {
                if locate(&walls, &flat(&places)[member * width..][..width]) == cell {
                    seats[pupils.partition_point(|&pupil| pupil < rows[member])] = Some(seat);
                }
            }
        }
        let cells = solved.into_iter().map(|(cell, _)| cell).try_vec()?;
        Ok((
            Some(Self { response: roll.response, covariance: roll.covariance, walls, cells }),
            seats,
        ))
    }

    /// The process's outputs, and then the vote's.
    pub(super) fn outputs(&self) -> usize {
        2 * self.response.outputs()
    }

    pub(super) fn predict(
        &self,
        level: Level,
        place: &[f64],
        seat: Option<Seat>,
        scratch: &mut Vec<f64>,
        out: &mut [f64],
    ) -> Result<()> {
        self.cells[locate(&self.walls, place)].answer(
            level,
            &self.covariance,
            place,
            seat,
            scratch,
            out,
        )?;
        out.chunks_exact_mut(self.response.outputs())
            .for_each(|outputs| self.response.decode(outputs));
        Ok(())
    }

    pub(super) fn check(&self, width: usize, classes: Option<usize>) -> Result<()> {
        self.response.check(classes)?;
        require_learned(&self.covariance.amplitudes, "the expert's covariance")?;
        require_learned(&self.walls, "the expert's walls")?;
        let count = self.cells.len();
        let complete = count.is_power_of_two() && self.walls.dim() == (count - 1, width + 1);
        require(complete, "the expert's cells", "the leaves of its tree", count as f64)?;
        self.cells.iter().try_for_each(|cell| cell.check(width, self.response.outputs()))
    }
}

/// What multiplies each row's noise: the mean weight over its own.
fn noise_factors(weights: &[f64], rows: &[usize]) -> Result<Vec<f64>> {
    let usual = mean(rows.iter().map(|&row| weights[row]));
    // The bounds keep the matrix well conditioned.
    rows.iter().map(|&row| (usual / weights[row]).clamp(0.01, 1e12)).try_vec()
}
