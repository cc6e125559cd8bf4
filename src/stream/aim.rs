//! What a forecast aims at, and how every learner of a stream follows it.
//!
//! The learners all do least squares. Another loss reaches them as a *pull*: the Newton step on
//! that loss from the current forecast, which takes the place of the residual.

use serde::{Deserialize, Serialize};

use crate::Loss;
use crate::runtime::error::{Result, require};
use crate::runtime::limits::MAX_VALUE;

/// An error counts in full up to this many typical ones: five standard deviations of normal noise.
pub(super) const OUTLIER: f64 = 6.0;
/// Noise all but never stays below this share of its mean size for so many rows.
const DWARFED: f64 = 0.003;
const DWARFED_ROWS: u8 = 6;
/// Sizes divide errors, so none is below this.
pub(super) const LEAST_SIZE: f64 = 1e-150;
/// No stored number is larger: targets are at most 1e100, and no learner multiplies them by 1e20.
pub(super) const LARGEST: f64 = 1e20 * MAX_VALUE;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Aim {
    /// The mean, or the probability of each class.
    Mean,
    Huber {
        delta: f64,
    },
    Quantile {
        tau: f64,
    },
}

impl Aim {
    /// The aim of a regression under `loss`.
    pub(crate) fn of(loss: Loss) -> Self {
        match loss {
            Loss::Absolute => Self::Quantile { tau: 0.5 },
            Loss::Quantile { tau } => Self::Quantile { tau },
            Loss::Huber { delta } => Self::Huber { delta },
            _ => Self::Mean,
        }
    }

    /// `residual` is the target less the forecast, and `typical` its usual size.
    pub(super) fn pull(self, residual: f64, typical: f64) -> f64 {
        match self {
            Self::Mean => residual,
            // Where delta is small beside the noise, the loss curves little and the step is long.
            Self::Huber { delta } => residual.clamp(-delta, delta) / delta * typical.max(delta),
            Self::Quantile { .. } if residual == 0.0 => 0.0,
            // Logistic noise has the density 1.39 tau (1 - tau) / typical at its quantile.
            Self::Quantile { tau } => {
                (tau - f64::from(residual < 0.0)) * typical / (1.39 * (tau * (1.0 - tau)).max(1e-3))
            }
        }
    }

    /// What a row tells of the aim, beside what it tells of a median or a mean.
    pub(super) fn precision(self) -> f64 {
        match self {
            Self::Quantile { tau } => 4.0 * tau * (1.0 - tau),
            _ => 1.0,
        }
    }

    /// Twice the log likelihood that is lost to `residual`, roughly.
    pub(super) fn cost(self, residual: f64, typical: f64) -> f64 {
        let ratio = (residual / typical).clamp(-1e50, 1e50);
        match self {
            Self::Mean => 0.64 * ratio * ratio,
            Self::Huber { delta } => {
                let (knee, size) = (delta / typical, ratio.abs());
                let inner = size.min(knee);
                0.64 * inner * (2.0 * size - inner) / knee.clamp(LEAST_SIZE, 1.0)
            }
            Self::Quantile { tau } => 4.0 * ratio * (tau - f64::from(ratio < 0.0)),
        }
    }

    pub(super) fn check(self) -> Result<()> {
        match self {
            Self::Mean => Ok(()),
            Self::Huber { delta } => Loss::Huber { delta }.check(),
            Self::Quantile { tau } => Loss::Quantile { tau }.check(),
        }
    }
}

/// What is left of a row's weight one row later.
pub(super) fn retention(half_life: f64) -> f64 {
    (-1.0 / half_life).exp2()
}

/// A mean in which older values count less.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Recent {
    mean: f64,
    /// The values seen, each counted by what is left of its weight.
    mass: f64,
    /// How many sizes in a row the mean has dwarfed.
    dwarfed: u8,
    /// Whether the last size dwarfed the mean.
    towered: bool,
}

impl Recent {
    pub(super) fn mean(self) -> Option<f64> {
        (self.mass > 0.0).then_some(self.mean)
    }

    /// The mean as a size to divide by.
    pub(super) fn size(self) -> f64 {
        self.mean.max(LEAST_SIZE)
    }

    pub(super) fn add(&mut self, value: f64, half_life: f64) {
        self.mass = self.mass * retention(half_life) + 1.0;
        self.mean += (value.clamp(-LARGEST, LARGEST) - self.mean) / self.mass;
    }

    /// Adds a size in full. A mean that dwarfs several in a row stems from a glitch, and is dropped.
    pub(super) fn add_whole_size(&mut self, size: f64, half_life: f64) {
        let is_dwarfed = size > 0.0 && size < DWARFED * self.mean;
        self.dwarfed = if is_dwarfed { self.dwarfed.saturating_add(1) } else { 0 };
        if self.dwarfed >= DWARFED_ROWS {
            *self = Self::default();
        }
        self.add(size, half_life);
    }

    /// Adds a size. One outlier moves the mean little, while a run of them raises it geometrically.
    pub(super) fn add_size(&mut self, size: f64, half_life: f64) {
        // Twice a million times the mean, and the mean was rounding error that says nothing.
        let towers = size > 1e6 * self.mean;
        let settled = self.mass > 4.0 && !(std::mem::replace(&mut self.towered, towers) && towers);
        self.add_whole_size(if settled { size.min(OUTLIER * self.mean) } else { size }, half_life);
    }

    pub(super) fn check(self) -> Result<()> {
        require((0.0..=LARGEST).contains(&self.mass), "a count of rows", "0 or more", self.mass)?;
        super::require_bounded(&[self.mean])
    }
}
