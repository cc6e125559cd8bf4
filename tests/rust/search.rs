use mixcobra::ndarray::{array, s};
use mixcobra::{
    Candidate, Control, Distance, Features, Fold, Folds, Kernel, Loss, Targets, Validation, Voters,
};
use proptest::prelude::*;
use proptest::sample::select;

use crate::oracle;
use crate::problems::*;

/// Compares the corners and a sample of the grid, at every instruction set.
fn assert_matches_oracle(
    problem: &Problem,
    kernel: Kernel,
    loss: Loss,
    alphas: &[f64],
    betas: &[f64],
) {
    let voters = problem.voters();
    let validation = Validation::new(&voters, &problem.folds).unwrap();
    let score = oracle::scorer(problem, kernel, loss);
    let mut random = Random::new(1);
    let (last_alpha, last_beta) = (alphas.len() - 1, betas.len() - 1);
    let cells = (0..20).map(|_| (random.below(alphas.len()), random.below(betas.len())));
    let cells = cells.chain([(0, 0), (0, last_beta), (last_alpha, 0), (last_alpha, last_beta)]);
    let expected: Vec<_> = cells.map(|(a, b)| (a, b, score(alphas[a], betas[b]))).collect();
    for (name, control) in Control::for_each_instruction_set() {
        let scores = validation.scores(kernel, loss, alphas, betas, &control).unwrap();
        assert!(scores.iter().all(|score| score.is_finite()));
        for &(a, b, expected) in &expected {
            // The oracle itself rounds each prediction in its last place.
            let rounding =
                4e-15 * if loss == Loss::Squared { expected.sqrt() + 1e-15 } else { 1.0 };
            let found = scores[[a, b]];
            assert!(
                (found - expected).abs() <= 1e-8 * expected + rounding,
                "{name} at ({}, {}): {found:e} against {expected:e}",
                alphas[a],
                betas[b]
            );
        }
    }
}

fn regression_losses() -> impl Strategy<Value = Loss> {
    select(vec![
        Loss::Squared,
        Loss::Squared,
        Loss::Absolute,
        Loss::Huber { delta: 0.2 },
        Loss::Quantile { tau: 0.8 },
    ])
}

