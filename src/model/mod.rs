//! The fitted aggregation.

pub(crate) mod params;

use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use crate::data::features::Table;
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::{Candidate, Control, Distance, Features, Kernel, Scaling, Voters};

/// Queries normalised at a time, so that predicting needs little more memory than its result.
const BATCH: usize = 1 << 16;

/// The name of a class in a model that was trained in Python.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Label {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Integer(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(String),
}

/// What a model remembers of the data that it was trained on in Python; empty otherwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// The label of each class.
    pub classes: Vec<Label>,
    /// The name of each input column.
    pub inputs: Vec<String>,
    /// The name of each base model.
    pub models: Vec<String>,
    /// Whether each prediction is an index into `classes`, as in `CombinedClassifier`.
    pub predictions_are_classes: bool,
}

/// The way from raw rows to the spaces that are compared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spaces {
    pub(crate) inputs: Option<Scaling>,
    pub(crate) predictions: Scaling,
    /// Whether both are compared as one space.
    pub(crate) joined: bool,
}

impl Spaces {
    pub(crate) fn normalise(&self, rows: Features) -> Result<Table> {
        rows.check_rows()?;
        let predictions = self.predictions.apply(rows.predictions)?;
        let inputs = match (&self.inputs, rows.inputs) {
            (Some(scaling), Some(inputs)) => scaling.apply(inputs)?,
            (Some(_), None) => {
                return Err(Error::Unsupported(
                    "this model also compares inputs, and got none".into(),
                ));
            }
            (None, _) => return Ok(Table { inputs: None, predictions }),
        };
        if !self.joined {
            return Ok(Table { inputs: Some(inputs), predictions });
        }
        let mut joined = zero_matrix(rows.len(), inputs.ncols() + predictions.ncols())?;
        joined.slice_mut(s![.., ..inputs.ncols()]).assign(&inputs);
        joined.slice_mut(s![.., inputs.ncols()..]).assign(&predictions);
        Ok(Table { inputs: None, predictions: joined })
    }
}

/// A fitted aggregation: immutable, `Send` and `Sync`. It holds no base models, so each query
/// brings their predictions along.
///
/// [`Params::fit`](crate::Params::fit) and [`Model::load`] make one.
pub struct Model {
    pub(crate) spaces: Spaces,
    pub(crate) voters: Voters,
    pub(crate) distance: Distance,
    pub(crate) kernel: Kernel,
    pub(crate) candidate: Candidate,
    pub(crate) names: Names,
}

impl Model {
    /// The weighted mean for each query; for a classifier, the index of the most probable class.
    pub fn predict(&self, queries: Features) -> Result<Vec<f64>> {
        let outputs = self.evaluate(queries, &Control::new())?;
        match self.classes() {
            None => Ok(outputs.into_raw_vec_and_offset().0),
            Some(_) => outputs
                .outer_iter()
                .map(|shares| crate::formula::aggregate::leader(shares) as f64)
                .try_vec(),
        }
    }

    /// The probability of each class, queries by classes.
    pub fn predict_proba(&self, queries: Features) -> Result<Array2<f64>> {
        if self.classes().is_none() {
            return Err(Error::Unsupported("a regression model has no class probabilities".into()));
        }
        self.evaluate(queries, &Control::new())
    }

    /// One column of weighted means, or the class probabilities, under a [`Control`].
    pub fn evaluate(&self, queries: Features, control: &Control) -> Result<Array2<f64>> {
        queries.check_rows()?;
        let (rows, width) = (queries.len(), self.voters.targets.outputs());
        let mut out = crate::runtime::memory::into_matrix(
            crate::runtime::limits::matrix("the result", rows, width)?,
            rows,
            width,
        );
        for start in (0..rows).step_by(BATCH) {
            let batch = start..(start + BATCH).min(rows);
            let table = self.spaces.normalise(queries.slice(batch.clone()))?;
            out.slice_mut(s![batch, ..]).assign(&self.voters.predict(
                table.view(),
                self.kernel,
                self.candidate,
                control,
            )?);
        }
        Ok(out)
    }

    /// The tuned alpha and beta.
    pub fn candidate(&self) -> Candidate {
        self.candidate
    }

    /// The number of classes; `None` in regression.
    pub fn classes(&self) -> Option<usize> {
        self.voters.targets.are_classes().then(|| self.voters.targets.outputs())
    }

    /// How many input columns a query needs, and how many columns of predictions.
    pub fn widths(&self) -> (usize, usize) {
        (
            self.spaces.inputs.as_ref().map_or(0, |scaling| scaling.center.len()),
            self.spaces.predictions.center.len(),
        )
    }

    /// The class labels and column names.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Refuses parts that do not belong together.
    pub(crate) fn checked(self) -> Result<Self> {
        self.kernel.check()?;
        self.candidate.check()?;
        let (inputs, predictions) = self.widths();
        self.spaces.inputs.iter().try_for_each(|scaling| scaling.check(inputs))?;
        self.spaces.predictions.check(predictions)?;
        let stored = self.voters.table.view();
        let apart = if self.spaces.joined { 0 } else { inputs };
        require_size("columns of inputs", apart, stored.input_width())?;
        require_size(
            "columns of predictions",
            inputs + predictions - apart,
            stored.predictions.ncols(),
        )?;
        if !self.names.classes.is_empty() {
            require_size("class labels", self.classes().unwrap_or(0), self.names.classes.len())?;
        }
        Ok(self)
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Model")
            .field("voters", &self.voters.len())
            .field("distance", &self.distance)
            .field("kernel", &self.kernel)
            .field("candidate", &self.candidate)
            .finish_non_exhaustive()
    }
}
