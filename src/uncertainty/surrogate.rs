//! A surrogate for the whole model: its held-out prediction as a function of the inputs alone.
//!
//! The base models cannot be run from here, so the surrogate says what a missing input would do to
//! them. It is a linear regression plus gradient-boosted trees (Friedman 2001). Two copies are
//! fitted, each on half of the rows and stopped early on the other half. Class
//! probabilities are modelled by their centred logarithms.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};

use super::forest::{Halves, MIN_LEAF};
use super::gaussian::{Gaussian, Regression, screen_columns};
use super::statistics::{fences, mean};
use super::tree::{Sums, Tree, TreeGrower};
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{
    Grow, TryVec, copied_matrix, filled, into_matrix, zero_matrix, zeros,
};

/// These bound the time of a fit.
const MAX_ROWS: usize = 2000;
const MAX_COLUMNS: usize = 192;
const MAX_TREES: usize = 60;
const DEPTH: usize = 4;
const LEARNING_RATE: f64 = 0.5;
/// Boosting stops after this many trees without a gain on the other half.
const PATIENCE: usize = 8;
/// Added to a probability before its logarithm is taken.
const PROBABILITY_FLOOR: f64 = 1e-3;

pub(super) struct Surrogate {
    /// The inputs that it reads, in rising order, and their scalings.
    columns: Vec<usize>,
    inputs: Vec<Clipped>,
    outputs: Vec<Clipped>,
    classifies: bool,
    /// Each row's half, and the booster that is fitted without that half.
    halves: Vec<u8>,
    boosters: Vec<Booster>,
    /// The scaled inputs' moments.
    gaussian: Gaussian,
}

/// Clips outliers, and maps the range that is left to [0, 1].
struct Clipped {
    low: f64,
    high: f64,
}

struct Booster {
    linear: Regression,
    /// For each output.
    trees: Vec<Vec<Tree>>,
}

/// Replaces some inputs by their linear regression on the others.
pub(super) struct Imputer {
    /// Positions among the surrogate's columns.
    missing: Vec<usize>,
    regression: Regression,
}

impl Clipped {
    fn fit(values: ArrayView1<f64>) -> Result<Self> {
        let (low, high) = fences(values.iter().copied())?;
        let inside = values.iter().filter(|value| (low..=high).contains(value));
        let widen = |Self { low, high }, &x: &f64| Self { low: x.min(low), high: x.max(high) };
        Ok(inside.fold(Self { low: f64::MAX, high: f64::MIN }, widen))
    }

    fn apply(&self, value: f64) -> f64 {
        let span = (self.high - self.low).max(f64::MIN_POSITIVE);
        (value.clamp(self.low, self.high) - self.low) / span
    }

    fn invert(&self, scaled: f64) -> f64 {
        self.low + scaled * (self.high - self.low)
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
        let (mut table, mut scalings) =
            (zero_matrix(rows.len(), columns.len() + outputs)?, Vec::new());
        let sources = columns.iter().map(|&column| inputs.column(column));
        let sources = sources.chain((0..outputs).map(|output| predicted.column(output)));
        for (values, mut out) in sources.zip(table.columns_mut()) {
            let scaling = Clipped::fit(values)?;
            out.iter_mut().zip(values).for_each(|(out, &value)| *out = scaling.apply(value));
            scalings.try_push(scaling)?;
        }

        let usual = mean(sample.weights, &filled(1.0, sample.len())?);
        let weights = rows.iter().map(|&row| sample.weights[row] / usual).try_vec()?;
        let scaled_inputs = table.slice(s![.., ..columns.len()]);
        let grower = TreeGrower::new(scaled_inputs, MIN_LEAF, DEPTH, control)?;
        let halves = Halves::new(sample)?.draw(sample.seed)?;
        let boosters = control.map(2, |half| {
            // One group alone cannot be split.
            let split = rows.iter().any(|&row| usize::from(halves[row]) != half);
            let held_out = rows.iter().map(|&row| split && usize::from(halves[row]) == half);
            Booster::fit(table.view(), outputs, &weights, &held_out.try_vec()?, &grower, control)
        })?;
        Ok(Self {
            gaussian: Gaussian::fit(scaled_inputs, &weights)?,
            outputs: scalings.drain(columns.len()..).try_vec()?,
            inputs: scalings,
            classifies,
            columns,
            halves,
            boosters,
        })
    }

    /// What the model would predict, where the surrogate goes from `before` to `after`, for rows
    /// where it `predicted` this: `after + kept (predicted - before)`, on the link's scale.
    pub(super) fn transfer(
        &self,
        [predicted, before, after]: [ArrayView2<f64>; 3],
        kept: f64,
    ) -> Result<Array2<f64>> {
        let mut moved = link(after, self.classifies)?;
        moved.scaled_add(kept, &link(predicted, self.classifies)?);
        moved.scaled_add(-kept, &link(before, self.classifies)?);
        for mut row in moved.outer_iter_mut().filter(|_| self.classifies) {
            softmax(row.as_slice_mut().expect("it is row-major"));
        }
        Ok(moved)
    }

    /// For the inputs in these `columns`.
    pub(super) fn imputer(&self, columns: &[usize]) -> Result<Imputer> {
        let missing =
            columns.iter().filter_map(|own| self.columns.binary_search(own).ok()).try_vec()?;
        Ok(Imputer { regression: self.gaussian.regress(&missing)?, missing })
    }

