//! Grows a regression tree with two outputs, a residual and its absolute size, on binned features.
//!
//! A split is the one that most lowers the squared error of the sizes, plus a quarter of that of
//! the residuals, which vary about twice as much. The root tries every feature, so that each tree
//! finds one strong cause among many idle columns. Node values get hierarchical shrinkage (Agarwal
//! and others 2022): a split of n rows passes on `n / (n + SHRINKAGE)` of its change.

use std::ops::{Add, Range, Sub};

use ndarray::ArrayView2;
use rand_mt::Mt;
use serde::{Deserialize, Serialize};

use super::statistics::TIE;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied};
use crate::runtime::stored;

/// A noisy tenth of the rows needs its threshold placed to within a fraction of a percent.
const BINS: usize = 256;
const SHRINKAGE: f64 = 100.0;

/// The mean of some residuals, and of their sizes.
#[derive(Clone, Copy, Default)]
pub(super) struct Means {
    pub(super) residual: f64,
    pub(super) size: f64,
}

/// A row goes to node `left`, or to the one after it if its `feature` is above the `threshold`. A
/// leaf has an infinite threshold and leads to itself, so a walk of fixed length needs no branch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) threshold: f64,
    pub(super) feature: u32,
    pub(super) left: u32,
}

impl Node {
    pub(super) fn next(&self, features: &[f64]) -> usize {
        self.left as usize + usize::from(features[self.feature as usize] > self.threshold)
    }
}

impl stored::Packed for Node {
    type Bytes = [[u8; 4]; 4];

    fn pack(self) -> Option<Self::Bytes> {
        let [low, high] = bytemuck::cast(self.threshold.to_le_bytes());
        Some([low, high, self.feature.to_le_bytes(), self.left.to_le_bytes()])
    }

    fn unpack([low, high, feature, left]: Self::Bytes) -> Self {
        let threshold = f64::from_le_bytes(bytemuck::cast([low, high]));
        Self { threshold, feature: u32::from_le_bytes(feature), left: u32::from_le_bytes(left) }
    }
}

/// The nodes level by level from the root, each with its value.
pub(super) type Tree = Vec<(Node, Means)>;

/// Weighted sums over rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    weight: f64,
    residual: f64,
    size: f64,
}

impl Sums {
    pub(super) fn of(residual: f64, size: f64, weight: f64) -> Self {
        Self { weight, residual: weight * residual, size: weight * size }
    }

    /// The part of the sum of squares that the means account for.
    fn explained(self) -> f64 {
        (self.size * self.size + 0.25 * self.residual * self.residual) / self.weight
    }

    fn means(self) -> Means {
        let weight = self.weight.max(f64::MIN_POSITIVE);
        Means { residual: self.residual / weight, size: self.size / weight }
    }
}

impl Add for Sums {
    type Output = Self;

    fn add(self, Self { weight, residual, size }: Self) -> Self {
        Self {
            weight: self.weight + weight,
            residual: self.residual + residual,
            size: self.size + size,
        }
    }
}

impl Sub for Sums {
    type Output = Self;

    fn sub(self, Self { weight, residual, size }: Self) -> Self {
        self + Self { weight: -weight, residual: -residual, size: -size }
    }
}

/// A feature, cut at its quantiles.
struct Binned {
    column: usize,
    /// A row's bin is the number of edges below its value.
    edges: Vec<f64>,
    bins: Vec<u8>,
}

impl Binned {
    fn new(column: usize, values: &[f64]) -> Result<Self> {
        let mut sorted = copied(values)?;
        sorted.sort_unstable_by(f64::total_cmp);
        let (mut edges, mut from) = (Vec::new(), 0);
        let step = sorted.len().div_ceil(BINS);
        for (place, pair) in sorted.windows(2).enumerate() {
            // A long run of one value gets a bin to itself, however few rows lie to either side.
            let run_ahead = sorted.get(place + step).is_some_and(|far| far - pair[1] <= TIE);
            let full = place + 1 - from >= step || run_ahead;
            if pair[1] - pair[0] > TIE && full && edges.len() < BINS - 1 {
                edges.push(threshold_between(pair[0], pair[1]));
                from = place + 1;
            }
        }
        let bin = |&value: &f64| edges.partition_point(|&edge| edge < value) as u8;
        Ok(Self { column, bins: values.iter().map(bin).try_vec()?, edges })
    }
}

/// Just off the midpoint, where a query on a grid of round numbers would often fall.
pub(super) fn threshold_between(from: f64, to: f64) -> f64 {
    from + 0.4973 * (to - from)
}

/// The binned features and the settings that an ensemble's trees share.
pub(super) struct TreeGrower {
    features: Vec<Binned>,
    /// The least weight of a leaf.
    min_leaf: f64,
    max_depth: usize,
    /// How many features, drawn at random, a split below the root tries.
    pub(super) max_features: usize,
}

/// A node that is yet to be split.
#[derive(Clone)]
struct Pending {
    rows: Range<usize>,
    depth: usize,
    sums: Sums,
    value: Means,
}

