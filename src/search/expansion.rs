//! Polynomials that stand in for `exp(-alpha t)` on cells of the distance `t`.
//!
//! A *cell* is an interval of distances. Cells are equal near zero and then grow with `t`, like the
//! spacing of floats, so a distance's cell is read off its bits. On a cell the exponential is cut
//! to a Chebyshev series, whose dropped terms are Bessel functions and bound its error.

use std::ops::Range;

use super::axis::{NODES, Panel};
use crate::runtime::error::Result;
use crate::runtime::simd::*;

/// Two vectors of monomials. With more, their coefficients would cancel to lost digits.
pub(super) const MAX_TERMS: usize = 16;
/// A weight below `exp(-50)` on a whole cell is replaced by zero, and counted as error.
const VANISHED: f64 = 50.0;

/// Some of an axis's cells, one bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct CellSet(pub(super) u128);

impl CellSet {
    pub(super) const CAPACITY: usize = u128::BITS as usize;

    pub(super) fn insert(&mut self, cell: usize) {
        self.0 |= 1 << cell;
    }

    pub(super) fn contains(self, cell: usize) -> bool {
        self.0 >> cell & 1 == 1
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The runs of neighbouring cells, rising.
    pub(super) fn runs(mut self) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = self.0.trailing_zeros();
            let len = self.0.checked_shr(first)?.trailing_ones();
            self.0 &= u128::MAX.checked_shl(first + len).unwrap_or(0);
            Some(first as usize..(first + len) as usize)
        })
    }
}

/// A number of monomials, with the widest cells on which the error bound seldom proved too large.
#[derive(Clone, Copy)]
pub(super) struct Fineness {
    terms: usize,
    /// An octave of distance has `2^bits` cells.
    bits: u32,
    /// The largest exponent at the end of the first `2^bits` cells.
    fall: f64,
}

impl Fineness {
    pub(super) const FINE: Self = Self { terms: 8, bits: 3, fall: 5.0 };
    pub(super) const COARSE: Self = Self { terms: MAX_TERMS, bits: 1, fall: 9.0 };
    /// Enough for a mixture, whose steepest terms weigh little.
    pub(super) const OCTAVES: Self = Self { terms: MAX_TERMS, bits: 0, fall: 4.0 };
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cells {
    /// Monomials on each cell: 1, 8 or 16.
    pub(super) terms: usize,
    bits: u32,
    /// Cells are equal up to the distance `2 / scale`.
    scale: f64,
}

impl Cells {
    /// Cells for any rate up to `largest`, as wide as `fineness` allows.
    pub(super) fn new(fineness: Fineness, largest: f64) -> Self {
        let Fineness { terms, bits, fall } = fineness;
        match largest > 0.0 {
            // Any cells are right for a rate that is nearly zero, and these have finite edges.
            true => Self { terms, bits, scale: (largest / fall).max(1e-100) },
            false => Self { terms: 1, bits, scale: 0.0 },
        }
    }

    /// The cell of each distance, and its place there from -1 to 1.
    #[inline(always)]
    pub(super) fn locate<S: Simd>(self, t: Vector<S>) -> (fearless_simd::u64x8<S>, Vector<S>) {
        let scaled = t * self.scale;
        let bits = scaled.max(scaled.mul_add(0.5, 0.5)).to_bits();
        let place = Vector::<S>::from_bits((bits << (12 + self.bits) >> 12) | 2f64.to_bits()) - 3.0;
        ((bits - 0.5f64.to_bits()) >> (52 - self.bits), place)
    }

    /// The distance at which a cell starts.
    fn edge(self, cell: usize) -> f64 {
        let edge = f64::from_bits(0.5f64.to_bits() + ((cell as u64) << (52 - self.bits)));
        if self.scale > 0.0 {
            (if edge < 1.0 { 2.0 * edge - 1.0 } else { edge }) / self.scale
        } else {
            cell as f64
        }
    }
}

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
        axis: usize,
        cells: Cells,
        panel: &Panel,
        rate: f64,
        needed: CellSet,
    ) -> Result<()> {
        for cell in CellSet(needed.0 & !self.done.0).runs().flatten() {
            let size = cells.terms * NODES;
            let coefficients = &mut self.coefficients.take((cell + 1) * size)?[cell * size..];
            let bounds = &mut self.bounds.take((cell + 1) * 2 * NODES)?[cell * 2 * NODES..];
            let (low, high) = (cells.edge(cell), cells.edge(cell + 1));
            for (node, &value) in panel.nodes[..panel.node_count()].iter().enumerate() {
                let (rate, fall) = (rate * value, rate * value * low);
                let size = (-fall.min(VANISHED)).exp();
                let mut error = size;
                let change = rate * (high - low);
                // No polynomial follows so steep a fall; the bound then says as much.
                if fall < VANISHED && change < 2.0 * VANISHED {
                    let (powers, tail) = polynomial(change / 2.0, cells.terms);
                    for (power, coefficient) in powers[..cells.terms].iter().enumerate() {
                        coefficients[power * NODES + node] = size * coefficient;
                    }
                    error = size * (tail + 2.0 * f64::EPSILON);
                    self.live.insert(cell);
                }
                bounds[axis * NODES + node] = error;
                bounds[(1 - axis) * NODES + node] = size + error;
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
