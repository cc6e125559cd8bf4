//! The whole stack against its promises, and the parts that can be reached from here against
//! naive sums.

use ndarray::{Array2, Axis};
use proptest::prelude::*;
use rand_mt::Mt;

use super::global::{Global, surrogate};
use super::link::Link;
use super::metric::Metric;
use super::numbers::row_of;
use super::out_of_fold::OutOfFold;
use super::splits::Plan;
use super::v1::V1;
use super::validation::CrossValidation;
use super::{Stack, Tuning};
use crate::data::features::Table;
use crate::data::sample::Sample;
use crate::formula::criterion::Criterion;
use crate::{Control, Features, Fold, Folds, Loss, Scaling, Targets};

pub(super) fn uniform(rows: usize, columns: usize, seed: u32) -> Array2<f64> {
    let mut random = Mt::new(seed);
    Array2::from_shape_simple_fn((rows, columns), || {
        f64::from(random.next_u32()) / 2f64.powi(31) - 1.0
    })
}

/// The solution of a positive definite system, and the logarithm of its determinant.
pub(super) fn eliminate(mut matrix: Array2<f64>, mut side: Vec<f64>) -> (Vec<f64>, f64) {
    for pivot in 0..side.len() {
        let line = matrix.row(pivot).to_owned();
        for row in (0..side.len()).filter(|&row| row != pivot) {
            let multiple = matrix[[row, pivot]] / line[pivot];
            matrix.row_mut(row).scaled_add(-multiple, &line);
            side[row] -= multiple * side[pivot];
        }
    }
    let solution = side.iter().zip(matrix.diag()).map(|(side, pivot)| side / pivot).collect();
    (solution, matrix.diag().iter().map(|pivot| pivot.ln()).sum())
}

pub(super) struct Problem {
    pub(super) inputs: Array2<f64>,
    pub(super) predictions: Array2<f64>,
    pub(super) targets: Targets,
    pub(super) weights: Vec<f64>,
}

impl Problem {
    /// A regression if `classes` is 0.
    pub(super) fn new(rows: usize, width: usize, models: usize, classes: usize, seed: u32) -> Self {
        let (inputs, noise) = (uniform(rows, width, seed), uniform(rows, 2, seed + 1));
        let values = inputs.column(0).mapv(|x| (3.0 * x).sin()) + 0.2 * &noise.column(0);
        let mut predictions = uniform(rows, models * classes.max(1), seed + 2);
        let targets = if classes == 0 {
            predictions += &values.view().insert_axis(Axis(1));
            Targets::Values(values.to_vec())
        } else {
            predictions.mapv_inplace(|value| (value + 1.0) / classes as f64);
            let codes = values.iter().map(|value| ((value + 1.2) / 2.41 * classes as f64) as usize);
            Targets::Classes { codes: codes.collect(), count: classes }
        };
        Self { inputs, predictions, targets, weights: noise.column(1).mapv(|x| x + 1.5).to_vec() }
    }

    pub(super) fn rows(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.predictions.view())
    }

    pub(super) fn sample(&self) -> Sample<'_> {
        let (targets, weights) = (&self.targets, &self.weights);
        Sample { rows: self.rows(), sources: &[], targets, weights, groups: None, seed: 0 }
    }

    pub(super) fn fit(&self, loss: Loss, control: &Control) -> (Stack, Tuning) {
        let folds = Folds::leave_one_out(self.weights.len()).unwrap();
        Stack::fit(self.sample(), &folds, Criterion::BuiltIn(loss), usize::MAX, control).unwrap()
    }

    /// Checks the stack as a file would be, and its explanation. In regression no term is computed
    /// from the prediction, so they add up only if each is right. Among classes the weights are shares.
    pub(super) fn assert_explained(&self, stack: &Stack) {
        let control = Control::serial();
        stack.check(self.inputs.ncols(), self.predictions.ncols(), self.targets.classes()).unwrap();
        let terms = stack.explain(self.rows(), &control).unwrap();
        let predicted = stack.predict(self.rows(), &control).unwrap();
        assert!(predicted.iter().all(|value| value.is_finite()));
        for (row, weights) in terms.model_weights.outer_iter().enumerate() {
            if self.targets.are_classes() {
                assert!(weights.iter().all(|&weight| weight >= 0.0) && weights.sum() < 1.0 + 1e-9);
            } else {
                let others: f64 = terms.others.iter().map(|(_, term)| term[[row, 0]]).sum();
                let sum = self.predictions.row(row).dot(&weights) + others;
                assert!((sum - predicted[[row, 0]]).abs() < 1e-9);
            }
        }
    }
}

