//! Joins a head's rule to the online layer of [`crate::stream`].
//!
//! | Rule | Half-life | The layer's experts | What it does with them |
//! | --- | --- | --- | --- |
//! | stack | any | The stack, then each base model | Mixes and corrects |
//! | stack | none | The stack | Corrects it, until the next renewal |
//! | vote | any | The vote under each half-life | Mixes, so answers stay means of real targets |

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis, aview1, s};

use super::answers::batches;
use super::explain::SHARE_ENTRIES;
use super::growth::next_fit;
use super::head::{Derived, Head, Query, Rule, Trial};
use super::reader::Inputs;
use super::vote::Overrides;
use crate::data::encoder::scramble;
use crate::data::features::Table;

use crate::data::weights::relative_weights;
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{Grow, TryVec, filled, into_matrix, zero_matrix};
use crate::runtime::simd::dot;
use crate::runtime::stored::Lazy;
use crate::stack::{Stack, Terms};
use crate::stream::{Aim, Batch, Design, Forecast, Forecaster, Recency, Stream};
use crate::tune::jury::Jury;
use crate::{Candidate, Control, Features, Kind, Normalizer};

/// A level that the fit never saw is spelled in this many signs, so that two seldom share them all.
const SIGNS: usize = 4;
/// A column that was constant in the fit counts as this many standard deviations once it moves.
const FIRST_MOVE: f64 = 2.0;
/// A vote's mixer and quantiles start from this many of the fit's last rows.
const REHEARSED_VOTES: usize = 3000;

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

    /// A layer that has seen no row.
    pub(super) fn start_stream(&mut self, control: &Control) -> Result<()> {
        let design = self.design(self.aim(control)?);
        let (inputs, _) = self.reader.widths();
        let mut relevance = filled(1.0 / SIGNS as f64, design.inputs)?;
        relevance[..inputs + usize::from(self.classes().is_none())].fill(1.0);
        if let Rule::Stack(stack) = &self.rule {
            // Half of the waves go by what the stack has learned, which the stream may outgrow.
            let learned = stack.column_weights();
            let mean = learned.iter().sum::<f64>() / inputs as f64 + f64::MIN_POSITIVE;
            relevance
                .iter_mut()
                .zip(learned)
                .for_each(|(own, part)| *own = (1.0 + part / mean) / 2.0);
        }
        let stream = Stream::new(design, &relevance)?;
        if self.classes().is_none() {
            let middles = middles(self.training.rows.predictions.view())?;
            let weights = relative_weights(Some(&self.training.weights), middles.len())?;
            self.growth.level = Some(Normalizer::Standard.fit(middles.view(), Some(&weights))?);
        }
        self.growth.stream = Some(Arc::new(stream));
        Ok(())
    }

    /// A loss of the caller's own has no slope. It is taken to aim at the mean, or at the quantile
    /// by which it would like the held-out predictions shifted.
    fn aim(&self, control: &Control) -> Result<Aim> {
        /// A quantile must beat the mean by this share of the loss.
        const MARGIN: f64 = 0.002;
        let (Some(values), None) = (self.training.targets.values(), self.settings.quantile) else {
            return Ok(Aim::Mean);
        };
        let criterion @ Criterion::Own(_) = self.settings.criterion()? else {
            return Ok(Aim::of(self.settings.loss));
        };
        let Trial { scored, predicted } = self.trial(control)?;
        let residuals = scored.rows.iter().zip(predicted).map(|(&row, guess)| values[row] - guess);
        let mut residuals = residuals.try_vec()?;
        let mut shifts = vec![dot(control.level, &residuals, &scored.shares)];
        residuals.sort_unstable_by(f64::total_cmp);
        shifts.extend((1..20).map(|step| residuals[residuals.len() * step / 20]));
        let shifted = predicted.iter().flat_map(|guess| shifts.iter().map(move |by| guess + by));
        let shifted = into_matrix(shifted.try_vec()?, residuals.len(), shifts.len());
        let mut scores = scored.scores(
            criterion,
            &self.training.targets,
            shifted.view().insert_axis(Axis(2)),
        )?;
        scores[0] -= MARGIN * scores[0].abs();
        let best = (0..scores.len()).min_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        Ok(best
            .filter(|&step| step > 0)
            .map_or(Aim::Mean, |step| Aim::Quantile { tau: step as f64 / 20.0 }))
    }

    /// The standardised inputs, the level that the models predict, and any new levels' signs.
    fn stream_inputs(&self, query: &Query, width: usize) -> Result<Option<Array2<f64>>> {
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
    fn stack_experts(&self, query: &Query, own: Array2<f64>) -> Result<Array2<f64>> {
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
    fn recent_votes(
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

    /// Starts the layer of a model with a half-life, and takes it through the fit's rows one by
    /// one. What it forecast for them becomes the model's held-out predictions.
    pub(super) fn rehearse(&mut self, given: Features, control: &Control) -> Result<()> {
        control.announce(format_args!("Following the rows in order"));
        self.start_stream(control)?;
        let mut stream =
            Stream::clone(self.growth.stream.as_ref().expect("it has just been started"));
        let (training, outputs) = (self.training.clone(), self.training.targets.outputs());
        let (count, query) = (training.targets.len(), self.read(given)?);
        let mut issued = into_matrix(filled(f64::NAN, count * outputs)?, count, outputs);
        let inputs = self.stream_inputs(&query, stream.design().inputs)?;
        let mut learn = |row: usize, experts: ArrayView2<f64>| {
            if row.is_multiple_of(256) {
                control.poll(row as f64 / count as f64)?;
            }
            let inputs = inputs.as_ref().map(|inputs| inputs.slice(s![row..=row, ..]));
            let rows = Features { inputs, predictions: experts.view() };
            let (targets, weights) =
                (&training.targets.select(&[row])?, &training.weights[row..=row]);
            stream.learn(Batch { rows, targets, weights }, control, |_, forecaster, forecast| {
                self.issue(
                    forecaster,
                    forecast,
                    issued.row_mut(row).into_slice().expect("rows are contiguous"),
                );
                Ok(())
            })
        };
        match &self.rule {
            Rule::Stack(_) => {
                // The stack has answered only the rows that its folds held out.
                let Trial { scored, predicted } = self.trial(control)?;
                let mut own = into_matrix(filled(f64::NAN, count * outputs)?, count, outputs);
                scored
                    .rows
                    .iter()
                    .zip(predicted.outer_iter())
                    .for_each(|(&row, guess)| own.row_mut(row).assign(&guess));
                let experts = self.stack_experts(&query, own)?;
                for row in
                    (0..count).filter(|&row| stream_can_read(experts.row(row).as_slice(), outputs))
                {
                    learn(row, experts.slice(s![row..=row, ..]))?;
                }
            }
            Rule::Vote(vote) => {
                let all = &vote.jury.voters;
                let earliest = all.weights.iter().position(|&weight| weight > 0.0).unwrap_or(0);
                let start = count.saturating_sub(REHEARSED_VOTES).max(earliest + 1);
                let mut jury = vote.jury.among(0..start, &all.weights[..start])?;
                let mut heaviest = all.weights[..start].iter().copied().fold(0.0, f64::max);
                let serial = &Control::serial();
                for row in start..count {
                    let placed = all.table.view().slice(row..row + 1);
                    learn(
                        row,
                        self.recent_votes(&jury, placed, vote.at, self.settings.delay, serial)?
                            .view(),
                    )?;
                    jury.make_room(placed)?;
                    jury.push(
                        placed,
                        &all.targets.select(&[row])?,
                        &all.weights[row..=row],
                        &mut heaviest,
                    );
                }
            }
        }
        let scored = |row: usize| self.folds.scored.as_ref().is_none_or(|is| is[row]);
        let answered = (0..count).filter(|&row| scored(row) && !issued[[row, 0]].is_nan());
        let trial = self.trial_of(answered.map(|row| (row, issued.row(row))), &training.weights)?;
        self.derived = Arc::new(Derived { trial: Lazy::new(Some(trial)), ..Derived::default() });
        self.growth.stream = Some(Arc::new(stream));
        self.growth.refit_at = next_fit(count);
        Ok(())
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

/// Whether any expert answered.
fn stream_can_read(experts: Option<&[f64]>, outputs: usize) -> bool {
    experts.unwrap_or_default().chunks_exact(outputs).any(|own| !aview1(own).sum().is_nan())
}

/// Each row's median prediction, as a column.
fn middles(predictions: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (mut middles, mut sorted) = (zero_matrix(predictions.nrows(), 1)?, Vec::new());
    for (middle, row) in middles.iter_mut().zip(predictions.outer_iter()) {
        sorted.refill(row.iter().copied())?;
        sorted.sort_unstable_by(f64::total_cmp);
        *middle = (sorted[(row.len() - 1) / 2] + sorted[row.len() / 2]) / 2.0;
    }
    Ok(middles)
}
