//! One axis of the grid, cut into a tree of panels on which sums are interpolated.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::LazyLock;

use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, WIDTH};

/// Sums are computed at this many nodes of a panel.
pub(super) const NODES: usize = WIDTH;

/// The Chebyshev extrema on [-1, 1], rising.
pub(super) static UNIT_NODES: LazyLock<[f64; NODES]> =
    LazyLock::new(|| std::array::from_fn(|node| -(PI * node as f64 / (NODES - 1) as f64).cos()));

/// `[node][degree]`: turns values at the nodes into Chebyshev coefficients.
pub(super) static ANALYSIS: LazyLock<[f64; NODES * NODES]> = LazyLock::new(|| {
    let half_at_ends = |index| if index == 0 || index == NODES - 1 { 0.5 } else { 1.0 };
    let table = UNIT_NODES.map(chebyshev);
    std::array::from_fn(|index| {
        let (node, degree) = (index / NODES, index % NODES);
        table[node][degree] * (half_at_ends(node) * half_at_ends(degree) * 2.0 / (NODES - 1) as f64)
    })
});

/// The Chebyshev polynomials at `x`, by degree.
fn chebyshev(x: f64) -> [f64; NODES] {
    let mut values = [x; NODES];
    values[0] = 1.0;
    for degree in 2..NODES {
        values[degree] = 2.0 * x * values[degree - 1] - values[degree - 2];
    }
    values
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
    pub(super) fn new(values: &[f64]) -> Result<Self> {
        let mut axis = Self { panels: Vec::new(), largest: values[values.len() - 1] };
        axis.add(values, 0..values.len())?;
        Ok(axis)
    }

    fn add(&mut self, values: &[f64], points: Range<usize>) -> Result<usize> {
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
                [self.add(values, points.start..split)?, self.add(values, split..points.end)?];
            let (mut synthesis, step) = (Buffer::default(), own.len().next_multiple_of(WIDTH));
            let table = synthesis.take(NODES * step)?;
            for (point, value) in own.iter().enumerate() {
                let column = table[point..].iter_mut().step_by(step);
                let terms = chebyshev((value - low) / (high - low) * 2.0 - 1.0);
                column.zip(terms).for_each(|(slot, term)| *slot = term);
            }
            Panel {
                nodes: UNIT_NODES.map(|x| low + (x + 1.0) / 2.0 * (high - low)),
                synthesis,
                points,
                halves: Some(halves),
            }
        };
        self.panels.try_push(panel)?;
        Ok(self.panels.len() - 1)
    }

    /// The widest panels that span at most an octave, or at most `width`.
    pub(super) fn cover(&self, width: f64, out: &mut Vec<usize>) -> Result<()> {
        out.clear();
        self.cover_from(self.panels.len() - 1, width, out)
    }

    fn cover_from(&self, index: usize, width: f64, out: &mut Vec<usize>) -> Result<()> {
        let [low, high] = self.panels[index].ends();
        match self.panels[index].halves {
            Some(halves) if high - low > width && high > 2.0 * low => {
                halves.into_iter().try_for_each(|half| self.cover_from(half, width, out))
            }
            _ => out.try_push(index),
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
