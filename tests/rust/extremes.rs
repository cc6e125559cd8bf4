//! Valid tables are fitted however extreme they are, invalid ones are refused, and nothing panics.

use std::cell::Cell;

use mixcobra::ndarray::{Array2, Axis};
use mixcobra::{
    Candidate, Candidates, Control, Distance, Features, FitOptions, Fold, Folds, Kernel, Loss,
    Model, Normalizer, Params, StackParams, Targets, TimeOrder, Validation, VoteParams, Voters,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use crate::problems::{Problem, Random, config, grids, kernels, shapes};

/// Mostly usable, so that the calls get past their checks.
fn numbers() -> impl Strategy<Value = f64> {
    prop_oneof![
        150 => 0.0..3.0,
        60 => select(vec![0.0, 1.0, 1e-300, 5e-324, 1e-20, 1e12, 1e30]),
        1 => select(vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e300, -f64::MAX, -1.0, 1e100]),
    ]
}

fn scales() -> impl Strategy<Value = f64> {
    select(vec![1.0, 1.0, 1.0, 0.0, 1e-320, 1e-200, 1e-20, 1e-6, 1e6, 1e20])
}

fn sizes(usual: usize) -> impl Strategy<Value = usize> {
    prop_oneof![30 => Just(usual), 1 => 0..3usize]
}

fn lists(usual: usize) -> impl Strategy<Value = Vec<f64>> {
    sizes(usual).prop_flat_map(|size| vec(numbers(), size))
}

fn tables() -> impl Strategy<Value = Array2<f64>> {
    (sizes(8), sizes(2)).prop_flat_map(|shape| {
        vec(numbers(), shape.0 * shape.1)
            .prop_map(move |values| Array2::from_shape_vec(shape, values).unwrap())
    })
}

fn targets() -> impl Strategy<Value = Targets> {
    let classes = (vec(0..2usize, 8), select(vec![2, 2, 2, 3, 0, usize::MAX]))
        .prop_map(|(codes, count)| Targets::Classes { codes, count });
    prop_oneof![lists(8).prop_map(Targets::Values), classes]
}

fn components() -> impl Strategy<Value = (Distance, Kernel, Loss)> {
    (numbers(), kernels()).prop_flat_map(|(x, kernel)| {
        let distances = vec![
            Distance::Euclidean,
            Distance::SquaredEuclidean,
            Distance::Cosine,
            Distance::Minkowski { p: x },
            Distance::Agreement { columns: x as usize },
        ];
        let kernels = vec![
            kernel,
            kernel,
            Kernel::Radial,
            Kernel::Exponential { exponent: x },
            Kernel::ReverseCosh { exponent: x },
            Kernel::Window { threshold: x },
        ];
        (
            select(distances),
            select(kernels),
            select(vec![
                Loss::Squared,
                Loss::Squared,
                Loss::Huber { delta: x },
                Loss::Quantile { tau: x },
                Loss::Log,
            ]),
        )
    })
}

fn all_finite<'a>(values: impl IntoIterator<Item = &'a f64>) -> bool {
    values.into_iter().all(|value| value.is_finite())
}

/// Whether predictions are weighted means: within the targets' range, or shares that add up to 1.
fn are_means(predicted: &Array2<f64>, targets: &Targets) -> bool {
    match targets {
        Targets::Values(values) => {
            let low = values.iter().copied().fold(f64::INFINITY, f64::min);
            let high = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let rounding = 1e-9 * high.max(-low) + 1e-290;
            predicted.iter().all(|mean| (low - rounding..=high + rounding).contains(mean))
        }
        Targets::Classes { .. } => predicted.outer_iter().all(|shares| {
            shares.iter().all(|&share| share >= 0.0) && (shares.sum() - 1.0).abs() < 1e-9
        }),
    }
}

/// A table that every method must fit: 24 rows of finite numbers up to 1e90, with gaps in some
/// inputs and predictions, and weights of which two in three are positive.
#[derive(Clone, Debug)]
struct ValidFit {
    params: Params,
    /// Whether it predicts a weighted mean of the targets.
    is_mean: bool,
    inputs: Option<Array2<f64>>,
    predictions: Array2<f64>,
    targets: Targets,
    weights: Vec<f64>,
}

