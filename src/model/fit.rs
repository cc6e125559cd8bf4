//! The fit: checks the rows, plans the folds, and trains a model for each output.

use std::sync::Arc;

use super::Model;
use super::online::Online;
use super::options::{FitOptions, Plugins};
use super::output::Output;
use super::params::{FOLDS, Params, VoteKind};
use super::predictor::{Format, Inputs, Predictor, Preprocessor, Settings, VoteSetup};
use super::renewal::next_fit;
use super::train::{FoldPlan, Task, groups_with_copies, train};
use super::training::{Trained, Training, TrainingRows};
use super::used::{drop_unweighted, heaviest_models, used_by_any};
use crate::data::encoder::Encoder;
use crate::data::predictions::are_probabilities;
use crate::data::weights::relative_weights;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::copied;
use crate::{Coding, Control, Distance, Features, HalfLife, Loss, Targets, Tuned};

impl Params {
    /// Tunes and fits a model. The predictions must come from base models that did not see these
    /// rows.
    pub fn fit(&self, rows: Features, targets: Targets) -> Result<Model> {
        Ok(self.fit_with(rows, targets, FitOptions::default())?.0)
    }

    /// Like [`Params::fit`], with options, and returns the search's history too.
    pub fn fit_with(
        &self,
        rows: Features,
        targets: Targets,
        options: FitOptions,
    ) -> Result<(Model, Tuned)> {
        let (model, mut searches) = self.fit_outputs(rows, vec![targets], options)?;
        Ok((model, searches.swap_remove(0)))
    }

    /// Like [`Params::fit_with`], for several outputs, each tuned by itself. The predictions have
    /// one column for each output, model after model.
    pub fn fit_outputs(
        &self,
        rows: Features,
        targets: Vec<Targets>,
        options: FitOptions,
    ) -> Result<(Model, Vec<Tuned>)> {
        let (no_control, no_plugins) = (Control::new(), Plugins::default());
        let (control, plugins) =
            (options.control.unwrap_or(&no_control), options.plugins.unwrap_or(&no_plugins));
        self.check_rows(rows, &targets, &options)?;
        let (settings, is_stack) = (self.settings(&plugins.custom), self.vote.is_none());
        let weights = settings.row_weights(&targets[0], options.weights)?;
        let relative = relative_weights(Some(&weights), rows.len())?;
        let merged = match settings.is_ordered() || options.copies_grouped {
            true => None,
            false => groups_with_copies(rows, &targets, options.weights, options.groups)?,
        };
        let groups = merged.as_deref().or(options.groups);
        let folds = self.fold_plan(&options, rows.len())?.folds(&targets[0], groups)?;
        let format = self.format(rows, &targets, &relative, &options, &plugins.custom)?;

        // A stack reads the `chosen` models, or else all, and weighs at most `max_models` of them.
        let fit_each = |chosen: Option<&[usize]>, max_models: usize| -> Result<(Vec<_>, Vec<_>)> {
            let (mut outputs, mut searches) = (Vec::new(), Vec::new());
            for (number, targets) in targets.iter().enumerate() {
                // In time order, a stack can take up a base model that starts to answer later.
                if !(is_stack && settings.is_ordered()) {
                    format.require_answers(rows.predictions, number)?;
                }
                let read = chosen.map(|models| format.columns_of(models, targets.classes()));
                let (mut preprocessor, standardised, inputs) =
                    Preprocessor::fit(format.clone(), number, read, rows, targets, &relative)?;
                let groups = groups.map(copied).transpose()?;
                let mut data =
                    TrainingRows::new(standardised, targets.try_clone()?, &weights, groups)?;
                let task = if let Some(params) = &self.vote {
                    let (preprocessor, reference) = (&preprocessor, options.reference);
                    Task::NewVote(VoteSetup { params, preprocessor, inputs, reference, plugins })
                } else {
                    drop(inputs);
                    control.announce(format_args!("Fitting the local stack"));
                    Task::Stack { max_models }
                };
                let sample = data.sample(&preprocessor, self.seed);
                let (mut result, mut unused) =
                    (train(task, sample, &folds, &settings, control)?, None);
                // Without a limit, a model without weight stays to fill the others' gaps.
                if self.max_models.is_some() && chosen.is_none() && !settings.is_ordered() {
                    let given = format.select(rows.predictions, number, None)?;
                    unused = drop_unweighted(
                        &mut result.combiner,
                        &mut preprocessor,
                        &mut data,
                        given.view(),
                    )?;
                }
                let predictor = Predictor::new(settings.clone(), preprocessor, result.combiner);
                let mut training = Training::new(data, folds.clone(), result.out_of_fold);
                training.unused = unused;
                outputs.push(match settings.is_ordered() {
                    true => with_warm_start(predictor, training, rows, control)?,
                    false => Output::new(predictor, training),
                });
                searches.extend(result.search);
            }
            Ok((outputs, searches))
        };
        // Filled gaps would flatter a model that is chosen on them.
        let max_models = self.max_models.unwrap_or(usize::MAX);
        let has_gaps = rows.predictions.iter().any(|x| x.is_nan());
        let (mut outputs, mut searches) =
            fit_each(None, if has_gaps { usize::MAX } else { max_models })?;
        if self.max_models.is_some() && used_by_any(&outputs).len() > max_models {
            let chosen = heaviest_models(&outputs, rows.predictions, max_models)?;
            (outputs, searches) = fit_each(Some(&chosen), max_models)?;
        }
        Ok((Model { outputs, names: Arc::default(), base_models: None }, searches))
    }

