//! A row's features for the local regressions: its *point*, between which the kernel measures
//! distances, and its *design*, the regressors.
//!
//! Both are linear in the row's coordinates in the metric and in the terms of the global stack.

use ndarray::{Array2, ArrayView1};
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec, zero_matrix};
use crate::runtime::stored;
use crate::stack::global::Global;
use crate::stack::numbers::{
    Fade, bulk, excess, inner, largest, mean, require_learned, softmax, variance,
};

/// The most terms and inputs in the design, and the scale of those inputs against the terms.
const LOCAL_TERMS: usize = 6;
const LOCAL_INPUTS: usize = 6;
const INPUT_SCALE: f64 = 2.0;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct FeatureMap {
    /// Multiplies the coordinates in the metric, which come first in the point.
    pub(in crate::stack) distance_scale: f64,
    /// The point's other coordinates, by terms.
    #[serde(with = "stored::matrix")]
    pub(in crate::stack) prediction_axes: Array2<f64>,
    /// The design's first columns, by terms. The last one is the global stack itself.
    #[serde(with = "stored::matrix")]
    pub(in crate::stack) directions: Array2<f64>,
    /// The coordinates of the point that follow them in the design, and their factor.
    #[serde(with = "stored::list")]
    pub(in crate::stack) axes: Vec<usize>,
    pub(in crate::stack) input_scale: f64,
    /// The least and the greatest training value of each number in the point and then the design.
    /// Where there are none, the correction never fades.
    #[serde(default, with = "stored::floats")]
    pub(in crate::stack) ranges: Vec<f64>,
    pub(in crate::stack) fade: Fade,
}

#[derive(Default)]
pub(in crate::stack) struct LocalFeatures {
    pub(in crate::stack) point: Vec<f64>,
    pub(in crate::stack) design: Vec<f64>,
}

/// The one number of a row that is corrected: its value, or the log odds of its leading class.
#[derive(Default)]
pub(in crate::stack) struct Margin {
    /// The output whose score the correction is added to.
    pub(in crate::stack) output: usize,
    /// The margin's derivative in each term's weight.
    pub(in crate::stack) gradient: Vec<f64>,
    /// The other classes' probabilities, given that it is one of them.
    others: Vec<f64>,
}

impl Margin {
    pub(in crate::stack) fn set(&mut self, terms: &[f64], scores: &[f64]) -> Result<()> {
        // With two classes either one's log odds will do, and a fixed one is continuous.
        let leader = (1..scores.len())
            .fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
        self.output = if scores.len() == 2 { 1 } else { leader };
        self.others.refill(scores.iter().copied())?;
        self.others[self.output] = f64::MIN;
        softmax(&mut self.others);
        self.others[self.output] = 0.0;
        let terms = terms.chunks_exact(scores.len());
        self.gradient.refill(terms.map(|term| term[self.output] - inner(term, &self.others)))
    }
}

impl FeatureMap {
    /// Gives both parts of the point unit variance on the training rows, whose coordinates and
    /// margins' gradients these are. The design has each main term's residual from the stack, scaled
    /// by `1 / sqrt(its variance + noise)` so that one within the noise is shrunk the more.
    pub(super) fn fit(
        global: &Global,
        coordinates: &Array2<f64>,
        gradients: &Array2<f64>,
        noise: f64,
    ) -> Result<Self> {
        let variances =
            coordinates.columns().into_iter().map(|axis| variance(bulk(axis))).try_vec()?;
        let weights = ArrayView1::from(&global.weights);
        let stacked = gradients.outer_iter().map(|gradient| gradient.dot(&weights)).try_vec()?;
        let power = inner(&stacked, &stacked).max(1e-12);
        let unit = (variance(bulk(ArrayView1::from(&stacked))) + noise).sqrt().recip();

        let mut terms = largest(&global.weights, global.weights.len())?;
        let weighted = global.weighted_terms()?;
        terms.retain(|&term| weighted[term]);
        terms.truncate(LOCAL_TERMS);
        let mut directions = zero_matrix(terms.len() + 1, weights.len())?;
        for (mut direction, &term) in directions.outer_iter_mut().zip(&terms) {
            let pairs = || gradients.column(term).into_iter().zip(&stacked);
            let slope = pairs().map(|(value, stacked)| value * stacked).sum::<f64>() / power;
            let size = mean(pairs().map(|(value, stacked)| (value - slope * stacked).powi(2)));
            direction.scaled_add(-slope, &weights);
            direction[term] += 1.0;
            direction /= (size + noise).sqrt();
        }
        directions.row_mut(terms.len()).scaled_add(unit, &weights);
        let mut prediction_axes = zero_matrix(1, weights.len())?;
        prediction_axes.row_mut(0).scaled_add(unit, &weights);
        let total: f64 = variances.iter().sum();
        Ok(Self {
            distance_scale: if total > 1e-20 { total.sqrt().recip() } else { 0.0 },
            prediction_axes,
            directions,
            axes: largest(&variances, LOCAL_INPUTS)?,
            input_scale: INPUT_SCALE,
            ranges: Vec::new(),
            fade: Fade::FITTED,
        })
    }

    /// Records the ranges of the bulk of the training rows' `points` and `design`.
    pub(super) fn set_ranges(&mut self, points: &Array2<f64>, design: &Array2<f64>) -> Result<()> {
        let range = |column| {
            bulk(column).fold([f64::MAX, f64::MIN], |[low, high], x| [low.min(x), high.max(x)])
        };
        self.ranges.refill(points.columns().into_iter().chain(design.columns()).flat_map(range))
    }

    /// 1 within the training rows' ranges, and towards 0 outside them.
    pub(super) fn support<'a>(&self, features: impl IntoIterator<Item = &'a f64>) -> f64 {
        let ranges = features.into_iter().zip(self.ranges.chunks_exact(2));
        self.fade.at(ranges.map(|(&value, range)| excess(value, range[0], range[1]).powi(2)).sum())
    }

    pub(in crate::stack) fn design_width(&self) -> usize {
        self.directions.nrows() + self.axes.len()
    }

    pub(in crate::stack) fn apply(
        &self,
        coordinates: &[f64],
        gradient: &[f64],
        out: &mut LocalFeatures,
    ) -> Result<()> {
        let along = |direction: ArrayView1<f64>| {
            direction.iter().zip(gradient).map(|(a, b)| a * b).sum::<f64>()
        };
        let scaled = coordinates.iter().map(|value| value * self.distance_scale);
        out.point.refill(scaled.chain(self.prediction_axes.outer_iter().map(along)))?;
        let inputs = self.axes.iter().map(|&axis| self.input_scale * out.point[axis]);
        out.design.refill(self.directions.outer_iter().map(along).chain(inputs))
    }

    pub(in crate::stack) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        for part in [&self.prediction_axes, &self.directions] {
            require_size("terms of the local fit", terms, part.ncols())?;
            require(
                (1..=terms + 1).contains(&part.nrows()),
                "the local fit's directions",
                "at most one for each term and the stack",
                part.nrows() as f64,
            )?;
            require_learned(part, "the local fit's directions")?;
        }
        let known = self.axes.len() <= axes && self.axes.iter().all(|&axis| axis < axes);
        require(known, "the local fit's inputs", "among the metric's", self.axes.len() as f64)?;
        self.fade.check()?;
        let scales = [&self.distance_scale, &self.input_scale];
        require_learned(self.ranges.iter().chain(scales), "the local fit's scales")
    }
}
