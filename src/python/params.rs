//! The settings of a fit, from Python's `Recipe`.

use std::collections::HashMap;

use pyo3::prelude::*;

use super::convert::*;
use crate::{
    Bounds, Candidates, Classical, Descent, Error, HalfLife, Method, Params, Result, Speed,
    StepRule, Strategy,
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
pub(super) struct Rule(HashMap<String, f64>);

impl Rule {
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
    rule: Rule,
    learning_rate: f64,
    speed: String,
    max_iter: usize,
    tol: f64,
    n_tries: usize,
    init_range: Option<[f64; 2]>,
}

impl GradientOptimizer {
    pub(super) fn descent(&self) -> Result<Descent> {
        let speeds = [
            ("constant", Speed::Constant),
            ("linear", Speed::Linear),
            ("log", Speed::Log),
            ("sqrt_root", Speed::Root),
            ("quad", Speed::Quadratic),
            ("exp", Speed::Exponential),
        ];
        let Some(&(_, speed)) = speeds.iter().find(|(name, _)| *name == self.speed) else {
            let known = speeds.map(|(name, _)| name).join(", ");
            return Err(Error::Unsupported(format!(
                "speed must be one of {known}, got {:?}",
                self.speed
            )));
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
enum Memory {
    Rows(f64),
    Word(String),
}

/// Whatever is `None` keeps the method's default.
#[derive(FromPyObject)]
struct Recipe<'py> {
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
    seed: u32,
    one_parameter: bool,
    low: f64,
    high: f64,
    class_weights: Option<List<'py>>,
    half_life: Option<Memory>,
    delay: usize,
}

/// Checked settings.
#[pyclass(name = "Params", module = "mixcobra._mixcobra", frozen)]
pub(super) struct PyParams(pub(super) Params);

#[pymethods]
impl PyParams {
    #[new]
    fn new(recipe: Recipe, classifying: bool, has_inputs: bool) -> Result<Self> {
        let (alphas, betas) = (recipe.alphas.candidates()?, recipe.betas.candidates()?);
        let mut params = match recipe.method.as_str() {
            "mix" => Params::default(),
            "gradient" => Params::gradient_cobra(),
            "combined" => Params::combined_classifier(),
            "stack" => Params::local_stacking(),
            "classical" => {
                let classical = Classical { epsilons: betas.clone(), min_agree: recipe.min_agree };
                Params { method: Method::Classical(classical), ..Params::default() }
            }
            name => return Err(Error::Unsupported(format!("unknown method {name:?}"))),
        };
        params.strategy = match (&recipe.descent, &params.method) {
            (Some(optimizer), _) => {
                let [alphas, betas] = [alphas, betas].map(|axis| axis.given().map(<[f64]>::to_vec));
                Strategy::Descent(Descent { alphas, betas, ..optimizer.descent()? })
            }
            _ if recipe.adaptive => Strategy::Adaptive,
            (_, Method::Vote | Method::LabelVote) => Strategy::Grid { alphas, betas },
            _ => params.strategy,
        };
        let params = Params {
            distance: recipe.distance.map_or(Ok(params.distance), |named| named.distance())?,
            kernel: recipe.kernel.map_or(Ok(params.kernel), |named| named.kernel())?,
            loss: recipe.loss.map_or(Ok(params.loss), |named| named.loss())?,
            normalizer: recipe
                .normalizer
                .map_or(Ok(params.normalizer), |name| normalizer(&name))?,
            input_constant: recipe.input_constant.unwrap_or(params.input_constant),
            prediction_constant: recipe.prediction_constant.unwrap_or(params.prediction_constant),
            seed: recipe.seed,
            one_parameter: recipe.one_parameter,
            bounds: Bounds { low: recipe.low, high: recipe.high },
            class_weights: optional_floats(&recipe.class_weights)?,
            delay: recipe.delay,
            half_life: match recipe.half_life {
                None => HalfLife::None,
                Some(Memory::Rows(rows)) => HalfLife::Rows(rows),
                Some(Memory::Word(word)) if word.trim().eq_ignore_ascii_case("auto") => {
                    HalfLife::Auto
                }
                Some(Memory::Word(word)) => {
                    return Err(Error::Unsupported(format!(
                        "half_life must be None, a number of rows or \"auto\", got {word:?}"
                    )));
                }
            },
            ..params
        };
        params.check(classifying, has_inputs).map(|()| Self(params))
    }
}
