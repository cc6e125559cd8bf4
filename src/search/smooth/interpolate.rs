//! From values at a tile's nodes to its candidates, by Chebyshev interpolation.
//!
//! The coefficients of an analytic function fall geometrically, so the last two estimate the error.

use std::sync::LazyLock;

use super::axis::{Interval, NODES, Tile};
use super::{RELATIVE_ERROR, Tolerance, chebyshev};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::search::block::{Block, Consumer};
use crate::voters::neighbours::Neighbours;

/// The last two coefficients may be this multiple of the allowed error. By then they fall about
/// fourfold at each degree, so the error is several times below them.
const TAIL_MARGIN: f64 = 8.0;
/// Trailing coefficients below this share of the allowed error are left out of the products.
const DISPENSABLE: f64 = 0.1;
/// The alphas and betas of a [`Block`] that stays in the first-level cache.
const BLOCK: [usize; 2] = [12, 64];

static UNIT_NODES: LazyLock<[f64; NODES]> = LazyLock::new(chebyshev::nodes);
static TRANSFORM: LazyLock<[[f64; NODES]; NODES]> = LazyLock::new(chebyshev::transform);

#[derive(Default)]
pub(super) struct Interpolator {
    /// For each component, one over the absolute error allowed on the current tile.
    pub(super) precisions: Vec<f64>,
    buffers: [Buffer; 2],
}

impl Interpolator {
    /// Divides kernel sums by the exponential trend of the total weight, which cancels in every
    /// prediction, and sets the precisions. False if the sums overflowed or underflowed.
    pub(super) fn detrend(
        &mut self,
        level: Level,
        tile: Tile,
        sums: &mut [f64],
        near: &Neighbours,
        tolerance: Tolerance,
    ) -> Result<bool> {
        let (step, rows, columns) =
            (near.components() * NODES, tile.alpha.node_count(), tile.beta.node_count());
        let weight = |row: usize, column: usize| {
            (0..near.classes()).map(|class| sums[row * step + class * NODES + column]).sum::<f64>()
        };
        let center = weight(rows / 2, columns / 2);
        let alpha_factors =
            inverse_trend(level, tile.alpha, |row| weight(row, columns / 2) / center);
        let beta_factors =
            inverse_trend(level, tile.beta, |column| weight(rows / 2, column) / center);
        let beta_factors = beta_factors.map(|factor| factor / center);

        self.precisions.try_resize(near.components())?;
        dispatch!(level, simd => {
            let (mut least_weight, mut magnitude) = (splat(simd, f64::INFINITY), splat(simd, 0.0));
            for (sums, alpha_factor) in sums.chunks_exact_mut(step).zip(alpha_factors) {
                for at in offsets(NODES) {
                    // Lanes past a short interval's last node hold stale values.
                    let used = lanes_before(simd, at, columns);
                    let factor = load(simd, &beta_factors, at) * alpha_factor;
                    let mut weight = splat(simd, 0.0);
                    for (component, sums) in sums.as_chunks_mut::<NODES>().0.iter_mut().enumerate() {
                        let sum = used.select(load(simd, sums, at), splat(simd, 0.0));
                        let scaled = used.select(sum * factor, sum);
                        store(scaled, sums, at);
                        magnitude += scaled.abs();
                        if component < near.classes() {
                            weight += scaled;
                            // `exp` saturates near 1e308, which the scaling would hide.
                            magnitude += sum.abs();
                        }
                    }
                    least_weight = least_weight.min(used.select(weight, least_weight));
                }
            }
            let least_weight = least_weight.reduce_min();
            for (component, precision) in self.precisions.iter_mut().enumerate() {
                let mut least = splat(simd, f64::INFINITY);
                for sums in sums.chunks_exact(step) {
                    for at in offsets(columns) {
                        least = least.min(load_or(simd, &sums[component * NODES..][..columns], at, f64::INFINITY).abs());
                    }
                }
                let allowed = RELATIVE_ERROR * (least.reduce_min() + tolerance.scale(component) * least_weight);
                *precision = 1.0 / allowed.max(1e-300);
            }
            Ok(least_weight > 1e-100 && magnitude.reduce_sum() < 1e200)
        })
    }

