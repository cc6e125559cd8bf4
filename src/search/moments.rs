//! A row's voters, reduced to the moments of the cells that they fall in.
//!
//! Each voter adds one small outer product of powers to its cell, at a cost that does not depend
//! on the grid. Voters queue at their cell, so that a whole batch is added by one matrix product.

use std::ops::Range;

use fearless_simd::f64x4;

use super::axis::{NODES, trim};
use super::expansion::{Cells, INPUT_TERMS};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::ballot::Ballot;

/// A queue is emptied once it has this many voters, whose powers fit in the first-level cache.
const BATCH: u32 = 48;
/// Voters that join their queues together. A load may have to wait for the address of every
/// earlier store, and a group waits only once.
const GROUP: usize = 4;
/// Room for a batch and a group. An odd number of cache lines spreads the queues over the cache.
const QUEUE: usize = 54;
/// Voters that are located at once.
const STRETCH: usize = 64;

/// A voter's two masses, and its place in its cell on each axis.
type Record = [f64; 4];

#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub(super) cells: [Cells; 2],
    /// The cells that the row's distances span on each axis.
    pub(super) counts: [usize; 2],
    pub(super) segments: usize,
    /// Channels in a segment.
    pub(super) channels: usize,
}

impl Shape {
    /// Lines of moments in a strip.
    pub(super) fn lines(self) -> usize {
        self.cells[0].terms * self.channels
    }
}

/// A *strip* is the cells of one segment that share an input cell.
#[derive(Default)]
pub(super) struct Moments {
    pub(super) shape: Shape,
    /// For each strip, its cells from the first to the last that holds a voter.
    pub(super) spans: Vec<Range<usize>>,
    /// `[strip][input power][channel][cell][prediction power]`; stale outside the spans.
    values: Buffer,
    /// `[strip][channel][cell]`: the summed size of the masses.
    masses: Vec<f64>,
    /// `[cell of the current segment][place < QUEUE]` records, and the length of each queue.
    queues: Buffer,
    waiting: Vec<u32>,
    powers: Buffer,
}

impl Moments {
    /// Computes the moments of `ballot`, whose distances are measured from `origin`.
    pub(super) fn take(
        &mut self,
        level: Level,
        shape: Shape,
        origin: [f64; 2],
        ballot: &Ballot,
    ) -> Result<()> {
        let ([rows, columns], strips) = (shape.counts, shape.segments * shape.counts[0]);
        self.shape = shape;
        self.spans.try_resize(strips)?;
        self.values.take(strips * shape.lines() * columns * NODES)?;
        self.masses.clear();
        self.masses.try_resize(strips * 2 * columns)?;
        self.queues.take(rows * columns * QUEUE * 4)?;
        self.waiting.try_resize(rows * columns)?;
        self.powers.take(QUEUE * (NODES + 2 * INPUT_TERMS))?;
        for segment in 0..shape.segments {
            let voters = ballot.segment(segment);
            for start in voters.clone().step_by(STRETCH) {
                let stretch = start..(start + STRETCH).min(voters.end);
                self.enqueue(level, origin, ballot, segment, stretch);
            }
            for row in 0..rows {
                let strip = segment * rows + row;
                let span = trim(0..columns, |column| {
                    self.waiting[row * columns + column] > 0 || self.has_begun(strip, column)
                });
                span.clone().for_each(|column| self.add_queue(level, segment, row, column));
                self.spans[strip] = span;
            }
        }
        Ok(())
    }

