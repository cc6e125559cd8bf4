//! The learned metric: the coordinates in which rows of inputs are compared.
//!
//! Each column `x` moves a share `s` of the way to its ranks, which tames long tails, and is divided
//! by its own length scale `l`. A shear then mixes the columns, so that a direction that matters
//! need not be an axis: `z = (I + shear)' ((x + s (rank(x) - x)) / l)`.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use super::numbers::{
    Fade, add_scaled, bulk, excess, flat, largest, mean, quantile, require_learned, sorted,
    variance,
};
use super::splits::subsample;
use crate::data::sample::Sample;
use crate::data::scaling::standardised;
use crate::runtime::error::{Result, require, require_finite, require_size};
use crate::runtime::memory::{TryVec, filled, zero_matrix, zeros};
use crate::runtime::stored;

/// Wider tables keep their most relevant columns, since a few thousand rows cannot determine more length scales.
const MAX_COLUMNS: usize = 96;
/// Quantiles that a column's ranks are interpolated between.
const KNOTS: usize = 17;
/// Rows that quantiles and relevance are estimated from.
const SAMPLED: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Metric {
    pub(super) axes: Axes,
    /// Square, or empty for none.
    #[serde(with = "stored::matrix")]
    pub(super) shear: Array2<f64>,
    /// Columns by knots: the quantiles, and their ranks in the column's own spread.
    #[serde(with = "stored::matrix")]
    pub(super) knots: Array2<f64>,
    #[serde(with = "stored::matrix")]
    pub(super) ranks: Array2<f64>,
    fade: Fade,
}

/// One entry for each column that is used.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Axes {
    #[serde(with = "stored::list")]
    pub(super) columns: Vec<usize>,
    #[serde(with = "stored::floats")]
    pub(super) centers: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) spreads: Vec<f64>,
    /// From 0 for the values to 1 for the ranks.
    #[serde(with = "stored::floats")]
    pub(super) rank_shares: Vec<f64>,
    #[serde(with = "stored::floats")]
    pub(super) inverse_lengths: Vec<f64>,
}

impl Metric {
    /// Standardises the given columns, and nothing else.
    pub(super) fn standard(
        columns: Vec<usize>,
        centers: Vec<f64>,
        spreads: Vec<f64>,
    ) -> Result<Self> {
        let width = columns.len();
        let (rank_shares, inverse_lengths) = (zeros(width)?, filled(1.0, width)?);
        Ok(Self {
            axes: Axes { columns, centers, spreads, rank_shares, inverse_lengths },
            shear: zero_matrix(0, 0)?,
            knots: zero_matrix(width, 1)?,
            ranks: zero_matrix(width, 1)?,
            fade: Fade::FITTED,
        })
    }

    /// The metric that learning starts from. Only the targets of `train` are looked at.
    pub(super) fn initial(sample: &Sample, all: &[usize], train: &[usize]) -> Result<Self> {
        let Some(inputs) = sample.rows.inputs else {
            return Self::standard(vec![], vec![], vec![]);
        };
        let varies = |&column: &usize| {
            all.iter().any(|&row| inputs[[row, column]] != inputs[[all[0], column]])
        };
        let mut columns = (0..inputs.ncols()).filter(varies).try_vec()?;
        if columns.len() > MAX_COLUMNS {
            let rows = subsample(train.iter().copied(), SAMPLED, sample.seed)?;
            let scores = columns.iter().map(|&column| relevance(sample, inputs, column, &rows));
            let kept = largest(&scores.collect::<Result<Vec<_>>>()?, MAX_COLUMNS)?;
            columns = kept.iter().map(|&index| columns[index]).try_vec()?;
        }
        let rows = subsample(all.iter().copied(), SAMPLED, sample.seed)?;
        let width = columns.len();
        let mut metric = Self::standard(columns, zeros(width)?, filled(1.0, width)?)?;
        (metric.knots, metric.ranks) = (zero_matrix(width, KNOTS)?, zero_matrix(width, KNOTS)?);
        for axis in 0..width {
            let mut values =
                sorted(rows.iter().map(|&row| inputs[[row, metric.axes.columns[axis]]]))?;
            metric.axes.centers[axis] = quantile(&values, 0.5);
            values.iter_mut().for_each(|value| *value = metric.standardised(axis, *value));
            for knot in 0..KNOTS {
                let at = quantile(&values, knot as f64 / (KNOTS - 1) as f64);
                metric.knots[[axis, knot]] = at;
                metric.ranks[[axis, knot]] = (values.partition_point(|&value| value < at)
                    + values.partition_point(|&value| value <= at))
                    as f64;
            }
            let values = bulk(ArrayView1::from(&values));
            let ranked = variance(values.clone().map(|value| metric.rank(axis, value)));
            let factor = (variance(values) / ranked.max(1e-12)).sqrt();
            let middle = metric.rank(axis, 0.0);
            metric.ranks.row_mut(axis).mapv_inplace(|rank| (rank - middle) * factor);
        }
        Ok(metric)
    }

