//! A fast Laplace transform: node sums of `exp(-alpha u - beta v)` from a row's [`Moments`].
//!
//! Two products with the [`Expansion`] tables give every node, and two far smaller ones give a
//! bound on each node's error.

use super::axis::{Axis, NODES, Nodes, Panel, Tile};
use super::expansion::{Cells, Expansion};
use super::interpolate::TOLERANCE;
use super::moments::{Moments, Shape};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::ballot::Ballot;

/// Rows that span more cells than this on an axis are summed exactly instead.
const MAX_CELLS: usize = 128;
/// The most floats of moments that a thread holds.
const MAX_MOMENTS: usize = 1 << 21;

#[derive(Default)]
pub(super) struct Scratch {
    /// For each axis, one table for each panel.
    expansions: [Vec<Expansion>; 2],
    moments: Moments,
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
        for (expansions, axis) in self.expansions.iter_mut().zip(axes) {
            expansions.try_resize(axis.panels.len())?;
        }
        self.partials.try_resize(axes[1].panels.len())?;
        self.partials.iter_mut().for_each(|partial| partial.current = false);
        self.moments.take(level, shape, extents.map(|(least, _)| least), ballot)?;
        Ok(true)
    }

    /// Makes a beta panel's [`Partial`] current.
    fn contract(&mut self, level: Level, panel: &Panel, index: usize) -> Result<()> {
        let (moments, partial, expansion) =
            (&self.moments, &mut self.partials[index], &mut self.expansions[1][index]);
        if std::mem::replace(&mut partial.current, true) {
            return Ok(());
        }
        let (shape, strips) = (moments.shape, moments.spans.len());
        expansion.extend(shape.cells[1], panel, shape.counts[1])?;
        let (lines, width, nodes) = (shape.lines(), shape.channels * NODES, panel.node_count());
        let sums = partial.sums.take(strips * lines * NODES)?.chunks_exact_mut(lines * NODES);
        let bounds = partial.bounds.take(strips * 2 * width)?.chunks_exact_mut(2 * width);
        for (strip, (span, (sums, bounds))) in
            moments.spans.iter().zip(sums.zip(bounds)).enumerate()
        {
            let live = span.start..span.end.min(expansion.live_cells);
            let coefficients = &expansion.coefficients[span.start * NODES * NODES..];
            product(level, moments.of(strip, live), (coefficients, NODES), (sums, NODES), nodes);
            // Swapped, so that each meets the other bound of the alpha table.
            for (out, bound) in bounds.chunks_exact_mut(width).zip([1, 0]) {
                let table = &expansion.bounds[(2 * span.start + bound) * NODES..];
                product(level, moments.masses_of(strip), (table, 2 * NODES), (out, NODES), nodes);
            }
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
            (self.moments.shape, &self.partials[panels[1]], &mut self.expansions[0][panels[0]]);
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
