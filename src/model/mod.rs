//! The fitted model, which owns everything after the base models' predictions.
//!
//! [`Params::fit`](crate::Params::fit) makes one. It has a `Head` for each output, whose `Reader`
//! turns rows into numbers and whose `Rule`, a vote or a local stack, turns those into answers.

mod answers;
mod calibration;
pub(crate) mod explain;
mod fit;
pub(crate) mod growth;
pub(crate) mod head;
pub(crate) mod learn;
pub(crate) mod names;
mod online;
pub(crate) mod params;
pub(crate) mod reader;
mod refit;
pub(crate) mod replay;
pub(crate) mod report;
pub(crate) mod spaces;
pub(crate) mod vote;
mod warm_start;

use std::sync::Arc;

use serde::Deserialize;

use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::stored;
use crate::{Candidate, Coding, Column, Names};
use head::{Head, Rule};
use reader::Inputs;

/// A fitted combiner: `Send`, `Sync`, and cheap to clone. It holds no base models, so each query
/// brings their predictions along.
///
/// [`Params::fit`](crate::Params::fit) and [`Model::load`] make one.
#[derive(Clone)]
pub struct Model {
    /// One for each output, and never none.
    pub(crate) heads: Vec<Head>,
    pub(crate) names: Arc<Names>,
}

/// A [`Model`] as it is stored. Only [`Model::checked`] may turn it into one.
#[derive(Deserialize)]
pub(crate) struct Contents {
    #[serde(with = "stored::list")]
    pub(crate) heads: Vec<Head>,
    pub(crate) names: Arc<Names>,
}

impl Model {
    /// The tuned alpha and beta of the first output; for a stack, those that count most.
    pub fn candidate(&self) -> Candidate {
        self.heads[0].candidate()
    }

    /// The number of classes; `None` in regression.
    pub fn classes(&self) -> Option<usize> {
        self.heads[0].classes()
    }

    /// The number of outputs: 1, unless a regression has several.
    pub fn outputs(&self) -> usize {
        self.heads.len()
    }

    /// How many input columns a query needs, and how many columns of predictions.
    pub fn widths(&self) -> (usize, usize) {
        let format = &self.heads[0].reader.format;
        (format.input_width(), format.columns * format.outputs)
    }

    /// What each column of inputs is. [`Column::number_of`] turns text and dates into its numbers.
    pub fn columns(&self) -> &[Column] {
        match &self.heads[0].reader.format.inputs {
            Inputs::Encoded(encoder) => encoder.columns(),
            _ => &[],
        }
    }

    /// What each column of predictions holds.
    pub fn coding(&self) -> Coding {
        self.heads[0].reader.format.coding
    }

    /// The labels of classes, columns and rows.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The same model with other names, which its file then holds.
    pub fn with_names(&self, names: Names) -> Result<Self> {
        let named = Self { heads: self.heads.clone(), names: Arc::new(names) };
        named.check_names().map(|()| named)
    }

    pub(crate) fn head(&self, output: usize) -> Result<&Head> {
        require(output < self.heads.len(), "output", "below the number of outputs", output as f64)?;
        Ok(&self.heads[output])
    }

    /// Whether its predictions call the caller's own formulas.
    pub(crate) fn needs_custom_formulas(&self) -> bool {
        matches!(&self.heads[0].rule, Rule::Vote(vote) if vote.smoother.custom.predicts())
    }

    /// Gives a model that was stored without them the caller's own formulas again.
    pub(crate) fn attach(mut self, custom: &CustomFormulas) -> Result<Self> {
        for head in &mut self.heads {
            head.settings.custom_loss = custom.loss.clone();
            if let Rule::Vote(vote) = &mut head.rule {
                if vote.spaces.custom_output.is_some() && custom.normalizer.is_none() {
                    return Err(Error::Unsupported("the model needs its own normalizer".into()));
                }
                vote.smoother = vote.smoother.with(vote.smoother.distance, custom.clone())?;
            }
        }
        Ok(self)
    }

    /// Refuses parts that do not belong together.
    pub(crate) fn checked(Contents { heads, names }: Contents) -> Result<Self> {
        require_some("the list of outputs", heads.len())?;
        for (output, head) in heads.iter().enumerate() {
            head.check()?;
            require_size("outputs", heads.len(), head.reader.format.outputs)?;
            require_size("the number of an output", output, head.reader.output)?;
            require(
                heads.len() == 1 || head.classes().is_none(),
                "a classifier's outputs",
                "1",
                heads.len() as f64,
            )?;
        }
        let model = Self { heads, names };
        model.check_names().map(|()| model)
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
            .field("rows", &self.heads[0].training.targets.len())
            .field("outputs", &self.outputs())
            .field("classes", &self.classes())
            .field("candidate", &self.candidate())
            .finish_non_exhaustive()
    }
}
