//! The point forecast: a gate, a linear correction, and a guard. `docs/panels.md` has the formulas.
//!
//! Penalties are in windows: a row's weight is its portion of one window of one series.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::case::Case;
use super::newton::{Term, dot, minimise};
use super::sample::Sample;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{TryVec, zero_matrix, zeros};
use crate::runtime::stored;
use crate::solve::softmax::softmax;
use crate::{Control, Loss};

/// Before any evidence, a model's weight goes with its past error to this power.
const RECORD_PRIOR: f64 = -1.5;
const RECORD_PENALTY: f64 = 1.2;
/// On each model's own score.
const MODEL_PENALTY: f64 = 0.4;
/// On the rest of the gate.
const GATE_PENALTY: f64 = 4.0;
const CORRECTION_PENALTY: f64 = 20.0;
/// A bias that all series share in one window seldom lasts to the next.
const BIAS_PENALTY: f64 = 200.0;
/// The absolute loss is rounded off within this many scales of 0.
const SMOOTHING: f64 = 0.05;
/// The share of its quadratic majorant's curvature that a piecewise linear loss is given.
const DAMPING: f64 = 0.1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Blend {
    /// For each model a coefficient on each context, and then those on the record and the distance.
    #[serde(with = "stored::floats")]
    gate: Vec<f64>,
    /// For each model a coefficient on each context, the bias, and then two lifts for each input.
    #[serde(with = "stored::floats")]
    correction: Vec<f64>,
    /// The single model with the least loss, of those that mostly have a forecast.
    best: usize,
    /// The probability that the blend is better than it.
    share: f64,
}

impl Blend {
    pub(super) fn fit(sample: &Sample, loss: Loss, control: &Control) -> Result<Self> {
        let (models, contexts) = (sample.describer.models, sample.describer.contexts());
        let Sample { weights: row_weights, targets, .. } = sample;
        let by_model = models * contexts;

        let (mut prior, mut penalties) =
            (vec![0.0; by_model + 2], vec![GATE_PENALTY; by_model + 2]);
        penalties[..by_model].iter_mut().step_by(contexts).for_each(|own| *own = MODEL_PENALTY);
        (prior[by_model], penalties[by_model]) = (RECORD_PRIOR, RECORD_PENALTY);
        let gate = minimise(row_weights, &prior, &penalties, control, |row, gate, jacobian| {
            let case = sample.case(row);
            let mixed = gate_slopes(gate, case, jacobian);
            smoothed(loss, (case.centre + mixed - targets[row]) / case.scale)
        })?;

        // The gate is now fixed, so the correction is a linear regression.
        let size = correction_size(models, contexts);
        let (mut weights, mut terms) = (vec![0.0; models], zeros(targets.len() * size)?);
        let mut errors: Vec<f64> = zeros(targets.len())?;
        for (row, own) in terms.chunks_exact_mut(size).enumerate() {
            let case = sample.case(row);
            let mixed = gate_weights(&gate, case, &mut weights);
            correction_terms(case, mixed, own);
            own.iter_mut().for_each(|term| *term /= case.scale);
            errors[row] = (case.centre + mixed - targets[row]) / case.scale;
        }
        let terms_of = |row: usize| &terms[row * size..][..size];
        let mut penalties = vec![CORRECTION_PENALTY; size];
        penalties[by_model] = BIAS_PENALTY;
        let correction =
            minimise(row_weights, &vec![0.0; size], &penalties, control, |row, x, jacobian| {
                jacobian.copy_from_slice(terms_of(row));
                smoothed(loss, errors[row] + dot(x, jacobian))
            })?;

        // On the rows where a model has a forecast: their weight, its loss, and the blend's.
        let (mut seen, mut losses) = (vec![0.0; models], vec![(0.0, 0.0); models]);
        for (row, weight) in row_weights.iter().enumerate() {
            let case = sample.case(row);
            let blended = smoothed(loss, errors[row] + dot(&correction, terms_of(row))).loss;
            for (model, own) in case.deviations.iter().enumerate().filter(|(_, own)| !own.is_nan())
            {
                let error = (case.centre + own - targets[row]) / case.scale;
                seen[model] += weight;
                losses[model].0 += weight * smoothed(loss, error).loss;
                losses[model].1 += weight * blended;
            }
        }
        // The blend cannot show that it beats a model that is seldom there.
        let enough = seen.iter().copied().fold(0.0, f64::max) / 2.0;
        let ratio = |model: usize| losses[model].1 / losses[model].0.max(f64::MIN_POSITIVE);
        let rivals = (0..models).filter(|&model| seen[model] >= enough);
        let best = rivals.min_by(|&a, &b| ratio(b).total_cmp(&ratio(a))).unwrap_or(0);
        // Schwarz's criterion for n windows: the odds are the likelihood ratio times models / n.
        let (windows, (single, blended)) = (seen[best], losses[best]);
        let power = if loss == Loss::Squared { windows / 2.0 } else { windows };
        let odds_against = (blended / single).powf(power) * windows / models as f64;
        let share = if odds_against.is_nan() { 1.0 } else { 1.0 / (1.0 + odds_against) };
        Ok(Self { gate, correction, best, share })
    }

