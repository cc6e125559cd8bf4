//! Learning after the fit: one batch of rows, or a whole history, batch by batch.
//!
//! A step first does all that can fail, and then adds the rows to room that it has reserved. Longer
//! work runs on a copy of the model. So an error or a cancellation leaves the model as it was.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;

use super::Model;
use super::answers::{batches, require_coverage};
use super::online::Online;
use super::output::Output;
use super::predictor::Combiner;
use super::replay::{Recorder, Replay};
use super::training::Trained;
use crate::data::features::Table;
use crate::data::weights::check_weights;
use crate::runtime::error::{Result, require_size, require_some};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::stream::Batch;
use crate::{Control, Features, LearnOptions, Overrides, Targets};

/// A batch up to this long is quick enough to be learned in place, while queries wait.
const QUICK_BATCH: usize = 64;
/// A stack predicts up to this many rows of a replay at once, since no target changes it.
const CHUNK: usize = 4096;

/// Checked rows with their targets, for each output.
#[derive(Clone, Copy)]
struct History<'a, 'rows> {
    rows: Features<'rows>,
    targets: &'a [Targets],
    weights: &'a [f64],
    options: LearnOptions<'a>,
}

/// Rows that one output has made room for, and that remain to be appended.
struct Pending {
    standardised: Table,
    /// As a vote compares them.
    normalised: Option<Table>,
    targets: Targets,
    forecasts: Array2<f64>,
}

impl Model {
    /// Learns from rows that come after all earlier ones. Nothing is tuned again but a local
    /// stack, which is refitted now and then. On an error the model is as it was.
    ///
    /// In [`TimeOrder`](crate::TimeOrder), pass the rows in the batches in which they were predicted: the intervals
    /// and the weights are then those for forecasts that far ahead. [`Model::replay`] learns a long
    /// history in short batches.
    ///
    /// ```
    /// use mixcobra::{Features, Params, StackParams, Targets, TimeOrder, ndarray::Array2};
    ///
    /// let truth = |row: usize| (row as f64 / 5.0).sin();
    /// let forecasts = Array2::from_shape_fn((200, 2), |(row, model)| truth(row + model));
    /// let params = Params::from(StackParams::default().time_order(TimeOrder::auto()));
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
            return self.learn_on_copy(history, count, None, control);
        }
        // A step changes a copy of each online state, so these stay as they are.
        let before: Vec<_> = self.outputs.iter().map(|output| output.online.clone()).collect();
        self.step(history, 0..count, count, None, control).inspect_err(|_| {
            self.outputs.iter_mut().zip(before).for_each(|(output, online)| output.online = online);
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
        self.learn_on_copy(
            history,
            batch,
            Some(&mut recorder),
            options.control.unwrap_or(&no_control),
        )?;
        Ok(recorder.replay)
    }

    /// The rows that the model has learned from, in the fit and since.
    pub fn rows_seen(&self) -> usize {
        self.outputs[0].recent.forgotten + self.outputs[0].len()
    }

    /// Whether so many rows are one quick step.
    pub(crate) fn learns_in_place(&self, rows: usize) -> bool {
        (rows <= QUICK_BATCH || !self.predictor().is_ordered())
            && self.outputs.iter().all(|output| output.rows_to_renewal() > rows)
    }

    /// Returns the weights to learn with.
    fn check_history(
        &self,
        rows: Features,
        targets: &[Targets],
        options: LearnOptions,
    ) -> Result<Vec<f64>> {
        self.outputs
            .iter()
            .try_for_each(|output| output.training.require_all_rows("way to learn"))?;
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
            match output.classes() {
                None => self.require_regression("use for targets that are values")?,
                Some(found) => {
                    let expected = self.require_classes("use for targets that are classes")?;
                    require_size("classes", expected, found)?;
                }
            }
            self.predictor().settings.loss.check_targets(output)?;
        }
        let predictor = self.predictor();
        if predictor.stack().is_some() {
            // Its next renewal needs the loss.
            predictor.settings.criterion()?;
        }
        let weights = predictor.settings.row_weights(&targets[0], options.weights)?;
        check_weights(&weights).map(|()| weights)
    }

    /// Takes steps and renews, and replaces the model only when all has succeeded.
    fn learn_on_copy(
        &mut self,
        history: History,
        batch: usize,
        mut recorder: Option<&mut Recorder>,
        control: &Control,
    ) -> Result<()> {
        let (mut model, count, mut start) = (self.clone(), history.rows.len(), 0);
        let is_ordered_stack = self.predictor().is_ordered() && self.predictor().stack().is_some();
        let longest = if is_ordered_stack { CHUNK } else { 1 };
        while start < count {
            let rows = model.outputs.iter().map(Output::rows_to_renewal).fold(longest, usize::min);
            let end = (start + rows.max(1).next_multiple_of(batch)).min(count);
            model.step(history, start..end, batch, recorder.as_deref_mut(), control)?;
            for output in model.outputs.iter_mut().filter(|output| output.rows_to_renewal() == 0) {
                output.renew(control)?;
            }
            control.poll(end as f64 / count as f64)?;
            start = end;
        }
        *self = model;
        Ok(())
    }

    /// Learns the rows in `range`, a `batch` at a time. An error changes only the online states.
    fn step(
        &mut self,
        history: History,
        range: Range<usize>,
        batch: usize,
        mut recorder: Option<&mut Recorder>,
        control: &Control,
    ) -> Result<()> {
        control.check()?;
        let (rows, weights) = (history.rows.slice(range.clone()), &history.weights[range.clone()]);
        recorder.iter_mut().for_each(|recorder| recorder.move_to(range.clone()));
        if let Some(recorder) = recorder.take_if(|_| !self.predictor().is_ordered()) {
            recorder.record_answers(self, rows, control)?;
        }
        let (numbers, mut all) = (range.clone().try_vec()?, Vec::new());
        for (output, targets) in self.outputs.iter_mut().zip(history.targets) {
            let (targets, recorder) = (targets.select(&numbers)?, recorder.as_deref_mut());
            all.push(output.prepare(rows, targets, weights, batch, recorder, control)?);
        }
        for (output, pending) in self.outputs.iter_mut().zip(all) {
            output.recent.mark(&output.training.data, range.clone(), history.options);
            output.append(pending, weights);
        }
        Ok(())
    }
}

