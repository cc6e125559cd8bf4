//! The process's fast paths against textbook formulas.

use ndarray::{Array2, ArrayView1};

use super::covariance::Covariance;
use super::likelihood::{AXES, Likelihood, WARP, covariance};
use super::partition::{locate, partition};
use super::response::Response;
use super::{GaussianProcess, Hyperparameters, noise_factors};
use crate::Control;
use crate::stack::metric::Metric;
use crate::stack::numbers::inner;
use crate::stack::tests::{Problem, eliminate, uniform};

fn kernel(covariance: &Covariance, a: ArrayView1<f64>, b: ArrayView1<f64>) -> f64 {
    let squared = (&a - &b).pow2().sum();
    let (r, [rough, medium, smooth, far]) = ((squared + 1e-8).sqrt(), covariance.amplitudes);
    (-r).exp() * (rough + medium * (1.0 + r) + smooth * (1.0 + r + squared / 3.0))
        + far / (1.0 + squared / 25.0)
}

fn matrix(
    covariance: &Covariance,
    points: &Array2<f64>,
    rows: &[usize],
    factors: &[f64],
) -> Array2<f64> {
    Array2::from_shape_fn((rows.len(), rows.len()), |(a, b)| {
        kernel(covariance, points.row(rows[a]), points.row(rows[b]))
            + if a == b { covariance.noise * factors[rows[a]] } else { 0.0 }
    })
}

fn weighted_mean(values: &[f64], rows: &[usize], factors: &[f64]) -> f64 {
    let sum =
        |of: &dyn Fn(usize) -> f64| rows.iter().map(|&row| of(row) / factors[row]).sum::<f64>();
    sum(&|row| values[row]) / sum(&|_| 1.0)
}

#[test]
fn the_process_and_the_vote_match_a_refit_without_the_row() {
    let (problem, all): (_, Vec<usize>) = (Problem::new(45, 3, 1, 0, 0), (0..45).collect());
    let (values, points) = (problem.targets.values().unwrap(), &problem.inputs);
    let covariance = Covariance::new([0.1, 0.3, 1.0, 0.5], 0.05);
    let metric = Metric::standard(vec![0, 1, 2], vec![0.0; 3], vec![1.0; 3]);
    let (hyperparameters, (train, validation)) =
        (Hyperparameters { metric, covariance, warp: 0.0 }, all.split_at(37));
    for (name, control) in Control::for_each_instruction_set() {
        for one_by_one in [validation, &[]] {
            let (process, left_out) = GaussianProcess::fit(
                &problem.sample(),
                &hyperparameters,
                train,
                one_by_one,
                &control,
            )
            .unwrap();
            let average = problem.weights[..37 + one_by_one.len()].iter().sum::<f64>()
                / (37 + one_by_one.len()) as f64;
            let factors: Vec<f64> = problem.weights.iter().map(|weight| average / weight).collect();
            let center = weighted_mean(values, train, &factors);
            for (index, &held) in validation.iter().enumerate() {
                let others: Vec<usize> =
                    train.iter().chain(one_by_one).copied().filter(|&row| row != held).collect();
                let side = others.iter().map(|&row| values[row] - center).collect();
                let (solution, _) = eliminate(matrix(&covariance, points, &others, &factors), side);
                let near: Vec<f64> = others
                    .iter()
                    .map(|&row| kernel(&covariance, points.row(row), points.row(held)))
                    .collect();
                let inverse_weights = all.iter().map(|&row| {
                    factors[row]
                        * ((&points.row(row) - &points.row(held)).pow2().sum() + 0.01).powi(8)
                });
                let vote = weighted_mean(values, &others, &inverse_weights.collect::<Vec<_>>());

                let (mut out, found) = ([0.0; 4], left_out.get(index).copied().flatten());
                let point = points.row(held).to_vec();
                process.as_ref().unwrap().predict(
                    control.level,
                    &point,
                    found,
                    &mut Vec::new(),
                    &mut out,
                );
                assert!((out[1] - center - inner(&near, &solution)).abs() < 1e-9, "{name}");
                assert!((out[3] - vote).abs() < 1e-9, "{name}");
            }
        }
    }
}

#[test]
fn the_gradient_matches_differences_of_the_likelihood() {
    for classes in [0, 3] {
        let (problem, all): (_, Vec<usize>) =
            (Problem::new(27, 2, 1, classes, 1), (0..27).collect());
        let (sample, targets) = (problem.sample(), &problem.targets);
        let initial = Metric::initial(&sample, &all, &all).unwrap();
        let factors = noise_factors(&problem.weights, &all).unwrap();
        let cost = |parameters: &[f64]| {
            let mut metric = initial.clone();
            metric.axes.inverse_lengths =
                parameters[AXES..][..2].iter().map(|log| log.exp()).collect();
            metric.axes.rank_shares = parameters[AXES + 2..][..2].to_vec();
            metric.shear = Array2::from_shape_vec((2, 2), parameters[AXES + 4..].to_vec()).unwrap();
            let mut points = Array2::zeros((27, 2));
            all.iter().for_each(|&row| {
                metric.embed(problem.inputs.row(row), points.row_mut(row).into_slice().unwrap())
            });
            let response = Response::new(targets, &all).warped(parameters[WARP]);
            let mut sides = vec![0.0; 27 * classes.max(1)];
            response.fill(targets, &all, &factors, &mut sides);
            let solve = |side: &[f64]| {
                eliminate(matrix(&covariance(parameters), &points, &all, &factors), side.to_vec())
            };
            let misfit: f64 = sides.chunks(27).map(|side| inner(side, &solve(side).0)).sum();
            let slopes: f64 = all.iter().map(|&row| response.log_slope(targets, row)).sum();
            13.5 * misfit.ln() + 0.5 * solve(&sides[..27]).1 - slopes
        };
        let parameters = uniform(1, AXES + 8, 5).row(0).to_vec();
        for (name, control) in Control::for_each_instruction_set() {
            let mut likelihood = Likelihood::new(&sample, &initial, &all, 0).unwrap();
            for (index, slope) in
                likelihood.gradient(control.level, &parameters, &all).unwrap().iter().enumerate()
            {
                let [above, below] = [1e-5, -1e-5].map(|nudge| {
                    let mut nudged = parameters.clone();
                    nudged[index] += nudge;
                    cost(&nudged)
                });
                // The gradient takes the rough kernel as 1 on the diagonal, where it is 1e-4 less.
                assert!((slope - (above - below) / 2e-5).abs() < 5e-4, "{name}, parameter {index}");
            }
        }
    }
}

#[test]
fn a_row_falls_into_a_cell_that_holds_it_and_its_nearest_neighbour() {
    let points = uniform(1000, 2, 0);
    let parts = partition(&points, 100, &Control::serial()).unwrap();
    assert!(parts.cells.len() == 32 && parts.cells.iter().all(|cell| cell.len() == 100));
    for (row, point) in points.outer_iter().enumerate() {
        let distance = |other: usize| (&points.row(other) - &point).pow2().sum();
        let nearest = (0..1000)
            .filter(|&other| other != row)
            .min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        let cell = &parts.cells[locate(&parts.hyperplanes, &point.to_vec())];
        assert!(cell.contains(&row) && cell.contains(&nearest.unwrap()));
    }
}
