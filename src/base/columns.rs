//! The step that picks columns, and turns levels into numbers.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::step::{rows, rows_mut};
use crate::data::encoder::level_of;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::zero_matrix;
use crate::runtime::stored;

/// Their outputs stand side by side.
#[derive(Serialize, Deserialize)]
pub(super) struct Sources(#[serde(with = "stored::list")] Vec<Source>);

#[derive(Serialize, Deserialize)]
struct Source {
    column: usize,
    reading: Reading,
}

#[derive(Serialize, Deserialize)]
enum Reading {
    Value,
    /// So many outputs, of which the one at the value's position is 1.
    Indicators(u32),
    /// The row of `values` for the value's position among `levels`.
    Lookup {
        /// Sorted. A gap is the level -∞.
        #[serde(with = "stored::floats")]
        levels: Vec<f64>,
        /// One more row serves all other values, which are otherwise refused.
        #[serde(with = "stored::matrix")]
        values: Array2<f64>,
    },
}

impl Sources {
    pub(super) fn width(&self, inputs: usize) -> Result<usize> {
        for Source { column, reading } in &self.0 {
            require(*column < inputs, "a picked column", "among the inputs", *column as f64)?;
            if let Reading::Lookup { levels, values } = reading {
                require_some("a level's list of values", values.ncols())?;
                require_size("levels' values", levels.len(), values.nrows().min(levels.len()))?;
            }
        }
        Ok(self.outputs())
    }

    pub(super) fn apply(&self, matrix: &Array2<f64>) -> Result<Array2<f64>> {
        let mut all = zero_matrix(matrix.nrows(), self.outputs())?;
        for (row, mut rest) in rows(matrix).zip(rows_mut(&mut all)) {
            for Source { column, reading } in &self.0 {
                let out;
                (out, rest) = rest.split_at_mut(reading.width());
                reading.write(row[*column], out)?;
            }
        }
        Ok(all)
    }

    fn outputs(&self) -> usize {
        self.0.iter().map(|source| source.reading.width()).fold(0, usize::saturating_add)
    }
}

impl Reading {
    fn width(&self) -> usize {
        match self {
            Self::Value => 1,
            Self::Indicators(count) => *count as usize,
            Self::Lookup { values, .. } => values.ncols(),
        }
    }

    /// `out` is zero beforehand.
    fn write(&self, value: f64, out: &mut [f64]) -> Result<()> {
        match self {
            Self::Value => out[0] = value,
            Self::Indicators(count) if (0.0..f64::from(*count)).contains(&value) => {
                out[value as usize] = 1.0;
            }
            Self::Indicators(_) => {}
            Self::Lookup { levels, values } => {
                let found = levels.binary_search_by(|level| level.total_cmp(&level_of(value)));
                let unseen = || Error::Numerical("it refuses a level that it was not trained on");
                let row = rows(values).nth(found.unwrap_or(levels.len())).ok_or_else(unseen)?;
                out.copy_from_slice(row);
            }
        }
        Ok(())
    }
}