impl Output {
    /// The part of a step that can fail: reserves room, and updates the online state.
    fn prepare(
        &mut self,
        given: Features,
        targets: Targets,
        weights: &[f64],
        batch: usize,
        mut recorder: Option<&mut Recorder>,
        control: &Control,
    ) -> Result<Pending> {
        let (query, count) = (self.predictor.query(given)?, given.len());
        let standardised = query.standardised()?.try_to_owned()?;
        standardised.view().check()?;
        self.recent.make_room(&self.training.data, count)?;
        let mut normalised = None;
        if let Combiner::Vote(vote) = &mut self.predictor.combiner {
            vote.smoother.make_room(normalised.insert(vote.normalise(query.encoded())?).view())?;
        } else if self.online.is_none()
            && self.predictor.is_corrected_online()
            && self.rows_to_renewal() > count
        {
            // With more rows, the renewal would drop it at once.
            self.online = Some(Arc::new(Online::new(self.trained(), control)?));
        }
        let mut forecasts = zero_matrix(count, targets.outputs())?;
        if let Some(online) = self.online.as_mut().map(Arc::make_mut) {
            let (predictor, settings) = (&self.predictor, &self.predictor.settings);
            let rows =
                online.rows(predictor, &query, Overrides::default(), settings.delay, control)?;
            let all = Batch { rows: rows.view(), targets: &targets, weights };
            let mut expert_weights = zero_matrix(recorder.iter().len() * count, online.experts())?;
            for batch in batches(count, batch) {
                online.learn(settings, all, batch, &mut forecasts, control, |row, forecast| {
                    let Some(recorder) = &mut recorder else { return };
                    forecast.expert_weights(
                        expert_weights.row_mut(row).into_slice().expect("rows are contiguous"),
                    );
                    recorder.record_uncertainty(predictor, row, &forecast);
                })?;
            }
            if let Some(recorder) = recorder {
                let parts = (Trained { predictor, training: &self.training }, &*self.calibrator);
                recorder.record_forecasts(parts, &query, &forecasts, expert_weights, control)?;
            }
        }
        Ok(Pending { standardised, normalised, targets, forecasts })
    }

    fn append(&mut self, pending: Pending, weights: &[f64]) {
        let Pending { standardised, normalised, targets, forecasts } = pending;
        if let (Combiner::Vote(vote), Some(voters)) = (&mut self.predictor.combiner, normalised) {
            let largest = self.recent.largest_weight(&self.training.data);
            vote.smoother.voters_mut().push(voters.view(), &targets, weights, largest);
        }
        self.recent.push(standardised.view(), &targets, weights, forecasts.view());
    }
}
