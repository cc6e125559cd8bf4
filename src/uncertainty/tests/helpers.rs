//! The sorting, regressions and scan behind the intervals, against their definitions.

use super::*;
use crate::uncertainty::gaussian::Gaussian;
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
fn a_regressions_residuals_are_orthogonal_to_the_other_columns() {
    let mut random = Random::new(0);
    let mixing = Array2::from_shape_simple_fn((12, 6), || random.normal());
    let mut table = Array2::from_shape_simple_fn((300, 12), || random.normal()).dot(&mixing) + 2.0;
    table.column_mut(2).fill(0.5);
    let weights = Vec::from_iter((0..300).map(|_| random.uniform() / 150.0));
    let gaussian = Gaussian::fit(table.view(), &weights).unwrap();
    for responses in [&[0][..], &[4, 1], &[2, 3, 5]] {
        let regression = gaussian.regress(responses).unwrap();
        for (place, &response) in responses.iter().enumerate() {
            let residuals = table.map_axis(Axis(1), |row| {
                row[response] - regression.predict(place, row.as_slice().unwrap())
            }) * aview1(&weights);
            assert_near(residuals.sum(), 0.0, 1e-9);
            for column in (0..6).filter(|column| !responses.contains(column)) {
                assert_near(residuals.dot(&table.column(column)), 0.0, 0.005);
            }
            assert!(responses.iter().all(|&own| regression.slopes[[place, own]] == 0.0));
        }
    }
}

#[test]
fn the_scan_finds_a_noisy_tail_and_nothing_in_even_noise() {
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let table = Array2::from_shape_simple_fn((4000, 5), || random.uniform());
        let mut scores = Vec::from_iter((0..4000).map(|_| random.normal()));
        scores[0] = 1e9;
        assert!(Subgroup::find(table.view(), &scores, &[1.0; 4000]).unwrap().is_empty());

        (0..4000).filter(|&row| table[[row, 3]] < 0.006).for_each(|row| scores[row] *= 10.0);
        let found = Subgroup::find(table.view(), &scores, &[1.0; 4000]).unwrap();
        let factor =
            |x: f64| found.iter().map(|own| own.factor(&[0.5, 0.5, 0.5, x, 0.5])).product();
        assert!((7.0..25.0).contains::<f64>(&factor(0.002)), "{seed}");
        assert_eq!(factor(0.02), 1.0);
    }
}
