//! Base models, evaluated without the libraries that fitted them.
//!
//! A base model is a list of [`Step`](step::Step)s, each of which turns a matrix into another. Python's
//! `mixcobra._convert` writes them in the form that `docs/storage.md` gives.

mod columns;
mod kernel;
mod neighbours;
mod points;
mod step;
mod trees;

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};
use serde::{Deserialize, Serialize};

use self::step::Steps;
use crate::data::encoder::require_usable;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{copied_matrix, into_matrix};
use crate::runtime::stored;
use crate::{Column, Control};

/// The least and most rows that pass through the steps together. The more they are, the more often
/// a large tree is used while it is in cache.
const BLOCKS: [usize; 2] = [128, 2048];
/// The numbers in a block of a wide table.
const BLOCK_ENTRIES: usize = 1 << 17;

/// One fitted model, from the table's matrix to its columns of predictions.
#[derive(Serialize, Deserialize)]
pub(crate) struct BaseModel {
    #[serde(with = "stored::text")]
    name: String,
    steps: Steps,
}

/// The base models of one combiner.
#[derive(Serialize, Deserialize)]
pub(crate) struct BaseModels {
    /// The table that they all read.
    #[serde(with = "stored::list")]
    pub(crate) columns: Vec<Column>,
    /// `None` for a model that is not used, or that could not be converted.
    #[serde(with = "stored::list")]
    pub(crate) models: Vec<Option<Arc<BaseModel>>>,
}

impl BaseModel {
    /// The number of outputs for so many `inputs`, or an error if the steps do not fit together.
    pub(crate) fn width(&self, inputs: usize) -> Result<usize> {
        require_some("a row of inputs", inputs)?;
        self.steps.width(inputs)
    }

    /// Its outputs for one block of rows, whose width has been checked.
    pub(crate) fn apply(&self, rows: ArrayView2<f64>, control: &Control) -> Result<Array2<f64>> {
        self.steps.apply(copied_matrix(rows)?, control.level).map_err(|error| match error {
            Error::OutOfMemory(_) => error,
            _ => self.refusal(&error.to_string()),
        })
    }

    fn refusal(&self, reason: &str) -> Error {
        Error::BaseModelFailed { name: self.name.clone(), reason: reason.into() }
    }
}

impl BaseModels {
    /// `width` counts the columns of predictions of all models together.
    pub(crate) fn check(&self, width: usize) -> Result<()> {
        let count = self.models.len();
        let divides = count > 0 && width.is_multiple_of(count);
        require(divides, "the base models", "a divisor of the columns", count as f64)?;
        self.columns.iter().try_for_each(Column::check)?;
        self.models.iter().flatten().try_for_each(|model| {
            require_size("a base model's outputs", width / count, model.width(self.columns.len())?)
        })
    }

    /// The `width` columns of predictions. Those of a model that is absent, or for whose position
    /// `wanted` is false, are NaN.
    pub(crate) fn predict(
        &self,
        inputs: ArrayView2<f64>,
        width: usize,
        wanted: impl Fn(usize) -> bool + Sync,
        control: &Control,
    ) -> Result<Array2<f64>> {
        require_usable(&self.columns, inputs)?;
        let (rows, each) = (inputs.nrows(), width / self.models.len());
        let mut all = limits::matrix("the base predictions", rows, width)?;
        let block = (rows / 4).min(BLOCK_ENTRIES / inputs.ncols().max(1));
        let block = block.clamp(BLOCKS[0], BLOCKS[1]).next_multiple_of(BLOCKS[0]);
        control.fill_blocks(rows, block, &mut all, |block, out| {
            out.fill(f64::NAN);
            for (position, model) in self.models.iter().enumerate() {
                let Some(model) = model.as_ref().filter(|_| wanted(position)) else { continue };
                let predicted = model.apply(inputs.slice(s![block.clone(), ..]), control)?;
                if !predicted.iter().all(|value| value.abs() <= MAX_VALUE) {
                    return Err(model.refusal("its prediction is NaN, or beyond 1e100"));
                }
                for (out, row) in out.chunks_exact_mut(width).zip(step::rows(&predicted)) {
                    out[position * each..][..each].copy_from_slice(row);
                }
            }
            Ok(())
        })?;
        Ok(into_matrix(all, rows, width))
    }
}