    fn check_rows(&self, rows: Features, targets: &[Targets], options: &FitOptions) -> Result<()> {
        require_some("the list of outputs", targets.len())?;
        let classes = targets[0].classes();
        self.check(classes.is_some(), rows.inputs.is_some() || options.predictions_as_inputs)?;
        rows.check_rows()?;
        for output in targets {
            output.check()?;
            require_size("rows of predictions", output.len(), rows.len())?;
            if output.are_classes() && targets.len() > 1 {
                return Err(Error::WrongTask { classifying: true, request: "second output" });
            }
        }
        require_size("groups", rows.len(), options.groups.map_or(rows.len(), <[usize]>::len))?;
        let columns = rows.predictions.ncols();
        require(
            columns.is_multiple_of(targets.len()),
            "the columns of predictions",
            "a multiple of the outputs",
            columns as f64,
        )?;
        match options.coding {
            Coding::Numbers => Ok(()),
            Coding::BinaryProbability => {
                require_size("classes, for one probability a model", 2, classes.unwrap_or(0))
            }
            Coding::Labels { count } => require(
                classes.is_some_and(|classes| classes <= count),
                "the number of labels",
                "at least that of the classes",
                count as f64,
            ),
        }
    }

    fn settings(&self, custom: &CustomFormulas) -> Settings {
        // At one half the pinball loss is the absolute error, under which a vote stays the published mean.
        let quantile = match self.loss {
            Loss::Quantile { tau }
                if tau != 0.5 && self.vote.is_some() && custom.aggregator.is_none() =>
            {
                Some(tau)
            }
            _ => None,
        };
        Settings {
            loss: self.loss,
            has_custom_loss: custom.loss.is_some(),
            custom_loss: custom.loss.clone(),
            quantile,
            bounds: self.bounds.under(self.loss),
            class_weights: self.class_weights.clone(),
            half_life: self.time_order.map_or(HalfLife::None, |order| order.half_life),
            delay: self.time_order.map_or(0, |order| order.delay),
            seed: self.seed,
        }
    }

    fn fold_plan<'a>(&self, options: &FitOptions<'a>, rows: usize) -> Result<FoldPlan<'a>> {
        let (is_ordered, count) =
            (self.time_order.is_some(), self.vote.as_ref().map_or(FOLDS, |vote| vote.folds));
        Ok(match options.folds {
            Some(folds)
                if is_ordered && folds.check(rows).is_ok() && !folds.keep_time_order(rows) =>
            {
                return Err(Error::FoldsLookAhead);
            }
            Some(folds) => FoldPlan::Given(folds),
            None if is_ordered => FoldPlan::InTimeOrder { count },
            None if self.vote.is_none() => FoldPlan::LeaveOneOut,
            None => FoldPlan::Shuffled { count, seed: self.seed },
        })
    }

    fn format(
        &self,
        rows: Features,
        targets: &[Targets],
        weights: &[f64],
        options: &FitOptions,
        custom: &CustomFormulas,
    ) -> Result<Format> {
        let inputs = match rows.inputs {
            _ if options.predictions_as_inputs => Inputs::Predictions,
            Some(inputs) => {
                Inputs::Encoded(Encoder::fit(options.columns, inputs, Some(weights))?.into())
            }
            None => Inputs::None,
        };
        // A geometric distance on the labels' numbers would depend on their order.
        let compares_labels = self.vote.as_ref().is_some_and(|vote| {
            vote.kind == VoteKind::Labels
                && (vote.distance == Distance::Hamming || custom.distance.is_some())
        });
        let outputs = targets.len();
        Ok(Format {
            inputs,
            coding: options.coding,
            indicators: !compares_labels,
            probabilities: options.coding == Coding::Numbers
                && targets[0]
                    .classes()
                    .is_some_and(|classes| are_probabilities(rows.predictions, classes)),
            columns: rows.predictions.ncols() / outputs,
            outputs,
        })
    }
}

/// The model of an output in time order. The online state's forecasts for the `given` rows become
/// its out-of-fold predictions.
fn with_warm_start(
    predictor: Predictor,
    mut training: Training,
    given: Features,
    control: &Control,
) -> Result<Output> {
    control.announce(format_args!("Following the rows in order"));
    let trained = Trained { predictor: &predictor, training: &training };
    let (online, forecasts) = Online::warm_start(trained, given, control)?;
    training.set_out_of_fold(forecasts);
    let mut output = Output::new(predictor, training);
    (output.online, output.recent.refit_at) = (Some(Arc::new(online)), next_fit(given.len()));
    Ok(output)
}
