//! The `mixcobra._mixcobra` extension. It only converts and calls.

mod base;
mod components;
mod convert;
mod copies;
mod describe;
mod fit;
mod folds;
mod model;
mod panel;
mod params;
mod pickle_v1;
mod plugins;
mod pool;
mod run;
mod stream;
mod table;
mod tune;

use pyo3::prelude::*;

#[pymodule(name = "_mixcobra")]
mod extension {
    #[pymodule_export]
    use super::base::{PyBaseModel, PyBaseModels};
    #[pymodule_export]
    use super::components::{
        aggregate, apply_scaling, column_scaling, distance_matrix, kernel_weights, loss_of_rows,
        loss_of_values,
    };
    #[pymodule_export]
    use super::copies::{gross_errors, group_copies};
    #[pymodule_export]
    use super::folds::{PyFolds, deal_folds};
    #[pymodule_export]
    use super::panel::{PyBlender, load};
    #[pymodule_export]
    use super::pool::{set_thread_limit, thread_count};
    #[pymodule_export]
    use super::stream::{partial_fit, replay};
    #[pymodule_export]
    use super::table::{PyColumn, PyEncoder, parse_numbers, read_cells};
    #[pymodule_export]
    use super::tune::{PyScoreFunction, choose, descend, grid_axis, search_adaptively, step};
    #[pymodule_export]
    use super::{
        fit::fit, model::PyModel, params::PyParams, pickle_v1::model_of_pickle_v1,
        plugins::PyObjective,
    };

    #[pymodule_export]
    const MAX_MATRIX_ENTRIES: usize = crate::runtime::limits::MAX_MATRIX_ENTRIES;
    #[pymodule_export]
    const MAX_PARAMETER: f64 = crate::runtime::limits::MAX_PARAMETER;
    #[pymodule_export]
    const MAX_VALUE: f64 = crate::runtime::limits::MAX_VALUE;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
