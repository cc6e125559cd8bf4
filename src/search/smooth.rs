//! Smooth kernels: sum at the nodes of each tile, interpolate, and refine the tiles that fail.

use super::axis::{Axis, Tile};
use super::interpolate::{self, Verdict};
use super::sink::Sink;
use super::{exact, moments};
use crate::ballot::Ballot;
use crate::error::Result;
use crate::simd::{Buffer, Level, extent};
use crate::{Control, Kernel, Voters};

/// A voter is dropped from a tile where its weight stays `exp(-50)` below another's.
const NEGLIGIBLE_FALL: f64 = 50.0;

pub(super) struct Smooth {
    kernel: Kernel,
    axes: [Axis; 2],
    fall: f64,
    level: Level,
}

#[derive(Default)]
pub(super) struct Scratch {
    covers: [Vec<usize>; 2],
    sums: Buffer,
    moments: moments::Scratch,
    exact: exact::Scratch,
    interpolate: interpolate::Scratch,
    /// One pruned ballot for each level of refinement.
    ballots: Vec<Ballot>,
}

/// The work on one scored row.
struct Row<'a> {
    smooth: &'a Smooth,
    floor: &'a dyn Fn(usize) -> f64,
    scratch: &'a mut Scratch,
    sink: &'a mut dyn Sink,
    control: &'a Control,
}

impl Smooth {
    pub(super) fn new(
        kernel: Kernel,
        alphas: &[f64],
        betas: &[f64],
        voters: &Voters,
        level: Level,
    ) -> Self {
        let lightest = voters.eligible.iter().map(|&row| voters.weights[row]).fold(1.0, f64::min);
        Self {
            kernel,
            axes: [Axis::new(alphas), Axis::new(betas)],
            fall: NEGLIGIBLE_FALL - lightest.ln(),
            level,
        }
    }

    pub(super) fn sum(
        &self,
        ballot: &Ballot,
        floor: &dyn Fn(usize) -> f64,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        let extents = [extent(self.level, &ballot.u), extent(self.level, &ballot.v)];
        let mut covers = std::mem::take(&mut scratch.covers);
        for ((axis, (least, greatest)), cover) in self.axes.iter().zip(extents).zip(&mut covers) {
            axis.cover(greatest - least, cover);
        }
        let expanded = self.kernel.separates()
            && scratch.moments.expand(self.level, &self.axes, &covers, extents, ballot);
        let mut row = Row { smooth: self, floor, scratch, sink, control };
        for (column, &beta) in covers[1].iter().enumerate() {
            for &alpha in &covers[0] {
                let tile = self.tile([alpha, beta]);
                let Scratch { moments, sums, .. } = &mut *row.scratch;
                if expanded
                    && moments.sum(
                        self.level,
                        tile,
                        [alpha, column],
                        floor,
                        sums.take(tile.size(ballot.channels())),
                    )
                {
                    row.finish([alpha, beta], ballot)?;
                } else {
                    row.refine([alpha, beta], ballot)?;
                }
            }
        }
        scratch.covers = covers;
        Ok(())
    }

    fn tile(&self, [alpha, beta]: [usize; 2]) -> Tile<'_> {
        Tile { alpha: &self.axes[0].panels[alpha], beta: &self.axes[1].panels[beta] }
    }
}

impl Row<'_> {
    /// Sums a tile's nodes exactly, over the voters that matter there.
    fn refine(&mut self, panels: [usize; 2], ballot: &Ballot) -> Result<()> {
        self.control.check()?;
        let Smooth { kernel, fall, level, .. } = *self.smooth;
        let tile = self.smooth.tile(panels);
        let mut spare = self.scratch.ballots.pop().unwrap_or_default();
        let (near, reference) =
            exact::prune(level, kernel, fall, tile, ballot, &mut spare, &mut self.scratch.exact);
        let sums = self.scratch.sums.take(tile.size(ballot.channels()));
        exact::sum(self.control, kernel, tile, near, reference, &mut self.scratch.exact, sums)?;
        self.finish(panels, near)?;
        self.scratch.ballots.push(spare);
        Ok(())
    }

    /// Takes the node sums in `scratch.sums` to the sink, or halves the tile.
    fn finish(&mut self, panels: [usize; 2], ballot: &Ballot) -> Result<()> {
        let tile = self.smooth.tile(panels);
        let Scratch { sums, interpolate, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(ballot.channels()));
        let Verdict::Rough(rough) =
            interpolate.spread(self.smooth.level, tile, sums, ballot, self.floor, self.sink)
        else {
            return Ok(());
        };
        let alphas = tile.alpha.halves.filter(|_| rough[0]);
        let betas = tile.beta.halves.filter(|_| rough[1]);
        for &alpha in alphas.as_ref().map_or(&panels[..1], |halves| halves) {
            for &beta in betas.as_ref().map_or(&panels[1..], |halves| halves) {
                self.refine([alpha, beta], ballot)?;
            }
        }
        Ok(())
    }
}
