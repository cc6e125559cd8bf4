//! A grid of candidates: sorted, cut into parts that bound the memory, and each given a method.

use std::ops::Range;

use ndarray::{Array2, s};

use super::block::{Block, Consumer};
use super::compact::{self, Compact};
use super::probe::{Distances, probe};
use super::smooth::{self, Plan, Tolerance};
use crate::runtime::error::Result;
use crate::runtime::limits::{MAX_CANDIDATES, require_parameters, require_within};
use crate::runtime::memory::{Grow, TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::runtime::simd::{LANES, Level, WIDTH};
use crate::voters::neighbours::{DirectScratch, Neighbours};
use crate::{Candidate, Control, Kernel, Voters};

/// Grids this small are summed one candidate at a time, which costs less than any preparation.
const FEW_CANDIDATES: usize = 4;

/// The distinct values of a list in rising order, and the rank of each of its entries.
pub(crate) struct Ranked {
    pub(crate) sorted: Vec<f64>,
    pub(crate) ranks: Vec<usize>,
}

impl Ranked {
    pub(crate) fn new(values: &[f64]) -> Result<Self> {
        let mut sorted = copied(values)?;
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.dedup();
        let ranks = values.iter().map(|value| sorted.partition_point(|other| other < value));
        Ok(Self { ranks: ranks.try_vec()?, sorted })
    }
}

pub(super) struct Grid {
    kernel: Kernel,
    alphas: Ranked,
    betas: Ranked,
}

impl Grid {
    pub(super) fn new(kernel: Kernel, [alphas, betas]: [&[f64]; 2]) -> Result<Self> {
        kernel.check()?;
        require_within("the grid", [alphas.len(), betas.len()], MAX_CANDIDATES)?;
        require_parameters("alphas", alphas)?;
        require_parameters("betas", betas)?;
        Ok(Self { kernel, alphas: Ranked::new(alphas)?, betas: Ranked::new(betas)? })
    }

    /// The numbers of distinct alphas and betas.
    pub(super) fn shape(&self) -> [usize; 2] {
        [self.alphas.sorted.len(), self.betas.sorted.len()]
    }

    /// Rectangles of the sorted grid, which are searched one after another.
    pub(super) fn parts(&self, outputs: usize) -> impl Iterator<Item = [Range<usize>; 2]> {
        // A square's totals fit in 2 MB, and its sums of all classes in 16 MB. A thin part may be
        // longer, as far as the 16 bits that number a compact kernel's betas allow.
        let side = ((1 << 21) / outputs).isqrt().clamp(WIDTH, 512);
        let cut = move |len: usize, across: usize| {
            let longest = (side * side / across.min(side)).min(32 * side);
            let step = len.div_ceil(len.div_ceil(longest));
            (0..len).step_by(step).map(move |start| start..(start + step).min(len))
        };
        let [height, width] = self.shape();
        cut(height, width)
            .flat_map(move |rows| cut(width, height).map(move |columns| [rows.clone(), columns]))
    }

    pub(super) fn axes(&self, [rows, columns]: [Range<usize>; 2]) -> [&[f64]; 2] {
        [&self.alphas.sorted[rows], &self.betas.sorted[columns]]
    }

    /// The sizes of the distances, if any part may need them.
    pub(super) fn probe(&self, voters: &Voters, control: &Control) -> Result<[Distances; 2]> {
        let [height, width] = self.shape();
        match height * width <= FEW_CANDIDATES || self.kernel.support().is_some() {
            true => Ok(Default::default()),
            false => probe(voters, control),
        }
    }

    /// The scores that `search` finds for each part, in the order of the given lists.
    pub(super) fn scores(
        &self,
        outputs: usize,
        search: impl Fn([&[f64]; 2]) -> Result<Array2<f64>>,
    ) -> Result<Array2<f64>> {
        let mut sorted = zero_matrix(self.alphas.sorted.len(), self.betas.sorted.len())?;
        for part in self.parts(outputs) {
            let [rows, columns] = part.clone();
            sorted.slice_mut(s![rows, columns]).assign(&search(self.axes(part))?);
        }
        let (height, width) = (self.alphas.ranks.len(), self.betas.ranks.len());
        let mut scores = zeros(height * width)?;
        self.unsort(&sorted.into_raw_vec_and_offset().0, 1, &mut scores);
        Ok(into_matrix(scores, height, width))
    }

    /// Copies `size` values for each candidate from the sorted grid to the order of the given lists.
    #[inline]
    pub(super) fn unsort(&self, sorted: &[f64], size: usize, out: &mut [f64]) {
        for (out, &row) in out.chunks_mut(self.betas.ranks.len() * size).zip(&self.alphas.ranks) {
            let line = &sorted[row * self.betas.sorted.len() * size..];
            for (out, &column) in out.chunks_exact_mut(size).zip(&self.betas.ranks) {
                out.iter_mut().zip(&line[column * size..]).for_each(|(out, value)| *out = *value);
            }
        }
    }
}

/// How one part of the grid is summed.
pub(super) struct Method<'a> {
    /// The alphas and the betas, rising strictly.
    pub(super) axes: [&'a [f64]; 2],
    algorithm: Algorithm<'a>,
}

enum Algorithm<'a> {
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

impl<'a> Method<'a> {
    pub(super) fn new(
        kernel: Kernel,
        axes: [&'a [f64]; 2],
        distances: [Distances; 2],
        voters: &Voters,
        level: Level,
    ) -> Result<Self> {
        let algorithm = match kernel.support() {
            _ if axes[0].len() * axes[1].len() <= FEW_CANDIDATES => Algorithm::Direct(kernel),
            Some(support) => Algorithm::Compact(Compact::new(support, axes)?),
            None => Algorithm::Smooth(Plan::new(kernel, axes, distances, voters, level)?.into()),
        };
        Ok(Self { axes, algorithm })
    }

    pub(super) fn approximates(&self) -> bool {
        matches!(self.algorithm, Algorithm::Smooth(_))
    }

    /// Hands `consume` one row's kernel sums at every candidate.
    pub(super) fn sum(
        &self,
        near: &Neighbours,
        tolerance: Tolerance,
        Scratch { direct, padded, compact, smooth }: &mut Scratch,
        consume: &mut Consumer,
        control: &Control,
    ) -> Result<()> {
        let kernel = match &self.algorithm {
            Algorithm::Smooth(plan) => return plan.sum(near, tolerance, smooth, consume, control),
            Algorithm::Compact(sweep) => return sweep.sum(near, compact, consume, control),
            Algorithm::Direct(kernel) => *kernel,
        };
        for (a, &alpha) in self.axes[0].iter().enumerate() {
            for (b, &beta) in self.axes[1].iter().enumerate() {
                let sums = near.sums(control.level, kernel, Candidate { alpha, beta }, direct)?;
                padded.refill(sums.iter().flat_map(|&sum| [sum; LANES]))?;
                consume(Block { sums: padded, width: LANES, alphas: a..a + 1, betas: b..b + 1 });
            }
        }
        Ok(())
    }
}
