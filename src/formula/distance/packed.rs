//! Rows laid out so that one vector holds the same column of several rows.
//!
//! Every distance works on the gaps `a - b` themselves. Expanding the square into a matrix
//! product would lose close points that lie far from the origin.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2};

use super::Distance;
use super::reduction::Reduction::{self, *};
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, filled};
use crate::runtime::simd::*;

/// Floats of packed rows that stay in the first-level cache while the queries pass over them.
const CACHED: usize = 2048;

/// For each query, its distances to all packed rows.
type Lines<'a> = [&'a mut [f64]];

pub(crate) struct Packed {
    distance: Distance,
    rows: usize,
    width: usize,
    /// `[group of WIDTH rows][column][row in the group]`
    values: Buffer,
    /// The largest absolute value.
    magnitude: f64,
    /// Room for one prepared row, so that adding rows cannot fail.
    prepared: Vec<f64>,
}

impl Packed {
    pub(crate) fn new(distance: Distance, rows: ArrayView2<f64>) -> Result<Self> {
        distance.check(rows.ncols())?;
        let width = rows.ncols() + usize::from(distance == Distance::Cosine);
        let (values, prepared) = Default::default();
        let mut packed = Self { distance, rows: 0, width, values, magnitude: 0.0, prepared };
        packed.make_room(rows.nrows())?;
        packed.push(rows);
        Ok(packed)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows
    }

    pub(crate) fn make_room(&mut self, more: usize) -> Result<()> {
        self.prepared.make_room(self.width)?;
        let rows = (self.rows + more).next_multiple_of(WIDTH);
        self.values.take(rows.saturating_mul(self.width)).map(drop)
    }

    /// Adds rows that room has been made for.
    pub(crate) fn push(&mut self, rows: ArrayView2<f64>) {
        let first = self.rows / WIDTH * WIDTH * self.width;
        for row in rows.outer_iter() {
            self.prepared.clear();
            prepare(self.distance, row, &mut self.prepared);
            let group =
                &mut self.values.as_chunks_mut::<WIDTH>().0[self.rows / WIDTH * self.width..];
            for (column, &value) in group.iter_mut().zip(&self.prepared) {
                column[self.rows % WIDTH] = value;
            }
            self.rows += 1;
        }
        self.magnitude = self.magnitude.max(magnitude(&self.values[first..]));
    }

    /// A copy of some rows, whose distances are the same to the bit.
    pub(crate) fn select(&self, rows: &[usize]) -> Result<Self> {
        let mut copy = Self { rows: 0, values: Buffer::default(), prepared: Vec::new(), ..*self };
        copy.make_room(rows.len())?;
        let groups = copy.values.as_chunks_mut::<WIDTH>().0.chunks_mut(self.width);
        for (rows, group) in rows.chunks(WIDTH).zip(groups) {
            for (lane, &row) in rows.iter().enumerate() {
                for (to, from) in group.iter_mut().zip(self.group(row)) {
                    to[lane] = from[row % WIDTH];
                }
            }
        }
        Ok(Self { rows: rows.len(), ..copy })
    }

    /// An upper bound on the distances between the packed rows.
    pub(crate) fn diameter(&self) -> f64 {
        let (gap, width) = ((2.0 * self.magnitude).max(1.0), self.width as f64);
        match self.distance {
            Distance::Minkowski { p } => gap * width.powf(p.recip()),
            _ => gap * gap * width,
        }
    }

    /// Fills `out` with the distance from each query to each packed row.
    pub(crate) fn measure(
        &self,
        level: Level,
        queries: ArrayView2<f64>,
        out: &mut Lines,
    ) -> Result<()> {
        let mut prepared = Vec::new();
        prepared.make_room(queries.nrows() * self.width)?;
        queries.outer_iter().for_each(|row| prepare(self.distance, row, &mut prepared));
        let (queries, columns) = (prepared.as_slice(), self.width as f64);
        match self.distance {
            Distance::SquaredEuclidean => self.reduce(level, Squares { factor: 1.0 }, queries, out),
            Distance::Cosine => self.reduce(level, Squares { factor: 0.5 }, queries, out),
            Distance::Hamming => self.reduce(level, Unequal { columns }, queries, out),
            Distance::Agreement { columns } => self.agreement(level, columns, queries, out)?,
            Distance::Euclidean => self.minkowski(level, 2.0, queries, out),
            Distance::Manhattan => self.minkowski(level, 1.0, queries, out),
            Distance::Minkowski { p } => self.minkowski(level, p, queries, out),
        }
        Ok(())
    }

