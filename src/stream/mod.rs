//! Blends forecasts as their targets arrive, in constant time and memory for each row.
//!
//! A row passes through four stages:
//!
//! 1. The [`guard`] clips any expert that has strayed far from the sound ones.
//! 2. A [`mixer`] gives the experts convex weights. Their mean is the *blend*.
//! 3. Each [`filter`] corrects the blend, at its own pace, by a function of the inputs and of the
//!    experts' deviations (see [`basis`]). A second mixer chooses among the corrections.
//! 4. [`scale`] says how large an error to expect, and [`coverage`] turns it into quantiles.
//!
//! Whatever judges a forecast (the second mixer, the tests for a change, the quantiles) sees the
//! one that could have been issued: made before any target of its batch, or of the `delay` rows
//! before that batch, was known.

mod aim;
mod basis;
mod coverage;
mod design;
mod filter;
mod forecast;
mod guard;
mod learner;
mod lesson;
mod mixer;
mod order;
mod recency;
mod scale;
mod symmetric;
#[cfg(test)]
mod tests;

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

pub(crate) use self::aim::Aim;
use self::aim::{LARGEST, Recent};
pub(crate) use self::design::Design;
pub use self::design::HalfLife;
pub(crate) use self::forecast::Forecast;
use self::learner::{EXPERTS_HALF_LIFE, Learner};
use self::lesson::{Arrival, Lesson};
use self::mixer::{Members, Mixer};
pub(crate) use self::order::looks_shuffled;
pub(crate) use self::recency::Recency;
use crate::data::weights::check_weights;
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::memory::{Grow, TryVec};
use crate::runtime::stored;
use crate::{Control, Features, Targets};

/// Sample weights count beside their recent mean, which has this half-life.
const WEIGHT_HALF_LIFE: f64 = 2000.0;
/// A lighter row, beside that mean, is left out: the filters divide by its weight.
const LEAST_WEIGHT: f64 = 1e-12;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stream {
    design: Design,
    current: Learner,
    /// With a delay, the learner as it was before the `waiting` rows.
    lagging: Option<Learner>,
    #[serde(with = "stored::list")]
    waiting: Vec<Lesson>,
    /// The first positive sample weight, and the recent mean of the others over it.
    first_weight: f64,
    usual_weight: Recent,
}

/// A stream at the moment when it forecasts.
#[derive(Clone, Copy)]
pub(crate) struct Forecaster<'a> {
    design: &'a Design,
    learner: &'a Learner,
}

/// Rows that were forecast together. The predictions are the experts', with NaN for a gap.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub(crate) rows: Features<'a>,
    pub(crate) targets: &'a Targets,
    /// In one scale for the whole stream. A row of zero weight is forecast, and teaches nothing.
    pub(crate) weights: &'a [f64],
}

impl Stream {
    /// `relevance` says how much each input is thought to matter, in any scale.
    pub(crate) fn new(design: Design, relevance: &[f64]) -> Result<Self> {
        design.check()?;
        let learner = || Learner::new(&design, relevance);
        Ok(Self {
            current: learner()?,
            lagging: (design.delay > 0).then(learner).transpose()?,
            waiting: Vec::new(),
            first_weight: 0.0,
            usual_weight: Recent::default(),
            design,
        })
    }

    pub(crate) fn design(&self) -> &Design {
        &self.design
    }

    /// Is told that the first expert has been replaced by one that has learned from every row so
    /// far. `record` holds the experts' predictions for rows that they did not learn from.
    pub(crate) fn absorb(&mut self, record: Batch, control: &Control) -> Result<()> {
        let mut mixer = Mixer::new(self.design.experts)?;
        for (row, &weight) in record.weights.iter().enumerate() {
            control.check()?;
            let (values, outputs) = (&mut expert_row(record.rows, row)?, self.design.outputs());
            self.lagging.as_ref().unwrap_or(&self.current).guard.clip(values)?;
            let truth = (0..outputs).map(|output| record.targets.truth(row, output)).try_vec()?;
            let (members, aim) = (Members { values, outputs }, self.design.aim);
            let weight = (over(weight, self.first_weight) / self.usual_weight.size())
                .min(LEAST_WEIGHT.recip());
            let evidence = mixer.evidence(members, &truth, aim)?;
            mixer.learn(members, &truth, weight, aim, self.design.memory(EXPERTS_HALF_LIFE))?;
            mixer.weigh(evidence * weight.min(1.0));
        }
        for learner in std::iter::once(&mut self.current).chain(&mut self.lagging) {
            learner.start_from(mixer.clone());
        }
        Ok(())
    }

