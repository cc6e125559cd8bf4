//! The rows that a local fit learns from, in its frame.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, Axis, aview1};
use serde::{Deserialize, Serialize};

use super::Mix;
use super::frame::Site;
use super::ridge::LocalRidge;
use crate::data::features::{Features, Table};
use crate::data::weights::relative_weights;
use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, copied};
use crate::runtime::stored;
use crate::stack::numbers::{add_scaled, mean};
use crate::{Control, Distance, Folds, Targets, Validation, Voters};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct Rows {
    places: Table,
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
        places: Table,
        design: Array2<f64>,
        residuals: Vec<f64>,
        weights: &[f64],
        curvature: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let usual = mean(weights.iter().copied().filter(|&weight| weight > 0.0));
        let weights =
            weights.iter().enumerate().map(|(row, weight)| weight * curvature(row)).try_vec()?;
        let unit = usual / weights.iter().copied().fold(0.0, f64::max);
        let weights = relative_weights(Some(&weights), residuals.len())?;
        Ok(Self { places, design, residuals, weights, unit, voters: OnceLock::new() })
    }

    fn voters(&self) -> Result<&Voters> {
        if let Some(voters) = self.voters.get() {
            return Ok(voters);
        }
        let residuals = Targets::Values(copied(&self.residuals)?);
        let voters =
            Voters::new(self.places.view(), residuals, Some(&self.weights), Distance::Euclidean)?;
        Ok(self.voters.get_or_init(|| Arc::new(voters)))
    }

    /// The places and the design of some rows.
    pub(super) fn select(&self, rows: &[usize]) -> Result<(Table, Array2<f64>)> {
        let design = Features::predictions(self.design.view()).select(rows)?.predictions;
        Ok((self.places.view().select(rows)?, design))
    }

    fn penalties(&self, mix: &Mix) -> Result<Vec<f64>> {
        mix.penalties.iter().map(|penalty| penalty * self.unit).try_vec()
    }

    /// For each point and each fit of `mix`, the slopes and the value there.
    pub(super) fn solve(
        &self,
        mix: &Mix,
        places: Features,
        centers: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let penalties = self.penalties(mix)?;
        LocalRidge::new(self.design.view(), &mix.kernels, &penalties)?.solve(
            self.voters()?,
            places,
            centers,
            control,
        )
    }

    /// The averaged fits' value at `site`. `plane` receives their slopes, and that value.
    pub(super) fn correction(&self, mix: &Mix, site: &Site, plane: &mut Vec<f64>) -> Result<f64> {
        let (inputs, guesses) = site.place.split_at(self.places.view().input_width());
        let [inputs, predictions, design] =
            [inputs, guesses, &site.design].map(|row| aview1(row).insert_axis(Axis(0)));
        let place = Features { inputs: self.places.inputs.as_ref().map(|_| inputs), predictions };
        let (planes, _) =
            self.solve(mix, place, design, &Control::serial())?.into_raw_vec_and_offset();
        plane.refill(std::iter::repeat_n(0.0, site.design.len() + 1))?;
        for (fit, &weight) in planes.chunks_exact(plane.len()).zip(&mix.weights) {
            add_scaled(plane, weight, fit);
        }
        Ok(plane[site.design.len()])
    }

    /// At most `most` scored rows, each with its correction from the rows that may vote for it.
    pub(in crate::stack) fn held_out(
        &self,
        mix: &Mix,
        folds: &Folds,
        most: usize,
        control: &Control,
    ) -> Result<Vec<(usize, f64)>> {
        let (validation, penalties) =
            (Validation::new(self.voters()?, folds)?.sample(most)?, self.penalties(mix)?);
        let fits = LocalRidge::new(self.design.view(), &mix.kernels, &penalties)?
            .held_out(&validation, control)?;
        let corrections = fits.outer_iter().map(|fits| fits.dot(&aview1(&mix.weights)));
        validation.rows().map(|(row, _)| row).zip(corrections).try_vec()
    }

    pub(in crate::stack) fn design(&self) -> ArrayView2<'_, f64> {
        self.design.view()
    }

    pub(super) fn check(&self, axes: usize, guesses: usize, design: usize) -> Result<()> {
        let (places, count) = (self.places.view(), self.residuals.len());
        places.check()?;
        require_size("inputs of the local rows", axes, places.input_width())?;
        require_size("predictions of the local rows", guesses, places.predictions.ncols())?;
        require_size("columns of the local design", design, self.design.ncols())?;
        require_size("local rows", count, places.len())?;
        require_size("rows of the local design", count, self.design.nrows())?;
        relative_weights(Some(&self.weights), count)?;
        require_moderate(
            self.design.iter().chain(&self.residuals).chain([&self.unit]),
            "the local rows",
        )
    }
}
