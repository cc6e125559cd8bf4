//! A Kalman filter whose state is the coefficients of a correction to the blend.
//!
//! Each coefficient drifts as an Ornstein-Uhlenbeck process: it has a prior variance, and what is
//! known of it fades with a half-life. Variances are multiples of the noise's, which therefore
//! need not be known. On classes the correction is added to the log probabilities, and the classes
//! share one covariance, with the mean curvature of the log loss as the row's precision.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::aim::{Aim, LARGEST, OUTLIER, Recent, retention};
use super::basis::Layout;
use super::require_bounded;
use super::symmetric::{RESIDUE, Symmetric};
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::memory::{TryVec, filled, zero_matrix, zeros};
use crate::runtime::simd::{Level, dot};
use crate::runtime::stored;

/// The half-lives of the typical error, and of each term's mean square.
const SIZE_HALF_LIFE: f64 = 35.0;
const POWER_HALF_LIFE: f64 = 70.0;

/// This many outliers in a row, all on one side, are a new level.
const JUMP: u8 = 4;

/// How fast a filter expects the world to change: half-lives in rows, and prior variances.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) half_life: f64,
    /// The level that passes stands for errors that come in runs.
    pub(super) passing_half_life: f64,
    pub(super) passing: f64,
    pub(super) level: f64,
    pub(super) inputs: f64,
    pub(super) deviations: f64,
    /// 0 leaves out the waves and the gates.
    pub(super) waves: f64,
    pub(super) gates: f64,
}

impl Pace {
    /// A lasting shape. The priors of all three were chosen on nine series of load, ridership,
    /// weather, prices and trading volume, where a factor of 3 either way costs about 1%.
    pub(super) const LASTING: Self = Self {
        half_life: 1e6,
        passing_half_life: 1.0,
        passing: 0.0,
        level: 1.0,
        inputs: 0.2,
        deviations: 0.25,
        waves: 0.3,
        gates: 0.1,
    };
    /// A shape that changes with the seasons.
    pub(super) const SEASONAL: Self =
        Self { half_life: 1e4, passing_half_life: 30.0, passing: 0.3, waves: 1.0, ..Self::LASTING };
    /// A plane that changes from day to day.
    pub(super) const BRISK: Self =
        Self { half_life: 1e3, passing_half_life: 10.0, passing: 1.0, waves: 0.0, ..Self::LASTING };

    pub(super) fn terms(self, layout: &Layout) -> usize {
        if self.waves > 0.0 { layout.gates.end } else { layout.waves.start }
    }

