//! Polynomials that stand in for `exp(-alpha t)` on cells of the distance `t`.
//!
//! Cells are equal near zero and then grow with `t`, like the spacing of floats, so a distance's
//! cell and its place within the cell are read off its bits.

use super::axis::{NODES, Panel};
use crate::runtime::error::Result;
use crate::runtime::simd::Buffer;

const MAX_TERMS: usize = 16;
pub(super) const INPUT_TERMS: usize = 12;
/// A weight below `exp(-120)` on a whole cell is replaced by zero, and counted as error.
const VANISHED: f64 = 120.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Cells {
    /// Monomials on each cell.
    pub(super) terms: usize,
    /// An octave of distance has `2^bits` cells.
    bits: u32,
    /// Cells are equal up to the distance `1 / scale`.
    pub(super) scale: f64,
}

impl Cells {
    /// Cells for the input axis: `2 / largest` wide at first, then quarter octaves.
    pub(super) fn of_inputs(largest: f64) -> Self {
        Self { terms: if largest > 0.0 { INPUT_TERMS } else { 1 }, bits: 2, scale: largest / 8.0 }
    }

    /// Cells for the prediction axis: `4 / largest` wide at first, then half octaves.
    pub(super) fn of_predictions(largest: f64) -> Self {
        Self { terms: MAX_TERMS, bits: 1, scale: largest / 8.0 }
    }

    /// The cell of `t`, and its place there from -1 to 1.
    #[inline(always)]
    pub(super) fn locate(self, t: f64) -> (usize, f64) {
        let scaled = t * self.scale;
        let shifted = scaled * 0.5 + 0.5;
        let bits = if scaled > shifted { scaled } else { shifted }.to_bits();
        let place = f64::from_bits(bits << (12 + self.bits) >> 12 | 2f64.to_bits()) - 3.0;
        (((bits - 0.5f64.to_bits()) >> (52 - self.bits)) as usize, place)
    }

    /// Where a cell starts, times `scale`.
    fn edge(self, cell: usize) -> f64 {
        let edge = f64::from_bits(0.5f64.to_bits() + ((cell as u64) << (52 - self.bits)));
        if edge < 1.0 { 2.0 * edge - 1.0 } else { edge }
    }
}

/// The polynomials at one panel's nodes, for as many cells as have been needed.
#[derive(Default)]
pub(super) struct Expansion {
    /// `[cell][power][node]`
    pub(super) coefficients: Buffer,
    /// `[cell][error bound, size bound][node]`
    pub(super) bounds: Buffer,
    /// Past these cells the coefficients are all zero.
    pub(super) live_cells: usize,
    cells: usize,
}

impl Expansion {
    pub(super) fn extend(&mut self, cells: Cells, panel: &Panel, count: usize) -> Result<()> {
        for cell in self.cells..count {
            let coefficients = &mut self.coefficients.take(count * cells.terms * NODES)?
                [cell * cells.terms * NODES..];
            let bounds = &mut self.bounds.take(count * 2 * NODES)?[cell * 2 * NODES..];
            let (low, high) = (cells.edge(cell), cells.edge(cell + 1));
            for (node, &alpha) in panel.nodes[..panel.node_count()].iter().enumerate() {
                let rate = if alpha > 0.0 { alpha / cells.scale } else { 0.0 };
                let size = (-(rate * low).min(VANISHED)).exp();
                let mut error = size;
                if rate * low < VANISHED {
                    let (powers, tail) = polynomial(rate * (high - low) / 2.0, cells.terms);
                    for (power, coefficient) in powers[..cells.terms].iter().enumerate() {
                        coefficients[power * NODES + node] = size * coefficient;
                    }
                    error = size * (tail + 2.0 * f64::EPSILON);
                    self.live_cells = cell + 1;
                }
                (bounds[node], bounds[NODES + node]) = (error, size + error);
            }
        }
        self.cells = self.cells.max(count);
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

/// The Chebyshev series of `exp(-h (1 + x))` on [-1, 1], cut after `terms` and written in
/// monomials, with the summed size of what was cut: a bound on the error.
fn polynomial(h: f64, terms: usize) -> ([f64; MAX_TERMS], f64) {
    // The coefficients are 2 (-1)^k exp(-h) I_k(h). Ratios of successive Bessel functions are
    // stable going down, and exp(h) = I_0 + 2 I_1 + 2 I_2 + ... fixes their scale.
    let mut ratios = [0.0; MAX_TERMS];
    let (mut ratio, mut rest, mut rest_after_cut) = (0.0, 0.0, 0.0);
    for k in (1..terms + 6 + h as usize).rev() {
        ratio = h / (2.0 * k as f64 + h * ratio);
        rest = ratio * (1.0 + rest);
        if k == terms {
            rest_after_cut = rest;
        } else if k < terms {
            ratios[k] = ratio;
        }
    }
    let mut powers = [0.0; MAX_TERMS];
    powers[0] = 1.0 / (1.0 + 2.0 * rest);
    let mut coefficient = 2.0 * powers[0];
    for degree in 1..terms {
        coefficient *= -ratios[degree];
        // Subnormal products would be slow.
        if coefficient.abs() < 1e-30 {
            break;
        }
        powers
            .iter_mut()
            .zip(&MONOMIALS[degree])
            .for_each(|(power, monomial)| *power += coefficient * monomial);
    }
    (powers, coefficient.abs() * rest_after_cut)
}
