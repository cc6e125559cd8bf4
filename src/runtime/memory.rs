//! Allocation that fails with an error, where Rust's own would abort the process.
//!
//! Whatever grows with the input is allocated here. `tests/memory.rs` holds the crate to that.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Zeroable;
use ndarray::{Array2, ArrayView2};

use crate::runtime::error::{Error, Result};

/// Bytes left free for the small allocations that cannot report failure.
pub(crate) const HEADROOM: usize = 4 << 20;

/// Fails unless `bytes` are free at this moment.
pub(crate) fn require_free(bytes: usize) -> Result<()> {
    let mut block = Vec::<u8>::new();
    let outcome = block.try_reserve_exact(bytes);
    black_box(&block);
    outcome.map_err(|_| Error::OutOfMemory(bytes))
}

/// Turns a failure to allocate `len` values into an error, and checks the headroom now and then.
pub(crate) fn check_allocation<T>(len: usize, succeeded: bool) -> Result<()> {
    const STEP: usize = HEADROOM / 8;
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    let bytes = len.saturating_mul(size_of::<T>());
    if !succeeded {
        return Err(Error::OutOfMemory(bytes));
    }
    if TAKEN.fetch_add(bytes, Relaxed) % STEP + bytes >= STEP {
        require_free(HEADROOM)
    } else {
        Ok(())
    }
}

/// The pages stay untouched, so the threads that fill them share that cost.
pub(crate) fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let zeros = bytemuck::try_zeroed_vec(len);
    check_allocation::<T>(len, zeros.is_ok())?;
    Ok(zeros.unwrap_or_default())
}

pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    std::iter::repeat_n(value, len).try_vec()
}

pub(crate) fn copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    values.iter().copied().try_vec()
}

pub(crate) fn into_matrix(values: Vec<f64>, rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_vec((rows, columns), values).expect("the buffer was sized from this shape")
}

pub(crate) fn zero_matrix(rows: usize, columns: usize) -> Result<Array2<f64>> {
    Ok(into_matrix(zeros(rows.saturating_mul(columns))?, rows, columns))
}

/// A copy in row-major order.
pub(crate) fn copied_matrix(matrix: ArrayView2<f64>) -> Result<Array2<f64>> {
    let mut copy = zero_matrix(matrix.nrows(), matrix.ncols())?;
    copy.assign(&matrix);
    Ok(copy)
}

pub(crate) trait TryVec: Iterator + Sized {
    fn try_vec(self) -> Result<Vec<Self::Item>> {
        let mut list = Vec::new();
        list.refill(self)?;
        Ok(list)
    }
}

impl<I: Iterator> TryVec for I {}

pub(crate) trait Grow<T> {
    /// Makes room for `len` values in all, after which growing to that length cannot fail.
    fn make_room(&mut self, len: usize) -> Result<()>;
    /// The same with some to spare, so that many small additions cost linear time.
    fn make_room_to_grow(&mut self, len: usize) -> Result<()>;
    fn try_push(&mut self, value: T) -> Result<()>;
    /// New values are the default.
    fn try_resize(&mut self, len: usize) -> Result<()>
    where
        T: Default;
    /// Replaces the contents.
    fn refill(&mut self, values: impl Iterator<Item = T>) -> Result<()>;
}

impl<T> Grow<T> for Vec<T> {
    #[inline]
    fn make_room(&mut self, len: usize) -> Result<()> {
        if len <= self.capacity() {
            return Ok(());
        }
        check_allocation::<T>(len, self.try_reserve_exact(len - self.len()).is_ok())
    }

    fn make_room_to_grow(&mut self, len: usize) -> Result<()> {
        if len <= self.capacity() {
            Ok(())
        } else {
            self.make_room(len.max(self.len() + self.len() / 8))
        }
    }

    fn try_push(&mut self, value: T) -> Result<()> {
        if self.len() == self.capacity() {
            self.make_room(2 * self.len() + 1)?;
        }
        self.push(value);
        Ok(())
    }

    #[inline]
    fn try_resize(&mut self, len: usize) -> Result<()>
    where
        T: Default,
    {
        self.make_room(len)?;
        self.resize_with(len, T::default);
        Ok(())
    }

    #[inline]
    fn refill(&mut self, mut values: impl Iterator<Item = T>) -> Result<()> {
        self.clear();
        match values.size_hint().1 {
            Some(most) => self.make_room(most).map(|()| self.extend(values)),
            None => values.try_for_each(|value| self.try_push(value)),
        }
    }
}
