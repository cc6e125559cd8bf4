//! All that a stream knows at one moment: how it forecasts a row, and how it learns from one.

use ndarray::aview1;
use serde::{Deserialize, Serialize};

use super::aim::{Aim, LARGEST, OUTLIER, Recent};
use super::basis::{Basis, Terms};
use super::coverage::{Coverage, Outcome, Runs};
use super::filter::{Filter, Observation, Pace};
use super::guard::Guard;
use super::mixer::{Members, Mixer, normalize};
use super::scale::Scale;
use super::{Design, HalfLife, require_bounded};
use crate::formula::aggregate::leader;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec, copied, filled, zeros};
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// Where the half-life is the stream's to find, the mixers' long memories have these at most.
/// They restart when the short memories do better.
const EXPERTS_HALF_LIFE: f64 = 2000.0;
const MEMBERS_HALF_LIFE: f64 = 1000.0;
/// The blend's probabilities are floored, so that the filters can revive a class.
const LEAST_PROBABILITY: f64 = 1e-4;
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
pub(crate) struct Learner {
    guard: Guard,
    /// Mixes the experts into the *blend*.
    experts: Mixer,
    basis: Basis,
    #[serde(with = "stored::list")]
    filters: Vec<Filter>,
    /// Mixes the *members*: the blend, and each filter's correction with and without the level
    /// that passes. How much of that level lasts until the target comes is thus learned.
    members: Mixer,
    /// Added to a quantile, in typical errors, so that the right share of targets falls below it.
    offset: f64,
    scale: Scale,
    runs: Runs,
    /// The size of the latest errors, in their expected sizes.
    surprise: Recent,
    pub(super) coverage: Coverage,
}

/// The answer for one row.
pub(crate) struct Forecast {
    /// One value, or one probability for each class.
    pub(crate) values: Vec<f64>,
    /// What the quantiles of the scores are multiplied by.
    pub(crate) scale: f64,
    blended: Blended,
    members: Vec<f64>,
    shares: Vec<f64>,
}

/// A row as the filters see it.
struct Blended {
    /// After the guard.
    experts: Vec<f64>,
    weights: Vec<f64>,
    blend: Vec<f64>,
    terms: Terms,
    units: Vec<f64>,
    /// The terms times their units.
    scaled: Vec<f64>,
}

/// A row with its target, and with what was forecast for it before the target was known.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lesson {
    #[serde(with = "stored::floats")]
    inputs: Vec<f64>,
    #[serde(with = "stored::floats")]
    experts: Vec<f64>,
    /// The value, or 1 for the true class and 0 for the others.
    #[serde(with = "stored::floats")]
    truth: Vec<f64>,
    /// Beside a mean of 1.
    weight: f64,
    /// The rows that were forecast together.
    batch: usize,
    error: f64,
    outcome: Outcome,
    verdict: Verdict,
}

/// What the mixers learn from a forecast.
#[derive(Clone, Serialize, Deserialize)]
struct Verdict {
    #[serde(with = "stored::floats")]
    members: Vec<f64>,
    expert_evidence: f64,
    member_evidence: f64,
}

/// A row whose target has come.
pub(super) struct Arrival<'a> {
    pub(super) inputs: &'a [f64],
    pub(super) experts: &'a [f64],
    pub(super) value: f64,
    pub(super) class: usize,
    pub(super) weight: f64,
    pub(super) batch: usize,
}

impl Design {
    fn paces(&self) -> Vec<Pace> {
        let all = [Pace::LASTING, Pace::SEASONAL, Pace::BRISK];
        match self.half_life {
            _ if !self.corrects => Vec::new(),
            HalfLife::None => vec![Pace::LASTING],
            HalfLife::Rows(most) => all.map(|pace| pace.within(most)).into(),
            HalfLife::Auto => all.into(),
        }
    }

    fn memory(&self, automatic: f64) -> f64 {
        match self.half_life {
            HalfLife::None => f64::INFINITY,
            HalfLife::Rows(rows) => rows,
            HalfLife::Auto => automatic,
        }
    }

    pub(super) fn experts_memory(&self) -> f64 {
        self.memory(EXPERTS_HALF_LIFE)
    }

