//! The gradient of a block of rows' marginal likelihood.
//!
//! With the overall variance profiled out, a block of `b` rows costs
//! `(b / 2) ln(y' K^-1 y) + (1 / 2) ln det K`, less the warp's log slopes. Its derivative in `K` is
//! `W = (K^-1 - b a a' / y'a) / 2` with `a = K^-1 y`, and the rest is the chain rule
//! (Rasmussen and Williams, 2006, equation 5.9).
//! Blocks are neighbourhoods of every size, so that both long and short ranges are seen.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure::*};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, MatMut, MatRef, Par};
use rand_mt::Mt;

use super::covariance::{Covariance, PADDING, PARTS, solve, squared_distances};
use super::response::Response;
use super::{noise_factors, weighted_subsample};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, zero_matrix, zeros};
use crate::runtime::simd::*;
use crate::solve::cholesky::{view, view_mut};
use crate::stack::metric::Metric;
use crate::stack::numbers::inner;

/// Rows in a block. A step costs their cube.
const BLOCK: usize = 224;
/// Blocks are cut from at most this many rows.
const MAX_ROWS: usize = 30_000;
/// The least noise, against the sum of the amplitudes, which keeps the factorisation accurate.
const LEAST_NOISE: f64 = 1e-8;

/// Indices into the vector of parameters. The log amplitudes come first; the log inverse lengths,
/// the rank shares and the shear come last.
pub(super) const NOISE: usize = PARTS;
pub(super) const WARP: usize = PARTS + 1;
pub(super) const AXES: usize = PARTS + 2;

pub(super) fn covariance(parameters: &[f64]) -> Covariance {
    let amplitudes: [f64; PARTS] = std::array::from_fn(|part| parameters[part].exp());
    let noise = parameters[NOISE].exp() + LEAST_NOISE * amplitudes.iter().sum::<f64>();
    Covariance::new(amplitudes, noise)
}

/// The rows that are learned from, and the memory of a step.
pub(super) struct Likelihood<'a, 'b> {
    sample: &'a Sample<'b>,
    response: Response,
    /// In random order.
    pub(super) rows: Vec<usize>,
    noise_factors: Vec<f64>,
    /// Rows by axes: the standardised values, and the way from them to their ranks.
    values: ndarray::Array2<f64>,
    to_ranks: ndarray::Array2<f64>,
    memory: Buffer,
}

impl<'a, 'b> Likelihood<'a, 'b> {
    pub(super) fn new(
        sample: &'a Sample<'b>,
        metric: &Metric,
        train: &[usize],
        seed: u32,
    ) -> Result<Self> {
        let inputs = sample.rows.inputs.expect("a metric with columns has inputs");
        let rows = weighted_subsample(sample, train, MAX_ROWS, seed)?;
        let response = Response::new(sample.targets, &rows);
        let (mut values, mut to_ranks) =
            (zero_matrix(rows.len(), metric.width())?, zero_matrix(rows.len(), metric.width())?);
        for ((position, axis), value) in values.indexed_iter_mut() {
            *value = metric.standardised(axis, inputs[[rows[position], metric.axes.columns[axis]]]);
            to_ranks[[position, axis]] = metric.rank(axis, *value) - *value;
        }
        let noise_factors = noise_factors(sample.weights, &rows)?;
        Ok(Self {
            sample,
            response,
            rows,
            noise_factors,
            values,
            to_ranks,
            memory: Buffer::default(),
        })
    }

