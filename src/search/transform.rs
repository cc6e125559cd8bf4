//! A fast Laplace transform: a tile's node sums from a row's [`Moments`].
//!
//! For each term of the kernel's [`Mixture`], a product with the alpha panel's [`Expansion`] sums
//! over the input cells, and one with the beta panel's over the prediction cells. Two far smaller
//! products of the masses with the expansions' bounds give a bound on each node's error.

use super::axis::{NODES, Panel, Tile};
use super::cells::CellSet;
use super::expansion::Expansion;
use super::interpolate::TOLERANCE;
use super::mixture::Mixture;
use super::moments::{Moments, Shape};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// The bound puts every voter at its polynomials' worst place, with the worst sign.
const PESSIMISM: f64 = 4.0;
/// A total weight below this has lost digits to underflow.
const LEAST_WEIGHT: f64 = 1e-150;

#[derive(Default)]
pub(super) struct Transform {
    moments: Moments,
    /// Counts the rows, so that a [`Partial`] can tell whether it is current.
    row: usize,
    /// Whether the moments are those of the current row.
    taken: bool,
    /// The voters at no distance at all, where a mixture may not hold: the sum of each channel.
    twins: Vec<f64>,
    /// `[panel][term]`
    alphas: Vec<Vec<Partial>>,
    betas: Vec<Vec<Expansion>>,
    /// One term's sums and errors, and the errors of all terms.
    term: [Buffer; 2],
    errors: Buffer,
}

/// The moments, summed over the input cells at one alpha panel's nodes.
#[derive(Default)]
struct Partial {
    expansion: Expansion,
    row: usize,
    /// For each segment, the prediction cells whose sums are not zero.
    live: Vec<CellSet>,
    /// `[alpha node][strip][prediction power][channel]`
    sums: Buffer,
    /// `[channel][prediction cell][error, size][alpha node]`
    bounds: Buffer,
}

/// A tile of one row, and what its sums are held to.
pub(super) struct Request<'a> {
    pub(super) mixture: &'a Mixture,
    /// All of the row's voters.
    pub(super) neighbours: &'a Neighbours,
    pub(super) tile: Tile<'a>,
    pub(super) panels: [usize; 2],
    pub(super) floor: &'a dyn Fn(usize) -> f64,
}

impl Transform {
    /// Turns to a new row. Its moments are computed when a tile first needs them.
    pub(super) fn begin(&mut self, shape: Shape) {
        (self.moments.shape, self.row, self.taken) = (shape, self.row + 1, false);
    }

