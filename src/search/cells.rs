//! *Cells*: the intervals of a distance `t` on which `exp(-rate t)` is close to a polynomial.
//!
//! A greater distance matters only at smaller rates, so cells are about equal near zero and then
//! grow in proportion to `t`. A voter's *place* in its cell runs from -1 to 1.

use std::ops::Range;

use fearless_simd::u64x8;

use crate::runtime::simd::*;

/// Two vectors of monomials. With more, their coefficients would cancel to lost digits.
pub(super) const MAX_TERMS: usize = 16;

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

#[derive(Clone, Copy)]
enum Growth {
    /// Like the spacing of floats, `2^bits` to an octave, so cell and place are read off the bits.
    Binary { bits: u32 },
    /// Equal in `ln(1 + t)`. Wide cells then cover half again as much, for a logarithm a voter.
    Logarithmic { width: f64 },
}

#[derive(Clone, Copy)]
pub(super) struct Cells {
    /// Monomials on each cell: 1, 8 or 16.
    pub(super) terms: usize,
    growth: Growth,
    /// Multiplies the distances. Cells grow from about 1 on.
    scale: f64,
}

impl Default for Cells {
    fn default() -> Self {
        Self::WIDE
    }
}

impl Cells {
    // For rates up to 1: the widest cells on which the error bound seldom proved too large.
    pub(super) const FINE: Self =
        Self { terms: 8, growth: Growth::Binary { bits: 3 }, scale: 1.0 / 5.0 };
    pub(super) const NARROW: Self =
        Self { terms: MAX_TERMS, growth: Growth::Logarithmic { width: 0.75 }, scale: 0.5 };
    pub(super) const WIDE: Self =
        Self { terms: MAX_TERMS, growth: Growth::Logarithmic { width: 0.9 }, scale: 0.35 };
    pub(super) const WIDEST: Self =
        Self { terms: MAX_TERMS, growth: Growth::Logarithmic { width: 1.2 }, scale: 0.5 };

    /// The same cells for rates up to `largest`.
    pub(super) fn up_to(self, largest: f64) -> Self {
        // Any cells are right for a rate that is nearly zero, and these have finite edges.
        let scale = (self.scale * largest).max(1e-100);
        Self { terms: if largest > 0.0 { self.terms } else { 1 }, scale, ..self }
    }

    /// The cell of each distance, and its place there.
    #[inline(always)]
    pub(super) fn locate<S: Simd>(self, simd: S, t: Vector<S>) -> (u64x8<S>, Vector<S>) {
        let scaled = t * self.scale;
        match self.growth {
            Growth::Binary { bits } => {
                // Below 1, the octave from 0.5 stands for the distances from 0.
                let float = scaled.max(scaled.mul_add(0.5, 0.5)).to_bits();
                let place = Vector::<S>::from_bits((float << (12 + bits) >> 12) | 2f64.to_bits());
                ((float - 0.5f64.to_bits()) >> (52 - bits), place - 3.0)
            }
            Growth::Logarithmic { width } => {
                // Adding 2^52 puts a whole number in the low bits.
                const WHOLE: f64 = (1u64 << 52) as f64;
                let cells = ln(simd, scaled + 1.0) * (1.0 / width);
                let cell = cells.floor();
                ((cell + WHOLE).to_bits() - WHOLE.to_bits(), (cells - cell).mul_add(2.0, -1.0))
            }
        }
    }

    /// The distance at a place in a cell.
    pub(super) fn distance(self, cell: usize, place: f64) -> f64 {
        let share = (place + 1.0) / 2.0;
        let scaled = match self.growth {
            Growth::Binary { bits } => {
                let [low, high] = [cell, cell + 1].map(|cell| {
                    let edge = f64::from_bits(0.5f64.to_bits() + ((cell as u64) << (52 - bits)));
                    if edge < 1.0 { 2.0 * edge - 1.0 } else { edge }
                });
                low + share * (high - low)
            }
            Growth::Logarithmic { width } => ((cell as f64 + share) * width).exp_m1(),
        };
        scaled / self.scale
    }
}
