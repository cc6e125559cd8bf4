//! The settings of a fit. Each method has a builder with only the settings that it uses.

use serde::{Deserialize, Serialize};

use crate::runtime::error::{Error, Result, require};
use crate::tune::classical::Classical;
use crate::{Candidates, Distance, HalfLife, Kernel, Loss, Normalizer, Strategy};

/// The default number of folds.
pub(crate) const FOLDS: usize = 5;

/// A method with the settings that all methods share. The default is MixCOBRA.
///
/// Start from a constructor, or from a method's builder: [`StackParams`], [`VoteParams`],
/// [`LabelVoteParams`] or [`CobraParams`].
///
/// ```
/// use mixcobra::{Kernel, Loss, Params, VoteParams};
///
/// let median = Params::local_stacking().loss(Loss::Absolute).bounds(0.0, f64::INFINITY);
/// let cauchy = Params::from(VoteParams::default().kernel(Kernel::Cauchy)).seed(7);
/// ```
///
/// A local stack has no kernel to set:
///
/// ```compile_fail,E0599
/// mixcobra::StackParams::default().kernel(mixcobra::Kernel::Cauchy);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Params {
    /// `None` for a local stack.
    pub(super) vote: Option<VoteParams>,
    pub(super) time_order: Option<TimeOrder>,
    pub(super) max_models: Option<usize>,
    pub(super) loss: Loss,
    pub(super) seed: u32,
    pub(super) bounds: Bounds,
    pub(super) class_weights: Option<Vec<f64>>,
}

impl Default for Params {
    fn default() -> Self {
        VoteParams::default().into()
    }
}

impl Params {
    /// `LocalStackingRegressor`'s settings.
    pub fn local_stacking() -> Self {
        StackParams::default().into()
    }

    /// `LocalStackingClassifier`'s settings: a local stack under the log loss.
    pub fn local_stacking_classifier() -> Self {
        Self::local_stacking().loss(Loss::Log)
    }

    /// `GradientCOBRA`'s settings. Fit them on [`Features::predictions`](crate::Features::predictions).
    pub fn gradient_cobra() -> Self {
        VoteParams::gradient_cobra().into()
    }

    /// `COBRARegressor`'s settings.
    pub fn cobra() -> Self {
        CobraParams::default().into()
    }

    /// `CombinedClassifier`'s settings.
    pub fn combined_classifier() -> Self {
        LabelVoteParams::default().into()
    }

    setters! { Into::into;
        /// What the fit minimises; by default the squared loss. It must suit the targets.
        loss: Loss,
        /// Shuffles the folds, and draws every sample; by default 0.
        seed: u32,
        /// Among classes, these multiply the sample weights of each class's rows.
        class_weights: Vec<f64>,
    }

    /// In regression, values, intervals and quantiles stay within these. Either may be infinite.
    #[must_use]
    pub fn bounds(self, low: f64, high: f64) -> Self {
        Self { bounds: Bounds { low, high }, ..self }
    }

    /// Refuses numbers out of range, and settings that do not suit the kind of data.
    pub(crate) fn check(&self, classifying: bool, has_inputs: bool) -> Result<()> {
        self.loss.check_for(classifying)?;
        if self.vote.is_some() || self.time_order.is_some() {
            self.loss.check_of_residuals(classifying)?;
        }
        self.bounds.under(self.loss).check()?;
        self.bounds.check()?;
        self.time_order.iter().try_for_each(|order| order.half_life.check())?;
        if classifying && self.bounds != Bounds::default() {
            return Err(Error::WrongTask { classifying, request: "bounds" });
        }
        if !classifying && self.class_weights.is_some() {
            return Err(Error::WrongTask { classifying, request: "class weights" });
        }
        require(self.max_models != Some(0), "max_models", "at least 1", 0.0)?;
        let Some(vote) = &self.vote else { return Ok(()) };
        if has_inputs && vote.kind != VoteKind::Kernel {
            let method = "classical COBRA or a vote by labels";
            return Err(Error::WrongMethod { method, request: "use for inputs" });
        }
        vote.distance.check(usize::MAX)?;
        vote.kernel.check()?;
        vote.strategy.check(has_inputs && !vote.one_parameter)
    }
}

/// Local stacking, which tunes itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackParams {
    max_models: Option<usize>,
    time_order: Option<TimeOrder>,
}

impl StackParams {
    setters! { Some;
        /// The most base models that the answers may depend on, over all outputs; at least 1. Any
        /// limit, even `usize::MAX`, also drops the models without weight. See
        /// [`Model::used_models`](crate::Model::used_models).
        max_models: usize,
        /// Declares that the rows are in time order. By default they are exchangeable.
        time_order: TimeOrder,
    }
}

impl From<StackParams> for Params {
    fn from(StackParams { max_models, time_order }: StackParams) -> Self {
        let (loss, bounds) = Default::default();
        Self { vote: None, time_order, max_models, loss, seed: 0, bounds, class_weights: None }
    }
}

/// A kernel-weighted mean or vote: MixCOBRA, or GradientCOBRA when there are no inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct VoteParams {
    pub(super) kind: VoteKind,
    pub(super) distance: Distance,
    pub(super) kernel: Kernel,
    pub(super) normalizer: Normalizer,
    pub(super) input_constant: f64,
    pub(super) prediction_constant: f64,
    pub(super) strategy: Strategy,
    pub(super) folds: usize,
    pub(super) one_parameter: bool,
    time_order: Option<TimeOrder>,
}

/// Which builder a [`VoteParams`] came from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum VoteKind {
    Kernel,
    Labels,
    Classical(Classical),
}

