//! Calibrates for a query that lacks some inputs or models, by masking the same ones in the held-out
//! rows (missing data augmentation; Zaffran, Dieuleveut, Josse and Romano 2023).
//!
//! The combiner itself says how a missing model changes a prediction p. For a missing input, the
//! [surrogate](super::surrogate) g says it. Base models may treat the gap otherwise than g does, and
//! what g misses of p may depend on the missing input. So p is trusted only while the gap's effect on
//! g is small beside g's own error:
//!
//! ```text
//! trust  = error^2 / (error^2 + (4 effect)^2)
//! centre = g(inputs, with the gaps imputed) + trust (p - g(inputs))
//! score  = (target - centre) / hypot(the row's usual scale, mean |centre - p|)
//! ```
//!
//! Among classes, the centres are the probabilities from which the sets are made.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, s};

use super::conformal::Scores;
use super::distance::{FARTHEST, compared};
use super::residuals::Residuals;
use super::sets::Sets;
use super::statistics::{ErrorScale, mean};
use super::surrogate::{Imputer, Surrogate};
use crate::data::features::{Features, Table, select_rows};
use crate::data::folds::shuffle;
use crate::data::sample::{Sample, Subsample};
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::{Grow, TryVec, copied_matrix, filled, zero_matrix};
use crate::runtime::stored::Lazy;

/// The rows that calibrate one pattern. They fix a 90% coverage to about one point.
const MAX_ROWS: usize = 1000;
/// Where this many held-out rows really lack an input, they are used in place of masked ones.
const REAL_ROWS: usize = 60;
/// Gaps are ignored while they add less than this share to the error's variance, which costs a 90%
/// interval half a point of coverage.
const NEGLIGIBLE: f64 = 0.03;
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

/// What a query lacks: the numbers of [`Variable`]s and of base models.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub(crate) variables: Vec<usize>,
    pub(crate) models: Vec<usize>,
}

/// The incomplete queries of a batch, by what they lack.
pub(crate) type Patterns = BTreeMap<Pattern, Vec<usize>>;

/// The held-out rows, and what masking them has shown so far. No answer depends on what is cached.
pub(crate) struct MaskCache {
    /// In random order.
    rows: Subsample,
    predicted: Array2<f64>,
    /// The mean error of `predicted`.
    error: f64,
    /// The surrogate, and its held-out predictions for `rows`.
    surrogate: Lazy<(Surrogate, Array2<f64>)>,
    importances: Vec<Lazy<Importance>>,
    calibrations: Mutex<BTreeMap<Pattern, Arc<Calibration>>>,
}

/// Masks some base models in the rows, and returns the change in the combiner's predictions.
pub(crate) type DropModels<'a> = dyn Fn(&mut Table, &[usize]) -> Result<Array2<f64>> + 'a;

/// The parts of a model that calibrate its incomplete queries.
pub(crate) struct Masking<'a> {
    pub(crate) cache: &'a MaskCache,
    pub(crate) variables: &'a [Variable],
    /// Gives each row's usual scale. A classifier and a stream have none.
    pub(crate) residuals: Option<&'a Residuals>,
    /// Whether the rows are in time order. The surrogate's level then goes stale, and `trust` is 1.
    pub(crate) drifts: bool,
    pub(crate) drop_models: &'a DropModels<'a>,
    pub(crate) control: &'a Control,
}

/// What masking one variable does. Both numbers add up over independent variables.
#[derive(Clone, Copy)]
struct Importance {
    /// The rise in the surrogate's squared error, over the model's squared error: `effect^2`.
    for_prediction: f64,
    /// The mean squared change in the logarithm of the usual scale.
    for_scale: f64,
}

/// The calibration for one [`Pattern`].
struct Calibration {
    /// The imputer and `trust`. `None` where the centre is the prediction itself.
    imputer: Option<(Imputer, f64)>,
    /// The mean distance of the centre from the complete row's prediction.
    spread: f64,
    /// How far the gaps move a prediction, over its mean error on complete rows.
    novelty: f64,
    scores: PatternScores,
}

enum PatternScores {
    Values(Scores),
    Classes(Sets),
}

impl Variable {
    /// Whether the row's standardised inputs are those of a missing value.
    pub(crate) fn is_missing(&self, rows: Features, row: usize) -> bool {
        let inputs = compared(rows);
        self.columns.iter().zip(&self.fill).all(|(&column, &fill)| inputs[[row, column]] == fill)
    }

