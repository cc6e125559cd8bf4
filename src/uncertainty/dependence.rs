//! Finds combinations of values that never occurred, though each value is within its column's range.
//!
//! Each column becomes a score z, whose slope is the lesser of two: that of the column's normal
//! scores, and that of the standardised column. So a long tail is pulled in, and a short one is
//! not stretched into noise. A column of many values adds the term |z|, for U-shaped relations.
//! A column that the others predict well gives a relation: its regression residual must stay in the
//! range that the training rows' residuals had.

use std::collections::BTreeSet;

use ndarray::{ArrayView1, aview1};

use super::distance::reference_rows;
use super::linear::{moments, precision, screen_columns};
use super::statistics::{TIE, quantiles};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, filled, zero_matrix};

/// This bounds the time of a query.
const MAX_COLUMNS: usize = 32;
/// Scores are interpolated between this many quantiles, from about z = -3 to z = 3.
const KNOTS: usize = 17;
const MAX_SCORE: f64 = 3.0;
/// A relation needs a regression with at least this R^2. With 20 rows for each column, chance gives
/// about 0.1.
const LEAST_R2: f64 = 0.15;

/// The relations between the inputs.
#[derive(Default)]
pub(crate) struct Dependence {
    columns: Vec<ColumnScore>,
    relations: Vec<Relation>,
}

/// A column's score, as a piecewise linear function of its value.
struct ColumnScore {
    column: usize,
    knots: Vec<f64>,
    scores: Vec<f64>,
}

/// The regression of one column's z on all other terms.
struct Relation {
    /// For each column, the coefficients of z and of |z| in the residual.
    coefficients: Vec<[f64; 2]>,
    /// The range of all but 0.2% at each end of the training rows' residuals.
    low: f64,
    high: f64,
    /// About their standard deviation.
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
        let width = 2 * columns.len();
        let mut terms = zero_matrix(rows.len(), width)?;
        for (mut out, &row) in terms.outer_iter_mut().zip(&rows) {
            let values = columns.iter().flat_map(|score| score.terms(table[[row, score.column]]));
            out.iter_mut().zip(values).for_each(|(out, term)| *out = term);
        }

        // The rows were drawn by weight, and so count equally.
        let weights = filled(1.0, rows.len())?;
        let (_, covariance) = moments(terms.view(), &weights)?;
        let precision = precision(covariance.view())?;

        let mut relations = Vec::new();
        for (column, score) in columns.iter().enumerate() {
            // With P the precision matrix, 1 / P_zz is the variance of z's residual on all other terms.
            // The column's own |z| straightens a relation, but is left out of the test for one.
            let (z, size) = (2 * column, 2 * column + 1);
            let without_size =
                precision[[z, z]] - precision[[z, size]].powi(2) / precision[[size, size]];
            if without_size * covariance[[z, z]] * (1.0 - LEAST_R2) > 1.0 {
                let coefficients = (&precision.row(z) / precision[[z, z]]).to_vec();
                let residuals = terms.outer_iter().map(|row| row.dot(&aview1(&coefficients)));
                let [low, high] = quantiles(&residuals.try_vec()?, &weights, [0.002, 0.998])?;
                let unit = ((high - low) / 5.0).max(score.resolution() / 4.0);
                let coefficients = coefficients.as_chunks().0.to_vec();
                relations.try_push(Relation { coefficients, low, high, unit })?;
            }
        }
        Ok(Self { columns, relations })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.relations.is_empty()
    }

    /// How many units the row's worst residual lies beyond its range, less one for sampling error.
    pub(crate) fn violation(&self, row: ArrayView1<f64>) -> f64 {
        self.violations(row).fold(0.0, |worst, (_, violation)| worst.max(violation))
    }

    /// The columns that weigh most in the relations that the row violates by more than 1, as a few
    /// usual rows in a thousand do. One of them is likely to be wrong.
    pub(crate) fn suspects(&self, row: ArrayView1<f64>) -> BTreeSet<usize> {
        let broken = self.violations(row).filter(|(_, violation)| *violation > 1.0);
        broken
            .flat_map(|(relation, _)| relation.coefficients.iter().zip(&self.columns))
            .filter(|([z, size], _)| z.abs() + size.abs() >= 0.25)
            .map(|(_, score)| score.column)
            .collect()
    }

    /// A column that is NaN may take whichever value fits best.
    fn violations(&self, row: ArrayView1<f64>) -> impl Iterator<Item = (&Relation, f64)> {
        let (mut terms, mut missing) = ([[0.0; 2]; MAX_COLUMNS], Vec::new());
        for (place, score) in self.columns.iter().enumerate().filter(|_| !self.is_empty()) {
            match row[score.column] {
                value if value.is_nan() => missing.push(place),
                value => terms[place] = score.terms(value),
            }
        }
        self.relations.iter().map(move |relation @ Relation { coefficients, low, high, unit }| {
            let terms = terms[..coefficients.len()].as_flattened();
            let residual = aview1(coefficients.as_flattened()).dot(&aview1(terms));
            let slack = missing.iter().flat_map(|&place| coefficients[place]).map(f64::abs);
            let excess = (residual - high).max(low - residual) - MAX_SCORE * slack.sum::<f64>();
            (relation, excess / unit - 1.0)
        })
    }
}
