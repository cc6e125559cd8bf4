//! One query's distances to its voters, and kernel sums over them by direct summation.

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

    /// Fills `out` with the mixed distances `D = alpha u + beta v`.
    pub(crate) fn mix(self, level: Level, u: &[f64], v: &[f64], out: &mut [f64]) {
        // No fused multiply-add: every method must agree on who is inside a window.
        dispatch!(level, _ => for ((mixed, u), v) in out.iter_mut().zip(u).zip(v) {
            *mixed = self.alpha * u + self.beta * v;
        });
    }
}

/// A query's voters, sorted by class. A regression counts as one class.
///
/// A prediction needs a vector of kernel sums, whose *components* are `sum w K(D)` over each class
/// and, in regression, also `sum w y K(D)`. Here `w` is the sample weight and `y` the target.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// The row of each voter. Empty after pruning.
    pub(crate) rows: Vec<usize>,
    /// Distances between inputs; zeros when there are no inputs.
    pub(crate) u: Vec<f64>,
    /// Distances between predictions.
    pub(crate) v: Vec<f64>,
    /// `w`, all positive.
    pub(crate) weights: Vec<f64>,
    /// `w y`, with `y` centred; empty in classification.
    pub(crate) values: Vec<f64>,
    /// Where each class's voters end.
    pub(crate) ends: Vec<usize>,
}

/// Buffers that successive direct sums reuse.
#[derive(Default)]
pub(crate) struct DirectScratch {
    kernel_weights: Vec<f64>,
    sums: Vec<f64>,
}

impl Neighbours {
    pub(crate) fn len(&self) -> usize {
        self.v.len()
    }

    pub(crate) fn is_regression(&self) -> bool {
        !self.values.is_empty()
    }

    /// So many leading components add up to the total weight.
    pub(crate) fn classes(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn components_per_class(&self) -> usize {
        1 + usize::from(self.is_regression())
    }

    pub(crate) fn components(&self) -> usize {
        self.classes() * self.components_per_class()
    }

    #[inline(always)]
    pub(crate) fn of_class(&self, class: usize) -> Range<usize> {
        class.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[class]
    }

    /// `[u, v, w, w y]` of some voters. In classification the last repeats `w`, and is ignored.
    #[inline(always)]
    pub(crate) fn columns(&self, voters: Range<usize>) -> [&[f64]; 4] {
        let weights = &self.weights[voters.clone()];
        let values = self.values.get(voters.clone()).unwrap_or(weights);
        [&self.u[voters.clone()], &self.v[voters], weights, values]
    }

    /// Each voter's `K(D)`, relative to the nearest voter's.
    pub(crate) fn kernel_weights(
        &self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        out.try_resize(self.len())?;
        at.mix(level, &self.u, &self.v, out);
        let nearest = extent(level, out).0;
        kernel.apply_relative(level, out, nearest);
        Ok(())
    }

    /// The sums with `K = 1`. They serve a query that is outside every voter's reach.
    pub(crate) fn unweighted_sums(&self, sums: &mut Vec<f64>) -> Result<()> {
        let classes = (0..self.classes()).map(|class| &self.weights[self.of_class(class)]);
        let values = self.is_regression().then_some(&self.values[..]);
        sums.refill(classes.chain(values).map(|terms| terms.iter().sum()))
    }

    /// The kernel sums at one candidate, up to a common factor.
    pub(crate) fn sums<'a>(
        &self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        DirectScratch { kernel_weights, sums }: &'a mut DirectScratch,
    ) -> Result<&'a [f64]> {
        self.kernel_weights(level, kernel, at, kernel_weights)?;
        let classes = (0..self.classes()).map(|class| {
            let voters = self.of_class(class);
            dot(level, &kernel_weights[voters.clone()], &self.weights[voters])
        });
        let values = self.is_regression().then(|| dot(level, kernel_weights, &self.values));
        sums.refill(classes.chain(values))?;
        if sums[..self.classes()].iter().all(|&weight| weight == 0.0) {
            self.unweighted_sums(sums)?;
        }
        Ok(sums)
    }
}

/// Turns kernel sums into a prediction: `center` plus the weighted mean, or the class shares.
pub(crate) fn predict(regression: bool, center: f64, sum: impl Fn(usize) -> f64, out: &mut [f64]) {
    if regression {
        out[0] = center + sum(1) / sum(0);
    } else {
        // An interpolated sum of zero can come out slightly negative.
        out.iter_mut().enumerate().for_each(|(class, share)| *share = sum(class).max(0.0));
        let total: f64 = out.iter().sum();
        out.iter_mut().for_each(|share| *share /= total);
    }
}
