//! Aggregation with weights that the caller supplies.

use ndarray::{Array2, ArrayView1, ArrayView2};

use super::kernel::LEAST_SUM;
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{Grow, filled, into_matrix};
use crate::runtime::simd::{Level, dot};
use crate::{Targets, limits};

impl Targets {
    /// For each row of `weights`, the weighted mean in one column, or each class's share.
    ///
    /// Weights that are not finite count as zero. A row whose weights add up to zero gives NaN.
    ///
    /// ```
    /// use mixcobra::{Targets, ndarray::array};
    ///
    /// let means = Targets::Values(vec![10.0, 20.0]).aggregate(array![[1e-300, 0.0]].view())?;
    /// assert_eq!(means, array![[10.0]]);
    /// # Ok::<(), mixcobra::Error>(())
    /// ```
    pub fn aggregate(&self, weights: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.check()?;
        require_size("weights in a row", self.len(), weights.ncols())?;
        let mut out = limits::matrix("the result", weights.nrows(), self.outputs())?;
        let (ones, mut rescaled) = (filled(1.0, self.len())?, Vec::new());
        for (row, out) in weights.outer_iter().zip(out.chunks_mut(self.outputs())) {
            let done = row.as_slice().is_some_and(|row| self.aggregate_row(row, &ones, out));
            if !done {
                rescale(row, &mut rescaled)?;
                self.aggregate_row(&rescaled, &ones, out);
            }
        }
        Ok(into_matrix(out, weights.nrows(), self.outputs()))
    }

    /// False if the total weight is too extreme to trust.
    fn aggregate_row(&self, weights: &[f64], ones: &[f64], out: &mut [f64]) -> bool {
        let level = Level::new();
        let total = dot(level, weights, ones);
        self.weighted_sums(level, 0, weights, out);
        out.iter_mut().for_each(|sum| *sum = if total == 0.0 { f64::NAN } else { *sum / total });
        (LEAST_SUM..1.0 / LEAST_SUM).contains(&total.abs())
    }

    /// The weighted sum of the targets from row `first` on, or each class's total weight.
    pub(crate) fn weighted_sums(
        &self,
        level: Level,
        first: usize,
        weights: &[f64],
        out: &mut [f64],
    ) {
        match self {
            Self::Values(values) => out[0] = dot(level, weights, &values[first..][..weights.len()]),
            Self::Classes { codes, .. } => {
                out.fill(0.0);
                codes[first..]
                    .iter()
                    .zip(weights)
                    .for_each(|(&class, weight)| out[class] += weight);
            }
        }
    }
}

/// The finite weights over the largest of them, and zeros for the rest.
fn rescale(weights: ArrayView1<f64>, out: &mut Vec<f64>) -> Result<()> {
    out.refill(weights.iter().map(|&weight| if weight.is_finite() { weight } else { 0.0 }))?;
    let largest = out.iter().fold(0.0, |largest: f64, weight| largest.max(weight.abs()));
    if largest > 0.0 {
        out.iter_mut().for_each(|weight| *weight /= largest);
    }
    Ok(())
}

/// The index of the largest share; the first, among equals.
pub(crate) fn argmax(shares: ArrayView1<f64>) -> usize {
    (0..shares.len()).fold(0, |best, class| if shares[class] > shares[best] { class } else { best })
}