    /// Fills `sums` for a tile. False if their error may be too large.
    pub(super) fn sum(
        &mut self,
        level: Level,
        request: &Request,
        sums: &mut [f64],
    ) -> Result<bool> {
        let Request { mixture, neighbours, tile, panels, .. } = *request;
        let nearest =
            if mixture.terms.len() > 1 { nearest_apart(level, tile, neighbours) } else { 0.0 };
        if nearest < *mixture.range.start() {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.taken, true) {
            self.moments.take(level, neighbours)?;
            self.twins.clear();
            if mixture.terms.len() > 1 {
                tally_twins(neighbours, &mut self.twins)?;
            }
        }
        let size = sums.len();
        sums.fill(0.0);
        self.errors.take(size)?.fill(0.0);
        let mut at_zero = 0.0;
        for (index, term) in mixture.terms.iter().enumerate() {
            if term.fades_at <= nearest && index > 0 {
                continue;
            }
            at_zero += term.coefficient;
            let partial = slot(&mut self.alphas, panels[0], index)?;
            if std::mem::replace(&mut partial.row, self.row) != self.row {
                partial.contract(level, &self.moments, tile.alpha, term.rate)?;
            }
            let (shape, expansion) =
                (&self.moments.shape, slot(&mut self.betas, panels[1], index)?);
            expansion.extend(
                level,
                1,
                shape.cells[1],
                tile.beta,
                term.rate,
                self.moments.needed[1],
            )?;
            let [term_sums, term_errors] = &mut self.term;
            let (term_sums, term_errors) = (term_sums.take(size)?, term_errors.take(size)?);
            partial.finish(level, shape, tile, expansion, term_sums, term_errors);

            // What the origin took from this term, beyond what it took from the first.
            let [u, v] = shape.origin.map(|origin| (mixture.terms[0].rate - term.rate) * origin);
            let step = neighbours.channels() * NODES;
            dispatch!(level, simd => {
                let nodes = [(&tile.alpha.nodes, u), (&tile.beta.nodes, v)];
                let factors = exp_each(simd, each!(simd, |i| load(simd, nodes[i / 2].0, i % 2 * LANES) * nodes[i / 2].1; 4));
                for row in 0..tile.alpha.node_count() {
                    let alpha_factor = factors[row / LANES][row % LANES] * term.coefficient;
                    for line in (row * step..(row + 1) * step).step_by(NODES) {
                        for half in 0..2 {
                            let (at, factor) = (line + half * LANES, factors[2 + half] * alpha_factor);
                            store(load(simd, term_sums, at).mul_add(factor, load(simd, sums, at)), sums, at);
                            store(load(simd, term_errors, at).mul_add(factor.abs(), load(simd, &self.errors, at)), &mut self.errors, at);
                        }
                    }
                }
            });
        }
        // Every kernel is 1 at zero.
        for (line, twins) in sums.chunks_exact_mut(NODES).zip(self.twins.iter().cycle()) {
            line.iter_mut().for_each(|sum| *sum += twins * (1.0 - at_zero));
        }
        Ok(self.is_accurate(level, request, sums))
    }

    fn is_accurate(&self, level: Level, request: &Request, sums: &[f64]) -> bool {
        let Request { mixture, neighbours, tile, floor, .. } = *request;
        let (step, columns) = (neighbours.channels() * NODES, tile.beta.node_count());
        let least = (mixture.least_weight() * self.moments.total_weight).max(LEAST_WEIGHT);
        dispatch!(level, simd => {
            for (sums, errors) in sums.chunks_exact(step).zip(self.errors.chunks_exact(step)) {
                for at in offsets(columns) {
                    let mut weight = splat(simd, 0.0);
                    for channel in 0..neighbours.weight_channels() {
                        weight += load(simd, sums, channel * NODES + at);
                    }
                    let mut accurate = weight.simd_ge(least);
                    for channel in 0..neighbours.channels() {
                        let size = weight.mul_add(floor(channel), load(simd, sums, channel * NODES + at).abs());
                        accurate &= load(simd, errors, channel * NODES + at).simd_le(size * (PESSIMISM * TOLERANCE));
                    }
                    if (!accurate & lanes_before(simd, at, columns)).any_true() {
                        return false;
                    }
                }
            }
            true
        })
    }
}

impl Partial {
    fn contract(
        &mut self,
        level: Level,
        moments: &Moments,
        panel: &Panel,
        rate: f64,
    ) -> Result<()> {
        let (shape, expansion) = (&moments.shape, &mut self.expansion);
        expansion.extend(level, 0, shape.cells[0], panel, rate, moments.needed[0])?;
        let ([inputs, predictions], terms) = (&shape.spans, shape.cells[0].terms);
        let (rows, columns) = (panel.node_count(), shape.columns());
        let step = shape.strips() * columns;
        let sums = self.sums.take(rows * step)?;
        self.live.refill(std::iter::repeat_n(CellSet::default(), shape.segments))?;
        for (strip, occupied) in moments.occupied.iter().enumerate() {
            for (index, run) in occupied.and(expansion.live).runs().enumerate() {
                let table = &expansion.coefficients[run.start * terms * NODES..];
                let table = Strided::by_columns(table, rows, run.len() * terms, NODES);
                let first =
                    strip * shape.strip_size() + (run.start - inputs.start) * terms * columns;
                let multiply = if index == 0 { product } else { add_product };
                multiply(
                    level,
                    table,
                    (&moments.values[first..], columns),
                    (&mut sums[strip * columns..], step),
                    columns,
                );
                self.live[strip / predictions.len()]
                    .insert(predictions.start + strip % predictions.len());
            }
        }
        let lines = shape.strips() * shape.channels;
        let masses = Strided::by_rows(&moments.masses, lines, inputs.len(), inputs.len());
        let (table, width) = (&expansion.bounds[inputs.start * 2 * NODES..], 2 * NODES);
        product(level, masses, (table, width), (self.bounds.take(lines * width)?, width), width);
        Ok(())
    }

