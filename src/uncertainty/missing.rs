//! Calibrates for a query that lacks some inputs or models, by masking the same ones in the held-out
//! rows (missing data augmentation; Zaffran, Dieuleveut, Josse and Romano 2023).
//!
//! A masked row's prediction is its held-out one, plus the change that the mask causes. For a
//! missing model the combiner itself gives that change, and for a missing input the
//! [surrogate](super::surrogate) does. An input that held-out rows often lacked needs neither: those
//! rows are used as they are. An input that contradicts the others is calibrated as if it were missing.
//!
//! Base models treat a gap in ways that the surrogate cannot know. So the scores measure from a
//! *centre* that leans on their prediction only as far as the gap leaves it reliable:
//!
//! ```text
//! blend  = prediction + surrogate_weight (surrogate at imputed inputs - prediction)
//! centre = blend + shrinkage (mean target - blend)
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::{Array2, ArrayView2, Axis, aview1};

use super::conformal::Scores;
use super::distance::FARTHEST;
use super::residuals::Residuals;
use super::sets::Sets;
use super::statistics::{ErrorScale, clip_outliers, mean};
use super::surrogate::{Imputer, Surrogate};
use crate::data::features::{Features, Table};
use crate::data::folds::shuffle;
use crate::data::sample::{Sample, Subsample};
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::{Grow, TryVec, copied_matrix, filled, zero_matrix};
use crate::runtime::stored::Lazy;

/// The rows that calibrate one pattern. They fix a 90% coverage to about one point.
const MAX_ROWS: usize = 1000;
/// This many held-out rows that really lack an input stand in for masked ones.
const REAL_ROWS: usize = 60;
/// An input matters to the noise if masking it changes the scales by this much on average, in logs.
const SCALE_CHANGE: f64 = 0.05;
/// The most patterns whose calibration is kept.
const CACHED: usize = 512;

/// The encoded inputs that go missing together, and the standardised values that they then have.
pub(crate) struct Variable {
    /// Its column in the caller's table.
    pub(crate) source: usize,
    /// Whether it encodes a level, which is missing when it is unseen too.
    pub(crate) is_level: bool,
    pub(crate) columns: Vec<usize>,
    pub(crate) fill: Vec<f64>,
}

/// What a query lacks: numbers of [`Variable`]s, and columns of base predictions.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub(crate) variables: Vec<usize>,
    pub(crate) models: Vec<usize>,
}

/// The held-out rows, and what has been learned by masking them. All of it is computed on first use.
pub(crate) struct Masking {
    /// In random order.
    rows: Subsample,
    predicted: Array2<f64>,
    variables: Arc<Vec<Variable>>,
    surrogate: Lazy<Surrogate>,
    relevance: Vec<Lazy<Relevance>>,
    cache: Mutex<BTreeMap<Pattern, Arc<Adjustment>>>,
}

/// Whether a variable matters to the prediction, and to the size of its error.
#[derive(Clone, Copy)]
struct Relevance {
    mean: bool,
    scale: bool,
}

/// The calibration for one [`Pattern`].
pub(crate) struct Adjustment {
    /// The mean change of the prediction, over its mean error on complete rows.
    pub(crate) novelty: f64,
    centre: Centre,
    bounds: Bounds,
}

struct Centre {
    /// `None` where no input that matters to the prediction is missing.
    imputer: Option<Imputer>,
    surrogate_weight: f64,
    shrinkage: f64,
    mean_target: Vec<f64>,
}

enum Bounds {
    /// A score is `(target - centre) / hypot(the row's usual scale, spread)`.
    Values {
        spread: f64,
        scores: Scores,
    },
    Classes(Sets),
}

impl Pattern {
    pub(crate) fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.models.is_empty()
    }
}

impl Variable {
    /// Whether the row's standardised inputs are those of a missing value.
    pub(crate) fn is_missing(&self, rows: Features, row: usize) -> bool {
        let inputs = inputs(rows);
        self.columns.iter().zip(&self.fill).all(|(&column, &fill)| inputs[[row, column]] == fill)
    }

    fn mask(&self, rows: &mut Table) {
        for (&column, &fill) in self.columns.iter().zip(&self.fill) {
            rows.inputs.iter_mut().for_each(|inputs| inputs.column_mut(column).fill(fill));
        }
    }
}

