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
/// A bias is followed more quickly, so that a new level does not pass for scatter for long.
const BIAS_HALF_LIFE: f64 = 20.0;
/// The scatter divides residuals that still hold the bias, so it is at least this share of an error.
const LEAST_SCATTER: f64 = 1e-3;
/// An expert stands well up to this multiple of the least recent error.
const STANDING: f64 = 3.0;
/// Half the band, in least recent errors: twelve standard deviations, which sound experts keep to.
const REACH: f64 = 15.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Guard {
    #[serde(with = "stored::list")]
    errors: Vec<Errors>,
}

/// An expert's recent errors, on the rows that it answered.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Errors {
    size: Recent,
    bias: Recent,
    /// Their size about the bias.
    scatter: Recent,
}

impl Guard {
    pub(super) fn new(experts: usize) -> Result<Self> {
        Ok(Self { errors: filled(Errors::default(), experts)? })
    }

    /// Clips `experts` in place, and returns the least recent scatter among those that answered.
    pub(super) fn clip(&self, experts: &mut [f64]) -> Result<f64> {
        let known = experts.iter().zip(&self.errors).filter(|(value, _)| !value.is_nan());
        let scatter = known
            .clone()
            .filter_map(|(_, errors)| errors.scatter.mean())
            .fold(f64::INFINITY, f64::min);
        let known = known.filter_map(|(&value, errors)| Some((value, errors.size.mean()?)));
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
        Ok(scatter
            .clamp(LEAST_SCATTER * least, least)
            .max(f64::EPSILON * median.abs())
            .max(LEAST_SIZE))
    }

    pub(super) fn learn(&mut self, experts: &[f64], target: f64) {
        for (error, value) in self.errors.iter_mut().zip(experts) {
            if !value.is_nan() {
                let Errors { size, bias, scatter } = error;
                size.add_whole_size((value - target).abs(), HALF_LIFE);
                scatter
                    .add_whole_size((value - target - bias.mean().unwrap_or(0.0)).abs(), HALF_LIFE);
                bias.add(value - target, BIAS_HALF_LIFE);
            }
        }
    }

    pub(super) fn check(&self, experts: usize) -> Result<()> {
        require_size("experts of the guard", experts, self.errors.len())?;
        self.errors
            .iter()
            .flat_map(|own| [own.size, own.bias, own.scatter])
            .try_for_each(Recent::check)
    }
}