    pub(super) fn width(&self) -> usize {
        self.axes.columns.len()
    }

    pub(super) fn standardised(&self, axis: usize, value: f64) -> f64 {
        standardised(value, self.axes.centers[axis], self.axes.spreads[axis])
    }

    pub(super) fn rank(&self, axis: usize, value: f64) -> f64 {
        let (knots, ranks) = (self.knots.row(axis), self.ranks.row(axis));
        match knots.iter().filter(|&&knot| knot <= value).count() {
            0 => ranks[0],
            above if above == knots.len() => ranks[above - 1],
            above => {
                let share = (value - knots[above - 1]) / (knots[above] - knots[above - 1]);
                ranks[above - 1] + share * (ranks[above] - ranks[above - 1])
            }
        }
    }

    /// Fills `out`, of [`Metric::width`] numbers, with the row's coordinates.
    pub(super) fn embed(&self, row: ArrayView1<f64>, out: &mut [f64]) {
        let Axes { columns, rank_shares, inverse_lengths, .. } = &self.axes;
        let shear = flat(&self.shear);
        out.fill(0.0);
        for (axis, &column) in columns.iter().enumerate() {
            let value = self.standardised(axis, row[column]);
            let blended = value + rank_shares[axis] * (self.rank(axis, value) - value);
            out[axis] += inverse_lengths[axis] * blended;
            if !shear.is_empty() {
                add_scaled(out, inverse_lengths[axis] * blended, &shear[axis * columns.len()..]);
            }
        }
    }

    /// 1 within the training rows' ranges, and towards 0 as the columns that matter leave them.
    pub(super) fn support(&self, row: ArrayView1<f64>) -> f64 {
        let (mut outside, mut total) = (0.0, f64::MIN_POSITIVE);
        let knots = flat(&self.knots).chunks_exact(self.knots.ncols());
        for (axis, (knots, weight)) in knots.zip(&self.axes.inverse_lengths).enumerate() {
            let value = self.standardised(axis, row[self.axes.columns[axis]]);
            outside += (weight * excess(value, knots[0], knots[knots.len() - 1])).powi(2);
            total += weight * weight;
        }
        self.fade.at(outside / total)
    }

    /// How far a unit step along each axis moves a row.
    pub(super) fn step_lengths(&self) -> impl Iterator<Item = f64> {
        self.axes.inverse_lengths.iter().enumerate().map(|(axis, factor)| {
            match self.shear.is_empty() {
                true => *factor,
                false => {
                    let line = self.shear.row(axis);
                    factor * (1.0 + 2.0 * line[axis] + line.dot(&line)).max(0.0).sqrt()
                }
            }
        })
    }

    pub(super) fn check(&self, inputs: usize) -> Result<()> {
        let (Axes { columns, centers, spreads, rank_shares, inverse_lengths }, width) =
            (&self.axes, self.width());
        let last = columns.iter().copied().max();
        require(
            last.is_none_or(|last| last < inputs) && width <= inputs,
            "the metric's columns",
            "among the inputs",
            width as f64,
        )?;
        for list in [centers, spreads, rank_shares, inverse_lengths] {
            require_size("the metric's axes", width, list.len())?;
            require_finite(list, "the metric")?;
        }
        self.fade.check()?;
        let side = if self.shear.is_empty() { 0 } else { width };
        require(self.shear.dim() == (side, side), "the metric's shear", "square", side as f64)?;
        let shape = (width, self.knots.ncols().max(1));
        let rising = self.knots.dim() == shape
            && self.knots.outer_iter().all(|knots| knots.iter().is_sorted());
        require(
            rising && self.ranks.dim() == shape,
            "the metric's knots",
            "one rising row a column",
            width as f64,
        )?;
        require_learned(rank_shares.iter().chain(inverse_lengths), "the metric")?;
        [&self.shear, &self.knots, &self.ranks]
            .into_iter()
            .try_for_each(|part| require_learned(part, "the metric"))
    }
}

/// The variance of the targets' means between eighths of a column.
fn relevance(
    sample: &Sample,
    inputs: ArrayView2<f64>,
    column: usize,
    rows: &[usize],
) -> Result<f64> {
    const BINS: usize = 8;
    let values = sorted(rows.iter().map(|&row| inputs[[row, column]]))?;
    let targets = sample.targets;
    let center = mean(rows.iter().map(|&row| targets.value(row)));
    let (mut sums, mut counts) = (zero_matrix(BINS, targets.outputs())?, [0.0; BINS]);
    for &row in rows {
        let at = inputs[[row, column]];
        let twice = values.partition_point(|&value| value < at)
            + values.partition_point(|&value| value <= at);
        let bin = twice * BINS / (2 * rows.len());
        counts[bin] += 1.0;
        sums[[bin, targets.class(row)]] +=
            if targets.are_classes() { 1.0 } else { targets.value(row) - center };
    }
    Ok(sums
        .outer_iter()
        .zip(counts)
        .map(|(sums, count)| sums.dot(&sums) / f64::max(count, 1.0))
        .sum())
}
