//! Grows one regression tree on binned cues.
//!
//! A split is the one that most lowers the squared error of the residuals' sizes and, with less
//! say, of the residuals themselves. The root looks at every cue, so that every tree finds a plain
//! cause of noise among many idle columns; later splits look at a random third. A child departs
//! from its parent the less, the fewer rows the parent has (the hierarchical shrinkage of Agarwal
//! and others), so deep splits add little noise to what the first ones found.

use std::ops::{Add, Range, Sub};

use ndarray::ArrayView2;
use rand_mt::Mt;

use super::forest::{Guess, Node};
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied};

/// Bins for a cue. A noisy tenth of the rows needs its edge placed to within a fraction of a
/// percent.
const BINS: usize = 256;
/// A node merges bins until it has no more than one for this many rows, or [`FEWEST_BINS`].
const ROWS_PER_BIN: usize = 2;
const FEWEST_BINS: usize = 32;
/// A node of this many effective rows passes on half of a split's change in the guess.
const DOUBT: f64 = 100.0;
/// A residual varies about twice as much as its size, and its centre has had a model already.
const CENTRE_SAY: f64 = 0.25;
/// The most cues that a later split looks at, which bounds the time on a wide table.
const MOST_TRIED: usize = 48;
/// Gains and cues this close are equal, so that rounding, and with it units, decides nothing.
const TIE: f64 = 1e-6;

/// Sums over rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    weight: f64,
    residual: f64,
    size: f64,
}

impl Tally {
    pub(super) fn of(residual: f64, weight: f64) -> Self {
        Self { weight, residual: weight * residual, size: weight * residual.abs() }
    }

    /// The part of the sum of squares that the means account for.
    fn explained(self) -> f64 {
        (self.size * self.size + CENTRE_SAY * self.residual * self.residual) / self.weight
    }

    fn guess(self) -> Guess {
        let weight = self.weight.max(f64::MIN_POSITIVE);
        Guess { centre: self.residual / weight, size: self.size / weight }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, Self { weight, residual, size }: Self) -> Self {
        Self {
            weight: self.weight + weight,
            residual: self.residual + residual,
            size: self.size + size,
        }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, Self { weight, residual, size }: Self) -> Self {
        self + Self { weight: -weight, residual: -residual, size: -size }
    }
}

/// A cue that varies, cut at its quantiles.
struct Binned {
    cue: usize,
    /// A row's bin is the number of edges below its value.
    edges: Vec<f64>,
    bins: Vec<u8>,
}

impl Binned {
    fn new(cue: usize, values: &[f64]) -> Result<Self> {
        let mut sorted = copied(values)?;
        sorted.sort_unstable_by(f64::total_cmp);
        let (mut edges, mut from) = (Vec::new(), 0);
        let step = sorted.len().div_ceil(BINS);
        for (place, pair) in sorted.windows(2).enumerate() {
            // A long run of one value gets a bin to itself, however few rows lie to either side.
            let ahead = sorted.get(place + step).is_some_and(|far| far - pair[1] <= TIE);
            let full = place + 1 - from >= step || ahead;
            if pair[1] - pair[0] > TIE && full && edges.len() < BINS - 1 {
                // Not the middle, where a query on a grid of round numbers would often fall.
                edges.push(pair[0] + 0.4973 * (pair[1] - pair[0]));
                from = place + 1;
            }
        }
        let bin = |&value: &f64| edges.partition_point(|&edge| edge < value) as u8;
        Ok(Self { cue, bins: values.iter().map(bin).try_vec()?, edges })
    }
}

/// What all the trees of a forest grow from.
pub(super) struct Nursery<'a> {
    cues: Vec<Binned>,
    rows: &'a [Tally],
    /// The least weight of a leaf.
    leaf: f64,
}

/// A node that is yet to be grown.
#[derive(Clone)]
struct Bud {
    rows: Range<usize>,
    depth: usize,
    tally: Tally,
    guess: Guess,
}