    /// Whether the `training` rows that share this row's level are too few to calibrate it.
    pub(crate) fn is_rare(&self, rows: Features, row: usize, training: Features) -> bool {
        let inputs = compared(rows);
        let shares_level = |other: &ArrayView1<f64>| {
            self.columns.iter().all(|&column| other[column] == inputs[[row, column]])
        };
        let count = compared(training).outer_iter().filter(shares_level).count();
        count < REAL_ROWS.min(training.len() / 10)
    }

    fn mask(&self, rows: &mut Table) {
        for (&column, &fill) in self.columns.iter().zip(&self.fill) {
            rows.inputs.iter_mut().for_each(|inputs| inputs.column_mut(column).fill(fill));
        }
    }
}

impl MaskCache {
    /// `predicted` are the held-out predictions for the rows of `sample`.
    pub(crate) fn new(
        sample: Sample,
        predicted: ArrayView2<f64>,
        variables: usize,
    ) -> Result<Self> {
        let mut order = (0..sample.len()).try_vec()?;
        shuffle(&mut order, sample.seed);
        Ok(Self {
            rows: sample.select(&order)?,
            predicted: select_rows(predicted, &order)?,
            error: mean_distance(truth(sample)?.view(), predicted, sample.weights)?
                .max(1.0 / MAX_VALUE),
            surrogate: Lazy::default(),
            importances: filled(Lazy::default(), variables)?,
            calibrations: Mutex::default(),
        })
    }
}

