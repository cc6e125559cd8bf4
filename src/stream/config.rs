//! What a stream is told at its start.

use serde::{Deserialize, Serialize};

use super::kalman::Prior;
use super::require_bounded;
use crate::Loss;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::limits::{MAX_CLASSES, require_moderate, require_within};

/// How fast old rows lose their weight.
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

    /// The half-life in rows, where `automatic` is what [`HalfLife::Auto`] stands for.
    pub(super) fn rows_or(self, automatic: f64) -> f64 {
        match self {
            Self::None => f64::INFINITY,
            Self::Rows(rows) => rows,
            Self::Auto => automatic,
        }
    }
}

/// What is left of a row's weight one row later.
pub(super) fn discount(half_life: f64) -> f64 {
    (-1.0 / half_life).exp2()
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Config {
    pub(crate) inputs: usize,
    pub(crate) experts: usize,
    pub(crate) classes: Option<usize>,
    /// Squared, Huber or quantile. Among classes it is squared: the Brier score.
    pub(crate) loss: Loss,
    pub(crate) half_life: HalfLife,
    /// Whether the first expert is a local stack. Only then is the blend corrected; otherwise a
    /// forecast is a convex mean of the experts.
    pub(crate) stacked: bool,
    /// The rows whose targets are still out when a batch is forecast.
    pub(crate) delay: usize,
}

impl Config {
    pub(crate) fn outputs(&self) -> usize {
        self.classes.unwrap_or(1)
    }

    /// That of the Kalman filter which corrects a stack.
    pub(super) fn prior(&self) -> Prior {
        match self.half_life {
            HalfLife::None => Prior::STATIC,
            HalfLife::Rows(most) => Prior::DRIFTING.within(most),
            HalfLife::Auto => Prior::DRIFTING,
        }
    }

    /// The experts' deviations from the blend. Among classes, the blend's log probabilities follow.
    pub(super) fn deviations(&self) -> usize {
        self.classes.map_or(self.experts, |classes| (self.experts + 1).saturating_mul(classes))
    }

    pub(super) fn check(&self) -> Result<()> {
        require_some("the list of experts", self.experts)?;
        require_some("the list of classes", self.outputs())?;
        require_within("the list of classes", [self.outputs(), 1], MAX_CLASSES)?;
        self.half_life.check()?;
        self.loss.check_of_residuals(self.classes.is_some())
    }

    pub(super) fn check_row(&self, inputs: &[f64], experts: &[f64]) -> Result<()> {
        require_size("columns of inputs", self.inputs, inputs.len())?;
        let columns = self.experts.saturating_mul(self.outputs());
        require_size("columns of predictions", columns, experts.len())?;
        require_moderate(inputs, "inputs")?;
        require_bounded(experts.iter().filter(|value| !value.is_nan()))?;
        if experts.iter().step_by(self.outputs()).all(|value| value.is_nan()) {
            return Err(Error::Empty("the list of models that answered a row"));
        }
        Ok(())
    }
}