    pub(crate) fn is_euclidean(&self) -> bool {
        self.distance == Distance::Euclidean
    }

    /// The Euclidean distances from `N` queries, given column by column, to the vector of rows that
    /// starts at `row`. Gaps below 1e-154 count as zero.
    #[inline(always)]
    pub(crate) fn euclidean<S: Simd, const N: usize>(
        &self,
        simd: S,
        queries: &[[f64; N]],
        row: usize,
    ) -> [Vector<S>; N] {
        let mut totals = [splat(simd, 0.0); N];
        for (queries, values) in queries.iter().zip(self.group(row)) {
            let values = load(simd, values, row / LANES % 2 * LANES);
            totals = each!(simd, |i| RootOfSquares.add(simd, totals[i], values - queries[i]); N);
        }
        each!(simd, |i| RootOfSquares.finish(simd, totals[i]); N)
    }

    fn minkowski(&self, level: Level, p: f64, queries: &[f64], out: &mut Lines) {
        // On values of this size, powers up to the sixth neither overflow nor underflow.
        let moderate = (1e-30..=1e30).contains(&self.magnitude.max(magnitude(queries)));
        let reduction = match p {
            1.0 => Absolute,
            f64::INFINITY => Maximum,
            2.0 if moderate => RootOfSquares,
            3.0 | 4.0 | 5.0 | 6.0 if moderate => WholePowers { p: p as u32 },
            _ => return self.rescaled_powers(level, p, queries, out),
        };
        self.reduce(level, reduction, queries, out);
    }

    fn reduce(&self, level: Level, reduction: Reduction, queries: &[f64], out: &mut Lines) {
        // Each arm names its variant, so the compiler specialises its loops.
        dispatch!(level, simd => match reduction {
            Absolute => self.reduce_all(simd, Absolute, queries, out),
            Maximum => self.reduce_all(simd, Maximum, queries, out),
            Squares { factor } => self.reduce_all(simd, Squares { factor }, queries, out),
            RootOfSquares => self.reduce_all(simd, RootOfSquares, queries, out),
            WholePowers { p } => self.reduce_all(simd, WholePowers { p }, queries, out),
            Unequal { columns } => self.reduce_all(simd, Unequal { columns }, queries, out),
        });
    }

    /// Four queries at a time share the loads of the rows.
    #[inline(always)]
    fn reduce_all<S: Simd>(&self, simd: S, reduction: Reduction, queries: &[f64], out: &mut Lines) {
        let span = (CACHED / self.width).next_multiple_of(WIDTH).max(WIDTH);
        let grouped = out.len() / 4 * 4;
        let (queries, last_queries) = queries.split_at(grouped * self.width);
        let (out, last_out) = out.split_at_mut(grouped);
        for start in (0..self.rows).step_by(span) {
            let rows = start..(start + span).min(self.rows);
            for (queries, out) in queries.chunks(4 * self.width).zip(out.chunks_mut(4)) {
                self.reduce_group::<_, 4>(simd, reduction, rows.clone(), queries, out);
            }
            for (query, out) in last_queries.chunks(self.width).zip(last_out.chunks_mut(1)) {
                self.reduce_group::<_, 1>(simd, reduction, rows.clone(), query, out);
            }
        }
    }

