//! A random forest that guesses the centre and the size of a residual.
//!
//! Trees come in pairs that divide the groups between them. Each row is then unseen by exactly
//! half of the trees, and their guess for it is as honest as one for a new row.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use super::grow::{Nursery, Tally};
use super::novelty::require_sizes;
use super::ranking::Members;
use crate::data::folds::shuffle;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, filled};
use crate::runtime::stored;

/// Twice as many trees improve the interval score by less than half a percent.
const PAIRS: usize = 24;
/// Trees are deep enough to halve the effective rows down to this many, within [`MAX_DEPTH`].
const ROWS_AT_DEPTH: f64 = 4.0;
const MAX_DEPTH: usize = 8;
/// The fewest effective rows in a leaf, and the most leaves that a tree then has room for.
const LEAF: f64 = 6.0;
const LEAVES: f64 = 80.0;

/// The mean of some residuals, and of their sizes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Guess {
    pub(super) centre: f64,
    pub(super) size: f64,
}

/// A row goes to `left`, or to the node after it if its `cue` is above the `edge`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) cue: usize,
    pub(super) edge: f64,
    pub(super) left: usize,
    guess: Guess,
}

impl Node {
    /// A leaf leads to its own `place`.
    pub(super) fn leaf(place: usize, guess: Guess) -> Self {
        Self { cue: 0, edge: f64::INFINITY, left: place, guess }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forest {
    #[serde(with = "stored::list")]
    nodes: Vec<Node>,
    #[serde(with = "stored::list")]
    roots: Vec<usize>,
    /// A query takes this many steps in every tree, so it never waits on a branch.
    depth: usize,
}

impl Forest {
    /// Also gives each row's guess from the trees that saw nothing of its group.
    ///
    /// `cues` is row-major, and the rows are worth `effective` independent ones.
    pub(super) fn fit(
        sample: Sample,
        cues: ArrayView2<f64>,
        residuals: &[f64],
        effective: f64,
        control: &Control,
    ) -> Result<(Self, Vec<Guess>)> {
        let per_weight = effective / sample.weights.iter().sum::<f64>();
        let tallies = (residuals.iter().zip(sample.weights))
            .map(|(&residual, weight)| Tally::of(residual, weight * per_weight))
            .try_vec()?;
        let nursery = Nursery::new(cues, &tallies, LEAF.max(effective / 2.0 / LEAVES), control)?;
        let depth = ((effective / ROWS_AT_DEPTH + 1e-6).log2() as usize).min(MAX_DEPTH);
        let singles = (0..sample.len()).try_vec()?;
        let members = Members::of(sample.groups.unwrap_or(&singles))?;
        let mut groups = members.groups().try_vec()?;
        // What the groups are called must not matter.
        groups.sort_unstable_by_key(|rows| rows[0]);

        let pairs = control.map(PAIRS, |pair| {
            let seed = sample.seed.wrapping_add(3 * pair as u32);
            let mut groups = groups.iter().try_vec()?;
            shuffle(&mut groups, seed);
            let mut sides = filled(0, sample.len())?;
            groups.iter().step_by(2).flat_map(|rows| **rows).for_each(|&row| sides[row] = 1u8);
            let grow = |side: u8| {
                let mut rows = (0..sample.len()).filter(|&row| sides[row] == side).try_vec()?;
                nursery.grow(&mut rows, depth, seed.wrapping_add(1 + u32::from(side)))
            };
            Ok(([grow(0)?, grow(1)?], sides))
        })?;

        let mut forest = Self { nodes: Vec::new(), roots: Vec::new(), depth };
        forest.nodes.make_room(pairs.iter().flat_map(|(trees, _)| trees).map(Vec::len).sum())?;
        for tree in pairs.iter().flat_map(|(trees, _)| trees) {
            let root = forest.nodes.len();
            forest.roots.push(root);
            forest.nodes.extend(tree.iter().map(|node| Node { left: root + node.left, ..*node }));
        }
        let unseen = cues.outer_iter().enumerate().map(|(row, cues)| {
            let other = |pair: usize| forest.roots[2 * pair + 1 - usize::from(pairs[pair].1[row])];
            forest.descend::<PAIRS>(std::array::from_fn(other), cues.as_slice().expect("row-major"))
        });
        let unseen = unseen.try_vec()?;
        Ok((forest, unseen))
    }

    pub(super) fn guess(&self, cues: &[f64]) -> Guess {
        self.descend::<{ 2 * PAIRS }>(std::array::from_fn(|tree| self.roots[tree]), cues)
    }

    /// The trees step together, so that their loads overlap.
    fn descend<const TREES: usize>(&self, mut places: [usize; TREES], cues: &[f64]) -> Guess {
        for _ in 0..self.depth {
            for place in &mut places {
                let node = &self.nodes[*place];
                *place = node.left + usize::from(cues[node.cue] > node.edge);
            }
        }
        let leaves = places.iter().map(|&place| self.nodes[place].guess);
        Guess {
            centre: leaves.clone().map(|leaf| leaf.centre).sum::<f64>() / TREES as f64,
            size: leaves.map(|leaf| leaf.size).sum::<f64>() / TREES as f64,
        }
    }

    pub(super) fn check(&self, cues: usize) -> Result<()> {
        require_size("trees", 2 * PAIRS, self.roots.len())?;
        require(self.depth <= MAX_DEPTH, "a tree's depth", "at most 8", self.depth as f64)?;
        let require_node = |place: usize| {
            require(place < self.nodes.len(), "a tree's node", "in the forest", place as f64)
        };
        self.roots.iter().copied().try_for_each(require_node)?;
        self.nodes.iter().try_for_each(|&Node { cue, edge, left, guess }| {
            require(cue < cues, "a tree's column", "among the columns", cue as f64)?;
            require_node(left.saturating_add(usize::from(edge != f64::INFINITY)))?;
            require_moderate(&[guess.centre], "a leaf's centre")?;
            require_sizes(&[guess.size], "a leaf's size")
        })
    }
}
