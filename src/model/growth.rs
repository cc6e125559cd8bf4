//! The rows that came after the fit, and the *renewal* that joins them to the training rows.
//!
//! New rows count at once, in a vote's voters and in the stream. All that costs a pass over
//! the rows (folds, static intervals, a stack's own fit) waits for a renewal. Renewals come at
//! fixed counts of rows, ever further apart, so a row's share of their cost is bounded and no answer
//! depends on which others were asked for.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use super::head::{Derived, HELD_OUT_ROWS, Head, Rule, Training, Trial};
use crate::data::copies::group_copies;
use crate::data::features::Table;
use crate::data::outliers::without_gross_errors;
use crate::data::sample::HeldOut;
use crate::data::weights::{check_weights, relative_weights};
use crate::runtime::error::{
    Result, require, require_all, require_finite, require_positive, require_size,
};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, copied, filled, into_matrix, zero_matrix};
use crate::runtime::stored::{self, Lazy};
use crate::stack::Stack;
use crate::stream::{HalfLife, Stream};
use crate::{Control, Features, Folds, LearnOptions, Loss, Scaling, Targets};

/// A vote renews when its rows have grown by one part in this many, which moves a coverage little.
const VOTE_PARTS: usize = 20;
/// Once its window is full, a stack is fitted afresh when its rows have grown this many times.
const LATE_GROWTH: usize = 4;
/// A window slides by one part in this many, so that memory varies by no more.
const WINDOW_PARTS: usize = 8;
/// The folds of a window, in time order.
const FOLDS: usize = 5;
/// Rows of positive weight that a window keeps at least, however old.
const LEAST_ROWS: usize = 4 * FOLDS;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Growth {
    /// Without a half-life only a stack has one, between two renewals. It has a section of its own.
    #[serde(skip)]
    pub(crate) stream: Option<Arc<Stream>>,
    fresh: Arc<Fresh>,
    /// The number and the group of each fresh row that was given one.
    #[serde(default, with = "stored::list")]
    fresh_groups: Vec<(usize, usize)>,
    /// The numbers of the fresh rows that the base models were trained on.
    #[serde(default, with = "stored::list")]
    in_sample: Vec<usize>,
    /// The rows that have slid out of the window.
    pub(crate) forgotten: usize,
    /// The largest sample weight among the voters, once it has been needed.
    pub(super) heaviest: Option<f64>,
    /// With a half-life, the count of rows at which a stack may next be fitted afresh.
    pub(super) refit_at: usize,
    /// Standardises the level that the models predict, which is an input of the stream.
    pub(super) level: Option<Scaling>,
}

/// A line for each row since the last renewal: standardised inputs, predictions, the target, the
/// weight, and what was forecast for it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Fresh(#[serde(with = "stored::floats")] Vec<f64>);

/// [`Fresh`], by its columns.
struct Lines<'a> {
    rows: Features<'a>,
    targets: ArrayView1<'a, f64>,
    weights: ArrayView1<'a, f64>,
    issued: ArrayView2<'a, f64>,
}

/// The rows at which a stack that was fitted on `rows` is due again: a tenth more while a fit is
/// quick and rows are precious, and up to a quarter more later, so that all cost five of the last.
pub(super) fn next_fit(rows: usize) -> usize {
    rows + rows.div_ceil(10).max((rows / 4).saturating_sub(150))
}

impl Head {
    pub(crate) fn is_ordered(&self) -> bool {
        self.settings.half_life != HalfLife::None
    }

    /// The stream, if the intervals and sets are its to give.
    pub(crate) fn steering(&self) -> Option<&Stream> {
        self.growth.stream.as_deref().filter(|_| self.is_ordered())
    }

    fn line_width(&self) -> usize {
        let (inputs, predictions) = self.reader.widths();
        inputs + predictions + 2 + self.training.targets.outputs()
    }

