//! Joins a head's rule to its [`Stream`](crate::stream::Stream).
//!
//! | Rule | Half-life | The stream's experts | What it does with them |
//! | --- | --- | --- | --- |
//! | stack | any | The stack, then each base model | Mixes and corrects |
//! | stack | none | The stack | Corrects it, until the next renewal |
//! | vote | any | The vote under each half-life | Mixes, so answers stay means of real targets |

use ndarray::{Array2, ArrayView2, Axis, s};

use super::answers::batches;
use super::explain::SHARE_ENTRIES;
use super::head::{Head, Query, Rule};
use super::reader::Inputs;
use super::vote::Overrides;
use crate::data::encoder::scramble;
use crate::runtime::error::Result;
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{Grow, into_matrix, zero_matrix};
use crate::stack::{Stack, Terms};
use crate::stream::{Config, Forecast, Forecaster, Recency, Row, Rows};
use crate::tune::smoother::Smoother;
use crate::{Candidate, Control, Features, Kind, Loss};

/// A level that the fit never saw is spelled in this many signs, so that two seldom share them all.
pub(super) const SIGNS: usize = 4;
/// A column that was constant in the fit counts as this many standard deviations once it moves.
const FIRST_MOVE: f64 = 2.0;

/// [`Rows`] that own their numbers.
pub(super) struct StreamTable {
    pub(super) inputs: Array2<f64>,
    pub(super) experts: Array2<f64>,
    pub(super) ranges: Array2<f64>,
}

impl StreamTable {
    pub(super) fn view(&self) -> Rows<'_> {
        Rows {
            inputs: self.inputs.view(),
            experts: self.experts.view(),
            ranges: self.ranges.view(),
        }
    }
}

impl Head {
    /// The columns of the caller's table that may bring new levels.
    fn categories(&self) -> impl Iterator<Item = usize> {
        let columns = match &self.reader.format.inputs {
            Inputs::Encoded(encoder) => encoder.columns(),
            _ => &[],
        };
        (0..columns.len()).filter(|&column| matches!(columns[column].kind, Kind::Category { .. }))
    }

    pub(super) fn stream_config(&self, loss: Loss) -> Config {
        let (half_life, stacked) = (self.settings.half_life, matches!(self.rule, Rule::Stack(_)));
        let predictions = self.reader.widths().1;
        let models =
            if self.is_ordered() { predictions / self.training.targets.outputs() } else { 0 };
        Config {
            inputs: self.first_sign() + SIGNS * self.categories().count(),
            experts: if stacked { 1 + models } else { half_life.candidates().len() },
            classes: self.classes(),
            loss,
            half_life,
            stacked,
            delay: self.settings.delay,
        }
    }

    fn first_sign(&self) -> usize {
        self.reader.widths().0 + usize::from(self.classes().is_none())
    }

    /// The `standardised` inputs, the level that the models predict, and zeros for the signs.
    pub(super) fn plain_inputs(&self, standardised: Features) -> Result<Array2<f64>> {
        let width = self.first_sign() + SIGNS * self.categories().count();
        let (mut out, next) = (zero_matrix(standardised.len(), width)?, standardised.input_width());
        standardised.inputs.iter().for_each(|inputs| out.slice_mut(s![.., ..next]).assign(inputs));
        if let Some(level) = &self.growth.level {
            let medians = level.apply(medians(standardised.predictions)?.view())?;
            out.column_mut(next).assign(&medians.column(0));
        }
        Ok(out)
    }

