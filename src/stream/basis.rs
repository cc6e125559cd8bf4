//! The terms that the filters and the error's scale are linear in.
//!
//! *Waves* are the sine and cosine of one or two inputs, at frequencies spread as a Matern
//! kernel's are (Rahimi and Recht 2007). A linear fit on them is a local fit on the inputs that
//! needs no stored rows, and that covers levels which no earlier row reached. A wave times an
//! expert's deviation from the blend lets that expert's weight vary with the inputs.

use std::f64::consts::PI;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::require_bounded;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{TryVec, zeros};
use crate::runtime::stored;

/// A filter's cost is the square of its terms, so wider tables share this many linear ones.
const MOST_LINEAR: usize = 32;
/// Waves that stand alone, and waves that multiply a deviation. Twice as many gain 1%.
const WAVES: usize = 48;
const GATES: usize = 16;
/// Typical frequencies, in radians for each standard deviation. Weights vary more slowly.
const WAVE_FREQUENCY: f64 = 1.7;
const GATE_FREQUENCY: f64 = 1.0;
/// Linear terms grow as a logarithm beyond this many standard deviations.
const LINEAR_RANGE: f64 = 4.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Wave {
    columns: [usize; 2],
    frequencies: [f64; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Basis {
    inputs: usize,
    deviations: usize,
    #[serde(with = "stored::list")]
    waves: Vec<Wave>,
}

/// Where each kind of term lies. Term 0 is a level that passes, and term 1 a level that lasts.
pub(super) struct Layout {
    pub(super) inputs: Range<usize>,
    pub(super) deviations: Range<usize>,
    pub(super) waves: Range<usize>,
    pub(super) gates: Range<usize>,
}

/// The terms of one row. Each kind has a squared length of about 1.
pub(super) struct Terms {
    pub(super) values: Vec<f64>,
    /// The gates before they multiply a deviation.
    gates: Vec<f64>,
}

impl Basis {
    /// Columns get waves in proportion to their `relevance`.
    pub(super) fn new(relevance: &[f64], deviations: usize) -> Result<Self> {
        let total: f64 = relevance.iter().sum();
        let column = |share: f64| {
            let mut left = share * total;
            let passed = relevance.iter().take_while(|&&part| {
                left -= part;
                left >= 0.0
            });
            passed.count().min(relevance.len() - 1)
        };
        let wave = |index: usize| {
            // Multiples of square roots of primes fill the unit cube more evenly than random draws.
            let [first, second, size, angle] =
                [2.0, 3.0, 5.0, 7.0].map(|prime: f64| ((index + 1) as f64 * prime.sqrt()).fract());
            // The quantiles of Student's t with two degrees of freedom, short of its far tail.
            let size = 0.02 + 0.96 * size;
            let typical = if index < WAVES { WAVE_FREQUENCY } else { GATE_FREQUENCY };
            let frequency = typical * size * (2.0 / (1.0 - size * size)).sqrt();
            let (sine, cosine) =
                if index.is_multiple_of(2) { (0.0, 1.0) } else { (PI * angle).sin_cos() };
            Wave {
                columns: [column(first), column(second)],
                frequencies: [frequency * cosine, frequency * sine],
            }
        };
        let count = if relevance.is_empty() { 0 } else { WAVES + GATES };
        Ok(Self { inputs: relevance.len(), deviations, waves: (0..count).map(wave).try_vec()? })
    }

    pub(super) fn layout(&self) -> Layout {
        let inputs = 2..2 + self.inputs.min(MOST_LINEAR);
        let deviations = inputs.end..inputs.end + self.deviations.min(MOST_LINEAR);
        let waves = deviations.end..deviations.end + 2 * self.waves.len().min(WAVES);
        let gates = waves.end..waves.start + 2 * self.waves.len();
        Layout { inputs, deviations, waves, gates }
    }

    pub(super) fn terms(&self, inputs: &[f64], deviations: &[f64]) -> Result<Terms> {
        let layout = self.layout();
        let mut values = zeros::<f64>(layout.gates.end)?;
        values[..2].fill(1.0);
        let softened = inputs.iter().map(|value| LINEAR_RANGE * (value / LINEAR_RANGE).asinh());
        fold(softened, &mut values[layout.inputs], (inputs.len() as f64).sqrt().recip());
        let slots = layout.deviations.clone();
        fold(deviations.iter().copied(), &mut values[slots.clone()], self.deviation_factor());
        for (index, wave) in self.waves.iter().enumerate() {
            let angle = |side: usize| wave.frequencies[side] * inputs[wave.columns[side]];
            let (sine, cosine) = (angle(0) + angle(1)).sin_cos();
            let size =
                if index < WAVES { 1.0 / WAVES as f64 } else { slots.len() as f64 / GATES as f64 };
            values[layout.waves.start + 2 * index..][..2]
                .copy_from_slice(&[sine * size.sqrt(), cosine * size.sqrt()]);
        }
        let gates = values[layout.gates.clone()].iter().copied().try_vec()?;
        for (gate, term) in layout.gates.enumerate() {
            values[term] *= values[slots.start + gated_slot(gate, slots.len())];
        }
        Ok(Terms { values, gates })
    }

    /// The slope in each deviation of the sum of `coefficients` times `terms`.
    pub(super) fn slopes(&self, terms: &Terms, coefficients: &[f64]) -> Result<Vec<f64>> {
        let layout = self.layout();
        let mut slots = coefficients[layout.deviations].iter().copied().try_vec()?;
        let count = slots.len();
        for (gate, (value, by)) in terms.gates.iter().zip(&coefficients[layout.gates]).enumerate() {
            slots[gated_slot(gate, count)] += value * by;
        }
        (0..self.deviations).map(|index| slots[index % count] * self.deviation_factor()).try_vec()
    }

    /// Deviations that share a term are alike as a rule, so the term is their mean.
    fn deviation_factor(&self) -> f64 {
        (self.deviations.min(MOST_LINEAR) as f64).sqrt() / self.deviations as f64
    }

    pub(super) fn check(&self, inputs: usize, deviations: usize) -> Result<()> {
        require_size("inputs of the basis", inputs, self.inputs)?;
        require_size("deviations of the basis", deviations, self.deviations)?;
        require_size("waves", if inputs == 0 { 0 } else { WAVES + GATES }, self.waves.len())?;
        self.waves.iter().try_for_each(|wave| {
            let last = wave.columns[0].max(wave.columns[1]);
            require(last < inputs, "a wave's column", "among the inputs", last as f64)?;
            require_bounded(&wave.frequencies)
        })
    }
}

/// A wave's sine and cosine gate the same deviation.
fn gated_slot(gate: usize, slots: usize) -> usize {
    gate / 2 % slots
}

/// Deals `values` round the `slots`, adding them up.
fn fold(values: impl Iterator<Item = f64>, slots: &mut [f64], factor: f64) {
    for (value, slot) in values.zip((0..slots.len()).cycle()) {
        slots[slot] += value * factor;
    }
}
