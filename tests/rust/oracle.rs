//! The method as it is defined, one pair of rows at a time.

use std::collections::HashMap;

use mixcobra::ndarray::{Array2, ArrayView1, s};
use mixcobra::{Distance, Kernel, Loss, Targets};

use crate::problems::Problem;

pub fn distance(distance: Distance, a: ArrayView1<f64>, b: ArrayView1<f64>) -> f64 {
    let mut gaps: Vec<f64> = a.iter().zip(b).map(|(a, b)| (a - b).abs()).collect();
    gaps.sort_by(f64::total_cmp);
    let powers = |p: f64| gaps.iter().map(|gap| gap.powf(p)).sum::<f64>();
    match distance {
        Distance::Euclidean => powers(2.0).sqrt(),
        Distance::SquaredEuclidean => gaps.iter().map(|gap| gap * gap).sum(),
        Distance::Manhattan => gaps.iter().sum(),
        Distance::Minkowski { p: f64::INFINITY } => gaps[gaps.len() - 1],
        Distance::Minkowski { p } => powers(p).powf(1.0 / p),
        Distance::Cosine if a == b => 0.0,
        Distance::Cosine => (1.0 - a.dot(&b) / (a.dot(&a) * b.dot(&b)).sqrt().max(1e-300)).max(0.0),
        Distance::Hamming => {
            gaps.iter().filter(|gap| **gap > 0.0).count() as f64 / gaps.len() as f64
        }
        Distance::Agreement { columns } => gaps[columns - 1],
        _ => panic!("{distance:?} needs an oracle"),
    }
}

pub fn log_kernel(kernel: Kernel, d: f64) -> f64 {
    let slack = (1.0 - d).max(0.0).ln();
    match kernel {
        Kernel::Radial => -d,
        Kernel::Exponential { exponent } => -d.powf(exponent),
        Kernel::ReverseCosh { exponent } => -exponent * (d + (-2.0 * d).exp().ln_1p() - 2f64.ln()),
        Kernel::Cauchy => -d.ln_1p(),
        Kernel::Triangular => slack,
        Kernel::Biweight => 2.0 * slack,
        Kernel::Triweight => 3.0 * slack,
        Kernel::Window { threshold } => f64::from(d < threshold).ln(),
        _ => panic!("{kernel:?} needs an oracle"),
    }
}

/// The weighted mean or the class shares of `voters` at their mixed distances.
pub fn predict(problem: &Problem, kernel: Kernel, voters: &[usize], mixed: &[f64]) -> Vec<f64> {
    let logs: Vec<f64> = mixed.iter().map(|&d| log_kernel(kernel, d)).collect();
    let top = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let closeness = logs.iter().map(|log| if top.is_finite() { (log - top).exp() } else { 1.0 });
    let weights: Vec<f64> =
        closeness.zip(voters).map(|(closeness, &row)| closeness * problem.weights[row]).collect();
    let total: f64 = weights.iter().sum();
    let mean = |value: &dyn Fn(usize) -> f64| {
        voters.iter().zip(&weights).map(|(&row, weight)| weight * value(row)).sum::<f64>() / total
    };
    match &problem.targets {
        Targets::Values(values) => vec![mean(&|row| values[row])],
        Targets::Classes { codes, count } => {
            (0..*count).map(|class| mean(&|row| f64::from(codes[row] == class))).collect()
        }
    }
}

pub fn loss(loss: Loss, targets: &Targets, row: usize, predicted: &[f64]) -> f64 {
    let of_residual = |r: f64| match loss {
        Loss::Absolute => r.abs(),
        Loss::Huber { delta } if r.abs() <= delta => r * r / 2.0,
        Loss::Huber { delta } => delta * (r.abs() - delta / 2.0),
        Loss::Quantile { tau } if r < 0.0 => -r * tau,
        Loss::Quantile { tau } => r * (1.0 - tau),
        _ => r * r,
    };
    let true_class = match targets {
        Targets::Values(values) => return of_residual(predicted[0] - values[row]),
        Targets::Classes { codes, .. } => codes[row],
    };
    let classes = || 0..predicted.len();
    let rival = classes()
        .filter(|&class| class != true_class)
        .map(|class| predicted[class])
        .fold(0.0, f64::max);
    match loss {
        Loss::Log => -predicted[true_class].max(1e-12).ln(),
        Loss::Hinge => 1.0 - (predicted[true_class] - rival),
        Loss::ZeroOne => {
            let top = rival.max(predicted[true_class]);
            f64::from(classes().find(|&class| predicted[class] > top - 1e-9) != Some(true_class))
        }
        _ => {
            let total: f64 = classes()
                .map(|class| of_residual(predicted[class] - f64::from(class == true_class)))
                .sum();
            if predicted.len() == 2 { total / 2.0 } else { total }
        }
    }
}

/// The cross-validated score of any candidate.
pub fn scorer(problem: &Problem, kernel: Kernel, cost: Loss) -> impl Fn(f64, f64) -> f64 {
    let rows = problem.weights.len();
    // The distances have their true_class test; sharing them keeps the edge of a window unambiguous.
    let measure = move |table: &Array2<f64>, row: usize| {
        let query = table.slice(s![row..=row, ..]);
        problem.distance.matrix(query, table.view(), &Default::default()).unwrap().row(0).to_vec()
    };
    let held_out = problem.folds.folds.iter().flat_map(|fold| &fold.held_out);
    let distances: HashMap<usize, _> = held_out
        .map(|&row| (row, (measure(&problem.inputs, row), measure(&problem.predictions, row))))
        .collect();
    move |alpha, beta| {
        let mut means = Vec::new();
        for fold in &problem.folds.folds {
            let listed = fold
                .voters
                .clone()
                .unwrap_or_else(|| (0..rows).filter(|row| !fold.held_out.contains(row)).collect());
            let (mut total, mut weight) = (0.0, 0.0);
            for &row in &fold.held_out {
                let apart = |other: usize| {
                    problem.folds.groups.as_ref().is_none_or(|groups| groups[row] != groups[other])
                };
                let voters: Vec<usize> = listed
                    .iter()
                    .copied()
                    .filter(|&other| problem.weights[other] > 0.0 && apart(other))
                    .collect();
                let (u, v) = &distances[&row];
                let mixed: Vec<f64> =
                    voters.iter().map(|&other| alpha * u[other] + beta * v[other]).collect();
                total += problem.weights[row]
                    * loss(cost, &problem.targets, row, &predict(problem, kernel, &voters, &mixed));
                weight += problem.weights[row];
            }
            if weight > 0.0 {
                means.push(total / weight);
            }
        }
        means.iter().sum::<f64>() / means.len() as f64
    }
}
