//! What a series' backtests say about it: its level, its changes and each model's errors.
//!
//! Each is a mean in which a time counts `exp(-age / span)`, where the span is the number of times
//! that the series has. So the memory grows with the history.

use super::rows::Rows;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;

/// A forecast has diverged if it lies this many times the series' size from the models' median.
const DIVERGENCE: f64 = 100.0;
/// The same, for when the median may have diverged too, or the series' size is not known.
const FAR_DIVERGENCE: f64 = 1e6;
/// With no size at all to compare with, a forecast has diverged beyond this.
const ABSURD: f64 = 1e12;
/// Errors below this share of the level are rounding.
pub(super) const ROUNDING: f64 = 1e-9;
/// The numbers that come before the models' errors, in a [`History`].
pub(super) const LEAD: usize = 4;

/// The effective number of windows, the mean `|y|`, the mean `|y(t) - y(t-1)|`, the scale, and each
/// model's mean absolute error, which is NaN where it has none.
#[derive(Clone, Copy)]
pub(super) struct History<'a>(pub(super) &'a [f64]);

impl History<'_> {
    /// Of a series that has no backtest.
    pub(super) const NONE: Self = History(&[0.0; LEAD]);

    pub(super) fn windows(self) -> f64 {
        self.0[0]
    }

    pub(super) fn level(self) -> f64 {
        self.0[1]
    }

    pub(super) fn change(self) -> f64 {
        self.0[2]
    }

    /// The median of the models' errors, but at least a tenth of their mean.
    pub(super) fn scale(self) -> f64 {
        self.0[3]
    }

    pub(super) fn error(self, model: usize) -> f64 {
        self.0.get(LEAD + model).copied().unwrap_or(f64::NAN)
    }
}

/// The median of the values that are not NaN, or NaN.
pub(super) fn median(values: &[f64], scratch: &mut Vec<f64>) -> f64 {
    let [low, high] = middle(values, scratch);
    low.midpoint(high)
}

/// The two values whose midpoint is the [`median`].
fn middle(values: &[f64], scratch: &mut Vec<f64>) -> [f64; 2] {
    scratch.clear();
    scratch.extend(values.iter().filter(|value| !value.is_nan()));
    scratch.sort_unstable_by(f64::total_cmp);
    match scratch.len() {
        0 => [f64::NAN; 2],
        count => [scratch[(count - 1) / 2], scratch[count / 2]],
    }
}

/// The mean of the values that are not NaN, or 0.
pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let known = values.filter(|value| !value.is_nan());
    let (sum, count) = known.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// Marks the forecasts that have diverged as failed, since no weight is small enough for them.
pub(super) fn drop_diverged(forecasts: &mut [f64], level: f64, scratch: &mut Vec<f64>) {
    if !forecasts.iter().any(|forecast| forecast.abs() > DIVERGENCE / 2.0 * level) {
        return;
    }
    let far = FAR_DIVERGENCE * level;
    if level > 0.0 && forecasts.iter().any(|forecast| forecast.abs() <= far) {
        drop_beyond(forecasts, 0.0, far);
    }
    // Of two middle forecasts the larger may have diverged, and their midpoint with it.
    let [low, high] = middle(forecasts, scratch);
    let centre = if low.abs() <= high.abs() { low } else { high };
    let reach = if level > 0.0 {
        DIVERGENCE * (level + centre.abs())
    } else if centre.abs() > ROUNDING {
        FAR_DIVERGENCE * centre.abs()
    } else {
        ABSURD
    };
    drop_beyond(forecasts, centre, reach);
}

fn drop_beyond(forecasts: &mut [f64], centre: f64, reach: f64) {
    let beyond = forecasts.iter_mut().filter(|own| (**own - centre).abs() > reach);
    beyond.for_each(|own| *own = f64::NAN);
}

/// One series' sums, from which the history of any stretch at its start or end follows at once.
#[derive(Default)]
pub(super) struct Timeline {
    times: Vec<f64>,
    /// For each time, pairs of a sum and a count: the level, the change, and each model's error.
    terms: Vec<f64>,
    /// The discounted sums of the terms before each time, and of those from it on.
    before: Vec<f64>,
    after: Vec<f64>,
    width: usize,
    order: Vec<usize>,
    scratch: Vec<f64>,
    forecasts: Vec<f64>,
}

impl Timeline {
    /// Takes up the series whose scored rows are `own`.
    pub(super) fn read(&mut self, rows: &Rows, own: &[usize]) -> Result<()> {
        let Self { times, terms, before, after, order, scratch, forecasts, .. } = self;
        let width = 2 * (2 + rows.forecasts.ncols());
        self.width = width;
        order.refill(own.iter().copied())?;
        order.sort_unstable_by(|&a, &b| rows.times[a].total_cmp(&rows.times[b]).then(a.cmp(&b)));
        let moments = || order.chunk_by(|&a, &b| rows.times[a] == rows.times[b]);
        times.refill(moments().map(|same| rows.times[same[0]]))?;
        terms.refill(std::iter::repeat_n(0.0, times.len() * width))?;

        let discount = (-1.0 / times.len() as f64).exp();
        let (sum, count) = moments().fold((0.0, 0.0), |(sum, count), same| {
            (discount * sum + rows.targets[same[0]].abs(), discount * count + 1.0)
        });
        let level = sum / count;
        let mut last = f64::NAN;
        for (same, term) in moments().zip(terms.chunks_exact_mut(width)) {
            let mut add = |place: usize, value: f64| {
                if !value.is_nan() {
                    term[2 * place] += value.abs();
                    term[2 * place + 1] += 1.0;
                }
            };
            let target = rows.targets[same[0]];
            add(0, target);
            add(1, target - std::mem::replace(&mut last, target));
            for &row in same {
                forecasts.clear();
                forecasts.extend(rows.forecasts.row(row));
                drop_diverged(forecasts, level, scratch);
                for (model, forecast) in forecasts.iter().enumerate() {
                    add(2 + model, forecast - rows.targets[row]);
                }
            }
        }

        for sums in [&mut *before, &mut *after] {
            sums.refill(std::iter::repeat_n(0.0, terms.len() + width))?;
        }
        for (at, term) in terms.iter().enumerate() {
            before[at + width] = discount * before[at] + term;
        }
        for (at, term) in terms.iter().enumerate().rev() {
            after[at] = discount * after[at + width] + term;
        }
        Ok(())
    }

    /// The number of distinct times.
    pub(super) fn span(&self) -> usize {
        self.times.len()
    }

    /// The number of times up to and with `time`.
    pub(super) fn count_to(&self, time: f64) -> usize {
        self.times.partition_point(|&own| own <= time)
    }

    /// Writes the [`History`] of the times up to `cutoff` and after `end`. A window has `length`.
    pub(super) fn write(&mut self, cutoff: f64, end: f64, length: f64, history: &mut [f64]) {
        let before = &self.before[self.count_to(cutoff) * self.width..];
        let after = &self.after[self.count_to(end) * self.width..];
        let sum = |at: usize| before[at] + after[at];
        let mean_of = |place: usize| sum(2 * place) / sum(2 * place + 1);
        let (lead, errors) = history.split_at_mut(LEAD);
        errors.iter_mut().enumerate().for_each(|(model, error)| *error = mean_of(2 + model));
        let (level, typical) = (mean_of(0).max(0.0), median(errors, &mut self.scratch));
        let scale = typical.max(mean(errors.iter().copied()) / 10.0);
        let scale = if scale > ROUNDING * level { scale } else { 0.0 };
        lead.copy_from_slice(&[sum(1) / length, level, mean_of(1).max(0.0), scale]);
    }
}
