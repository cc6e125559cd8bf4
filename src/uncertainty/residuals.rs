//! Quantiles and intervals around a regressor's prediction.
//!
//! A forest learns from the held-out rows where residuals are large or off centre. That gives each
//! row's residual a shape, and measured against its shape a residual is a score, comparable from
//! row to row. The scores' conformal quantiles, put back through a query's shape, are its
//! quantiles. The two tails are ranked apart, so an interval may be lopsided.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::cues::{Cues, Reading, Sizes};
use super::forest::Forest;
use super::ranking::{Ranking, effective_rows, require_levels};
use super::shape::{Outlook, Shape, Shaper};
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Error, Result, require_size, require_some};
use crate::runtime::limits::{self, MAX_VALUE, require_moderate};
use crate::runtime::memory::{Grow, TryVec, into_matrix};

/// Fewer effective rows get no forest: it would learn little, and plain ranks are exact.
const FOREST_ROWS: f64 = 60.0;
/// The forest sees residuals cut at this many times the cap of their [`Sizes`]: a wrong target is
/// tamed, and a noisy tenth of the rows keeps its tails.
const LEEWAY: f64 = 1.5;
/// A residual below this share of the largest target is rounding.
const ROUNDING: f64 = 1e-14;

/// A model of a regressor's held-out residuals.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Residuals {
    cues: Cues,
    forest: Option<Forest>,
    shaper: Shaper,
    scores: Ranking,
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
        let mut table = limits::matrix("the held-out rows' cues", count, cues.len())?;
        let (mut outlooks, mut reading) = (Vec::new(), Reading::default());
        for (row, out) in table.chunks_exact_mut(cues.len()).enumerate() {
            control.check()?;
            let related = |landmark| origins.related(row, landmark);
            cues.read(control.level, sample.rows, row, related, &mut reading)?;
            out.copy_from_slice(&reading.cues);
            outlooks.try_push(outlook(&reading, None))?;
        }

        let effective = effective_rows(&residuals, weights, sample.groups)?;
        let (mut forest, mut shaper) = (None, Shaper::default());
        if effective > FOREST_ROWS - 0.5 && sizes.mean >= unit {
            let cap = LEEWAY * sizes.cap / unit;
            let capped = residuals.iter().map(|residual| residual.clamp(-cap, cap)).try_vec()?;
            let table = into_matrix(table, count, cues.len());
            let (grown, unseen) = Forest::fit(sample, table.view(), &capped, effective, control)?;
            outlooks.iter_mut().zip(unseen).for_each(|(outlook, guess)| outlook.guess = guess);
            (forest, shaper) = (Some(grown), Shaper::fit(&outlooks, &capped, weights, effective)?);
        }
        let scores = (outlooks.iter().zip(residuals))
            .map(|(&row, residual)| shaper.shape(row).score(residual).clamp(-MAX_VALUE, MAX_VALUE))
            .try_vec()?;
        let scores = Ranking::new(&scores, weights, sample.groups)?;
        Ok(Self { cues, forest, shaper, scores })
    }

    /// Rows by `levels`. A quantile is infinite where the held-out rows are too few for its level.
    pub(crate) fn quantiles(
        &self,
        rows: Features,
        predicted: &[f64],
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        /// A prediction's rounding, relative to its size. Where y has no noise it is all the error.
        const ROUNDING: f64 = 64.0 * f64::EPSILON;
        require_levels(levels, "quantiles")?;
        let scores = levels.iter().map(|&level| self.scores.quantile(level)).try_vec()?;
        let mut quantiles = self.at_scores(rows, predicted, &scores, control)?;
        for (quantile, &level) in quantiles.iter_mut().zip(levels.iter().cycle()) {
            let outwards = f64::from(level > 0.5) - f64::from(level < 0.5);
            *quantile += outwards * ROUNDING * quantile.abs().min(f64::MAX);
        }
        Ok(into_matrix(quantiles, rows.len(), levels.len()))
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

    /// The target at which each row would get each of `scores`.
    fn at_scores(
        &self,
        rows: Features,
        predicted: &[f64],
        scores: &[f64],
        control: &Control,
    ) -> Result<Vec<f64>> {
        self.cues.check_rows(rows)?;
        require_size("predictions", rows.len(), predicted.len())?;
        let mut out = limits::matrix("the quantiles", rows.len(), scores.len())?;
        control.fill(rows.len(), &mut out, |block, out| {
            let mut reading = Reading::default();
            for (row, out) in block.zip(out.chunks_exact_mut(scores.len().max(1))) {
                self.cues.read(control.level, rows, row, |_| false, &mut reading)?;
                let shape = self.shaper.shape(outlook(&reading, self.forest.as_ref()));
                let [centre, below, above] = [shape.centre, shape.below, shape.above]
                    .map(|part| (part * self.cues.unit).clamp(-MAX_VALUE, MAX_VALUE));
                for (out, &score) in out.iter_mut().zip(scores) {
                    *out = predicted[row] + Shape { centre, below, above }.residual(score);
                }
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
        self.shaper.check()?;
        self.scores.check()
    }
}

fn outlook(reading: &Reading, forest: Option<&Forest>) -> Outlook {
    let guess = forest.map(|forest| forest.guess(&reading.cues)).unwrap_or_default();
    Outlook { guess, consensus: reading.consensus, beyond: reading.beyond }
}
