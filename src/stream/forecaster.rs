//! A stream at the moment when it forecasts: its answers, and the rows that it is asked about.

use std::ops::Range;

use ndarray::{ArrayView2, s};

use super::calibrator::{Calibrator, MeanErrors, Scored};
use super::{Context, Forecast, Regime, State};
use crate::runtime::error::Result;

/// With fewer scores than this, rows at rest borrow the intervals of the other rows.
const LEAST_SCORES: usize = 64;

/// Rows as a stream sees them.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(crate) inputs: ArrayView2<'a, f64>,
    /// The experts' predictions, with NaN for a missing one.
    pub(crate) experts: ArrayView2<'a, f64>,
    /// The base models' predictions, likewise. With no columns, no row is ever at rest.
    pub(crate) models: ArrayView2<'a, f64>,
}

/// One of [`Rows`].
pub(crate) struct Row {
    /// Its place in the batch, which says how far ahead it lies.
    pub(crate) place: usize,
    pub(super) inputs: Vec<f64>,
    experts: Vec<f64>,
    models: Vec<f64>,
}

impl Rows<'_> {
    pub(crate) fn row(&self, place: usize) -> Row {
        let [inputs, experts, models] =
            [self.inputs.row(place), self.experts.row(place), self.models.row(place)]
                .map(|values| values.to_vec());
        Row { place, inputs, experts, models }
    }

    pub(crate) fn slice(self, rows: Range<usize>) -> Self {
        let [inputs, experts, models] = [self.inputs, self.experts, self.models]
            .map(|table| table.slice_move(s![rows.clone(), ..]));
        Self { inputs, experts, models }
    }
}

impl Row {
    /// The share of the base models that predict `value`, among those that answer; 0 if none does.
    pub(super) fn share_predicting(&self, value: f64, tolerance: f64) -> f64 {
        let answers = self.models.iter().filter(|model| !model.is_nan());
        let matches = answers.clone().filter(|&model| (model - value).abs() <= tolerance);
        matches.count() as f64 / answers.count().max(1) as f64
    }
}

pub(crate) struct Forecaster<'a> {
    context: Context<'a>,
    state: &'a State,
    tolerance: f64,
    /// For the rows that move, and for those at rest.
    mean_errors: [Option<MeanErrors>; 2],
}

impl<'a> Forecaster<'a> {
    pub(super) fn new(context: Context<'a>, state: &'a State, tolerance: f64, rows: usize) -> Self {
        let mean_errors = [Some(&state.moving), state.resting.as_ref()]
            .map(|regime| Some(regime?.calibrator.as_ref()?.mean_errors(rows)));
        Self { context, state, tolerance, mean_errors }
    }

    fn regime(&self, at_rest: bool) -> &Regime {
        self.state.resting.as_ref().filter(|_| at_rest).unwrap_or(&self.state.moving)
    }

    fn calibrator(&self, at_rest: bool) -> Option<(&Calibrator, &MeanErrors)> {
        self.regime(at_rest)
            .calibrator
            .as_ref()
            .zip(self.mean_errors[usize::from(at_rest)].as_ref())
    }

    pub(crate) fn forecast(&self, row: &Row) -> Result<Forecast> {
        let config = self.context.config;
        config.check_row(&row.inputs, &row.experts)?;
        let share =
            self.state.rest_value.map_or(0.0, |value| row.share_predicting(value, self.tolerance));
        let (at_rest, half_at_rest) = (share == 1.0, share >= 0.5);
        let mut experts = row.experts.clone();
        if at_rest && config.stacked && experts[1..].iter().any(|expert| !expert.is_nan()) {
            // The stack was fitted to all rows alike, so it is left out.
            experts[0] = f64::NAN;
        }
        let forecast = self.regime(at_rest).learner.forecast(self.context, &row.inputs, &experts);
        Ok(Forecast { at_rest, half_at_rest, ..forecast })
    }

    /// Each expert's weight in a forecast. With corrections, one may be negative.
    pub(crate) fn weights(&self, forecast: &Forecast) -> Vec<f64> {
        self.regime(forecast.at_rest).learner.weights(self.context, forecast)
    }

    /// Writes the target's quantiles at `levels`. They are infinite where the scores are too few.
    pub(crate) fn quantiles(
        &self,
        row: &Row,
        forecast: &Forecast,
        levels: &[f64],
        out: &mut [f64],
    ) {
        let (calibrator, scale) = self.scale(row, row.place, forecast);
        for (out, &level) in out.iter_mut().zip(levels) {
            let score = calibrator.quantiles.bound(level);
            // An exact forecast is still off by its rounding.
            let outwards = f64::from(level > 0.5) - f64::from(level < 0.5);
            let residual = scale * score + outwards * self.tolerance;
            *out = if score.is_finite() { forecast.values()[0] + residual } else { score };
        }
    }

    /// One quantile as a prediction: always finite, and the same at any place in a batch.
    pub(crate) fn estimate(&self, row: &Row, forecast: &Forecast, level: f64) -> f64 {
        let (calibrator, scale) = self.scale(row, 0, forecast);
        forecast.values()[0] + scale * calibrator.quantiles.estimate(level)
    }

    /// The calibrator that answers for a row, and what its scores are multiplied by.
    fn scale(&self, row: &Row, place: usize, forecast: &Forecast) -> (&Calibrator, f64) {
        let moving = self.calibrator(false).expect("a stream with a half-life has a calibrator");
        let enough = LEAST_SCORES.min(moving.0.quantiles.len());
        let has_enough = |(calibrator, _): &(&Calibrator, _)| calibrator.quantiles.len() >= enough;
        let (calibrator, means) =
            self.calibrator(forecast.half_at_rest).filter(has_enough).unwrap_or(moving);
        (calibrator, means.at(place) * calibrator.factor(self.context, &row.inputs, forecast))
    }

    /// The ceiling for [`Forecast::admits`] that holds a share `coverage` of all rows, or of one class's.
    pub(crate) fn ceiling(&self, coverage: f64, class: Option<usize>) -> f64 {
        self.calibrator(false).map_or(f64::INFINITY, |(calibrator, _)| match class {
            Some(class) => calibrator.quantiles.class_bound(coverage, class),
            None => calibrator.quantiles.bound(coverage),
        })
    }

    pub(super) fn score(&self, row: &Row, forecast: &Forecast, truth: &[f64]) -> Option<Scored> {
        let ((calibrator, means), config) =
            (self.calibrator(forecast.half_at_rest)?, self.context.config);
        let learner = &self.regime(forecast.at_rest).learner;
        let offset = if config.classes.is_some() { 0.0 } else { learner.offset(config, forecast) };
        Some(calibrator.score(
            self.context,
            &row.inputs,
            forecast,
            [means.at(row.place), offset],
            truth,
        ))
    }
}