    /// The rows nearest to a random row, among a random number of the rows.
    pub(super) fn block(&self, parameters: &[f64], random: &mut Mt) -> Result<Vec<usize>> {
        let (count, width) = self.values.dim();
        if count <= BLOCK {
            return (0..count).try_vec();
        }
        let mut uniform = || f64::from(random.next_u32()) / 2f64.powi(32);
        let among = BLOCK as f64 * (count as f64 / BLOCK as f64).powf(uniform());
        let mut positions = (0..count).filter(|_| uniform() * (count as f64) < among).try_vec()?;
        if positions.len() > BLOCK {
            let inverse_lengths =
                parameters[AXES..][..width].iter().map(|log| log.exp()).try_vec()?;
            let rank_shares = &parameters[AXES + width..];
            let at = |position: usize, axis: usize| {
                self.values[[position, axis]] + rank_shares[axis] * self.to_ranks[[position, axis]]
            };
            let center = positions[(uniform() * positions.len() as f64) as usize];
            let distance = |position| {
                (0..width)
                    .map(|axis| {
                        (inverse_lengths[axis] * (at(position, axis) - at(center, axis))).powi(2)
                    })
                    .sum::<f64>()
            };
            // Single precision leaves exact ties to the row's position, whatever the rounding.
            let mut keyed = positions
                .iter()
                .map(|&position| ((distance(position) as f32).to_bits(), position))
                .try_vec()?;
            keyed.select_nth_unstable(BLOCK);
            positions.refill(keyed[..BLOCK].iter().map(|key| key.1))?;
        }
        Ok(positions)
    }