    /// The same, with what the fit never saw: moves of a constant column, and new levels' signs.
    pub(super) fn stream_inputs(&self, query: &Query) -> Result<Array2<f64>> {
        let mut out = self.plain_inputs(self.reader.standardise(&query.read)?.view())?;
        if let Some((scaling, read)) = self.reader.standard.as_ref().zip(query.read.inputs.as_ref())
        {
            for column in (0..read.ncols()).filter(|&column| scaling.spread[column] == 0.0) {
                let center = scaling.center[column];
                out.column_mut(column).zip_mut_with(&read.column(column), |out, &value| {
                    let moved = (value - center).abs() > 1e-9 * center.abs();
                    *out = f64::from(moved) * FIRST_MOVE.copysign(value - center);
                });
            }
        }
        let next = self.first_sign();
        for (category, column) in self.categories().enumerate() {
            let levels = query
                .given
                .inputs
                .iter()
                .flat_map(|inputs| inputs.index_axis_move(Axis(1), column));
            for (row, level) in levels.enumerate().filter(|(_, level)| **level < 0.0) {
                for sign in 0..SIGNS {
                    let set = scramble(level.to_bits()) >> sign & 1 == 1;
                    out[[row, next + SIGNS * category + sign]] = if set { 1.0 } else { -1.0 };
                }
            }
        }
        Ok(out)
    }

    /// The least and greatest of each row's base predictions, where a series can be at rest.
    pub(super) fn ranges(&self, models: ArrayView2<f64>) -> Result<Array2<f64>> {
        let can_rest = self.is_ordered() && self.classes().is_none();
        let mut out = zero_matrix(models.nrows(), 2 * usize::from(can_rest))?;
        for (mut out, row) in out.outer_iter_mut().zip(models.outer_iter()) {
            for (end, pick) in out.iter_mut().zip([f64::min, f64::max]) {
                *end = row.fold(f64::NAN, |found, &value| pick(found, value));
            }
        }
        Ok(out)
    }

    /// The stack's `own` predictions, and with a half-life the base models', gaps and all.
    pub(super) fn stack_experts(
        &self,
        own: Array2<f64>,
        given: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        if !self.is_ordered() {
            return Ok(own);
        }
        let outputs = own.ncols();
        let mut out = zero_matrix(given.nrows(), outputs + given.ncols())?;
        out.slice_mut(s![.., ..outputs]).assign(&own);
        out.slice_mut(s![.., outputs..]).assign(&given);
        out.mapv_inplace(|value| value.clamp(-MAX_VALUE, MAX_VALUE));
        if self.classes().is_some() {
            for mut shares in out.exact_chunks_mut((1, outputs)) {
                shares.mapv_inplace(|share| share.clamp(0.0, 1.0));
                shares /= shares.sum();
            }
        }
        Ok(out)
    }

    /// The predictions as the model reads them, but with NaN where a model had no answer.
    pub(super) fn given_predictions(&self, query: &Query) -> Result<Array2<f64>> {
        self.reader.format.expand(query.given.predictions, self.reader.output)
    }

    /// What the stream is shown of some rows. A vote leaves out its `held_back` latest voters.
    pub(super) fn stream_table(
        &self,
        query: &Query,
        overrides: Overrides,
        held_back: usize,
        control: &Control,
    ) -> Result<StreamTable> {
        let models = self.given_predictions(query)?;
        let experts = match &self.rule {
            Rule::Stack(_) => {
                self.stack_experts(self.rule_predicts(query, overrides, control)?, models.view())?
            }
            Rule::Vote(vote) => {
                let (rows, at) = (vote.normalise(query.read.view())?, vote.candidate(overrides)?);
                self.recent_votes(&vote.smoother, rows.view(), at, held_back, control)?
            }
        };
        Ok(StreamTable {
            inputs: self.stream_inputs(query)?,
            experts,
            ranges: self.ranges(models.view())?,
        })
    }

