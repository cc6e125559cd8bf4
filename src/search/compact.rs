//! Compact kernels, `(radius - D)^degree`: a sweep along beta for each alpha.
//!
//! For one alpha, a voter counts for a prefix of the rising betas. It drops its moments at the last
//! of them, its *stop*, and a pass towards smaller betas carries them along. The moments are powers
//! of the *slack* `radius - D`, which only grows in that direction, so nothing cancels at the edge
//! of the support.

use fearless_simd::{f64x4, u64x8};

use super::sink::{Block, Sink};
use crate::Control;
use crate::formula::kernel::Support;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, zeros};
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// Bins in the table that finds a beta by its value: few hold a beta, and all fit in 32 kB.
const BINS: u64 = 1 << 14;
/// Vectors of voters that go through each step together, so that their table look-ups overlap.
const STRETCH: usize = 16;
/// The powers of the slack in a kernel of the greatest degree.
const POWERS: usize = 4;

/// Copies of each beta's drop. Voters take them in turn, so that few wait for the one before.
const BANKS: usize = 4;

/// `[bank][channel][k]`: sums of `mass slack^k v^(degree - k)`.
type Drop = [[f64; 2 * POWERS]; BANKS];

pub(super) struct Compact<'a> {
    support: Support,
    alphas: &'a [f64],
    betas: &'a [f64],
    /// For each bin of a float's bits, how many betas lie in it or below.
    counts: Vec<u16>,
    first_bits: u64,
    shift: u32,
}

/// The voters of one segment that may still be within reach, padded to whole vectors.
#[derive(Default)]
struct InSupport {
    u: Vec<f64>,
    v: Vec<f64>,
    inverse_v: Vec<f64>,
    masses: [Vec<f64>; 2],
    /// A bit for each voter that was within reach at the latest alpha, and their number.
    inside: Vec<u8>,
    count: usize,
    spare: Vec<f64>,
}

#[derive(Default)]
pub(super) struct Scratch {
    in_support: Vec<InSupport>,
    /// A [`Drop`] for each beta, all zero between sweeps.
    drops: Buffer,
    /// `[voter of a stretch][k]`
    moments: Buffer,
    fallback: Vec<f64>,
    sums: Buffer,
}

impl<'a> Compact<'a> {
    /// Both lists rise strictly, and a slab has fewer betas than `u16::MAX`.
    pub(super) fn new(support: Support, alphas: &'a [f64], betas: &'a [f64]) -> Result<Self> {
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
        neighbours: &Neighbours,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        let Self { support, alphas, betas, .. } = *self;
        let Scratch { in_support, drops, moments, fallback, sums } = scratch;
        neighbours.tally_evenly(fallback)?;
        let drops = drops.take(betas.len() * BANKS * LANES)?.as_chunks_mut().0.as_chunks_mut().0;
        let moments = moments.take(STRETCH * POWERS * LANES)?.as_chunks_mut().0;
        in_support.try_resize(neighbours.ends.len())?;
        for (segment, in_support) in in_support.iter_mut().enumerate() {
            let voters = neighbours.segment(segment);
            let (weights, values) = neighbours.mass_pair(voters.clone());
            in_support.count = voters.len();
            let columns = [&neighbours.u[voters.clone()], &neighbours.v[voters], weights, values];
            for (to, from) in in_support.columns().into_iter().zip(columns) {
                to.refill(from.iter().copied())?;
            }
            in_support.pad()?;
            let InSupport { v, inverse_v, .. } = in_support;
            dispatch!(control.level, _ => inverse_v.refill(v.iter().map(|v| 1.0 / v.abs())))?;
        }

        let width = betas.len().next_multiple_of(WIDTH);
        let sums = sums.take(neighbours.channels() * width)?;
        // Past `stale`, the sums hold the fallback.
        let mut stale = width;
        for (row, &alpha) in alphas.iter().enumerate() {
            control.check()?;
            sums.chunks_mut(width).for_each(|line| line[..stale].fill(0.0));
            let lines = sums.chunks_mut(neighbours.channels_per_segment() * width);
            let mut reached = 0;
            for (in_support, lines) in
                in_support.iter_mut().zip(lines).filter(|(near, _)| near.count > 0)
            {
                let reach = dispatch!(control.level, simd => self.drop_moments(simd, alpha, in_support, moments, drops))?;
                let drops = &mut drops[..reach];
                dispatch!(control.level, _ => match support.degree {
                    0 => self.carry::<1>(drops, lines, width),
                    1 => self.carry::<2>(drops, lines, width),
                    2 => self.carry::<3>(drops, lines, width),
                    _ => self.carry::<POWERS>(drops, lines, width),
                });
                reached = reached.max(reach);
            }
            sums.chunks_mut(width)
                .zip(&*fallback)
                .for_each(|(line, &mass)| line[reached..stale].fill(mass));
            stale = reached;
            sink.take(Block { sums, width, alphas: row..row + 1, betas: 0..betas.len() });
        }
        Ok(())
    }

