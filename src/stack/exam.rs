//! Scores the global stack and the local fits, each round's on its pupils, and chooses among them.

use ndarray::{Array2, aview1};

use super::Tuning;
use super::global::{Global, Surrogate, polish};
use super::local::tune::{ALPHAS, BETAS, FITS, PENALTIES, weigh};
use super::numbers::{inner, largest};
use super::panel::{Link, Panel};
use super::rounds::Round;
use crate::data::sample::HeldOut;
use crate::formula::criterion::Criterion;
use crate::formula::loss::Loss;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied, filled, into_matrix, zero_matrix, zeros};
use crate::tune::grid::Surface;
use crate::voters::ballot::Candidate;

/// The scored rounds, with their rows as places in the panel.
pub(super) struct Exam<'a> {
    panel: &'a Panel,
    pub(super) seats: Vec<Round>,
    scored: Vec<usize>,
    criterion: Criterion<'a>,
    control: &'a Control,
}

impl<'a> Exam<'a> {
    pub(super) fn new(
        panel: &'a Panel,
        rounds: &[Round],
        criterion: Criterion<'a>,
        control: &'a Control,
    ) -> Result<Self> {
        let seats = rounds.iter().map(|round| {
            Ok(Round {
                teachers: panel.places(&round.teachers)?,
                pupils: panel.places(&round.pupils)?,
            })
        });
        let seats = seats.collect::<Result<Vec<_>>>()?;
        let mut scored = seats.iter().flat_map(|round| round.pupils.iter().copied()).try_vec()?;
        scored.sort_unstable();
        Ok(Self { panel, seats, scored, criterion, control })
    }

    /// The criterion, or whichever loss with slopes leads to the stack that it likes best.
    pub(super) fn surrogate(&self) -> Result<Surrogate> {
        const LEVELS: [f64; 5] = [0.5, 0.25, 0.75, 0.1, 0.9];
        let panel = self.panel;
        match (self.criterion, panel.link) {
            (Criterion::BuiltIn(loss), link) => return Ok(Surrogate::of(loss, link)),
            (_, Link::Classes(_)) => return Ok(Surrogate::Log),
            _ => {}
        }
        let all =
            [Surrogate::Squared].into_iter().chain(LEVELS.map(Surrogate::Quantile)).try_vec()?;
        let scores = self.control.map(all.len(), |index| {
            let mut scores = zero_matrix(panel.len(), 1)?;
            self.score(&Global::fit(panel, all[index])?, &self.scored, &mut scores).map(|()| scores)
        })?;
        Ok(all[self.best(&scores)?])
    }

    /// Adds a row of each class that `places` lack, without which a score such as ROC AUC fails.
    fn completed(&self, places: &[usize]) -> Result<Vec<usize>> {
        let (targets, mut places) = (&self.panel.targets, copied(places)?);
        if let Criterion::Own(_) = self.criterion {
            let mut seen = filled(false, targets.outputs())?;
            places.iter().for_each(|&place| seen[targets.class(place)] = true);
            for &place in &self.scored {
                if !std::mem::replace(&mut seen[targets.class(place)], true) {
                    places.try_push(place)?;
                }
            }
        }
        Ok(places)
    }

    fn score(&self, global: &Global, places: &[usize], scores: &mut Array2<f64>) -> Result<()> {
        let mut features = zeros(global.width())?;
        for &place in places {
            global.features(self.panel.members(place), &mut features);
            global.scores(&features, scores.row_mut(place).into_slice().expect("rows are whole"));
        }
        Ok(())
    }

    /// Which of several tables of scores the criterion likes best; the earlier wins a tie.
    fn best(&self, scores: &[Array2<f64>]) -> Result<usize> {
        let losses =
            self.panel.judge(self.criterion, &self.scored, scores.len(), |place, index, out| {
                out.iter_mut().zip(scores[index].row(place)).for_each(|(out, score)| *out = *score)
            })?;
        Ok(largest(&losses.iter().map(|loss| -loss).try_vec()?, 1)?[0])
    }

