//! Smooth kernels: sum at the nodes of each tile, interpolate, and refine the tiles that fail.

use std::ops::Range;

use super::axis::{Axis, NODES, Nodes, Panel, Tile, trim};
use super::exact::Reference;
use super::expansion::Cells;
use super::interpolate::{self, Verdict};
use super::sink::Sink;
use super::{exact, transform};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, Level, extent};
use crate::voters::ballot::Ballot;
use crate::{Control, Kernel, Voters};

/// A voter is dropped from a tile where its weight stays `exp(-50)` below another's.
const NEGLIGIBLE_FALL: f64 = 50.0;

const FEW_VOTERS: usize = 24;

pub(super) struct Smooth {
    kernel: Kernel,
    axes: [Axis; 2],
    cells: [Cells; 2],
    fall: f64,
    level: Level,
}

#[derive(Default)]
pub(super) struct Scratch {
    covers: [Vec<usize>; 2],
    sums: Buffer,
    patch: Buffer,
    transform: transform::Scratch,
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
    ) -> Result<Self> {
        let lightest = voters.eligible.iter().map(|&row| voters.weights[row]).fold(1.0, f64::min);
        let axes = [Axis::new(alphas)?, Axis::new(betas)?];
        let cells = [Cells::of_inputs(axes[0].largest), Cells::of_predictions(axes[1].largest)];
        Ok(Self { kernel, axes, cells, fall: NEGLIGIBLE_FALL - lightest.ln(), level })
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
            axis.cover(gentle_change(self.kernel) / (greatest - least), cover)?;
        }
        let expanded = self.kernel.separates()
            && scratch
                .transform
                .expand(self.level, &self.axes, self.cells, &covers, extents, ballot)?;
        let mut row = Row { smooth: self, floor, scratch, sink, control };
        for &beta in &covers[1] {
            for &alpha in &covers[0] {
                row.solve([alpha, beta], ballot, expanded)?;
            }
        }
        scratch.covers = covers;
        Ok(())
    }

    fn tile(&self, [alpha, beta]: [usize; 2]) -> Tile<'_> {
        Tile { alpha: &self.axes[0].panels[alpha], beta: &self.axes[1].panels[beta] }
    }
}

/// Interpolation is likely to hold on a panel across which `D` changes by less than this. A guess
/// that is too bold wastes the sums of a tile, and these are the quickest ones measured.
fn gentle_change(kernel: Kernel) -> f64 {
    match kernel {
        _ if kernel.separates() => 9.0,
        Kernel::Exponential { .. } => 0.3,
        _ => 2.0,
    }
}

impl Row<'_> {
    /// Takes one tile to the sink. `expanded` says that the moments of `ballot` are at hand.
    fn solve(&mut self, panels: [usize; 2], ballot: &Ballot, expanded: bool) -> Result<()> {
        let tile = self.smooth.tile(panels);
        let Scratch { transform, sums, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(ballot.channels()))?;
        let missing = match expanded {
            true => transform.sum(self.smooth.level, tile, panels, self.floor, sums)?,
            false => [u16::MAX; NODES],
        };
        if tile.is_short() {
            self.patch(
                tile,
                [0..tile.alpha.node_count(), 0..tile.beta.node_count()],
                &missing,
                ballot,
            )?;
            self.finish(panels, ballot, false)
        } else if missing == Nodes::default() {
            self.finish(panels, ballot, true)
        } else {
            self.pruned(tile, ballot, |row, near, reference| {
                let Scratch { sums, exact, .. } = &mut *row.scratch;
                exact::sum(
                    row.control,
                    row.smooth.kernel,
                    tile,
                    near,
                    reference,
                    exact,
                    sums.take(tile.size(near.channels()))?,
                )?;
                row.finish(panels, near, false)
            })
        }
    }

    /// Takes the node sums in `scratch.sums` to the sink, or halves the tile.
    fn finish(&mut self, panels: [usize; 2], ballot: &Ballot, expanded: bool) -> Result<()> {
        let tile = self.smooth.tile(panels);
        let Scratch { sums, interpolate, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(ballot.channels()))?;
        let Verdict::Rough(rough) =
            interpolate.spread(self.smooth.level, tile, sums, ballot, self.floor, self.sink)?
        else {
            return Ok(());
        };
        let alphas = tile.alpha.halves.filter(|_| rough[0]);
        let betas = tile.beta.halves.filter(|_| rough[1]);
        for &alpha in alphas.as_ref().map_or(&panels[..1], |halves| halves) {
            for &beta in betas.as_ref().map_or(&panels[1..], |halves| halves) {
                self.solve([alpha, beta], ballot, expanded)?;
            }
        }
        Ok(())
    }

    /// Sums exactly the `missing` nodes within a rectangle of a short tile. Nothing is
    /// interpolated there, so each node may have a scale of its own.
    fn patch(
        &mut self,
        whole: Tile,
        [rows, columns]: [Range<usize>; 2],
        missing: &Nodes,
        ballot: &Ballot,
    ) -> Result<()> {
        let is_missing = |row: usize, column: usize| missing[row] >> column & 1 == 1;
        let rows = trim(rows, |row| columns.clone().any(|column| is_missing(row, column)));
        let columns = trim(columns, |column| rows.clone().any(|row| is_missing(row, column)));
        if rows.is_empty() {
            return Ok(());
        }
        let alpha = Panel::short(&whole.alpha.nodes[rows.clone()], 0);
        let beta = Panel::short(&whole.beta.nodes[columns.clone()], 0);
        let tile = Tile { alpha: &alpha, beta: &beta };
        let Smooth { kernel, level, .. } = *self.smooth;
        self.pruned(tile, ballot, |row, near, reference| {
            // A patch that spans decades is quicker in quarters, most of which have few voters.
            let crowded = near.len() > FEW_VOTERS && kernel != Kernel::Cauchy;
            if crowded && !exact::factors_are_safe(level, tile, near, reference, 1.0) {
                let halves = |range: &Range<usize>| {
                    [
                        range.start..range.start + range.len() / 2,
                        range.start + range.len() / 2..range.end,
                    ]
                };
                return halves(&rows).into_iter().try_for_each(|rows| {
                    halves(&columns).into_iter().try_for_each(|columns| {
                        row.patch(whole, [rows.clone(), columns], missing, near)
                    })
                });
            }
            let Scratch { sums, patch, exact, .. } = &mut *row.scratch;
            let patch = patch.take(tile.size(near.channels()))?;
            exact::sum(row.control, kernel, tile, near, reference, exact, patch)?;
            let lines = sums[rows.start * near.channels() * NODES..].chunks_exact_mut(NODES);
            lines.zip(patch.chunks_exact(NODES)).for_each(|(line, patch)| {
                line[columns.clone()].copy_from_slice(&patch[..columns.len()])
            });
            Ok(())
        })
    }

    /// Calls `work` with the voters that matter on `tile`.
    fn pruned(
        &mut self,
        tile: Tile,
        ballot: &Ballot,
        work: impl FnOnce(&mut Self, &Ballot, Reference) -> Result<()>,
    ) -> Result<()> {
        self.control.check()?;
        let Smooth { kernel, fall, level, .. } = *self.smooth;
        let mut spare = self.scratch.ballots.pop().unwrap_or_default();
        let (near, reference) =
            exact::prune(level, kernel, fall, tile, ballot, &mut spare, &mut self.scratch.exact)?;
        work(self, near, reference)?;
        self.scratch.ballots.try_push(spare)
    }
}