    /// Drops each neighbour's moments at its stop. Returns how many betas any of them reaches.
    #[inline(always)]
    fn drop_moments<S: Simd>(
        &self,
        simd: S,
        alpha: f64,
        in_support: &mut InSupport,
        moments: &mut [[f64; POWERS * LANES]],
        drops: &mut [Drop],
    ) -> Result<usize> {
        let Support { radius, degree } = self.support;
        let InSupport { u, v, inverse_v, masses: [weights, values], inside, count, .. } =
            in_support;
        let [u, v, inverse_v, weights, values] =
            [u, v, inverse_v, weights, values].map(|column| column.as_chunks::<LANES>().0);
        inside.try_resize(u.len())?;
        let (mut stops, mut last_betas) = ([[0; LANES]; STRETCH], [[0.0; LANES]; STRETCH]);
        let (counts, betas) = (&self.counts[..], self.betas);
        let (mut last_stops, mut within) = (u64x8::splat(simd, 0), 0);
        for (first, inside) in (0..u.len()).step_by(STRETCH).zip(inside.chunks_mut(STRETCH)) {
            let stretch = first..first + inside.len();
            let voters = u[stretch.clone()].iter().zip(&v[stretch.clone()]);
            // The table gives a first guess at the stop that is never too low.
            for ((u, inverse_v), bins) in
                u[stretch.clone()].iter().zip(&inverse_v[stretch.clone()]).zip(&mut stops)
            {
                let room = load(simd, u, 0).mul_add(-alpha, radius * (1.0 + 8.0 * f64::EPSILON));
                let bound = room.max(f64::MIN_POSITIVE.sqrt()) * load(simd, inverse_v, 0);
                let bits = bound.to_bits().max(self.first_bits) - self.first_bits;
                (bits >> self.shift).min(counts.len() as u64 - 1).store_slice(bins);
            }
            for (stops, last_betas) in stops[..inside.len()].iter_mut().zip(&mut last_betas) {
                for (stop, beta) in stops.iter_mut().zip(last_betas) {
                    *stop = u64::from(counts[*stop as usize]) - 1;
                    *beta = betas[*stop as usize];
                }
            }
            let outputs =
                stops.iter_mut().zip(&mut last_betas).zip(inside.iter_mut().zip(&mut *moments));
            for ((u, v), ((stops, last_betas), (inside, moments))) in voters.zip(outputs) {
                // No fused multiply-add, as in `Candidate::mix`: this test is the exact one.
                let (near, far) = (load(simd, u, 0) * alpha, load(simd, v, 0));
                let reached = (near + far * betas[0]).simd_lt(radius);
                let mut mixed = near + far * load(simd, last_betas, 0);
                let too_high = (mixed.simd_ge(radius) & reached).to_bitmask();
                if too_high != 0 {
                    self.lower(too_high, alpha, [u, v], stops, last_betas);
                    mixed = near + far * load(simd, last_betas, 0);
                }
                last_stops = last_stops.max(u64x8::from_slice(simd, stops));
                *inside = reached.to_bitmask() as u8;
                within += inside.count_ones() as usize;
                let (slack, one) = (splat(simd, radius) - mixed, splat(simd, 1.0));
                let powers = match degree {
                    0 => [one; POWERS],
                    1 => [far, slack, one, one],
                    2 => [far * far, far * slack, slack * slack, one],
                    _ => [
                        far * far * far,
                        far * far * slack,
                        far * (slack * slack),
                        slack * slack * slack,
                    ],
                };
                store_by_lanes(
                    each!(simd, |k| reached.select(powers[k], splat(simd, 0.0)); POWERS),
                    moments,
                );
            }
            // The stops are read before any drop is written, so no read waits for an address.
            let masses = weights[stretch.clone()].iter().zip(&values[stretch]);
            for ((&stops, moments), (weights, values)) in stops.iter().zip(&*moments).zip(masses) {
                for lane in 0..LANES {
                    let moments = f64x4::from_slice(simd, &moments[lane * POWERS..][..POWERS]);
                    let masses =
                        f64x4::splat(simd, weights[lane]).combine(f64x4::splat(simd, values[lane]));
                    let drop = &mut drops[stops[lane] as usize][lane % BANKS];
                    moments.combine(moments).mul_add(masses, load(simd, drop, 0)).store_slice(drop);
                }
            }
        }
        *count = within;
        in_support.forget_the_far(simd)?;
        // A voter out of reach dropped zeros. As in direct sums, a weight that underflows is none.
        let drops = &mut drops[..=last_stops.reduce_max() as usize];
        let reach = drops
            .iter()
            .rposition(|drop| drop.iter().any(|bank| bank[degree] > 0.0))
            .map_or(0, |last| last + 1);
        drops[reach..].fill(Drop::default());
        Ok(reach)
    }

