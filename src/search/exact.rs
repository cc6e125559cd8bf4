//! Exact sums at the nodes of one tile.

use std::ops::Range;

use super::axis::{NODES, Tile};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::ballot::{Ballot, Candidate};
use crate::{Control, Kernel};

/// Voters whose factors are held in cache at once.
const BATCH: usize = 64;
/// Voters summed between two looks at the cancel flag.
const STRETCH: usize = 128;
/// The largest exponent allowed in one factor of a separated weight.
const SAFE_EXPONENT: f64 = 150.0;

#[derive(Default)]
pub(super) struct Scratch {
    gaps: Vec<f64>,
    kept: Vec<usize>,
    left: Buffer,
    right: Buffer,
}

/// The distances of the voter that is nearest at the middle of a tile.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    u: f64,
    v: f64,
}

/// Drops the voters whose weight is below `exp(-fall)` of the reference voter's on the whole tile.
pub(super) fn prune<'a>(
    level: Level,
    kernel: Kernel,
    fall: f64,
    tile: Tile,
    ballot: &'a Ballot,
    near: &'a mut Ballot,
    Scratch { gaps, kept, .. }: &mut Scratch,
) -> Result<(&'a Ballot, Reference)> {
    ballot.mix(level, Candidate { alpha: tile.alpha.middle(), beta: tile.beta.middle() }, gaps)?;
    let least = extent(level, gaps).0;
    let nearest = gaps.iter().position(|&distance| distance == least).unwrap_or(0);
    let reference = Reference { u: ballot.u[nearest], v: ballot.v[nearest] };

    let (alphas, betas) = (tile.alpha.ends(), tile.beta.ends());
    // The reach is monotonic in the distance, so one of two corners has the longest.
    let [first, last] =
        [0, 1].map(|end| kernel.reach(alphas[end] * reference.u + betas[end] * reference.v, fall));
    let reach = first.max(last);
    dispatch!(level, simd => for at in offsets(ballot.len()) {
        let du = load_or(simd, &ballot.u, at, 0.0) - reference.u;
        let dv = load_or(simd, &ballot.v, at, 0.0) - reference.v;
        store((du * alphas[0]).min(du * alphas[1]) + (dv * betas[0]).min(dv * betas[1]), gaps, at);
    });
    if extent(level, gaps).1 <= reach {
        return Ok((ballot, reference));
    }

    kept.try_resize(ballot.len() + 1)?;
    near.ends.try_resize(ballot.ends.len())?;
    let mut count = 0;
    for segment in 0..ballot.ends.len() {
        let voters = ballot.segment(segment);
        dispatch!(level, simd => for at in voters.clone().step_by(LANES) {
            let inside = load_or(simd, gaps, at, 0.0).simd_le(reach) & lanes_before(simd, at, voters.end);
            let inside = inside.to_bitmask() as usize;
            if inside != 0 {
                for lane in 0..LANES {
                    kept[count] = at + lane;
                    count += inside >> lane & 1;
                }
            }
        });
        near.ends[segment] = count;
    }
    let columns = [
        (&ballot.u, &mut near.u),
        (&ballot.v, &mut near.v),
        (&ballot.weights, &mut near.weights),
        (&ballot.values, &mut near.values),
    ];
    for (from, to) in columns {
        let kept = if from.is_empty() { &[] } else { &kept[..count] };
        to.refill(kept.iter().map(|&voter| from[voter]))?;
    }
    Ok((near, reference))
}

/// Fills `sums` with the tile's channels.
pub(super) fn sum(
    control: &Control,
    kernel: Kernel,
    tile: Tile,
    ballot: &Ballot,
    reference: Reference,
    scratch: &mut Scratch,
    sums: &mut [f64],
) -> Result<()> {
    sums.fill(0.0);
    let level = control.level;
    let safe = |power| factors_are_safe(level, tile, ballot, reference, power);
    let mut factors = Factors { control, tile, ballot, reference, scratch };
    match kernel {
        _ if kernel.separates() && safe(1.0) => factors.sum_products(sums),
        // A small exponent would need the factors that underflow.
        Kernel::ReverseCosh { exponent } if exponent >= 0.2 && safe(exponent.max(1.0)) => {
            factors.sum_reverse_cosh(exponent, sums)
        }
        // Naming the kernel lets the compiler specialise the inner loop.
        Kernel::Cauchy => {
            dispatch!(level, simd => sum_directly(simd, control, Kernel::Cauchy, tile, ballot, reference, sums))
        }
        Kernel::Exponential { exponent } => {
            dispatch!(level, simd => sum_directly(simd, control, Kernel::Exponential { exponent }, tile, ballot, reference, sums))
        }
        _ => {
            dispatch!(level, simd => sum_directly(simd, control, kernel, tile, ballot, reference, sums))
        }
    }
}

