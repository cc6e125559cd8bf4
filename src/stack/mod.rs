//! Local stacking.

pub(crate) mod local;
