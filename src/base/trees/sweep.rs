//! Runs a small tree on many rows at once, with one byte for each row's key and one for its node.
//!
//! Every split is visited once, in level order, and moves the rows that stand at it. That is more
//! comparisons than a descent makes, but a vector instruction makes 32 or 64 of them.

use fearless_simd::u8x64;
use ndarray::{Array2, Axis};

use super::Forest;
use super::layout::{LEAF, Layout, Node, SplitColumn, Tree};
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, zeros};
use crate::runtime::simd::*;

/// The rows that are swept together, as vectors of 64 bytes.
const VECTORS: usize = 2;
const ROWS: usize = 64 * VECTORS;
/// A byte below this names a leaf, and any other a split.
const MAX_LEAVES: usize = 128;

/// The splits of each tree. With none, its one leaf is 0.
pub(super) struct SmallTrees(Vec<Vec<Split>>);

/// The rows at node `name` move to `right` if their key at `slot` exceeds `bound`, and else to `left`.
struct Split {
    slot: u32,
    name: u8,
    bound: u8,
    left: u8,
    right: u8,
}

impl SmallTrees {
    /// `None` unless every key and node fits in a byte.
    pub(super) fn of(
        columns: &[SplitColumn],
        nodes: &[Node],
        trees: &[Tree],
    ) -> Result<Option<Self>> {
        if !columns.iter().all(|column| (1..=u8::MAX.into()).contains(&column.thresholds.len()))
            || trees.iter().any(|tree| tree.nodes.len() >= 2 * MAX_LEAVES)
        {
            return Ok(None);
        }
        let mut all = Vec::new();
        for tree in trees {
            let name = |position: u32| match nodes[position as usize] {
                Node { bound: bound @ LEAF.., .. } => (bound - LEAF - tree.first_leaf) as u8,
                // The children of split k start at node 2k + 1.
                Node { left, .. } => MAX_LEAVES as u8 + ((left - tree.nodes.start) / 2) as u8,
            };
            let mut splits = Vec::new();
            splits.make_room(tree.nodes.len() / 2)?;
            for position in tree.nodes.clone() {
                if let Node { slot, bound: bound @ ..LEAF, left } = nodes[position as usize] {
                    let [name, left, right] = [position, left, left + 1].map(name);
                    splits.push(Split { slot, name, bound: bound as u8, left, right });
                }
            }
            all.try_push(splits)?;
        }
        Ok(Some(Self(all)))
    }
}

pub(super) fn add_leaves(
    forest: &Forest,
    layout: &Layout,
    trees: &SmallTrees,
    matrix: &Array2<f64>,
    out: &mut Array2<f64>,
    level: Level,
) -> Result<()> {
    let mut keys = zeros::<[u8; ROWS]>(2 * layout.columns.len())?;
    let sums = out.as_slice_mut().expect("it is row-major").chunks_mut(ROWS * forest.outputs);
    for (block, sums) in matrix.axis_chunks_iter(Axis(0), ROWS).zip(sums) {
        for (column, [left, right]) in layout.columns.iter().zip(keys.as_chunks_mut().0) {
            for (row, &value) in block.column(column.source).iter().enumerate() {
                [left[row], right[row]] = column.keys(value).map(|key| key.min(255) as u8);
            }
        }
        dispatch!(level, simd => for (number, splits) in trees.0.iter().enumerate() {
            let first = layout.trees[number].first_leaf as usize;
            let leaves = sweep(simd, splits, &keys);
            forest.add(number, leaves.iter().map(|&leaf| first + usize::from(leaf)), sums);
        });
    }
    Ok(())
}

/// Each row's leaf.
#[inline(always)]
fn sweep<S: Simd>(simd: S, splits: &[Split], keys: &[[u8; ROWS]]) -> [u8; ROWS] {
    let mut nodes = [u8x64::splat(simd, splits.first().map_or(0, |root| root.name)); VECTORS];
    for split in splits {
        let (left, right) = (u8x64::splat(simd, split.left), u8x64::splat(simd, split.right));
        for (nodes, keys) in nodes.iter_mut().zip(keys[split.slot as usize].as_chunks::<64>().0) {
            let child = u8x64::from_slice(simd, keys).simd_le(split.bound).select(left, right);
            *nodes = nodes.simd_eq(split.name).select(child, *nodes);
        }
    }
    let mut leaves = [0; ROWS];
    for (nodes, leaves) in nodes.iter().zip(leaves.as_chunks_mut::<64>().0) {
        nodes.store_slice(leaves);
    }
    leaves
}
