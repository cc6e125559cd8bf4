//! One axis of the grid, cut into a binary tree of intervals.
//!
//! A kernel sum varies on the scale of alpha itself, down to about one over the greatest distance.
//! On an interval it is therefore close to a polynomial in `ln(alpha + offset)`, and is computed
//! only at the Chebyshev nodes of that variable.

use std::ops::Range;

use super::chebyshev;
use crate::Candidate;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Buffer, WIDTH};

/// Chebyshev nodes on an interval.
pub(super) const NODES: usize = WIDTH;

/// Intervals are at most `width` long in `ln(value + offset)`.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub(super) offset: f64,
    pub(super) width: f64,
}

impl Spacing {
    fn log(self, value: f64) -> f64 {
        (value + self.offset).ln()
    }

    /// Cuts rising values into ranges of about equal width, from the top down.
    pub(super) fn partition(self, values: &[f64]) -> Result<Vec<Range<usize>>> {
        let (mut ranges, mut end) = (Vec::new(), values.len());
        while end > 0 {
            let top = self.log(values[end - 1]);
            let rest = top - self.log(values[0]);
            let bottom = top - rest / (rest / self.width).ceil();
            let start = match rest > self.width {
                true => values[..end].partition_point(|&value| self.log(value) < bottom),
                false => 0,
            };
            // With hardly more candidates than nodes, interpolation does not repay its risk.
            let start = if end - start < NODES * 3 / 2 { end.saturating_sub(NODES) } else { start };
            ranges.try_push(start..end)?;
            end = start;
        }
        ranges.reverse();
        Ok(ranges)
    }
}

/// A run of consecutive candidates.
#[derive(Default)]
pub(super) struct Interval {
    pub(super) points: Range<usize>,
    /// Chebyshev nodes; on a short interval, the candidates themselves with the last repeated.
    pub(super) nodes: [f64; NODES],
    /// `[degree][point]`: the Chebyshev polynomials at the candidates.
    pub(super) basis: Buffer,
    /// Whether it is wider than its [`Spacing`], and so always halved. Only its end nodes are set.
    pub(super) is_wide: bool,
    pub(super) halves: Option<[usize; 2]>,
}

impl Interval {
    pub(super) fn new(values: &[f64], points: Range<usize>, spacing: Spacing) -> Result<Self> {
        let values = &values[points.clone()];
        let nodes = std::array::from_fn(|node| values[node.min(values.len() - 1)]);
        let mut interval = Self { points, nodes, ..Self::default() };
        if !interval.is_short() {
            let (low, high) = (values[0], values[values.len() - 1]);
            let log = |value: f64| ((value - low) / (low + spacing.offset)).ln_1p();
            let (span, step) = (log(high), interval.basis_step());
            let basis = interval.basis.take(NODES * step)?;
            for (point, &value) in values.iter().enumerate() {
                let terms = chebyshev::polynomials::<NODES>(log(value) / span * 2.0 - 1.0);
                basis.chunks_mut(step).zip(terms).for_each(|(line, term)| line[point] = term);
            }
            let node = |x: f64| low + (low + spacing.offset) * (span * (x + 1.0) / 2.0).exp_m1();
            interval.nodes = chebyshev::nodes().map(|x| node(x).min(high));
        }
        Ok(interval)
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

    /// The step between degrees in `basis`.
    pub(super) fn basis_step(&self) -> usize {
        self.points.len().next_multiple_of(WIDTH)
    }
}

/// Adds the tree over some `ranges` of strictly rising `values`. Returns the index of its root.
pub(super) fn add_tree(
    tree: &mut Vec<Interval>,
    values: &[f64],
    ranges: &[Range<usize>],
    spacing: Spacing,
) -> Result<usize> {
    let (start, end) = (ranges[0].start, ranges[ranges.len() - 1].end);
    let mut add = |ranges: &[Range<usize>]| add_tree(tree, values, ranges, spacing);
    let interval = if ranges.len() > 1 {
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let nodes = std::array::from_fn(|node| values[if node == 0 { start } else { end - 1 }]);
        let halves = Some([add(lower)?, add(upper)?]);
        Interval { points: start..end, nodes, is_wide: true, halves, ..Interval::default() }
    } else {
        let [low, high] = [start, end - 1].map(|point| spacing.log(values[point]));
        let is_below_middle = |&value: &f64| spacing.log(value) < f64::midpoint(low, high);
        let split = match end - start {
            len if len <= NODES => (high - low > spacing.width).then_some(len / 2),
            len if len <= 2 * NODES => Some(len - NODES),
            len => {
                Some(values[start..end].partition_point(is_below_middle).clamp(NODES, len - NODES))
            }
        };
        let halves = match split.map(|split| [start..start + split, start + split..end]) {
            Some(halves) => Some([add(&halves[..1])?, add(&halves[1..])?]),
            None => None,
        };
        Interval { halves, ..Interval::new(values, start..end, spacing)? }
    };
    tree.try_push(interval)?;
    Ok(tree.len() - 1)
}

/// A rectangle of the grid. Sums at its nodes are laid out `[alpha node][component][beta node]`.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub(super) alpha: &'a Interval,
    pub(super) beta: &'a Interval,
}

impl Tile<'_> {
    pub(super) fn size(self, components: usize) -> usize {
        self.alpha.node_count() * components * NODES
    }

    /// The least alpha and beta (0), or the greatest (1).
    pub(super) fn corner(self, end: usize) -> Candidate {
        Candidate { alpha: self.alpha.ends()[end], beta: self.beta.ends()[end] }
    }

    pub(super) fn is_short(self) -> bool {
        self.alpha.is_short() && self.beta.is_short()
    }
}
