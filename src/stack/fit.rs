//! Fits a stack, so that all it learns is scored on rows that it did not learn from.
//!
//! 1. In each round, the teachers give a metric and an expert, which predicts the pupils.
//! 2. In each round, the teachers' held-out predictions give a global stack and local fits, which
//!    predict the pupils. Their losses weigh the local fits.
//! 3. All rows give the final expert, global stack and local fits.

use super::exam::Exam;
use super::expert::learn::Learned;
use super::expert::{Expert, Lesson};
use super::global::Plain;
use super::local::tune::Scene;
use super::metric::Metric;
use super::panel::{Link, Panel};
use super::predict::{Members, Scratch};
use super::rounds::{Plan, Round};
use super::units::Unit;
use super::{Stack, Tuning};
use crate::data::folds::Folds;
use crate::data::sample::Sample;
use crate::formula::criterion::Criterion;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, copied, zero_matrix};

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
        let units = Unit::fit(&sample, &plan.counted)?;
        let Schooling { panel, metrics, lesson } = school(&sample, &plan, link, &units, control)?;
        let exam = Exam::new(&panel, &plan.scored, criterion, control)?;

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
            units,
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

fn school(
    sample: &Sample,
    plan: &Plan,
    link: Link,
    units: &[Unit],
    control: &Control,
) -> Result<Schooling> {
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
            units: copied(units)?,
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
        panel: Panel::new(link, units.len(), rows, members, targets, weights),
        metrics: lessons.into_iter().map(|lesson| lesson.1).try_vec()?,
        lesson: learned.lesson()?,
    })
}
