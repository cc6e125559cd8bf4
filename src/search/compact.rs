//! Compact kernels: for one alpha, a voter counts for a prefix of the rising betas.
//!
//! Each voter drops its moments at the last beta that it reaches, and a sweep towards smaller
//! betas carries them along. The moments are powers of the slack `radius - D`, which only grows
//! in that direction, so nothing cancels at the edge of the support.

use super::sink::{Block, Sink};
use crate::Control;
use crate::ballot::Ballot;
use crate::error::Result;
use crate::kernel::Support;
use crate::simd::{Buffer, WIDTH};

#[derive(Clone, Copy)]
struct Neighbour {
    u: f64,
    v: f64,
    masses: [f64; 2],
    /// How many betas it reached at the previous alpha.
    reach: usize,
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

pub(super) fn sum(
    support: Support,
    alphas: &[f64],
    betas: &[f64],
    ballot: &Ballot,
    scratch: &mut Scratch,
    sink: &mut dyn Sink,
    control: &Control,
) -> Result<()> {
    let Scratch { neighbours, drops, fallback, sums } = scratch;
    let sweep = [sweep::<1>, sweep::<2>, sweep::<3>, sweep::<4>][support.degree];
    let (weights, values) = ballot.mass_pair(0..ballot.len());
    ballot.tally_evenly(fallback);
    drops.resize(betas.len() * (support.degree + 1), [0.0; 2]);
    neighbours.resize_with(ballot.ends.len(), Vec::new);
    for (segment, neighbours) in neighbours.iter_mut().enumerate() {
        neighbours.clear();
        neighbours.extend(ballot.segment(segment).filter_map(|voter| {
            let (u, v) = (ballot.u[voter], ballot.v[voter]);
            let reach = betas.partition_point(|beta| alphas[0] * u + beta * v < support.radius);
            (reach > 0).then(|| Neighbour { u, v, masses: [weights[voter], values[voter]], reach })
        }));
    }

    let width = betas.len().next_multiple_of(WIDTH);
    let sums = sums.take(ballot.channels() * width);
    // Past `stale`, the sums hold the fallback.
    let mut stale = width;
    for (row, &alpha) in alphas.iter().enumerate() {
        control.check()?;
        sums.chunks_mut(width).for_each(|line| line[..stale].fill(0.0));
        let lines = sums.chunks_mut(ballot.channels_per_segment() * width);
        let reaches = neighbours.iter_mut().zip(lines).map(|(neighbours, lines)| {
            sweep(support.radius, alpha, betas, neighbours, drops, lines, width)
        });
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
    radius: f64,
    alpha: f64,
    betas: &[f64],
    neighbours: &mut Vec<Neighbour>,
    drops: &mut [[f64; 2]],
    lines: &mut [f64],
    width: usize,
) -> usize {
    let drops = drops.as_chunks_mut::<TERMS>().0;
    let mut reached = 0;
    neighbours.retain_mut(|neighbour| {
        let Neighbour { u, v, masses, reach } = *neighbour;
        let slack = |last: usize| radius - (alpha * u + betas[last] * v);
        let Some(last) = (0..reach).rfind(|&last| slack(last) > 0.0) else { return false };
        neighbour.reach = last + 1;
        reached = reached.max(last + 1);
        for (power, drop) in drops[last].iter_mut().enumerate() {
            let term = slack(last).powi(power as i32) * v.powi((TERMS - 1 - power) as i32);
            *drop = [drop[0] + term * masses[0], drop[1] + term * masses[1]];
        }
        true
    });

    // carried[k] sums mass * slack^k * v^(degree - k).
    let mut carried = [[0.0; 2]; TERMS];
    for index in (0..reached).rev() {
        let step = betas[(index + 1).min(reached - 1)] - betas[index];
        // Taylor's shift: every slack grows by step * v.
        for start in 1..TERMS {
            for power in (start..TERMS).rev() {
                carried[power] = [0, 1]
                    .map(|channel| carried[power][channel] + step * carried[power - 1][channel]);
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
