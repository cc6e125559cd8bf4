//! What every other module depends on: errors, limits, allocation, threads and vectors.

pub(crate) mod control;
pub(crate) mod error;
pub mod limits;
pub(crate) mod memory;
pub(crate) mod simd;
pub(crate) mod stored;
