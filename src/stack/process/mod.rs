//! A Gaussian process on the inputs (Rasmussen and Williams, 2006), which joins the base models.
//!
//! It predicts `mean + k(z, points)' (K + noise)^-1 (y - mean)` in the learned metric. From the
//! same distances it also gives a *vote* of the nearest rows, weighted by a steep inverse power,
//! which sees fine detail that the process takes for noise. A large table is cut into cells, so
//! that a fit is linear in the rows and a query meets one cell only.

mod cell;
pub(super) mod covariance;
pub(super) mod hyperparameters;
mod likelihood;
mod partition;
mod response;
mod stored_cells;
#[cfg(test)]
mod tests;

use ndarray::{Array2, aview1};
use serde::{Deserialize, Serialize};

pub(super) use self::cell::LeftOut;
use self::cell::{Cell, TrainingSet, VoteKernel};
use self::covariance::{Covariance, TOGETHER};
use self::partition::{Partition, locate, partition};
use self::response::Response;
use super::metric::Metric;
use super::numbers::{map_rows, mean, row_of};
use super::splits::subsample;
use crate::data::sample::Sample;
use crate::runtime::control::{Control, ScratchPool};
use crate::runtime::error::{Result, require};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::runtime::simd::{Buffer, Level};
use crate::runtime::stored;

/// Rows in a cell. A fit costs the table's rows times their square, so larger tables get smaller
/// cells, to keep that product near `MAX_WORK`.
const LARGEST_CELL: usize = 2048;
const SMALLEST_CELL: usize = 512;
const MAX_WORK: f64 = 1e10;
/// Beyond this many rows, or numbers in them, the process learns from a sample.
const MAX_ROWS: usize = 131_072;
const MAX_NUMBERS: usize = 4_000_000;

/// What a process needs besides its rows.
pub(super) struct Hyperparameters {
    pub(super) metric: Metric,
    covariance: Covariance,
    warp: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GaussianProcess {
    response: Response,
    covariance: Covariance,
    #[serde(with = "stored::matrix")]
    hyperplanes: Array2<f64>,
    #[serde(with = "stored_cells")]
    cells: Vec<Cell>,
    vote_kernel: VoteKernel,
    /// How far beyond the targets' range, as a share of it, a prediction may go.
    margin: f64,
}

impl GaussianProcess {
    /// Fits the rows of `train` and the rising ones of `validation`. For each of the latter that it
    /// took in, it returns what leaves it out again. There is no process if the metric has no column.
    pub(super) fn fit(
        sample: &Sample,
        hyperparameters: &Hyperparameters,
        train: &[usize],
        validation: &[usize],
        control: &Control,
    ) -> Result<(Option<Self>, Vec<Option<LeftOut>>)> {
        let Hyperparameters { metric, covariance, warp } = hyperparameters;
        let (width, mut left_out) = (metric.width(), vec![None; validation.len()]);
        let Some(inputs) = sample.rows.inputs.filter(|_| width > 0) else {
            return Ok((None, left_out));
        };
        let most =
            (MAX_NUMBERS / (width + 2 * sample.targets.outputs())).clamp(LARGEST_CELL, MAX_ROWS);
        let mut rows = weighted_subsample(sample, train, most, sample.seed)?;
        rows.extend(validation.iter().filter(|&&row| sample.weights[row] > 0.0));
        let response = Response::new(sample.targets, &rows).warped(*warp);
        let points = map_rows(rows.len(), width, control, |index, (), out| {
            metric.embed(inputs.row(rows[index]), out);
            Ok(())
        })?;
        let size =
            ((MAX_WORK / rows.len() as f64).sqrt() as usize).clamp(SMALLEST_CELL, LARGEST_CELL);
        let Partition { hyperplanes, cells } = partition(&points, size, control)?;

        let (covariance, vote_kernel) = (*covariance, VoteKernel::FITTED);
        let set = TrainingSet {
            targets: sample.targets,
            response,
            covariance,
            rows: &rows,
            train: rows.partition_point(|row| validation.binary_search(row).is_err()),
            points: &points,
            noise_factors: &noise_factors(sample.weights, &rows)?,
        };
        let pool = ScratchPool::<Buffer>::default();
        let solved = control.map(cells.len(), |cell| {
            pool.with(|memory| Cell::solve(control.level, &set, &cells[cell], memory))
        })?;
        for (cell, (indices, (_, found))) in cells.iter().zip(&solved).enumerate() {
            for (&index, &found) in indices[indices.len() - found.len()..].iter().zip(found) {
                if locate(&hyperplanes, row_of(&points, index)) == cell {
                    left_out[validation.partition_point(|&row| row < rows[index])] = Some(found);
                }
            }
        }
        let cells = solved.into_iter().map(|(cell, _)| cell).collect();
        let process = Self { response, covariance, hyperplanes, cells, vote_kernel, margin: 0.25 };
        Ok((Some(process), left_out))
    }

