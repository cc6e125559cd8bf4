//! A fast Laplace transform: the kernel sums at a tile's nodes, from a row's [`Moments`].
//!
//! For each term of the kernel's [`Mixture`], a product with the alpha interval's [`Expansion`]
//! sums over the cells of `u`, and one with the beta interval's over the cells of `v`. Two far
//! smaller products with the expansions' bounds give a bound on each node's error.

use super::axis::{Interval, NODES, Tile};
use super::cells::CellSet;
use super::expansion::Expansion;
use super::mixture::Mixture;
use super::moments::{Layout, Moments};
use super::plan::Plan;
use super::{RELATIVE_ERROR, Tolerance};
use crate::formula::kernel::LEAST_SUM;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::neighbours::Neighbours;

/// The bound may be this multiple of the allowed error, as it takes the worst case for every voter.
const BOUND_MARGIN: f64 = 4.0;

#[derive(Default)]
pub(super) struct Transform {
    moments: Moments,
    /// The number of the current row, and of the row that the moments belong to.
    row: usize,
    moments_row: usize,
    /// The kernel sums over the voters at distance 0, where a mixture may not hold.
    coincident: Vec<f64>,
    /// `[interval][term]`
    alphas: Vec<Vec<PartialSums>>,
    betas: Vec<Vec<Expansion>>,
    /// One term's sums and error bounds, and the bounds of all terms together.
    buffers: [Buffer; 3],
}

/// The moments, summed over the cells of `u` at one alpha interval's nodes.
#[derive(Default)]
struct PartialSums {
    expansion: Expansion,
    /// The row that the sums belong to.
    row: usize,
    /// For each class, the cells of `v` whose sums are not zero.
    nonzero: Vec<CellSet>,
    /// `[alpha node][strip][power of z][component]`
    sums: Buffer,
    /// `[component][v cell][error, size][alpha node]`
    bounds: Buffer,
}

impl Transform {
    /// The row's moments are computed when a tile first needs them.
    pub(super) fn begin_row(&mut self, layout: Layout) {
        (self.moments.layout, self.row) = (layout, self.row + 1);
    }

    /// Fills `sums` for a tile from `all` of the row's voters. False if their error may be too large.
    pub(super) fn sum(
        &mut self,
        plan: &Plan,
        mixture: &Mixture,
        id: [usize; 2],
        all: &Neighbours,
        tolerance: Tolerance,
        sums: &mut [f64],
    ) -> Result<bool> {
        let (level, tile, is_exact) = (plan.level, plan.tile(id), mixture.terms.len() == 1);
        let nearest = if is_exact { 0.0 } else { least_positive_distance(level, tile, all) };
        if nearest < *mixture.range.start() {
            return Ok(false);
        }
        if std::mem::replace(&mut self.moments_row, self.row) != self.row {
            self.moments.compute(level, all)?;
            if !is_exact {
                sum_coincident(all, &mut self.coincident)?;
            }
        }
        let (layout, step) = (&self.moments.layout, all.components() * NODES);
        let [term_sums, term_errors, errors] =
            self.buffers.each_mut().map(|buffer| buffer.take(sums.len()));
        let (term_sums, term_errors, errors) = (term_sums?, term_errors?, errors?);
        sums.fill(0.0);
        errors.fill(0.0);
        let mut at_zero = 0.0;
        for (index, term) in mixture.terms.iter().enumerate() {
            if index > 0 && term.negligible_from <= nearest {
                continue;
            }
            at_zero += term.coefficient;
            let partial = entry(&mut self.alphas, id[0], index)?;
            if std::mem::replace(&mut partial.row, self.row) != self.row {
                partial.sum_over_u(level, &self.moments, tile.alpha, term.rate)?;
            }
            let expansion = entry(&mut self.betas, id[1], index)?;
            expansion.extend(level, layout, 1, tile.beta, term.rate)?;
            partial.sum_over_v(level, layout, tile, expansion, term_sums, term_errors);

            // Distances are measured from an origin, which scales each term by exp(-rate origin).
            // The first term's factor is common to all, and the rest is put back here.
            let [u, v] = layout.origin.map(|origin| (mixture.terms[0].rate - term.rate) * origin);
            dispatch!(level, simd => {
                let nodes = [(&tile.alpha.nodes, u), (&tile.beta.nodes, v)];
                let factors = exp_each(simd, each!(simd, |i| load(simd, nodes[i / 2].0, i % 2 * LANES) * nodes[i / 2].1; 4));
                for row in 0..tile.alpha.node_count() {
                    let alpha_factor = factors[row / LANES][row % LANES] * term.coefficient;
                    for line in (row * step..(row + 1) * step).step_by(NODES) {
                        for half in 0..2 {
                            let (at, factor) = (line + half * LANES, factors[2 + half] * alpha_factor);
                            store(load(simd, term_sums, at).mul_add(factor, load(simd, sums, at)), sums, at);
                            store(load(simd, term_errors, at).mul_add(factor.abs(), load(simd, errors, at)), errors, at);
                        }
                    }
                }
            });
        }
        // Every kernel is 1 at zero.
        for (line, coincident) in
            sums.as_chunks_mut::<NODES>().0.iter_mut().zip(self.coincident.iter().cycle())
        {
            line.iter_mut().for_each(|sum| *sum += coincident * (1.0 - at_zero));
        }
        let least = (mixture.least_weight() * self.moments.total_weight).max(LEAST_SUM);
        let columns = tile.beta.node_count();
        dispatch!(level, simd => {
            for (sums, errors) in sums.chunks_exact(step).zip(errors.chunks_exact(step)) {
                for at in offsets(columns) {
                    let mut weight = splat(simd, 0.0);
                    for class in 0..all.classes() {
                        weight += load(simd, sums, class * NODES + at);
                    }
                    let mut accurate = weight.simd_ge(least);
                    for component in 0..all.components() {
                        let size = weight.mul_add(tolerance.scale(component), load(simd, sums, component * NODES + at).abs());
                        accurate &= load(simd, errors, component * NODES + at).simd_le(size * (BOUND_MARGIN * RELATIVE_ERROR));
                    }
                    if (!accurate & lanes_before(simd, at, columns)).any_true() {
                        return Ok(false);
                    }
                }
            }
            Ok(true)
        })
    }
}

