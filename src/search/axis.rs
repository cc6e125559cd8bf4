//! One axis of the grid, cut into a tree of *panels*: runs of candidates that share their nodes.
//!
//! A kernel sum varies on the scale of alpha itself, down to about one over the greatest distance.
//! It is therefore close to a polynomial in `ln(alpha + offset)`, and is computed only at the
//! Chebyshev *nodes* of that variable.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::LazyLock;

use crate::Candidate;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, WIDTH};

/// Sums are computed at this many nodes of a panel: the width of a product's tile.
pub(super) const NODES: usize = WIDTH;

/// A piece with fewer candidates gains too little from interpolation to repay a failure.
const LEAST_POINTS: usize = 24;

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

/// How an axis is cut: into pieces of at most `width` in `ln(value + offset)`.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub(super) offset: f64,
    pub(super) width: f64,
}

impl Spacing {
    fn place(self, value: f64) -> f64 {
        (value + self.offset).ln()
    }

    /// Pieces of about equal width, from the top down. A few candidates are a piece at any width.
    pub(super) fn pieces(self, values: &[f64]) -> Result<Vec<Range<usize>>> {
        let (mut pieces, mut end) = (Vec::new(), values.len());
        while end > 0 {
            let top = self.place(values[end - 1]);
            let rest = top - self.place(values[0]);
            let bottom = top - rest / (rest / self.width).ceil();
            let start = match rest > self.width {
                true => values[..end].partition_point(|&value| self.place(value) < bottom),
                false => 0,
            };
            let start = if end - start < LEAST_POINTS { end.saturating_sub(NODES) } else { start };
            pieces.try_push(start..end)?;
            end = start;
        }
        pieces.reverse();
        Ok(pieces)
    }
}

/// A run of neighbouring candidates.
pub(super) struct Panel {
    pub(super) points: Range<usize>,
    /// Chebyshev nodes; or, in a short panel, the candidates themselves with the last repeated.
    pub(super) nodes: [f64; NODES],
    /// `[degree][point]`: turns Chebyshev coefficients into values at the candidates.
    pub(super) synthesis: Buffer,
    /// A wide panel is several pieces, so it is always halved. Only its end nodes are set.
    pub(super) is_wide: bool,
    pub(super) halves: Option<[usize; 2]>,
}

impl Panel {
    /// A piece of an axis, or a part of one.
    pub(super) fn new(values: &[f64], points: Range<usize>, spacing: Spacing) -> Result<Self> {
        let own = &values[points.clone()];
        let nodes = std::array::from_fn(|node| own[node.min(own.len() - 1)]);
        let mut panel =
            Self { points, nodes, synthesis: Buffer::default(), is_wide: false, halves: None };
        if !panel.is_short() {
            let (low, high) = (own[0], own[own.len() - 1]);
            let place = |value: f64| ((value - low) / (low + spacing.offset)).ln_1p();
            let (span, step) = (place(high), panel.synthesis_step());
            let table = panel.synthesis.take(NODES * step)?;
            for (point, &value) in own.iter().enumerate() {
                let column = table[point..].iter_mut().step_by(step);
                column
                    .zip(chebyshev(place(value) / span * 2.0 - 1.0))
                    .for_each(|(slot, term)| *slot = term);
            }
            let node = |x: f64| low + (low + spacing.offset) * (span * (x + 1.0) / 2.0).exp_m1();
            panel.nodes = UNIT_NODES.map(|x| node(x).min(high));
        }
        Ok(panel)
    }

    /// Whether the nodes are the candidates, so that nothing is interpolated.
    pub(super) fn is_short(&self) -> bool {
        self.points.len() <= NODES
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
}

impl Axis {
    /// `values` rise strictly.
    pub(super) fn new(values: &[f64], spacing: Spacing) -> Result<Self> {
        let mut axis = Self { panels: Vec::new() };
        axis.add_pieces(values, &spacing.pieces(values)?, spacing)?;
        Ok(axis)
    }

    pub(super) fn root(&self) -> usize {
        self.panels.len() - 1
    }

    fn add_pieces(
        &mut self,
        values: &[f64],
        pieces: &[Range<usize>],
        spacing: Spacing,
    ) -> Result<usize> {
        if let [piece] = pieces {
            return self.add(values, piece.clone(), spacing);
        }
        let (lower, upper) = pieces.split_at(pieces.len() / 2);
        let halves =
            [self.add_pieces(values, lower, spacing)?, self.add_pieces(values, upper, spacing)?];
        let points = pieces[0].start..pieces[pieces.len() - 1].end;
        let mut nodes = [values[points.end - 1]; NODES];
        nodes[0] = values[points.start];
        let synthesis = Buffer::default();
        self.panels.try_push(Panel {
            points,
            nodes,
            synthesis,
            is_wide: true,
            halves: Some(halves),
        })?;
        Ok(self.root())
    }

    fn add(&mut self, values: &[f64], points: Range<usize>, spacing: Spacing) -> Result<usize> {
        let mut panel = Panel::new(values, points.clone(), spacing)?;
        let (own, [low, high]) =
            (&values[points.clone()], panel.ends().map(|end| spacing.place(end)));
        let lower = match own.len() {
            len if len <= NODES => (high - low > spacing.width).then_some(len / 2),
            len if len <= 2 * NODES => Some(len - NODES),
            len => {
                let below =
                    own.partition_point(|&value| spacing.place(value) < f64::midpoint(low, high));
                Some(below.clamp(NODES, len - NODES))
            }
        };
        if let Some(split) = lower.map(|lower| points.start + lower) {
            panel.halves = Some([
                self.add(values, points.start..split, spacing)?,
                self.add(values, split..points.end, spacing)?,
            ]);
        }
        self.panels.try_push(panel)?;
        Ok(self.root())
    }
}

/// A *tile*: an alpha panel by a beta panel. Its sums are laid out `[alpha node][channel][beta node]`.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub(super) alpha: &'a Panel,
    pub(super) beta: &'a Panel,
}

impl Tile<'_> {
    pub(super) fn size(self, channels: usize) -> usize {
        self.alpha.node_count() * channels * NODES
    }

    /// The least alpha and beta (0), or the greatest (1).
    pub(super) fn corner(self, end: usize) -> Candidate {
        Candidate { alpha: self.alpha.ends()[end], beta: self.beta.ends()[end] }
    }

    pub(super) fn is_short(self) -> bool {
        self.alpha.is_short() && self.beta.is_short()
    }
}
