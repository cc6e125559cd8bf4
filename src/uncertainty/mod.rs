//! How far to trust an answer: intervals, quantiles, prediction sets, and how unusual a query is.
//!
//! Intervals and sets are conformal. Each held-out row gets a *score* that says how wrong its
//! prediction was. A new row's score is exchangeable with those, so their ranks bound it.
//!
//! | File | Job |
//! | --- | --- |
//! | `ranking` | From scores to the bound at a level, under weights and groups |
//! | `novelty` | How far a query lies from the rows that were seen |
//! | `cues` | What may tell a residual: the inputs, the models' disagreement, that distance |
//! | `grow`, `forest` | Trees that learn a residual's centre and size from the cues |
//! | `shape` | How far those trees are believed, and how lopsided a residual is |
//! | `residuals` | Quantiles and intervals, from all of the above |
//! | `sets` | Sets of classes |

mod cues;
mod forest;
mod grow;
mod novelty;
mod ranking;
mod residuals;
mod sets;
mod shape;
#[cfg(test)]
mod tests;

pub(crate) use novelty::Novelty;
pub(crate) use residuals::Residuals;
pub(crate) use sets::Sets;