/// Whether the [`Factors`] of a tile, raised to `power`, stay far from overflow.
pub(super) fn factors_are_safe(
    level: Level,
    tile: Tile,
    ballot: &Ballot,
    reference: Reference,
    power: f64,
) -> bool {
    let axes =
        [(&ballot.u, reference.u, tile.alpha.ends()), (&ballot.v, reference.v, tile.beta.ends())];
    axes.into_iter().all(|(distances, center, [low, high])| {
        let (least, greatest) = extent(level, distances);
        power * (high - low) / 2.0 * (greatest - center).max(center - least) <= SAFE_EXPONENT
    })
}

/// `exp(-D)`, relative to the reference voter's, as one factor for each axis.
struct Factors<'a> {
    control: &'a Control,
    tile: Tile<'a>,
    ballot: &'a Ballot,
    reference: Reference,
    scratch: &'a mut Scratch,
}

impl Factors<'_> {
    /// Calls `work` with a segment, a batch of its voters, `[alpha node][voter < BATCH]` factors
    /// and `[voter][beta node]` factors.
    fn for_each_batch(
        &mut self,
        mut work: impl FnMut(usize, Range<usize>, &mut [f64], &[f64]),
    ) -> Result<()> {
        let Self { control, tile, ballot, reference, .. } = *self;
        let (alpha_middle, beta_middle) = (tile.alpha.middle(), tile.beta.middle());
        let beta_offsets = tile.beta.nodes.map(|beta| beta_middle - beta);
        let (left, right) =
            (self.scratch.left.take(2 * NODES * BATCH)?, self.scratch.right.take(BATCH * NODES)?);
        for segment in 0..ballot.ends.len() {
            let voters = ballot.segment(segment);
            for start in voters.clone().step_by(BATCH) {
                control.check()?;
                let batch = start..(start + BATCH).min(voters.end);
                let (u, v) = (&ballot.u[batch.clone()], &ballot.v[batch.clone()]);
                dispatch!(control.level, simd => {
                    for at in offsets(batch.len()) {
                        let du = load_or(simd, u, at, reference.u) - reference.u;
                        let dv = load_or(simd, v, at, reference.v) - reference.v;
                        let at_middle = dv * -beta_middle - du * alpha_middle;
                        for (row, alpha) in tile.alpha.nodes[..tile.alpha.node_count()].iter().enumerate() {
                            store(exp(simd, du.mul_add(alpha_middle - alpha, at_middle)), left, row * BATCH + at);
                        }
                    }
                    for (v, right) in v.iter().zip(right.chunks_exact_mut(NODES)) {
                        for at in offsets(tile.beta.node_count()) {
                            store(exp(simd, load(simd, &beta_offsets, at) * (v - reference.v)), right, at);
                        }
                    }
                });
                work(segment, batch, left, right);
            }
        }
        Ok(())
    }

    /// The radial kernel is the product of the factors, so its sums are a matrix product.
    fn sum_products(&mut self, sums: &mut [f64]) -> Result<()> {
        let (level, tile, ballot) = (self.control.level, self.tile, self.ballot);
        let (rows, step) = (tile.alpha.node_count(), ballot.channels() * NODES);
        self.for_each_batch(|segment, batch, left, right| {
            let (factors, weighted) = left.split_at_mut(NODES * BATCH);
            let (weights, values) = ballot.mass_pair(batch);
            for (channel, masses) in [weights, values].into_iter().take(ballot.channels_per_segment()).enumerate() {
                dispatch!(level, simd => for at in offsets(masses.len()) {
                    let masses = load_or(simd, masses, at, 0.0);
                    for row in 0..rows {
                        store(load(simd, factors, row * BATCH + at) * masses, weighted, row * BATCH + at);
                    }
                });
                let out = (&mut sums[(segment + channel) * NODES..], step);
                add_product(level, Strided::by_rows(weighted, rows, masses.len(), BATCH), (right, NODES), out, tile.beta.node_count());
            }
        })
    }

    /// `1 / cosh D = 2 exp(-D) / (1 + exp(-2 D))` needs no exponential beyond the factors.
    fn sum_reverse_cosh(&mut self, exponent: f64, sums: &mut [f64]) -> Result<()> {
        let Self { control, tile, ballot, reference, .. } = *self;
        self.for_each_batch(|segment, batch, left, right| {
            let (weights, values) = ballot.mass_pair(batch);
            let lines = sums.chunks_exact_mut(ballot.channels() * NODES).zip(left.chunks_exact(BATCH));
            dispatch!(control.level, simd => for (&alpha, (sums, left)) in tile.alpha.nodes.iter().zip(lines) {
                for at in offsets(tile.beta.node_count()) {
                    let echo = exp(simd, load(simd, &tile.beta.nodes, at).mul_add(reference.v, alpha * reference.u) * -2.0);
                    let mut totals = [splat(simd, 0.0); 2];
                    for ((&left, right), (&weight, &value)) in left.iter().zip(right.chunks_exact(NODES)).zip(weights.iter().zip(values)) {
                        let fall = load(simd, right, at) * left;
                        let closeness = pow(simd, echo.mul_add(fall, fall) / (fall * echo).mul_add(fall, 1.0), exponent);
                        totals = [closeness.mul_add(weight, totals[0]), closeness.mul_add(value, totals[1])];
                    }
                    add_totals(simd, totals, ballot, segment, sums, at);
                }
            });
        })
    }
}