    /// The same, with no half-life above `most`. Less is known of a shape that fades sooner, so
    /// its prior narrows.
    pub(super) fn within(self, most: f64) -> Self {
        let narrowing = (most / self.half_life).min(1.0).sqrt();
        Self {
            half_life: self.half_life.min(most),
            passing_half_life: self.passing_half_life.min(most),
            level: self.level * narrowing,
            inputs: self.inputs * narrowing,
            deviations: self.deviations * narrowing,
            waves: self.waves * narrowing,
            gates: self.gates * narrowing,
            ..self
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Filter {
    /// Outputs by terms.
    #[serde(with = "stored::matrix")]
    coefficients: Array2<f64>,
    covariance: Symmetric,
    #[serde(with = "stored::floats")]
    drifts: Vec<f64>,
    #[serde(with = "stored::floats")]
    retentions: Vec<f64>,
    /// Each term's recent mean square. A large term drifts less, so that it adds no more noise.
    #[serde(with = "stored::floats")]
    powers: Vec<f64>,
    typical: Recent,
    /// The outliers in a row, counted down where they are negative.
    streak: i8,
}

/// What a filter learns from one row.
pub(super) struct Observation<'a> {
    pub(super) terms: &'a [f64],
    /// What multiplies each term in the correction: the deviations' unit, or 1.
    pub(super) units: &'a [f64],
    /// The Newton step from the filter's own forecast, for each output.
    pub(super) pulls: &'a [f64],
    /// One over the variance of the pulls, in units of the noise's.
    pub(super) precision: f64,
}

impl Filter {
    /// It uses the first `terms` of the layout.
    pub(super) fn new(pace: Pace, layout: &Layout, terms: usize, outputs: usize) -> Result<Self> {
        let prior = |term: usize| match term {
            0 => pace.passing,
            1 => pace.level,
            _ if term < layout.inputs.end => pace.inputs,
            _ if term < layout.deviations.end => pace.deviations,
            _ if term < layout.waves.end => pace.waves,
            _ => pace.gates,
        };
        let mut retentions = filled(retention(pace.half_life), terms)?;
        retentions[0] = retention(pace.passing_half_life);
        let drifts =
            (0..terms).map(|term| prior(term) * (1.0 - retentions[term].powi(2))).try_vec()?;
        // The lasting level drifts, but nothing draws it back to 0.
        retentions.iter_mut().skip(1).take(1).for_each(|kept| *kept = 1.0);
        let mut covariance = Symmetric::zeros(terms)?;
        (0..terms).for_each(|term| covariance.add_to_diagonal(term, prior(term)));
        Ok(Self {
            coefficients: zero_matrix(outputs, terms)?,
            covariance,
            drifts,
            retentions,
            powers: filled(1.0, terms)?,
            typical: Recent::default(),
            streak: 0,
        })
    }

    /// Sets the correction to 0, and stays as sure of it as before.
    pub(super) fn clear(&mut self) {
        self.coefficients.fill(0.0);
    }

    /// One output's coefficients, for the first terms or for all.
    pub(super) fn coefficients(&self, output: usize) -> &[f64] {
        self.coefficients.row(output).to_slice().expect("rows are contiguous")
    }

    /// `scaled` holds the terms times their units.
    pub(super) fn correction(&self, level: Level, scaled: &[f64], output: usize) -> f64 {
        dot(level, self.coefficients(output), &scaled[..self.drifts.len()])
    }

    /// Learns a regression's residual, of its own forecast.
    pub(super) fn learn(&mut self, level: Level, row: &Observation, aim: Aim) -> Result<()> {
        let (residual, mut typical) = (row.pulls[0], self.typical);
        let side =
            if residual.abs() > OUTLIER * typical.size() { residual.signum() as i8 } else { 0 };
        self.streak =
            if side == self.streak.signum() { self.streak.saturating_add(side) } else { side };
        if self.streak.unsigned_abs() >= JUMP {
            // Left to the gains, a jump would be spread over every term, and be slow to leave them.
            self.coefficients[[0, 1]] =
                (self.coefficients[[0, 1]] + residual).clamp(-LARGEST, LARGEST);
            self.streak = 0;
            return Ok(());
        }
        let precision = row.precision * aim.precision();
        let pull = aim.pull(residual, typical.mean().unwrap_or(residual.abs()));
        self.update(level, &Observation { pulls: &[pull], precision, ..*row }, |share_of_noise| {
            let surprise = residual.abs() * share_of_noise.sqrt();
            typical.add_size(surprise, SIZE_HALF_LIFE);
            if aim == Aim::Mean { (surprise / (OUTLIER * typical.size())).max(1.0) } else { 1.0 }
        })?;
        self.typical = typical;
        Ok(())
    }

    /// `doubt` is told the noise's share of the forecast's variance, and multiplies that variance.
    pub(super) fn update(
        &mut self,
        level: Level,
        row: &Observation,
        doubt: impl FnOnce(f64) -> f64,
    ) -> Result<()> {
        let (count, width) = (self.drifts.len(), self.covariance.width());
        let padded = |values: &[f64]| -> Result<_> {
            let mut padded = zeros::<f64>(width)?;
            padded[..count].copy_from_slice(&values[..count]);
            Ok(padded)
        };
        let (terms, kept) = (padded(row.terms)?, padded(&self.retentions)?);
        let mut gains = self.covariance.times(level, &terms)?;
        let noise = row.precision.recip();
        let variance = noise + dot(level, &gains, &terms).max(0.0);
        let variance = variance * doubt(noise / variance);
        for (mut coefficients, pull) in self.coefficients.outer_iter_mut().zip(row.pulls) {
            let coefficients = coefficients.as_slice_mut().expect("rows are contiguous");
            let step = pull / variance;
            for term in 0..count {
                let moved =
                    (coefficients[term] + gains[term] * step / row.units[term]) * kept[term];
                coefficients[term] = moved.clamp(-LARGEST, LARGEST);
            }
        }
        let factor = variance.sqrt().recip();
        gains.iter_mut().zip(&kept).for_each(|(gain, kept)| *gain *= factor * kept);
        self.covariance.fade_and_subtract(level, &kept, &gains);
        let fading = 1.0 - retention(POWER_HALF_LIFE);
        for (term, power) in self.powers.iter_mut().enumerate() {
            *power += (terms[term].powi(2) + RESIDUE - *power) * fading;

            self.covariance.add_to_diagonal(term, self.drifts[term] / power.max(1.0));
        }
        Ok(())
    }

    pub(super) fn check(&self, terms: usize, outputs: usize) -> Result<()> {
        require_size("outputs of a filter", outputs, self.coefficients.nrows())?;
        let lists = [&self.drifts, &self.retentions, &self.powers].map(Vec::len);
        for size in lists.into_iter().chain([self.coefficients.ncols()]) {
            require_size("terms of a filter", terms, size)?;
        }
        for shares in [&self.drifts, &self.retentions] {
            require_all(shares, "a filter's pace", "from 0 to 1", |share| {
                (0.0..=1.0).contains(&share)
            })?;
        }
        self.covariance.check(terms)?;
        require_bounded(&self.powers)?;
        require_bounded(&self.coefficients)?;
        self.typical.check()
    }
}
