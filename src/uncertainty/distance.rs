//! The distance from a query to the training rows.
//!
//! It has two parts. The distance *outside* the rows' bounding box, in standard deviations, shows
//! one extreme column among hundreds. The distance *within* it is from the box's nearest point to a
//! random sample of the rows, the landmarks. These are split into eight subsets, and the squared
//! distances to the nearest of each are averaged: as stable as eight neighbours, with no sorting.

use ndarray::{Array2, ArrayView1, ArrayView2};
use rand_mt::Mt;
use serde::{Deserialize, Serialize};

use super::statistics::{GroupBy, quantiles};
use crate::data::features::Features;
use crate::data::outliers::Fences;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::memory::{Grow, TryVec, copied, filled, zero_matrix, zeros};
use crate::runtime::simd::*;
use crate::runtime::stored;

/// At most this many landmarks, and one for every four rows, keep a query cheaper than a vote.
const LANDMARKS: usize = 128;
/// The rows that estimate what is usual.
const REFERENCE_ROWS: usize = 1024;
/// The cap on any standardised distance, which keeps its square finite.
pub(super) const FARTHEST: f64 = 1e12;

/// The bounding box and the landmarks of some rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Landmarks {
    #[serde(with = "stored::list")]
    ranges: Vec<Range>,
    /// Columns by landmarks. Landmark i is in subset i mod 8.
    #[serde(with = "stored::matrix")]
    points: Array2<f64>,
    /// The median of the rows' own [`SquaredDistance::within`].
    pub(super) median: f64,
    /// Its 99% quantile.
    edge: f64,
}

/// One column's side of the box.
#[derive(Clone, Serialize, Deserialize)]
struct Range {
    low: f64,
    high: f64,
    /// The standard deviation; 0 for a constant column, which is ignored.
    deviation: f64,
}

#[derive(Clone, Copy)]
pub(super) struct SquaredDistance {
    pub(super) within: f64,
    pub(super) outside: f64,
}

/// Buffers that successive queries reuse.
#[derive(Default)]
pub(super) struct Scratch {
    point: Vec<f64>,
    squares: Vec<f64>,
}

/// The landmarks' row numbers, so that a row is not measured against itself or its group.
pub(super) struct LandmarkRows<'a> {
    rows: Vec<usize>,
    groups: Option<&'a [usize]>,
}

impl LandmarkRows<'_> {
    pub(super) fn same_group(&self, row: usize, landmark: usize) -> bool {
        let other = self.rows[landmark];
        self.groups.map_or(row == other, |groups| groups[row] == groups[other])
    }
}

impl Landmarks {
    /// The rows of `sample` count with these `weights`, and not with their own.
    pub(super) fn fit<'a>(
        sample: Sample<'a>,
        weights: &[f64],
        control: &Control,
    ) -> Result<(Self, LandmarkRows<'a>)> {
        let (table, weights) = (compared(sample.rows), material_weights(weights)?);
        let sources = if sample.rows.input_width() > 0 { sample.sources } else { &[] };
        let ranges = ranges(table, &weights, sources)?;
        let reference = reference_rows(&weights, sample.seed)?;

        // Fewer than eight rows are repeated.
        let count = (reference.len() / 4).next_multiple_of(LANES).clamp(LANES, LANDMARKS);
        let rows = reference.iter().copied().cycle().take(count).try_vec()?;
        let mut points = zero_matrix(ranges.len(), count)?;
        for ((column, landmark), out) in points.indexed_iter_mut() {
            *out = ranges[column].coordinate(table[[rows[landmark], column]]);
        }
        let rows = LandmarkRows { rows, groups: sample.groups };
        let landmarks = Self { ranges, points, median: 0.0, edge: 0.0 };

        let (mut distances, mut scratch) = (zeros(reference.len())?, Scratch::default());
        for (out, &row) in distances.iter_mut().zip(&reference) {
            control.check()?;
            let skip = |landmark| rows.same_group(row, landmark);
            *out = landmarks.distance(control.level, table.row(row), skip, &mut scratch)?.within;
        }
        let [median, edge] = quantiles(&distances, &filled(1.0, distances.len())?, [0.5, 0.99])?;
        Ok((Self { median, edge, ..landmarks }, rows))
    }

    /// The distance of a row of [`compared`], leaving out its NaN and the landmarks to `skip`.
    pub(super) fn distance(
        &self,
        level: Level,
        row: ArrayView1<f64>,
        skip: impl Fn(usize) -> bool,
        Scratch { point, squares }: &mut Scratch,
    ) -> Result<SquaredDistance> {
        let columns = || self.ranges.iter().zip(row);
        point.refill(columns().map(|(range, &value)| range.coordinate(value)))?;
        let count = self.points.ncols();
        squares.try_resize(count)?;
        squares.fill(0.0);
        let points = self.points.as_slice().expect("it was built row by row");
        dispatch!(level, simd => for (&value, column) in point.iter().zip(points.chunks_exact(count)) {
            if value.is_nan() {
                continue;
            }
            for (sums, column) in squares.as_chunks_mut::<LANES>().0.iter_mut().zip(column.as_chunks::<LANES>().0) {
                let gaps = load(simd, column, 0) - value;
                (load(simd, sums, 0) + gaps * gaps).store_slice(sums);
            }
        });
        let mut nearest = [f64::INFINITY; LANES];
        for (round, squares) in squares.as_chunks::<LANES>().0.iter().enumerate() {
            for subset in 0..LANES {
                let closer = squares[subset] < nearest[subset] && !skip(round * LANES + subset);
                nearest[subset] = if closer { squares[subset] } else { nearest[subset] };
            }
        }
        let found = nearest.iter().filter(|square| square.is_finite());
        Ok(SquaredDistance {
            within: found.clone().sum::<f64>() / found.count().max(1) as f64,
            outside: columns().map(|(range, &value)| range.outside(value).powi(2)).sum(),
        })
    }

    /// The squared distance beyond the edge of the data: 0 for 99% of usual queries.
    pub(super) fn excess(&self, found: SquaredDistance) -> f64 {
        (found.within - self.edge).max(0.0) + found.outside
    }

    pub(super) fn check(&self, inputs: usize, columns: usize) -> Result<()> {
        let width = if inputs > 0 { inputs } else { columns };
        require_some("the table of landmarks", self.points.len())?;
        require_size("columns of the data's extent", width, self.ranges.len())?;
        require_size("columns of the landmarks", width, self.points.nrows())?;
        let count = self.points.ncols();
        require(count.is_multiple_of(LANES), "landmarks", "a multiple of 8", count as f64)?;
        self.ranges.iter().try_for_each(|&Range { low, high, .. }| {
            require(low <= high, "the data's extent", "in rising order", low)
        })
    }
}

