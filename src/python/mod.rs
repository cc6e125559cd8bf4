//! The `mixcobra._mixcobra` extension. It only converts and calls.

mod components;
mod convert;
mod local;
mod model;
mod pool;
mod run;
mod search;
mod table;
mod voters;

use pyo3::prelude::*;

#[pymodule(name = "_mixcobra")]
mod extension {
    #[pymodule_export]
    use super::components::{
        aggregate, apply_scaling, check_components, column_scaling, distance_matrix, input_scaling,
        kernel_weights, loss_of_rows, loss_of_values, mix, prediction_scaling,
    };
    #[pymodule_export]
    use super::local::{local_held_out, local_predict};
    #[pymodule_export]
    use super::model::PyModel;
    #[pymodule_export]
    use super::pool::{set_thread_limit, thread_count};
    #[pymodule_export]
    use super::search::{
        PyFolds, PyValidation, choose, deal_folds, grid_axes, search_adaptively, search_grid,
    };
    #[pymodule_export]
    use super::table::{PyColumn, PyEncoder, parse_numbers, screen};
    #[pymodule_export]
    use super::voters::PyVoters;

    #[pymodule_export]
    const MAX_MATRIX_ENTRIES: usize = crate::runtime::limits::MAX_MATRIX_ENTRIES;
    #[pymodule_export]
    const MAX_PARAMETER: f64 = crate::runtime::limits::MAX_PARAMETER;
    #[pymodule_export]
    const MAX_VALUE: f64 = crate::runtime::limits::MAX_VALUE;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
