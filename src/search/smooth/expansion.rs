//! Polynomials that stand in for `exp(-rate t)` on the [`Cells`] of a distance.
//!
//! On each cell the exponential is expanded in a Chebyshev series of the position. The first terms
//! are kept, as monomials, and the sizes of the rest add up to a bound on the error.

use std::sync::LazyLock;

use super::axis::{Interval, NODES};
use super::cells::{CellSet, MAX_POWERS};
use super::chebyshev;
use super::moments::Layout;
use crate::Kernel;
use crate::runtime::error::Result;
use crate::runtime::simd::*;

/// A weight below `exp(-50)` on a whole cell is replaced by zero, and counted as error.
const VANISHED: f64 = 50.0;
/// Terms of each series. If the kept ones are any good, those beyond these are below rounding.
const SERIES: usize = MAX_POWERS + 8;

static POSITIONS: LazyLock<[f64; SERIES]> = LazyLock::new(chebyshev::nodes);
static TRANSFORM: LazyLock<[[f64; SERIES]; SERIES]> = LazyLock::new(chebyshev::transform);
static MONOMIALS: LazyLock<[[f64; MAX_POWERS]; MAX_POWERS]> = LazyLock::new(chebyshev::monomials);

/// The polynomials at one interval's nodes, on the cells that have been needed.
#[derive(Default)]
pub(super) struct Expansion {
    /// `[cell][power][node]`
    pub(super) coefficients: Buffer,
    /// `[cell][bound][node]`: a bound on the error and one on the size, in that order for alpha.
    /// For beta they are swapped, so that a product gives `error x size + size x error`.
    pub(super) bounds: Buffer,
    /// The cells on which some coefficient is not zero.
    pub(super) nonzero: CellSet,
    computed: CellSet,
}

impl Expansion {
    /// Adds the cells that a row spans on an axis, for the exponential of `rate` times each node.
    pub(super) fn extend(
        &mut self,
        level: Level,
        layout: &Layout,
        axis: usize,
        interval: &Interval,
        rate: f64,
    ) -> Result<()> {
        let (cells, span) = (layout.cells[axis], layout.spans[axis].clone());
        let (rates, size) = (interval.nodes.map(|node| rate * node), cells.powers * NODES);
        let coefficients = self.coefficients.take(span.end * size)?;
        let bounds = self.bounds.take(span.end * 2 * NODES)?;
        for cell in span.filter(|&cell| self.computed.insert(cell)) {
            let [low, high] = [-1.0, 1.0].map(|position| cells.distance(cell, position));
            // No polynomial follows a steeper fall across the cell; the bound then says as much.
            let kept =
                rates.map(|rate| rate * low < VANISHED && rate * (high - low) < 2.0 * VANISHED);
            let mut samples = POSITIONS.map(|position| -> [f64; NODES] {
                let t = cells.distance(cell, position);
                std::array::from_fn(|node| if kept[node] { rates[node] * t } else { f64::INFINITY })
            });
            let (samples, mut series) = (samples.as_flattened_mut(), [0.0; NODES * SERIES]);
            Kernel::Radial.apply_relative(level, samples, 0.0);
            let transform = Strided::by_columns(TRANSFORM.as_flattened(), SERIES, SERIES, SERIES);
            product(level, transform, (samples, NODES), (&mut series, NODES), NODES);
            let monomials = Strided::by_columns(
                MONOMIALS.as_flattened(),
                cells.powers,
                cells.powers,
                MAX_POWERS,
            );
            product(
                level,
                monomials,
                (&series, NODES),
                (&mut coefficients[cell * size..], NODES),
                NODES,
            );

            let bounds = &mut bounds[cell * 2 * NODES..];
            for (node, kept) in kept.into_iter().enumerate() {
                let largest = (-(rates[node] * low).min(VANISHED)).exp();
                let tail: f64 = series[size..].chunks(NODES).map(|line| line[node].abs()).sum();
                let error = if kept { tail + f64::EPSILON * largest } else { largest };
                bounds[axis * NODES + node] = error;
                bounds[(1 - axis) * NODES + node] = largest + error;
            }
            if kept.contains(&true) {
                self.nonzero.insert(cell);
            }
        }
        Ok(())
    }
}
