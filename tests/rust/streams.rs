//! Learning after the fit.

use mixcobra::ndarray::{Array2, s};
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
            // Reading a file packs the voters afresh.
            let packed = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
            assert_eq!(
                model.predict_proba(rows(350, 400)).unwrap(),
                packed.predict_proba(rows(350, 400)).unwrap()
            );
        }
        assert_eq!(model.rows_seen(), 301);
    }
}

#[test]
fn a_cancelled_or_refused_batch_leaves_the_model_and_its_clones_as_they_were() {
    let cancelled = Control::serial();
    cancelled.cancel();
    for original in MODELS.iter() {
        let (before, mut model) = (original.to_bytes().unwrap(), original.clone());
        for count in [1, 200] {
            let (inputs, columns) = model.widths();
            let [inputs, predictions] =
                [inputs, columns].map(|width| Array2::zeros((count, width)));
            let rows = Features::new(inputs.view(), predictions.view());
            let [values, classes] = [
                Targets::Values(vec![0.0; count]),
                Targets::Classes { codes: vec![0; count], count: 2 },
            ]
            .map(|targets| vec![targets; model.outputs()]);
            let (right, wrong) =
                if model.classes().is_some() { (classes, values) } else { (values, classes) };
            assert!(model.partial_fit_with(rows, &wrong, LearnOptions::default()).is_err());
            let options = LearnOptions::default().control(&cancelled);
            assert!(matches!(model.partial_fit_with(rows, &right, options), Err(Error::Cancelled)));
            assert_eq!(model.to_bytes().unwrap(), before);
            model.clone().partial_fit_with(rows, &right, LearnOptions::default()).unwrap();
            assert_eq!(original.to_bytes().unwrap(), before);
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
