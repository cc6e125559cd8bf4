//! Finds what each query lacks, and widens its interval or its set for that.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use super::{Calibrator, held_out, predict_as_trained, unit_weights};
use crate::Control;
use crate::data::features::Table;
use crate::model::predictor::Query;
use crate::model::training::Trained;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, copied_matrix, filled};
use crate::runtime::stored::Lazy;
use crate::uncertainty::{Dependence, MaskCache, Masking, Pattern, Patterns, Variable, compared};

/// The caches that find and calibrate incomplete queries. They are filled on first use, and never
/// stored.
#[derive(Default)]
pub(super) struct Incomplete {
    variables: Lazy<Vec<Variable>>,
    /// For each variable, whether its gaps are a rare level.
    rare_gaps: Lazy<Vec<Lazy<bool>>>,
    dependence: Lazy<Dependence>,
    masks: Lazy<MaskCache>,
}

impl Calibrator {
    /// Widens the `quantiles`, queries by `levels`, of the queries that lack something. `predict`
    /// gives the predictions, and is called only if there is such a query.
    pub(in crate::model) fn widen_quantiles(
        &self,
        model: Trained,
        query: &Query,
        predict: impl FnOnce() -> Result<Array2<f64>>,
        levels: &[f64],
        mut quantiles: ArrayViewMut2<f64>,
        control: &Control,
    ) -> Result<()> {
        let patterns = &self.incomplete.suspect_patterns(model, query, control)?;
        self.mask(model, patterns, control, |masking| {
            let (rows, predicted) = (query.standardised()?, predict()?);
            masking.widen_quantiles(
                patterns,
                rows,
                predicted.view(),
                levels,
                quantiles.view_mut(),
            )?;
            quantiles.mapv_inplace(|quantile| model.predictor.settings.bounds.clamp(quantile));
            Ok(())
        })
    }

    /// The same for `sets`, queries by classes.
    pub(in crate::model) fn enlarge_sets(
        &self,
        model: Trained,
        query: &Query,
        predict: impl FnOnce() -> Result<Array2<f64>>,
        (coverage, per_class): (f64, bool),
        sets: ArrayViewMut2<bool>,
        control: &Control,
    ) -> Result<()> {
        let patterns = &self.incomplete.suspect_patterns(model, query, control)?;
        self.mask(model, patterns, control, |masking| {
            let (rows, predicted) = (query.standardised()?, predict()?);
            masking.enlarge_sets(patterns, rows, predicted.view(), coverage, per_class, sets)
        })
    }

    /// The root of the summed squares of three things: the distance from the data, how far the
    /// inputs contradict each other, and the effect of what is missing.
    pub(in crate::model) fn novelty_of(
        &self,
        model: Trained,
        query: &Query,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let (patterns, observed) = &self.incomplete.patterns(model, query, None, control)?;
        let mut novelty = self.novelty(model, control)?.of(observed.view(), control)?;
        let dependence = self.incomplete.dependence(model, control)?;
        for (novelty, row) in novelty.iter_mut().zip(observed.outer_iter()) {
            *novelty = novelty.hypot(dependence.violation(row));
        }
        self.mask(model, patterns, control, |masking| {
            masking.raise_novelty(patterns, &mut novelty)
        })?;
        Ok(novelty)
    }

    /// Calls `work`, unless there are no `patterns` or no held-out rows to mask.
    fn mask(
        &self,
        model: Trained,
        patterns: &Patterns,
        control: &Control,
        work: impl FnOnce(&Masking) -> Result<()>,
    ) -> Result<()> {
        if patterns.is_empty() {
            return Ok(());
        }
        let (variables, drifts) = (self.incomplete.variables(model)?, model.predictor.is_ordered());
        let cache = match self.incomplete.masks.get_or(|| {
            let (rows, predicted) = held_out(model.reference(control)?, control)?;
            MaskCache::new(rows.view(), predicted.view(), variables.len())
        }) {
            Err(Error::NoValidationRows(_)) => return Ok(()),
            cache => cache?,
        };
        let has_scales = model.classes().is_none() && !drifts;
        let residuals = has_scales.then(|| self.residuals(model, control)).transpose()?;
        let drop_models = &|rows: &mut Table, models: &[usize]| {
            let before = predict_as_trained(model, rows.view(), control)?;
            model.predictor.preprocessor.drop_models(rows, models)?;
            Ok(predict_as_trained(model, rows.view(), control)? - before)
        };
        work(&Masking { cache, variables, residuals, drifts, drop_models, control })
    }
}

