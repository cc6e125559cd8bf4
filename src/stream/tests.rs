//! Each part of a stream against the formula or the bound that it stands for.

use faer::Mat;
use faer::linalg::solvers::Solve;
use ndarray::{Array2, aview1};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand_mt::Mt;

use super::features::FeatureMap;
use super::kalman::{Kalman, Prior};
use super::learner::MARGIN;
use super::quantiles::Quantiles;
use super::{Batch, Config, HalfLife, Rows, Stream, looks_shuffled};
use crate::{Control, Loss, Targets};

/// Uniform on (-1, 1).
fn draws(random: &mut Mt, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from(random.next_u32()) / 2f64.powi(31) - 1.0).collect()
}

const EXPERTS: usize = 4;

/// A stretch of a series: its kind, its rows, and the power of ten of its size.
type Stretch = (u8, usize, i32);

/// Targets, experts and weights. The experts are a noisy oracle in the stack's place, the last
/// value, a moving mean, and a second oracle that some stretches break or silence.
fn series(stretches: &[Stretch], unit: f64, seed: u32) -> (Vec<f64>, Array2<f64>, Vec<f64>) {
    let (mut random, mut last, mut mean) = (Mt::new(seed), 0.0, 0.0);
    let (mut targets, mut experts, mut weights) = (Vec::new(), Vec::new(), Vec::new());
    for &(kind, rows, power) in stretches {
        let size = 10f64.powi(power);
        for _ in 0..rows {
            let noise = draws(&mut random, 5);
            let target = match kind {
                0 => size,
                1 => 0.0,
                2 => size * f64::from(noise[0] > 0.95),
                3 => size + noise[0],
                _ => noise[0],
            };
            let (first, second) = (target + noise[1], target + 0.1 * noise[2]);
            let second = match kind {
                4 => second + size,
                5 => f64::NAN,
                6 if noise[3] > 0.0 => f64::NAN,
                _ => second,
            };
            experts.extend([first, last, mean, second].map(|value| value * unit));
            targets.push(target * unit);
            weights.push(if kind == 7 { size * noise[4].max(0.0) } else { 1.0 });
            (last, mean) = (target, mean + 0.3 * (target - mean));
        }
    }
    (targets.clone(), Array2::from_shape_vec((targets.len(), EXPERTS), experts).unwrap(), weights)
}

/// After each round, every forecast is near the range seen, and every regret within its bound.
fn assert_bounds(series: (Vec<f64>, Array2<f64>, Vec<f64>), loss: Loss, batch: usize) {
    let (targets, experts, weights) = series;
    let half_life = HalfLife::Auto;
    let config = Config {
        inputs: 1,
        experts: EXPERTS,
        classes: None,
        loss,
        half_life,
        stacked: true,
        delay: 0,
    };
    let (mut stream, control) = (Stream::new(config, &[1.0], 0.0, 1.0).unwrap(), Control::serial());
    let inputs = Array2::from_shape_fn((targets.len(), 1), |(row, _)| (row as f64).sin());
    let models = Array2::zeros((targets.len(), 0));
    let all = Rows { inputs: inputs.view(), experts: experts.view(), models: models.view() };
    let true_loss = |guess: f64, target: f64| {
        loss.of_rows(
            &Targets::Values(vec![target]),
            aview1(&[guess]).into_shape_with_order((1, 1)).unwrap(),
        )
        .unwrap()[0]
    };

    let norms = |stream: &Stream| stream.current.moving.learner.aggregator.norms();
    let count = norms(&stream).len();
    let (mut regrets, mut rho, mut largest) = (vec![0.0; count], 0.0, 0.0f64);
    let (mut low, mut high) = (f64::MAX, f64::MIN);
    for start in (0..targets.len()).step_by(batch) {
        let (range, before) = (start..targets.len().min(start + batch), norms(&stream));
        let (truth, weights) = (&targets[range.clone()], &weights[range.clone()]);
        let mut issued = Vec::new();
        let values = Targets::Values(truth.to_vec());
        let learned = Batch { rows: all.slice(range), targets: &values, weights };
        stream
            .learn(learned, &control, |_, _, forecast| issued.push(forecast.mixture.clone()))
            .unwrap();

        let mut round = vec![0.0; count];
        for ((mixture, &target), weight) in issued.iter().zip(truth).zip(weights) {
            let (value, known) = (mixture.value[0], mixture.candidates[1..EXPERTS].iter().copied());
            let (low, high) = (known.clone().fold(low, f64::min), known.fold(high, f64::max));
            let slack = MARGIN * (high - low) + 1e-12 * high.abs().max(low.abs());
            assert!((low - slack..=high + slack).contains(&value), "{value} in {low}..{high}");
            let slope = super::newton::slope_at(loss, value - target);
            for (place, &candidate) in
                mixture.candidates.iter().enumerate().filter(|entry| !entry.1.is_nan())
            {
                regrets[place] +=
                    weight * (true_loss(value, target) - true_loss(candidate, target));
                round[place] += weight * slope * (value - candidate);
            }
        }
        truth.iter().for_each(|&target| (low, high) = (low.min(target), high.max(target)));
        largest = round.iter().copied().fold(largest, f64::max);
        let after = norms(&stream);
        let growth = before.iter().zip(&after).map(|(&old, &new)| {
            if old > 0.0 { (new / old).powi(2) - 1.0 } else { f64::from(new > 0.0) }
        });
        rho += growth.sum::<f64>().min(count as f64);
        for (regret, norm) in regrets.iter().zip(after) {
            let bound = rho.sqrt() * norm + 2.0 * largest;
            assert!(*regret <= bound * (1.0 + 1e-9), "{regret} above {bound} at row {start}");
        }
    }
    stream.check().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn regret_and_forecasts_keep_their_bounds(
        stretches in prop::collection::vec((0..8u8, 1..700usize, -3..7i32), 1..5),
        unit in select(vec![1e-90, 1.0, 1e60]),
        loss in select(vec![
            Loss::Squared,
            Loss::Huber { delta: 1.0 },
            Loss::Quantile { tau: 0.5 },
            Loss::Quantile { tau: 0.9 },
        ]),
        batch in select(vec![1usize, 1, 7]),
        seed: u32,
    ) {
        assert_bounds(series(&stretches, unit, seed), loss, batch);
    }
}

