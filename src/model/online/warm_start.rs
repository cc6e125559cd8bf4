//! Starts the online state, and runs it over the rows that the model already holds.

use ndarray::{Array2, ArrayView1, Axis, s};

use super::{Online, StreamRows, experts, inputs};
use crate::data::weights::relative_weights;
use crate::formula::criterion::Criterion;
use crate::model::predictor::{Settings, Vote};
use crate::model::training::{OutOfFold, Trained, TrainingRows};
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, filled, into_matrix};
use crate::runtime::simd::dot;
use crate::stream::{Batch, Stream};
use crate::{Control, Features, Loss, Normalizer};

/// A vote's stream starts from this many of the latest rows, since each costs a vote.
const VOTED_ROWS: usize = 3000;
/// Base predictions count as equal within this share of their standard deviation.
const TOLERANCE: f64 = 1e-6;

impl Online {
    /// A state that has seen no row.
    pub(in crate::model) fn new(trained: Trained, control: &Control) -> Result<Self> {
        let (config, data) =
            (Self::config(trained, stream_loss(trained, control)?), &trained.training.data);
        let mut median_scaling = None;
        if config.classes.is_none() {
            let medians = inputs::medians(data.rows.predictions.view())?;
            let weights = relative_weights(Some(&data.weights), data.len())?;
            median_scaling = Some(Normalizer::Standard.fit(medians.view(), Some(&weights))?);
        }
        let tolerance =
            median_scaling.as_ref().map_or(0.0, |scaling| TOLERANCE * scaling.spread[0]);
        let relevance = inputs::relevance(trained.predictor, config.classes)?;
        let stream = Stream::new(config, &relevance, tolerance, data.largest_weight())?;
        Ok(Self { stream, median_scaling })
    }

    /// A state that has learned the rows of the fit, as they were `given`, and its forecasts of them.
    pub(in crate::model) fn warm_start(
        trained: Trained,
        given: Features,
        control: &Control,
    ) -> Result<(Self, OutOfFold)> {
        let Trained { predictor, training } = trained;
        let (mut online, query) = (Self::new(trained, control)?, predictor.query(given)?);
        let (models, settings) = (query.predictions_with_gaps()?, &predictor.settings);
        let experts = match predictor.vote() {
            Some(vote) => past_votes(vote, settings, control)?,
            None => online.stack_experts(out_of_fold_by_row(trained, control)?, models.view())?,
        };
        let inputs = online.inputs(&predictor.preprocessor, &query)?;
        let rows = StreamRows { inputs, experts, models: online.models(models.view())? };
        let forecasts = online.learn_one_by_one(settings, &rows, &training.data, control)?;

        let is_scored = |row: usize| training.folds.scored.as_ref().is_none_or(|flags| flags[row]);
        let forecasts = forecasts.outer_iter().enumerate();
        let forecasts =
            forecasts.filter(|(row, forecast)| is_scored(*row) && !forecast[0].is_nan());
        Ok((online, OutOfFold::of_forecasts(forecasts, &training.data, settings.bounds)?))
    }

    /// A state that has learned `all` the stored rows: the training rows, then the recent ones.
    pub(in crate::model) fn rebuild(
        trained: Trained,
        all: &TrainingRows,
        control: &Control,
    ) -> Result<Self> {
        let (mut online, predictor) = (Self::new(trained, control)?, trained.predictor);
        let models = all.rows.predictions.view();
        let experts = match predictor.vote() {
            Some(vote) => past_votes(vote, &predictor.settings, control)?,
            None => online.stack_experts(past_stack_predictions(trained, all, control)?, models)?,
        };
        let inputs = online.stored_inputs(all.rows.view())?;
        let rows = StreamRows { inputs, experts, models: online.models(models)? };
        online.learn_one_by_one(&predictor.settings, &rows, all, control)?;
        Ok(online)
    }

    /// Returns the forecasts. A row that no expert predicts is skipped, and its forecast is NaN.
    fn learn_one_by_one(
        &mut self,
        settings: &Settings,
        rows: &StreamRows,
        data: &TrainingRows,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let all = Batch { rows: rows.view(), targets: &data.targets, weights: &data.weights };
        let mut forecasts = nan_matrix(data.len(), self.outputs())?;
        for row in (0..data.len()).filter(|&row| rows.experts.row(row).iter().any(|x| !x.is_nan()))
        {
            if row.is_multiple_of(256) {
                control.poll(row as f64 / data.len() as f64)?;
            }
            self.learn(settings, all, row..row + 1, &mut forecasts, control, |_, _| ())?;
        }
        Ok(forecasts)
    }
}

fn nan_matrix(rows: usize, columns: usize) -> Result<Array2<f64>> {
    Ok(into_matrix(filled(f64::NAN, rows * columns)?, rows, columns))
}

