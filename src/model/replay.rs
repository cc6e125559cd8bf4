//! The record of a replay: what was said of each row before its target was known.

use super::Model;
use super::head::{Head, Query, Rule};
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{copied_matrix, filled, into_matrix};
use crate::stream::{Forecast, Forecaster, Row};
use crate::{Control, Features};
use ndarray::{Array2, Array3, ArrayView2, s};
use std::ops::Range;

/// What a model said of each row of a history before it knew the row's target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// Rows by outputs, or by classes.
    pub predictions: Array2<f64>,
    /// In regression, rows by outputs by 2.
    pub intervals: Option<Array3<f64>>,
    /// Among classes, rows by classes.
    pub sets: Option<Array2<bool>>,
    /// Rows by outputs by the base models of a local stack, or by the `half_lives` of a vote.
    pub weights: Array3<f64>,
    /// The half-lives that a vote mixes, if it has any. The last of several squares the kernel.
    pub half_lives: Vec<f64>,
}

/// Collects a [`Replay`].
pub(super) struct Recorder {
    pub(super) replay: Replay,
    coverage: f64,
}

impl Recorder {
    pub(super) fn new(model: &Model, rows: usize, coverage: f64) -> Result<Self> {
        let (head, outputs, classes) = (&model.heads[0], model.outputs(), model.classes());
        let (members, half_lives) = match head.rule {
            Rule::Stack(_) => (head.reader.widths().1 / classes.unwrap_or(1), Vec::new()),
            Rule::Vote(_) => {
                let half_lives = head.settings.half_life.candidates();
                (half_lives.len(), half_lives)
            }
        };
        let cube = |depth: usize| -> Result<_> {
            let values = limits::matrix("the replay", rows, outputs * depth)?;
            Ok(Array3::from_shape_vec((rows, outputs, depth), values)
                .expect("it was sized from this shape"))
        };
        let columns = classes.unwrap_or(outputs);
        let predictions = into_matrix(limits::matrix("the replay", rows, columns)?, rows, columns);
        let sets = |_| {
            filled(false, rows * columns).map(|sets| {
                Array2::from_shape_vec((rows, columns), sets).expect("it was sized from this shape")
            })
        };
        let replay = Replay {
            predictions,
            intervals: classes.is_none().then(|| cube(2)).transpose()?,
            sets: classes.map(sets).transpose()?,
            weights: cube(members)?,
            half_lives,
        };
        Ok(Self { replay, coverage })
    }

    /// Without a half-life the answers are the model's usual ones.
    pub(super) fn ask(
        &mut self,
        model: &Model,
        rows: Features,
        range: Range<usize>,
        control: &Control,
    ) -> Result<()> {
        let Replay { predictions, intervals, sets, weights, .. } = &mut self.replay;
        predictions.slice_mut(s![range.clone(), ..]).assign(&model.evaluate(rows, control)?);
        if let Some(intervals) = intervals {
            intervals.slice_mut(s![range.clone(), .., ..]).assign(&model.predict_interval(
                rows,
                self.coverage,
                control,
            )?);
        }
        if let Some(sets) = sets {
            sets.slice_mut(s![range.clone(), ..]).assign(&model.predict_set(
                rows,
                self.coverage,
                false,
                control,
            )?);
        }
        for (output, head) in model.heads.iter().enumerate() {
            if let Some(terms) = head.terms(&head.read(rows)?, control)? {
                weights.slice_mut(s![range.clone(), output, ..]).assign(&terms.model_weights);
            }
        }
        Ok(())
    }

    /// Records one row's interval or set.
    pub(super) fn bound(
        &mut self,
        head: &Head,
        number: usize,
        forecaster: &Forecaster,
        row: &Row,
        forecast: &Forecast,
    ) {
        if let Some(intervals) = &mut self.replay.intervals {
            let levels = [(1.0 - self.coverage) / 2.0, (1.0 + self.coverage) / 2.0];
            let out = intervals.slice_mut(s![number, head.reader.output, ..]).into_slice();
            head.bound(forecaster, row, forecast, &levels, out.expect("rows are contiguous"));
        }
        if let Some(sets) = &mut self.replay.sets {
            let ceiling = forecaster.ceiling(self.coverage, None);
            for (class, member) in sets.row_mut(number).into_iter().enumerate() {
                *member = forecast.admits(class, ceiling);
            }
        }
    }

    /// Records the predictions and the weights of some rows.
    pub(super) fn fill(
        &mut self,
        head: &Head,
        query: &Query,
        first: usize,
        issued: ArrayView2<f64>,
        shares: ArrayView2<f64>,
        control: &Control,
    ) -> Result<()> {
        let (rows, output) = (first..first + issued.nrows(), head.reader.output);
        let weights = match &head.rule {
            Rule::Stack(stack) => head.credit(stack, query, shares, control)?.model_weights,
            Rule::Vote(_) => copied_matrix(shares)?,
        };
        self.replay.weights.slice_mut(s![rows.clone(), output, ..]).assign(&weights);
        self.replay
            .predictions
            .slice_mut(s![rows, output..output + issued.ncols()])
            .assign(&issued);
        Ok(())
    }
}
