//! The choices that a search with a smooth kernel makes once: its intervals, mixture and cells.
//!
//! They decide the speed alone. A choice that is too coarse for some row fails a check there, and
//! the tile is halved or summed directly. The numbers are the quickest that were measured.

use super::axis::{Interval, NODES, Spacing, Tile, add_tree};
use super::cells::{CellSet, Cells};
use super::mixture::Mixture;
use super::moments::Layout;
use crate::runtime::error::Result;
use crate::runtime::simd::*;
use crate::search::probe::Distances;
use crate::voters::neighbours::Neighbours;
use crate::{Candidate, Kernel, Voters};

/// The most floats of moments and their partial sums that a thread holds: 64 MB.
const MAX_FLOATS: usize = 1 << 23;
/// The cost of an exponential, in multiply-adds.
const EXP_COST: usize = 25;
/// The cost of finding a voter's cell.
const VOTER_COST: usize = 250;
/// The fixed cost of an occupied cell.
const CELL_COST: usize = 2000;
/// With fewer voters, direct sums beat any mixture of several terms.
const FEW_VOTERS: usize = 64;
/// From these numbers of voters on, `u` and then `v` take finer cells with fewer powers, which
/// make each voter cheaper and each row dearer.
const MANY_VOTERS: [usize; 2] = [6000, 18_000];
/// Where the median voter's `-ln K` is greater, fine cells would be too many.
const MAX_FINE_DECAY: f64 = 64.0;
/// Where it exceeds this on a whole tile, pruning repays its pass over the voters.
const PRUNING_DECAY: f64 = 100.0;
/// Other rows may be this factor farther apart, or closer together, than the probed ones.
const PROBE_MARGIN: f64 = 3.0;
/// Terms with greater coefficients cancel each other, and their errors do not.
const CANCELLING: f64 = 5.0;
/// The steep terms of a mixture are small where the nearest voter's exponent is this.
const FADING: f64 = 4.0;

pub(in crate::search) struct Plan {
    pub(super) kernel: Kernel,
    pub(super) level: Level,
    /// The intervals of alpha and of beta. Each root comes last.
    pub(super) trees: [Vec<Interval>; 2],
    /// How many intervals each axis is cut into at first.
    counts: [usize; 2],
    distances: [Distances; 2],
    /// What the moments need, if the kernel has a mixture.
    expansion: Option<(Mixture, [Cells; 2])>,
}

/// Intervals on which the nodes are likely to resolve a row's sums: the slower a kernel falls, the
/// wider. The radial kernel has no singular point to keep away from, so its offset is larger.
fn spacing_of_sums(kernel: Kernel, distances: Distances, values: &[f64]) -> Spacing {
    let (distance, width) = match kernel {
        _ if kernel.is_radial() => (20.0, 0.9),
        Kernel::Cauchy => (1.5, 3.4),
        Kernel::Exponential { exponent } => (1.5, (1.1 / exponent).clamp(0.3, 2.6)),
        _ => (1.5, 1.3),
    };
    Spacing { offset: offset(kernel, distance, distances, values), width }
}

/// The same for the scores. A ratio of sums has poles, so its intervals are narrower.
pub(super) fn spacing_of_scores(kernel: Kernel, distances: Distances, values: &[f64]) -> Spacing {
    let distance = if kernel.is_radial() { 4.0 } else { 1.5 };
    Spacing { offset: offset(kernel, distance, distances, values), width: 0.38 }
}

/// The value that puts the farthest voter at the mixed `distance`.
fn offset(kernel: Kernel, distance: f64, distances: Distances, values: &[f64]) -> f64 {
    let offset = match kernel {
        _ if distances.greatest == 0.0 => f64::INFINITY,
        // A fractional power is not smooth at zero.
        Kernel::Exponential { exponent } if exponent.fract() != 0.0 => 0.0,
        _ => distance / distances.greatest,
    };
    // Far above the values, the logarithm is as good as linear.
    offset.min(1e3 * values[values.len() - 1]).max(f64::MIN_POSITIVE)
}

/// The cells of one axis, for values up to `top`.
fn cells(axis: usize, mixture: &Mixture, top: f64, distances: Distances, voters: &Voters) -> Cells {
    let [first, last] = [0, mixture.terms.len() - 1].map(|term| mixture.terms[term].rate * top);
    let rate = if mixture.has_tail { (FADING / distances.least).clamp(first, last) } else { last };
    // A product needs 16 columns, which eight powers of `v` fill only with two components.
    let fine = (axis == 0 || !voters.targets.are_classes())
        && rate * distances.median < MAX_FINE_DECAY
        && voters.eligible.len() >= MANY_VOTERS[axis];
    let rate = if axis == 0 { rate } else { rate.max(f64::MIN_POSITIVE) };
    // The widest cells on which the error bound seldom proved too large.
    match &mixture.terms[..] {
        [_] if fine => Cells::binary(rate * 0.2),
        terms if terms.iter().any(|term| term.coefficient.abs() > CANCELLING) => {
            Cells::logarithmic(rate * 0.5, 0.75)
        }
        // With an exponential tail, the total weight can be far below that of a cell's voters.
        _ if mixture.has_tail => Cells::logarithmic(rate * 0.35, 0.9),
        _ => Cells::logarithmic(rate * 0.5, 1.2),
    }
}

