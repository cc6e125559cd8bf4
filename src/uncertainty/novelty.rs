//! How far a query lies from the rows that were seen.
//!
//! The distance has two parts. One is how far the query is outside the box that holds the rows, in
//! standard deviations, which shows one wild column among hundreds. The other is how far its
//! nearest point of the box is from a sample of the rows, the *landmarks*, which shows a strange
//! combination of usual values. The landmarks are dealt into eight hands, and the squared distances
//! to the nearest of each hand are averaged: as steady as eight neighbours, with nothing to sort.
//!
//! The inputs are compared, or the predictions where there are none.

use ndarray::{Array2, ArrayView1, ArrayView2};
use rand_mt::Mt;
use serde::{Deserialize, Serialize};

use super::ranking::{Members, Ranking, rising};
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::data::scaling::Normalizer;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_all, require_size, require_some};
use crate::runtime::limits::{MAX_VALUE, require_moderate};
use crate::runtime::memory::{Grow, TryVec, zero_matrix, zeros};
use crate::runtime::simd::*;
use crate::runtime::stored;

/// Landmarks are few enough, and few enough beside the rows, that a query is cheaper than a vote.
const ROWS_PER_LANDMARK: usize = 4;
const LANDMARKS: usize = 128;
/// The rows whose distances say what is usual: enough to place the [`EDGE`].
const PROBES: usize = 1024;
/// The share of the rows that count as within the data.
const EDGE: f64 = 0.99;
/// A column is at most this many units wide, so that a rare flag or a long tail is no great way.
const WIDEST: f64 = 4.0;
/// Added to squared distances that are compared, since rows that repeat are at no distance at all.
const GRAIN: f64 = 0.05;
/// A row with less than this share of the mean weight does not show where the data are.
const LEAST_WEIGHT: f64 = 1.1e-3;
/// The largest number of units that anything is said to be away, so that squares stay finite.
pub(super) const FARTHEST: f64 = 1e12;

/// Where the rows lie.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Novelty {
    #[serde(with = "stored::list")]
    sides: Vec<Side>,
    /// Columns by landmarks, in whole vectors. Landmark i is in hand i mod 8.
    #[serde(with = "stored::matrix")]
    landmarks: Array2<f64>,
    /// The median of the rows' own [`Remoteness::within`].
    usual: f64,
    /// Its quantile at [`EDGE`].
    edge: f64,
}

/// One column's side of the box.
#[derive(Clone, Serialize, Deserialize)]
struct Side {
    low: f64,
    high: f64,
    /// 0 for a constant column, which has no unit to measure in.
    deviation: f64,
}

/// The two parts of a squared distance.
#[derive(Clone, Copy)]
pub(super) struct Remoteness {
    pub(super) within: f64,
    outside: f64,
}

/// Room for one query, which the next one reuses.
#[derive(Default)]
pub(super) struct Scratch {
    point: Vec<f64>,
    squares: Vec<f64>,
}

/// Which rows the landmarks are, so that a row is not measured against itself or its group.
pub(super) struct Origins<'a> {
    rows: Vec<usize>,
    groups: Option<&'a [usize]>,
}

impl Origins<'_> {
    pub(super) fn related(&self, row: usize, landmark: usize) -> bool {
        let other = self.rows[landmark];
        self.groups.map_or(row == other, |groups| groups[row] == groups[other])
    }
}

impl Novelty {
    pub(crate) fn fit(sample: Sample, control: &Control) -> Result<Self> {
        Ok(Self::with_origins(sample, control)?.0)
    }

