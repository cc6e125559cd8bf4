//! The online state: a [`Stream`] that learns from each row, on top of the predictor.
//!
//! | Combiner | Half-life | The stream's experts | What it does with them |
//! | --- | --- | --- | --- |
//! | stack | any | The stack, then each base model | Mixes and corrects |
//! | stack | none | The stack | Corrects it, until the next renewal |
//! | vote | any | The vote under each half-life | Mixes, so answers stay means of real targets |

mod experts;
mod inputs;
mod warm_start;

use std::ops::Range;

use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use super::answers::zero_array;
use super::predictor::{Predictor, Query, Settings};
use super::training::{OutOfFold, Trained};
use crate::data::sample::Sample;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::stream::{Batch, Config, Forecast, Forecaster, Row, Rows, Stream};
use crate::{Control, Loss, Overrides, Scaling};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Online {
    stream: Stream,
    /// In regression, standardises the base models' median, which is an input of the stream.
    median_scaling: Option<Scaling>,
}

/// [`Rows`] that own their numbers.
pub(super) struct StreamRows {
    inputs: Array2<f64>,
    experts: Array2<f64>,
    models: Array2<f64>,
}

impl StreamRows {
    pub(super) fn view(&self) -> Rows<'_> {
        Rows {
            inputs: self.inputs.view(),
            experts: self.experts.view(),
            models: self.models.view(),
        }
    }
}

/// One row's forecast, from which each kind of answer is read.
pub(super) struct RowForecast<'a> {
    settings: &'a Settings,
    forecaster: &'a Forecaster<'a>,
    row: &'a Row,
    forecast: &'a Forecast,
}

impl RowForecast<'_> {
    /// Writes the prediction that the loss calls for, within the bounds.
    fn predict(&self, out: &mut [f64]) {
        out.copy_from_slice(self.forecast.values());
        if let Some(level) = self.settings.quantile.filter(|_| self.settings.is_ordered()) {
            out[0] = self.forecaster.estimate(self.row, self.forecast, level);
        }
        out[0] = self.settings.bounds.clamp(out[0]);
    }

    /// Writes the target's quantiles at `levels`, within the bounds.
    pub(super) fn quantiles(&self, levels: &[f64], out: &mut [f64]) {
        self.forecaster.quantiles(self.row, self.forecast, levels, out);
        out.iter_mut().for_each(|quantile| *quantile = self.settings.bounds.clamp(*quantile));
    }

    /// Writes which classes are in the set of this `coverage`.
    pub(super) fn set(&self, coverage: f64, out: &mut [bool]) {
        let ceiling = self.forecaster.ceiling(coverage, None);
        (0..).zip(out).for_each(|(class, out)| *out = self.forecast.admits(class, ceiling));
    }

    /// Writes each expert's weight.
    pub(super) fn expert_weights(&self, out: &mut [f64]) {
        out.copy_from_slice(&self.forecaster.weights(self.forecast));
    }
}

impl Online {
    fn config(trained: Trained, loss: Loss) -> Config {
        let Trained { predictor, training } = trained;
        let Settings { half_life, delay, .. } = predictor.settings;
        let classes = trained.classes();
        let models = predictor.preprocessor.widths().1 / training.data.targets.outputs();
        let experts = match predictor.stack() {
            Some(_) if predictor.is_ordered() => 1 + models,
            Some(_) => 1,
            None => half_life.candidates().len(),
        };
        let inputs = inputs::width(&predictor.preprocessor, classes);
        Config {
            inputs,
            experts,
            classes,
            loss,
            half_life,
            stacked: predictor.stack().is_some(),
            delay,
        }
    }

    pub(super) fn experts(&self) -> usize {
        self.stream.config().experts
    }

    fn outputs(&self) -> usize {
        self.stream.config().outputs()
    }

    /// What the stream is shown of a query. A vote leaves out its `delay` latest voters.
    pub(super) fn rows(
        &self,
        predictor: &Predictor,
        query: &Query,
        overrides: Overrides,
        delay: usize,
        control: &Control,
    ) -> Result<StreamRows> {
        let models = query.predictions_with_gaps()?;
        let experts = match predictor.vote() {
            Some(vote) => {
                let (rows, at) = (vote.normalise(query.encoded())?, vote.candidate(overrides)?);
                let half_life = predictor.settings.half_life;
                experts::votes(&vote.smoother, rows.view(), at, half_life, delay, control)?
            }
            None => {
                self.stack_experts(predictor.predict(query, overrides, control)?, models.view())?
            }
        };
        let inputs = self.inputs(&predictor.preprocessor, query)?;
        Ok(StreamRows { inputs, experts, models: self.models(models.view())? })
    }

    /// Queries by `width` numbers, which `write` reads from each forecast. The queries lie from
    /// `first` on among the next `horizon` rows.
    fn answer(
        &self,
        settings: &Settings,
        rows: &StreamRows,
        [first, horizon]: [usize; 2],
        width: usize,
        control: &Control,
        write: impl Fn(RowForecast, &mut [f64]) + Sync,
    ) -> Result<Array2<f64>> {
        let (forecaster, count) = (&self.stream.forecaster(horizon, control), rows.inputs.nrows());
        let mut out = zero_array("the result", (count, width))?;
        control.fill(count, out.as_slice_mut().expect("it is contiguous"), |block, out| {
            for (place, out) in block.zip(out.chunks_exact_mut(width)) {
                let mut row = rows.view().row(place);
                let forecast = &forecaster.forecast(&row)?;
                row.place += first;
                write(RowForecast { settings, forecaster, row: &row, forecast }, out);
            }
            Ok(())
        })?;
        Ok(out)
    }

