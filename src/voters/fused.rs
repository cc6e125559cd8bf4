//! Prediction with the default kernel and distance, in one pass that stores no distance.
//!
//! A block of queries meets one tile of voters at a time, while it is in cache. Each lane of a sum
//! takes its voters in order, so a query's result does not depend on the batch. Weights are not
//! rescaled here: a query whose weights all but vanish is answered from its neighbours instead.

use std::ops::Range;

use ndarray::Array2;

use super::Voters;
use super::cursor::Cursor;
use super::neighbours::{self, Candidate, DirectScratch};
use crate::data::features::Features;
use crate::formula::distance::Packed;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{Grow, into_matrix};
use crate::runtime::simd::*;
use crate::{Control, Kernel, Targets};

/// Every voter is multiplied into every class here. With more classes a neighbours is quicker.
pub(super) const MAX_OUTPUTS: usize = 16;
/// Voters in a tile. With 16 columns they fit in the first-level cache.
const TILE: usize = 256;
/// Queries that share a pass. More would not fit in the registers.
const GROUP: usize = 4;
/// Beside a total weight above this, the weights that underflow are lost in rounding.
const LEAST_WEIGHT: f64 = 1e-150;

pub(super) struct Fused<'a> {
    pub(super) voters: &'a Voters,
    pub(super) inputs: Option<&'a Packed>,
    pub(super) predictions: &'a Packed,
    pub(super) kernel: Kernel,
    pub(super) at: Candidate,
}

#[derive(Default)]
struct Scratch {
    /// The queries' inputs and predictions: `[group of queries][column][query in the group]`.
    columns: [Vec<f64>; 2],
    /// `[channel][voter < TILE]`, padded with zeros.
    masses: Buffer,
    /// `[group of queries][channel][query in the group][lane]`
    sums: Buffer,
    cursor: Cursor,
    tally: DirectScratch,
}

impl Fused<'_> {
    pub(super) fn predict(&self, queries: Features, control: &Control) -> Result<Array2<f64>> {
        let Self { voters, kernel, at, .. } = *self;
        let (outputs, regression) = (voters.targets.outputs(), !voters.targets.are_classes());
        let mut out = limits::matrix("the result", queries.len(), outputs)?;
        voters.check_queries(queries)?;
        let pool = ScratchPool::<Scratch>::default();
        control.fill(queries.len(), &mut out, |rows, out| {
            pool.with(|scratch| {
                self.sum(queries.slice(rows.clone()), control, scratch)?;
                let Scratch { sums, cursor, tally, .. } = scratch;
                let size = group_size(rows.len());
                for (query, (row, out)) in rows.zip(out.chunks_mut(outputs)).enumerate() {
                    let first = query / size * size * self.channels() + query % size;
                    let sum = |channel: usize| {
                        sums[(first + channel * size) * LANES..][..LANES].iter().sum::<f64>()
                    };
                    if (0..outputs).any(|channel| sum(channel) > LEAST_WEIGHT) {
                        neighbours::predict(regression, 0.0, sum, out);
                        continue;
                    }
                    cursor.select_all(voters)?;
                    cursor.visit(
                        voters,
                        queries.slice(row..row + 1),
                        control,
                        |index, cursor| {
                            cursor.neighbours(index)?.predict(control.level, kernel, at, tally, out)
                        },
                    )?;
                }
                Ok(())
            })
        })?;
        Ok(into_matrix(out, queries.len(), outputs))
    }

    fn channels(&self) -> usize {
        self.voters.targets.outputs() + usize::from(!self.voters.targets.are_classes())
    }

    /// Fills `scratch.sums` for a block of queries.
    fn sum(&self, queries: Features, control: &Control, scratch: &mut Scratch) -> Result<()> {
        let size = group_size(queries.len());
        let (groups, channels) = (queries.len().div_ceil(size), self.channels());
        let spaces = [queries.inputs, Some(queries.predictions)];
        for (rows, columns) in spaces.into_iter().zip(&mut scratch.columns) {
            let Some(rows) = rows else { continue };
            columns.try_resize(groups * size * rows.ncols())?;
            for ((query, column), &value) in rows.indexed_iter() {
                columns[(query / size * rows.ncols() + column) * size + query % size] = value;
            }
        }
        let sums = scratch.sums.take(groups * size * channels * LANES)?;
        let masses = scratch.masses.take(channels * TILE)?;
        let steps = [queries.input_width() * size, queries.predictions.ncols() * size];
        sums.fill(0.0);
        for first in (0..self.voters.len()).step_by(TILE) {
            control.check()?;
            let tile = first..(first + TILE).min(self.voters.len());
            self.weigh(control.level, tile.clone(), masses);
            for (group, sums) in sums.chunks_exact_mut(size * channels * LANES).enumerate() {
                let columns = [0, 1]
                    .map(|space| &scratch.columns[space][group * steps[space]..][..steps[space]]);
                dispatch!(control.level, simd => match size {
                    1 => self.add::<_, 1>(simd, columns, tile.clone(), masses, sums),
                    _ => self.add::<_, GROUP>(simd, columns, tile.clone(), masses, sums),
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
        masses: &[f64],
        sums: &mut [f64],
    ) {
        let (inputs, predictions) = (inputs.as_chunks::<N>().0, predictions.as_chunks::<N>().0);
        let (masses, sums) =
            (masses.as_chunks::<TILE>().0, sums.as_chunks_mut::<LANES>().0.as_chunks_mut::<N>().0);
        let Candidate { alpha, beta } = self.at;
        let mut exponents = [splat(simd, 0.0); N];
        // The weights are one vector behind the distances, so that neither waits for the roots.
        for at in offsets(tile.len() + LANES) {
            let behind = exponents;
            if at < tile.len() {
                let u = match self.inputs {
                    Some(packed) => packed.euclidean(simd, inputs, tile.start + at),
                    None => [splat(simd, 0.0); N],
                };
                let v = self.predictions.euclidean(simd, predictions, tile.start + at);
                exponents = each!(simd, |i| u[i].mul_add(-alpha, v[i] * -beta); N);
            }
            let Some(at) = at.checked_sub(LANES) else { continue };
            let weights = exp_each(simd, behind);
            for (sums, masses) in sums.iter_mut().zip(masses) {
                let masses = load(simd, masses, at);
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    weight.mul_add(masses, load(simd, sum, 0)).store_slice(sum);
                }
            }
        }
    }

    /// Writes each channel's mass of each voter of a tile.
    fn weigh(&self, level: Level, tile: Range<usize>, masses: &mut [f64]) {
        let weights = &self.voters.weights[tile.clone()];
        let lines = masses.chunks_mut(TILE).enumerate();
        dispatch!(level, _ => for (channel, masses) in lines {
            masses[weights.len()..].fill(0.0);
            let slots = masses.iter_mut().zip(weights);
            match &self.voters.targets {
                Targets::Values(values) => for ((mass, weight), &value) in slots.zip(&values[tile.clone()]) {
                    *mass = weight * if channel == 0 { 1.0 } else { value };
                },
                Targets::Classes { codes, .. } => for ((mass, &weight), &code) in slots.zip(&codes[tile.clone()]) {
                    *mass = if code == channel { weight } else { 0.0 };
                },
            }
        });
    }
}

/// A last group is padded, but a lone query would be four times as slow for it.
fn group_size(queries: usize) -> usize {
    if queries == 1 { 1 } else { GROUP }
}
