#![doc = include_str!("../docs/rust.md")]

mod data;
mod file;
mod formula;
mod model;
#[cfg(feature = "python")]
mod python;
mod runtime;
mod search;
mod stack;
mod stream;
mod tune;
mod uncertainty;
mod voters;

pub use data::columns::{Column, Kind, Levels, Value};
pub use data::encoder::Encoder;
pub use data::features::Features;
pub use data::folds::{Fold, Folds};
pub use data::scaling::{Normalizer, Scaling};
pub use data::screen::{Screened, screen};
pub use data::targets::Targets;
pub use formula::criterion::OwnLoss;
pub use formula::distance::Distance;
pub use formula::kernel::Kernel;
pub use formula::loss::Loss;
pub use model::params::{FitOptions, Params};
pub use model::{Label, Model, Names};
pub use ndarray;
pub use runtime::control::Control;
pub use runtime::error::{Error, Result};
pub use runtime::limits;
pub use search::Validation;
pub use tune::grid::{Candidates, Strategy, Surface, Tuned};
pub use voters::Voters;
pub use voters::ballot::Candidate;
