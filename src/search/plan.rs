//! The choices that a search with a smooth kernel makes once: its panels, its mixture and its cells.
//!
//! They decide the speed alone. A choice that proves too bold on some row fails a check there, and
//! the tile is halved or summed directly. The constants are the quickest that were measured.

use super::axis::{Axis, NODES, Spacing, Tile};
use super::cells::{CellSet, Cells};
use super::mixture::Mixture;
use super::moments::Shape;
use super::probe::Distances;
use crate::runtime::error::Result;
use crate::runtime::simd::*;
use crate::voters::neighbours::{Candidate, Neighbours};
use crate::{Kernel, Voters};

/// The most floats of moments and their partial sums that a thread holds: 64 MB.
const MAX_FLOATS: usize = 1 << 23;
/// Costs, in multiply-adds: an exponential, the queueing of a voter, and the calls for one cell.
const EXPONENTIAL: usize = 25;
const QUEUEING: usize = 250;
const CALLS: usize = 2000;
/// With fewer voters, direct sums beat any mixture of several terms.
const FEW_VOTERS: usize = 64;
/// From these numbers of voters on, one axis and then both take finer cells with fewer monomials,
/// which make each voter cheaper and each row dearer.
const MANY_VOTERS: [usize; 2] = [6000, 18_000];
/// Where the median voter's exponent is greater, fine cells would be too many.
const STEEP: f64 = 64.0;
/// Where it has fallen this far on a whole tile, enough voters go to repay a pass over them.
const PRUNING_FALL: f64 = 100.0;
/// Where it is greater still, so few voters matter that they need no cells.
const STEEPEST: f64 = 256.0;
/// Other rows may be this factor farther apart, or closer together, than the probed ones.
const UNSEEN: f64 = 3.0;
/// Terms with greater coefficients cancel each other, and their errors do not.
const CANCELLING: f64 = 5.0;
/// The steep terms of a mixture have faded where the nearest voter's exponent is this.
const FADING: f64 = 4.0;

pub(super) struct Plan {
    pub(super) kernel: Kernel,
    pub(super) level: Level,
    pub(super) axes: [Axis; 2],
    pub(super) mixture: Option<Mixture>,
    distances: [Distances; 2],
    cells: [Cells; 2],
    /// The greatest alpha and beta that the cells are fine enough for.
    finest: [f64; 2],
    /// The pieces of each axis up to there.
    pieces: [usize; 2],
}

/// Pieces on which 16 nodes are likely to follow a row's sums: the slower a kernel falls, the
/// wider. The radial kernel has no singular point to keep away from, so its offset is larger.
fn spacing_of_sums(kernel: Kernel, distances: Distances, values: &[f64]) -> Spacing {
    let (change, width) = match kernel {
        _ if kernel.separates() => (20.0, 0.9),
        Kernel::Cauchy => (1.5, 3.4),
        Kernel::Exponential { exponent } => (1.5, (1.1 / exponent).clamp(0.3, 2.6)),
        _ => (1.5, 1.3),
    };
    Spacing { offset: offset(kernel, change, distances, values), width }
}

/// The same for the scores. A ratio of sums has poles, so its pieces are narrower.
pub(super) fn spacing_of_scores(kernel: Kernel, distances: Distances, values: &[f64]) -> Spacing {
    let change = if kernel.separates() { 4.0 } else { 1.5 };
    Spacing { offset: offset(kernel, change, distances, values), width: 0.38 }
}

/// The value that takes the farthest voter's mixed distance to `change`.
fn offset(kernel: Kernel, change: f64, distances: Distances, values: &[f64]) -> f64 {
    let offset = match kernel {
        _ if distances.greatest == 0.0 => f64::INFINITY,
        // A fractional power is not smooth at zero.
        Kernel::Exponential { exponent } if exponent.fract() != 0.0 => 0.0,
        _ => change / distances.greatest,
    };
    // Far above the values, the logarithm is as good as linear.
    offset.min(1e3 * values[values.len() - 1]).max(f64::MIN_POSITIVE)
}

/// The cells of one axis, for values up to `finest`.
fn cells(
    axis: usize,
    mixture: &Mixture,
    finest: f64,
    distances: Distances,
    voters: &Voters,
) -> Cells {
    let [first, last] = [0, mixture.terms.len() - 1].map(|term| mixture.terms[term].rate * finest);
    let rate = if mixture.has_tail { (FADING / distances.least).clamp(first, last) } else { last };
    // A product's columns are masses times prediction powers, and must be at least 16.
    let may_be_fine =
        (axis == 0 || !voters.targets.are_classes()) && rate * distances.median < STEEP;
    let cells = match mixture.terms.len() {
        1 if may_be_fine && voters.eligible.len() >= MANY_VOTERS[axis] => Cells::FINE,
        _ if mixture.terms.iter().any(|term| term.coefficient.abs() > CANCELLING) => Cells::NARROW,
        // With a tail, the total weight can be far below that of a cell's voters.
        _ if mixture.has_tail => Cells::WIDE,
        _ => Cells::WIDEST,
    };
    cells.up_to(if axis == 0 { rate } else { rate.max(f64::MIN_POSITIVE) })
}

