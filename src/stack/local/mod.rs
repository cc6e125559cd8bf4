//! The local fits: a correction to the global stack that varies from place to place.
//!
//! A kernel-weighted [`ridge`] regression of the global stack's residuals gives a *plane* at each
//! of a few anchors, and a query interpolates those planes. The correction is the plane's value at
//! the query's [`features`], and fades to 0 outside the training rows' ranges.

pub(super) mod features;
pub(super) mod fit;
pub(super) mod ridge;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::features::{FeatureMap, LocalFeatures};
use self::ridge::LocalRidge;
use super::numbers::{add_scaled, flat, inner};
use super::process::covariance::squared_distances;
use crate::Candidate;
use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::simd::Level;
use crate::runtime::stored;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Local {
    pub(super) features: FeatureMap,
    pub(super) grid: Grid,
    pub(super) solutions: Solutions,
}

/// The local fits that are averaged: every kernel with every penalty.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grid {
    #[serde(with = "stored::list")]
    pub(super) kernels: Vec<Candidate>,
    /// In units of one row of average weight.
    #[serde(with = "stored::floats")]
    pub(super) penalties: Vec<f64>,
    /// Kernel by kernel. What they leave short of 1 goes to the global stack alone.
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
}

impl Grid {
    /// Adds the weighted sum of each fit's plane to `out`.
    fn average(&self, planes: &[f64], out: &mut [f64]) {
        for (plane, &weight) in planes.chunks_exact(out.len()).zip(&self.weights) {
            add_scaled(out, weight, plane);
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Solutions {
    AtAnchors(Anchors),
    /// Format 1 solves the regressions at each query.
    AtQuery(LocalRidge),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Anchors {
    /// Coordinates by anchors. Format 2 has further columns of zeros.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    /// For each anchor, one or more planes: the slopes, and then the intercept.
    #[serde(with = "stored::matrix")]
    planes: Array2<f64>,
    /// Added to a squared distance, so that no anchor has all the weight.
    core: f64,
}

/// The correction for one query.
#[derive(Default)]
pub(super) struct Correction {
    pub(super) plane: Vec<f64>,
    anchor_weights: Vec<f64>,
}

impl Anchors {
    /// The planes' mean under the weights `(squared distance + core)^-2` (Shepard, 1968), times
    /// the query's `support`.
    fn interpolate(&self, level: Level, point: &[f64], support: f64, out: &mut Correction) {
        let Correction { plane, anchor_weights: weights } = out;
        weights.resize(self.planes.nrows(), 0.0);
        squared_distances(level, flat(&self.points), self.points.ncols(), point, weights);
        weights.iter_mut().for_each(|weight| *weight = (*weight + self.core).powi(-2));
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        plane.clear();
        plane.resize(self.planes.ncols(), 0.0);
        for (weight, anchor) in weights.iter().zip(flat(&self.planes).chunks_exact(plane.len())) {
            add_scaled(plane, support * (weight / total), anchor);
        }
    }
}

/// A plane's value at a row of the design.
fn plane_at(plane: &[f64], design: &[f64]) -> f64 {
    inner(plane, design) + plane[design.len()]
}

impl Local {
    /// Returns the correction's value at `at`.
    pub(super) fn correct(
        &self,
        level: Level,
        at: &LocalFeatures,
        out: &mut Correction,
    ) -> Result<f64> {
        match &self.solutions {
            Solutions::AtAnchors(anchors) => {
                let support = self.features.support(&at.point, &at.design);
                anchors.interpolate(level, &at.point, support, out)
            }
            Solutions::AtQuery(ridge) => out.plane = ridge.plane(&self.grid, at)?,
        }
        Ok(plane_at(&out.plane, &at.design))
    }

    pub(super) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        let Self { features, grid: Grid { kernels, penalties, weights }, solutions } = self;
        features.check(axes, terms)?;
        require_some("the list of local fits", weights.len())?;
        require_size("local fits", kernels.len().saturating_mul(penalties.len()), weights.len())?;
        let (design, prediction_axes) = (features.design_width(), features.prediction_axes.nrows());
        match solutions {
            Solutions::AtAnchors(Anchors { points, planes, .. }) => {
                require_size("coordinates of the anchors", axes + prediction_axes, points.nrows())?;
                require_size("slopes of the anchors", design + 1, planes.ncols())?;
                let count = planes.nrows();
                require(count <= points.ncols(), "the planes", "one an anchor", count as f64)
            }
            Solutions::AtQuery(ridge) => ridge.check(axes, prediction_axes, design),
        }
    }
}
