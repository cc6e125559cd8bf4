//! Normalisation: putting both spaces on a scale where alpha and beta mean the same for any data.

use ndarray::{Array2, ArrayView2, Axis, Zip};
use serde::{Deserialize, Serialize};

use crate::data::blend::blend_weights;
use crate::data::outliers::Fences;
use crate::data::targets::Targets;
use crate::data::weights::relative_weights;
use crate::runtime::error::{
    Result, require, require_all, require_finite, require_positive, require_size, require_some,
};
use crate::runtime::limits::MAX_PARAMETER;
use crate::runtime::memory::{TryVec, filled, zero_matrix, zeros};
use crate::runtime::stored;

/// Values further than this many spreads from the centre count as lying there, so that the
/// distances from a very far query still differ in floating point.
pub(crate) const FARTHEST: f64 = 1e10;
/// The share of the input constant that [`Normalizer::Standard`] applies. With the next, it puts
/// the optimum of most real tables inside the default grid.
const INPUT_SHARE: f64 = 0.2;
/// The share of the prediction constant that [`Normalizer::Standard`] applies.
const PREDICTION_SHARE: f64 = 0.06;

/// The part of a classifier's stretch that does not depend on its skill.
const EVEN_SHARE: f64 = 0.25;

/// How columns are centred and scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Normalizer {
    /// Each input column by its mean and standard deviation, and the predictions by those of the
    /// targets. Units and offsets do not matter, and constant columns are ignored. A value beyond
    /// the 2% or 98% quantile by over five times the distance between them has no part in either.
    #[default]
    Standard,
    /// As `Standard`, by the minimum and the range.
    MinMax,
    /// The published formula: each space divided by its largest magnitude, without centring.
    MaxAbs,
    /// The columns are already centred and scaled; only the constants apply.
    Identity,
}

/// The map `(x - center) / spread * factor`, column by column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    /// What is subtracted from each column.
    #[serde(with = "stored::floats")]
    pub center: Vec<f64>,
    /// What each column is divided by. A column whose spread is 0 becomes 0.
    #[serde(with = "stored::floats")]
    pub spread: Vec<f64>,
    /// What all columns are then multiplied by.
    pub factor: f64,
}

