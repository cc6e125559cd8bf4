//! A fast Laplace transform: node sums of `exp(-alpha u - beta v)` from per-cell moments.
//!
//! Each voter adds one small outer product of powers to the moments of its cell, at a cost that
//! does not depend on the grid. Two products with the [`Expansion`] tables then give every node,
//! and two far smaller ones give a bound on each node's error.

use std::ops::Range;

use fearless_simd::f64x4;

use super::axis::{Axis, NODES, Nodes, Panel, Tile, trim};
use super::expansion::{Cells, Expansion};
use super::interpolate::TOLERANCE;
use crate::ballot::Ballot;
use crate::error::Result;
use crate::memory::Grow;
use crate::simd::*;

/// Rows that span more cells than this on an axis are summed exactly instead.
const MAX_CELLS: usize = 128;
/// The most floats of moments that a thread holds.
const MAX_MOMENTS: usize = 1 << 21;
/// Voters that are sorted at once, which keeps the sort in the second-level cache.
const CHUNK: usize = 4096;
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
    /// `[segment][input cell]`: the prediction cells from the first to the last that holds a voter.
    spans: Vec<Range<usize>>,
    /// `[segment][input cell][input power][channel][cell in the span][prediction power]`
    moments: Buffer,
    /// `[segment][input cell][channel][cell in the span]`: the summed size of the masses.
    masses: Buffer,
    /// One for each beta panel.
    partials: Vec<Partial>,
    errors: Buffer,
}

/// The moments, summed over the prediction cells at one beta panel's nodes.
#[derive(Default)]
struct Partial {
    /// Whether it belongs to the current row.
    current: bool,
    /// `[segment][input cell][input power][channel][beta node]`
    sums: Buffer,
    /// `[segment][input cell][size, error][channel][beta node]`
    bounds: Buffer,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    cells: [Cells; 2],
    /// The cells that the row's distances span on each axis.
    counts: [usize; 2],
    segments: usize,
    /// Channels in a segment.
    channels: usize,
}

impl Shape {
    /// Lines of moments in one input cell.
    fn lines(self) -> usize {
        self.cells[0].terms * self.channels
    }
}

impl Scratch {
    /// Computes a row's moments, unless exact sums on the `covers` would be quicker.
    pub(super) fn expand(
        &mut self,
        level: Level,
        axes: &[Axis; 2],
        cells: [Cells; 2],
        covers: &[Vec<usize>; 2],
        extents: [(f64, f64); 2],
        ballot: &Ballot,
    ) -> Result<bool> {
        let counts = [0, 1].map(|axis| cells[axis].locate(extents[axis].1 - extents[axis].0).0 + 1);
        let shape = Shape {
            cells,
            counts,
            segments: ballot.ends.len(),
            channels: ballot.channels_per_segment(),
        };
        let size =
            shape.segments * counts[0] * shape.lines() * NODES * counts[1].max(2 * covers[1].len());
        let alpha_nodes = covers[0].iter().map(|&panel| axes[0].panels[panel].node_count()).sum();
        let usable = counts[0].max(counts[1]) <= MAX_CELLS
            && size <= MAX_MOMENTS
            && axes.iter().all(|axis| axis.largest == 0.0 || axis.largest.is_normal());
        if !usable || !is_quicker(shape, ballot.len(), alpha_nodes, covers.each_ref().map(Vec::len))
        {
            return Ok(false);
        }
        self.shape = shape;
        for (expansions, axis) in self.expansions.iter_mut().zip(axes) {
            expansions.try_resize(axis.panels.len())?;
        }
        self.partials.try_resize(axes[1].panels.len())?;
        self.partials.iter_mut().for_each(|partial| partial.current = false);
        self.spans.clear();
        let mut cells_before = 0;
        for segment in 0..shape.segments {
            let voters = ballot.segment(segment);
            let (chunks, first_cell) = (voters.len().div_ceil(CHUNK).max(1), cells_before);
            for chunk in 0..chunks {
                let [start, end] =
                    [chunk, chunk + 1].map(|chunk| voters.start + voters.len() * chunk / chunks);
                self.sort(level, extents, ballot, start..end)?;
                cells_before = first_cell;
                for cell in 0..counts[0] {
                    // Later chunks may reach any cell.
                    let span = trim(0..counts[1], |column| {
                        chunks > 1 || !self.voters_of(cell, column).is_empty()
                    });
                    self.accumulate(level, cell, span.clone(), cells_before, chunk == 0)?;
                    cells_before += span.len();
                    if chunk == 0 {
                        self.spans.try_push(span)?;
                    }
                }
            }
        }
        Ok(true)
    }

