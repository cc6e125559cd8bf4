//! The global stack: `scores = offsets + sum of weight times term`, the same at every query.
//!
//! It is built in up to three steps. [`select`] finds a good mixture of a few members, at a cost
//! linear in their number. [`refine`] frees the weights, under a prior that holds them to that
//! mixture. Where the loss has no useful slope, [`polish`] then searches with the loss itself.

mod polish;
mod refine;
mod select;

use serde::{Deserialize, Serialize};

pub(super) use self::polish::polish;
pub(super) use self::refine::Surrogate;
use super::numbers::{add_scaled, inner, mean, require_learned};
use super::panel::Panel;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec, zeros};
use crate::runtime::stored;

/// Added to a member's probability before its logarithm: forests and neighbours give zeros.
const MEMBER_FLOOR: f64 = 0.01;
/// The same for the mixture, whose zeros are more telling.
const MIXTURE_FLOOR: f64 = 0.0005;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Term {
    /// A member's prediction.
    Value(usize),
    /// The logarithm of a member's probabilities.
    Log(usize),
    /// The logarithm of the mixture's.
    LogMixture,
    /// The mean distance of the members from their mixture, by which a quantile widens.
    Disagreement,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pick {
    pub(super) member: usize,
    pub(super) share: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Global {
    /// The members that take part, with their shares in the mixture.
    #[serde(with = "stored::list")]
    pub(super) mixture: Vec<Pick>,
    #[serde(with = "stored::list")]
    pub(super) terms: Vec<Term>,
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) offsets: Vec<f64>,
}

/// A linear stack of the base models alone, which stands in for the expert beyond its reach.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plain {
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    pub(super) offset: f64,
}

impl Plain {
    pub(super) fn fit(panel: &Panel, surrogate: Surrogate) -> Result<Self> {
        let panel = &panel.without_expert()?;
        let mut global =
            Global::mixing(select::select(panel, surrogate)?, panel, surrogate.symmetric())?;
        refine::refine(&mut global, panel, surrogate)?;
        Self::of(&global, panel.models)
    }

    pub(super) fn of(global: &Global, models: usize) -> Result<Self> {
        let mut weights = zeros(models)?;
        global.credit(&global.weights, &mut weights);
        Ok(Self { weights, offset: global.offsets[0] })
    }

    /// Moves the expert's values among the `members` a `share` of the way to this stack's.
    pub(super) fn relieve(&self, members: &mut [f64], share: f64) {
        let (models, expert) = members.split_at_mut(self.weights.len());
        let own = self.offset + inner(&self.weights, models);
        expert.iter_mut().for_each(|value| *value += share * (own - *value));
    }

    pub(super) fn check(&self, models: usize) -> Result<()> {
        require_size("weights of the plain stack", models, self.weights.len())?;
        require_learned(self.weights.iter().chain([&self.offset]), "the plain stack")
    }
}

impl Global {
    pub(super) fn fit(panel: &Panel, surrogate: Surrogate) -> Result<Self> {
        let mut global = Self::mixing(select::select(panel, surrogate)?, panel, surrogate)?;
        refine::refine(&mut global, panel, surrogate)?;
        Ok(global)
    }

    /// The stack for a round that has no row to learn its weights from.
    pub(super) fn even(panel: &Panel, surrogate: Surrogate) -> Result<Self> {
        let count = panel.member_count();
        let picks = (0..count).map(|member| Pick { member, share: 1.0 / count as f64 });
        Self::mixing(picks.try_vec()?, panel, surrogate)
    }

