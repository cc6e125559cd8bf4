//! Quantiles and intervals around a regressor's prediction.
//!
//! A residual is modelled as `centre(x) + size(x) score`. A forest guesses the centre and the size,
//! and is believed as far as its guesses held for rows that it had not seen. The size also grows
//! with the distance beyond the held-out rows. The scores' conformal quantiles then give the
//! residual's. The two tails are ranked apart, so an interval may be lopsided.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::cues::{Cues, Reading, Sizes};
use super::forest::{Forest, Guess};
use super::ranking::{Ranking, effective_rows, require_levels};
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Error, Result, require_all, require_size, require_some};
use crate::runtime::limits::{self, MAX_VALUE, require_moderate};
use crate::runtime::memory::{TryVec, into_matrix};

/// Fewer effective rows get no forest: it would learn little, and plain ranks are exact.
const FOREST_ROWS: f64 = 60.0;
/// The size of a residual this far beyond the data, in units, for each standard deviation.
const WIDENING: f64 = 0.7;
/// Added to a guessed size, in units, so that a quiet corner keeps some width.
const QUIETEST: f64 = 0.02;
/// The largest [`Belief`]. Above 1, it undoes the way that averaging trees flattens their guesses.
const FIRMEST: f64 = 1.5;
/// The steps in which the belief in the size is tried.
const STEPS: usize = 12;
/// A residual below this share of the largest target is rounding.
const ROUNDING: f64 = 1e-14;

/// A model of a regressor's held-out residuals.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Residuals {
    cues: Cues,
    forest: Option<Forest>,
    belief: Belief,
    scores: Ranking,
    /// The mean size of a score.
    mean_score: f64,
}

/// How far the forest is believed: 0 for not at all, and 1 for at its word.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Belief {
    /// What multiplies its centre.
    centre: f64,
    /// The power of its size.
    size: f64,
}