    /// Where a cell's voters are in the records.
    fn voters_of(&self, input_cell: usize, prediction_cell: usize) -> Range<usize> {
        let key = (input_cell * self.shape.counts[1] + prediction_cell) * QUEUES;
        key.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
            ..self.ends[key + QUEUES - 1] as usize
    }

    /// A counting sort of some voters by cell.
    fn sort(
        &mut self,
        level: Level,
        extents: [(f64, f64); 2],
        ballot: &Ballot,
        voters: Range<usize>,
    ) -> Result<()> {
        let cells = self.shape.cells;
        let (count, columns) = (voters.len(), self.shape.counts[1] as u32);
        let Self { keys, places: [xs, ys], ends, records, .. } = self;
        keys.try_resize(count)?;
        xs.try_resize(count)?;
        ys.try_resize(count)?;
        let distances = ballot.u[voters.clone()].iter().zip(&ballot.v[voters.clone()]);
        dispatch!(level, _ => for ((key, (x, y)), (u, v)) in keys.iter_mut().zip(xs.iter_mut().zip(ys.iter_mut())).zip(distances) {
            let (row, column);
            ((row, *x), (column, *y)) = (cells[0].locate(u - extents[0].0), cells[1].locate(v - extents[1].0));
            *key = row as u32 * columns + column as u32;
        });
        ends.clear();
        ends.try_resize(self.shape.counts[0] * self.shape.counts[1] * QUEUES)?;
        for (voter, key) in keys.iter_mut().enumerate() {
            *key = *key * QUEUES as u32 + (voter % QUEUES) as u32;
            ends[*key as usize] += 1;
        }
        let mut start = 0;
        ends.iter_mut().for_each(|end| (*end, start) = (start, start + *end));
        records.try_resize(count.max(records.len()))?;
        let (weights, values) = ballot.mass_pair(voters);
        let masses = weights.iter().zip(values);
        for ((&key, (&x, &y)), (&weight, &value)) in
            keys.iter().zip(xs.iter().zip(ys.iter())).zip(masses)
        {
            let end = &mut ends[key as usize];
            records[*end as usize] = [weight, value, x, y];
            *end += 1;
        }
        Ok(())
    }

    /// Adds the sorted voters of one input cell to its moments; `fresh` ones start from zero.
    fn accumulate(
        &mut self,
        level: Level,
        input_cell: usize,
        span: Range<usize>,
        cells_before: usize,
        fresh: bool,
    ) -> Result<()> {
        let Shape { cells: [Cells { terms, .. }, _], channels, .. } = self.shape;
        let (lines, step, cells_after) =
            (self.shape.lines(), span.len() * NODES, cells_before + span.len());
        self.moments.take(cells_after * lines * NODES)?;
        let masses = &mut self.masses.take(2 * cells_after)?[2 * cells_before..];
        if fresh {
            masses.fill(0.0);
        }
        for (place, cell) in span.clone().enumerate() {
            let records = &self.records[self.voters_of(input_cell, cell)];
            let out = &mut self.moments
                [(cells_before * lines + place) * NODES..cells_after * lines * NODES];
            if fresh && records.is_empty() {
                out.chunks_mut(step).for_each(|line| line[..NODES].fill(0.0));
            }
            let (left, right) = (
                self.input_powers.take(BATCH * lines.next_multiple_of(4))?,
                self.prediction_powers.take(BATCH * NODES)?,
            );
            for (index, records) in records.chunks(BATCH).enumerate() {
                let sizes = dispatch!(level, simd => match (terms, channels) {
                    (1, _) => powers::<_, 0, 1>(simd, records, left, right),
                    (_, 1) => powers::<_, 1, 12>(simd, records, left, right),
                    (10, _) => powers::<_, 2, 20>(simd, records, left, right),
                    _ => powers::<_, 2, 24>(simd, records, left, right),
                });
                self.masses[2 * cells_before + place] += sizes[0];
                self.masses[2 * cells_before + span.len() + place] += sizes[1];
                let left = match terms {
                    1 => Strided::by_columns(records.as_flattened(), lines, records.len(), 4),
                    _ => Strided::by_columns(left, lines, records.len(), lines.next_multiple_of(4)),
                };
                let multiply = if fresh && index == 0 { product } else { add_product };
                multiply(level, left, (right, NODES), (out, step), NODES);
            }
        }
        Ok(())
    }

