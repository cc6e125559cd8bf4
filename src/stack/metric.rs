//! The learned metric: the coordinates in which rows of inputs are compared.
//!
//! Each column `x` moves a share `s` of the way to its ranks, which tames long tails, and is divided
//! by its own length scale `l`. A shear then mixes the columns, so that a direction that matters
//! need not be an axis: `z = (I + shear)' ((x + s (rank(x) - x)) / l)`.

use ndarray::{Array2, ArrayView1};
use serde::{Deserialize, Serialize};

use super::numbers::{
    Fade, add_scaled, excess, flat, inliers, largest, mean, quantiles, row_of, variance,
};
use super::splits::{SAMPLED, subsample};
use crate::data::sample::Sample;
use crate::data::scaling::standardised;
use crate::data::targets::Targets;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::stored;

/// Wider tables keep their most relevant columns: a few thousand rows cannot determine more scales.
const MAX_COLUMNS: usize = 96;
/// Quantiles that a column's ranks are interpolated between.
const KNOTS: usize = 17;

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
    pub(super) fn standard(columns: Vec<usize>, centers: Vec<f64>, spreads: Vec<f64>) -> Self {
        let width = columns.len();
        let (rank_shares, inverse_lengths) = (vec![0.0; width], vec![1.0; width]);
        Self {
            axes: Axes { columns, centers, spreads, rank_shares, inverse_lengths },
            shear: Array2::zeros((0, 0)),
            knots: Array2::zeros((width, 1)),
            ranks: Array2::zeros((width, 1)),
            fade: Fade::OF_PROCESS,
        }
    }

    /// The metric that learning starts from. Only the targets of `train` are looked at.
    pub(super) fn initial(sample: &Sample, all: &[usize], train: &[usize]) -> Result<Self> {
        let Some(inputs) = sample.rows.inputs else {
            return Ok(Self::standard(vec![], vec![], vec![]));
        };
        let varies = |&column: &usize| {
            all.iter().any(|&row| inputs[[row, column]] != inputs[[all[0], column]])
        };
        let mut columns: Vec<usize> = (0..inputs.ncols()).filter(varies).collect();
        if columns.len() > MAX_COLUMNS {
            let rows = subsample(train.iter().copied(), SAMPLED, sample.seed)?;
            let scores = columns
                .iter()
                .map(|&column| relevance(sample.targets, inputs.column(column), &rows));
            let kept = largest(&scores.collect::<Vec<_>>(), MAX_COLUMNS);
            columns = kept.iter().map(|&index| columns[index]).collect();
        }
        let rows = subsample(all.iter().copied(), SAMPLED, sample.seed)?;
        let width = columns.len();
        let mut metric = Self::standard(columns, vec![0.0; width], vec![1.0; width]);
        (metric.knots, metric.ranks) =
            (Array2::zeros((width, KNOTS)), Array2::zeros((width, KNOTS)));
        for axis in 0..width {
            let mut values = sorted(inputs.column(metric.axes.columns[axis]), &rows);
            let levels = std::array::from_fn(|knot| knot as f64 / (KNOTS - 1) as f64);
            let knots = quantiles::<KNOTS>(values.iter().copied(), levels)?;
            metric.axes.centers[axis] = knots[KNOTS / 2];
            for (index, &knot) in knots.iter().enumerate() {
                metric.knots[[axis, index]] = metric.standardised(axis, knot);
                metric.ranks[[axis, index]] = mid_rank(&values, knot);
            }
            values.iter_mut().for_each(|value| *value = metric.standardised(axis, *value));
            let values = inliers(ArrayView1::from(&values));
            let ranked = variance(values.clone().map(|value| metric.rank(axis, value)));
            let factor = (variance(values) / ranked.max(1e-20)).sqrt();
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
        let (knots, ranks) = (row_of(&self.knots, axis), row_of(&self.ranks, axis));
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
        let Axes { columns, centers, spreads, rank_shares, inverse_lengths } = &self.axes;
        let width = self.width();
        let holds = |condition, name| require(condition, name, "one an axis", width as f64);
        holds(columns.iter().all(|&column| column < inputs), "the metric's inputs")?;
        for list in [centers, spreads, rank_shares, inverse_lengths] {
            require_size("the metric's axes", width, list.len())?;
        }
        holds([(0, 0), (width, width)].contains(&self.shear.dim()), "the shear's rows")?;
        let shape = (width, self.knots.ncols().max(1));
        holds(self.knots.dim() == shape && self.ranks.dim() == shape, "the metric's rows of knots")
    }
}

fn sorted(column: ArrayView1<f64>, rows: &[usize]) -> Vec<f64> {
    let mut values: Vec<f64> = rows.iter().map(|&row| column[row]).collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The share of the `sorted` values below `at`, where ties count half.
fn mid_rank(sorted: &[f64], at: f64) -> f64 {
    let twice = sorted.partition_point(|&x| x < at) + sorted.partition_point(|&x| x <= at);
    twice as f64 / (2 * sorted.len()) as f64
}

/// The targets' sum of squares between the octiles of a column, as in an analysis of variance.
fn relevance(targets: &Targets, column: ArrayView1<f64>, rows: &[usize]) -> f64 {
    const BINS: usize = 8;
    let (values, center) = (sorted(column, rows), mean(rows.iter().map(|&row| targets.value(row))));
    let (mut sums, mut counts) = (Array2::<f64>::zeros((BINS, targets.outputs())), [0.0; BINS]);
    for &row in rows {
        let (bin, class) =
            ((mid_rank(&values, column[row]) * BINS as f64) as usize, targets.class(row));
        counts[bin] += 1.0;
        sums[[bin, class]] += targets.truth(row, class) - center;
    }
    sums.outer_iter().zip(counts).map(|(sums, count)| sums.dot(&sums) / f64::max(count, 1.0)).sum()
}
