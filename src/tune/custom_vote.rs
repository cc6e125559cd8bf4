//! Predictions with a custom kernel or aggregator.
//!
//! The crate computes the distances of one cache-sized block of queries at a time, and the custom
//! formulas turn them into weights and predictions.

use std::ops::Range;

use ndarray::{Array2, Array3, Axis, aview1, s};

use super::smoother::Smoother;
use crate::runtime::error::{Result, require_finite, require_size};
use crate::runtime::limits;
use crate::runtime::memory::{TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::{Candidate, Control, Features, Targets, Validation};

/// Distances in a block, which then stays in the second-level cache while it is weighed.
const BLOCK_ENTRIES: usize = 1 << 15;

/// Some of a smoother's voters, in the order of their rows.
pub(super) struct CustomVote<'a> {
    smoother: &'a Smoother,
    rows: Vec<usize>,
    targets: Targets,
    weights: Vec<f64>,
}

impl<'a> CustomVote<'a> {
    pub(super) fn new(smoother: &'a Smoother, mut rows: Vec<usize>) -> Result<Self> {
        rows.sort_unstable();
        let weights = rows.iter().map(|&row| smoother.voters.weights[row]).try_vec()?;
        Ok(Self { smoother, targets: smoother.voters.targets.select(&rows)?, weights, rows })
    }

    pub(super) fn of_all(smoother: &'a Smoother) -> Result<Self> {
        Self::new(smoother, copied(&smoother.voters.eligible)?)
    }

    pub(super) fn predict(
        &self,
        queries: Features,
        at: Candidate,
        decide: bool,
        control: &Control,
    ) -> Result<Array2<f64>> {
        at.check()?;
        let mut out = zero_matrix(queries.len(), self.targets.outputs())?;
        for block in self.blocks(0..queries.len()) {
            let distances = self.distances(queries.slice(block.clone()), control)?;
            let votes = self.aggregate(self.weights(&distances, at, control)?, decide)?;
            out.slice_mut(s![block.clone(), ..]).assign(&votes);
            control.poll(block.end as f64 / queries.len() as f64)?;
        }
        Ok(out)
    }

    pub(super) fn shares(
        &self,
        queries: Features,
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut weights = self.weights(&self.distances(queries, control)?, at, control)?;
        weights.mapv_inplace(|weight| if weight.is_finite() { weight } else { 0.0 });
        let mut out = zero_matrix(queries.len(), self.smoother.voters.len())?;
        for (weights, mut out) in weights.outer_iter().zip(out.outer_iter_mut()) {
            let total = weights.sum();
            if total != 0.0 {
                self.rows.iter().zip(weights).for_each(|(&row, weight)| out[row] = weight / total);
            }
        }
        Ok(out)
    }

    /// See [`Validation::predictions`].
    pub(super) fn held_out(
        smoother: &'a Smoother,
        validation: &Validation,
        [alphas, betas]: [&[f64]; 2],
        control: &Control,
    ) -> Result<Array3<f64>> {
        let shape = (validation.len(), alphas.len() * betas.len(), smoother.outputs());
        let out = limits::matrix("the held-out predictions", shape.0, shape.1 * shape.2)?;
        let mut out = Array3::from_shape_vec(shape, out).expect("it was sized from this shape");
        let (rows, mut end) = (validation.rows().map(|(row, _)| row).try_vec()?, 0);
        while end < rows.len() {
            // The scored rows from `start` to `end` have the same voters.
            let (start, mut voters) = (end, Vec::new());
            end += (start..rows.len())
                .take_while(|&i| validation.key(i) == validation.key(start))
                .count();
            validation.voters_of(start, &mut voters)?;
            let vote = Self::new(smoother, voters)?;
            for block in vote.blocks(start..end) {
                let queries = smoother.voters.table.view().select(&rows[block.clone()])?;
                let distances = vote.distances(queries.view(), control)?;
                for index in 0..shape.1 {
                    let (alpha, beta) = (alphas[index / betas.len()], betas[index % betas.len()]);
                    let weights = vote.weights(&distances, Candidate { alpha, beta }, control)?;
                    out.slice_mut(s![block.clone(), index, ..])
                        .assign(&vote.aggregate(weights, false)?);
                    let done = block.start as f64 + (block.len() * index) as f64 / shape.1 as f64;
                    control.poll(done / rows.len() as f64)?;
                }
            }
        }
        Ok(out)
    }

