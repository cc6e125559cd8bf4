//! The global stack: `scores = offsets + sum of weight times term`, the same at every query.
//!
//! It is built in up to three steps. [`selection`] finds a good mixture of a few learners, at a cost
//! linear in their number. [`newton`] frees the weights, under a prior that holds them to that
//! mixture. Where the loss has no useful slope, a [`pattern_search()`] then uses the loss itself.

mod newton;
mod pattern_search;
mod selection;

use serde::{Deserialize, Serialize};

pub(super) use self::newton::Surrogate;
pub(super) use self::pattern_search::pattern_search;
pub(super) use self::selection::select;
use super::numbers::{Fade, add_scaled, excess, inner, mean, require_learned, require_tuning};
use super::out_of_fold::OutOfFold;
use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::runtime::memory::{Grow, TryVec, zeros};
use crate::runtime::stored;

/// Added to a learner's probability before its logarithm: forests and neighbours give zeros.
const LEARNER_FLOOR: f64 = 0.01;
/// The same for the mixture, whose zeros are more telling.
const MIXTURE_FLOOR: f64 = 0.0005;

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
    /// [`LEARNER_FLOOR`] and [`MIXTURE_FLOOR`], as they were at the fit.
    learner_floor: f64,
    mixture_floor: f64,
}

/// A linear stack of the base models alone. It guards a regression's queries in two ways.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LinearStack {
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    pub(super) offset: f64,
    /// The range of the standardised targets. Without one, no model is ever outvoted.
    #[serde(default)]
    target_range: Option<f64>,
    fade: Fade,
}

/// What [`LinearStack::outvote`] did to one query.
#[derive(Default)]
pub(super) struct Outvoted {
    /// The model at the weighted median.
    median: usize,
    /// For each model, the share of its distance from the median that it kept. Empty if all did.
    kept: Vec<f64>,
    order: Vec<usize>,
}

impl Outvoted {
    /// Turns the weights of the changed predictions into those of the original ones.
    pub(super) fn move_weights(&self, weights: &mut [f64]) {
        for (model, kept) in self.kept.iter().enumerate() {
            let weight = weights[model];
            weights[model] = kept * weight;
            weights[self.median] += (1.0 - kept) * weight;
        }
    }
}

