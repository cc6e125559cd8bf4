//! Descends trees without branches. One descent waits for memory at every node, so several run
//! side by side: many rows in one tree, or one row in many trees.

use std::array::from_fn;

use ndarray::Array2;

use super::Forest;
use super::layout::{GAP, LEAF, Layout, Node, SET};
use crate::base::step::{rows, rows_mut};
use crate::runtime::error::Result;
use crate::runtime::memory::zeros;

/// The descents that run side by side.
const LANES: usize = 16;
/// A tree with fewer nodes than this for each row is read into the cache first. In order, that takes
/// about a twentieth of the time that its lines would take at random.
const NODES_PER_ROW: usize = 128;

pub(super) fn add_leaves(
    forest: &Forest,
    layout: &Layout,
    matrix: &Array2<f64>,
    out: &mut Array2<f64>,
) -> Result<()> {
    let (slots, groups) = (2 * layout.columns.len().max(1), matrix.nrows() / LANES);
    // For each whole group of rows and each slot, the rows' keys.
    let mut keys = zeros::<[u32; LANES]>(groups * slots)?;
    for (number, column) in layout.columns.iter().enumerate() {
        for (row, values) in rows(matrix).take(groups * LANES).enumerate() {
            let pair = &mut keys[row / LANES * slots + 2 * number..];
            [pair[0][row % LANES], pair[1][row % LANES]] = column.keys(values[column.source]);
        }
    }
    let sums = out.as_slice_mut().expect("it is row-major");
    for (number, tree) in layout.trees.iter().enumerate().filter(|_| groups > 0) {
        let nodes = &layout.nodes[tree.nodes.start as usize..tree.nodes.end as usize];
        let leaves = &forest.leaves[tree.first_leaf as usize * forest.leaf_width..];
        if nodes.len() < NODES_PER_ROW * matrix.nrows() {
            prefetch(nodes);
            prefetch(&leaves[..nodes.len().div_ceil(2) * forest.leaf_width]);
        }
        for (keys, sums) in keys.chunks_exact(slots).zip(sums.chunks_mut(LANES * forest.outputs)) {
            let leaves = descend(forest, layout, [tree.nodes.start; LANES], keys);
            forest.add(number, leaves.into_iter(), sums);
        }
    }

    let mut keys = zeros::<[u32; 1]>(slots)?;
    for (values, sums) in rows(matrix).zip(rows_mut(out)).skip(groups * LANES) {
        for (column, pair) in layout.columns.iter().zip(keys.as_chunks_mut().0) {
            *pair = column.keys(values[column.source]).map(|key| [key]);
        }
        for (number, trees) in layout.trees.chunks(LANES).enumerate() {
            let roots = from_fn(|lane| trees.get(lane).unwrap_or(&trees[0]).nodes.start);
            let leaves = descend(forest, layout, roots, &keys);
            for (lane, &leaf) in leaves[..trees.len()].iter().enumerate() {
                forest.add(number * LANES + lane, std::iter::once(leaf), sums);
            }
        }
    }
    Ok(())
}

/// Reads one value of each cache line.
fn prefetch<T: Copy>(values: &[T]) {
    for value in values.iter().step_by(64 / size_of::<T>()) {
        std::hint::black_box(*value);
    }
}

/// The leaf that each lane reaches from its node. `keys` are those of one row, or of one for each lane.
#[inline(always)]
fn descend<const ROWS: usize>(
    forest: &Forest,
    layout: &Layout,
    roots: [u32; LANES],
    keys: &[[u32; ROWS]],
) -> [usize; LANES] {
    if forest.sets.is_empty() {
        descend_by(&layout.nodes, roots, keys, |key, bound| key > bound)
    } else {
        descend_by(&layout.nodes, roots, keys, |key, bound| match bound {
            SET..LEAF => is_member(&forest.sets[(bound - SET) as usize..], key),
            _ => key > bound,
        })
    }
}

#[inline(always)]
fn descend_by<const ROWS: usize>(
    nodes: &[Node],
    mut positions: [u32; LANES],
    keys: &[[u32; ROWS]],
    goes_right: impl Fn(u32, u32) -> bool,
) -> [usize; LANES] {
    loop {
        let mut all_at_leaves = LEAF;
        for (lane, position) in positions.iter_mut().enumerate() {
            let Node { slot, bound, left } = nodes[*position as usize];
            *position = left + u32::from(goes_right(keys[slot as usize][lane % ROWS], bound));
            all_at_leaves &= bound;
        }
        if all_at_leaves != 0 {
            return positions.map(|position| (nodes[position as usize].bound - LEAF) as usize);
        }
    }
}

/// `set` starts with its number of words.
#[inline(always)]
fn is_member(set: &[u32], key: u32) -> bool {
    let category = key.wrapping_sub(1);
    let word = category / u32::BITS;
    key == GAP || (word < set[0] && set[1 + word as usize] >> (category % u32::BITS) & 1 == 1)
}
