//! A row's voters, reduced to the moments of the cells that they fall in.
//!
//! A voter at the position `(x, z)` in its cells of `u` and `v` adds `w x^i z^j` to their moments,
//! and in regression also `w y x^i z^j`. That cost depends on neither the grid nor the kernel.
//! Voters queue at their cells, so that a whole batch is added by one matrix product.

use std::iter::repeat_n;
use std::ops::Range;

use super::cells::{CellSet, Cells, MAX_POWERS};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// Voters in a full queue. Their powers fit in the first-level cache.
const BATCH: usize = 96;

/// The cells of one row. A *strip* is the cells of one class that share a cell of `v`.
#[derive(Clone, Default)]
pub(super) struct Layout {
    pub(super) cells: [Cells; 2],
    /// What `u` and `v` are measured from.
    pub(super) origin: [f64; 2],
    /// The cells that `u` and `v` span.
    pub(super) spans: [Range<usize>; 2],
    pub(super) classes: usize,
    /// The components of each class.
    pub(super) components: usize,
}

impl Layout {
    /// Moments of a cell for each power of `x`.
    pub(super) fn columns(&self) -> usize {
        self.cells[1].powers * self.components
    }

    pub(super) fn strips(&self) -> usize {
        self.classes * self.spans[1].len()
    }

    /// Floats in a strip.
    pub(super) fn strip_size(&self) -> usize {
        self.spans[0].len() * self.cells[0].powers * self.columns()
    }
}

#[derive(Default)]
pub(super) struct Moments {
    pub(super) layout: Layout,
    /// For each strip, the cells of `u` that hold a voter.
    pub(super) occupied: Vec<CellSet>,
    /// `[strip][u cell][i][j][component]`; stale where not occupied.
    pub(super) values: Buffer,
    /// `[class][component][v cell][u cell]`: the sum of `w`, or of `|w y|`.
    pub(super) magnitudes: Vec<f64>,
    pub(super) total_weight: f64,
    /// `[w, w y, x, z]` for each voter.
    records: Buffer,
    /// The voters that wait at each pair of cells, and their number.
    queues: Vec<[u32; BATCH]>,
    lengths: Vec<u32>,
    powers: Buffer,
}

impl Moments {
    pub(super) fn compute(&mut self, level: Level, near: &Neighbours) -> Result<()> {
        let layout = self.layout.clone();
        let pairs = layout.spans[0].len() * layout.spans[1].len();
        self.occupied.refill(repeat_n(CellSet::default(), layout.strips()))?;
        self.values.take(layout.strips() * layout.strip_size())?;
        self.magnitudes.refill(repeat_n(0.0, near.components() * pairs))?;
        self.total_weight = 0.0;
        self.records.take((near.len() + LANES) * 4)?;
        if self.queues.len() < pairs {
            self.lengths.try_resize(pairs)?;
            self.queues.refill(repeat_n([0; BATCH], pairs))?;
        }
        self.powers.take(BATCH * 3 * MAX_POWERS)?;
        for class in 0..layout.classes {
            let voters = near.of_class(class);
            dispatch!(level, simd => for start in voters.clone().step_by(BATCH) {
                let batch = start..(start + BATCH).min(voters.end);
                for (voter, &pair) in batch.clone().zip(&self.locate(simd, near, batch)) {
                    let (pair, length) = (pair as usize, &mut self.lengths[pair as usize]);
                    self.queues[pair][*length as usize] = voter as u32;
                    *length += 1;
                    if *length as usize == BATCH {
                        self.add_queue(level, class, pair);
                    }
                }
            });
            for pair in 0..pairs {
                if self.lengths[pair] > 0 {
                    self.add_queue(level, class, pair);
                }
            }
        }
        Ok(())
    }

    /// Writes a batch's records, and returns each voter's pair of cells, numbered within the spans.
    #[inline(always)]
    fn locate<S: Simd>(&mut self, simd: S, near: &Neighbours, batch: Range<usize>) -> [u64; BATCH] {
        let Layout { cells, origin, ref spans, .. } = self.layout;
        let step = spans[0].len() as u64;
        let first = spans[1].start as u64 * step + spans[0].start as u64;
        let (records, mut pairs) = (self.records[batch.start * 4..].as_chunks_mut().0, [0; BATCH]);
        let [u, v, w, wy] = near.columns(batch);
        for ((at, records), pairs) in
            offsets(u.len()).zip(records).zip(pairs.as_chunks_mut::<LANES>().0)
        {
            let (u_cell, x) = cells[0].locate(simd, load_or(simd, u, at, 0.0) - origin[0]);
            let (v_cell, z) = cells[1].locate(simd, load_or(simd, v, at, 0.0) - origin[1]);
            (v_cell * step + u_cell - first).store_slice(pairs);
            store_by_lanes([load_or(simd, w, at, 0.0), load_or(simd, wy, at, 0.0), x, z], records);
        }
        pairs
    }

