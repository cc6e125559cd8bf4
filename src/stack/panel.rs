//! The members' held-out predictions, from which a stack learns how to weigh them.
//!
//! The *members* are the base models and then the expert. In regression their predictions are
//! standardised like the targets.

use ndarray::{Array2, ArrayView3, s};
use serde::{Deserialize, Serialize};

use super::metric::standardised;
use super::numbers::{mean, quantile, softmax, sorted, variance};
use crate::data::targets::Targets;
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, copied_matrix, zero_matrix, zeros};

/// Numbers that a criterion is handed in one call.
const BATCH: usize = 4_000_000;

/// The way between a stack's *scores* and its predictions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Link {
    /// `center + spread * score`.
    Values { center: f64, spread: f64 },
    /// The softmax of one score for each class.
    Classes(usize),
}

impl Link {
    /// Centres and scales by the bulk of the targets, so that gross errors change nothing.
    pub(super) fn new(targets: &Targets, rows: &[usize]) -> Result<Self> {
        let Some(values) = targets.values() else { return Ok(Self::Classes(targets.outputs())) };
        let values = sorted(rows.iter().map(|&row| values[row]))?;
        // For normal targets, this is their standard deviation.
        let bulk = (quantile(&values, 0.95) - quantile(&values, 0.05)) / 3.29;
        let range = values[values.len() - 1] - values[0];
        let rare =
            || range * variance(values.iter().map(|value| (value - values[0]) / range)).sqrt();
        let spread = if bulk > 1e-6 * range || range == 0.0 { bulk } else { rare() };
        Ok(Self::Values { center: quantile(&values, 0.5), spread })
    }

    pub(super) fn outputs(self) -> usize {
        self.classes().unwrap_or(1)
    }

    pub(super) fn classes(self) -> Option<usize> {
        match self {
            Self::Values { .. } => None,
            Self::Classes(count) => Some(count),
        }
    }

    /// A member's form of a prediction.
    pub(super) fn standardised(self, value: f64) -> f64 {
        match self {
            Self::Values { center, spread } => standardised(value, center, spread),
            Self::Classes(_) => value.clamp(0.0, 1.0),
        }
    }

    pub(super) fn predict(self, scores: &mut [f64]) {
        match self {
            Self::Values { center, spread } => scores[0] = center + spread * scores[0],
            Self::Classes(_) => softmax(scores),
        }
    }
}

pub(super) struct Panel {
    pub(super) link: Link,
    /// The members that are base models.
    pub(super) models: usize,
    /// Which rows of the sample these are, rising.
    pub(super) rows: Vec<usize>,
    /// Rows by outputs, member after member.
    pub(super) members: Array2<f64>,
    pub(super) targets: Targets,
    /// They add up to the effective number of rows.
    pub(super) weights: Vec<f64>,
}

impl Panel {
    pub(super) fn new(
        link: Link,
        models: usize,
        rows: Vec<usize>,
        members: Array2<f64>,
        targets: Targets,
        mut weights: Vec<f64>,
    ) -> Self {
        let top = weights.iter().copied().fold(0.0, f64::max);
        weights.iter_mut().for_each(|weight| *weight = (*weight / top).max(1e-100));
        let factor =
            mean(weights.iter().copied()) / mean(weights.iter().map(|weight| weight * weight));
        weights.iter_mut().for_each(|weight| *weight *= factor);
        Self { link, models, rows, members, targets, weights }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn member_count(&self) -> usize {
        self.members.ncols() / self.link.outputs()
    }

    pub(super) fn members(&self, place: usize) -> &[f64] {
        self.members.row(place).to_slice().expect("members are stored row by row")
    }

    /// The standardised target.
    pub(super) fn value(&self, place: usize) -> f64 {
        self.link.standardised(self.targets.value(place))
    }

    /// The places of those of `rows` that are here.
    pub(super) fn places(&self, rows: &[usize]) -> Result<Vec<usize>> {
        (0..self.len()).filter(|&place| rows.binary_search(&self.rows[place]).is_ok()).try_vec()
    }

    pub(super) fn select(&self, places: &[usize]) -> Result<Self> {
        let mut members = zero_matrix(places.len(), self.members.ncols())?;
        members
            .outer_iter_mut()
            .zip(places)
            .for_each(|(mut out, &place)| out.assign(&self.members.row(place)));
        let rows = places.iter().map(|&place| self.rows[place]).try_vec()?;
        let weights = places.iter().map(|&place| self.weights[place]).try_vec()?;
        Ok(Self::new(self.link, self.models, rows, members, self.targets.select(places)?, weights))
    }

    pub(super) fn without_expert(&self) -> Result<Self> {
        let members =
            copied_matrix(self.members.slice(s![.., ..self.models * self.link.outputs()]))?;
        let (rows, weights) = (copied(&self.rows)?, copied(&self.weights)?);
        Ok(Self {
            rows,
            members,
            weights,
            targets: self.targets.select(&self.everyone()?)?,
            ..*self
        })
    }

    /// The criterion of `count` candidates on the rows at `places`. `scores(place, candidate, out)`
    /// gives a candidate's scores. What cannot be judged counts as infinitely bad.
    pub(super) fn judge(
        &self,
        criterion: Criterion,
        places: &[usize],
        count: usize,
        mut scores: impl FnMut(usize, usize, &mut [f64]),
    ) -> Result<Vec<f64>> {
        let (outputs, targets) = (self.link.outputs(), self.targets.select(places)?);
        let weights = places.iter().map(|&place| self.weights[place]).try_vec()?;
        // A caller's loss of counts or amounts, such as a deviance, may refuse a trial at or below 0.
        let floor = match (criterion, self.link, targets.values()) {
            (Criterion::Own(_), Link::Values { spread, .. }, Some(values))
                if values.iter().all(|&value| value >= 0.0) =>
            {
                1e-6 * spread
            }
            _ => f64::MIN,
        };
        let batch = (BATCH / (places.len() * outputs)).clamp(1, count);
        let (mut memory, mut verdicts) = (zeros(batch * places.len() * outputs)?, Vec::new());
        for first in (0..count).step_by(batch) {
            let size = batch.min(count - first);
            for (line, &place) in memory.chunks_exact_mut(batch * outputs).zip(places) {
                for (candidate, out) in (first..first + size).zip(line.chunks_exact_mut(outputs)) {
                    scores(place, candidate, out);
                    self.link.predict(out);
                    out[0] = out[0].max(floor);
                }
            }
            let predicted = ArrayView3::from_shape((places.len(), batch, outputs), &memory);
            let predicted = predicted.expect("the memory was sized from this shape");
            verdicts.extend(criterion.scores(
                &targets,
                predicted.slice(s![.., ..size, ..]),
                &weights,
            )?);
        }
        verdicts
            .iter_mut()
            .filter(|verdict| verdict.is_nan())
            .for_each(|verdict| *verdict = f64::INFINITY);
        Ok(verdicts)
    }

    pub(super) fn everyone(&self) -> Result<Vec<usize>> {
        (0..self.len()).try_vec()
    }
}
