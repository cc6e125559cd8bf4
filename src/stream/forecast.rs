//! How a learner answers one row: guard, blend, correct, and mix the corrections.

use super::Design;
use super::aim::LARGEST;
use super::basis::Terms;
use super::filter::Filter;
use super::learner::Learner;
use super::mixer::normalize;
use crate::formula::aggregate::leader;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled, zeros};
use crate::runtime::simd::Level;
use ndarray::aview1;

/// The blend's probabilities are floored, so that the filters can revive a class.
const LEAST_PROBABILITY: f64 = 1e-4;

/// The answer for one row.
pub(crate) struct Forecast {
    /// One value, or one probability for each class.
    pub(crate) values: Vec<f64>,
    /// What the quantiles of the scores are multiplied by.
    pub(crate) scale: f64,
    pub(super) blended: Blended,
    pub(super) members: Vec<f64>,
    pub(super) shares: Vec<f64>,
}

/// A row as the filters see it.
pub(super) struct Blended {
    /// After the guard.
    pub(super) experts: Vec<f64>,
    /// Whether each was clipped, or is missing.
    clipped: Vec<bool>,
    pub(super) weights: Vec<f64>,
    pub(super) blend: Vec<f64>,
    pub(super) terms: Terms,
    pub(super) units: Vec<f64>,
    /// The terms times their units.
    pub(super) scaled: Vec<f64>,
}

impl Learner {
    pub(super) fn blend(&self, design: &Design, inputs: &[f64], raw: &[f64]) -> Result<Blended> {
        let mut experts = copied(raw)?;
        let unit = if design.classes.is_some() { 1.0 } else { self.guard.clip(&mut experts)? };
        if !design.corrects {
            experts.copy_from_slice(raw);
        }
        let present = design.side_by_side(&experts);
        let weights = self.experts.weights(present)?;
        let blend = present.blend(&weights)?;
        let mut deviations = zeros::<f64>(design.deviations())?;
        for (own, expert) in deviations.chunks_exact_mut(blend.len()).zip(present.iter()) {
            for ((deviation, value), blend) in own.iter_mut().zip(expert.unwrap_or(&[])).zip(&blend)
            {
                // Only a broken expert strays so far.
                *deviation = ((value - blend) / unit).clamp(-50.0, 50.0);
            }
        }
        // A clipped expert says nothing, and its constant deviation would pass for a level.
        let clipped = experts.iter().zip(raw).map(|(value, raw)| value != raw).try_vec()?;
        deviations
            .iter_mut()
            .zip(&clipped)
            .filter(|(_, is)| **is)
            .for_each(|(term, _)| *term = 0.0);
        if design.classes.is_some() {
            let own = &mut deviations[raw.len()..];
            own.iter_mut().zip(&blend).for_each(|(term, &share)| *term = log(share));
            let mean = own.iter().sum::<f64>() / own.len() as f64;
            own.iter_mut().for_each(|term| *term -= mean);
        }
        let terms = self.basis.terms(inputs, &deviations)?;
        let layout = self.basis.layout();
        let mut units = filled(1.0, terms.values.len())?;
        if unit.is_finite() {
            units[layout.deviations].fill(unit);
            units[layout.gates].fill(unit);
        }
        let scaled = terms.values.iter().zip(&units).map(|(term, unit)| term * unit).try_vec()?;
        Ok(Blended { experts, clipped, weights, blend, terms, units, scaled })
    }

    /// One expert at least must have answered.
    pub(super) fn forecast(
        &self,
        design: &Design,
        level: Level,
        inputs: &[f64],
        experts: &[f64],
    ) -> Result<Forecast> {
        let blended = self.blend(design, inputs, experts)?;
        let mut members = zeros(design.members() * design.outputs())?;
        let mut places = members.chunks_exact_mut(design.outputs());
        places.next().expect("the blend is a member").copy_from_slice(&blended.blend);
        let corrections = self.filters.iter().flat_map(|filter| [(filter, false), (filter, true)]);
        for (place, (filter, passing)) in places.zip(corrections) {
            blended.correct(design, level, filter, passing, place);
        }
        let shares = self.members.weights(design.side_by_side(&members))?;
        let mut values = design.side_by_side(&members).blend(&shares)?;
        let mut scale = 1.0;
        if design.classes.is_none() {
            scale = self.scale.at(level, &self.basis.layout(), &blended.terms.values)?;
            values[0] += self.offset * scale;
        }
        Ok(Forecast { values, scale, blended, members, shares })
    }

    /// The slope of the forecast in each expert, which is 0 for a missing one. They add up to 1.
    /// On classes they are the blend's weights, since the corrections are not linear there.
    pub(super) fn weights(&self, design: &Design, forecast: &Forecast) -> Result<Vec<f64>> {
        let Blended { clipped, weights, terms, .. } = &forecast.blended;
        if design.classes.is_some() {
            return copied(weights);
        }
        let mut mixed = zeros::<f64>(terms.values.len())?;
        for (filter, shares) in self.filters.iter().zip(forecast.shares[1..].chunks_exact(2)) {
            let parts = mixed.iter_mut().zip(filter.coefficients(0));
            parts.for_each(|(sum, coefficient)| *sum += (shares[0] + shares[1]) * coefficient);
        }
        let mut slopes = self.basis.slopes(terms, &mixed)?;
        slopes.iter_mut().zip(clipped).filter(|(_, is)| **is).for_each(|(slope, _)| *slope = 0.0);
        let rest = 1.0 - slopes.iter().sum::<f64>();
        slopes.iter().zip(weights).map(|(slope, weight)| slope + rest * weight).try_vec()
    }
}

impl Forecast {
    /// The value whose error would have this score.
    pub(crate) fn at(&self, score: f64) -> f64 {
        self.values[0] + self.scale * score
    }

    /// The likeliest class is in every set, so it scores below any other.
    pub(super) fn score_of(&self, class: usize) -> f64 {
        f64::from(leader(aview1(&self.values)) != class) - self.values[class]
    }

    /// Whether the set that holds the scores up to `ceiling` has this class.
    pub(crate) fn admits(&self, class: usize, ceiling: f64) -> bool {
        self.score_of(class) <= ceiling.max(0.0)
    }
}

impl Blended {
    /// Writes the blend as `filter` corrects it, with or without the level that passes.
    pub(super) fn correct(
        &self,
        design: &Design,
        level: Level,
        filter: &Filter,
        passing: bool,
        out: &mut [f64],
    ) {
        for (output, (value, &blend)) in out.iter_mut().zip(&self.blend).enumerate() {
            let left_out = if passing { 0.0 } else { filter.coefficients(output)[0] };
            let start = if design.classes.is_some() { log(blend) } else { blend };
            let corrected = start + filter.correction(level, &self.scaled, output) - left_out;
            // Only a crafted file can make it NaN.
            *value = if corrected.abs() <= LARGEST { corrected } else { start };
        }
        if design.classes.is_some() {
            let largest = out.iter().copied().fold(f64::MIN, f64::max);
            out.iter_mut().for_each(|value| *value = (*value - largest).exp());
            normalize(out);
        }
    }
}

fn log(probability: f64) -> f64 {
    probability.max(LEAST_PROBABILITY).ln()
}
