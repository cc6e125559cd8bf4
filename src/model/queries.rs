//! From rows of the caller's table to queries, through the stored base models.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};

use super::Model;
use crate::base::BaseModels;
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::{Column, Control, Features, Value};

impl Model {
    /// The columns of the table that the model and its stored base models read.
    pub fn table_columns(&self) -> &[Column] {
        self.base_models.as_ref().map_or(self.columns(), |base| &base.columns)
    }

    /// One row of the table's matrix, from its cells by column name, in any order.
    ///
    /// Each of [`Model::table_columns`] must be named once; [`Value::Missing`] marks a gap. Any
    /// other name is an error.
    pub fn read_row<'a>(
        &self,
        cells: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Array2<f64>> {
        let columns = self.table_columns();
        let mut row = filled(None, columns.len())?;
        for (count, (name, value)) in cells.into_iter().enumerate() {
            let refusal =
                |reason: &str| Error::InvalidColumn { name: name.into(), reason: reason.into() };
            // Cells mostly come in the columns' order, so the search starts there.
            let mut places = (count..columns.len()).chain(0..count.min(columns.len()));
            let place = places.find(|&place| columns[place].name == name);
            let place = place.ok_or_else(|| refusal("was not there at fit"))?;
            if row[place].replace(columns[place].number_of(value)?).is_some() {
                return Err(refusal("is given twice"));
            }
        }
        match row.iter().position(Option::is_none) {
            Some(place) => Err(columns[place].refusal("is missing")),
            None => Ok(into_matrix(row.into_iter().flatten().try_vec()?, 1, columns.len())),
        }
    }

    /// The base predictions for rows of the table's matrix. With those rows they make the
    /// [`Features`] that every answer takes.
    ///
    /// The stored base models are run, except those whose predictions are `given`, by name. It is
    /// an error if a model that [is used](Model::used_models) is neither. The others' columns are NaN.
    pub fn base_predictions(
        &self,
        inputs: ArrayView2<f64>,
        given: &[(&str, ArrayView2<f64>)],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (names, width, rows) = (&self.names.models, self.widths().1, inputs.nrows());
        let is_given = |model: usize| {
            names.get(model).is_some_and(|name| given.iter().any(|(other, _)| name == other))
        };
        let stored = self.base_models.as_ref().map_or(&[][..], |base| &base.models);
        let is_stored = |model: usize| stored.get(model).is_some_and(Option::is_some);
        if let Some(model) = self.used_models().into_iter().find(|&m| !is_stored(m) && !is_given(m))
        {
            let name = names.get(model).cloned().unwrap_or_else(|| format!("model_{model}"));
            return Err(Error::MissingBaseModel(name));
        }
        let mut all = match &self.base_models {
            Some(base) => base.predict(inputs, width, |model| !is_given(model), control)?,
            None => into_matrix(filled(f64::NAN, rows.saturating_mul(width))?, rows, width),
        };
        for (name, predictions) in given {
            let unknown = || Error::UnknownName {
                setting: "a base model's name",
                expected: "one that the fit had",
                name: (*name).into(),
            };
            let model = names.iter().position(|known| known == name).ok_or_else(unknown)?;
            let each = width / names.len();
            require_size("rows of given predictions", rows, predictions.nrows())?;
            require_size("columns of one model's predictions", each, predictions.ncols())?;
            all.slice_mut(s![.., model * each..(model + 1) * each]).assign(predictions);
        }
        Ok(all)
    }

    /// Reads one row by column name, and runs the stored base models on it.
    pub fn query<'a>(
        &self,
        cells: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Query> {
        let inputs = self.read_row(cells)?;
        let predictions = self.base_predictions(inputs.view(), &[], &Control::serial())?;
        Ok(Query { inputs, predictions })
    }

    pub(crate) fn base_models(&self) -> Option<&Arc<BaseModels>> {
        self.base_models.as_ref()
    }

    /// The same model with these base models, which its file then holds.
    pub(crate) fn with_base_models(mut self, base: Arc<BaseModels>) -> Result<Self> {
        base.check(self.widths().1)?;
        require_size("named base models", base.models.len(), self.names.models.len())?;
        if !self.columns().is_empty() && self.columns() != base.columns {
            return Err(Error::CorruptFile("its base models read another table".into()));
        }
        self.base_models = Some(base);
        Ok(self)
    }
}

/// One row of the table with its base predictions, from [`Model::query`].
#[derive(Clone, Debug)]
pub struct Query {
    inputs: Array2<f64>,
    predictions: Array2<f64>,
}

impl Query {
    /// What [`Model::predict`] and every other answer takes.
    pub fn features(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.predictions.view())
    }
}
