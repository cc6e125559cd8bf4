//! Improves the global stack for a loss that is only a black box, by a pattern search (Hooke and
//! Jeeves, 1961).
//!
//! Each step evaluates the loss once for a move either way in each direction, and for all of the
//! previous step's good moves together. A direction's stride grows while it lowers the loss.

use super::newton::residuals;
use super::{Global, Term};
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::stack::numbers::{largest, quantiles, row_of};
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
    let (terms, indices) = (start.all_terms(table)?, table.all());
    let (outputs, classifying) = (start.offsets.len(), table.link.classes().is_some());
    let directions: Vec<_> = (0..start.terms.len())
        .filter(|&term| !(classifying && matches!(start.terms[term], Term::Value(_))))
        .map(Direction::Towards)
        .chain([Direction::Scale])
        .chain((0..outputs).filter(|_| outputs <= MAX_OFFSETS).map(Direction::Offset))
        .collect();
    let [unit] = match classifying {
        true => [1.0],
        false => quantiles(residuals(start, table, &terms).into_iter().map(f64::abs), [0.5])?,
    };
    let moved = |mut global: Global, direction: Direction, stride: f64| {
        match direction {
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
                // The cap keeps a loss that rewards confidence from rounding every probability.
                let factor = (0.5 * unit.min(1.0) * stride.min(0.3)).exp();
                global.weights.iter_mut().for_each(|weight| *weight *= factor);
            }
            Direction::Offset(output) => global.offsets[output] += stride * unit,
        }
        global
    };

    let (mut best, mut joint) = (start.clone(), start.clone());
    let mut strides = vec![0.4; directions.len()];
    for _ in 0..STEPS {
        let mut candidates = vec![best.clone(), joint];
        for (&direction, &stride) in directions.iter().zip(&strides) {
            candidates.extend([stride, -stride].map(|by| moved(best.clone(), direction, by)));
        }
        let rows = (indices.as_slice(), table.weights.as_slice());
        let losses = table.losses(criterion, rows, candidates.len(), |index, candidate, out| {
            candidates[candidate].scores(row_of(&terms, index), out)
        })?;
        // A move must gain more than rounding could.
        let bar = losses[0] - 1e-9 * losses[0].abs();
        let gains: Vec<f64> =
            losses.iter().map(|&loss| if loss < bar { losses[0] - loss } else { 0.0 }).collect();
        joint = best;
        for (index, stride) in strides.iter_mut().enumerate() {
            let (forward, backward) = (gains[2 + 2 * index], gains[3 + 2 * index]);
            if forward.max(backward) > 0.0 {
                joint = moved(joint, directions[index], stride.copysign(forward - backward));
                *stride = (*stride * 1.5).min(2.0);
            } else {
                *stride *= 0.5;
            }
        }
        best = candidates.swap_remove(largest(&gains, 1)[0]);
    }
    Ok(best)
}
