//! Puts a regression model that is grossly shifted or scaled into the targets' units.
//!
//! The global stack starts from a mixture, where such a model would be useless however much it
//! knows. A straight line is fitted only where the evidence is overwhelming, so its two numbers
//! need no cross-validation.

use serde::{Deserialize, Serialize};

use super::splits::{SAMPLED, subsample};
use crate::data::sample::Sample;
use crate::runtime::error::Result;

/// The line must at least halve the mean absolute error.
const GAIN: f64 = 0.5;
/// And its slope must lie this many standard errors above 0.
const SIGNIFICANCE: f64 = 5.0;

/// The map `shift + slope * prediction`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct UnitMap {
    pub(super) shift: f64,
    pub(super) slope: f64,
}

impl UnitMap {
    pub(super) const IDENTITY: Self = Self { shift: 0.0, slope: 1.0 };

    pub(super) fn apply(self, prediction: f64) -> f64 {
        self.shift + self.slope * prediction
    }

    /// One for each model.
    pub(super) fn fit(sample: &Sample, rows: &[usize]) -> Result<Vec<Self>> {
        let predictions = sample.rows.predictions;
        let Some(targets) = sample.targets.values() else {
            return Ok(vec![Self::IDENTITY; predictions.ncols() / sample.targets.outputs()]);
        };
        let rows = subsample(rows.iter().copied(), SAMPLED, sample.seed)?;
        let top = rows.iter().map(|&row| sample.weights[row]).fold(0.0, f64::max);
        let weight = |row: usize| sample.weights[row] / top;
        let total: f64 = rows.iter().map(|&row| weight(row)).sum();
        let mean = |of: &dyn Fn(usize) -> f64| {
            rows.iter().map(|&row| weight(row) * of(row)).sum::<f64>() / total
        };
        let (effective, center) = (total / mean(&weight), mean(&|row| targets[row]));
        let spread = mean(&|row| (targets[row] - center).powi(2)).sqrt();
        let units = predictions.columns().into_iter().map(|model| {
            let model_center = mean(&|row| model[row]);
            let size = mean(&|row| (model[row] - model_center).powi(2)).sqrt();
            let correlation =
                mean(&|row| (model[row] - model_center) / size * (targets[row] - center) / spread);
            let slope = correlation * spread / size;
            let line = Self { shift: center - slope * model_center, slope };
            let error = |unit: Self| mean(&|row| (unit.apply(model[row]) - targets[row]).abs());
            // A constant makes these NaN, and so stays as it is.
            let significant = correlation * (effective - 2.0).sqrt()
                > SIGNIFICANCE * (1.0 - correlation.powi(2)).max(0.0).sqrt();
            if significant && error(line) < GAIN * error(Self::IDENTITY) - 1e-9 * spread {
                line
            } else {
                Self::IDENTITY
            }
        });
        Ok(units.collect())
    }
}
