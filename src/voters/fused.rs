//! Prediction with the radial kernel and Euclidean distances, in one pass that stores none.
//!
//! A block of queries meets one tile of voters at a time, while it is in cache. Each lane of a sum
//! takes its voters in order, so a query's result does not depend on the batch.

use std::ops::Range;

use ndarray::Array2;

use super::cursor::Cursor;
use super::neighbours::{self, Candidate, DirectScratch, Neighbours};
use super::{DistanceSource, Voters, spaces};
use crate::formula::distance::Packed;
use crate::formula::kernel::LEAST_SUM;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{Grow, into_matrix};
use crate::runtime::simd::*;
use crate::{Control, Features, Kernel, Targets};

/// Every voter is multiplied into every class here, so more classes are quicker summed directly.
const MAX_OUTPUTS: usize = 16;
/// Voters in a tile. With 16 columns they fit in the first-level cache.
const TILE: usize = 256;
/// Queries that share a pass. More would not fit in the registers.
const GROUP: usize = 4;

pub(super) struct Fused<'a> {
    voters: &'a Voters,
    inputs: Option<&'a Packed>,
    predictions: &'a Packed,
    at: Candidate,
    components: usize,
}

#[derive(Default)]
struct Scratch {
    /// The queries' inputs and predictions: `[group of queries][column][query in the group]`.
    columns: [Vec<f64>; 2],
    /// `[component][voter < TILE]`: what multiplies each kernel weight, padded with zeros.
    factors: Buffer,
    /// `[group of queries][component][query in the group][lane]`
    sums: Buffer,
}

impl<'a> Fused<'a> {
    /// `None` for the settings that this path does not serve.
    pub(super) fn new(voters: &'a Voters, kernel: Kernel, at: Candidate) -> Option<Self> {
        let DistanceSource::BuiltIn([inputs, Some(predictions)]) = &voters.source else {
            return None;
        };
        let outputs = voters.targets.outputs();
        let components = outputs + usize::from(!voters.targets.are_classes());
        (kernel.is_radial() && predictions.is_euclidean() && outputs <= MAX_OUTPUTS)
            .then_some(Self { voters, inputs: inputs.as_ref(), predictions, at, components })
    }

