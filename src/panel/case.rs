//! One row, as the blend and the intervals see it.

use ndarray::{ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use super::history::{History, drop_diverged, mean, median};
use super::table::LongTable;
use crate::runtime::error::{Result, require_finite, require_size};
use crate::runtime::limits::require_within;
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::runtime::stored;
use crate::{Column, Encoder};

/// Added to a ratio before its logarithm, so that a zero has a finite effect.
pub(super) const FLOOR: f64 = 0.05;
/// Standardised inputs are clipped here.
const FARTHEST_INPUT: f64 = 10.0;
/// Models times contexts. A fit solves a system of this size.
const MOST_COEFFICIENTS: usize = 2048;
/// The numbers of a line that come before those of the models.
const LEAD: usize = 4;

/// Turns a row into a line of numbers that do not depend on any coefficient.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Describer {
    pub(super) models: usize,
    /// The farthest step of the backtests.
    pub(super) horizon: usize,
    encoder: Option<Encoder>,
    /// The median of each encoded input, so that "no promotion" is 0.
    #[serde(with = "stored::floats")]
    centers: Vec<f64>,
    /// The inverse of its root mean square about that, or 0.
    #[serde(with = "stored::floats")]
    factors: Vec<f64>,
}

/// A line that [`Describer::write`] wrote.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    /// The models' median. It is NaN if all of them failed.
    pub(super) centre: f64,
    /// The series' scale, or 0 if it has none.
    pub(super) scale: f64,
    pub(super) step: f64,
    /// The root of the step over the farthest one, as the errors of a random walk grow.
    pub(super) growth: f64,
    /// Each forecast less the centre, or NaN.
    pub(super) deviations: &'a [f64],
    /// Their sizes over their mean size.
    pub(super) distances: &'a [f64],
    /// The log of each model's past error over the past scale, shrunk by n / (n + 1) for n windows.
    pub(super) records: &'a [f64],
    /// 1, the step from -1 to 1, and the standardised inputs.
    pub(super) context: &'a [f64],
}

impl Describer {
    /// Learns the inputs' encoding from the `sample` rows of `inputs`.
    pub(super) fn fit(
        models: usize,
        horizon: usize,
        columns: &[Column],
        inputs: ArrayView2<f64>,
        sample: &[usize],
    ) -> Result<Self> {
        let mut own = Self { models, horizon, encoder: None, centers: vec![], factors: vec![] };
        if !columns.is_empty() && !sample.is_empty() {
            let mut chosen = zero_matrix(sample.len(), columns.len())?;
            chosen
                .outer_iter_mut()
                .zip(sample)
                .for_each(|(mut to, &row)| to.assign(&inputs.row(row)));
            let encoder = Encoder::fit(Some(columns), chosen.view(), None)?;
            for column in encoder.encode(chosen.view())?.columns() {
                let values = column.iter().copied().try_vec()?;
                let center = median(&values, &mut values.iter().copied().try_vec()?);
                let spread = mean(values.iter().map(|value| (value - center).powi(2))).sqrt();
                own.centers.push(center);
                own.factors.push(if spread.is_normal() { 1.0 / spread } else { 0.0 });
            }
            own.encoder = Some(encoder);
        }
        own.check(models, columns.len()).map(|()| own)
    }

    pub(super) fn contexts(&self) -> usize {
        2 + self.centers.len()
    }

    pub(super) fn width(&self) -> usize {
        LEAD + 3 * self.models + self.contexts()
    }

    /// Describes a `row` at a `step`. Its series has the `whole` history, and the models' records
    /// come from the `past` one.
    pub(super) fn write(
        &self,
        (table, row, step): (&LongTable, usize, usize),
        (whole, past): (History, History),
        scratch: &mut Vec<f64>,
        line: &mut [f64],
    ) {
        let (lead, rest) = line.split_at_mut(LEAD);
        let (deviations, rest) = rest.split_at_mut(self.models);
        let (distances, rest) = rest.split_at_mut(self.models);
        let (records, context) = rest.split_at_mut(self.models);
        for (model, deviation) in deviations.iter_mut().enumerate() {
            *deviation = table.forecasts[[row, model]];
        }
        drop_diverged(deviations, whole.level(), scratch);
        let centre = median(deviations, scratch);
        deviations.iter_mut().for_each(|deviation| *deviation -= centre);
        let spread = mean(deviations.iter().map(|deviation| deviation.abs()));
        let trust = past.windows() / (past.windows() + 1.0);
        let if_finite = |value: f64| if value.is_finite() { value } else { 0.0 };
        for model in 0..self.models {
            distances[model] = if_finite(deviations[model].abs() / spread);
            records[model] = if_finite(trust * (past.error(model) / past.scale() + FLOOR).ln());
        }

        let (step, horizon) = (step as f64, self.horizon as f64);
        let within = step.min(horizon);
        lead.copy_from_slice(&[centre, whole.scale(), step, (step / horizon).sqrt()]);
        context.fill(0.0);
        context[0] = 1.0;
        context[1] = (2.0 * within - horizon - 1.0) / (horizon - 1.0).max(1.0);
        if let (Some(encoder), Some(inputs)) = (&self.encoder, table.inputs) {
            let input: ArrayView1<f64> = inputs.row(row);
            encoder.encode_into(input.insert_axis(Axis(0)), &mut context[2..]);
            for ((value, center), factor) in
                context[2..].iter_mut().zip(&self.centers).zip(&self.factors)
            {
                *value = ((*value - center) * factor).clamp(-FARTHEST_INPUT, FARTHEST_INPUT);
            }
        }
    }

    pub(super) fn read<'a>(&self, line: &'a [f64]) -> Case<'a> {
        let (deviations, rest) = line[LEAD..].split_at(self.models);
        let (distances, rest) = rest.split_at(self.models);
        let (records, context) = rest.split_at(self.models);
        let (centre, scale, step, growth) = (line[0], line[1], line[2], line[3]);
        Case { centre, scale, step, growth, deviations, distances, records, context }
    }

    pub(super) fn check(&self, models: usize, inputs: usize) -> Result<()> {
        require_size("models", models, self.models)?;
        require_size("steps in the horizon", self.horizon.max(1), self.horizon)?;
        if let Some(encoder) = &self.encoder {
            encoder.check()?;
            require_size("encoded columns", inputs, encoder.columns().len())?;
        }
        let encoded = self.encoder.as_ref().map_or(0, Encoder::width);
        require_size("centers of the inputs", encoded, self.centers.len())?;
        require_size("factors of the inputs", encoded, self.factors.len())?;
        require_finite(self.centers.iter().chain(&self.factors), "the inputs' scaling")?;
        let sides = [models, self.contexts()];
        require_within(
            "the weights of each model for each encoded input",
            sides,
            MOST_COEFFICIENTS,
        )?;
        Ok(())
    }
}
