//! How unusual a query is.

use super::*;
use crate::uncertainty::Novelty;

#[test]
fn the_distance_is_the_naive_one_with_every_instruction_set() {
    // With eight rows, each is a subset of its own, so the order of the draw does not matter.
    for (name, control) in Control::for_each_instruction_set() {
        for width in 2..20 {
            let (problem, queries) =
                (Problem::new(8, width, 0, even), Problem::new(9, width, 1, even));
            let deviations = problem.inputs.std_axis(Axis(0), 0.0);
            let lows = problem.inputs.fold_axis(Axis(0), f64::MAX, |a, b| a.min(*b));
            let highs = problem.inputs.fold_axis(Axis(0), f64::MIN, |a, b| a.max(*b));
            let parts = |query: ndarray::ArrayView1<f64>, others: f64| {
                let (mut within, mut outside) = (0.0, 0.0);
                for (column, &value) in query.iter().enumerate() {
                    let inside = value.clamp(lows[column], highs[column]);
                    let unit = deviations[column].max((highs[column] - lows[column]) / 4.0);
                    let gaps = problem.inputs.column(column).mapv(|x| (x - inside) / unit);
                    within += gaps.dot(&gaps) / others;
                    outside += ((value - inside) / deviations[column]).powi(2);
                }
                (within, outside)
            };
            let mut own = Vec::from_iter(problem.inputs.outer_iter().map(|row| parts(row, 7.0).0));
            own.sort_by(f64::total_cmp);
            let fitted = Novelty::fit(problem.sample(), &control).unwrap();
            let found = fitted.of(queries.inputs.view(), &control).unwrap();
            for (query, found) in queries.inputs.outer_iter().zip(found) {
                let (within, outside) = parts(query, 8.0);
                let square = (within + 0.05) / (own[3].midpoint(own[4]) + 0.05) + outside;
                assert!((found - square.sqrt()).abs() < 1e-9, "{name}, {width} columns");
            }
        }
    }
}

#[test]
fn usual_rows_are_near_one_and_strange_ones_are_not() {
    // The first two columns always agree.
    let twins = |seed, sign: f64| {
        let mut problem = Problem::new(2001, 3, seed, even);
        let first = &problem.inputs.column(0) * sign;
        problem.inputs.column_mut(1).assign(&first);
        problem
    };
    let (mut problem, control) = (twins(0, 1.0), Control::new());
    problem.inputs.row_mut(0).fill(50.0);
    problem.weights[0] = 0.0;
    let fitted = Novelty::fit(problem.sample(), &control).unwrap();
    let mut usual = fitted.of(twins(1, 1.0).inputs.view(), &control).unwrap();
    usual.sort_by(f64::total_cmp);
    assert_near(usual[1000], 1.0, 0.1);

    let mut queries = problem.select(&[0, 1]);
    queries.inputs.row_mut(1).assign(&aview1(&[2.5, -2.5, 0.0]));
    let found = fitted.of(queries.inputs.view(), &control).unwrap();
    assert_near(found[0], 46.5 * 3f64.sqrt(), 5.0);
    assert!(found[1] > usual[1980], "{found:?}");
}

#[test]
fn predictions_stand_in_for_missing_inputs() {
    let (problem, control) = (Problem::new(300, 2, 0, even), Control::new());
    let sample =
        Sample { rows: Features::predictions(problem.predictions.view()), ..problem.sample() };
    let fitted = Novelty::fit(sample, &control).unwrap();
    fitted.check(0, 3).unwrap();
    let queries = ndarray::array![[0.0, 0.0, 0.0], [30.0, 30.0, 30.0]];
    let found = fitted.of(queries.view(), &control).unwrap();
    assert!(found[0] < 1.2 && found[1] > 10.0, "{found:?}");
}
