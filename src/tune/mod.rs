//! From scores to a choice of alpha and beta.
//!
//! A `smoother` predicts, an `objective` scores its held-out predictions, and each of `grid`,
//! `descent` and `classical` is one way to search those scores.

pub(crate) mod classical;
mod custom_vote;
pub(crate) mod descent;
pub(crate) mod duplicates;
pub(crate) mod grid;
pub(crate) mod objective;
pub(crate) mod score_function;
pub(crate) mod smoother;
pub(crate) mod strategy;
