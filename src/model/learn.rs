//! Learning after the fit: one batch of rows, or a whole history, batch by batch.
//!
//! A step first does all that can fail, and then adds the rows to room that it has reserved. Longer
//! work runs on a copy of the model. So an error or a cancellation leaves the model as it was.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, aview1};

use super::Model;
use super::answers::{batches, require_coverage};
use super::head::{Head, Rule};
use super::replay::{Recorder, Replay};
use super::vote::Overrides;
use crate::data::features::Table;
use crate::data::weights::check_weights;
use crate::runtime::error::{Error, Result, require_size, require_some};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::stream::{Batch, Forecast, Forecaster, Row};
use crate::{Control, Features, Targets};

/// A batch up to this long is quick enough to be learned in place, while queries wait.
const QUICK_BATCH: usize = 64;
/// A stack predicts up to this many rows of a replay at once, since no target changes it.
const STRETCH: usize = 4096;

/// The optional parts of [`Model::partial_fit_with`] and [`Model::replay`].
#[derive(Clone, Copy, Debug, Default)]
pub struct LearnOptions<'a> {
    /// In the scale of the fit's weights, in which a row without one has 1.
    pub weights: Option<&'a [f64]>,
    /// In the numbers of the fit's groups. No row helps to predict a scored row of its own group.
    pub groups: Option<&'a [usize]>,
    /// Whether the base models were trained on each row. Such a row is learned from, but not scored.
    pub in_sample: Option<&'a [bool]>,
    /// Reports progress, and cancels.
    pub control: Option<&'a Control>,
}

/// Checked rows with their targets, for each output.
#[derive(Clone, Copy)]
struct History<'a, 'rows> {
    rows: Features<'rows>,
    targets: &'a [Targets],
    weights: &'a [f64],
    options: LearnOptions<'a>,
}

/// Rows that a head has made room for.
struct Intake {
    rows: Table,
    /// As a vote compares them.
    placed: Option<Table>,
    targets: Targets,
    issued: Array2<f64>,
}

impl Model {
    /// Learns from rows that come after all earlier ones. Nothing is tuned again but a local
    /// stack, which is fitted afresh now and then. On an error the model is as it was.
    ///
    /// With a half-life, pass the rows in the batches in which they were predicted: the intervals
    /// and the weights are then those for forecasts that far ahead. [`Model::replay`] learns a long
    /// history in short batches.
    ///
    /// ```
    /// use mixcobra::{Features, HalfLife, Params, Targets, ndarray::Array2};
    ///
    /// let truth = |row: usize| (row as f64 / 5.0).sin();
    /// let forecasts = Array2::from_shape_fn((200, 2), |(row, model)| truth(row + model));
    /// let params = Params { half_life: HalfLife::Auto, ..Params::local_stacking() };
    /// let targets = Targets::Values((0..200).map(truth).collect());
    /// let mut model = params.fit(Features::predictions(forecasts.view()), targets)?;
    ///
    /// // From here on the target lies 3 above the forecasts.
    /// let mut error = 0.0;
    /// for row in 200..300 {
    ///     let forecasts = Array2::from_shape_fn((1, 2), |(_, model)| truth(row + model));
    ///     let rows = Features::predictions(forecasts.view());
    ///     error = truth(row) + 3.0 - model.predict(rows)?[0];
    ///     model.partial_fit(rows, &Targets::Values(vec![truth(row) + 3.0]))?;
    /// }
    /// assert!(error.abs() < 0.1);
    /// # Ok::<(), mixcobra::Error>(())
    /// ```
    pub fn partial_fit(&mut self, rows: Features, targets: &Targets) -> Result<()> {
        self.partial_fit_with(rows, std::slice::from_ref(targets), LearnOptions::default())
    }

