//! Direct sums at the nodes of one tile, relative to the weight of a reference voter.
//!
//! The radial kernel is a product of one factor for each axis, so its sums are a matrix product.
//! Any other kernel is evaluated for each voter at each node.

use super::axis::{NODES, Tile};
use super::prune::Reference;
use crate::runtime::error::Result;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;
use crate::{Control, Kernel};

/// Voters whose factors or weights are held in the first-level cache at once.
const BATCH: usize = 64;
/// The largest exponent allowed in one factor: two such factors times a target stay finite.
const SAFE_EXPONENT: f64 = 200.0;

#[derive(Default)]
pub(super) struct Scratch {
    left: Buffer,
    right: Buffer,
}

/// Whether the factors of a tile stay far from overflow.
pub(super) fn factors_are_safe(
    level: Level,
    tile: Tile,
    neighbours: &Neighbours,
    reference: Reference,
) -> bool {
    let axes = [
        (&neighbours.u, reference.u, tile.alpha.ends()),
        (&neighbours.v, reference.v, tile.beta.ends()),
    ];
    axes.into_iter().all(|(distances, center, [low, high])| {
        let (least, greatest) = extent(level, distances);
        (high - low) / 2.0 * (greatest - center).max(center - least) <= SAFE_EXPONENT
    })
}

#[derive(Clone, Copy)]
pub(super) struct Sum<'a> {
    pub(super) control: &'a Control,
    pub(super) tile: Tile<'a>,
    pub(super) neighbours: &'a Neighbours,
    pub(super) reference: Reference,
}