    /// The forecast. Each model's weight in it is written to `weights`, and they add up to 1.
    pub(super) fn predict(&self, case: Case, weights: &mut [f64], terms: &mut Vec<f64>) -> f64 {
        let mixed = gate_weights(&self.gate, case, weights);
        terms.resize(self.correction.len(), 0.0);
        correction_terms(case, mixed, terms);
        let blended = mixed + dot(&self.correction, terms);
        let single = case.deviations[self.best];
        let (share, single) = if single.is_nan() { (1.0, 0.0) } else { (self.share, single) };

        let rows = self.correction.chunks_exact(case.context.len()).zip(case.deviations);
        let shifts = rows.map(|(row, own)| if own.is_nan() { 0.0 } else { dot(row, case.context) });
        let kept = 1.0 - shifts.clone().sum::<f64>();
        weights
            .iter_mut()
            .zip(shifts)
            .for_each(|(own, shift)| *own = share * (kept * *own + shift));
        weights[self.best] += 1.0 - share;
        case.centre + share * blended + (1.0 - share) * single
    }

    pub(super) fn check(&self, models: usize, contexts: usize) -> Result<()> {
        require_size("coefficients of the gate", models * contexts + 2, self.gate.len())?;
        let size = correction_size(models, contexts);
        require_size("coefficients of the correction", size, self.correction.len())?;
        require_moderate(self.gate.iter().chain(&self.correction), "a coefficient")?;
        require(self.best < models, "the best model", "one of the models", self.best as f64)?;
        require((0.0..=1.0).contains(&self.share), "the blend's share", "from 0 to 1", self.share)
    }
}

/// Writes the softmax over the models that have a forecast, and returns their mean deviation.
fn gate_weights(gate: &[f64], case: Case, weights: &mut [f64]) -> f64 {
    let (rows, shared) = gate.split_at(gate.len() - 2);
    for (model, (row, score)) in
        rows.chunks_exact(case.context.len()).zip(&mut *weights).enumerate()
    {
        let own = dot(row, case.context)
            + shared[0] * case.records[model]
            + shared[1] * case.distances[model];
        *score = if case.deviations[model].is_nan() { f64::NEG_INFINITY } else { own };
    }
    softmax(weights);
    weights.iter().zip(case.deviations).map(|(weight, &own)| weight * or_zero(own)).sum()
}

/// [`gate_weights`]' result. Its derivatives in the gate, over the scale, go to `jacobian`.
fn gate_slopes(gate: &[f64], case: Case, jacobian: &mut [f64]) -> f64 {
    let (models, contexts) = (case.deviations.len(), case.context.len());
    let mixed = gate_weights(gate, case, &mut jacobian[..models]);
    let mut shared = [0.0; 2];
    // From the last model back, so that no weight is overwritten before it is read.
    for model in (0..models).rev() {
        let slope = jacobian[model] * or_zero(case.deviations[model] - mixed) / case.scale;
        let row = jacobian[model * contexts..].iter_mut();
        row.zip(case.context).for_each(|(entry, context)| *entry = slope * context);
        shared[0] += slope * case.records[model];
        shared[1] += slope * case.distances[model];
    }
    jacobian[models * contexts..].copy_from_slice(&shared);
    mixed
}

