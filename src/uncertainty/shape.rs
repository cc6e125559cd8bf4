//! The location and the two scales of a row's residual, from the forest's prediction for it.
//!
//! With m and s the forest's mean and size, u the rank of the consensus from -1 to 1, and d the
//! distance beyond the data:
//!
//! ```text
//! size   = s^size_power
//! centre = mean_slope m + median size
//! scale  = hypot(size exp(skew u), WIDENING d max(size, 1))    with one skew for each side
//! ```
//!
//! The coefficients are fitted on out-of-bag predictions, so a forest that learned only noise is
//! ignored. All is in units of the mean absolute residual.

use serde::{Deserialize, Serialize};

use super::statistics::{ErrorScale, TIE, mean, quantiles};
use super::tree::Means;
use crate::runtime::error::{Result, require_finite};
use crate::runtime::memory::TryVec;

const WIDENING: f64 = 0.7;
/// Added to the forest's size, so that no region has a scale of 0.
const SIZE_FLOOR: f64 = 0.02;
/// A further power on sizes above 1. They rest on few rows, and too small a one loses more coverage
/// than too large a one gains.
const LARGE_SIZE_POWER: f64 = 1.06;
/// The bound on every coefficient. One above 1 undoes the forest's shrinkage.
const MAX_SLOPE: f64 = 1.5;
/// The quantiles of the consensus that its rank is interpolated between.
const KNOTS: usize = 8;

/// What a row's shape depends on.
#[derive(Clone, Copy)]
pub(super) struct Covariates {
    pub(super) forest: Means,
    pub(super) consensus: f64,
    pub(super) extrapolation: f64,
}

/// A two-piece distribution: `residual = centre + score * (below or above)`, by the score's sign.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) centre: f64,
    pub(super) below: f64,
    pub(super) above: f64,
}

impl Shape {
    pub(super) fn score(self, residual: f64) -> f64 {
        (residual - self.centre) / if residual < self.centre { self.below } else { self.above }
    }

    pub(super) fn mean_scale(self) -> f64 {
        self.below.midpoint(self.above)
    }

    pub(super) fn residual(self, score: f64) -> f64 {
        self.centre + score * if score < 0.0 { self.below } else { self.above }
    }
}

/// The coefficients. The default gives all rows within the data one shape.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ShapeModel {
    mean_slope: f64,
    size_power: f64,
    median: f64,
    /// Near a floor of the targets, say, the lower side is short.
    skew_below: f64,
    skew_above: f64,
    knots: [f64; KNOTS],
}

impl ShapeModel {
    /// The rows' effective number is `effective`.
    pub(super) fn fit(
        rows: &[Covariates],
        residuals: &[f64],
        weights: &[f64],
        effective: f64,
    ) -> Result<Self> {
        let each = |term: &dyn Fn(Covariates, f64) -> f64| {
            rows.iter().zip(residuals).map(|(&row, &residual)| term(row, residual)).try_vec()
        };
        let mut model = Self::default();

        // Least squares through the origin, with weights of 1 / size^2.
        let scaled = |row: Covariates| row.forest.residual / (row.forest.size + SIZE_FLOOR).powi(2);
        let covariance = mean(&each(&|row, residual| scaled(row) * residual)?, weights);
        let variance = mean(&each(&|row, _| scaled(row) * row.forest.residual)?, weights);
        model.mean_slope = (covariance / variance.max(f64::MIN_POSITIVE)).clamp(0.0, MAX_SLOPE);

        let errors = each(&|row, residual| residual - model.mean_slope * row.forest.residual)?;
        let log_sizes = each(&|row, _| (row.forest.size + SIZE_FLOOR).ln())?;
        model.size_power = log_scale_slope(&errors, &log_sizes, weights, 0.0)?.max(0.0);

        let scores = each(&|row, residual| model.shape(row).score(residual))?;
        [model.median] = quantiles(&scores, weights, [0.5])?;
        let levels = std::array::from_fn(|knot| (knot as f64 + 0.5) / KNOTS as f64);
        model.knots = quantiles(&each(&|row, _| row.consensus)?, weights, levels)?;

        let ranks = each(&|row, _| model.rank(row.consensus))?;
        let skew = |side: f64| {
            // The rows at the median itself belong to neither side, however they were rounded.
            let errors = scores.iter().map(|score| side * (score - model.median)).try_vec()?;
            let weights = errors.iter().zip(weights).map(|(&error, w)| w * f64::from(error > TIE));
            let weights = weights.try_vec()?;
            if weights.iter().all(|&weight| weight == 0.0) {
                return Ok(0.0);
            }
            let cap = ErrorScale::of(&errors, &weights)?.cap;
            let errors = errors.iter().map(|error| error.min(cap)).try_vec()?;
            // The penalty weighs as much as 100 more rows without skew.
            log_scale_slope(&errors, &ranks, &weights, 100.0 / effective)
        };
        Ok(Self { skew_below: skew(-1.0)?, skew_above: skew(1.0)?, ..model })
    }

    pub(super) fn shape(
        &self,
        Covariates { forest, consensus, extrapolation }: Covariates,
    ) -> Shape {
        let log_size = self.size_power * (forest.size + SIZE_FLOOR).ln();
        let size = log_size.max(LARGE_SIZE_POWER * log_size).exp();
        let (rank, far) = (self.rank(consensus), WIDENING * extrapolation * size.max(1.0));
        let scale = |skew: f64| ((size * (skew * rank).exp()).powi(2) + far * far).sqrt();
        Shape {
            centre: self.mean_slope * forest.residual + self.median * size,
            below: scale(self.skew_below),
            above: scale(self.skew_above),
        }
    }

    /// A smooth rank, from -1 to 1: the mean of a ramp around each knot.
    fn rank(&self, consensus: f64) -> f64 {
        let ramp = (self.knots[KNOTS - 1] - self.knots[0]).abs() / KNOTS as f64 + SIZE_FLOOR;
        let steps = self.knots.iter().map(|knot| (consensus - knot).clamp(-ramp, ramp));
        steps.sum::<f64>() / (ramp * KNOTS as f64)
    }

    pub(super) fn check(&self) -> Result<()> {
        require_finite(&self.knots, "knots")
    }
}

/// The b that maximises the likelihood of Laplace `errors` with a scale proportional to `exp(b x)`,
/// less `penalty b^2 / 4`. The loss is convex, so the search walks downhill from 0.
fn log_scale_slope(errors: &[f64], xs: &[f64], weights: &[f64], penalty: f64) -> Result<f64> {
    /// Half a step changes a tenfold size by 6%.
    const STEP: f64 = 0.05;
    let middle = mean(xs, weights);
    let (mut slope, mut least) = (0.0, f64::INFINITY);
    for step in [STEP, -STEP] {
        let factors = xs.iter().map(|x| (step * (middle - x)).exp()).try_vec()?;
        let mut sizes = errors.iter().map(|error| error.abs()).try_vec()?;
        least = least.min(mean(&sizes, weights).ln());
        for trial in (1..=(MAX_SLOPE / STEP).round() as u32).map(|count| f64::from(count) * step) {
            sizes.iter_mut().zip(&factors).for_each(|(size, factor)| *size *= factor);
            let loss = mean(&sizes, weights).ln() + penalty * trial * trial / 4.0;
            if loss >= least - 1e-9 {
                break;
            }
            (slope, least) = (trial.clamp(-MAX_SLOPE, MAX_SLOPE), loss);
        }
    }
    Ok(slope)
}