/// The loss that the stream minimises. A custom loss has no gradient, so it is replaced by the
/// squared loss or a pinball loss: the one whose best shift of the out-of-fold predictions, the
/// residuals' mean or quantile, scores best under it.
fn stream_loss(trained: Trained, control: &Control) -> Result<Loss> {
    /// A quantile must beat the mean by this share of the loss.
    const MARGIN: f64 = 0.002;
    let (settings, targets) = (&trained.predictor.settings, &trained.training.data.targets);
    let (Some(values), None) = (targets.values(), settings.quantile) else {
        return Ok(Loss::Squared);
    };
    let criterion = match (&settings.custom_loss, settings.loss) {
        (Some(custom), _) => Criterion::Custom(custom.as_ref()),
        (None, Loss::Absolute) => return Ok(Loss::Quantile { tau: 0.5 }),
        (None, loss) => return Ok(loss),
    };
    let OutOfFold { scored, predicted } = trained.out_of_fold(control)?;
    let residuals = scored.rows.iter().zip(predicted).map(|(&row, value)| values[row] - value);
    let mut residuals = residuals.try_vec()?;
    let mut shifts = vec![dot(control.level, &residuals, &scored.shares)];
    residuals.sort_unstable_by(f64::total_cmp);
    shifts.extend((1..20).map(|step| residuals[residuals.len() * step / 20]));
    let shifted = predicted.iter().flat_map(|value| shifts.iter().map(move |shift| value + shift));
    let shifted = into_matrix(shifted.try_vec()?, residuals.len(), shifts.len());
    let mut scores = scored.scores(criterion, targets, shifted.view().insert_axis(Axis(2)))?;
    scores[0] -= MARGIN * scores[0].abs();
    let best = (0..scores.len()).min_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    let quantile = best.filter(|&step| step > 0).map(|step| step as f64 / 20.0);
    Ok(quantile.map_or(Loss::Squared, |tau| Loss::Quantile { tau }))
}

/// The out-of-fold prediction for each training row; NaN where there is none.
fn out_of_fold_by_row(trained: Trained, control: &Control) -> Result<Array2<f64>> {
    let data = &trained.training.data;
    let mut all = nan_matrix(data.len(), data.targets.outputs())?;
    trained.out_of_fold(control)?.iter().for_each(|(row, values)| all.row_mut(row).assign(&values));
    Ok(all)
}

/// The stack's predictions for `all` the stored rows, as far as possible without their targets.
fn past_stack_predictions(
    trained: Trained,
    all: &TrainingRows,
    control: &Control,
) -> Result<Array2<f64>> {
    let (stack, count) =
        (trained.predictor.stack().expect("it is no vote"), trained.training.data.len());
    let mut predicted = stack.predict(all.rows.view(), control)?;
    if !trained.predictor.is_ordered() {
        // The stream learns only the rows that the stack has not.
        predicted.slice_mut(s![..count, ..]).fill(f64::NAN);
        return Ok(predicted);
    }
    // The file does not say whether the stack was refitted on the window. It counts as refitted
    // if it beats the past forecasts on most rows, and those then replace its predictions.
    let past = out_of_fold_by_row(trained, control)?;
    let error = |values: ArrayView1<f64>, row: usize| -> f64 {
        (0..)
            .zip(values)
            .map(|(output, value)| (value - all.targets.truth(row, output)).abs())
            .sum()
    };
    let gains = (0..count).map(|row| error(past.row(row), row) - error(predicted.row(row), row));
    if gains.filter(|gain| gain.abs() > 0.0).map(f64::signum).sum::<f64>() > 0.0 {
        predicted.slice_mut(s![..count, ..]).assign(&past);
    }
    Ok(predicted)
}

/// The votes for each of the latest voters by those before it; NaN for the others.
fn past_votes(vote: &Vote, settings: &Settings, control: &Control) -> Result<Array2<f64>> {
    let (voters, half_life, delay) = (&vote.smoother.voters, settings.half_life, settings.delay);
    let earliest = voters.weights.iter().position(|&weight| weight > 0.0).unwrap_or(0);
    let first = voters.len().saturating_sub(VOTED_ROWS).max(earliest + 1);
    let mut votes =
        nan_matrix(voters.len(), half_life.candidates().len() * vote.smoother.outputs())?;
    let mut earlier = vote.smoother.subset(0..first, &voters.weights[..first])?;
    let mut largest_weight = voters.weights[..first].iter().copied().fold(0.0, f64::max);
    let serial = &Control::serial();
    for row in first..voters.len() {
        control.check()?;
        let (voter, target) =
            (voters.table.view().slice(row..row + 1), voters.targets.select(&[row])?);
        let found = experts::votes(&earlier, voter, vote.at, half_life, delay, serial)?;
        votes.row_mut(row).assign(&found.row(0));
        earlier.make_room(voter)?;
        earlier.voters_mut().push(voter, &target, &voters.weights[row..=row], &mut largest_weight);
    }
    Ok(votes)
}
