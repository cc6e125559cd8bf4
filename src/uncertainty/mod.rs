//! Prediction intervals, prediction sets and novelty.
//!
//! Intervals and sets are conformal. Each held-out row gets a score that says how wrong its
//! prediction was. A new row's score is exchangeable with those, so their ranks bound it.
//!
//! | File | Job |
//! | --- | --- |
//! | `conformal` | The bound on a new score at a level, under weights and groups |
//! | `residuals` | Quantiles and intervals, from the next four |
//! | `features` | What may predict a residual: inputs, disagreement, distance from the data |
//! | `tree`, `forest` | A random forest for the residual's mean and size |
//! | `shape` | From the forest's output to a centre and a scale on each side |
//! | `subgroups` | A larger scale for rare subgroups that the forest misses |
//! | `sets` | Sets of classes |
//! | `novelty` | How far a query lies from the data |
//! | `distance` | The distance from the training rows |
//! | `dependence` | Whether a row breaks the relations between its inputs |
//! | `missing` | Calibration for a query that lacks some inputs or models |
//! | `surrogate` | How the prediction depends on the inputs |
//! | `linear`, `statistics` | Ridge regressions; weighted quantiles and robust scales |
//!
//! A vote under a quantile loss predicts through [`Residuals::estimate`], and one of format 2 refits
//! that model when it is opened. So the numbers that `features`, `distance`, `tree`, `forest`
//! and `shape` compute must not change. `tests/python/test_releases.py` holds them fixed.

mod conformal;
mod dependence;
mod distance;
mod features;
mod forest;
mod linear;
mod missing;
mod novelty;
mod residuals;
mod sets;
mod shape;
mod statistics;
mod subgroups;
mod surrogate;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use conformal::effective_rows;
pub(crate) use dependence::Dependence;
pub(crate) use distance::{compared, inlier_weights};
pub(crate) use missing::{MaskCache, Masking, Pattern, Patterns, Variable};
pub(crate) use novelty::Novelty;
pub(crate) use residuals::Residuals;
pub(crate) use sets::Sets;
pub(crate) use statistics::quantiles;
