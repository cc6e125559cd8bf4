//! Exact sums at the nodes of one tile.

use super::axis::{NODES, Tile};
use crate::ballot::{Ballot, Candidate};
use crate::error::Result;
use crate::simd::*;
use crate::{Control, Kernel};

/// Voters whose factors are held in cache at once.
const BATCH: usize = 64;
/// Voters summed between two looks at the cancel flag.
const STRETCH: usize = 1024;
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
) -> (&'a Ballot, Reference) {
    ballot.mix(level, Candidate { alpha: tile.alpha.middle(), beta: tile.beta.middle() }, gaps);
    let least = extent(level, gaps).0;
    let nearest = gaps.iter().position(|&distance| distance == least).unwrap_or(0);
    let reference = Reference { u: ballot.u[nearest], v: ballot.v[nearest] };

    let (alphas, betas) = (tile.alpha.ends(), tile.beta.ends());
    // The reach is monotonic in the distance, so one of two corners has the longest.
    let [first, last] =
        [0, 1].map(|end| kernel.reach(alphas[end] * reference.u + betas[end] * reference.v, fall));
    let reach = first.max(last);
    dispatch!(level, simd => for at in offsets(simd, ballot.len()) {
        let du = load_or(simd, &ballot.u, at, 0.0) - reference.u;
        let dv = load_or(simd, &ballot.v, at, 0.0) - reference.v;
        store(simd, (du * alphas[0]).min(du * alphas[1]) + (dv * betas[0]).min(dv * betas[1]), gaps, at);
    });
    if extent(level, gaps).1 <= reach {
        return (ballot, reference);
    }

    kept.resize(ballot.len(), 0);
    near.ends.clear();
    let mut count = 0;
    for segment in 0..ballot.ends.len() {
        for voter in ballot.segment(segment) {
            kept[count] = voter;
            count += usize::from(gaps[voter] <= reach);
        }
        near.ends.push(count);
    }
    let columns = [
        (&ballot.u, &mut near.u),
        (&ballot.v, &mut near.v),
        (&ballot.weights, &mut near.weights),
        (&ballot.values, &mut near.values),
    ];
    for (from, to) in columns {
        to.clear();
        if !from.is_empty() {
            to.extend(kept[..count].iter().map(|&voter| from[voter]));
        }
    }
    (near, reference)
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
    let safe = |distances: &[f64], center: f64, [low, high]: [f64; 2]| {
        let (least, greatest) = extent(level, distances);
        (high - low) / 2.0 * (greatest - center).max(center - least) <= SAFE_EXPONENT
    };
    if kernel.separates()
        && safe(&ballot.u, reference.u, tile.alpha.ends())
        && safe(&ballot.v, reference.v, tile.beta.ends())
    {
        sum_separated(level, tile, ballot, reference, scratch, sums);
        return Ok(());
    }
    // Naming the kernel lets the compiler specialise the inner loop.
    match kernel {
        Kernel::Cauchy => {
            dispatch!(level, simd => sum_directly(simd, control, Kernel::Cauchy, tile, ballot, reference, sums))
        }
        Kernel::ReverseCosh { exponent: 1.0 } => {
            dispatch!(level, simd => sum_directly(simd, control, Kernel::ReverseCosh { exponent: 1.0 }, tile, ballot, reference, sums))
        }
        Kernel::Exponential { exponent } => {
            dispatch!(level, simd => sum_directly(simd, control, Kernel::Exponential { exponent }, tile, ballot, reference, sums))
        }
        _ => {
            dispatch!(level, simd => sum_directly(simd, control, kernel, tile, ballot, reference, sums))
        }
    }
}

