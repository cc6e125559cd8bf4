//! The rows that were learned since the fit or the last renewal.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use super::train::singleton_group;
use super::training::TrainingRows;
use crate::data::features::Table;
use crate::data::weights::check_weights;
use crate::runtime::error::{Result, require, require_all, require_finite, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, copied, into_matrix};
use crate::runtime::stored;
use crate::{Features, LearnOptions, Targets};

/// Its methods take the training rows as `data`. Recent rows have their widths, and are numbered
/// on from them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Recent {
    lines: Arc<Lines>,
    /// The number and the group of each row that was given a group.
    #[serde(default, with = "stored::list")]
    groups: Vec<(usize, usize)>,
    /// The numbers of the rows that the base models were trained on.
    #[serde(default, with = "stored::list")]
    pub(super) in_sample: Vec<usize>,
    /// How many rows have left the window.
    pub(super) forgotten: usize,
    /// In time order, the count of rows seen at which a stack may next be refitted.
    pub(super) refit_at: usize,
    /// The largest weight of a training row or a recent one, once it has been needed.
    #[serde(skip)]
    largest_weight: Option<f64>,
}

/// For each row in turn, the values of its [`Columns`].
#[derive(Clone, Default, Serialize, Deserialize)]
struct Lines(#[serde(with = "stored::floats")] Vec<f64>);

pub(super) struct Columns<'a> {
    /// Standardised inputs, and predictions without gaps.
    rows: Features<'a>,
    /// Values, or the numbers of classes.
    targets: ArrayView1<'a, f64>,
    pub(super) weights: ArrayView1<'a, f64>,
    /// What the online state forecast before it knew the target.
    pub(super) forecasts: ArrayView2<'a, f64>,
}

fn line_width(data: &TrainingRows) -> usize {
    data.rows.view().input_width() + data.rows.predictions.ncols() + 2 + data.targets.outputs()
}

impl Recent {
    pub(super) fn len(&self, data: &TrainingRows) -> usize {
        self.lines.0.len() / line_width(data)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.0.is_empty()
    }