impl Masking<'_> {
    /// Moves each incomplete query's `quantiles` outwards, to those of its pattern. These are always
    /// finite: a pattern has fewer rows than a complete query, so its extremes serve for high levels.
    pub(crate) fn widen_quantiles(
        &self,
        patterns: &Patterns,
        rows: Features,
        predicted: ArrayView2<f64>,
        levels: &[f64],
        mut quantiles: ArrayViewMut2<f64>,
    ) -> Result<()> {
        for (calibration, queries) in self.calibrations(patterns)? {
            let PatternScores::Values(scores) = &calibration.scores else { continue };
            let rows = rows.select(&queries)?;
            let centres = self.centres(&calibration, rows.view(), predicted, &queries)?;
            let scales = self.scales(rows.view())?;
            for (mut quantiles, &level) in quantiles.columns_mut().into_iter().zip(levels) {
                let score = scores.finite_quantile(level);
                for ((&query, centre), scale) in queries.iter().zip(&centres).zip(&scales) {
                    let quantile = centre + score * scale.hypot(calibration.spread);
                    if (level - 0.5) * (quantile - quantiles[query]) > 0.0 {
                        quantiles[query] = quantile;
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds to each incomplete query's set the classes that its pattern cannot rule out.
    pub(crate) fn enlarge_sets(
        &self,
        patterns: &Patterns,
        rows: Features,
        probabilities: ArrayView2<f64>,
        coverage: f64,
        per_class: bool,
        mut sets: ArrayViewMut2<bool>,
    ) -> Result<()> {
        for (calibration, queries) in self.calibrations(patterns)? {
            let PatternScores::Classes(scores) = &calibration.scores else { continue };
            let rows = rows.select(&queries)?;
            let centres = self.centres(&calibration, rows.view(), probabilities, &queries)?;
            let larger = scores.sets(centres.view(), coverage, per_class)?;
            for (&query, larger) in queries.iter().zip(larger.outer_iter()) {
                sets.row_mut(query).zip_mut_with(&larger, |member, added| *member |= added);
            }
        }
        Ok(())
    }

    /// Adds, in squares, the effect of what each query lacks.
    pub(crate) fn raise_novelty(&self, patterns: &Patterns, novelty: &mut [f64]) -> Result<()> {
        for (calibration, queries) in self.calibrations(patterns)? {
            queries.iter().for_each(|&row| novelty[row] = novelty[row].hypot(calibration.novelty));
        }
        Ok(())
    }

    /// The queries that lack something that matters, with the calibration for that.
    fn calibrations(&self, patterns: &Patterns) -> Result<Vec<(Arc<Calibration>, Vec<usize>)>> {
        let (mut merged, mut found) = (Patterns::new(), Vec::new());
        for (pattern, queries) in patterns {
            let all = merged.entry(self.without_negligible(pattern)?).or_default();
            queries.iter().try_for_each(|&query| all.try_push(query))?;
        }
        merged.remove(&Pattern::default());
        for (pattern, queries) in merged {
            found.try_push((self.calibration(&pattern)?, queries))?;
        }
        Ok(found)
    }

    /// Drops the least important gaps, as long as they are negligible together. The missing models
    /// count as one gap, since each may be dispensable only while another is there.
    fn without_negligible(&self, Pattern { variables, models }: &Pattern) -> Result<Pattern> {
        let (mut kept, mut gaps) = (Pattern::default(), Vec::new());
        for &variable in variables {
            let Importance { for_prediction, for_scale } = self.importance(variable)?;
            gaps.try_push((for_prediction + for_scale, Some(variable)))?;
        }
        if !models.is_empty() {
            let pattern = Pattern { variables: Vec::new(), models: models.clone() };
            gaps.try_push((self.calibration(&pattern)?.novelty.powi(2), None))?;
        }
        gaps.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let mut total = 0.0;
        for (added_variance, gap) in gaps {
            total += added_variance;
            match gap {
                _ if total < NEGLIGIBLE => {}
                Some(variable) => kept.variables.try_push(variable)?,
                None => kept.models.clone_from(models),
            }
        }
        kept.variables.sort_unstable();
        Ok(kept)
    }

    fn importance(&self, variable: usize) -> Result<Importance> {
        let measure = || {
            let (rows, (surrogate, explained)) = (self.rows_lacking(&[])?, self.surrogate()?);
            let (sample, first) = (self.cache.rows.view(), s![..rows.len(), ..]);
            let (complete, weights) =
                (sample.rows.slice(0..rows.len()), &sample.weights[..rows.len()]);
            let mut masked = complete.try_to_owned()?;
            self.variables[variable].mask(&mut masked);
            let squared_error = |guesses| -> Result<f64> {
                let error = mean_distance(guesses, self.cache.predicted.slice(first), weights)?;
                Ok((error / self.cache.error).min(FARTHEST).powi(2))
            };
            let after = surrogate.predict(
                compared(masked.view()),
                Some(&rows),
                &Imputer::default(),
                self.control,
            )?;
            // A rise below the Bayesian information criterion's penalty for one term may be chance.
            let chance = (rows.len() as f64).ln() / rows.len() as f64;
            let rise = squared_error(after.view())?
                - (1.0 + chance) * squared_error(explained.slice(first))?;
            let scales = self.scales(complete)?.into_iter().zip(self.scales(masked.view())?);
            let changes = scales.map(|(a, b)| if a == b { 0.0 } else { (a / b).ln().powi(2) });
            Ok(Importance {
                for_prediction: rise.max(0.0),
                for_scale: mean(&changes.try_vec()?, weights),
            })
        };
        self.cache.importances[variable].get_or(measure).copied()
    }

    fn calibration(&self, pattern: &Pattern) -> Result<Arc<Calibration>> {
        let cache = || self.cache.calibrations.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache().get(pattern) {
            return Ok(known.clone());
        }
        let calibration = Arc::new(self.calibrate(pattern)?);
        let mut cache = cache();
        if cache.len() == CACHED {
            cache.clear();
        }
        cache.insert(pattern.clone(), calibration.clone());
        Ok(calibration)
    }

    /// Some held-out rows: as far as there are enough, those that lack these `variables` already.
    fn rows_lacking(&self, variables: &[usize]) -> Result<Vec<usize>> {
        let held_out = self.cache.rows.view().rows;
        let mut rows = (0..held_out.len()).try_vec()?;
        for &variable in variables {
            let lacks = |row: &usize| self.variables[variable].is_missing(held_out, *row);
            if rows.iter().filter(|row| lacks(row)).count() >= REAL_ROWS {
                rows.retain(lacks);
            }
        }
        rows.truncate(MAX_ROWS);
        Ok(rows)
    }

    /// Masks `pattern` in the held-out rows, and scores them again.
    fn calibrate(&self, Pattern { variables, models }: &Pattern) -> Result<Calibration> {
        let rows = self.rows_lacking(variables)?;
        let chosen = self.cache.rows.view().select(&rows)?;
        let (sample, held_out) = (chosen.view(), select_rows(self.cache.predicted.view(), &rows)?);
        let change =
            |values: &Array2<f64>| mean_distance(values.view(), held_out.view(), sample.weights);
        let mut masked = sample.rows.try_to_owned()?;
        let mut centres = copied_matrix(held_out.view())?;
        if !models.is_empty() {
            centres += &(self.drop_models)(&mut masked, models)?;
        }
        let models_effect = change(&centres)? / self.cache.error;

        // An input that all these rows really lack needs no masking.
        let (mut squared_effect, mut columns, mut imputer) = (0.0, Vec::new(), None);
        for &number in variables {
            let variable = &self.variables[number];
            if !(0..rows.len()).all(|row| variable.is_missing(sample.rows, row)) {
                squared_effect += self.importance(number)?.for_prediction;
                variable.columns.iter().try_for_each(|&column| columns.try_push(column))?;
                variable.mask(&mut masked);
            }
        }
        if squared_effect > 0.0 {
            let (surrogate, explained) = self.surrogate()?;
            let explained = select_rows(explained.view(), &rows)?;
            let (mut trust, mut fitted) = (1.0, Imputer::default());
            if !self.drifts {
                let surrogate_error = change(&explained)? / self.cache.error;
                trust = 1.0 / (1.0 + squared_effect * (4.0 / surrogate_error).powi(2));
                fitted = surrogate.imputer(columns.into_iter())?;
            }
            let imputed =
                surrogate.predict(compared(masked.view()), Some(&rows), &fitted, self.control)?;
            centres = surrogate.add_unexplained(&imputed, trust, &centres, &explained)?;
            imputer = (!self.drifts).then_some((fitted, trust));
        }

        let spread = change(&centres)?.max(1.0 / MAX_VALUE);
        let scores = if sample.targets.are_classes() {
            PatternScores::Classes(Sets::fit(sample, centres.view())?)
        } else {
            let scores = (centres.iter().zip(self.scales(masked.view())?).enumerate())
                .map(|(row, (centre, scale))| {
                    (sample.targets.value(row) - centre) / scale.hypot(spread)
                })
                .try_vec()?;
            PatternScores::Values(Scores::new(&scores, sample.weights, sample.groups)?)
        };
        let novelty = models_effect.hypot(squared_effect.sqrt()).min(FARTHEST);
        Ok(Calibration { imputer, spread, novelty, scores })
    }

    /// The centres of some `queries`, whose features are `rows`. `predicted` is the whole batch's.
    fn centres(
        &self,
        calibration: &Calibration,
        rows: Features,
        predicted: ArrayView2<f64>,
        queries: &[usize],
    ) -> Result<Array2<f64>> {
        let predicted = select_rows(predicted, queries)?;
        let Some((imputer, trust)) = &calibration.imputer else { return Ok(predicted) };
        let (surrogate, _) = self.surrogate()?;
        let predict = |imputer| surrogate.predict(compared(rows), None, imputer, self.control);
        surrogate.add_unexplained(
            &predict(imputer)?,
            *trust,
            &predicted,
            &predict(&Imputer::default())?,
        )
    }

    fn scales(&self, rows: Features) -> Result<Vec<f64>> {
        self.residuals.map_or_else(|| filled(0.0, rows.len()), |fit| fit.scales(rows, self.control))
    }

    fn surrogate(&self) -> Result<&(Surrogate, Array2<f64>)> {
        self.cache.surrogate.get_or(|| {
            let (sample, predicted) = (self.cache.rows.view(), self.cache.predicted.view());
            let (inputs, rows) = (compared(sample.rows), (0..sample.len()).try_vec()?);
            let surrogate = Surrogate::fit(sample, inputs, predicted, self.control)?;
            let explained =
                surrogate.predict(inputs, Some(&rows), &Imputer::default(), self.control)?;
            Ok((surrogate, explained))
        })
    }
}

/// Rows by outputs: the targets, or the indicators of their classes.
fn truth(sample: Sample) -> Result<Array2<f64>> {
    let mut truth = zero_matrix(sample.len(), sample.targets.outputs())?;
    truth.indexed_iter_mut().for_each(|((row, k), out)| *out = sample.targets.truth(row, k));
    Ok(truth)
}

/// The winsorised mean, over rows, of the summed absolute differences.
fn mean_distance(a: ArrayView2<f64>, b: ArrayView2<f64>, weights: &[f64]) -> Result<f64> {
    let rows = a.outer_iter().zip(b.outer_iter());
    let distances =
        rows.map(|(a, b)| a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum()).try_vec()?;
    Ok(ErrorScale::of(&distances, weights)?.mean)
}
