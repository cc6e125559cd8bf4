//! The rows that the shared coefficients are fitted on, each with its series' history at the time.

use ndarray::Array2;

use super::case::{Case, Describer};
use super::history::{self, History, Timeline};
use super::rows::Rows;
use super::{Schema, Settings};
use crate::Control;
use crate::data::encoder::scramble;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, into_matrix, zeros};

/// A few dozen coefficients need no more rows than this. The histories use every row.
const MOST_ROWS: usize = 50_000;
/// The series that one job reads.
const SERIES_PER_JOB: usize = 256;

pub(super) struct Sample {
    pub(super) describer: Describer,
    /// Each one's position among the [`Rows`].
    pub(super) rows: Vec<usize>,
    /// The portion of a window that each stands for. They add up to the independent windows.
    pub(super) portions: Vec<f64>,
    /// The same in all, but more for the late windows.
    pub(super) weights: Vec<f64>,
    pub(super) targets: Vec<f64>,
    lines: Vec<f64>,
    /// The [`History`] of each row's series outside the times of its window.
    elsewhere: Vec<f64>,
}

/// What one job found.
#[derive(Default)]
struct Part {
    histories: Vec<f64>,
    rows: Vec<usize>,
    /// The portion of a window that each row stands for, and how recent that window is.
    weights: Vec<(f64, f64)>,
    lines: Vec<f64>,
    elsewhere: Vec<f64>,
}

impl Sample {
    /// Draws from the `kept` rows. Also returns the whole history of each series in `ids`.
    pub(super) fn draw(
        (rows, ids, kept): (&Rows, &[String], &[usize]),
        schema: &Schema,
        settings: &Settings,
        control: &Control,
    ) -> Result<(Self, Array2<f64>)> {
        let rate = f64::min(MOST_ROWS as f64 / kept.len() as f64, 1.0);
        let (salt, bar) = (scramble(settings.seed), (rate * u64::MAX as f64) as u64);
        let is_drawn = |row: &usize| scramble(salt ^ *row as u64) <= bar;
        let horizon = kept.iter().map(|&row| rows.steps[row]).max().unwrap_or(1);
        let drawn = kept.iter().copied().filter(is_drawn).try_vec()?;
        let models = schema.models.len();
        let describer =
            Describer::fit(models, horizon, &schema.inputs, rows.inputs.view(), &drawn)?;

        let windows = kept.chunk_by(|&a, &b| rows.share_window(a, b));
        let length = windows.map(<[usize]>::len).max().unwrap_or(1) as f64;
        let series = kept.chunk_by(|&a, &b| rows.series[a] == rows.series[b]).try_vec()?;
        let (table, width) = (rows.table(ids), history::LEAD + models);
        let parts = control.map(series.len().div_ceil(SERIES_PER_JOB), |job| {
            let (mut part, mut timeline) = (Part::default(), Timeline::default());
            let [mut whole, mut past, mut elsewhere] = [(); 3].map(|()| vec![0.0; width]);
            let (mut scratch, mut line) = (Vec::new(), vec![0.0; describer.width()]);
            for own in series.iter().skip(job * SERIES_PER_JOB).take(SERIES_PER_JOB) {
                timeline.read(rows, own)?;
                timeline.write(f64::INFINITY, f64::INFINITY, length, &mut whole);
                append(&mut part.histories, &whole)?;
                // Every model is exact on such a series, so it says nothing about them.
                if History(&whole).scale() == 0.0 {
                    continue;
                }
                // Windows that overlap share their targets, and so their weight.
                let span = timeline.span() as f64;
                let portion = span / (own.len() as f64 * length * rate);
                let latest = timeline.count_to(rows.cutoffs[own[own.len() - 1]]) as f64;
                let windows = own.chunk_by(|&a, &b| rows.share_window(a, b));
                for window in windows.filter(|window| window.iter().any(is_drawn)) {
                    let (cutoff, end) =
                        (rows.cutoffs[window[0]], rows.times[window[window.len() - 1]]);
                    timeline.write(cutoff, f64::INFINITY, length, &mut past);
                    timeline.write(cutoff, end, length, &mut elsewhere);
                    let recency = ((timeline.count_to(cutoff) as f64 - latest) / span).exp();
                    for row in window.iter().copied().filter(is_drawn) {
                        let histories = (History(&whole), History(&past));
                        describer.write(
                            (&table, row, rows.steps[row]),
                            histories,
                            &mut scratch,
                            &mut line,
                        );
                        part.rows.try_push(row)?;
                        part.weights.try_push((portion, recency))?;
                        append(&mut part.lines, &line)?;
                        append(&mut part.elsewhere, &elsewhere)?;
                    }
                }
            }
            Ok(part)
        })?;

        let mut histories = zeros(ids.len().saturating_mul(width))?;
        let found = parts.iter().flat_map(|part| part.histories.chunks_exact(width));
        for (own, history) in series.iter().zip(found) {
            histories[rows.series[own[0]] * width..][..width].copy_from_slice(history);
        }
        let weights = || parts.iter().flat_map(|part| &part.weights);
        let total: f64 = weights().map(|(portion, _)| portion).sum();
        let discounted: f64 = weights().map(|(portion, recency)| portion * recency).sum();
        let drawn = parts.iter().flat_map(|part| &part.rows).copied().try_vec()?;
        let sample = Self {
            describer,
            portions: weights().map(|(portion, _)| *portion).try_vec()?,
            weights: weights()
                .map(|(portion, recency)| portion * recency * total / discounted)
                .try_vec()?,
            targets: drawn.iter().map(|&row| rows.targets[row]).try_vec()?,
            rows: drawn,
            lines: parts.iter().flat_map(|part| &part.lines).copied().try_vec()?,
            elsewhere: parts.iter().flat_map(|part| &part.elsewhere).copied().try_vec()?,
        };
        Ok((sample, into_matrix(histories, ids.len(), width)))
    }

    pub(super) fn case(&self, row: usize) -> Case<'_> {
        let width = self.describer.width();
        self.describer.read(&self.lines[row * width..][..width])
    }

    pub(super) fn elsewhere(&self, row: usize) -> History<'_> {
        let width = history::LEAD + self.describer.models;
        History(&self.elsewhere[row * width..][..width])
    }
}

fn append(list: &mut Vec<f64>, values: &[f64]) -> Result<()> {
    list.make_room_to_grow(list.len() + values.len()).map(|()| list.extend(values))
}