impl ValidFit {
    fn rows(&self) -> Features<'_> {
        let inputs = self.inputs.as_ref().map(|inputs| inputs.view());
        Features { inputs, predictions: self.predictions.view() }
    }

    fn fit(&self) -> mixcobra::Result<Model> {
        let control = Control::serial();
        let options = FitOptions::default().weights(&self.weights).control(&control);
        Ok(self.params.fit_with(self.rows(), self.targets.clone(), options)?.0)
    }
}

/// Noise, a constant, mostly zeros, two values, one huge value, or a large offset, in some unit.
fn columns() -> impl Strategy<Value = Vec<f64>> {
    let units = select(vec![1.0, 1.0, 1.0, 1e-320, 1e-200, 1e-20, 1e20, 1e75]);
    (any::<u64>(), 0..8usize, units).prop_map(|(seed, pattern, unit)| {
        let noise = Random::new(seed).table(24, 1);
        let value = |(row, noise): (usize, f64)| match pattern {
            0 => 1.0,
            1 => noise * f64::from(row % 8 == 1),
            2 => noise.signum(),
            3 if row == 4 => 1e12,
            4 => 1e12 + noise,
            _ => noise,
        };
        noise.into_iter().enumerate().map(|cell| unit * value(cell)).collect()
    })
}

fn valid_fits() -> impl Strategy<Value = ValidFit> {
    let few = Candidates::Default(4);
    let strategy = mixcobra::Strategy::Grid { alphas: few.clone(), betas: few };
    let (vote, stack) = (VoteParams::default().strategy(strategy), Params::local_stacking());
    // The method, whether it is a vote, and whether it gets inputs.
    let methods = vec![
        (vote.clone().into(), true, true),
        (VoteParams::default().strategy(mixcobra::Strategy::Adaptive).into(), true, false),
        (vote.time_order(TimeOrder::auto()).into(), true, true),
        (stack.clone(), false, true),
        (stack.clone(), false, true),
        (stack, false, false),
        (StackParams::default().time_order(TimeOrder::auto()).into(), false, true),
    ];
    let losses = vec![
        Loss::Squared,
        Loss::Squared,
        Loss::Absolute,
        Loss::Huber { delta: 1.0 },
        Loss::Quantile { tau: 0.9 },
        Loss::Log,
        Loss::Log,
    ];
    let weights = select(vec![[1.0; 3], [0.0, 1.0, 3.0], [1e-30, 1.0, 1.0], [1e300, 1e299, 0.0]]);
    let table = std::array::from_fn::<_, 5, _>(|_| columns());
    (select(methods), select(losses), table, weights, any::<bool>()).prop_map(
        |((method, is_vote, has_inputs), loss, [y, first, second, a, b], weights, has_gaps)| {
            let mut inputs = Array2::from_shape_fn((24, 2), |(row, column)| [&a, &b][column][row]);
            let mut predictions = Array2::from_shape_fn((24, 2), |(row, column)| {
                [y[row] + first[row], second[row]][column]
            });
            let mut targets = Targets::Values(y);
            if loss == Loss::Log {
                // One model's probabilities of two classes.
                let codes = (0..24).map(|row| usize::from(row % 5 < 2)).collect();
                targets = Targets::Classes { codes, count: 2 };
                predictions = Array2::from_shape_fn((24, 2), |(row, class)| {
                    (class as f64 - first[row].abs().min(1.0)).abs()
                });
            }
            if has_gaps {
                inputs[[2, 0]] = f64::NAN;
                predictions[[7, 1]] =
                    if loss == Loss::Log { predictions[[7, 1]] } else { f64::NAN };
            }
            ValidFit {
                params: method.loss(loss),
                is_mean: loss == Loss::Log || is_vote && !matches!(loss, Loss::Quantile { .. }),
                inputs: has_inputs.then_some(inputs),
                predictions,
                targets,
                weights: weights.repeat(8),
            }
        },
    )
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn every_valid_table_is_fitted_answered_and_stored(valid in valid_fits()) {
        let (model, control) = (valid.fit().unwrap(), Control::serial());
        let predicted = model.evaluate(valid.rows(), &control).unwrap();
        prop_assert!(all_finite(&predicted));
        if valid.is_mean {
            prop_assert!(are_means(&predicted, &valid.targets));
        }
        if model.classes().is_none() {
            let bounds = model.predict_interval(valid.rows(), 0.5, &control).unwrap();
            prop_assert!(bounds.rows().into_iter().all(|pair| pair[0] <= pair[1]));
        }
        let stored = Model::from_bytes(&model.to_bytes_with(&control).unwrap()).unwrap();
        prop_assert_eq!(stored.evaluate(valid.rows(), &control).unwrap(), predicted);
    }

    #[test]
    fn one_invalid_part_is_refused(mut fit in valid_fits(), fault in 0..8usize, row in 0..24usize) {
        match (fault, &mut fit.inputs, &mut fit.targets) {
            (0, Some(inputs), _) => inputs[[row, 1]] = f64::INFINITY,
            (1, Some(inputs), _) => inputs.remove_index(Axis(0), row),
            (2, _, Targets::Values(values)) => values[row] = f64::NAN,
            (2, _, Targets::Classes { codes, .. }) => codes[row] = 2,
            (3, ..) => fit.weights[row] = -1.0,
            (4, ..) => fit.weights[row] = f64::NAN,
            (5, ..) => fit.weights.fill(0.0),
            (6, ..) => drop(fit.weights.pop()),
            _ => fit.predictions[[row, 0]] = f64::NEG_INFINITY,
        }
        prop_assert!(fit.fit().is_err());
    }
}

