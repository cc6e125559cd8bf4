//! Keeps a broken expert's predictions near the others', so that nothing after it is thrown far.
//!
//! Experts *in good standing* are those whose recent error is near the best one's. Every
//! prediction is clipped to a wide band around their median.

use serde::{Deserialize, Serialize};

use super::aim::{LEAST_SIZE, Recent};
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{TryVec, filled};
use crate::runtime::stored;

/// Long enough to span a quiet night of half-hours, short enough to follow a season.
const HALF_LIFE: f64 = 70.0;
/// An expert stands well up to this multiple of the least recent error.
const STANDING: f64 = 3.0;
/// Half the band, in least recent errors: twelve standard deviations, which sound experts keep to.
const REACH: f64 = 15.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Guard {
    /// Each expert's absolute error, on the rows that it answered.
    #[serde(with = "stored::list")]
    errors: Vec<Recent>,
}

impl Guard {
    pub(super) fn new(experts: usize) -> Result<Self> {
        Ok(Self { errors: filled(Recent::default(), experts)? })
    }

    /// Clips `experts` in place, and returns the least recent error among those that answered.
    pub(super) fn clip(&self, experts: &mut [f64]) -> Result<f64> {
        let known = experts.iter().zip(&self.errors).filter(|(value, _)| !value.is_nan());
        let known = known.filter_map(|(&value, error)| Some((value, error.mean()?)));
        let Some(least) = known.clone().map(|(_, error)| error.max(0.0)).reduce(f64::min) else {
            return Ok(f64::INFINITY);
        };
        let sound = known.filter(|&(_, error)| error <= STANDING * least);
        let mut sound = sound.map(|(value, _)| value).try_vec()?;
        sound.sort_unstable_by(f64::total_cmp);
        let median = (sound[(sound.len() - 1) / 2] + sound[sound.len() / 2]) / 2.0;
        for value in experts {
            *value = value.clamp(median - REACH * least, median + REACH * least);
        }
        // Differences below the rounding of the predictions mean nothing.
        Ok(least.max(f64::EPSILON * median.abs()).max(LEAST_SIZE))
    }

    pub(super) fn learn(&mut self, experts: &[f64], target: f64) {
        for (error, value) in self.errors.iter_mut().zip(experts) {
            if !value.is_nan() {
                error.add((value - target).abs(), HALF_LIFE);
            }
        }
    }

    pub(super) fn check(&self, experts: usize) -> Result<()> {
        require_size("experts of the guard", experts, self.errors.len())?;
        self.errors.iter().try_for_each(|error| error.check())
    }
}
