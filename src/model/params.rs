//! The settings of a fit.

use ndarray::ArrayRef2;
use serde::{Deserialize, Serialize};

use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require};
use crate::stream::HalfLife;
use crate::tune::objective::Cluster;
use crate::tune::score_function::CustomOptimizer;
use crate::{
    Classical, Coding, Column, Control, Distance, Folds, Kernel, Loss, Normalizer, Strategy,
    Targets,
};

/// The settings of a fit. The default is MixCOBRA's, and each other estimator has a constructor.
///
/// | Field | Default | Purpose | Range |
/// | --- | --- | --- | --- |
/// | `method` | vote | How rows become a prediction | |
/// | `distance` | Euclidean | Compares rows in both spaces | |
/// | `kernel` | radial | Turns the mixed distance into a weight | |
/// | `loss` | squared | What the fit minimises | Must suit the targets |
/// | `normalizer` | standard | Centres and scales both spaces | |
/// | `input_constant` | 5 | Multiplies the inputs | Above 0, up to 1e30 |
/// | `prediction_constant` | 50 | Multiplies the predictions | Above 0, up to 1e30 |
/// | `strategy` | 300 x 300 grid | The candidates | See [`limits`](crate::limits) |
/// | `folds` | 5 | Folds, stratified among classes. A stack leaves one row out instead | 2 to the number of rows |
/// | `seed` | 0 | Shuffles the folds, and draws every sample | |
/// | `one_parameter` | false | One distance on the joined columns; only beta is tuned | |
/// | `bounds` | none | Values, intervals and quantiles stay inside | |
/// | `class_weights` | none | Multiply the sample weights, class by class | 0 or more |
/// | `half_life` | none | How fast old rows fade. Any other declares that the rows are in time order | At least 1 row |
/// | `delay` | 0 | The rows whose targets are still out when a batch is predicted | Needs a half-life |
///
/// A setting that the method has no use for must keep its default, or the fit is refused.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the table above covers each field")]
pub struct Params {
    pub method: Method,
    pub distance: Distance,
    pub kernel: Kernel,
    pub loss: Loss,
    pub normalizer: Normalizer,
    pub input_constant: f64,
    pub prediction_constant: f64,
    pub strategy: Strategy,
    pub folds: usize,
    pub seed: u32,
    pub one_parameter: bool,
    pub bounds: Bounds,
    pub class_weights: Option<Vec<f64>>,
    pub half_life: HalfLife,
    pub delay: usize,
}

/// How rows become a prediction.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Method {
    /// A kernel-weighted mean or vote: MixCOBRA, or GradientCOBRA when there are no inputs.
    #[default]
    Vote,
    /// A vote by the models' labels as they are, without normalisation: `CombinedClassifier`.
    LabelVote,
    /// Classical COBRA. It searches its own candidates, or else follows [`Strategy::Adaptive`].
    Classical(Classical),
    /// Local stacking, which tunes itself.
    Stack,
}

/// The range of a regression's answers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// May be minus infinity.
    pub low: f64,
    /// May be infinity.
    pub high: f64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { low: f64::NEG_INFINITY, high: f64::INFINITY }
    }
}

impl Bounds {
    pub(crate) fn clamp(self, value: f64) -> f64 {
        value.max(self.low).min(self.high)
    }

    pub(crate) fn check(self) -> Result<()> {
        require(self.low < self.high, "the lower of bounds", "below the upper", self.low)
    }
}

impl Default for Params {
    fn default() -> Self {
        Self {
            method: Method::default(),
            distance: Distance::default(),
            kernel: Kernel::default(),
            loss: Loss::default(),
            normalizer: Normalizer::default(),
            input_constant: 5.0,
            prediction_constant: 50.0,
            strategy: Strategy::default(),
            folds: 5,
            seed: 0,
            one_parameter: false,
            bounds: Bounds::default(),
            class_weights: None,
            half_life: HalfLife::default(),
            delay: 0,
        }
    }
}

impl Params {
    /// `LocalStackingRegressor`'s settings.
    pub fn local_stacking() -> Self {
        Self { method: Method::Stack, ..Self::default() }
    }

    /// `LocalStackingClassifier`'s settings.
    pub fn local_stacking_classifier() -> Self {
        Self { loss: Loss::Log, ..Self::local_stacking() }
    }

    /// `GradientCOBRA`'s settings. Fit them on [`Features::predictions`](crate::Features::predictions).
    pub fn gradient_cobra() -> Self {
        Self { prediction_constant: 30.0, ..Self::default() }
    }

