//! Quantiles of the next error, which keep their coverage when the errors change.
//!
//! A *score* is an error over the scale expected for it, or for classes the probability denied to
//! the true one. A quantile is read among the recent scores, at a level that is moved after every
//! row by whether the target fell below it (Gibbs and Candes 2021). Over T rows the share below
//! then differs from the level asked for by the net move over the step times T.

use std::f64::consts::FRAC_PI_2;

use serde::{Deserialize, Serialize};

use super::aim::{LEAST_SIZE, Recent};
use super::require_bounded;
use crate::runtime::error::{Result, require, require_all, require_size};
use crate::runtime::memory::{Grow, zeros};

use crate::runtime::stored;

/// The scores kept: enough for a 99.9% interval.
const WINDOW: usize = 2048;
/// The levels that are steered. Others are interpolated.
const LEVELS: [f64; 13] =
    [0.0005, 0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995, 0.9995];
/// A level's step, over its standard deviation. A 90% interval mends its coverage in 500 rows.
const STEP: f64 = 0.01;
/// Long, so that the run of errors after a break is not taken for the usual.
const RUNS_HALF_LIFE: f64 = 300.0;
/// Fifty errors in a row are worth one at least.
const LEAST_INDEPENDENCE: f64 = 0.02;

/// Where a score fell among the quantiles that were issued for it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    score: f64,
    class: usize,
    /// How many of the steered quantiles lay below the score, and how many above.
    passed: u8,
    unreached: u8,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// A ring, whose oldest entry is at `oldest` once it is full.
    #[serde(with = "stored::list")]
    recent: Vec<Outcome>,
    oldest: usize,
    #[serde(with = "stored::floats")]
    sorted: Vec<f64>,
    /// Where each of [`LEVELS`] is read. They may leave [0, 1], and never fall out of order.
    steered: [f64; LEVELS.len()],
}

impl Coverage {
    pub(super) fn new() -> Self {
        Self { recent: Vec::new(), oldest: 0, sorted: Vec::new(), steered: LEVELS }
    }

    pub(super) fn estimate(&self, level: f64) -> f64 {
        if self.sorted.is_empty() { 0.0 } else { read(&self.sorted, self.steer(level)) }
    }

    /// Infinite where there are too few scores for the level.
    pub(super) fn quantile(&self, level: f64) -> f64 {
        self.quantile_among(&self.sorted, level)
    }

    /// The same among the scores of each class.
    pub(super) fn class_quantiles(&self, level: f64, classes: usize) -> Result<Vec<f64>> {
        let (mut quantiles, mut scores) = (zeros(classes)?, Vec::new());
        for (class, quantile) in quantiles.iter_mut().enumerate() {
            let own = self.recent.iter().filter(|outcome| outcome.class == class);
            scores.refill(own.map(|outcome| outcome.score))?;
            scores.sort_unstable_by(f64::total_cmp);
            *quantile = self.quantile_among(&scores, level);
        }
        Ok(quantiles)
    }

    fn quantile_among(&self, sorted: &[f64], level: f64) -> f64 {
        // The addend forgives the rounding of a level such as (1 - 0.9) / 2.
        if sorted.is_empty() || level.min(1.0 - level) * (sorted.len() + 1) as f64 + 1e-9 < 1.0 {
            return f64::INFINITY.copysign(level - 0.5);
        }
        read(sorted, self.steer(level))
    }

    fn steer(&self, level: f64) -> f64 {
        let right = LEVELS.partition_point(|&steered| steered < level).clamp(1, LEVELS.len() - 1);
        let share = (level - LEVELS[right - 1]) / (LEVELS[right] - LEVELS[right - 1]);
        self.steered[right - 1] + share * (self.steered[right] - self.steered[right - 1])
    }

