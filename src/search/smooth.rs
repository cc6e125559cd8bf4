//! Smooth kernels: a descent through the tiles of one row.
//!
//! On the way down, voters that weigh nothing on a tile are dropped. The sums at a tile's nodes come
//! from the row's moments while many voters are left, and else directly. They are interpolated to
//! the candidates, and a tile on which that would be too rough is halved.

use super::axis::{NODES, Tile};
use super::exact;
use super::interpolate::{self, TOLERANCE, Verdict};
use super::plan::Plan;
use super::prune::{self, Reference};
use super::sink::{Block, Sink};
use super::transform::{Request, Transform};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, Level, WIDTH, extent};
use crate::voters::neighbours::Neighbours;
use crate::{Control, Kernel};

/// With more voters than this, a short tile that spans decades is quicker in quarters.
const CROWD: usize = 8;

#[derive(Default)]
pub(super) struct Scratch {
    sums: Buffer,
    transform: Transform,
    exact: exact::Scratch,
    prune: prune::Scratch,
    interpolate: interpolate::Scratch,
    /// One pruned neighbours for each level of the descent.
    ballots: Vec<Neighbours>,
}

/// The work on one scored row.
struct Row<'a> {
    plan: &'a Plan,
    /// All of the row's voters, and their greatest distances.
    neighbours: &'a Neighbours,
    greatest: [f64; 2],
    /// A tile with more voters than this is summed from the moments.
    many: usize,
    /// The row's [`negligible`] weight, once it has been needed.
    negligible: Option<f64>,
    floor: &'a dyn Fn(usize) -> f64,
    scratch: &'a mut Scratch,
    sink: &'a mut dyn Sink,
    control: &'a Control,
}

/// Takes a row's sums at every candidate to the sink.
pub(super) fn sum(
    plan: &Plan,
    neighbours: &Neighbours,
    floor: &dyn Fn(usize) -> f64,
    scratch: &mut Scratch,
    sink: &mut dyn Sink,
    control: &Control,
) -> Result<()> {
    let extents = [extent(plan.level, &neighbours.u), extent(plan.level, &neighbours.v)];
    let many = plan.shape(neighbours, extents).map_or(usize::MAX, |(shape, many)| {
        scratch.transform.begin(shape);
        many
    });
    let greatest = extents.map(|(_, greatest)| greatest);
    let mut row =
        Row { plan, neighbours, greatest, many, negligible: None, floor, scratch, sink, control };
    row.descend([plan.axes[0].root(), plan.axes[1].root()], neighbours)
}