#[test]
fn a_fit_is_refused_or_predicts_weighted_means() {
    let normalizers =
        vec![Normalizer::Standard, Normalizer::MaxAbs, Normalizer::MinMax, Normalizer::Identity];
    let data = ([tables(), tables(), tables()], targets(), prop::option::of(lists(8)));
    let settings = (components(), numbers(), sizes(3), select(normalizers), any::<bool>());
    let search = (prop::bool::weighted(0.1), lists(20), sizes(20));
    let (fitted, refused) = (Cell::new(0), Cell::new(0));
    let outcome =
        TestRunner::new(config(2000)).run(&(data, settings, search), |(data, settings, search)| {
            let ([inputs, predictions, queries], targets, weights) = data;
            let ((distance, kernel, loss), input_constant, folds, normalizer, one_parameter) =
                settings;
            let (adaptive, alphas, points) = search;
            let strategy = match adaptive {
                true => mixcobra::Strategy::Adaptive,
                false => mixcobra::Strategy::Grid {
                    alphas: Candidates::Given(alphas),
                    betas: Candidates::Default(points),
                },
            };
            let vote = VoteParams::default()
                .distance(distance)
                .kernel(kernel)
                .normalizer(normalizer)
                .input_constant(input_constant)
                .strategy(strategy)
                .folds(folds)
                .one_parameter(one_parameter);
            let (params, options) = (Params::from(vote).loss(loss), FitOptions::default());
            let options = weights.as_ref().map_or(options, |weights| options.weights(weights));
            let rows = Features::new(inputs.view(), predictions.view());
            let Ok((model, tuned)) = params.fit_with(rows, targets.clone(), options) else {
                refused.set(refused.get() + 1);
                return Ok(());
            };
            fitted.set(fitted.get() + 1);
            prop_assert!(tuned.history.iter().all(|surface| all_finite(&surface.scores)));
            // The rows that it was fitted on must get an answer; others may be refused.
            let control = Control::serial();
            // A quantile is a mean plus a residual.
            let are_means = |predicted: &Array2<f64>, targets| match loss {
                Loss::Quantile { .. } => all_finite(predicted),
                _ => are_means(predicted, targets),
            };
            prop_assert!(are_means(&model.evaluate(rows, &control).unwrap(), &targets));
            match model.evaluate(Features::new(queries.view(), predictions.view()), &control) {
                Ok(predicted) => prop_assert!(are_means(&predicted, &targets)),
                Err(_) => prop_assert!(queries.dim() != inputs.dim() || !all_finite(&queries)),
            }
            Ok(())
        });
    outcome.unwrap();
    // Refusing everything, or nothing, would pass all of the above.
    let (fitted, refused) = (fitted.get(), refused.get());
    assert!(fitted > refused / 4 && refused > fitted / 10, "{fitted} fitted and {refused} refused");
}