impl LinearStack {
    pub(super) fn fit(table: &OutOfFold, surrogate: Surrogate) -> Result<Self> {
        let table = &table.base_models_only()?;
        let mut global =
            Global::of_mixture(select(table, surrogate)?, table, surrogate.symmetric())?;
        newton::fit(&mut global, table, surrogate)?;
        let values = || (0..table.len()).map(|index| table.value(index));
        let range = values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min);
        Ok(Self { target_range: Some(range.max(1.0)), ..Self::of(&global, table.models)? })
    }

    pub(super) fn of(global: &Global, models: usize) -> Result<Self> {
        let mut weights = zeros(models)?;
        global.learner_weights(&global.weights, &mut weights);
        Ok(Self { weights, offset: global.offsets[0], target_range: None, fade: Fade::FITTED })
    }

    /// Where a model lies further from the models' weighted median than the targets' whole range,
    /// its distance from it fades. So a small weight cannot let one absurd prediction through.
    pub(super) fn outvote(&self, predictions: &mut [f64], out: &mut Outvoted) -> Result<()> {
        out.kept.clear();
        let models = &mut predictions[..self.weights.len()];
        let (low, high) =
            models.iter().fold((f64::MAX, f64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
        let Some(range) = self.target_range.filter(|&range| high - low > range) else {
            return Ok(());
        };
        out.order.refill(0..models.len())?;
        out.order.sort_unstable_by(|&a, &b| models[a].total_cmp(&models[b]).then(a.cmp(&b)));
        let mut rest = 0.5 * self.weights.iter().sum::<f64>();
        let median = out.order.iter().find(|&&model| {
            rest -= self.weights[model];
            rest < 0.0
        });
        out.median = *median.unwrap_or(&out.order[models.len() / 2]);
        let median = models[out.median];
        out.kept.refill(
            models.iter().map(|x| self.fade.at(excess((x - median).abs(), 0.0, range).powi(2))),
        )?;
        models.iter_mut().zip(&out.kept).for_each(|(x, kept)| *x = median + kept * (*x - median));
        Ok(())
    }

    /// Moves the Gaussian process's predictions a `share` of the way to this stack's.
    pub(super) fn replace_process(&self, predictions: &mut [f64], share: f64) {
        let (models, process) = predictions.split_at_mut(self.weights.len());
        let own = self.offset + inner(&self.weights, models);
        process.iter_mut().for_each(|value| *value += share * (own - *value));
    }

    pub(super) fn check(&self, models: usize) -> Result<()> {
        require_size("weights of the linear stack", models, self.weights.len())?;
        self.fade.check()?;
        self.target_range.map_or(Ok(()), |range| require_positive("the targets' range", range))?;
        require_learned(self.weights.iter().chain([&self.offset]), "the linear stack")
    }
}

impl Global {
    pub(super) fn fit(table: &OutOfFold, surrogate: Surrogate) -> Result<Self> {
        let mut mixture = select(table, surrogate)?;
        loop {
            let mut global = Self::of_mixture(mixture.clone(), table, surrogate)?;
            newton::fit(&mut global, table, surrogate)?;
            // A learner without weight must have no say through the disagreement either.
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

    /// For each term, whether the learners that it depends on have any weight.
    pub(super) fn weighted_terms(&self) -> Result<Vec<bool>> {
        let mut learners =
            zeros(self.mixture.iter().map(|part| part.learner + 1).max().unwrap_or(0))?;
        self.learner_weights(&self.weights, &mut learners);
        let weighted = self.terms.iter().zip(&self.weights).map(|(term, &weight)| match *term {
            Term::Value(learner) | Term::Log(learner) => learners[learner] > 0.0,
            Term::LogMixture | Term::Disagreement => weight != 0.0,
        });
        weighted.try_vec()
    }

    /// The stack for a split that has no row to learn its weights from.
    pub(super) fn even(table: &OutOfFold, surrogate: Surrogate) -> Result<Self> {
        let count = table.learners();
        let components = (0..count).map(|learner| Component { learner, share: 1.0 / count as f64 });
        Self::of_mixture(components.try_vec()?, table, surrogate)
    }

    fn of_mixture(
        mixture: Vec<Component>,
        table: &OutOfFold,
        surrogate: Surrogate,
    ) -> Result<Self> {
        let (mut terms, mut weights) = (Vec::new(), Vec::new());
        let mut add = |term, weight| terms.try_push(term).and_then(|()| weights.try_push(weight));
        for &Component { learner, share } in &mixture {
            match surrogate {
                Surrogate::Log => {
                    add(Term::Log(learner), 0.0).and_then(|()| add(Term::Value(learner), 0.0))?
                }
                _ => add(Term::Value(learner), share)?,
            }
        }
        match surrogate {
            Surrogate::Log => add(Term::LogMixture, 1.0)?,
            Surrogate::Quantile(tau) if tau != 0.5 => add(Term::Disagreement, 0.0)?,
            _ => {}
        }
        Ok(Self::new(mixture, terms, weights, zeros(table.link.outputs())?))
    }

    pub(super) fn new(
        mixture: Vec<Component>,
        terms: Vec<Term>,
        weights: Vec<f64>,
        offsets: Vec<f64>,
    ) -> Self {
        let (learner_floor, mixture_floor) = (LEARNER_FLOOR, MIXTURE_FLOOR);
        Self { mixture, terms, weights, offsets, learner_floor, mixture_floor }
    }

    /// Fills `out`, terms by outputs, from one row of the learners' predictions.
    pub(super) fn evaluate_terms(&self, predictions: &[f64], out: &mut [f64]) {
        let outputs = self.offsets.len();
        for (term, out) in self.terms.iter().zip(out.chunks_exact_mut(outputs)) {
            for (output, out) in out.iter_mut().enumerate() {
                let of = |learner: usize| predictions[learner * outputs + output];
                let mixed =
                    || self.mixture.iter().map(|part| part.share * of(part.learner)).sum::<f64>();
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

    /// The terms of every row, one after another.
    pub(super) fn all_terms(&self, table: &OutOfFold) -> Result<Vec<f64>> {
        let mut all = zeros(table.len() * self.width())?;
        for (index, out) in all.chunks_exact_mut(self.width()).enumerate() {
            self.evaluate_terms(table.predictions(index), out);
        }
        Ok(all)
    }

    pub(super) fn scores(&self, terms: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.offsets);
        for (&weight, term) in self.weights.iter().zip(terms.chunks_exact(out.len())) {
            add_scaled(out, weight, term);
        }
    }

    /// Fills `learners`, all 0, with what the terms' `weights` give each. Among classes they add to 1.
    pub(super) fn learner_weights(&self, weights: &[f64], learners: &mut [f64]) {
        let classifying = self.terms.contains(&Term::LogMixture);
        for (term, weight) in self.terms.iter().zip(weights) {
            match *term {
                // Near even odds, a probability moves half as far as its logarithm.
                Term::Value(learner) if classifying => learners[learner] += 0.5 * weight,
                Term::Value(learner) | Term::Log(learner) => learners[learner] += weight,
                Term::LogMixture => self
                    .mixture
                    .iter()
                    .for_each(|part| learners[part.learner] += weight * part.share),
                Term::Disagreement => {}
            }
        }
        if classifying {
            learners.iter_mut().for_each(|weight| *weight = weight.max(0.0));
            let total = learners.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            learners.iter_mut().for_each(|weight| *weight /= total);
        }
    }

    pub(super) fn check(&self, learners: usize, outputs: usize) -> Result<()> {
        let named = self.terms.iter().filter_map(|term| match term {
            Term::Value(learner) | Term::Log(learner) => Some(*learner),
            _ => None,
        });
        let last =
            named.chain(self.mixture.iter().map(|part| part.learner)).max().unwrap_or(usize::MAX);
        let few =
            (1..=2 * learners + 1).contains(&self.terms.len()) && self.mixture.len() <= learners;
        require(
            few && last < learners,
            "the learners of the global stack",
            "among the models",
            last as f64,
        )?;
        require_size("weights of the global stack", self.terms.len(), self.weights.len())?;
        require_size("offsets of the global stack", outputs, self.offsets.len())?;
        require_tuning(&[self.learner_floor, self.mixture_floor], "the floor of a probability")?;
        let shares = self.mixture.iter().map(|part| &part.share);
        require_learned(self.weights.iter().chain(&self.offsets).chain(shares), "the global stack")
    }
}
