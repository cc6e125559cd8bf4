//! The settings of a fit, from Python's `EngineParams`.

use std::collections::HashMap;

use pyo3::prelude::*;

use super::convert::*;
use crate::runtime::error::require;
use crate::{
    Candidates, CobraParams, Descent, Error, LabelVoteParams, Params, Result, Speed, StackParams,
    StepRule, Strategy, TimeOrder, VoteParams,
};

/// The candidates themselves, or the number of points on the default axis.
#[derive(FromPyObject)]
pub(super) enum Axis<'py> {
    Given(List<'py>),
    Default(usize),
}

impl Axis<'_> {
    pub(super) fn candidates(&self) -> Result<Candidates> {
        Ok(match self {
            Self::Given(values) => Candidates::Given(floats(values)?),
            Self::Default(points) => Candidates::Default(*points),
        })
    }
}

/// A gradient optimizer's `_rule`: the parameters of its step, by name.
#[derive(FromPyObject)]
pub(super) struct StepParameters(HashMap<String, f64>);

impl StepParameters {
    pub(super) fn step_rule(&self) -> StepRule {
        match ["momentum", "beta1", "beta2"].map(|name| self.0.get(name).copied()) {
            [Some(momentum), ..] => StepRule::Momentum { momentum },
            [_, Some(beta1), Some(beta2)] => StepRule::Adam { beta1, beta2 },
            _ => StepRule::Plain,
        }
    }
}

/// The attributes of a gradient optimizer.
#[derive(FromPyObject)]
pub(super) struct GradientOptimizer {
    #[pyo3(attribute("_rule"))]
    rule: StepParameters,
    learning_rate: f64,
    speed: String,
    max_iter: usize,
    tol: f64,
    n_tries: usize,
    init_range: Option<[f64; 2]>,
}

impl GradientOptimizer {
    pub(super) fn descent(&self) -> Result<Descent> {
        let speed = match self.speed.as_str() {
            "constant" => Speed::Constant,
            "linear" => Speed::Linear,
            "log" => Speed::Log,
            "sqrt_root" => Speed::Root,
            "quad" => Speed::Quadratic,
            "exp" => Speed::Exponential,
            name => {
                let expected = "one of constant, linear, log, sqrt_root, quad, exp";
                return Err(Error::UnknownName { setting: "speed", expected, name: name.into() });
            }
        };
        let descent = Descent {
            rule: self.rule.step_rule(),
            learning_rate: self.learning_rate,
            speed,
            steps: self.max_iter,
            tolerance: self.tol,
            tries: self.n_tries,
            start_range: self.init_range,
            ..Descent::default()
        };
        descent.check().map(|()| descent)
    }
}

#[derive(FromPyObject)]
enum HalfLife {
    Rows(f64),
    Word(String),
}

/// Whatever is `None` keeps the method's default.
#[derive(FromPyObject)]
struct EngineParams<'py> {
    method: String,
    distance: Option<Named>,
    kernel: Option<Named>,
    loss: Option<Named>,
    normalizer: Option<String>,
    input_constant: Option<f64>,
    prediction_constant: Option<f64>,
    alphas: Axis<'py>,
    betas: Axis<'py>,
    adaptive: bool,
    descent: Option<GradientOptimizer>,
    min_agree: Option<Vec<usize>>,
    max_models: Option<usize>,
    seed: u32,
    one_parameter: bool,
    low: f64,
    high: f64,
    class_weights: Option<List<'py>>,
    half_life: Option<HalfLife>,
    delay: usize,
}

/// Calls a builder's `setter` if there is a `value`.
fn set<B, T>(builder: B, setter: impl Fn(B, T) -> B, value: Option<T>) -> B {
    value.into_iter().fold(builder, setter)
}

impl EngineParams<'_> {
    fn strategy(&self) -> Result<Strategy> {
        let (alphas, betas) = (self.alphas.candidates()?, self.betas.candidates()?);
        let Some(optimizer) = &self.descent else {
            return Ok(if self.adaptive {
                Strategy::Adaptive
            } else {
                Strategy::Grid { alphas, betas }
            });
        };
        let [alphas, betas] = [alphas, betas].map(|axis| axis.given().map(<[f64]>::to_vec));
        Ok(Strategy::Descent(Descent { alphas, betas, ..optimizer.descent()? }))
    }

    fn time_order(&self) -> Result<Option<TimeOrder>> {
        let order = match &self.half_life {
            None => {
                let delay = self.delay as f64;
                return require(delay == 0.0, "a delay without a half_life", "0", delay)
                    .map(|()| None);
            }
            Some(HalfLife::Rows(rows)) => TimeOrder::half_life(*rows),
            Some(HalfLife::Word(word)) if word.trim().eq_ignore_ascii_case("auto") => {
                TimeOrder::auto()
            }
            Some(HalfLife::Word(word)) => {
                let (setting, expected) = ("half_life", "None, a number of rows or \"auto\"");
                return Err(Error::UnknownName { setting, expected, name: word.clone() });
            }
        };
        Ok(Some(order.delay(self.delay)))
    }

    fn method(&self) -> Result<Params> {
        let distance = self.distance.as_ref().map(Named::distance).transpose()?;
        let kernel = self.kernel.as_ref().map(Named::kernel).transpose()?;
        let mut vote = match self.method.as_str() {
            "mix" => VoteParams::default(),
            "gradient" => VoteParams::gradient_cobra(),
            "stack" => {
                let stack = set(StackParams::default(), StackParams::max_models, self.max_models);
                return Ok(set(stack, StackParams::time_order, self.time_order()?).into());
            }
            "combined" => {
                let vote = LabelVoteParams::default().strategy(self.strategy()?);
                let vote = set(vote, LabelVoteParams::distance, distance);
                return Ok(set(vote, LabelVoteParams::kernel, kernel).into());
            }
            "classical" => {
                let cobra = CobraParams::default().epsilons(self.betas.candidates()?);
                let cobra = set(cobra, CobraParams::min_agree, self.min_agree.clone());
                return Ok(if self.adaptive { cobra.adaptive() } else { cobra }.into());
            }
            name => return Err(unknown("the method", name)),
        };
        vote = set(vote, VoteParams::distance, distance);
        vote = set(vote, VoteParams::kernel, kernel);
        vote = set(
            vote,
            VoteParams::normalizer,
            self.normalizer.as_deref().map(normalizer).transpose()?,
        );
        vote = set(vote, VoteParams::input_constant, self.input_constant);
        vote = set(vote, VoteParams::prediction_constant, self.prediction_constant);
        vote = set(vote, VoteParams::time_order, self.time_order()?);
        Ok(vote.strategy(self.strategy()?).one_parameter(self.one_parameter).into())
    }
}

/// Checked settings.
#[pyclass(name = "Params", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyParams(pub(super) Params);

#[pymethods]
impl PyParams {
    #[new]
    fn new(settings: EngineParams, classifying: bool, has_inputs: bool) -> Result<Self> {
        let mut params = settings.method()?.seed(settings.seed).bounds(settings.low, settings.high);
        params = set(params, Params::loss, settings.loss.as_ref().map(Named::loss).transpose()?);
        params = set(params, Params::class_weights, optional_floats(&settings.class_weights)?);
        params.check(classifying, has_inputs).map(|()| Self(params))
    }
}
