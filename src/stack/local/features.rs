//! A row's features for the local regressions: its *point*, between which the kernel measures
//! distances, and its *design*, the regressors.
//!
//! Both are linear in the row's coordinates in the metric and in the terms of the global stack.

use ndarray::{Array2, ArrayView1, Axis};
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::memory::Grow;
use crate::runtime::stored;
use crate::solve::softmax::softmax;
use crate::stack::global::Global;
use crate::stack::numbers::{Fade, excess, inliers, inner, largest, mean, range, variance};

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

/// The global stack at one row, and the one number of it that is corrected: its value, or the log
/// odds of its leading class.
#[derive(Default)]
pub(in crate::stack) struct Margin {
    /// Terms by outputs.
    pub(in crate::stack) terms: Vec<f64>,
    pub(in crate::stack) scores: Vec<f64>,
    /// The output whose score the correction is added to.
    pub(in crate::stack) output: usize,
    /// The margin's derivative in each term's weight.
    pub(in crate::stack) gradient: Vec<f64>,
    /// The other classes' probabilities, given that it is one of them.
    others: Vec<f64>,
}

impl Margin {
    pub(in crate::stack) fn set(&mut self, global: &Global, predictions: &[f64]) -> Result<()> {
        let Self { terms, scores, output, gradient, others } = self;
        terms.try_resize(global.width())?;
        scores.resize(global.offsets.len(), 0.0);
        global.evaluate_terms(predictions, terms);
        global.scores(terms, scores);
        let leader = (1..scores.len())
            .fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
        // With two classes either one's log odds will do, and a fixed one is continuous.
        *output = if scores.len() == 2 { 1 } else { leader };
        others.clone_from(scores);
        others[*output] = f64::MIN;
        softmax(others);
        others[*output] = 0.0;
        let terms = terms.chunks_exact(scores.len());
        gradient.refill(terms.map(|term| term[*output] - inner(term, others)))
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
    ) -> Self {
        let variances: Vec<f64> =
            coordinates.columns().into_iter().map(|axis| variance(inliers(axis))).collect();
        let weights = ArrayView1::from(&global.weights);
        let margins = gradients.dot(&weights);
        let unit = (variance(inliers(margins.view())) + noise).sqrt().recip();

        let mut terms = largest(&global.weights, usize::MAX);
        terms.retain(|&term| global.weights[term] != 0.0);
        terms.truncate(LOCAL_TERMS);
        let mut directions = Array2::zeros((terms.len() + 1, weights.len()));
        for (mut direction, &term) in directions.outer_iter_mut().zip(&terms) {
            let values = gradients.column(term);
            let slope = values.dot(&margins) / margins.dot(&margins).max(1e-12);
            let size = mean(values.iter().zip(&margins).map(|(x, m)| (x - slope * m).powi(2)));
            direction.scaled_add(-slope, &weights);
            direction[term] += 1.0;
            direction /= (size + noise).sqrt();
        }
        directions.row_mut(terms.len()).scaled_add(unit, &weights);
        let total: f64 = variances.iter().sum();
        Self {
            distance_scale: if total > 1e-20 { total.sqrt().recip() } else { 0.0 },
            prediction_axes: (unit * &weights).insert_axis(Axis(0)),
            directions,
            axes: largest(&variances, LOCAL_INPUTS),
            input_scale: INPUT_SCALE,
            ranges: Vec::new(),
            fade: Fade::FITTED,
        }
    }

    /// Records the ranges of the training rows' `points` and `design`, without their outliers.
    pub(super) fn set_ranges(&mut self, points: &Array2<f64>, design: &Array2<f64>) {
        let columns = points.columns().into_iter().chain(design.columns());
        self.ranges = columns.flat_map(|column| range(inliers(column))).collect();
    }

    /// 1 within the training rows' ranges, and towards 0 outside them.
    pub(super) fn support(&self, point: &[f64], design: &[f64]) -> f64 {
        let ranges = point.iter().chain(design).zip(self.ranges.as_chunks().0);
        self.fade.at(ranges.map(|(&value, &[low, high])| excess(value, low, high).powi(2)).sum())
    }

    pub(in crate::stack) fn design_width(&self) -> usize {
        self.directions.nrows() + self.axes.len()
    }

    pub(in crate::stack) fn apply(
        &self,
        inputs: &[f64],
        gradient: &[f64],
        out: &mut LocalFeatures,
    ) {
        let along = |direction: ArrayView1<f64>| {
            direction.iter().zip(gradient).map(|(a, b)| a * b).sum::<f64>()
        };
        out.point.clear();
        out.point.extend(inputs.iter().map(|value| value * self.distance_scale));
        out.point.extend(self.prediction_axes.outer_iter().map(along));
        out.design.clear();
        out.design.extend(self.directions.outer_iter().map(along));
        out.design.extend(self.axes.iter().map(|&axis| self.input_scale * out.point[axis]));
    }

    pub(in crate::stack) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        for part in [&self.prediction_axes, &self.directions] {
            require_size("terms of the local fit", terms, part.ncols())?;
            require_some("the list of local directions", part.nrows())?;
        }
        let known = self.axes.iter().all(|&axis| axis < axes);
        require(known, "the local fit's inputs", "among the metric's", self.axes.len() as f64)
    }
}
