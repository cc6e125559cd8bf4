//! The backtests that a blender has learned, by series, cutoff and time.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::Schema;
use super::calendar::Calendar;
use super::table::{Key, LongTable};
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::runtime::stored;

/// An input's old numbers, sorted, each with its new one.
pub(super) type Renumbering = Vec<(f64, f64)>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rows {
    #[serde(with = "stored::packed")]
    pub(super) series: Vec<usize>,
    #[serde(with = "stored::floats")]
    pub(super) cutoffs: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) times: Vec<f64>,
    #[serde(with = "stored::packed")]
    pub(super) steps: Vec<usize>,
    #[serde(with = "stored::floats")]
    pub(super) targets: Vec<f64>,
    #[serde(with = "stored::matrix")]
    pub(super) forecasts: Array2<f64>,
    #[serde(with = "stored::matrix")]
    pub(super) widths: Array2<f64>,
    #[serde(with = "stored::matrix")]
    pub(super) inputs: Array2<f64>,
}

impl Rows {
    /// The rows of `tables` that `keys` name.
    pub(super) fn gather<'a>(
        tables: &[LongTable<'a>],
        keys: &[Key],
        calendar: Calendar,
        schema: &Schema,
    ) -> Result<Self> {
        let matrix = |width, part: fn(&LongTable<'a>) -> Option<ArrayView2<'a, f64>>| {
            let parts: Vec<_> = tables.iter().map(part).collect();
            let mut gathered = zero_matrix(keys.len(), width)?;
            let values = gathered.as_slice_mut().unwrap_or_default();
            for (line, key) in values.chunks_exact_mut(width.max(1)).zip(keys) {
                for (column, value) in line.iter_mut().enumerate() {
                    *value =
                        parts[key.table].as_ref().map_or(f64::NAN, |own| own[[key.row, column]]);
                }
            }
            Ok::<_, crate::Error>(gathered)
        };
        let target = |key: &Key| tables[key.table].targets.map_or(f64::NAN, |y| y[key.row]);
        Ok(Self {
            series: keys.iter().map(|key| key.series).try_vec()?,
            cutoffs: keys.iter().map(|key| key.cutoff).try_vec()?,
            times: keys.iter().map(|key| key.time).try_vec()?,
            steps: calendar.steps(keys)?,
            targets: keys.iter().map(target).try_vec()?,
            forecasts: matrix(schema.models.len(), |table| Some(table.forecasts))?,
            widths: matrix(schema.bands.len(), |table| table.widths)?,
            inputs: matrix(schema.inputs.len(), |table| table.inputs)?,
        })
    }

    pub(super) fn renumber(&mut self, changes: &[Renumbering]) {
        for (column, changes) in self.inputs.columns_mut().into_iter().zip(changes) {
            for value in column {
                if let Ok(at) = changes.binary_search_by(|change| change.0.total_cmp(value)) {
                    *value = changes[at].1;
                }
            }
        }
    }

    pub(super) fn table<'a>(&'a self, ids: &'a [String]) -> LongTable<'a> {
        LongTable {
            cutoffs: Some(&self.cutoffs),
            targets: Some(&self.targets),
            widths: Some(self.widths.view()),
            inputs: Some(self.inputs.view()),
            ..LongTable::new(ids, &self.series, &self.times, self.forecasts.view())
        }
    }

    /// The rows that have a target and at least one forecast.
    pub(super) fn scored(&self) -> Result<Vec<usize>> {
        let is_scored = |&row: &usize| {
            !self.targets[row].is_nan() && self.forecasts.row(row).iter().any(|own| !own.is_nan())
        };
        (0..self.series.len()).filter(is_scored).try_vec()
    }

    pub(super) fn share_window(&self, a: usize, b: usize) -> bool {
        self.series[a] == self.series[b] && self.cutoffs[a] == self.cutoffs[b]
    }

    pub(super) fn check(&self, ids: &[String], schema: &Schema) -> Result<()> {
        self.table(ids).check(schema)?;
        let rows = self.series.len();
        require_size("steps", rows, self.steps.len())?;
        require_size("positive steps", rows, self.steps.iter().filter(|&&step| step > 0).count())?;
        let key = |row: usize| (self.series[row], self.cutoffs[row], self.times[row]);
        require_size(
            "sorted rows",
            rows - 1,
            (1..rows).filter(|&row| key(row - 1) < key(row)).count(),
        )
    }
}