    /// `COBRARegressor`'s settings.
    pub fn cobra() -> Self {
        Self { method: Method::Classical(Classical::default()), ..Self::default() }
    }

    /// `CombinedClassifier`'s settings.
    pub fn combined_classifier() -> Self {
        Self { method: Method::LabelVote, distance: Distance::Hamming, ..Self::default() }
    }

    /// Refuses settings that no data could suit. `has_inputs` says that inputs will be passed.
    pub fn check(&self, classifying: bool, has_inputs: bool) -> Result<()> {
        self.distance.check(usize::MAX)?;
        self.kernel.check()?;
        self.loss.check_for(classifying)?;
        self.bounds.check()?;
        self.half_life.check()?;
        let usual = Self::default();
        let (stack, classical) =
            (self.method == Method::Stack, matches!(self.method, Method::Classical(_)));
        let scaled =
            (self.normalizer, self.input_constant, self.prediction_constant, self.one_parameter)
                != (
                    usual.normalizer,
                    usual.input_constant,
                    usual.prediction_constant,
                    usual.one_parameter,
                );
        let searched = self.strategy != usual.strategy;
        let listed = matches!(&self.method, Method::Classical(classical) if classical.epsilons.given().is_some());
        let idle = [
            ("a delay without a half_life", self.delay > 0 && self.half_life == HalfLife::None),
            (
                "half_life",
                (classical || self.method == Method::LabelVote) && self.half_life != HalfLife::None,
            ),
            ("bounds", classifying && self.bounds != usual.bounds),
            ("class_weights", !classifying && self.class_weights.is_some()),
            (
                "distance or kernel",
                (stack || classical)
                    && (self.distance, self.kernel) != (usual.distance, usual.kernel),
            ),
            ("normalisation", self.method != Method::Vote && scaled),
            (
                "strategy",
                searched && (stack || listed || (classical && self.strategy != Strategy::Adaptive)),
            ),
            ("folds", stack && self.folds != usual.folds),
            ("inputs", has_inputs && (classical || self.method == Method::LabelVote)),
        ];
        if let Some((setting, _)) = idle.into_iter().find(|&(_, is_idle)| is_idle) {
            return Err(Error::Unsupported(format!(
                "this method and these targets have no use for {setting}: leave the default"
            )));
        }
        self.strategy.check(has_inputs && !self.one_parameter)
    }
}

/// The optional parts of [`Params::fit_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct FitOptions<'a> {
    /// Multiply each row's votes and its loss.
    pub weights: Option<&'a [f64]>,
    /// No row helps to predict a scored row of its own group.
    pub groups: Option<&'a [usize]>,
    /// Replace the shuffled folds.
    pub folds: Option<&'a Folds>,
    /// Reports progress, and cancels.
    pub control: Option<&'a Control>,
    /// What each column of inputs is; by default a number.
    pub columns: Option<&'a [Column]>,
    /// What each column of predictions holds.
    pub coding: Coding,
    /// Lets the predictions serve as the inputs too, for a MixCOBRA without inputs.
    pub predictions_as_inputs: bool,
    /// Says that `groups` already holds the copies of each row, by [`group_copies`](crate::group_copies).
    pub copies_grouped: bool,
    /// The rows whose size [`Normalizer::MaxAbs`] divides by, if they are more than the voters.
    pub reference: Option<Reference<'a>>,
    /// The caller's own code.
    pub plugins: Option<&'a Plugins>,
}

/// All the rows that a fit was given, of which the voters are a part.
#[derive(Clone, Copy, Debug)]
pub struct Reference<'a> {
    /// Their inputs, if the model compares any.
    pub inputs: Option<&'a ArrayRef2<f64>>,
    /// Their targets, for each output.
    pub targets: &'a [Targets],
    /// Rows of zero weight do not count.
    pub weights: Option<&'a [f64]>,
}

/// The caller's own code in a fit.
#[derive(Default)]
pub struct Plugins {
    /// Formulas, which the model keeps.
    pub custom: CustomFormulas,
    /// Replaces the search of the [`Strategy`].
    pub optimizer: Option<Box<dyn CustomOptimizer + Send + Sync>>,
    /// Shares the search among machines.
    pub cluster: Option<Box<dyn Cluster + Send + Sync>>,
}

impl std::fmt::Debug for Plugins {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Plugins").finish_non_exhaustive()
    }
}
