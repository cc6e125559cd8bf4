//! Conformal bounds and sets, against counting.

use super::*;
use crate::uncertainty::Sets;
use crate::uncertainty::conformal::{Scores, effective_rows};

#[test]
fn equal_weights_give_the_order_statistics() {
    for count in 1..120usize {
        let scores: Vec<f64> = (1..=count).rev().map(|rank| rank as f64).collect();
        let sorted = Scores::new(&scores, &vec![0.3; count], None).unwrap();
        for percent in 51..=100 {
            let supported = percent * (count + 1) <= 100 * count;
            let rank = (percent * (count + 1) + 25).div_ceil(100).min(count);
            let upper = if supported { rank as f64 } else { f64::INFINITY };
            let level = percent as f64 / 100.0;
            assert_eq!(sorted.quantile(level), upper);
            assert_eq!(sorted.quantile(1.0 - level), (count + 1) as f64 - upper);
        }
        assert_eq!(sorted.quantile(0.5), (count + 1) as f64 / 2.0);
        assert_eq!([sorted.estimate(0.0), sorted.estimate(1.0)], [1.0, count as f64]);
    }
}

#[test]
fn weighted_bounds_are_the_tightest_that_hold_their_share() {
    let mut random = Random::new(0);
    for count in 1..80 {
        let scores: Vec<f64> = (0..count).map(|_| (4.0 * random.normal()).round()).collect();
        let weights: Vec<f64> = (0..count).map(|_| random.normal().exp()).collect();
        let total: f64 = weights.iter().sum();
        let whole = total + weights.iter().map(|w| w * w).sum::<f64>() / total;
        let sorted = Scores::new(&scores, &weights, None).unwrap();
        let level = 0.5 + random.uniform() / 2.0;
        let needed = (level * whole + (whole - total) / 4.0).min(total).max(level * whole);
        for (sign, found) in [(1.0, sorted.quantile(level)), (-1.0, sorted.quantile(1.0 - level))] {
            let signed = || scores.iter().map(|score| sign * score);
            let holds = |bound: &f64| {
                let within = signed().zip(&weights).filter(|(score, _)| score <= bound);
                within.map(|(_, weight)| weight).sum::<f64>() >= needed * (1.0 - 1e-12)
            };
            assert_eq!(sign * found, signed().filter(holds).fold(f64::INFINITY, f64::min));
        }
        let levels = (0..=200).map(|step| sorted.quantile(f64::from(step) / 200.0));
        assert!(levels.is_sorted());
    }
}

#[test]
fn groups_cost_as_many_rows_as_they_have_in_common() {
    let mut random = Random::new(1);
    let groups: Vec<usize> = (0..800).map(|row| 1000 - row % 40).collect();
    let shared: Vec<f64> = (0..40).map(|_| random.normal()).collect();
    let mut worth = |score: &dyn Fn(f64, f64) -> f64| {
        let scores: Vec<f64> =
            (0..800).map(|row| score(shared[row % 40], random.normal())).collect();
        effective_rows(&scores, &[1.0; 800], Some(&groups)).unwrap()
    };
    assert_near(worth(&|shared, _| shared), 40.0, 1e-9);
    assert!(worth(&|_, own| own) > 450.0);
    assert!((50.0..110.0).contains(&worth(&|shared, own| shared + own)));
    assert!(worth(&|shared, own| shared.exp() * own) < 150.0);
    assert_eq!(effective_rows(&shared, &[1.0; 40], Some(&[3; 40])).unwrap(), 1.0);
}

/// Calibrated probabilities of four classes, of which the last is rare.
fn classified(rows: usize, seed: u32) -> (Problem, Array2<f64>) {
    let mut random = Random::new(seed);
    let mut shares = Array2::from_shape_fn((rows, 4), |(_, class)| {
        (1.5 * random.normal() - if class == 3 { 2.0 } else { 0.0 }).exp()
    });
    shares.outer_iter_mut().for_each(|mut row| row /= row.sum());
    let codes = shares.outer_iter().map(|row| {
        let mut left = random.uniform();
        let reached = |share: &f64| {
            left -= share;
            left < 0.0
        };
        row.iter().position(reached).unwrap_or(3)
    });
    let targets = Targets::Classes { codes: codes.collect(), count: 4 };
    (Problem { targets, ..Problem::new(rows, 2, seed, even) }, shares)
}

pub(super) fn fitted_sets(rows: usize, seed: u32) -> Sets {
    let (problem, shares) = classified(rows, seed);
    Sets::fit(problem.sample(), shares.view()).unwrap()
}

#[test]
fn sets_cover_overall_or_within_each_class() {
    let (fitted, (test, shares)) = (fitted_sets(5000, 0), classified(20_000, 1));
    let covered = |per_class: bool, only: Option<usize>| {
        let sets = fitted.sets(shares.view(), 0.9, per_class).unwrap();
        let rows = (0..20_000).filter(|&row| only.is_none_or(|c| test.targets.class(row) == c));
        let hits = rows.clone().filter(|&row| sets[[row, test.targets.class(row)]]);
        hits.count() as f64 / rows.count() as f64
    };
    assert_near(covered(false, None), 0.9, 0.012);
    assert!(covered(false, Some(3)) < 0.7);
    (0..4).for_each(|class| assert_near(covered(true, Some(class)), 0.9, 0.035));
}

#[test]
fn sets_grow_from_the_likeliest_class_to_all() {
    let (fitted, (_, shares)) = (fitted_sets(30, 0), classified(200, 1));
    for per_class in [false, true] {
        let sets = [0.0, 0.5, 0.8, 0.9, 0.97].map(|c| fitted.sets(shares.view(), c, per_class));
        let sets = sets.map(Result::unwrap);
        for (row, set) in shares.outer_iter().zip(sets[0].outer_iter()) {
            let top = row.fold(0.0, |top, share| share.max(top));
            assert!(row.iter().zip(set).all(|(&share, &member)| member || share < top));
        }
        assert!(sets.windows(2).all(|pair| pair[0].iter().zip(&pair[1]).all(|(a, b)| a <= b)));
        assert!(sets[4].iter().all(|&member| member), "30 rows cannot support 97%");
    }
}
