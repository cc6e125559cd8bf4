//! Starts a head's online layer, and with a half-life takes it through the rows of the fit.

use super::growth::next_fit;
use super::head::{Derived, Head, Rule, Trial};
use super::online::{SIGNS, middles};
use crate::data::weights::relative_weights;
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::runtime::simd::dot;
use crate::runtime::stored::Lazy;
use crate::stream::{Aim, Batch, Stream};
use crate::{Control, Features, Normalizer};
use ndarray::{ArrayView2, Axis, aview1, s};
use std::sync::Arc;

/// A vote's mixer and quantiles start from this many of the fit's last rows.
const REHEARSED_VOTES: usize = 3000;

impl Head {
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
}

/// Whether any expert answered.
fn stream_can_read(experts: Option<&[f64]>, outputs: usize) -> bool {
    experts.unwrap_or_default().chunks_exact(outputs).any(|own| !aview1(own).sum().is_nan())
}
