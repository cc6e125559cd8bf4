//! What intervals promise, and what must not change them.

use super::*;

#[test]
fn a_noisy_tenth_is_covered_among_idle_columns() {
    let noisy = |x: &[f64]| x[0] > 1.28;
    let noise =
        |x: &[f64], random: &mut Random| random.normal() * if noisy(x) { 10.0 } else { 1.0 };
    let test = Problem::new(8000, 20, 99, noise);
    let mut covered = 0.0;
    for seed in 0..5 {
        let fitted = Problem::new(2000, 20, seed, noise).fit();
        covered += test.outcome(&fitted, noisy).coverage / 5.0;
        let quiet = test.outcome(&fitted, |x| !noisy(x));
        assert!((0.88..0.93).contains(&quiet.coverage) && quiet.width < 4.0, "{quiet:?}");
    }
    assert!(covered > 0.87, "{covered}");
}

#[test]
fn even_noise_gets_the_normal_interval() {
    let (fitted, test) = (Problem::new(3000, 8, 0, even).fit(), Problem::new(5000, 8, 1, even));
    let outcome = test.outcome(&fitted, |_| true);
    assert_near(outcome.coverage, 0.9, 0.015);
    assert_near(outcome.width, 2.0 * 1.645, 0.15);
}

#[test]
fn intervals_follow_a_bias_and_a_skew_that_vary() {
    let biased = |x: &[f64], random: &mut Random| 3.0 * x[0].signum() + random.normal();
    let outcome =
        Problem::new(3000, 3, 1, biased).outcome(&Problem::new(1500, 3, 0, biased).fit(), |_| true);
    assert!(outcome.width < 3.8 && outcome.coverage > 0.88, "{outcome:?}");

    let skewed = |x: &[f64], random: &mut Random| x[1].signum() * (-random.uniform().ln() - 1.0);
    let (fitted, test) = (Problem::new(2000, 3, 0, skewed).fit(), Problem::new(3000, 3, 1, skewed));
    let [left, right] = [-1.0, 1.0].map(|side| test.outcome(&fitted, |x| side * x[1] > 0.5));
    assert!(
        left.above < 0.42 * left.width && right.above > 0.58 * right.width,
        "{left:?} {right:?}"
    );
}

#[test]
fn few_rows_cover_what_was_asked_or_say_that_they_cannot() {
    let test = Problem::new(200, 3, 0, fanning);
    for rows in [19, 30, 70] {
        let outcomes = (1..=300)
            .map(|seed| test_on_fresh_rows(&Problem::new(rows, 3, seed, fanning).fit(), seed));
        let covered = outcomes.sum::<f64>() / 300.0;
        assert!((0.893..0.96).contains(&covered), "{rows} rows cover {covered}");
    }
    let fitted = Problem::new(18, 3, 1, fanning).fit();
    assert!(test.intervals(&fitted, 0.9).iter().all(|end| end.is_infinite()));
    assert!(test.intervals(&fitted, 0.8).iter().all(|end| end.is_finite()));
    let top = fitted.estimate(test.rows(), &test.predicted, 1.0, &Control::new()).unwrap();
    assert!(top.iter().all(|end| end.is_finite()));
}

fn test_on_fresh_rows(fitted: &Residuals, seed: u32) -> f64 {
    Problem::new(100, 3, 1000 + seed, fanning).outcome(fitted, |_| true).coverage
}

#[test]
fn width_grows_with_distance_and_with_disagreement() {
    let problem = Problem::new(1000, 30, 0, fanning);
    let (fitted, usual) = (problem.fit(), problem.select(&Vec::from_iter(0..100)));
    let width = |queries: &Problem| queries.outcome(&fitted, |_| true).width;
    // The first column leaves by its quiet side; the last one tells nothing.
    for column in [0, 29] {
        let widths = [4.0, 6.0, 10.0, 30.0, 1e90].map(|out| {
            let mut queries = usual.clone();
            queries.inputs.column_mut(column).fill(-out);
            width(&queries) / width(&usual)
        });
        assert!(widths.is_sorted() && widths[2] > 3.0 && widths[4].is_finite(), "{widths:?}");
    }
    let mut disagreeing = usual.clone();
    disagreeing.predictions.column_mut(0).mapv_inplace(|x| x + 50.0);
    assert!(width(&disagreeing) > 5.0 * width(&usual));
}

#[test]
fn units_and_the_scale_of_weights_change_nothing() {
    for seed in 0..8 {
        let mut problem = Problem::new(40 + 90 * seed as usize, 4, seed, fanning);
        if seed % 2 == 1 {
            // Ties are where rounding could decide.
            problem = problem.in_units(f64::round);
            problem.inputs.mapv_inplace(f64::round);
        }
        problem.weights.iter_mut().step_by(3).for_each(|weight| *weight = 2.0);
        let expected = problem.intervals(&problem.fit(), 0.8);
        for (factor, offset) in [(1e-40, 0.0), (3e40, 0.0), (7.0, 1e6)] {
            let mut changed = problem.in_units(|y| factor * y + offset);
            changed.weights.iter_mut().for_each(|weight| *weight *= factor);
            for (found, &expected) in changed.intervals(&changed.fit(), 0.8).iter().zip(&expected) {
                assert_near((found - offset) / factor, expected, 1e-6);
            }
        }
    }
}

