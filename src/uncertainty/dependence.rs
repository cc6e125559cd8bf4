//! Finds combinations of values that never occurred, though each value is within its column's range.
//!
//! Each column becomes a score z, whose slope is the lesser of two: that of the column's normal
//! scores, and that of the standardised column. So a long tail is pulled in, and a short one is
//! not stretched into noise. A column of many values adds the term |z|, for U-shaped relations.
//! A column that the others predict well gives a relation: its regression residual must stay in the
//! range that the training rows' residuals had.

use ndarray::ArrayView1;

use super::distance::reference_rows;
use super::gaussian::{Gaussian, screen_columns};
use super::statistics::{TIE, argsort, quantiles};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, filled, zero_matrix};

/// These bound the time of a query.
const MAX_COLUMNS: usize = 32;
const MAX_RELATIONS: usize = 16;
/// Scores are interpolated between this many quantiles, from about z = -3 to z = 3.
const KNOTS: usize = 17;
const MAX_SCORE: f64 = 3.0;
/// A relation needs a regression with at least this R^2. With 20 rows for each column, chance gives
/// at most 0.1.
const LEAST_R2: f64 = 0.15;
/// The share of the training residuals that may lie beyond each end of a relation's range.
const TAIL: f64 = 0.002;
/// A column is part of a relation if its coefficients add up to this, beside the response's 1.
const LEAST_COEFFICIENT: f64 = 0.25;

/// One number for each relation.
type PerRelation = [f64; MAX_RELATIONS];

/// The relations between the inputs.
#[derive(Default)]
pub(crate) struct Dependence {
    columns: Vec<ColumnScore>,
    relations: Vec<Relation>,
    /// For each column, the coefficients of z and of |z| in the residuals.
    coefficients: Vec<[PerRelation; 2]>,
}

/// A column's score, as a piecewise linear function of its value.
struct ColumnScore {
    column: usize,
    knots: Vec<f64>,
    scores: Vec<f64>,
}

/// The range of a residual, and the unit in which a query is said to lie beyond it.
struct Relation {
    low: f64,
    high: f64,
    unit: f64,
}

impl ColumnScore {
    fn fit(column: usize, mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let (count, mut knots, mut scores) = (values.len(), Vec::new(), Vec::<f64>::new());
        let quantile = |knot: usize| {
            let logit = 2.0 * MAX_SCORE * (2.0 * knot as f64 / (KNOTS - 1) as f64 - 1.0);
            values[(count as f64 / (1.0 + (-logit).exp())) as usize]
        };
        // These two knots are the quantiles at z = -1.31 and z = 1.31.
        let deviation = (quantile(11) - quantile(5)) / 2.62;
        let (tie, mut last_normal, mut median) = (TIE * deviation, 0.0, 0.0);
        for (place, knot) in (0..KNOTS).map(quantile).enumerate() {
            if knots.last().is_none_or(|last| knot > last + tie) {
                let below = values.partition_point(|&value| value < knot - tie);
                let through = values.partition_point(|&value| value <= knot + tie);
                let p = (below + through) as f64 / (2 * count) as f64;
                // Tukey's lambda approximation of the normal quantile.
                let normal = 4.91 * (p.powf(0.14) - (1.0 - p).powf(0.14));
                let step = |last: &f64| (normal - last_normal).min((knot - last) / deviation);
                scores.push(scores.last().unwrap_or(&0.0) + knots.last().map_or(0.0, step));
                knots.push(knot);
                last_normal = normal;
            }
            if place == KNOTS / 2 {
                median = scores[scores.len() - 1];
            }
        }
        scores.iter_mut().for_each(|score| *score -= median);
        Self { column, knots, scores }
    }

    /// z and |z|. Among few values |z| would only repeat z, so it is 0.
    fn terms(&self, value: f64) -> [f64; 2] {
        let Self { knots, scores, .. } = self;
        let next = knots.iter().filter(|&&knot| knot <= value).count();
        let score = if next == 0 || next == knots.len() {
            scores[next.saturating_sub(1)]
        } else {
            let part = (value - knots[next - 1]) / (knots[next] - knots[next - 1]);
            scores[next - 1] + part * (scores[next] - scores[next - 1])
        };
        [score, if knots.len() > KNOTS / 2 { score.abs() } else { 0.0 }]
    }

    /// The mean step between the knots' scores, which is large for a flag.
    fn resolution(&self) -> f64 {
        let steps = self.scores.len() - 1;
        (self.scores[steps] - self.scores[0]) / steps.max(1) as f64
    }
}