    /// Hands `consume` the values at the tile's candidates, unless interpolation would be too rough
    /// along alpha or beta. Returns whether it would be, for each. `values` are overwritten.
    pub(super) fn interpolate(
        &mut self,
        level: Level,
        tile @ Tile { alpha, beta }: Tile,
        values: &mut [f64],
        consume: &mut Consumer,
    ) -> Result<[bool; 2]> {
        if tile.is_short() {
            let (alphas, betas) = (alpha.points.clone(), beta.points.clone());
            consume(Block { sums: values, width: NODES, alphas, betas });
            return Ok([false; 2]);
        }
        let (step, transform) = (self.precisions.len() * NODES, TRANSFORM.as_flattened());
        let transformed = self.buffers[0].take(values.len())?;
        if !alpha.is_short() {
            let transform = Strided::by_columns(transform, NODES, NODES, NODES);
            product(level, transform, (values, step), (transformed, step), step);
            values.copy_from_slice(transformed);
        }
        if !beta.is_short() {
            let lines = Strided::by_rows(values, values.len() / NODES, NODES, NODES);
            product(level, lines, (transform, NODES), (transformed, NODES), NODES);
            values.copy_from_slice(transformed);
        }
        let sizes = self.largest_by_degree(level, values);
        let lengths = [series_length(alpha, &sizes[0]), series_length(beta, &sizes[1])];
        if let [Some(alpha_length), Some(beta_length)] = lengths {
            self.evaluate(level, tile, &values[..alpha_length * step], beta_length, consume)?;
        }
        Ok(lengths.map(|length| length.is_none()))
    }

    /// The largest coefficient of each degree in alpha and in beta, over the allowed error.
    fn largest_by_degree(&self, level: Level, coefficients: &[f64]) -> [[f64; NODES]; 2] {
        let [mut alpha_sizes, mut beta_sizes] = [[0.0; NODES]; 2];
        let rows = coefficients.chunks_exact(self.precisions.len() * NODES);
        dispatch!(level, simd => for (row, alpha_size) in rows.zip(&mut alpha_sizes) {
            let mut largest = splat(simd, 0.0);
            for (line, &precision) in row.as_chunks::<NODES>().0.iter().zip(&self.precisions) {
                for at in offsets(NODES) {
                    let size = load(simd, line, at).abs() * precision;
                    largest = largest.max(size);
                    store(size.max(load(simd, &beta_sizes, at)), &mut beta_sizes, at);
                }
            }
            *alpha_size = largest.reduce_max();
        });
        [alpha_sizes, beta_sizes]
    }

    /// Evaluates the series at the candidates, by a product along beta and then one along alpha.
    fn evaluate(
        &mut self,
        level: Level,
        Tile { alpha, beta }: Tile,
        coefficients: &[f64],
        beta_length: usize,
        consume: &mut Consumer,
    ) -> Result<()> {
        let (lines, components) = (coefficients.len() / NODES, self.precisions.len());
        let [at_betas, block] = &mut self.buffers;
        for first in beta.points.clone().step_by(BLOCK[1]) {
            let betas = first..(first + BLOCK[1]).min(beta.points.end);
            let (mut partial, mut width) = (coefficients, NODES);
            if !beta.is_short() {
                width = betas.len().next_multiple_of(granule(level));
                let series = Strided::by_rows(coefficients, lines, beta_length, NODES);
                let basis = (&beta.basis[first - beta.points.start..], beta.basis_step());
                product(level, series, basis, (at_betas.take(lines * width)?, width), width);
                partial = at_betas;
            }
            if alpha.is_short() {
                consume(Block { sums: partial, width, alphas: alpha.points.clone(), betas });
                continue;
            }
            for first in alpha.points.clone().step_by(BLOCK[0]) {
                let (alphas, step) =
                    (first..(first + BLOCK[0]).min(alpha.points.end), components * width);
                let basis = &alpha.basis[first - alpha.points.start..];
                let basis = Strided::by_columns(
                    basis,
                    alphas.len(),
                    lines / components,
                    alpha.basis_step(),
                );
                let sums = block.take(alphas.len() * step)?;
                product(level, basis, (partial, step), (sums, step), step);
                consume(Block { sums, width, alphas, betas: betas.clone() });
            }
        }
        Ok(())
    }
}

/// Factors that make `weight` equal at both ends of an interval, or at every node of a short one.
fn inverse_trend(level: Level, interval: &Interval, weight: impl Fn(usize) -> f64) -> [f64; NODES] {
    if interval.is_short() {
        return std::array::from_fn(|node| {
            if node < interval.node_count() { 1.0 / weight(node) } else { 0.0 }
        });
    }
    let (slope, mut factors) = ((weight(0) / weight(NODES - 1)).ln() / 2.0, [0.0; NODES]);
    dispatch!(level, simd => for at in offsets(NODES) {
        store(exp(simd, load(simd, &*UNIT_NODES, at) * slope), &mut factors, at);
    });
    factors
}

/// How many leading coefficients matter, or `None` if the series has not converged.
fn series_length(interval: &Interval, sizes: &[f64; NODES]) -> Option<usize> {
    if interval.is_short() {
        return Some(interval.node_count());
    }
    let converged = sizes[NODES - 2].max(sizes[NODES - 1]) <= TAIL_MARGIN;
    converged.then(|| sizes.iter().rposition(|&size| size > DISPENSABLE).map_or(1, |last| last + 1))
}