    /// Empties the queue of a pair of cells into its moments.
    #[inline(never)]
    fn add_queue(&mut self, level: Level, class: usize, pair: usize) {
        let layout = &self.layout;
        let (u_cells, v_cells) = (layout.spans[0].len(), layout.spans[1].len());
        let (powers, columns) = (layout.cells[0].powers, layout.columns());
        let voters = &self.queues[pair][..std::mem::take(&mut self.lengths[pair]) as usize];
        let records = self.records.as_chunks().0;
        let (left, right) = self.powers.split_at_mut(BATCH * MAX_POWERS);
        let magnitudes = dispatch!(level, simd => {
            let magnitudes = match (layout.components, columns) {
                (1, _) => powers_of_z::<_, 1, 16>(simd, records, voters, left, right),
                (_, 16) => powers_of_z::<_, 2, 16>(simd, records, voters, left, right),
                _ => powers_of_z::<_, 2, 32>(simd, records, voters, left, right),
            };
            powers_of_x(simd, voters.len(), &mut left[..powers * BATCH]);
            magnitudes
        });
        for (component, magnitude) in magnitudes[..layout.components].iter().enumerate() {
            self.magnitudes[(class * layout.components + component) * v_cells * u_cells + pair] +=
                magnitude;
        }
        self.total_weight += magnitudes[0];
        let strip = class * v_cells + pair / u_cells;
        let is_new = self.occupied[strip].insert(layout.spans[0].start + pair % u_cells);
        let multiply = if is_new { product } else { add_product };
        let out = &mut self.values[(class * v_cells * u_cells + pair) * powers * columns..];
        let left = Strided::by_rows(left, powers, voters.len(), BATCH);
        multiply(level, left, (right, columns), (out, columns), columns);
    }
}

/// Writes each voter's `x` to `positions`, and its `w z^j` and `w y z^j` to `powers`, laid out
/// `[voter][j][component]`. Returns the sums of `w` and of `|w y|`.
#[inline(always)]
fn powers_of_z<S: Simd, const COMPONENTS: usize, const COLUMNS: usize>(
    simd: S,
    records: &[[f64; 4]],
    voters: &[u32],
    positions: &mut [f64],
    powers: &mut [f64],
) -> [f64; 2] {
    let (mut magnitudes, powers) = ([0.0; 2], powers.as_chunks_mut::<COLUMNS>().0);
    for ((&voter, position), powers) in voters.iter().zip(positions).zip(powers) {
        let &[w, wy, x, z] = &records[voter as usize];
        (*position, magnitudes) = (x, [magnitudes[0] + w, magnitudes[1] + wy.abs()]);
        let mut term = match COMPONENTS {
            1 => splat(simd, w),
            _ => lanes_with(simd, 1).select(splat(simd, wy), splat(simd, w)),
        };

        // Each lane gets its own power of z, by the bits of its index.
        let mut ratio = splat(simd, z);
        for bit in [1, 2, 4] {
            if bit >= COMPONENTS {
                term = lanes_with(simd, bit).select(term * ratio, term);
                ratio *= ratio;
            }
        }
        for slot in powers.as_chunks_mut::<LANES>().0 {
            term.store_slice(slot);
            term *= ratio;
        }
    }
    magnitudes
}

/// Turns the `x` in the first line of `powers` into `x^i`, laid out `[i][voter < BATCH]`.
#[inline(always)]
fn powers_of_x<S: Simd>(simd: S, voters: usize, powers: &mut [f64]) {
    let lines = powers.as_chunks_mut::<BATCH>().0;
    for at in offsets(voters.min(BATCH)) {
        let x = load(simd, &lines[0], at);
        store(splat(simd, 1.0), &mut lines[0], at);
        let (square, mut pair) = (x * x, [splat(simd, 1.0), x]);
        for lines in lines.as_chunks_mut::<2>().0 {
            store(pair[0], &mut lines[0], at);
            store(pair[1], &mut lines[1], at);
            pair = [pair[0] * square, pair[1] * square];
        }
    }
}

/// The lanes whose index has a bit.
#[inline(always)]
fn lanes_with<S: Simd>(simd: S, bit: usize) -> fearless_simd::mask64x8<S> {
    load(simd, &[0, 1, 2, 3, 4, 5, 6, 7].map(|lane: usize| (lane & bit) as f64), 0).simd_gt(0.0)
}