impl Masking {
    /// `predicted` are the held-out predictions for the rows of `sample`.
    pub(crate) fn new(
        sample: Sample,
        predicted: ArrayView2<f64>,
        variables: Arc<Vec<Variable>>,
    ) -> Result<Self> {
        let mut order = (0..sample.len()).try_vec()?;
        shuffle(&mut order, sample.seed);
        Ok(Self {
            rows: sample.select(&order)?,
            predicted: select_rows(predicted, &order)?,
            surrogate: Lazy::default(),
            relevance: filled(Lazy::default(), variables.len())?,
            variables,
            cache: Mutex::default(),
        })
    }

    /// Whether a query is any worse off without this variable. `residuals` is `None` among classes.
    pub(crate) fn matters(
        &self,
        variable: usize,
        residuals: Option<&Residuals>,
        control: &Control,
    ) -> Result<bool> {
        self.relevance(variable, residuals, control).map(|own| own.mean || own.scale)
    }

    fn surrogate(&self, control: &Control) -> Result<&Surrogate> {
        let sample = self.rows.view();
        let fit = || Surrogate::fit(sample, inputs(sample.rows), self.predicted.view(), control);
        self.surrogate.get_or(fit)
    }

    fn relevance(
        &self,
        variable: usize,
        residuals: Option<&Residuals>,
        control: &Control,
    ) -> Result<Relevance> {
        let compute = || {
            let rows = (0..self.predicted.nrows().min(MAX_ROWS)).try_vec()?;
            let (sample, surrogate) = (self.rows.view(), self.surrogate(control)?);
            let (whole, weights) =
                (sample.rows.slice(0..rows.len()), &sample.weights[..rows.len()]);
            let mut masked = whole.try_to_owned()?;
            self.variables[variable].mask(&mut masked);

            // A paired t-test, at two standard errors, of whether the mask makes the surrogate worse.
            let predict = |own| surrogate.predict(inputs(own), Some(&rows), None, control);
            let (before, after) = (predict(whole)?, predict(masked.view())?);
            let error = |own: &Array2<f64>, row: usize| -> f64 {
                own.row(row).iter().zip(self.predicted.row(row)).map(|(a, b)| (a - b).abs()).sum()
            };
            let rises =
                rows.iter().map(|&row| error(&after, row) - error(&before, row)).try_vec()?;
            let (rise, total) = (mean(&rises, weights), weights.iter().sum::<f64>());
            let terms = rises.iter().zip(weights).map(|(own, w)| w / total * (own - rise));
            let for_mean = rise > 2.0 * terms.fold(0.0, f64::hypot);

            let Some(residuals) = residuals else {
                return Ok(Relevance { mean: for_mean, scale: false });
            };
            let before = residuals.scales(whole, control)?;
            let after = residuals.scales(masked.view(), control)?;
            let changes = before.iter().zip(after).map(|(a, b)| (a / b).ln().abs()).try_vec()?;
            Ok(Relevance { mean: for_mean, scale: mean(&changes, weights) > SCALE_CHANGE })
        };
        self.relevance[variable].get_or(compute).copied()
    }

