//! One axis of the grid, cut into a tree of panels on which sums are interpolated.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::LazyLock;

use crate::simd::{Buffer, WIDTH};

/// Sums are computed at this many nodes of a panel.
pub(super) const NODES: usize = WIDTH;
/// On a panel of width `w`, `exp(-alpha u)` is nearly a polynomial while `w * range of u` is below this.
const GENTLE: f64 = 9.0;

/// The Chebyshev extrema on [-1, 1], rising.
pub(super) static UNIT_NODES: LazyLock<[f64; NODES]> =
    LazyLock::new(|| std::array::from_fn(|node| -(PI * node as f64 / (NODES - 1) as f64).cos()));

/// `[node][degree]`: turns values at the nodes into Chebyshev coefficients.
pub(super) static ANALYSIS: LazyLock<Buffer> = LazyLock::new(|| {
    let mut matrix = chebyshev_table(&*UNIT_NODES, 1, NODES);
    let half_at_ends = |index| if index == 0 || index == NODES - 1 { 0.5 } else { 1.0 };
    for (index, entry) in matrix.iter_mut().enumerate() {
        *entry *=
            half_at_ends(index / NODES) * half_at_ends(index % NODES) * 2.0 / (NODES - 1) as f64;
    }
    matrix
});

/// `T_degree(x)` for each of `points`, at `degree * degree_step + point * point_step`.
fn chebyshev_table(points: &[f64], degree_step: usize, point_step: usize) -> Buffer {
    let mut table = Buffer::default();
    let values = table.take(NODES * degree_step.max(points.len()));
    for (point, &x) in points.iter().enumerate() {
        let (mut current, mut next) = (1.0, x);
        for degree in 0..NODES {
            values[degree * degree_step + point * point_step] = current;
            (current, next) = (next, 2.0 * x * next - current);
        }
    }
    table
}

/// A run of neighbouring candidates.
pub(super) struct Panel {
    pub(super) points: Range<usize>,
    /// Chebyshev nodes; or, in a short panel, the candidates themselves with the last repeated.
    pub(super) nodes: [f64; NODES],
    /// `[degree][point]`: turns Chebyshev coefficients into values at the candidates.
    pub(super) synthesis: Buffer,
    pub(super) halves: Option<[usize; 2]>,
}

impl Panel {
    /// At most [`NODES`] candidates, which are their own nodes.
    pub(super) fn short(values: &[f64], first: usize) -> Self {
        let nodes = std::array::from_fn(|node| values[node.min(values.len() - 1)]);
        Self {
            points: first..first + values.len(),
            nodes,
            synthesis: Buffer::default(),
            halves: None,
        }
    }

    /// Whether the nodes are the candidates, so that nothing is interpolated.
    pub(super) fn is_short(&self) -> bool {
        self.halves.is_none()
    }

    pub(super) fn node_count(&self) -> usize {
        self.points.len().min(NODES)
    }

    pub(super) fn ends(&self) -> [f64; 2] {
        [self.nodes[0], self.nodes[NODES - 1]]
    }

    pub(super) fn middle(&self) -> f64 {
        f64::midpoint(self.nodes[0], self.nodes[NODES - 1])
    }

    /// The step between degrees in `synthesis`.
    pub(super) fn synthesis_step(&self) -> usize {
        self.points.len().next_multiple_of(WIDTH)
    }
}

pub(super) struct Axis {
    /// The whole axis comes last.
    pub(super) panels: Vec<Panel>,
    pub(super) largest: f64,
}

impl Axis {
    /// `values` rise strictly.
    pub(super) fn new(values: &[f64]) -> Self {
        let mut axis = Self { panels: Vec::new(), largest: values[values.len() - 1] };
        axis.add(values, 0..values.len());
        axis
    }

    fn add(&mut self, values: &[f64], points: Range<usize>) -> usize {
        let own = &values[points.clone()];
        let (low, high) = (own[0], own[own.len() - 1]);
        let panel = if own.len() <= NODES {
            Panel::short(own, points.start)
        } else {
            // Sums vary on the scale of alpha itself, so panels narrow by octaves towards zero.
            let cut = if high > 2.0 * low { high / 2.0 } else { f64::midpoint(low, high) };
            let lower = own.partition_point(|&value| value < cut).min(own.len() - NODES).max(1);
            let lower = if own.len() <= 2 * NODES { own.len() - NODES } else { lower };
            let split = points.start + lower;
            let halves =
                [self.add(values, points.start..split), self.add(values, split..points.end)];
            let unit: Vec<f64> =
                own.iter().map(|value| (value - low) / (high - low) * 2.0 - 1.0).collect();
            Panel {
                nodes: UNIT_NODES.map(|x| low + (x + 1.0) / 2.0 * (high - low)),
                synthesis: chebyshev_table(&unit, own.len().next_multiple_of(WIDTH), 1),
                points,
                halves: Some(halves),
            }
        };
        self.panels.push(panel);
        self.panels.len() - 1
    }

    /// The widest panels on which interpolation is likely to hold for distances spanning `range`.
    pub(super) fn cover(&self, range: f64, out: &mut Vec<usize>) {
        out.clear();
        self.cover_from(self.panels.len() - 1, range, out);
    }

    fn cover_from(&self, index: usize, range: f64, out: &mut Vec<usize>) {
        let [low, high] = self.panels[index].ends();
        match self.panels[index].halves {
            Some(halves) if (high - low) * range > GENTLE && high > 2.0 * low => {
                halves.into_iter().for_each(|half| self.cover_from(half, range, out));
            }
            _ => out.push(index),
        }
    }
}

/// Some of a tile's nodes: for each alpha node, one bit for each beta node.
pub(super) type Nodes = [u16; NODES];

/// An alpha panel by a beta panel. Its sums are laid out `[alpha node][channel][beta node]`.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub(super) alpha: &'a Panel,
    pub(super) beta: &'a Panel,
}

impl Tile<'_> {
    pub(super) fn size(self, channels: usize) -> usize {
        self.alpha.node_count() * channels * NODES
    }

    pub(super) fn is_short(self) -> bool {
        self.alpha.is_short() && self.beta.is_short()
    }
}

/// The part of `range` from the first index that is `wanted` to the last.
pub(super) fn trim(range: Range<usize>, wanted: impl Fn(usize) -> bool) -> Range<usize> {
    let first = range.clone().find(|&index| wanted(index));
    first.map_or(0..0, |first| first..range.rev().find(|&index| wanted(index)).unwrap_or(first) + 1)
}
