//! Gradient descent with an adaptive step size, on any function of a few numbers.
//!
//! A step is kept if it lowers the score. Either way, the minimum of the parabola through the old
//! score, its slope and the new score sets the next rate, as in a line search by interpolation.

use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::solve::adam::Adam;

/// How a gradient becomes a step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum StepRule {
    /// Straight down the gradient.
    #[default]
    Plain,
    /// Adds a share of the previous step.
    Momentum {
        /// That share.
        momentum: f64,
    },
    /// Divides a running mean of the gradient by its running root mean square.
    Adam {
        /// The decay rate of the mean.
        beta1: f64,
        /// The decay rate of the mean square.
        beta2: f64,
    },
}

/// How the rate grows with the step's number `t`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Speed {
    /// 1.
    #[default]
    Constant,
    /// `t`.
    Linear,
    /// `ln(1 + t)`.
    Log,
    /// The root of `t`.
    Root,
    /// `t^2`.
    Quadratic,
    /// `exp(t - 1)`.
    Exponential,
}

/// The settings of [`Strategy::Descent`](crate::Strategy::Descent).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Descent {
    /// How a gradient becomes a step.
    pub rule: StepRule,
    /// The length of the first step.
    pub learning_rate: f64,
    /// The schedule of later rates.
    pub speed: Speed,
    /// The most steps.
    pub steps: usize,
    /// The search ends when steps change the log of the score by less than this.
    pub tolerance: f64,
    /// Points on each axis of the coarse grid whose best is the start.
    pub tries: usize,
    /// The range of that grid; by default it follows the data's own distances.
    pub start_range: Option<[f64; 2]>,
    /// Alphas to start from instead. The descent stays within their range.
    pub alphas: Option<Vec<f64>>,
    /// The same for beta.
    pub betas: Option<Vec<f64>>,
}

impl Default for Descent {
    fn default() -> Self {
        Self {
            rule: StepRule::default(),
            learning_rate: 0.01,
            speed: Speed::default(),
            steps: 300,
            tolerance: 1e-7,
            tries: 16,
            start_range: None,
            alphas: None,
            betas: None,
        }
    }
}

/// A function that is descended, and the rule that steps on it.
pub(crate) trait Differentiable {
    fn value(&mut self, point: &[f64]) -> Result<f64>;
    fn gradient(&mut self, point: &[f64]) -> Result<Vec<f64>>;
    /// The next point. `restart` says that earlier steps are to be forgotten.
    fn step(&mut self, x: &[f64], rate: f64, grad: &[f64], restart: bool) -> Result<Vec<f64>>;
}

/// One scored point, with the gradient and the rate that led there.
#[derive(Clone)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub(crate) struct Step {
    pub(crate) x: Vec<f64>,
    pub(crate) score: f64,
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    pub(crate) grad: Vec<f64>,
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    pub(crate) lr: f64,
}

impl StepRule {
    /// `memory` starts empty, and holds the rule's running sums.
    pub(crate) fn step(
        self,
        point: &[f64],
        rate: f64,
        gradient: &[f64],
        memory: &mut Vec<f64>,
    ) -> Vec<f64> {
        /// Keeps Adam's division finite where the gradient vanishes.
        const EPSILON: f64 = 1e-8;
        memory.resize(3 * point.len(), 0.0);
        let parts = point.iter().zip(gradient).zip(memory.as_chunks_mut::<3>().0);
        parts
            .map(|((x, slope), [mean, square, count])| match self {
                Self::Plain => x - rate * slope,
                Self::Momentum { momentum } => {
                    *mean = momentum * *mean - rate * slope;
                    x + *mean
                }
                Self::Adam { beta1, beta2 } => {
                    *count += 1.0;
                    let (adam, mut moments) =
                        (Adam::at(*count, [beta1, beta2], EPSILON), [*mean, *square]);
                    let direction = adam.direction(&mut moments, *slope, slope * slope);
                    [*mean, *square] = moments;
                    x - rate * direction
                }
            })
            .collect()
    }
}

impl Speed {
    fn factor(self, step: f64) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Linear => step,
            Self::Log => step.ln_1p(),
            Self::Root => step.sqrt(),
            Self::Quadratic => step * step,
            Self::Exponential => (step - 1.0).min(100.0).exp(),
        }
    }
}

impl Descent {
    pub(crate) fn check(&self) -> Result<()> {
        /// A million starting points already cost more than a default grid.
        const MAX_TRIES: usize = 1000;
        require_positive("learning_rate", self.learning_rate)?;
        require(self.tolerance >= 0.0, "tol", "0 or more", self.tolerance)?;
        for &end in self.start_range.iter().flatten() {
            require(end >= 0.0, "init_range", "0 or more", end)?;
        }
        let tries = self.tries;
        require((1..=MAX_TRIES).contains(&tries), "n_tries", "from 1 to 1000", tries as f64)
    }

    /// Every point that was scored, from `start` on. The first of the lowest is the result.
    pub(crate) fn run(
        &self,
        function: &mut impl Differentiable,
        start: Vec<f64>,
    ) -> Result<Vec<Step>> {
        let (mut score, mut gradient) = (function.value(&start)?, function.gradient(&start)?);
        let first_norm = gradient.iter().copied().fold(0.0, f64::hypot);
        let mut path = vec![Step { x: start.clone(), score, grad: gradient.clone(), lr: 0.0 }];
        let (mut point, mut rate, mut change) = (start, self.learning_rate, 0.0f64);
        let (mut small_changes, patience, mut restart) = (0, point.len().pow(2), true);
        for number in (1..=self.steps).take_while(|_| first_norm > 0.0 && first_norm.is_finite()) {
            let lr = rate * self.speed.factor(number as f64);
            let direction: Vec<f64> = gradient.iter().map(|slope| slope / first_norm).collect();
            let trial = function.step(&point, lr, &direction, restart)?;
            require_size("numbers in a step", point.len(), trial.len())?;
            let step = trial.iter().zip(&point).map(|(to, from)| to - from);
            let predicted: f64 = step.zip(&gradient).map(|(step, slope)| slope * step).sum();
            // The last step need not be scored if the gradient already predicts a small change.
            if small_changes + 1 >= patience && predicted.abs() <= self.tolerance.min(change) {
                break;
            }
            let trial_score = function.value(&trial)?;
            path.push(Step { x: trial.clone(), score: trial_score, grad: gradient.clone(), lr });
            let previous = std::mem::replace(&mut change, (trial_score - score).abs());
            rate = (rate * rate_factor(trial_score - score, predicted)).min(1e30);
            restart = trial_score.partial_cmp(&score) != Some(std::cmp::Ordering::Less);
            if !restart {
                (gradient, score) = (function.gradient(&trial)?, trial_score);
                point = trial;
            }
            // Small changes that still grow only show a small rate, and one small change may be a
            // step across a valley.
            small_changes =
                if change <= self.tolerance.min(previous) { small_changes + 1 } else { 0 };
            if small_changes >= patience || !gradient.iter().all(|slope| slope.is_finite()) {
                break;
            }
        }
        Ok(path)
    }
}

/// The multiple of a step that minimises a parabola through its ends, within safe bounds.
fn rate_factor(change: f64, predicted: f64) -> f64 {
    let curvature = change - predicted;
    let ideal = if curvature > 0.0 { -predicted / (2.0 * curvature) } else { f64::INFINITY };
    rounded(ideal.min(if change < 0.0 { 10.0 } else { 0.5 }).max(0.05), 2)
}

/// Dropping the last digits keeps rounding, and so the units of y, from steering the path.
pub(super) fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}
