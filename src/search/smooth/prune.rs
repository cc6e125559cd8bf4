//! Dropping the voters whose weight is negligible on all of a tile.
//!
//! Each voter is compared with a reference voter, the nearest one at the tile's middle. The
//! difference of their mixed distances is linear in alpha and beta, so it is least at a corner.

use super::axis::Tile;
use super::plan::Plan;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// The distances of the reference voter.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub(super) u: f64,
    pub(super) v: f64,
}

/// Drops the voters whose `K(D)` stays below `negligible` times the reference's `w K(D)`. The rest
/// are moved to `copy`, unless none is dropped. `kept` is scratch memory.
pub(super) fn prune<'a>(
    plan: &Plan,
    negligible: f64,
    tile: Tile,
    near: &'a Neighbours,
    kept: &mut Vec<u8>,
    copy: &'a mut Neighbours,
) -> Result<(&'a Neighbours, Reference)> {
    let nearest = nearest(plan.level, tile, near);
    let reference = Reference { u: near.u[nearest], v: near.v[nearest] };
    let log_ratio = -(negligible * near.weights[nearest]).ln();
    let [alphas, betas] = [tile.alpha.ends(), tile.beta.ends()];
    // The reach is monotonic in the distance, so one of two corners has the longest.
    let reach = |end: usize| {
        plan.kernel.reach(alphas[end] * reference.u + betas[end] * reference.v, log_ratio)
    };
    let reach = reach(0).max(reach(1));
    kept.try_resize(near.len().div_ceil(LANES))?;
    let count = dispatch!(plan.level, simd => {
        let (u, v) = (&near.u[..], &near.v[..]);
        for (at, bits) in offsets(near.len()).zip(&mut *kept) {
            let du = load_or(simd, u, at, 0.0) - reference.u;
            let dv = load_or(simd, v, at, 0.0) - reference.v;
            let gap = (du * alphas[0]).min(du * alphas[1]) + (dv * betas[0]).min(dv * betas[1]);
            *bits = !gap.simd_gt(reach).to_bitmask() as u8;
        }
        count_before(kept, near.len())
    });
    if count == near.len() {
        return Ok((near, reference));
    }
    copy.ends.refill(
        near.ends
            .iter()
            .map(|&end| if end == near.len() { count } else { count_before(kept, end) }),
    )?;
    let from = [&near.u, &near.v, &near.weights, &near.values];
    let to = [&mut copy.u, &mut copy.v, &mut copy.weights, &mut copy.values];
    for (from, to) in from.into_iter().zip(to) {
        dispatch!(plan.level, simd => keep(simd, kept, count, from, to))?;
    }
    Ok((copy, reference))
}

/// How many of the first `end` bits are set.
#[inline(always)]
fn count_before(bits: &[u8], end: usize) -> usize {
    let (whole, rest) = bits.split_at(end / LANES);
    let partial = rest.first().map_or(0, |bits| bits & ((1 << (end % LANES)) - 1));
    whole.iter().map(|bits| bits.count_ones() as usize).sum::<usize>()
        + partial.count_ones() as usize
}

/// The voter that is nearest at the middle of a tile.
fn nearest(level: Level, tile: Tile, near: &Neighbours) -> usize {
    let (alpha, beta) = (tile.alpha.middle(), tile.beta.middle());
    let (u, v) = (near.u.as_chunks::<LANES>().0, near.v.as_chunks::<LANES>().0);
    let best = dispatch!(level, simd => {
        let (mut least, mut offset, mut at) = (splat(simd, f64::INFINITY), splat(simd, 0.0), splat(simd, 0.0));
        for (u, v) in u.iter().zip(v) {
            let mixed = load(simd, u, 0).mul_add(alpha, load(simd, v, 0) * beta);
            offset = mixed.simd_lt(least).select(at, offset);
            (least, at) = (least.min(mixed), at + LANES as f64);
        }
        let lane = least.simd_eq(least.reduce_min()).to_bitmask().trailing_zeros() as usize;
        offset[lane] as usize + lane
    });
    let mixed = |voter: usize| alpha * near.u[voter] + beta * near.v[voter];
    (u.len() * LANES..near.len())
        .fold(best, |best, voter| if mixed(voter) < mixed(best) { voter } else { best })
}