    pub(super) fn columns(&self, data: &TrainingRows) -> Columns<'_> {
        let all = ArrayView2::from_shape((self.len(data), line_width(data)), &self.lines.0);
        let (inputs, rest) =
            all.expect("it holds whole lines").split_at(Axis(1), data.rows.view().input_width());
        let (predictions, rest) = rest.split_at(Axis(1), data.rows.predictions.ncols());
        Columns {
            rows: Features { inputs: data.rows.inputs.is_some().then_some(inputs), predictions },
            targets: rest.index_axis_move(Axis(1), 0),
            weights: rest.index_axis_move(Axis(1), 1),
            forecasts: rest.slice_move(s![.., 2..]),
        }
    }

    /// Whoever adds a heavier row must raise it.
    pub(super) fn largest_weight(&mut self, data: &TrainingRows) -> &mut f64 {
        let find = || self.columns(data).weights.fold(data.largest_weight(), |a, &b| a.max(b));
        let largest = self.largest_weight.unwrap_or_else(find);
        self.largest_weight.insert(largest)
    }

    /// After this, [`Recent::mark`] and [`Recent::push`] cannot fail for so many rows.
    pub(super) fn make_room(&mut self, data: &TrainingRows, rows: usize) -> Result<()> {
        self.groups.make_room_to_grow(self.groups.len() + rows)?;
        self.in_sample.make_room_to_grow(self.in_sample.len() + rows)?;
        if Arc::get_mut(&mut self.lines).is_none() {
            self.lines = Arc::new(Lines(copied(&self.lines.0)?));
        }
        let lines = &mut Arc::make_mut(&mut self.lines).0;
        lines.make_room_to_grow(lines.len() + rows * line_width(data))
    }

    /// Records what `options` say of their rows in `range`, which are pushed next.
    pub(super) fn mark(&mut self, data: &TrainingRows, range: Range<usize>, options: LearnOptions) {
        for (number, row) in (data.len() + self.len(data)..).zip(range) {
            self.groups.extend(options.groups.map(|groups| (number, groups[row])));
            self.in_sample.extend(options.in_sample.filter(|flags| flags[row]).map(|_| number));
        }
    }

    pub(super) fn push(
        &mut self,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
        forecasts: ArrayView2<f64>,
    ) {
        let lines = &mut Arc::make_mut(&mut self.lines).0;
        for (row, &weight) in weights.iter().enumerate() {
            rows.inputs.iter().for_each(|inputs| lines.extend(inputs.row(row)));
            lines.extend(rows.predictions.row(row));
            lines.extend([targets.value(row) + targets.class(row) as f64, weight]);
            lines.extend(forecasts.row(row));
        }
    }

    /// Empties it after a renewal, which dropped the `forgotten` oldest rows.
    pub(super) fn clear(&mut self, forgotten: usize) {
        let forgotten = self.forgotten + forgotten;
        *self = Self { forgotten, refit_at: self.refit_at, ..Self::default() };
    }

    /// The training rows and then the recent ones, from number `first` on.
    pub(super) fn joined(&self, data: &TrainingRows, first: usize) -> Result<TrainingRows> {
        let (new, count) = (self.columns(data), data.len() + self.len(data));
        let join = |old: ArrayView2<f64>, new: ArrayView2<f64>| -> Result<_> {
            let values = old.iter().chain(new).skip(first * old.ncols()).copied().try_vec()?;
            Ok(into_matrix(values, count - first, old.ncols()))
        };
        let inputs = data.rows.inputs.as_ref().zip(new.rows.inputs);
        let rows = Table {
            inputs: inputs.map(|(old, new)| join(old.view(), new)).transpose()?,
            predictions: join(data.rows.predictions.view(), new.rows.predictions)?,
        };
        let targets = match &data.targets {
            Targets::Values(values) => {
                Targets::Values(values.iter().chain(new.targets).skip(first).copied().try_vec()?)
            }
            Targets::Classes { codes, count } => {
                let codes =
                    codes.iter().copied().chain(new.targets.iter().map(|&code| code as usize));
                Targets::Classes { codes: codes.skip(first).try_vec()?, count: *count }
            }
        };
        let weights = data.weights.iter().chain(new.weights).skip(first).copied().try_vec()?;
        let mut groups = None;
        if data.groups.is_some() || !self.groups.is_empty() {
            let old = data.groups.iter().flatten().copied();
            let singletons =
                (old.clone().count()..count).map(|row| singleton_group(self.forgotten + row));
            let all = groups.insert(old.chain(singletons).try_vec()?);
            self.groups.iter().for_each(|&(row, group)| all[row] = group);
            all.drain(..first);
        }
        TrainingRows::new(rows, targets, &weights, groups)
    }

    pub(super) fn check(&self, data: &TrainingRows) -> Result<()> {
        let Self { lines, groups, in_sample, forgotten, .. } = self;
        require_size("numbers past the last recent row", 0, lines.0.len() % line_width(data))?;
        require(*forgotten < usize::MAX / 4, "the forgotten rows", "countable", *forgotten as f64)?;
        let Columns { rows, targets, weights, forecasts } = self.columns(data);
        rows.check()?;
        require_moderate(targets, "targets")?;
        if let Some(classes) = data.targets.classes() {
            let is_class = |code| (0.0..classes as f64).contains(&code);
            require_all(targets, "class codes", "below the number of classes", is_class)?;
        }
        check_weights(weights)?;
        require_finite(forecasts, "forecasts")?;
        let last = groups.iter().map(|(row, _)| row).chain(in_sample).copied().max().unwrap_or(0);
        require(last < data.len() + self.len(data), "a marked row", "among the rows", last as f64)
    }
}
