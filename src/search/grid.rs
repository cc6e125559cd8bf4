//! A grid of candidates: sorted, cut into slabs, and each slab given a method.

use std::ops::Range;

use super::Validation;
use super::compact::{self, Compact};
use super::sink::{Block, Sink};
use super::smooth::{self, Smooth};
use crate::runtime::error::Result;
use crate::runtime::limits::{MAX_CANDIDATES, require_parameters, require_within};
use crate::runtime::memory::{Grow, TryVec, copied};
use crate::runtime::simd::{LANES, WIDTH};
use crate::voters::ballot::{Ballot, Candidate, Tally};
use crate::{Control, Kernel};

/// Grids this small are summed one candidate at a time.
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
    kernel: Kernel,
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

    pub(super) fn method(
        &self,
        validation: &Validation,
        rows: Range<usize>,
        columns: Range<usize>,
        control: &Control,
    ) -> Result<Method<'_>> {
        let (alphas, betas) = (&self.alphas.sorted[rows], &self.betas.sorted[columns]);
        let voters = validation.voters;
        let way = match self.kernel.support() {
            _ if alphas.len() * betas.len() <= FEW_CANDIDATES => Way::Direct(self.kernel),
            Some(support) => Way::Compact(Compact::new(support, alphas, betas)?),
            None => Way::Smooth(Smooth::new(self.kernel, alphas, betas, voters, control.level)?),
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
    Smooth(Smooth),
}

#[derive(Default)]
pub(super) struct Scratch {
    direct: Tally,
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
        ballot: &Ballot,
        floor: impl Fn(usize) -> f64,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        match &self.way {
            Way::Smooth(smooth) => smooth.sum(ballot, &floor, &mut scratch.smooth, sink, control),
            Way::Compact(compact) => compact.sum(ballot, &mut scratch.compact, sink, control),
            Way::Direct(kernel) => self.sum_directly(*kernel, ballot, scratch, sink, control),
        }
    }

    fn sum_directly(
        &self,
        kernel: Kernel,
        ballot: &Ballot,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        for (a, &alpha) in self.alphas.iter().enumerate() {
            for (b, &beta) in self.betas.iter().enumerate() {
                let sums = ballot.vote(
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
