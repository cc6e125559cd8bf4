#![doc = include_str!("../docs/rust.md")]

mod aggregate;
mod ballot;
mod blend;
mod control;
mod distance;
mod error;
mod file;
mod folds;
mod kernel;
pub mod limits;
#[cfg(feature = "python")]
mod local;
mod loss;
mod memory;
mod model;
mod params;
#[cfg(feature = "python")]
mod python;
mod scaling;
mod search;
mod simd;
mod targets;
mod tuning;
mod voters;

pub use ballot::Candidate;
pub use control::Control;
pub use distance::Distance;
pub use error::{Error, Result};
pub use folds::{Fold, Folds};
pub use kernel::Kernel;
pub use loss::Loss;
pub use model::{Label, Model, Names};
pub use ndarray;
pub use params::{FitOptions, Params};
pub use scaling::{Normalizer, Scaling};
pub use search::Validation;
pub use targets::Targets;
pub use tuning::{Candidates, Strategy, Surface, Tuned};
pub use voters::{Features, Voters};

fn into_matrix(values: Vec<f64>, rows: usize, columns: usize) -> ndarray::Array2<f64> {
    ndarray::Array2::from_shape_vec((rows, columns), values)
        .expect("the buffer was sized from this shape")
}
