//! All that a stream knows at one moment: its parts, and how they learn from a row.

use serde::{Deserialize, Serialize};

use super::aim::{Aim, OUTLIER, Recent};
use super::basis::Basis;
use super::coverage::{Coverage, Runs};
use super::filter::{Filter, Observation};
use super::guard::Guard;
use super::lesson::{Lesson, Verdict};
use super::mixer::Mixer;
use super::scale::Scale;
use super::{Design, HalfLife, require_bounded};
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{Grow, zeros};
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// Where the half-life is the stream's to find, the mixers' long memories have these at most.
/// They restart when the short memories do better.
pub(super) const EXPERTS_HALF_LIFE: f64 = 2000.0;
const MEMBERS_HALF_LIFE: f64 = 1000.0;
/// Which member is best depends on how far ahead it forecasts. When the batches change in length,
/// as after the fit's single rows, the members' record fades quickly until they have settled.
const UNSETTLED_HALF_LIFE: f64 = 50.0;
const REACH_HALF_LIFE: f64 = 150.0;
/// A sure forecast that fails moves the log odds no more than one of about 98% would.
const LEAST_CURVATURE: f64 = 0.02;
/// The step of a quantile's offset, in typical errors.
const OFFSET_STEP: f64 = 0.03;
/// Where errors come in long runs, something has broken when the last ten or so are this many
/// times their expected size.
const ALARM: f64 = 5.0;
const SURPRISE_HALF_LIFE: f64 = 6.0;
/// Errors within a batch are alike, so steps shrink for batches above this many rows.
const SMALL_BATCH: f64 = 8.0;
/// No sample weight lengthens a step by more than this.
const HEAVIEST: f64 = 8.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Learner {
    pub(super) guard: Guard,
    /// Mixes the experts into the *blend*.
    pub(super) experts: Mixer,
    pub(super) basis: Basis,
    #[serde(with = "stored::list")]
    pub(super) filters: Vec<Filter>,
    /// Mixes the *members*: the blend, and each filter's correction with and without the level
    /// that passes. How much of that level lasts until the target comes is thus learned.
    pub(super) members: Mixer,
    /// Added to a quantile, in typical errors, so that the right share of targets falls below it.
    pub(super) offset: f64,
    pub(super) scale: Scale,
    pub(super) runs: Runs,
    /// The size of the latest errors, in their expected sizes.
    pub(super) surprise: Recent,
    /// The logarithm of the usual batch.
    reach: Recent,
    pub(super) coverage: Coverage,
}

impl Learner {
    pub(super) fn new(design: &Design, relevance: &[f64]) -> Result<Self> {
        let basis = Basis::new(relevance, design.deviations())?;
        let layout = basis.layout();
        let filter = |pace| Filter::new(pace, &layout, pace.terms(&layout), design.outputs());
        Ok(Self {
            guard: Guard::new(design.experts)?,
            experts: Mixer::new(design.experts)?,
            filters: design.paces().into_iter().map(filter).collect::<Result<_>>()?,
            members: Mixer::new(design.members())?,
            offset: 0.0,
            scale: Scale::new(&layout)?,
            runs: Runs::default(),
            surprise: Recent::default(),
            reach: Recent::default(),
            coverage: Coverage::new(),
            basis,
        })
    }

    /// Takes new weights for the experts, whose blend needs none of the corrections so far.
    pub(super) fn start_from(&mut self, experts: Mixer) {
        self.experts = experts;
        self.filters.iter_mut().for_each(Filter::clear);
    }

    /// The forecasts of a batch in which something broke all predate the break, and cannot say who
    /// copes with it, so the mixers then learn from a forecast made now. That flatters the members
    /// with short memories as far as errors come in runs, and the alarm is as hard to raise.
    fn second_look(
        &mut self,
        design: &Design,
        level: Level,
        lesson: &Lesson,
    ) -> Result<Option<Verdict>> {
        let size = if design.classes.is_some() { 1.0 } else { lesson.outcome.size() };
        self.surprise.add(size.min(OUTLIER), SURPRISE_HALF_LIFE);
        let alarm = ALARM * (1.0 - self.runs.independence()).powi(2);
        let wanted = design.half_life == HalfLife::None || self.surprise.size() > alarm;
        if !wanted || (lesson.batch, design.delay) == (1, 0) {
            return Ok(None);
        }
        let made = self.forecast(design, level, &lesson.inputs, &lesson.experts)?;
        self.verdict(design, made, &lesson.truth).map(Some)
    }