impl PartialSums {
    fn sum_over_u(
        &mut self,
        level: Level,
        moments: &Moments,
        alpha: &Interval,
        rate: f64,
    ) -> Result<()> {
        let (layout, expansion) = (&moments.layout, &mut self.expansion);
        expansion.extend(level, layout, 0, alpha, rate)?;
        let ([u_cells, v_cells], powers) = (&layout.spans, layout.cells[0].powers);
        let (rows, columns) = (alpha.node_count(), layout.columns());
        let step = layout.strips() * columns;
        let sums = self.sums.take(rows * step)?;
        self.nonzero.refill(std::iter::repeat_n(CellSet::default(), layout.classes))?;
        for (strip, occupied) in moments.occupied.iter().enumerate() {
            for run in occupied.common_runs(expansion.nonzero) {
                let table = &expansion.coefficients[run.start * powers * NODES..];
                let table = Strided::by_columns(table, rows, run.len() * powers, NODES);
                let first =
                    strip * layout.strip_size() + (run.start - u_cells.start) * powers * columns;
                let is_new = self.nonzero[strip / v_cells.len()]
                    .insert(v_cells.start + strip % v_cells.len());
                let multiply = if is_new { product } else { add_product };
                let out = (&mut sums[strip * columns..], step);
                multiply(level, table, (&moments.values[first..], columns), out, columns);
            }
        }
        let (lines, width) = (layout.strips() * layout.components, 2 * NODES);
        let magnitudes = Strided::by_rows(&moments.magnitudes, lines, u_cells.len(), u_cells.len());
        let table = (&expansion.bounds[u_cells.start * width..], width);
        product(level, magnitudes, table, (self.bounds.take(lines * width)?, width), width);
        Ok(())
    }

    fn sum_over_v(
        &self,
        level: Level,
        layout: &Layout,
        tile: Tile,
        expansion: &Expansion,
        sums: &mut [f64],
        errors: &mut [f64],
    ) {
        let (cells, powers, columns) = (&layout.spans[1], layout.cells[1].powers, layout.columns());
        let (rows, nodes) = (tile.alpha.node_count(), tile.beta.node_count());
        let step = layout.classes * layout.components * NODES;
        sums.fill(0.0);
        for component in 0..layout.classes * layout.components {
            let class = component / layout.components;
            for run in self.nonzero[class].common_runs(expansion.nonzero) {
                let strip = class * cells.len() + run.start - cells.start;
                let partial = &self.sums[strip * columns + component % layout.components..];
                let partial =
                    Strided::by_rows(partial, rows, run.len() * powers, layout.strips() * columns);
                let table = (&expansion.coefficients[run.start * powers * NODES..], NODES);
                let out = (&mut sums[component * NODES..], step);
                add_product(level, partial.spaced(layout.components), table, out, nodes);
            }
            let bounds = &self.bounds[component * cells.len() * 2 * NODES..];
            let bounds = Strided::by_columns(bounds, rows, 2 * cells.len(), NODES);
            let table = (&expansion.bounds[cells.start * 2 * NODES..], NODES);
            product(level, bounds, table, (&mut errors[component * NODES..], step), nodes);
        }
    }
}

/// `table[interval][term]`, added if it is missing.
fn entry<T: Default>(table: &mut Vec<Vec<T>>, interval: usize, term: usize) -> Result<&mut T> {
    table.try_resize(table.len().max(interval + 1))?;
    let terms = &mut table[interval];
    terms.try_resize(terms.len().max(term + 1))?;
    Ok(&mut terms[term])
}

/// The least mixed distance on a tile, among the voters with `u + v > 0`.
fn least_positive_distance(level: Level, tile: Tile, all: &Neighbours) -> f64 {
    let low = tile.corner(0);
    dispatch!(level, simd => {
        let mut least = splat(simd, f64::MAX);
        for at in offsets(all.len()) {
            let (u, v) = (load_or(simd, &all.u, at, 0.0), load_or(simd, &all.v, at, 0.0));
            least = least.min((u + v).simd_gt(0.0).select(u * low.alpha + v * low.beta, splat(simd, f64::MAX)));
        }
        least.reduce_min()
    })
}

fn sum_coincident(all: &Neighbours, sums: &mut Vec<f64>) -> Result<()> {
    sums.refill(std::iter::repeat_n(0.0, all.components()))?;
    for class in 0..all.classes() {
        for voter in all.of_class(class).filter(|&voter| all.u[voter] + all.v[voter] == 0.0) {
            sums[class] += all.weights[voter];
            if all.is_regression() {
                sums[1] += all.values[voter];
            }
        }
    }
    Ok(())
}