impl Residuals {
    /// `predicted` is one column of held-out predictions for the rows of `sample`.
    pub(crate) fn fit(
        sample: Sample,
        predicted: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Self> {
        let Some(targets) = sample.targets.values() else {
            return Err(Error::Unsupported("a classifier has sets, not intervals".into()));
        };
        let (count, weights) = (targets.len(), sample.weights);
        require_some("the list of held-out rows", count)?;
        require_size("held-out predictions", count, predicted.len())?;
        require_moderate(predicted, "held-out predictions")?;
        let mut residuals = targets.iter().zip(predicted).map(|(y, guess)| y - guess).try_vec()?;
        let sizes = Sizes::of(&residuals, weights)?;
        let rounding = ROUNDING * Sizes::of(targets, weights)?.cap;
        let unit = sizes.mean.max(rounding).max(1.0 / MAX_VALUE);
        residuals.iter_mut().for_each(|residual| *residual /= unit);

        let (cues, origins) = Cues::fit(sample, unit, control)?;
        let width = cues.len() + 1;
        let mut table = limits::matrix("the held-out rows' cues", count, width)?;
        control.fill(count, &mut table, |block, out| {
            let mut reading = Reading::default();
            for (row, out) in block.zip(out.chunks_exact_mut(width)) {
                let related = |landmark| origins.related(row, landmark);
                cues.read(control.level, sample.rows, row, related, &mut reading)?;
                out[0] = reading.beyond;
                out[1..].copy_from_slice(&reading.cues);
            }
            Ok(())
        })?;
        let table = into_matrix(table, count, width);
        let (beyond, table) = table.view().split_at(ndarray::Axis(1), 1);

        let effective = effective_rows(&residuals, weights, sample.groups)?;
        let (mut forest, mut belief, mut guesses) = (None, Belief::default(), Vec::new());
        if effective > FOREST_ROWS - 0.5 && sizes.mean >= unit {
            let cap = sizes.cap / unit;
            let capped = residuals.iter().map(|residual| residual.clamp(-cap, cap)).try_vec()?;
            let (grown, unseen) = Forest::fit(sample, table, &capped, effective, control)?;
            belief = Belief::fit(&unseen, &capped, weights)?;
            (forest, guesses) = (Some(grown), unseen);
        }
        let scores = residuals.iter().zip(beyond).enumerate().map(|(row, (residual, &beyond))| {
            let guess = belief.temper(guesses.get(row).copied().unwrap_or_default(), beyond);
            ((residual - guess.centre) / guess.size).clamp(-MAX_VALUE, MAX_VALUE)
        });
        let scores = scores.try_vec()?;
        let mean_score = Sizes::of(&scores, weights)?.mean.clamp(QUIETEST, MAX_VALUE);
        let scores = Ranking::new(&scores, weights, sample.groups)?;
        Ok(Self { cues, forest, belief, scores, mean_score })
    }

    /// Rows by `levels`. A quantile is infinite where the held-out rows are too few for its level.
    pub(crate) fn quantiles(
        &self,
        rows: Features,
        predicted: &[f64],
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        require_levels(levels, "quantiles")?;
        let scores = levels.iter().map(|&level| self.scores.quantile(level)).try_vec()?;
        let quantiles = self.at_scores(rows, predicted, &scores, control)?;
        Ok(into_matrix(quantiles, rows.len(), levels.len()))
    }

    /// Rows by 2: the quantiles that leave equal shares of the targets below and above.
    pub(crate) fn interval(
        &self,
        rows: Features,
        predicted: &[f64],
        coverage: f64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        require_levels(&[coverage], "coverage")?;
        self.quantiles(rows, predicted, &[(1.0 - coverage) / 2.0, (1.0 + coverage) / 2.0], control)
    }

    /// The best guess at a quantile, which is finite however few the held-out rows are.
    pub(crate) fn estimate(
        &self,
        rows: Features,
        predicted: &[f64],
        level: f64,
        control: &Control,
    ) -> Result<Vec<f64>> {
        require_levels(&[level], "the quantile")?;
        self.at_scores(rows, predicted, &[self.scores.estimate(level)], control)
    }

    /// The expected size of each residual, which is positive.
    pub(crate) fn scale(
        &self,
        rows: Features,
        predicted: &[f64],
        control: &Control,
    ) -> Result<Vec<f64>> {
        self.answer(rows, predicted, 1, control, |_, Guess { centre, size }, out| {
            out[0] = centre.hypot(size * self.mean_score);
        })
    }

    /// The target at which each row would get each of `scores`.
    fn at_scores(
        &self,
        rows: Features,
        predicted: &[f64],
        scores: &[f64],
        control: &Control,
    ) -> Result<Vec<f64>> {
        self.answer(rows, predicted, scores.len(), control, |predicted, guess, out| {
            for (out, score) in out.iter_mut().zip(scores) {
                *out = predicted + guess.centre + guess.size * score;
            }
        })
    }

    /// `write` makes a row's `width` answers from its prediction and a guess in the target's units.
    fn answer(
        &self,
        rows: Features,
        predicted: &[f64],
        width: usize,
        control: &Control,
        write: impl Fn(f64, Guess, &mut [f64]) + Sync,
    ) -> Result<Vec<f64>> {
        self.cues.check_rows(rows)?;
        require_size("predictions", rows.len(), predicted.len())?;
        let mut out = limits::matrix("the quantiles", rows.len(), width)?;
        control.fill(rows.len(), &mut out, |block, out| {
            let mut reading = Reading::default();
            for (row, out) in block.zip(out.chunks_exact_mut(width.max(1))) {
                self.cues.read(control.level, rows, row, |_| false, &mut reading)?;
                let guess = self.forest.as_ref().map(|forest| forest.guess(&reading.cues));
                let guess = self.belief.temper(guess.unwrap_or_default(), reading.beyond);
                let unit = self.cues.unit;
                let size = (guess.size * unit).min(MAX_VALUE);
                write(predicted[row], Guess { centre: guess.centre * unit, size }, out);
            }
            Ok(())
        })?;
        Ok(out)
    }

    pub(crate) fn check(
        &self,
        inputs: usize,
        columns: usize,
        classes: Option<usize>,
    ) -> Result<()> {
        require_size("classes of a model with intervals", 0, classes.unwrap_or(0))?;
        self.cues.check(inputs, columns)?;
        self.forest.iter().try_for_each(|forest| forest.check(self.cues.len()))?;
        let beliefs = [self.belief.centre, self.belief.size];
        require_all(&beliefs, "belief", "between 0 and 1.5", |x| (0.0..=FIRMEST).contains(&x))?;
        require_all(&[self.mean_score], "the mean score", "moderate and positive", |score| {
            (QUIETEST..=MAX_VALUE).contains(&score)
        })?;
        self.scores.check()
    }
}

impl Belief {
    /// Least squares for the centre, and then the likeliest power under Laplace noise.
    fn fit(guesses: &[Guess], residuals: &[f64], weights: &[f64]) -> Result<Self> {
        let total: f64 = weights.iter().sum();
        let mean = |term: &dyn Fn(usize) -> f64| {
            weights.iter().enumerate().map(|(row, weight)| weight * term(row)).sum::<f64>() / total
        };
        let pull = |row: usize| guesses[row].centre / (guesses[row].size + QUIETEST).powi(2);
        let slope = mean(&|row| pull(row) * residuals[row])
            / mean(&|row| pull(row) * guesses[row].centre).max(f64::MIN_POSITIVE);
        let centre = slope.clamp(0.0, FIRMEST);

        let logs = guesses.iter().map(|guess| (guess.size + QUIETEST).ln()).try_vec()?;
        let miss = |row: usize| (residuals[row] - centre * guesses[row].centre).abs();
        let mean_log = mean(&|row| logs[row]);
        let (mut size, mut least) = (0.0, f64::INFINITY);
        for power in (0..=STEPS).map(|step| FIRMEST * step as f64 / STEPS as f64) {
            let loss = mean(&|row| miss(row) * (power * (mean_log - logs[row])).exp());
            if loss < least * (1.0 - 1e-9) {
                (size, least) = (power, loss);
            }
        }
        Ok(Self { centre, size })
    }

    /// What to expect of a row that lies `beyond` the data, given the forest's guess.
    fn temper(self, guess: Guess, beyond: f64) -> Guess {
        let size = (guess.size + QUIETEST).powf(self.size);
        // Far out, having left by a quiet corner is no comfort.
        let far = WIDENING * beyond * size.max(1.0);
        Guess { centre: self.centre * guess.centre, size: (size * size + far * far).sqrt() }
    }
}