    /// The calibration for `pattern`. `drop_models` masks its models in some rows, and returns the
    /// change in the combiner's predictions for them.
    pub(crate) fn adjustment(
        &self,
        pattern: &Pattern,
        residuals: Option<&Residuals>,
        drop_models: impl FnOnce(&mut Table) -> Result<Array2<f64>>,
        control: &Control,
    ) -> Result<Arc<Adjustment>> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache().get(pattern) {
            return Ok(known.clone());
        }
        let adjustment = Arc::new(self.calibrate(pattern, residuals, drop_models, control)?);
        let mut cache = cache();
        if cache.len() < CACHED {
            cache.insert(pattern.clone(), adjustment.clone());
        }
        Ok(adjustment)
    }

    /// The held-out rows that calibrate `pattern`: if possible, those that lack its inputs already.
    fn rows_for(&self, pattern: &Pattern) -> Result<Vec<usize>> {
        let mut rows = (0..self.predicted.nrows()).try_vec()?;
        for &variable in &pattern.variables {
            let lacks =
                |row: &usize| self.variables[variable].is_missing(self.rows.view().rows, *row);
            if rows.iter().filter(|row| lacks(row)).count() >= REAL_ROWS {
                rows.retain(lacks);
            }
        }
        rows.truncate(MAX_ROWS);
        Ok(rows)
    }

    fn calibrate(
        &self,
        pattern: &Pattern,
        residuals: Option<&Residuals>,
        drop_models: impl FnOnce(&mut Table) -> Result<Array2<f64>>,
        control: &Control,
    ) -> Result<Adjustment> {
        let rows = self.rows_for(pattern)?;
        let (chosen, held_out) =
            (self.rows.view().select(&rows)?, select_rows(self.predicted.view(), &rows)?);
        let (sample, outputs) = (chosen.view(), held_out.ncols());
        let mut truth = zero_matrix(rows.len(), outputs)?;
        truth.indexed_iter_mut().for_each(|((row, k), out)| *out = sample.targets.truth(row, k));
        let gap =
            |a: &Array2<f64>, b: &Array2<f64>| mean_distance(a.view(), b.view(), sample.weights);

        let (mut masked, mut predicted) =
            (sample.rows.try_to_owned()?, copied_matrix(held_out.view())?);
        if !pattern.models.is_empty() {
            predicted += &drop_models(&mut masked)?;
        }
        let mut columns = Vec::new();
        for &variable in &pattern.variables {
            if self.relevance(variable, residuals, control)?.mean {
                self.variables[variable].mask(&mut masked);
                self.variables[variable]
                    .columns
                    .iter()
                    .try_for_each(|&own| columns.try_push(own))?;
            }
        }
        let mut centre = Centre {
            imputer: None,
            surrogate_weight: 0.0,
            shrinkage: 0.0,
            mean_target: Vec::new(),
        };
        let mut centres = copied_matrix(predicted.view())?;
        if !columns.is_empty() {
            let (surrogate, origins) = (self.surrogate(control)?, Some(&rows[..]));
            let before = surrogate.predict(inputs(sample.rows), origins, None, control)?;
            let after = surrogate.predict(inputs(masked.view()), origins, None, control)?;
            // Inverse-variance weights: the prediction is as uncertain as the mask's effect is large.
            let (effect, error) = (gap(&after, &before)?, gap(&before, &held_out)?);
            centre.surrogate_weight = (effect / effect.hypot(error).max(f64::MIN_POSITIVE)).powi(2);
            centre.imputer = Some(surrogate.imputer(&columns)?);
            // What the surrogate misses of a prediction may depend on the masked inputs, and would
            // leak them. So it is kept only as far as the prediction is trusted.
            let kept = 1.0 - centre.surrogate_weight;
            let moved =
                surrogate.transfer([predicted.view(), before.view(), after.view()], kept)?;
            if residuals.is_some() {
                masked.predictions += &moved;
                masked.predictions -= &predicted;
                masked.predictions.mapv_inplace(|value| value.clamp(-MAX_VALUE, MAX_VALUE));
            }
            predicted = moved;
            centres = self.centres(&centre, masked.view(), origins, predicted.view(), control)?;
            centre.fit_shrinkage(centres.view(), truth.view(), sample.weights)?;
            centre.shrink(&mut centres);
        }
        pattern.variables.iter().for_each(|&variable| self.variables[variable].mask(&mut masked));

        let bounds = match residuals {
            None => Bounds::Classes(Sets::fit(sample, centres.view())?),
            Some(residuals) => {
                let (spread, scales) =
                    (gap(&centres, &held_out)?, residuals.scales(masked.view(), control)?);
                let scores = (truth.iter().zip(&centres).zip(scales))
                    .map(|((y, centre), scale)| (y - centre) / scale.hypot(spread))
                    .try_vec()?;
                Bounds::Values {
                    spread,
                    scores: Scores::new(&scores, sample.weights, sample.groups)?,
                }
            }
        };
        let error = gap(&truth, &held_out)?.max(f64::MIN_POSITIVE);
        Ok(Adjustment {
            novelty: (gap(&predicted, &held_out)? / error).min(FARTHEST),
            centre,
            bounds,
        })
    }

    /// Rows by outputs. `origins` are the rows' numbers, if they are held-out ones.
    fn centres(
        &self,
        centre: &Centre,
        rows: Features,
        origins: Option<&[usize]>,
        predicted: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let Some(imputer) = &centre.imputer else { return copied_matrix(predicted) };
        let mut centres =
            self.surrogate(control)?.predict(inputs(rows), origins, Some(imputer), control)?;
        centres.zip_mut_with(&predicted, |own, p| *own = p + centre.surrogate_weight * (*own - p));
        centre.shrink(&mut centres);
        Ok(centres)
    }

    /// Rows by `levels`, for `rows` that share one pattern. All are finite: the pattern has fewer
    /// held-out rows than a complete query, so their extremes serve for the highest levels.
    pub(crate) fn quantiles(
        &self,
        Adjustment { centre, bounds, .. }: &Adjustment,
        residuals: &Residuals,
        rows: Features,
        predicted: ArrayView2<f64>,
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let Bounds::Values { spread, scores } = bounds else { unreachable!("it is a regressor") };
        let centres = self.centres(centre, rows, None, predicted, control)?;
        let scales = residuals.scales(rows, control)?;
        let mut quantiles = zero_matrix(rows.len(), levels.len())?;
        for (mut out, &level) in quantiles.columns_mut().into_iter().zip(levels) {
            let score = scores.quantile(level).max(scores.estimate(0.0)).min(scores.estimate(1.0));
            for ((out, centre), scale) in out.iter_mut().zip(&centres).zip(&scales) {
                *out = centre + score * scale.hypot(*spread);
            }
        }
        Ok(quantiles)
    }

    /// The sets of `rows`, which share one pattern.
    pub(crate) fn sets(
        &self,
        Adjustment { centre, bounds, .. }: &Adjustment,
        rows: Features,
        probabilities: ArrayView2<f64>,
        coverage: f64,
        per_class: bool,
        control: &Control,
    ) -> Result<Array2<bool>> {
        let Bounds::Classes(sets) = bounds else { unreachable!("it is a classifier") };
        let centres = self.centres(centre, rows, None, probabilities, control)?;
        sets.sets(centres.view(), coverage, per_class)
    }
}

