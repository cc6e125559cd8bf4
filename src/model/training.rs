//! The rows that a predictor was trained on, their folds, and its out-of-fold predictions.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, Axis};
use serde::{Deserialize, Serialize};

use super::predictor::{Predictor, Preprocessor};
use crate::data::features::Table;
use crate::data::sample::{HeldOut, Sample};
use crate::data::weights::relative_weights;
use crate::runtime::error::{Error, Result, require, require_finite, require_size};
use crate::runtime::memory::{Grow, TryVec, zero_matrix, zeros};
use crate::runtime::stored::{self, Lazy};
use crate::tune::objective::{Objective, ScoredRows};
use crate::{Bounds, Control, Folds, Targets, Voters};

/// A vote and a stream keep at most this many held-out predictions. The standard error of a coverage
/// of 0.9 is then 0.004.
pub(crate) const HELD_OUT_ROWS: usize = 5000;

/// What the fit or the last renewal learned from. The calibrator and the online state can be
/// rebuilt from it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Training {
    pub(super) data: TrainingRows,
    pub(super) folds: Arc<Folds>,
    /// A vote's are computed on first use.
    out_of_fold: Lazy<OutOfFold>,
    /// The predictions of the models that are not used, for their errors. A renewal drops them.
    #[serde(default, with = "stored::optional_matrix")]
    pub(super) unused: Option<Array2<f64>>,
    /// How many rows were left out of `data`, if it holds only the reference rows and has no folds.
    #[serde(default)]
    pub(super) omitted: Option<usize>,
    /// The reference rows of a large table, once a query has needed them.
    #[serde(skip)]
    pub(super) reference: Lazy<Box<Self>>,
    /// The rows in a stack's metric, once an explanation has needed them.
    #[serde(skip)]
    pub(super) neighbours: Lazy<Arc<Voters>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TrainingRows {
    /// Standardised inputs, and predictions without gaps.
    pub(super) rows: Table,
    pub(super) targets: Targets,
    /// Sample weights in the caller's scale, times the class weights.
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    #[serde(with = "stored::optional_indices")]
    pub(super) groups: Option<Vec<usize>>,
}

/// Predictions for some training rows, each made without that row's target.
#[derive(Serialize, Deserialize)]
pub(crate) struct OutOfFold {
    pub(super) scored: ScoredRows,
    #[serde(with = "stored::matrix")]
    pub(super) predicted: Array2<f64>,
}

/// A predictor with what it was trained on.
#[derive(Clone, Copy)]
pub(super) struct Trained<'a> {
    pub(super) predictor: &'a Predictor,
    pub(super) training: &'a Training,
}

impl Training {
    pub(crate) fn new(data: TrainingRows, folds: Arc<Folds>, known: Option<OutOfFold>) -> Self {
        Self {
            data,
            folds,
            out_of_fold: Lazy::new(known),
            unused: None,
            omitted: None,
            reference: Lazy::default(),
            neighbours: Lazy::default(),
        }
    }

    pub(super) fn set_out_of_fold(&mut self, predictions: OutOfFold) {
        self.out_of_fold = Lazy::new(Some(predictions));
    }

    /// Refuses a `request` that needs every row, if some were left out.
    pub(super) fn require_all_rows(&self, request: &'static str) -> Result<()> {
        let method = "a model that was saved without its rows (keep_rows=False)";
        self.omitted.map_or(Ok(()), |_| Err(Error::WrongMethod { method, request }))
    }

    pub(super) fn check(&self, predictor: &Predictor) -> Result<()> {
        let TrainingRows { rows, targets, weights, groups } = &self.data;
        let (count, (inputs, columns)) = (targets.len(), predictor.preprocessor.widths());
        targets.check()?;
        rows.view().check()?;
        relative_weights(Some(weights), count)?;
        if let Some(omitted) = self.omitted {
            require(omitted < usize::MAX / 4, "the omitted rows", "countable", omitted as f64)?;
            require(self.out_of_fold.get().is_some(), "the held-out predictions", "stored", 0.0)?;
        } else {
            self.folds.check(count)?;
        }
        require_size("rows", count, rows.view().len())?;
        require_size("groups", count, groups.as_ref().map_or(count, Vec::len))?;
        require_size("tables of inputs", usize::from(inputs > 0), rows.inputs.iter().len())?;
        require_size("columns of inputs", inputs, rows.view().input_width())?;
        require_size("columns of predictions", columns, rows.predictions.ncols())?;
        if let Some(unused) = &self.unused {
            require_size("rows of unused predictions", count, unused.nrows())?;
        }

        let Some(OutOfFold { scored, predicted }) = self.out_of_fold.get() else {
            return require(!predictor.is_ordered(), "a stream's past forecasts", "stored", 0.0);
        };
        scored.check(count)?;
        let lightest = scored.rows.iter().map(|&row| weights[row]).fold(f64::INFINITY, f64::min);
        require(lightest > 0.0, "a scored row's weight", "positive", lightest)?;
        require_size("held-out predictions", scored.rows.len(), predicted.nrows())?;
        require_size("held-out outputs", targets.outputs(), predicted.ncols())?;
        require_finite(predicted, "held-out predictions")
    }
}