impl Incomplete {
    fn variables(&self, model: Trained) -> Result<&[Variable]> {
        self.variables.get_or(|| model.predictor.preprocessor.variables()).map(Vec::as_slice)
    }

    fn dependence(&self, model: Trained, control: &Control) -> Result<&Dependence> {
        self.dependence.get_or(|| {
            let model = model.reference(control)?;
            Dependence::fit(model.sample().with_weights(&unit_weights(model)?))
        })
    }

    /// What the queries lack, counting the inputs that contradict the others. In time order those
    /// do not count: relations drift, and the intervals adapt to that by themselves.
    fn suspect_patterns(
        &self,
        model: Trained,
        query: &Query,
        control: &Control,
    ) -> Result<Patterns> {
        let dependence = (!model.predictor.is_ordered()).then(|| self.dependence(model, control));
        let dependence = dependence.transpose()?.filter(|dependence| !dependence.is_empty());
        let has_nan = |table: ArrayView2<f64>| table.fold(false, |any, x| any | x.is_nan());
        let may_lack = dependence.is_some()
            || self.variables(model)?.iter().any(|variable| variable.is_level)
            || has_nan(query.given_predictions()?.view())
            || query.given.inputs.is_some_and(has_nan);
        Ok(if may_lack {
            self.patterns(model, query, dependence, control)?.0
        } else {
            Patterns::new()
        })
    }

    /// What the queries lack, and their standardised [`compared`] columns with NaN in those
    /// places. A query that breaks a relation of `dependence` is listed again for each suspect
    /// input, as if it lacked that one.
    fn patterns(
        &self,
        model: Trained,
        query: &Query,
        dependence: Option<&Dependence>,
        control: &Control,
    ) -> Result<(Patterns, Array2<f64>)> {
        let (given, rows, models) =
            (query.given, query.standardised()?, query.given_predictions()?);
        let (variables, mut patterns) = (self.variables(model)?, Patterns::new());
        let rare_gaps = self.rare_gaps.get_or(|| filled(Lazy::default(), variables.len()))?;
        let mut observed = copied_matrix(compared(rows))?;
        for (row, mut observed) in observed.outer_iter_mut().enumerate() {
            let mut pattern = Pattern::default();
            for (number, variable) in variables.iter().enumerate() {
                let is_nan = given.inputs.is_some_and(|all| all[[row, variable.source]].is_nan());
                let mut lacks = (is_nan || variable.is_level) && variable.is_missing(rows, row);
                // A category's gaps are a level of their own, but a rare one is not calibrated.
                if is_nan && !lacks {
                    let is_rare =
                        || Ok(variable.is_rare(rows, row, model.reference(control)?.sample().rows));
                    lacks = *rare_gaps[number].get_or(is_rare)?;
                }
                if lacks {
                    pattern.variables.try_push(number)?;
                    variable.columns.iter().for_each(|&column| observed[column] = f64::NAN);
                }
            }
            for (model, _) in models.row(row).indexed_iter().filter(|(_, x)| x.is_nan()) {
                pattern.models.try_push(model)?;
                if variables.is_empty() {
                    let width = rows.predictions.ncols() / models.ncols();
                    observed.slice_mut(s![model * width..(model + 1) * width]).fill(f64::NAN);
                }
            }
            for column in dependence.iter().flat_map(|fitted| fitted.suspects(observed.view())) {
                let has_column = |variable: &Variable| variable.columns.contains(&column);
                let mut pattern = pattern.clone();
                pattern.variables.extend(variables.iter().position(has_column));
                pattern.variables.sort_unstable();
                pattern.variables.dedup();
                patterns.entry(pattern).or_default().try_push(row)?;
            }
            if pattern != Pattern::default() {
                patterns.entry(pattern).or_default().try_push(row)?;
            }
        }
        Ok((patterns, observed))
    }
}