    fn blocks(&self, queries: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let size = (BLOCK_ENTRIES / self.rows.len()).max(1);
        queries.clone().step_by(size).map(move |start| start..(start + size).min(queries.end))
    }

    /// The distances `[query][voter]` between inputs, or zeros, and between predictions.
    fn distances(&self, queries: Features, control: &Control) -> Result<[Vec<f64>; 2]> {
        let (voters, size) = (&self.smoother.voters, queries.len() * self.rows.len());
        let mut selected = [zeros(size)?, zeros(size)?];
        for (selected, all) in selected.iter_mut().zip(voters.distances(queries, control.level)?) {
            for (selected, all) in selected.chunks_mut(self.rows.len()).zip(all) {
                selected.iter_mut().zip(&self.rows).for_each(|(slot, &row)| *slot = all[row]);
            }
        }
        Ok(selected)
    }

    /// Kernel weights times sample weights: queries by voters.
    fn weights(
        &self,
        [u, v]: &[Vec<f64>; 2],
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let Smoother { kernel, custom, .. } = self.smoother;
        let (mut mixed, queries, voters) =
            (zeros(u.len())?, u.len() / self.rows.len(), self.rows.len());
        at.mix(control.level, u, v, &mut mixed);
        let mut weights = match &custom.kernel {
            Some(kernel) => kernel.weights(into_matrix(mixed, queries, voters))?,
            None => {
                mixed.chunks_mut(voters).try_for_each(|row| kernel.apply_without_underflow(row))?;
                into_matrix(mixed, queries, voters)
            }
        };
        require_size("rows from the kernel", queries, weights.nrows())?;
        require_size("columns from the kernel", voters, weights.ncols())?;
        if self.weights.iter().any(|&weight| weight != 1.0) {
            weights *= &aview1(&self.weights);
        }
        Ok(weights)
    }

    /// A query whose weights are all 0 gets the mean of all voters, without a call to a custom
    /// aggregator.
    pub(super) fn aggregate(&self, weights: Array2<f64>, decide: bool) -> Result<Array2<f64>> {
        let mut out = match &self.smoother.custom.aggregator {
            None => self.targets.aggregate(weights.view())?,
            Some(aggregator) => {
                let mut out = zero_matrix(weights.nrows(), self.targets.outputs())?;
                out.fill(f64::NAN);
                let has_weight = |&query: &usize| weights.row(query).iter().any(|&w| w != 0.0);
                let queries = (0..out.nrows()).filter(has_weight).try_vec()?;
                if !queries.is_empty() {
                    let all = queries.len() == out.nrows();
                    let weights = if all { weights } else { weights.select(Axis(0), &queries) };
                    let votes = aggregator.aggregate(&self.targets, weights, decide)?;
                    require_size("rows of the aggregator's result", queries.len(), votes.nrows())?;
                    require_size("columns of the aggregator's result", out.ncols(), votes.ncols())?;
                    require_finite(&votes, "the aggregator's result")?;
                    for (&query, vote) in queries.iter().zip(votes.outer_iter()) {
                        out.row_mut(query).assign(&vote);
                    }
                }
                out
            }
        };
        if out.column(0).iter().any(|value| value.is_nan()) {
            let mean = self.targets.aggregate(aview1(&self.weights).insert_axis(Axis(0)))?;
            let unanswered = out.outer_iter_mut().filter(|row| row[0].is_nan());
            unanswered.for_each(|mut row| row.assign(&mean.row(0)));
        }
        Ok(out)
    }
}
