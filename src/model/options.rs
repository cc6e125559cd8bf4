//! The optional arguments of a fit, of learning and of a prediction.

use ndarray::ArrayRef2;

use crate::formula::custom::CustomFormulas;
use crate::tune::objective::Cluster;
use crate::tune::score_function::CustomOptimizer;
use crate::{Coding, Column, Control, Folds, Targets};

/// The options of [`Params::fit_with`](crate::Params::fit_with).
#[derive(Clone, Copy, Debug, Default)]
pub struct FitOptions<'a> {
    pub(crate) weights: Option<&'a [f64]>,
    pub(crate) groups: Option<&'a [usize]>,
    pub(crate) folds: Option<&'a Folds>,
    pub(crate) control: Option<&'a Control>,
    pub(crate) columns: Option<&'a [Column]>,
    pub(crate) coding: Coding,
    pub(crate) plugins: Option<&'a Plugins>,
    /// Whether the predictions serve as the inputs too.
    pub(crate) predictions_as_inputs: bool,
    /// Whether `groups` already holds the copies of each row.
    pub(crate) copies_grouped: bool,
    pub(crate) reference: Option<Reference<'a>>,
}

impl<'a> FitOptions<'a> {
    setters! { Some;
        /// Multiply each row's votes and its loss.
        weights: &'a [f64],
        /// No row helps to predict a scored row of its own group.
        groups: &'a [usize],
        /// Replace the method's folds.
        folds: &'a Folds,
        /// Reports progress, and cancels.
        control: &'a Control,
        /// What each column of inputs is; by default a number.
        columns: &'a [Column],
        /// Custom code.
        plugins: &'a Plugins,
    }
    setters! { Into::into;
        /// What each column of predictions holds; by default numbers.
        coding: Coding,
    }
}

/// All the rows of a Python fit, of which the voters are a part. The `max_abs` normalizer divides
/// by their size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reference<'a> {
    pub(crate) inputs: Option<&'a ArrayRef2<f64>>,
    /// For each output.
    pub(crate) targets: &'a [Targets],
    pub(crate) weights: Option<&'a [f64]>,
}

/// Custom code in a fit. Start from the default, and set its fields.
#[derive(Default)]
#[non_exhaustive]
pub struct Plugins {
    /// Formulas, which the model keeps.
    pub custom: CustomFormulas,
    /// Replaces the search of the [`Strategy`](crate::Strategy).
    pub optimizer: Option<Box<dyn CustomOptimizer + Send + Sync>>,
    /// Shares the search among machines.
    pub cluster: Option<Box<dyn Cluster + Send + Sync>>,
}

impl std::fmt::Debug for Plugins {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Plugins").finish_non_exhaustive()
    }
}

/// The options of [`Model::partial_fit_with`](crate::Model::partial_fit_with) and
/// [`Model::replay`](crate::Model::replay).
#[derive(Clone, Copy, Debug, Default)]
pub struct LearnOptions<'a> {
    pub(crate) weights: Option<&'a [f64]>,
    pub(crate) groups: Option<&'a [usize]>,
    pub(crate) in_sample: Option<&'a [bool]>,
    pub(crate) control: Option<&'a Control>,
}

impl<'a> LearnOptions<'a> {
    setters! { Some;
        /// In the scale of the fit's weights, in which a row without one has 1.
        weights: &'a [f64],
        /// In the numbers of the fit's groups.
        groups: &'a [usize],
        /// Whether the base models were trained on each row. Such a row is learned, but not scored.
        in_sample: &'a [bool],
        /// Reports progress, and cancels.
        control: &'a Control,
    }
}

/// Values that replace a vote's tuned ones in [`Model::evaluate_with`](crate::Model::evaluate_with).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub struct Overrides {
    pub(crate) alpha: Option<f64>,
    pub(crate) beta: Option<f64>,
    pub(crate) epsilon: Option<f64>,
    pub(crate) min_agree: Option<usize>,
    /// Lets a custom aggregator pick a class by its own rule.
    pub(crate) decide: bool,
}

impl Overrides {
    setters! { Some;
        /// Multiplies the distance between inputs.
        alpha: f64,
        /// Multiplies the distance between predictions; the bandwidth when there is only one space.
        beta: f64,
        /// Classical COBRA's tolerance.
        epsilon: f64,
        /// Classical COBRA's number of models that must agree.
        min_agree: usize,
    }

    pub(super) fn has_values(self) -> bool {
        Self { decide: false, ..self } != Self::default()
    }
}
