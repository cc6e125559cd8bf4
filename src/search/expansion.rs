//! Polynomials that stand in for `exp(-rate t)` on the [`Cells`] of a distance.
//!
//! On each cell the exponential is expanded in a Chebyshev series of the place. The first terms
//! are kept, as monomials, and the sizes of the rest add up to a bound on the error.

use std::f64::consts::PI;
use std::sync::LazyLock;

use super::axis::{NODES, Panel};
use super::cells::{CellSet, Cells, MAX_TERMS};
use crate::runtime::error::Result;
use crate::runtime::simd::*;

/// A weight below `exp(-50)` on a whole cell is replaced by zero, and counted as error.
const VANISHED: f64 = 50.0;
/// Terms of each series. If the kept ones are any good, those beyond these are below rounding.
const SERIES: usize = MAX_TERMS + 8;

/// The angle whose cosine is a series' `sample`-th place.
fn angle(sample: usize) -> f64 {
    PI * (sample as f64 + 0.5) / SERIES as f64
}

/// `[degree][sample]`: turns samples into Chebyshev coefficients.
static ANALYSIS: LazyLock<[[f64; SERIES]; SERIES]> = LazyLock::new(|| {
    std::array::from_fn(|degree| {
        let factor = if degree == 0 { 1.0 } else { 2.0 } / SERIES as f64;
        // Whole turns are taken out exactly, as they would cost digits.
        let turn =
            |sample: usize| (degree * (2 * sample + 1) % (4 * SERIES)) as f64 / (2 * SERIES) as f64;
        std::array::from_fn(|sample| factor * (PI * turn(sample)).cos())
    })
});

/// The polynomials at one panel's nodes, on the cells that have been needed.
#[derive(Default)]
pub(super) struct Expansion {
    /// `[cell][power][node]`
    pub(super) coefficients: Buffer,
    /// `[cell][bound][node]`: a bound on the error and one on the size, in that order for alpha.
    /// For beta they are swapped, so that in a product each meets the other.
    pub(super) bounds: Buffer,
    /// On the other cells the coefficients are all zero.
    pub(super) live: CellSet,
    done: CellSet,
}

impl Expansion {
    /// Adds the `needed` cells of an axis, for the exponential of `rate` times each node.
    pub(super) fn extend(
        &mut self,
        level: Level,
        axis: usize,
        cells: Cells,
        panel: &Panel,
        rate: f64,
        needed: CellSet,
    ) -> Result<()> {
        for cell in CellSet(needed.0 & !self.done.0).runs().flatten() {
            let (rates, size) = (panel.nodes.map(|node| rate * node), cells.terms * NODES);
            let [low, high] = [-1.0, 1.0].map(|place| cells.distance(cell, place));
            // No polynomial follows a steeper fall across the cell; the bound then says as much.
            let lives =
                rates.map(|rate| rate * low < VANISHED && rate * (high - low) < 2.0 * VANISHED);
            let [mut samples, mut series] = [[[0.0; NODES]; SERIES]; 2];
            for (sample, line) in samples.iter_mut().enumerate() {
                let distance = cells.distance(cell, angle(sample).cos());
                *line = std::array::from_fn(|node| {
                    if lives[node] { rates[node] * distance } else { f64::INFINITY }
                });
            }
            crate::Kernel::Radial.apply_relative(level, samples.as_flattened_mut(), 0.0);
            let analysis = Strided::by_rows(ANALYSIS.as_flattened(), SERIES, SERIES, SERIES);
            product(
                level,
                analysis,
                (samples.as_flattened(), NODES),
                (series.as_flattened_mut(), NODES),
                NODES,
            );
            let monomials =
                Strided::by_columns(MONOMIALS.as_flattened(), cells.terms, cells.terms, MAX_TERMS);
            let coefficients = &mut self.coefficients.take((cell + 1) * size)?[cell * size..];
            product(level, monomials, (series.as_flattened(), NODES), (coefficients, NODES), NODES);

            let bounds = &mut self.bounds.take((cell + 1) * 2 * NODES)?[cell * 2 * NODES..];
            for (node, lives) in lives.into_iter().enumerate() {
                let size = (-(rates[node] * low).min(VANISHED)).exp();
                let tail: f64 = series[cells.terms..].iter().map(|line| line[node].abs()).sum();
                let error = if lives { tail + f64::EPSILON * size } else { size };
                bounds[axis * NODES + node] = error;
                bounds[(1 - axis) * NODES + node] = size + error;
            }
            if lives.contains(&true) {
                self.live.insert(cell);
            }
            self.done.insert(cell);
        }
        Ok(())
    }
}

/// `[degree][power]`: the Chebyshev polynomials in monomials.
const MONOMIALS: [[f64; MAX_TERMS]; MAX_TERMS] = {
    let mut table = [[0.0; MAX_TERMS]; MAX_TERMS];
    (table[0][0], table[1][1]) = (1.0, 1.0);
    let mut entry = 2 * MAX_TERMS;
    while entry < MAX_TERMS * MAX_TERMS {
        let (degree, power) = (entry / MAX_TERMS, entry % MAX_TERMS);
        let raised = if power > 0 { 2.0 * table[degree - 1][power - 1] } else { 0.0 };
        table[degree][power] = raised - table[degree - 2][power];
        entry += 1;
    }
    table
};
