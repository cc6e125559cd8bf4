//! The one fit: rows are read and folded, and each output gets a tuned rule.

use std::sync::Arc;

use super::Model;
use super::growth::Growth;
use super::head::{Derived, Head, Rule, Settings, Training, Trial};
use super::params::{FitOptions, Method, Params, Plugins};
use super::reader::{Format, Inputs, Reader};
use super::spaces::Basis;
use super::vote::Vote;
use crate::data::copies::group_copies;
use crate::data::encoder::Encoder;
use crate::data::features::Table;
use crate::data::outliers::without_gross_errors;
use crate::data::predictions::are_probabilities;
use crate::data::weights::relative_weights;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::copied;
use crate::runtime::stored::Lazy;
use crate::stack::Stack;
use crate::{Coding, Control, Distance, Features, Folds, HalfLife, Loss, Names, Targets, Tuned};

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
        let ordered = self.half_life != HalfLife::None;
        let merged = if ordered || options.copies_grouped {
            None
        } else {
            let compared = rows.inputs.unwrap_or(rows.predictions);
            group_copies(compared, &targets, options.weights, options.groups)?
        };
        let groups = merged.as_deref().or(options.groups);

        let settings = self.settings(&plugins.custom);
        let weights = settings.weigh(&targets[0], options.weights)?;
        let relative = relative_weights(Some(&weights), rows.len())?;
        let folds = Arc::new(self.folds_for(&targets[0], options.folds, groups)?);
        let format = self.format(rows, &targets, &relative, &options, &plugins.custom)?;

        let (mut heads, mut searches) = (Vec::new(), Vec::new());
        for (output, targets) in targets.into_iter().enumerate() {
            // A stack that follows a stream can take up a model that starts to answer later.
            if !(ordered && self.method == Method::Stack) {
                format.require_answers(rows.predictions, output)?;
            }
            let (reader, read) = Reader::fit(format.clone(), output, rows, &targets, &relative)?;
            // A vote is a mean, which one gross error would move as far as it likes.
            let robust = matches!(self.loss, Loss::Absolute | Loss::Huber { .. });
            let votes = (robust && self.method != Method::Stack)
                .then(|| without_gross_errors(read.view(), &targets, &relative))
                .transpose()?;
            let basis = Basis {
                reader: &reader,
                rows: read.view(),
                targets: &targets,
                weights: votes.as_ref().unwrap_or(&relative),
                reference: options.reference,
            };
            let vote = (self.method != Method::Stack)
                .then(|| Vote::fit(self, &basis, &folds, plugins, control))
                .transpose()?;
            let training = Training {
                rows: Table {
                    inputs: reader.standardise(&read)?.inputs,
                    predictions: read.predictions,
                },
                targets,
                // A weight too small to vote is too small for anything else.
                weights: crate::runtime::memory::TryVec::try_vec(
                    weights
                        .iter()
                        .zip(&relative)
                        .map(|(weight, relative)| weight * f64::from(*relative > 0.0)),
                )?,
                groups: groups.map(copied).transpose()?,
            };
            drop(read.inputs);
            let (rule, tuned, trial) = match vote {
                Some((vote, tuned)) => (Rule::Vote(Box::new(vote)), tuned, None),
                None => {
                    let sample = training.sample(&reader, &settings);
                    control.announce(format_args!("Fitting the local stack"));
                    let (stack, tuning) = control
                        .install(|| Stack::fit(sample, &folds, settings.criterion()?, control))?;
                    let trial = Trial::of_stack(tuning.held_out, &training.weights, self.bounds)?;
                    (
                        Rule::Stack(Arc::new(stack)),
                        Tuned::new(tuning.best, tuning.score, vec![tuning.surface]),
                        Some(trial),
                    )
                }
            };
            let derived = Arc::new(Derived { trial: Lazy::new(trial), ..Derived::default() });
            let mut head = Head {
                settings: settings.clone(),
                reader,
                rule,
                training: Arc::new(training),
                folds: folds.clone(),
                derived,
                growth: Growth::default(),
            };
            if ordered {
                head.rehearse(rows, control)?;
            }
            heads.push(head);
            searches.push(tuned);
        }
        Ok((Model { heads, names: Arc::new(Names::default()) }, searches))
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
                return Err(Error::Unsupported(
                    "only a regression may have several outputs".into(),
                ));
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
                require_size("classes, for one chance a model", 2, classes.unwrap_or(0))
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
                if tau != 0.5 && self.method != Method::Stack && custom.aggregator.is_none() =>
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
            bounds: self.bounds,
            class_weights: self.class_weights.clone(),
            half_life: self.half_life,
            delay: self.delay,
            seed: self.seed,
        }
    }

    fn folds_for(
        &self,
        targets: &Targets,
        given: Option<&Folds>,
        groups: Option<&[usize]>,
    ) -> Result<Folds> {
        let mut folds = match given {
            Some(folds) => folds.try_clone()?,
            None if self.half_life != HalfLife::None => {
                Folds::in_time_order(targets.len(), self.folds)?
            }
            None if self.method == Method::Stack => Folds::leave_one_out(targets.len())?,
            None => Folds::k_fold(targets.len(), self.folds, Some(self.seed), targets.codes())?,
        };
        folds.check(targets.len())?;
        if self.half_life != HalfLife::None && !folds.keep_time_order(targets.len()) {
            return Err(Error::Unsupported(
                "a half-life puts the rows in time order, which the folds must keep".into(),
            ));
        }
        if let Some(groups) = groups
            && folds.groups.is_none()
            && !folds.keep_apart(groups)?
        {
            folds.groups = Some(copied(groups)?);
        }
        Ok(folds)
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
        let compares_labels = self.method == Method::LabelVote
            && (self.distance == Distance::Hamming || custom.distance.is_some());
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
