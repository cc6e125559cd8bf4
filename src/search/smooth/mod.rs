//! Kernel sums for the smooth kernels, by a recursion over the tiles of the grid.
//!
//! On the way down, voters whose weight on a tile is negligible are pruned. The sums at a tile's
//! nodes come from the row's moments while many voters are left, and otherwise directly. They are
//! interpolated to the candidates, and a tile on which that would be too rough is halved.
//!
//! | Step | Modules |
//! | --- | --- |
//! | Choices made once for a search | `plan`, `axis`, `mixture` |
//! | Sums over few voters | `prune`, `direct` |
//! | Sums over many voters | `cells`, `moments`, `expansion`, `transform` |
//! | From nodes to candidates | `chebyshev`, `interpolate`, `scores` |

mod axis;
mod cells;
mod chebyshev;
mod direct;
mod expansion;
mod interpolate;
mod mixture;
mod moments;
mod plan;
mod prune;
mod scores;
mod transform;

use self::direct::DirectSum;
use self::interpolate::Interpolator;
pub(super) use self::plan::Plan;
use self::prune::Reference;
pub(super) use self::scores::scores;
use self::transform::Transform;
use super::block::Consumer;
use crate::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, Level, extent};
use crate::voters::neighbours::Neighbours;

/// A tenth of what a score is held to, as a loss can double an error and several errors add up.
const RELATIVE_ERROR: f64 = 1e-9;

/// A kernel sum `S` may be off by `RELATIVE_ERROR (|S| + scale W)`, where `W` is the total weight.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// The scored row's class; 0 in regression.
    pub(super) class: usize,
    /// The scale of that class's component.
    pub(super) true_class: f64,
    /// The scale of the other components.
    pub(super) residual: f64,
}

impl Tolerance {
    #[inline(always)]
    fn scale(self, component: usize) -> f64 {
        if component == self.class { self.true_class } else { self.residual }
    }

    /// A kernel weight so small that all voters together may be dropped at that weight, beside one
    /// voter with `w K(D) = 1`. Sample weights are at most 1.
    fn negligible_weight(self, level: Level, near: &Neighbours) -> f64 {
        let (least, greatest) = extent(level, &near.values);
        let scale = match near.is_regression() {
            true => self.residual / greatest.max(-least),
            false => (0..near.classes()).map(|class| self.scale(class)).fold(1.0, f64::min),
        };
        // `min` also replaces the NaN of a constant target.
        RELATIVE_ERROR * scale.min(1.0) / near.len() as f64
    }
}

#[derive(Default)]
pub(super) struct Scratch {
    /// The sums at the nodes of the current tile.
    sums: Buffer,
    transform: Transform,
    factors: [Buffer; 2],
    interpolator: Interpolator,
    /// For each vector of voters, a bit for each that pruning keeps.
    kept: Vec<u8>,
    /// The pruned voters at each depth of the recursion.
    pruned: Vec<Neighbours>,
}

/// The work on one scored row. A tile is named by the indices of its two intervals.
struct Row<'a, 'b> {
    plan: &'a Plan,
    /// All of the row's voters, and their greatest `u` and `v`.
    all: &'a Neighbours,
    greatest: [f64; 2],
    /// A tile with more voters than this is summed from the moments.
    many: usize,
    tolerance: Tolerance,
    /// [`Tolerance::negligible_weight`], once it has been needed.
    negligible: Option<f64>,
    scratch: &'a mut Scratch,
    consume: &'a mut Consumer<'b>,
    control: &'a Control,
}

impl Plan {
    /// Hands `consume` one row's kernel sums at every candidate.
    pub(super) fn sum(
        &self,
        all: &Neighbours,
        tolerance: Tolerance,
        scratch: &mut Scratch,
        consume: &mut Consumer,
        control: &Control,
    ) -> Result<()> {
        let extents = [extent(self.level, &all.u), extent(self.level, &all.v)];
        let many = self.layout(all, extents).map_or(usize::MAX, |(layout, many)| {
            scratch.transform.begin_row(layout);
            many
        });
        let (plan, greatest, negligible) = (self, extents.map(|(_, greatest)| greatest), None);
        Row { plan, all, greatest, many, tolerance, negligible, scratch, consume, control }
            .descend(self.trees.each_ref().map(|tree| tree.len() - 1), all)
    }
}

