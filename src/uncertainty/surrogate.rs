//! A surrogate for the whole model: its held-out prediction as a function of the inputs alone.
//!
//! The base models cannot be run from here, so the surrogate says what a missing input would do to
//! them. It is a ridge regression plus gradient-boosted trees (Friedman 2001). Two copies are
//! fitted, each on half of the rows and stopped early on the other half. Class probabilities are
//! modelled by their centred logarithms.

use ndarray::{Array2, ArrayView1, ArrayView2, aview1, s};

use super::forest::{Halves, MIN_LEAF};
use super::linear::{moments, precision, screen_columns, solve_ridge};
use super::tree::{Sums, Tree, TreeGrower};
use crate::data::features::select_rows;
use crate::data::outliers::Fences;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied_matrix, into_matrix, zero_matrix, zeros};
use crate::solve::softmax::softmax;

/// These bound the time of a fit.
const MAX_ROWS: usize = 2000;
const MAX_COLUMNS: usize = 192;
const MAX_TREES: usize = 60;
const DEPTH: usize = 4;
const LEARNING_RATE: f64 = 0.5;

pub(super) struct Surrogate {
    /// The inputs that it reads.
    columns: Vec<usize>,
    /// For those inputs, and then for the outputs.
    scalers: Vec<Scaler>,
    /// Each row's half.
    halves: Vec<u8>,
    /// For each half, the boosters that were fitted without it: one for each output.
    boosters: Vec<Vec<Booster>>,
    classifies: bool,
    /// The scaled inputs' means, and the inverse of their covariance matrix.
    means: Vec<f64>,
    precision: Array2<f64>,
}

/// Replaces some inputs by their linear regression on the others.
#[derive(Default)]
pub(super) struct Imputer {
    /// Positions among the surrogate's columns.
    missing: Vec<usize>,
    /// Columns by `missing`. They apply to the deviations from the means.
    slopes: Array2<f64>,
}

/// Clips outliers, and maps the range that is left to [0, 1].
struct Scaler {
    low: f64,
    high: f64,
}

struct Booster {
    intercept: f64,
    slopes: Vec<f64>,
    trees: Vec<Tree>,
}

impl Scaler {
    fn fit(values: ArrayView1<f64>) -> Self {
        let fences = Fences::of_scale(values.iter().copied());
        let inside = values.iter().filter(|&&value| fences.contain(value));
        let widen = |Self { low, high }, &x: &f64| Self { low: x.min(low), high: x.max(high) };
        inside.fold(Self { low: f64::MAX, high: f64::MIN }, widen)
    }

    fn apply(&self, value: f64) -> f64 {
        let span = (self.high - self.low).max(f64::MIN_POSITIVE);
        (value.clamp(self.low, self.high) - self.low) / span
    }
}

