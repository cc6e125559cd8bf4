//! Vector building blocks, written once over [`Simd`] and dispatched outside the loops.

mod math;
mod product;

use std::ops::{Deref, DerefMut};

use aligned_vec::{AVec, ConstAlign};
pub(crate) use fearless_simd::{Level, dispatch, prelude::*};
pub(crate) use math::{begin_pow, exp, exp_each, finish_pow, ln, pow};
pub(crate) use product::{Strided, add_product, granule, product, register};

use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, check_allocation};

/// Floats in a [`Vector`].
pub(crate) const LANES: usize = 8;

/// One register with AVX-512. Elsewhere it is several, whose dependency chains then overlap.
pub(crate) type Vector<S> = fearless_simd::f64x8<S>;

/// Two vectors: the width that packed rows and tiles are padded to.
pub(crate) const WIDTH: usize = 16;

/// An array of vectors, one for each index. A closure might not inherit the instruction set.
macro_rules! each {
    ($simd:expr, |$index:ident| $vector:expr; $len:expr) => {{
        let mut vectors = [$crate::runtime::simd::splat($simd, 0.0); $len];
        for ($index, slot) in vectors.iter_mut().enumerate() {
            *slot = $vector;
        }
        vectors
    }};
}
pub(crate) use each;

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f64) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

/// The offsets of the vectors that cover `len` values.
#[inline(always)]
pub(crate) fn offsets(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(LANES)).map(|index| index * LANES)
}

/// Which lanes of the vector at offset `at` lie before `end`.
#[inline(always)]
pub(crate) fn lanes_before<S: Simd>(simd: S, at: usize, end: usize) -> fearless_simd::mask64x8<S> {
    load(simd, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 0).simd_lt(end as f64 - at as f64)
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> Vector<S> {
    Vector::<S>::from_slice(simd, &values[at..at + LANES])
}

/// Like [`load`], with `fill` in the lanes past the end.
#[inline(always)]
pub(crate) fn load_or<S: Simd>(simd: S, values: &[f64], at: usize, fill: f64) -> Vector<S> {
    // Both cases end in one load. Merging two vectors, the compiler would fill each lane by lane.
    let mut padded;
    let lanes = match values.get(at..at + LANES) {
        Some(whole) => whole,
        None => {
            std::hint::cold_path();
            padded = [fill; LANES];
            for (lane, value) in padded.iter_mut().zip(values.get(at..).unwrap_or_default()) {
                *lane = *value;
            }
            &padded
        }
    };
    Vector::<S>::from_slice(simd, lanes)
}

/// Stores the lanes that fit in `values`.
#[inline(always)]
pub(crate) fn store<S: Simd>(vector: Vector<S>, values: &mut [f64], at: usize) {
    match values.get_mut(at..at + LANES) {
        Some(whole) => vector.store_slice(whole),
        None => {
            // Indexing a copy lets the usual branch keep the vector in its register.
            let copy = vector;
            for lane in 0..LANES {
                if let Some(value) = values.get_mut(at + lane) {
                    *value = copy[lane];
                }
            }
        }
    }
}

pub(crate) fn dot(level: Level, left: &[f64], right: &[f64]) -> f64 {
    dispatch!(level, simd => {
        let mut sums = [splat(simd, 0.0); 2];
        let step = 2 * LANES;
        for (left, right) in left.chunks_exact(step).zip(right.chunks_exact(step)) {
            for (index, sum) in sums.iter_mut().enumerate() {
                let at = index * LANES;
                *sum = load(simd, left, at).mul_add(load(simd, right, at), *sum);
            }
        }
        let done = left.len() / step * step;
        let tail: f64 = left[done..].iter().zip(&right[done..]).map(|(a, b)| a * b).sum();
        (sums[0] + sums[1]).reduce_sum() + tail
    })
}

/// The least and greatest of `values`.
pub(crate) fn extent(level: Level, values: &[f64]) -> (f64, f64) {
    let first = values.first().copied().unwrap_or(0.0);
    dispatch!(level, simd => {
        let (mut least, mut greatest) = (splat(simd, first), splat(simd, first));
        for at in offsets(values.len()) {
            let vector = load_or(simd, values, at, first);
            (least, greatest) = (least.min(vector), greatest.max(vector));
        }
        (least.reduce_min(), greatest.reduce_max())
    })
}

/// Copies to `to` the `count` values of `from` whose bit is set in `masks`, a byte for each vector.
#[inline(always)]
pub(crate) fn keep<S: Simd>(
    simd: S,
    masks: &[u8],
    count: usize,
    from: &[f64],
    to: &mut Vec<f64>,
) -> Result<()> {
    to.try_resize(count + LANES)?;
    let (mut filled, out) = (0, &mut to[..]);
    let (whole, rest) = from.as_chunks::<LANES>();
    for (values, &mask) in whole.iter().zip(masks) {
        let kept = load(simd, values, 0)
            .compress(fearless_simd::mask64x8::from_bitmask(simd, mask.into()));
        kept.store_slice(&mut out[filled..filled + LANES]);
        filled += mask.count_ones() as usize;
    }
    for (lane, &value) in rest.iter().enumerate() {
        out[filled] = value;
        filled += usize::from(masks[whole.len()] >> lane & 1);
    }
    to.truncate(filled);
    Ok(())
}

/// Four vectors, rearranged so that the four values of each lane lie side by side.
#[inline(always)]
pub(crate) fn store_by_lanes<S: Simd>([a, b, c, d]: [Vector<S>; 4], out: &mut [f64; 4 * LANES]) {
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (low, high) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    for (slot, vector) in
        out.as_chunks_mut::<LANES>().0.iter_mut().zip(&[low.0, low.1, high.0, high.1])
    {
        vector.store_slice(slot);
    }
}

/// Scratch floats that start on a cache line.
pub(crate) struct Buffer(AVec<f64, ConstAlign<64>>);

impl Default for Buffer {
    fn default() -> Self {
        Self(AVec::new(64))
    }
}

impl Buffer {
    /// The first `len` floats. They keep what they held, and new ones are zero.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&mut [f64]> {
        if self.0.len() < len {
            self.grow(len)?;
        }
        Ok(&mut self.0[..len])
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<()> {
        if self.0.capacity() < len {
            check_allocation::<f64>(len, self.0.try_reserve(len - self.0.len()).is_ok())?;
        }
        self.0.resize(len, 0.0);
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.0
    }
}
