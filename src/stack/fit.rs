//! Fits a stack, so that all it learns is scored on rows that it did not learn from.
//!
//! 1. In each round, the teachers give a metric and an expert, which predicts the pupils.
//! 2. In each round, the teachers' held-out predictions give a global stack and local fits, which
//!    predict the pupils. Their losses weigh the local fits.
//! 3. All rows give the final expert, global stack and local fits.

use ndarray::{Array2, aview1};

use super::expert::learn::Learned;
use super::expert::{Expert, Lesson};
use super::global::{Global, Plain, Surrogate, polish};
use super::local::tune::{ALPHAS, BETAS, FITS, PENALTIES, Scene, weigh};
use super::metric::Metric;
use super::numbers::{inner, largest};
use super::panel::{Link, Panel};
use super::predict::{Members, Scratch};
use super::rounds::{Plan, Round};
use super::{Stack, Tuning};
use crate::data::folds::Folds;
use crate::data::sample::{HeldOut, Sample};
use crate::formula::criterion::Criterion;
use crate::formula::loss::Loss;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, into_matrix, zero_matrix, zeros};
use crate::tune::grid::Surface;
use crate::voters::ballot::Candidate;

impl Stack {
    pub(crate) fn fit(
        sample: Sample,
        folds: &Folds,
        criterion: Criterion,
        control: &Control,
    ) -> Result<(Self, Tuning)> {
        let (columns, outputs) = (sample.rows.predictions.ncols(), sample.targets.outputs());
        require_size("rows of predictions", sample.len(), sample.rows.len())?;
        require(
            columns > 0 && columns % outputs == 0,
            "the columns of predictions",
            "one for each model and class",
            columns as f64,
        )?;
        if let Criterion::BuiltIn(loss) = criterion {
            loss.check_for(sample.targets.are_classes())?;
        }
        let plan = Plan::new(&sample, folds)?;
        let link = Link::new(sample.targets, &plan.counted)?;
        let Schooling { panel, metrics, lesson } = school(&sample, &plan, link, control)?;
        let seats = plan.scored.iter().map(|round| {
            Ok(Round {
                teachers: panel.places(&round.teachers)?,
                pupils: panel.places(&round.pupils)?,
            })
        });
        let seats = seats.collect::<Result<Vec<_>>>()?;
        let mut scored = seats.iter().flat_map(|round| round.pupils.iter().copied()).try_vec()?;
        scored.sort_unstable();
        let exam = Exam { panel: &panel, seats, scored, criterion, control };

        let surrogate = exam.surrogate()?;
        let (global, scores) = exam.global(surrogate)?;
        let corrections = control.map(exam.seats.len(), |round| {
            let scene =
                Scene::new(&sample, &panel, &metrics[round % metrics.len()], &global, surrogate)?;
            scene.corrections(&exam.seats[round].teachers, &exam.seats[round].pupils, control)
        })?;
        let scene = Scene::new(&sample, &panel, &lesson.metric, &global, surrogate)?;
        let (weights, tuning) = exam.mix(&scores, &corrections, &scene.outputs)?;
        let local = scene.finish(&weights, control)?;
        let (expert, _) = Expert::fit(&sample, &lesson, &plan.counted, &[], control)?;
        let members = Members {
            link,
            inputs: sample.rows.input_width(),
            models: columns / outputs,
            metric: lesson.metric,
            expert,
        };
        Ok((Self { members, global, local, plain: Plain::fit(&panel, surrogate)? }, tuning))
    }
}

struct Schooling {
    panel: Panel,
    /// The metric of each lesson, and what the final expert uses.
    metrics: Vec<Metric>,
    lesson: Lesson,
}

fn school(sample: &Sample, plan: &Plan, link: Link, control: &Control) -> Result<Schooling> {
    let models = sample.rows.predictions.ncols() / link.outputs();
    let learn = |teachers: &[usize], round: usize| {
        let surveyed = Metric::survey(sample, &plan.counted, teachers)?;
        Learned::new(sample, surveyed, teachers, sample.seed.wrapping_add(round as u32), control)
    };
    let lessons = control.map(plan.lessons.len(), |round| {
        let Round { teachers, pupils } = &plan.lessons[round];
        let learned = learn(teachers, round)?;
        let lesson = learned.lesson()?;
        // Leaving out one pupil at a time comes closest to the final expert. Among classes it gave the
        // expert too much weight, against models that saw a fifth fewer rows.
        let peers =
            if plan.peers_teach && link.classes().is_none() { pupils.as_slice() } else { &[] };
        let (expert, seats) = Expert::fit(sample, &lesson, teachers, peers, control)?;

        let members = Members {
            link,
            inputs: sample.rows.input_width(),
            models,
            metric: lesson.metric,
            expert,
        };
        let guesses =
            Scratch::map(pupils.len(), members.width(), control, |pupil, scratch, out| {
                members.consult(
                    control.level,
                    sample.rows,
                    pupils[pupil],
                    seats.get(pupil).copied().flatten(),
                    scratch,
                )?;
                out.copy_from_slice(&scratch.members);
                Ok(())
            })?;
        Ok((learned, members.metric, guesses))
    })?;

    let mut rows = plan.lessons.iter().flat_map(|round| round.pupils.iter().copied()).try_vec()?;
    rows.sort_unstable();
    let mut members = zero_matrix(rows.len(), lessons[0].2.ncols())?;
    for (round, (_, _, guesses)) in plan.lessons.iter().zip(&lessons) {
        for (pupil, guesses) in round.pupils.iter().zip(guesses.outer_iter()) {
            members.row_mut(rows.partition_point(|row| row < pupil)).assign(&guesses);
        }
    }
    let (targets, weights) =
        (sample.targets.select(&rows)?, rows.iter().map(|&row| sample.weights[row]).try_vec()?);
    // The mean of the rounds is steadier than any one, if each saw most of the rows.
    let thorough = lessons
        .iter()
        .zip(&plan.lessons)
        .filter(|(_, round)| 3 * round.teachers.len() >= 2 * plan.counted.len());
    let learned = match Learned::average(&thorough.map(|(lesson, _)| &lesson.0).try_vec()?) {
        Some(average) => average,
        None => learn(&plan.counted, plan.lessons.len())?,
    };
    Ok(Schooling {
        panel: Panel::new(link, models, rows, members, targets, weights),
        metrics: lessons.into_iter().map(|lesson| lesson.1).try_vec()?,
        lesson: learned.lesson()?,
    })
}

/// The scored rounds, with their rows as places in the panel.
struct Exam<'a> {
    panel: &'a Panel,
    seats: Vec<Round>,
    scored: Vec<usize>,
    criterion: Criterion<'a>,
    control: &'a Control,
}

impl Exam<'_> {
    /// The criterion, or whichever loss with slopes leads to the stack that it likes best.
    fn surrogate(&self) -> Result<Surrogate> {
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
    fn global(&self, surrogate: Surrogate) -> Result<(Global, Array2<f64>)> {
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
                    polish(global, &panel.select(teachers)?, self.criterion)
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
    fn mix(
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
            let weights = if others.is_empty() { zeros(FITS)? } else { judge(&others)?.0 };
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
