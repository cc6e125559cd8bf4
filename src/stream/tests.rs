//! Each learner against the plain formula that it stands for.

use faer::Mat;
use faer::linalg::solvers::Solve;
use rand_mt::Mt;

use super::aim::Aim;
use super::basis::Basis;
use super::coverage::Coverage;
use super::filter::{Filter, Observation, Pace};
use super::looks_shuffled;
use super::mixer::{Members, Mixer};
use crate::Control;

/// Uniform on (-1, 1).
fn draws(random: &mut Mt, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from(random.next_u32()) / 2f64.powi(31) - 1.0).collect()
}

#[test]
fn a_filter_that_never_fades_is_ridge_regression_on_every_instruction_set() {
    let layout = Basis::new(&[1.0; 3], 2).unwrap().layout();
    let priors = Pace { passing: 0.3, level: 0.3, inputs: 0.3, deviations: 0.3, ..Pace::LASTING };
    let pace = Pace { half_life: f64::INFINITY, passing_half_life: f64::INFINITY, ..priors };
    for (name, control) in Control::for_each_instruction_set() {
        for count in [1, 7, 8, 9, 30] {
            let mut random = Mt::new(count as u32);
            let mut filter = Filter::new(pace, &layout, count, 1).unwrap();
            let mut gram = Mat::from_fn(count, count, |a, b| f64::from(a == b) / 0.3);
            let mut side = Mat::<f64>::zeros(count, 1);
            for _ in 0..60 {
                let (terms, rest) = (&draws(&mut random, count), draws(&mut random, 2));
                let (target, precision) = (rest[0], rest[1] + 1.5);
                let pulls = &[target - filter.correction(control.level, terms, 0)];
                let row = Observation { terms, units: &vec![1.0; count], pulls, precision };
                filter.update(control.level, &row, |_| 1.0).unwrap();
                gram += Mat::from_fn(count, count, |a, b| precision * terms[a] * terms[b]);
                side += Mat::from_fn(count, 1, |a, _| precision * terms[a] * target);
            }
            let exact = gram.llt(faer::Side::Lower).unwrap().solve(&side);
            for (term, found) in filter.coefficients(0).iter().enumerate() {
                assert!((found - exact[(term, 0)]).abs() < 1e-12, "{name}, {count} terms");
            }
        }
    }
}

#[test]
fn a_mixer_weighs_independent_errors_by_their_precision_with_or_without_a_member() {
    let (mut mixer, mut random) = (Mixer::new(3).unwrap(), Mt::new(0));
    for _ in 0..20_000 {
        let noise = draws(&mut random, 3);
        let values = &[noise[0], 2.0 * noise[1], 2.0 * noise[2]];
        mixer.learn(Members { values, outputs: 1 }, &[0.0], 1.0, Aim::Mean, f64::INFINITY).unwrap();
    }
    for (first, expected) in [(0.0, [4.0 / 6.0, 1.0 / 6.0, 1.0 / 6.0]), (f64::NAN, [0.0, 0.5, 0.5])]
    {
        let weights = mixer.weights(Members { values: &[first, 0.0, 0.0], outputs: 1 }).unwrap();
        assert!(weights.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02), "{weights:?}");
    }
}

#[test]
fn slopes_are_those_of_the_terms_even_where_deviations_share_one() {
    for count in [1, 5, 70] {
        let (basis, mut random) = (Basis::new(&[1.0; 4], count).unwrap(), Mt::new(1));
        let (inputs, deviations) = (draws(&mut random, 4), draws(&mut random, count));
        let coefficients = draws(&mut random, basis.layout().gates.end);
        let sum = |deviations: &[f64]| -> f64 {
            let terms = basis.terms(&inputs, deviations).unwrap().values;
            terms.iter().zip(&coefficients).map(|(term, by)| term * by).sum()
        };
        let terms = basis.terms(&inputs, &deviations).unwrap();
        for (index, slope) in basis.slopes(&terms, &coefficients).unwrap().into_iter().enumerate() {
            let mut moved = deviations.clone();
            moved[index] += 1.0;
            assert!((sum(&moved) - sum(&deviations) - slope).abs() < 1e-12);
        }
    }
}

#[test]
fn quantiles_hold_their_levels_while_the_scores_grow_without_end() {
    let (mut coverage, mut random, mut below) = (Coverage::new(), Mt::new(2), [0.0; 3]);
    let levels = [0.05, 0.6, 0.95];
    for (row, noise) in draws(&mut random, 20_000).into_iter().enumerate() {
        let score = noise * (row as f64 / 3000.0).exp();
        for (share, level) in below.iter_mut().zip(levels) {
            *share += f64::from(score < coverage.quantile(level)) / 20_000.0;
        }
        coverage.learn(coverage.outcome(score, 1.0, 0), 1.0).unwrap();
    }
    coverage.check().unwrap();
    assert!(below.iter().zip(levels).all(|(a, b)| (a - b).abs() < 0.01), "{below:?}");
}

#[test]
fn runs_drift_and_a_late_break_do_not_look_shuffled() {
    for seed in 0..20 {
        let noise = draws(&mut Mt::new(seed), 1001);
        let passes = |value: &dyn Fn(usize) -> f64| looks_shuffled((0..1000).map(value)).unwrap();
        assert!(passes(&|row| noise[row]) && passes(&|row| f64::from(noise[row] > 0.98)));
        assert!(passes(&|_| 1.0));
        assert!(!passes(&|row| noise[row] + noise[row + 1]));
        assert!(!passes(&|row| noise[row] + row as f64 / 1000.0));
        assert!(!passes(&|row| noise[row] + if row < 970 { 0.0 } else { 5.0 }));
    }
}
