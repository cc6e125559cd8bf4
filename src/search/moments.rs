//! A fast Laplace transform: node sums of `exp(-alpha u - beta v)` from per-cell moments.
//!
//! Each voter adds one small outer product of powers to the moments of its cell, at a cost that
//! does not depend on the grid. Two products with the [`Expansion`] tables then give every node,
//! and two far smaller ones give a bound on each node's error.

use fearless_simd::f64x4;

use super::axis::{Axis, NODES, Tile};
use super::expansion::{Cells, Expansion};
use super::interpolate::TOLERANCE;
use crate::ballot::Ballot;
use crate::simd::*;

/// Rows that span more cells than this on an axis are summed exactly instead.
const MAX_CELLS: usize = 128;
/// The most floats of half-finished sums that a thread holds.
const MAX_PARTIAL_SUMS: usize = 1 << 20;
/// Voters whose powers are held in cache at once.
const BATCH: usize = 48;

/// Counters for each cell in the sort: neighbouring voters then rarely wait for the same one.
const QUEUES: usize = 4;

/// A voter's two masses, and its place in its cell on each axis.
type Record = [f64; 4];

#[derive(Default)]
pub(super) struct Scratch {
    /// For each axis, one table for each panel.
    expansions: [Vec<Expansion>; 2],
    shape: Shape,
    keys: Vec<u32>,
    places: [Vec<f64>; 2],
    /// Where each cell's records end.
    ends: Vec<u32>,
    records: Vec<Record>,
    input_powers: Buffer,
    prediction_powers: Buffer,
    /// For one input cell: `[input power][channel][prediction cell][prediction power]`
    moments: Buffer,
    /// For one input cell: `[channel][prediction cell]`, the summed size of the masses.
    masses: Buffer,
    /// `[beta panel][segment][input cell][input power][channel][beta node]`
    partial_sums: Buffer,
    /// `[beta panel][segment][input cell][size, error][channel][beta node]`
    partial_bounds: Buffer,
    errors: Buffer,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    /// Cells on each axis.
    cells: [usize; 2],
    input_terms: usize,
    segments: usize,
    /// Channels in a segment.
    channels: usize,
}

impl Shape {
    /// Where the `lines` lines of an input cell start in the partial sums or bounds.
    fn offset(self, column: usize, segment: usize, cell: usize, lines: usize) -> usize {
        ((column * self.segments + segment) * self.cells[0] + cell) * lines * self.channels * NODES
    }
}

impl Scratch {
    /// Does the work that all tiles of a row share, unless exact sums would be quicker.
    pub(super) fn expand(
        &mut self,
        level: Level,
        axes: &[Axis; 2],
        covers: &[Vec<usize>; 2],
        extents: [(f64, f64); 2],
        ballot: &Ballot,
    ) -> bool {
        let cells = [Cells::of_inputs(axes[0].largest), Cells::of_predictions(axes[1].largest)];
        let counts = [0, 1].map(|axis| cells[axis].locate(extents[axis].1 - extents[axis].0).0 + 1);
        let shape = Shape {
            cells: counts,
            input_terms: cells[0].terms,
            segments: ballot.ends.len(),
            channels: ballot.channels_per_segment(),
        };
        let partial_size = shape.offset(covers[1].len(), 0, 0, shape.input_terms);
        let alpha_nodes = covers[0].iter().map(|&panel| axes[0].panels[panel].node_count()).sum();
        let usable = counts[0].max(counts[1]) <= MAX_CELLS
            && partial_size <= MAX_PARTIAL_SUMS
            && ballot.len() <= u32::MAX as usize
            && axes.iter().all(|axis| axis.largest == 0.0 || axis.largest.is_normal());
        if !usable || !is_quicker(shape, ballot.len(), alpha_nodes, covers.each_ref().map(Vec::len))
        {
            return false;
        }
        self.shape = shape;
        for (axis, expansions) in self.expansions.iter_mut().enumerate() {
            expansions.resize_with(axes[axis].panels.len(), Expansion::default);
            for &panel in &covers[axis] {
                expansions[panel].extend(cells[axis], &axes[axis].panels[panel], counts[axis]);
            }
        }
        self.partial_sums.take(partial_size);
        self.partial_bounds.take(shape.offset(covers[1].len(), 0, 0, 2));
        for segment in 0..shape.segments {
            self.sort(level, cells, extents, ballot, segment);
            for cell in 0..counts[0] {
                let span = self.accumulate(level, cell);
                self.contract(level, &axes[1], &covers[1], segment, cell, span);
            }
        }
        true
    }