    /// Makes a beta panel's [`Partial`] current.
    fn contract(&mut self, level: Level, panel: &Panel, index: usize) -> Result<()> {
        let (shape, partial, expansion) =
            (self.shape, &mut self.partials[index], &mut self.expansions[1][index]);
        if std::mem::replace(&mut partial.current, true) {
            return Ok(());
        }
        expansion.extend(shape.cells[1], panel, shape.counts[1])?;
        let (lines, width, nodes) = (shape.lines(), shape.channels * NODES, panel.node_count());
        let sums =
            partial.sums.take(self.spans.len() * lines * NODES)?.chunks_exact_mut(lines * NODES);
        let bounds = partial.bounds.take(self.spans.len() * 2 * width)?.chunks_exact_mut(2 * width);
        let mut cells_before = 0;
        for (span, (sums, bounds)) in self.spans.iter().zip(sums.zip(bounds)) {
            let live = span.end.min(expansion.live_cells).saturating_sub(span.start);
            let moments = Strided::by_rows(
                &self.moments[cells_before * lines * NODES..],
                lines,
                live * NODES,
                span.len() * NODES,
            );
            product(
                level,
                moments,
                (&expansion.coefficients[span.start * NODES * NODES..], NODES),
                (sums, NODES),
                nodes,
            );
            // Swapped, so that each meets the other bound of the alpha table.
            let masses = Strided::by_rows(
                &self.masses[2 * cells_before..],
                shape.channels,
                span.len(),
                span.len(),
            );
            for (out, bound) in bounds.chunks_exact_mut(width).zip([1, 0]) {
                product(
                    level,
                    masses,
                    (&expansion.bounds[(2 * span.start + bound) * NODES..], 2 * NODES),
                    (out, NODES),
                    nodes,
                );
            }
            cells_before += span.len();
        }
        Ok(())
    }

    /// Fills `sums` for the tile of two `panels`. Returns the nodes whose error bound is too large.
    pub(super) fn sum(
        &mut self,
        level: Level,
        tile: Tile,
        panels: [usize; 2],
        floor: &dyn Fn(usize) -> f64,
        sums: &mut [f64],
    ) -> Result<Nodes> {
        self.contract(level, tile.beta, panels[1])?;
        let (shape, partial, expansion) =
            (self.shape, &self.partials[panels[1]], &mut self.expansions[0][panels[0]]);
        expansion.extend(shape.cells[0], tile.alpha, shape.counts[0])?;
        let (rows, width) = (tile.alpha.node_count(), shape.channels * NODES);
        let step = shape.segments * width;
        let errors = self.errors.take(sums.len())?;
        let depth = shape.counts[0].min(expansion.live_cells) * shape.cells[0].terms;
        for segment in 0..shape.segments {
            let first_cell = segment * shape.counts[0];
            let coefficients = Strided::by_columns(&expansion.coefficients, rows, depth, NODES);
            product(
                level,
                coefficients,
                (&partial.sums[first_cell * shape.lines() * NODES..], width),
                (&mut sums[segment * width..], step),
                width,
            );
            let bounds = Strided::by_columns(&expansion.bounds, rows, 2 * shape.counts[0], NODES);
            product(
                level,
                bounds,
                (&partial.bounds[first_cell * 2 * width..], width),
                (&mut errors[segment * width..], step),
                width,
            );
        }
        let mut doubtful = Nodes::default();
        dispatch!(level, simd => for ((sums, errors), doubtful) in sums.chunks_exact(step).zip(errors.chunks_exact(step)).zip(&mut doubtful) {
            for at in offsets(tile.beta.node_count()) {
                let weight = total_weight(simd, sums, shape.segments, at);
                let mut excess = splat(simd, 1e-150) - weight;
                for channel in 0..step / NODES {
                    let allowed = weight.mul_add(floor(channel), load(simd, sums, channel * NODES + at).abs()) * TOLERANCE;
                    excess = excess.max(load(simd, errors, channel * NODES + at) - allowed);
                }
                *doubtful |= ((excess.simd_gt(0.0) & lanes_before(simd, at, tile.beta.node_count())).to_bitmask() as u16) << at;
            }
        });
        Ok(doubtful)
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
    let (terms, [input_cells, prediction_cells]) = (shape.cells[0].terms, shape.counts);
    let per_cell = (prediction_cells * NODES + alpha_nodes) * (terms + 2) * line;
    let transform = shape.segments * input_cells * beta_panels * per_cell;
    voters * (terms * line + 2 * BOOKKEEPING) + transform < exact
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