    /// Like [`Model::partial_fit`], with options, and with the targets of each output.
    pub fn partial_fit_with(
        &mut self,
        rows: Features,
        targets: &[Targets],
        options: LearnOptions,
    ) -> Result<()> {
        let no_control = Control::new();
        let control = options.control.unwrap_or(&no_control);
        let weights = &self.check_history(rows, targets, options)?;
        let (history, count) = (History { rows, targets, weights, options }, rows.len());
        if !self.learns_in_place(count) {
            return self.follow(history, count, None, control);
        }
        let streams = self.heads.iter().map(|head| head.growth.stream.clone()).try_vec()?;
        self.advance(history, 0..count, count, None, control).inspect_err(|_| {
            self.heads.iter_mut().zip(streams).for_each(|(head, kept)| head.growth.stream = kept);
        })
    }

    /// Predicts each `batch` of rows, with an interval or a set of the given `coverage`, and then
    /// learns from it as [`Model::partial_fit`] does. With a `delay`, the answers leave out that
    /// many rows before each batch.
    pub fn replay(
        &mut self,
        rows: Features,
        targets: &[Targets],
        batch: usize,
        coverage: f64,
        options: LearnOptions,
    ) -> Result<Replay> {
        require_some("a batch", batch)?;
        require_coverage(coverage)?;
        let weights = &self.check_history(rows, targets, options)?;
        let mut recorder = Recorder::new(self, rows.len(), coverage)?;
        let (history, no_control) = (History { rows, targets, weights, options }, Control::new());
        let batch = batch.min(rows.len());
        self.follow(history, batch, Some(&mut recorder), options.control.unwrap_or(&no_control))?;
        Ok(recorder.replay)
    }

    /// The rows that the model has learned from, in the fit and since.
    pub fn rows_seen(&self) -> usize {
        self.heads[0].growth.forgotten + self.heads[0].len()
    }

    /// Whether so many rows are one quick step.
    pub(crate) fn learns_in_place(&self, rows: usize) -> bool {
        (rows <= QUICK_BATCH || !self.heads[0].is_ordered())
            && self.heads.iter().all(|head| head.rows_to_renewal() > rows)
    }

    /// Returns the weights to learn with.
    fn check_history(
        &self,
        rows: Features,
        targets: &[Targets],
        options: LearnOptions,
    ) -> Result<Vec<f64>> {
        require_size("groups", rows.len(), options.groups.map_or(rows.len(), <[_]>::len))?;
        require_size(
            "in-sample flags",
            rows.len(),
            options.in_sample.map_or(rows.len(), <[_]>::len),
        )?;
        require_size("outputs of the targets", self.outputs(), targets.len())?;
        rows.check_rows()?;
        for output in targets {
            output.check()?;
            require_size("rows of predictions", output.len(), rows.len())?;
            if output.classes() != self.classes() {
                let kind =
                    self.classes().map_or("values".into(), |count| format!("{count} classes"));
                return Err(Error::Unsupported(format!(
                    "the targets must be {kind}, as in the fit"
                )));
            }
        }
        let head = &self.heads[0];
        if let Rule::Stack(_) = head.rule {
            head.settings.criterion()?;
        }
        let weights = head.settings.weigh(&targets[0], options.weights)?;
        check_weights(&weights).map(|()| weights)
    }

    fn follow(
        &mut self,
        history: History,
        batch: usize,
        mut recorder: Option<&mut Recorder>,
        control: &Control,
    ) -> Result<()> {
        let (mut model, count, mut start) = (self.clone(), history.rows.len(), 0);
        while start < count {
            let head = &model.heads[0];
            let unchanged = match head.rule {
                Rule::Stack(_) if head.is_ordered() => STRETCH,
                _ => 1,
            };
            let stretch = model.heads.iter().map(Head::rows_to_renewal).fold(unchanged, usize::min);
            let end = (start + stretch.max(1).next_multiple_of(batch)).min(count);
            model.advance(history, start..end, batch, recorder.as_deref_mut(), control)?;
            for head in model.heads.iter_mut().filter(|head| head.rows_to_renewal() == 0) {
                head.renew(control)?;
            }
            control.poll(end as f64 / count as f64)?;
            start = end;
        }
        *self = model;
        Ok(())
    }