    /// On classes, the blend's own log probabilities follow the experts' deviations.
    fn deviations(&self) -> usize {
        self.classes.map_or(self.experts, |classes| (self.experts + 1).saturating_mul(classes))
    }

    fn side_by_side<'a>(&self, values: &'a [f64]) -> Members<'a> {
        Members { values, outputs: self.outputs() }
    }

    fn members(&self) -> usize {
        1 + 2 * self.paces().len()
    }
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
            coverage: Coverage::new(),
            basis,
        })
    }

    fn blend(&self, design: &Design, inputs: &[f64], raw: &[f64]) -> Result<Blended> {
        let mut experts = copied(raw)?;
        let unit = if design.classes.is_some() { 1.0 } else { self.guard.clip(&mut experts)? };
        if !design.corrects {
            experts.copy_from_slice(raw);
        }
        let present = design.side_by_side(&experts);
        let weights = self.experts.weights(present)?;
        let blend = present.blend(&weights)?;
        let mut deviations = zeros::<f64>(design.deviations())?;
        for (own, expert) in deviations.chunks_exact_mut(blend.len()).zip(present.iter()) {
            for ((deviation, value), blend) in own.iter_mut().zip(expert.unwrap_or(&[])).zip(&blend)
            {
                // The guard keeps them within 30 units, unless it is told to change nothing.
                *deviation = ((value - blend) / unit).clamp(-50.0, 50.0);
            }
        }
        if design.classes.is_some() {
            let own = &mut deviations[raw.len()..];
            own.iter_mut().zip(&blend).for_each(|(term, &share)| *term = log(share));
            let mean = own.iter().sum::<f64>() / own.len() as f64;
            own.iter_mut().for_each(|term| *term -= mean);
        }
        let terms = self.basis.terms(inputs, &deviations)?;
        let layout = self.basis.layout();
        let mut units = filled(1.0, terms.values.len())?;
        if unit.is_finite() {
            units[layout.deviations].fill(unit);
            units[layout.gates].fill(unit);
        }
        let scaled = terms.values.iter().zip(&units).map(|(term, unit)| term * unit).try_vec()?;
        Ok(Blended { experts, weights, blend, terms, units, scaled })
    }

    /// One expert at least must have answered.
    pub(super) fn forecast(
        &self,
        design: &Design,
        level: Level,
        inputs: &[f64],
        experts: &[f64],
    ) -> Result<Forecast> {
        let blended = self.blend(design, inputs, experts)?;
        let mut members = zeros(design.members() * design.outputs())?;
        let mut places = members.chunks_exact_mut(design.outputs());
        places.next().expect("the blend is a member").copy_from_slice(&blended.blend);
        let corrections = self.filters.iter().flat_map(|filter| [(filter, false), (filter, true)]);
        for (place, (filter, passing)) in places.zip(corrections) {
            blended.correct(design, level, filter, passing, place);
        }
        let shares = self.members.weights(design.side_by_side(&members))?;
        let mut values = design.side_by_side(&members).blend(&shares)?;
        let mut scale = 1.0;
        if design.classes.is_none() {
            scale = self.scale.at(level, &self.basis.layout(), &blended.terms.values)?;
            values[0] += self.offset * scale;
        }
        Ok(Forecast { values, scale, blended, members, shares })
    }

    /// The slope of the forecast in each expert, which is 0 for a missing one. They add up to 1.
    /// On classes they are the blend's weights, since the corrections are not linear there.
    pub(super) fn weights(&self, design: &Design, forecast: &Forecast) -> Result<Vec<f64>> {
        let Blended { experts, weights, terms, .. } = &forecast.blended;
        if design.classes.is_some() {
            return copied(weights);
        }
        let mut mixed = zeros::<f64>(terms.values.len())?;
        for (filter, shares) in self.filters.iter().zip(forecast.shares[1..].chunks_exact(2)) {
            let parts = mixed.iter_mut().zip(filter.coefficients(0));
            parts.for_each(|(sum, coefficient)| *sum += (shares[0] + shares[1]) * coefficient);
        }
        let mut slopes = self.basis.slopes(terms, &mixed)?;
        let missing = slopes.iter_mut().zip(experts).filter(|(_, expert)| expert.is_nan());
        missing.for_each(|(slope, _)| *slope = 0.0);
        let rest = 1.0 - slopes.iter().sum::<f64>();
        slopes.iter().zip(weights).map(|(slope, weight)| slope + rest * weight).try_vec()
    }

    /// Takes new weights for the experts, whose blend needs none of the corrections so far.
    pub(super) fn start_from(&mut self, experts: Mixer) {
        self.experts = experts;
        self.filters.iter_mut().for_each(Filter::clear);
    }

    /// Scores a forecast that this learner made.
    pub(super) fn judge(&self, design: &Design, made: Forecast, row: &Arrival) -> Result<Lesson> {
        let (truth, error) = match design.classes {
            Some(count) => {
                let truth = (0..count).map(|class| f64::from(class == row.class)).try_vec()?;
                (truth, made.score_of(row.class))
            }
            None => (vec![row.value], row.value - made.values[0]),
        };
        Ok(Lesson {
            inputs: copied(row.inputs)?,
            experts: copied(row.experts)?,
            weight: row.weight,
            batch: row.batch,
            error,
            outcome: self.coverage.outcome(error, made.scale, row.class),
            verdict: self.verdict(design, made, &truth)?,
            truth,
        })
    }

    fn verdict(&self, design: &Design, made: Forecast, truth: &[f64]) -> Result<Verdict> {
        let evidence =
            |mixer: &Mixer, values| mixer.evidence(design.side_by_side(values), truth, design.aim);
        Ok(Verdict {
            expert_evidence: evidence(&self.experts, &made.blended.experts)?,
            member_evidence: evidence(&self.members, &made.members)?,
            members: made.members,
        })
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
        for (mixer, values, half_life, evidence) in [
            (&mut self.experts, &blended.experts, EXPERTS_HALF_LIFE, verdict.expert_evidence),
            (&mut self.members, &verdict.members, MEMBERS_HALF_LIFE, verdict.member_evidence),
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
        self.coverage.check()
    }
}