impl Bud {
    fn child(&self, rows: Range<usize>, tally: Tally) -> Self {
        let (parent, own) = (self.tally.guess(), tally.guess());
        let trust = self.tally.weight / (self.tally.weight + DOUBT);
        let ratio = own.size / parent.size.max(f64::MIN_POSITIVE);
        let guess = Guess {
            centre: self.guess.centre + trust * (own.centre - parent.centre),
            size: self.guess.size * (1.0 + trust * (ratio - 1.0)),
        };
        Self { rows, depth: self.depth + 1, tally, guess }
    }
}

struct Split<'a> {
    on: &'a Binned,
    /// The last bin that goes left.
    bin: usize,
}

impl<'a> Nursery<'a> {
    pub(super) fn new(
        cues: ArrayView2<f64>,
        rows: &'a [Tally],
        leaf: f64,
        control: &Control,
    ) -> Result<Self> {
        let bin = |cue| Binned::new(cue, &cues.column(cue).iter().copied().try_vec()?);
        let mut cues = control.map(cues.ncols(), bin)?;
        cues.retain(|cue| !cue.edges.is_empty());
        Ok(Self { cues, rows, leaf: leaf * (1.0 - TIE) })
    }

    /// The nodes of a tree on `rows`, level by level from the root.
    pub(super) fn grow(&self, rows: &mut [usize], depth: usize, seed: u32) -> Result<Vec<Node>> {
        let mut random = Mt::new(seed);
        let mut cues = self.cues.iter().try_vec()?;
        let some = cues.len().div_ceil(3).min(MOST_TRIED);
        let sum =
            |rows: &[usize]| rows.iter().fold(Tally::default(), |sum, &row| sum + self.rows[row]);
        let tally = sum(rows);
        let mut buds = vec![Bud { rows: 0..rows.len(), depth: 0, tally, guess: tally.guess() }];
        let (mut nodes, mut bins) = (Vec::new(), [Tally::default(); BINS]);
        while let Some(bud) = buds.get(nodes.len()).cloned() {
            let rows = &mut rows[bud.rows.clone()];
            let mut node = Node::leaf(nodes.len(), bud.guess);
            if bud.depth < depth && bud.tally.weight >= 2.0 * self.leaf {
                let tried = if bud.depth == 0 { cues.len() } else { some };
                for place in 0..tried {
                    let pick = place + random.next_u32() as usize % (cues.len() - place);
                    cues.swap(place, pick);
                }
                if let Some(Split { on, bin }) =
                    self.best_split(rows, bud.tally, &cues[..tried], &mut bins)
                {
                    let count = partition(rows, |row| usize::from(on.bins[row]) <= bin);
                    let middle = bud.rows.start + count;
                    (node.cue, node.edge, node.left) = (on.cue, on.edges[bin], buds.len());
                    buds.try_push(bud.child(bud.rows.start..middle, sum(&rows[..count])))?;
                    buds.try_push(bud.child(middle..bud.rows.end, sum(&rows[count..])))?;
                }
            }
            nodes.try_push(node)?;
        }
        Ok(nodes)
    }

    /// `bins` come empty, and are left so.
    fn best_split<'b>(
        &self,
        rows: &[usize],
        all: Tally,
        cues: &[&'b Binned],
        bins: &mut [Tally; BINS],
    ) -> Option<Split<'b>> {
        let (mut best, mut to_beat) = (None, all.explained() * (1.0 + TIE) + TIE);
        let most = FEWEST_BINS.max(rows.len() / ROWS_PER_BIN);
        for &on in cues {
            let merge = (on.edges.len() + 1).div_ceil(most).next_power_of_two().ilog2();
            for &row in rows {
                let bin = &mut bins[usize::from(on.bins[row] >> merge)];
                *bin = *bin + self.rows[row];
            }
            let mut left = Tally::default();
            for (bin, tally) in bins[..=on.edges.len() >> merge].iter_mut().enumerate() {
                left = left + std::mem::take(tally);
                let right = all - left;
                let explained = left.explained() + right.explained();
                if (explained > to_beat) & (left.weight >= self.leaf) & (right.weight >= self.leaf)
                {
                    best = Some(Split { on, bin: ((bin + 1) << merge) - 1 });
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
