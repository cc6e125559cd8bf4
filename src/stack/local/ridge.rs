//! Local linear regression (Cleveland and Devlin, 1988) with a ridge penalty.
//!
//! Around a query with the design `d0`, it minimises
//! `sum_i w_i K_i (r_i - a - b' (d_i - d0))^2 + penalty (a^2 + |b|^2)`, where
//! `K_i = exp(-alpha input distance - beta prediction distance)` is scaled to 1 for the nearest row.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, Axis, aview1};
use serde::{Deserialize, Serialize};

use super::features::LocalFeatures;
use super::{Grid, plane_at};
use crate::data::features::{Features, Table};
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{Grow, copied};
use crate::runtime::simd::*;
use crate::runtime::stored;
use crate::solve::cholesky::{solve, view_mut};
use crate::stack::numbers::{flat, inner, map_rows, mean, row_of};
use crate::voters::neighbours::Neighbours;
use crate::{Control, Distance, Kernel, Targets, Validation, Voters};

/// Rows whose regressors are held in cache at once.
const BATCH: usize = 48;

/// The training rows of the regressions.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct LocalRidge {
    pub(super) points: Table,
    #[serde(with = "stored::matrix")]
    pub(in crate::stack) design: Array2<f64>,
    #[serde(with = "stored::floats")]
    residuals: Vec<f64>,
    /// Relative to the largest.
    #[serde(with = "stored::floats")]
    weights: Vec<f64>,
    /// The weight that a penalty of 1 stands for.
    unit: f64,
    #[serde(skip)]
    voters: OnceLock<Arc<Voters>>,
}

#[derive(Default)]
struct Scratch {
    kernel_weights: Vec<Vec<f64>>,
    /// A batch of rows, and its weighted copy.
    batches: Buffer,
    grams: Buffer,
    factor: Vec<f64>,
}

impl LocalRidge {
    /// A row's weight in the fit is its sample weight times `curvature(row)`.
    pub(in crate::stack) fn new(
        points: Table,
        design: Array2<f64>,
        residuals: Vec<f64>,
        mut weights: Vec<f64>,
        curvature: impl Fn(usize) -> f64,
    ) -> Self {
        let average = mean(weights.iter().copied().filter(|&weight| weight > 0.0));
        weights.iter_mut().enumerate().for_each(|(row, weight)| *weight *= curvature(row));
        let top = weights.iter().copied().fold(0.0, f64::max);
        weights.iter_mut().for_each(|weight| *weight /= top);
        Self { points, design, residuals, weights, unit: average / top, voters: OnceLock::new() }
    }

    pub(in crate::stack) fn voters(&self) -> Result<&Voters> {
        if let Some(voters) = self.voters.get() {
            return Ok(voters);
        }
        let residuals = Targets::Values(copied(&self.residuals)?);
        let voters =
            Voters::new(self.points.view(), residuals, Some(&self.weights), Distance::Euclidean)?;
        Ok(self.voters.get_or_init(|| Arc::new(voters)))
    }

