//! Cross-fits the gate, and gives up as soon as held-out rows show that it gains nothing.

use ndarray::{Array2, Axis};

use super::features::GateFeatures;
use super::fit::Objective;
use super::{Gate, mix};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::zero_matrix;
use crate::stack::global::Global;
use crate::stack::numbers::{argmin, largest, row_of, standard_score};
use crate::stack::out_of_fold::OutOfFold;
use crate::stack::splits::Split;
use crate::{Control, Loss};

/// The most base models that are mixed.
const MAX_MODELS: usize = 32;
/// A model is left out if its mean share is below this part of an equal one.
const LIGHT: f64 = 0.1;
/// Fewer rows cannot show where a model is good.
const LEAST_ROWS: f64 = 50.0;
/// The splits that are fitted before the first look at the gain.
const FIRST_SPLITS: usize = 2;
/// The standard errors by which the gate must beat constant shares: then, and on all splits.
const FIRST_SCORE: f64 = 1.25;
const FINAL_SCORE: f64 = 2.0;

pub(in crate::stack) struct GateValidation<'a, 'b> {
    pub(in crate::stack) sample: &'a Sample<'b>,
    pub(in crate::stack) table: &'a OutOfFold,
    /// Their rows are indices into the table.
    pub(in crate::stack) splits: &'a [Split],
    /// The global stack of each split, and last that of all rows.
    pub(in crate::stack) stacks: &'a [Global],
    /// The inputs that the gate may read.
    pub(in crate::stack) columns: &'a [usize],
    pub(in crate::stack) loss: Loss,
    pub(in crate::stack) control: &'a Control,
}

impl GateValidation<'_, '_> {
    /// A gate of at most `max_models` base models, and its out-of-fold predictions.
    pub(in crate::stack) fn fit(&self, max_models: usize) -> Result<Option<(Gate, Array2<f64>)>> {
        let table = self.table;
        if table.effective_size() < LEAST_ROWS {
            return Ok(None);
        }
        let mut wins = vec![0.0; table.models];
        for index in 0..table.len() {
            let truth = table.link.classes().map_or(table.value(index), |_| 1.0);
            let errors =
                (0..table.models).map(|model| (table.of_truth(index, model) - truth).abs());
            wins[argmin(&errors.collect::<Vec<_>>())] += table.weights[index];
        }
        let mut models = largest(&wins, MAX_MODELS);
        loop {
            models.sort_unstable();
            let Some((gate, predicted)) = self.cross_fit(&models)? else { return Ok(None) };
            let shares = &gate.mean_shares;
            let mut kept = largest(shares, max_models);
            kept.retain(|&at| shares[at] * shares.len() as f64 >= LIGHT);
            if kept.len() == models.len() {
                return Ok(Some((gate, predicted)));
            }
            models = kept.iter().map(|&at| models[at]).collect();
        }
    }

    /// A gate of these `models`. `None` if it does not beat their global weights.
    fn cross_fit(&self, models: &[usize]) -> Result<Option<(Gate, Array2<f64>)>> {
        let Self { sample, table, splits, control, .. } = *self;
        if models.len() < 2 {
            return Ok(None);
        }
        let (features, rows) = GateFeatures::fit(sample, table, models.to_vec(), self.columns)?;
        let objective = Objective::new((table, self.loss), models, (&rows, features.levels()))?;
        let global_shares = |split: usize| {
            let global = &self.stacks[split];
            let weights = global.learner_weights(&global.weights, table.learners());
            let weights = models.iter().map(|&model| weights[model].max(1e-12));
            let total: f64 = weights.clone().sum();
            weights.map(|weight| weight / total).collect::<Vec<_>>()
        };
        let fit = |split: usize, train: &[usize]| {
            objective.fit(train, &global_shares(split), sample.seed, control)
        };

        // A row that no split's gate predicts keeps the global shares.
        let mut shares = zero_matrix(table.len(), models.len())?;
        shares.assign(&ndarray::aview1(&global_shares(splits.len())));
        let (mut gains, mut at_row) = (Vec::new(), Vec::new());
        let mut usable: Vec<usize> = (0..splits.len()).collect();
        usable.retain(|&split| !splits[split].train.is_empty());
        // In time order the latest splits have the most rows to learn from.
        let (later, first) = usable.split_at(usable.len().saturating_sub(FIRST_SPLITS));
        for (round, needed) in [(first, FIRST_SCORE), (later, FINAL_SCORE)] {
            let networks =
                control.map(round.len(), |at| fit(round[at], &splits[round[at]].train))?;
            for (&split, network) in round.iter().zip(networks) {
                let global = global_shares(split);
                for &index in &splits[split].validation {
                    network.shares(row_of(&rows.values, index), &rows.levels[index], &mut at_row);
                    shares.row_mut(index).assign(&ndarray::aview1(&at_row));
                    // The gate need not be better alone, if it improves a mean with the others.
                    at_row.iter_mut().zip(&global).for_each(|(own, all)| *own = own.midpoint(*all));
                    let gain =
                        objective.of_mixture(index, &global) - objective.of_mixture(index, &at_row);
                    gains.push(objective.weights[index] * gain);
                }
            }
            if standard_score(&gains) <= needed {
                return Ok(None);
            }
        }

        let mut predicted = zero_matrix(table.len(), table.link.outputs())?;
        for (index, out) in predicted.outer_iter_mut().enumerate() {
            let out = out.into_slice().expect("a row is contiguous");
            mix(models, row_of(&shares, index), table.predictions(index), out);
        }
        let mean_shares = shares.mean_axis(Axis(0)).expect("there are rows").to_vec();
        let network = fit(splits.len(), &table.all())?;
        Ok(Some((Gate { features, network, mean_shares }, predicted)))
    }
}
