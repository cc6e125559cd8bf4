//! Fits a stack, so that all it learns is scored on rows that it did not learn from.
//!
//! 1. In each split, the training rows give a metric and a Gaussian process, which predicts the
//!    validation rows. That completes the learners' out-of-fold predictions.
//! 2. In each split, the training rows of those predictions give a gate, a global stack and its
//!    local fits. Their losses on the validation rows decide on the gate, and weigh the local fits.
//! 3. All rows give the final process, gate, global stack and local fits.

use super::gate::{Gate, GateValidation};
use super::global::Global;
use super::learners::{Evaluation, Learners, Process};
use super::linear::LinearStack;
use super::link::Link;
use super::local::fit::LocalFits;
use super::metric::Metric;
use super::noise::set_precisions;
use super::numbers::{add_scaled, map_rows, standard_score};
use super::out_of_fold::OutOfFold;
use super::process::hyperparameters::Estimate;
use super::process::{GaussianProcess, Hyperparameters, LeftOut};
use super::splits::{Plan, Split};
use super::units::UnitMap;
use super::validation::CrossValidation;
use super::{Stack, Tuning, weighted_models};
use crate::data::copies::group_copies;
use crate::data::folds::Folds;
use crate::data::outliers::without_gross_errors;
use crate::data::sample::Sample;
use crate::formula::criterion::Criterion;
use crate::formula::loss::Loss;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, copied, zero_matrix};

/// Of more inputs than this, the gate reads those that the metric kept.
const MAX_GATED_INPUTS: usize = 128;
/// The standard errors by which a gate must lower the stack's held-out loss.
const GATE_SCORE: f64 = 1.0;

impl Stack {
    pub(crate) fn fit(
        sample: Sample,
        folds: &Folds,
        criterion: Criterion,
        max_models: usize,
        control: &Control,
    ) -> Result<(Self, Tuning)> {
        let (columns, outputs) = (sample.rows.predictions.ncols(), sample.targets.outputs());
        require_size("rows of predictions", sample.len(), sample.rows.len())?;
        let name = "the columns of predictions";
        let is_whole = columns > 0 && columns % outputs == 0;
        require(is_whole, name, "one for each model and class", columns as f64)?;
        if let Criterion::BuiltIn(loss) = criterion {
            loss.check_targets(sample.targets)?;
        }
        let plan = Plan::new(&sample, folds)?;
        let first_level = FirstLevel {
            sample: &sample,
            process_weights: &process_weights(&sample, criterion)?,
            plan: &plan,
            link: Link::new(&sample, &plan.rows, criterion)?,
            units: &UnitMap::fit(&sample, &plan.rows)?,
            control,
        };
        let (mut table, metrics, hyperparameters) = first_level.cross_fit()?;

        let loss = CrossValidation::new(&table, &plan.scored, criterion, control).surrogate()?;
        set_precisions(&mut table, loss)?;
        let columns = &match sample.rows.input_width() {
            width @ ..=MAX_GATED_INPUTS => (0..width).collect(),
            _ => hyperparameters.metric.axes.columns.clone(),
        };
        let second_level = SecondLevel {
            sample: &sample,
            splits: &plan.scored,
            criterion,
            loss,
            max_models,
            control,
        };
        let (table, gate, stacks) = second_level.cross_fit(table, columns)?;

        let validation = CrossValidation::new(&table, &plan.scored, criterion, control);
        let (global, by_split) = validation.finish(stacks, loss)?;
        let corrections = validation.local_corrections(&sample, &metrics, &by_split, loss)?;
        let (mut weights, tuning) = validation.weigh_local_fits(&by_split, &corrections)?;
        if corrections.iter().all(|(_, by_fit)| by_fit.iter().all(|&value| value == 0.0)) {
            weights.fill(0.0);
        }
        let parts = (&hyperparameters.metric, &global);
        let local =
            LocalFits::new(&sample, &table, parts, loss, &table.all(), control)?.average(&weights);
        let (learners, _) = first_level.learners(hyperparameters, &plan.rows, &[])?;
        let gate = gate.filter(|_| global.has_learner(learners.count()));
        let models = weighted_models(&global, gate.as_ref(), table.models);
        let linear = LinearStack::fit(&table, &models, loss)?;
        Ok((Self { learners, gate, global, local, linear }, tuning))
    }
}

/// Weighs the learners.
struct SecondLevel<'a, 'b> {
    sample: &'a Sample<'b>,
    splits: &'a [Split],
    criterion: Criterion<'a>,
    loss: Loss,
    max_models: usize,
    control: &'a Control,
}

impl SecondLevel<'_, '_> {
    /// The global stack of each split, and last that of all rows. If a gate on these `columns` of
    /// inputs makes them better, it is returned too, and its mixture is the table's last learner.
    fn cross_fit(
        &self,
        table: OutOfFold,
        columns: &[usize],
    ) -> Result<(OutOfFold, Option<Gate>, Vec<Global>)> {
        let Self { sample, criterion, loss, max_models, control, .. } = *self;
        let plain = CrossValidation::new(&table, self.splits, criterion, control);
        let stacks = plain.global_stacks(&table.all_learners(), loss, max_models)?;
        let splits = &plain.splits;
        let validation = GateValidation {
            sample,
            table: &table,
            splits,
            stacks: &stacks,
            columns,
            loss,
            control,
        };
        let Some((gate, predicted)) = validation.fit(max_models)? else {
            return Ok((table, None, stacks));
        };
        let mut gated = table.with_learner(&predicted)?;
        set_precisions(&mut gated, loss)?;
        let mut learners = gated.all_learners();
        if max_models < table.models {
            // The gate's models may be all that there is room for.
            learners.retain(|at| *at >= table.models || gate.features.models.contains(at));
        }
        let trial = CrossValidation::new(&gated, self.splits, criterion, control);
        let found = trial.global_stacks(&learners, loss, max_models)?;
        let mut gains = plain.row_losses(&stacks, loss)?;
        add_scaled(&mut gains, -1.0, &trial.row_losses(&found, loss)?);
        let is_better = standard_score(&gains) > GATE_SCORE;
        Ok(if is_better { (gated, Some(gate), found) } else { (table, None, stacks) })
    }
}