proptest! {
    #![proptest_config(config(300))]

    /// Enough voters for the moments and the mixtures, at sizes that strain their cells.
    #[test]
    fn extreme_but_valid_searches_succeed(
        seed: u64, shape in shapes(), kernel in kernels(), [input_scale, prediction_scale, alpha_scale, beta_scale] in [scales(), scales(), scales(), scales()], alphas in grids(), betas in grids(),
    ) {
        let mut problem = Problem::new(shape, 300, seed).with_weights(seed);
        problem.inputs *= input_scale;
        problem.predictions *= prediction_scale;
        problem.folds.folds = vec![Fold { held_out: vec![0], voters: None }];
        let [alphas, betas] = [(alphas, alpha_scale), (betas, beta_scale)].map(|(grid, scale)| grid.iter().map(|value| value * scale).collect::<Vec<_>>());
        let (voters, control) = (problem.voters(), Control::serial());
        let validation = Validation::new(&voters, &problem.folds).unwrap();
        let predicted = validation.predictions(kernel, &alphas, &betas, &control).unwrap();
        prop_assert!(are_means(&predicted.index_axis(Axis(0), 0).to_owned(), &problem.targets));
        prop_assert!(all_finite(&validation.scores(kernel, Loss::Squared, &alphas, &betas, &control).unwrap()));
    }
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn the_parts_alone(
        [inputs, predictions] in [tables(), tables()], targets in targets(), (distance, kernel, loss) in components(), [alphas, mut betas] in [lists(20), lists(20)],
        held_out in vec(prop_oneof![30 => 0..8usize, 1 => Just(usize::MAX)], 0..4), listed in prop::option::of(vec(0..8usize, 0..9)), sample in 0..5usize,
    ) {
        let (control, rows) = (Control::serial(), Features::new(inputs.view(), predictions.view()));
        let folds = Folds { folds: vec![Fold { held_out, voters: listed }], ..Folds::default() };
        let at = Candidate { alpha: alphas.first().copied().unwrap_or(0.0), beta: betas.first().copied().unwrap_or(0.0) };
        prop_assert!(distance.matrix(inputs.view(), predictions.view(), &control).iter().flatten().all(|value| *value >= 0.0));
        prop_assert!(targets.aggregate(inputs.t()).iter().all(|result| result.nrows() == inputs.ncols()));
        prop_assert!(loss.of_rows(&targets, inputs.view()).iter().all(|losses| losses.len() == inputs.nrows()));
        let usual = |table: &Array2<f64>| table.dim() == (8, 2) && table.iter().all(|x| x.abs() <= 1e30);
        let valid = usual(&inputs) && usual(&predictions) && distance == Distance::Euclidean
            && matches!(&targets, Targets::Classes { count: 2 | 3, .. });
        let voters = Voters::new(rows, targets, None, distance);
        prop_assert!(voters.is_ok() || !valid);
        if let Ok(voters) = voters {
            prop_assert!(voters.shares(rows, kernel, at, &control).iter().all(all_finite));
            if let Ok(validation) = Validation::new(&voters, &folds).and_then(|validation| validation.sample(sample)) {
                prop_assert!(validation.scores(kernel, loss, &alphas, &betas, &control).iter().all(all_finite));
                prop_assert!(validation.predictions(kernel, &alphas, &betas, &control).iter().all(all_finite));
                prop_assert!(validation.gradient(kernel, loss, at, &control).iter().all(|(score, _)| score.is_finite()));
            }
        }
        prop_assert!(kernel.apply(&mut betas).is_err() || all_finite(&betas));
    }
}
