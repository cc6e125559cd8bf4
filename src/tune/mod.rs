//! From scores to a choice.

pub(crate) mod grid;
