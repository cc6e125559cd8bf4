//! The crate's hot paths, at each instruction set that the processor has.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use mixcobra::ndarray::{Array, Array2};
use mixcobra::{
    Candidates, Control, Distance, Features, FitOptions, Kernel, Params, Strategy, Targets,
    VoteParams,
};
use rand_mt::Mt64;

/// Friedman's first problem, with six noisy models.
struct Data {
    inputs: Array2<f64>,
    predictions: Array2<f64>,
    values: Vec<f64>,
}

impl Data {
    fn new(rows: usize, width: usize) -> Self {
        let mut random = Mt64::new(rows as u64);
        let mut uniform = || random.next_u64() as f64 / u64::MAX as f64;
        let inputs = Array2::from_shape_simple_fn((rows, width), &mut uniform);
        let signal = |row: usize| {
            let x = |column: usize| inputs[[row, column % width]];
            10.0 * (std::f64::consts::PI * x(0) * x(1)).sin()
                + 20.0 * (x(2) - 0.5).powi(2)
                + 10.0 * x(3)
                + 5.0 * x(4)
        };
        let predictions = Array2::from_shape_fn((rows, 6), |(row, model)| {
            signal(row) + (2 + model) as f64 * (uniform() - 0.5)
        });
        let values = (0..rows).map(|row| signal(row) + 3.5 * (uniform() - 0.5)).collect();
        Self { inputs, predictions, values }
    }

    fn features(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.predictions.view())
    }

    fn targets(&self, classes: bool) -> Targets {
        match classes {
            true => Targets::Classes {
                codes: self
                    .values
                    .iter()
                    .map(|&y| usize::from(y > 12.0) + usize::from(y > 17.0))
                    .collect(),
                count: 3,
            },
            false => Targets::Values(self.values.clone()),
        }
    }
}

fn on_grid(grid: Array<f64, mixcobra::ndarray::Ix1>, kernel: Kernel) -> VoteParams {
    let axis = Candidates::Given(grid.to_vec());
    VoteParams::default()
        .kernel(kernel)
        .strategy(Strategy::Grid { alphas: axis.clone(), betas: axis })
}

/// The instruction sets with fused multiply-add; the others only have to be right.
fn controls() -> impl Iterator<Item = (&'static str, Control)> {
    Control::for_each_instruction_set().into_iter().filter(|(name, _)| !name.starts_with("sse"))
}

fn search(criterion: &mut Criterion) {
    let linear = |points, kernel| on_grid(Array::linspace(0.001, 10.0, points), kernel);
    let cases = [
        ("default", 400, linear(300, Kernel::Radial)),
        ("default", 2000, linear(300, Kernel::Radial)),
        ("default", 10_000, linear(300, Kernel::Radial)),
        ("10x10", 100, linear(10, Kernel::Radial)),
        ("20x20", 400, linear(20, Kernel::Radial)),
        ("10x10", 2000, linear(10, Kernel::Radial)),
        ("one_parameter", 2000, linear(300, Kernel::Radial).one_parameter(true)),
        ("log_grid", 2000, on_grid(Array::logspace(10.0, -3.0, 4.0, 300), Kernel::Radial)),
        ("classes", 2000, linear(300, Kernel::Radial)),
        ("triweight", 2000, linear(300, Kernel::Triweight)),
        ("cauchy", 400, linear(300, Kernel::Cauchy)),
        ("reverse_cosh", 400, linear(300, Kernel::ReverseCosh { exponent: 1.0 })),
        ("exponential", 400, linear(300, Kernel::Exponential { exponent: 2.0 })),
    ];
    let mut group = criterion.benchmark_group("search");
    group.sampling_mode(SamplingMode::Flat);
    for (name, rows, params) in cases {
        let data = Data::new(rows, 10);
        group.throughput(Throughput::Elements((rows * rows * 4 / 5) as u64));
        for (level, control) in controls() {
            let (params, options) =
                (Params::from(params.clone()), FitOptions::default().control(&control));
            group.bench_function(format!("{name}/{rows}/{level}"), |bencher| {
                bencher.iter(|| {
                    params
                        .fit_with(data.features(), data.targets(name == "classes"), options)
                        .unwrap()
                });
            });
        }
    }
}

fn predict(criterion: &mut Criterion) {
    let voters = Data::new(3000, 10);
    let model = Params::from(on_grid(Array::linspace(1.0, 2.0, 2), Kernel::Radial))
        .fit(voters.features(), voters.targets(false))
        .unwrap();
    let mut group = criterion.benchmark_group("predict");
    for rows in [1, 6000] {
        let queries = Data::new(rows, 10);
        group.throughput(Throughput::Elements(3000 * rows as u64));
        for (level, control) in controls() {
            group.bench_function(format!("{rows}/{level}"), |bencher| {
                bencher.iter(|| model.evaluate(queries.features(), &control).unwrap())
            });
        }
    }
}

fn matrix(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matrix");
    for width in [2, 64, 1000] {
        let rows = Data::new(1000, width).inputs;
        group.throughput(Throughput::Elements(1_000_000 * width as u64));
        for (level, control) in controls() {
            group.bench_function(format!("euclidean/{width}/{level}"), |bencher| {
                bencher.iter(|| {
                    Distance::Euclidean.matrix(rows.view(), rows.view(), &control).unwrap()
                });
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = search, predict, matrix
}
criterion_main!(benches);