    /// The moments of some cells of a strip: lines by `[cell][prediction power]`.
    pub(super) fn of(&self, strip: usize, cells: Range<usize>) -> Strided<'_> {
        let (lines, step) = (self.shape.lines(), self.shape.counts[1] * NODES);
        let values = &self.values[strip * lines * step + cells.start * NODES..];
        Strided::by_rows(values, lines, cells.len() * NODES, step)
    }

    /// Channels by the cells of a strip's span.
    pub(super) fn masses_of(&self, strip: usize) -> Strided<'_> {
        let (span, step) = (&self.spans[strip], self.shape.counts[1]);
        Strided::by_rows(
            &self.masses[2 * strip * step + span.start..],
            self.shape.channels,
            span.len(),
            step,
        )
    }

    /// Whether any voter has been added to a cell. All weights are positive.
    fn has_begun(&self, strip: usize, column: usize) -> bool {
        self.masses[2 * strip * self.shape.counts[1] + column] > 0.0
    }

    fn enqueue(
        &mut self,
        level: Level,
        origin: [f64; 2],
        ballot: &Ballot,
        segment: usize,
        voters: Range<usize>,
    ) {
        let (cells, columns) = (self.shape.cells, self.shape.counts[1]);
        let (mut keys, mut records) = ([0; STRETCH], [[0.0; 4]; STRETCH]);
        let (count, (weights, values)) = (voters.len(), ballot.mass_pair(voters.clone()));
        let distances = ballot.u[voters.clone()].iter().zip(&ballot.v[voters]);
        let voters = distances.zip(weights.iter().zip(values));
        dispatch!(level, _ => for ((key, record), ((u, v), (&weight, &value))) in keys.iter_mut().zip(&mut records).zip(voters) {
            let ((row, x), (column, y)) = (cells[0].locate(u - origin[0]), cells[1].locate(v - origin[1]));
            (*key, *record) = (row as u32 * columns as u32 + column as u32, [weight, value, x, y]);
        });
        let (groups, rest) = keys[..count].as_chunks::<GROUP>();
        dispatch!(level, _ => for (&keys, &records) in groups.iter().zip(records.as_chunks().0) {
            self.join(level, segment, keys, records);
        });
        for (&key, &record) in rest.iter().zip(&records[count - rest.len()..]) {
            self.join(level, segment, [key], [record]);
        }
    }

    #[inline(always)]
    fn join<const N: usize>(
        &mut self,
        level: Level,
        segment: usize,
        keys: [u32; N],
        records: [Record; N],
    ) {
        let (queues, waiting) = (self.queues.as_chunks_mut().0, &mut self.waiting[..]);
        let mut places = [0; N];
        for (place, key) in places.iter_mut().zip(keys) {
            *place = waiting[key as usize];
            waiting[key as usize] += 1;
        }
        for index in 0..N {
            queues[keys[index] as usize * QUEUE + places[index] as usize] = records[index];
        }
        for (place, key) in places.into_iter().zip(keys) {
            if place + 1 == BATCH {
                let (key, columns) = (key as usize, self.shape.counts[1]);
                self.add_queue(level, segment, key / columns, key % columns);
            }
        }
    }

    /// Moves a cell's queue into its moments.
    #[inline(never)]
    fn add_queue(&mut self, level: Level, segment: usize, row: usize, column: usize) {
        let Shape { cells: [Cells { terms, .. }, _], counts: [rows, columns], channels, .. } =
            self.shape;
        let (strip, key, lines) =
            (segment * rows + row, row * columns + column, self.shape.lines());
        let multiply = if self.has_begun(strip, column) { add_product } else { product };
        let count = std::mem::take(&mut self.waiting[key]) as usize;
        let records = &self.queues.as_chunks().0[key * QUEUE..][..count];
        let (right, left) = self.powers.split_at_mut(QUEUE * NODES);
        let sizes = dispatch!(level, simd => match (terms, channels) {
            (1, _) => powers::<_, 0, 1>(simd, records, left, right),
            (_, 1) => powers::<_, 1, INPUT_TERMS>(simd, records, left, right),
            _ => powers::<_, 2, { 2 * INPUT_TERMS }>(simd, records, left, right),
        });
        self.masses[2 * strip * columns + column] += sizes[0];
        self.masses[(2 * strip + 1) * columns + column] += sizes[1];
        let left = match terms {
            1 => Strided::by_columns(records.as_flattened(), lines, count, 4),
            _ => Strided::by_columns(left, lines, count, lines),
        };
        let out = &mut self.values[(strip * lines * columns + column) * NODES..];
        multiply(level, left, (right, NODES), (out, columns * NODES), NODES);
    }
}

/// Writes each voter's `[power][channel]` masses to `STEP` floats of `left`, unless `CHANNELS` is
/// 0, and its powers in the prediction cell to `right`. Returns the summed sizes of the masses.
#[inline(always)]
fn powers<S: Simd, const CHANNELS: usize, const STEP: usize>(
    simd: S,
    records: &[Record],
    left: &mut [f64],
    right: &mut [f64],
) -> [f64; 2] {
    let quad = |values: [f64; 4]| f64x4::load_array(simd, values);
    let mut sizes = quad([0.0; 4]);
    for (record, right) in records.iter().zip(right.as_chunks_mut::<NODES>().0) {
        let y = record[3];
        let square = y * y;
        geometric(
            quad([1.0, y, 1.0, y]) * quad([1.0, 1.0, square, square]),
            square * square,
            right,
        );
        sizes += quad(*record).abs();
    }
    if CHANNELS > 0 {
        for (&[weight, value, x, _], left) in records.iter().zip(left.chunks_exact_mut(STEP)) {
            let square = x * x;
            match CHANNELS {
                1 => geometric(
                    quad([1.0, x, 1.0, x]) * quad([1.0, 1.0, square, square]) * weight,
                    square * square,
                    left,
                ),
                _ => geometric(
                    quad([weight, value, weight, value]) * quad([1.0, 1.0, x, x]),
                    square,
                    left,
                ),
            }
        }
    }
    [sizes[0], sizes[1]]
}

#[inline(always)]
fn geometric<S: Simd>(mut term: f64x4<S>, ratio: f64, out: &mut [f64]) {
    for slot in out.as_chunks_mut::<4>().0 {
        term.store_array(slot);
        term *= ratio;
    }
}
