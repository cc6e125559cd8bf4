//! What a stream is told at its start, and the sizes that follow from it.

use serde::{Deserialize, Serialize};

use super::aim::Aim;
use super::filter::Pace;
use super::mixer::Members;
use super::require_bounded;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::limits::{MAX_CLASSES, require_moderate, require_within};

/// How fast old rows lose their say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HalfLife {
    /// Never: the rows are exchangeable.
    #[default]
    None,
    /// The rows are in time order, and a row counts half as much after this many more.
    Rows(f64),
    /// The rows are in time order, and the length of the memory follows them.
    Auto,
}

impl HalfLife {
    pub(crate) fn check(self) -> Result<()> {
        let Self::Rows(rows) = self else { return Ok(()) };
        require(rows >= 1.0 && rows.is_finite(), "half_life", "finite and at least 1 row", rows)
    }
}

/// What a stream is told at its start.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Design {
    pub(crate) inputs: usize,
    /// The first is trusted until the others prove better.
    pub(crate) experts: usize,
    pub(crate) classes: Option<usize>,
    pub(crate) aim: Aim,
    pub(crate) half_life: HalfLife,
    /// Without corrections, a forecast is a convex mean of the experts as they are given.
    pub(crate) corrects: bool,
    /// The rows whose targets are still out when a batch is forecast.
    pub(crate) delay: usize,
}

impl Design {
    pub(crate) fn outputs(&self) -> usize {
        self.classes.unwrap_or(1)
    }

    pub(super) fn check(&self) -> Result<()> {
        require_some("the list of experts", self.experts)?;
        require_some("the list of classes", self.outputs())?;
        require_within("the list of classes", [self.outputs(), 1], MAX_CLASSES)?;
        self.half_life.check()?;
        self.aim.check()
    }

    pub(super) fn check_row(&self, inputs: &[f64], experts: &[f64]) -> Result<()> {
        require_size("columns of inputs", self.inputs, inputs.len())?;
        let columns = self.experts.saturating_mul(self.outputs());
        require_size("columns of predictions", columns, experts.len())?;
        require_moderate(inputs, "inputs")?;
        require_bounded(experts.iter().filter(|value| !value.is_nan()))?;
        let whole = |expert: &[f64]| expert.iter().all(|value| !value.is_nan());
        if experts.chunks_exact(self.outputs()).any(whole) {
            return Ok(());
        }
        Err(Error::Unsupported("every model's prediction is missing for one of the rows".into()))
    }

    pub(super) fn paces(&self) -> Vec<Pace> {
        let all = [Pace::LASTING, Pace::SEASONAL, Pace::BRISK];
        match self.half_life {
            _ if !self.corrects => Vec::new(),
            HalfLife::None => vec![Pace::LASTING],
            HalfLife::Rows(most) => all.map(|pace| pace.within(most)).into(),
            HalfLife::Auto => all.into(),
        }
    }

    pub(super) fn memory(&self, automatic: f64) -> f64 {
        match self.half_life {
            HalfLife::None => f64::INFINITY,
            HalfLife::Rows(rows) => rows,
            HalfLife::Auto => automatic,
        }
    }

    /// On classes, the blend's own log probabilities follow the experts' deviations.
    pub(super) fn deviations(&self) -> usize {
        self.classes.map_or(self.experts, |classes| (self.experts + 1).saturating_mul(classes))
    }

    pub(super) fn side_by_side<'a>(&self, values: &'a [f64]) -> Members<'a> {
        Members { values, outputs: self.outputs() }
    }

    pub(super) fn members(&self) -> usize {
        1 + 2 * self.paces().len()
    }
}