impl Default for VoteParams {
    fn default() -> Self {
        Self {
            kind: VoteKind::Kernel,
            distance: Distance::default(),
            kernel: Kernel::default(),
            normalizer: Normalizer::default(),
            input_constant: 5.0,
            prediction_constant: 50.0,
            strategy: Strategy::default(),
            folds: FOLDS,
            one_parameter: false,
            time_order: None,
        }
    }
}

impl VoteParams {
    /// The default, with `GradientCOBRA`'s prediction constant of 30.
    pub fn gradient_cobra() -> Self {
        Self::default().prediction_constant(30.0)
    }

    setters! { Into::into;
        /// Compares rows in both spaces; by default Euclidean.
        distance: Distance,
        /// Turns the mixed distance into a weight; by default radial.
        kernel: Kernel,
        /// Centres and scales both spaces; by default standard.
        normalizer: Normalizer,
        /// Multiplies the inputs; by default 5. Above 0, and up to 1e30.
        input_constant: f64,
        /// Multiplies the predictions; by default 50. Above 0, and up to 1e30.
        prediction_constant: f64,
        /// The candidates; by default a grid of 300 x 300. See [`limits`](crate::limits).
        strategy: Strategy,
        /// The number of folds, from 2 to the number of rows; by default 5.
        folds: usize,
        /// Uses one distance on the joined columns, so that only beta is tuned.
        one_parameter: bool,
        /// Declares that the rows are in time order. By default they are exchangeable.
        time_order: TimeOrder,
    }
}

impl From<VoteParams> for Params {
    fn from(vote: VoteParams) -> Self {
        Self { time_order: vote.time_order, vote: Some(vote), ..Self::local_stacking() }
    }
}

/// A vote by the base models' labels as they are, without normalisation: `CombinedClassifier`.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelVoteParams {
    distance: Distance,
    kernel: Kernel,
    strategy: Strategy,
    folds: usize,
}

impl Default for LabelVoteParams {
    fn default() -> Self {
        let (kernel, strategy) = Default::default();
        Self { distance: Distance::Hamming, kernel, strategy, folds: FOLDS }
    }
}

impl LabelVoteParams {
    setters! { Into::into;
        /// Compares rows of labels; by default Hamming.
        distance: Distance,
        /// As in [`VoteParams::kernel`].
        kernel: Kernel,
        /// As in [`VoteParams::strategy`]. Only its betas count.
        strategy: Strategy,
        /// As in [`VoteParams::folds`].
        folds: usize,
    }
}

impl From<LabelVoteParams> for Params {
    fn from(LabelVoteParams { distance, kernel, strategy, folds }: LabelVoteParams) -> Self {
        let kind = VoteKind::Labels;
        VoteParams { kind, distance, kernel, strategy, folds, ..VoteParams::default() }.into()
    }
}

/// Classical COBRA: a row votes if at least `min_agree` models are within `epsilon` of the query.
///
/// In its [`Tuned`](crate::Tuned), `alpha` stands for epsilon and `beta` for `min_agree`.
#[derive(Clone, Debug, PartialEq)]
pub struct CobraParams {
    /// `None` for the adaptive search.
    epsilons: Option<Candidates>,
    min_agree: Option<Vec<usize>>,
    folds: usize,
}

impl Default for CobraParams {
    fn default() -> Self {
        Self { epsilons: Some(Classical::default().epsilons), min_agree: None, folds: FOLDS }
    }
}

impl CobraParams {
    setters! { Into::into;
        /// In the units of the target. The default 300 are evenly spaced in the log, from the
        /// smallest to the largest gaps between the voters' predictions.
        epsilons: Candidates,
        /// The counts to try; by default from 1 to the number of models.
        min_agree: Vec<usize>,
        /// As in [`VoteParams::folds`].
        folds: usize,
    }

    /// Searches for epsilon as [`Strategy::Adaptive`] does, in place of the `epsilons`.
    #[must_use]
    pub fn adaptive(self) -> Self {
        Self { epsilons: None, ..self }
    }
}

impl From<CobraParams> for Params {
    fn from(CobraParams { epsilons, min_agree, folds }: CobraParams) -> Self {
        let strategy = if epsilons.is_some() { Strategy::default() } else { Strategy::Adaptive };
        let epsilons = epsilons.unwrap_or(Classical::default().epsilons);
        let kind = VoteKind::Classical(Classical { epsilons, min_agree });
        VoteParams { kind, strategy, folds, ..VoteParams::default() }.into()
    }
}

/// For rows in time order: how fast old ones fade, and how late their targets come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeOrder {
    pub(super) half_life: HalfLife,
    pub(super) delay: usize,
}

impl TimeOrder {
    /// The length of the memory follows the data.
    pub fn auto() -> Self {
        Self { half_life: HalfLife::Auto, delay: 0 }
    }

    /// A row counts half as much after this many more `rows`: at least 1.
    pub fn half_life(rows: f64) -> Self {
        Self { half_life: HalfLife::Rows(rows), delay: 0 }
    }

    setters! { Into::into;
        /// The rows whose targets are still unknown when a batch is predicted; by default 0.
        delay: usize,
    }
}

/// The range of a regression's answers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bounds {
    low: f64,
    high: f64,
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

    /// The targets of a deviance are never negative.
    pub(crate) fn under(self, loss: Loss) -> Self {
        if let Loss::Tweedie { .. } = loss { Self { low: self.low.max(0.0), ..self } } else { self }
    }

    pub(crate) fn check(self) -> Result<()> {
        require(self.low < self.high, "the lower of bounds", "below the upper", self.low)
    }
}
