//! The gradient of a block of rows' marginal likelihood.
//!
//! With the overall variance profiled out, a block of `b` rows costs
//! `(b / 2) ln(y' K^-1 y) + (1 / 2) ln det K`, less the warp's log slopes. Its derivative in `K` is
//! `W = (K^-1 - b a a' / y'a) / 2` with `a = K^-1 y`, and the rest is the chain rule
//! (Rasmussen and Williams, 2006, equation 5.9).
//! Blocks are neighbourhoods of every size, so that both long and short ranges are seen.

use faer::linalg::matmul::triangular::{self, BlockStructure, BlockStructure::*};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{Array1, Array2, ArrayView2, aview1};
use rand_mt::Mt;

use super::covariance::{Covariance, PARTS, column_step, solve};
use super::response::Response;
use super::{noise_factors, weighted_subsample};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::{copied, zero_matrix, zeros};
use crate::runtime::simd::*;
use crate::solve::cholesky::{view, view_mut};
use crate::stack::metric::Metric;
use crate::stack::numbers::{flat, inner};

/// Rows in a block. A step costs their cube.
const BLOCK: usize = 224;
/// Blocks are cut from at most this many rows.
const MAX_ROWS: usize = 30_000;
/// The least noise, against the sum of the amplitudes, which keeps the factorisation accurate.
const LEAST_NOISE: f64 = 1e-8;

