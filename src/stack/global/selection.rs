//! Chooses the few learners that take part, and a first mixture of them.
//!
//! Greedy selection with replacement (Caruana and others, 2004) never picks a learner that would
//! hurt, however far off it is, and is indifferent to near copies.

use super::{Component, Surrogate};
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, zeros};
use crate::runtime::simd::{Level, dot};
use crate::stack::numbers::{add_scaled, largest};
use crate::stack::out_of_fold::OutOfFold;

/// The number of picks, and so the fineness of the shares, which the next step refines anyway.
const PICKS: usize = 20;
/// Learners that were not picked fill the list up to this length, the best first.
const SHORTLIST: usize = 10;
/// But not those with this many times the best learner's loss.
const MAX_LOSS_RATIO: f64 = 30.0;
/// A mixture's loss is multiplied by `1 + PROCESS_PENALTY s / rows`, for the Gaussian process's share
/// `s`. Its folds are not the models', so it gains a little out of fold that is gone after refitting.
const PROCESS_PENALTY: f64 = 20.0;
/// The prior share of a learner is in proportion to `exp(-rows (loss / least - 1) / TEMPERATURE)`.
const TEMPERATURE: f64 = 30.0;
/// The prior shares count as this many rows, against the picks.
const PRIOR_ROWS: f64 = 200.0;

pub(in crate::stack) fn select(table: &OutOfFold, surrogate: Surrogate) -> Result<Vec<Component>> {
    let (rows, count, outputs) = (table.len(), table.learners(), table.link.outputs());
    // A mixture's loss depends only on its residual, or on its probability of the true class.
    let mut columns = zeros(count * rows)?;
    for index in 0..rows {
        let target = if surrogate == Surrogate::Log { 0.0 } else { table.value(index) };
        let own = table.predictions(index)[table.targets.class(index)..].iter().step_by(outputs);
        columns[index..]
            .iter_mut()
            .step_by(rows)
            .zip(own)
            .for_each(|(out, value)| *out = value - target);
    }
    let (mut total, mut trial, mut picks) =
        (zeros::<f64>(rows)?, zeros(rows)?, zeros::<f64>(count)?);
    let (mut alone, effective) = (Vec::new(), table.effective_size());
    let weights = table.fit_weights()?;
    for size in 1..=PICKS {
        let process_picks: f64 = picks[table.models..].iter().sum();
        let gains = columns.chunks_exact(rows).enumerate().map(|(learner, column)| {
            let share = 1.0 / size as f64;
            trial
                .iter_mut()
                .zip(total.iter().zip(column))
                .for_each(|(out, (sum, value))| *out = (sum + value) * share);
            let process_share = (process_picks + f64::from(learner >= table.models)) * share;
            surrogate.symmetric().apply(&mut trial);
            let loss = dot(Level::new(), &trial, &weights)
                * (1.0 + PROCESS_PENALTY * process_share / effective);
            // Rounding lets the earliest of equal learners win, whatever the units.
            f64::from(-loss.min(1e38) as f32)
        });
        let gains = gains.try_vec()?;
        let best = largest(&gains, 1)?[0];
        picks[best] += 1.0;
        add_scaled(&mut total, 1.0, &columns[best * rows..]);
        if size == 1 {
            alone = gains;
        }
    }

    let ranking = largest(&alone, count)?;
    let ratio = |learner: usize| (alone[learner] - 1e-30) / (alone[ranking[0]] - 1e-30);
    let room = SHORTLIST.saturating_sub(picks.iter().filter(|&&share| share > 0.0).count());
    let extras = ranking
        .iter()
        .copied()
        .filter(|&learner| picks[learner] == 0.0 && ratio(learner) < MAX_LOSS_RATIO);
    let mut learners =
        (0..count).filter(|&learner| picks[learner] > 0.0).chain(extras.take(room)).try_vec()?;
    learners.sort_unstable();

    // Few rows cannot tell good learners apart, and an even mixture of them is then the safer one.
    let prior = |learner: usize| (-(ratio(learner) - 1.0) * effective / TEMPERATURE).exp();
    let (sum, shrinkage) = (
        learners.iter().map(|&learner| prior(learner)).sum::<f64>(),
        PRIOR_ROWS / (PRIOR_ROWS + effective),
    );
    let share = |learner: usize| {
        (1.0 - shrinkage) * picks[learner] / PICKS as f64
            + shrinkage * prior(learner) / sum.max(1e-300)
    };
    learners.iter().map(|&learner| Component { learner, share: share(learner) }).try_vec()
}
