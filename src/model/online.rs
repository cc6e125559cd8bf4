//! Joins a head's rule to the online layer of [`crate::stream`].
//!
//! | Rule | Half-life | The layer's experts | What it does with them |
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
use crate::data::features::Table;

use crate::runtime::error::Result;
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{Grow, into_matrix, zero_matrix};
use crate::stack::{Stack, Terms};
use crate::stream::{Aim, Design, Forecast, Forecaster, Recency, Stream};
use crate::tune::jury::Jury;
use crate::{Candidate, Control, Features, Kind};

/// A level that the fit never saw is spelled in this many signs, so that two seldom share them all.
pub(super) const SIGNS: usize = 4;
/// A column that was constant in the fit counts as this many standard deviations once it moves.
const FIRST_MOVE: f64 = 2.0;

impl Head {
    /// The columns of the caller's table that may bring new levels.
    fn categories(&self) -> impl Iterator<Item = usize> {
        let columns = match &self.reader.format.inputs {
            Inputs::Encoded(encoder) => encoder.columns(),
            _ => &[],
        };
        (0..columns.len()).filter(|&column| matches!(columns[column].kind, Kind::Category { .. }))
    }

    pub(super) fn design(&self, aim: Aim) -> Design {
        let (inputs, predictions) = self.reader.widths();
        let (half_life, corrects) = (self.settings.half_life, matches!(self.rule, Rule::Stack(_)));
        let models =
            if self.is_ordered() { predictions / self.training.targets.outputs() } else { 0 };
        Design {
            inputs: inputs
                + usize::from(self.classes().is_none())
                + SIGNS * self.categories().count(),
            experts: if corrects { 1 + models } else { half_life.candidates().len() },
            classes: self.classes(),
            aim,
            half_life,
            corrects,
            delay: self.settings.delay,
        }
    }

    /// The standardised inputs, the level that the models predict, and any new levels' signs.
    pub(super) fn stream_inputs(&self, query: &Query, width: usize) -> Result<Option<Array2<f64>>> {
        let mut out = zero_matrix(query.given.len(), width)?;
        let mut next = self.reader.widths().0;
        if let Some((scaling, read)) = self.reader.standard.as_ref().zip(query.read.inputs.as_ref())
        {
            out.slice_mut(s![.., ..next]).assign(&scaling.apply(read.view())?);
            for column in (0..next).filter(|&column| scaling.spread[column] == 0.0) {
                let center = scaling.center[column];
                out.column_mut(column).zip_mut_with(&read.column(column), |out, &value| {
                    let moved = (value - center).abs() > 1e-9 * center.abs();
                    *out = f64::from(moved) * FIRST_MOVE.copysign(value - center);
                });
            }
        }
        if let Some(level) = &self.growth.level {
            let middles = level.apply(middles(query.read.predictions.view())?.view())?;
            out.column_mut(next).assign(&middles.column(0));
            next += 1;
        }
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
        Ok((width > 0).then_some(out))
    }

    /// The stack's `own` predictions, and with a half-life the base models', gaps and all.
    pub(super) fn stack_experts(&self, query: &Query, own: Array2<f64>) -> Result<Array2<f64>> {
        if !self.is_ordered() {
            return Ok(own);
        }
        let (given, outputs) = (self.given_predictions(query)?, own.ncols());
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

    /// What the layer is shown of some rows. A vote leaves out its `held_back` latest voters.
    pub(super) fn stream_rows(
        &self,
        stream: &Stream,
        query: &Query,
        overrides: Overrides,
        held_back: usize,
        control: &Control,
    ) -> Result<Table> {
        let predictions = match &self.rule {
            Rule::Stack(_) => {
                self.stack_experts(query, self.rule_predicts(query, overrides, control)?)?
            }
            Rule::Vote(vote) => {
                let (rows, at) = (vote.normalise(query.read.view())?, vote.candidate(overrides)?);
                self.recent_votes(&vote.jury, rows.view(), at, held_back, control)?
            }
        };
        Ok(Table { inputs: self.stream_inputs(query, stream.design().inputs)?, predictions })
    }

    /// Queries by half-lives and outputs.
    pub(super) fn recent_votes(
        &self,
        jury: &Jury,
        rows: Features,
        at: Candidate,
        held_back: usize,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (voters, outputs) = (&jury.voters, jury.outputs());
        let memories =
            Recency::each(self.settings.half_life, voters.len().saturating_sub(held_back).max(1))?;
        let width = memories.len() * outputs;
        let mut votes = limits::matrix("the votes", rows.len(), width)?;
        for batch in batches(rows.len(), SHARE_ENTRIES / voters.len()) {
            let shares = jury.shares(rows.slice(batch.clone()), at, control)?;
            let vote = |queries: std::ops::Range<usize>, out: &mut [f64]| {
                let mut weights = Vec::new();
                for (query, out) in queries.zip(out.chunks_exact_mut(width)) {
                    let shares = shares.row(query).to_slice().expect("rows are contiguous");
                    for (memory, out) in memories.iter().zip(out.chunks_exact_mut(outputs)) {
                        let first =
                            memory.weigh(control.level, shares, &voters.weights, &mut weights)?;
                        jury.aggregate(control.level, first, &weights, out)?;
                    }
                }
                Ok(())
            };
            let out = &mut votes[batch.start * width..batch.end * width];
            match jury.own.aggregator {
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
        stream: &Stream,
        query: &Query,
        overrides: Overrides,
        width: usize,
        control: &Control,
        write: impl Fn(Forecaster, &Forecast, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let (rows, count) =
            (self.stream_rows(stream, query, overrides, 0, control)?, query.given.len());
        let (mut out, forecaster) =
            (limits::matrix("the result", count, width)?, stream.forecaster());
        control.fill(count, &mut out, |block, out| {
            block.zip(out.chunks_exact_mut(width)).try_for_each(|(row, out)| {
                write(forecaster, &forecaster.forecast(rows.view(), row, control)?, out)
            })
        })?;
        Ok(into_matrix(out, count, width))
    }

    /// Writes the prediction that the loss calls for, within the bounds.
    pub(super) fn issue(&self, forecaster: Forecaster, forecast: &Forecast, out: &mut [f64]) {
        out.copy_from_slice(&forecast.values);
        if let Some(level) = self.settings.quantile {
            out[0] += forecast.scale * forecaster.estimate(level);
        }
        out[0] = self.settings.bounds.clamp(out[0]);
    }

    /// Each base model's weight in some forecasts, given the layer's weights for its `experts`.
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
pub(super) fn middles(predictions: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (mut middles, mut sorted) = (zero_matrix(predictions.nrows(), 1)?, Vec::new());
    for (middle, row) in middles.iter_mut().zip(predictions.outer_iter()) {
        sorted.refill(row.iter().copied())?;
        sorted.sort_unstable_by(f64::total_cmp);
        *middle = (sorted[(row.len() - 1) / 2] + sorted[row.len() / 2]) / 2.0;
    }
    Ok(middles)
}
