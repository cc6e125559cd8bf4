//! The distances that are a running total over the columns' gaps, with a last step.

use crate::runtime::simd::*;

#[derive(Clone, Copy)]
pub(super) enum Reduction {
    /// `sum |gap|`
    Absolute,
    /// `max |gap|`
    Maximum,
    /// `factor * sum gap^2`
    Squares { factor: f64 },
    /// `sqrt(sum gap^2)`
    RootOfSquares,
    /// `(sum |gap|^p)^(1/p)`, for `p >= 3`
    WholePowers { p: u32 },
    /// The number of gaps that are not 0, over that of all.
    Unequal { columns: f64 },
}

impl Reduction {
    #[inline(always)]
    pub(super) fn add<S: Simd>(self, simd: S, total: Vector<S>, gap: Vector<S>) -> Vector<S> {
        match self {
            Self::Absolute => total + gap.abs(),
            Self::Maximum => total.max(gap.abs()),
            Self::Squares { .. } | Self::RootOfSquares => gap.mul_add(gap, total),
            Self::WholePowers { p } => {
                let mut rest = gap.abs();
                for _ in 3..p {
                    rest *= gap.abs();
                }
                (gap * gap).mul_add(rest, total)
            }
            Self::Unequal { .. } => {
                total + gap.simd_eq(0.0).select(splat(simd, 0.0), splat(simd, 1.0))
            }
        }
    }

    #[inline(always)]
    pub(super) fn finish<S: Simd>(self, simd: S, total: Vector<S>) -> Vector<S> {
        match self {
            Self::Absolute | Self::Maximum => total,
            Self::Squares { factor } => total * factor,
            Self::RootOfSquares => total.sqrt(),
            Self::WholePowers { p } => pow(simd, total, 1.0 / f64::from(p)),
            Self::Unequal { columns } => total / columns,
        }
    }
}