    pub(super) fn with_origins<'a>(
        sample: Sample<'a>,
        control: &Control,
    ) -> Result<(Self, Origins<'a>)> {
        let table = compared(sample.rows);
        let mean = sample.weights.iter().sum::<f64>()
            / sample.weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
        let counted = |&weight: &f64| if weight > LEAST_WEIGHT * mean { weight } else { 0.0 };
        let weights = sample.weights.iter().map(counted).try_vec()?;
        let sources = if sample.rows.input_width() > 0 { sample.sources } else { &[] };
        let sides = sides(table, &weights, sources)?;
        let probes = draw(&weights, sample.seed)?;

        // Too few rows to fill the hands are dealt again.
        let count =
            (probes.len() / ROWS_PER_LANDMARK).next_multiple_of(LANES).clamp(LANES, LANDMARKS);
        let rows = probes.iter().copied().cycle().take(count).try_vec()?;
        let mut landmarks = zero_matrix(sides.len(), count)?;
        for ((column, landmark), out) in landmarks.indexed_iter_mut() {
            *out = sides[column].within(table[[rows[landmark], column]]);
        }
        let origins = Origins { rows, groups: sample.groups };
        let novelty = Self { sides, landmarks, usual: 0.0, edge: 0.0 };

        let (mut distances, mut scratch) = (zeros(probes.len())?, Scratch::default());
        for (out, &row) in distances.iter_mut().zip(&probes) {
            control.check()?;
            let related = |landmark| origins.related(row, landmark);
            *out = novelty.measure(control.level, table.row(row), related, &mut scratch)?.within;
        }
        let ranking = Ranking::new(&distances, &probes.iter().map(|_| 1.0).try_vec()?, None)?;
        let (usual, edge) = (ranking.estimate(0.5), ranking.estimate(EDGE));
        Ok((Self { usual, edge, ..novelty }, origins))
    }

    /// About 1 for a usual query. Far out, it is the distance from the box in standard deviations.
    pub(crate) fn of(&self, rows: Features, control: &Control) -> Result<Vec<f64>> {
        rows.check()?;
        let table = compared(rows);
        require_size("columns", self.sides.len(), table.ncols())?;
        let mut out = zeros(rows.len())?;
        control.fill(rows.len(), &mut out, |block, out| {
            let mut scratch = Scratch::default();
            for (row, out) in block.zip(out) {
                let found = self.measure(control.level, table.row(row), |_| false, &mut scratch)?;
                *out = ((found.within + GRAIN) / (self.usual + GRAIN) + found.outside).sqrt();
            }
            Ok(())
        })?;
        Ok(out)
    }

    /// The distance of a row of [`compared`], from the landmarks that are not `related` to it.
    pub(super) fn measure(
        &self,
        level: Level,
        row: ArrayView1<f64>,
        related: impl Fn(usize) -> bool,
        Scratch { point, squares }: &mut Scratch,
    ) -> Result<Remoteness> {
        let columns = || self.sides.iter().zip(row);
        point.refill(columns().map(|(side, &value)| side.within(value)))?;
        let count = self.landmarks.ncols();
        squares.try_resize(count)?;
        squares.fill(0.0);
        let landmarks = self.landmarks.as_slice().expect("it was built row by row");
        dispatch!(level, simd => for (&value, column) in point.iter().zip(landmarks.chunks_exact(count)) {
            for (sums, column) in squares.chunks_exact_mut(LANES).zip(column.chunks_exact(LANES)) {
                let gaps = load(simd, column, 0) - value;
                (load(simd, sums, 0) + gaps * gaps).store_slice(sums);
            }
        });
        let mut nearest = [f64::INFINITY; LANES];
        for (round, squares) in squares.chunks_exact(LANES).enumerate() {
            for hand in 0..LANES {
                let closer = squares[hand] < nearest[hand] && !related(round * LANES + hand);
                nearest[hand] = if closer { squares[hand] } else { nearest[hand] };
            }
        }
        let found = nearest.iter().filter(|square| square.is_finite());
        Ok(Remoteness {
            within: found.clone().sum::<f64>() / found.count().max(1) as f64,
            outside: columns().map(|(side, &value)| side.outside(value).powi(2)).sum(),
        })
    }

    /// The squared distance beyond the edge of the data: 0 for nearly every usual query.
    pub(super) fn beyond(&self, found: Remoteness) -> f64 {
        (found.within - self.edge).max(0.0) + found.outside
    }

    pub(crate) fn check(&self, inputs: usize, columns: usize, _: Option<usize>) -> Result<()> {
        let width = if inputs > 0 { inputs } else { columns };
        require_some("the table of landmarks", self.landmarks.len())?;
        require_size("columns of the data's extent", width, self.sides.len())?;
        require_size("columns of the landmarks", width, self.landmarks.nrows())?;
        let count = self.landmarks.ncols();
        require(count.is_multiple_of(LANES), "landmarks", "a multiple of 8", count as f64)?;
        require_moderate(&self.landmarks, "landmarks")?;
        for &Side { low, high, deviation } in &self.sides {
            require_moderate(&[low, high], "the data's extent")?;
            require_sizes(&[(high - low) / 2.0, deviation / 2.0], "a column's width")?;
        }
        require_sizes(&[self.usual, self.edge], "usual distances")
    }
}

impl Side {
    /// The coordinate of the nearest point of the box.
    fn within(&self, value: f64) -> f64 {
        let unit = self.deviation.max((self.high - self.low) / WIDEST);
        if self.deviation > 0.0 {
            (value.clamp(self.low, self.high) - self.low) / unit
        } else {
            0.0
        }
    }

    fn outside(&self, value: f64) -> f64 {
        let gap = (value - self.high).max(self.low - value);
        if gap > 0.0 && self.deviation > 0.0 { (gap / self.deviation).min(FARTHEST) } else { 0.0 }
    }
}

pub(super) fn require_sizes(values: &[f64], name: &'static str) -> Result<()> {
    require_all(values, name, "between 0 and 1e100", |value| (0.0..=MAX_VALUE).contains(&value))
}

pub(super) fn compared(rows: Features<'_>) -> ArrayView2<'_, f64> {
    rows.inputs.filter(|inputs| inputs.ncols() > 0).unwrap_or(rows.predictions)
}

/// The columns of one source, such as a category's indicators, share their joint deviation.
fn sides(table: ArrayView2<f64>, weights: &[f64], sources: &[usize]) -> Result<Vec<Side>> {
    let deviations = Normalizer::Standard.fit(table, Some(weights))?.spread;
    let mut sides = (deviations.iter())
        .map(|&deviation| Side { low: f64::INFINITY, high: f64::NEG_INFINITY, deviation })
        .try_vec()?;
    for (row, _) in table.outer_iter().zip(weights).filter(|(_, weight)| **weight > 0.0) {
        for (side, &value) in sides.iter_mut().zip(row) {
            (side.low, side.high) = (side.low.min(value), side.high.max(value));
        }
    }
    for columns in Members::of(sources)?.groups() {
        let joint = columns.iter().fold(0.0, |joint, &column| deviations[column].hypot(joint));
        columns.iter().for_each(|&column| sides[column].deviation = joint);
    }
    Ok(sides)
}

/// Up to [`PROBES`] rows, drawn by weight without replacement: the first in a race of exponentials.
fn draw(weights: &[f64], seed: u32) -> Result<Vec<usize>> {
    let mut random = Mt::new(seed);
    let rows = (0..weights.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
    let mut wait = || -((f64::from(random.next_u32()) + 0.5) / 2f64.powi(32)).ln();
    let times = rows.iter().map(|&row| wait() / weights[row]).try_vec()?;
    rising(&times)?.iter().take(PROBES).map(|&place| rows[place]).try_vec()
}