    /// A counting sort of one segment's voters by cell.
    fn sort(
        &mut self,
        level: Level,
        cells: [Cells; 2],
        extents: [(f64, f64); 2],
        ballot: &Ballot,
        segment: usize,
    ) {
        let voters = ballot.segment(segment);
        let (count, columns) = (voters.len(), self.shape.cells[1] as u32);
        let Self { keys, places: [xs, ys], ends, records, .. } = self;
        keys.resize(count, 0);
        xs.resize(count, 0.0);
        ys.resize(count, 0.0);
        let distances = ballot.u[voters.clone()].iter().zip(&ballot.v[voters.clone()]);
        dispatch!(level, _ => for ((key, (x, y)), (u, v)) in keys.iter_mut().zip(xs.iter_mut().zip(ys.iter_mut())).zip(distances) {
            let (row, column);
            ((row, *x), (column, *y)) = (cells[0].locate(u - extents[0].0), cells[1].locate(v - extents[1].0));
            *key = row as u32 * columns + column as u32;
        });
        ends.clear();
        ends.resize(self.shape.cells[0] * self.shape.cells[1] * QUEUES, 0);
        for (voter, key) in keys.iter_mut().enumerate() {
            *key = *key * QUEUES as u32 + (voter % QUEUES) as u32;
            ends[*key as usize] += 1;
        }
        let mut start = 0;
        ends.iter_mut().for_each(|end| (*end, start) = (start, start + *end));
        records.resize(count.max(records.len()), [0.0; 4]);
        let (weights, values) = ballot.mass_pair(voters);
        let masses = weights.iter().zip(values);
        for ((&key, (&x, &y)), (&weight, &value)) in
            keys.iter().zip(xs.iter().zip(ys.iter())).zip(masses)
        {
            let end = &mut ends[key as usize];
            records[*end as usize] = [weight, value, x, y];
            *end += 1;
        }
    }

    /// The moments of one input cell. Returns the span of prediction cells that hold voters.
    fn accumulate(&mut self, level: Level, input_cell: usize) -> std::ops::Range<usize> {
        let Shape { cells: [_, columns], input_terms, channels, .. } = self.shape;
        let (rows, step) = (input_terms * channels, columns * NODES);
        let voters_of = |cell: usize| {
            let key = (input_cell * columns + cell) * QUEUES;
            key.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
                ..self.ends[key + QUEUES - 1] as usize
        };
        let occupied = |cell: &usize| !voters_of(*cell).is_empty();
        let span = (0..columns).find(occupied).unwrap_or(0)
            ..(0..columns).rfind(occupied).map_or(0, |last| last + 1);
        let (moments, masses) = (self.moments.take(rows * step), self.masses.zeroed(2 * columns));
        let (left, right) =
            (self.input_powers.take(BATCH * rows), self.prediction_powers.take(BATCH * NODES));
        for cell in span.clone() {
            let (records, out) = (&self.records[voters_of(cell)], &mut moments[cell * NODES..]);
            if records.is_empty() {
                out.chunks_mut(step).for_each(|line| line[..NODES].fill(0.0));
            }
            for (index, records) in records.chunks(BATCH).enumerate() {
                let sizes = dispatch!(level, simd => match (input_terms, channels) {
                    (1, _) => powers::<_, 0>(simd, records, left, right),
                    (_, 1) => powers::<_, 1>(simd, records, left, right),
                    _ => powers::<_, 2>(simd, records, left, right),
                });
                masses[cell] += sizes[0];
                masses[columns + cell] += sizes[1];
                let left = match input_terms {
                    1 => Strided::by_columns(records.as_flattened(), rows, records.len(), 4),
                    _ => Strided::by_columns(left, rows, records.len(), rows),
                };
                let multiply = if index == 0 { product } else { add_product };
                multiply(level, left, (right, NODES), (out, step), NODES);
            }
        }
        span
    }