    /// Finds the true stops of the `lanes` that are within reach, but not at their guess.
    #[inline(never)]
    fn lower(
        &self,
        mut lanes: u64,
        alpha: f64,
        [u, v]: [&[f64; LANES]; 2],
        stops: &mut [u64; LANES],
        last_betas: &mut [f64; LANES],
    ) {
        while lanes != 0 {
            let lane = lanes.trailing_zeros() as usize;
            let is_inside = |beta: &f64| alpha * u[lane] + beta * v[lane] < self.support.radius;
            let below = &self.betas[..stops[lane] as usize];
            let inside = if below.last().is_some_and(is_inside) {
                below.len()
            } else {
                below.partition_point(is_inside)
            };
            (stops[lane], last_betas[lane]) = (inside as u64 - 1, below[inside - 1]);
            lanes &= lanes - 1;
        }
    }

    /// Empties the drops into one segment's sums, for a kernel of degree `TERMS - 1`.
    #[inline(always)]
    fn carry<const TERMS: usize>(&self, drops: &mut [Drop], lines: &mut [f64], width: usize) {
        let (mut carried, reached) = ([[0.0; 2]; TERMS], drops.len());
        for (index, drop) in drops.iter_mut().enumerate().rev() {
            let step = self.betas[(index + 1).min(reached - 1)] - self.betas[index];
            // Taylor's shift: every slack grows by step * v.
            for start in 1..TERMS {
                for power in (start..TERMS).rev() {
                    carried[power] = [0, 1].map(|channel| {
                        carried[power][channel] + step * carried[power - 1][channel]
                    });
                }
            }
            let banks = std::mem::take(drop);
            let drop: [f64; 2 * POWERS] =
                std::array::from_fn(|slot| banks.iter().map(|bank| bank[slot]).sum());
            for (power, carried) in carried.iter_mut().enumerate() {
                *carried = [carried[0] + drop[power], carried[1] + drop[POWERS + power]];
            }
            lines[index] = carried[TERMS - 1][0];
            if let Some(slot) = lines.get_mut(width + index) {
                *slot = carried[TERMS - 1][1];
            }
        }
    }
}

impl InSupport {
    fn columns(&mut self) -> [&mut Vec<f64>; 5] {
        let [weights, values] = &mut self.masses;
        [&mut self.u, &mut self.v, weights, values, &mut self.inverse_v]
    }

    /// Completes the last vector with voters that have no mass and are never within reach.
    fn pad(&mut self) -> Result<()> {
        let len = self.u.len();
        self.columns()
            .into_iter()
            .try_for_each(|column| column.try_resize(len.next_multiple_of(LANES)))?;
        self.u[len..].fill(f64::INFINITY);
        self.v[len..].fill(f64::INFINITY);
        Ok(())
    }

    /// A voter out of reach stays so at greater alphas. They go once they are an eighth of all.
    #[inline(always)]
    fn forget_the_far<S: Simd>(&mut self, simd: S) -> Result<()> {
        if self.count + LANES < self.u.len() - self.u.len() / 8 {
            let Self { u, v, inverse_v, masses: [weights, values], inside, count, spare } = self;
            for column in [u, v, inverse_v, weights, values] {
                keep(simd, inside, *count, column, spare)?;
                std::mem::swap(column, spare);
            }
            self.pad()?;
        }
        Ok(())
    }
}
