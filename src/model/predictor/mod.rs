//! The predictor: all that turns one output's query into a prediction.

mod preprocessor;
mod spaces;
mod vote;

use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

pub(crate) use self::preprocessor::{Format, Inputs, Preprocessor, Query};
pub(crate) use self::spaces::Spaces;
pub(crate) use self::vote::{Vote, VoteSetup};
use crate::data::scaling::FARTHEST;
use crate::formula::criterion::{Criterion, CustomLoss};
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::TryVec;
use crate::runtime::stored;
use crate::stack::Stack;
use crate::{Bounds, Candidate, Control, Features, HalfLife, Loss, Overrides, Targets};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Predictor {
    pub(super) settings: Settings,
    pub(super) preprocessor: Arc<Preprocessor>,
    pub(super) combiner: Combiner,
    limits: Limits,
}

/// What combines the base models' predictions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Combiner {
    Vote(Box<Vote>),
    Stack(Arc<Stack>),
}

/// The settings that outlive the fit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) loss: Loss,
    /// Whether a custom loss replaced `loss`. A file cannot hold the function itself.
    pub(crate) has_custom_loss: bool,
    #[serde(skip)]
    pub(crate) custom_loss: Option<Arc<dyn CustomLoss>>,
    /// The quantile that a vote predicts, in place of its mean.
    pub(crate) quantile: Option<f64>,
    pub(crate) bounds: Bounds,
    #[serde(with = "stored::optional_floats")]
    pub(crate) class_weights: Option<Vec<f64>>,
    pub(crate) half_life: HalfLife,
    pub(crate) delay: usize,
    pub(crate) seed: u32,
}

/// The sizes at which a query's numbers are clipped, so that sums of their squares stay finite.
/// The whole crate relies on them, so a file with other limits is refused.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Limits {
    /// Of a standardised value.
    standardised: f64,
    /// Of a base model's prediction.
    value: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { standardised: FARTHEST, value: MAX_VALUE }
    }
}

impl Predictor {
    pub(crate) fn new(settings: Settings, preprocessor: Preprocessor, combiner: Combiner) -> Self {
        Self { settings, preprocessor: Arc::new(preprocessor), combiner, limits: Limits::default() }
    }

    pub(super) fn vote(&self) -> Option<&Vote> {
        if let Combiner::Vote(vote) = &self.combiner { Some(vote) } else { None }
    }

    pub(super) fn stack(&self) -> Option<&Stack> {
        if let Combiner::Stack(stack) = &self.combiner { Some(stack) } else { None }
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.settings.is_ordered()
    }

    /// Whether new rows correct it between renewals. A correction could take a mean down to 0,
    /// where a deviance has no bound.
    pub(super) fn is_corrected_online(&self) -> bool {
        self.stack().is_some() && !matches!(self.settings.loss, Loss::Tweedie { .. })
    }

    pub(super) fn query<'a>(&self, given: Features<'a>) -> Result<Query<'a>> {
        Query::new(&self.preprocessor, given)
    }

    /// The combiner's prediction, without bounds: one column, or one for each class.
    pub(super) fn predict(
        &self,
        query: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        match &self.combiner {
            Combiner::Vote(vote) => vote.predict(query.encoded(), overrides, control),
            Combiner::Stack(_) if overrides.has_values() => Err(Error::WrongMethod {
                method: "a local stack",
                request: "tuned value to override",
            }),
            Combiner::Stack(stack) => stack.predict(query.standardised()?, control),
        }
    }

    /// The same within the bounds, for rows with standardised inputs, such as the training rows.
    pub(super) fn predict_standardised(
        &self,
        rows: Features,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let query = Query::of_standardised(&self.preprocessor, rows)?;
        let predicted = self.predict(&query, Overrides::default(), control)?;
        Ok(predicted.mapv_into(|value| self.settings.bounds.clamp(value)))
    }

    /// The tuned alpha and beta; for a stack, those of the local fit with the most weight.
    pub(super) fn candidate(&self) -> Candidate {
        match &self.combiner {
            Combiner::Vote(vote) => vote.at,
            Combiner::Stack(stack) => {
                let heaviest = stack.kernels().into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
                heaviest.map_or(Candidate { alpha: 0.0, beta: 0.0 }, |(at, _)| at)
            }
        }
    }

    /// Restores the custom formulas, which are not stored.
    pub(super) fn attach(&mut self, custom: &CustomFormulas) -> Result<()> {
        self.settings.custom_loss = custom.loss.clone();
        let Combiner::Vote(vote) = &mut self.combiner else { return Ok(()) };
        if vote.spaces.custom_output.is_some() && custom.normalizer.is_none() {
            return Err(Error::MissingCustom("normalizer"));
        }
        vote.smoother = vote.smoother.with(vote.smoother.distance, custom.clone())?;
        Ok(())
    }

    /// `rows` counts the training rows and the recent ones.
    pub(super) fn check(&self, rows: usize, classes: Option<usize>) -> Result<()> {
        if self.limits != Limits::default() {
            let reason = "it clips numbers at other limits than this release does";
            return Err(Error::CorruptFile(reason.into()));
        }
        let Settings { loss, quantile, bounds, half_life, .. } = &self.settings;
        loss.check_for(classes.is_some())?;
        if self.vote().is_some() || self.is_ordered() {
            loss.check_of_residuals(classes.is_some())?;
        }
        quantile.iter().try_for_each(|&tau| Loss::Quantile { tau }.check_for(classes.is_some()))?;
        bounds.check()?;
        half_life.check()?;
        let (inputs, columns) = self.preprocessor.widths();
        match &self.combiner {
            Combiner::Vote(vote) => vote.check(rows, classes),
            Combiner::Stack(stack) => stack.check(inputs, columns, classes),
        }
    }
}

impl Settings {
    /// Whether the rows are in time order.
    pub(super) fn is_ordered(&self) -> bool {
        self.half_life != HalfLife::None
    }

    pub(super) fn criterion(&self) -> Result<Criterion<'_>> {
        match &self.custom_loss {
            Some(custom) => Ok(Criterion::Custom(custom.as_ref())),
            None if self.has_custom_loss => Err(Error::MissingCustom("loss")),
            None => Ok(Criterion::BuiltIn(self.loss)),
        }
    }

    /// Each row's sample weight times its class weight.
    pub(super) fn row_weights(
        &self,
        targets: &Targets,
        weights: Option<&[f64]>,
    ) -> Result<Vec<f64>> {
        let (rows, classes) = (targets.len(), targets.outputs());
        let by_class = self.class_weights.as_deref();
        require_size("sample weights", rows, weights.map_or(rows, <[_]>::len))?;
        require_size("class weights", classes, by_class.map_or(classes, <[_]>::len))?;
        let weight = |row| {
            weights.map_or(1.0, |weights| weights[row])
                * by_class.map_or(1.0, |by_class| by_class[targets.class(row)])
        };
        (0..rows).map(weight).try_vec()
    }
}
