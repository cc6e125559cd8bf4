//! The coordinates of the local fit: a row's place, for the kernel, and its design, for the ridge.
//!
//! Both are linear in the row's place in the metric and in its *line*: what each term of the
//! global stack contributes, for a unit weight, to the one number that is corrected.

use ndarray::{Array2, ArrayView1};
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec, zero_matrix};
use crate::runtime::stored;
use crate::stack::global::Global;
use crate::stack::metric::Metric;
use crate::stack::numbers::{inner, largest, mean, require_learned, softmax, variance};

/// The terms and the inputs in the design, and the scale of those inputs against the terms.
const LOCAL_TERMS: usize = 6;
const LOCAL_INPUTS: usize = 6;
const INPUT_SCALE: f64 = 2.0;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct Frame {
    /// Multiplies a place in the metric.
    pub(in crate::stack) zoom: f64,
    /// Coordinates by terms: the place among predictions.
    #[serde(with = "stored::matrix")]
    pub(in crate::stack) guesses: Array2<f64>,
    /// Columns of the design by terms. The last one is the global stack itself.
    #[serde(with = "stored::matrix")]
    pub(in crate::stack) directions: Array2<f64>,
    /// The axes of the metric that follow them in the design, and their factor.
    #[serde(with = "stored::list")]
    pub(in crate::stack) axes: Vec<usize>,
    pub(in crate::stack) input_scale: f64,
}

/// One row in a frame.
#[derive(Default)]
pub(in crate::stack) struct Site {
    /// Among the inputs, and then among the predictions.
    pub(in crate::stack) place: Vec<f64>,
    pub(in crate::stack) design: Vec<f64>,
}

/// The one number that is corrected, for one row.
#[derive(Default)]
pub(in crate::stack) struct Line {
    /// The output whose score it is added to.
    pub(in crate::stack) output: usize,
    /// Its derivative in each term's weight.
    pub(in crate::stack) terms: Vec<f64>,
    rivals: Vec<f64>,
}

impl Line {
    pub(in crate::stack) fn draw(&mut self, features: &[f64], scores: &[f64]) -> Result<()> {
        // With two classes either one's log odds will do, and a fixed one is continuous.
        let leader = (1..scores.len())
            .fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
        self.output = if scores.len() == 2 { 1 } else { leader };
        self.rivals.refill(scores.iter().copied())?;
        self.rivals[self.output] = f64::MIN;
        softmax(&mut self.rivals);
        self.rivals[self.output] = 0.0;
        let leads = features.chunks_exact(scores.len());
        self.terms.refill(leads.map(|feature| feature[self.output] - inner(feature, &self.rivals)))
    }
}

impl Frame {
    /// Gives both places unit variance. `places` and `lines` hold some rows; `noise` is the
    /// variance below which a term's departure from the stack is not worth fitting.
    pub(super) fn new(
        metric: &Metric,
        global: &Global,
        places: &Array2<f64>,
        lines: &Array2<f64>,
        noise: f64,
    ) -> Result<Self> {
        let variances =
            places.columns().into_iter().map(|axis| variance(axis.iter().copied())).try_vec()?;
        let stack = ArrayView1::from(&global.weights);
        let stacked = lines.outer_iter().map(|line| line.dot(&stack)).try_vec()?;
        let power = inner(&stacked, &stacked).max(1e-12);
        let unit = (variance(stacked.iter().copied()) + noise).sqrt().recip();

        let terms = largest(&global.weights, LOCAL_TERMS)?;
        let mut directions = zero_matrix(terms.len() + 1, stack.len())?;
        for (mut direction, &term) in directions.outer_iter_mut().zip(&terms) {
            let pairs = || lines.column(term).into_iter().zip(&stacked);
            let along = pairs().map(|(value, stacked)| value * stacked).sum::<f64>() / power;
            let size = mean(pairs().map(|(value, stacked)| (value - along * stacked).powi(2)));
            direction.scaled_add(-along, &stack);
            direction[term] += 1.0;
            direction /= (size + noise).sqrt();
        }
        directions.row_mut(terms.len()).scaled_add(unit, &stack);
        let mut guesses = zero_matrix(1, stack.len())?;
        guesses.row_mut(0).scaled_add(unit, &stack);
        let total: f64 = variances.iter().sum();
        debug_assert_eq!(variances.len(), metric.width());
        Ok(Self {
            zoom: if total > 1e-20 { total.sqrt().recip() } else { 0.0 },
            guesses,
            directions,
            axes: largest(&variances, LOCAL_INPUTS)?,
            input_scale: INPUT_SCALE,
        })
    }

    pub(in crate::stack) fn design_width(&self) -> usize {
        self.directions.nrows() + self.axes.len()
    }

    pub(in crate::stack) fn locate(
        &self,
        place: &[f64],
        line: &[f64],
        site: &mut Site,
    ) -> Result<()> {
        let along = |direction: ArrayView1<f64>| {
            direction.iter().zip(line).map(|(a, b)| a * b).sum::<f64>()
        };
        site.place.refill(
            place.iter().map(|value| value * self.zoom).chain(self.guesses.outer_iter().map(along)),
        )?;
        let inputs = self.axes.iter().map(|&axis| self.input_scale * site.place[axis]);
        site.design.refill(self.directions.outer_iter().map(along).chain(inputs))
    }

    pub(in crate::stack) fn check(&self, axes: usize, terms: usize) -> Result<()> {
        for part in [&self.guesses, &self.directions] {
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
        require_learned(&[self.zoom, self.input_scale], "the local fit's scales")
    }
}