impl Pending {
    /// The size shrinks as a ratio, and so stays positive.
    fn child(&self, rows: Range<usize>, sums: Sums) -> Self {
        let (parent, child) = (self.sums.means(), sums.means());
        let kept = self.sums.weight / (self.sums.weight + SHRINKAGE);
        let ratio = child.size / parent.size.max(f64::MIN_POSITIVE);
        let value = Means {
            residual: self.value.residual + kept * (child.residual - parent.residual),
            size: self.value.size * (1.0 + kept * (ratio - 1.0)),
        };
        Self { rows, depth: self.depth + 1, sums, value }
    }
}

impl TreeGrower {
    /// Every split tries all the features that vary, until `max_features` is lowered.
    pub(super) fn new(
        table: ArrayView2<f64>,
        min_leaf: f64,
        max_depth: usize,
        control: &Control,
    ) -> Result<Self> {
        let bin = |feature| Binned::new(feature, &table.column(feature).iter().copied().try_vec()?);
        let mut features = control.map(table.ncols(), bin)?;
        features.retain(|feature| !feature.edges.is_empty());
        let (max_features, min_leaf) = (features.len(), min_leaf * (1.0 - TIE));
        Ok(Self { features, min_leaf, max_depth, max_features })
    }

    /// A tree on `rows`, which it reorders. `targets` has an entry for every row of the table.
    pub(super) fn grow(&self, targets: &[Sums], rows: &mut [usize], seed: u32) -> Result<Tree> {
        let mut random = Mt::new(seed);
        let mut features = self.features.iter().try_vec()?;
        let sum =
            |rows: &[usize]| rows.iter().fold(Sums::default(), |sum, &row| sum + targets[row]);
        let sums = sum(rows);
        let mut queue = vec![Pending { rows: 0..rows.len(), depth: 0, sums, value: sums.means() }];
        let (mut tree, mut histogram) = (Tree::new(), [Sums::default(); BINS]);
        while let Some(next) = queue.get(tree.len()).cloned() {
            let rows = &mut rows[next.rows.clone()];
            let mut node = Node { threshold: f64::INFINITY, feature: 0, left: tree.len() as u32 };
            if next.depth < self.max_depth && next.sums.weight >= 2.0 * self.min_leaf {
                let tried = if next.depth == 0 { features.len() } else { self.max_features };
                for place in 0..tried {
                    let pick = place + random.next_u32() as usize % (features.len() - place);
                    features.swap(place, pick);
                }
                let tried = &features[..tried];
                if let Some((feature, bin)) =
                    self.best_split(targets, rows, next.sums, tried, &mut histogram)
                {
                    let count = partition(rows, |row| usize::from(feature.bins[row]) <= bin);
                    let (middle, left) = (next.rows.start + count, queue.len() as u32);
                    node = Node {
                        threshold: feature.edges[bin],
                        feature: feature.column as u32,
                        left,
                    };
                    queue.try_push(next.child(next.rows.start..middle, sum(&rows[..count])))?;
                    queue.try_push(next.child(middle..next.rows.end, sum(&rows[count..])))?;
                }
            }
            tree.try_push((node, next.value))?;
        }
        Ok(tree)
    }

    /// The feature, and the last bin that goes left. `histogram` comes empty, and is left so.
    fn best_split<'a>(
        &self,
        targets: &[Sums],
        rows: &[usize],
        all: Sums,
        features: &[&'a Binned],
        histogram: &mut [Sums; BINS],
    ) -> Option<(&'a Binned, usize)> {
        let (mut best, mut to_beat) = (None, all.explained() * (1.0 + TIE) + TIE);
        // A small node merges neighbouring bins, down to one for every two rows.
        let most_bins = (rows.len() / 2).max(32);
        for &feature in features {
            let merge = (feature.edges.len() + 1).div_ceil(most_bins).next_power_of_two().ilog2();
            for &row in rows {
                let bin = &mut histogram[usize::from(feature.bins[row] >> merge)];
                *bin = *bin + targets[row];
            }
            let mut left = Sums::default();
            for (bin, sums) in histogram[..=feature.edges.len() >> merge].iter_mut().enumerate() {
                left = left + std::mem::take(sums);
                let right = all - left;
                let explained = left.explained() + right.explained();
                let large_enough = (left.weight >= self.min_leaf) & (right.weight >= self.min_leaf);
                if (explained > to_beat) & large_enough {
                    best = Some((feature, ((bin + 1) << merge) - 1));
                    to_beat = explained * (1.0 + TIE);
                }
            }
        }
        best
    }
}

/// Moves the rows that go left to the front, and counts them.
fn partition(rows: &mut [usize], goes_left: impl Fn(usize) -> bool) -> usize {
    let mut count = 0;
    for place in 0..rows.len() {
        let left = goes_left(rows[place]);
        rows.swap(count, place);
        count += usize::from(left);
    }
    count
}
