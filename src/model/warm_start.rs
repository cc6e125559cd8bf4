//! Starts a head's stream, and takes it through the rows that the head already holds.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};

use super::growth::next_fit;
use super::head::{Derived, Head, Rule, Training, Trial};
use super::online::{SIGNS, StreamTable, medians};
use crate::data::weights::relative_weights;
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::runtime::simd::dot;
use crate::runtime::stored::Lazy;
use crate::stack::Stack;
use crate::stream::{Batch, Stream};
use crate::{Control, Features, Loss, Normalizer};

/// A vote's stream starts from this many of the latest rows, since each costs a vote.
const VOTED_ROWS: usize = 3000;
/// Base predictions count as equal within this share of their standard deviation.
const TOLERANCE: f64 = 1e-6;

impl Head {
    /// A stream that has seen no row.
    pub(super) fn new_stream(&mut self, control: &Control) -> Result<Stream> {
        let config = self.stream_config(self.stream_loss(control)?);
        let (inputs, _) = self.reader.widths();
        let mut relevance = filled(1.0 / SIGNS as f64, config.inputs)?;
        relevance[..inputs + usize::from(self.classes().is_none())].fill(1.0);
        if let Rule::Stack(stack) = &self.rule {
            // Half of the frequencies go by what the stack has learned, which the stream may outgrow.
            let learned = stack.column_weights();
            let mean = learned.iter().sum::<f64>() / inputs as f64 + f64::MIN_POSITIVE;
            for (own, part) in relevance.iter_mut().zip(learned) {
                *own = (1.0 + part / mean) / 2.0;
            }
        }
        if self.classes().is_none() && self.growth.level.is_none() {
            let medians = medians(self.training.rows.predictions.view())?;
            let weights = relative_weights(Some(&self.training.weights), medians.len())?;
            self.growth.level = Some(Normalizer::Standard.fit(medians.view(), Some(&weights))?);
        }
        let tolerance = self.growth.level.as_ref().map_or(0.0, |level| TOLERANCE * level.spread[0]);
        let heaviest = self.training.weights.iter().copied().fold(0.0, f64::max);
        Stream::new(config, &relevance, tolerance, heaviest)
    }

    /// A loss of the caller's own has no slope. It is followed as the squared loss, or as the
    /// pinball loss of the quantile by which it would like the held-out predictions shifted.
    fn stream_loss(&self, control: &Control) -> Result<Loss> {
        /// A quantile must beat the mean by this share of the loss.
        const MARGIN: f64 = 0.002;
        let (Some(values), None) = (self.training.targets.values(), self.settings.quantile) else {
            return Ok(Loss::Squared);
        };
        let own = match (&self.settings.custom_loss, self.settings.loss) {
            (Some(own), _) => Criterion::Custom(own.as_ref()),
            (None, Loss::Absolute) => return Ok(Loss::Quantile { tau: 0.5 }),
            (None, loss) => return Ok(loss),
        };
        let Trial { scored, predicted } = self.trial(control)?;
        let residuals = scored.rows.iter().zip(predicted).map(|(&row, guess)| values[row] - guess);
        let mut residuals = residuals.try_vec()?;
        let mut shifts = vec![dot(control.level, &residuals, &scored.shares)];
        residuals.sort_unstable_by(f64::total_cmp);
        shifts.extend((1..20).map(|step| residuals[residuals.len() * step / 20]));
        let shifted = predicted.iter().flat_map(|guess| shifts.iter().map(move |by| guess + by));
        let shifted = into_matrix(shifted.try_vec()?, residuals.len(), shifts.len());
        let mut scores =
            scored.scores(own, &self.training.targets, shifted.view().insert_axis(Axis(2)))?;
        scores[0] -= MARGIN * scores[0].abs();
        let best = (0..scores.len()).min_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        Ok(best
            .filter(|&step| step > 0)
            .map_or(Loss::Squared, |step| Loss::Quantile { tau: step as f64 / 20.0 }))
    }

    /// Starts the stream of a model with a half-life on the rows of the fit, as they were `given`.
    /// What it forecast for them becomes the model's held-out predictions.
    pub(super) fn rehearse(&mut self, given: Features, control: &Control) -> Result<()> {
        control.announce(format_args!("Following the rows in order"));
        let (mut stream, training) = (self.new_stream(control)?, self.training.clone());
        let (count, query) = (training.targets.len(), self.read(given)?);
        let models = self.given_predictions(&query)?;
        let (first, experts) = match &self.rule {
            Rule::Stack(_) => {
                (0, self.stack_experts(self.held_out(count, control)?, models.view())?)
            }
            Rule::Vote(_) => self.past_votes(&training, control)?,
        };
        let inputs = self.stream_inputs(&query)?;
        let table = StreamTable { inputs, experts, ranges: self.ranges(models.view())? };
        let issued = self.follow(&mut stream, &table, &training, first, control)?;

        let scored = |row: usize| self.folds.scored.as_ref().is_none_or(|is| is[row]);
        let answered = (0..count).filter(|&row| scored(row) && !issued[[row, 0]].is_nan());
        let trial = self.trial_of(answered.map(|row| (row, issued.row(row))), &training.weights)?;
        self.derived = Arc::new(Derived { trial: Lazy::new(Some(trial)), ..Derived::default() });
        self.growth.stream = Some(Arc::new(stream));
        self.growth.refit_at = next_fit(count);
        Ok(())
    }

