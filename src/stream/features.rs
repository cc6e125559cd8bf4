//! The features that the Kalman filters are linear in.
//!
//! Fourier features are the sine and cosine of one or two inputs, at frequencies spread as a Matern
//! kernel's are (Rahimi and Recht 2007). A linear fit on them is a kernel regression that stores no
//! rows.

use std::f64::consts::PI;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::require_bounded;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::stored;

/// Two constant features: a level that soon fades, and one that lasts.
pub(super) const TRANSIENT: usize = 0;
pub(super) const LEVEL: usize = 1;
/// A filter's cost is the square of its features, so wider tables share this many linear ones.
const MOST_LINEAR: usize = 32;
/// Frequencies for each input, up to `MOST_INPUTS`.
const FREQUENCIES: usize = 12;
const MOST_INPUTS: usize = 6;
/// In radians for each standard deviation.
const TYPICAL_FREQUENCY: f64 = 1.7;
/// Linear features grow as a logarithm beyond this many standard deviations.
const LINEAR_RANGE: f64 = 4.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Frequency {
    columns: [usize; 2],
    radians: [f64; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FeatureMap {
    inputs: usize,
    deviations: usize,
    #[serde(with = "stored::list")]
    fourier: Vec<Frequency>,
}

/// Where each kind of feature lies. The features of one kind have a squared length of about 1.
pub(super) struct Layout {
    pub(super) inputs: Range<usize>,
    pub(super) deviations: Range<usize>,
    pub(super) fourier: Range<usize>,
}

impl Frequency {
    fn sine_and_cosine(&self, inputs: &[f64], factor: f64) -> [f64; 2] {
        let angle = |side: usize| self.radians[side] * inputs[self.columns[side]];
        let (sine, cosine) = (angle(0) + angle(1)).sin_cos();
        [factor * sine, factor * cosine]
    }
}

impl FeatureMap {
    /// Inputs get frequencies in proportion to their `relevance`.
    pub(super) fn new(relevance: &[f64], deviations: usize) -> Self {
        let total: f64 = relevance.iter().sum();
        let column = |share: f64| {
            let mut left = share * total;
            let passed = relevance.iter().take_while(|&&part| {
                left -= part;
                left >= 0.0
            });
            passed.count().min(relevance.len() - 1)
        };
        let frequency = |index: usize| {
            // Multiples of square roots of primes fill the unit cube more evenly than random draws.
            let [first, second, size, angle] =
                [2.0, 3.0, 5.0, 7.0].map(|prime: f64| ((index + 1) as f64 * prime.sqrt()).fract());
            // The quantiles of Student's t with two degrees of freedom, short of its far tail.
            let size = 0.02 + 0.96 * size;
            let radians = TYPICAL_FREQUENCY * size * (2.0 / (1.0 - size * size)).sqrt();
            let (sine, cosine) =
                if index.is_multiple_of(2) { (0.0, 1.0) } else { (PI * angle).sin_cos() };
            Frequency {
                columns: [column(first), column(second)],
                radians: [radians * cosine, radians * sine],
            }
        };
        let count = FREQUENCIES * relevance.len().min(MOST_INPUTS);
        Self { inputs: relevance.len(), deviations, fourier: (0..count).map(frequency).collect() }
    }

    pub(super) fn layout(&self) -> Layout {
        let inputs = LEVEL + 1..LEVEL + 1 + self.inputs.min(MOST_LINEAR);
        let deviations = inputs.end..inputs.end + self.deviations.min(MOST_LINEAR);
        let fourier = deviations.end..deviations.end + 2 * self.fourier.len();
        Layout { inputs, deviations, fourier }
    }

    pub(super) fn features(&self, inputs: &[f64], deviations: &[f64]) -> Vec<f64> {
        let layout = self.layout();
        let mut values = Vec::with_capacity(layout.fourier.end);
        values.resize(layout.fourier.start, 0.0);
        values[..=LEVEL].fill(1.0);
        let softened = inputs.iter().map(|value| LINEAR_RANGE * (value / LINEAR_RANGE).asinh());
        fold(softened, &mut values[layout.inputs], (inputs.len() as f64).sqrt().recip());
        fold(deviations.iter().copied(), &mut values[layout.deviations], self.deviation_factor());
        let factor = (self.fourier.len() as f64).sqrt().recip();
        values.extend(
            self.fourier.iter().flat_map(|frequency| frequency.sine_and_cosine(inputs, factor)),
        );
        values
    }

    /// The slope in each deviation of the sum of `coefficients` times the features.
    pub(super) fn slopes(&self, coefficients: &[f64]) -> Vec<f64> {
        let (slots, factor) = (&coefficients[self.layout().deviations], self.deviation_factor());
        slots.iter().cycle().take(self.deviations).map(|slope| slope * factor).collect()
    }

    /// Deviations that share a feature are alike as a rule, so the feature is their mean.
    fn deviation_factor(&self) -> f64 {
        (self.deviations.min(MOST_LINEAR) as f64).sqrt() / self.deviations as f64
    }

    pub(super) fn check(&self, inputs: usize, deviations: usize) -> Result<()> {
        require_size("inputs of the features", inputs, self.inputs)?;
        require_size("deviations of the features", deviations, self.deviations)?;
        self.fourier.iter().try_for_each(|frequency| {
            let last = frequency.columns[0].max(frequency.columns[1]);
            require(last < inputs, "a frequency's column", "among the inputs", last as f64)?;
            require_bounded(&frequency.radians)
        })
    }
}

/// Deals `values` round the `slots`, adding them up.
fn fold(values: impl Iterator<Item = f64>, slots: &mut [f64], factor: f64) {
    for (value, slot) in values.zip((0..slots.len()).cycle()) {
        slots[slot] += value * factor;
    }
}
