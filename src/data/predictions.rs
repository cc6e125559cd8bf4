//! The base models' answers, as finite numbers: labels and probabilities are expanded to one column
//! a class, gaps are imputed, and a model that is worse than a constant is scaled down.

use ndarray::{Array2, ArrayView1, ArrayView2, s};
use serde::{Deserialize, Serialize};

use super::outliers::Fences;
use super::scaling::Scaling;
use super::targets::Targets;
use crate::runtime::error::{Error, Result, require, require_all, require_size};
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{TryVec, copied_matrix, into_matrix};
use crate::runtime::stored;

/// What each column of predictions holds. NaN always means that the model had no answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Coding {
    /// Values, or one probability for each class. The columns of one model stand together.
    #[default]
    Numbers,
    /// One model's probability of the second of two classes.
    BinaryProbability,
    /// One model's label, numbered from 0 with the classes first.
    Labels {
        /// How many labels there are.
        count: usize,
    },
}

impl Coding {
    /// The columns that one becomes. Without `indicators`, a label stays its number.
    pub(crate) fn spread(self, indicators: bool) -> usize {
        match self {
            Self::BinaryProbability => 2,
            Self::Labels { count } if indicators => count,
            _ => 1,
        }
    }

    pub(crate) fn expand(self, indicators: bool, given: ArrayView2<f64>) -> Result<Array2<f64>> {
        match self {
            Self::Numbers => return copied_matrix(given),
            Self::BinaryProbability => require_probabilities(given)?,
            Self::Labels { count } => {
                let is_label =
                    |x: f64| x.is_nan() || (x >= 0.0 && x < count as f64 && x.fract() == 0.0);
                require_all(given, "predictions", "the numbers of labels", is_label)?;
            }
        }
        let spread = self.spread(indicators);
        let width = given.ncols().saturating_mul(spread);
        let mut out = limits::matrix("the predictions", given.nrows(), width)?;
        for (out, &x) in out.chunks_mut(spread.max(1)).zip(&given) {
            match self {
                Self::BinaryProbability => out.copy_from_slice(&[1.0 - x, x]),
                // No answer is a label of its own.
                _ if !indicators => out[0] = if x.is_nan() { -1.0 } else { x },
                _ if x.is_nan() => out.fill(x),
                _ => out[x as usize] = 1.0,
            }
        }
        Ok(into_matrix(out, given.nrows(), width))
    }
}

pub(crate) fn require_probabilities(given: ArrayView2<f64>) -> Result<()> {
    /// float32 probabilities may stray this far outside.
    const ROUNDING: f64 = 1e-6;
    let is_probability = |x: f64| x.is_nan() || (-ROUNDING..=1.0 + ROUNDING).contains(&x);
    require_all(given, "predictions", "probabilities from 0 to 1, as in fit", is_probability)
}

/// Whether each row holds, model after model, one probability for each of so many classes.
pub(crate) fn are_probabilities(given: ArrayView2<f64>, classes: usize) -> bool {
    /// Probabilities that were saved with two decimals still add up within this.
    const ROUNDING: f64 = 0.03;
    let adds_up =
        |shares: ArrayView2<f64>| shares.sum().is_nan() || (shares.sum() - 1.0).abs() <= ROUNDING;
    given.ncols().is_multiple_of(classes)
        && require_probabilities(given).is_ok()
        && given.exact_chunks((1, classes)).into_iter().all(adds_up)
}

/// The joint moments of one column of predictions and the truth, on the rows where it has an answer.
#[derive(Default)]
struct Moments {
    mean: f64,
    deviation: f64,
    truth_mean: f64,
    truth_deviation: f64,
    correlation: f64,
    rows: f64,
}