#[test]
fn threads_and_batches_change_no_bit() {
    let problem = Problem::new(500, 5, 0, fanning);
    let (expected, parallel) = (problem.intervals(&problem.fit(), 0.9), Control::new());
    let fitted = problem.fit_with(&parallel);
    assert_eq!(
        fitted
            .quantiles(problem.rows(), None, &problem.predicted, &[0.05, 0.95], &parallel)
            .unwrap(),
        expected
    );
    assert_eq!(problem.select(&[77]).intervals(&fitted, 0.9).row(0), expected.row(77));
}

#[test]
fn wrong_targets_and_wild_models_do_no_harm() {
    let (problem, test) = (Problem::new(1000, 4, 0, fanning), Problem::new(3000, 4, 1, fanning));
    let clean = test.outcome(&problem.fit(), |_| true);
    let assert_as_clean = |fitted: Residuals, test: &Problem| {
        let outcome = test.outcome(&fitted, |_| true);
        assert_near(outcome.coverage, clean.coverage, 0.025);
        assert_near(outcome.width / clean.width, 1.0, 0.1);
    };
    assert_as_clean(problem.with_targets(|row, y| if row == 5 { 1e9 } else { y }).fit(), &test);

    let twice = problem.select(&Vec::from_iter((0..1000).chain(0..1000)));
    let mut wrong = twice.with_targets(|row, y| if row < 1000 { y } else { 500.0 });
    wrong.weights[1000..].fill(1e-6);
    assert_as_clean(wrong.fit(), &test);

    let wild = |problem: &Problem| {
        let mut wild = problem.clone();
        wild.predictions.push_column((&problem.inputs.column(3) * 1e20).view()).unwrap();
        wild
    };
    assert_as_clean(wild(&problem).fit(), &wild(&test));
}

#[test]
fn copies_in_a_group_count_once() {
    let (problem, test) = (Problem::new(300, 4, 0, fanning), Problem::new(3000, 4, 1, fanning));
    let groups = Vec::from_iter((0..1200).map(|row| row / 4));
    let copies = Problem { groups: Some(groups.clone()), ..problem.select(&groups) }.fit();
    let [once, fourfold] = [&problem.fit(), &copies].map(|fitted| test.outcome(fitted, |_| true));
    assert_near(fourfold.coverage, once.coverage, 0.03);
    assert!(test.intervals(&copies, 0.993)[[0, 1]].is_finite());
    assert!(test.intervals(&copies, 0.994)[[0, 1]].is_infinite());
}

#[test]
fn a_held_out_mean_does_not_give_its_residual_away() {
    let cell = |problem: Problem| Problem {
        inputs: problem.inputs.mapv(|_| 0.0),
        predictions: problem.predictions.mapv(|_| 0.0),
        ..problem
    };
    let [mut problem, mut test] = [0, 1].map(|seed| cell(Problem::new(1000, 2, seed, even)));
    let targets = problem.targets.values().unwrap();
    let sum: f64 = targets.iter().sum();
    problem.predicted = targets.iter().map(|y| (sum - y) / 999.0).collect();
    test.predicted.fill(sum / 1000.0);
    assert_near(test.outcome(&problem.fit(), |_| true).coverage, 0.9, 0.03);
}

#[test]
fn a_constant_target_has_only_the_width_of_rounding() {
    for value in [0.0, 5.0, -1e100] {
        let problem = Problem::new(100, 2, 0, even).in_units(|_| value);
        let fitted = problem.fit();
        let ends = problem.intervals(&fitted, 0.9);
        assert!(ends.iter().all(|&end| (end - value).abs() <= 2e-14 * value.abs()));
    }
}

#[test]
fn extreme_problems_give_ordered_quantiles() {
    let levels = Vec::from_iter((0..=20).map(|step| f64::from(step) / 20.0));
    let mut random = Random::new(0);
    for seed in 0..120 {
        let rows = [1, 2, 9, 150][seed as usize % 4];
        let mut problem = Problem::new(rows, 2, seed, fanning);
        let size = 10f64.powf(400.0 * random.uniform() - 302.0);
        problem = problem.with_targets(|row, y| if row % 7 == 0 { y * size } else { y });
        if seed % 3 == 0 {
            problem = problem.in_units(|y| (y / 10.0).round().clamp(-1.0, 1.0) * size);
        }
        problem.weights.iter_mut().for_each(|w| *w = random.uniform().powi(seed as i32 % 5 * 4));
        problem.groups =
            (seed % 7 < 3).then(|| (0..rows).map(|row| row % (seed as usize + 1)).collect());
        let queries = Problem::new(5, 2, seed, even).in_units(|y| y * 1e98);
        let found = problem.fit().quantiles(
            queries.rows(),
            None,
            &queries.predicted,
            &levels,
            &Control::new(),
        );
        for row in found.unwrap().outer_iter() {
            assert!(row.iter().is_sorted() && row[10].is_finite(), "{seed}: {row}");
        }
    }
}
