//! Seeded problems for the tests of this folder.

mod distances;
mod helpers;
mod intervals;
mod ranks;
mod storage;

use ndarray::{Array2, Axis, aview1};
use rand_mt::Mt;

use super::Residuals;
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::data::targets::Targets;
use crate::runtime::control::Control;

struct Random(Mt);

impl Random {
    fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }

    fn uniform(&mut self) -> f64 {
        (f64::from(self.0.next_u32()) + 0.5) / 2f64.powi(32)
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// Normal inputs, three base models near `3 x[1]`, and their mean as the prediction.
#[derive(Clone)]
struct Problem {
    inputs: Array2<f64>,
    predictions: Array2<f64>,
    predicted: Vec<f64>,
    targets: Targets,
    sources: Vec<usize>,
    weights: Vec<f64>,
    groups: Option<Vec<usize>>,
}

impl Problem {
    fn new(
        rows: usize,
        width: usize,
        seed: u32,
        noise: impl Fn(&[f64], &mut Random) -> f64,
    ) -> Self {
        let mut random = Random::new(seed);
        let inputs = Array2::from_shape_simple_fn((rows, width), || random.normal());
        let predictions = Array2::from_shape_fn((rows, 3), |(row, _)| {
            3.0 * inputs[[row, 1]] + 0.2 * random.normal()
        });
        let targets =
            inputs.outer_iter().map(|x| 3.0 * x[1] + noise(x.as_slice().unwrap(), &mut random));
        Self {
            predicted: predictions.mean_axis(Axis(1)).unwrap().to_vec(),
            targets: Targets::Values(targets.collect()),
            sources: (0..width).collect(),
            weights: vec![1.0; rows],
            groups: None,
            inputs,
            predictions,
        }
    }

    fn rows(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.predictions.view())
    }

    fn sample(&self) -> Sample<'_> {
        Sample {
            rows: self.rows(),
            sources: &self.sources,
            targets: &self.targets,
            weights: &self.weights,
            groups: self.groups.as_deref(),
            seed: 7,
        }
    }

    fn select(&self, rows: &[usize]) -> Self {
        Self {
            inputs: self.inputs.select(Axis(0), rows),
            predictions: self.predictions.select(Axis(0), rows),
            predicted: rows.iter().map(|&row| self.predicted[row]).collect(),
            targets: self.targets.select(rows).unwrap(),
            weights: vec![1.0; rows.len()],
            ..self.clone()
        }
    }

    fn with_targets(&self, change: impl Fn(usize, f64) -> f64) -> Self {
        let targets = (0..self.weights.len()).map(|row| change(row, self.targets.value(row)));
        Self { targets: Targets::Values(targets.collect()), ..self.clone() }
    }

    /// The same problem with the target in other units.
    fn in_units(&self, change: impl Fn(f64) -> f64 + Copy) -> Self {
        Self {
            predictions: self.predictions.mapv(change),
            predicted: self.predicted.iter().copied().map(change).collect(),
            ..self.with_targets(|_, y| change(y))
        }
    }

    fn fit_with(&self, control: &Control) -> Residuals {
        let predicted = aview1(&self.predicted).insert_axis(Axis(1));
        let fitted =
            Residuals::fit(self.sample(), &self.weights, None, predicted, control).unwrap();
        fitted.check(self.inputs.ncols(), self.predictions.ncols()).unwrap();
        fitted
    }

    fn fit(&self) -> Residuals {
        self.fit_with(&Control::serial())
    }

    fn intervals(&self, fitted: &Residuals, coverage: f64) -> Array2<f64> {
        let levels = [(1.0 - coverage) / 2.0, (1.0 + coverage) / 2.0];
        fitted.quantiles(self.rows(), None, &self.predicted, &levels, &Control::serial()).unwrap()
    }

    /// How the 90% intervals do on the rows whose inputs are `chosen`.
    fn outcome(&self, fitted: &Residuals, chosen: impl Fn(&[f64]) -> bool) -> Outcome {
        let ends = self.intervals(fitted, 0.9);
        let rows =
            (0..ends.nrows()).filter(|&row| chosen(self.inputs.row(row).as_slice().unwrap()));
        let mean = |term: &dyn Fn(usize) -> f64| {
            rows.clone().map(term).sum::<f64>() / rows.clone().count() as f64
        };
        let within = |row| (ends[[row, 0]]..=ends[[row, 1]]).contains(&self.targets.value(row));
        Outcome {
            coverage: mean(&|row| f64::from(within(row))),
            width: mean(&|row| ends[[row, 1]] - ends[[row, 0]]),
            above: mean(&|row| ends[[row, 1]] - self.predicted[row]),
        }
    }
}

#[derive(Debug)]
struct Outcome {
    coverage: f64,
    width: f64,
    /// The part of the width that lies above the prediction.
    above: f64,
}

fn even(_: &[f64], random: &mut Random) -> f64 {
    random.normal()
}

/// The noise grows with a column that the mean ignores.
fn fanning(x: &[f64], random: &mut Random) -> f64 {
    (0.7 * x[0]).exp() * random.normal()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        found == expected || (found - expected).abs() <= tolerance,
        "{found} is not {expected}"
    );
}
