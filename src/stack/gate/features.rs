//! What the gate sees of a row: its inputs, the models' predictions, and its levels.
//!
//! In regression the predictions give their median, and each model's distance from it, with and
//! without its sign. Among classes they give the largest mean probability, and for each model its
//! own largest probability and its inner product with the mean.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::data::encoder::scramble;
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::data::scaling::standardised;
use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::runtime::stored;
use crate::stack::numbers::{add_scaled, inliers, inner, mean, variance};
use crate::stack::out_of_fold::OutOfFold;

/// A column of numbers has levels if it has at most this many values, and so many rows for each.
const MAX_VALUES: usize = 256;
const ROWS_PER_VALUE: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stack) struct GateFeatures {
    /// The models that are mixed, rising.
    #[serde(with = "stored::list")]
    pub(in crate::stack) models: Vec<usize>,
    /// The inputs that are features.
    #[serde(with = "stored::list")]
    columns: Vec<usize>,
    /// These standardise the features that come from predictions.
    #[serde(with = "stored::floats")]
    centers: Vec<f64>,
    #[serde(with = "stored::floats")]
    spreads: Vec<f64>,
    /// Every feature is clipped at this size, and the first is always that large.
    clip: f64,
    #[serde(with = "stored::list")]
    categories: Vec<Category>,
}

/// A column of the caller's table whose values repeat.
#[derive(Clone, Serialize, Deserialize)]
struct Category {
    /// The inputs that encode it.
    #[serde(with = "stored::list")]
    columns: Vec<usize>,
    /// The [`key`] of each level that two rows share, rising.
    #[serde(with = "stored::packed")]
    keys: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Row {
    /// A constant, the features of the predictions, then the inputs.
    pub(super) values: Vec<f64>,
    /// The numbers of its known levels, counted through all categories.
    pub(super) levels: Vec<usize>,
    scratch: Vec<f64>,
}

/// The features of every row of an [`OutOfFold`] table.
pub(super) struct Rows {
    pub(super) values: Array2<f64>,
    pub(super) levels: Vec<Vec<usize>>,
}

/// A 32-bit hash of these `columns` of a row, each rounded to a multiple of 2^-16.
fn key(row: ArrayView1<f64>, columns: &[usize]) -> usize {
    let rounded = |&column: &usize| ((row[column] * 65536.0).round() as i64).cast_unsigned();
    (columns.iter().map(rounded).fold(0, |hash, value| scramble(hash ^ value)) >> 32) as usize
}

impl Category {
    /// `None` for a column with too many values, or so few that a slope says it all.
    fn fit(inputs: ArrayView2<f64>, rows: &[usize], columns: Vec<usize>) -> Result<Option<Self>> {
        let mut all = rows.iter().map(|&row| key(inputs.row(row), &columns)).try_vec()?;
        all.sort_unstable();
        let runs = all.chunk_by(|a, b| a == b);
        let most = MAX_VALUES.min(rows.len() / ROWS_PER_VALUE);
        let has_levels = columns.len() > 1 || (3..=most).contains(&runs.clone().count());
        let keys = runs.filter(|run| run.len() > 1).map(|run| run[0]).try_vec()?;
        Ok((has_levels && !keys.is_empty()).then_some(Self { columns, keys }))
    }
}

impl GateFeatures {
    /// Also returns the features of the `table`'s rows. No target is used.
    pub(super) fn fit(
        sample: &Sample,
        table: &OutOfFold,
        models: Vec<usize>,
        columns: &[usize],
    ) -> Result<(Self, Rows)> {
        let source = |column: usize| sample.sources.get(column).copied().unwrap_or(column);
        let mut sources: Vec<usize> = columns.iter().map(|&column| source(column)).collect();
        sources.sort_unstable();
        sources.dedup();
        let mut categories = Vec::new();
        if let Some(inputs) = sample.rows.inputs {
            for own in sources {
                let columns = (0..inputs.ncols()).filter(|&column| source(column) == own);
                categories.extend(Category::fit(inputs, &table.rows, columns.collect())?);
            }
        }
        let (centers, spreads, columns) = (Vec::new(), Vec::new(), columns.to_vec());
        let mut features = Self { models, columns, centers, spreads, clip: 4.0, categories };

        let (outputs, mut row) = (table.link.outputs(), Row::default());
        let mut raw = zero_matrix(table.len(), features.of_predictions())?;
        for (index, mut out) in raw.outer_iter_mut().enumerate() {
            features.describe(table.predictions(index), outputs, &mut row);
            out.assign(&ndarray::aview1(&row.values[1..]));
        }
        for values in raw.columns().into_iter().map(inliers) {
            features.centers.push(mean(values.clone()));
            // Models that agree to rounding have nothing to show.
            features.spreads.push((variance(values) + 1e-8).sqrt());
        }
        let mut rows = Rows { values: zero_matrix(table.len(), features.width())?, levels: vec![] };
        for (index, mut out) in rows.values.outer_iter_mut().enumerate() {
            let at = (sample.rows, table.rows[index]);
            features.compute(at, table.predictions(index), outputs, &mut row);
            out.assign(&ndarray::aview1(&row.values));
            rows.levels.push(row.levels.clone());
        }
        Ok((features, rows))
    }

