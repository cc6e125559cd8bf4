//! The objective as a plain function of one or two numbers, for iterative optimizers.
//!
//! A descent sees the log of the score over the logs of the parameters. They then stay positive,
//! and the path does not depend on the units of y.

use super::descent::{Descent, Differentiable, StepRule, rounded};
use super::grid::{Candidates, Tuned, Visit, choose, geometric, search_grid};
use super::objective::Objective;
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::limits::MAX_PARAMETER;
use crate::runtime::memory::{TryVec, zeros};
use crate::search::{Ranked, typical_distances};
use crate::{Candidate, Control};

/// Rows that are scored to pick a start: enough to find the right basin.
const START_ROWS: usize = 256;
/// A descent stays within this factor of its start, so that a wild step remains finite.
const MAX_FACTOR: f64 = 1e12;
/// Scores below this share of the first have no usable log.
const LEAST_SCORE: f64 = 1e-300;
/// With built-in formulas, a grid of this many points costs about as much as one point alone.
const POINTS_PER_PASS: usize = 1000;

/// A custom optimizer.
pub trait CustomOptimizer {
    /// Searches from [`ScoreFunction::start`].
    fn minimise(&self, score_function: &ScoreFunction) -> Result<SearchPath>;
}

/// What an optimizer found, in the coordinates of its [`ScoreFunction`].
#[derive(Clone, Debug, Default)]
pub struct SearchPath {
    /// The best point.
    pub best: Vec<f64>,
    /// Its value, if that is known.
    pub value: Option<f64>,
    /// Each point that was tried, with its value.
    pub path: Vec<(Vec<f64>, f64)>,
}

/// The function that an optimizer minimises. A point is `[alpha, beta]`, or `[bandwidth]`.
#[derive(Clone)]
pub struct ScoreFunction {
    objective: Objective,
    start: Vec<f64>,
    /// The least and the greatest value of alpha, and of beta.
    ranges: [[f64; 2]; 2],
    /// For a descent, the score that values are relative to.
    reference: Option<f64>,
}

impl ScoreFunction {
    /// In the parameters' own scale. Given lists set the start and the range.
    pub(super) fn natural(
        objective: Objective,
        lists: [Option<&[f64]>; 2],
        control: &Control,
    ) -> Result<Self> {
        let mut start = Candidate { alpha: 1.0, beta: 1.0 };
        if lists != [None, None] {
            start =
                best_of(&objective, lists.map(|list| list.unwrap_or(&[1.0]).to_vec()), control)?
                    .best;
        }
        let ranges = lists.map(|list| list.map_or([0.0, MAX_PARAMETER], range_of));
        Ok(Self { start: coordinates(&objective, start), objective, ranges, reference: None })
    }

    /// On the log scale, from the best of a coarse grid.
    pub(super) fn logarithmic(
        objective: Objective,
        descent: &Descent,
        control: &Control,
    ) -> Result<Self> {
        descent.check()?;
        let lists = [descent.alphas.as_deref(), descent.betas.as_deref()];
        let typical = typical_distances(&objective.smoother.voters, control)?;
        let axes = [0, 1].map(|axis| {
            let distance = if typical[axis] > 0.0 { typical[axis] } else { 1.0 };
            // From a kernel that barely falls over a typical distance to one that sees one voter.
            let [low, high] = descent.start_range.unwrap_or([0.1 / distance, 300.0 / distance]);
            lists[axis].map_or_else(|| geometric(low, high, descent.tries), <[f64]>::to_vec)
        });
        let Tuned { best, score, .. } = best_of(&objective, axes, control)?;
        let start = [best.alpha, best.beta].map(|value| value.max(1.0 / MAX_PARAMETER));
        let ranges = [0, 1].map(|axis| {
            lists[axis].map_or(
                [start[axis] / MAX_FACTOR, (start[axis] * MAX_FACTOR).min(MAX_PARAMETER)],
                range_of,
            )
        });
        let start =
            coordinates(&objective, Candidate { alpha: start[0].ln(), beta: start[1].ln() });
        let reference = Some(if score == 0.0 { 1.0 } else { score.abs() });
        Ok(Self { objective, start, ranges, reference })
    }

    /// Where to begin.
    pub fn start(&self) -> &[f64] {
        &self.start
    }

    /// Whether [`ScoreFunction::value_and_slope`] works.
    pub fn has_slope(&self) -> bool {
        self.reference.is_some() && self.objective.is_built_in()
    }

    /// A point outside the range counts as the nearest one inside.
    fn candidate(&self, point: &[f64]) -> Result<Candidate> {
        require_size("parameter values", self.start.len(), point.len())?;
        if self.reference.is_none() {
            require_all(point, "parameter values", "numbers", |x| !x.is_nan())?;
        }
        let natural = |x: f64, [low, high]: [f64; 2]| {
            self.reference.map_or(x, |_| x.exp()).max(low).min(high)
        };
        let alpha = if point.len() == 2 { natural(point[0], self.ranges[0]) } else { 0.0 };
        Ok(Candidate { alpha, beta: natural(point[point.len() - 1], self.ranges[1]) })
    }

    /// A custom loss may be negative, which has no log.
    fn value_of(&self, score: f64) -> f64 {
        let relative = score / self.reference.unwrap_or(1.0);
        if self.has_slope() { relative.max(LEAST_SCORE).ln() } else { relative }
    }

    fn score_of(&self, value: f64) -> f64 {
        let relative = if self.has_slope() {
            value.exp() * f64::from(value > LEAST_SCORE.ln())
        } else {
            value
        };
        relative * self.reference.unwrap_or(1.0)
    }

