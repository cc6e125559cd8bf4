//! The sorting, regressions and scan behind the intervals, against their definitions.

use super::*;
use crate::uncertainty::Dependence;
use crate::uncertainty::statistics::argsort;
use crate::uncertainty::subgroups::Subgroup;

#[test]
fn argsort_is_a_stable_sort() {
    let mut random = Random::new(0);
    let mut values = Vec::from_iter((0..500).map(|_| (5.0 * random.normal()).round() / 3.0));
    values.extend([f64::INFINITY, f64::MIN, -0.0, 0.0, 5e-324, f64::NEG_INFINITY]);
    let mut expected = Vec::from_iter(0..values.len());
    expected.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    assert_eq!(argsort(&values).unwrap(), expected);
}

#[test]
fn only_the_columns_of_a_broken_relation_are_suspect() {
    let related = |seed| {
        let mut problem = Problem::new(1000, 6, seed, even);
        let sum = &problem.inputs.column(0) + &problem.inputs.column(4);
        problem.inputs.column_mut(2).zip_mut_with(&sum, |x, sum| *x = sum + 0.05 * *x);
        problem
    };
    assert!(Dependence::fit(Problem::new(1000, 6, 0, even).sample()).unwrap().is_empty());
    let fitted = Dependence::fit(related(0).sample()).unwrap();
    let usual = related(1).inputs.map_axis(Axis(1), |row| fitted.suspects(row).len());
    assert!(usual.iter().filter(|&&count| count > 0).count() < 10);

    let mut broken = [1.0, 0.0, -1.0, 0.0, 1.0, 0.0];
    assert_eq!(Vec::from_iter(fitted.suspects(aview1(&broken))), [0, 2, 4]);
    broken[2] = f64::NAN;
    assert_eq!(fitted.violation(aview1(&broken)), 0.0);
}

#[test]
fn the_scan_finds_a_noisy_tail_and_nothing_in_even_noise() {
    let ones = [1.0; 4000];
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let table = Array2::from_shape_simple_fn((4000, 5), || random.uniform());
        let mut scores = Vec::from_iter((0..4000).map(|_| random.normal()));
        scores[0] = 1e9;
        assert!(Subgroup::find(table.view(), &scores, &ones, &ones).unwrap().is_empty());

        (0..4000).filter(|&row| table[[row, 3]] < 0.006).for_each(|row| scores[row] *= 10.0);
        let found = Subgroup::find(table.view(), &scores, &ones, &ones).unwrap();
        let factor =
            |x: f64| found.iter().map(|own| own.factor(&[0.5, 0.5, 0.5, x, 0.5])).product();
        assert!((7.0..25.0).contains::<f64>(&factor(0.002)), "{seed}");
        assert_eq!(factor(0.02), 1.0);
    }
}

#[test]
fn the_scan_finds_a_flag_whose_scale_is_already_larger_but_too_small() {
    let mut random = Random::new(0);
    let table = Array2::from_shape_fn((4000, 1), |(row, _)| f64::from(row < 8));
    let mut scores = Vec::from_iter((0..4000).map(|_| random.normal()));
    let (ones, mut scales) = ([1.0; 4000], [1.0; 4000]);
    scores[..8].copy_from_slice(&[1.0, -1.2, 1.4, -1.5, 1.7, -1.8, 5.0, -6.0]);
    assert!(Subgroup::find(table.view(), &scores, &scales, &ones).unwrap().is_empty());

    scales[..8].fill(3.0);
    let found = Subgroup::find(table.view(), &scores, &scales, &ones).unwrap();
    assert_eq!((found.len(), found[0].factor(&[0.0])), (1, 1.0));
    assert!(found[0].factor(&[1.0]) > 3.0);
}
