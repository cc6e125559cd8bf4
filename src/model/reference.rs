//! The reference rows: the only training rows that an answer reads, an explanation's neighbours aside.
//!
//! They calibrate the queries that have gaps, unseen levels, or inputs that contradict each other.

use std::sync::Arc;

use ndarray::Array2;

use super::Model;
use super::calibration::held_out;
use super::output::Output;
use super::training::{OutOfFold, Trained, Training, TrainingRows};
use crate::data::features::select_rows;
use crate::data::folds::shuffle;
use crate::data::sample::{HeldOut, Sample};
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{TryVec, copied, copied_matrix};
use crate::{Bounds, Control, Names};

/// Enough for a gap in 1.5% of the rows to be calibrated on rows that really have it.
const MAX_ROWS: usize = 4000;

impl Model {
    /// The same model without what only an explanation's neighbours, the held-out errors and later
    /// learning need. Every other answer stays as it is.
    ///
    /// This saves room, and does not make a file anonymous: `docs/storage.md` lists what remains. A
    /// model in time order, or one that has learned since its last fit, needs its rows and is refused.
    pub fn without_rows(&self, control: &Control) -> Result<Self> {
        let mut model = self.clone();
        for output in &mut model.outputs {
            output.omit_rows(control)?;
        }
        model.names = Arc::new(Names { rows: Vec::new(), ..Names::clone(&self.names) });
        Ok(model)
    }
}

impl Output {
    fn omit_rows(&mut self, control: &Control) -> Result<()> {
        if self.online.is_some() || !self.recent.is_empty() {
            let method = "a model in time order, or one that has learned since its last fit,";
            return Err(Error::WrongMethod { method, request: "form without its rows" });
        }
        self.calibrate(control)?;
        let reference = self.trained().reference(control)?;
        let OutOfFold { scored, predicted } = reference.out_of_fold(control)?;
        let all = (0..reference.sample().len()).try_vec()?;
        let mut kept = training_of(reference.sample(), &all, &scored.rows, predicted)?;
        kept.omitted = Some(self.len() - all.len());
        self.training = Arc::new(kept);
        Ok(())
    }
}

impl Trained<'_> {
    /// The predictor with its reference rows: all of a small table, and else a random sample of the
    /// held-out ones.
    pub(super) fn reference(self, control: &Control) -> Result<Self> {
        if self.training.data.len() <= MAX_ROWS {
            return Ok(self);
        }
        let draw = || {
            let (rows, predicted) = held_out(self, control)?;
            let mut drawn = (0..predicted.nrows()).try_vec()?;
            shuffle(&mut drawn, self.sample().seed);
            drawn.truncate(MAX_ROWS);
            let (all, predicted) =
                ((0..drawn.len()).try_vec()?, select_rows(predicted.view(), &drawn)?);
            training_of(rows.view(), &drawn, &all, &predicted).map(Box::new)
        };
        match self.training.reference.get_or(draw) {
            Err(Error::NoValidationRows(_)) => Ok(self),
            training => Ok(Self { training: training?, ..self }),
        }
    }
}

/// Some `rows` of the `sample`, without folds. Those at the places `scored` have these predictions.
fn training_of(
    sample: Sample,
    rows: &[usize],
    scored: &[usize],
    predicted: &Array2<f64>,
) -> Result<Training> {
    let weights = rows.iter().map(|&row| sample.weights[row]).try_vec()?;
    let groups = sample.groups.map(|groups| rows.iter().map(|&row| groups[row]).try_vec());
    let held_out = HeldOut { rows: copied(scored)?, predicted: copied_matrix(predicted.view())? };
    let out_of_fold = OutOfFold::new(held_out, &weights, Bounds::default())?;
    let (table, targets) = (sample.rows.select(rows)?, sample.targets.select(rows)?);
    let data = TrainingRows { rows: table, targets, weights, groups: groups.transpose()? };
    Ok(Training::new(data, Arc::default(), Some(out_of_fold)))
}