    /// The same for the next row, at the tuned values.
    fn answer_next(
        &self,
        predictor: &Predictor,
        query: &Query,
        width: usize,
        control: &Control,
        write: impl Fn(RowForecast, &mut [f64]) + Sync,
    ) -> Result<Array2<f64>> {
        let rows = self.rows(predictor, query, Overrides::default(), 0, control)?;
        self.answer(&predictor.settings, &rows, [0, 1], width, control, write)
    }

    /// The forecast before any quantile or bound.
    pub(super) fn center(
        &self,
        predictor: &Predictor,
        query: &Query,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.answer_next(predictor, query, self.outputs(), control, |row, out| {
            out.copy_from_slice(row.forecast.values())
        })
    }

    /// Queries by experts.
    pub(super) fn expert_weights(
        &self,
        predictor: &Predictor,
        query: &Query,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.answer_next(predictor, query, self.experts(), control, |row, out| {
            row.expert_weights(out)
        })
    }

    pub(super) fn predict(
        &self,
        predictor: &Predictor,
        query: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (rows, width) = (self.rows(predictor, query, overrides, 0, control)?, self.outputs());
        self.answer(&predictor.settings, &rows, [0, 1], width, control, |row, out| row.predict(out))
    }

    pub(super) fn quantiles(
        &self,
        predictor: &Predictor,
        query: &Query,
        levels: &[f64],
        places: [usize; 2],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let rows = self.rows(predictor, query, Overrides::default(), 0, control)?;
        let write = |row: RowForecast, out: &mut [f64]| row.quantiles(levels, out);
        self.answer(&predictor.settings, &rows, places, levels.len(), control, write)
    }

    pub(super) fn sets(
        &self,
        predictor: &Predictor,
        query: &Query,
        coverage: f64,
        per_class: bool,
        control: &Control,
    ) -> Result<Array2<bool>> {
        let forecaster = self.stream.forecaster(1, control);
        let ceiling = |class| forecaster.ceiling(coverage, per_class.then_some(class));
        let ceilings = (0..self.outputs()).map(ceiling).try_vec()?;
        let members = self.answer_next(predictor, query, self.outputs(), control, |row, out| {
            for (class, out) in out.iter_mut().enumerate() {
                *out = f64::from(row.forecast.admits(class, ceilings[class]));
            }
        })?;
        let mut sets = zero_array("the result", members.dim())?;
        sets.zip_mut_with(&members, |is_in, &member| *is_in = member > 0.0);
        Ok(sets)
    }

    /// Forecasts the rows in one `batch` of `all`, and then learns them. Each row's prediction goes
    /// to `predictions`, and `watch` sees its number and forecast. Callers work on a copy, since an
    /// error leaves the batch half learned.
    pub(super) fn learn(
        &mut self,
        settings: &Settings,
        all: Batch,
        batch: Range<usize>,
        predictions: &mut Array2<f64>,
        control: &Control,
        mut watch: impl FnMut(usize, RowForecast),
    ) -> Result<()> {
        let (first, targets) = (batch.start, &all.targets.select(&batch.clone().try_vec()?)?);
        let batch =
            Batch { rows: all.rows.slice(batch.clone()), targets, weights: &all.weights[batch] };
        self.stream.learn(batch, control, |forecaster, row, forecast| {
            let (number, answer) =
                (first + row.place, RowForecast { settings, forecaster, row, forecast });
            answer.predict(predictions.row_mut(number).into_slice().expect("rows are contiguous"));
            watch(number, answer);
        })
    }

    /// Weighs the experts afresh, after the stack was refitted on `sample`.
    pub(super) fn restart_blend(&mut self, sample: Sample, stack: &OutOfFold) -> Result<()> {
        let held_out = sample.select(&stack.scored.rows)?;
        let (Sample { rows, targets, weights, .. }, outputs) = (held_out.view(), self.outputs());
        let mut experts = zero_matrix(rows.len(), outputs + rows.predictions.ncols())?;
        experts.slice_mut(s![.., ..outputs]).assign(&stack.predicted);
        experts.slice_mut(s![.., outputs..]).assign(&rows.predictions);
        let none = Array2::zeros((rows.len(), 0));
        let rows = Rows { inputs: none.view(), experts: experts.view(), models: none.view() };
        self.stream.restart_blend(Batch { rows, targets, weights });
        Ok(())
    }

    pub(super) fn check(&self, trained: Trained) -> Result<()> {
        let (config, scalings) = (self.stream.config(), self.median_scaling.iter());
        require_size("scalings of the median", trained.classes().is_none().into(), scalings.len())?;
        self.median_scaling.iter().try_for_each(|scaling| scaling.check(1))?;
        let agrees = *config == Self::config(trained, config.loss);
        require(agrees, "the stream's settings", "the model's", config.experts as f64)?;
        self.stream.check()
    }
}
