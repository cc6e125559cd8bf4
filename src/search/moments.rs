//! A row's voters, reduced to the moments of the cells that they fall in.
//!
//! A voter at the place `(x, y)` of its pair of cells adds `mass x^i y^j` to their *moments*, at a
//! cost that depends on neither the grid nor the kernel. Voters queue at their cells, so that a
//! whole batch is added by one matrix product.

use std::ops::Range;

use super::cells::{CellSet, Cells, MAX_TERMS};
use super::queues::{CAPACITY, Queues, STRETCH};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// Floats in a voter's record.
const RECORD: usize = 4;

/// The cells of one row.
#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) cells: [Cells; 2],
    /// What the distances are measured from.
    pub(super) origin: [f64; 2],
    /// The cells that the distances span on each axis.
    pub(super) spans: [Range<usize>; 2],
    pub(super) segments: usize,
    /// Channels in a segment.
    pub(super) channels: usize,
}

impl Shape {
    /// Moments of a cell for each input power.
    pub(super) fn columns(&self) -> usize {
        self.cells[1].terms * self.channels
    }

    pub(super) fn strips(&self) -> usize {
        self.segments * self.spans[1].len()
    }

    /// Floats in a strip.
    pub(super) fn strip_size(&self) -> usize {
        self.spans[0].len() * self.cells[0].terms * self.columns()
    }
}

/// A *strip* is the cells of one segment that share a prediction cell.
#[derive(Default)]
pub(super) struct Moments {
    pub(super) shape: Shape,
    /// For each strip, the input cells that hold a voter.
    pub(super) occupied: Vec<CellSet>,
    /// On each axis, the cells that hold any voter.
    pub(super) needed: [CellSet; 2],
    /// `[strip][input cell][input power][prediction power][channel]`; stale where not occupied.
    pub(super) values: Buffer,
    /// `[segment][channel][prediction cell][input cell]`: the summed size of the masses.
    pub(super) masses: Vec<f64>,
    pub(super) total_weight: f64,
    /// For each voter: its two masses, and its place in its cell on each axis.
    records: Buffer,
    queues: Queues,
    powers: Buffer,
}

impl Moments {
    /// Computes the moments of `neighbours`.
    pub(super) fn take(&mut self, level: Level, neighbours: &Neighbours) -> Result<()> {
        let shape = self.shape.clone();
        let [inputs, predictions] = [shape.spans[0].len(), shape.spans[1].len()];
        self.occupied.refill(std::iter::repeat_n(CellSet::default(), shape.strips()))?;
        (self.needed, self.total_weight) = Default::default();
        self.values.take(shape.strips() * shape.strip_size())?;
        self.masses.refill(std::iter::repeat_n(0.0, shape.strips() * shape.channels * inputs))?;
        self.records.take(neighbours.len() * RECORD + LANES * RECORD)?;
        self.queues.reset(inputs * predictions)?;
        self.powers.take(CAPACITY * 3 * MAX_TERMS)?;
        for segment in 0..shape.segments {
            let voters = neighbours.segment(segment);
            dispatch!(level, simd => for start in voters.clone().step_by(STRETCH) {
                let stretch = start..(start + STRETCH).min(voters.end);
                let cells = self.locate(simd, neighbours, stretch.clone());
                let mut full = self.queues.join(&cells[..stretch.len()], start);
                while full != 0 {
                    self.add_queue(level, segment, cells[full.trailing_zeros() as usize] as usize);
                    full &= full - 1;
                }
            });
            for key in 0..inputs * predictions {
                if !self.queues.is_empty(key) {
                    self.add_queue(level, segment, key);
                }
            }
        }
        Ok(())
    }

    /// Writes some voters' records, and returns their pairs of cells, numbered within the spans.
    #[inline(always)]
    fn locate<S: Simd>(
        &mut self,
        simd: S,
        neighbours: &Neighbours,
        voters: Range<usize>,
    ) -> [u64; STRETCH] {
        let Shape { cells, origin, ref spans, .. } = self.shape;
        let (step, first) =
            (spans[0].len() as u64, (spans[1].start * spans[0].len() + spans[0].start) as u64);
        let (u, v, (weights, values)) = (
            &neighbours.u[voters.clone()],
            &neighbours.v[voters.clone()],
            neighbours.mass_pair(voters.clone()),
        );
        let mut padded = None;
        let [u, v, weights, values] = match [u, v, weights, values].map(<&[f64; STRETCH]>::try_from)
        {
            [Ok(u), Ok(v), Ok(weights), Ok(values)] => [u, v, weights, values],
            _ => padded.insert([u, v, weights, values].map(pad)).each_ref(),
        };
        let records = self.records[voters.start * RECORD..].as_chunks_mut::<{ LANES * RECORD }>().0;
        let mut keys = [0; STRETCH];
        for (at, records) in offsets(voters.len().min(STRETCH)).zip(records) {
            let (input, x) = cells[0].locate(simd, load(simd, u, at) - origin[0]);
            let (prediction, y) = cells[1].locate(simd, load(simd, v, at) - origin[1]);
            (prediction * step + input - first).store_slice(&mut keys[at..at + LANES]);
            store_by_lanes([load(simd, weights, at), load(simd, values, at), x, y], records);
        }
        keys
    }

