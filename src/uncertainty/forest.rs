//! A random forest (Breiman 2001) for the mean and the size of a residual.
//!
//! Trees come in pairs that split the groups between them. Each row is then out of bag for exactly
//! half of the trees, and their prediction for it is distributed like one for a new row.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use super::statistics::{GroupBy, TIE};
use super::tree::{Means, Node, Sums, TreeGrower};
use crate::data::folds::shuffle;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::{Grow, TryVec, filled};
use crate::runtime::stored;

/// Twice as many trees improve the interval score by less than half a percent.
const PAIRS: usize = 24;
const MAX_DEPTH: usize = 8;
/// The fewest effective rows in a leaf.
pub(super) const MIN_LEAF: f64 = 6.0;

/// All the trees' nodes in one list, with each node's [`Means`] beside it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Forest {
    #[serde(with = "stored::packed")]
    nodes: Vec<Node>,
    #[serde(with = "stored::floats")]
    residuals: Vec<f64>,
    #[serde(with = "stored::floats")]
    sizes: Vec<f64>,
    #[serde(with = "stored::list")]
    roots: Vec<usize>,
    depth: usize,
}

/// Splits a sample's rows in two at random, keeping each group whole.
pub(super) struct Halves {
    group_of_row: Vec<usize>,
    groups: usize,
}

impl Halves {
    pub(super) fn new(sample: Sample) -> Result<Self> {
        let Some(labels) = sample.groups else {
            return Ok(Self { group_of_row: (0..sample.len()).try_vec()?, groups: sample.len() });
        };
        // Groups are numbered by their first rows, so that their labels do not matter.
        let by_group = GroupBy::new(labels)?;
        let (mut groups, mut numbers) = (by_group.groups().try_vec()?, filled(0, labels.len())?);
        groups.sort_unstable_by_key(|rows| rows[0]);
        for (number, rows) in groups.iter().enumerate() {
            rows.iter().for_each(|&row| numbers[row] = number);
        }
        Ok(Self { group_of_row: numbers, groups: groups.len() })
    }

    /// Each row's half: 0 or 1.
    pub(super) fn draw(&self, seed: u32) -> Result<Vec<u8>> {
        let Self { group_of_row, groups } = self;
        let (mut order, mut halves) = ((0..*groups).try_vec()?, filled(0, *groups)?);
        shuffle(&mut order, seed);
        order.iter().step_by(2).for_each(|&group| halves[group] = 1);
        group_of_row.iter().map(|&group| halves[group]).try_vec()
    }
}

impl Forest {
    /// Also returns each row's out-of-bag prediction. `features` is row-major, and the sample's
    /// effective size is `effective`.
    pub(super) fn fit(
        sample: Sample,
        features: ArrayView2<f64>,
        residuals: &[f64],
        effective: f64,
        control: &Control,
    ) -> Result<(Self, Vec<Means>)> {
        let per_weight = effective / sample.weights.iter().sum::<f64>();
        let targets = (residuals.iter().zip(sample.weights))
            .map(|(&residual, weight)| Sums::of(residual, residual.abs(), weight * per_weight))
            .try_vec()?;
        // To bound the time, a tree has at most 80 leaves, and a split tries at most 48 features.
        let depth = ((effective / 4.0 + TIE).log2() as usize).min(MAX_DEPTH);
        let min_leaf = MIN_LEAF.max(effective / 2.0 / 80.0);
        let mut grower = TreeGrower::new(features, min_leaf, depth, control)?;
        grower.max_features = grower.max_features.div_ceil(3).min(48);

        let halves = Halves::new(sample)?;
        let pairs = control.map(PAIRS, |pair| {
            let seed = sample.seed.wrapping_add(3 * pair as u32);
            let halves = halves.draw(seed)?;
            let grow = |half: u8| {
                let mut rows = (0..sample.len()).filter(|&row| halves[row] == half).try_vec()?;
                grower.grow(&targets, &mut rows, seed.wrapping_add(1 + u32::from(half)))
            };
            Ok(([grow(0)?, grow(1)?], halves))
        })?;

        let mut forest = Self { depth, ..Self::default() };
        for tree in pairs.iter().flat_map(|(trees, _)| trees) {
            let root = forest.nodes.len();
            forest.roots.push(root);
            for &(node, Means { residual, size }) in tree {
                forest.nodes.try_push(Node { left: root as u32 + node.left, ..node })?;
                forest.residuals.try_push(residual)?;
                forest.sizes.try_push(size)?;
            }
        }
        let out_of_bag = features.outer_iter().enumerate().map(|(row, features)| {
            let other = |pair: usize| forest.roots[2 * pair + 1 - usize::from(pairs[pair].1[row])];
            let features = features.to_slice().expect("it is row-major");
            forest.average::<PAIRS>(std::array::from_fn(other), features)
        });
        let out_of_bag = out_of_bag.try_vec()?;
        Ok((forest, out_of_bag))
    }

    pub(super) fn predict(&self, features: &[f64]) -> Means {
        self.average::<{ 2 * PAIRS }>(std::array::from_fn(|tree| self.roots[tree]), features)
    }

    /// The trees step together, so that their memory loads overlap.
    fn average<const TREES: usize>(&self, mut places: [usize; TREES], features: &[f64]) -> Means {
        for _ in 0..self.depth {
            places.iter_mut().for_each(|place| *place = self.nodes[*place].next(features));
        }
        let mean = |values: &[f64]| places.iter().map(|&at| values[at]).sum::<f64>() / TREES as f64;
        Means { residual: mean(&self.residuals), size: mean(&self.sizes) }
    }

    pub(super) fn check(&self, features: usize) -> Result<()> {
        require_size("trees", 2 * PAIRS, self.roots.len())?;
        require(self.depth <= MAX_DEPTH, "a tree's depth", "at most 8", self.depth as f64)?;
        require_size("means of the nodes", self.nodes.len(), self.residuals.len())?;
        require_size("sizes of the nodes", self.nodes.len(), self.sizes.len())?;
        let require_node = |place: usize| {
            require(place < self.nodes.len(), "a tree's node", "in the forest", place as f64)
        };
        self.roots.iter().copied().try_for_each(require_node)?;
        self.nodes.iter().try_for_each(|&Node { threshold, feature, left }| {
            let known = (feature as usize) < features;
            require(known, "a tree's column", "among the columns", feature.into())?;
            require_node((left as usize).saturating_add(usize::from(threshold != f64::INFINITY)))
        })
    }
}