/// `exp(-alpha u - beta v)` is one factor for each axis, so the sums are a matrix product.
fn sum_separated(
    level: Level,
    tile: Tile,
    ballot: &Ballot,
    reference: Reference,
    scratch: &mut Scratch,
    sums: &mut [f64],
) {
    let (rows, step) = (tile.alpha.node_count(), ballot.channels_per_segment() * NODES);
    let (alpha_middle, beta_middle) = (tile.alpha.middle(), tile.beta.middle());
    let beta_offsets = tile.beta.nodes.map(|beta| beta_middle - beta);
    let (left, right) = (scratch.left.take(NODES * BATCH), scratch.right.take(BATCH * step));
    for segment in 0..ballot.ends.len() {
        let voters = ballot.segment(segment);
        for start in voters.clone().step_by(BATCH) {
            let batch = start..(start + BATCH).min(voters.end);
            let (u, v) = (&ballot.u[batch.clone()], &ballot.v[batch.clone()]);
            dispatch!(level, simd => {
                for at in offsets(simd, batch.len()) {
                    let du = load_or(simd, u, at, reference.u) - reference.u;
                    let at_middle = (load_or(simd, v, at, reference.v) - reference.v) * -beta_middle - du * alpha_middle;
                    for (row, alpha) in tile.alpha.nodes[..rows].iter().enumerate() {
                        store(simd, exp(simd, du.mul_add(alpha_middle - alpha, at_middle)), left, row * BATCH + at);
                    }
                }
                for (voter, right) in batch.clone().zip(right.chunks_exact_mut(step)) {
                    let (dv, masses) = (ballot.v[voter] - reference.v, ballot.masses(voter));
                    for at in offsets(simd, tile.beta.node_count()) {
                        let factor = exp(simd, load(simd, &beta_offsets, at) * dv);
                        for (right, mass) in right.chunks_exact_mut(NODES).zip(masses) {
                            store(simd, factor * mass, right, at);
                        }
                    }
                }
            });
            let out = (&mut sums[segment * step..], ballot.channels() * NODES);
            add_product(
                level,
                Strided::by_rows(left, rows, batch.len(), BATCH),
                (right, step),
                out,
                step,
            );
        }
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
    let step = ballot.channels_per_segment() * NODES;
    for (&alpha, sums) in
        tile.alpha.nodes.iter().zip(sums.chunks_exact_mut(ballot.channels() * NODES))
    {
        for at in offsets(simd, tile.beta.node_count()) {
            let betas = load(simd, &tile.beta.nodes, at);
            // Interpolation needs a smooth scale. Where nothing is interpolated, each candidate
            // takes its own nearest voter, so that no weight can overflow.
            let mut nearest = betas.mul_add(reference.v, alpha * reference.u);
            if tile.is_short() && kernel != Kernel::Cauchy {
                for (&u, &v) in ballot.u.iter().zip(&ballot.v) {
                    nearest = nearest.min(betas.mul_add(v, alpha * u));
                }
            }
            let anchor = kernel.anchor(simd, nearest);
            for (segment, sums) in sums.chunks_exact_mut(step).enumerate() {
                let voters = ballot.segment(segment);
                let mut totals = [splat(simd, 0.0); 2];
                for start in voters.clone().step_by(STRETCH) {
                    control.check()?;
                    let stretch = start..(start + STRETCH).min(voters.end);
                    let weights = &ballot.weights[stretch.clone()];
                    let values = ballot.values.get(stretch.clone()).unwrap_or(weights);
                    let distances = ballot.u[stretch.clone()].iter().zip(&ballot.v[stretch]);
                    for ((&u, &v), (&weight, &value)) in distances.zip(weights.iter().zip(values)) {
                        let closeness = kernel.relative(simd, betas.mul_add(v, alpha * u), anchor);
                        totals = [
                            closeness.mul_add(weight, totals[0]),
                            closeness.mul_add(value, totals[1]),
                        ];
                    }
                }
                for (sums, total) in sums.chunks_exact_mut(NODES).zip(totals) {
                    store(simd, total, sums, at);
                }
            }
        }
    }
    Ok(())
}
