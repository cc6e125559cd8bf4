#![doc = include_str!("../docs/rust.md")]

mod base;
mod data;
mod file;
mod formula;
mod model;
pub mod panel;
#[cfg(feature = "python")]
mod python;
mod runtime;
mod search;
mod solve;
mod stack;
mod stream;
mod tune;
mod uncertainty;
mod voters;

use model::params::Bounds;
use stream::HalfLife;

pub use data::columns::{Column, Kind, Levels, Value};
pub use data::copies::group_copies;
pub use data::encoder::Encoder;
pub use data::features::Features;
pub use data::folds::{Fold, Folds};
pub use data::predictions::Coding;
pub use data::scaling::{Normalizer, Scaling};
pub use data::targets::Targets;
pub use formula::distance::Distance;
pub use formula::kernel::Kernel;
pub use formula::loss::Loss;
pub use model::Model;
pub use model::explain::Explanation;
pub use model::names::{Label, Names};
pub use model::options::{FitOptions, LearnOptions, Overrides};
pub use model::params::{CobraParams, LabelVoteParams, Params, StackParams, TimeOrder, VoteParams};
pub use model::queries::Query;
pub use model::replay::Replay;
pub use model::report::{Errors, StackSummary};
pub use ndarray;
pub use panel::ForecastBlender;
pub use runtime::control::Control;
pub use runtime::error::{Error, Result};
pub use runtime::limits;
pub use search::Validation;
pub use tune::descent::{Descent, Speed, StepRule};
pub use tune::grid::{Candidates, Surface, Tuned, Visit};
pub use tune::strategy::Strategy;
pub use voters::Voters;
pub use voters::neighbours::Candidate;

/// The traits through which custom formulas, an optimizer and a cluster take part in a fit.
pub mod plugins {
    pub use crate::formula::criterion::CustomLoss;
    pub use crate::formula::custom::{
        CustomAggregator, CustomDistance, CustomFormulas, CustomKernel, CustomNormalizer, TableId,
    };
    pub use crate::model::options::Plugins;
    pub use crate::tune::objective::{Cluster, Objective, Workers};
    pub use crate::tune::score_function::{CustomOptimizer, ScoreFunction, SearchPath};
}
