//! The formulas, each written once: distances, kernels, losses and weighted means.

pub(crate) mod aggregate;
pub(crate) mod criterion;
pub(crate) mod custom;
pub(crate) mod distance;
pub(crate) mod kernel;
pub(crate) mod loss;
