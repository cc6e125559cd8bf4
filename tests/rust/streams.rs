//! Learning after the fit.

use std::sync::{Arc, OnceLock};

use mixcobra::ndarray::{Array2, ArrayView3, Axis, s};
use mixcobra::*;

use crate::combiners::MODELS;
use crate::problems::Random;

#[test]
fn voters_that_were_added_in_place_vote_as_those_packed_at_once() {
    let mut random = Random::new(3);
    let (inputs, predictions) = (random.table(400, 3), random.table(400, 3).mapv(f64::abs));
    let rows = |from: usize, to: usize| {
        Features::new(inputs.slice(s![from..to, ..]), predictions.slice(s![from..to, ..]))
    };
    let weights: Vec<f64> = (0..400).map(|row| (row % 4 * row) as f64).collect();
    let classes = |from: usize, to: usize| Targets::Classes {
        codes: (from..to).map(|row| row % 3).collect(),
        count: 3,
    };
    let few = Candidates::Default(3);
    for distance in [Distance::Euclidean, Distance::Cosine, Distance::Minkowski { p: 3.0 }] {
        let strategy = Strategy::Grid { alphas: few.clone(), betas: few.clone() };
        let params = Params::from(VoteParams::default().distance(distance).strategy(strategy));
        let mut model = params.fit(rows(0, 100), classes(0, 100)).unwrap();
        for ends in [100, 101, 104, 113, 129, 300, 301].windows(2) {
            let options = LearnOptions::default().weights(&weights[ends[0]..ends[1]]);
            model
                .partial_fit_with(rows(ends[0], ends[1]), &[classes(ends[0], ends[1])], options)
                .unwrap();
            // Reading a file packs the voters again.
            let packed = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
            assert_eq!(
                model.predict_proba(rows(350, 400)).unwrap(),
                packed.predict_proba(rows(350, 400)).unwrap()
            );
        }
        assert_eq!(model.rows_seen(), 301);
    }
}

/// `count` rows of zeros for the model, with their targets.
fn zeros(model: &Model, count: usize) -> ([Array2<f64>; 2], Vec<Targets>) {
    let targets = match model.classes() {
        None => Targets::Values(vec![0.0; count]),
        Some(classes) => Targets::Classes { codes: vec![0; count], count: classes },
    };
    let tables = <[_; 2]>::from(model.widths()).map(|width| Array2::zeros((count, width)));
    (tables, vec![targets; model.outputs()])
}

#[test]
fn learning_changes_the_model_and_none_of_its_clones() {
    for (original, count) in MODELS.iter().flat_map(|model| [(model, 1), (model, 200)]) {
        let (before, mut model) = (original.to_bytes().unwrap(), original.clone());
        let ([inputs, predictions], targets) = zeros(&model, count);
        let rows = Features::new(inputs.view(), predictions.view());
        model.partial_fit_with(rows, &targets, LearnOptions::default()).unwrap();
        assert_eq!(model.rows_seen(), original.rows_seen() + count);
        assert!(original.to_bytes().unwrap() == before);
    }
}

/// By the last row, every model has learned 29 others, and most have been renewed.
#[test]
fn a_replay_that_fails_on_its_last_row_leaves_the_model_as_it_was() {
    for original in MODELS.iter() {
        let (before, mut model) = (original.to_bytes().unwrap(), original.clone());
        let ([inputs, mut predictions], targets) = zeros(&model, 30);
        predictions[[29, 0]] = f64::INFINITY;
        let rows = Features::new(inputs.view(), predictions.view());
        assert!(model.replay(rows, &targets, 1, 0.8, LearnOptions::default()).is_err());
        assert!(model.to_bytes().unwrap() == before, "{model:?}");
    }
}

/// One row is learned in place, and the first output has learned it when the second refuses it.
#[test]
fn a_row_that_one_output_refuses_is_forgotten_by_the_others() {
    let mut table = Random::new(5).table(81, 4);
    let targets = |rows| vec![Targets::Values(vec![0.5; rows]); 2];
    table[[80, 1]] = f64::INFINITY;
    let (fitted, refused) = table.view().split_at(Axis(0), 80);
    let vote = VoteParams::default().strategy(Strategy::Adaptive).time_order(TimeOrder::auto());
    let stack = StackParams::default().time_order(TimeOrder::auto());
    for params in [vote.into(), stack.into(), Params::local_stacking()] {
        let fit =
            params.fit_outputs(Features::predictions(fitted), targets(80), FitOptions::default());
        let mut model = fit.unwrap().0;
        let before = model.to_bytes().unwrap();
        let outcome = model.partial_fit_with(
            Features::predictions(refused),
            &targets(1),
            LearnOptions::default(),
        );
        assert!(matches!(outcome, Err(Error::InfinitePrediction { .. })));
        assert!(model.to_bytes().unwrap() == before, "{params:?}");
    }
}