impl Plan {
    /// `values` are the alphas and the betas, rising strictly.
    pub(super) fn new(
        kernel: Kernel,
        values: [&[f64]; 2],
        distances: [Distances; 2],
        voters: &Voters,
        level: Level,
    ) -> Result<Self> {
        let spacings = [0, 1].map(|axis| spacing_of_sums(kernel, distances[axis], values[axis]));
        let axes = [Axis::new(values[0], spacings[0])?, Axis::new(values[1], spacings[1])?];
        let ([u, v], mut finest) = (distances, values.map(|values| values[values.len() - 1]));
        let nearest = (values[0][0] * u.least + values[1][0] * v.least) / UNSEEN;
        let farthest = (finest[0] * u.greatest + finest[1] * v.greatest) * UNSEEN;
        let mixture = match voters.eligible.len() >= FEW_VOTERS || kernel.separates() {
            true => Mixture::of(kernel, nearest, farthest, level)?,
            false => None,
        };
        let (mut all_cells, mut pieces) = ([Cells::default(); 2], [1; 2]);
        for axis in 0..2 {
            let Some(mixture) = &mixture else { break };
            if mixture.has_tail {
                finest[axis] = finest[axis].min(STEEPEST / distances[axis].median);
            }
            all_cells[axis] = cells(axis, mixture, finest[axis], distances[axis], voters);
            let covered =
                |piece: &std::ops::Range<usize>| values[axis][piece.start] <= finest[axis];
            pieces[axis] = spacings[axis].pieces(values[axis])?.partition_point(covered).max(1);
        }
        Ok(Self { kernel, level, axes, mixture, distances, cells: all_cells, finest, pieces })
    }

    pub(super) fn tile(&self, [alpha, beta]: [usize; 2]) -> Tile<'_> {
        Tile { alpha: &self.axes[0].panels[alpha], beta: &self.axes[1].panels[beta] }
    }

    /// Whether most voters are likely to weigh nothing on all of a tile.
    pub(super) fn thins_out(&self, tile: Tile) -> bool {
        let (Candidate { alpha, beta }, [u, v]) = (tile.corner(0), self.distances);
        alpha * u.median + beta * v.median > self.kernel.reach(0.0, PRUNING_FALL)
    }

    /// Whether the cells and the mixture hold on a tile, for a row's `greatest` distances.
    pub(super) fn covers(&self, tile: Tile, greatest: [f64; 2]) -> bool {
        let Candidate { alpha, beta } = tile.corner(1);
        let farthest = alpha * greatest[0] + beta * greatest[1];
        alpha <= self.finest[0]
            && beta <= self.finest[1]
            && self.mixture.as_ref().is_some_and(|mixture| farthest <= *mixture.range.end())
    }

    /// A row's cells, and the voters that a tile needs for them to beat direct sums; `None` if
    /// they would beat them on no tile.
    pub(super) fn shape(
        &self,
        neighbours: &Neighbours,
        extents: [(f64, f64); 2],
    ) -> Option<(Shape, usize)> {
        let (mixture, cells) = (self.mixture.as_ref()?, self.cells);
        let origin = extents.map(|(least, _)| if mixture.has_tail { least } else { 0.0 });
        let spans = [0, 1].map(|axis| {
            let ends = [extents[axis].0, extents[axis].1].map(|end| dispatch!(self.level, simd => cells[axis].locate(simd, splat(simd, end - origin[axis])).0[0]) as usize);
            ends[0]..ends[1] + 1
        });
        if spans.iter().any(|span| span.end > CellSet::CAPACITY)
            || u32::try_from(neighbours.len()).is_err()
        {
            return None;
        }
        let shape = Shape {
            cells,
            origin,
            spans,
            segments: neighbours.ends.len(),
            channels: neighbours.channels_per_segment(),
        };
        let (terms, partial) = (mixture.terms.len(), shape.strips() * shape.columns());
        let rows = self.axes[0].panels[self.axes[0].root()].node_count();
        let floats = shape.strips() * shape.strip_size() + terms * self.pieces[0] * rows * partial;

        let per_cell = cells[0].terms * shape.columns();
        // About half of the cells hold no voter, or weigh nothing.
        let occupied = (shape.strips() * shape.spans[0].len() / 2).min(neighbours.len());
        let per_tile = terms * rows * (partial * NODES + occupied * per_cell / self.pieces[1]);
        let moments = neighbours.len() * (per_cell + QUEUEING) + occupied * CALLS;
        let direct = match self.kernel {
            _ if self.kernel.separates() => {
                rows * NODES * shape.channels + (rows + NODES) * EXPONENTIAL
            }
            Kernel::Cauchy => rows * NODES * EXPONENTIAL / 2,
            _ => rows * NODES * EXPONENTIAL * 3,
        };
        let tiles = self.pieces[0] * self.pieces[1];
        let quicker = moments + tiles * per_tile < tiles * neighbours.len() * direct;
        (quicker && floats <= MAX_FLOATS).then_some((shape, per_tile / direct))
    }
}