    /// Makes a stream from the rows that are kept, for a file whose own cannot be read. Their gaps
    /// have been filled, and they no longer show a level that the fit never saw.
    pub(crate) fn rebuild_stream(&mut self, control: &Control) -> Result<()> {
        let (mut stream, all) = (self.new_stream(control)?, self.rows_from(0)?);
        let (models, trained) = (all.rows.predictions.view(), self.training.targets.len());
        let (first, experts) = match &self.rule {
            // Without a half-life, the stream knows only the rows that the stack does not.
            Rule::Stack(stack) if !self.is_ordered() => {
                (trained, stack.predict(all.rows.view(), control)?)
            }
            Rule::Stack(stack) => {
                (0, self.stack_experts(self.stack_record(stack, &all, control)?, models)?)
            }
            Rule::Vote(_) => self.past_votes(&all, control)?,
        };
        let table = StreamTable {
            inputs: self.plain_inputs(all.rows.view())?,
            experts,
            ranges: self.ranges(models)?,
        };
        self.follow(&mut stream, &table, &all, first, control)?;
        self.growth.stream = Some(Arc::new(stream));
        Ok(())
    }

    /// The held-out prediction for each of `count` rows; NaN where there is none.
    fn held_out(&self, count: usize, control: &Control) -> Result<Array2<f64>> {
        let Trial { scored, predicted } = self.trial(control)?;
        let mut all =
            into_matrix(filled(f64::NAN, count * predicted.ncols())?, count, predicted.ncols());
        for (&row, guess) in scored.rows.iter().zip(predicted.outer_iter()) {
            all.row_mut(row).assign(&guess);
        }
        Ok(all)
    }

    /// The stack's predictions for `all` the kept rows. It may have been fitted on some. If it is
    /// nearer than the held-out predictions on most, those stand in, so as not to flatter it.
    fn stack_record(
        &self,
        stack: &Stack,
        all: &Training,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (mut own, trained) =
            (stack.predict(all.rows.view(), control)?, self.training.targets.len());
        let held_out = self.held_out(trained, control)?;
        let error = |guess: ArrayView1<f64>, row: usize| -> f64 {
            guess
                .iter()
                .zip(0..)
                .map(|(value, output)| (value - all.targets.truth(row, output)).abs())
                .sum()
        };
        let gains =
            (0..trained).map(|row| error(held_out.row(row), row) - error(own.row(row), row));
        if gains.filter(|gain| gain.abs() > 0.0).map(f64::signum).sum::<f64>() > 0.0 {
            own.slice_mut(s![..trained, ..]).assign(&held_out);
        }
        Ok(own)
    }

    /// Each row's votes by the rows before it, and the first row that has any.
    fn past_votes(&self, all: &Training, control: &Control) -> Result<(usize, Array2<f64>)> {
        let Rule::Vote(vote) = &self.rule else { unreachable!("only a vote has voters") };
        let (voters, count) = (&vote.smoother.voters, all.targets.len());
        let earliest = voters.weights.iter().position(|&weight| weight > 0.0).unwrap_or(0);
        let first = count.saturating_sub(VOTED_ROWS).max(earliest + 1);
        let width = self.settings.half_life.candidates().len() * all.targets.outputs();
        let mut votes = crate::runtime::memory::zero_matrix(count, width)?;
        let mut earlier = vote.smoother.subset(0..first, &voters.weights[..first])?;
        let mut heaviest = voters.weights[..first].iter().copied().fold(0.0, f64::max);
        let serial = &Control::serial();
        for row in first..count {
            control.check()?;
            let placed = voters.table.view().slice(row..row + 1);
            let found =
                self.recent_votes(&earlier, placed, vote.at, self.settings.delay, serial)?;
            votes.row_mut(row).assign(&found.row(0));
            earlier.make_room(placed)?;
            earlier.push(
                placed,
                &all.targets.select(&[row])?,
                &voters.weights[row..=row],
                &mut heaviest,
            );
        }
        Ok((first, votes))
    }

    /// Forecasts and learns `all` the rows from `first` on, one by one. Returns the forecasts, with
    /// NaN for a row that has none.
    fn follow(
        &self,
        stream: &mut Stream,
        table: &StreamTable,
        all: &Training,
        first: usize,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (count, outputs) = (all.targets.len(), all.targets.outputs());
        let mut issued = into_matrix(filled(f64::NAN, count * outputs)?, count, outputs);
        for row in (first..count).filter(|&row| is_answered(table.experts.view(), row)) {
            if row.is_multiple_of(256) {
                control.poll(row as f64 / count as f64)?;
            }
            let (targets, weights) = (&all.targets.select(&[row])?, &all.weights[row..=row]);
            let batch = Batch { rows: table.view().slice(row..row + 1), targets, weights };
            let out = issued.row_mut(row).into_slice().expect("rows are contiguous");
            stream.learn(batch, control, |forecaster, row, forecast| {
                self.issue(forecaster, row, forecast, out)
            })?;
        }
        Ok(issued)
    }
}

fn is_answered(experts: ArrayView2<f64>, row: usize) -> bool {
    experts.row(row).iter().any(|value| !value.is_nan())
}
