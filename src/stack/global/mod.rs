//! The global stack: `scores = offsets + sum of weight times term`, the same at every query.
//!
//! It is built in up to three steps. [`selection`] finds a good mixture of a few learners, at a cost
//! linear in their number. [`newton`] frees the weights, under a prior that holds them to that
//! mixture. Where the loss has no useful slope, a [`pattern_search()`] then uses the loss itself.
//! Last, [`pruning`] drops the learners that hardly count.

mod newton;
mod pattern_search;
mod pruning;
mod selection;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

pub(super) use self::newton::{majorant, surrogate, symmetric};
pub(super) use self::pattern_search::pattern_search;
pub(super) use self::pruning::prune;
pub(super) use self::selection::select;
use super::numbers::{add_scaled, mean};
use super::out_of_fold::OutOfFold;
use crate::Loss;
use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::memory::{into_matrix, zeros};
use crate::runtime::stored;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Term {
    /// A learner's prediction.
    Value(usize),
    /// The logarithm of a learner's probabilities.
    Log(usize),
    /// The logarithm of the mixture's.
    LogMixture,
    /// The mean distance of the learners from their mixture, by which a quantile widens.
    Disagreement,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Component {
    pub(super) learner: usize,
    pub(super) share: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Global {
    /// The learners that take part, with their shares in the mixture.
    #[serde(with = "stored::list")]
    pub(super) mixture: Vec<Component>,
    #[serde(with = "stored::list")]
    pub(super) terms: Vec<Term>,
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) offsets: Vec<f64>,
    /// Added to a learner's probability before its logarithm: forests and neighbours give zeros.
    learner_floor: f64,
    /// The same for the mixture, whose zeros are stronger evidence.
    mixture_floor: f64,
}

impl Global {
    pub(super) fn new(
        mixture: Vec<Component>,
        terms: Vec<Term>,
        weights: Vec<f64>,
        offsets: Vec<f64>,
    ) -> Self {
        Self { mixture, terms, weights, offsets, learner_floor: 0.01, mixture_floor: 0.0005 }
    }

    /// Weighs the rising `learners` for a [`surrogate`] loss, with at most `max_models` base models.
    ///
    /// While there are too many, the lightest half of the excess is dropped (backward elimination).
    pub(super) fn fit(
        table: &OutOfFold,
        learners: &[usize],
        loss: Loss,
        max_models: usize,
    ) -> Result<Self> {
        let mut learners = learners.to_vec();
        loop {
            let mut global = Self::fit_among(table, &learners, loss)?;
            let mut models = global.models(table.models);
            if models.len() <= max_models {
                return Ok(global);
            }
            let weights = global.learner_weights(&global.weights, table.learners());
            models.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            let dropped = models.split_off(max_models.midpoint(models.len()));
            global.mixture.retain(|part| !dropped.contains(&part.learner));
            learners = global.mixture.iter().map(|part| part.learner).collect();
        }
    }

    fn fit_among(table: &OutOfFold, learners: &[usize], loss: Loss) -> Result<Self> {
        let mut mixture = select(table, learners, loss)?;
        loop {
            let start = Self::of_mixture(&mixture, table, loss).with_floor_for(table);
            let global = newton::fit(start, table, loss)?;
            // A learner without weight must not act through the disagreement either.
            let mut weights = global.weights.iter();
            mixture.retain(|_| weights.next().is_some_and(|&weight| weight > 0.0));
            let total: f64 = mixture.iter().map(|part| part.share).sum();
            let settled = mixture.len() == global.mixture.len() || total == 0.0;
            if settled || !global.terms.contains(&Term::Disagreement) {
                return Ok(global);
            }
            mixture.iter_mut().for_each(|part| part.share /= total);
        }
    }

    /// A stack of these base `models` alone, without the disagreement.
    pub(super) fn of_base_models(table: &OutOfFold, models: &[usize], loss: Loss) -> Result<Self> {
        let mixture = select(table, models, loss)?;
        newton::fit(Self::of_mixture(&mixture, table, symmetric(loss)), table, loss)
    }

    /// The base models that it reads, rising. They are the first `count` learners.
    pub(super) fn models(&self, count: usize) -> Vec<usize> {
        self.mixture.iter().map(|part| part.learner).filter(|&learner| learner < count).collect()
    }

    pub(super) fn has_learner(&self, learner: usize) -> bool {
        self.mixture.iter().any(|part| part.learner == learner)
    }

    /// Gives each learner the `number` that it has in another list.
    pub(super) fn renumber(&mut self, number: impl Fn(usize) -> usize) {
        self.mixture.iter_mut().for_each(|part| part.learner = number(part.learner));
        for term in &mut self.terms {
            if let Term::Value(learner) | Term::Log(learner) = term {
                *learner = number(*learner);
            }
        }
    }

    /// Equal weights, for a split that has no row to learn them from.
    pub(super) fn uniform(table: &OutOfFold, loss: Loss) -> Self {
        let share = 1.0 / table.learners() as f64;
        let mixture = (0..table.learners()).map(|learner| Component { learner, share });
        Self::of_mixture(&mixture.collect::<Vec<_>>(), table, loss)
    }

    /// The terms that the `loss` calls for, weighted so that they give the mixture.
    fn of_mixture(mixture: &[Component], table: &OutOfFold, loss: Loss) -> Self {
        let mut weighted = Vec::new();
        for &Component { learner, share } in mixture {
            match loss {
                Loss::Log => {
                    weighted.extend([(Term::Log(learner), 0.0), (Term::Value(learner), 0.0)])
                }
                _ => weighted.push((Term::Value(learner), share)),
            }
        }
        match loss {
            Loss::Log => weighted.push((Term::LogMixture, 1.0)),
            Loss::Quantile { tau } if tau != 0.5 => weighted.push((Term::Disagreement, 0.0)),
            _ => {}
        }
        let (terms, weights) = weighted.into_iter().unzip();
        Self::new(mixture.to_vec(), terms, weights, vec![0.0; table.link.outputs()])
    }

    /// Lowers the mixture's floor until the classes' floors add up to at most its mean error
    /// `1 - p(true class)`, so that the floor cannot dominate the loss where classes are separable.
    fn with_floor_for(self, table: &OutOfFold) -> Self {
        let Some(classes) = table.link.classes() else { return self };
        let errors = (0..table.len())
            .map(|index| 1.0 - self.mixed(table.predictions(index), table.targets.class(index)));
        Self {
            mixture_floor: (mean(errors) / classes as f64).clamp(1e-6, self.mixture_floor),
            ..self
        }
    }

    /// The mixture's prediction of one output.
    fn mixed(&self, predictions: &[f64], output: usize) -> f64 {
        let of = |learner: usize| predictions[learner * self.offsets.len() + output];
        self.mixture.iter().map(|part| part.share * of(part.learner)).sum()
    }

    /// Fills `out`, terms by outputs, from one row of the learners' predictions.
    pub(super) fn evaluate_terms(&self, predictions: &[f64], out: &mut [f64]) {
        let outputs = self.offsets.len();
        for (term, out) in self.terms.iter().zip(out.chunks_exact_mut(outputs)) {
            for (output, out) in out.iter_mut().enumerate() {
                let of = |learner: usize| predictions[learner * outputs + output];
                let mixed = || self.mixed(predictions, output);
                *out = match *term {
                    Term::Value(learner) => of(learner),
                    Term::Log(learner) => (of(learner).max(0.0) + self.learner_floor).ln(),
                    Term::LogMixture => (mixed().max(0.0) + self.mixture_floor).ln(),
                    Term::Disagreement => {
                        let mixed = mixed();
                        mean(self.mixture.iter().map(|part| (of(part.learner) - mixed).abs()))
                    }
                };
            }
        }
    }

    /// The numbers in one row's terms.
    pub(super) fn width(&self) -> usize {
        self.terms.len() * self.offsets.len()
    }

    /// The terms of every row.
    pub(super) fn all_terms(&self, table: &OutOfFold) -> Result<Array2<f64>> {
        let mut all = zeros(table.len() * self.width())?;
        for (index, out) in all.chunks_exact_mut(self.width()).enumerate() {
            self.evaluate_terms(table.predictions(index), out);
        }
        Ok(into_matrix(all, table.len(), self.width()))
    }

    pub(super) fn scores(&self, terms: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.offsets);
        for (&weight, term) in self.weights.iter().zip(terms.chunks_exact(out.len())) {
            add_scaled(out, weight, term);
        }
    }

    /// What the terms' `weights` give each of `count` learners. Among classes these add to 1.
    pub(super) fn learner_weights(&self, weights: &[f64], count: usize) -> Vec<f64> {
        let (mut learners, classifying) =
            (vec![0.0; count], self.terms.contains(&Term::LogMixture));
        for (term, weight) in self.terms.iter().zip(weights) {
            match *term {
                // Near even odds, a probability moves half as far as its logarithm.
                Term::Value(learner) if classifying => learners[learner] += 0.5 * weight,
                Term::Value(learner) | Term::Log(learner) => learners[learner] += weight,
                Term::LogMixture => {
                    self.mixture.iter().for_each(|at| learners[at.learner] += weight * at.share)
                }
                Term::Disagreement => {}
            }
        }
        if classifying {
            learners.iter_mut().for_each(|weight| *weight = weight.max(0.0));
            let total = learners.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            learners.iter_mut().for_each(|weight| *weight /= total);
        }
        learners
    }

    pub(super) fn check(&self, learners: usize, outputs: usize) -> Result<()> {
        let named = self.terms.iter().filter_map(|term| match term {
            Term::Value(learner) | Term::Log(learner) => Some(*learner),
            _ => None,
        });
        let last =
            named.chain(self.mixture.iter().map(|part| part.learner)).max().unwrap_or(usize::MAX);
        require(last < learners, "the global stack's learners", "among the models", last as f64)?;
        require_some("the list of terms", self.terms.len())?;
        require_size("weights of the global stack", self.terms.len(), self.weights.len())?;
        require_size("offsets of the global stack", outputs, self.offsets.len())
    }
}
