//! A Kalman filter whose state is the coefficients of a linear model.
//!
//! Each coefficient drifts as an Ornstein-Uhlenbeck process: it has a prior variance, and what is
//! known of it fades with a half-life. Variances are multiples of the noise's, so no scale of the
//! errors is learned. Several outputs share one covariance.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::config::discount;
use super::features::{LEVEL, Layout, TRANSIENT};
use super::symmetric::Symmetric;
use super::{LARGEST, require_bounded};
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::memory::zero_matrix;
use crate::runtime::simd::{Level, dot};
use crate::runtime::stored;

/// The half-lives of the coefficients, in rows, and their prior variances by kind of feature.
#[derive(Clone, Copy)]
pub(super) struct Prior {
    pub(super) half_life: f64,
    /// The transient level models autocorrelated errors.
    pub(super) transient_half_life: f64,
    pub(super) transient: f64,
    pub(super) level: f64,
    pub(super) inputs: f64,
    pub(super) deviations: f64,
    pub(super) fourier: f64,
}

impl Prior {
    /// A smooth function that changes with the seasons. A factor of 3 in any one of these numbers
    /// moves the benchmark's errors by 1% or less.
    pub(super) const DRIFTING: Self = Self {
        half_life: 2e4,
        transient_half_life: 30.0,
        transient: 0.3,
        level: 1.0,
        inputs: 0.2,
        deviations: 1.0,
        fourier: 3.0,
    };
    /// A small function that never changes.
    pub(super) const STATIC: Self = Self {
        half_life: f64::INFINITY,
        transient_half_life: f64::INFINITY,
        transient: 0.0,
        level: 0.05,
        inputs: 0.05,
        deviations: 0.05,
        fourier: 0.1,
    };

    /// The same, with no half-life above `most`. Less can be learned in a shorter memory, so the
    /// variances shrink with its square root.
    pub(super) fn within(self, most: f64) -> Self {
        let factor = (most / self.half_life).min(1.0).sqrt();
        Self {
            half_life: self.half_life.min(most),
            transient_half_life: self.transient_half_life.min(most),
            transient: self.transient,
            level: self.level * factor,
            inputs: self.inputs * factor,
            deviations: self.deviations * factor,
            fourier: self.fourier * factor,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kalman {
    /// Outputs by features.
    #[serde(with = "stored::matrix")]
    coefficients: Array2<f64>,
    covariance: Symmetric,
    /// The diagonals of the transition matrix and of the process noise.
    #[serde(with = "stored::floats")]
    transition: Vec<f64>,
    #[serde(with = "stored::floats")]
    process_noise: Vec<f64>,
}

impl Kalman {
    /// It uses the first `features` of the layout.
    pub(super) fn new(
        prior: Prior,
        layout: &Layout,
        features: usize,
        outputs: usize,
    ) -> Result<Self> {
        let variance = |feature: usize| match feature {
            TRANSIENT => prior.transient,
            LEVEL => prior.level,
            _ if feature < layout.inputs.end => prior.inputs,
            _ if feature < layout.deviations.end => prior.deviations,
            _ => prior.fourier,
        };
        let mut transition = vec![discount(prior.half_life); features];
        transition[TRANSIENT] = discount(prior.transient_half_life);
        let noise = |feature: usize| variance(feature) * (1.0 - transition[feature].powi(2));
        let process_noise = (0..features).map(noise).collect();
        // The lasting level is a random walk: nothing draws it back to 0.
        transition[LEVEL] = 1.0;
        let mut covariance = Symmetric::zeros(features)?;
        (0..features).for_each(|feature| covariance.add_to_diagonal(feature, variance(feature)));
        Ok(Self {
            coefficients: zero_matrix(outputs, features)?,
            covariance,
            transition,
            process_noise,
        })
    }

    pub(super) fn coefficients(&self, output: usize) -> &[f64] {
        self.coefficients.row(output).to_slice().expect("rows are contiguous")
    }

    pub(super) fn predict(&self, level: Level, features: &[f64], output: usize) -> f64 {
        dot(level, self.coefficients(output), &features[..self.transition.len()])
    }

    /// `residuals` are those of its own prediction for each output, with the variance 1 / `precision`.
    pub(super) fn update(
        &mut self,
        level: Level,
        features: &[f64],
        residuals: &[f64],
        precision: f64,
    ) {
        let (count, width) = (self.transition.len(), self.covariance.width());
        let padded = |values: &[f64]| {
            let mut padded = vec![0.0; width];
            padded[..count].copy_from_slice(&values[..count]);
            padded
        };
        let (features, transition) = (padded(features), padded(&self.transition));
        let mut gains = self.covariance.times(level, &features);
        let variance = precision.recip() + dot(level, &gains, &features).max(0.0);
        for (mut coefficients, residual) in self.coefficients.outer_iter_mut().zip(residuals) {
            let coefficients = coefficients.as_slice_mut().expect("rows are contiguous");
            let step = residual / variance;
            for ((coefficient, gain), kept) in coefficients.iter_mut().zip(&gains).zip(&transition)
            {
                *coefficient = ((*coefficient + gain * step) * kept).clamp(-LARGEST, LARGEST);
            }
        }
        let factor = variance.sqrt().recip();
        gains.iter_mut().zip(&transition).for_each(|(gain, kept)| *gain *= factor * kept);
        self.covariance.fade_and_subtract(level, &transition, &gains);
        for (feature, &noise) in self.process_noise.iter().enumerate() {
            self.covariance.add_to_diagonal(feature, noise);
        }
    }

    pub(super) fn check(&self, features: usize, outputs: usize) -> Result<()> {
        require_size("outputs of a filter", outputs, self.coefficients.nrows())?;
        for size in [self.transition.len(), self.process_noise.len(), self.coefficients.ncols()] {
            require_size("features of a filter", features, size)?;
        }
        require_all(&self.transition, "a filter's transition", "from 0 to 1", |share| {
            (0.0..=1.0).contains(&share)
        })?;
        self.covariance.check(features)?;
        require_bounded(&self.process_noise)?;
        require_bounded(&self.coefficients)
    }
}