    pub(super) fn learn(&mut self, design: &Design, level: Level, lesson: &Lesson) -> Result<()> {
        let Lesson { truth, weight, .. } = lesson;
        let second = self.second_look(design, level, lesson)?;
        let verdict = second.as_ref().unwrap_or(&lesson.verdict);
        // The guard goes first, so that the deviations' unit is never tiny beside this row's error.
        if design.classes.is_none() {
            self.guard.learn(&lesson.experts, truth[0]);
        }
        let blended = self.blend(design, &lesson.inputs, &lesson.experts)?;
        let (terms, units) = (&blended.terms.values, &blended.units);
        let (mut own, mut pulls) = (zeros::<f64>(truth.len())?, Vec::new());
        for filter in &mut self.filters {
            blended.correct(design, level, filter, true, &mut own);
            // The mean of the nonzero eigenvalues of the log loss's Hessian, diag(p) - p p'.
            let curvature = design.classes.map_or(1.0, |classes| {
                let trace: f64 = own.iter().map(|share| share * (1.0 - share)).sum();
                (trace / (classes.max(2) - 1) as f64).max(LEAST_CURVATURE)
            });
            pulls.refill(truth.iter().zip(&own).map(|(truth, own)| (truth - own) / curvature))?;
            let row = Observation { terms, units, pulls: &pulls, precision: weight * curvature };
            match design.classes {
                Some(_) => filter.update(level, &row, |_| 1.0)?,
                None => filter.learn(level, &row, design.aim)?,
            }
        }
        self.runs.add(lesson.outcome.side());
        let independence = weight.min(HEAVIEST) * self.runs.independence();
        let step = weight.min(HEAVIEST) / (lesson.batch as f64 / SMALL_BATCH).max(1.0).sqrt();
        let reach = (lesson.batch as f64).ln();
        self.reach.add(reach, REACH_HALF_LIFE);
        let settled = self.reach.mean().is_some_and(|usual| (usual - reach).abs() < 1.0);
        let members_half_life = if settled { MEMBERS_HALF_LIFE } else { UNSETTLED_HALF_LIFE };
        for (mixer, values, half_life, evidence) in [
            (&mut self.experts, &blended.experts, EXPERTS_HALF_LIFE, verdict.expert_evidence),
            (&mut self.members, &verdict.members, members_half_life, verdict.member_evidence),
        ] {
            let memory = design.memory(half_life);
            mixer.learn(design.side_by_side(values), truth, *weight, design.aim, memory)?;
            if design.half_life != HalfLife::None {
                mixer.weigh(evidence * independence);
            }
        }
        if let (Aim::Quantile { tau }, true) = (design.aim, design.corrects && lesson.error != 0.0)
        {
            self.offset += OFFSET_STEP * step * (tau - f64::from(lesson.error < 0.0));
        }
        if design.classes.is_none() {
            let layout = self.basis.layout();
            self.scale.learn(level, &layout, terms, lesson.error, lesson.batch, independence)?;
        }
        self.coverage.learn(lesson.outcome, step)
    }

    pub(super) fn check(&self, design: &Design) -> Result<()> {
        self.guard.check(design.experts)?;
        self.experts.check(design.experts)?;
        self.basis.check(design.inputs, design.deviations())?;
        let layout = self.basis.layout();
        require_size("filters", design.paces().len(), self.filters.len())?;
        for (filter, pace) in self.filters.iter().zip(design.paces()) {
            filter.check(pace.terms(&layout), design.outputs())?;
        }
        self.members.check(design.members())?;
        require_bounded(&[self.offset])?;
        self.scale.check(&layout)?;
        self.runs.check()?;
        self.surprise.check()?;
        self.reach.check()?;
        self.coverage.check()
    }
}