/// Adds a segment's totals to its channels in one alpha node's `sums`.
#[inline(always)]
fn add_totals<S: Simd>(
    simd: S,
    totals: [Vector<S>; 2],
    ballot: &Ballot,
    segment: usize,
    sums: &mut [f64],
    at: usize,
) {
    for (channel, &total) in totals[..ballot.channels_per_segment()].iter().enumerate() {
        let slot = (segment + channel) * NODES + at;
        store(load(simd, sums, slot) + total, sums, slot);
    }
}

#[inline(always)]
fn sum_directly<S: Simd>(
    simd: S,
    control: &Control,
    kernel: Kernel,
    tile: Tile,
    ballot: &Ballot,
    reference: Reference,
    sums: &mut [f64],
) -> Result<()> {
    let mut decays = [splat(simd, 0.0); STRETCH];
    for (&alpha, sums) in
        tile.alpha.nodes.iter().zip(sums.chunks_exact_mut(ballot.channels() * NODES))
    {
        for at in offsets(tile.beta.node_count()) {
            let betas = load(simd, &tile.beta.nodes, at);
            // Interpolation needs a smooth scale. Where nothing is interpolated, each candidate
            // takes its own nearest voter, so that no weight can overflow.
            let mut nearest = betas.mul_add(reference.v, alpha * reference.u);
            if tile.is_short() && kernel != Kernel::Cauchy {
                for (&u, &v) in ballot.u.iter().zip(&ballot.v) {
                    nearest = nearest.min(betas.mul_add(v, alpha * u));
                }
            }
            let anchor = kernel.decay(simd, nearest);
            for segment in 0..ballot.ends.len() {
                let voters = ballot.segment(segment);
                for start in voters.clone().step_by(STRETCH) {
                    control.check()?;
                    let stretch = start..(start + STRETCH).min(voters.end);
                    let (weights, values) = ballot.mass_pair(stretch.clone());
                    let distances = ballot.u[stretch.clone()].iter().zip(&ballot.v[stretch]);
                    let mut totals = [splat(simd, 0.0); 2];
                    // Three passes keep each dependency chain short enough to overlap with the next.
                    for ((&u, &v), decay) in distances.clone().zip(&mut decays) {
                        *decay = kernel.begin_decay(simd, betas.mul_add(v, alpha * u));
                    }
                    for ((&u, &v), decay) in distances.zip(&mut decays) {
                        *decay = kernel.finish_decay(simd, betas.mul_add(v, alpha * u), *decay);
                    }
                    for (&decay, (&weight, &value)) in decays.iter().zip(weights.iter().zip(values))
                    {
                        let closeness = kernel.after_decay(simd, decay, anchor);
                        totals = [
                            closeness.mul_add(weight, totals[0]),
                            closeness.mul_add(value, totals[1]),
                        ];
                    }
                    add_totals(simd, totals, ballot, segment, sums, at);
                }
            }
        }
    }
    Ok(())
}
