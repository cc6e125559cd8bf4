//! The size of error to expect on a row: a recent mean, times a shape that depends on the row.
//!
//! The shape's logarithm is a filter's output, learned on the Laplace likelihood of the errors.

use serde::{Deserialize, Serialize};

use super::aim::{OUTLIER, Recent};
use super::basis::Layout;
use super::filter::{Filter, Observation, Pace};
use crate::runtime::error::Result;
use crate::runtime::memory::{copied, filled};
use crate::runtime::simd::Level;

/// The half-life of the mean, in rows and at least in batches.
const SCALE_ROWS: f64 = 40.0;
const SCALE_BATCHES: f64 = 3.0;
/// The shape scales an error by at most e to this power, either way.
const SHAPE_RANGE: f64 = 3.0;
/// Sizes say less than signed errors do, so the shape has fewer terms and changes slowly.
const WAVE_TERMS: usize = 48;
const PACE: Pace = Pace { half_life: 3e4, level: 0.0, ..Pace::LASTING };

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scale {
    overall: Recent,
    shape: Filter,
}

fn term_count(layout: &Layout) -> usize {
    layout.waves.end.min(layout.waves.start + WAVE_TERMS)
}

/// Errors grow with the experts' disagreement, of either sign.
fn unsigned(layout: &Layout, terms: &[f64]) -> Result<Vec<f64>> {
    let mut terms = copied(&terms[..term_count(layout)])?;
    terms[layout.deviations.clone()].iter_mut().for_each(|term| *term = term.abs().ln_1p());
    Ok(terms)
}

impl Scale {
    pub(super) fn new(layout: &Layout) -> Result<Self> {
        let shape = Filter::new(PACE, layout, term_count(layout), 1)?;
        Ok(Self { overall: Recent::default(), shape })
    }

    fn factor(&self, level: Level, terms: &[f64]) -> f64 {
        self.shape.correction(level, terms, 0).clamp(-SHAPE_RANGE, SHAPE_RANGE).exp()
    }

    pub(super) fn at(&self, level: Level, layout: &Layout, terms: &[f64]) -> Result<f64> {
        Ok(self.overall.size() * self.factor(level, &unsigned(layout, terms)?))
    }

    /// `independence` is what the error is worth beside one that owes nothing to the last.
    pub(super) fn learn(
        &mut self,
        level: Level,
        layout: &Layout,
        terms: &[f64],
        error: f64,
        batch: usize,
        independence: f64,
    ) -> Result<()> {
        let terms = &unsigned(layout, terms)?;
        let factor = self.factor(level, terms);
        let size = error.abs() / factor;
        self.overall.add_size(size, SCALE_ROWS.max(SCALE_BATCHES * batch as f64));
        let excess = (size / self.overall.size()).min(OUTLIER) - 1.0;
        // At the edge of its range the shape is pushed no further.
        let stuck = factor.ln() * excess.signum() >= SHAPE_RANGE - 1e-9;
        let row = Observation {
            terms,
            units: &filled(1.0, terms.len())?,
            pulls: &[if stuck { 0.0 } else { excess }],
            precision: independence,
        };
        self.shape.update(level, &row, |_| 1.0)
    }

    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        self.shape.check(term_count(layout), 1)?;
        self.overall.check()
    }
}