    /// Rows by outputs. `origins` are the rows' numbers in the sample, if they come from it: each is
    /// then predicted without its own half. Otherwise the two boosters are averaged.
    pub(super) fn predict(
        &self,
        inputs: ArrayView2<f64>,
        origins: Option<&[usize]>,
        imputer: Option<&Imputer>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (count, outputs) = (inputs.nrows(), self.outputs.len());
        let mut out = zeros(count * outputs)?;
        control.fill(count, &mut out, |block, out| {
            let mut scaled = Vec::new();
            for (row, out) in block.zip(out.chunks_exact_mut(outputs)) {
                let columns = self.columns.iter().zip(&self.inputs);
                scaled.refill(columns.map(|(&column, own)| own.apply(inputs[[row, column]])))?;
                if let Some(Imputer { missing, regression }) = imputer {
                    for (response, &place) in missing.iter().enumerate() {
                        scaled[place] = regression.predict(response, &scaled).clamp(0.0, 1.0);
                    }
                }
                let half = origins.map(|origins| usize::from(self.halves[origins[row]]));
                let boosters = half.map_or(&self.boosters[..], |half| &self.boosters[half..=half]);
                for (output, out) in out.iter_mut().enumerate() {
                    let sum: f64 = boosters.iter().map(|own| own.predict(output, &scaled)).sum();
                    *out = self.outputs[output].invert(sum / boosters.len() as f64);
                }
                if self.classifies {
                    softmax(out);
                }
            }
            Ok(())
        })?;
        Ok(into_matrix(out, count, outputs))
    }
}

impl Booster {
    /// `table` is row-major, and its last columns are the `outputs`.
    fn fit(
        table: ArrayView2<f64>,
        outputs: usize,
        weights: &[f64],
        held_out: &[bool],
        grower: &TreeGrower,
        control: &Control,
    ) -> Result<Self> {
        let width = table.ncols() - outputs;
        let weights_of = |side: bool| {
            weights.iter().zip(held_out).map(|(w, &own)| w * f64::from(own == side)).try_vec()
        };
        let (train_weights, validation_weights) = (weights_of(false)?, weights_of(true)?);
        let mut train = (0..table.nrows()).filter(|&row| !held_out[row]).try_vec()?;
        let rows = table.axis_iter(Axis(0)).map(|row| row.to_slice().expect("it is row-major"));
        let rows = rows.try_vec()?;

        // The linear part gets at most one column for every five rows.
        let truth = |row: usize, output: usize| rows[row][width + output];
        let inputs = table.slice(s![.., ..width]);
        let kept = screen_columns(inputs, &train, outputs, truth, train.len().div_ceil(5))?;
        let mut design = zero_matrix(table.nrows(), table.ncols())?;
        for column in kept.into_iter().chain(width..table.ncols()) {
            design.column_mut(column).assign(&table.column(column));
        }
        let responses = (width..table.ncols()).try_vec()?;
        let linear = Gaussian::fit(design.view(), &train_weights)?.regress(&responses)?;

        let mut all_trees = Vec::new();
        for output in 0..outputs {
            let residual = |row: &&[f64]| row[width + output] - linear.predict(output, row);
            let mut residuals = rows.iter().map(residual).try_vec()?;
            let loss = |residuals: &[f64]| -> f64 {
                residuals.iter().zip(&validation_weights).map(|(r, weight)| weight * r * r).sum()
            };
            let (mut trees, mut best, mut least) = (Vec::new(), 0, loss(&residuals));
            while trees.len() < MAX_TREES.min(best + PATIENCE) {
                control.check()?;
                let targets = residuals.iter().zip(weights).map(|(&r, &w)| Sums::of(r, 0.0, w));
                let tree = grower.grow(&targets.try_vec()?, &mut train, 0)?;
                residuals.iter_mut().zip(&rows).for_each(|(r, row)| *r -= step(&tree, row));
                trees.try_push(tree)?;
                if loss(&residuals) < least * (1.0 - 1e-3) {
                    (best, least) = (trees.len(), loss(&residuals));
                }
            }
            trees.truncate(best);
            all_trees.try_push(trees)?;
        }
        Ok(Self { linear, trees: all_trees })
    }

    fn predict(&self, output: usize, row: &[f64]) -> f64 {
        let steps = self.trees[output].iter().map(|tree| step(tree, row));
        self.linear.predict(output, row) + steps.sum::<f64>()
    }
}

/// Values as they are, and probabilities as their centred logarithms.
fn link(predicted: ArrayView2<f64>, classifies: bool) -> Result<Array2<f64>> {
    let mut linked = copied_matrix(predicted)?;
    for mut row in linked.outer_iter_mut().filter(|_| classifies) {
        row.mapv_inplace(|probability| (probability.max(0.0) + PROBABILITY_FLOOR).ln());
        row -= row.sum() / row.len() as f64;
    }
    Ok(linked)
}

fn softmax(values: &mut [f64]) {
    let largest = values.iter().copied().fold(f64::MIN, f64::max);
    values.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let total: f64 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
}

/// What one tree adds to the prediction for `row`.
fn step(tree: &Tree, row: &[f64]) -> f64 {
    LEARNING_RATE * tree[(0..DEPTH).fold(0, |place, _| tree[place].0.next(row))].1.residual
}