fn class_losses() -> impl Strategy<Value = Loss> {
    select(vec![Loss::Squared, Loss::Absolute, Loss::Log, Loss::Hinge, Loss::ZeroOne])
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn the_default_kernel_matches_direct_sums(
        shape in shapes(), rows in 10..250usize, seed: u64, alphas in grids(), betas in grids(), loss in regression_losses(),
        distance in select(vec![Distance::Euclidean, Distance::SquaredEuclidean, Distance::Cosine, Distance::Hamming]),
    ) {
        let problem = Problem { distance, ..Problem::new(shape, rows, seed) };
        assert_matches_oracle(&problem, Kernel::Radial, loss, &alphas, &betas);
    }

    #[test]
    fn every_kernel_matches_direct_sums_with_weights(
        shape in shapes(), rows in 10..70usize, seed: u64, alphas in grids(), betas in grids(), kernel in kernels(), loss in regression_losses(),
    ) {
        assert_matches_oracle(&Problem::new(shape, rows, seed).with_weights(seed), kernel, loss, &alphas, &betas);
    }

    #[test]
    fn classes_match_direct_sums(
        shape in shapes(), rows in 10..150usize, seed: u64, alphas in grids(), betas in grids(), count in 1..6usize, loss in class_losses(),
        kernel in prop_oneof![Just(Kernel::Radial), kernels()],
    ) {
        assert_matches_oracle(&Problem::new(shape, rows, seed).with_classes(count), kernel, loss, &alphas, &betas);
    }

    /// Enough voters for the kernels' mixtures, and enough candidates to interpolate the scores.
    #[test]
    fn large_grids_on_hundreds_of_voters_match_direct_sums(
        shape in shapes(), rows in 300..1200usize, seed: u64, kernel in kernels(), count in select(vec![0, 0, 3]),
        least in select(vec![0.0, 0.001]), top in select(vec![1.0, 10.0, 40.0]), one_space in prop::bool::weighted(0.2), weighted: bool,
    ) {
        let mut problem = Problem::new(shape, rows, seed);
        problem.folds.folds = vec![Fold { held_out: (0..3).collect(), voters: None }];
        let problem = if weighted { problem.with_weights(seed) } else { problem };
        let (problem, loss) = if count > 0 { (problem.with_classes(count), Loss::Log) } else { (problem, Loss::Squared) };
        let grid = linear(least, top, 200);
        assert_matches_oracle(&problem, kernel, loss, if one_space { &[0.0] } else { &grid }, &grid);
    }

    #[test]
    fn held_out_predictions_give_the_scores(
        shape in shapes(), seed: u64, alphas in grids(), betas in grids(), kernel in kernels(), classes: bool,
    ) {
        let problem = Problem::new(shape, 30, seed);
        let problem = if classes { problem.with_classes(3) } else { problem };
        let (voters, control) = (problem.voters(), Control::new());
        let validation = Validation::new(&voters, &problem.folds).unwrap();
        let predictions = validation.predictions(kernel, &alphas, &betas, &control).unwrap();
        let scores = validation.scores(kernel, Loss::Squared, &alphas, &betas, &control).unwrap();
        for (cell, score) in scores.iter().enumerate() {
            let total: f64 = validation.rows().zip(predictions.outer_iter()).map(|((row, share), predicted)| {
                share * oracle::loss(Loss::Squared, &problem.targets, row, predicted.row(cell).as_slice().unwrap())
            }).sum();
            prop_assert!((total - score).abs() <= 1e-8 * score + 1e-15, "{total} against {score}");
        }
    }

    #[test]
    fn gradients_match_finite_differences(
        seed: u64, kernel in select(SMOOTH_KERNELS.to_vec()), alpha in 0.05..3.0, beta in 0.05..3.0,
        (count, loss) in prop_oneof![(Just(0usize), regression_losses()), (2..4usize, select(vec![Loss::Squared, Loss::Log, Loss::Hinge]))],
    ) {
        let problem = Problem::new(Shape::Plain, 40, seed).with_weights(seed);
        let problem = if count > 0 { problem.with_classes(count) } else { problem };
        let (voters, score) = (problem.voters(), oracle::scorer(&problem, kernel, loss));
        let step = 1e-6;
        let expected = [score(alpha + step, beta) - score(alpha - step, beta), score(alpha, beta + step) - score(alpha, beta - step)];
        for (_, control) in Control::for_each_instruction_set() {
            let validation = Validation::new(&voters, &problem.folds).unwrap();
            let (value, gradient) = validation.gradient(kernel, loss, Candidate { alpha, beta }, &control).unwrap();
            prop_assert!((value - score(alpha, beta)).abs() < 1e-10 * value);
            for (found, difference) in gradient.into_iter().zip(expected) {
                prop_assert!((found - difference / (2.0 * step)).abs() < 1e-6 * (value + found.abs()), "{found} against {}", difference / (2.0 * step));
            }
        }
    }

    #[test]
    fn predictions_match_direct_sums(shape in shapes(), rows in prop_oneof![9 => 3..80usize, 1 => 250..300usize], seed: u64, kernel in prop_oneof![Just(Kernel::Radial), kernels()], alpha in 0.0..20.0, beta in 0.0..2.0, count in 0..4usize) {
        let problem = Problem::new(shape, rows, seed).with_weights(seed);
        let problem = if count > 0 { problem.with_classes(count) } else { problem };
        let (inputs, predictions) = (&problem.inputs * 1.1 + 0.01, &problem.predictions * 0.9 + 0.013);
        let eligible: Vec<usize> = (0..rows).filter(|&row| problem.weights[row] > 0.0).collect();
        for (_, control) in Control::for_each_instruction_set() {
            let queries = Features::new(inputs.view(), predictions.view());
            let found = problem.voters().predict(queries, kernel, Candidate { alpha, beta }, &control).unwrap();
            for query in 0..rows {
                let mixed: Vec<f64> = eligible.iter().map(|&row| {
                    alpha * oracle::distance(problem.distance, inputs.row(query), problem.inputs.row(row))
                        + beta * oracle::distance(problem.distance, predictions.row(query), problem.predictions.row(row))
                }).collect();
                for (found, expected) in found.row(query).iter().zip(oracle::predict(&problem, kernel, &eligible, &mixed)) {
                    prop_assert!((found - expected).abs() <= 1e-9 * (1.0 + expected.abs()), "{found} against {expected}");
                }
            }
        }
    }
}

