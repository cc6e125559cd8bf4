//! The local part: a correction to the global stack that varies from place to place.
//!
//! Around a point, a kernel-weighted ridge regression (local regression; Cleveland and Devlin, 1988)
//! fits the global stack's residuals from its terms and a few inputs. It is solved once at each of a
//! few *anchors*, and a query interpolates their solutions; or it is solved at the query, from stored
//! rows. Among classes it corrects one number: the log odds of the leading class. Outside the
//! training rows' ranges the correction fades to 0.

pub(super) mod features;
pub(super) mod fit;
mod ridge;
pub(super) mod rows;

use ndarray::Array2;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use self::features::{FeatureMap, LocalFeatures};
use self::rows::Rows;
use super::numbers::{add_scaled, flat, inner, require_learned, require_tuning, with_columns};
use super::process::covariance::{PADDING, squared_distances};
use crate::Candidate;
use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::runtime::memory::{Grow, TryVec, copied_matrix, zero_matrix};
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Solutions {
    AtAnchors(Anchors),
    AtQuery(Rows),
}

/// Keeps an anchor from having all the weight close to it.
const CORE: f64 = 0.05;

#[derive(Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Anchors {
    /// Coordinates by anchors, padded with zeros in memory, and not in a file.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    /// For each anchor, one or more planes: the slopes, and the value where the design is 0.
    #[serde(with = "stored::matrix")]
    planes: Array2<f64>,
    /// [`CORE`], as it was at the fit.
    core: f64,
}

impl Serialize for Anchors {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let cut = with_columns(&self.points, self.planes.nrows()).and_then(|points| {
            Ok(Self { points, planes: copied_matrix(self.planes.view())?, core: self.core })
        });
        Self::serialize(
            &cut.map_err(|cause| ser::Error::custom(stored::remember(cause)))?,
            serializer,
        )
    }
}

impl<'de> Deserialize<'de> for Anchors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let Self { points, planes, core } = Self::deserialize(deserializer)?;
        let padded =
            with_columns(&points, points.ncols().min(planes.nrows()).next_multiple_of(PADDING));
        let points = padded.map_err(|cause| de::Error::custom(stored::remember(cause)))?;
        Ok(Self { points, planes, core })
    }
}

impl Anchors {
    /// Solves every local fit of `grid` at the rows `at` of `rows`.
    fn solve(rows: &Rows, at: &[usize], grid: &Grid, control: &crate::Control) -> Result<Self> {
        let (selected, centers) = rows.select(at)?;
        let mut planes = rows.solve(grid, selected.view(), centers.view(), control)?;
        for (mut planes, center) in planes.outer_iter_mut().zip(centers.outer_iter()) {
            for mut plane in planes.exact_chunks_mut(center.len() + 1) {
                plane[center.len()] -=
                    plane.iter().zip(center).map(|(slope, at)| slope * at).sum::<f64>();
            }
        }
        let coordinates = selected
            .inputs
            .iter()
            .flat_map(|inputs| inputs.columns())
            .chain(selected.predictions.columns());
        let coordinates = coordinates.try_vec()?;
        let mut points = zero_matrix(coordinates.len(), at.len().next_multiple_of(PADDING))?;
        for (mut line, coordinate) in points.outer_iter_mut().zip(coordinates) {
            line.iter_mut().zip(coordinate).for_each(|(out, value)| *out = *value);
        }
        Ok(Self { points, planes, core: CORE })
    }

    /// Keeps the weighted sum of each anchor's planes.
    fn averaged(self, weights: &[f64]) -> Result<Self> {
        let mut planes = zero_matrix(self.planes.nrows(), self.planes.ncols() / weights.len())?;
        for (mut sum, all) in planes.outer_iter_mut().zip(self.planes.outer_iter()) {
            all.exact_chunks(sum.len())
                .into_iter()
                .zip(weights)
                .for_each(|(plane, &weight)| sum.scaled_add(weight, &plane));
        }
        Ok(Self { planes, ..self })
    }

    /// Fills `out` with the anchors' planes, weighted by the inverse fourth power of distance
    /// (Shepard, 1968).
    fn interpolate(
        &self,
        level: Level,
        point: &[f64],
        shares: &mut Vec<f64>,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let [points, planes] = [&self.points, &self.planes].map(flat);
        shares.try_resize(self.points.ncols())?;
        squared_distances(level, points, self.points.ncols(), point, shares);
        shares.truncate(self.planes.nrows());
        shares.iter_mut().for_each(|share| *share = (*share + self.core).powi(-2));
        let total = shares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        out.refill(std::iter::repeat_n(0.0, self.planes.ncols()))?;
        for (share, plane) in shares.iter().zip(planes.chunks_exact(self.planes.ncols())) {
            add_scaled(out, share / total, plane);
        }
        Ok(())
    }
}

/// A plane's value at a row of the design.
fn plane_at(plane: &[f64], design: &[f64]) -> f64 {
    inner(plane, design) + plane[design.len()]
}

/// The correction for one query.
#[derive(Default)]
pub(super) struct Correction {
    /// Its slopes in the design, and its value where that is 0.
    pub(super) plane: Vec<f64>,
    shares: Vec<f64>,
}

impl Local {
    /// Returns the correction's value at `at`.
    pub(super) fn correct(
        &self,
        level: Level,
        at: &LocalFeatures,
        out: &mut Correction,
    ) -> Result<f64> {
        let Correction { plane, shares } = out;
        match &self.solutions {
            Solutions::AtAnchors(anchors) => {
                anchors.interpolate(level, &at.point, shares, plane)?;
                let support = self.features.support(at.point.iter().chain(&at.design));
                plane.iter_mut().for_each(|coefficient| *coefficient *= support);
                Ok(plane_at(plane, &at.design))
            }
            Solutions::AtQuery(rows) => rows.correction(&self.grid, at, plane),
        }
    }

    pub(super) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        /// Far above any that a fit makes.
        const MAX_FITS: usize = 1000;
        self.features.check(axes, terms)?;
        let Grid { kernels, penalties, weights } = &self.grid;
        kernels.iter().try_for_each(|kernel| kernel.check())?;
        penalties.iter().try_for_each(|&penalty| require_positive("a penalty", penalty))?;
        require(
            (1..=MAX_FITS).contains(&weights.len()),
            "the number of local fits",
            "from 1 to 1,000",
            weights.len() as f64,
        )?;
        require_size(
            "weights of the local fits",
            kernels.len().saturating_mul(penalties.len()),
            weights.len(),
        )?;
        weights.iter().try_for_each(|&weight| {
            require((0.0..=1.0).contains(&weight), "a local fit's weight", "from 0 to 1", weight)
        })?;
        let (design, prediction_axes) =
            (self.features.design_width(), self.features.prediction_axes.nrows());
        match &self.solutions {
            Solutions::AtAnchors(Anchors { points, planes, core }) => {
                require_tuning(&[*core], "the anchors' core")?;
                require_size("coordinates of the anchors", axes + prediction_axes, points.nrows())?;
                require_size("slopes of the anchors", design + 1, planes.ncols())?;
                require_size("anchors", planes.nrows().next_multiple_of(PADDING), points.ncols())?;
                require_learned(points.iter().chain(planes), "the anchors")
            }
            Solutions::AtQuery(rows) => rows.check(axes, prediction_axes, design),
        }
    }
}
