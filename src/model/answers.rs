//! What a model answers: predictions, intervals, quantiles and sets.

use std::ops::Range;

use bytemuck::Zeroable;
use ndarray::{Array, Array2, Array3, Dimension, IntoDimension, s};

use super::Model;
use super::output::Output;
use super::predictor::Query;
use crate::formula::aggregate::argmax;
use crate::runtime::error::{Error, Result, require, require_all, require_some};
use crate::runtime::limits;
use crate::runtime::memory::{TryVec, zeros};
use crate::{Control, Features, Overrides};

/// Queries that are encoded at a time, so that an answer needs little more memory than itself.
const BATCH: usize = 1 << 16;

pub(super) fn batches(rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(size.max(1)).map(move |start| start..(start + size.max(1)).min(rows))
}

/// An array of zeros, or an error that calls it `what` if it is too large.
pub(super) fn zero_array<T: Zeroable, S: IntoDimension>(
    what: &'static str,
    shape: S,
) -> Result<Array<T, S::Dim>> {
    let shape = shape.into_dimension();
    let size = shape.size_checked().unwrap_or(usize::MAX);
    limits::require_within(what, [size, 1], limits::MAX_MATRIX_ENTRIES)?;
    Ok(Array::from_shape_vec(shape, zeros(size)?).expect("it was sized from this shape"))
}

impl Model {
    /// A regression's value for each query. With several outputs, a query's values lie together.
    pub fn predict(&self, queries: Features) -> Result<Vec<f64>> {
        self.require_regression("values to predict: ask for a class or its probability")?;
        Ok(self.evaluate(queries, &Control::new())?.into_raw_vec_and_offset().0)
    }

    /// The number of each query's most probable class. [`Model::names`] has the labels.
    pub fn predict_class(&self, queries: Features) -> Result<Vec<usize>> {
        self.require_classes("classes")?;
        let overrides = Overrides { decide: true, ..Overrides::default() };
        self.evaluate_with(queries, overrides, &Control::new())?.outer_iter().map(argmax).try_vec()
    }

    /// The probability of each class, queries by classes.
    pub fn predict_proba(&self, queries: Features) -> Result<Array2<f64>> {
        self.require_classes("class probabilities")?;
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
        self.answer(queries, self.classes().unwrap_or(1), |output, query, _| {
            output.predict(query, overrides, control)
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
        self.predict_quantiles(queries, &interval_levels(coverage), control)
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
        self.require_regression("intervals or quantiles: ask for a prediction set")?;
        let quantiles = self.answer(queries, levels.len(), |output, query, first| {
            output.quantiles(query, levels, [first, queries.len()], control)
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
        let classes = self.require_classes("prediction sets: ask for an interval")?;
        self.answer(queries, classes, |output, query, _| {
            output.sets(query, coverage, per_class, control)
        })
    }

    pub(super) fn require_regression(&self, request: &'static str) -> Result<()> {
        self.classes().map_or(Ok(()), |_| Err(Error::WrongTask { classifying: true, request }))
    }

    pub(super) fn require_classes(&self, request: &'static str) -> Result<usize> {
        self.classes().ok_or(Error::WrongTask { classifying: false, request })
    }

    /// `width` columns for each output. `work` gets a batch of queries and the number of its first.
    fn answer<T: Zeroable + Clone>(
        &self,
        queries: Features,
        width: usize,
        work: impl Fn(&Output, &Query, usize) -> Result<Array2<T>>,
    ) -> Result<Array2<T>> {
        queries.check_rows()?;
        let (mut out, shape) = (None, (queries.len(), width.saturating_mul(self.outputs())));
        let whole = || zero_array("the result", shape);
        for batch in batches(queries.len(), BATCH) {
            for (number, output) in self.outputs.iter().enumerate() {
                let query = output.predictor.query(queries.slice(batch.clone()))?;
                let part = work(output, &query, batch.start)?;
                if part.dim() == shape && part.is_standard_layout() {
                    return Ok(part);
                }
                let so_far = out.take().map_or_else(whole, Ok)?;
                let out = out.insert(so_far);
                out.slice_mut(s![batch.clone(), number * width..(number + 1) * width])
                    .assign(&part);
            }
        }
        out.map_or_else(whole, Ok)
    }
}

pub(super) fn require_coverage(coverage: f64) -> Result<()> {
    require(coverage > 0.0 && coverage < 1.0, "coverage", "strictly between 0 and 1", coverage)
}

/// The levels of the quantiles that bound a central interval.
pub(super) fn interval_levels(coverage: f64) -> [f64; 2] {
    [(1.0 - coverage) / 2.0, (1.0 + coverage) / 2.0]
}
