//! The rows that a model learns from: their features, targets, weights, folds and scales.

pub(crate) mod blend;
pub(crate) mod columns;
pub(crate) mod copies;
pub(crate) mod encoder;
pub(crate) mod features;
pub(crate) mod folds;
pub(crate) mod outliers;
pub(crate) mod predictions;
pub(crate) mod sample;
pub(crate) mod scaling;
pub(crate) mod targets;
mod times;
pub(crate) mod weights;