    /// For each query, the plane of each fit of `grid`. `design(query)` is its row of the design.
    pub(super) fn planes<'a>(
        &self,
        grid: &Grid,
        queries: Features,
        design: impl Fn(usize) -> &'a [f64] + Sync,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let width = grid.weights.len() * (self.design.ncols() + 1);
        self.voters()?.map_queries(queries, width, control, |neighbours, query, scratch, out| {
            self.fit(control.level, grid, neighbours, design(query), scratch, out)
        })
    }

    /// The fits' averaged plane at one query.
    pub(super) fn plane(&self, grid: &Grid, at: &LocalFeatures) -> Result<Vec<f64>> {
        let (inputs, predictions) = at.point.split_at(self.points.view().input_width());
        let [inputs, predictions] =
            [inputs, predictions].map(|row| aview1(row).insert_axis(Axis(0)));
        let query = Features { inputs: self.points.inputs.as_ref().map(|_| inputs), predictions };
        let planes = self.planes(grid, query, |_| &at.design, &Control::serial())?;
        let mut plane = vec![0.0; at.design.len() + 1];
        grid.average(flat(&planes), &mut plane);
        Ok(plane)
    }

    /// The correction of each validation row, from the rows that its fold trains on.
    pub(in crate::stack) fn held_out(
        &self,
        grid: &Grid,
        validation: &Validation,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let width = self.design.ncols() + 1;
        map_rows(validation.len(), 1, control, |index, (cursor, scratch), out| {
            validation.visit(index..index + 1, cursor, control, |_, row, neighbours| {
                let design = row_of(&self.design, row);
                let mut planes = vec![0.0; grid.weights.len() * width];
                self.fit(control.level, grid, neighbours, design, scratch, &mut planes)?;
                let values = planes.chunks(width).map(|plane| plane_at(plane, design));
                out[0] = values.zip(&grid.weights).map(|(value, weight)| value * weight).sum();
                Ok(())
            })
        })
    }

    /// Fills `out` with each fit's plane. One that cannot be solved is 0.
    fn fit(
        &self,
        level: Level,
        grid: &Grid,
        neighbours: &Neighbours,
        center: &[f64],
        scratch: &mut Scratch,
        out: &mut [f64],
    ) -> Result<()> {
        let Scratch { kernel_weights, batches, grams, factor } = scratch;
        kernel_weights.resize(grid.kernels.len(), Vec::new());
        for (weights, &kernel) in kernel_weights.iter_mut().zip(&grid.kernels) {
            neighbours.kernel_weights(level, Kernel::Radial, kernel, weights)?;
        }
        // A row is `(d_i - d0, 1, r_i)`. Each kernel gets the upper triangle of their Gram matrix.
        let (unknowns, tile) = (center.len() + 1, granule(level));
        let step = (unknowns + 1).next_multiple_of(tile);
        let grams = grams.take(grid.kernels.len() * step * step)?;
        grams.fill(0.0);
        let (plain, weighted) = batches.take(2 * BATCH * step)?.split_at_mut(BATCH * step);
        for (first, rows) in (0..).step_by(BATCH).zip(neighbours.rows.chunks(BATCH)) {
            for (&row, out) in rows.iter().zip(plain.chunks_exact_mut(step)) {
                let centred = row_of(&self.design, row).iter().zip(center).map(|(d, d0)| d - d0);
                out.iter_mut().zip(centred).for_each(|(out, value)| *out = value);
                out[center.len()..=unknowns].copy_from_slice(&[1.0, self.residuals[row]]);
            }
            for (weights, gram) in kernel_weights.iter().zip(grams.chunks_exact_mut(step * step)) {
                let weights = weights[first..].iter().zip(&neighbours.weights[first..]);
                let pairs = plain.chunks_exact(step).zip(weighted.chunks_exact_mut(step));
                dispatch!(level, simd => for ((kernel, weight), (plain, weighted)) in weights.zip(pairs) {
                    for at in offsets(step) {
                        store(load(simd, plain, at) * (kernel * weight), weighted, at);
                    }
                });
                for at in (0..step).step_by(tile) {
                    let left =
                        Strided::by_columns(plain, unknowns.min(at + tile), rows.len(), step);
                    let right = (&weighted[at..], step);
                    add_product(level, left, right, (&mut gram[at..], step), tile);
                }
            }
        }
        let mut planes = out.chunks_exact_mut(unknowns);
        for gram in grams.chunks_exact(step * step) {
            for (penalty, plane) in grid.penalties.iter().zip(&mut planes) {
                // The upper triangle by rows is the lower one by columns.
                factor.refill(gram[..unknowns * step].iter().copied())?;
                factor.iter_mut().step_by(step + 1).for_each(|entry| *entry += penalty * self.unit);
                let side = gram[unknowns..].iter().step_by(step);
                plane.iter_mut().zip(side).for_each(|(out, value)| *out = *value);
                let matrix = view_mut(factor, unknowns, step);
                let solved = solve(matrix, view_mut(plane, unknowns, unknowns))?;
                plane[center.len()] -= inner(plane, center);
                if !(solved && plane.iter().all(|coefficient| coefficient.is_finite())) {
                    plane.fill(0.0);
                }
            }
        }
        Ok(())
    }

    pub(super) fn check(&self, axes: usize, prediction_axes: usize, design: usize) -> Result<()> {
        let points = self.points.view();
        require_size("inputs of the local rows", axes, points.input_width())?;
        require_size("predictions of the local rows", prediction_axes, points.predictions.ncols())?;
        require_size("columns of the local design", design, self.design.ncols())?;
        require_size("rows of the local design", self.residuals.len(), self.design.nrows())
    }
}