    #[inline(always)]
    fn reduce_group<S: Simd, const QUERIES: usize>(
        &self,
        simd: S,
        reduction: Reduction,
        rows: Range<usize>,
        queries: &[f64],
        out: &mut Lines,
    ) {
        let queries: [&[f64]; QUERIES] = std::array::from_fn(
            #[inline(always)]
            |index| &queries[index * self.width..][..self.width],
        );
        // Eight registers of totals keep the pipelines full.
        let vectors = if register(simd) == LANES { 2 } else { 1 };
        let (out, mut partial) = (&mut out[..QUERIES], [[0.0; WIDTH]; QUERIES]);
        for row in rows.step_by(vectors * LANES) {
            let mut totals = [[splat(simd, 0.0); 2]; QUERIES];
            let lane = row / LANES % 2 * LANES * (2 - vectors);
            for (column, values) in (0..self.width).zip(self.group(row)) {
                for (query, totals) in queries.iter().zip(&mut totals) {
                    for (vector, total) in totals[..vectors].iter_mut().enumerate() {
                        let gap = load(simd, values, lane + vector * LANES) - query[column];
                        *total = reduction.add(simd, *total, gap);
                    }
                }
            }
            // Whole vectors go straight from their registers, without a test of each lane.
            let whole = row + vectors * LANES <= self.rows;
            for query in 0..QUERIES {
                let slots = if whole { &mut out[query][row..] } else { &mut partial[query] };
                let (slots, _) = slots[..vectors * LANES].as_chunks_mut::<LANES>();
                for (slot, &total) in slots.iter_mut().zip(&totals[query]) {
                    reduction.finish(simd, total).store_slice(slot);
                }
            }
            if !whole {
                for (out, partial) in out.iter_mut().zip(&partial) {
                    out[row..].copy_from_slice(&partial[..self.rows - row]);
                }
            }
        }
    }

    /// The columns of the group that holds `row`.
    #[inline(always)]
    fn group(&self, row: usize) -> &[[f64; WIDTH]] {
        &self.values.as_chunks().0[row / WIDTH * self.width..][..self.width]
    }

    /// Minkowski's distance with the gaps divided by the largest, so no power overflows or underflows.
    fn rescaled_powers(&self, level: Level, p: f64, queries: &[f64], out: &mut Lines) {
        self.reduce(level, Maximum, queries, out);
        dispatch!(level, simd => for (query, out) in queries.chunks(self.width).zip(out) {
            for row in offsets(self.rows) {
                let largest = load_or(simd, out, row, 0.0);
                let unit = largest.max(f64::MIN_POSITIVE).min(f64::MAX);
                let mut total = splat(simd, 0.0);
                for (values, &value) in self.group(row).iter().zip(query) {
                    total += pow(simd, (load(simd, values, row % WIDTH) - value).abs() / unit, p);
                }
                store((pow(simd, total, 1.0 / p) * unit).max(largest), out, row);
            }
        });
    }

    /// The `rank`-th smallest gap, by insertion into a sorted list from the nearer end.
    fn agreement(&self, level: Level, rank: usize, queries: &[f64], out: &mut Lines) -> Result<()> {
        let from_top = self.width + 1 - rank;
        let (kept, sign) = if rank <= from_top { (rank, 1.0) } else { (from_top, -1.0) };
        dispatch!(level, simd => {
            let mut smallest = filled(splat(simd, 0.0), kept)?;
            for (query, out) in queries.chunks(self.width).zip(out) {
                for row in offsets(self.rows) {
                    smallest.fill(splat(simd, f64::INFINITY));
                    for (values, &value) in self.group(row).iter().zip(query) {
                        let mut gap = (load(simd, values, row % WIDTH) - value).abs() * sign;
                        for held in &mut smallest {
                            (*held, gap) = (held.min(gap), held.max(gap));
                        }
                    }
                    store(smallest[kept - 1].abs(), out, row);
                }
            }
            Ok(())
        })
    }
}

fn magnitude(values: &[f64]) -> f64 {
    let (least, greatest) = extent(Level::new(), values);
    greatest.max(-least)
}

/// Appends `row`; for the cosine distance, as a unit vector.
///
/// `1 - cos` is half the squared distance between unit vectors, which stays accurate at small
/// angles. A row of zeros points along an extra axis.
fn prepare(distance: Distance, row: ArrayView1<f64>, out: &mut Vec<f64>) {
    let start = out.len();
    row.iter().for_each(|&value| out.push(value));
    if distance == Distance::Cosine {
        let row = &mut out[start..];
        let largest = magnitude(row);
        if largest > 0.0 {
            row.iter_mut().for_each(|value| *value /= largest);
            let norm = dot(Level::new(), row, row).sqrt();
            row.iter_mut().for_each(|value| *value /= norm);
        }
        out.push(f64::from(largest == 0.0));
    }
}
