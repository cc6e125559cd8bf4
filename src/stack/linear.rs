//! The linear stack of the base models alone, which guards a regression's queries in two ways.

use serde::{Deserialize, Serialize};

use super::global::Global;
use super::numbers::{Fade, excess, inner, largest, range};
use super::out_of_fold::OutOfFold;
use crate::Loss;
use crate::runtime::error::Result;
use crate::runtime::stored;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LinearStack {
    #[serde(with = "stored::floats")]
    pub(super) weights: Vec<f64>,
    pub(super) offset: f64,
    /// The range of the standardised targets. Without one, no prediction is shrunk.
    #[serde(default)]
    target_range: Option<f64>,
    fade: Fade,
}

/// What [`LinearStack::shrink_to_median`] did to one query.
#[derive(Default)]
pub(super) struct Shrinkage {
    /// The model at the weighted median.
    median: usize,
    /// For each model, the share of its distance from the median that it kept. Empty if all did.
    kept: Vec<f64>,
}

impl Shrinkage {
    /// Turns the weights of the shrunk predictions into those of the original ones.
    pub(super) fn move_weights(&self, weights: &mut [f64]) {
        for (model, kept) in self.kept.iter().enumerate() {
            let weight = weights[model];
            weights[model] = kept * weight;
            weights[self.median] += (1.0 - kept) * weight;
        }
    }
}

impl LinearStack {
    /// A stack of these `models`, or of the best one if there are none.
    pub(super) fn fit(table: &OutOfFold, models: &[usize], loss: Loss) -> Result<Self> {
        if models.is_empty() {
            let all = Self::fit(table, &(0..table.models).collect::<Vec<_>>(), loss)?;
            return Self::fit(table, &largest(&all.weights, 1), loss);
        }
        let global = Global::of_base_models(table, models, loss)?;
        let [low, high] = range((0..table.len()).map(|index| table.value(index)));
        Ok(Self { target_range: Some((high - low).max(1.0)), ..Self::of(&global, table.models) })
    }

    pub(super) fn of(global: &Global, models: usize) -> Self {
        let weights = global.learner_weights(&global.weights, models);
        Self { weights, offset: global.offsets[0], target_range: None, fade: Fade::FITTED }
    }

    /// Where a model lies further from the models' weighted median than the targets' whole range,
    /// its distance from it fades. So a small weight cannot let one absurd prediction through.
    pub(super) fn shrink_to_median(&self, predictions: &mut [f64], out: &mut Shrinkage) {
        out.kept.clear();
        let models = &mut predictions[..self.weights.len()];
        let [low, high] = range(models.iter().copied());
        let Some(limit) = self.target_range.filter(|&limit| high - low > limit) else { return };
        let (falling, mut rest) =
            (largest(models, usize::MAX), 0.5 * self.weights.iter().sum::<f64>());
        let median = falling.iter().rev().find(|&&model| {
            rest -= self.weights[model];
            rest < 0.0
        });
        out.median = *median.unwrap_or(&falling[(models.len() - 1) / 2]);
        let median = models[out.median];
        for value in models {
            let kept = self.fade.at(excess((*value - median).abs(), 0.0, limit).powi(2));
            *value = median + kept * (*value - median);
            out.kept.push(kept);
        }
    }

    /// Moves the Gaussian process's predictions a `share` of the way to this stack's.
    pub(super) fn replace_process(&self, predictions: &mut [f64], share: f64) {
        let (models, process) = predictions.split_at_mut(self.weights.len());
        let linear = self.offset + inner(&self.weights, models);
        process.iter_mut().for_each(|value| *value += share * (linear - *value));
    }
}