    /// On an error only the streams have changed.
    fn advance(
        &mut self,
        history: History,
        range: Range<usize>,
        batch: usize,
        mut recorder: Option<&mut Recorder>,
        control: &Control,
    ) -> Result<()> {
        control.check()?;
        let (rows, weights) = (history.rows.slice(range.clone()), &history.weights[range.clone()]);
        if let Some(recorder) = recorder.take_if(|_| !self.heads[0].is_ordered()) {
            recorder.ask(self, rows, range.clone(), control)?;
        }
        let (numbers, mut intakes) = (range.clone().try_vec()?, Vec::new());
        for (head, targets) in self.heads.iter_mut().zip(history.targets) {
            let recorder = recorder.as_deref_mut().map(|recorder| (recorder, range.start));
            intakes.push(head.take_in(
                rows,
                targets.select(&numbers)?,
                weights,
                batch,
                recorder,
                control,
            )?);
        }
        for (head, Intake { rows, placed, targets, issued }) in self.heads.iter_mut().zip(intakes) {
            if let (Rule::Vote(vote), Some(placed)) = (&mut head.rule, placed) {
                let largest = || head.training.weights.iter().copied().fold(0.0, f64::max);
                let heaviest = head.growth.heaviest.get_or_insert_with(largest);
                vote.smoother.push(placed.view(), &targets, weights, heaviest);
            }
            head.mark(range.clone(), history.options);
            head.keep(rows.view(), &targets, weights, issued.view());
        }
        Ok(())
    }
}

impl Head {
    /// `recorder` comes with the place of the first row in its replay.
    fn take_in(
        &mut self,
        given: Features,
        targets: Targets,
        weights: &[f64],
        batch: usize,
        mut recorder: Option<(&mut Recorder, usize)>,
        control: &Control,
    ) -> Result<Intake> {
        let (query, count) = (self.read(given)?, given.len());
        let rows = self.reader.standardise(&query.read)?.view().try_to_owned()?;
        rows.view().check()?;
        self.make_room(count)?;
        let mut placed = None;
        if let Rule::Vote(vote) = &mut self.rule {
            vote.smoother.make_room(placed.insert(vote.normalise(query.read.view())?).view())?;
        } else if self.growth.stream.is_none() && self.rows_to_renewal() > count {
            // Otherwise a renewal would drop the stream at once.
            self.growth.stream = Some(Arc::new(self.new_stream(control)?));
        }
        let mut issued = zero_matrix(count, targets.outputs())?;
        // A caller that holds another handle on the stream keeps it as it was.
        if let Some(mut stream) = self.growth.stream.take() {
            let table =
                self.stream_table(&query, Overrides::default(), self.settings.delay, control)?;
            let mut shares =
                zero_matrix(if recorder.is_some() { count } else { 0 }, stream.config().experts)?;
            for part in batches(count, batch) {
                let (rows, weights) = (table.view().slice(part.clone()), &weights[part.clone()]);
                let targets = &targets.select(&part.clone().try_vec()?)?;
                let watch = |forecaster: &Forecaster, row: &Row, forecast: &Forecast| {
                    let number = part.start + row.place;
                    let out = issued.row_mut(number).into_slice().expect("rows are contiguous");
                    self.issue(forecaster, row, forecast, out);
                    if let Some((recorder, first)) = &mut recorder {
                        shares.row_mut(number).assign(&aview1(&forecaster.weights(row, forecast)));
                        recorder.bound(self, *first + number, forecaster, row, forecast);
                    }
                };
                Arc::make_mut(&mut stream).learn(
                    Batch { rows, targets, weights },
                    control,
                    watch,
                )?;
            }
            self.growth.stream = Some(stream);
            if let Some((recorder, first)) = recorder {
                recorder.fill(self, &query, first, issued.view(), shares.view(), control)?;
            }
        }
        Ok(Intake { rows, placed, targets, issued })
    }
}