#[test]
fn the_default_grid_matches_direct_sums_on_many_voters() {
    let grid = linear(0.001, 10.0, 300);
    let decades: Vec<f64> = linear(-3.0, 4.0, 64).iter().map(|power| 10f64.powf(*power)).collect();
    for (shape, rows) in [(Shape::Plain, 3000), (Shape::HeavyTails, 7000), (Shape::Opposed, 21_000)]
    {
        let mut problem = Problem::new(shape, rows, 3);
        problem.folds.folds = vec![Fold { held_out: (0..4).collect(), voters: None }];
        assert_matches_oracle(&problem, Kernel::Radial, Loss::Squared, &grid, &grid);
        assert_matches_oracle(&problem, Kernel::Radial, Loss::Squared, &decades, &decades);
        assert_matches_oracle(&problem.with_classes(3), Kernel::Radial, Loss::Log, &grid, &grid);
    }
}

#[test]
fn a_grid_of_several_parts_matches_direct_sums() {
    for kernel in [Kernel::Radial, Kernel::Biweight] {
        assert_matches_oracle(
            &Problem::new(Shape::Plain, 20, 0),
            kernel,
            Loss::Squared,
            &linear(0.0, 2.0, 600),
            &linear(1.0, 0.0, 1100),
        );
    }
}

/// At alpha = 0, two voters outweigh the one that is nearest at other alphas by over 1e308 times.
#[test]
fn weights_that_overflow_on_part_of_a_tile_match_direct_sums() {
    let problem = Problem {
        inputs: array![[0.0], [0.0], [1.0], [1.0]],
        predictions: array![[0.0], [1.0], [0.1], [0.1001]],
        targets: Targets::Values(vec![0.0, 0.5, 1.0, 2.0]),
        weights: vec![1.0, 1.0, 1e-3, 1e-3],
        folds: Folds { folds: vec![Fold { held_out: vec![0], voters: None }], ..Folds::default() },
        distance: Distance::Euclidean,
    };
    let betas = linear(1e4, 1.2e4, 40);
    for kernel in SMOOTH_KERNELS {
        assert_matches_oracle(&problem, kernel, Loss::Squared, &[0.0, 1e5], &betas);
    }
}

/// Row 0 is so far away in its inputs that its distances in predictions are lost to rounding.
#[test]
fn a_row_far_from_every_voter_gets_a_mean_of_their_targets() {
    let (inputs, predictions) = (array![[1e30], [0.0], [0.0]], array![[0.0], [2.0], [1.0]]);
    let (rows, targets) = (Features::new(inputs.view(), predictions.view()), vec![0.0, 1.0, 2.0]);
    let voters = Voters::new(rows, Targets::Values(targets), None, Distance::Euclidean).unwrap();
    let folds = Folds { folds: vec![Fold { held_out: vec![0], voters: None }], ..Folds::default() };
    let validation = Validation::new(&voters, &folds).unwrap();
    let predicted = validation.predictions(Kernel::Radial, &[1.0], &[1e6], &Control::serial());
    assert!(predicted.unwrap().iter().all(|value| (1.0..=2.0).contains(value)));
}

#[test]
fn groups_listed_voters_and_leave_one_out_match_direct_sums() {
    let (rows, grid) = (60, linear(0.0, 5.0, 40));
    let forward = (1..4).map(|fold| Fold {
        held_out: (15 * fold..15 * fold + 15).collect(),
        voters: Some((0..15 * fold).collect()),
    });
    let grouped = Folds {
        groups: Some((0..rows).map(|row| row / 5).collect()),
        ..Folds::leave_one_out(rows).unwrap()
    };
    let resampled = Fold {
        held_out: (0..15).collect(),
        voters: Some((0..rows).map(|draw| 15 + draw * draw % 45).collect()),
    };
    let listed = |folds| Folds { folds, ..Folds::default() };
    for folds in [listed(forward.collect()), listed(vec![resampled]), grouped] {
        let problem = Problem { folds, ..Problem::new(Shape::Plain, rows, 0) };
        assert_matches_oracle(&problem, Kernel::Radial, Loss::Squared, &grid, &grid);
        assert_matches_oracle(
            &problem.with_classes(3),
            Kernel::Radial,
            Loss::Squared,
            &grid,
            &grid,
        );
    }
}