impl Dependence {
    pub(crate) fn fit(sample: Sample) -> Result<Self> {
        let Some(table) = sample.rows.inputs else { return Ok(Self::default()) };
        let rows = reference_rows(sample.weights, sample.seed)?;
        let truth = |row, output| sample.targets.truth(row, output);
        let most = MAX_COLUMNS.min(rows.len() / 20);
        let mut columns = Vec::new();
        for column in screen_columns(table, &rows, sample.targets.outputs(), truth, most)? {
            let values = rows.iter().map(|&row| table[[row, column]]).try_vec()?;
            columns.push(ColumnScore::fit(column, values));
        }
        let mut terms = zero_matrix(rows.len(), 2 * columns.len())?;
        for (mut out, &row) in terms.outer_iter_mut().zip(&rows) {
            let own = columns.iter().flat_map(|own| own.terms(table[[row, own.column]]));
            out.iter_mut().zip(own).for_each(|(out, term)| *out = term);
        }

        // The rows were drawn by weight, and so count equally.
        let weights = filled(1.0, rows.len())?;
        let gaussian = Gaussian::fit(terms.view(), &weights)?;
        let unexplained = |column| f64::from(gaussian.unexplained(2 * column) as f32);
        let unexplained = (0..columns.len()).map(unexplained).try_vec()?;
        let mut responses = argsort(&unexplained)?;
        responses.retain(|&column| unexplained[column] < 1.0 - LEAST_R2);
        // A category's indicators predict each other exactly, and would crowd out all else.
        let (flags, others): (Vec<usize>, _) =
            responses.iter().partition(|&&column| columns[column].knots.len() == 2);
        let room = MAX_RELATIONS - flags.len().min(MAX_RELATIONS / 2);

        let (mut relations, mut coefficients) =
            (Vec::new(), filled(<[PerRelation; 2]>::default(), columns.len())?);
        for &column in others.iter().take(room).chain(&flags).take(MAX_RELATIONS) {
            let mut own = -&gaussian.regress(&[2 * column])?.slopes.row(0);
            own[2 * column] = 1.0;
            for (all, &own) in coefficients.as_flattened_mut().iter_mut().zip(&own) {
                all[relations.len()] = own;
            }
            let residuals = terms.outer_iter().map(|row| row.dot(&own)).try_vec()?;
            let [low, high] = quantiles(&residuals, &weights, [TAIL, 1.0 - TAIL])?;
            // The range of a normal residual is about five standard deviations.
            let unit = ((high - low) / 5.0).max(columns[column].resolution() / 4.0);
            relations.try_push(Relation { low, high, unit })?;
        }
        Ok(Self { columns, relations, coefficients })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.relations.is_empty()
    }

    /// How many units the row's worst residual lies beyond its range, less one for sampling error.
    /// A column that is NaN may take whichever value fits best.
    pub(crate) fn violation(&self, row: ArrayView1<f64>) -> f64 {
        self.violations(row).fold(0.0, f64::max)
    }

    /// The columns of the relations that the row violates by more than 1, as a few usual rows in a
    /// thousand do. One of them is likely to be wrong.
    pub(crate) fn suspects(&self, row: ArrayView1<f64>) -> Vec<usize> {
        let mut suspects = Vec::new();
        for (k, _) in self.violations(row).enumerate().filter(|(_, violation)| *violation > 1.0) {
            for (own, [linear, folded]) in self.columns.iter().zip(&self.coefficients) {
                let is_part = linear[k].abs() + folded[k].abs() >= LEAST_COEFFICIENT;
                if is_part && !suspects.contains(&own.column) {
                    suspects.push(own.column);
                }
            }
        }
        suspects
    }

    fn violations(&self, row: ArrayView1<f64>) -> impl Iterator<Item = f64> {
        let (mut residuals, mut slack) = (PerRelation::default(), PerRelation::default());
        let columns = if self.is_empty() { &[] } else { &self.columns[..] };
        for (own, [linear, folded]) in columns.iter().zip(&self.coefficients) {
            if row[own.column].is_nan() {
                (0..MAX_RELATIONS)
                    .for_each(|k| slack[k] += MAX_SCORE * (linear[k].abs() + folded[k].abs()));
            } else {
                let [score, size] = own.terms(row[own.column]);
                (0..MAX_RELATIONS)
                    .for_each(|k| residuals[k] += linear[k] * score + folded[k] * size);
            }
        }
        self.relations.iter().enumerate().map(move |(k, Relation { low, high, unit })| {
            ((residuals[k] - high).max(low - residuals[k]) - slack[k]) / unit - 1.0
        })
    }
}
