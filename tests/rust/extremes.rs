//! Whatever a public call is given, it returns an error or finite numbers.

use mixcobra::ndarray::Array2;
use mixcobra::{
    Candidate, Candidates, Control, Distance, Features, FitOptions, Fold, Folds, Kernel, Loss,
    Normalizer, Params, Targets, Validation, Voters,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::problems::{config, kernels};

/// Mostly usable, so that the calls get past their checks.
fn numbers() -> impl Strategy<Value = f64> {
    prop_oneof![
        150 => 0.0..3.0,
        60 => select(vec![0.0, 1.0, 1e-300, 5e-324, 1e-20, 1e12, 1e30]),
        1 => select(vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e300, -f64::MAX, -1.0, 1e100]),
    ]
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

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn fitting_and_predicting(
        [inputs, predictions, queries] in [tables(), tables(), tables()], targets in targets(), weights in prop::option::of(lists(8)),
        (distance, kernel, loss) in components(), constant in numbers(), folds in sizes(3), adaptive in prop::bool::weighted(0.1), one_parameter: bool,
        normalizer in select(vec![Normalizer::Standard, Normalizer::MaxAbs, Normalizer::MinMax, Normalizer::Identity]), alphas in lists(20), points in sizes(20),
    ) {
        let grid = mixcobra::Strategy::Grid { alphas: Candidates::Given(alphas), betas: Candidates::Default(points) };
        let strategy = if adaptive { mixcobra::Strategy::Adaptive } else { grid };
        let params = Params { distance, kernel, loss, normalizer, input_constant: constant, strategy, folds, one_parameter, ..Params::default() };
        let options = FitOptions { weights: weights.as_deref(), ..FitOptions::default() };
        if let Ok((model, tuned)) = params.fit_with(Features::new(inputs.view(), predictions.view()), targets, options) {
            prop_assert!(tuned.history.iter().all(|surface| all_finite(&surface.scores)));
            prop_assert!(model.predict(Features::new(queries.view(), predictions.view())).iter().all(all_finite));
        }
    }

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
        if let Ok(voters) = Voters::new(rows, targets, None, distance) {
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
