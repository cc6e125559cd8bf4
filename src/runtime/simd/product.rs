//! Products of small matrices that already sit in cache, so nothing is packed.
//!
//! At the search's shapes, from 16 x 16 x 16 to 16 x 128 x 32, faer's product took 1.1 to 2.3 times
//! as long (AVX-512, one thread).

use super::{LANES, Level, dispatch};
use fearless_simd::prelude::*;

/// The left factor: `rows` x `depth`, with a step between rows and one along the depth.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
    values: &'a [f64],
    rows: usize,
    depth: usize,
    row_step: usize,
    depth_step: usize,
}

impl<'a> Strided<'a> {
    pub(crate) fn by_rows(values: &'a [f64], rows: usize, depth: usize, step: usize) -> Self {
        Self { values, rows, depth, row_step: step, depth_step: 1 }
    }

    pub(crate) fn by_columns(values: &'a [f64], rows: usize, depth: usize, step: usize) -> Self {
        Self { values, rows, depth, row_step: 1, depth_step: step }
    }

    /// With `factor` times the step along the depth.
    pub(crate) fn spaced(self, factor: usize) -> Self {
        Self { depth_step: self.depth_step * factor, ..self }
    }
}

/// A number of columns that products and vectors both divide.
pub(crate) fn granule(level: Level) -> usize {
    dispatch!(level, simd => 2 * register(simd)).max(LANES)
}

/// Floats in one register.
#[inline(always)]
pub(crate) fn register<S: Simd>(_: S) -> usize {
    S::f64s::LEN
}

/// `out = left * right`. `right` and `out` are row-major, each given with its step between rows.
pub(crate) fn product(
    level: Level,
    left: Strided,
    right: (&[f64], usize),
    out: (&mut [f64], usize),
    columns: usize,
) {
    dispatch!(level, simd => multiply::<_, false>(simd, left, right, out, columns));
}

/// `out += left * right`.
pub(crate) fn add_product(
    level: Level,
    left: Strided,
    right: (&[f64], usize),
    out: (&mut [f64], usize),
    columns: usize,
) {
    dispatch!(level, simd => multiply::<_, true>(simd, left, right, out, columns));
}

#[inline(always)]
fn multiply<S: Simd, const ADD: bool>(
    simd: S,
    left: Strided,
    right: (&[f64], usize),
    (out, out_step): (&mut [f64], usize),
    columns: usize,
) {
    for column in (0..columns).step_by(2 * register(simd)) {
        let right = (right.0.get(column..).unwrap_or_default(), right.1);
        let mut row = 0;
        while row < left.rows {
            let out = (&mut out[row * out_step + column..], out_step);
            row += match left.rows - row {
                1 => tile::<S, ADD, 1>(simd, left, row, right, out),
                2 | 3 => tile::<S, ADD, 2>(simd, left, row, right, out),
                // With 32 registers, eight rows fit.
                8 | 14.. if register(simd) == LANES => {
                    tile::<S, ADD, 8>(simd, left, row, right, out)
                }
                4 | 5 | 8 => tile::<S, ADD, 4>(simd, left, row, right, out),
                _ => tile::<S, ADD, 6>(simd, left, row, right, out),
            };
        }
    }
}

/// `ROWS` x 2 registers of the product, held in registers. Returns `ROWS`.
#[inline(always)]
fn tile<S: Simd, const ADD: bool, const ROWS: usize>(
    simd: S,
    left: Strided,
    first_row: usize,
    (right, right_step): (&[f64], usize),
    (out, out_step): (&mut [f64], usize),
) -> usize {
    let width = register(simd);
    let mut sums = [[S::f64s::splat(simd, 0.0); 2]; ROWS];
    if let Some(last) = left.depth.checked_sub(1) {
        let factors = &left.values[first_row * left.row_step..];
        assert!((ROWS - 1) * left.row_step + last * left.depth_step < factors.len());
        assert!(last * right_step + 2 * width <= right.len());
        for k in 0..left.depth {
            // SAFETY: the second assertion covers the largest `k`.
            let pair = unsafe { right.get_unchecked(k * right_step..k * right_step + 2 * width) };
            let low = S::f64s::from_slice(simd, &pair[..width]);
            let high = S::f64s::from_slice(simd, &pair[width..]);
            for (row, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the first assertion covers the largest `row` and `k`.
                let factor =
                    unsafe { *factors.get_unchecked(row * left.row_step + k * left.depth_step) };
                *sum = [low.mul_add(factor, sum[0]), high.mul_add(factor, sum[1])];
            }
        }
    }
    assert!((ROWS - 1) * out_step + 2 * width <= out.len());
    // By reference: an iterator that owns the sums would move them through memory.
    for (row, pair) in sums.iter().enumerate() {
        for (half, &sum) in pair.iter().enumerate() {
            let at = row * out_step + half * width;
            // SAFETY: the assertion above covers the largest `row` and `half`.
            let slot = unsafe { out.get_unchecked_mut(at..at + width) };
            let sum = if ADD { sum + S::f64s::from_slice(simd, slot) } else { sum };
            sum.store_slice(slot);
        }
    }
    ROWS
}