impl Centre {
    /// Least squares through the origin of `truth - blend` on `mean - blend`, within [0, 1].
    fn fit_shrinkage(
        &mut self,
        blends: ArrayView2<f64>,
        truth: ArrayView2<f64>,
        weights: &[f64],
    ) -> Result<()> {
        let (mut products, mut squares) = (0.0, 0.0);
        for (blends, truth) in blends.axis_iter(Axis(1)).zip(truth.axis_iter(Axis(1))) {
            let (mut blends, mut truth) =
                (blends.iter().copied().try_vec()?, truth.iter().copied().try_vec()?);
            clip_outliers(&mut blends)?;
            clip_outliers(&mut truth)?;
            let (target, total) = (mean(&truth, weights), weights.iter().sum::<f64>());
            for ((blend, y), weight) in blends.iter().zip(&truth).zip(weights) {
                products += weight / total * (y - blend) * (target - blend);
                squares += weight / total * (target - blend).powi(2);
            }
            self.mean_target.try_push(target)?;
        }
        self.shrinkage = (products / squares.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
        Ok(())
    }

    fn shrink(&self, blends: &mut Array2<f64>) {
        if self.shrinkage > 0.0 {
            let shrink = |blend: &mut f64, mean: &f64| *blend += self.shrinkage * (mean - *blend);
            blends.zip_mut_with(&aview1(&self.mean_target), shrink);
        }
    }
}

/// The winsorised mean, over rows, of the summed absolute differences.
fn mean_distance(a: ArrayView2<f64>, b: ArrayView2<f64>, weights: &[f64]) -> Result<f64> {
    let rows = a.outer_iter().zip(b.outer_iter());
    let distances =
        rows.map(|(a, b)| a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum()).try_vec()?;
    Ok(ErrorScale::of(&distances, weights)?.mean)
}

fn inputs(rows: Features<'_>) -> ArrayView2<'_, f64> {
    rows.inputs.expect("only a model with inputs has variables")
}

/// The given `rows` of a matrix.
pub(crate) fn select_rows(matrix: ArrayView2<f64>, rows: &[usize]) -> Result<Array2<f64>> {
    Ok(Features::predictions(matrix).select(rows)?.predictions)
}
