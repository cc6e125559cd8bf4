//! Vector building blocks, written once over [`Simd`] and dispatched outside the loops.

mod math;
mod product;

use std::ops::{Deref, DerefMut};

use aligned_vec::{AVec, ConstAlign};
pub(crate) use fearless_simd::{Level, dispatch, prelude::*};
pub(crate) use math::{exp, ln, pow};
pub(crate) use product::{Strided, add_product, granule, product};

/// The widest vector of floats that `S` has.
pub(crate) type Vector<S> = <S as Simd>::f64s;

/// A width that every instruction set covers with an even number of vectors.
pub(crate) const WIDTH: usize = 16;

#[inline(always)]
pub(crate) fn lanes<S: Simd>(_: S) -> usize {
    Vector::<S>::LEN
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f64) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

/// The offsets of the vectors that cover `len` values.
#[inline(always)]
pub(crate) fn offsets<S: Simd>(simd: S, len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(lanes(simd))).map(|index| index * Vector::<S>::LEN)
}

/// Which lanes of the vector at offset `at` lie before `end`.
#[inline(always)]
pub(crate) fn lanes_before<S: Simd>(simd: S, at: usize, end: usize) -> S::mask64s {
    load(simd, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 0).simd_lt(end as f64 - at as f64)
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> Vector<S> {
    Vector::<S>::from_slice(simd, &values[at..at + lanes(simd)])
}

/// Like [`load`], with `fill` in the lanes past the end.
#[inline(always)]
pub(crate) fn load_or<S: Simd>(simd: S, values: &[f64], at: usize, fill: f64) -> Vector<S> {
    match values.get(at..at + lanes(simd)) {
        Some(whole) => Vector::<S>::from_slice(simd, whole),
        None => Vector::<S>::from_fn(
            simd,
            #[inline(always)]
            |lane| values.get(at + lane).copied().unwrap_or(fill),
        ),
    }
}

/// Stores the lanes that fit in `values`.
#[inline(always)]
pub(crate) fn store<S: Simd>(simd: S, vector: Vector<S>, values: &mut [f64], at: usize) {
    match values.get_mut(at..at + lanes(simd)) {
        Some(whole) => vector.store_slice(whole),
        None => {
            let spilled = vector;
            for lane in 0..lanes(simd) {
                if let Some(value) = values.get_mut(at + lane) {
                    *value = spilled[lane];
                }
            }
        }
    }
}

pub(crate) fn dot(level: Level, left: &[f64], right: &[f64]) -> f64 {
    dispatch!(level, simd => {
        let mut sums = [splat(simd, 0.0); 4];
        let step = 4 * lanes(simd);
        for (left, right) in left.chunks_exact(step).zip(right.chunks_exact(step)) {
            for (index, sum) in sums.iter_mut().enumerate() {
                let at = index * lanes(simd);
                *sum = load(simd, left, at).mul_add(load(simd, right, at), *sum);
            }
        }
        let done = left.len() / step * step;
        let tail: f64 = left[done..].iter().zip(&right[done..]).map(|(a, b)| a * b).sum();
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + tail
    })
}

/// The least and greatest of `values`.
pub(crate) fn extent(level: Level, values: &[f64]) -> (f64, f64) {
    let first = values.first().copied().unwrap_or(0.0);
    dispatch!(level, simd => {
        let (mut least, mut greatest) = (splat(simd, first), splat(simd, first));
        for at in offsets(simd, values.len()) {
            let vector = load_or(simd, values, at, first);
            (least, greatest) = (least.min(vector), greatest.max(vector));
        }
        (least.reduce_min(), greatest.reduce_max())
    })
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
    pub(crate) fn take(&mut self, len: usize) -> &mut [f64] {
        if self.0.len() < len {
            self.0.resize(len, 0.0);
        }
        &mut self.0[..len]
    }

    pub(crate) fn zeroed(&mut self, len: usize) -> &mut [f64] {
        let values = self.take(len);
        values.fill(0.0);
        values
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
