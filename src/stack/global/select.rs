//! Chooses the few members that take part, and a first mixture of them.
//!
//! Forward selection with replacement never picks a member that would hurt, however wild it is,
//! and is indifferent to near copies.

use super::{Pick, Surrogate};
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, zeros};
use crate::stack::numbers::{add_scaled, largest};
use crate::stack::panel::Panel;

/// Picks, and so the fineness of the shares, which the next step refines anyway.
const PICKS: usize = 20;
/// Members that were not picked fill the list up to this length, the best first.
const SHORTLIST: usize = 10;
/// But not those with this many times the best member's loss.
const HOPELESS: f64 = 30.0;
/// Rows' worth of loss that the expert must save for a whole share. Its folds are not the models',
/// so mixing it in gains a little on held-out rows that is gone once all are refitted.
const TOLL: f64 = 20.0;
/// Members whose losses differ by this many rows' worth are `e` times apart in their even share.
const TOLERANCE: f64 = 30.0;
/// With this many rows, the picks and the even shares count alike.
const DOUBT: f64 = 200.0;

pub(super) fn select(panel: &Panel, surrogate: Surrogate) -> Result<Vec<Pick>> {
    let (rows, count, outputs) = (panel.len(), panel.member_count(), panel.link.outputs());
    // A mixture's loss depends only on its residual, or on its probability of the true class.
    let mut columns = zeros(count * rows)?;
    for place in 0..rows {
        let target = if surrogate == Surrogate::Log { 0.0 } else { panel.value(place) };
        let own = panel.members(place)[panel.targets.class(place)..].iter().step_by(outputs);
        columns[place..]
            .iter_mut()
            .step_by(rows)
            .zip(own)
            .for_each(|(out, value)| *out = value - target);
    }
    let (mut total, mut trial, mut picks) =
        (zeros::<f64>(rows)?, zeros(rows)?, zeros::<f64>(count)?);
    let (mut alone, effective) = (Vec::new(), panel.weights.iter().sum::<f64>());
    for size in 1..=PICKS {
        let spent: f64 = picks[panel.models..].iter().sum();
        let gains = columns.chunks_exact(rows).enumerate().map(|(member, column)| {
            let share = 1.0 / size as f64;
            trial
                .iter_mut()
                .zip(total.iter().zip(column))
                .for_each(|(out, (sum, value))| *out = (sum + value) * share);
            let expert = (spent + f64::from(member >= panel.models)) * share;
            let loss = surrogate.symmetric().total(&mut trial, &panel.weights)
                * (1.0 + TOLL * expert / effective);
            // Rounding lets the earliest of equal members win, whatever the units.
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
    let ratio = |member: usize| (alone[member] - 1e-30) / (alone[ranking[0]] - 1e-30);
    let room = SHORTLIST.saturating_sub(picks.iter().filter(|&&share| share > 0.0).count());
    let extras =
        ranking.iter().copied().filter(|&member| picks[member] == 0.0 && ratio(member) < HOPELESS);
    let mut members =
        (0..count).filter(|&member| picks[member] > 0.0).chain(extras.take(room)).try_vec()?;
    members.sort_unstable();

    // Few rows cannot tell good members apart, and an even mixture of them is then the safer one.

    let even = |member: usize| (-(ratio(member) - 1.0) * effective / TOLERANCE).exp();
    let (sum, doubt) =
        (members.iter().map(|&member| even(member)).sum::<f64>(), DOUBT / (DOUBT + effective));
    let share = |member: usize| {
        (1.0 - doubt) * picks[member] / PICKS as f64 + doubt * even(member) / sum.max(1e-300)
    };
    members.iter().map(|&member| Pick { member, share: share(member) }).try_vec()
}