impl Normalizer {
    /// The centre and spread of each column, with a factor of 1.
    ///
    /// ```
    /// use mixcobra::{Normalizer, ndarray::array};
    ///
    /// let rows = array![[10.0], [30.0]];
    /// let scaling = Normalizer::Standard.fit(rows.view(), None)?;
    /// assert_eq!(scaling.apply(rows.view())?, array![[-1.0], [1.0]]);
    /// # Ok::<(), mixcobra::Error>(())
    /// ```
    pub fn fit(self, rows: ArrayView2<f64>, weights: Option<&[f64]>) -> Result<Scaling> {
        require_some("the table to normalise", rows.len())?;
        require_finite(rows, "the table to normalise")?;
        let weights = relative_weights(weights, rows.nrows())?;
        let width = rows.ncols();
        let counted = || rows.outer_iter().zip(&weights).filter(|(_, weight)| **weight > 0.0);
        let positive = (0..weights.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
        let fences = rows.columns().into_iter().map(|column| match self {
            Self::Standard | Self::MinMax => {
                Fences::of_scale(positive.iter().map(|&row| column[row]))
            }
            Self::MaxAbs | Self::Identity => Fences::OPEN,
        });
        let fences = fences.try_vec()?;
        let mut ranges = filled((f64::INFINITY, f64::NEG_INFINITY), width)?;
        for (row, _) in counted() {
            Zip::from(&mut ranges).and(row).and(&fences).for_each(|range, &x, fences| {
                if fences.contain(x) {
                    *range = (range.0.min(x), range.1.max(x));
                }
            });
        }
        let sizes = ranges.iter().map(|&(low, high)| high.max(-low)).try_vec()?;
        // A range of a few units in the last place is rounding noise on a constant.
        let spans = ranges
            .iter()
            .zip(&sizes)
            .map(|(&(low, high), size)| {
                (high - low).min(f64::MAX) * f64::from(high - low > 4.0 * f64::EPSILON * size)
            })
            .try_vec()?;
        let lows = ranges.iter().map(|range| range.0).try_vec()?;
        let (center, spread) = match self {
            Self::Identity => (zeros(width)?, filled(1.0, width)?),
            Self::MaxAbs => {
                (zeros(width)?, filled(sizes.iter().copied().fold(0.0, f64::max), width)?)
            }
            Self::MinMax => (lows, spans),
            Self::Standard => {
                // Moments of the min-max scaled column neither overflow nor lose a large offset.
                let mean_of = |term: &dyn Fn(f64, usize) -> f64| {
                    let mut sums = filled((0.0, 0.0), width)?;
                    for (row, weight) in counted() {
                        for (column, &x) in row.iter().enumerate() {
                            if fences[column].contain(x) {
                                let z = standardised(x, lows[column], spans[column]);
                                sums[column].0 += weight * term(z, column);
                                sums[column].1 += weight;
                            }
                        }
                    }
                    sums.into_iter().map(|(sum, total)| sum / total).try_vec()
                };
                let means = mean_of(&|z, _| z)?;
                let variances = mean_of(&|z, column| (z - means[column]).powi(2))?;
                let centers =
                    (0..width).map(|column| lows[column] + means[column].min(1.0) * spans[column]);
                let spreads = variances
                    .iter()
                    .zip(&spans)
                    .map(|(variance, span)| variance.sqrt().min(1.0) * span);
                (centers.try_vec()?, spreads.try_vec()?)
            }
        };
        Ok(Scaling { center, spread, factor: 1.0 })
    }

    /// The scaling of the input space. Its factor is `constant / models` for `MaxAbs`, and
    /// otherwise `0.2 constant / sqrt(columns that vary)`.
    pub fn for_inputs(
        self,
        inputs: ArrayView2<f64>,
        weights: Option<&[f64]>,
        constant: f64,
        models: usize,
    ) -> Result<Scaling> {
        let scaling = self.fit(inputs, weights)?;
        let varying = scaling.spread.iter().filter(|&&spread| spread > 0.0).count();
        Ok(Scaling { factor: self.input_factor(constant, varying, models)?, ..scaling })
    }

    pub(crate) fn input_factor(self, constant: f64, varying: usize, models: usize) -> Result<f64> {
        self.factor(constant, INPUT_SHARE, varying, models)
    }

    /// The scaling of the predictions of `models` models. Its factor is `constant / models` for
    /// `MaxAbs`, and otherwise `0.06 constant / sqrt(models)`.
    ///
    /// Values are centred and scaled like the targets, so that a model that predicts little
    /// variation counts for little. `Standard` stretches each model's class probabilities by its
    /// weight in their best non-negative blend, so that a poor model adds little noise.
    pub fn for_predictions(
        self,
        predictions: ArrayView2<f64>,
        targets: &Targets,
        weights: Option<&[f64]>,
        constant: f64,
        models: usize,
    ) -> Result<Scaling> {
        let columns = predictions.ncols();
        require_some("a row of predictions", columns)?;
        let factor = self.factor(constant, PREDICTION_SHARE, models, models)?;
        let (center, spread) = self.of_targets(targets, weights)?;
        let mut scaling =
            Scaling { center: filled(center, columns)?, spread: filled(spread, columns)?, factor };
        if let (Self::Standard, Targets::Classes { codes, count }) = (self, targets)
            && models.checked_mul(*count) == Some(columns)
        {
            let blend = blend_weights(
                predictions,
                codes,
                *count,
                &relative_weights(weights, codes.len())?,
            )?;
            for (spreads, weight) in scaling.spread.chunks_mut(*count).zip(blend) {
                spreads.fill(1.0 / (EVEN_SHARE + (1.0 - EVEN_SHARE) * weight * models as f64));
            }
        }
        Ok(scaling)
    }

    /// The centre and spread of the targets; 0 and 1 for classes.
    pub(crate) fn of_targets(
        self,
        targets: &Targets,
        weights: Option<&[f64]>,
    ) -> Result<(f64, f64)> {
        targets.check()?;
        let Some(values) = targets.values() else { return Ok((0.0, 1.0)) };
        let scaling = self.fit(ndarray::aview1(values).insert_axis(Axis(1)), weights)?;
        Ok((scaling.center[0], scaling.spread[0]))
    }

    fn factor(self, constant: f64, share: f64, columns: usize, models: usize) -> Result<f64> {
        require_positive("norm_constant", constant)?;
        require(constant <= MAX_PARAMETER, "norm_constant", "at most 1e30", constant)?;
        Ok(match self {
            Self::MaxAbs => constant / models.max(1) as f64,
            _ => share * constant / (columns.max(1) as f64).sqrt(),
        })
    }
}

impl Scaling {
    /// The normalised copy of `rows`.
    pub fn apply(&self, rows: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.check(rows.ncols())?;
        require_finite(rows, "the table to normalise")?;
        let mut scaled = zero_matrix(rows.nrows(), rows.ncols())?;
        Zip::from(&mut scaled)
            .and(rows)
            .and_broadcast(&self.center)
            .and_broadcast(&self.spread)
            .for_each(|out, &x, &center, &spread| {
                *out = standardised(x, center, spread) * self.factor
            });
        Ok(scaled)
    }

    /// What a raw difference in the first column is multiplied by.
    pub(crate) fn multiplier(&self) -> f64 {
        self.spread
            .first()
            .filter(|&&spread| spread > 0.0)
            .map_or(0.0, |spread| self.factor / spread)
    }

    pub(crate) fn check(&self, columns: usize) -> Result<()> {
        require_size("columns", self.center.len(), columns)?;
        require_size("spreads", self.center.len(), self.spread.len())?;
        require_finite(&self.center, "center")?;
        require_all(&self.spread, "spread", "finite and 0 or more", |spread| {
            (0.0..=f64::MAX).contains(&spread)
        })?;
        crate::runtime::limits::require_parameters("factor", &[self.factor])
    }
}

/// A spread of 0 marks a constant.
pub(crate) fn standardised(x: f64, center: f64, spread: f64) -> f64 {
    if spread > 0.0 { ((x - center) / spread).clamp(-FARTHEST, FARTHEST) } else { 0.0 }
}
