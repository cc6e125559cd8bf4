//! All that a model knows about one output: how to read rows, its rule, and its training rows.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

use super::calibration::Incomplete;
use super::growth::Growth;
use super::params::Bounds;
use super::reader::Reader;
use super::vote::{Overrides, Vote};
use crate::data::features::Table;
use crate::data::sample::{HeldOut, Sample};
use crate::data::weights::relative_weights;
use crate::formula::criterion::{Criterion, CustomLoss};
use crate::runtime::error::{Error, Result, require, require_finite, require_size};
use crate::runtime::memory::TryVec;
use crate::runtime::stored::{self, Lazy};
use crate::stack::Stack;
use crate::tune::objective::{Objective, ScoredRows};
use crate::uncertainty::{Novelty, Residuals, Sets};
use crate::{Control, Features, Folds, HalfLife, Loss, Targets, Voters};

/// Held-out errors and intervals rest on at most this many rows, which fix a coverage to about
/// half a point.
pub(crate) const HELD_OUT_ROWS: usize = 5000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) settings: Settings,
    pub(crate) reader: Reader,
    pub(crate) rule: Rule,
    pub(crate) training: Arc<Training>,
    pub(crate) folds: Arc<Folds>,
    pub(crate) derived: Arc<Derived>,
    pub(crate) growth: Growth,
}

/// Rows as the caller gave them, and as a head reads them.
pub(crate) struct Query<'a> {
    pub(crate) given: Features<'a>,
    pub(crate) read: Table,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Rule {
    Vote(Box<Vote>),
    Stack(Arc<Stack>),
}

/// The settings that outlive the fit.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) loss: Loss,
    /// Whether the caller's own loss stood in for that one.
    pub(crate) has_custom_loss: bool,
    #[serde(skip)]
    pub(crate) custom_loss: Option<Arc<dyn CustomLoss>>,
    /// The quantile that a vote answers with, in place of its mean.
    pub(crate) quantile: Option<f64>,
    pub(crate) bounds: Bounds,
    #[serde(with = "stored::optional_floats")]
    pub(crate) class_weights: Option<Vec<f64>>,
    pub(crate) half_life: HalfLife,
    pub(crate) delay: usize,
    pub(crate) seed: u32,
}

/// The rows that the model had learned from at its fit or its last renewal, with standardised inputs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Training {
    pub(crate) rows: Table,
    pub(crate) targets: Targets,
    /// In the caller's scale, times the class weights.
    #[serde(with = "stored::floats")]
    pub(crate) weights: Vec<f64>,
    #[serde(with = "stored::optional_indices")]
    pub(crate) groups: Option<Vec<usize>>,
}

/// What most fits never need, and so compute on first use. A model file holds it ready.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Derived {
    pub(crate) trial: Lazy<Trial>,
    pub(crate) residuals: Lazy<Residuals>,
    pub(crate) sets: Lazy<Sets>,
    pub(crate) novelty: Lazy<Novelty>,
    #[serde(skip)]
    pub(crate) incomplete: Arc<Incomplete>,
    /// The training rows in a stack's metric.
    #[serde(skip)]
    pub(crate) neighbours: Lazy<Arc<Voters>>,
}

/// The rule's predictions for rows that it did not learn from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) scored: ScoredRows,
    #[serde(with = "stored::matrix")]
    pub(crate) predicted: Array2<f64>,
}

impl Settings {
    pub(crate) fn criterion(&self) -> Result<Criterion<'_>> {
        match &self.custom_loss {
            Some(custom) => Ok(Criterion::Custom(custom.as_ref())),
            None if self.has_custom_loss => Err(Error::Unsupported(
                "this needs the loss that the model was fitted with, which a model file cannot hold: use the estimator".into(),
            )),
            None => Ok(Criterion::BuiltIn(self.loss)),
        }
    }

    /// Checked sample weights, times the class weights.
    pub(crate) fn weigh(&self, targets: &Targets, weights: Option<&[f64]>) -> Result<Vec<f64>> {
        weights
            .iter()
            .try_for_each(|weights| require_size("sample weights", targets.len(), weights.len()))?;
        let by_class = self.class_weights.as_deref();
        by_class.iter().try_for_each(|by_class| {
            require_size("class weights", targets.outputs(), by_class.len())
        })?;
        (0..targets.len())
            .map(|row| {
                weights.map_or(1.0, |weights| weights[row])
                    * by_class.map_or(1.0, |by_class| by_class[targets.class(row)])
            })
            .try_vec()
    }
}

impl Training {
    pub(crate) fn sample<'a>(&'a self, reader: &'a Reader, settings: &Settings) -> Sample<'a> {
        Sample {
            rows: self.rows.view(),
            sources: &reader.sources,
            targets: &self.targets,
            weights: &self.weights,
            groups: self.groups.as_deref(),
            seed: settings.seed,
        }
    }
}

impl Trial {
    /// A stack's held-out rows count as one fold.
    pub(crate) fn of_stack(
        HeldOut { rows, mut predicted }: HeldOut,
        weights: &[f64],
        bounds: Bounds,
    ) -> Result<Self> {
        let weights =
            relative_weights(Some(&rows.iter().map(|&row| weights[row]).try_vec()?), rows.len())?;
        let total: f64 = weights.iter().sum();
        let shares = weights.iter().map(|weight| weight / total).try_vec()?;
        predicted.mapv_inplace(|value| bounds.clamp(value));
        Ok(Self {
            scored: ScoredRows { folds: crate::runtime::memory::zeros(rows.len())?, rows, shares },
            predicted,
        })
    }
}