    /// Weights are not rescaled here, so a query whose weights underflow goes to `directly`.
    pub(super) fn predict(
        &self,
        queries: Features,
        control: &Control,
        directly: impl Fn(&Neighbours, usize, &mut DirectScratch, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let (voters, outputs) = (self.voters, self.voters.targets.outputs());
        let mut out = limits::matrix("the result", queries.len(), outputs)?;
        voters.check_queries(queries)?;
        let pool = ScratchPool::<(Scratch, Cursor, DirectScratch)>::default();
        control.fill(queries.len(), &mut out, |rows, out| {
            pool.with(|(scratch, cursor, direct)| {
                // A last group is padded, which would make a lone query four times as slow.
                let size = if rows.len() == 1 { 1 } else { GROUP };
                self.sum(queries.slice(rows.clone()), size, control, scratch)?;
                let sums = scratch.sums.as_chunks::<LANES>().0;
                for (query, (row, out)) in rows.zip(out.chunks_mut(outputs)).enumerate() {
                    let first = query / size * size * self.components + query % size;
                    let sum = |component: usize| sums[first + component * size].iter().sum::<f64>();
                    if (0..outputs).any(|class| sum(class) > LEAST_SUM) {
                        neighbours::predict(!voters.targets.are_classes(), 0.0, sum, out);
                    } else {
                        let query = queries.slice(row..row + 1);
                        cursor.visit_all(voters, query, control, |_, near| {
                            directly(near, row, direct, out)
                        })?;
                    }
                }
                Ok(())
            })
        })?;
        Ok(into_matrix(out, queries.len(), outputs))
    }

    /// Fills `scratch.sums` for a block of queries, in groups of `size`.
    fn sum(
        &self,
        queries: Features,
        size: usize,
        control: &Control,
        Scratch { columns, factors, sums }: &mut Scratch,
    ) -> Result<()> {
        let (groups, step) = (queries.len().div_ceil(size), size * self.components * LANES);
        for (rows, columns) in spaces(queries).into_iter().zip(&mut *columns) {
            let Some(rows) = rows else { continue };
            columns.try_resize(groups * size * rows.ncols())?;
            for ((query, column), &value) in rows.indexed_iter() {
                columns[(query / size * rows.ncols() + column) * size + query % size] = value;
            }
        }
        let (sums, factors) = (sums.take(groups * step)?, factors.take(self.components * TILE)?);
        let widths = [queries.input_width() * size, queries.predictions.ncols() * size];
        sums.fill(0.0);
        for first in (0..self.voters.len()).step_by(TILE) {
            control.check()?;
            let tile = first..(first + TILE).min(self.voters.len());
            self.fill_factors(control.level, tile.clone(), factors);
            for (group, sums) in sums.chunks_exact_mut(step).enumerate() {
                let columns = [0, 1].map(|i| &columns[i][group * widths[i]..][..widths[i]]);
                dispatch!(control.level, simd => match size {
                    1 => self.add::<_, 1>(simd, columns, tile.clone(), factors, sums),
                    _ => self.add::<_, GROUP>(simd, columns, tile.clone(), factors, sums),
                });
            }
        }
        Ok(())
    }

    /// Adds the votes of a tile to the sums of `N` queries.
    #[inline(always)]
    fn add<S: Simd, const N: usize>(
        &self,
        simd: S,
        [inputs, predictions]: [&[f64]; 2],
        tile: Range<usize>,
        factors: &[f64],
        sums: &mut [f64],
    ) {
        let (inputs, predictions) = (inputs.as_chunks::<N>().0, predictions.as_chunks::<N>().0);
        let factors = factors.as_chunks::<TILE>().0;
        let sums = sums.as_chunks_mut::<LANES>().0.as_chunks_mut::<N>().0;
        let Candidate { alpha, beta } = self.at;
        let mut exponents = [splat(simd, 0.0); N];
        // The exponentials run one vector behind the distances, so they do not wait for the roots.
        for at in offsets(tile.len() + LANES) {
            let previous = exponents;
            if at < tile.len() {
                let u = match self.inputs {
                    Some(packed) => packed.euclidean(simd, inputs, tile.start + at),
                    None => [splat(simd, 0.0); N],
                };
                let v = self.predictions.euclidean(simd, predictions, tile.start + at);
                exponents = each!(simd, |i| u[i].mul_add(-alpha, v[i] * -beta); N);
            }
            let Some(at) = at.checked_sub(LANES) else { continue };
            let weights = exp_each(simd, previous);
            for (sums, factors) in sums.iter_mut().zip(factors) {
                let factors = load(simd, factors, at);
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    weight.mul_add(factors, load(simd, sum, 0)).store_slice(sum);
                }
            }
        }
    }

    /// Writes `w` and `w y` for a tile; in classification, `w` times each class's indicator.
    fn fill_factors(&self, level: Level, tile: Range<usize>, factors: &mut [f64]) {
        let weights = &self.voters.weights[tile.clone()];
        dispatch!(level, _ => for (component, factors) in factors.chunks_mut(TILE).enumerate() {
            factors[weights.len()..].fill(0.0);
            let slots = factors.iter_mut().zip(weights);
            match &self.voters.targets {
                Targets::Values(values) => for ((factor, w), &y) in slots.zip(&values[tile.clone()]) {
                    *factor = w * if component == 0 { 1.0 } else { y };
                },
                Targets::Classes { codes, .. } => for ((factor, &w), &class) in slots.zip(&codes[tile.clone()]) {
                    *factor = if class == component { w } else { 0.0 };
                },
            }
        });
    }
}