    pub(crate) fn forecaster(&self) -> Forecaster<'_> {
        Forecaster { design: &self.design, learner: &self.current }
    }

    /// Forecasts every row of the batch, shows each forecast to `watch`, and then learns from them.
    /// An error leaves the stream part of the way, so callers work on a copy.
    pub(crate) fn learn(
        &mut self,
        batch: Batch,
        control: &Control,
        mut watch: impl FnMut(usize, Forecaster, &Forecast) -> Result<()>,
    ) -> Result<()> {
        let (design, known) = (&self.design, self.waiting.len());
        let issuer = Forecaster { design, learner: self.lagging.as_ref().unwrap_or(&self.current) };
        for (row, &weight) in batch.weights.iter().enumerate() {
            control.check()?;
            let (inputs, experts) = (input_row(batch.rows, row)?, expert_row(batch.rows, row)?);
            let forecast = issuer.forecast_row(&inputs, &experts, control)?;
            watch(row, issuer, &forecast)?;
            if self.first_weight == 0.0 {
                self.first_weight = weight;
            }
            let weight = over(weight, self.first_weight);
            if weight > 0.0 {
                self.usual_weight.add(weight, WEIGHT_HALF_LIFE);
            }
            let arrival = Arrival {
                inputs: &inputs,
                experts: &experts,
                value: batch.targets.value(row),
                class: batch.targets.class(row),
                weight: weight / self.usual_weight.size(),
                batch: batch.weights.len(),
            };
            if arrival.weight > LEAST_WEIGHT {
                self.waiting.try_push(issuer.learner.judge(design, forecast, &arrival)?)?;
            }
        }
        let due = self.waiting.len().saturating_sub(design.delay);
        let lessons = [&self.waiting[known..], &self.waiting[..due]];
        let learners = std::iter::once(&mut self.current).chain(&mut self.lagging);
        for (learner, lessons) in learners.zip(lessons) {
            for lesson in lessons {
                control.check()?;
                learner.learn(design, control.level, lesson)?;
            }
        }
        self.waiting.drain(..due);
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.design.check()?;
        let lagging = usize::from(self.lagging.is_some());
        require_size("lagging learners", usize::from(self.design.delay > 0), lagging)?;
        for learner in std::iter::once(&self.current).chain(&self.lagging) {
            learner.check(&self.design)?;
        }
        self.waiting.iter().try_for_each(|lesson| lesson.check(&self.design))?;
        check_weights(&[self.first_weight])?;
        self.usual_weight.check()
    }
}

impl Forecaster<'_> {
    pub(crate) fn forecast(
        &self,
        rows: Features,
        row: usize,
        control: &Control,
    ) -> Result<Forecast> {
        self.forecast_row(&input_row(rows, row)?, &expert_row(rows, row)?, control)
    }

    fn forecast_row(&self, inputs: &[f64], experts: &[f64], control: &Control) -> Result<Forecast> {
        self.design.check_row(inputs, experts)?;
        self.learner.forecast(self.design, control.level, inputs, experts)
    }

    /// Each expert's weight in a forecast. They add up to 1, and with corrections may be negative.
    pub(crate) fn weights(&self, forecast: &Forecast) -> Result<Vec<f64>> {
        self.learner.weights(self.design, forecast)
    }

    /// A quantile of the scores, for [`Forecast::at`] or [`Forecast::admits`]. It is infinite where
    /// they are too few.
    pub(crate) fn quantile(&self, level: f64) -> f64 {
        self.learner.coverage.quantile(level)
    }

    /// The same, but always finite.
    pub(crate) fn estimate(&self, level: f64) -> f64 {
        self.learner.coverage.estimate(level)
    }

    /// [`Forecaster::quantile`] among the rows of each class.
    pub(crate) fn class_quantiles(&self, level: f64) -> Result<Vec<f64>> {
        self.learner.coverage.class_quantiles(level, self.design.outputs())
    }
}

fn over(weight: f64, unit: f64) -> f64 {
    if weight > 0.0 { (weight / unit).min(LARGEST) } else { 0.0 }
}

fn input_row(rows: Features, row: usize) -> Result<Vec<f64>> {
    rows.inputs.map_or(Ok(Vec::new()), |inputs| listed(inputs.row(row)))
}

fn expert_row(rows: Features, row: usize) -> Result<Vec<f64>> {
    listed(rows.predictions.row(row))
}

fn listed(row: ArrayView1<f64>) -> Result<Vec<f64>> {
    row.iter().copied().try_vec()
}

fn require_bounded<'a>(values: impl IntoIterator<Item = &'a f64> + Clone) -> Result<()> {
    require_all(values, "a stream's numbers", "finite and at most 1e120 in size", |value| {
        value.abs() <= LARGEST
    })
}