    fn mixing(mixture: Vec<Pick>, panel: &Panel, surrogate: Surrogate) -> Result<Self> {
        let (mut terms, mut weights) = (Vec::new(), Vec::new());
        let mut add = |term, weight| terms.try_push(term).and_then(|()| weights.try_push(weight));
        for &Pick { member, share } in &mixture {
            match surrogate {
                Surrogate::Log => {
                    add(Term::Log(member), 0.0).and_then(|()| add(Term::Value(member), 0.0))?
                }
                _ => add(Term::Value(member), share)?,
            }
        }
        match surrogate {
            Surrogate::Log => add(Term::LogMixture, 1.0)?,
            Surrogate::Quantile(tau) if tau != 0.5 => add(Term::Disagreement, 0.0)?,
            _ => {}
        }
        Ok(Self { mixture, terms, weights, offsets: zeros(panel.link.outputs())? })
    }

    /// Fills `out`, terms by outputs, from one row of the members' predictions.
    pub(super) fn features(&self, members: &[f64], out: &mut [f64]) {
        let outputs = self.offsets.len();
        for (term, out) in self.terms.iter().zip(out.chunks_exact_mut(outputs)) {
            for (output, out) in out.iter_mut().enumerate() {
                let of = |member: usize| members[member * outputs + output];
                let mixed =
                    || self.mixture.iter().map(|pick| pick.share * of(pick.member)).sum::<f64>();
                *out = match *term {
                    Term::Value(member) => of(member),
                    Term::Log(member) => (of(member).max(0.0) + MEMBER_FLOOR).ln(),
                    Term::LogMixture => (mixed().max(0.0) + MIXTURE_FLOOR).ln(),
                    Term::Disagreement => {
                        let mixed = mixed();
                        mean(self.mixture.iter().map(|pick| (of(pick.member) - mixed).abs()))
                    }
                };
            }
        }
    }

    /// The numbers in one row's [`Global::features`].
    pub(super) fn width(&self) -> usize {
        self.terms.len() * self.offsets.len()
    }

    /// The features of every row, one after another.
    pub(super) fn all_features(&self, panel: &Panel) -> Result<Vec<f64>> {
        let mut all = zeros(panel.len() * self.width())?;
        for (place, out) in all.chunks_exact_mut(self.width()).enumerate() {
            self.features(panel.members(place), out);
        }
        Ok(all)
    }

    pub(super) fn scores(&self, features: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.offsets);
        for (&weight, feature) in self.weights.iter().zip(features.chunks_exact(out.len())) {
            add_scaled(out, weight, feature);
        }
    }

    /// Fills `members`, all 0, with what the terms' `weights` give each. Among classes they add to 1.
    pub(super) fn credit(&self, weights: &[f64], members: &mut [f64]) {
        let classifying = self.terms.contains(&Term::LogMixture);
        for (term, weight) in self.terms.iter().zip(weights) {
            match *term {
                // Near even odds, a probability moves half as far as its logarithm.
                Term::Value(member) if classifying => members[member] += 0.5 * weight,
                Term::Value(member) | Term::Log(member) => members[member] += weight,
                Term::LogMixture => {
                    self.mixture.iter().for_each(|pick| members[pick.member] += weight * pick.share)
                }
                Term::Disagreement => {}
            }
        }
        if classifying {
            members.iter_mut().for_each(|weight| *weight = weight.max(0.0));
            let total = members.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            members.iter_mut().for_each(|weight| *weight /= total);
        }
    }

    pub(super) fn check(&self, members: usize, outputs: usize) -> Result<()> {
        let named = self.terms.iter().filter_map(|term| match term {
            Term::Value(member) | Term::Log(member) => Some(*member),
            _ => None,
        });
        let last =
            named.chain(self.mixture.iter().map(|pick| pick.member)).max().unwrap_or(usize::MAX);
        let few =
            (1..=2 * members + 1).contains(&self.terms.len()) && self.mixture.len() <= members;
        require(
            few && last < members,
            "the members of the global stack",
            "among the models",
            last as f64,
        )?;
        require_size("weights of the global stack", self.terms.len(), self.weights.len())?;
        require_size("offsets of the global stack", outputs, self.offsets.len())?;
        let shares = self.mixture.iter().map(|pick| &pick.share);
        require_learned(self.weights.iter().chain(&self.offsets).chain(shares), "the global stack")
    }
}
