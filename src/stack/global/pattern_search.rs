//! Improves the global stack for a loss that is only a black box, by a pattern search (Hooke and
//! Jeeves, 1961).
//!
//! Each step evaluates the loss once for a move either way in each direction, and for all of the
//! previous step's good moves together. A direction's stride grows while it lowers the loss.

use super::{Global, Term};
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, filled};
use crate::stack::numbers::{add_scaled, inner, largest, quantile, sorted};
use crate::stack::out_of_fold::OutOfFold;

const STEPS: usize = 8;
/// With more classes than this the offsets stay as they are, so that the cost stays linear.
const MAX_OFFSETS: usize = 8;

#[derive(Clone, Copy)]
enum Direction {
    /// Towards one term alone.
    Towards(usize),
    /// All weights in proportion.
    Scale,
    Offset(usize),
}

pub(in crate::stack) fn pattern_search(
    start: &Global,
    table: &OutOfFold,
    criterion: Criterion,
) -> Result<Global> {
    let (features, width, indices) = (start.all_terms(table)?, start.width(), table.all()?);
    let (outputs, classifying) = (start.offsets.len(), table.link.classes().is_some());
    let mut directions = (0..start.terms.len())
        .filter(|&term| !(classifying && matches!(start.terms[term], Term::Value(_))))
        .map(Direction::Towards)
        .chain([Direction::Scale])
        .try_vec()?;
    if outputs <= MAX_OFFSETS {
        (0..outputs).try_for_each(|output| directions.try_push(Direction::Offset(output)))?;
    }
    let unit = if classifying {
        1.0
    } else {
        let residual = |index| {
            start.offsets[0] + inner(&start.weights, &features[index * width..])
                - table.value(index)
        };
        quantile(&sorted(indices.iter().map(|&index| residual(index).abs()))?, 0.5)
    };
    let shift = |global: &mut Global, direction: Direction, stride: f64| match direction {
        Direction::Towards(term) if start.terms[term] == Term::Disagreement => {
            global.weights[term] += stride
        }
        Direction::Towards(term) => {
            let total: f64 = global.weights.iter().map(|weight| weight.abs()).sum();
            let share = (0.5 * stride).clamp(-global.weights[term] / total.max(1e-9), 1.0);
            global.weights.iter_mut().for_each(|weight| *weight *= 1.0 - share);
            global.weights[term] += share * total;
        }
        Direction::Scale => {
            // Some losses always want more confidence, and would round all probabilities to 0 or 1.
            let factor = (0.5 * unit.min(1.0) * stride.min(0.3)).exp();
            global.weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        Direction::Offset(output) => add_scaled(&mut global.offsets[output..], stride, &[unit]),
    };

    let (mut best, mut joint, mut strides) =
        (start.clone(), start.clone(), filled(0.4, directions.len())?);
    for _ in 0..STEPS {
        let mut candidates = vec![best.clone(), joint];
        for (&direction, &stride) in directions.iter().zip(&strides) {
            for stride in [stride, -stride] {
                let mut candidate = best.clone();
                shift(&mut candidate, direction, stride);
                candidates.try_push(candidate)?;
            }
        }
        let losses = table.losses(
            criterion,
            (&indices, &table.weights),
            candidates.len(),
            |index, candidate, out| {
                candidates[candidate].scores(&features[index * width..][..width], out)
            },
        )?;
        // A move must gain more than rounding could.
        let gain = |loss: f64| {
            if loss < losses[0] - 1e-9 * losses[0].abs() { losses[0] - loss } else { 0.0 }
        };
        let gains = losses.iter().map(|&loss| gain(loss)).try_vec()?;
        joint = best;
        for ((&direction, stride), gains) in
            directions.iter().zip(&mut strides).zip(gains[2..].chunks(2))
        {
            if gains[0].max(gains[1]) > 0.0 {
                shift(&mut joint, direction, if gains[0] >= gains[1] { *stride } else { -*stride });
                *stride = (*stride * 1.5).min(2.0);
            } else {
                *stride *= 0.5;
            }
        }
        best = candidates.swap_remove(largest(&gains, 1)?[0]);
    }
    Ok(best)
}
