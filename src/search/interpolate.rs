//! From a tile's node sums to its candidates, when the Chebyshev coefficients show that it is safe.
//!
//! The sums are divided by the trend of the total weight, and turned into coefficients along each
//! axis. Those of an analytic function fall geometrically, so the last two estimate the error.

use super::axis::{ANALYSIS, NODES, Panel, Tile, UNIT_NODES};
use super::sink::{Block, Sink};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// The error allowed in a channel, relative to its size plus its floor times the total weight.
/// It is a tenth of what a score is held to, as a loss can double it and several errors add up.
pub(super) const TOLERANCE: f64 = 1e-9;
/// Coefficients that fall this far in 14 degrees fall about fourfold at each, so the error is
/// several times below the last two.
const TAIL_MARGIN: f64 = 8.0;
/// Trailing coefficients below this share of the allowed error are left out of the products.
const DISPENSABLE: f64 = 0.1;
/// Candidates are expanded in blocks of this many rows and columns, which stay in cache.
const ROWS: usize = 12;
const COLUMNS: usize = 64;

pub(super) enum Verdict {
    /// The sink has the tile.
    Done,
    /// Interpolation would be too rough along alpha, beta or both.
    Rough([bool; 2]),
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each channel, one over the error allowed.
    strictness: Vec<f64>,
    spare: Buffer,
    wide: Buffer,
    block: Buffer,
}

impl Scratch {
    pub(super) fn spread(
        &mut self,
        level: Level,
        tile: Tile,
        sums: &mut [f64],
        neighbours: &Neighbours,
        floor: &dyn Fn(usize) -> f64,
        sink: &mut dyn Sink,
    ) -> Result<Verdict> {
        if tile.is_short() {
            sink.take(Block {
                sums,
                width: NODES,
                alphas: tile.alpha.points.clone(),
                betas: tile.beta.points.clone(),
            });
            return Ok(Verdict::Done);
        }
        self.strictness.make_room(neighbours.channels())?;
        if !self.flatten(level, tile, sums, neighbours, floor) {
            return Ok(Verdict::Rough([true; 2]));
        }
        let (rows, step) = (tile.alpha.node_count(), neighbours.channels() * NODES);
        let spare = self.spare.take(sums.len())?;
        if !tile.alpha.is_short() {
            product(
                level,
                Strided::by_columns(&*ANALYSIS, NODES, NODES, NODES),
                (sums, step),
                (spare, step),
                step,
            );
            sums.copy_from_slice(spare);
        }
        if !tile.beta.is_short() {
            let lines = Strided::by_rows(sums, rows * neighbours.channels(), NODES, NODES);
            product(level, lines, (&*ANALYSIS, NODES), (spare, NODES), NODES);
            sums.copy_from_slice(spare);
        }

        let sizes = self.largest_by_degree(level, sums);
        let ranks = [(tile.alpha, sizes[0]), (tile.beta, sizes[1])]
            .map(|(panel, sizes)| rank(panel, &sizes));
        let [Some(alpha_rank), Some(beta_rank)] = ranks else {
            return Ok(Verdict::Rough(ranks.map(|rank| rank.is_none())));
        };
        self.expand(
            level,
            tile,
            &sums[..alpha_rank * step],
            neighbours.channels(),
            beta_rank,
            sink,
        )?;
        Ok(Verdict::Done)
    }

    /// Divides out the exponential trend of the total weight, which cancels in every prediction,
    /// and sets the strictness. False if the sums overflowed.
    fn flatten(
        &mut self,
        level: Level,
        tile: Tile,
        sums: &mut [f64],
        neighbours: &Neighbours,
        floor: &dyn Fn(usize) -> f64,
    ) -> bool {
        let (step, rows, columns) =
            (neighbours.channels() * NODES, tile.alpha.node_count(), tile.beta.node_count());
        let weight = |row: usize, column: usize| {
            (0..neighbours.weight_channels())
                .map(|channel| sums[row * step + channel * NODES + column])
                .sum::<f64>()
        };
        let center = weight(rows / 2, columns / 2);
        let alpha_factors = levelling(level, tile.alpha, |row| weight(row, columns / 2) / center);
        let beta_factors = levelling(level, tile.beta, |column| weight(rows / 2, column) / center)
            .map(|factor| factor / center);

        self.strictness.clear();
        dispatch!(level, simd => {
            let (mut lightest, mut magnitude) = (splat(simd, f64::INFINITY), splat(simd, 0.0));
            for (sums, alpha_factor) in sums.chunks_exact_mut(step).zip(alpha_factors) {
                for at in offsets(NODES) {
                    // Lanes past a short panel's last node hold nothing of value.
                    let used = lanes_before(simd, at, columns);
                    let factor = load(simd, &beta_factors, at) * alpha_factor;
                    let mut total = splat(simd, 0.0);
                    for (channel, sums) in sums.chunks_exact_mut(NODES).enumerate() {
                        let scaled = used.select(load(simd, sums, at) * factor, splat(simd, 0.0));
                        store(scaled, sums, at);
                        magnitude += scaled.abs();
                        if channel < neighbours.weight_channels() {
                            total += scaled;
                        }
                    }
                    lightest = lightest.min(used.select(total, lightest));
                }
            }
            let lightest = lightest.reduce_min();
            for channel in 0..neighbours.channels() {
                let mut least = splat(simd, f64::INFINITY);
                for sums in sums.chunks_exact(step) {
                    for at in offsets(columns) {
                        least = least.min(load_or(simd, &sums[channel * NODES..][..columns], at, f64::INFINITY).abs());
                    }
                }
                let allowed = TOLERANCE * (least.reduce_min() + floor(channel) * lightest);
                self.strictness.push(1.0 / allowed.max(1e-300));
            }
            lightest > 1e-100 && magnitude.reduce_sum() < 1e200
        })
    }