impl Moments {
    /// On all rows, or on the bulk of both sides if the correlation is stronger there. So one far
    /// value neither hides a correlation, nor is lost where the model predicted it.
    fn robust(column: ArrayView1<f64>, truth: impl Fn(usize) -> f64, weights: &[f64]) -> Self {
        let counted = |row: usize, value: f64| if weights[row] > 0.0 { value } else { f64::NAN };
        let x_fences = Fences::of_scale((0..column.len()).map(|row| counted(row, column[row])));
        let y_fences = Fences::of_scale((0..column.len()).map(|row| counted(row, truth(row))));
        let in_bulk = |row: usize| x_fences.contain(column[row]) && y_fences.contain(truth(row));
        let all = Self::of(column, &truth, |row| weights[row]);
        if (0..column.len()).all(in_bulk) {
            return all;
        }
        let bulk = Self::of(column, &truth, |row| weights[row] * f64::from(in_bulk(row)));
        if bulk.correlation.abs() > all.correlation.abs() { bulk } else { all }
    }

    /// The size of the truth's slope on the predictions.
    fn slope(&self) -> f64 {
        self.correlation.abs() * self.truth_deviation / self.deviation
    }

    /// A `weight` is at most 1.
    fn of(
        column: ArrayView1<f64>,
        truth: impl Fn(usize) -> f64,
        weight: impl Fn(usize) -> f64,
    ) -> Self {
        let pairs = || {
            let known =
                column.iter().enumerate().filter(|(row, x)| !x.is_nan() && weight(*row) > 0.0);
            known.map(|(row, x)| (x.clamp(-MAX_VALUE, MAX_VALUE), truth(row), weight(row)))
        };
        let add = |sums: [f64; 3], terms: [f64; 3], weight: f64| {
            [0, 1, 2].map(|k| sums[k] + weight * terms[k])
        };
        let [total, sum, truth_sum] =
            pairs().fold([0.0; 3], |sums, (x, y, weight)| add(sums, [1.0, x, y], weight));
        if total == 0.0 {
            return Self::default();
        }
        let (mean, truth_mean) = (sum / total, truth_sum / total);
        let [xx, yy, xy] = pairs().fold([0.0; 3], |sums, (x, y, weight)| {
            let (x, y) = (x - mean, y - truth_mean);
            add(sums, [x * x, y * y, x * y], weight / total)
        });
        let rows = pairs().count() as f64;
        let (deviation, truth_deviation) = (xx.sqrt(), yy.sqrt());
        let correlation = xy / deviation / truth_deviation;
        let correlation = if correlation.is_finite() { correlation.clamp(-1.0, 1.0) } else { 0.0 };
        Self { mean, deviation, truth_mean, truth_deviation, correlation, rows }
    }
}

/// Widens the spread of each model that predicts worse than a constant would, so that its noise
/// does not drown the others in a distance. That is the case when y's slope on it is below 1/2.
pub(crate) fn turn_down_poor_models(
    scaling: &mut Scaling,
    predictions: ArrayView2<f64>,
    targets: &[f64],
    weights: &[f64],
) {
    /// A correlation of two standard errors counts half.
    const HALF_EVIDENCE: f64 = 4.0;
    for (spread, column) in scaling.spread.iter_mut().zip(predictions.columns()) {
        let moments = Moments::robust(column, |row| targets[row], weights);
        let slope = moments.slope();
        // A constant model has no noise, only rounding.
        if slope < 0.5
            && moments.deviation > 1e-9 * moments.truth_deviation.max(1e-3 * moments.mean.abs())
        {
            let evidence = moments.rows * moments.correlation.powi(2);
            *spread = (*spread
                / (slope * (1.0 + 2.0 * slope) * evidence / (evidence + HALF_EVIDENCE)))
                .min(f64::MAX);
        }
    }
}

