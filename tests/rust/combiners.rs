//! One small fitted model of each kind, and all that it can answer.

use std::sync::LazyLock;

use mixcobra::ndarray::{Array2, Axis};
use mixcobra::*;

use crate::problems::Random;

pub static MODELS: LazyLock<Vec<Model>> = LazyLock::new(|| {
    let mut random = Random::new(0);
    let (mut inputs, noise) = (random.table(70, 2), random.table(70, 2));
    let truth = inputs.map_axis(Axis(1), |row| row[0].abs() + (3.0 * row[1]).sin() - 1.0);
    let values = Targets::Values(truth.to_vec());
    let classes =
        Targets::Classes { codes: truth.iter().map(|&y| usize::from(y > 0.0)).collect(), count: 2 };
    inputs.column_mut(0).mapv_inplace(|x| (x.abs() * 2.0).floor().min(2.0));
    inputs[[3, 1]] = f64::NAN;
    let levels = Levels::new(["Ayr", "Ely", "Rye"].map(String::from).into()).unwrap();
    let columns = [
        Column { name: "town".into(), kind: Kind::Category { levels } },
        Column { name: "sold".into(), kind: Kind::Date { format: "%d.%m.%Y".into() } },
    ];
    let numbers = noise * 0.5 + truth.insert_axis(Axis(1));
    let probabilities = numbers.mapv(|value| 1.0 / (1.0 + (-value).exp()));
    let labels = probabilities.mapv(f64::round);
    let few = Candidates::Default(4);
    let vote = VoteParams::default().strategy(Strategy::Grid { alphas: few.clone(), betas: few });
    let joined = Params::from(vote.clone().one_parameter(true)).loss(Loss::Quantile { tau: 0.8 });
    let delayed = StackParams::default().time_order(TimeOrder::auto().delay(2));
    let fading = vote.clone().time_order(TimeOrder::half_life(30.0));
    let cases = [
        (vote.clone().into(), true, Coding::Numbers, 1),
        (joined, true, Coding::Numbers, 2),
        (Params::cobra(), false, Coding::Numbers, 1),
        (Params::local_stacking().bounds(-9.0, 9.0), true, Coding::Numbers, 1),
        (delayed.into(), true, Coding::Numbers, 1),
        (fading.into(), true, Coding::BinaryProbability, 1),
        (vote.into(), true, Coding::BinaryProbability, 1),
        (Params::local_stacking_classifier(), true, Coding::BinaryProbability, 1),
        (Params::combined_classifier(), false, Coding::Labels { count: 2 }, 1),
    ];
    let fit = |(params, has_inputs, coding, outputs): (Params, bool, Coding, usize)| {
        let (predictions, targets) = match coding {
            Coding::Numbers => (&numbers, &values),
            Coding::BinaryProbability => (&probabilities, &classes),
            _ => (&labels, &classes),
        };
        let rows =
            Features { inputs: has_inputs.then(|| inputs.view()), predictions: predictions.view() };
        let options = FitOptions::default().coding(coding);
        let options = if has_inputs { options.columns(&columns) } else { options };
        let mut model =
            params.fit_outputs(rows, vec![targets.clone(); outputs], options).unwrap().0;
        learn(&mut model, 2).unwrap();
        model
    };
    cases.into_iter().map(fit).collect()
});

/// Learns some rows, one of them with gaps.
fn learn(model: &mut Model, count: usize) -> Result<()> {
    let (inputs, columns) = model.widths();
    let [mut inputs, mut predictions] =
        [inputs, columns].map(|width| Array2::zeros((count, width)));
    inputs.row_mut(1).fill(f64::NAN);
    predictions[[1, 0]] = f64::NAN;
    let targets = match model.classes() {
        None => Targets::Values(vec![0.5; count]),
        Some(classes) => Targets::Classes { codes: vec![0; count], count: classes },
    };
    model.partial_fit_with(
        Features::new(inputs.view(), predictions.view()),
        &vec![targets; model.outputs()],
        LearnOptions::default().control(&Control::serial()),
    )
}

/// Every kind of answer for two queries, one of them with gaps. The predictions come first.
pub fn answers(model: &Model) -> Vec<Result<Vec<f64>>> {
    let (inputs, columns) = model.widths();
    let [mut inputs, mut predictions] = [inputs, columns].map(|width| Array2::ones((2, width)));
    inputs.row_mut(1).fill(f64::NAN);
    predictions[[1, 0]] = f64::NAN;
    let (queries, control) = (Features::new(inputs.view(), predictions.view()), &Control::serial());
    let explanation = |found: Explanation| {
        let terms = found.terms.into_iter().flat_map(|(_, term)| term);
        let rows = found.rows.into_iter().map(|row| row as f64);
        rows.chain(found.weights)
            .chain(found.novelty)
            .chain(found.model_weights.unwrap_or_default())
            .chain(terms)
            .collect()
    };
    let mut updated = model.clone();
    vec![
        model.evaluate(queries, control).map(|found| found.into_iter().collect()),
        match model.classes() {
            None => model
                .predict_interval(queries, 0.8, control)
                .map(|found| found.into_iter().collect()),
            Some(_) => model
                .predict_set(queries, 0.8, true, control)
                .map(|found| found.into_iter().map(f64::from).collect()),
        },
        model.explain(queries, 3, model.outputs() - 1, control).map(explanation),
        model.held_out_errors(0, control).map(|lines| lines.iter().map(|line| line.loss).collect()),
        model
            .stack_summary(0)
            .map(|summary| summary.map_or(Vec::new(), |summary| summary.column_weights)),
        learn(&mut updated, 2)
            .and_then(|()| updated.evaluate(queries, control))
            .map(|found| found.into_iter().collect()),
    ]
}