const LOSSES: [(Loss, usize); 8] = [
    (Loss::Squared, 0),
    (Loss::Absolute, 0),
    (Loss::Huber { delta: 0.1 }, 0),
    (Loss::Quantile { tau: 0.9 }, 0),
    (Loss::Log, 1),
    (Loss::Log, 2),
    (Loss::Squared, 3),
    (Loss::ZeroOne, 30),
];

#[test]
fn tiny_and_degenerate_tables_fit() {
    for (loss, classes) in LOSSES {
        for (rows, flaw) in
            [2, 3, 11].into_iter().flat_map(|rows| (0..6).map(move |flaw| (rows, flaw)))
        {
            let mut problem = Problem::new(rows, 2, 2, classes, flaw);
            match flaw {
                1 => problem.inputs.fill(3.0),
                2 => problem.predictions.fill(0.0),
                3 => problem.targets = problem.targets.select(&vec![0; rows]).unwrap(),
                4 => problem.weights[0] = 1e-90,
                5 => problem.inputs.mapv_inplace(f64::signum),
                _ => {}
            }
            let (stack, tuning) = problem.fit(loss, &Control::serial());
            assert!(tuning.score.is_finite());
            problem.assert_explained(&stack);
        }
    }
}

#[test]
fn the_terms_add_up_in_other_units_far_from_the_data_and_beside_an_absurd_model() {
    let rescale = |problem: &mut Problem| {
        problem.predictions.column_mut(1).mapv_inplace(|value| 50.0 + 1000.0 * value)
    };
    let (mut problem, mut queries) = (Problem::new(150, 3, 3, 0, 0), Problem::new(40, 3, 3, 0, 5));
    rescale(&mut problem);
    rescale(&mut queries);
    for row in 0..20 {
        queries.inputs[[row, row % 3]] *= 1.0 + row as f64;
        queries.predictions[[row + 10, 2]] += 1.5f64.powi(row as i32);
    }
    for (loss, _) in &LOSSES[..4] {
        queries.assert_explained(&problem.fit(*loss, &Control::serial()).0);
    }
}

#[test]
fn no_target_reaches_the_local_corrections_of_its_own_split() {
    let (problem, control) = (Problem::new(100, 2, 3, 0, 0), Control::serial());
    let plan = Plan::new(&problem.sample(), &Folds::leave_one_out(100).unwrap()).unwrap();
    let corrections = |shift: f64| {
        let mut values = problem.targets.values().unwrap().to_vec();
        plan.scored[0].validation.iter().for_each(|&row| values[row] += shift);
        let (link, targets) =
            (Link::Values { center: 0.0, spread: 1.0, floor: None }, Targets::Values(values));
        let (rows, predictions) = (plan.rows.clone(), problem.predictions.clone());
        let table = OutOfFold::new(link, 3, rows, predictions, targets, vec![1.0; 100]);
        let criterion = Criterion::BuiltIn(Loss::Squared);
        let validation = CrossValidation::new(&table, &plan.scored, criterion, &control);
        let by_split = validation.global_stacks(&[0, 1, 2], Loss::Squared, usize::MAX).unwrap();
        let metrics = [Metric::standard(vec![0, 1], vec![0.0; 2], vec![1.0; 2])];
        validation.local_corrections(&problem.sample(), &metrics, &by_split, Loss::Squared).unwrap()
    };
    let (plain, shifted) = (corrections(0.0), corrections(3.0));
    assert!(plan.scored[0].validation.iter().all(|&row| plain[row] == shifted[row]));
    assert!(plan.scored[1].validation.iter().all(|&row| plain[row] != shifted[row]));
}

#[test]
fn threads_and_batches_change_no_bit() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for (rows, loss, classes) in [(300, Loss::Squared, 0), (90, Loss::Log, 3)] {
        let (problem, serial) = (Problem::new(rows, 3, 2, classes, 0), Control::serial());
        let (alone, together) =
            (problem.fit(loss, &serial), pool.install(|| problem.fit(loss, &Control::new())));
        assert_eq!(alone.1.held_out.predicted, together.1.held_out.predicted);
        let all = pool.install(|| together.0.predict(problem.rows(), &Control::new())).unwrap();
        for row in 0..rows {
            let one = alone.0.predict(problem.rows().slice(row..row + 1), &serial).unwrap();
            assert_eq!(one.row(0), all.row(row));
        }
    }
}