/// Imputes a missing prediction from the other models', by a one-factor model.
///
/// Each model is `center + loading * t` plus noise, for one latent `t` in each row. The known
/// predictions give the posterior mean of `t` (Thomson's factor score), in which a noisy model
/// counts for little.
/// Among classes this is the mean of the other models' probabilities.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Gaps {
    #[serde(with = "stored::list")]
    columns: Vec<Factor>,
    /// Columns this far apart predict the same thing.
    stride: usize,
    /// The precision of the prior of `t`.
    prior: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Factor {
    center: f64,
    loading: f64,
    /// The loading over the noise's variance.
    weight: f64,
}

impl Gaps {
    /// `weights` are at most 1.
    pub(crate) fn fit(
        predictions: ArrayView2<f64>,
        targets: &Targets,
        weights: &[f64],
    ) -> Result<Self> {
        /// Holds `t` near 0 when only useless models answer, and barely shrinks good ones.
        const PRIOR: f64 = 0.1;
        /// Keeps a model without noise from an infinite weight.
        const LEAST_NOISE: f64 = 1e-6;
        let (width, outputs) = (predictions.ncols(), targets.outputs());
        let stride = if width.is_multiple_of(outputs) { outputs } else { width };
        let factor = |(index, column)| {
            let moments =
                Moments::robust(column, |row| targets.truth(row, index % outputs), weights);
            let loading = moments.correlation * moments.deviation;
            let weight = moments.correlation
                / moments.deviation
                / (1.0 - moments.correlation.powi(2)).max(LEAST_NOISE);
            let weight = if weight.abs() < MAX_VALUE * 1e20 { weight } else { 0.0 };
            match targets.are_classes() && stride == outputs {
                true => Factor { center: moments.truth_mean, loading: 1.0, weight: 1.0 },
                false => Factor { center: moments.mean, loading, weight },
            }
        };
        let columns = predictions.columns().into_iter().enumerate().map(factor).try_vec()?;
        Ok(Self { columns, stride, prior: if targets.are_classes() { 1e-12 } else { PRIOR } })
    }

    /// Forgets the columns that are not `kept`.
    pub(crate) fn keep(&mut self, kept: impl Fn(usize) -> bool) {
        let mut columns = 0..;
        self.columns.retain(|_| columns.next().is_some_and(&kept));
    }

    /// Replaces NaN, and clips what is too large to square.
    pub(crate) fn fill(&self, predictions: &mut Array2<f64>) -> Result<()> {
        require_size("columns of predictions", self.columns.len(), predictions.ncols())?;
        if predictions.fold(true, |all, x| all & (x.abs() <= MAX_VALUE)) {
            return Ok(());
        }
        if let Some(((row, column), _)) = predictions.indexed_iter().find(|(_, x)| x.is_infinite())
        {
            return Err(Error::InfinitePrediction { row, column });
        }
        predictions.mapv_inplace(|x| x.clamp(-MAX_VALUE, MAX_VALUE));
        for mut row in predictions.outer_iter_mut() {
            for first in 0..self.stride {
                let mut alike = row.slice_mut(s![first..;self.stride]);
                let factors = self.columns[first..].iter().step_by(self.stride);
                let (mut sum, mut precision) = (0.0, self.prior);
                for (x, factor) in alike.iter().zip(factors.clone()).filter(|(x, _)| !x.is_nan()) {
                    sum += factor.weight * (x - factor.center);
                    precision += factor.weight * factor.loading;
                }
                for (x, factor) in alike.iter_mut().zip(factors).filter(|(x, _)| x.is_nan()) {
                    let guess = factor.center + factor.loading * (sum / precision);
                    *x = if guess.abs() <= MAX_VALUE { guess } else { factor.center };
                }
            }
        }
        Ok(())
    }

    pub(crate) fn check(&self, columns: usize) -> Result<()> {
        require_size("columns of predictions", columns, self.columns.len())?;
        let stride = self.stride;
        require(
            (1..=columns).contains(&stride),
            "the stride",
            "within the columns",
            stride as f64,
        )?;
        self.columns
            .iter()
            .try_for_each(|at| limits::require_moderate(&[at.center / 2.0], "a center"))
    }
}
