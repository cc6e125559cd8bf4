//! Convex weights for competing forecasts, from their regrets alone.
//!
//! A *round* is a batch of rows that were forecast together. With `r_k` the round's regret to
//! candidate `k`, an aggregator keeps `R_k <- max(0, R_k + r_k)` and `V_k <- V_k + r_k^2`. The floor
//! at 0 (Tammelin 2014) lets a candidate that was once poor come back.
//!
//! # The bound of ML-Poly
//!
//! With `R` and `V` as they stood before a round, the weights `R_k / V_k` make
//! `sum_k R_k r_k / V_k = 0`, so the round raises `sum_k R_k^2 / V_k` by at most `sum_k r_k^2 / V_k`.
//! By Cauchy-Schwarz it also raises no term by more than 1. With `rho` the sum over rounds of the
//! smaller of the two, the regret to candidate `k` is at most `sqrt(rho V_k) + 2 B`, where `B` is the
//! largest regret of one round. A break clips off, and charges, at most the rise in `B`.

use serde::{Deserialize, Serialize};

use super::config::discount;
use super::newton::{loss_at, slope_at};
use super::{require_bounded, require_sums};
use crate::Loss;
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::stored;

/// A round is a break only if it has a regret of this many times the largest so far.
const BREAK_REGRET: f64 = 3.0;
/// A ratio of losses that noise does not give.
const FAR_WORSE: f64 = 30.0;
/// `V` grows as if each regret were at least this share of the loss, so rounding sets no rate.
const LEAST_STEP: f64 = 1e-6;

/// How regrets are measured, and how they become weights.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Rule {
    /// `r_k = l'(f) (f - x_k)` at the forecast `f`, and weights `R_k / V_k` (Gaillard, Stoltz and van
    /// Erven 2014). It finds a good convex combination.
    MlPoly,
    /// `r_k = l(f) - l(x_k)`, and weights `R_k` (Hart and Mas-Colell 2000). It follows the best single
    /// candidate, however wrong that one once was.
    RegretMatching,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Aggregator {
    rule: Rule,
    candidates: Vec<Record>,
    /// The largest regret of any one round.
    largest_regret: f64,
    round: Round,
}

/// The rows since the weights last changed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Round {
    rows: f64,
    /// The forecast's own loss.
    loss: f64,
    /// The largest regret that was known when they were forecast.
    known_regret: f64,
}

/// One candidate's past, and its part in the open round.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    regret: f64,
    /// `sqrt(V)`, since `V` itself could overflow.
    norm: f64,
    round_regret: f64,
    round_loss: f64,
}

/// A weighted mean of candidates, as it was issued.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mixture {
    /// Side by side, with as many numbers each as `value`. NaN marks a missing one.
    #[serde(with = "stored::floats")]
    pub(super) candidates: Vec<f64>,
    /// They add up to 1, and are 0 for a missing candidate.
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) value: Vec<f64>,
    /// The aggregator's at that moment, so that rows issued before a break showed are all clipped.
    largest_regret: f64,
}

impl Aggregator {
    pub(super) fn new(rule: Rule, candidates: usize) -> Self {
        let candidates = vec![Record::default(); candidates];
        Self { rule, candidates, largest_regret: 0.0, round: Round::default() }
    }

    /// One candidate at least must be present.
    pub(super) fn mix(&self, candidates: Vec<f64>) -> Mixture {
        let outputs = candidates.len() / self.candidates.len();
        let records = candidates.chunks_exact(outputs).zip(&self.candidates);
        let present = records.map(|(values, record)| (!values[0].is_nan()).then_some(record));
        // Where no regret is positive, any weights keep the bound, and the rates 1 / V stand in.
        let any_regret = present.clone().flatten().any(|record| record.regret > 0.0);
        let counted =
            present.map(|record| record.filter(|record| record.regret > 0.0 || !any_regret));
        let least =
            counted.clone().flatten().map(|record| record.norm).fold(f64::INFINITY, f64::min);
        let weight = |record: &Record| {
            // Taken relative to the least norm, the rates cannot overflow.
            let ratio = if record.norm > least { least / record.norm } else { 1.0 };
            match self.rule {
                _ if !any_regret => ratio * ratio,
                Rule::MlPoly => record.regret * ratio * ratio,
                Rule::RegretMatching => record.regret,
            }
        };
        let mut weights: Vec<f64> = counted.map(|record| record.map_or(0.0, weight)).collect();
        normalize(&mut weights);
        let (value, largest_regret) = (vec![0.0; outputs], self.largest_regret);
        let mut mixture = Mixture { candidates, weights, value, largest_regret };
        for output in 0..outputs {
            let (anchor, offset) = mixture.split(output);
            mixture.value[output] = anchor + offset;
        }
        mixture
    }