/// Indices into the vector of parameters. The log amplitudes come first; the log inverse lengths,
/// the rank shares and the shear come last.
const NOISE: usize = PARTS;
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
    /// Rows by axes: the standardised values, and their ranks less those values.
    values: Array2<f64>,
    to_ranks: Array2<f64>,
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
        let mut values = zero_matrix(rows.len(), metric.width())?;
        let mut to_ranks = zero_matrix(rows.len(), metric.width())?;
        for ((position, axis), value) in values.indexed_iter_mut() {
            *value = metric.standardised(axis, inputs[[rows[position], metric.axes.columns[axis]]]);
            to_ranks[[position, axis]] = metric.rank(axis, *value) - *value;
        }
        let (noise_factors, memory) = (noise_factors(sample.weights, &rows)?, Buffer::default());
        Ok(Self { sample, response, rows, noise_factors, values, to_ranks, memory })
    }

    /// The coordinate of a row on an axis, before the shear.
    fn coordinates(&self, parameters: &[f64]) -> impl Fn(usize, usize) -> f64 {
        let (logs, rank_shares) = parameters[AXES..].split_at(self.values.ncols());
        let inverse_lengths = aview1(logs).exp();
        move |position, axis| {
            let shift = rank_shares[axis] * self.to_ranks[[position, axis]];
            inverse_lengths[axis] * (self.values[[position, axis]] + shift)
        }
    }

    /// The rows nearest to a random row, within a subsample whose size is log-uniform.
    pub(super) fn block(&self, parameters: &[f64], random: &mut Mt) -> Vec<usize> {
        let (count, width) = self.values.dim();
        if count <= BLOCK {
            return (0..count).collect();
        }
        let mut uniform = || f64::from(random.next_u32()) / 2f64.powi(32);
        let size = BLOCK as f64 * (count as f64 / BLOCK as f64).powf(uniform());
        let positions: Vec<_> = (0..count).filter(|_| uniform() * (count as f64) < size).collect();
        if positions.len() <= BLOCK {
            return positions;
        }
        let at = self.coordinates(parameters);
        let center = positions[(uniform() * positions.len() as f64) as usize];
        // Single precision leaves exact ties to the row's position, whatever the rounding.
        let key = |position: usize| {
            let squares = (0..width).map(|axis| (at(position, axis) - at(center, axis)).powi(2));
            ((squares.sum::<f64>() as f32).to_bits(), position)
        };
        let mut keys: Vec<_> = positions.into_iter().map(key).collect();
        keys.select_nth_unstable(BLOCK).0.iter().map(|key| key.1).collect()
    }

    /// The derivative of a block's cost in each parameter.
    pub(super) fn gradient(
        &mut self,
        level: Level,
        parameters: &[f64],
        block: &[usize],
    ) -> Result<Vec<f64>> {
        let (size, width, targets) = (block.len(), self.values.ncols(), self.sample.targets);
        let (step, mut slopes) = (column_step(size), vec![0.0; parameters.len()]);
        let (rows, factors): (Vec<_>, Vec<_>) =
            block.iter().map(|&at| (self.rows[at], self.noise_factors[at])).unzip();
        // Tables of points are axes by rows.
        let at = self.coordinates(parameters);
        let scaled = Array2::from_shape_fn((width, size), move |(axis, row)| at(block[row], axis));
        let shear = ArrayView2::from_shape((width, width), &parameters[AXES + 2 * width..]);
        let shear = shear.expect("the shear comes last");
        let points = scaled.clone() + shear.t().dot(&scaled);

        let memory = self.memory.take(3 * step * size)?;
        memory.fill(0.0);
        let (squared, rest) = memory.split_at_mut(step * size);
        let (matrix, inverse) = rest.split_at_mut(step * size);
        let covariance = covariance(parameters);
        covariance.fill(level, &points, &factors, matrix, Some(squared));
        let outputs = if targets.are_classes() { self.response.outputs() } else { 1 };
        let mut sides = zeros(outputs * size)?;
        self.response.warped(parameters[WARP]).fill(targets, &rows, &factors, &mut sides);
        let mut solved = copied(&sides)?;
        solve(view_mut(matrix, size, step), view_mut(&mut solved, size, size))?;
        let quadratic_form = inner(&sides, &solved);
        // A block of equal targets says nothing of the covariance.
        if quadratic_form < 1e-12 {
            return Ok(slopes);
        }
        let precision = size as f64 / quadratic_form;

        // The lower triangle of 2 W replaces the Cholesky factor.
        invert_lower_triangular(view_mut(inverse, size, step), view(matrix, size, step), Par::Seq);
        matrix.fill(0.0);
        let roots = [
            (view(inverse, size, step), TriangularLower, 1.0),
            (view(&solved, size, size).transpose(), Rectangular, -precision),
        ];
        for (root, shape, factor) in roots {
            let out = (view_mut(matrix, size, step), TriangularLower);
            add_product(out, (root.transpose(), shape.transpose()), (root, shape), factor);
        }

        // It is then replaced by the cost's derivative s_ij in each pair's squared distance.
        let mut totals = vec![0.0; step];
        for (index, noise_factor) in factors.iter().enumerate() {
            let diagonal = 0.5 * std::mem::take(&mut matrix[index * step + index]);
            slopes[NOISE] += diagonal * noise_factor * parameters[NOISE].exp();
            let (column, squared) = (&mut matrix[index * step..], &squared[index * step..]);
            dispatch!(level, simd => {
                let mut sums = [splat(simd, 0.0); PARTS + 1];
                for at in (index / LANES * LANES..size).step_by(LANES) {
                    let weight = load(simd, column, at);
                    let parts = covariance.parts(simd, load(simd, squared, at));
                    for (sum, value) in sums.iter_mut().zip(parts.values) {
                        *sum = weight.mul_add(value, *sum);
                    }
                    let slope = weight * parts.slope;
                    sums[PARTS] += slope;
                    store(slope, column, at);
                    store(load(simd, &totals, at) + slope, &mut totals, at);
                }
                for part in 0..PARTS {
                    slopes[part] += covariance.amplitudes[part] * (sums[part].reduce_sum() + diagonal);
                }
                totals[index] += sums[PARTS].reduce_sum();
            });
        }
        // The derivative in each point is 2 sum_j s_ij (z_i - z_j).
        let mut of_points = 2.0 * points.clone() * aview1(&totals[..size]);
        let (pairs, right) = (view(matrix, size, step), view(flat(&points), size, size));
        for left in [(pairs, TriangularLower), (pairs.transpose(), TriangularUpper)] {
            let out = view_mut(of_points.as_slice_mut().expect("it is contiguous"), size, size);
            add_product((out, Rectangular), left, (right, Rectangular), -2.0);
        }
        let of_shear = scaled.dot(&of_points.t());
        slopes[AXES + 2 * width..].iter_mut().zip(&of_shear).for_each(|(out, x)| *out = *x);
        for (axis, of_scaled) in (shear.dot(&of_points) + of_points).outer_iter().enumerate() {
            let to_ranks = Array1::from_iter(block.iter().map(|&at| self.to_ranks[[at, axis]]));
            slopes[AXES + axis] = of_scaled.dot(&scaled.row(axis));
            slopes[AXES + width + axis] = parameters[AXES + axis].exp() * of_scaled.dot(&to_ranks);
        }
        // The warp moves only the targets, so a central difference needs no new factorisation.
        for shift in [1e-3, -1e-3].into_iter().filter(|_| !targets.are_classes()) {
            let response = self.response.warped(parameters[WARP] + shift);
            response.fill(targets, &rows, &factors, &mut sides);
            let log_slopes: f64 = rows.iter().map(|&row| response.log_slope(targets, row)).sum();
            slopes[WARP] += (precision * inner(&sides, &solved) - log_slopes) / (2.0 * shift);
        }
        Ok(slopes)
    }
}

/// `out += factor left right`, on the given part of each matrix.
fn add_product(
    out: (MatMut<f64>, BlockStructure),
    left: (MatRef<f64>, BlockStructure),
    right: (MatRef<f64>, BlockStructure),
    factor: f64,
) {
    triangular::matmul(out.0, out.1, Accum::Add, left.0, left.1, right.0, right.1, factor, Par::Seq)
}
