//! A *renewal* joins the recent rows to the training rows, and trains on them again.
//!
//! A new row counts at once, as a voter and in the online state. What costs a pass over all rows
//! (the folds, the calibrator, a stack's fit) waits for a renewal. Renewals come at geometrically
//! growing counts of rows, so the cost for each row is bounded, and no answer depends on which
//! others were asked for.
//!
//! | Rows | Kept | A vote | A stack |
//! | --- | --- | --- | --- |
//! | Exchangeable | All | Keeps alpha and beta | Is refitted |
//! | In time order | A window of the latest | Likewise | Is refitted if [`refit`] says so |

mod refit;

use std::sync::Arc;

use super::output::Output;
use super::params::FOLDS;
use super::train::{FoldPlan, Task, groups_with_copies, train};
use super::training::{OutOfFold, Training, TrainingRows};
use crate::runtime::error::Result;
use crate::{Control, HalfLife};

/// A vote renews when its rows have grown by one part in this many, which moves a coverage little.
const VOTE_PARTS: usize = 20;
/// Once its window is full, a stack may be refitted when the rows seen have grown this many times.
const LATE_GROWTH: usize = 4;
/// A window slides by one part in this many, so that memory varies by no more.
const WINDOW_PARTS: usize = 8;
/// A window keeps at least this many rows of positive weight, however old, and a refit needs them.
const LEAST_ROWS: usize = 4 * FOLDS;

/// The count of rows at which a stack that was fitted on `rows` is refitted: a tenth more at first,
/// and up to a quarter more later, so that all fits together cost about five times the last.
pub(super) fn next_fit(rows: usize) -> usize {
    rows + rows.div_ceil(10).max((rows / 4).saturating_sub(150))
}

impl Output {
    /// How many more rows bring on a renewal; 0 if one is due.
    pub(super) fn rows_to_renewal(&self) -> usize {
        let (trained, held) = (self.training.data.len(), self.len());
        let due = match self.window() {
            None if self.predictor.stack().is_some() => next_fit(trained),
            None => trained + trained.div_ceil(VOTE_PARTS),
            Some(window) => {
                let slide = trained.max(window).saturating_add(window / WINDOW_PARTS);
                slide.min(self.recent.refit_at.saturating_sub(self.recent.forgotten))
            }
        };
        due.saturating_sub(held)
    }

    /// How many rows are kept; `None` for all. A stack's is capped, so that a refit stays quick.
    fn window(&self) -> Option<usize> {
        let cap = self.predictor.stack().map_or(usize::MAX, |_| HalfLife::Auto.window());
        self.predictor.is_ordered().then(|| self.predictor.settings.half_life.window().min(cap))
    }

    /// An error may leave it half renewed, so callers work on a copy.
    pub(super) fn renew(&mut self, control: &Control) -> Result<()> {
        let (old, window) = (self.training.clone(), self.window());
        let first = window.map_or(0, |window| self.window_start(window));
        let mut data = self.recent.joined(&old.data, first)?;
        let (plan, mut out_of_fold);
        if let Some(window) = window {
            plan = FoldPlan::InTimeOrder { count: FOLDS.min(data.len() - 1) };
            let forecasts = self.past_forecasts(&data, first, control)?;
            let seen = self.recent.forgotten + self.len();
            if seen >= self.recent.refit_at {
                // Once the window is full, a refit gets no more rows, only later ones.
                self.recent.refit_at =
                    if seen < window { next_fit(seen) } else { LATE_GROWTH.saturating_mul(seen) };
                refit::refit_stack(self, &data, &forecasts, control)?;
            }
            out_of_fold = Some(forecasts);
        } else {
            let (targets, groups) = (std::slice::from_ref(&data.targets), data.groups.as_deref());
            let merged =
                groups_with_copies(data.rows.view(), targets, Some(&data.weights), groups)?;
            data.groups = merged.or(data.groups);
            let unscored = &self.recent.in_sample;
            plan = FoldPlan::Extended { folds: &old.folds, rows: old.data.len(), unscored };
            (out_of_fold, self.online) = (None, None);
        }
        let (folds, predictor) =
            (plan.folds(&data.targets, data.groups.as_deref())?, &mut self.predictor);
        if let Some(task) =
            predictor.vote().map(Task::TunedVote).or(window.is_none().then_some(Task::STACK))
        {
            let sample = data.sample(&predictor.preprocessor, predictor.settings.seed);
            let result = train(task, sample, &folds, &predictor.settings, control)?;
            (predictor.combiner, out_of_fold) =
                (result.combiner, out_of_fold.or(result.out_of_fold));
        }
        self.training = Arc::new(Training::new(data, folds, out_of_fold));
        self.calibrator = Arc::default();
        self.recent.clear(first);
        Ok(())
    }

    /// The number of the oldest row that stays.
    fn window_start(&self, window: usize) -> usize {
        let data = &self.training.data;
        let weights = data.weights.iter().chain(self.recent.columns(data).weights);
        let positive =
            weights.rev().zip((0..self.len()).rev()).filter(|(weight, _)| **weight > 0.0);
        let latest_start = positive.map(|(_, row)| row).nth(LEAST_ROWS).unwrap_or(0);
        self.len().saturating_sub(window).min(latest_start)
    }

    /// What was forecast for the rows of a `window` that starts at row `first`.
    fn past_forecasts(
        &self,
        window: &TrainingRows,
        first: usize,
        control: &Control,
    ) -> Result<OutOfFold> {
        let (data, earlier) = (&self.training.data, self.trained().out_of_fold(control)?);
        let recent = self.recent.columns(data).forecasts;
        let all = earlier.iter().chain((data.len()..).zip(recent.outer_iter()));
        let kept = all.filter_map(|(row, forecast)| Some((row.checked_sub(first)?, forecast)));
        OutOfFold::of_forecasts(kept, window, self.predictor.settings.bounds)
    }
}