impl Sum<'_> {
    /// Fills `sums` with the tile's channels. `safe` is what [`factors_are_safe`] said.
    pub(super) fn fill(
        self,
        kernel: Kernel,
        safe: bool,
        scratch: &mut Scratch,
        sums: &mut [f64],
    ) -> Result<()> {
        sums.fill(0.0);
        // Naming the kernel lets the compiler specialise the inner loop.
        dispatch!(self.control.level, simd => match kernel {
            _ if kernel.separates() && safe => self.by_factors(simd, scratch, sums),
            _ if kernel.separates() => self.by_nodes(simd, Kernel::Radial, sums),
            Kernel::Cauchy => self.by_nodes(simd, Kernel::Cauchy, sums),
            Kernel::Exponential { exponent: 2.0 } => self.by_nodes(simd, Kernel::Exponential { exponent: 2.0 }, sums),
            _ => self.by_nodes(simd, kernel, sums),
        })
    }

    #[inline(always)]
    fn by_factors<S: Simd>(self, simd: S, scratch: &mut Scratch, sums: &mut [f64]) -> Result<()> {
        let Self { control, tile, neighbours, reference } = self;
        let (rows, width) = (tile.alpha.node_count(), neighbours.channels_per_segment() * NODES);
        let middles = [tile.alpha.middle(), tile.beta.middle()];
        let nodes = [&tile.alpha.nodes, &tile.beta.nodes];
        let offsets = each!(simd, |i| splat(simd, middles[i / 2]) - load(simd, nodes[i / 2], i % 2 * LANES); 4);
        // `[voter][alpha node]` and `[voter][channel][beta node]`
        let (left, right) = (scratch.left.take(BATCH * NODES)?, scratch.right.take(BATCH * width)?);
        for segment in 0..neighbours.ends.len() {
            let voters = neighbours.segment(segment);
            for start in voters.clone().step_by(BATCH) {
                control.check()?;
                let batch = start..(start + BATCH).min(voters.end);
                let (weights, values) = neighbours.mass_pair(batch.clone());
                let voters = neighbours.u[batch.clone()]
                    .iter()
                    .zip(&neighbours.v[batch.clone()])
                    .zip(weights.iter().zip(values));
                let lines =
                    left.as_chunks_mut::<NODES>().0.iter_mut().zip(right.chunks_exact_mut(width));
                for (((u, v), (&weight, &value)), (left, right)) in voters.zip(lines) {
                    let (du, dv) = (u - reference.u, v - reference.v);
                    let at_middle = -du * middles[0] - dv * middles[1];
                    let exponents = [
                        offsets[0].mul_add(du, at_middle),
                        offsets[1].mul_add(du, at_middle),
                        offsets[2] * dv,
                        offsets[3] * dv,
                    ];
                    let factors = match rows {
                        // With one space, there is one alpha.
                        1 => {
                            let [low, high] = exp_each(
                                simd,
                                [exponents[2] + exponents[0][0], exponents[3] + exponents[0][0]],
                            );
                            [splat(simd, 1.0), splat(simd, 1.0), low, high]
                        }
                        _ => exp_each(simd, exponents),
                    };
                    store(factors[0], left, 0);
                    store(factors[1], left, LANES);
                    for (line, mass) in
                        right.as_chunks_mut::<NODES>().0.iter_mut().zip([weight, value])
                    {
                        store(factors[2] * mass, line, 0);
                        store(factors[3] * mass, line, LANES);
                    }
                }
                let out = (&mut sums[segment * NODES..], neighbours.channels() * NODES);
                add_product(
                    control.level,
                    Strided::by_columns(left, rows, batch.len(), NODES),
                    (right, width),
                    out,
                    width,
                );
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn by_nodes<S: Simd>(self, simd: S, kernel: Kernel, sums: &mut [f64]) -> Result<()> {
        let Self { control, tile, neighbours, reference } = self;
        let mut decays = [splat(simd, 0.0); BATCH];
        for (&alpha, sums) in
            tile.alpha.nodes.iter().zip(sums.chunks_exact_mut(neighbours.channels() * NODES))
        {
            for at in offsets(tile.beta.node_count()) {
                let betas = load(simd, &tile.beta.nodes, at);
                // Interpolation needs a smooth scale. Where nothing is interpolated, each candidate
                // takes its own nearest voter, so that no weight can overflow.
                let mut nearest = betas.mul_add(reference.v, alpha * reference.u);
                if tile.is_short() && kernel != Kernel::Cauchy {
                    for (&u, &v) in neighbours.u.iter().zip(&neighbours.v) {
                        nearest = nearest.min(betas.mul_add(v, alpha * u));
                    }
                }
                let anchor = kernel.decay(simd, nearest);
                for segment in 0..neighbours.ends.len() {
                    let (voters, mut totals) = (neighbours.segment(segment), [splat(simd, 0.0); 2]);
                    for start in voters.clone().step_by(BATCH) {
                        control.check()?;
                        let batch = start..(start + BATCH).min(voters.end);
                        let (weights, values) = neighbours.mass_pair(batch.clone());
                        let distances =
                            neighbours.u[batch.clone()].iter().zip(&neighbours.v[batch]);
                        // Three passes keep each dependency chain short enough to overlap with the next.
                        for ((&u, &v), decay) in distances.clone().zip(&mut decays) {
                            *decay = kernel.begin_decay(simd, betas.mul_add(v, alpha * u));
                        }
                        for ((&u, &v), decay) in distances.zip(&mut decays) {
                            *decay = kernel.finish_decay(simd, betas.mul_add(v, alpha * u), *decay);
                        }
                        for (&decay, (&weight, &value)) in
                            decays.iter().zip(weights.iter().zip(values))
                        {
                            let closeness = kernel.after_decay(simd, decay, anchor);
                            totals = [
                                closeness.mul_add(weight, totals[0]),
                                closeness.mul_add(value, totals[1]),
                            ];
                        }
                    }
                    for (channel, &total) in
                        totals[..neighbours.channels_per_segment()].iter().enumerate()
                    {
                        store(total, sums, (segment + channel) * NODES + at);
                    }
                }
            }
        }
        Ok(())
    }
}
