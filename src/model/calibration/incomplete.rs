//! Finds what each query lacks, and gathers the queries that lack the same things.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};

use super::Calibrator;
use crate::data::features::Table;
use crate::model::predictor::Query;
use crate::model::training::Trained;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, copied_matrix};
use crate::runtime::stored::Lazy;
use crate::uncertainty::{
    Adjustment, Dependence, Masking, Pattern, Variable, compared, reweighted,
};
use crate::{Control, Features};

/// What it takes to find and to calibrate incomplete queries. It is computed on first use, and
/// never stored.
#[derive(Default)]
pub(crate) struct Incomplete {
    variables: Lazy<Arc<Vec<Variable>>>,
    dependence: Lazy<Dependence>,
    masking: Lazy<Masking>,
}

/// What a batch of queries lacks.
#[derive(Default)]
pub(super) struct Missing {
    /// The encoded inputs (the predictions, where there are none), with NaN in place of each value
    /// that was filled in. `None` if none was.
    observed: Option<Array2<f64>>,
    /// A query with suspect inputs is listed once more for each of them.
    queries: BTreeMap<Pattern, Vec<usize>>,
}

/// Whether an input that contradicts the others counts as missing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suspects {
    Masked,
    Kept,
}

impl Missing {
    fn mark(
        &mut self,
        rows: Features,
        row: usize,
        columns: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let observed = match &mut self.observed {
            Some(observed) => observed,
            none => none.insert(copied_matrix(compared(rows))?),
        };
        columns.for_each(|column| observed[[row, column]] = f64::NAN);
        Ok(())
    }

    /// The columns of `rows` that are compared with the data, with NaN where they are missing.
    pub(super) fn observed<'a, 'b: 'a>(&'a self, rows: Features<'b>) -> ArrayView2<'a, f64> {
        self.observed.as_ref().map_or(compared(rows).reborrow(), |observed| observed.view())
    }
}

impl Calibrator {
    fn variables(&self, model: Trained) -> Result<&Arc<Vec<Variable>>> {
        self.incomplete.variables.get_or(|| model.predictor.preprocessor.variables().map(Arc::new))
    }

    pub(super) fn dependence(&self, model: Trained) -> Result<&Dependence> {
        let fit = || Dependence::fit(reweighted(model.sample(), &self.unit_weights(model)?));
        self.incomplete.dependence.get_or(fit)
    }

    /// A quick test. Only an unseen level or a contradiction can count as missing without being NaN.
    pub(super) fn may_be_incomplete(
        &self,
        model: Trained,
        Query { given, .. }: &Query,
    ) -> Result<bool> {
        let has_nan = |table: ArrayView2<f64>| table.fold(false, |any, x| any | x.is_nan());
        Ok(self.variables(model)?.iter().any(|variable| variable.is_level)
            || !self.dependence(model)?.is_empty()
            || has_nan(given.predictions)
            || given.inputs.is_some_and(has_nan))
    }

    /// `rows` are the query's, standardised.
    pub(super) fn missing(
        &self,
        model: Trained,
        query: &Query,
        rows: Features,
        suspects: Suspects,
    ) -> Result<Missing> {
        let (given, variables, mut missing) =
            (query.given, self.variables(model)?, Missing::default());
        if !self.may_be_incomplete(model, query)? {
            return Ok(missing);
        }
        let models =
            given.predictions.slice(s![.., model.predictor.preprocessor.output..;model.predictor.preprocessor.format.outputs]);
        let dependence = self.dependence(model)?;
        for row in 0..rows.len() {
            let mut pattern = Pattern::default();
            for (number, variable) in variables.iter().enumerate() {
                let is_nan = given.inputs.is_some_and(|all| all[[row, variable.source]].is_nan());
                if (is_nan || variable.is_level) && variable.is_missing(rows, row) {
                    pattern.variables.try_push(number)?;
                    missing.mark(rows, row, variable.columns.iter().copied())?;
                }
            }
            for (model, _) in models.row(row).indexed_iter().filter(|(_, x)| x.is_nan()) {
                pattern.models.try_push(model)?;
                if variables.is_empty() {
                    let width = rows.predictions.ncols() / models.ncols();
                    missing.mark(rows, row, model * width..(model + 1) * width)?;
                }
            }
            if suspects == Suspects::Masked {
                for column in dependence.suspects(missing.observed(rows).row(row)) {
                    let mut pattern = pattern.clone();
                    let own = variables.iter().position(|own| own.columns.contains(&column));
                    pattern.variables.extend(own);
                    pattern.variables.sort_unstable();
                    pattern.variables.dedup();
                    missing.queries.entry(pattern).or_default().try_push(row)?;
                }
            }
            if !pattern.is_empty() {
                missing.queries.entry(pattern).or_default().try_push(row)?;
            }
        }
        Ok(missing)
    }

    /// Calls `work` for each set of queries that lack the same things that matter.
    pub(super) fn for_each_pattern(
        &self,
        model: Trained,
        missing: &Missing,
        control: &Control,
        mut work: impl FnMut(&Masking, &Adjustment, &[usize]) -> Result<()> + Send,
    ) -> Result<()> {
        if missing.queries.is_empty() {
            return Ok(());
        }
        let residuals =
            model.classes().is_none().then(|| self.residuals(model, control)).transpose()?;
        let masking = self.incomplete.masking.get_or(|| {
            let (rows, predicted) = self.calibration(model, control)?;
            Masking::new(rows.view(), predicted.view(), self.variables(model)?.clone())
        })?;
        control.install(|| {
            let mut merged = BTreeMap::<Pattern, Vec<usize>>::new();
            for (Pattern { variables, models }, queries) in &missing.queries {
                let mut pattern = Pattern { variables: Vec::new(), models: models.clone() };
                for &variable in variables {
                    if masking.matters(variable, residuals, control)? {
                        pattern.variables.try_push(variable)?;
                    }
                }
                if !pattern.is_empty() {
                    let all = merged.entry(pattern).or_default();
                    queries.iter().try_for_each(|&query| all.try_push(query))?;
                }
            }
            merged.iter().try_for_each(|(pattern, queries)| {
                let drop_models =
                    |rows: &mut Table| self.drop_models(model, rows, &pattern.models, control);
                let adjustment = masking.adjustment(pattern, residuals, drop_models, control)?;
                work(masking, &adjustment, queries)
            })
        })
    }

    /// Masks `models` in some training rows. Returns the change in the combiner's predictions.
    fn drop_models(
        &self,
        model: Trained,
        rows: &mut Table,
        models: &[usize],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let before = model.predictor.predict_standardised(rows.view(), control)?;
        model.predictor.preprocessor.drop_models(rows, models)?;
        let mut change = model.predictor.predict_standardised(rows.view(), control)?;
        change -= &before;
        Ok(change)
    }
}
