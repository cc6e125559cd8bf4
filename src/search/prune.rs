//! Dropping the voters that weigh nothing on a tile.
//!
//! Each voter is compared with a *reference*, the nearest one at the tile's middle. The gap between
//! their mixed distances is linear in alpha and beta, so it is least at a corner.

use super::axis::Tile;
use super::plan::Plan;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

#[derive(Default)]
pub(super) struct Scratch {
    /// For each vector of voters, a bit for each that stays.
    staying: Vec<u8>,
}

/// The distances of the voter that is nearest at the middle of a tile.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub(super) u: f64,
    pub(super) v: f64,
}

impl Scratch {
    /// Drops the voters whose kernel weight stays below `negligible` times the reference's mass.
    /// Those that stay are copied to `near`, unless all do.
    pub(super) fn prune<'a>(
        &mut self,
        plan: &Plan,
        negligible: f64,
        tile: Tile,
        neighbours: &'a Neighbours,
        near: &'a mut Neighbours,
    ) -> Result<(&'a Neighbours, Reference)> {
        let nearest = nearest(plan.level, tile, neighbours);
        let reference = Reference { u: neighbours.u[nearest], v: neighbours.v[nearest] };
        let fall = -(negligible * neighbours.weights[nearest]).ln();
        let ends @ [alphas, betas] = [tile.alpha.ends(), tile.beta.ends()];
        // The reach is monotonic in the distance, so one of two corners has the longest.
        let [first, last] = [0, 1].map(|end| {
            plan.kernel.reach(alphas[end] * reference.u + betas[end] * reference.v, fall)
        });
        let reach = first.max(last);
        self.staying.try_resize(neighbours.len().div_ceil(LANES))?;
        let ((whole_u, rest_u), (whole_v, rest_v)) =
            (neighbours.u.as_chunks::<LANES>(), neighbours.v.as_chunks::<LANES>());
        let count = dispatch!(plan.level, simd => {
            for ((u, v), staying) in whole_u.iter().zip(whole_v).zip(&mut self.staying) {
                *staying = stays(load(simd, u, 0), load(simd, v, 0), reference, ends, reach);
            }
            if let Some(staying) = self.staying.get_mut(whole_u.len()) {
                *staying = stays(load_or(simd, rest_u, 0, 0.0), load_or(simd, rest_v, 0, 0.0), reference, ends, reach) & ((1 << rest_u.len()) - 1);
            }
            self.staying.iter().map(|bits| bits.count_ones() as usize).sum()
        });
        if count == neighbours.len() {
            return Ok((neighbours, reference));
        }

        let before = |end: usize| {
            let (whole, rest) = self.staying.split_at(end / LANES);
            let partial = rest.first().map_or(0, |bits| bits & ((1 << (end % LANES)) - 1));
            whole.iter().chain([&partial]).map(|bits| bits.count_ones() as usize).sum()
        };
        near.ends.refill(
            neighbours
                .ends
                .iter()
                .map(|&end| if end == neighbours.len() { count } else { before(end) }),
        )?;
        let columns = [
            (&neighbours.u, &mut near.u),
            (&neighbours.v, &mut near.v),
            (&neighbours.weights, &mut near.weights),
            (&neighbours.values, &mut near.values),
        ];
        for (from, to) in columns {
            dispatch!(plan.level, simd => keep(simd, &self.staying, count, from, to))?;
        }
        Ok((near, reference))
    }
}

/// A bit for each voter that comes within `reach` of the reference, between the `ends` of the axes.
#[inline(always)]
fn stays<S: Simd>(
    u: Vector<S>,
    v: Vector<S>,
    reference: Reference,
    [alphas, betas]: [[f64; 2]; 2],
    reach: f64,
) -> u8 {
    let (du, dv) = (u - reference.u, v - reference.v);
    let gap = (du * alphas[0]).min(du * alphas[1]) + (dv * betas[0]).min(dv * betas[1]);
    !gap.simd_gt(reach).to_bitmask() as u8
}

/// The voter that is nearest at the middle of a tile.
fn nearest(level: Level, tile: Tile, neighbours: &Neighbours) -> usize {
    let (alpha, beta) = (tile.alpha.middle(), tile.beta.middle());
    let (whole_u, whole_v) =
        (neighbours.u.as_chunks::<LANES>().0, neighbours.v.as_chunks::<LANES>().0);
    let best = dispatch!(level, simd => {
        let (mut least, mut offset, mut at) = (splat(simd, f64::INFINITY), splat(simd, 0.0), splat(simd, 0.0));
        for (u, v) in whole_u.iter().zip(whole_v) {
            let mixed = load(simd, u, 0).mul_add(alpha, load(simd, v, 0) * beta);
            offset = mixed.simd_lt(least).select(at, offset);
            (least, at) = (least.min(mixed), at + LANES as f64);
        }
        let lane = least.simd_eq(least.reduce_min()).to_bitmask().trailing_zeros() as usize;
        offset[lane] as usize + lane
    });
    let mixed = |voter: usize| alpha * neighbours.u[voter] + beta * neighbours.v[voter];
    (whole_u.len() * LANES..neighbours.len())
        .fold(best, |best, voter| if mixed(voter) < mixed(best) { voter } else { best })
}