    /// Adds a row to the open round. A missing candidate neither gains nor loses.
    pub(super) fn observe(&mut self, mixture: &Mixture, truth: &[f64], weight: f64, loss: Loss) {
        self.round.rows += 1.0;
        self.round.known_regret = mixture.largest_regret;
        for (output, (value, target)) in mixture.value.iter().zip(truth).enumerate() {
            let (anchor, offset) = mixture.split(output);
            let (mixture_loss, slope) =
                (loss_at(loss, value - target), slope_at(loss, value - target));
            self.round.loss += weight * mixture_loss;
            for (record, candidate) in self.candidates.iter_mut().zip(mixture.column(output)) {
                let candidate_loss = if candidate.is_nan() {
                    mixture_loss
                } else {
                    loss_at(loss, candidate - target)
                };
                record.round_loss += weight * candidate_loss;
                record.round_regret += weight
                    * match self.rule {
                        Rule::MlPoly if !candidate.is_nan() => {
                            slope * (anchor - candidate + offset)
                        }
                        _ => mixture_loss - candidate_loss,
                    };
            }
        }
    }

    /// Closes the round. The earlier ones fade with `half_life`, in rows.
    ///
    /// When a trusted candidate breaks, one round's regrets dwarf all others, and would fix the
    /// weights for good. Such a round is clipped to the largest regret so far (Cutkosky 2019), and
    /// what is clipped off is charged to the first `charged` candidates, by their own losses.
    pub(super) fn close_round(&mut self, half_life: f64, charged: usize) {
        let round = std::mem::take(&mut self.round);
        let discount = discount(half_life / round.rows);
        // A candidate far on the right side of the forecast has a large linearised regret, though
        // its true one is negative. So 0 bounds the true one too, and earns it no weight.
        for record in &mut self.candidates {
            if record.round_loss > FAR_WORSE * round.loss {
                record.round_regret = record.round_regret.min(0.0);
            }
        }
        let records = self.candidates.iter();
        let largest = records.clone().map(|record| record.round_regret).fold(0.0, f64::max);
        let least_loss = records.map(|record| record.round_loss).fold(f64::INFINITY, f64::min);
        let limit = least_loss.max(round.known_regret * discount);
        let is_break = limit > 0.0
            && largest > BREAK_REGRET * limit
            && (round.loss / least_loss).powf(round.rows) > FAR_WORSE;
        let share = if is_break { limit / largest } else { 1.0 };
        let least_step = LEAST_STEP * share * round.loss;
        for (place, record) in self.candidates.iter_mut().enumerate() {
            let counted = share * record.round_regret;
            let charge = f64::from(place < charged)
                * (1.0 - share)
                * largest.min(record.round_loss - least_loss);
            *record = Record {
                regret: (discount * record.regret + counted - charge).max(0.0),
                norm: (discount * record.norm).hypot(counted.abs().max(least_step)),
                ..Record::default()
            };
        }
        self.largest_regret = largest.max(discount * self.largest_regret);
    }

    /// Learns from a row as a round of its own.
    pub(super) fn step(
        &mut self,
        mixture: &Mixture,
        truth: &[f64],
        weight: f64,
        loss: Loss,
        half_life: f64,
    ) {
        self.observe(mixture, truth, weight, loss);
        self.close_round(half_life, self.candidates.len());
    }

    /// Each candidate's `sqrt(V)`.
    #[cfg(test)]
    pub(super) fn norms(&self) -> Vec<f64> {
        self.candidates.iter().map(|record| record.norm).collect()
    }

    pub(super) fn check(&self, candidates: usize) -> Result<()> {
        require_size("candidates of an aggregator", candidates, self.candidates.len())?;
        let Round { rows, loss, known_regret } = self.round;
        require_sums(&[self.largest_regret, rows, loss, known_regret])?;
        self.candidates.iter().try_for_each(|record| {
            require_sums(&[
                record.regret,
                record.norm,
                record.round_regret.abs(),
                record.round_loss,
            ])
        })
    }
}

impl Mixture {
    /// One output of each candidate.
    pub(super) fn column(&self, output: usize) -> impl Iterator<Item = f64> + Clone {
        self.candidates[output..].iter().step_by(self.value.len()).copied()
    }

    /// The mean as the heaviest candidate plus an offset. Candidates that agree then give exactly
    /// their value, and a weight within rounding of 1 still has a regret.
    fn split(&self, output: usize) -> (f64, f64) {
        let terms = self.weights.iter().zip(self.column(output)).filter(|term| *term.0 > 0.0);
        let anchor = terms.clone().max_by(|a, b| a.0.total_cmp(b.0)).map_or(0.0, |term| term.1);
        (anchor, terms.map(|(weight, value)| weight * (value - anchor)).sum())
    }

    pub(super) fn check(&self, candidates: usize, outputs: usize) -> Result<()> {
        require_size("outputs of a mixture", outputs, self.value.len())?;
        require_size("weights of a mixture", candidates, self.weights.len())?;
        require_size("a mixture", candidates.saturating_mul(outputs), self.candidates.len())?;
        require_all(&self.weights, "a mixture's weights", "from 0 to 1", |weight| {
            (0.0..=1.0).contains(&weight)
        })?;
        require_bounded(self.candidates.iter().filter(|value| !value.is_nan()))?;
        require_bounded(&self.value)?;
        require_sums(&[self.largest_regret])
    }
}

pub(super) fn normalize(weights: &mut [f64]) {
    let total: f64 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
}