/// The squared loss, which cancels `control` when it is next called.
#[derive(Default)]
struct CancellingLoss {
    control: OnceLock<Arc<Control>>,
}

impl plugins::CustomLoss for CancellingLoss {
    fn scores(&self, truth: &Targets, predicted: ArrayView3<f64>, _: &[f64]) -> Result<Vec<f64>> {
        self.control.get().inspect(|control| control.cancel());
        let total = |candidate| Ok(Loss::Squared.of_rows(truth, candidate)?.iter().sum());
        predicted.axis_iter(Axis(1)).map(total).collect()
    }
}

/// So many rows skip the online state, so only the stack's refit calls the loss.
#[test]
fn a_cancellation_within_a_renewal_leaves_the_model_as_it_was() {
    let (table, loss) = (Random::new(6).table(60, 3), Arc::new(CancellingLoss::default()));
    let (rows, targets) = (
        Features::predictions(table.slice(s![.., 1..])),
        Targets::Values(table.column(0).to_vec()),
    );
    let mut plugins = plugins::Plugins::default();
    plugins.custom.loss = Some(loss.clone());
    let options = FitOptions::default().plugins(&plugins);
    let mut model = Params::local_stacking().fit_with(rows, targets.clone(), options).unwrap().0;
    let (before, control) = (model.to_bytes().unwrap(), loss.control.get_or_init(Arc::default));
    let outcome =
        model.partial_fit_with(rows, &[targets], LearnOptions::default().control(control));
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert!(model.to_bytes().unwrap() == before);
}

#[test]
fn targets_of_another_kind_are_refused() {
    for mut model in MODELS.iter().cloned() {
        let ([inputs, predictions], _) = zeros(&model, 1);
        let rows = Features::new(inputs.view(), predictions.view());
        let targets = vec![Targets::Classes { codes: vec![0], count: 3 }; model.outputs()];
        match model.partial_fit_with(rows, &targets, LearnOptions::default()) {
            Err(Error::WrongTask { classifying: false, .. }) => assert_eq!(model.classes(), None),
            outcome => assert!(matches!(outcome, Err(Error::Shape { expected: 2, found: 3, .. }))),
        }
    }
}

#[test]
fn a_half_life_refuses_folds_that_look_ahead() {
    let (predictions, shuffled) =
        (Random::new(4).table(40, 2), Folds::k_fold(40, 4, Some(0), None).unwrap());
    let params = Params::from(StackParams::default().time_order(TimeOrder::auto()));
    let fit = |folds| {
        let (targets, options) =
            (Targets::Values(predictions.column(0).to_vec()), FitOptions::default().folds(folds));
        params.fit_with(Features::predictions(predictions.view()), targets, options).map(drop)
    };
    assert!(matches!(fit(&shuffled), Err(Error::FoldsLookAhead)));
    let ordered = Folds::in_time_order(40, 3).unwrap();
    fit(&ordered).unwrap();
    assert_eq!(
        ordered.folds[0],
        Fold { held_out: (10..20).collect(), voters: Some((0..10).collect()) }
    );
}

/// Later rows name their groups by those numbers.
#[test]
fn a_fit_that_groups_copies_keeps_the_numbers_of_the_callers_groups() {
    let table = Random::new(7)
        .table(100, 3)
        .select(Axis(0), &[Vec::from_iter(0..100), Vec::from_iter(0..100)].concat());
    let (rows, targets) = (
        Features::predictions(table.slice(s![.., 1..])),
        Targets::Values(table.column(0).to_vec()),
    );
    let groups = Vec::from_iter(1000..1200);
    let model =
        Params::cobra().fit_with(rows, targets, FitOptions::default().groups(&groups)).unwrap().0;
    let file = rmpv::decode::read_value(&mut &model.to_bytes().unwrap()[24..]).unwrap();
    let stored = file["outputs"][0]["training"][1]["data"]["groups"].as_slice().unwrap();
    let expected: Vec<u8> = (0..200u32).flat_map(|row| (1000 + row % 100).to_le_bytes()).collect();
    assert_eq!(stored, expected);
}
