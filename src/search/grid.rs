//! A grid of candidates: sorted, cut into *slabs* that bound the memory, and each given a method.

use std::ops::Range;

use ndarray::Array2;

use super::Validation;
use super::compact::{self, Compact};
use super::plan::Plan;
use super::probe::Distances;
use super::sink::{Block, Sink};
use super::smooth;
use crate::runtime::error::Result;
use crate::runtime::limits::{MAX_CANDIDATES, require_parameters, require_within};
use crate::runtime::memory::{Grow, TryVec, copied, zero_matrix};
use crate::runtime::simd::{LANES, WIDTH};
use crate::voters::neighbours::{Candidate, DirectScratch, Neighbours};
use crate::{Control, Kernel};

/// Grids this small are summed one candidate at a time, which costs less than any preparation.
const FEW_CANDIDATES: usize = 4;

/// The distinct values of a list in rising order, and where each of its entries went.
pub(super) struct Ranked {
    pub(super) sorted: Vec<f64>,
    pub(super) ranks: Vec<usize>,
}

impl Ranked {
    fn new(values: &[f64]) -> Result<Self> {
        let mut sorted = copied(values)?;
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.dedup();
        let ranks =
            values.iter().map(|value| sorted.partition_point(|other| other < value)).try_vec()?;
        Ok(Self { sorted, ranks })
    }
}

pub(super) struct Grid {
    pub(super) kernel: Kernel,
    pub(super) alphas: Ranked,
    pub(super) betas: Ranked,
}

impl Grid {
    pub(super) fn new(kernel: Kernel, alphas: &[f64], betas: &[f64]) -> Result<Self> {
        kernel.check()?;
        require_within("the grid", [alphas.len(), betas.len()], MAX_CANDIDATES)?;
        require_parameters("alphas", alphas)?;
        require_parameters("betas", betas)?;
        Ok(Self { kernel, alphas: Ranked::new(alphas)?, betas: Ranked::new(betas)? })
    }

    /// Rectangles that are searched one after another, so that scratch memory stays bounded.
    pub(super) fn slabs(&self, outputs: usize) -> Result<Vec<(Range<usize>, Range<usize>)>> {
        // A square's totals fit in 2 MB, and its sums of all classes in 16 MB. A thin slab may be
        // longer, as far as the 16 bits that number a compact kernel's betas allow.
        let side = ((1 << 21) / outputs).isqrt().clamp(WIDTH, 512);
        let cut = |len: usize, across: usize| {
            let longest = (side * side / across.min(side)).min(32 * side);
            let step = len.div_ceil(len.div_ceil(longest));
            (0..len).step_by(step).map(move |start| start..(start + step).min(len))
        };
        let (height, width) = (self.alphas.sorted.len(), self.betas.sorted.len());
        cut(height, width)
            .flat_map(|rows| cut(width, height).map(move |columns| (rows.clone(), columns)))
            .try_vec()
    }

    /// The sizes of the distances, if any slab may need them.
    pub(super) fn probe(
        &self,
        validation: &Validation,
        control: &Control,
    ) -> Result<[Distances; 2]> {
        let few = self.alphas.sorted.len() * self.betas.sorted.len() <= FEW_CANDIDATES;
        match few || self.kernel.support().is_some() {
            true => Ok(Default::default()),
            false => super::probe::probe(validation.voters, control),
        }
    }

    /// Scores on the sorted lists, put back in the order of the given ones.
    pub(super) fn unsorted(&self, sorted: &Array2<f64>) -> Result<Array2<f64>> {
        let mut scores = zero_matrix(self.alphas.ranks.len(), self.betas.ranks.len())?;
        for (mut line, &row) in scores.outer_iter_mut().zip(&self.alphas.ranks) {
            line.iter_mut()
                .zip(&self.betas.ranks)
                .for_each(|(score, &column)| *score = sorted[[row, column]]);
        }
        Ok(scores)
    }

    pub(super) fn method(
        &self,
        validation: &Validation,
        rows: Range<usize>,
        columns: Range<usize>,
        distances: [Distances; 2],
        control: &Control,
    ) -> Result<Method<'_>> {
        let (alphas, betas) = (&self.alphas.sorted[rows], &self.betas.sorted[columns]);
        let voters = validation.voters;
        let way = match self.kernel.support() {
            _ if alphas.len() * betas.len() <= FEW_CANDIDATES => Way::Direct(self.kernel),
            Some(support) => Way::Compact(Compact::new(support, alphas, betas)?),
            None => Way::Smooth(Box::new(Plan::new(
                self.kernel,
                [alphas, betas],
                distances,
                voters,
                control.level,
            )?)),
        };
        Ok(Method { alphas, betas, way })
    }
}

/// The way one slab of the grid is summed.
pub(super) struct Method<'a> {
    pub(super) alphas: &'a [f64],
    betas: &'a [f64],
    way: Way<'a>,
}

enum Way<'a> {
    Direct(Kernel),
    Compact(Compact<'a>),
    Smooth(Box<Plan>),
}

#[derive(Default)]
pub(super) struct Scratch {
    direct: DirectScratch,
    padded: Vec<f64>,
    compact: compact::Scratch,
    smooth: smooth::Scratch,
}

impl Method<'_> {
    /// The step between rows of totals, which leaves room for a last, partial vector.
    pub(super) fn stride(&self) -> usize {
        self.betas.len() + LANES
    }

    pub(super) fn approximates(&self) -> bool {
        matches!(self.way, Way::Smooth(_))
    }

    pub(super) fn sum(
        &self,
        neighbours: &Neighbours,
        floor: impl Fn(usize) -> f64,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        match &self.way {
            Way::Smooth(plan) => {
                smooth::sum(plan, neighbours, &floor, &mut scratch.smooth, sink, control)
            }
            Way::Compact(compact) => compact.sum(neighbours, &mut scratch.compact, sink, control),
            Way::Direct(kernel) => self.sum_directly(*kernel, neighbours, scratch, sink, control),
        }
    }

    fn sum_directly(
        &self,
        kernel: Kernel,
        neighbours: &Neighbours,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        for (a, &alpha) in self.alphas.iter().enumerate() {
            for (b, &beta) in self.betas.iter().enumerate() {
                let sums = neighbours.vote(
                    control.level,
                    kernel,
                    Candidate { alpha, beta },
                    &mut scratch.direct,
                )?;
                scratch.padded.refill(sums.iter().flat_map(|&sum| [sum; WIDTH]))?;
                sink.take(Block {
                    sums: &scratch.padded,
                    width: WIDTH,
                    alphas: a..a + 1,
                    betas: b..b + 1,
                });
            }
        }
        Ok(())
    }
}
