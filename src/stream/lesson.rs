//! A row whose target has come, with the judgement of what was forecast for it.

use super::coverage::Outcome;
use super::forecast::Forecast;
use super::learner::Learner;
use super::mixer::Mixer;
use super::{Design, require_bounded};
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, copied};
use crate::runtime::stored;
use serde::{Deserialize, Serialize};

/// A row with its target, and with what was forecast for it before the target was known.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lesson {
    #[serde(with = "stored::floats")]
    pub(super) inputs: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) experts: Vec<f64>,
    /// The value, or 1 for the true class and 0 for the others.
    #[serde(with = "stored::floats")]
    pub(super) truth: Vec<f64>,
    /// Beside a mean of 1.
    pub(super) weight: f64,
    /// The rows that were forecast together.
    pub(super) batch: usize,
    pub(super) error: f64,
    pub(super) outcome: Outcome,
    pub(super) verdict: Verdict,
}

/// What the mixers learn from a forecast.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Verdict {
    #[serde(with = "stored::floats")]
    pub(super) members: Vec<f64>,
    pub(super) expert_evidence: f64,
    pub(super) member_evidence: f64,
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

impl Learner {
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

    pub(super) fn verdict(
        &self,
        design: &Design,
        made: Forecast,
        truth: &[f64],
    ) -> Result<Verdict> {
        let evidence =
            |mixer: &Mixer, values| mixer.evidence(design.side_by_side(values), truth, design.aim);
        Ok(Verdict {
            expert_evidence: evidence(&self.experts, &made.blended.experts)?,
            member_evidence: evidence(&self.members, &made.members)?,
            members: made.members,
        })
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