#[test]
fn a_deviance_gives_positive_means_that_its_terms_add_up_to() {
    for (power, rows) in [(1.0, 3), (1.0, 120), (1.5, 120), (2.0, 120), (3.0, 120)] {
        let (mut problem, mut queries) =
            (Problem::new(rows, 2, 3, 0, 0), Problem::new(40, 2, 3, 0, 5));
        let least = if power < 2.0 { 0.0 } else { 0.05 };
        let values = problem.targets.values().unwrap().iter().map(|y| (y + 0.5).max(least));
        problem.targets = Targets::Values(values.collect());
        queries.predictions.row_mut(0).fill(-1e6);
        queries.inputs.row_mut(1).fill(50.0);
        let (stack, tuning) = problem.fit(Loss::Tweedie { power }, &Control::serial());
        assert!(tuning.score.is_finite());
        queries.assert_explained(&stack);
        assert!(
            stack.predict(queries.rows(), &Control::serial()).unwrap().iter().all(|&x| x > 0.0)
        );
    }
}

#[test]
fn the_spacing_is_that_of_a_full_sort() {
    let (problem, control) = (Problem::new(60, 3, 2, 0, 0), Control::serial());
    let stack = problem.fit(Loss::Squared, &control).0;
    let mut points = Array2::zeros((60, 3));
    for (row, point) in problem.inputs.outer_iter().zip(points.outer_iter_mut()) {
        stack.learners.metric.embed(row, point.into_slice().unwrap());
    }
    for skipped in [0, 1] {
        let found = stack.spacing(problem.rows(), skipped == 1, &control).unwrap().unwrap();
        for (point, found) in points.outer_iter().zip(found.outer_iter()) {
            let mut all = (&points - &point).pow2().sum_axis(Axis(1)).sqrt().to_vec();
            all.sort_by(f64::total_cmp);
            let mean = all[skipped..skipped + 5].iter().sum::<f64>() / 5.0;
            assert!((found[0] - all[skipped]).abs() + (found[1] - mean).abs() < 1e-12);
        }
    }
}

#[test]
fn the_global_weights_are_where_their_loss_is_least() {
    let (rows, noise) = (20_000, uniform(20_000, 1, 9));
    let predictions = uniform(rows, 3, 1);
    let values =
        predictions.dot(&ndarray::aview1(&[0.7, 0.5, -0.3])) + 0.1 * &noise.column(0) + 2.0;
    let (link, targets) =
        (Link::Values { center: 0.0, spread: 1.0, floor: None }, Targets::Values(values.to_vec()));
    let table = OutOfFold::new(link, 3, (0..rows).collect(), predictions, targets, vec![1.0; rows]);
    for (loss, _) in &LOSSES[..4] {
        let global = Global::fit(&table, &[0, 1, 2], surrogate(*loss, link), usize::MAX).unwrap();
        assert_eq!(global.learner_weights(&global.weights, 3)[2], 0.0, "no weight is negative");
        let mut trials = vec![global; 7];
        for (trial, nudge) in trials[1..].chunks_mut(3).zip([0.03, -0.03]) {
            trial[0].weights[0] += nudge;
            trial[1].weights[1] += nudge;
            trial[2].offsets[0] += nudge;
        }
        let terms = trials[0].all_terms(&table).unwrap();
        let scores = |index: usize, trial: usize, out: &mut [f64]| {
            trials[trial].scores(row_of(&terms, index), out)
        };
        let losses = table
            .losses(Criterion::BuiltIn(*loss), (&table.rows, &table.weights), 7, scores)
            .unwrap();
        assert!(losses[1..].iter().all(|&other| other > losses[0]), "{loss:?}: {losses:?}");
    }
}

