//! All that a forecast needs, and the one way to train it.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::blend::{Blend, weights_by_step};
use super::case::Describer;
use super::history::{self, History};
use super::intervals::{Evidence, Spread};
use super::rows::Rows;
use super::sample::Sample;
use super::table::LongTable;
use super::{Schema, Settings};
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::limits::{MAX_VALUE, matrix};
use crate::runtime::memory::into_matrix;
use crate::runtime::stored;
use crate::{Control, Loss};

/// The queries that share their scratch memory.
const BLOCK: usize = 512;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Predictor {
    /// A [`History`] for each series.
    #[serde(with = "stored::matrix")]
    histories: Array2<f64>,
    describer: Describer,
    blend: Blend,
    /// A row takes the first that applies to it.
    #[serde(with = "stored::list")]
    spreads: Vec<Spread>,
    /// Each step, and then the models' mean weights there. No forecast depends on it.
    #[serde(with = "stored::matrix")]
    pub(super) weights: Array2<f64>,
}

/// A row of a table, with its step and its series' position among the histories.
pub(super) struct Query {
    pub(super) row: usize,
    pub(super) step: usize,
    pub(super) series: Option<usize>,
}

/// What to return for each query.
#[derive(Clone, Copy)]
pub(super) enum Answer<'a> {
    /// The forecast, and then the two ends of the interval of each coverage.
    Forecast(&'a [f64]),
    Weights,
}

impl Predictor {
    /// Learns from the `kept` rows. A fold needs no intervals, unless they give its quantile.
    pub(super) fn train(
        (rows, ids, kept): (&Rows, &[String], &[usize]),
        (schema, settings): (&Schema, &Settings),
        is_fold: bool,
        control: &Control,
    ) -> Result<Self> {
        let (sample, histories) = Sample::draw((rows, ids, kept), schema, settings, control)?;
        let blend = Blend::fit(&sample, settings.loss, control)?;
        let spreads = if is_fold && !matches!(settings.loss, Loss::Quantile { .. }) {
            Vec::new()
        } else {
            Spread::fit_all((rows, &sample), &blend, settings.loss, control)?
        };
        let weights = weights_by_step(&blend, &sample)?;
        Ok(Self { histories, describer: sample.describer, blend, spreads, weights })
    }

    pub(super) fn history(&self, series: usize) -> History<'_> {
        History(self.histories.row(series).to_slice().expect("the histories lie row by row"))
    }

    /// A line for each of `count` queries. It is NaN where every model failed.
    pub(super) fn answer(
        &self,
        (table, count): (&LongTable, usize),
        query: impl Fn(usize) -> Query + Sync,
        (answer, settings): (Answer, &Settings),
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (coverages, width) = match answer {
            Answer::Forecast(coverages) => (coverages, 1 + 2 * coverages.len()),
            Answer::Weights => (&[][..], self.describer.models),
        };
        let ends = |spread: &Spread| -> Vec<f64> {
            let ends = coverages.iter().flat_map(|&coverage| spread.ends(coverage));
            [spread.offset].into_iter().chain(ends).collect()
        };
        let ends: Vec<_> = self.spreads.iter().map(ends).collect();
        let needs_size = ends.iter().flatten().any(|&end| end != 0.0);
        let mut answers = matrix("the forecasts", count, width)?;
        control.fill_blocks(count, BLOCK, &mut answers, |block, answers| {
            let (mut line, mut weights) =
                (vec![0.0; self.describer.width()], vec![0.0; self.describer.models]);
            let mut scratch = Vec::with_capacity(line.len());
            for (at, out) in block.zip(answers.chunks_exact_mut(width)) {
                let Query { row, step, series } = query(at);
                let history = series.map_or(History::NONE, |series| self.history(series));
                self.describer.write(
                    (table, row, step),
                    (history, history),
                    &mut scratch,
                    &mut line,
                );
                let case = self.describer.read(&line);
                if case.centre.is_nan() {
                    out.fill(f64::NAN);
                    continue;
                }
                let forecast = self.blend.predict(case, &mut weights, &mut scratch);
                if let Answer::Weights = answer {
                    out.copy_from_slice(&weights);
                    continue;
                }
                out.fill(forecast);
                let widths = table.widths.as_ref().map(|widths| widths.row(row));
                let evidence = Evidence { case, forecast, history, widths };
                let mut spreads = self.spreads.iter().zip(&ends).filter(|_| needs_size);
                if let Some((spread, ends)) = spreads.find(|(own, _)| own.applies(&evidence)) {
                    let size = spread.size(&evidence, &mut scratch);
                    out.iter_mut().zip(ends).for_each(|(value, end)| *value += size * end);
                }
                out.iter_mut().for_each(|value| *value = value.clamp(settings.low, settings.high));
            }
            Ok(())
        })?;
        Ok(into_matrix(answers, count, width))
    }

    pub(super) fn check(&self, schema: &Schema, series: usize) -> Result<()> {
        let models = schema.models.len();
        self.describer.check(models, schema.inputs.len())?;
        self.blend.check(models, self.describer.contexts())?;
        Spread::check_all(&self.spreads, self.describer.contexts(), schema.bands.len())?;
        require_size("histories", series, self.histories.nrows())?;
        require_size("numbers in a history", history::LEAD + models, self.histories.ncols())?;
        // The difference of two values may be twice as large as either.
        let is_size = |size: f64| (0.0..=4.0 * MAX_VALUE).contains(&size);
        let (lead, errors) = self.histories.view().split_at(ndarray::Axis(1), history::LEAD);
        require_all(lead, "a history", "a finite size", is_size)?;
        require_all(errors, "a past error", "a finite size", |error| {
            error.is_nan() || is_size(error)
        })?;
        require_size("columns of the mean weights", 1 + models, self.weights.ncols())
    }
}
