//! Direct sums at the nodes of one tile, relative to the weight of a reference voter.
//!
//! The radial kernel is `exp(-alpha u) exp(-beta v)`, so its sums are a matrix product. Any other
//! kernel is evaluated for each voter at each node.

use super::axis::{NODES, Tile};
use super::prune::Reference;
use crate::runtime::error::Result;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;
use crate::{Control, Kernel};

/// Voters whose intermediate values fit in the first-level cache together.
const BATCH: usize = 64;
/// The largest exponent allowed in one factor: two such factors times a target stay finite.
const SAFE_EXPONENT: f64 = 200.0;

#[derive(Clone, Copy)]
pub(super) struct DirectSum<'a> {
    pub(super) control: &'a Control,
    pub(super) tile: Tile<'a>,
    pub(super) near: &'a Neighbours,
    pub(super) reference: Reference,
}

impl DirectSum<'_> {
    /// Whether the radial kernel's two factors stay far from overflow on the tile.
    pub(super) fn can_factor(self) -> bool {
        let Self { control, tile, near, reference } = self;
        let axes =
            [(&near.u, reference.u, tile.alpha.ends()), (&near.v, reference.v, tile.beta.ends())];
        // The reference is the nearest voter only to within the rounding of its mixed distance.
        let mixed = tile.alpha.middle() * reference.u + tile.beta.middle() * reference.v;
        mixed * f64::EPSILON < 1.0
            && axes.into_iter().all(|(distances, center, [low, high])| {
                let (least, greatest) = extent(control.level, distances);
                (high - low) / 2.0 * (greatest - center).max(center - least) <= SAFE_EXPONENT
            })
    }

    pub(super) fn fill(
        self,
        kernel: Kernel,
        can_factor: bool,
        factors: &mut [Buffer; 2],
        sums: &mut [f64],
    ) -> Result<()> {
        sums.fill(0.0);
        // Naming the kernel lets the compiler specialise the inner loop.
        dispatch!(self.control.level, simd => match kernel {
            _ if kernel.is_radial() && can_factor => self.by_factors(simd, factors, sums),
            _ if kernel.is_radial() => self.by_nodes(simd, Kernel::Radial, sums),
            Kernel::Cauchy => self.by_nodes(simd, Kernel::Cauchy, sums),
            Kernel::Exponential { exponent: 2.0 } => self.by_nodes(simd, Kernel::Exponential { exponent: 2.0 }, sums),
            _ => self.by_nodes(simd, kernel, sums),
        })
    }

    #[inline(always)]
    fn by_factors<S: Simd>(
        self,
        simd: S,
        [left, right]: &mut [Buffer; 2],
        sums: &mut [f64],
    ) -> Result<()> {
        let Self { control, tile, near, reference } = self;
        let (rows, width) = (tile.alpha.node_count(), near.components_per_class() * NODES);
        let middles = [tile.alpha.middle(), tile.beta.middle()];
        let nodes = [&tile.alpha.nodes, &tile.beta.nodes];
        // The middle minus the nodes: two vectors for alpha, and two for beta.
        let shifts = each!(simd, |i| splat(simd, middles[i / 2]) - load(simd, nodes[i / 2], i % 2 * LANES); 4);
        // `[voter][alpha node]` and `[voter][component][beta node]`
        let (left, right) = (left.take(BATCH * NODES)?, right.take(BATCH * width)?);
        for class in 0..near.classes() {
            let voters = near.of_class(class);
            for start in voters.clone().step_by(BATCH) {
                control.check()?;
                let [u, v, w, wy] = near.columns(start..(start + BATCH).min(voters.end));
                let lines =
                    left.as_chunks_mut::<NODES>().0.iter_mut().zip(right.chunks_exact_mut(width));
                for (((u, v), (&w, &wy)), (left, right)) in
                    u.iter().zip(v).zip(w.iter().zip(wy)).zip(lines)
                {
                    let (du, dv) = (u - reference.u, v - reference.v);
                    let at_middle = -du * middles[0] - dv * middles[1];
                    let exponents = each!(simd, |i| if i < 2 { shifts[i].mul_add(du, at_middle) } else { shifts[i] * dv }; 4);
                    let factors = exp_each(simd, exponents);
                    store(factors[0], left, 0);
                    store(factors[1], left, LANES);
                    for (line, weight) in right.as_chunks_mut::<NODES>().0.iter_mut().zip([w, wy]) {
                        store(factors[2] * weight, line, 0);
                        store(factors[3] * weight, line, LANES);
                    }
                }
                let left = Strided::by_columns(left, rows, u.len(), NODES);
                let out = (&mut sums[class * NODES..], near.components() * NODES);
                add_product(control.level, left, (right, width), out, width);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn by_nodes<S: Simd>(self, simd: S, kernel: Kernel, sums: &mut [f64]) -> Result<()> {
        let Self { control, tile, near, reference } = self;
        let mut decays = [splat(simd, 0.0); BATCH];
        for (&alpha, sums) in
            tile.alpha.nodes.iter().zip(sums.chunks_exact_mut(near.components() * NODES))
        {
            for at in offsets(tile.beta.node_count()) {
                let betas = load(simd, &tile.beta.nodes, at);
                // Interpolation needs a smooth scale. Where nothing is interpolated, each candidate
                // takes its own nearest voter, so that no weight can overflow.
                let mut nearest = betas.mul_add(reference.v, alpha * reference.u);
                if tile.is_short() && kernel != Kernel::Cauchy {
                    for (&u, &v) in near.u.iter().zip(&near.v) {
                        nearest = nearest.min(betas.mul_add(v, alpha * u));
                    }
                }
                let nearest = kernel.decay(simd, nearest);
                for class in 0..near.classes() {
                    let (voters, mut totals) = (near.of_class(class), [splat(simd, 0.0); 2]);
                    for start in voters.clone().step_by(BATCH) {
                        control.check()?;
                        let [u, v, w, wy] = near.columns(start..(start + BATCH).min(voters.end));
                        // Three passes keep each dependency chain short enough to overlap the next.
                        for ((&u, &v), decay) in u.iter().zip(v).zip(&mut decays) {
                            *decay = kernel.begin_decay(simd, betas.mul_add(v, alpha * u));
                        }
                        for ((&u, &v), decay) in u.iter().zip(v).zip(&mut decays) {
                            *decay = kernel.finish_decay(simd, betas.mul_add(v, alpha * u), *decay);
                        }
                        for (&decay, (&w, &wy)) in decays.iter().zip(w.iter().zip(wy)) {
                            let weight = kernel.weight_from_decay(simd, decay, nearest);
                            totals = [weight.mul_add(w, totals[0]), weight.mul_add(wy, totals[1])];
                        }
                    }
                    for (component, &total) in
                        totals[..near.components_per_class()].iter().enumerate()
                    {
                        store(total, sums, (class + component) * NODES + at);
                    }
                }
            }
        }
        Ok(())
    }
}