    /// The process's outputs, and then the vote's.
    pub(super) fn outputs(&self) -> usize {
        2 * self.response.outputs()
    }

    pub(super) fn predict(
        &self,
        level: Level,
        point: &[f64],
        left_out: Option<LeftOut>,
        scratch: &mut Vec<f64>,
        out: &mut [f64],
    ) {
        let cell = &self.cells[locate(&self.hyperplanes, point)];
        cell.predict(level, (&self.covariance, self.vote_kernel), point, left_out, scratch, out);
        self.decode(out);
    }

    /// The same for each row of `points`. Reading a cell's points takes most of the time, so its
    /// queries go one after another, and several at once.
    pub(super) fn predict_all(
        &self,
        points: &Array2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let cell_of = |row| (locate(&self.hyperplanes, row_of(points, row)), row);
        let mut order = (0..points.nrows()).map(cell_of).try_vec()?;
        order.sort_unstable();
        let by_cell = order.chunk_by(|a, b| a.0 == b.0);
        let (groups, width) =
            (by_cell.flat_map(|rows| rows.chunks(TOGETHER)).try_vec()?, self.outputs());
        let found = map_rows(groups.len(), TOGETHER * width, control, |group, scratch, outs| {
            let (group, kernels) = (groups[group], (&self.covariance, self.vote_kernel));
            // A short group repeats its points.
            let queries = std::array::from_fn(|at| row_of(points, group[at % group.len()].1));
            let outs = &mut outs[..group.len() * width];
            self.cells[group[0].0].predict_each(control.level, kernels, queries, scratch, outs);
            self.decode(outs);
            Ok(())
        })?;
        let mut all = zero_matrix(points.nrows(), width)?;
        for (number, group) in groups.iter().enumerate() {
            for (&(_, row), outputs) in group.iter().zip(row_of(&found, number).chunks(width)) {
                all.row_mut(row).assign(&aview1(outputs));
            }
        }
        Ok(all)
    }

    fn decode(&self, outputs: &mut [f64]) {
        outputs
            .chunks_exact_mut(self.response.outputs())
            .for_each(|outputs| self.response.decode(self.margin, outputs));
    }

    /// Fills `out` with the squared distance from `point` to each row of its cell.
    pub(super) fn distances(&self, level: Level, point: &[f64], out: &mut Vec<f64>) {
        self.cells[locate(&self.hyperplanes, point)].distances(level, point, out);
    }

    pub(super) fn check(&self, width: usize, classes: Option<usize>) -> Result<()> {
        self.response.check(classes)?;
        let count = self.cells.len();
        let complete = count.is_power_of_two() && self.hyperplanes.dim() == (count - 1, width + 1);
        require(complete, "the process's cells", "the leaves of its tree", count as f64)?;
        self.cells.iter().try_for_each(|cell| cell.check(width, self.response.outputs()))
    }
}

/// At most `most` of those `rows` that have any weight, or of all if none has.
fn weighted_subsample(
    sample: &Sample,
    rows: &[usize],
    most: usize,
    seed: u32,
) -> Result<Vec<usize>> {
    let none = rows.iter().all(|&row| sample.weights[row] == 0.0);
    subsample(rows.iter().copied().filter(|&row| none || sample.weights[row] > 0.0), most, seed)
}

/// What multiplies each row's noise: the mean weight over the row's.
fn noise_factors(weights: &[f64], rows: &[usize]) -> Result<Vec<f64>> {
    let average = mean(rows.iter().map(|&row| weights[row]));
    // The bounds keep the matrix well conditioned.
    let factor = |&row: &usize| (average / weights[row].max(f64::MIN_POSITIVE)).clamp(0.01, 1e12);
    rows.iter().map(factor).try_vec()
}
