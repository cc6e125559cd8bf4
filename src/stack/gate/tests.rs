//! The gate's gradient against finite differences, and the gate within a stack.

use ndarray::Array2;

use super::Network;
use super::features::GateFeatures;
use super::fit::Objective;
use crate::stack::link::Link;
use crate::stack::out_of_fold::OutOfFold;
use crate::stack::tests::{Problem, uniform};
use crate::{Control, Loss, Targets};

fn weights_of(network: &mut Network, part: usize) -> &mut Array2<f64> {
    [&mut network.first, &mut network.outputs, &mut network.effects].into_iter().nth(part).unwrap()
}

#[test]
fn the_gradient_is_that_of_the_objective() {
    let losses = [Loss::Squared, Loss::Quantile { tau: 0.5 }, Loss::Huber { delta: 0.3 }];
    let others = [(Loss::Tweedie { power: 1.5 }, 0), (Loss::Log, 3)];
    for (loss, classes) in losses.map(|loss| (loss, 0)).into_iter().chain(others) {
        let (mut problem, control) = (Problem::new(70, 2, 3, classes, 0), Control::serial());
        problem.inputs.column_mut(1).mapv_inplace(f64::round);
        let mut link = Link::Classes(classes);
        if let Targets::Values(values) = &mut problem.targets {
            values.iter_mut().chain(&mut problem.predictions).for_each(|value| *value += 3.0);
            link = Link::Values { center: 0.0, spread: 1.0, floor: None };
        }
        let (predictions, targets) = (problem.predictions.clone(), problem.targets.clone());
        let table = OutOfFold::new(
            link,
            3,
            (0..70).collect(),
            predictions,
            targets,
            problem.weights.clone(),
        );
        let (features, rows) =
            GateFeatures::fit(&problem.sample(), &table, vec![0, 1, 2], &[0, 1]).unwrap();
        assert_eq!(features.levels(), 3);
        let objective = Objective::new((&table, loss), &[0, 1, 2], (&rows, 3)).unwrap();
        let mut network = objective.start(&[0.2, 0.3, 0.5], 0).unwrap();
        for part in 0..3 {
            let weights = weights_of(&mut network, part);
            let noise = uniform(weights.nrows(), weights.ncols(), part as u32);
            weights.scaled_add(0.3, &noise);
        }
        let at = |network: &Network| objective.gradient(network, &table.rows, &control).unwrap();
        let mut slopes = at(&network).1;
        for part in 0..3 {
            for (place, slope) in weights_of(&mut slopes, part).indexed_iter() {
                let [up, down] = [1e-5, -1e-5].map(|step| {
                    let mut moved = network.clone();
                    weights_of(&mut moved, part)[place] += step;
                    at(&moved).0
                });
                assert!(((up - down) / 2e-5 - slope).abs() < 1e-5, "{loss:?}, {part}, {place:?}");
            }
        }
    }
}

/// Model 0 is useless. Model 1 is nearly exact where the first input is negative, and 2 elsewhere.
fn specialists(rows: usize, seed: u32) -> Problem {
    let (mut problem, values) = (Problem::new(rows, 2, 3, 0, seed), uniform(rows, 1, seed + 9));
    problem.predictions = uniform(rows, 3, seed + 5) * 2.0;
    for (row, mut predictions) in problem.predictions.outer_iter_mut().enumerate() {
        let right = 1 + usize::from(problem.inputs[[row, 0]] > 0.0);
        predictions[right] = 0.02 * predictions[right] + values[[row, 0]];
    }
    problem.targets = Targets::Values(values.into_iter().collect());
    problem
}

#[test]
fn a_gated_stack_explains_itself_on_any_threads_and_without_its_unused_model() {
    let (problem, mut queries, serial) =
        (specialists(200, 0), specialists(50, 20), Control::serial());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for loss in [Loss::Squared, Loss::Absolute] {
        let mut stack = problem.fit(loss, &serial).0;
        assert!(stack.gate.is_some());
        queries.assert_explained(&stack);
        let predicted = stack.predict(queries.rows(), &serial).unwrap();
        let threaded = pool.install(|| problem.fit(loss, &Control::new())).0;
        assert_eq!(threaded.predict(queries.rows(), &serial).unwrap(), predicted);

        assert_eq!(stack.weighted_models(), [1, 2]);
        stack.keep_models(&[1, 2]);
        let all = queries.predictions.clone();
        queries.predictions.remove_index(ndarray::Axis(1), 0);
        let narrow = stack.predict(queries.rows(), &serial).unwrap();
        assert!((narrow - predicted).iter().all(|gap| gap.abs() < 1e-12));
        queries.predictions = all;
    }
}

#[test]
fn a_gate_of_the_wrong_shape_is_refused() {
    let gate = specialists(200, 0).fit(Loss::Squared, &Control::serial()).0.gate.unwrap();
    gate.check(2, 3).unwrap();
    assert!(gate.check(1, 3).is_err() && gate.check(2, 2).is_err());
    for part in 0..3 {
        let mut crafted = gate.clone();
        let weights = weights_of(&mut crafted.network, part);
        *weights = Array2::zeros((weights.nrows() + 1, weights.ncols()));
        assert!(crafted.check(2, 3).is_err());
    }
}