    fn of_predictions(&self) -> usize {
        1 + 2 * self.models.len()
    }

    pub(super) fn width(&self) -> usize {
        1 + self.of_predictions() + self.columns.len()
    }

    pub(super) fn levels(&self) -> usize {
        self.categories.iter().map(|category| category.keys.len()).sum()
    }

    /// Sets the row's values to the constant and the raw features of the `predictions`.
    fn describe(&self, predictions: &[f64], outputs: usize, Row { values, scratch, .. }: &mut Row) {
        let each = self.models.iter().map(|model| &predictions[model * outputs..][..outputs]);
        let (count, largest) = (each.len(), |of: &[f64]| of.iter().copied().fold(0.0, f64::max));
        values.clear();
        scratch.clear();
        if outputs == 1 {
            scratch.extend(each.clone().map(|own| own[0]));
            scratch.sort_unstable_by(f64::total_cmp);
            let median = scratch[(count - 1) / 2].midpoint(scratch[count / 2]);
            values.extend([self.clip, median]);
            values.extend(each.flat_map(|own| [own[0] - median, (own[0] - median).abs()]));
        } else {
            scratch.resize(outputs, 0.0);
            each.clone().for_each(|own| add_scaled(scratch, 1.0 / count as f64, own));
            values.extend([self.clip, largest(scratch)]);
            values.extend(each.flat_map(|own| [largest(own), inner(own, scratch)]));
        }
    }

    pub(super) fn compute(
        &self,
        (rows, row): (Features, usize),
        predictions: &[f64],
        outputs: usize,
        out: &mut Row,
    ) {
        self.describe(predictions, outputs, out);
        let scales = self.centers.iter().zip(&self.spreads);
        for (value, (&center, &spread)) in out.values[1..].iter_mut().zip(scales) {
            *value = standardised(*value, center, spread);
        }
        out.levels.clear();
        if let Some(inputs) = rows.inputs.as_ref().map(|inputs| inputs.row(row)) {
            out.values.extend(self.columns.iter().map(|&column| inputs[column]));
            let mut first = 0;
            for Category { columns, keys } in &self.categories {
                out.levels.extend(keys.binary_search(&key(inputs, columns)).map(|at| first + at));
                first += keys.len();
            }
        }
        out.values.iter_mut().for_each(|value| *value = value.max(-self.clip).min(self.clip));
    }

    pub(super) fn check(&self, inputs: usize, given: usize) -> Result<()> {
        let count = self.models.len();
        require_some("the list of the gate's models", count)?;
        let are_known = self.models.iter().all(|&model| model < given);
        require(are_known, "the gate's models", "among the stack's", count as f64)?;
        let of_categories = self.categories.iter().flat_map(|category| &category.columns);
        let are_known = self.columns.iter().chain(of_categories).all(|&column| column < inputs);
        require(are_known, "the gate's inputs", "among the stack's", inputs as f64)?;
        require_size("centers of the gate", self.of_predictions(), self.centers.len())?;
        require_size("spreads of the gate", self.of_predictions(), self.spreads.len())
    }
}