/// Folds this large have their voters packed, but for the blocks that straddle two of them.
#[test]
fn large_folds_match_direct_sums() {
    let (rows, grid) = (230, [0.1, 0.5, 2.0]);
    let resampled = Fold {
        held_out: (0..70).collect(),
        voters: Some((0..101).map(|draw| 70 + draw * draw % 160).collect()),
    };
    let listed = Folds { folds: vec![resampled], ..Folds::default() };
    for folds in [Folds::k_fold(rows, 3, Some(0), None).unwrap(), listed] {
        for distance in [Distance::Euclidean, Distance::Cosine, Distance::Minkowski { p: 1.5 }] {
            let problem = Problem::new(Shape::Plain, rows, 2);
            let problem = Problem { folds: folds.clone(), distance, ..problem };
            assert_matches_oracle(&problem, Kernel::Radial, Loss::Squared, &grid, &grid);
            let classes = problem.with_weights(0).with_classes(3);
            assert_matches_oracle(&classes, Kernel::Triweight, Loss::Squared, &grid, &grid);
        }
    }
}

#[test]
fn scores_are_bit_identical_for_any_number_of_threads() {
    let (problem, grid) = (Problem::new(Shape::HeavyTails, 600, 0), linear(0.001, 10.0, 200));
    let voters = problem.voters();
    let validation = Validation::new(&voters, &problem.folds).unwrap().part(130..210).unwrap();
    for kernel in [Kernel::Radial, Kernel::Cauchy, Kernel::Triweight] {
        let search = |control: Control| {
            validation.scores(kernel, Loss::Squared, &grid, &grid, &control).unwrap()
        };
        let serial = search(Control::serial());
        for threads in [1, 2, 7] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(pool.install(|| search(Control::new())), serial);
        }
    }
}

#[test]
fn parts_add_up_to_the_whole() {
    let (problem, grid) = (Problem::new(Shape::Plain, 90, 0), linear(0.001, 10.0, 30));
    let voters = problem.voters();
    let whole = Validation::new(&voters, &problem.folds).unwrap();
    let search = |validation: &Validation| {
        validation.scores(Kernel::Radial, Loss::Squared, &grid, &grid, &Control::new()).unwrap()
    };
    let parts = search(&whole.part(0..37).unwrap()) + search(&whole.part(37..90).unwrap());
    assert!(
        parts
            .iter()
            .zip(&search(&whole))
            .all(|(parts, whole)| (parts - whole).abs() < 1e-12 * whole)
    );
}

#[test]
fn a_constant_target_scores_exactly_zero() {
    let (problem, grid) = (Problem::new(Shape::Plain, 200, 0), linear(0.001, 10.0, 50));
    let rows = Features::predictions(problem.predictions.view());
    let voters =
        Voters::new(rows, Targets::Values(vec![0.1; 200]), None, Distance::Euclidean).unwrap();
    let validation = Validation::new(&voters, &problem.folds).unwrap();
    let scores =
        validation.scores(Kernel::Radial, Loss::Squared, &[0.0], &grid, &Control::new()).unwrap();
    assert!(scores.iter().all(|&score| score == 0.0));
}

#[test]
fn predictions_are_bit_identical_for_any_batch() {
    // Some of these queries are so far out that their weights underflow.
    let rows = 700;
    let at = Candidate { alpha: 2.0, beta: 3.0 };
    for count in [0, 3, 20] {
        let problem = Problem::new(Shape::HeavyTails, rows, 1).with_weights(1);
        let problem = if count > 0 { problem.with_classes(count) } else { problem };
        let (voters, inputs) = (problem.voters(), &problem.inputs * 3.0);
        let predict = |rows: std::ops::Range<usize>| {
            let some = s![rows, ..];
            let queries = Features::new(inputs.slice(some), problem.predictions.slice(some));
            voters.predict(queries, Kernel::Radial, at, &Control::new()).unwrap()
        };
        let whole = predict(0..rows);
        for size in [1, 7] {
            for first in (0..rows).step_by(size) {
                assert_eq!(predict(first..first + size), whole.slice(s![first..first + size, ..]));
            }
        }
    }
}