    /// The global stack of all rows, and the scores of each round's for its pupils.
    pub(super) fn global(&self, surrogate: Surrogate) -> Result<(Global, Array2<f64>)> {
        let (panel, everyone) = (self.panel, self.panel.everyone()?);
        let teachers =
            self.seats.iter().map(|round| &round.teachers).chain([&everyone]).try_vec()?;
        let fitted =
            self.control.map(teachers.len(), |round| match teachers[round].is_empty() {
                true => Global::even(panel, surrogate),
                false => Global::fit(&panel.select(teachers[round])?, surrogate),
            })?;
        let followed = matches!(self.criterion, Criterion::BuiltIn(loss) if loss == Loss::Log || surrogate != Surrogate::Log);
        let mut versions = vec![fitted];
        if !followed {
            // On this thread only: the criterion may be Python's.
            let polished = versions[0].iter().zip(&teachers).map(|(global, teachers)| {
                self.control.check()?;
                if teachers.is_empty() {
                    Ok(global.clone())
                } else {
                    polish(global, &panel.select(&self.completed(teachers)?)?, self.criterion)
                }
            });
            versions.push(polished.collect::<Result<_>>()?);
        }
        let mut scores = Vec::new();
        for globals in &versions {
            let mut table = zero_matrix(panel.len(), panel.link.outputs())?;
            globals
                .iter()
                .zip(&self.seats)
                .try_for_each(|(global, round)| self.score(global, &round.pupils, &mut table))?;
            scores.push(table);
        }
        let best = if followed { 0 } else { self.best(&scores)? };
        Ok((versions[best][self.seats.len()].clone(), scores.swap_remove(best)))
    }

    /// Weighs the local fits, whose `corrections` for each round's pupils go to their `outputs`.
    pub(super) fn mix(
        &self,
        scores: &Array2<f64>,
        corrections: &[Array2<f64>],
        outputs: &[usize],
    ) -> Result<(Vec<f64>, Tuning)> {
        let panel = self.panel;
        // The last column stays 0, for the global stack alone.
        let mut all = zero_matrix(panel.len(), FITS + 1)?;
        for (round, corrections) in self.seats.iter().zip(corrections) {
            for (&place, corrections) in round.pupils.iter().zip(corrections.outer_iter()) {
                all.row_mut(place)
                    .iter_mut()
                    .zip(corrections)
                    .for_each(|(out, value)| *out = *value);
            }
        }
        let corrected = |place: usize, correction: f64, out: &mut [f64]| {
            ndarray::aview_mut1(out).assign(&scores.row(place));
            out[outputs[place]] += correction;
        };
        let judge = |places: &[usize]| -> Result<(Vec<f64>, Vec<f64>)> {
            let losses = panel.judge(self.criterion, places, FITS + 1, |place, fit, out| {
                corrected(place, all[[place, fit]], out)
            })?;
            Ok((weigh(&losses, places.iter().map(|&place| panel.weights[place]).sum())?, losses))
        };
        let (weights, losses) = judge(&self.scored)?;

        // A round's own pupils have no say in the weights that are scored on them.
        let mut finished = zeros(panel.len())?;
        for round in &self.seats {
            let others = self
                .scored
                .iter()
                .copied()
                .filter(|place| round.teachers.binary_search(place).is_ok())
                .try_vec()?;
            let weights =
                if others.is_empty() { zeros(FITS)? } else { judge(&self.completed(&others)?)?.0 };
            for &place in &round.pupils {
                finished[place] =
                    inner(&weights, all.row(place).to_slice().expect("rows are whole"));
            }
        }
        let score = panel.judge(self.criterion, &self.scored, 1, |place, _, out| {
            corrected(place, finished[place], out)
        })?[0];
        let mut predicted = zeros(self.scored.len() * scores.ncols())?;
        for (out, &place) in predicted.chunks_exact_mut(scores.ncols()).zip(&self.scored) {
            corrected(place, finished[place], out);
            panel.link.predict(out);
        }
        let rows = self.scored.iter().map(|&place| panel.rows[place]).try_vec()?;
        let held_out =
            HeldOut { predicted: into_matrix(predicted, rows.len(), scores.ncols()), rows };

        let least = losses[..FITS]
            .chunks(PENALTIES.len())
            .map(|losses| aview1(losses).fold(f64::INFINITY, |a, &b| a.min(b)))
            .try_vec()?;
        let best = largest(&least.iter().map(|loss| -loss).try_vec()?, 1)?[0];
        let best = Candidate { alpha: ALPHAS[best / BETAS.len()], beta: BETAS[best % BETAS.len()] };
        let scores = into_matrix(least, ALPHAS.len(), BETAS.len());
        let surface = Surface { alphas: ALPHAS.into(), betas: BETAS.into(), scores, sample: None };
        Ok((weights, Tuning { held_out, surface, best, score }))
    }
}