impl Surrogate {
    /// The rows of `sample` are in random order. `inputs` and `predicted` are theirs.
    pub(super) fn fit(
        sample: Sample,
        inputs: ArrayView2<f64>,
        predicted: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Self> {
        let (rows, outputs) = ((0..sample.len().min(MAX_ROWS)).try_vec()?, predicted.ncols());
        let classifies = sample.targets.are_classes();
        let predicted = link(predicted, classifies)?;
        let truth = |row, output| predicted[[row, output]];
        let columns = screen_columns(inputs, &rows, outputs, truth, MAX_COLUMNS)?;
        let width = columns.len();
        let (mut table, mut scalers) = (zero_matrix(rows.len(), width + outputs)?, Vec::new());
        let sources = columns.iter().map(|&column| inputs.column(column));
        let sources = sources.chain((0..outputs).map(|output| predicted.column(output)));
        for (values, mut out) in sources.zip(table.columns_mut()) {
            let scaler = Scaler::fit(values);
            out.iter_mut().zip(values).for_each(|(out, &value)| *out = scaler.apply(value));
            scalers.try_push(scaler)?;
        }

        let mean_weight = sample.weights.iter().sum::<f64>() / sample.len() as f64;
        let grower = TreeGrower::new(table.slice(s![.., ..width]), MIN_LEAF, DEPTH, control)?;
        let halves = Halves::new(sample)?.draw(sample.seed)?;
        let boosters = control.map(2, |half| {
            // One group alone cannot be split.
            let can_split = rows.iter().any(|&row| usize::from(halves[row]) != half);
            let weights = |validates: bool| {
                let belongs = |row| (can_split && usize::from(halves[row]) == half) == validates;
                let weight = |&row| f64::from(belongs(row)) * sample.weights[row] / mean_weight;
                rows.iter().map(weight).try_vec()
            };
            let (train, validation) = (weights(false)?, weights(true)?);
            let mut boosters = Booster::linear(table.view(), width, &train)?;
            for (output, booster) in boosters.iter_mut().enumerate() {
                control.check()?;
                booster.add_trees(table.view(), width + output, &train, &validation, &grower)?;
            }
            Ok(boosters)
        })?;
        let (means, covariance) =
            moments(table.slice(s![.., ..width]), &sample.weights[..rows.len()])?;
        let precision = precision(covariance.view())?;
        Ok(Self { columns, scalers, halves, boosters, classifies, means, precision })
    }

    /// For the inputs in these `columns`, A. With P the precision matrix, their slopes on the other
    /// inputs, B, are `-inv(P_AA) P_AB`.
    pub(super) fn imputer(&self, columns: impl Iterator<Item = usize>) -> Result<Imputer> {
        let missing =
            columns.filter_map(|column| self.columns.binary_search(&column).ok()).try_vec()?;
        let mut slopes = copied_matrix(select_rows(self.precision.view(), &missing)?.t())?;
        solve_ridge(select_rows(slopes.view(), &missing)?.view(), 0.0, &mut slopes)?;
        missing.iter().for_each(|&place| slopes.row_mut(place).fill(0.0));
        Ok(Imputer { missing, slopes: -slopes })
    }

    /// `base + share (predicted - explained)`, on the scale that the surrogate is fitted on.
    pub(super) fn add_unexplained(
        &self,
        base: &Array2<f64>,
        share: f64,
        predicted: &Array2<f64>,
        explained: &Array2<f64>,
    ) -> Result<Array2<f64>> {
        let mut sum = link(predicted.view(), self.classifies)?;
        sum -= &link(explained.view(), self.classifies)?;
        sum *= share;
        sum += &link(base.view(), self.classifies)?;
        Ok(inverse_link(sum, self.classifies))
    }

    /// Rows by outputs. `origins` are the rows' numbers in the sample, if they come from it: each is
    /// then predicted without its own half. Otherwise the two halves' predictions are averaged.
    pub(super) fn predict(
        &self,
        inputs: ArrayView2<f64>,
        origins: Option<&[usize]>,
        imputer: &Imputer,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let outputs = &self.scalers[self.columns.len()..];
        let mut out = zeros(inputs.nrows() * outputs.len())?;
        control.fill(inputs.nrows(), &mut out, |block, out| {
            let mut scaled = Vec::new();
            for (row, out) in block.zip(out.chunks_exact_mut(outputs.len())) {
                let values = self.columns.iter().map(|&column| inputs[[row, column]]);
                scaled.refill(values.zip(&self.scalers).map(|(x, scaler)| scaler.apply(x)))?;
                for (&place, slopes) in imputer.missing.iter().zip(imputer.slopes.columns()) {
                    let deviations = scaled.iter().zip(&self.means).map(|(x, mean)| x - mean);
                    let shift: f64 = deviations.zip(slopes).map(|(x, slope)| slope * x).sum();
                    scaled[place] = (self.means[place] + shift).clamp(0.0, 1.0);
                }
                let half = origins.map(|origins| usize::from(self.halves[origins[row]]));
                let halves = half.map_or(&self.boosters[..], |half| &self.boosters[half..=half]);
                for (output, Scaler { low, high }) in outputs.iter().enumerate() {
                    let sum: f64 = halves.iter().map(|half| half[output].predict(&scaled)).sum();
                    out[output] = low + (high - low) * sum / halves.len() as f64;
                }
            }
            Ok(())
        })?;
        Ok(inverse_link(into_matrix(out, inputs.nrows(), outputs.len()), self.classifies))
    }
}

impl Booster {
    /// The ridge regression of each later column of `table` on its first `width`. The penalty
    /// grows with the columns for each row.
    fn linear(table: ArrayView2<f64>, width: usize, weights: &[f64]) -> Result<Vec<Self>> {
        let (means, covariance) = moments(table, weights)?;
        let mut slopes = copied_matrix(covariance.slice(s![width.., ..width]))?;
        let ridge = 0.2 * width as f64 / table.nrows() as f64;
        solve_ridge(covariance.slice(s![..width, ..width]), ridge, &mut slopes)?;
        let booster = |(slopes, mean): (ArrayView1<f64>, &f64)| Self {
            intercept: mean - slopes.dot(&aview1(&means[..width])),
            slopes: slopes.to_vec(),
            trees: Vec::new(),
        };
        slopes.outer_iter().zip(&means[width..]).map(booster).try_vec()
    }

