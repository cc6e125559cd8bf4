//! Prediction sets: the likeliest class, and every other whose probability passes a threshold.
//!
//! A row's score is minus the probability of its true class, as in the least ambiguous sets of
//! Sadinle, Lei and Wasserman (2019). The likeliest class is always in the set, so it gets the least
//! score of all. The threshold then counts the rows that this class covers, and sets are smaller
//! than if it were added afterwards.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::conformal::Scores;
use super::statistics::GroupBy;
use crate::data::sample::Sample;
use crate::formula::aggregate::argmax;
use crate::runtime::error::{Result, require_size, require_some};
use crate::runtime::memory::{TryVec, filled};
use crate::runtime::stored;

/// The score of the likeliest class: below minus any probability.
const LIKELIEST: f64 = -2.0;
/// Probabilities that differ by less than this share are tied, whatever their rounding.
const TIE: f64 = 1e-9;

/// The held-out scores of a classifier.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sets {
    overall: Scores,
    #[serde(with = "stored::list")]
    by_class: Vec<Scores>,
}

impl Sets {
    /// `probabilities` are the held-out ones of the rows of `sample`.
    pub(crate) fn fit(sample: Sample, probabilities: ArrayView2<f64>) -> Result<Self> {
        let codes = sample.targets.codes().expect("only a classifier has sets");
        let scores = (probabilities.outer_iter().zip(codes))
            .map(|(row, &class)| if class == argmax(row) { LIKELIEST } else { -row[class] })
            .try_vec()?;
        let mut by_class = filled(Scores::new(&[], &[], None)?, probabilities.ncols())?;
        for rows in GroupBy::new(codes)?.groups() {
            let of = |all: &[f64]| rows.iter().map(|&row| all[row]).try_vec();
            let groups = sample.groups.map(|all| rows.iter().map(|&row| all[row]).try_vec());
            by_class[codes[rows[0]]] =
                Scores::new(&of(&scores)?, &of(sample.weights)?, groups.transpose()?.as_deref())?;
        }
        Ok(Self { overall: Scores::new(&scores, sample.weights, sample.groups)?, by_class })
    }

    /// Whether the held-out rows are enough to rule out any class at this `coverage`.
    pub(crate) fn supports(&self, coverage: f64) -> bool {
        self.overall.upper_bound(coverage).is_finite()
    }

    /// Rows by classes. With `per_class`, the coverage holds within each class. A class is in every
    /// set where the held-out rows are too few to rule it out.
    pub(crate) fn sets(
        &self,
        probabilities: ArrayView2<f64>,
        coverage: f64,
        per_class: bool,
    ) -> Result<Array2<bool>> {
        let threshold = |of_class: &Scores| {
            let scores = if per_class { of_class } else { &self.overall };
            -scores.upper_bound(coverage) * (1.0 - TIE)
        };
        let thresholds = self.by_class.iter().map(threshold).try_vec()?;
        let mut sets = filled(false, probabilities.len())?;
        for (set, row) in sets.chunks_exact_mut(thresholds.len()).zip(probabilities.outer_iter()) {
            for ((member, probability), threshold) in set.iter_mut().zip(row).zip(&thresholds) {
                *member = probability >= threshold;
            }
            set[argmax(row)] = true;
        }
        Ok(Array2::from_shape_vec(probabilities.dim(), sets).expect("it was sized from this shape"))
    }

    pub(crate) fn check(&self, classes: Option<usize>) -> Result<()> {
        require_some("the list of classes", self.by_class.len())?;
        require_size("classes of the sets", classes.unwrap_or(0), self.by_class.len())
    }
}