impl Row<'_> {
    /// Takes one tile to the sink. `near` holds the voters that matter on its parent.
    fn descend(&mut self, panels: [usize; 2], near: &Neighbours) -> Result<()> {
        let tile = self.plan.tile(panels);
        match self.plan.thins_out(tile) {
            true => self.pruned(tile, near, |row, near, reference| {
                row.solve(panels, near, Some(reference))
            }),
            false => self.solve(panels, near, None),
        }
    }

    /// `reference` is given if `near` was pruned for this very tile.
    fn solve(
        &mut self,
        panels: [usize; 2],
        near: &Neighbours,
        reference: Option<Reference>,
    ) -> Result<()> {
        let tile = self.plan.tile(panels);
        if near.len() == 1 {
            return self.follow(tile, near);
        }
        if tile.alpha.is_wide || tile.beta.is_wide {
            return self.halve(panels, [tile.alpha.is_wide, tile.beta.is_wide], near);
        }
        if let Some(mixture) = &self.plan.mixture
            && near.len() > self.many
            && self.plan.covers(tile, self.greatest)
        {
            self.control.check()?;
            let Scratch { transform, sums, .. } = &mut *self.scratch;
            let request =
                Request { mixture, neighbours: self.neighbours, tile, panels, floor: self.floor };
            if transform.sum(self.plan.level, &request, sums.take(tile.size(near.channels()))?)? {
                return self.finish(panels, near);
            }
        }
        match reference {
            Some(reference) => self.sum_directly(panels, near, reference),
            None => self.pruned(tile, near, |row, near, reference| {
                row.sum_directly(panels, near, reference)
            }),
        }
    }

    fn sum_directly(
        &mut self,
        panels: [usize; 2],
        near: &Neighbours,
        reference: Reference,
    ) -> Result<()> {
        let (tile, Plan { kernel, level, .. }) = (self.plan.tile(panels), self.plan);
        let safe = exact::factors_are_safe(*level, tile, near, reference);
        let stretched = [tile.alpha, tile.beta].map(|panel| panel.halves.is_some());
        let prunable = near.len() > CROWD && *kernel != Kernel::Cauchy;
        if !safe && prunable && stretched.contains(&true) {
            return self.halve(panels, stretched, near);
        }
        let Scratch { sums, exact, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(near.channels()))?;
        exact::Sum { control: self.control, tile, neighbours: near, reference }
            .fill(*kernel, safe, exact, sums)?;
        self.finish(panels, near)
    }

    /// Takes the node sums in `scratch.sums` to the sink, or halves the tile.
    fn finish(&mut self, panels: [usize; 2], near: &Neighbours) -> Result<()> {
        let tile = self.plan.tile(panels);
        let Scratch { sums, interpolate, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(near.channels()))?;
        match interpolate.spread(self.plan.level, tile, sums, near, self.floor, self.sink)? {
            Verdict::Done => Ok(()),
            Verdict::Rough([alpha, beta]) => self.halve(
                panels,
                [alpha && !tile.alpha.is_short(), beta && !tile.beta.is_short()],
                near,
            ),
        }
    }

    fn halve(&mut self, panels: [usize; 2], along: [bool; 2], near: &Neighbours) -> Result<()> {
        let tile = self.plan.tile(panels);
        let alphas = tile.alpha.halves.filter(|_| along[0]);
        let betas = tile.beta.halves.filter(|_| along[1]);
        for &alpha in alphas.as_ref().map_or(&panels[..1], |halves| halves) {
            for &beta in betas.as_ref().map_or(&panels[1..], |halves| halves) {
                self.descend([alpha, beta], near)?;
            }
        }
        Ok(())
    }

    /// A lone voter decides every candidate of a tile.
    fn follow(&mut self, tile: Tile, near: &Neighbours) -> Result<()> {
        let (betas, width) = (&tile.beta.points, tile.beta.points.len().next_multiple_of(WIDTH));
        let sums = self.scratch.sums.take(NODES * near.channels() * width)?;
        for (line, channel) in sums
            .chunks_exact_mut(width)
            .zip((0..near.channels()).cycle())
            .take(tile.size(near.channels()) / NODES)
        {
            line.fill(match near.ends.get(channel) {
                Some(_) => near.weights[near.segment(channel)].iter().sum(),
                None => near.values[0],
            });
        }
        for first in tile.alpha.points.clone().step_by(NODES) {
            let alphas = first..(first + NODES).min(tile.alpha.points.end);
            self.sink.take(Block { sums, width, alphas, betas: betas.clone() });
        }
        Ok(())
    }

    /// Calls `work` with the voters that matter on `tile`.
    fn pruned(
        &mut self,
        tile: Tile,
        near: &Neighbours,
        work: impl FnOnce(&mut Self, &Neighbours, Reference) -> Result<()>,
    ) -> Result<()> {
        self.control.check()?;
        let negligible = *self
            .negligible
            .get_or_insert_with(|| negligible(self.plan.level, self.neighbours, self.floor));
        let mut spare = self.scratch.ballots.pop().unwrap_or_default();
        let (near, reference) =
            self.scratch.prune.prune(self.plan, negligible, tile, near, &mut spare)?;
        work(self, near, reference)?;
        self.scratch.ballots.try_push(spare)
    }
}

/// A kernel weight so small that all voters at once, with that weight, stay within the allowed
/// error of every channel, beside one voter whose sample weight and kernel weight are 1.
fn negligible(level: Level, neighbours: &Neighbours, floor: &dyn Fn(usize) -> f64) -> f64 {
    let (least, greatest) = extent(level, &neighbours.values);
    let weights = (0..neighbours.weight_channels())
        .map(|channel| if neighbours.is_regression() { 1.0 } else { floor(channel) });
    let values = neighbours.is_regression().then(|| floor(1) / greatest.max(-least));
    // Sample weights are at most 1. A floor of 0 over values of 0 asks for nothing.
    TOLERANCE * weights.chain(values).fold(1.0, f64::min) / neighbours.len() as f64
}