    /// Boosts towards column `target` under the `train` weights, and keeps the number of trees with
    /// the least squared error under the `validation` weights.
    fn add_trees(
        &mut self,
        table: ArrayView2<f64>,
        target: usize,
        train: &[f64],
        validation: &[f64],
        grower: &TreeGrower,
    ) -> Result<()> {
        /// Boosting stops after this many trees without a gain of a thousandth.
        const PATIENCE: usize = 8;
        let rows = table.as_slice().expect("it is row-major").chunks_exact(table.ncols());
        let mut train_rows = (0..train.len()).filter(|&row| train[row] > 0.0).try_vec()?;
        let mut residuals = rows.clone().map(|row| row[target] - self.predict(row)).try_vec()?;
        let loss = |residuals: &[f64]| -> f64 {
            residuals.iter().zip(validation).map(|(r, weight)| weight * r * r).sum()
        };
        let (mut best, mut least) = (0, loss(&residuals));
        while self.trees.len() < MAX_TREES.min(best + PATIENCE) {
            let targets = residuals.iter().zip(train).map(|(&r, &w)| Sums::of(r, 0.0, w));
            let tree = grower.grow(&targets.try_vec()?, &mut train_rows, 0)?;
            residuals.iter_mut().zip(rows.clone()).for_each(|(r, row)| *r -= step(&tree, row));
            self.trees.push(tree);
            if loss(&residuals) < 0.999 * least {
                (best, least) = (self.trees.len(), loss(&residuals));
            }
        }
        self.trees.truncate(best);
        Ok(())
    }

    fn predict(&self, row: &[f64]) -> f64 {
        let linear = aview1(&self.slopes).dot(&aview1(&row[..self.slopes.len()]));
        self.intercept + linear + self.trees.iter().map(|tree| step(tree, row)).sum::<f64>()
    }
}

/// Values as they are; for probabilities, `ln(p + 0.001)` less its mean over the classes.
fn link(predicted: ArrayView2<f64>, classifies: bool) -> Result<Array2<f64>> {
    let mut linked = copied_matrix(predicted)?;
    for mut row in linked.outer_iter_mut().filter(|_| classifies) {
        row.mapv_inplace(|probability| (probability.max(0.0) + 1e-3).ln());
        row -= row.sum() / row.len() as f64;
    }
    Ok(linked)
}

/// Values as they are, or their softmax.
fn inverse_link(mut linked: Array2<f64>, classifies: bool) -> Array2<f64> {
    for row in linked.outer_iter_mut().filter(|_| classifies) {
        softmax(row.into_slice().expect("it is row-major"));
    }
    linked
}

/// What one tree adds to the prediction for `row`.
fn step(tree: &Tree, row: &[f64]) -> f64 {
    LEARNING_RATE * tree[(0..DEPTH).fold(0, |place, _| tree[place].0.next(row))].1.residual
}
