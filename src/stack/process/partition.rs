//! Cuts a large table into overlapping cells, each small enough for an exact solution.
//!
//! A complete binary tree halves the rows across their widest direction. A cell answers the
//! queries that fall into it, from its own rows and from those that lie just outside it.

use ndarray::Array2;

use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, into_matrix};
use crate::stack::numbers::{add_scaled, inner, mean, row_of};

/// A cell has at least this many rows for each that lies inside it.
const OVERLAP: f64 = 2.0;
/// Rows that the widest direction is estimated from, and the power iterations for it.
const PROBES: usize = 256;
const ITERATIONS: usize = 6;

pub(super) struct Partition {
    /// The dividing hyperplanes, level by level: a unit normal, and then its threshold.
    pub(super) hyperplanes: Array2<f64>,
    /// The rows of each cell, rising.
    pub(super) cells: Vec<Vec<usize>>,
}

/// A row, and the sum of its squared distances beyond a node's hyperplanes.
#[derive(Clone, Copy)]
struct Entry {
    row: usize,
    outside: f64,
}

/// Makes cells of at most `size` of the `points`.
pub(super) fn partition(points: &Array2<f64>, size: usize, control: &Control) -> Result<Partition> {
    let (count, width) = points.dim();
    let point = |entry: &Entry| row_of(points, entry.row);
    let mut nodes = vec![(0..count).map(|row| Entry { row, outside: 0.0 }).try_vec()?];
    let mut hyperplanes = Vec::new();
    while nodes[0].len() > size {
        let inside = count as f64 / (2 * nodes.len()) as f64;
        let kept = ((OVERLAP * inside) as usize).clamp(size, nodes[0].len());
        let halves = control.map(nodes.len(), |node| {
            let entries = &nodes[node];
            // The entries are ordered so that those inside come first.
            let core = &entries[..((2.0 * inside) as usize).clamp(1, entries.len())];
            let mut hyperplane = widest(
                &core.iter().step_by(core.len().div_ceil(PROBES)).map(point).collect::<Vec<_>>(),
            );
            let heights = entries.iter().map(|entry| inner(&hyperplane, point(entry))).try_vec()?;
            let mut middle = heights[..core.len()].iter().copied().try_vec()?;
            // Just off the median, so that no row's side depends on rounding.
            let threshold = *middle.select_nth_unstable_by(core.len() / 2, f64::total_cmp).1 + 1e-6;
            let half = |sign: f64| -> Result<Vec<Entry>> {
                let beyond = entries.iter().zip(&heights).map(|(entry, height)| Entry {
                    outside: entry.outside + (sign * (height - threshold)).max(0.0).powi(2),
                    ..*entry
                });
                let mut half = beyond.try_vec()?;
                half.sort_unstable_by_key(|entry| ((entry.outside as f32).to_bits(), entry.row));
                half[..kept].iter().copied().try_vec()
            };
            hyperplane.push(threshold);
            Ok((hyperplane, [half(1.0)?, half(-1.0)?]))
        })?;
        nodes.clear();
        for (hyperplane, halves) in halves {
            hyperplanes.extend(hyperplane);
            nodes.extend(halves);
        }
    }
    nodes.iter_mut().for_each(|entries| entries.sort_unstable_by_key(|entry| entry.row));
    let cells = nodes.iter().map(|entries| entries.iter().map(|entry| entry.row).try_vec());
    Ok(Partition {
        hyperplanes: into_matrix(hyperplanes, nodes.len() - 1, width + 1),
        cells: cells.collect::<Result<_>>()?,
    })
}

/// The cell that `point` falls into.
pub(super) fn locate(hyperplanes: &Array2<f64>, point: &[f64]) -> usize {
    let mut node = 0;
    while node < hyperplanes.nrows() {
        let hyperplane = row_of(hyperplanes, node);
        node = 2 * node + 1 + usize::from(inner(hyperplane, point) > hyperplane[point.len()]);
    }
    node - hyperplanes.nrows()
}

/// Roughly the first principal direction, by power iteration.
fn widest(points: &[&[f64]]) -> Vec<f64> {
    let width = points[0].len();
    let center: Vec<f64> =
        (0..width).map(|axis| mean(points.iter().map(|row| row[axis]))).collect();
    let mut direction: Vec<f64> = (0..width).map(|axis| 1.0 / (1.0 + axis as f64).sqrt()).collect();
    for _ in 0..ITERATIONS {
        let (mut next, level) = (vec![0.0; width], inner(&direction, &center));
        points.iter().for_each(|row| add_scaled(&mut next, inner(&direction, row) - level, row));
        let length = inner(&next, &next).sqrt();
        if length > 1e-9 {
            direction = next.iter().map(|value| value / length).collect();
        }
    }
    direction
}
