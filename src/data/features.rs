//! Rows in the two spaces: the inputs, and the base models' predictions.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{copied_matrix, zero_matrix};
use crate::runtime::stored;

/// Rows in both spaces. Without inputs, only the predictions are compared.
#[derive(Clone, Copy, Debug)]
pub struct Features<'a> {
    /// One row of inputs for each observation.
    pub inputs: Option<ArrayView2<'a, f64>>,
    /// The base models' predictions for the same observations.
    pub predictions: ArrayView2<'a, f64>,
}

impl<'a> Features<'a> {
    /// Inputs and predictions, as MixCOBRA compares them.
    pub fn new(inputs: ArrayView2<'a, f64>, predictions: ArrayView2<'a, f64>) -> Self {
        Self { inputs: Some(inputs), predictions }
    }

    /// Predictions alone, as COBRA and GradientCOBRA compare them.
    pub fn predictions(predictions: ArrayView2<'a, f64>) -> Self {
        Self { inputs: None, predictions }
    }

    pub(crate) fn len(&self) -> usize {
        self.predictions.nrows()
    }

    pub(crate) fn input_width(&self) -> usize {
        self.inputs.map_or(0, |inputs| inputs.ncols())
    }

    pub(crate) fn check_rows(&self) -> Result<()> {
        require_size(
            "rows of inputs",
            self.len(),
            self.inputs.map_or(self.len(), |inputs| inputs.nrows()),
        )
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_rows()?;
        self.inputs.map_or(Ok(()), |inputs| require_moderate(inputs, "inputs"))?;
        require_moderate(self.predictions, "predictions")
    }

    pub(crate) fn select(self, rows: &[usize]) -> Result<Table> {
        Ok(Table {
            inputs: self.inputs.map(|inputs| select_rows(inputs, rows)).transpose()?,
            predictions: select_rows(self.predictions, rows)?,
        })
    }

    pub(crate) fn try_to_owned(self) -> Result<Table> {
        Ok(Table {
            inputs: self.inputs.map(copied_matrix).transpose()?,
            predictions: copied_matrix(self.predictions)?,
        })
    }

    pub(crate) fn slice(self, rows: Range<usize>) -> Self {
        Self {
            inputs: self.inputs.map(|inputs| inputs.slice_move(s![rows.clone(), ..])),
            predictions: self.predictions.slice_move(s![rows, ..]),
        }
    }
}

/// The given `rows` of a matrix.
pub(crate) fn select_rows(matrix: ArrayView2<f64>, rows: &[usize]) -> Result<Array2<f64>> {
    let mut some = zero_matrix(rows.len(), matrix.ncols())?;
    some.outer_iter_mut().zip(rows).for_each(|(mut out, &row)| out.assign(&matrix.row(row)));
    Ok(some)
}

/// [`Features`] that own their rows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    #[serde(with = "stored::optional_matrix")]
    pub(crate) inputs: Option<Array2<f64>>,
    #[serde(with = "stored::matrix")]
    pub(crate) predictions: Array2<f64>,
}

impl Table {
    pub(crate) fn view(&self) -> Features<'_> {
        Features {
            inputs: self.inputs.as_ref().map(|inputs| inputs.view()),
            predictions: self.predictions.view(),
        }
    }
}
