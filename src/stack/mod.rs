//! Local stacking: the most accurate way that this crate has to combine models.
//!
//! The *learners* are the base models and a Gaussian [`process`] on the inputs, in a learned
//! [`metric`]. A [`gate`] adds a mixture of the models that changes from row to row. A [`global`]
//! stack weighs them all for the chosen loss (Wolpert, 1992; Breiman, 1996), and [`local`]
//! regressions correct it from place to place. [`fit`] scores each part on rows that it did not
//! learn from, so a part that a table cannot support gets no weight.

mod explain;
mod fit;
mod gate;
mod global;
mod learners;
mod linear;
mod link;
mod local;
mod metric;
mod noise;
mod numbers;
mod out_of_fold;
mod predict;
mod process;
mod spacing;
mod splits;
#[cfg(test)]
mod tests;
mod units;
// Only a pickle can hold a stack of format 1.
#[cfg_attr(not(feature = "python"), allow(dead_code))]
pub(crate) mod v1;
mod validation;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::gate::Gate;
use self::global::Global;
use self::learners::Learners;
use self::linear::LinearStack;
use self::local::Local;
use crate::Candidate;
use crate::data::sample::HeldOut;
use crate::runtime::error::{Result, require_size};
use crate::tune::grid::Surface;

/// A fitted local stack, for one output or for classes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    learners: Learners,
    /// Its mixture follows the other learners.
    #[serde(default)]
    gate: Option<Gate>,
    global: Global,
    local: Local,
    linear: LinearStack,
}

/// The cross-validation of a fit.
pub(crate) struct Tuning {
    /// The whole stack's out-of-fold predictions.
    pub(crate) held_out: HeldOut,
    /// The held-out score of each local kernel, at its best penalty, and the best kernel.
    pub(crate) surface: Surface,
    pub(crate) best: Candidate,
    /// The score of `held_out`.
    pub(crate) score: f64,
}

/// Each model's prediction times its weight, plus the other terms, is the stack's prediction.
pub(crate) struct Terms {
    /// Queries by models.
    pub(crate) model_weights: Array2<f64>,
    /// For each query, the weight of the Gaussian process and the neighbours' vote together.
    pub(crate) process_weights: Vec<f64>,
    /// Each is queries by outputs.
    pub(crate) others: Vec<(&'static str, Array2<f64>)>,
}

/// Those of the first `count` learners that a `global` stack or its `gate` reads, rising.
fn weighted_models(global: &Global, gate: Option<&Gate>, count: usize) -> Vec<usize> {
    let is_gated = |model: &usize| gate.is_some_and(|gate| gate.features.models.contains(model));
    (0..count).filter(|model| global.has_learner(*model) || is_gated(model)).collect()
}

impl Stack {
    /// What these weights of the terms give each base model and each output of the process. The
    /// gate's weight is passed on by its shares `at` a row, or else by their means.
    fn learner_weights(&self, of_terms: &[f64], at: Option<&gate::Gating>) -> Vec<f64> {
        let count = self.learners.count() + self.gate.iter().len();
        let mut weights = self.global.learner_weights(of_terms, count);
        self.gate.iter().for_each(|gate| gate.pass_weight(&mut weights, at));
        weights
    }

    /// The base models that have any weight, rising. There is at least one.
    pub(crate) fn weighted_models(&self) -> Vec<usize> {
        let models = weighted_models(&self.global, self.gate.as_ref(), self.learners.models());
        if models.is_empty() { numbers::largest(&self.linear.weights, 1) } else { models }
    }

    /// Each base model's weight, whatever its units. The linear stack breaks ties.
    pub(crate) fn model_shares(&self) -> Vec<f64> {
        let weights = self.learner_weights(&self.global.weights, None);
        weights.iter().zip(&self.linear.weights).map(|(own, linear)| own + 1e-6 * linear).collect()
    }

    /// The same stack for rows that hold only the rising `models`, which include the weighted ones.
    pub(crate) fn keep_models(&mut self, models: &[usize]) {
        let dropped = self.learners.models() - models.len();
        let number = |learner| models.binary_search(&learner).unwrap_or_else(|_| learner - dropped);
        self.global.renumber(number);
        for learner in self.gate.iter_mut().flat_map(|gate| &mut gate.features.models) {
            *learner = number(*learner);
        }
        self.learners.units = models.iter().map(|&model| self.learners.units[model]).collect();
        self.linear.weights = models.iter().map(|&model| self.linear.weights[model]).collect();
    }

    /// The weight of each base model in the global stack, and then the Gaussian process's.
    pub(crate) fn member_weights(&self) -> Vec<f64> {
        let mut weights = self.learner_weights(&self.global.weights, None);
        let process = weights.drain(self.learners.models()..).fold(0.0, |sum, weight| sum + weight);
        self.learners.to_model_units(&mut weights);
        weights.push(process);
        weights
    }

    /// The weights of the best linear stack of the base models alone.
    pub(crate) fn global_weights(&self) -> Vec<f64> {
        let mut weights = self.linear.weights.clone();
        self.learners.to_model_units(&mut weights);
        weights
    }

    /// That stack's constant; 0 among classes.
    pub(crate) fn intercept(&self) -> f64 {
        self.learners.intercept(self.linear.offset, &self.linear.weights)
    }

    /// How far one standard deviation of each input moves a row. Their squares add up to 1.
    pub(crate) fn column_weights(&self) -> Vec<f64> {
        let (metric, mut weights) = (&self.learners.metric, vec![0.0; self.learners.inputs]);
        let norm = metric.step_lengths().fold(f64::MIN_POSITIVE, f64::hypot);
        for (&column, length) in metric.axes.columns.iter().zip(metric.step_lengths()) {
            weights[column] = length / norm;
        }
        weights
    }

    /// One row of alpha, beta, penalty and weight for each local fit that is averaged.
    pub(crate) fn candidates(&self) -> Array2<f64> {
        let grid = &self.local.grid;
        Array2::from_shape_fn((grid.weights.len(), 4), |(fit, column)| {
            let Candidate { alpha, beta } = grid.kernels[fit / grid.penalties.len()];
            [alpha, beta, grid.penalties[fit % grid.penalties.len()], grid.weights[fit]][column]
        })
    }

    /// Radial kernels on Euclidean distances between [`Stack::place`]s, with weights that add to 1.
    pub(crate) fn kernels(&self) -> Vec<(Candidate, f64)> {
        let grid = &self.local.grid;
        let total: f64 = grid.weights.iter().sum();
        if !total.is_normal() {
            return vec![(grid.kernels[0], 1.0)];
        }
        let by_kernel = grid.weights.chunks(grid.penalties.len());
        let shares = by_kernel.map(|weights| weights.iter().sum::<f64>() / total);
        grid.kernels.iter().copied().zip(shares).filter(|(_, share)| *share > 0.0).collect()
    }

    /// Refuses a stored stack that does not fit so many inputs, columns of predictions and classes.
    pub(crate) fn check(
        &self,
        inputs: usize,
        columns: usize,
        classes: Option<usize>,
    ) -> Result<()> {
        let learners = &self.learners;
        learners.check(inputs, columns, classes)?;
        self.gate.iter().try_for_each(|gate| gate.check(inputs, learners.models()))?;
        self.global.check(learners.count() + self.gate.iter().len(), learners.link.outputs())?;
        require_size("weights of the linear stack", learners.models(), self.linear.weights.len())?;
        self.local.check(learners.metric.width(), self.global.terms.len())
    }
}
