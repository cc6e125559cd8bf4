//! Dropping the voters that weigh nothing on a tile.
//!
//! Each voter is compared with a *reference*, the nearest one at the tile's middle. The gap between
//! their mixed distances is linear in alpha and beta, so it is least at a corner.

use super::axis::Tile;
use super::plan::Plan;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::ballot::Ballot;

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
    /// Those that stay are copied to `near`, unless nearly all do.
    pub(super) fn prune<'a>(
        &mut self,
        plan: &Plan,
        negligible: f64,
        tile: Tile,
        ballot: &'a Ballot,
        near: &'a mut Ballot,
    ) -> Result<(&'a Ballot, Reference)> {
        let nearest = nearest(plan.level, tile, ballot);
        let reference = Reference { u: ballot.u[nearest], v: ballot.v[nearest] };
        let fall = -(negligible * ballot.weights[nearest]).ln();
        let (alphas, betas) = (tile.alpha.ends(), tile.beta.ends());
        // The reach is monotonic in the distance, so one of two corners has the longest.
        let [first, last] = [0, 1].map(|end| {
            plan.kernel.reach(alphas[end] * reference.u + betas[end] * reference.v, fall)
        });
        let reach = first.max(last);
        self.staying.try_resize(ballot.len().div_ceil(LANES))?;
        let mut count = 0;
        dispatch!(plan.level, simd => for (at, staying) in offsets(ballot.len()).zip(&mut self.staying) {
            let du = load_or(simd, &ballot.u, at, 0.0) - reference.u;
            let dv = load_or(simd, &ballot.v, at, 0.0) - reference.v;
            let gap = (du * alphas[0]).min(du * alphas[1]) + (dv * betas[0]).min(dv * betas[1]);
            *staying = (!gap.simd_gt(reach) & lanes_before(simd, at, ballot.len())).to_bitmask() as u8;
            count += staying.count_ones() as usize;
        });
        if count == ballot.len() {
            return Ok((ballot, reference));
        }

        let before = |end: usize| {
            let (whole, rest) = self.staying.split_at(end / LANES);
            let partial = rest.first().map_or(0, |bits| bits & ((1 << (end % LANES)) - 1));
            whole.iter().chain([&partial]).map(|bits| bits.count_ones() as usize).sum()
        };
        near.ends.refill(
            ballot.ends.iter().map(|&end| if end == ballot.len() { count } else { before(end) }),
        )?;
        let columns = [
            (&ballot.u, &mut near.u),
            (&ballot.v, &mut near.v),
            (&ballot.weights, &mut near.weights),
            (&ballot.values, &mut near.values),
        ];
        for (from, to) in columns {
            dispatch!(plan.level, simd => keep(simd, &self.staying, Some(from), to))?;
        }
        Ok((near, reference))
    }
}

/// The voter that is nearest at the middle of a tile.
fn nearest(level: Level, tile: Tile, ballot: &Ballot) -> usize {
    let (alpha, beta) = (tile.alpha.middle(), tile.beta.middle());
    dispatch!(level, simd => {
        let (mut least, mut offset) = (splat(simd, f64::INFINITY), splat(simd, 0.0));
        for at in offsets(ballot.len()) {
            let mixed = load_or(simd, &ballot.u, at, 0.0).mul_add(alpha, load_or(simd, &ballot.v, at, 0.0) * beta);
            let mixed = lanes_before(simd, at, ballot.len()).select(mixed, splat(simd, f64::INFINITY));
            offset = mixed.simd_lt(least).select(splat(simd, at as f64), offset);
            least = least.min(mixed);
        }
        let lane = least.simd_eq(least.reduce_min()).to_bitmask().trailing_zeros() as usize;
        offset[lane] as usize + lane
    })
}
