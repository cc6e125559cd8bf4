//! Classical COBRA: a row votes when at least `min_agree` models are within `epsilon`.
//!
//! That is a window kernel of bandwidth `1 / epsilon` on the `min_agree`-th smallest gap between
//! predictions, so the shared search serves it, once for each `min_agree`.

use ndarray::{ArrayView2, Axis};

use super::grid::{Surface, Tuned, best_candidate, choose, geometric_between};
use super::objective::Objective;
use super::strategy::Strategy;
use crate::runtime::error::{Result, require_all, require_some};
use crate::runtime::limits::{MAX_CANDIDATES, MAX_PARAMETER, MAX_VALUE, require_within};
use crate::runtime::memory::{Grow, TryVec, copied, zero_matrix};
use crate::{Candidate, Candidates, Control, Distance};

/// Widens the window slightly, so that a gap of exactly epsilon survives normalisation.
const INCLUSIVE: f64 = 1.0 - 1e-9;
/// Each count costs a whole search, so with more models than this the counts are spread evenly.
const MAX_COUNTS: usize = 20;

/// The candidates of classical COBRA. In its [`Tuned`], alpha is epsilon and beta is `min_agree`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Classical {
    /// In the units of the target. The default ones are evenly spaced in the log, from the smallest
    /// to the largest gaps between the voters' predictions.
    pub epsilons: Candidates,
    /// By default every count from 1 to the number of models.
    pub min_agree: Option<Vec<usize>>,
}

impl Default for Classical {
    fn default() -> Self {
        Self { epsilons: Candidates::Default(300), min_agree: None }
    }
}

/// From an epsilon to the window's bandwidth, and back. `multiplier` normalises a raw gap.
pub(crate) fn reciprocal(value: f64, multiplier: f64) -> f64 {
    let multiplier = if multiplier > 0.0 { multiplier } else { 1.0 };
    INCLUSIVE / (value * multiplier).max(1.0 / MAX_PARAMETER)
}

impl Classical {
    /// `predictions` are the voters' raw ones.
    pub(crate) fn tune(
        &self,
        objective: &Objective,
        predictions: ArrayView2<f64>,
        multiplier: f64,
        adaptive: bool,
        control: &Control,
    ) -> Result<Tuned> {
        let counts = self.counts(predictions.ncols())?;
        let objective_for =
            |columns: usize| objective.with_distance(Distance::Agreement { columns });
        let reciprocals =
            |values: &[f64]| values.iter().map(|&value| reciprocal(value, multiplier)).try_vec();
        if adaptive {
            let searches = counts
                .iter()
                .map(|&count| Strategy::Adaptive.tune(&objective_for(count)?, None, control));
            let searches: Vec<Tuned> = searches.collect::<Result<_>>()?;
            let best = choose(searches.iter().map(|search| search.score))?;
            let Tuned { best: at, score, standard_error, .. } = searches[best];
            let at =
                Candidate { alpha: reciprocal(at.beta, multiplier), beta: counts[best] as f64 };
            let mut tuned = Tuned { standard_error, ..Tuned::new(at, score, Vec::new()) };
            for (search, &count) in searches.into_iter().zip(&counts) {
                for Surface { betas, scores, sample, .. } in search.history {
                    let (alphas, betas) = (reciprocals(&betas)?, vec![count as f64]);
                    tuned.history.push(Surface {
                        alphas,
                        betas,
                        scores: scores.reversed_axes(),
                        sample,
                    });
                }
            }
            return Ok(tuned);
        }
        require_within("the grid", [self.epsilons.len(), counts.len()], MAX_CANDIDATES)?;
        let epsilons = self.epsilons(predictions, &objective.smoother.voters.eligible)?;
        let (bandwidths, mut scores) =
            (reciprocals(&epsilons)?, zero_matrix(epsilons.len(), counts.len())?);
        for (mut column, &count) in scores.axis_iter_mut(Axis(1)).zip(&counts) {
            column.assign(&objective_for(count)?.grid(&[0.0], &bandwidths, None, control)?.row(0));
        }
        let betas = counts.iter().map(|&count| count as f64).try_vec()?;
        let history = vec![Surface { alphas: epsilons, betas, scores, sample: None }];
        let (best, score) = best_candidate(&history)?;
        Ok(Tuned::new(best, score, history))
    }

    fn counts(&self, models: usize) -> Result<Vec<usize>> {
        let Some(counts) = &self.min_agree else {
            let steps = models.clamp(2, MAX_COUNTS) - 1;
            let spread = (0..=steps).map(|step| {
                (1.0 + (step * (models - 1)) as f64 / steps as f64).round_ties_even() as usize
            });
            let mut counts: Vec<usize> = spread.collect();
            counts.dedup();
            return Ok(counts);
        };
        require_some("min_agree", counts.len())?;
        counts.iter().try_for_each(|&columns| Distance::Agreement { columns }.check(models))?;
        copied(counts)
    }

    fn epsilons(&self, predictions: ArrayView2<f64>, eligible: &[usize]) -> Result<Vec<f64>> {
        require_some("epsilon", self.epsilons.len())?;
        if let Some(given) = self.epsilons.given() {
            require_all(given, "epsilon", "between 0 and 1e100", |value| {
                (0.0..=MAX_VALUE).contains(&value)
            })?;
            return copied(given);
        }
        let (mut gaps, mut widest) = (Vec::new(), 0.0f64);
        gaps.make_room(eligible.len() * predictions.ncols())?;
        for column in predictions.columns() {
            let mut sorted = eligible.iter().map(|&row| column[row]).try_vec()?;
            sorted.sort_unstable_by(f64::total_cmp);
            let range = sorted[sorted.len() - 1] - sorted[0];
            // Gaps far below a model's range are rounding noise on equal predictions.
            let noise = range * (0.5 / eligible.len() as f64).min(1e-7);
            gaps.extend(sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > noise));
            widest = widest.max(range);
        }
        if gaps.is_empty() {
            return Ok(vec![0.0]);
        }
        gaps.sort_unstable_by(f64::total_cmp);
        let median = f64::midpoint(gaps[(gaps.len() - 1) / 2], gaps[gaps.len() / 2]);
        geometric_between(median / 2.0, widest, self.epsilons.len()).try_vec()
    }
}
