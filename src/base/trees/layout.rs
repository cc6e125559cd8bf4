//! Checks a stored forest, and lays it out for evaluation.

use super::Forest;
use super::sweep::SmallTrees;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::limits::require_within;
use crate::runtime::memory::Grow;

/// The key of a gap that goes right. It is above every rank and category.
pub(super) const GAP: u32 = (1 << 30) - 1;
/// A node's `bound` from here on is a position in the forest's `sets`.
pub(super) const SET: u32 = 1 << 30;
/// And from here on, the number of a leaf. No key exceeds it, so a walk stays at the leaf.
pub(super) const LEAF: u32 = 1 << 31;

pub(super) struct Layout {
    /// The columns that some split reads, in order. Column i has the keys 2i, in which a gap goes
    /// left, and 2i + 1, in which it goes right.
    pub(super) columns: Vec<SplitColumn>,
    pub(super) nodes: Vec<Node>,
    pub(super) trees: Vec<Tree>,
    /// `None` unless every tree can be swept.
    pub(super) small_trees: Option<SmallTrees>,
}

pub(super) struct SplitColumn {
    pub(super) source: usize,
    /// Distinct and sorted. A column of categories has none.
    pub(super) thresholds: Vec<f64>,
}

/// A row moves to `left`, or to the node after it if its key at `slot` exceeds `bound`.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) slot: u32,
    pub(super) bound: u32,
    pub(super) left: u32,
}

pub(super) struct Tree {
    pub(super) nodes: std::ops::Range<u32>,
    pub(super) first_leaf: u32,
}

impl SplitColumn {
    /// The number of thresholds below `value`, or 1 plus its category: for a gap that goes left,
    /// and for one that goes right.
    #[inline]
    pub(super) fn keys(&self, value: f64) -> [u32; 2] {
        if value.is_nan() {
            [0, GAP]
        } else if self.thresholds.is_empty() {
            [if value < 0.0 { 0 } else { (value as u32).min(GAP - 2) + 1 }; 2]
        } else {
            [self.thresholds.partition_point(|&threshold| threshold < value) as u32; 2]
        }
    }
}

impl Layout {
    pub(super) fn of(forest: &Forest) -> Result<Self> {
        let Forest { nodes, sets, leaves, leaf_width, first_outputs, outputs, .. } = forest;
        require_within("a forest", [nodes.len() + sets.len(), 1], GAP as usize)?;
        require_some("a leaf", *leaf_width)?;
        let last = first_outputs.iter().max().unwrap_or(&0).saturating_add(*leaf_width);
        require(last <= *outputs, "a leaf's last value", "an output", last as f64)?;
        let count = nodes.iter().filter(|&&node| node == 0).count();
        require_size("leaf values", count.saturating_mul(*leaf_width), leaves.len())?;

        let (mut nodes, trees) = link(forest)?;
        require_size("trees", first_outputs.len(), trees.len())?;
        let columns = rank_thresholds(forest, &mut nodes)?;
        let small_trees = SmallTrees::of(&columns, &nodes, &trees)?;
        Ok(Self { columns, nodes, trees, small_trees })
    }
}

/// The trees and their nodes. A split still has its stored number as its `slot`, and no `bound`.
fn link(forest: &Forest) -> Result<(Vec<Node>, Vec<Tree>)> {
    let (mut nodes, mut trees) = (Vec::new(), Vec::new());
    nodes.make_room(forest.nodes.len())?;
    // `end` follows the last node that the tree is known to have.
    let (mut root, mut end, mut first_leaf, mut leaves) = (0, 1, 0, 0);
    for (position, &stored) in (0..).zip(&forest.nodes) {
        if stored == 0 {
            nodes.push(Node { slot: 0, bound: LEAF + leaves, left: position });
            leaves += 1;
        } else {
            nodes.push(Node { slot: stored - 1, bound: 0, left: end });
            end += 2;
        }
        if position + 1 == end {
            trees.try_push(Tree { nodes: root..end, first_leaf })?;
            (root, end, first_leaf) = (end, end + 1, leaves);
        }
    }
    require_size("the nodes of whole trees", nodes.len(), root as usize)?;
    Ok((nodes, trees))
}

/// Gives each split its `slot` and `bound`, and returns the columns.
fn rank_thresholds(forest: &Forest, nodes: &mut [Node]) -> Result<Vec<SplitColumn>> {
    let too_few = || Error::CorruptFile("a split has no threshold or set".into());
    let (mut thresholds, mut next_set) = (forest.thresholds.iter(), 0);
    // Each split's column, its threshold if it has one, and its position.
    let mut splits = Vec::new();
    splits.make_room(nodes.len() / 2)?;
    for (position, node) in nodes.iter_mut().enumerate().filter(|(_, node)| node.bound < LEAF) {
        let source = node.slot / 2;
        let threshold = if forest.categorical.binary_search(&source).is_ok() {
            let words = *forest.sets.get(next_set).ok_or_else(too_few)?;
            node.bound = SET + next_set as u32;
            next_set += 1 + words as usize;
            None
        } else {
            Some(*thresholds.next().ok_or_else(too_few)?)
        };
        splits.push((source, threshold, position));
    }
    require_size("words of categories", next_set, forest.sets.len())?;
    require_size("thresholds without a split", 0, thresholds.len())?;
    let number = |threshold: Option<f64>| threshold.unwrap_or(0.0);
    splits.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(number(a.1).total_cmp(&number(b.1))));

    let mut columns = Vec::new();
    for splits in splits.chunk_by(|a, b| a.0 == b.0) {
        let mut distinct = Vec::new();
        for &(_, threshold, position) in splits {
            let node = &mut nodes[position];
            node.slot = 2 * columns.len() as u32 + node.slot % 2;
            if let Some(threshold) = threshold {
                if distinct.last() != Some(&threshold) {
                    distinct.try_push(threshold)?;
                }
                node.bound = distinct.len() as u32 - 1;
            }
        }
        columns.try_push(SplitColumn { source: splits[0].0 as usize, thresholds: distinct })?;
    }
    Ok(columns)
}