    /// Sums one input cell's moments over the prediction cells, at every beta node.
    fn contract(
        &mut self,
        level: Level,
        axis: &Axis,
        betas: &[usize],
        segment: usize,
        input_cell: usize,
        span: std::ops::Range<usize>,
    ) {
        let shape = self.shape;
        let Shape { cells: [_, columns], input_terms, channels, .. } = shape;
        for (column, &panel) in betas.iter().enumerate() {
            let (expansion, nodes) = (&self.expansions[1][panel], axis.panels[panel].node_count());
            let live = span.end.min(expansion.live_cells).saturating_sub(span.start);
            let moments = Strided::by_rows(
                &self.moments[span.start * NODES..],
                input_terms * channels,
                live * NODES,
                columns * NODES,
            );
            let out =
                &mut self.partial_sums[shape.offset(column, segment, input_cell, input_terms)..];
            product(
                level,
                moments,
                (&expansion.coefficients[span.start * NODES * NODES..], NODES),
                (out, NODES),
                nodes,
            );

            // Swapped, so that each meets the other bound of the alpha table.
            let masses =
                Strided::by_rows(&self.masses[span.start..], channels, span.len(), columns);
            for (slot, bound) in [1, 0].into_iter().enumerate() {
                let out = &mut self.partial_bounds
                    [shape.offset(column, segment, input_cell, 2) + slot * channels * NODES..];
                product(
                    level,
                    masses,
                    (&expansion.bounds[(2 * span.start + bound) * NODES..], 2 * NODES),
                    (out, NODES),
                    nodes,
                );
            }
        }
    }

    /// Fills `sums` for the tile of an alpha panel and the `column`-th beta panel of the cover.
    /// False if the error bound is too large at some node.
    pub(super) fn sum(
        &mut self,
        level: Level,
        tile: Tile,
        [alpha, column]: [usize; 2],
        floor: &dyn Fn(usize) -> f64,
        sums: &mut [f64],
    ) -> bool {
        let shape = self.shape;
        let expansion = &self.expansions[0][alpha];
        let (rows, width) = (tile.alpha.node_count(), shape.channels * NODES);
        let step = shape.segments * width;
        let errors = self.errors.take(sums.len());
        let depth = shape.cells[0].min(expansion.live_cells) * shape.input_terms;
        for segment in 0..shape.segments {
            let partial = &self.partial_sums[shape.offset(column, segment, 0, shape.input_terms)..];
            let coefficients = Strided::by_columns(&expansion.coefficients, rows, depth, NODES);
            product(
                level,
                coefficients,
                (partial, width),
                (&mut sums[segment * width..], step),
                width,
            );
            let partial = &self.partial_bounds[shape.offset(column, segment, 0, 2)..];
            let bounds = Strided::by_columns(&expansion.bounds, rows, 2 * shape.cells[0], NODES);
            product(level, bounds, (partial, width), (&mut errors[segment * width..], step), width);
        }
        dispatch!(level, simd => {
            let mut excess = splat(simd, f64::MIN);
            for channel in 0..step / NODES {
                let floor = floor(channel);
                for (sums, errors) in sums.chunks_exact(step).zip(errors.chunks_exact(step)) {
                    for at in offsets(tile.beta.node_count()) {
                        let weight = total_weight(simd, sums, shape.segments, at);
                        let allowed = weight.mul_add(floor, load(simd, sums, channel * NODES + at).abs()) * TOLERANCE;
                        let over = (load(simd, errors, channel * NODES + at) - allowed).max(splat(simd, 1e-150) - weight);
                        excess = excess.max(lanes_before(simd, at, tile.beta.node_count()).select(over, excess));
                    }
                }
            }
            excess.reduce_max() <= 0.0
        })
    }
}

#[inline(always)]
fn total_weight<S: Simd>(simd: S, sums: &[f64], segments: usize, at: usize) -> Vector<S> {
    let mut weight = load(simd, sums, at);
    for segment in 1..segments {
        weight += load(simd, sums, segment * NODES + at);
    }
    weight
}

/// Compares the multiply-adds of this method and of exact sums on the same tiles.
fn is_quicker(
    shape: Shape,
    voters: usize,
    alpha_nodes: usize,
    [alpha_panels, beta_panels]: [usize; 2],
) -> bool {
    const EXPONENTIAL: usize = 25;
    const BOOKKEEPING: usize = 100;
    let line = shape.channels * NODES;
    let per_voter =
        alpha_nodes * (line + EXPONENTIAL) + alpha_panels * (NODES * EXPONENTIAL + BOOKKEEPING);
    let exact = voters * beta_panels * per_voter;
    let per_cell = shape.cells[1] * NODES + alpha_nodes;
    let transform =
        shape.segments * shape.cells[0] * beta_panels * per_cell * (shape.input_terms + 2) * line;
    voters * (shape.input_terms * line + 2 * BOOKKEEPING) + transform < exact
}

/// Writes each voter's `[power][channel]` masses to `left`, unless `CHANNELS` is 0, and its
/// powers in the prediction cell to `right`. Returns the summed sizes of the two masses.
#[inline(always)]
fn powers<S: Simd, const CHANNELS: usize>(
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
        for (&[weight, value, x, _], left) in
            records.iter().zip(left.chunks_exact_mut(12 * CHANNELS))
        {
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
