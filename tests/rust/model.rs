use mixcobra::ndarray::s;
use mixcobra::*;

use crate::problems::{Problem, Shape};

fn small_grid() -> Params {
    Params {
        strategy: Strategy::Grid {
            alphas: Candidates::Default(12),
            betas: Candidates::Default(12),
        },
        ..Params::default()
    }
}

#[test]
fn every_way_of_fitting_predicts_new_rows() {
    let problem = Problem::new(Shape::Plain, 400, 0);
    let Targets::Values(values) = &problem.targets else { unreachable!() };
    let rows = |range: std::ops::Range<usize>| {
        Features::new(
            problem.inputs.slice(s![range.clone(), ..]),
            problem.predictions.slice(s![range, ..]),
        )
    };
    let variants = [
        Params::default(),
        Params { strategy: Strategy::Adaptive, ..Params::default() },
        Params { strategy: Strategy::Descent(Descent::default()), ..Params::default() },
        Params::local_stacking(),
        Params {
            one_parameter: true,
            kernel: Kernel::Biweight,
            normalizer: Normalizer::MaxAbs,
            ..Params::default()
        },
    ];
    for params in variants {
        for keep_inputs in [true, false] {
            let train =
                Features { inputs: rows(0..300).inputs.filter(|_| keep_inputs), ..rows(0..300) };
            let predicted = params
                .fit(train, Targets::Values(values[..300].to_vec()))
                .unwrap()
                .predict(rows(300..400))
                .unwrap();
            let error =
                predicted.iter().zip(&values[300..]).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
                    / 100.0;
            assert!(error < 0.2, "{params:?}: {error}");
        }
    }
}

#[test]
fn a_classifier_predicts_its_most_probable_class() {
    let problem = Problem::new(Shape::Plain, 200, 0).with_classes(3);
    let model = small_grid().fit(problem.features(), problem.targets.clone()).unwrap();
    let shares = model.predict_proba(problem.features()).unwrap();
    for (row, class) in shares.outer_iter().zip(model.predict(problem.features()).unwrap()) {
        assert!(
            (row.sum() - 1.0).abs() < 1e-12
                && row.iter().all(|&share| share <= row[class as usize])
        );
    }
}

#[test]
fn a_better_classifier_is_stretched_more() {
    let codes: Vec<usize> = (0..50).map(|row| row % 2).collect();
    let shares = ndarray::Array2::from_shape_fn((50, 4), |(row, column)| {
        if column < 2 { f64::from(column == codes[row]) } else { 0.5 }
    });
    let scaling = Normalizer::Standard
        .for_predictions(shares.view(), &Targets::Classes { codes, count: 2 }, None, 50.0, 2)
        .unwrap();
    let stretches: Vec<f64> = scaling.spread.iter().map(|spread| 1.0 / spread).collect();
    assert!(
        stretches
            .iter()
            .zip([1.75, 1.75, 0.25, 0.25])
            .all(|(found, expected)| (found - expected).abs() < 1e-9),
        "{stretches:?}"
    );
}

#[test]
fn a_model_is_shared_between_threads() {
    let problem = Problem::new(Shape::Plain, 100, 0);
    let model =
        std::sync::Arc::new(small_grid().fit(problem.features(), problem.targets.clone()).unwrap());
    let (shared, expected) = (model.clone(), model.predict(problem.features()).unwrap());
    assert_eq!(
        std::thread::spawn(move || shared.predict(problem.features()).unwrap()).join().unwrap(),
        expected
    );
}

#[test]
fn another_thread_sees_progress_and_cancels() {
    let (problem, control) = (Problem::new(Shape::Plain, 30_000, 0), Control::new());
    let options = FitOptions { control: Some(&control), ..FitOptions::default() };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    std::thread::scope(|scope| {
        let fit = scope.spawn(|| {
            pool.install(|| {
                Params::default().fit_with(problem.features(), problem.targets.clone(), options)
            })
        });
        while control.progress() == 0.0 && !fit.is_finished() {
            std::thread::yield_now();
        }
        control.cancel();
        assert!(matches!(fit.join().unwrap(), Err(Error::Cancelled)));
        assert!(control.progress() > 0.0 && control.progress() < 1.0);
    });
}

#[test]
fn errors_carry_the_bad_value() {
    let problem = Problem::new(Shape::Plain, 20, 0);
    let fit = |params: Params| params.fit(problem.features(), problem.targets.clone()).unwrap_err();
    let grid = |alphas| Params {
        strategy: Strategy::Grid { alphas, betas: Candidates::Default(300) },
        ..Params::default()
    };
    assert!(matches!(
        fit(grid(Candidates::Given(vec![1.0, -5.0]))),
        Error::OutOfRange { name: "alphas", value: -5.0, .. }
    ));
    assert!(matches!(fit(grid(Candidates::Default(usize::MAX))), Error::TooLarge { .. }));
    assert!(matches!(
        fit(Params { folds: 21, ..Params::default() }),
        Error::OutOfRange { value: 21.0, .. }
    ));
    assert!(matches!(fit(Params { loss: Loss::Log, ..Params::default() }), Error::Unsupported(_)));
    let idle = fit(Params { kernel: Kernel::Cauchy, ..Params::local_stacking() });
    assert!(idle.to_string().contains("no use for distance or kernel"), "{idle}");
}
