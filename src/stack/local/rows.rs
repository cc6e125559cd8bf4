//! The rows that a local fit learns from, by their [features](super::features).

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, Axis, aview1};
use serde::{Deserialize, Serialize};

use super::Grid;
use super::features::LocalFeatures;
use super::ridge::LocalRidge;
use crate::data::features::{Features, Table};
use crate::data::weights::relative_weights;
use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, copied};
use crate::runtime::stored;
use crate::stack::numbers::{add_scaled, inner, mean};
use crate::{Control, Distance, Folds, Targets, Validation, Voters};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct Rows {
    points: Table,
    #[serde(with = "stored::matrix")]
    design: Array2<f64>,
    #[serde(with = "stored::floats")]
    residuals: Vec<f64>,
    #[serde(with = "stored::floats")]
    weights: Vec<f64>,
    /// The weight that a penalty of 1 stands for.
    unit: f64,
    #[serde(skip)]
    voters: OnceLock<Arc<Voters>>,
}

impl Rows {
    /// A penalty is measured in rows of the average weight, and a row's weight in the fit is that
    /// times its `curvature`.
    pub(in crate::stack) fn new(
        points: Table,
        design: Array2<f64>,
        residuals: Vec<f64>,
        weights: &[f64],
        curvature: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let average = mean(weights.iter().copied().filter(|&weight| weight > 0.0));
        let weights =
            weights.iter().enumerate().map(|(row, weight)| weight * curvature(row)).try_vec()?;
        let unit = average / weights.iter().copied().fold(0.0, f64::max);
        let weights = relative_weights(Some(&weights), residuals.len())?;
        Ok(Self { points, design, residuals, weights, unit, voters: OnceLock::new() })
    }

    fn voters(&self) -> Result<&Voters> {
        if let Some(voters) = self.voters.get() {
            return Ok(voters);
        }
        let residuals = Targets::Values(copied(&self.residuals)?);
        let voters =
            Voters::new(self.points.view(), residuals, Some(&self.weights), Distance::Euclidean)?;
        Ok(self.voters.get_or_init(|| Arc::new(voters)))
    }

    /// The points and the design of some rows.
    pub(super) fn select(&self, rows: &[usize]) -> Result<(Table, Array2<f64>)> {
        let design = Features::predictions(self.design.view()).select(rows)?.predictions;
        Ok((self.points.view().select(rows)?, design))
    }

    fn penalties(&self, grid: &Grid) -> Result<Vec<f64>> {
        grid.penalties.iter().map(|penalty| penalty * self.unit).try_vec()
    }

    /// For each point and each fit of `grid`, the slopes and the value there.
    pub(super) fn solve(
        &self,
        grid: &Grid,
        points: Features,
        centers: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let penalties = self.penalties(grid)?;
        LocalRidge::new(self.design.view(), &grid.kernels, &penalties)?.solve(
            self.voters()?,
            points,
            centers,
            control,
        )
    }

    /// The averaged fits' value at `at`. `plane` receives their slopes, and their value at 0.
    pub(super) fn correction(
        &self,
        grid: &Grid,
        at: &LocalFeatures,
        plane: &mut Vec<f64>,
    ) -> Result<f64> {
        let (inputs, predictions) = at.point.split_at(self.points.view().input_width());
        let [inputs, predictions, design] =
            [inputs, predictions, &at.design].map(|row| aview1(row).insert_axis(Axis(0)));
        let point = Features { inputs: self.points.inputs.as_ref().map(|_| inputs), predictions };
        let (planes, _) =
            self.solve(grid, point, design, &Control::serial())?.into_raw_vec_and_offset();
        plane.refill(std::iter::repeat_n(0.0, at.design.len() + 1))?;
        for (fit, &weight) in planes.chunks_exact(plane.len()).zip(&grid.weights) {
            add_scaled(plane, weight, fit);
        }
        let value = plane[at.design.len()];
        plane[at.design.len()] -= inner(plane, &at.design);
        Ok(value)
    }

    /// At most `most` scored rows, each with its correction from the rows that may vote for it.
    pub(in crate::stack) fn held_out(
        &self,
        grid: &Grid,
        folds: &Folds,
        most: usize,
        control: &Control,
    ) -> Result<Vec<(usize, f64)>> {
        let (validation, penalties) =
            (Validation::new(self.voters()?, folds)?.sample(most)?, self.penalties(grid)?);
        let fits = LocalRidge::new(self.design.view(), &grid.kernels, &penalties)?
            .held_out(&validation, control)?;
        let corrections = fits.outer_iter().map(|fits| fits.dot(&aview1(&grid.weights)));
        validation.rows().map(|(row, _)| row).zip(corrections).try_vec()
    }

    pub(in crate::stack) fn design(&self) -> ArrayView2<'_, f64> {
        self.design.view()
    }

    pub(super) fn check(&self, axes: usize, prediction_axes: usize, design: usize) -> Result<()> {
        let (points, count) = (self.points.view(), self.residuals.len());
        points.check()?;
        require_size("inputs of the local rows", axes, points.input_width())?;
        require_size("predictions of the local rows", prediction_axes, points.predictions.ncols())?;
        require_size("columns of the local design", design, self.design.ncols())?;
        require_size("local rows", count, points.len())?;
        require_size("rows of the local design", count, self.design.nrows())?;
        relative_weights(Some(&self.weights), count)?;
        require_moderate(
            self.design.iter().chain(&self.residuals).chain([&self.unit]),
            "the local rows",
        )
    }
}