    pub(super) fn outcome(&self, error: f64, scale: f64, class: usize) -> Outcome {
        // After a run of exact forecasts the scale is all but zero.
        let score = (error / scale.max(LEAST_SIZE)).clamp(-1e6, 1e6);
        if self.sorted.is_empty() {
            return Outcome { score, class, passed: 0, unreached: 0 };
        }
        let quantiles = self.steered.map(|level| read(&self.sorted, level));
        let passed = quantiles.iter().filter(|&&quantile| quantile < score).count() as u8;
        let unreached = quantiles.iter().filter(|&&quantile| quantile > score).count() as u8;
        Outcome { score, class, passed, unreached }
    }

    pub(super) fn learn(&mut self, outcome: Outcome, step: f64) -> Result<()> {
        for (index, (steered, level)) in self.steered.iter_mut().zip(LEVELS).enumerate() {
            // A score that ties with a quantile moves nothing.
            let up = f64::from(index < outcome.passed.into()) * level;
            let down = f64::from(LEVELS.len() - index <= outcome.unreached.into()) * (1.0 - level);
            *steered += STEP * step * (level * (1.0 - level)).sqrt() * (up - down);
            *steered = steered.clamp(-1.0, 2.0);
        }
        self.steered.sort_unstable_by(f64::total_cmp);
        if self.recent.len() < WINDOW {
            self.recent.try_push(outcome)?;
            self.sorted.make_room(self.recent.capacity())?;
        } else {
            let gone = std::mem::replace(&mut self.recent[self.oldest], outcome).score;
            self.oldest = (self.oldest + 1) % WINDOW;
            self.sorted.remove(self.sorted.partition_point(|&score| score < gone).min(WINDOW - 1));
        }
        let place = self.sorted.partition_point(|&score| score < outcome.score);
        self.sorted.insert(place, outcome.score);
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        require_size("sorted scores", self.recent.len().min(WINDOW), self.sorted.len())?;
        require_size("recent scores", self.sorted.len(), self.recent.len())?;
        require(self.oldest < WINDOW, "the oldest score", "in the window", self.oldest as f64)?;
        let ordered = self.sorted.is_sorted() && self.steered.is_sorted();
        require(ordered, "scores and their levels", "in order", self.sorted.len() as f64)?;
        require_all(&self.steered, "steered levels", "from -1 to 2", |level| {
            (-1.0..=2.0).contains(&level)
        })?;
        self.recent.iter().try_for_each(|outcome| outcome.check())?;
        require_bounded(&self.sorted)
    }
}

/// How much errors come in runs, from how often one lies on the same side of the median as the last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Runs {
    last: i8,
    agreement: Recent,
}

impl Runs {
    pub(super) fn add(&mut self, side: i8) {
        self.agreement.add(f64::from(side) * f64::from(self.last), RUNS_HALF_LIFE);
        self.last = side;
    }

    /// What one error is worth beside an independent one.
    pub(super) fn independence(&self) -> f64 {
        // The correlation of normal errors with this agreement, taken as that of an AR(1) process.
        let correlation = (FRAC_PI_2 * self.agreement.size().min(1.0)).sin();
        ((1.0 - correlation) / (1.0 + correlation)).max(LEAST_INDEPENDENCE)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.agreement.check()
    }
}

impl Outcome {
    pub(super) fn size(self) -> f64 {
        self.score.abs()
    }

    /// 1 above the median that was issued, -1 below, and 0 on it.
    pub(super) fn side(self) -> i8 {
        let past_the_middle = |count: u8| i8::from(usize::from(count) > LEVELS.len() / 2);
        past_the_middle(self.passed) - past_the_middle(self.unreached)
    }

    pub(super) fn check(self) -> Result<()> {
        require_bounded(&[self.score])
    }
}

/// Interpolates among the scores. Beyond them, each 1% of level adds a tenth of their range.
fn read(sorted: &[f64], level: f64) -> f64 {
    let (count, last) = (sorted.len() as f64, sorted.len() - 1);
    let place = level * (count + 1.0) - 1.0;
    let within = place.clamp(0.0, last as f64);
    let (left, right) = (sorted[within as usize], sorted[(within as usize + 1).min(last)]);
    let beyond = (level - level.clamp(0.0, 1.0)) * 10.0 * (sorted[last] - sorted[0]);
    left + within.fract() * (right - left) + beyond
}