/// The rows' weights for the Gaussian process, which takes their noise as normal and independent.
///
/// Copies share one draw of the noise, so they enter as one row with the sum of their weights. Any
/// loss but the squared one may be meant to resist gross errors, so the process then skips those.
fn process_weights(sample: &Sample, criterion: Criterion) -> Result<Vec<f64>> {
    let mut weights = match criterion {
        Criterion::BuiltIn(Loss::Squared | Loss::Tweedie { .. }) => copied(sample.weights)?,
        _ => without_gross_errors(sample.rows, sample.targets, sample.weights)?,
    };
    if let (Some(inputs), Some(_)) = (sample.rows.inputs, sample.groups) {
        let targets = std::slice::from_ref(sample.targets);
        let firsts = group_copies(inputs, targets, Some(&weights), None)?;
        for (row, first) in firsts.into_iter().flatten().enumerate() {
            let weight = std::mem::take(&mut weights[row]);
            weights[first] += weight;
        }
    }
    Ok(weights)
}

/// Fits the learners.
struct FirstLevel<'a, 'b> {
    sample: &'a Sample<'b>,
    process_weights: &'a [f64],
    plan: &'a Plan,
    link: Link,
    units: &'a [UnitMap],
    control: &'a Control,
}

impl FirstLevel<'_, '_> {
    fn process_sample(&self) -> Sample<'_> {
        self.sample.with_weights(self.process_weights)
    }

    fn estimate(&self, train: &[usize], split: usize) -> Result<Estimate> {
        let initial = Metric::initial(self.sample, &self.plan.rows, train)?;
        let seed = self.sample.seed.wrapping_add(split as u32);
        Estimate::fit(&self.process_sample(), initial, train, seed, self.control)
    }

    /// Also trains on the rows of `one_by_one`, and returns what leaves each of them out again.
    fn learners(
        &self,
        hyperparameters: Hyperparameters,
        train: &[usize],
        one_by_one: &[usize],
    ) -> Result<(Learners, Vec<Option<LeftOut>>)> {
        let sample = self.process_sample();
        let (process, left_out) =
            GaussianProcess::fit(&sample, &hyperparameters, train, one_by_one, self.control)?;
        let (inputs, units) = (sample.rows.input_width(), self.units.to_vec());
        let metric = hyperparameters.metric;
        Ok((Learners { link: self.link, inputs, units, metric, process }, left_out))
    }

    /// The out-of-fold predictions, each split's metric, and the hyperparameters for all rows.
    fn cross_fit(&self) -> Result<(OutOfFold, Vec<Metric>, Hyperparameters)> {
        let Self { sample, plan, control, .. } = *self;
        let fitted = control.map(plan.cross_fitted.len(), |split| {
            let Split { train, validation } = &plan.cross_fitted[split];
            let estimate = self.estimate(train, split)?;
            // Leave-one-out comes closest to the final process. Among classes it gives the process
            // too much weight, against base models that saw a fifth fewer rows.
            let one_by_one = plan.leaves_one_out && self.link.classes().is_none();
            let one_by_one = if one_by_one { validation.as_slice() } else { &[] };
            let (learners, left_out) =
                self.learners(estimate.hyperparameters(), train, one_by_one)?;
            let predict = |index: usize, work: &mut Evaluation, out: &mut [f64]| {
                let left_out = left_out.get(index).copied().flatten();
                learners.evaluate(
                    control.level,
                    sample.rows,
                    validation[index],
                    Process::Compute(left_out),
                    work,
                )?;
                out.copy_from_slice(&work.predictions);
                Ok(())
            };
            let predictions = map_rows(validation.len(), learners.width(), control, predict)?;
            Ok((estimate, learners.metric, predictions))
        })?;

        let validated = plan.cross_fitted.iter().flat_map(|split| split.validation.iter().copied());
        let mut rows = validated.try_vec()?;
        rows.sort_unstable();
        let mut predictions = zero_matrix(rows.len(), fitted[0].2.ncols())?;
        for (split, (_, _, predicted)) in plan.cross_fitted.iter().zip(&fitted) {
            for (row, values) in split.validation.iter().zip(predicted.outer_iter()) {
                predictions.row_mut(rows.partition_point(|other| other < row)).assign(&values);
            }
        }
        let weights = rows.iter().map(|&row| sample.weights[row]).try_vec()?;
        let targets = sample.targets.select(&rows)?;
        let table =
            OutOfFold::new(self.link, self.units.len(), rows, predictions, targets, weights);

        // The mean of the splits' estimates is steadier than any one, if each saw most of the rows.
        let saw_most = |split: &Split| 3 * split.train.len() >= 2 * plan.rows.len();
        let estimates = fitted.iter().zip(&plan.cross_fitted).filter(|(_, split)| saw_most(split));
        let estimate =
            match Estimate::average(&estimates.map(|(fit, _)| &fit.0).collect::<Vec<_>>()) {
                Some(average) => average,
                None => self.estimate(&plan.rows, plan.cross_fitted.len())?,
            };
        Ok((table, fitted.into_iter().map(|fit| fit.1).collect(), estimate.hyperparameters()))
    }
}
