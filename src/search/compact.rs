//! Compact kernels, `(radius - D)^degree`: a sweep along beta for each alpha.
//!
//! For one alpha, a voter is inside the support for a prefix of the rising betas. Its moments are
//! added at the last of them, its *cutoff*, and a cumulative sum towards smaller betas carries them
//! along. The moments are powers of the *slack* `radius - D`, which only grows in that direction,
//! so nothing cancels at the edge of the support.

use fearless_simd::{f64x4, u64x8};

use super::block::{Block, Consumer};
use crate::Control;
use crate::formula::kernel::Support;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, zeros};
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// Bins in the table that finds a beta by its value: few hold a beta, and all fit in 32 kB.
const BINS: u64 = 1 << 14;
/// Vectors of voters that go through each step together, so that their table look-ups overlap.
const BATCH: usize = 16;
/// The powers of the slack in a kernel of the greatest degree.
const POWERS: usize = 4;
/// Copies of each beta's moments. Voters take them in turn, so that few wait for the one before.
const COPIES: usize = 4;

/// `[copy][component][k]`: the sums of `w slack^k v^(degree - k)`, and of the same with `w y`.
type Moments = [[f64; 2 * POWERS]; COPIES];

pub(super) struct Compact<'a> {
    support: Support,
    alphas: &'a [f64],
    betas: &'a [f64],
    /// For each bin of a float's bits, how many betas lie in it or below.
    counts: Vec<u16>,
    first_bits: u64,
    shift: u32,
}

/// The voters of one class that may still be inside the support, padded to whole vectors.
#[derive(Default)]
struct ActiveVoters {
    u: Vec<f64>,
    v: Vec<f64>,
    inverse_v: Vec<f64>,
    weights: Vec<f64>,
    values: Vec<f64>,
    /// A bit for each voter that was inside at the latest alpha, and their number.
    inside: Vec<u8>,
    count: usize,
    buffer: Vec<f64>,
}

#[derive(Default)]
pub(super) struct Scratch {
    active: Vec<ActiveVoters>,
    /// The [`Moments`] whose cutoff is each beta, all zero between sweeps.
    moments: Buffer,
    /// `[voter of a batch][k]`: `slack^k v^(degree - k)`
    terms: Buffer,
    fallback: Vec<f64>,
    sums: Buffer,
}

