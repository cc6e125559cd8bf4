use mixcobra::ndarray::s;
use mixcobra::*;

use crate::problems::{Problem, Shape};

fn grid(alphas: Candidates) -> Params {
    VoteParams::default().strategy(Strategy::Grid { alphas, betas: Candidates::Default(12) }).into()
}

fn small_grid() -> Params {
    grid(Candidates::Default(12))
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
        VoteParams::default().strategy(Strategy::Adaptive).into(),
        VoteParams::default().strategy(Strategy::Descent(Descent::default())).into(),
        Params::local_stacking(),
        VoteParams::default()
            .one_parameter(true)
            .kernel(Kernel::Biweight)
            .normalizer(Normalizer::MaxAbs)
            .into(),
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
    for (row, class) in shares.outer_iter().zip(model.predict_class(problem.features()).unwrap()) {
        assert!((row.sum() - 1.0).abs() < 1e-12 && row.iter().all(|&share| share <= row[class]));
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
    // The blend solves (G + r I) w = (50, 25) + r (0.5, 0.5), for G = ((50, 25), (25, 25)) and its
    // ridge r. By Cramer's rule w is proportional to (625 + 50 r + r^2 / 2, 37.5 r + r^2 / 2).
    let ridge = 37.5e-6;
    let [good, poor] = [625.0 + 50.0 * ridge, 37.5 * ridge].map(|w| w + ridge * ridge / 2.0);
    let expected = [good, good, poor, poor].map(|w| 0.25 + 1.5 * w / (good + poor));
    assert!(
        stretches.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-9),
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
    let options = FitOptions::default().control(&control);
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
    assert!(matches!(
        fit(grid(Candidates::Given(vec![1.0, -5.0]))),
        Error::OutOfRange { name: "alphas", value: -5.0, .. }
    ));
    assert!(matches!(fit(grid(Candidates::Default(usize::MAX))), Error::TooLarge { .. }));
    assert!(matches!(
        fit(VoteParams::default().folds(21).into()),
        Error::OutOfRange { value: 21.0, .. }
    ));
    assert!(matches!(
        fit(small_grid().loss(Loss::Log)),
        Error::WrongLoss { classifying: false, .. }
    ));
    assert!(matches!(fit(small_grid().class_weights(vec![1.0])), Error::WrongTask { .. }));
    assert!(matches!(fit(Params::cobra()), Error::WrongMethod { request: "use for inputs", .. }));

    let model = small_grid().fit(problem.features(), problem.targets.clone()).unwrap();
    let mut predictions = problem.predictions.clone();
    assert!(matches!(
        model.predict(Features::predictions(predictions.view())),
        Err(Error::MissingInputs)
    ));
    predictions[[4, 2]] = f64::INFINITY;
    let queries = Features::new(problem.inputs.view(), predictions.view());
    assert!(matches!(model.predict(queries), Err(Error::InfinitePrediction { row: 4, column: 2 })));
    predictions.column_mut(2).fill(f64::NAN);
    let refusal =
        small_grid().fit(Features::predictions(predictions.view()), problem.targets.clone());
    assert!(matches!(refusal, Err(Error::NoPredictions { column: 2 })));
}

#[test]
fn a_regressor_and_a_classifier_each_refuse_the_answers_of_the_other() {
    for classifying in [false, true] {
        let problem = Problem::new(Shape::Plain, 40, 0);
        let problem = if classifying { problem.with_classes(2) } else { problem };
        let (rows, control) = (problem.features(), &Control::serial());
        let model = small_grid().fit(rows, problem.targets.clone()).unwrap();
        let outcomes = [
            (false, model.predict(rows).map(drop)),
            (false, model.predict_interval(rows, 0.8, control).map(drop)),
            (true, model.predict_class(rows).map(drop)),
            (true, model.predict_proba(rows).map(drop)),
            (true, model.predict_set(rows, 0.8, false, control).map(drop)),
        ];
        for (needs_classes, outcome) in outcomes {
            match outcome {
                Err(Error::WrongTask { .. }) => assert_ne!(needs_classes, classifying),
                outcome => assert!(outcome.is_ok() && needs_classes == classifying),
            }
        }
    }
}

#[test]
fn classical_cobra_picks_among_the_candidates_of_its_builder() {
    let problem = Problem::new(Shape::Plain, 100, 0);
    let tuned = |cobra: CobraParams| {
        let rows = Features::predictions(problem.predictions.view());
        Params::from(cobra)
            .fit_with(rows, problem.targets.clone(), FitOptions::default())
            .unwrap()
            .1
    };
    let listed = CobraParams::default().epsilons(Candidates::Given(vec![0.7])).min_agree(vec![2]);
    assert_eq!(tuned(listed.clone()).best, Candidate { alpha: 0.7, beta: 2.0 });
    let adaptive = tuned(listed.adaptive()).best;
    assert!(adaptive.alpha != 0.7 && adaptive.beta == 2.0, "{adaptive:?}");
}