#[test]
fn a_stack_of_format_1_is_a_ridge_around_the_query() {
    let (voters, queries) = (Problem::new(40, 2, 2, 0, 0), Problem::new(5, 2, 2, 0, 7));
    let (targets, design) = (voters.targets.values().unwrap(), uniform(2, 3, 3));
    let identity = Scaling { center: vec![0.0; 2], spread: vec![1.0; 2], factor: 1.0 };
    let stack = Stack::from_v1(V1 {
        input_scaling: identity.clone(),
        prediction_scaling: identity,
        voters: Table {
            inputs: Some(voters.inputs.clone()),
            predictions: voters.predictions.clone(),
        },
        targets: targets.to_vec(),
        weights: None,
        prediction_design: design.clone(),
        local_columns: vec![1],
        input_scale: 4.0,
        stack_offset: 0.2,
        candidates: ndarray::array![[2.0, 3.0, 0.25, 0.5], [2.0, 3.0, 10.0, 0.3]],
        column_weights: vec![0.6, 0.8],
    });
    let stack = stack.unwrap();
    queries.assert_explained(&stack);
    let terms = |of: &Problem, row: usize| {
        let line = of.predictions.row(row).dot(&design);
        ndarray::array![line[0], line[1], line[2], 4.0 * of.inputs[[row, 1]], 0.0]
    };
    for (query, predicted) in
        stack.predict(queries.rows(), &Control::serial()).unwrap().iter().enumerate()
    {
        let gap = |all: &Array2<f64>, queried: &Array2<f64>, row| {
            (&all.row(row) - &queried.row(query)).pow2().sum().sqrt()
        };
        let mixed = |row| {
            2.0 * gap(&voters.inputs, &queries.inputs, row)
                + 3.0 * gap(&voters.predictions, &queries.predictions, row)
        };
        let nearest = (0..40).map(mixed).fold(f64::MAX, f64::min);
        let mut expected = terms(&queries, query)[2] + 0.2;
        for (penalty, share) in [(0.25, 0.5), (10.0, 0.3)] {
            let (mut gram, mut side) = (Array2::eye(5) * penalty, ndarray::Array1::zeros(5));
            for (row, target) in targets.iter().enumerate() {
                let (weight, mut line) =
                    ((nearest - mixed(row)).exp(), terms(&voters, row) - terms(&queries, query));
                line[4] = 1.0;
                gram.indexed_iter_mut()
                    .for_each(|((a, b), entry)| *entry += weight * line[a] * line[b]);
                side.scaled_add(weight * (target - terms(&voters, row)[2] - 0.2), &line);
            }
            expected += share * eliminate(gram, side.to_vec()).0[4];
        }
        assert!((predicted - expected).abs() < 1e-10);
    }
}

#[test]
fn a_large_table_needs_one_split_unless_its_groups_are_large() {
    let (problem, folds) =
        (Problem::new(50_000, 1, 1, 0, 0), Folds::leave_one_out(50_000).unwrap());
    let groups: Vec<usize> = (0..50_000).map(|row| row % 20).collect();
    for (groups, cross_fitted) in [(None, 1), (Some(groups.as_slice()), 5)] {
        let plan = Plan::new(&Sample { groups, ..problem.sample() }, &folds).unwrap();
        assert_eq!((plan.cross_fitted.len(), plan.scored.len()), (cross_fitted, 5));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: prop::test_runner::RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_split_has_a_training_row_that_the_folds_forbid(count in 2..40usize, window in prop::option::of(5..90usize), grouped: bool, seed in 0..99u32) {
        let mut problem = Problem::new(90, 1, 1, 0, seed);
        problem.weights.iter_mut().step_by(7).for_each(|weight| *weight = 0.0);
        let mut folds = Folds::k_fold(90, count, Some(seed), None).unwrap();
        if let Some(window) = window {
            let fold = |first: usize| Fold { held_out: vec![first, first + 1], voters: Some((first.saturating_sub(window)..first).collect()) };
            folds.folds = (90 - 2 * count..90).step_by(2).map(fold).collect();
        }
        folds.scored = Some((0..90).map(|row| row % 5 > 0).collect());
        let groups: Vec<usize> = (0..90).map(|row| if grouped { row % 9 } else { row }).collect();
        let sample = Sample { groups: grouped.then_some(&groups), ..problem.sample() };
        for split in Plan::new(&sample, &folds).unwrap().scored {
            for &held in &split.validation {
                prop_assert!(held % 5 > 0 && held % 7 > 0);
                let fold = folds.folds.iter().find(|fold| fold.held_out.contains(&held)).unwrap();
                for trained in &split.train {
                    prop_assert!(trained % 7 > 0 && groups[*trained] != groups[held] && !fold.held_out.contains(trained));
                    prop_assert!(fold.voters.as_ref().is_none_or(|voters| voters.contains(trained)));
                }
            }
        }
    }
}
