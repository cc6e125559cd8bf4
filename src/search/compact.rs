//! Compact kernels: for one alpha, a voter counts for a prefix of the rising betas.
//!
//! Each voter drops its moments at the last beta that it reaches, and a sweep towards smaller
//! betas carries them along. The moments are powers of the slack `radius - D`, which only grows
//! in that direction, so nothing cancels at the edge of the support.

use super::sink::{Block, Sink};
use crate::Control;
use crate::formula::kernel::Support;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, zeros};
use crate::runtime::simd::{Buffer, WIDTH};
use crate::voters::ballot::Ballot;

/// Bins in the table that finds a beta by its value.
const BINS: u64 = 1 << 13;
/// Voters whose last betas are found together.
const STRETCH: usize = 32;

pub(super) struct Compact<'a> {
    support: Support,
    alphas: &'a [f64],
    betas: &'a [f64],
    /// For each bin of a float's bits, how many betas lie in it or below.
    counts: Vec<u16>,
    first_bits: u64,
    shift: u32,
}

#[derive(Clone, Copy)]
struct Neighbour {
    u: f64,
    v: f64,
    inverse_v: f64,
    masses: [f64; 2],
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each segment, the voters still within reach.
    neighbours: Vec<Vec<Neighbour>>,
    /// `[beta][power of the slack][channel]`, all zero between sweeps.
    drops: Vec<[f64; 2]>,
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

    /// The last beta at which a voter is inside the support, and its slack there.
    #[inline(always)]
    fn last_reached(
        &self,
        alpha: f64,
        &Neighbour { u, v, inverse_v, .. }: &Neighbour,
    ) -> Option<(usize, f64)> {
        let radius = self.support.radius;
        // The table gives a first guess that is never too low. The test itself is the exact one.
        let bound = (radius * (1.0 + 8.0 * f64::EPSILON) - alpha * u).abs() * inverse_v;
        let slack = |last: usize| radius - (alpha * u + self.betas[last] * v);
        let guess = usize::from(self.counts[self.bin(bound)]) - 1;
        let guess = guess.saturating_sub(usize::from(slack(guess) <= 0.0));
        match slack(guess) {
            inside if inside > 0.0 => Some((guess, inside)),
            _ => {
                let last = self.betas[..guess]
                    .partition_point(|beta| alpha * u + beta * v < radius)
                    .checked_sub(1)?;
                Some((last, slack(last)))
            }
        }
    }

    pub(super) fn sum(
        &self,
        ballot: &Ballot,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        let Self { support, alphas, betas, .. } = *self;
        let Scratch { neighbours, drops, fallback, sums } = scratch;
        let sweep = [Self::sweep::<1>, Self::sweep::<2>, Self::sweep::<3>, Self::sweep::<4>]
            [support.degree];
        let (weights, values) = ballot.mass_pair(0..ballot.len());
        ballot.tally_evenly(fallback)?;
        drops.try_resize(betas.len() * (support.degree + 1))?;
        neighbours.try_resize(ballot.ends.len())?;
        for (segment, neighbours) in neighbours.iter_mut().enumerate() {
            neighbours.refill(ballot.segment(segment).filter_map(|voter| {
                let (u, v, masses) =
                    (ballot.u[voter], ballot.v[voter], [weights[voter], values[voter]]);
                let inside = alphas[0] * u + betas[0] * v < support.radius;
                inside.then(|| Neighbour { u, v, inverse_v: 1.0 / v.abs(), masses })
            }))?;
        }

        let width = betas.len().next_multiple_of(WIDTH);
        let sums = sums.take(ballot.channels() * width)?;
        // Past `stale`, the sums hold the fallback.
        let mut stale = width;
        for (row, &alpha) in alphas.iter().enumerate() {
            control.check()?;
            sums.chunks_mut(width).for_each(|line| line[..stale].fill(0.0));
            let lines = sums.chunks_mut(ballot.channels_per_segment() * width);
            let reaches = neighbours
                .iter_mut()
                .zip(lines)
                .map(|(neighbours, lines)| sweep(self, alpha, neighbours, drops, lines, width));
            let reached = reaches.max().unwrap_or(0);
            sums.chunks_mut(width)
                .zip(&*fallback)
                .for_each(|(line, &mass)| line[reached..stale].fill(mass));
            stale = reached;
            sink.take(Block { sums, width, alphas: row..row + 1, betas: 0..betas.len() });
        }
        Ok(())
    }

    /// One segment's sums at one alpha, for a kernel of degree `TERMS - 1`. Returns how many betas
    /// any voter reaches.
    fn sweep<const TERMS: usize>(
        &self,
        alpha: f64,
        neighbours: &mut Vec<Neighbour>,
        drops: &mut [[f64; 2]],
        lines: &mut [f64],
        width: usize,
    ) -> usize {
        let (betas, drops) = (self.betas, drops.as_chunks_mut::<TERMS>().0);
        let (mut reached, mut index) = (0, 0);
        let mut stops = [(0, 0.0); STRETCH];
        while index < neighbours.len() {
            // Finding the stops apart from dropping the moments lets several searches overlap.
            let first = index;
            while let Some(neighbour) = neighbours.get(index).filter(|_| index < first + STRETCH) {
                if let Some(stop) = self.last_reached(alpha, neighbour) {
                    stops[index - first] = stop;
                    index += 1;
                } else {
                    neighbours.swap_remove(index);
                }
            }
            for (&Neighbour { v, masses, .. }, &(last, slack)) in
                neighbours[first..index].iter().zip(&stops)
            {
                let powers = |x: f64| [1.0, x, x * x, x * x * x];
                for (power, drop) in drops[last].iter_mut().enumerate() {
                    let term = powers(slack)[power] * powers(v)[TERMS - 1 - power];
                    *drop = [drop[0] + term * masses[0], drop[1] + term * masses[1]];
                }
                reached = reached.max(last + 1);
            }
        }

        // carried[k] sums mass * slack^k * v^(degree - k).
        let mut carried = [[0.0; 2]; TERMS];
        for index in (0..reached).rev() {
            let step = betas[(index + 1).min(reached - 1)] - betas[index];
            // Taylor's shift: every slack grows by step * v.
            for start in 1..TERMS {
                for power in (start..TERMS).rev() {
                    carried[power] = [0, 1].map(|channel| {
                        carried[power][channel] + step * carried[power - 1][channel]
                    });
                }
            }
            for (carried, drop) in carried.iter_mut().zip(&mut drops[index]) {
                let drop = std::mem::take(drop);
                *carried = [carried[0] + drop[0], carried[1] + drop[1]];
            }
            lines[index] = carried[TERMS - 1][0];
            if let Some(slot) = lines.get_mut(width + index) {
                *slot = carried[TERMS - 1][1];
            }
        }
        reached
    }
}
