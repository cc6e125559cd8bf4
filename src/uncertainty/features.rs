//! The features from which a row's residual is predicted.
//!
//! They are the consensus (a weighted mean of the base models), the disagreement (their weighted
//! standard deviation), the distance from the other rows, each model's deviation from the
//! consensus, the inputs, and any *extra* features that the combiner gives.
//!
//! The combiner's own prediction is not among them. Held out, it is a mean of the *other* rows, so
//! among equal rows it falls exactly as the row's target rises, and would leak the residual.

use ndarray::{ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use super::distance::{self, FARTHEST, LandmarkRows, Landmarks, compared};
use super::statistics::{ErrorScale, argsort};
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec};
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// Only this many of the best models give features. More would crowd out the inputs.
const MAX_MODELS: usize = 8;

/// Computes the features of a row.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ResidualFeatures {
    inputs: usize,
    /// The mean absolute residual. Predictions are measured in this unit.
    pub(super) unit: f64,
    #[serde(with = "stored::list")]
    models: Vec<ModelWeight>,
    landmarks: Landmarks,
    /// The largest disagreement on a held-out row.
    max_disagreement: f64,
    /// The mean of each extra feature, which stands in for a row that has none.
    #[serde(default, with = "stored::floats")]
    pub(super) usual_extras: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ModelWeight {
    column: usize,
    weight: f64,
}

/// One row's features, in buffers that the next row reuses.
#[derive(Default)]
pub(super) struct FeatureRow {
    /// The consensus comes first.
    pub(super) values: Vec<f64>,
    /// How far the row lies beyond the held-out ones, in distance and in disagreement.
    pub(super) extrapolation: f64,
    scratch: distance::Scratch,
}

impl ResidualFeatures {
    /// `support` are the weights by which the rows define where the data lie.
    pub(super) fn fit<'a>(
        sample: Sample<'a>,
        support: &[f64],
        unit: f64,
        control: &Control,
    ) -> Result<(Self, LandmarkRows<'a>)> {
        let mut errors = Vec::new();
        for column in sample.rows.predictions.columns() {
            control.check()?;
            let residuals = column.iter().enumerate().map(|(row, x)| sample.targets.value(row) - x);
            let error = ErrorScale::of(&residuals.try_vec()?, sample.weights)?.mean;
            // Rounded, so that equally good models keep their order in any units.
            errors.try_push(f64::from((error / unit).clamp(1.0 / FARTHEST, 1e30) as f32))?;
        }
        let mut best = argsort(&errors)?;
        best.truncate(MAX_MODELS);
        // With weights of error^-4, a very poor model adds nothing even to the squared deviations.
        let weight = |column: usize| (errors[best[0]] / errors[column]).powi(4);
        let total: f64 = best.iter().map(|&column| weight(column)).sum();
        let models =
            best.iter().map(|&column| ModelWeight { column, weight: weight(column) / total });
        let (landmarks, rows) = Landmarks::fit(sample, support, control)?;
        let mut features = Self {
            inputs: sample.rows.input_width(),
            unit,
            models: models.collect(),
            landmarks,
            max_disagreement: 0.0,
            usual_extras: Vec::new(),
        };
        features.max_disagreement = (sample.rows.predictions.outer_iter().zip(support))
            .filter(|(_, weight)| **weight > 0.0)
            .map(|(row, _)| features.disagreement(row, features.consensus(row)))
            .fold(0.0, f64::max);
        Ok((features, rows))
    }

    pub(super) fn len(&self) -> usize {
        3 + self.models.len() + self.inputs + self.usual_extras.len()
    }

    /// The features of `row`. Its distance leaves out the landmarks to `skip`.
    pub(super) fn compute(
        &self,
        level: Level,
        rows: Features,
        extras: Option<ArrayView2<f64>>,
        row: usize,
        skip: impl Fn(usize) -> bool,
        FeatureRow { values, extrapolation, scratch }: &mut FeatureRow,
    ) -> Result<()> {
        let distance = self.landmarks.distance(level, compared(rows).row(row), skip, scratch)?;
        let predictions = rows.predictions.row(row);
        let consensus = self.consensus(predictions);
        let disagreement = self.disagreement(predictions, consensus);
        values.clear();
        values.make_room(self.len())?;
        values.extend([consensus / self.unit, disagreement, distance.within]);
        values
            .extend(self.models.iter().map(|model| self.deviation(model, predictions, consensus)));
        if let Some(inputs) = rows.inputs {
            values.extend(inputs.row(row));
        }
        let extra =
            |(at, usual)| *extras.as_ref().and_then(|all| all.get((row, at))).unwrap_or(usual);
        values.extend(self.usual_extras.iter().enumerate().map(extra));
        let excess = (disagreement - self.max_disagreement).max(0.0);
        *extrapolation = (self.landmarks.excess(distance) + excess * excess).sqrt();
        Ok(())
    }

    fn consensus(&self, predictions: ArrayView1<f64>) -> f64 {
        self.models.iter().map(|model| model.weight * predictions[model.column]).sum()
    }

    fn deviation(&self, model: &ModelWeight, predictions: ArrayView1<f64>, consensus: f64) -> f64 {
        ((predictions[model.column] - consensus) / self.unit).clamp(-FARTHEST, FARTHEST)
    }

    fn disagreement(&self, predictions: ArrayView1<f64>, consensus: f64) -> f64 {
        let square = |model| self.deviation(model, predictions, consensus).powi(2);
        self.models.iter().map(|model| model.weight * square(model)).sum::<f64>().sqrt()
    }

    pub(super) fn check(&self, inputs: usize, columns: usize) -> Result<()> {
        require_size("columns of inputs", self.inputs, inputs)?;
        self.landmarks.check(inputs, columns)?;
        self.models.iter().try_for_each(|&ModelWeight { column, .. }| {
            require(column < columns, "a model's column", "among the predictions", column as f64)
        })
    }
}
