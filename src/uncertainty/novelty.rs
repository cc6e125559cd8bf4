//! How far a query lies from the training rows: `sqrt(within / usual + outside)`.
//!
//! `within` and `outside` are the parts of its squared [distance](super::distance) from them, and
//! `usual` is their own median `within`.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use super::distance::{Landmarks, Scratch, inlier_weights};
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::zeros;

/// Added to both sides of `within / usual`, since repeated rows are at distance 0.
const SMOOTHING: f64 = 0.05;

/// Where the training rows lie.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Novelty {
    landmarks: Landmarks,
}

impl Novelty {
    pub(crate) fn fit(sample: Sample, control: &Control) -> Result<Self> {
        Ok(Self { landmarks: Landmarks::fit(sample, &inlier_weights(sample)?, control)?.0 })
    }

    /// About 1 for a usual query. `table` is [`compared`](super::compared), with NaN where a value
    /// is missing.
    pub(crate) fn of(&self, table: ArrayView2<f64>, control: &Control) -> Result<Vec<f64>> {
        let mut out = zeros(table.nrows())?;
        control.fill(table.nrows(), &mut out, |block, out| {
            let mut scratch = Scratch::default();
            for (row, out) in block.zip(out) {
                let values = table.row(row);
                let found =
                    self.landmarks.distance(control.level, values, |_| false, &mut scratch)?;
                let within = (found.within + SMOOTHING) / (self.landmarks.median + SMOOTHING);
                // Leaving a column out shortens every distance, but makes no query more usual.
                let within =
                    if values.iter().any(|x| x.is_nan()) { within.max(1.0) } else { within };
                *out = (within + found.outside).sqrt();
            }
            Ok(())
        })?;
        Ok(out)
    }

    pub(crate) fn check(&self, inputs: usize, columns: usize) -> Result<()> {
        self.landmarks.check(inputs, columns)
    }
}
