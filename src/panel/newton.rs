//! Ridge-penalised fits of one output for each row, by the Gauss-Newton method with backtracking.

use crate::Control;
use crate::data::encoder::scramble;
use crate::runtime::error::Result;
use crate::runtime::memory::{copied, zeros};
use crate::solve::cholesky::{solve, view_mut};

const MOST_PASSES: usize = 50;
/// The fit ends when a step promises less than this share of the loss.
const TOLERANCE: f64 = 1e-6;
/// The rows are divided into at most this many jobs, each with a Hessian of its own.
const JOBS: usize = 8;
/// The products spent on one Hessian. Beyond them it is taken from a random share of the rows.
const HESSIAN_WORK: usize = 200_000_000;

/// A row's loss, and its first two derivatives in the row's output.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) loss: f64,
    pub(super) slope: f64,
    pub(super) curvature: f64,
}

/// The x that minimises `sum of weight * loss + sum of penalty * (x - prior)^2 / 2`.
///
/// `term(row, x, jacobian)` also writes the derivatives of the row's output in x.
pub(super) fn minimise(
    weights: &[f64],
    prior: &[f64],
    penalties: &[f64],
    control: &Control,
    term: impl Fn(usize, &[f64], &mut [f64]) -> Term + Sync,
) -> Result<Vec<f64>> {
    let size = prior.len();
    let stride = (weights.len() * size * size).div_ceil(HESSIAN_WORK).max(1);
    let block = weights.len().div_ceil(JOBS).max(256);
    // The loss, the gradient, and the Hessian's lower triangle by columns.
    let pass = |x: &[f64]| -> Result<Vec<f64>> {
        let parts = control.map(weights.len().div_ceil(block), |job| {
            let (mut sums, mut jacobian) = (zeros(1 + size + size * size)?, vec![0.0; size]);
            for (row, &weight) in weights.iter().enumerate().skip(job * block).take(block) {
                let Term { loss, slope, curvature } = term(row, x, &mut jacobian);
                sums[0] += weight * loss;
                let (gradient, hessian) = sums[1..].split_at_mut(size);
                add_multiple(gradient, weight * slope, &jacobian);
                if stride == 1 || scramble(row as u64).is_multiple_of(stride as u64) {
                    let factor = weight * curvature * stride as f64;
                    for (at, column) in hessian.chunks_exact_mut(size).enumerate() {
                        add_multiple(&mut column[at..], factor * jacobian[at], &jacobian[at..]);
                    }
                }
            }
            Ok(sums)
        })?;
        let mut sums: Vec<f64> = zeros(1 + size + size * size)?;
        parts.iter().for_each(|part| add_multiple(&mut sums, 1.0, part));
        for (at, penalty) in penalties.iter().enumerate() {
            sums[0] += penalty * (x[at] - prior[at]).powi(2) / 2.0;
            sums[1 + at] += penalty * (x[at] - prior[at]);
            sums[1 + size + at * size + at] += penalty;
        }
        Ok(sums)
    };

    let (mut best, mut least) = (copied(prior)?, f64::INFINITY);
    let (mut step, mut length) = (vec![0.0; size], 1.0);
    for _ in 0..MOST_PASSES {
        let mut trial = best.clone();
        add_multiple(&mut trial, -length, &step);
        let mut sums = pass(&trial)?;
        if sums[0].is_nan() || sums[0] >= least {
            length /= 3.0;
            continue;
        }
        (best, least, length) = (trial, sums[0], f64::min(2.0 * length, 1.0));
        let (gradient, hessian) = sums[1..].split_at_mut(size);
        step.copy_from_slice(gradient);
        let solved = solve(view_mut(hessian, size, size), view_mut(&mut step, size, size))?;
        if !(solved && dot(&step, gradient) > TOLERANCE * least.abs()) {
            break;
        }
    }
    Ok(best)
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_multiple(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}