impl Plan {
    /// `axes` are the alphas and the betas, rising strictly.
    pub(in crate::search) fn new(
        kernel: Kernel,
        axes: [&[f64]; 2],
        distances: [Distances; 2],
        voters: &Voters,
        level: Level,
    ) -> Result<Self> {
        let (mut trees, mut counts) = ([Vec::new(), Vec::new()], [0; 2]);
        for (axis, values) in axes.into_iter().enumerate() {
            let spacing = spacing_of_sums(kernel, distances[axis], values);
            let ranges = spacing.partition(values)?;
            add_tree(&mut trees[axis], values, &ranges, spacing)?;
            counts[axis] = ranges.len();
        }
        let ([u, v], top) = (distances, axes.map(|values| values[values.len() - 1]));
        let nearest = (axes[0][0] * u.least + axes[1][0] * v.least) / PROBE_MARGIN;
        let farthest = (top[0] * u.greatest + top[1] * v.greatest) * PROBE_MARGIN;
        let mixture = match voters.eligible.len() >= FEW_VOTERS || kernel.is_radial() {
            true => Mixture::of(kernel, nearest, farthest, level)?,
            false => None,
        };
        let expansion = mixture.map(|mixture| {
            let cells =
                [0, 1].map(|axis| cells(axis, &mixture, top[axis], distances[axis], voters));
            (mixture, cells)
        });
        Ok(Self { kernel, level, trees, counts, distances, expansion })
    }

    pub(super) fn tile(&self, [alpha, beta]: [usize; 2]) -> Tile<'_> {
        Tile { alpha: &self.trees[0][alpha], beta: &self.trees[1][beta] }
    }

    /// Whether most voters are likely to be negligible on all of a tile.
    pub(super) fn is_worth_pruning(&self, tile: Tile) -> bool {
        let (Candidate { alpha, beta }, [u, v]) = (tile.corner(0), self.distances);
        alpha * u.median + beta * v.median > self.kernel.reach(0.0, PRUNING_DECAY)
    }

    /// The mixture, if it holds on a tile up to a row's greatest distances.
    pub(super) fn mixture_on(&self, tile: Tile, [u, v]: [f64; 2]) -> Option<&Mixture> {
        let (Candidate { alpha, beta }, (mixture, _)) = (tile.corner(1), self.expansion.as_ref()?);
        (alpha * u + beta * v <= *mixture.range.end()).then_some(mixture)
    }

    /// A row's cells, and the number of voters from which they beat direct sums on a tile; `None`
    /// if they would not repay their cost. `extents` are the ranges of `u` and `v`.
    pub(super) fn layout(
        &self,
        near: &Neighbours,
        extents: [(f64, f64); 2],
    ) -> Option<(Layout, usize)> {
        let &(ref mixture, cells) = self.expansion.as_ref()?;
        let origin = extents.map(|(least, _)| if mixture.has_tail { least } else { 0.0 });
        let spans = [0, 1].map(|axis| {
            let cell = |t: f64| dispatch!(self.level, simd => cells[axis].locate(simd, splat(simd, t - origin[axis])).0[0]);
            cell(extents[axis].0) as usize..cell(extents[axis].1) as usize + 1
        });
        if spans.iter().any(|span| span.end > CellSet::CAPACITY)
            || u32::try_from(near.len()).is_err()
        {
            return None;
        }
        let (classes, components) = (near.classes(), near.components_per_class());
        let layout = Layout { cells, origin, spans, classes, components };
        let (terms, partial) = (mixture.terms.len(), layout.strips() * layout.columns());
        let (rows, [alphas, betas]) = (self.trees[0].last()?.node_count(), self.counts);
        let floats = layout.strips() * layout.strip_size() + terms * alphas * rows * partial;

        // Costs in multiply-adds. About half of the cells hold no voter, or have no weight.
        let occupied = (layout.strips() * layout.spans[0].len() / 2).min(near.len());
        let per_cell = cells[0].powers * layout.columns();
        let moments = near.len() * (per_cell + VOTER_COST) + occupied * CELL_COST;
        let per_tile = terms * rows * (partial * NODES + occupied * per_cell / betas);
        let direct = match self.kernel {
            _ if self.kernel.is_radial() => rows * NODES * components + (rows + NODES) * EXP_COST,
            Kernel::Cauchy => rows * NODES * EXP_COST / 2,
            _ => rows * NODES * EXP_COST * 3,
        };
        let quicker = moments + alphas * betas * per_tile < alphas * betas * near.len() * direct;
        (quicker && floats <= MAX_FLOATS).then_some((layout, per_tile / direct))
    }
}