impl Range {
    /// The coordinate of the nearest point of the box. A side is at most 4 long, so that a rare flag
    /// or a long tail does not dominate the distance.
    fn coordinate(&self, value: f64) -> f64 {
        let unit = self.deviation.max((self.high - self.low) / 4.0);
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

/// The inputs, or the base predictions where there are none.
pub(crate) fn compared(rows: Features<'_>) -> ArrayView2<'_, f64> {
    rows.inputs.filter(|inputs| inputs.ncols() > 0).unwrap_or(rows.predictions)
}

/// The weights, with 0 for each row that has a value beyond its column's [`Fences`]. Such a row
/// would stretch the box until no query seemed outside it.
pub(crate) fn inlier_weights(sample: Sample) -> Result<Vec<f64>> {
    let (table, mut weights) = (compared(sample.rows), copied(sample.weights)?);
    let reference = reference_rows(&weights, sample.seed)?;
    let of_column =
        |column: ArrayView1<f64>| Fences::of_scale(reference.iter().map(|&row| column[row]));
    let fences = table.columns().into_iter().map(of_column).try_vec()?;
    for (row, weight) in table.outer_iter().zip(&mut weights) {
        *weight *= f64::from(row.iter().zip(&fences).all(|(&x, fences)| fences.contain(x)));
    }
    if weights.iter().any(|&weight| weight > 0.0) { Ok(weights) } else { copied(sample.weights) }
}

/// The weights, with 0 for those below about a thousandth of the mean.
fn material_weights(weights: &[f64]) -> Result<Vec<f64>> {
    let count = weights.iter().filter(|&&weight| weight > 0.0).count();
    let least = 1.1e-3 * (weights.iter().sum::<f64>() / count as f64);
    weights.iter().map(|&weight| if weight > least { weight } else { 0.0 }).try_vec()
}

/// The columns of one source, such as a category's indicators, share their joint deviation.
fn ranges(table: ArrayView2<f64>, weights: &[f64], sources: &[usize]) -> Result<Vec<Range>> {
    let total: f64 = weights.iter().sum();
    let range = |column: ArrayView1<f64>| {
        let rows = || column.iter().zip(weights).filter(|(_, weight)| **weight > 0.0);
        let (low, high) =
            rows().fold((f64::MAX, f64::MIN), |(low, high), (&x, _)| (x.min(low), x.max(high)));
        // Moments of the column scaled to [0, 1] neither overflow nor underflow.
        let span = high - low;
        let scaled = || rows().map(|(x, weight)| ((x - low) / span, weight / total));
        let mean: f64 = scaled().map(|(x, share)| share * x).sum();
        let variance: f64 = scaled().map(|(x, share)| share * (x - mean).powi(2)).sum();
        let varies = span > 4.0 * f64::EPSILON * high.max(-low);
        Range { low, high, deviation: if varies { span * variance.sqrt() } else { 0.0 } }
    };
    let mut ranges = table.columns().into_iter().map(range).try_vec()?;
    for columns in GroupBy::new(sources)?.groups() {
        let joint = columns.iter().fold(0.0, |sum, &column| ranges[column].deviation.hypot(sum));
        columns.iter().for_each(|&column| ranges[column].deviation = joint);
    }
    Ok(ranges)
}

/// Up to [`REFERENCE_ROWS`] rows, drawn by weight without replacement: those with the least
/// `-ln(u) / weight` (Efraimidis and Spirakis 2006).
pub(super) fn reference_rows(weights: &[f64], seed: u32) -> Result<Vec<usize>> {
    let mut random = Mt::new(seed);
    let mut exponential = || -((f64::from(random.next_u32()) + 0.5) / 2f64.powi(32)).ln();
    let rows = (0..weights.len()).filter(|&row| weights[row] > 0.0);
    // The bits of positive floats sort as the floats do.
    let mut keys = rows.map(|row| ((exponential() / weights[row]).to_bits(), row)).try_vec()?;
    if keys.len() > REFERENCE_ROWS {
        keys.select_nth_unstable(REFERENCE_ROWS);
        keys.truncate(REFERENCE_ROWS);
    }
    keys.sort_unstable();
    keys.iter().map(|&(_, row)| row).try_vec()
}
