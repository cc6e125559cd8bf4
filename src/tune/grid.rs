//! Which grids are searched, and which candidate is chosen.

use ndarray::Array2;

use crate::Candidate;
use crate::runtime::error::{Error, Result, require_size, require_some};
use crate::runtime::limits::{MAX_CANDIDATES, MAX_PARAMETER, require_parameters, require_within};
use crate::runtime::memory::{TryVec, copied};

/// Scores this close, relatively, differ by rounding alone.
const TIE: f64 = 1e-12;
/// The default grid is too coarse for an optimum among its first few points.
const FIRST_FEW: usize = 4;
/// Points on an axis of each later grid.
const LATER_POINTS: usize = 32;
/// Each later grid reaches this factor further.
const EXTENSION: f64 = 32.0;
/// With that factor, twelve decades: more than any sound scaling is off by.
const MAX_ROUNDS: usize = 8;
/// A search ends once a grid gains less than this share of the score.
const LEAST_GAIN: f64 = 1e-5;
/// Pairs of a scored row and a voter in the last round of an adaptive search.
const PAIR_BUDGET: usize = 1_000_000_000;
/// Fewer scored rows than this could not rank close candidates.
const LEAST_SAMPLE: usize = 2000;

/// The candidates of one parameter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Candidates {
    /// This many points from 0.001 to 10. If the optimum lies on the upper edge or among the
    /// first few, the search goes on at a better scale.
    Default(usize),
    /// Exactly these.
    Given(Vec<f64>),
}

/// One searched grid.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Surface {
    /// The alpha of each row of `scores`.
    pub alphas: Vec<f64>,
    /// The beta of each column of `scores`.
    pub betas: Vec<f64>,
    /// The cross-validated scores.
    pub scores: Array2<f64>,
    /// The most rows that were scored; `None` for all.
    pub sample: Option<usize>,
}

/// The outcome of a search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The best candidate. Among tied candidates it is the middle one, in the order of `history`.
    pub best: Candidate,
    /// Its score.
    pub score: f64,
    /// Every grid, in the order searched.
    pub history: Vec<Surface>,
    /// The candidates that were scored one by one.
    pub path: Vec<Visit>,
    /// How far to trust the score, after an adaptive search.
    pub standard_error: Option<f64>,
}

/// One scored candidate.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Visit {
    /// The candidate.
    pub at: Candidate,
    /// Its score.
    pub score: f64,
}

impl Tuned {
    pub(crate) fn new(best: Candidate, score: f64, history: Vec<Surface>) -> Self {
        Self { best, score, history, path: Vec::new(), standard_error: None }
    }
}

/// Scores a grid on at most so many rows.
pub(crate) type Scorer<'a> = dyn FnMut(&[f64], &[f64], Option<usize>) -> Result<Array2<f64>> + 'a;

impl Candidates {
    pub(crate) fn given(&self) -> Option<&[f64]> {
        match self {
            Self::Default(_) => None,
            Self::Given(values) => Some(values),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Default(points) => *points,
            Self::Given(values) => values.len(),
        }
    }

    pub(crate) fn values(&self) -> Result<Vec<f64>> {
        match self {
            Self::Given(values) => copied(values),
            Self::Default(points) => {
                let step = (10.0 - 0.001) / (points.max(&2) - 1) as f64;
                let mut values = (0..*points).map(|index| index as f64 * step + 0.001).try_vec()?;
                if let [_, .., last] = &mut values[..] {
                    *last = 10.0;
                }
                Ok(values)
            }
        }
    }
}

/// Refuses a grid that is empty, too large or out of range.
pub(crate) fn check_grid(axes: [&Candidates; 2]) -> Result<()> {
    require_within("the grid", axes.map(Candidates::len), MAX_CANDIDATES)?;
    for (axis, name) in axes.into_iter().zip(["alphas", "betas"]) {
        require_some(name, axis.len())?;
        if let Candidates::Given(values) = axis {
            require_parameters(name, values)?;
        }
    }
    Ok(())
}

/// The middle one of the least scores. NaN never wins.
pub(crate) fn choose(scores: impl Iterator<Item = f64> + Clone) -> Result<usize> {
    let least = scores.clone().fold(f64::INFINITY, f64::min);
    let mut tied = scores.enumerate().filter(|(_, score)| *score <= least + TIE * least.abs());
    let count = if least.is_finite() { tied.clone().count() } else { 0 };
    let middle = tied.nth(count / 2).filter(|_| count > 0);
    middle.map(|(index, _)| index).ok_or(Error::Numerical("no candidate has a finite score"))
}