impl Row<'_, '_> {
    /// `near` holds the voters that matter on the tile's parent.
    fn descend(&mut self, id: [usize; 2], near: &Neighbours) -> Result<()> {
        match self.plan.is_worth_pruning(self.plan.tile(id)) {
            true => {
                self.pruned(id, near, |row, near, reference| row.sum(id, near, Some(reference)))
            }
            false => self.sum(id, near, None),
        }
    }

    /// `reference` is given if `near` was pruned for this very tile.
    fn sum(
        &mut self,
        id: [usize; 2],
        near: &Neighbours,
        reference: Option<Reference>,
    ) -> Result<()> {
        let (plan, tile) = (self.plan, self.plan.tile(id));
        if tile.alpha.is_wide || tile.beta.is_wide {
            return self.halve(id, [tile.alpha.is_wide, tile.beta.is_wide], near);
        }
        if let Some(mixture) =
            plan.mixture_on(tile, self.greatest).filter(|_| near.len() > self.many)
        {
            self.control.check()?;
            let Scratch { transform, sums, .. } = &mut *self.scratch;
            let sums = sums.take(tile.size(near.components()))?;
            if transform.sum(plan, mixture, id, self.all, self.tolerance, sums)? {
                return self.interpolate(id, near);
            }
        }
        match reference {
            Some(reference) => self.sum_directly(id, near, reference),
            None => {
                self.pruned(id, near, |row, near, reference| row.sum_directly(id, near, reference))
            }
        }
    }

    fn sum_directly(
        &mut self,
        id: [usize; 2],
        near: &Neighbours,
        reference: Reference,
    ) -> Result<()> {
        let (tile, kernel) = (self.plan.tile(id), self.plan.kernel);
        let direct = DirectSum { control: self.control, tile, near, reference };
        let can_factor = direct.can_factor();
        // On a tile that spans decades, smaller tiles prune more, unless the kernel has heavy tails.
        let has_halves = [tile.alpha, tile.beta].map(|interval| interval.halves.is_some());
        if !can_factor && !kernel.has_heavy_tail() && has_halves.contains(&true) {
            return self.halve(id, has_halves, near);
        }
        let Scratch { sums, factors, .. } = &mut *self.scratch;
        direct.fill(kernel, can_factor, factors, sums.take(tile.size(near.components()))?)?;
        self.interpolate(id, near)
    }

    /// Interpolates `scratch.sums` to the candidates, or halves the tile where that is too rough.
    fn interpolate(&mut self, id: [usize; 2], near: &Neighbours) -> Result<()> {
        let (tile, level) = (self.plan.tile(id), self.plan.level);
        let Scratch { sums, interpolator, .. } = &mut *self.scratch;
        let sums = sums.take(tile.size(near.components()))?;
        let rough = match tile.is_short()
            || interpolator.detrend(level, tile, sums, near, self.tolerance)?
        {
            true => interpolator.interpolate(level, tile, sums, self.consume)?,
            false => [!tile.alpha.is_short(), !tile.beta.is_short()],
        };
        if rough.contains(&true) { self.halve(id, rough, near) } else { Ok(()) }
    }

    fn halve(&mut self, id: [usize; 2], along: [bool; 2], near: &Neighbours) -> Result<()> {
        let tile = self.plan.tile(id);
        let alphas = tile.alpha.halves.filter(|_| along[0]);
        let betas = tile.beta.halves.filter(|_| along[1]);
        for &alpha in alphas.as_ref().map_or(&id[..1], |halves| halves) {
            for &beta in betas.as_ref().map_or(&id[1..], |halves| halves) {
                self.descend([alpha, beta], near)?;
            }
        }
        Ok(())
    }

    /// Calls `work` with the voters that matter on a tile.
    fn pruned(
        &mut self,
        id: [usize; 2],
        near: &Neighbours,
        work: impl FnOnce(&mut Self, &Neighbours, Reference) -> Result<()>,
    ) -> Result<()> {
        self.control.check()?;
        let Self { plan, all, tolerance, .. } = *self;
        let negligible =
            *self.negligible.get_or_insert_with(|| tolerance.negligible_weight(plan.level, all));
        let mut copy = self.scratch.pruned.pop().unwrap_or_default();
        let (near, reference) =
            prune::prune(plan, negligible, plan.tile(id), near, &mut self.scratch.kept, &mut copy)?;
        work(self, near, reference)?;
        self.scratch.pruned.try_push(copy)
    }
}