    /// The derivative of a block's cost in each parameter.
    pub(super) fn gradient(
        &mut self,
        level: Level,
        parameters: &[f64],
        block: &[usize],
    ) -> Result<Vec<f64>> {
        let (size, width, targets) = (block.len(), self.values.ncols(), self.sample.targets);
        // The odd number of cache lines between columns keeps them from evicting each other.
        let (padded, response) =
            (size.next_multiple_of(PADDING), self.response.warped(parameters[WARP]));
        let step = padded + LANES;
        let outputs = if targets.are_classes() { response.outputs() } else { 1 };
        let memory = self.memory.take(step * (3 * size + 4 * width + 2 * outputs))?;
        memory.fill(0.0);
        let mut rest = memory;
        let [squared, factor, inverse, scaled, points, point_slopes, scaled_slopes, sides, solved] =
            [size, size, size, width, width, width, width, outputs, outputs].map(|columns| {
                rest.split_off_mut(..columns * step).expect("the memory holds all parts")
            });
        let mut slopes = zeros(parameters.len())?;
        let (logs, rank_shares) = (&parameters[AXES..], &parameters[AXES + width..]);
        let shear = MatRef::from_row_major_slice(&rank_shares[width..], width, width);

        for (axis, column) in scaled.chunks_exact_mut(step).enumerate() {
            let inverse_length = logs[axis].exp();
            for (out, &position) in column.iter_mut().zip(block) {
                *out = inverse_length
                    * (self.values[[position, axis]]
                        + rank_shares[axis] * self.to_ranks[[position, axis]]);
            }
        }
        points.copy_from_slice(scaled);
        matmul(
            view_mut(points, size, step),
            Accum::Add,
            view(scaled, size, step),
            shear,
            1.0,
            Par::Seq,
        );
        let (covariance, mut query) = (covariance(parameters), Vec::new());
        for (index, &position) in block.iter().enumerate() {
            let first = index / PADDING * PADDING;
            let below = index * step + first..index * step + padded;
            query.refill(points[index..].iter().step_by(step).copied())?;
            squared_distances(level, &points[first..], step, &query, &mut squared[below.clone()]);
            factor[below.clone()].copy_from_slice(&squared[below.clone()]);
            covariance.apply(level, &mut factor[below]);
            factor[index * step + index] += covariance.noise * self.noise_factors[position];
        }
        let rows = block.iter().map(|&position| self.rows[position]).try_vec()?;
        let factors = block.iter().map(|&position| self.noise_factors[position]).try_vec()?;
        response.fill(targets, &rows, &factors, sides, step)?;
        solved.copy_from_slice(sides);
        solve(view_mut(factor, size, step), view_mut(solved, size, step))?;
        let quadratic_form = inner(sides, solved);
        // A block of equal targets says nothing of the covariance.
        if quadratic_form < 1e-12 {
            return Ok(slopes);
        }
        let precision = size as f64 / quadratic_form;

        // The lower triangle of 2 W replaces the factor.
        invert_lower_triangular(view_mut(inverse, size, step), view(factor, size, step), Par::Seq);
        factor.fill(0.0);
        let (root, solution) = (view(inverse, size, step), view(solved, size, step));
        let mut doubled = view_mut(factor, size, step);
        triangular::matmul(
            doubled.as_mut(),
            TriangularLower,
            Accum::Replace,
            root.transpose(),
            TriangularUpper,
            root,
            TriangularLower,
            1.0,
            Par::Seq,
        );
        triangular::matmul(
            doubled,
            TriangularLower,
            Accum::Add,
            solution,
            Rectangular,
            solution.transpose(),
            Rectangular,
            -precision,
            Par::Seq,
        );

        // It is then replaced by the cost's derivative in each pair's squared distance.
        let mut totals = zeros::<f64>(step)?;
        for (index, factor_of_noise) in factors.iter().enumerate() {
            let own = 0.5 * std::mem::take(&mut factor[index * step + index]);
            slopes[NOISE] += own * factor_of_noise * parameters[NOISE].exp();
            let (column, squared) =
                (&mut factor[index * step..][..padded], &squared[index * step..]);
            dispatch!(level, simd => {
                let mut sums = [splat(simd, 0.0); PARTS + 1];
                for at in (index / LANES * LANES..padded).step_by(LANES) {
                    let (weight, parts) = (load(simd, column, at), covariance.parts(simd, load(simd, squared, at)));
                    for (sum, value) in sums.iter_mut().zip(parts.values) {
                        *sum = weight.mul_add(value, *sum);
                    }
                    let slope = weight * parts.slope;
                    sums[PARTS] += slope;
                    store(slope, column, at);
                    store(load(simd, &totals, at) + slope, &mut totals, at);
                }
                for part in 0..PARTS {
                    slopes[part] += covariance.amplitudes[part] * (sums[part].reduce_sum() + own);
                }
                totals[index] += sums[PARTS].reduce_sum();
            });
        }
        for (point_slopes, points) in
            point_slopes.chunks_exact_mut(step).zip(points.chunks_exact(step))
        {
            point_slopes
                .iter_mut()
                .zip(points)
                .zip(&totals)
                .for_each(|((slope, point), total)| *slope = 2.0 * total * point);
        }
        // The derivative in each point is 2 sum_j slope_ij (z_i - z_j).
        let pairs = view(factor, size, step);
        for (pairs, shape) in [(pairs, TriangularLower), (pairs.transpose(), TriangularUpper)] {
            triangular::matmul(
                view_mut(point_slopes, size, step),
                Rectangular,
                Accum::Add,
                pairs,
                shape,
                view(points, size, step),
                Rectangular,
                -2.0,
                Par::Seq,
            );
        }

        let of_shear =
            MatMut::from_row_major_slice_mut(&mut slopes[AXES + 2 * width..], width, width);
        matmul(
            of_shear,
            Accum::Replace,
            view(scaled, size, step).transpose(),
            view(point_slopes, size, step),
            1.0,
            Par::Seq,
        );
        // Back through the shear, to the scaled columns.
        scaled_slopes.copy_from_slice(point_slopes);
        matmul(
            view_mut(scaled_slopes, size, step),
            Accum::Add,
            view(point_slopes, size, step),
            shear.transpose(),
            1.0,
            Par::Seq,
        );
        for (axis, (scaled_slopes, scaled)) in
            scaled_slopes.chunks_exact(step).zip(scaled.chunks_exact(step)).enumerate()
        {
            slopes[AXES + axis] = inner(scaled_slopes, scaled);
            let along = block
                .iter()
                .zip(scaled_slopes)
                .map(|(&position, slope)| slope * self.to_ranks[[position, axis]]);
            slopes[AXES + width + axis] = logs[axis].exp() * along.sum::<f64>();
        }
        if !targets.are_classes() {
            const DELTA: f64 = 1e-3;
            for sign in [1.0, -1.0] {
                let shifted = response.warped(parameters[WARP] + sign * DELTA);
                shifted.fill(targets, &rows, &factors, sides, step)?;
                let log_slopes: f64 = rows.iter().map(|&row| shifted.log_slope(targets, row)).sum();
                slopes[WARP] +=
                    sign * (precision * inner(sides, solved) - log_slopes) / (2.0 * DELTA);
            }
        }
        Ok(slopes)
    }
}
