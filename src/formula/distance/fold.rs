//! The distances that take in one column's gap at a time.

use crate::runtime::simd::*;

/// A running total of gaps, and the last step that makes it a distance.
pub(super) trait Fold: Copy {
    fn add<S: Simd>(self, simd: S, total: Vector<S>, gap: Vector<S>) -> Vector<S>;

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, total: Vector<S>) -> Vector<S> {
        total
    }
}

/// The summed squares times a factor.
#[derive(Clone, Copy)]
pub(super) struct Squares(pub(super) f64);

impl Fold for Squares {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        gap.mul_add(gap, total)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, total: Vector<S>) -> Vector<S> {
        total * self.0
    }
}

#[derive(Clone, Copy)]
pub(super) struct RootOfSquares;

impl Fold for RootOfSquares {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        Squares(1.0).add(simd, total, gap)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, total: Vector<S>) -> Vector<S> {
        total.sqrt()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Gaps;

impl Fold for Gaps {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        total + gap.abs()
    }
}

#[derive(Clone, Copy)]
pub(super) struct LargestGap;

impl Fold for LargestGap {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        total.max(gap.abs())
    }
}

/// Minkowski's distance for a whole power of 3 or more.
#[derive(Clone, Copy)]
pub(super) struct WholePowers(pub(super) u32);

impl Fold for WholePowers {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        let mut rest = gap.abs();
        for _ in 3..self.0 {
            rest *= gap.abs();
        }
        (gap * gap).mul_add(rest, total)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, total: Vector<S>) -> Vector<S> {
        pow(simd, total, 1.0 / f64::from(self.0))
    }
}

/// The count of unequal columns over the number of columns.
#[derive(Clone, Copy)]
pub(super) struct Unequal(pub(super) f64);

impl Fold for Unequal {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        total + gap.simd_eq(0.0).select(splat(simd, 0.0), splat(simd, 1.0))
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, total: Vector<S>) -> Vector<S> {
        total / self.0
    }
}
