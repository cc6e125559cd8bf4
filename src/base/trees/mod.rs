//! Sums of decision trees: forests and boosters.
//!
//! Each input is first replaced by its *key*, its rank among the column's thresholds. Two methods
//! then find the leaves: [`walk`] descends any tree, and [`sweep`] runs small ones on many rows at
//! once. Both add the trees in order, so a row's answer does not depend on its batch.

mod layout;
mod sweep;
#[cfg(test)]
mod tests;
mod walk;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::layout::Layout;
use crate::runtime::error::{Result, require};
use crate::runtime::memory::zero_matrix;
use crate::runtime::simd::Level;
use crate::runtime::stored::{self, Lazy};

/// From this many rows on, sweeping is quicker than walking.
const SWEPT_ROWS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct Forest {
    /// Tree after tree, each in level order: 0 for a leaf, and for a split `1 + 2 column`, plus 1
    /// if a gap goes right. The children of a tree's split k are its nodes 2k + 1 and 2k + 2. No
    /// link is stored, so no file can describe a cycle.
    #[serde(with = "stored::list")]
    nodes: Vec<u32>,
    /// For each split on a number. A greater value goes right.
    #[serde(with = "stored::short_floats")]
    thresholds: Vec<f64>,
    /// The columns that hold categories as 0, 1, 2 ..., in ascending order.
    #[serde(with = "stored::list")]
    categorical: Vec<u32>,
    /// For each split on one of those: a count, and so many words, whose set bits are the
    /// categories that go right.
    #[serde(with = "stored::list")]
    sets: Vec<u32>,
    /// `leaf_width` values for each leaf.
    #[serde(with = "stored::short_floats")]
    leaves: Vec<f64>,
    leaf_width: usize,
    /// For each tree, the first of the outputs that its leaves add to.
    #[serde(with = "stored::list")]
    first_outputs: Vec<usize>,
    outputs: usize,
    #[serde(skip)]
    layout: Lazy<Layout>,
}

impl Forest {
    pub(super) fn width(&self, inputs: usize) -> Result<usize> {
        let needed = self.layout()?.columns.last().map_or(0, |last| last.source + 1);
        require(needed <= inputs, "a split's column", "among the inputs", needed as f64)?;
        Ok(self.outputs)
    }

    pub(super) fn apply(&self, rows: &Array2<f64>, level: Level) -> Result<Array2<f64>> {
        let (layout, mut out) = (self.layout()?, zero_matrix(rows.nrows(), self.outputs)?);
        match &layout.small_trees {
            Some(trees) if rows.nrows() >= SWEPT_ROWS => {
                sweep::add_leaves(self, layout, trees, rows, &mut out, level)?;
            }
            _ => walk::add_leaves(self, layout, rows, &mut out)?,
        }
        Ok(out)
    }

    fn layout(&self) -> Result<&Layout> {
        self.layout.get_or(|| Layout::of(self))
    }

    /// Adds one `tree`'s `leaves`, by their numbers in the forest, to successive rows of `out`.
    #[inline(always)]
    fn add(&self, tree: usize, leaves: impl Iterator<Item = usize>, out: &mut [f64]) {
        let (first, width) = (self.first_outputs[tree], self.leaf_width);
        if self.outputs == 1 {
            return out.iter_mut().zip(leaves).for_each(|(sum, leaf)| *sum += self.leaves[leaf]);
        }
        for (row, leaf) in out.chunks_exact_mut(self.outputs).zip(leaves) {
            if width == 1 {
                row[first] += self.leaves[leaf];
            } else {
                let values = &self.leaves[leaf * width..][..width];
                row[first..].iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
    }
}