impl<'a> Compact<'a> {
    /// Both lists rise strictly, and there are fewer betas than `u16::MAX`.
    pub(super) fn new(support: Support, [alphas, betas]: [&'a [f64]; 2]) -> Result<Self> {
        let last_bits = betas[betas.len() - 1].abs().to_bits();
        let first_bits = betas.iter().find(|&&beta| beta > 0.0).map_or(0, |beta| beta.to_bits());
        let shift = ((last_bits - first_bits) / BINS + 1).next_power_of_two().ilog2();
        let counts = zeros(((last_bits - first_bits) >> shift) as usize + 1)?;
        let mut compact = Self { support, alphas, betas, counts, first_bits, shift };
        for beta in betas {
            let bin = compact.bin(beta.abs());
            compact.counts[bin] += 1;
        }
        (1..compact.counts.len()).for_each(|bin| compact.counts[bin] += compact.counts[bin - 1]);
        Ok(compact)
    }

    #[inline(always)]
    fn bin(&self, value: f64) -> usize {
        ((value.to_bits().saturating_sub(self.first_bits) >> self.shift) as usize)
            .min(self.counts.len() - 1)
    }

    pub(super) fn sum(
        &self,
        near: &Neighbours,
        scratch: &mut Scratch,
        consume: &mut Consumer,
        control: &Control,
    ) -> Result<()> {
        let Self { support, alphas, betas, .. } = *self;
        let Scratch { active, moments, terms, fallback, sums } = scratch;
        near.unweighted_sums(fallback)?;
        let moments =
            moments.take(betas.len() * COPIES * LANES)?.as_chunks_mut().0.as_chunks_mut().0;
        let terms = terms.take(BATCH * POWERS * LANES)?.as_chunks_mut().0;
        active.try_resize(near.classes())?;
        for (class, active) in active.iter_mut().enumerate() {
            let voters = near.of_class(class);
            active.count = voters.len();
            for (to, from) in active.columns().into_iter().zip(near.columns(voters)) {
                to.refill(from.iter().copied())?;
            }
            active.pad()?;
            let ActiveVoters { v, inverse_v, .. } = active;
            dispatch!(control.level, _ => inverse_v.refill(v.iter().map(|v| 1.0 / v.abs())))?;
        }

        let width = betas.len().next_multiple_of(WIDTH);
        let sums = sums.take(near.components() * width)?;
        // From the beta at `stale` on, no voter is inside, and the sums hold the fallback.
        let mut stale = width;
        for (row, &alpha) in alphas.iter().enumerate() {
            control.check()?;
            sums.chunks_mut(width).for_each(|line| line[..stale].fill(0.0));
            let lines = sums.chunks_mut(near.components_per_class() * width);
            let mut reached = 0;
            for (active, lines) in
                active.iter_mut().zip(lines).filter(|(voters, _)| voters.count > 0)
            {
                let reach = dispatch!(control.level, simd => self.add_moments(simd, alpha, active, terms, moments))?;
                let moments = &mut moments[..reach];
                dispatch!(control.level, _ => match support.degree {
                    0 => self.accumulate::<1>(moments, lines, width),
                    1 => self.accumulate::<2>(moments, lines, width),
                    2 => self.accumulate::<3>(moments, lines, width),
                    _ => self.accumulate::<POWERS>(moments, lines, width),
                });
                reached = reached.max(reach);
            }
            sums.chunks_mut(width)
                .zip(&*fallback)
                .for_each(|(line, &sum)| line[reached..stale].fill(sum));
            stale = reached;
            consume(Block { sums, width, alphas: row..row + 1, betas: 0..betas.len() });
        }
        Ok(())
    }

    /// Adds each voter's moments at its cutoff. Returns how many betas any of them reaches.
    #[inline(always)]
    fn add_moments<S: Simd>(
        &self,
        simd: S,
        alpha: f64,
        active: &mut ActiveVoters,
        terms: &mut [[f64; POWERS * LANES]],
        moments: &mut [Moments],
    ) -> Result<usize> {
        let Support { radius, degree } = self.support;
        let ActiveVoters { u, v, inverse_v, weights, values, inside, count, .. } = active;
        let [u, v, inverse_v, weights, values] =
            [u, v, inverse_v, weights, values].map(|column| column.as_chunks::<LANES>().0);
        inside.try_resize(u.len())?;
        let (mut cutoffs, mut last_betas) = ([[0; LANES]; BATCH], [[0.0; LANES]; BATCH]);
        let (counts, betas) = (&self.counts[..], self.betas);
        let (mut last_cutoffs, mut count_inside) = (u64x8::splat(simd, 0), 0);
        for (first, inside) in (0..u.len()).step_by(BATCH).zip(inside.chunks_mut(BATCH)) {
            let batch = first..first + inside.len();
            let voters = u[batch.clone()].iter().zip(&v[batch.clone()]);
            // The table gives a first guess at the cutoff that is never too low.
            for ((u, inverse_v), bins) in
                u[batch.clone()].iter().zip(&inverse_v[batch.clone()]).zip(&mut cutoffs)
            {
                let slack = load(simd, u, 0).mul_add(-alpha, radius * (1.0 + 8.0 * f64::EPSILON));
                let bound = slack.max(f64::MIN_POSITIVE.sqrt()) * load(simd, inverse_v, 0);
                let bits = bound.to_bits().max(self.first_bits) - self.first_bits;
                (bits >> self.shift).min(counts.len() as u64 - 1).store_slice(bins);
            }
            for (cutoffs, last_betas) in cutoffs[..inside.len()].iter_mut().zip(&mut last_betas) {
                for (cutoff, beta) in cutoffs.iter_mut().zip(last_betas) {
                    *cutoff = u64::from(counts[*cutoff as usize]) - 1;
                    *beta = betas[*cutoff as usize];
                }
            }
            let outputs =
                cutoffs.iter_mut().zip(&mut last_betas).zip(inside.iter_mut().zip(&mut *terms));
            for ((u, v_lanes), ((cutoffs, last_betas), (inside, terms))) in voters.zip(outputs) {
                // No fused multiply-add, as in `Candidate::mix`: this test is the exact one.
                let (alpha_u, v) = (load(simd, u, 0) * alpha, load(simd, v_lanes, 0));
                let reached = (alpha_u + v * betas[0]).simd_lt(radius);
                let mut mixed = alpha_u + v * load(simd, last_betas, 0);
                let too_high = (mixed.simd_ge(radius) & reached).to_bitmask();
                if too_high != 0 {
                    self.lower_cutoffs(too_high, alpha, [u, v_lanes], cutoffs, last_betas);
                    mixed = alpha_u + v * load(simd, last_betas, 0);
                }
                last_cutoffs = last_cutoffs.max(u64x8::from_slice(simd, cutoffs));
                *inside = reached.to_bitmask() as u8;
                count_inside += inside.count_ones() as usize;
                let (slack, one) = (splat(simd, radius) - mixed, splat(simd, 1.0));
                let powers = match degree {
                    0 => [one; POWERS],
                    1 => [v, slack, one, one],
                    2 => [v * v, v * slack, slack * slack, one],
                    _ => [v * v * v, v * v * slack, v * (slack * slack), slack * slack * slack],
                };
                store_by_lanes(
                    each!(simd, |k| reached.select(powers[k], splat(simd, 0.0)); POWERS),
                    terms,
                );
            }
            // The cutoffs are read before any moment is written, so no read waits for an address.
            let factors = weights[batch.clone()].iter().zip(&values[batch]);
            for ((&cutoffs, terms), (weights, values)) in cutoffs.iter().zip(&*terms).zip(factors) {
                for lane in 0..LANES {
                    let terms = f64x4::from_slice(simd, &terms[lane * POWERS..][..POWERS]);
                    let factors =
                        f64x4::splat(simd, weights[lane]).combine(f64x4::splat(simd, values[lane]));
                    let slot = &mut moments[cutoffs[lane] as usize][lane % COPIES];
                    terms.combine(terms).mul_add(factors, load(simd, slot, 0)).store_slice(slot);
                }
            }
        }
        *count = count_inside;
        active.drop_outside(simd)?;
        // A voter outside the support added zeros. A weight that underflows counts as 0.
        let moments = &mut moments[..=last_cutoffs.reduce_max() as usize];
        let reach = moments
            .iter()
            .rposition(|slot| slot.iter().any(|copy| copy[degree] > 0.0))
            .map_or(0, |last| last + 1);
        moments[reach..].fill(Moments::default());
        Ok(reach)
    }

    /// Finds the true cutoffs of the `lanes` whose guess was too high.
    #[inline(never)]
    fn lower_cutoffs(
        &self,
        mut lanes: u64,
        alpha: f64,
        [u, v]: [&[f64; LANES]; 2],
        cutoffs: &mut [u64; LANES],
        last_betas: &mut [f64; LANES],
    ) {
        while lanes != 0 {
            let lane = lanes.trailing_zeros() as usize;
            let is_inside = |beta: &f64| alpha * u[lane] + beta * v[lane] < self.support.radius;
            let below = &self.betas[..cutoffs[lane] as usize];
            let inside = if below.last().is_some_and(is_inside) {
                below.len()
            } else {
                below.partition_point(is_inside)
            };
            (cutoffs[lane], last_betas[lane]) = (inside as u64 - 1, below[inside - 1]);
            lanes &= lanes - 1;
        }
    }

    /// Turns the moments into one class's sums and clears them, for a kernel of degree `TERMS - 1`.
    #[inline(always)]
    fn accumulate<const TERMS: usize>(
        &self,
        moments: &mut [Moments],
        lines: &mut [f64],
        width: usize,
    ) {
        let (mut carried, reached) = ([[0.0; 2]; TERMS], moments.len());
        for (index, slot) in moments.iter_mut().enumerate().rev() {
            let step = self.betas[(index + 1).min(reached - 1)] - self.betas[index];
            // Taylor's shift: every slack grows by step * v.
            for start in 1..TERMS {
                for power in (start..TERMS).rev() {
                    carried[power] = [0, 1].map(|component| {
                        carried[power][component] + step * carried[power - 1][component]
                    });
                }
            }
            let copies = std::mem::take(slot);
            let added: [f64; 2 * POWERS] =
                std::array::from_fn(|k| copies.iter().map(|copy| copy[k]).sum());
            for (power, carried) in carried.iter_mut().enumerate() {
                *carried = [carried[0] + added[power], carried[1] + added[POWERS + power]];
            }
            lines[index] = carried[TERMS - 1][0];
            if let Some(slot) = lines.get_mut(width + index) {
                *slot = carried[TERMS - 1][1];
            }
        }
    }
}

impl ActiveVoters {
    fn columns(&mut self) -> [&mut Vec<f64>; 5] {
        [&mut self.u, &mut self.v, &mut self.weights, &mut self.values, &mut self.inverse_v]
    }

    /// Completes the last vector with voters that have no weight and are never inside the support.
    fn pad(&mut self) -> Result<()> {
        let len = self.u.len();
        self.columns()
            .into_iter()
            .try_for_each(|column| column.try_resize(len.next_multiple_of(LANES)))?;
        self.u[len..].fill(f64::INFINITY);
        self.v[len..].fill(f64::INFINITY);
        Ok(())
    }

    /// Drops the voters outside the support, once they are an eighth. Greater alphas need none.
    #[inline(always)]
    fn drop_outside<S: Simd>(&mut self, simd: S) -> Result<()> {
        if self.count + LANES < self.u.len() - self.u.len() / 8 {
            let Self { u, v, inverse_v, weights, values, inside, count, buffer } = self;
            for column in [u, v, inverse_v, weights, values] {
                keep(simd, inside, *count, column, buffer)?;
                std::mem::swap(column, buffer);
            }
            self.pad()?;
        }
        Ok(())
    }
}