/// Searches a grid, and goes on where a default axis proves to be at the wrong scale.
pub(crate) fn search_grid(axes: [&Candidates; 2], scorer: &mut Scorer) -> Result<Tuned> {
    check_grid(axes)?;
    let mut history = vec![surface([axes[0].values()?, axes[1].values()?], None, scorer)?];
    let (mut best, mut score) = best_candidate(&history)?;
    for round in 0..MAX_ROUNDS {
        let latest = &history[round];
        let values = [(&latest.alphas, best.alpha), (&latest.betas, best.beta)];
        let is_default =
            axes.map(|axis| matches!(axis, Candidates::Default(points) if *points > 1));
        let few = if round == 0 { FIRST_FEW } else { 1 };
        let ranges = [0, 1].map(|axis| {
            next_range(values[axis].0, values[axis].1, few).filter(|_| is_default[axis])
        });
        if ranges == [None, None] {
            break;
        }
        let [alphas, betas] = [0, 1].map(|axis| match (ranges[axis], values[axis]) {
            (Some((low, high)), _) => Ok(geometric(low, high, LATER_POINTS)),
            (None, (_, best)) if is_default[axis] => {
                Ok(geometric(best / 4.0, best * 4.0, LATER_POINTS - 1))
            }
            (None, (values, _)) => copied(values),
        });
        history.push(surface([alphas?, betas?], None, scorer)?);
        let before = score;
        (best, score) = best_candidate(&history)?;
        if before - score <= LEAST_GAIN * before.abs() {
            break;
        }
    }
    Ok(Tuned::new(best, score, history))
}

/// The range to search next, if `best` tops the rising `values` or is among their first `few`.
fn next_range(values: &[f64], best: f64, few: usize) -> Option<(f64, f64)> {
    let rank = values.partition_point(|&value| value < best);
    if rank + 1 >= values.len() {
        Some((best / 2.0, best * EXTENSION))
    } else if rank < few {
        let lower = if rank > 1 { values[rank - 1] } else { values[0] / EXTENSION };
        Some((lower, values[rank + 1]))
    } else {
        None
    }
}

/// Searches six decades around one over each space's `typical` distance, then zooms in twice.
/// An axis whose typical distance is 0 stays at 0.
pub(crate) fn search_adaptively(
    typical: [f64; 2],
    voters: usize,
    scorer: &mut Scorer,
) -> Result<Tuned> {
    let rows = (PAIR_BUDGET / voters.max(1)).max(LEAST_SAMPLE);
    // Small tables are cheap enough to score whole from the start.
    let sample =
        |divisor: usize| Some((rows / divisor).max(LEAST_SAMPLE / 4)).filter(|&rows| rows < voters);
    let points = if typical.contains(&0.0) { 16 * LATER_POINTS } else { 2 * LATER_POINTS };
    let mut axes = typical.map(|distance| match distance > 0.0 {
        true => geometric(0.003 / distance, 3000.0 / distance, points),
        false => vec![0.0],
    });
    let mut history = Vec::new();
    // Each round's share of the sample, and the factor that the next round reaches either way.
    for (divisor, factor) in [(4, 6.0), (2, 2.0), (1, 1.0)] {
        for _ in 0..MAX_ROUNDS {
            history.push(surface(axes.clone(), sample(divisor), scorer)?);
            let latest = history.len() - 1;
            let (best, score) = best_candidate(&history[latest..])?;
            let best = [best.alpha, best.beta];
            let gained = history.len() < 2
                || history[latest - 1].sample != history[latest].sample
                || best_candidate(&history[latest - 1..latest])?.1 - score
                    > LEAST_GAIN * score.abs();
            let on_edge =
                (0..2).any(|axis| axes[axis].len() > 1 && axes[axis].last() == Some(&best[axis]));
            let extend = on_edge && gained;
            let factor = if extend { EXTENSION } else { factor };
            axes = best.map(|best| match best > 0.0 {
                true => geometric(best / factor, best * factor, points - 1),
                false => vec![0.0],
            });
            if !extend {
                break;
            }
        }
    }
    // Only scores on the same rows can be compared.
    let comparable = history.iter().position(|surface| surface.sample == sample(1)).unwrap_or(0);
    let (best, score) = best_candidate(&history[comparable..])?;
    Ok(Tuned::new(best, score, history))
}

fn surface(
    [alphas, betas]: [Vec<f64>; 2],
    sample: Option<usize>,
    scorer: &mut Scorer,
) -> Result<Surface> {
    let scores = scorer(&alphas, &betas, sample)?;
    require_size("scores", alphas.len() * betas.len(), scores.len())?;
    Ok(Surface { alphas, betas, scores, sample })
}

pub(super) fn best_candidate(history: &[Surface]) -> Result<(Candidate, f64)> {
    let mut index = choose(history.iter().flat_map(|surface| surface.scores.iter().copied()))?;
    for Surface { alphas, betas, scores, .. } in history {
        if index < scores.len() {
            let (row, column) = (index / betas.len(), index % betas.len());
            return Ok((
                Candidate { alpha: alphas[row], beta: betas[column] },
                scores[[row, column]],
            ));
        }
        index -= scores.len();
    }
    unreachable!("the index counts these scores")
}

/// Parameters that are evenly spaced in the log.
pub(super) fn geometric(low: f64, high: f64, points: usize) -> Vec<f64> {
    let [low, high] = [low, high].map(|end| end.clamp(1.0 / MAX_PARAMETER, MAX_PARAMETER));
    geometric_between(low, high, points).collect()
}

pub(super) fn geometric_between(low: f64, high: f64, points: usize) -> impl Iterator<Item = f64> {
    let steps = (points.max(2) - 1) as f64;
    (0..points).map(move |index| (low * (high / low).powf(index as f64 / steps)).min(high.max(low)))
}