    /// The value at each point. Points that share a grid are scored in one pass.
    pub fn values(&self, points: &[&[f64]], control: &Control) -> Result<Vec<f64>> {
        let [mut alphas, mut betas] = [zeros(points.len())?, zeros(points.len())?];
        for (index, point) in points.iter().enumerate() {
            Candidate { alpha: alphas[index], beta: betas[index] } = self.candidate(point)?;
        }
        let (rows, columns) = (Ranked::new(&alphas)?, Ranked::new(&betas)?);
        let gain = if self.objective.is_built_in() { POINTS_PER_PASS } else { 1 };
        let largest_grid = (gain * points.len()).min(points.len().max(POINTS_PER_PASS.pow(2)));
        if rows.sorted.len() * columns.sorted.len() > largest_grid {
            let score = |(&alpha, &beta)| self.objective.score(Candidate { alpha, beta }, control);
            return alphas.iter().zip(&betas).map(|at| Ok(self.value_of(score(at)?))).collect();
        }
        let scores = self.objective.grid(&rows.sorted, &columns.sorted, None, control)?;
        let cells = rows.ranks.into_iter().zip(columns.ranks);
        cells.map(|cell| self.value_of(scores[cell])).try_vec()
    }

    /// The value at one point, and its exact gradient.
    pub fn value_and_slope(&self, point: &[f64], control: &Control) -> Result<(f64, Vec<f64>)> {
        let at = self.candidate(point)?;
        let [score, by_alpha, by_beta] = self.objective.gradient(at, control)?;
        // d ln(score) / d ln(value). A slope that leads out of the range would only waste steps.
        let log_slope = |slope: f64, value: f64, [low, high]: [f64; 2]| {
            let blocked = (value <= low * (1.0 + 1e-12) && slope > 0.0)
                || (value >= high * (1.0 - 1e-12) && slope < 0.0);
            if blocked { 0.0 } else { rounded(slope * value / score.max(LEAST_SCORE), 6) }
        };
        let alpha = log_slope(by_alpha, at.alpha, self.ranges[0]);
        let beta = log_slope(by_beta, at.beta, self.ranges[1]);
        Ok((self.value_of(score), coordinates(&self.objective, Candidate { alpha, beta })))
    }

    pub(super) fn descend(&self, descent: &Descent, control: &Control) -> Result<SearchPath> {
        let (memory, gradient) = Default::default();
        let mut exact =
            ExactGradient { function: self, control, rule: descent.rule, memory, gradient };
        let steps = descent.run(&mut exact, self.start.clone())?;
        let path: Vec<_> = steps.into_iter().map(|step| (step.x, step.score)).collect();
        let (best, value) =
            path.iter().min_by(|a, b| a.1.total_cmp(&b.1)).cloned().unwrap_or_default();
        Ok(SearchPath { best, value: Some(value), path })
    }

    /// The path in the parameters' own scale, and in the loss's units.
    pub(super) fn to_tuned(&self, search: SearchPath, control: &Control) -> Result<Tuned> {
        let best = self.candidate(&search.best)?;
        let score = match search.value {
            Some(value) => self.score_of(value),
            None => self.objective.score(best, control)?,
        };
        // Refuses a score that is not finite.
        choose(std::iter::once(score))?;
        let visits = search.path.iter().map(|(point, value)| {
            Ok(Visit { at: self.candidate(point)?, score: self.score_of(*value) })
        });
        let mut path: Vec<Visit> = visits.collect::<Result<_>>()?;
        if path.is_empty() {
            path.push(Visit { at: best, score });
        }
        Ok(Tuned { path, ..Tuned::new(best, score, Vec::new()) })
    }
}

/// One pass gives both the value and the gradient, and a descent asks for them in that order.
struct ExactGradient<'a> {
    function: &'a ScoreFunction,
    control: &'a Control,
    rule: StepRule,
    memory: Vec<f64>,
    gradient: Vec<f64>,
}

impl Differentiable for ExactGradient<'_> {
    fn value(&mut self, point: &[f64]) -> Result<f64> {
        let value;
        (value, self.gradient) = self.function.value_and_slope(point, self.control)?;
        Ok(value)
    }

    fn gradient(&mut self, _: &[f64]) -> Result<Vec<f64>> {
        Ok(self.gradient.clone())
    }

    fn step(&mut self, x: &[f64], rate: f64, grad: &[f64], restart: bool) -> Result<Vec<f64>> {
        if restart {
            self.memory.clear();
        }
        Ok(self.rule.step(x, rate, grad, &mut self.memory))
    }
}

fn coordinates(objective: &Objective, at: Candidate) -> Vec<f64> {
    [at.alpha, at.beta][usize::from(!objective.has_inputs())..].to_vec()
}

fn range_of(list: &[f64]) -> [f64; 2] {
    [list.iter().copied().fold(f64::INFINITY, f64::min), list.iter().copied().fold(0.0, f64::max)]
}

fn best_of(
    objective: &Objective,
    [alphas, betas]: [Vec<f64>; 2],
    control: &Control,
) -> Result<Tuned> {
    let alphas = if objective.has_inputs() { alphas } else { vec![0.0] };
    let axes = [&Candidates::Given(alphas), &Candidates::Given(betas)];
    search_grid(axes, &mut |alphas, betas, _| {
        objective.grid(alphas, betas, Some(START_ROWS), control)
    })
}