fn correction_size(models: usize, contexts: usize) -> usize {
    models * contexts + 1 + 2 * (contexts - 2)
}

/// What the correction's coefficients multiply, in the series' units.
fn correction_terms(case: Case, mixed: f64, terms: &mut [f64]) {
    let (by_model, rest) = terms.split_at_mut(case.deviations.len() * case.context.len());
    for (row, deviation) in by_model.chunks_exact_mut(case.context.len()).zip(case.deviations) {
        let lead = or_zero(deviation - mixed);
        row.iter_mut().zip(case.context).for_each(|(term, context)| *term = lead * context);
    }
    rest[0] = case.scale * case.growth.min(1.0);
    for (lifts, input) in rest[1..].as_chunks_mut().0.iter_mut().zip(&case.context[2..]) {
        *lifts = [input * case.scale, input * (case.centre + mixed).abs()];
    }
}

fn or_zero(value: f64) -> f64 {
    if value.is_nan() { 0.0 } else { value }
}

/// The loss of a scaled error. A quantile is fitted as the median, and the intervals then move it.
fn smoothed(loss: Loss, error: f64) -> Term {
    match loss {
        Loss::Squared => Term { loss: error * error / 2.0, slope: error, curvature: 1.0 },
        Loss::Huber { delta } if delta > SMOOTHING => {
            let (slope, unit) = (loss.slope(error), delta.min(1.0));
            let curvature = if slope == error { 1.0 } else { DAMPING * slope / error };
            let loss = slope * (error - slope / 2.0);
            Term { loss: loss / unit, slope: slope / unit, curvature: curvature / unit }
        }
        _ => {
            let loss = (error * error + SMOOTHING * SMOOTHING).sqrt();
            let curvature = (DAMPING + (SMOOTHING / loss).powi(2)) / loss;
            Term { loss, slope: error / loss, curvature }
        }
    }
}

/// A line for each step of the sample: the step, and then each model's mean weight there.
pub(super) fn weights_by_step(blend: &Blend, sample: &Sample) -> Result<Array2<f64>> {
    let models = sample.describer.models;
    let step = |row: usize| sample.case(row).step;
    let mut order = (0..sample.weights.len()).try_vec()?;
    order.sort_unstable_by_key(|&row| (step(row) as u64, row));
    let groups = || order.chunk_by(|&a, &b| step(a) == step(b));
    let mut table = zero_matrix(groups().count(), 1 + models)?;
    let (mut weights, mut terms) = (vec![0.0; models], Vec::new());
    for (mut line, rows) in table.outer_iter_mut().zip(groups()) {
        line[0] = step(rows[0]);
        for &row in rows {
            blend.predict(sample.case(row), &mut weights, &mut terms);
            line.iter_mut()
                .skip(1)
                .zip(&weights)
                .for_each(|(sum, own)| *sum += own / rows.len() as f64);
        }
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_slopes_match_finite_differences() {
        let case = Case {
            centre: 3.0,
            scale: 2.0,
            step: 1.0,
            growth: 1.0,
            deviations: &[-1.0, f64::NAN, 0.0, 4.0],
            distances: &[0.6, 0.0, 0.0, 2.4],
            records: &[0.3, 0.0, -0.2, 0.5],
            context: &[1.0, -0.4, 2.0],
        };
        let gate: Vec<f64> = (0..14).map(|at| f64::from(at).sin() / 2.0).collect();
        let mut jacobian = [0.0; 14];
        let mixed = gate_slopes(&gate, case, &mut jacobian);
        for (at, slope) in jacobian.iter().enumerate() {
            let mut moved = gate.clone();
            moved[at] += 1e-6;
            let change = (gate_weights(&moved, case, &mut [0.0; 4]) - mixed) / case.scale;
            assert!((change / 1e-6 - slope).abs() < 1e-5, "{at}");
        }
    }
}