impl TrainingRows {
    /// Weights that are too small to vote become 0, so that all parts agree on which rows count.
    pub(crate) fn new(
        rows: Table,
        targets: Targets,
        weights: &[f64],
        groups: Option<Vec<usize>>,
    ) -> Result<Self> {
        let mut kept = relative_weights(Some(weights), targets.len())?;
        kept.iter_mut()
            .zip(weights)
            .for_each(|(kept, weight)| *kept = f64::from(*kept > 0.0) * weight);
        Ok(Self { rows, targets, weights: kept, groups })
    }

    pub(super) fn len(&self) -> usize {
        self.targets.len()
    }

    pub(super) fn largest_weight(&self) -> f64 {
        self.weights.iter().copied().fold(0.0, f64::max)
    }

    pub(super) fn sample<'a>(&'a self, preprocessor: &'a Preprocessor, seed: u32) -> Sample<'a> {
        Sample {
            rows: self.rows.view(),
            sources: &preprocessor.sources,
            targets: &self.targets,
            weights: &self.weights,
            groups: self.groups.as_deref(),
            seed,
        }
    }
}

impl OutOfFold {
    /// The held-out rows as one fold. `weights` are those of all the training rows.
    pub(crate) fn new(held_out: HeldOut, weights: &[f64], bounds: Bounds) -> Result<Self> {
        let HeldOut { rows, predicted } = held_out;
        let weights = rows.iter().map(|&row| weights[row]).try_vec()?;
        let mut shares = relative_weights(Some(&weights), rows.len())?;
        let total: f64 = shares.iter().sum();
        shares.iter_mut().for_each(|share| *share /= total);
        Ok(Self {
            scored: ScoredRows { folds: zeros(rows.len())?, rows, shares },
            predicted: predicted.mapv_into(|value| bounds.clamp(value)),
        })
    }

    /// A stream's latest `forecasts` for rows of positive weight. Each comes with its row's number.
    pub(super) fn of_forecasts<'a>(
        forecasts: impl Iterator<Item = (usize, ArrayView1<'a, f64>)>,
        data: &TrainingRows,
        bounds: Bounds,
    ) -> Result<Self> {
        let mut all = Vec::new();
        forecasts
            .filter(|(row, _)| data.weights[*row] > 0.0)
            .try_for_each(|pair| all.try_push(pair))?;
        let latest = &all[all.len().saturating_sub(HELD_OUT_ROWS)..];
        let mut predicted = zero_matrix(latest.len(), data.targets.outputs())?;
        predicted.outer_iter_mut().zip(latest).for_each(|(mut out, pair)| out.assign(&pair.1));
        let rows = latest.iter().map(|(row, _)| *row).try_vec()?;
        Self::new(HeldOut { rows, predicted }, &data.weights, bounds)
    }

    /// Each scored row's number, with its prediction.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, ArrayView1<'_, f64>)> {
        self.scored.rows.iter().copied().zip(self.predicted.outer_iter())
    }
}

impl<'a> Trained<'a> {
    pub(super) fn sample(self) -> Sample<'a> {
        self.training.data.sample(&self.predictor.preprocessor, self.predictor.settings.seed)
    }

    pub(super) fn classes(self) -> Option<usize> {
        self.training.data.targets.classes()
    }

    /// A vote's cross-validated loss, as a function of alpha and beta.
    pub(super) fn objective(self) -> Result<Objective> {
        self.training.require_all_rows("cross-validation")?;
        let no_vote = || Error::WrongMethod {
            method: "a local stack",
            request: "score at one alpha and beta",
        };
        let (smoother, data) =
            (&self.predictor.vote().ok_or_else(no_vote)?.smoother, &self.training.data);
        // The voters that came since the last renewal are in no fold.
        let smoother = match smoother.voters.len() > data.len() {
            true => smoother.subset(0..data.len(), &data.weights)?,
            false => smoother.clone(),
        };
        Objective::new(smoother, self.training.folds.clone(), self.predictor.settings.loss)
    }

    pub(super) fn out_of_fold(self, control: &Control) -> Result<&'a OutOfFold> {
        self.training.out_of_fold.get_or(|| {
            let (objective, at, most) =
                (self.objective()?, self.predictor.candidate(), Some(HELD_OUT_ROWS));
            let predicted = objective.held_out(&[at.alpha], &[at.beta], most, control)?;
            Ok(OutOfFold {
                scored: objective.scored(most)?,
                predicted: predicted.remove_axis(Axis(1)),
            })
        })
    }
}
