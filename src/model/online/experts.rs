//! The experts of the stream: the forecasts that it mixes.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};

use super::Online;
use crate::model::answers::{batches, zero_array};
use crate::model::explain::SHARE_ENTRIES;
use crate::runtime::error::Result;
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::{copied_matrix, zero_matrix};
use crate::stream::Recency;
use crate::tune::smoother::Smoother;
use crate::{Candidate, Control, Features, HalfLife};

impl Online {
    /// The `stack`'s predictions, and in time order the base `models`' too, with their gaps.
    pub(super) fn stack_experts(
        &self,
        stack: Array2<f64>,
        models: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        let (config, outputs) = (self.stream.config(), stack.ncols());
        if config.half_life == HalfLife::None {
            return Ok(stack);
        }
        let mut out = zero_matrix(models.nrows(), outputs + models.ncols())?;
        out.slice_mut(s![.., ..outputs]).assign(&stack);
        out.slice_mut(s![.., outputs..]).assign(&models);
        out.mapv_inplace(|value| value.clamp(-MAX_VALUE, MAX_VALUE));
        if config.classes.is_some() {
            for mut probabilities in out.exact_chunks_mut((1, outputs)) {
                probabilities.mapv_inplace(|probability| probability.clamp(0.0, 1.0));
                probabilities /= probabilities.sum();
            }
        }
        Ok(out)
    }

    /// The predictions that show whether a row is at rest. Only a regression in time order has any.
    pub(super) fn models(&self, models: ArrayView2<f64>) -> Result<Array2<f64>> {
        let config = self.stream.config();
        let can_rest = config.half_life != HalfLife::None && config.classes.is_none();
        if can_rest { copied_matrix(models) } else { zero_matrix(models.nrows(), 0) }
    }
}

/// The vote under each candidate half-life, without the `delay` latest voters. The result is
/// queries by half-lives and outputs.
pub(super) fn votes(
    smoother: &Smoother,
    queries: Features,
    at: Candidate,
    half_life: HalfLife,
    delay: usize,
    control: &Control,
) -> Result<Array2<f64>> {
    let (voters, outputs) = (&smoother.voters, smoother.outputs());
    let recencies = Recency::each(half_life, voters.len().saturating_sub(delay).max(1))?;
    let width = recencies.len() * outputs;
    let mut votes = zero_array("the votes", (queries.len(), width))?;
    for batch in batches(queries.len(), SHARE_ENTRIES / voters.len()) {
        let shares = smoother.shares(queries.slice(batch.clone()), at, control)?;
        let vote = |block: Range<usize>, out: &mut [f64]| {
            let mut weights = Vec::new();
            for (query, out) in block.zip(out.chunks_exact_mut(width)) {
                let shares = shares.row(query).to_slice().expect("rows are contiguous");
                for (recency, out) in recencies.iter().zip(out.chunks_exact_mut(outputs)) {
                    let first =
                        recency.weigh(control.level, shares, &voters.weights, &mut weights)?;
                    smoother.aggregate(control.level, first, &weights, out)?;
                }
            }
            Ok(())
        };
        let out = votes.slice_mut(s![batch.clone(), ..]).into_slice().expect("rows are contiguous");
        match smoother.custom.aggregator {
            // Custom code stays on the caller's thread.
            Some(_) => vote(0..batch.len(), out)?,
            None => control.fill(batch.len(), out, vote)?,
        }
    }
    Ok(votes)
}