    /// Moves a cell's queue into its moments.
    #[inline(never)]
    fn add_queue(&mut self, level: Level, segment: usize, key: usize) {
        let shape = &self.shape;
        let (inputs, predictions) = (shape.spans[0].len(), shape.spans[1].len());
        let (input, prediction) = (key % inputs, key / inputs);
        let (terms, columns) = (shape.cells[0].terms, shape.columns());
        let (records, voters) = (self.records.as_chunks().0, self.queues.take(key));
        let (left, right) = self.powers.split_at_mut(CAPACITY * MAX_TERMS);
        let sizes = dispatch!(level, simd => {
            let sizes = match (shape.channels, columns) {
                (1, _) => prediction_powers::<_, 1, 16>(simd, records, voters, left, right),
                (_, 16) => prediction_powers::<_, 2, 16>(simd, records, voters, left, right),
                _ => prediction_powers::<_, 2, 32>(simd, records, voters, left, right),
            };
            input_powers(simd, voters.len(), &mut left[..terms * CAPACITY]);
            sizes
        });
        for (channel, size) in sizes[..shape.channels].iter().enumerate() {
            self.masses[(segment * shape.channels + channel) * predictions * inputs + key] += size;
        }
        self.total_weight += sizes[0];
        let (strip, cell) = (segment * predictions + prediction, shape.spans[0].start + input);
        let multiply = if self.occupied[strip].contains(cell) { add_product } else { product };
        self.occupied[strip].insert(cell);
        self.needed[0].insert(cell);
        self.needed[1].insert(shape.spans[1].start + prediction);
        let out = &mut self.values[(strip * inputs + input) * terms * columns..];
        let left = Strided::by_rows(left, terms, voters.len(), CAPACITY);
        multiply(level, left, (right, columns), (out, columns), columns);
    }
}

fn pad(values: &[f64]) -> [f64; STRETCH] {
    let mut padded = [0.0; STRETCH];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// Writes each voter's `x` to `places`, and its `[power of y][channel]` masses to `powers`. Returns
/// the summed sizes of the masses.
#[inline(always)]
fn prediction_powers<S: Simd, const CHANNELS: usize, const COLUMNS: usize>(
    simd: S,
    records: &[[f64; RECORD]],
    voters: &[u32],
    places: &mut [f64],
    powers: &mut [f64],
) -> [f64; 2] {
    let mut sizes = splat(simd, 0.0);
    for ((&voter, place), powers) in
        voters.iter().zip(places).zip(powers.as_chunks_mut::<COLUMNS>().0)
    {
        let &[weight, value, x, y] = &records[voter as usize];
        *place = x;
        let mut term = match CHANNELS {
            1 => splat(simd, weight),
            _ => lanes_with(simd, 1).select(splat(simd, value), splat(simd, weight)),
        };
        sizes += term.abs();
        let mut ratio = splat(simd, y);
        for bit in [1, 2, 4] {
            if bit >= CHANNELS {
                term = lanes_with(simd, bit).select(term * ratio, term);
                ratio *= ratio;
            }
        }
        for slot in powers.chunks_exact_mut(LANES) {
            term.store_slice(slot);
            term *= ratio;
        }
    }
    [sizes[0], sizes[1]]
}

/// Turns the `x` in the first line of `powers` into `[power][voter < CAPACITY]`.
#[inline(always)]
fn input_powers<S: Simd>(simd: S, voters: usize, powers: &mut [f64]) {
    let lines = powers.as_chunks_mut::<CAPACITY>().0;
    for at in offsets(voters.min(CAPACITY)) {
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
    Vector::<S>::from_fn(
        simd,
        #[inline(always)]
        |lane| (lane & bit) as f64,
    )
    .simd_gt(0.0)
}