    /// The largest coefficient of each degree in alpha and in beta, over the error allowed.
    fn largest_by_degree(&self, level: Level, coefficients: &[f64]) -> [[f64; NODES]; 2] {
        let [mut alpha_sizes, mut beta_sizes] = [[0.0; NODES]; 2];
        dispatch!(level, simd => for (row, alpha_size) in coefficients.chunks_exact(self.strictness.len() * NODES).zip(&mut alpha_sizes) {
            let mut largest = splat(simd, 0.0);
            for (line, &strictness) in row.chunks_exact(NODES).zip(&self.strictness) {
                for at in offsets(NODES) {
                    let size = load(simd, line, at).abs() * strictness;
                    largest = largest.max(size);
                    store(size.max(load(simd, &beta_sizes, at)), &mut beta_sizes, at);
                }
            }
            *alpha_size = largest.reduce_max();
        });
        [alpha_sizes, beta_sizes]
    }

    fn expand(
        &mut self,
        level: Level,
        tile: Tile,
        coefficients: &[f64],
        channels: usize,
        beta_rank: usize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Tile { alpha, beta } = tile;
        let lines = coefficients.len() / NODES;
        for column in (0..beta.points.len()).step_by(COLUMNS) {
            let betas = beta.points.start + column
                ..(beta.points.start + column + COLUMNS).min(beta.points.end);
            let (wide, width) = if beta.is_short() {
                (coefficients, NODES)
            } else {
                let width = betas.len().next_multiple_of(granule(level));
                let wide = self.wide.take(lines * width)?;
                let synthesis = (&beta.synthesis[column..], beta.synthesis_step());
                product(
                    level,
                    Strided::by_rows(coefficients, lines, beta_rank, NODES),
                    synthesis,
                    (wide, width),
                    width,
                );
                (&*wide, width)
            };
            if alpha.is_short() {
                sink.take(Block { sums: wide, width, alphas: alpha.points.clone(), betas });
                continue;
            }
            let step = channels * width;
            for row in (0..alpha.points.len()).step_by(ROWS) {
                let alphas = alpha.points.start + row
                    ..(alpha.points.start + row + ROWS).min(alpha.points.end);
                let synthesis = Strided::by_columns(
                    &alpha.synthesis[row..],
                    alphas.len(),
                    lines / channels,
                    alpha.synthesis_step(),
                );
                let sums = self.block.take(alphas.len() * step)?;
                product(level, synthesis, (wide, step), (sums, step), step);
                sink.take(Block { sums, width, alphas, betas: betas.clone() });
            }
        }
        Ok(())
    }
}

/// Factors that make `weight` equal at both ends of a panel, or at every node of a short one.
fn levelling(level: Level, panel: &Panel, weight: impl Fn(usize) -> f64) -> [f64; NODES] {
    if panel.is_short() {
        return std::array::from_fn(|node| {
            if node < panel.node_count() { 1.0 / weight(node) } else { 0.0 }
        });
    }
    let slope = (weight(0) / weight(NODES - 1)).ln() / 2.0;
    let mut factors = [0.0; NODES];
    dispatch!(level, simd => for at in offsets(NODES) {
        store(exp(simd, load(simd, &*UNIT_NODES, at) * slope), &mut factors, at);
    });
    factors
}

/// How many leading degrees matter, or `None` if the series has not converged.
fn rank(panel: &Panel, sizes: &[f64; NODES]) -> Option<usize> {
    if panel.is_short() {
        return Some(panel.node_count());
    }
    let converged = sizes[NODES - 2].max(sizes[NODES - 1]) <= TAIL_MARGIN;
    converged.then(|| sizes.iter().rposition(|&size| size > DISPENSABLE).map_or(1, |last| last + 1))
}