impl Head {
    pub(crate) fn sample(&self) -> Sample<'_> {
        self.training.sample(&self.reader, &self.settings)
    }

    pub(crate) fn classes(&self) -> Option<usize> {
        self.training.targets.classes()
    }

    pub(crate) fn read<'a>(&self, given: Features<'a>) -> Result<Query<'a>> {
        Ok(Query { given, read: self.reader.read(given)? })
    }

    /// The answer before any quantile or bound: one column, or one for each class.
    pub(crate) fn center(
        &self,
        query: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let Some(stream) = &self.growth.stream else {
            return self.rule_predicts(query, overrides, control);
        };
        let (forecaster, width) = (&stream.forecaster(1, control), stream.config().outputs());
        self.forecasts(forecaster, query, overrides, width, control, |_, forecast, out| {
            out.copy_from_slice(forecast.values());
        })
    }

    /// The same, without the stream.
    pub(super) fn rule_predicts(
        &self,
        Query { read, .. }: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        match &self.rule {
            Rule::Vote(vote) => vote.predict(read.view(), overrides, control),
            Rule::Stack(stack)
                if Overrides { decide: false, ..overrides } == Overrides::default() =>
            {
                stack.predict(self.reader.standardise(read)?.view(), control)
            }
            Rule::Stack(_) => {
                Err(Error::Unsupported("a local stack has no tuned value to override".into()))
            }
        }
    }

    /// The prediction that the loss calls for, within the bounds.
    pub(crate) fn predict(
        &self,
        query: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if let Some(stream) = &self.growth.stream {
            let (forecaster, width) = (&stream.forecaster(1, control), stream.config().outputs());
            return self.forecasts(
                forecaster,
                query,
                overrides,
                width,
                control,
                |row, forecast, out| {
                    self.issue(forecaster, &row, forecast, out);
                },
            );
        }
        let mut out = self.rule_predicts(query, overrides, control)?;
        if let Some(level) = self.settings.quantile {
            self.move_to_quantile(query, level, &mut out, control)?;
        }
        if self.settings.bounds != Bounds::default() {
            out.mapv_inplace(|value| self.settings.bounds.clamp(value));
        }
        Ok(out)
    }

    pub(crate) fn objective(&self) -> Result<Objective> {
        let Rule::Vote(vote) = &self.rule else {
            return Err(Error::Unsupported(
                "a local stack has no score at one alpha and beta".into(),
            ));
        };
        // The folds know nothing of the voters that came since the last renewal.
        let weights = &self.training.weights;
        let smoother = if self.has_fresh_rows() {
            vote.smoother.subset(0..weights.len(), weights)?
        } else {
            vote.smoother.clone()
        };
        Objective::new(smoother, self.folds.clone(), self.settings.loss)
    }

    /// A stack brings its trial from the fit.
    pub(crate) fn trial(&self, control: &Control) -> Result<&Trial> {
        self.derived.trial.get_or(|| {
            let (objective, sample) = (self.objective()?, Some(HELD_OUT_ROWS));
            let at = self.candidate();
            let predicted =
                objective.held_out(&[at.alpha], &[at.beta], sample, control)?.remove_axis(Axis(1));
            Ok(Trial { scored: objective.scored(sample)?, predicted })
        })
    }

    /// For a stack, the kernel that counts most.
    pub(crate) fn candidate(&self) -> crate::Candidate {
        match &self.rule {
            Rule::Vote(vote) => vote.at,
            Rule::Stack(stack) => {
                let heaviest = stack.kernels().into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
                heaviest.map_or(crate::Candidate { alpha: 0.0, beta: 0.0 }, |(at, _)| at)
            }
        }
    }

    /// Refuses parts that do not belong together, so that no answer can panic.
    pub(crate) fn check(&self) -> Result<()> {
        let Training { rows, targets, weights, groups } = &*self.training;
        let (count, classes) = (targets.len(), self.classes());
        self.reader.check()?;
        targets.check()?;
        rows.view().check()?;
        relative_weights(Some(weights), count)?;
        self.folds.check(count)?;
        let (inputs, columns) = self.reader.widths();
        require_size("rows", count, rows.view().len())?;
        require_size("groups", count, groups.as_ref().map_or(count, Vec::len))?;
        require_size(
            "tables of inputs",
            usize::from(inputs > 0),
            usize::from(rows.inputs.is_some()),
        )?;
        require_size("columns of inputs", inputs, rows.view().input_width())?;
        require_size("columns of predictions", columns, rows.predictions.ncols())?;

        let Settings { loss, quantile, bounds, .. } = &self.settings;
        loss.check_for(classes.is_some())?;
        bounds.check()?;
        quantile.iter().try_for_each(|&tau| Loss::Quantile { tau }.check_for(classes.is_some()))?;
        self.check_growth()?;
        match &self.rule {
            Rule::Vote(vote) => vote.check(self.len(), classes)?,
            Rule::Stack(stack) => stack.check(inputs, columns, classes)?,
        }

        if let Some(Trial { scored, predicted }) = self.derived.trial.get() {
            scored.check(count)?;
            let lightest =
                scored.rows.iter().map(|&row| weights[row]).fold(f64::INFINITY, f64::min);
            require(lightest > 0.0, "a scored row's weight", "positive", lightest)?;
            require_size("held-out predictions", scored.rows.len(), predicted.nrows())?;
            require_size("held-out outputs", targets.outputs(), predicted.ncols())?;
            require_finite(predicted, "held-out predictions")?;
        }
        self.check_calibration()
    }
}
