//! Seeded problems of the shapes that strain the fast methods.

use mixcobra::ndarray::Array2;
use mixcobra::{Distance, Features, Folds, Kernel, Targets, Voters};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand_mt::Mt64;

pub fn config(cases: u32) -> ProptestConfig {
    let defaults = ProptestConfig::default();
    // PROPTEST_CASES asks for a longer run.
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { defaults.cases } else { cases };
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..defaults
    }
}

pub struct Random(Mt64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Mt64::new(seed))
    }

    pub fn uniform(&mut self) -> f64 {
        ((self.0.next_u64() >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.uniform() * end as f64) as usize
    }

    pub fn table(&mut self, rows: usize, columns: usize) -> Array2<f64> {
        Array2::from_shape_simple_fn((rows, columns), || self.normal())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Plain,
    HeavyTails,
    TightClusters,
    Ties,
    /// Rows that are near in one space are far in the other.
    Opposed,
    NearlyNoiseless,
}

pub fn shapes() -> impl Strategy<Value = Shape> {
    use Shape::*;
    select(vec![Plain, HeavyTails, TightClusters, Ties, Opposed, NearlyNoiseless])
}

pub const SMOOTH_KERNELS: [Kernel; 9] = [
    Kernel::Radial,
    Kernel::Cauchy,
    Kernel::Exponential { exponent: 0.5 },
    Kernel::Exponential { exponent: 0.8 },
    Kernel::Exponential { exponent: 1.0 },
    Kernel::Exponential { exponent: 2.0 },
    Kernel::Exponential { exponent: 1.3 },
    Kernel::ReverseCosh { exponent: 1.0 },
    Kernel::ReverseCosh { exponent: 2.5 },
];
pub const COMPACT_KERNELS: [Kernel; 4] =
    [Kernel::Triangular, Kernel::Biweight, Kernel::Triweight, Kernel::Window { threshold: 0.5 }];

pub fn kernels() -> impl Strategy<Value = Kernel> {
    select([&SMOOTH_KERNELS[..], &COMPACT_KERNELS].concat())
}

pub struct Problem {
    pub inputs: Array2<f64>,
    pub predictions: Array2<f64>,
    pub targets: Targets,
    pub weights: Vec<f64>,
    pub folds: Folds,
    pub distance: Distance,
}

impl Problem {
    pub fn new(shape: Shape, rows: usize, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let width = 1 + random.below(5);
        let mut inputs = random.table(rows, width);
        match shape {
            Shape::HeavyTails => inputs.mapv_inplace(|x| x / random.normal()),
            Shape::TightClusters => inputs
                .indexed_iter_mut()
                .for_each(|((row, _), x)| *x = (row % 4) as f64 + 1e-7 * *x),
            Shape::Ties => inputs.mapv_inplace(f64::round),
            _ => {}
        }
        let signal: Vec<f64> =
            inputs.outer_iter().map(|row| row[0].sin() + 0.3 * row.sum()).collect();
        let noise = match shape {
            Shape::TightClusters | Shape::NearlyNoiseless => 1e-5,
            Shape::Ties => 0.0,
            _ => 0.3,
        };
        let predictions = Array2::from_shape_fn((rows, 3), |(row, _)| match shape {
            Shape::Opposed => 4.0 * random.normal() + 6.0 * (row % 7) as f64,
            _ => 2.0 * (signal[row] + noise * random.normal()),
        });
        let jitter = if matches!(shape, Shape::Ties) { 0.5 } else { noise };
        let values = signal.iter().map(|signal| signal + jitter * random.normal()).collect();
        let folds = Folds::k_fold(rows, 3, Some(seed as u32), None).unwrap();
        Self {
            inputs,
            predictions,
            targets: Targets::Values(values),
            weights: vec![1.0; rows],
            folds,
            distance: Distance::Euclidean,
        }
    }

    pub fn with_classes(self, count: usize) -> Self {
        let Targets::Values(values) = &self.targets else { return self };
        let codes =
            values.iter().map(|value| value.floor().rem_euclid(count as f64) as usize).collect();
        Self { targets: Targets::Classes { codes, count }, ..self }
    }

    /// Weights over six decades, a few of them zero.
    pub fn with_weights(self, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let weights = (0..self.weights.len())
            .map(|row| f64::from(row % 9 != 4) * 1e6f64.powf(random.uniform()))
            .collect();
        Self { weights, ..self }
    }

    pub fn features(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.predictions.view())
    }

    pub fn voters(&self) -> Voters {
        Voters::new(self.features(), self.targets.clone(), Some(&self.weights), self.distance)
            .unwrap()
    }
}

pub fn linear(low: f64, high: f64, points: usize) -> Vec<f64> {
    mixcobra::ndarray::Array::linspace(low, high, points).to_vec()
}

pub fn grids() -> impl Strategy<Value = Vec<f64>> {
    let seven_decades =
        |points| linear(-3.0, 4.0, points).iter().map(|power| 10f64.powf(*power)).collect();
    prop_oneof![
        3 => (17..120usize, select(vec![0.5, 10.0, 10.0, 200.0])).prop_map(|(points, top)| linear(0.001, top, points)),
        2 => (2..90usize).prop_map(seven_decades),
        1 => prop::collection::vec(select(vec![0.0, 0.1, 0.5, 1.0, 3.0, 50.0]), 1..8),
        1 => Just(vec![0.0]),
    ]
}
