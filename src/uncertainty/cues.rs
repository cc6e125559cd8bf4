//! What may tell the centre and the size of a row's residual.
//!
//! The cues are the base models' consensus, their disagreement, the distance from other rows, each
//! good model's departure from the consensus, and the inputs.
//!
//! The combiner's own prediction is no cue. Held out, it is a mean of the *other* rows, so among
//! equal rows it falls exactly as the row's target rises, and would give the residual away.

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

use super::novelty::{self, FARTHEST, Novelty, Origins, compared, require_sizes};
use super::ranking::{Ranking, require_levels, rising};
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::runtime::memory::{Grow, TryVec};
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// The most models that give cues. More would crowd out the inputs.
const MODELS: usize = 8;
/// A model's say falls with this power of its error, so that even the square of a wild model's
/// departure comes to nothing.
const STERNNESS: i32 = 4;
/// The consensus, the disagreement and the distance.
const SUMMARIES: usize = 3;
/// The share of the errors that are cut down to the next, so that a wrong target sets no scale.
const CUT: f64 = 0.01;

/// Makes the cues of a row.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cues {
    inputs: usize,
    columns: usize,
    /// The mean size of a residual.
    pub(super) unit: f64,
    #[serde(with = "stored::list")]
    models: Vec<Voice>,
    novelty: Novelty,
    /// The largest disagreement on a held-out row, in units.
    discord: f64,
}

/// A base model's part in the consensus.
#[derive(Clone, Serialize, Deserialize)]
struct Voice {
    column: usize,
    share: f64,
}

/// One row's cues, with room that the next row reuses.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) cues: Vec<f64>,
    /// The first cue.
    pub(super) consensus: f64,
    /// How far the row is beyond the held-out ones, in distance and in disagreement.
    pub(super) beyond: f64,
    scratch: novelty::Scratch,
}

impl Cues {
    /// `unit` is the mean size of a residual.
    pub(super) fn fit<'a>(
        sample: Sample<'a>,
        unit: f64,
        control: &Control,
    ) -> Result<(Self, Origins<'a>)> {
        let mut errors = Vec::new();
        for column in sample.rows.predictions.columns() {
            control.check()?;
            let misses = column.iter().enumerate().map(|(row, x)| sample.targets.value(row) - x);
            let error = Sizes::of(&misses.try_vec()?, sample.weights)?.mean;
            // Rounded, so that equally good models keep their order in any units.
            errors.try_push(f64::from((error / unit).clamp(1.0 / FARTHEST, 1e30) as f32))?;
        }
        let best = rising(&errors)?;
        let best = &best[..best.len().min(MODELS)];
        let say = |column: usize| (errors[best[0]] / errors[column]).powi(STERNNESS);
        let total: f64 = best.iter().map(|&column| say(column)).sum();
        let models =
            best.iter().map(|&column| Voice { column, share: say(column) / total }).try_vec()?;
        let (novelty, origins) = Novelty::with_origins(sample, control)?;
        let (inputs, columns) = (sample.rows.input_width(), errors.len());
        let cues = Self { inputs, columns, unit, models, novelty, discord: 0.0 };
        let rows = sample.rows.predictions.outer_iter();
        let discord =
            rows.map(|row| cues.disagreement(row, cues.consensus(row))).fold(0.0, f64::max);
        Ok((Self { discord, ..cues }, origins))
    }

    pub(super) fn len(&self) -> usize {
        SUMMARIES + self.models.len() + self.inputs
    }

    /// Reads `row`, and ignores the landmarks that are `related` to it.
    pub(super) fn read(
        &self,
        level: Level,
        rows: Features,
        row: usize,
        related: impl Fn(usize) -> bool,
        reading: &mut Reading,
    ) -> Result<()> {
        let Reading { cues, beyond, scratch, .. } = reading;
        let remoteness = self.novelty.measure(level, compared(rows).row(row), related, scratch)?;
        let predictions = rows.predictions.row(row);
        let consensus = self.consensus(predictions);
        let disagreement = self.disagreement(predictions, consensus);
        cues.clear();
        cues.make_room(self.len())?;
        cues.extend([consensus / self.unit, disagreement, remoteness.within]);
        cues.extend(self.models.iter().map(|model| self.departure(model, predictions, consensus)));
        if let Some(inputs) = rows.inputs {
            cues.extend(inputs.row(row));
        }
        let quarrel = (disagreement - self.discord).max(0.0);
        *beyond = (self.novelty.beyond(remoteness) + quarrel * quarrel).sqrt();
        reading.consensus = cues[0];
        Ok(())
    }

    fn consensus(&self, predictions: ArrayView1<f64>) -> f64 {
        self.models.iter().map(|model| model.share * predictions[model.column]).sum()
    }

    fn departure(&self, model: &Voice, predictions: ArrayView1<f64>, consensus: f64) -> f64 {
        ((predictions[model.column] - consensus) / self.unit).clamp(-FARTHEST, FARTHEST)
    }

    fn disagreement(&self, predictions: ArrayView1<f64>, consensus: f64) -> f64 {
        let square = |model| self.departure(model, predictions, consensus).powi(2);
        self.models.iter().map(|model| model.share * square(model)).sum::<f64>().sqrt()
    }

    pub(super) fn check_rows(&self, rows: Features) -> Result<()> {
        self.check_widths(rows.input_width(), rows.predictions.ncols())?;
        rows.check()
    }

    fn check_widths(&self, inputs: usize, columns: usize) -> Result<()> {
        require_size("columns of inputs", self.inputs, inputs)?;
        require_size("columns of predictions", self.columns, columns)
    }

    pub(super) fn check(&self, inputs: usize, columns: usize) -> Result<()> {
        self.check_widths(inputs, columns)?;
        self.novelty.check(inputs, columns, None)?;
        require_positive("the size of a residual", self.unit)?;
        require_sizes(&[self.unit / 4.0, self.discord], "the size of a residual")?;
        self.models.iter().try_for_each(|&Voice { column, share }| {
            require(column < columns, "a model's column", "among the predictions", column as f64)?;
            require_levels(&[share], "a model's share")
        })
    }
}

/// The sizes of some errors, safe from a few wild ones.
pub(super) struct Sizes {
    /// Larger errors count as this large.
    pub(super) cap: f64,
    pub(super) mean: f64,
}

impl Sizes {
    pub(super) fn of(errors: &[f64], weights: &[f64]) -> Result<Self> {
        let sizes = errors.iter().map(|error| error.abs()).try_vec()?;
        // The largest is cut even among few.
        let cut = CUT.max(1.25 / sizes.len() as f64).min(0.5);
        let cap = Ranking::new(&sizes, weights, None)?.estimate(1.0 - cut);
        let sum: f64 = sizes.iter().zip(weights).map(|(size, weight)| weight * size.min(cap)).sum();
        Ok(Self { cap, mean: sum / weights.iter().sum::<f64>() })
    }
}