    /// Queries by half-lives and outputs.
    pub(super) fn recent_votes(
        &self,
        smoother: &Smoother,
        rows: Features,
        at: Candidate,
        held_back: usize,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (voters, outputs) = (&smoother.voters, smoother.outputs());
        let memories =
            Recency::each(self.settings.half_life, voters.len().saturating_sub(held_back).max(1))?;
        let width = memories.len() * outputs;
        let mut votes = limits::matrix("the votes", rows.len(), width)?;
        for batch in batches(rows.len(), SHARE_ENTRIES / voters.len()) {
            let shares = smoother.shares(rows.slice(batch.clone()), at, control)?;
            let vote = |queries: std::ops::Range<usize>, out: &mut [f64]| {
                let mut weights = Vec::new();
                for (query, out) in queries.zip(out.chunks_exact_mut(width)) {
                    let shares = shares.row(query).to_slice().expect("rows are contiguous");
                    for (memory, out) in memories.iter().zip(out.chunks_exact_mut(outputs)) {
                        let first =
                            memory.weigh(control.level, shares, &voters.weights, &mut weights)?;
                        smoother.aggregate(control.level, first, &weights, out)?;
                    }
                }
                Ok(())
            };
            let out = &mut votes[batch.start * width..batch.end * width];
            match smoother.custom.aggregator {
                // The caller's code stays on the caller's thread.
                Some(_) => vote(0..batch.len(), out)?,
                None => control.fill(batch.len(), out, vote)?,
            }
        }
        Ok(into_matrix(votes, rows.len(), width))
    }

    /// `width` numbers for each query, which `write` takes from its forecast.
    pub(super) fn forecasts(
        &self,
        forecaster: &Forecaster,
        query: &Query,
        overrides: Overrides,
        width: usize,
        control: &Control,
        write: impl Fn(Row, &Forecast, &mut [f64]) + Sync,
    ) -> Result<Array2<f64>> {
        let (table, count) = (self.stream_table(query, overrides, 0, control)?, query.given.len());
        let mut out = limits::matrix("the result", count, width)?;
        control.fill(count, &mut out, |block, out| {
            for (place, out) in block.zip(out.chunks_exact_mut(width)) {
                let row = table.view().row(place);
                let forecast = forecaster.forecast(&row)?;
                write(row, &forecast, out);
            }
            Ok(())
        })?;
        Ok(into_matrix(out, count, width))
    }

    /// Writes the prediction that the loss calls for, within the bounds.
    pub(super) fn issue(
        &self,
        forecaster: &Forecaster,
        row: &Row,
        forecast: &Forecast,
        out: &mut [f64],
    ) {
        out.copy_from_slice(forecast.values());
        if let Some(level) = self.settings.quantile.filter(|_| self.is_ordered()) {
            out[0] = forecaster.estimate(row, forecast, level);
        }
        out[0] = self.settings.bounds.clamp(out[0]);
    }

    /// Writes the target's quantiles at `levels`, within the bounds.
    pub(super) fn bound(
        &self,
        forecaster: &Forecaster,
        row: &Row,
        forecast: &Forecast,
        levels: &[f64],
        out: &mut [f64],
    ) {
        forecaster.quantiles(row, forecast, levels, out);
        out.iter_mut().for_each(|own| *own = self.settings.bounds.clamp(*own));
    }

    /// Each base model's weight in some forecasts, given the stream's weights for its `experts`.
    /// The stack's is passed on to the models that it blends. Also returns the stack's own terms.
    pub(super) fn credit(
        &self,
        stack: &Stack,
        query: &Query,
        experts: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Terms> {
        let mut terms = stack.explain(self.reader.standardise(&query.read)?.view(), control)?;
        let share = experts.slice(s![.., ..1]);
        terms.model_weights *= &share;
        terms.others.iter_mut().for_each(|(_, term)| *term *= &share);
        if self.is_ordered() {
            terms.model_weights += &experts.slice(s![.., 1..]);
            let outputs = self.training.targets.outputs();
            for ((row, column), _) in
                self.given_predictions(query)?.indexed_iter().filter(|(_, x)| x.is_nan())
            {
                terms.model_weights[[row, column / outputs]] = 0.0;
            }
        }
        Ok(terms)
    }
}

/// Each row's median prediction, as a column.
pub(super) fn medians(predictions: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (mut medians, mut sorted) = (zero_matrix(predictions.nrows(), 1)?, Vec::new());
    for (median, row) in medians.iter_mut().zip(predictions.outer_iter()) {
        sorted.refill(row.iter().copied())?;
        sorted.sort_unstable_by(f64::total_cmp);
        *median = (sorted[(row.len() - 1) / 2] + sorted[row.len() / 2]) / 2.0;
    }
    Ok(medians)
}