impl Forecast {
    /// The value whose error would have this score.
    pub(crate) fn at(&self, score: f64) -> f64 {
        self.values[0] + self.scale * score
    }

    /// The likeliest class is in every set, so it scores below any other.
    fn score_of(&self, class: usize) -> f64 {
        f64::from(leader(aview1(&self.values)) != class) - self.values[class]
    }

    /// Whether the set that holds the scores up to `ceiling` has this class.
    pub(crate) fn admits(&self, class: usize, ceiling: f64) -> bool {
        self.score_of(class) <= ceiling.max(0.0)
    }
}

impl Blended {
    /// Writes the blend as `filter` corrects it, with or without the level that passes.
    fn correct(
        &self,
        design: &Design,
        level: Level,
        filter: &Filter,
        passing: bool,
        out: &mut [f64],
    ) {
        for (output, (value, &blend)) in out.iter_mut().zip(&self.blend).enumerate() {
            let left_out = if passing { 0.0 } else { filter.coefficients(output)[0] };
            let start = if design.classes.is_some() { log(blend) } else { blend };
            let corrected = start + filter.correction(level, &self.scaled, output) - left_out;
            // Only a crafted file can make it NaN.
            *value = if corrected.abs() <= LARGEST { corrected } else { start };
        }
        if design.classes.is_some() {
            let largest = out.iter().copied().fold(f64::MIN, f64::max);
            out.iter_mut().for_each(|value| *value = (*value - largest).exp());
            normalize(out);
        }
    }
}

impl Lesson {
    pub(super) fn check(&self, design: &Design) -> Result<()> {
        require_size("outputs of a waiting row", design.outputs(), self.truth.len())?;
        let Verdict { members, expert_evidence, member_evidence } = &self.verdict;
        require_size(
            "members of a waiting row",
            design.members() * design.outputs(),
            members.len(),
        )?;
        design.check_row(&self.inputs, &self.experts)?;
        require(self.weight > 0.0, "the weight of a waiting row", "positive", self.weight)?;
        let numbers = [self.weight, self.error, *expert_evidence, *member_evidence];
        require_bounded(numbers.iter().chain(&self.truth).chain(members))?;
        self.outcome.check()
    }
}

fn log(probability: f64) -> f64 {
    probability.max(LEAST_PROBABILITY).ln()
}