    /// Sums over the prediction cells at a beta panel's nodes.
    fn finish(
        &self,
        level: Level,
        shape: &Shape,
        tile: Tile,
        expansion: &Expansion,
        sums: &mut [f64],
        errors: &mut [f64],
    ) {
        let (span, terms, columns) = (&shape.spans[1], shape.cells[1].terms, shape.columns());
        let (rows, nodes) = (tile.alpha.node_count(), tile.beta.node_count());
        let step = shape.segments * shape.channels * NODES;
        for channel in 0..shape.segments * shape.channels {
            let segment = channel / shape.channels;
            let live = self.live[segment].and(expansion.live);
            if live == CellSet::default() {
                sums[channel * NODES..].chunks_mut(step).for_each(|line| line[..NODES].fill(0.0));
            }
            for (index, run) in live.runs().enumerate() {
                let multiply = if index == 0 { product } else { add_product };
                let first = (segment * span.len() + run.start - span.start) * columns
                    + channel % shape.channels;
                let partial = Strided::by_rows(
                    &self.sums[first..],
                    rows,
                    run.len() * terms,
                    shape.strips() * columns,
                );
                let table = &expansion.coefficients[run.start * terms * NODES..];
                multiply(
                    level,
                    partial.spaced(shape.channels),
                    (table, NODES),
                    (&mut sums[channel * NODES..], step),
                    nodes,
                );
            }
            let bounds = &self.bounds[channel * span.len() * 2 * NODES..];
            let bounds = Strided::by_columns(bounds, rows, 2 * span.len(), NODES);
            let table = &expansion.bounds[span.start * 2 * NODES..];
            product(level, bounds, (table, NODES), (&mut errors[channel * NODES..], step), nodes);
        }
    }
}

fn slot<T: Default>(table: &mut Vec<Vec<T>>, panel: usize, term: usize) -> Result<&mut T> {
    table.try_resize(table.len().max(panel + 1))?;
    let terms = &mut table[panel];
    terms.try_resize(terms.len().max(term + 1))?;
    Ok(&mut terms[term])
}

/// The least mixed distance on a tile, among the voters that are at any distance.
fn nearest_apart(level: Level, tile: Tile, neighbours: &Neighbours) -> f64 {
    let low = tile.corner(0);
    dispatch!(level, simd => {
        let mut least = splat(simd, f64::MAX);
        for at in offsets(neighbours.len()) {
            let (u, v) = (load_or(simd, &neighbours.u, at, 0.0), load_or(simd, &neighbours.v, at, 0.0));
            least = least.min((u + v).simd_gt(0.0).select(u * low.alpha + v * low.beta, splat(simd, f64::MAX)));
        }
        least.reduce_min()
    })
}

fn tally_twins(neighbours: &Neighbours, sums: &mut Vec<f64>) -> Result<()> {
    sums.try_resize(neighbours.channels())?;
    for segment in 0..neighbours.ends.len() {
        for voter in neighbours
            .segment(segment)
            .filter(|&voter| neighbours.u[voter] + neighbours.v[voter] == 0.0)
        {
            sums[segment] += neighbours.weights[voter];
            if neighbours.is_regression() {
                sums[1] += neighbours.values[voter];
            }
        }
    }
    Ok(())
}