#[test]
fn a_filter_that_never_fades_is_ridge_regression_on_every_instruction_set() {
    let layout = FeatureMap::new(&[1.0; 3], 2).layout();
    let (level, inputs, deviations, fourier) = (0.3, 0.3, 0.3, 0.3);
    let prior = Prior { transient: 0.3, level, inputs, deviations, fourier, ..Prior::STATIC };
    for (name, control) in Control::for_each_instruction_set() {
        for count in [2, 7, 8, 9, 30] {
            let mut random = Mt::new(count as u32);
            let mut filter = Kalman::new(prior, &layout, count, 1).unwrap();
            let mut gram = Mat::from_fn(count, count, |a, b| f64::from(a == b) / 0.3);
            let mut side = Mat::<f64>::zeros(count, 1);
            for _ in 0..60 {
                let (features, rest) = (&draws(&mut random, count), draws(&mut random, 2));
                let (target, precision) = (rest[0], rest[1] + 1.5);
                let residual = target - filter.predict(control.level, features, 0);
                filter.update(control.level, features, &[residual], precision);
                gram += Mat::from_fn(count, count, |a, b| precision * features[a] * features[b]);
                side += Mat::from_fn(count, 1, |a, _| precision * features[a] * target);
            }
            let exact = gram.llt(faer::Side::Lower).unwrap().solve(&side);
            for (feature, found) in filter.coefficients(0).iter().enumerate() {
                assert!((found - exact[(feature, 0)]).abs() < 1e-12, "{name}, {count} features");
            }
        }
    }
}

#[test]
fn slopes_are_those_of_the_features_even_where_deviations_share_one() {
    for count in [1, 5, 70] {
        let (map, mut random) = (FeatureMap::new(&[1.0; 4], count), Mt::new(1));
        let (inputs, deviations) = (draws(&mut random, 4), draws(&mut random, count));
        let coefficients = draws(&mut random, map.layout().fourier.end);
        let sum = |deviations: &[f64]| {
            aview1(&map.features(&inputs, deviations)).dot(&aview1(&coefficients))
        };
        let slopes = map.slopes(&coefficients);
        assert_eq!(slopes.len(), count);
        for (index, slope) in slopes.into_iter().enumerate() {
            let mut moved = deviations.clone();
            moved[index] += 1.0;
            assert!((sum(&moved) - sum(&deviations) - slope).abs() < 1e-12);
        }
    }
}

#[test]
fn quantiles_hold_their_weighted_levels_while_the_scores_grow() {
    let (mut quantiles, mut random, mut below) = (Quantiles::new(), Mt::new(2), [0.0; 3]);
    let levels = [0.05, 0.6, 0.95];
    for (row, noise) in draws(&mut random, 20_000).into_iter().enumerate() {
        let weight = if row % 2 == 0 { 0.2 } else { 1.8 };
        let score = noise * weight * (row as f64 / 6000.0).exp();
        for (share, level) in below.iter_mut().zip(levels) {
            *share += weight * f64::from(score < quantiles.bound(level)) / 20_000.0;
        }
        quantiles.learn(quantiles.rank(score, 0), weight, 1);
    }
    quantiles.check().unwrap();
    assert!(below.iter().zip(levels).all(|(a, b)| (a - b).abs() < 0.01), "{below:?}");
}

#[test]
fn runs_and_drift_do_not_look_shuffled() {
    for seed in 0..20 {
        let noise = draws(&mut Mt::new(seed), 1001);
        let passes = |value: &dyn Fn(usize) -> f64| looks_shuffled((0..1000).map(value)).unwrap();
        assert!(passes(&|row| noise[row]) && passes(&|row| f64::from(noise[row] > 0.98)));
        assert!(passes(&|_| 1.0));
        assert!(!passes(&|row| noise[row] + noise[row + 1]));
        assert!(!passes(&|row| noise[row] + row as f64 / 300.0));
    }
}
