//! What a model answers: predictions, intervals, quantiles and sets.

use std::ops::Range;

use ndarray::{Array2, Array3, s};

use super::Model;
use super::head::{Head, Query};
use super::vote::Overrides;

use crate::formula::aggregate::argmax;
use crate::runtime::error::{Error, Result, require, require_all, require_some};
use crate::runtime::limits;
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::{Control, Features};

/// Queries that are read at a time, so that an answer needs little more memory than itself.
const BATCH: usize = 1 << 16;

pub(super) fn batches(rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(size.max(1)).map(move |start| start..(start + size.max(1)).min(rows))
}

impl Model {
    /// Each query's value, output by output; for a classifier, the index of the most probable class.
    pub fn predict(&self, queries: Features) -> Result<Vec<f64>> {
        let outputs = self.evaluate_with(
            queries,
            Overrides { decide: true, ..Overrides::default() },
            &Control::new(),
        )?;
        match self.classes() {
            None => Ok(outputs.into_raw_vec_and_offset().0),
            Some(_) => outputs.outer_iter().map(|shares| argmax(shares) as f64).try_vec(),
        }
    }

    /// The probability of each class, queries by classes.
    pub fn predict_proba(&self, queries: Features) -> Result<Array2<f64>> {
        if self.classes().is_none() {
            return Err(Error::Unsupported("a regression model has no class probabilities".into()));
        }
        self.evaluate(queries, &Control::new())
    }

    /// One column for each output, or the class probabilities, under a [`Control`].
    pub fn evaluate(&self, queries: Features, control: &Control) -> Result<Array2<f64>> {
        self.evaluate_with(queries, Overrides::default(), control)
    }

    /// Like [`Model::evaluate`], with other values in place of a vote's tuned ones.
    pub fn evaluate_with(
        &self,
        queries: Features,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.answer(queries, self.classes().unwrap_or(1), |head, query, _| {
            head.predict(query, overrides, control)
        })
    }

    /// Queries by outputs by 2: bounds that hold a share `coverage` of new targets. They are
    /// infinite where the held-out rows are too few to support that share. With a half-life, the
    /// queries are the next rows in order, and those beyond the last batch's length may get wider ones.
    pub fn predict_interval(
        &self,
        queries: Features,
        coverage: f64,
        control: &Control,
    ) -> Result<Array3<f64>> {
        require_coverage(coverage)?;
        self.predict_quantiles(queries, &[(1.0 - coverage) / 2.0, (1.0 + coverage) / 2.0], control)
    }

    /// Queries by outputs by `levels`: quantiles of each query's target, which never cross.
    pub fn predict_quantiles(
        &self,
        queries: Features,
        levels: &[f64],
        control: &Control,
    ) -> Result<Array3<f64>> {
        require_some("quantiles", levels.len())?;
        require_all(levels, "quantiles", "from 0 to 1", |level| (0.0..=1.0).contains(&level))?;
        let quantiles = self.answer(queries, levels.len(), |head, query, first| {
            let Some(stream) = head.steering().filter(|_| head.classes().is_none()) else {
                return head.quantiles(query, levels, control);
            };
            let (forecaster, usual) =
                (&stream.forecaster(queries.len(), control), Overrides::default());
            head.forecasts(
                forecaster,
                query,
                usual,
                levels.len(),
                control,
                |mut row, forecast, out| {
                    row.place += first;
                    head.bound(forecaster, &row, forecast, levels, out);
                },
            )
        })?;
        let shape = (queries.len(), self.outputs(), levels.len());
        Ok(quantiles.into_shape_with_order(shape).expect("it was sized from this shape"))
    }

    /// Queries by classes: sets, never empty, that hold the true class of a share `coverage` of new
    /// rows. With `per_class` that holds within each class.
    pub fn predict_set(
        &self,
        queries: Features,
        coverage: f64,
        per_class: bool,
        control: &Control,
    ) -> Result<Array2<bool>> {
        require_coverage(coverage)?;
        let head = &self.heads[0];
        let classes = head.training.targets.outputs();
        if let Some(stream) = head.steering().filter(|_| head.classes().is_some()) {
            let (forecaster, usual) = (&stream.forecaster(1, control), Overrides::default());
            let ceiling = |class| forecaster.ceiling(coverage, per_class.then_some(class));
            let ceilings = (0..classes).map(ceiling).try_vec()?;
            let members = self.answer(queries, classes, |head, query, _| {
                head.forecasts(forecaster, query, usual, classes, control, |_, forecast, out| {
                    for (class, out) in out.iter_mut().enumerate() {
                        *out = f64::from(forecast.admits(class, ceilings[class]));
                    }
                })
            })?;
            let sets = members.iter().map(|&member| member > 0.0).try_vec()?;
            return Ok(
                Array2::from_shape_vec(members.dim(), sets).expect("it was sized from this shape")
            );
        }
        head.sets(control)?;
        queries.check_rows()?;
        let size = limits::require_within(
            "the result",
            [queries.len(), classes],
            limits::MAX_MATRIX_ENTRIES,
        )?;
        let mut out = Array2::from_shape_vec((queries.len(), classes), filled(false, size)?)
            .expect("it was sized from this shape");
        for batch in batches(queries.len(), BATCH) {
            let query = head.read(queries.slice(batch.clone()))?;
            let sets = head.prediction_sets(&query, coverage, per_class, control)?;
            out.slice_mut(s![batch, ..]).assign(&sets);
        }
        Ok(out)
    }

    /// `width` columns for each output, from each head's `work` on each batch of read rows, which
    /// comes with the place of its first.
    fn answer(
        &self,
        queries: Features,
        width: usize,
        work: impl Fn(&Head, &Query, usize) -> Result<Array2<f64>>,
    ) -> Result<Array2<f64>> {
        queries.check_rows()?;
        let (rows, columns) = (queries.len(), width.saturating_mul(self.outputs()));
        if let ([head], 1..=BATCH) = (&self.heads[..], rows) {
            let answer = work(head, &head.read(queries)?, 0)?;
            return if answer.is_standard_layout() {
                Ok(answer)
            } else {
                crate::runtime::memory::copied_matrix(answer.view())
            };
        }
        let mut out = into_matrix(limits::matrix("the result", rows, columns)?, rows, columns);
        for batch in batches(rows, BATCH) {
            for (output, head) in self.heads.iter().enumerate() {
                let answer = work(head, &head.read(queries.slice(batch.clone()))?, batch.start)?;
                out.slice_mut(s![batch.clone(), output * width..(output + 1) * width])
                    .assign(&answer);
            }
        }
        Ok(out)
    }
}

pub(super) fn require_coverage(coverage: f64) -> Result<()> {
    require(coverage > 0.0 && coverage < 1.0, "coverage", "strictly between 0 and 1", coverage)
}