    fn fresh(&self) -> Lines<'_> {
        let (width, (inputs, predictions)) = (self.line_width(), self.reader.widths());
        let values = &self.growth.fresh.0;
        let all = ArrayView2::from_shape((values.len() / width, width), values);
        let (rows, rest) =
            all.expect("it holds whole lines").split_at(Axis(1), inputs + predictions);
        let (own, predictions) = rows.split_at(Axis(1), inputs);
        Lines {
            rows: Features { inputs: (inputs > 0).then_some(own), predictions },
            targets: rest.index_axis_move(Axis(1), 0),
            weights: rest.index_axis_move(Axis(1), 1),
            issued: rest.slice_move(s![.., 2..]),
        }
    }

    /// The rows that it holds.
    pub(crate) fn len(&self) -> usize {
        self.training.targets.len() + self.growth.fresh.0.len() / self.line_width()
    }

    pub(crate) fn has_fresh_rows(&self) -> bool {
        !self.growth.fresh.0.is_empty()
    }

    /// After this, [`Head::keep`] cannot fail for so many rows.
    pub(super) fn make_room(&mut self, rows: usize) -> Result<()> {
        let needed = self.growth.fresh.0.len() + rows * self.line_width();
        let Growth { fresh_groups, in_sample, .. } = &mut self.growth;
        fresh_groups.make_room_to_grow(fresh_groups.len() + rows)?;
        in_sample.make_room_to_grow(in_sample.len() + rows)?;
        if Arc::get_mut(&mut self.growth.fresh).is_none() {
            self.growth.fresh = Arc::new(Fresh(self.growth.fresh.0.iter().copied().try_vec()?));
        }
        Arc::make_mut(&mut self.growth.fresh).0.make_room_to_grow(needed)
    }

    /// Notes what `options` say of the rows in `range`, which are about to be kept.
    pub(super) fn mark(&mut self, range: Range<usize>, options: LearnOptions) {
        for (number, row) in (self.len()..).zip(range) {
            self.growth.fresh_groups.extend(options.groups.map(|groups| (number, groups[row])));
            self.growth.in_sample.extend(options.in_sample.filter(|is| is[row]).map(|_| number));
        }
    }

    pub(super) fn keep(
        &mut self,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
        issued: ArrayView2<f64>,
    ) {
        let lines = &mut Arc::make_mut(&mut self.growth.fresh).0;
        for (row, &weight) in weights.iter().enumerate() {
            rows.inputs.iter().for_each(|inputs| lines.extend(inputs.row(row)));
            lines.extend(rows.predictions.row(row));
            lines.extend([targets.value(row) + targets.class(row) as f64, weight]);
            lines.extend(issued.row(row));
        }
    }

    /// The training rows and then the fresh ones, from `first` on.
    pub(crate) fn rows_from(&self, first: usize) -> Result<Training> {
        let (old, new, count) = (&*self.training, self.fresh(), self.len() - first);
        let join = |old: ArrayView2<f64>, new: ArrayView2<f64>| -> Result<_> {
            let values = old.iter().chain(new).skip(first * old.ncols()).copied().try_vec()?;
            Ok(into_matrix(values, count, old.ncols()))
        };
        let inputs = old.rows.inputs.as_ref().zip(new.rows.inputs);
        let targets = match &old.targets {
            Targets::Values(values) => {
                Targets::Values(values.iter().chain(new.targets).skip(first).copied().try_vec()?)
            }
            Targets::Classes { codes, count } => {
                let codes =
                    codes.iter().copied().chain(new.targets.iter().map(|&code| code as usize));
                Targets::Classes { codes: codes.skip(first).try_vec()?, count: *count }
            }
        };
        Ok(Training {
            rows: Table {
                inputs: inputs.map(|(old, new)| join(old.view(), new)).transpose()?,
                predictions: join(old.rows.predictions.view(), new.rows.predictions)?,
            },
            targets,
            weights: old.weights.iter().chain(new.weights).skip(first).copied().try_vec()?,
            groups: self.groups_from(first)?,
        })
    }

    /// A row that was given no group is one by itself, under a number that no caller would pick.
    fn groups_from(&self, first: usize) -> Result<Option<Vec<usize>>> {
        let (old, new) = (self.training.groups.as_deref(), &self.growth.fresh_groups);
        if old.is_none() && new.is_empty() {
            return Ok(None);
        }
        let alone = |row: usize| usize::MAX - self.growth.forgotten - row;
        let known = |row: usize| old.unwrap_or_default().get(row).copied();
        let mut groups =
            (0..self.len()).map(|row| known(row).unwrap_or_else(|| alone(row))).try_vec()?;
        new.iter().for_each(|&(row, group)| groups[row] = group);
        Ok(Some(groups.split_off(first)))
    }

    /// How many more rows bring on a renewal; 0 if one is due.
    pub(super) fn rows_to_renewal(&self) -> usize {
        let (trained, is_stack) =
            (self.training.targets.len(), matches!(self.rule, Rule::Stack(_)));
        if !self.is_ordered() {
            let due =
                if is_stack { next_fit(trained) } else { trained + trained.div_ceil(VOTE_PARTS) };
            return due.saturating_sub(self.len());
        }
        let (window, fresh) = (self.window(), self.len() - trained);
        let step = window / WINDOW_PARTS;
        let slide =
            step.saturating_sub(fresh).max(window.saturating_add(step).saturating_sub(self.len()));
        slide.min(self.growth.refit_at.saturating_sub(self.growth.forgotten + self.len()))
    }

    /// A stack needs its rows only to be fitted afresh, which a long half-life must not make slow.
    fn window(&self) -> usize {
        let most =
            if let Rule::Stack(_) = self.rule { HalfLife::Auto.window() } else { usize::MAX };
        self.settings.half_life.window().min(most)
    }

    /// An error may leave the head part of the way.
    pub(super) fn renew(&mut self, control: &Control) -> Result<()> {
        let trial =
            if self.is_ordered() { Some(self.slide(control)?) } else { self.absorb(control)? };
        self.derived = Arc::new(Derived { trial: Lazy::new(trial), ..Derived::default() });
        (self.growth.fresh, self.growth.fresh_groups, self.growth.in_sample) = Default::default();
        Ok(())
    }

    /// Keeps every row. Returns a stack's new trial.
    fn absorb(&mut self, control: &Control) -> Result<Option<Trial>> {
        let mut all = self.rows_from(0)?;
        // As in a fit, the copies of a row join its group.
        let compared = all.rows.inputs.as_ref().unwrap_or(&all.rows.predictions).view();
        let (targets, groups) = (std::slice::from_ref(&all.targets), all.groups.as_deref());
        if let Some(firsts) = group_copies(compared, targets, Some(&all.weights), groups)? {
            let group = |&first: &usize| groups.map_or(usize::MAX - first, |groups| groups[first]);
            all.groups = Some(firsts.iter().map(group).try_vec()?);
        }
        let mut folds = self.folds.extended(self.training.targets.len(), self.len())?;
        folds.groups = all.groups.as_deref().map(copied).transpose()?.or(folds.groups);
        if !self.growth.in_sample.is_empty() {
            let mut scored = folds.scored.map_or_else(|| filled(true, self.len()), Ok)?;
            self.growth.in_sample.iter().for_each(|&row| scored[row] = false);
            folds.scored = Some(scored);
        }
        self.folds = Arc::new(folds);
        let mut trial = None;
        if let Rule::Stack(stack) = &mut self.rule {
            let (sample, criterion) =
                (all.sample(&self.reader, &self.settings), self.settings.criterion()?);
            let (fitted, tuning) =
                control.install(|| Stack::fit(sample, &self.folds, criterion, control))?;
            *stack = Arc::new(fitted);
            trial = Some(Trial::of_stack(tuning.held_out, &all.weights, self.settings.bounds)?);
            self.growth.stream = None;
        }
        self.adopt(all).map(|()| trial)
    }

    /// Keeps the latest rows. Returns what was forecast for them.
    fn slide(&mut self, control: &Control) -> Result<Trial> {
        let (trained, count, fresh) = (self.training.targets.len(), self.len(), self.fresh());
        let counts = |row: &usize| {
            self.training.weights.get(*row).unwrap_or_else(|| &fresh.weights[row - trained]) > &0.0
        };
        let latest_start = (0..count).rev().filter(counts).nth(LEAST_ROWS).unwrap_or(0);
        let first = count.saturating_sub(self.window()).min(latest_start);
        let all = self.rows_from(first)?;
        let Trial { scored, predicted } = self.trial(control)?;
        let earlier = scored.rows.iter().copied().zip(predicted.outer_iter());
        let answers = earlier.chain((trained..).zip(fresh.issued.outer_iter()));
        let answers =
            answers.filter(|(row, _)| *row >= first).map(|(row, answer)| (row - first, answer));
        let trial = self.trial_of(answers, &all.weights)?;

        let seen = self.growth.forgotten + count;
        if seen >= self.growth.refit_at {
            // Once the window is full a new fit has no more rows, only later ones.
            self.growth.refit_at = if seen < self.window() {
                next_fit(seen)
            } else {
                LATE_GROWTH.saturating_mul(seen)
            };
            self.refit(&all, &trial, control)?;
        }
        self.folds = Arc::new(Folds::in_time_order(count - first, FOLDS.min(count - first - 1))?);
        self.growth.forgotten += first;
        self.adopt(all).map(|()| trial)
    }

    /// Makes `all`, the latest rows, the training rows and the only voters.
    fn adopt(&mut self, mut all: Training) -> Result<()> {
        let relative = relative_weights(Some(&all.weights), all.weights.len())?;
        // As in the fit, a weight too small to vote is too small for anything else.
        all.weights
            .iter_mut()
            .zip(&relative)
            .for_each(|(weight, &own)| *weight *= f64::from(own > 0.0));
        let is_robust = matches!(self.settings.loss, Loss::Absolute | Loss::Huber { .. });
        if let Rule::Vote(vote) = &mut self.rule
            && (is_robust || vote.smoother.voters.len() > relative.len())
        {
            let robust = || without_gross_errors(all.rows.view(), &all.targets, &relative);
            let (count, votes) = (vote.smoother.voters.len(), is_robust.then(robust).transpose()?);
            vote.smoother = vote
                .smoother
                .subset(count - relative.len()..count, votes.as_ref().unwrap_or(&all.weights))?;
            self.growth.heaviest = None;
        }
        self.training = Arc::new(all);
        Ok(())
    }

    /// The latest of the rows that count, as a trial, from each row's number and its answer.
    pub(super) fn trial_of<'a>(
        &self,
        answers: impl Iterator<Item = (usize, ArrayView1<'a, f64>)>,
        weights: &[f64],
    ) -> Result<Trial> {
        let (relative, mut kept) = (relative_weights(Some(weights), weights.len())?, Vec::new());
        answers
            .filter(|(row, _)| relative[*row] > 0.0)
            .try_for_each(|answer| kept.try_push(answer))?;
        let kept = &kept[kept.len().saturating_sub(HELD_OUT_ROWS)..];
        let mut predicted = zero_matrix(kept.len(), self.training.targets.outputs())?;
        predicted.outer_iter_mut().zip(kept).for_each(|(mut out, (_, answer))| out.assign(answer));
        let rows = kept.iter().map(|(row, _)| *row).try_vec()?;
        Trial::of_stack(HeldOut { rows, predicted }, weights, self.settings.bounds)
    }

    pub(super) fn check_growth(&self) -> Result<()> {
        let Growth { stream, fresh, fresh_groups, in_sample, forgotten, heaviest, level, .. } =
            &self.growth;
        require_size(
            "numbers past the last whole fresh row",
            0,
            fresh.0.len() % self.line_width(),
        )?;
        require(*forgotten < usize::MAX / 4, "the forgotten rows", "countable", *forgotten as f64)?;
        heaviest.iter().try_for_each(|&weight| require_positive("the largest weight", weight))?;
        let Lines { rows, targets, weights, issued } = self.fresh();
        rows.check()?;
        require_moderate(targets, "targets")?;
        if let Some(classes) = self.classes() {
            require_all(targets, "class codes", "below the number of classes", |code| {
                (0.0..classes as f64).contains(&code)
            })?;
        }
        check_weights(weights)?;
        require_finite(issued, "forecasts")?;
        self.settings.half_life.check()?;
        level.iter().try_for_each(|scaling| scaling.check(1))?;
        let last =
            fresh_groups.iter().map(|own| &own.0).chain(in_sample).copied().max().unwrap_or(0);
        require(last < self.len(), "a marked row", "among the rows", last as f64)?;
        let levels = level.iter().len();
        require(levels == 0 || self.classes().is_none(), "a classifier's levels", "0", 1.0)?;
        let has_trial = !self.is_ordered() || self.derived.trial.get().is_some();
        require(has_trial, "a stream's held-out predictions", "stored", 0.0)?;
        let Some(stream) = stream else { return Ok(()) };
        require_size("scalings of the level", usize::from(self.classes().is_none()), levels)?;
        let fits = *stream.config() == self.stream_config(stream.config().loss);
        require(fits, "the stream's settings", "the model's", self.reader.widths().1 as f64)?;
        stream.check()
    }
}
