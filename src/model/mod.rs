//! The fitted model: everything after the base models' predictions, and perhaps those models too.
//!
//! [`Params::fit`](crate::Params::fit) makes one. Each of its outputs has these parts:
//!
//! | Part | Holds |
//! | --- | --- |
//! | `Predictor` | The settings, the preprocessor, and the vote or local stack |
//! | `Training` | The training rows, their folds, and the out-of-fold predictions |
//! | `Calibrator` | Intervals, sets and novelty |
//! | `Online` | What has been learned row by row |
//! | `Recent` | The rows that have come since the last training |

/// Defines a builder's methods, each of which sets the field of its name.
macro_rules! setters {
    ($wrap:path; $($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $wrap($name);
            self
        }
    )*};
}

mod answers;
pub(crate) mod calibration;
pub(crate) mod explain;
mod fit;
#[cfg(feature = "python")]
mod inspect;
mod learn;
pub(crate) mod names;
pub(crate) mod online;
pub(crate) mod options;
pub(crate) mod output;
pub(crate) mod params;
pub(crate) mod predictor;
pub(crate) mod queries;
pub(crate) mod recent;
mod reference;
mod renewal;
pub(crate) mod replay;
pub(crate) mod report;
mod train;
pub(crate) mod training;
mod used;

use std::sync::Arc;

use self::output::Output;
use self::predictor::{Format, Predictor};
use crate::base::BaseModels;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Result, require, require_size, require_some};
use crate::{Candidate, Coding, Column, Control, Names};

/// A fitted combiner: `Send`, `Sync`, and cheap to clone. A query brings the base models' predictions
/// along. A model that Python saved also holds the base models, which [`Model::query`] runs.
///
/// [`Params::fit`](crate::Params::fit) and [`Model::load`] make one.
#[derive(Clone)]
pub struct Model {
    /// Never empty.
    outputs: Vec<Output>,
    names: Arc<Names>,
    base_models: Option<Arc<BaseModels>>,
}

impl Model {
    /// The tuned alpha and beta of the first output; for a stack, those that count most.
    pub fn candidate(&self) -> Candidate {
        self.predictor().candidate()
    }

    /// The number of classes; `None` in regression.
    pub fn classes(&self) -> Option<usize> {
        self.outputs[0].trained().classes()
    }

    /// The number of outputs: 1, unless a regression has several.
    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// How many input columns a query needs, and how many columns of predictions.
    pub fn widths(&self) -> (usize, usize) {
        let format = self.format();
        (format.input_columns().len(), format.columns * format.outputs)
    }

    /// What each column of inputs is. [`Column::number_of`] turns text and dates into its numbers.
    pub fn columns(&self) -> &[Column] {
        self.format().input_columns()
    }

    /// What each column of predictions holds.
    pub fn coding(&self) -> Coding {
        self.format().coding
    }

    /// The labels of classes, columns and rows.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The same model with other names, which its file then holds.
    pub fn with_names(&self, names: Names) -> Result<Self> {
        let named = Self { names: Arc::new(names), ..self.clone() };
        named.check_names().map(|()| named)
    }

    /// A model from stored parts, which are checked first. `custom` has the formulas that a file
    /// cannot hold.
    pub(crate) fn from_parts(
        outputs: Vec<Output>,
        names: Names,
        custom: &CustomFormulas,
    ) -> Result<Self> {
        let count = outputs.len();
        require_some("the list of outputs", count)?;
        for (number, output) in outputs.iter().enumerate() {
            output.check()?;
            require_size("outputs", count, output.predictor.preprocessor.format.outputs)?;
            require_size("the number of an output", number, output.predictor.preprocessor.output)?;
            require(
                count == 1 || output.trained().classes().is_none(),
                "a classifier's outputs",
                "1",
                count as f64,
            )?;
        }
        let mut model = Self { outputs, names: Arc::new(names), base_models: None };
        model.check_names()?;
        for output in &mut model.outputs {
            output.predictor.attach(custom)?;
            output.restore_online(&Control::serial())?;
        }
        Ok(model)
    }

    /// The parts that a file stores.
    pub(crate) fn parts(&self) -> &[Output] {
        &self.outputs
    }

    /// Whether its predictions call custom formulas.
    pub(crate) fn needs_custom_formulas(&self) -> bool {
        self.predictor().vote().is_some_and(|vote| vote.smoother.custom.predicts())
    }

    fn output(&self, number: usize) -> Result<&Output> {
        require(number < self.outputs(), "output", "below the number of outputs", number as f64)?;
        Ok(&self.outputs[number])
    }

    /// The first output's. All have the same settings, format and kind of combiner.
    fn predictor(&self) -> &Predictor {
        &self.outputs[0].predictor
    }

    fn format(&self) -> &Format {
        &self.predictor().preprocessor.format
    }

    fn check_names(&self) -> Result<()> {
        match self.names.classes.len() {
            0 => Ok(()),
            labels => require_size("class labels", self.classes().unwrap_or(0), labels),
        }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Model")
            .field("rows", &self.rows_seen())
            .field("outputs", &self.outputs())
            .field("classes", &self.classes())
            .field("candidate", &self.candidate())
            .finish_non_exhaustive()
    }
}
