//! Recency weights for a vote: `2^(-age / half-life)`, for each half-life that is mixed.

use super::HalfLife;
use super::config::discount;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, filled};
use crate::runtime::simd::{Level, dispatch, dot};

/// A row older than this many half-lives has a billionth of its weight left, and is dropped.
const HALF_LIVES_KEPT: f64 = 30.0;
/// The rows that a model keeps when it finds its own half-life. A vote gains little from more.
const AUTOMATIC_WINDOW: usize = 16_384;
/// It keeps this many however short its memory, to validate on and to tell what is unusual.
const LEAST_WINDOW: usize = 1024;
/// Mixing two neighbours stands in for the half-lives between them. The last vote squares the
/// kernel, since the rows that have come since it was tuned can afford a narrower one.
const AUTOMATIC: [f64; 7] = [f64::INFINITY, 2048.0, 512.0, 128.0, 32.0, 8.0, f64::INFINITY];

impl HalfLife {
    /// How many of the latest rows a model keeps.
    pub(crate) fn window(self) -> usize {
        match self {
            Self::None => usize::MAX,
            Self::Rows(rows) => ((HALF_LIVES_KEPT * rows) as usize).max(LEAST_WINDOW),
            Self::Auto => AUTOMATIC_WINDOW,
        }
    }

    /// The half-lives whose votes are mixed.
    pub(crate) fn candidates(self) -> Vec<f64> {
        match self {
            Self::None => Vec::new(),
            Self::Rows(rows) => vec![rows],
            Self::Auto => AUTOMATIC.into(),
        }
    }
}

/// The weights of the latest rows under one half-life, oldest first.
pub(crate) struct Recency {
    /// The row that the first weight belongs to.
    first: usize,
    weights: Vec<f64>,
    squares_kernel: bool,
}

impl Recency {
    /// For the rows before `end`.
    fn new(half_life: f64, end: usize, squares_kernel: bool) -> Result<Self> {
        let len = end.min((HALF_LIVES_KEPT * half_life) as usize);
        let (mut weights, mut known) = (filled(1.0, len)?, 1);
        // Each pass doubles the weights that are known, with no chain of products to wait for.
        while known < len {
            let (older, newer) = weights.split_at_mut(len - known);
            let factor = discount(half_life / known as f64);
            older
                .iter_mut()
                .rev()
                .zip(newer.iter().rev())
                .for_each(|(old, new)| *old = factor * new);
            known *= 2;
        }
        Ok(Self { first: end - len, weights, squares_kernel })
    }

    pub(crate) fn each(half_life: HalfLife, end: usize) -> Result<Vec<Self>> {
        let each = half_life.candidates().into_iter().enumerate();
        each.map(|(index, rows)| Self::new(rows, end, index == AUTOMATIC.len() - 1)).collect()
    }

    /// Fills `out` with the latest rows' `shares` times their recency, scaled to add up to 1, and
    /// returns the first such row. If none of them has a share, their sample `weights` stand in.
    pub(crate) fn weigh(
        &self,
        level: Level,
        shares: &[f64],
        weights: &[f64],
        out: &mut Vec<f64>,
    ) -> Result<usize> {
        let (recency, len) = (&self.weights[..], self.weights.len());
        // A share is the kernel times the sample weight.
        let square =
            |(&share, &weight): (&f64, &f64)| share / weight.max(f64::MIN_POSITIVE) * share;
        let squared = self
            .squares_kernel
            .then(|| shares.iter().zip(weights).map(square).try_vec())
            .transpose()?;
        for shares in
            [squared.as_deref().unwrap_or(shares), weights].map(|all| &all[self.first..][..len])
        {
            let total = dot(level, shares, recency);
            if total >= f64::MIN_POSITIVE {
                out.try_resize(len)?;
                let (out, factor) = (&mut out[..len], total.recip());
                dispatch!(level, _ => for row in 0..len {
                    out[row] = shares[row] * recency[row] * factor;
                });
                return Ok(self.first);
            }
        }
        // No recent row counts, so the latest one that does is all there is.
        let end = self.first + len;
        let latest = weights[..end].iter().rposition(|&weight| weight > 0.0);
        out.refill(std::iter::once(1.0))?;
        Ok(latest.or(weights.iter().position(|&weight| weight > 0.0)).unwrap_or(0))
    }
}
