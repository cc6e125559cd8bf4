//! *Cells*: the intervals of a distance `t` on which `exp(-rate t)` is close to a polynomial.
//!
//! A greater distance matters only at smaller rates, so cells are about equal near zero and then
//! grow in proportion to `t`. A voter's position in its cell runs from -1 to 1.

use std::ops::Range;

use fearless_simd::u64x8;

use crate::runtime::simd::*;

/// Powers of the position. With more, their coefficients would cancel to lost digits.
pub(super) const MAX_POWERS: usize = 16;
/// Binary cells are `2^OCTAVE_BITS` to an octave.
const OCTAVE_BITS: u32 = 3;

/// Some of an axis's cells, one bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct CellSet(u128);

impl CellSet {
    pub(super) const CAPACITY: usize = u128::BITS as usize;

    /// False if the cell was there already.
    pub(super) fn insert(&mut self, cell: usize) -> bool {
        let before = self.0;
        self.0 |= 1 << cell;
        self.0 != before
    }

    /// The runs of consecutive cells that are in both sets, rising.
    pub(super) fn common_runs(self, other: Self) -> impl Iterator<Item = Range<usize>> {
        let mut bits = self.0 & other.0;
        std::iter::from_fn(move || {
            let first = bits.trailing_zeros();
            let len = bits.checked_shr(first)?.trailing_ones();
            bits &= u128::MAX.checked_shl(first + len).unwrap_or(0);
            Some(first as usize..(first + len) as usize)
        })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cells {
    /// The powers on each cell: 8 or 16, or 1 on the single cell of an axis whose rate is 0.
    pub(super) powers: usize,
    /// Multiplies the distances. Cells grow from about 1 on.
    scale: f64,
    /// The cells' width in `ln(1 + scale t)`; `None` for binary cells.
    log_width: Option<f64>,
}

impl Cells {
    /// Narrow cells, spaced as floats are, so that a cell and a position are read off the bits.
    pub(super) fn binary(scale: f64) -> Self {
        Self::new(MAX_POWERS / 2, scale, None)
    }

    /// Wide cells, which cost a logarithm for each voter.
    pub(super) fn logarithmic(scale: f64, width: f64) -> Self {
        Self::new(MAX_POWERS, scale, Some(width))
    }

    fn new(powers: usize, scale: f64, log_width: Option<f64>) -> Self {
        // Any cells are right for a rate that is nearly zero, and these have finite edges.
        Self { powers: if scale > 0.0 { powers } else { 1 }, scale: scale.max(1e-100), log_width }
    }

    /// The cell of each distance, and its position there.
    #[inline(always)]
    pub(super) fn locate<S: Simd>(self, simd: S, t: Vector<S>) -> (u64x8<S>, Vector<S>) {
        if self.powers == 1 {
            return (u64x8::splat(simd, 0), splat(simd, 0.0));
        }
        let scaled = t * self.scale;
        if let Some(width) = self.log_width {
            let cells = ln(simd, scaled + 1.0) * (1.0 / width);
            // Adding 2^52 puts a whole number in the low bits.
            let (cell, shift) = (cells.floor(), 1.0 / f64::EPSILON);
            return ((cell + shift).to_bits() - shift.to_bits(), (cells - cell).mul_add(2.0, -1.0));
        }
        // The octave from 0.5 to 1 stands for the distances from 0 to 1.
        let bits = scaled.max(scaled.mul_add(0.5, 0.5)).to_bits();
        let position = Vector::<S>::from_bits((bits << (12 + OCTAVE_BITS) >> 12) | 2f64.to_bits());
        ((bits - 0.5f64.to_bits()) >> (52 - OCTAVE_BITS), position - 3.0)
    }

    /// The inverse of [`Cells::locate`].
    pub(super) fn distance(self, cell: usize, position: f64) -> f64 {
        let share = (position + 1.0) / 2.0;
        if let Some(width) = self.log_width {
            return ((cell as f64 + share) * width).exp_m1() / self.scale;
        }
        let [low, high] = [cell, cell + 1].map(|cell| {
            let edge = f64::from_bits(0.5f64.to_bits() + ((cell as u64) << (52 - OCTAVE_BITS)));
            if edge < 1.0 { 2.0 * edge - 1.0 } else { edge }
        });
        (low + share * (high - low)) / self.scale
    }
}
