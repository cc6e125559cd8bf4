//! The local part: a correction to the global stack that varies from place to place.
//!
//! Around a point, a kernel-weighted ridge regression fits the global stack's residuals from the
//! members' departures and a few inputs. It is solved once at each of a few *anchors*, and a query
//! blends the anchors' solutions; or it is solved at the query, from stored rows. Among classes it
//! corrects one number: the log odds of the leading class.

pub(super) mod frame;
mod ridge;
pub(super) mod rows;
pub(super) mod tune;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::frame::{Frame, Site};

use self::rows::Rows;
use super::expert::covariance::{PADDING, squared_distances};
use super::numbers::{add_scaled, flat, inner, require_learned};
use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::runtime::memory::{Grow, TryVec, zero_matrix};
use crate::runtime::simd::Level;
use crate::runtime::stored;
use crate::voters::ballot::Candidate;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Local {
    pub(super) frame: Frame,
    pub(super) mix: Mix,
    pub(super) solutions: Solutions,
}

/// The local fits that are averaged: every kernel with every penalty.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mix {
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Anchors {
    /// Coordinates by anchors, padded with zeros.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    /// For each anchor, one or more runs of the slopes and the value where the design is 0.
    #[serde(with = "stored::matrix")]
    planes: Array2<f64>,
}

impl Anchors {
    /// Solves every local fit of `mix` at the rows `at` of `rows`.
    fn solve(rows: &Rows, at: &[usize], mix: &Mix, control: &crate::Control) -> Result<Self> {
        let (places, centers) = rows.select(at)?;
        let mut planes = rows.solve(mix, places.view(), centers.view(), control)?;
        for (mut planes, center) in planes.outer_iter_mut().zip(centers.outer_iter()) {
            for mut plane in planes.exact_chunks_mut(center.len() + 1) {
                plane[center.len()] -=
                    plane.iter().zip(center).map(|(slope, at)| slope * at).sum::<f64>();
            }
        }
        let coordinates = places
            .inputs
            .iter()
            .flat_map(|inputs| inputs.columns())
            .chain(places.predictions.columns());
        let coordinates = coordinates.try_vec()?;
        let mut points = zero_matrix(coordinates.len(), at.len().next_multiple_of(PADDING))?;
        for (mut line, coordinate) in points.outer_iter_mut().zip(coordinates) {
            line.iter_mut().zip(coordinate).for_each(|(out, value)| *out = *value);
        }
        Ok(Self { points, planes })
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

    /// Fills `out` with the anchors' planes, weighted by the inverse fourth power of distance.
    fn blend(
        &self,
        level: Level,
        place: &[f64],
        shares: &mut Vec<f64>,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        /// Keeps an anchor from ruling its own close surroundings alone.
        const CORE: f64 = 0.05;
        let [points, planes] = [&self.points, &self.planes].map(flat);
        shares.try_resize(self.points.ncols())?;
        squared_distances(level, points, self.points.ncols(), place, shares);
        shares.truncate(self.planes.nrows());
        shares.iter_mut().for_each(|share| *share = (*share + CORE).powi(-2));
        let total = shares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        out.refill(std::iter::repeat_n(0.0, self.planes.ncols()))?;
        for (share, plane) in shares.iter().zip(planes.chunks_exact(self.planes.ncols())) {
            add_scaled(out, share / total, plane);
        }
        Ok(())
    }
}

/// A plane's value at a row of the design.
fn value(plane: &[f64], design: &[f64]) -> f64 {
    inner(plane, design) + plane[design.len()]
}

impl Local {
    /// The correction at `site`. `plane` receives its slopes in the design, and one more number.
    pub(super) fn correction(
        &self,
        level: Level,
        site: &Site,
        scratch: &mut Vec<f64>,
        plane: &mut Vec<f64>,
    ) -> Result<f64> {
        match &self.solutions {
            Solutions::AtAnchors(anchors) => {
                anchors.blend(level, &site.place, scratch, plane)?;
                Ok(value(plane, &site.design))
            }
            Solutions::AtQuery(rows) => rows.correction(&self.mix, site, plane),
        }
    }

    pub(super) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        /// Far above any that a fit makes.
        const MAX_FITS: usize = 1000;
        self.frame.check(axes, terms)?;
        let Mix { kernels, penalties, weights } = &self.mix;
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
        let (design, guesses) = (self.frame.design_width(), self.frame.guesses.nrows());
        match &self.solutions {
            Solutions::AtAnchors(Anchors { points, planes }) => {
                require_size("coordinates of the anchors", axes + guesses, points.nrows())?;
                require_size("slopes of the anchors", design + 1, planes.ncols())?;
                require_size("anchors", planes.nrows().next_multiple_of(PADDING), points.ncols())?;
                require_learned(points.iter().chain(planes), "the anchors")
            }
            Solutions::AtQuery(rows) => rows.check(axes, guesses, design),
        }
    }
}
