//! One query's view of the rows that may vote for it, and direct sums over them.

use std::ops::Range;

use crate::Kernel;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;

/// The multipliers of the two distances.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Candidate {
    /// Multiplies the distance between inputs.
    pub alpha: f64,
    /// Multiplies the distance between predictions; the bandwidth when there is only one space.
    pub beta: f64,
}

impl Candidate {
    pub(crate) fn check(self) -> Result<()> {
        crate::runtime::limits::require_parameters("alpha and beta", &[self.alpha, self.beta])
    }

    /// Fills `out` with the mixed distances.
    pub(crate) fn mix(self, level: Level, u: &[f64], v: &[f64], out: &mut [f64]) {
        // No fused multiply-add: every method must agree on who is inside a window.
        dispatch!(level, _ => for ((mixed, u), v) in out.iter_mut().zip(u).zip(v) {
            *mixed = self.alpha * u + self.beta * v;
        });
    }
}

/// A query's voters, with their distances from it.
///
/// Every method sums `kernel weight x mass` into *channels*. A voter's *mass* is its sample weight,
/// or that times its target, and a *segment* is a run of voters that add to the same channels.
/// Regression has one segment of voters and two channels: weight, and weight times target.
/// Classification has a segment and a channel for each class, so a voter adds to one sum only.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// Which row each voter is, class by class. A pruned neighbours leaves this empty.
    pub(crate) rows: Vec<usize>,
    /// Input distances; zeros when there is no input space.
    pub(crate) u: Vec<f64>,
    /// Prediction distances.
    pub(crate) v: Vec<f64>,
    /// Sample weights, all positive.
    pub(crate) weights: Vec<f64>,
    /// Sample weight times the centred target; empty among classes.
    pub(crate) values: Vec<f64>,
    /// Where each segment ends.
    pub(crate) ends: Vec<usize>,
}

impl Neighbours {
    pub(crate) fn len(&self) -> usize {
        self.v.len()
    }

    pub(crate) fn is_regression(&self) -> bool {
        !self.values.is_empty()
    }

    pub(crate) fn channels_per_segment(&self) -> usize {
        1 + usize::from(self.is_regression())
    }

    pub(crate) fn channels(&self) -> usize {
        self.ends.len() * self.channels_per_segment()
    }

    /// The leading channels that add up to the total weight.
    pub(crate) fn weight_channels(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    pub(crate) fn segment(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.ends.len()).map(|index| self.segment(index))
    }

    /// What some voters add to their segment's two channels. Among classes the second is a copy
    /// of the first, to be ignored.
    #[inline(always)]
    pub(crate) fn mass_pair(&self, voters: Range<usize>) -> (&[f64], &[f64]) {
        let weights = &self.weights[voters.clone()];
        (weights, self.values.get(voters).unwrap_or(weights))
    }

    pub(crate) fn mix(&self, level: Level, at: Candidate, out: &mut Vec<f64>) -> Result<()> {
        out.try_resize(self.len())?;
        at.mix(level, &self.u, &self.v, out);
        Ok(())
    }

    /// Each voter's kernel weight, relative to the nearest voter's.
    pub(crate) fn kernel_weights(
        &self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        self.mix(level, at, out)?;
        let nearest = extent(level, out).0;
        kernel.apply_relative(level, out, nearest);
        Ok(())
    }

    /// The channels, given each voter's kernel weight.
    fn tally(&self, level: Level, closeness: &[f64], sums: &mut Vec<f64>) -> Result<()> {
        let weights = self
            .segments()
            .map(|voters| dot(level, &closeness[voters.clone()], &self.weights[voters]));
        sums.refill(
            weights.chain(self.is_regression().then(|| dot(level, closeness, &self.values))),
        )
    }

    /// The channels when every voter counts alike: the fallback of a query without neighbours.
    pub(crate) fn tally_evenly(&self, sums: &mut Vec<f64>) -> Result<()> {
        let weights = self.segments().map(|voters| self.weights[voters].iter().sum());
        sums.refill(weights.chain(self.is_regression().then(|| self.values.iter().sum())))
    }

    /// The channels at one candidate, by direct summation.
    pub(crate) fn vote<'a>(
        &self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        scratch: &'a mut DirectScratch,
    ) -> Result<&'a [f64]> {
        self.kernel_weights(level, kernel, at, &mut scratch.closeness)?;
        self.tally(level, &scratch.closeness, &mut scratch.sums)?;
        if scratch.sums[..self.weight_channels()].iter().all(|&weight| weight == 0.0) {
            self.tally_evenly(&mut scratch.sums)?;
        }
        Ok(&scratch.sums)
    }

    /// The prediction at one candidate, on a neighbours whose targets are measured from zero.
    pub(super) fn predict(
        &self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        scratch: &mut DirectScratch,
        out: &mut [f64],
    ) -> Result<()> {
        let sums = self.vote(level, kernel, at, scratch)?;
        predict(self.is_regression(), 0.0, |channel| sums[channel], out);
        Ok(())
    }
}

/// The memory of [`Neighbours::vote`].
#[derive(Default)]
pub(crate) struct DirectScratch {
    closeness: Vec<f64>,
    sums: Vec<f64>,
}

/// Turns channels into a prediction: the weighted mean plus `center`, or the class shares.
pub(crate) fn predict(
    regression: bool,
    center: f64,
    channel: impl Fn(usize) -> f64,
    out: &mut [f64],
) {
    if regression {
        out[0] = center + channel(1) / channel(0);
    } else {
        // An interpolated share of zero can come out a hair below it.
        out.iter_mut().enumerate().for_each(|(class, share)| *share = channel(class).max(0.0));
        let total: f64 = out.iter().sum();
        out.iter_mut().for_each(|share| *share /= total);
    }
}
