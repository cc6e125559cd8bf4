//! Rows with all that belongs to them, as the combiners and the intervals learn from them.

use ndarray::Array2;

use super::features::{Features, Table};
use super::targets::Targets;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied};

/// One output's training rows. Every number is finite.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    /// The inputs are encoded: a number has unit variance, and the columns of a category weigh as
    /// one such number together. The predictions are in the target's units, or are one
    /// probability for each class, model after model.
    pub(crate) rows: Features<'a>,
    /// For each input, the column of the caller's table that it comes from.
    pub(crate) sources: &'a [usize],
    pub(crate) targets: &'a Targets,
    /// In any scale. A row of zero weight is ignored.
    pub(crate) weights: &'a [f64],
    /// A row must not help to predict a scored row of its own group.
    pub(crate) groups: Option<&'a [usize]>,
    pub(crate) seed: u32,
}

/// A [`Sample`] that owns its rows.
pub(crate) struct Subsample {
    rows: Table,
    sources: Vec<usize>,
    targets: Targets,
    weights: Vec<f64>,
    groups: Option<Vec<usize>>,
    seed: u32,
}

/// Predictions for some rows of a [`Sample`], each made without that row's target.
pub(crate) struct HeldOut {
    pub(crate) rows: Vec<usize>,
    /// `rows` by outputs: one value, or one probability for each class.
    pub(crate) predicted: Array2<f64>,
}

impl Sample<'_> {
    pub(crate) fn len(&self) -> usize {
        self.targets.len()
    }

    pub(crate) fn with_weights<'a>(&'a self, weights: &'a [f64]) -> Sample<'a> {
        let inputs = self.rows.inputs.as_ref().map(|inputs| inputs.view());
        let rows = Features { inputs, predictions: self.rows.predictions.view() };
        let Self { sources, targets, groups, seed, .. } = *self;
        Sample { rows, sources, targets, weights, groups, seed }
    }

    pub(crate) fn select(&self, rows: &[usize]) -> Result<Subsample> {
        Ok(Subsample {
            rows: self.rows.select(rows)?,
            sources: copied(self.sources)?,
            targets: self.targets.select(rows)?,
            weights: rows.iter().map(|&row| self.weights[row]).try_vec()?,
            groups: self
                .groups
                .map(|groups| rows.iter().map(|&row| groups[row]).try_vec())
                .transpose()?,
            seed: self.seed,
        })
    }
}

impl Subsample {
    pub(crate) fn view(&self) -> Sample<'_> {
        Sample {
            rows: self.rows.view(),
            sources: &self.sources,
            targets: &self.targets,
            weights: &self.weights,
            groups: self.groups.as_deref(),
            seed: self.seed,
        }
    }
}
