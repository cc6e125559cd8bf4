//! Chooses the few learners that take part, and a first mixture of them.
//!
//! Greedy selection with replacement (Caruana and others, 2004) never picks a learner that would
//! hurt, however far off it is, and is indifferent to near copies.

use super::{Component, symmetric};
use crate::Loss;
use crate::runtime::error::Result;
use crate::runtime::memory::zero_matrix;
use crate::runtime::simd::{Level, dot};
use crate::solve::softmax::softmax;
use crate::stack::numbers::{add_scaled, argmin, row_of};
use crate::stack::out_of_fold::OutOfFold;

/// The number of picks, and so the fineness of the shares, which the next step refines anyway.
const PICKS: usize = 20;
/// Learners that were not picked fill the list up to this length, the best first.
const SHORTLIST: usize = 10;
/// But not those with this many times the best learner's loss.
const MAX_LOSS_RATIO: f64 = 30.0;
/// A mixture's loss is multiplied by `1 + PROCESS_PENALTY s / rows`, for the Gaussian process's share
/// `s`. Beside an exact linear model, the process would otherwise win weight by chance.
const PROCESS_PENALTY: f64 = 20.0;
/// The prior share of a learner is in proportion to `exp(-rows (loss / least - 1) / TEMPERATURE)`.
const TEMPERATURE: f64 = 30.0;
/// The prior shares count as this many rows, against the picks.
const PRIOR_ROWS: f64 = 200.0;
/// Keeps the log loss of a mixture finite.
const LEAST_PROBABILITY: f64 = 1e-3;

/// A mixture of some of the rising `candidates`.
pub(in crate::stack) fn select(
    table: &OutOfFold,
    candidates: &[usize],
    loss: Loss,
) -> Result<Vec<Component>> {
    let (rows, size) = (table.len(), table.effective_size());
    let (count, models) = (candidates.len(), candidates.partition_point(|&at| at < table.models));
    // A mixture's loss depends only on its residual, or on its probability of the true class.
    let mut residuals = zero_matrix(count, rows)?;
    for ((learner, index), out) in residuals.indexed_iter_mut() {
        let predicted = table.of_truth(index, candidates[learner]);
        *out = match loss {
            Loss::Log => LEAST_PROBABILITY + (1.0 - LEAST_PROBABILITY) * predicted,
            _ => predicted - table.value(index),
        };
    }
    let (mut total, mut mixed, weights) = (vec![0.0; rows], vec![0.0; rows], table.fit_weights());
    let (mut picks, mut alone) = (vec![0.0; count], Vec::new());
    for pick in 1..=PICKS {
        let share = 1.0 / pick as f64;
        let process_picks: f64 = picks[models..].iter().sum();
        let losses = (0..count).map(|learner| {
            let sums = total.iter().zip(row_of(&residuals, learner));
            mixed.iter_mut().zip(sums).for_each(|(out, (sum, new))| *out = (sum + new) * share);
            table.apply_loss(symmetric(loss), &mut mixed);
            let process_share = (process_picks + f64::from(learner >= models)) * share;
            let penalty = 1.0 + PROCESS_PENALTY * process_share / size;
            // Rounding lets the earliest of equal learners win, whatever the units.
            f64::from((penalty * dot(Level::new(), &mixed, &weights)).min(1e38) as f32)
        });
        let losses: Vec<f64> = losses.collect();
        let best = argmin(&losses);
        picks[best] += 1.0;
        add_scaled(&mut total, 1.0, row_of(&residuals, best));
        if pick == 1 {
            alone = losses;
        }
    }

    let least = alone[argmin(&alone)];
    let ratio = |learner: usize| (alone[learner] + 1e-30) / (least + 1e-30);
    let (mut learners, mut others): (Vec<_>, Vec<_>) = (0..count).partition(|&at| picks[at] > 0.0);
    others.retain(|&learner| ratio(learner) < MAX_LOSS_RATIO);
    others.sort_by(|&a, &b| alone[a].total_cmp(&alone[b]));
    others.truncate(SHORTLIST.saturating_sub(learners.len()));
    learners.extend(others);
    learners.sort_unstable();

    // Few rows cannot tell good learners apart, so the picks are shrunk towards the prior shares.
    let mut priors: Vec<f64> = learners.iter().map(|&at| -ratio(at) * size / TEMPERATURE).collect();
    softmax(&mut priors);
    let shrinkage = PRIOR_ROWS / (PRIOR_ROWS + size);
    let component = |(learner, prior): (usize, f64)| Component {
        learner: candidates[learner],
        share: (1.0 - shrinkage) * picks[learner] / PICKS as f64 + shrinkage * prior,
    };
    Ok(learners.into_iter().zip(priors).map(component).collect())
}
