//! Quantiles of the next conformal score, which keep their coverage when the scores change.
//!
//! A quantile is read among the recent scores, at a level that is moved after every row by whether
//! the score fell below it (Gibbs and Candes 2021). Over T rows the share below then differs from
//! the level asked for by the level's net move, over the step times T.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::require_bounded;
use crate::runtime::error::{Result, require, require_all, require_size};
use crate::runtime::stored;

/// The scores kept: enough for a 99.9% interval.
pub(super) const WINDOW: usize = 2048;
/// The levels that adapt. Others are interpolated.
const LEVELS: [f64; 13] =
    [0.0005, 0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995, 0.9995];
/// A level's step, over its standard deviation. A 90% interval mends its coverage in 500 rows.
const STEP: f64 = 0.01;
/// Errors within a batch are alike, so steps shrink for batches above this many rows.
const SMALL_BATCH: f64 = 8.0;
/// No sample weight lengthens a step by more than this.
const LONGEST_STEP: f64 = 8.0;
/// Weights are rounded up to multiples of one over this, so that their totals are exact.
const WEIGHT_STEPS: f64 = (1 << 20) as f64;

/// A score, and where it fell among the quantiles that were issued for it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ranked {
    score: f64,
    class: usize,
    /// How many of the quantiles lay below the score, and how many above.
    below: usize,
    above: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Quantiles {
    /// The score, weight and class of the latest rows, oldest first.
    recent: VecDeque<(f64, f64, usize)>,
    sorted: Sorted,
    /// Where each of [`LEVELS`] is read. They may leave [0, 1], and never fall out of order.
    adapted: [f64; LEVELS.len()],
}

/// Weighted scores in rising order.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Sorted {
    #[serde(with = "stored::floats")]
    scores: Vec<f64>,
    /// The weight of each score and of all before it.
    #[serde(with = "stored::floats")]
    totals: Vec<f64>,
}

impl Quantiles {
    pub(super) fn new() -> Self {
        Self { recent: VecDeque::new(), sorted: Sorted::default(), adapted: LEVELS }
    }

    pub(super) fn len(&self) -> usize {
        self.recent.len()
    }

    /// Always finite.
    pub(super) fn estimate(&self, level: f64) -> f64 {
        self.sorted.read(self.adapt(level))
    }

    /// Infinite where there are too few scores for the level.
    pub(super) fn bound(&self, level: f64) -> f64 {
        self.bound_among(&self.sorted, level)
    }

    /// The same among the scores of one class.
    pub(super) fn class_bound(&self, level: f64, class: usize) -> f64 {
        let mut sorted = Sorted::default();
        for &(score, weight, _) in self.recent.iter().filter(|(.., label)| *label == class) {
            sorted.insert(score, weight);
        }
        self.bound_among(&sorted, level)
    }

    fn bound_among(&self, sorted: &Sorted, level: f64) -> f64 {
        // The addend forgives the rounding of a level such as (1 - 0.9) / 2.
        if level.min(1.0 - level) * (sorted.scores.len() + 1) as f64 + 1e-9 < 1.0 {
            return f64::INFINITY.copysign(level - 0.5);
        }
        sorted.read(self.adapt(level))
    }

    fn adapt(&self, level: f64) -> f64 {
        let right = LEVELS.partition_point(|&known| known < level).clamp(1, LEVELS.len() - 1);
        let share = (level - LEVELS[right - 1]) / (LEVELS[right] - LEVELS[right - 1]);
        self.adapted[right - 1] + share * (self.adapted[right] - self.adapted[right - 1])
    }

    pub(super) fn rank(&self, score: f64, class: usize) -> Ranked {
        let quantiles = self.adapted.map(|level| self.sorted.read(level));
        let below = quantiles.iter().filter(|&&quantile| quantile < score).count();
        let above = quantiles.iter().filter(|&&quantile| quantile > score).count();
        Ranked { score, class, below, above }
    }

    /// `weight` is relative to a mean of 1, and `batch` the rows that were forecast together.
    pub(super) fn learn(&mut self, ranked: Ranked, weight: f64, batch: usize) {
        let step = STEP * weight.min(LONGEST_STEP) / (batch as f64 / SMALL_BATCH).max(1.0).sqrt();
        for (index, (adapted, level)) in self.adapted.iter_mut().zip(LEVELS).enumerate() {
            // A score that ties with a quantile moves nothing.
            let up = f64::from(index < ranked.below) * level;
            let down = f64::from(LEVELS.len() - index <= ranked.above) * (1.0 - level);
            *adapted += step * (level * (1.0 - level)).sqrt() * (up - down);
            *adapted = adapted.clamp(-1.0, 2.0);
        }
        self.adapted.sort_unstable_by(f64::total_cmp);
        if self.recent.len() == WINDOW
            && let Some((score, weight, _)) = self.recent.pop_front()
        {
            self.sorted.remove(score, weight);
        }
        let weight = (weight * WEIGHT_STEPS).ceil() / WEIGHT_STEPS;
        self.recent.push_back((ranked.score, weight, ranked.class));
        self.sorted.insert(ranked.score, weight);
    }

    pub(super) fn check(&self) -> Result<()> {
        let Sorted { scores, totals } = &self.sorted;
        for size in [self.recent.len(), scores.len(), totals.len()] {
            require_size("recent scores", self.recent.len().min(WINDOW), size)?;
        }
        let ordered = scores.is_sorted() && totals.is_sorted() && self.adapted.is_sorted();
        require(ordered, "scores and their levels", "in order", scores.len() as f64)?;
        require_all(&self.adapted, "adapted levels", "from -1 to 2", |level| {
            (-1.0..=2.0).contains(&level)
        })?;
        self.recent.iter().try_for_each(|&(score, weight, _)| require_bounded(&[score, weight]))?;
        require_bounded(scores.iter().chain(totals))
    }
}

impl Ranked {
    pub(super) fn is_zero(self) -> bool {
        self.score == 0.0
    }

    pub(super) fn check(self) -> Result<()> {
        require_bounded(&[self.score])
    }
}

impl Sorted {
    /// It goes after its equals, so that the oldest of them is the first.
    fn insert(&mut self, score: f64, weight: f64) {
        let place = self.scores.partition_point(|&other| other <= score);
        self.scores.insert(place, score);
        self.totals.insert(place, self.total_before(place));
        self.totals[place..].iter_mut().for_each(|total| *total += weight);
    }

    fn remove(&mut self, score: f64, weight: f64) {
        let place = self.scores.partition_point(|&other| other < score).min(self.scores.len() - 1);
        self.scores.remove(place);
        self.totals.remove(place);
        self.totals[place..].iter_mut().for_each(|total| *total -= weight);
    }

    fn total_before(&self, place: usize) -> f64 {
        place.checked_sub(1).map_or(0.0, |last| self.totals[last])
    }

    /// The split conformal quantile: the new row counts as one more score of mean weight, on the
    /// far side. It is the outermost score for a level beyond them all, and 0 without any.
    fn read(&self, level: f64) -> f64 {
        let Some(total) = self.totals.last() else { return 0.0 };
        let new = total / self.scores.len() as f64;
        let rank = level * (total + new) - new / 2.0;
        self.scores[self.totals.partition_point(|&total| total < rank).min(self.scores.len() - 1)]
    }
}
