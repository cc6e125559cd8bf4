use mixcobra::ndarray::{Array2, array};
use mixcobra::{Control, Distance, Loss, Normalizer, Targets};
use proptest::prelude::*;
use proptest::sample::select;

use crate::oracle;
use crate::problems::*;

fn distances() -> impl Strategy<Value = Distance> {
    use Distance::*;
    let powers = select(vec![0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 11.0, f64::INFINITY]);
    prop_oneof![
        select(vec![Euclidean, SquaredEuclidean, Manhattan, Cosine, Hamming]),
        powers.prop_map(|p| Minkowski { p }),
        (1..9usize).prop_map(|columns| Agreement { columns })
    ]
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn distance_matrices_match_the_definition(distance in distances(), height in 0..11usize, rows in 0..70usize, width in 1..200usize, seed: u64, ties: bool) {
        let width = if let Distance::Agreement { columns } = distance { columns + width % 5 } else { width };
        let mut random = Random::new(seed);
        let [x, y] = [height, rows].map(|rows| random.table(width, rows).reversed_axes().mapv(|x| if ties { x.round() } else { x }));
        for (name, control) in Control::for_each_instruction_set() {
            let matrix = distance.matrix(x.view(), y.view(), &control).unwrap();
            prop_assert_eq!(matrix.dim(), (height, rows));
            for ((a, b), found) in matrix.indexed_iter() {
                let expected = oracle::distance(distance, x.row(a), y.row(b));
                prop_assert!((found - expected).abs() <= 1e-13 * expected + 1e-15, "{name}: {found} against {expected}");
            }
            prop_assert!(distance.matrix(y.view(), y.view(), &control).unwrap().diag().iter().all(|&entry| entry == 0.0));
        }
    }

    #[test]
    fn kernels_match_the_definition(kernel in kernels(), distances in prop::collection::vec(prop_oneof![0.0..2.0, 0.0..900.0, Just(0.0)], 0..20)) {
        let mut weights = distances.clone();
        kernel.apply(&mut weights).unwrap();
        for (found, distance) in weights.iter().zip(distances) {
            let log = oracle::log_kernel(kernel, distance);
            prop_assert!((found - log.exp()).abs() <= 4e-15 * (1.0 - log.max(-800.0)) * log.exp() + 1e-306, "{found} at {distance}");
        }
    }

    #[test]
    fn class_losses_match_the_definition(count in 2..6usize, seed: u64, loss in select(vec![Loss::Squared, Loss::Absolute, Loss::Log, Loss::Hinge, Loss::ZeroOne])) {
        let mut random = Random::new(seed);
        let targets = Targets::Classes { codes: (0..9).map(|_| random.below(count)).collect(), count };
        let mut shares = Array2::from_shape_simple_fn((9, count), || (1 + random.below(3)) as f64);
        shares.outer_iter_mut().for_each(|mut row| row /= row.sum());
        for (row, found) in loss.of_rows(&targets, shares.view()).unwrap().into_iter().enumerate() {
            prop_assert!((found - oracle::loss(loss, &targets, row, shares.row(row).as_slice().unwrap())).abs() < 1e-14);
        }
    }
}

fn between(distance: Distance, a: [f64; 2], b: [f64; 2]) -> f64 {
    distance.matrix(array![a].view(), array![b].view(), &Control::new()).unwrap()[[0, 0]]
}

#[test]
fn distances_survive_offsets_and_extreme_scales() {
    assert_eq!(between(Distance::Euclidean, [1.7e9, 0.0], [1.7e9 + 10.0, 0.0]), 10.0);
    for scale in [1e-200, 1e200] {
        assert!(
            (between(Distance::Euclidean, [0.0; 2], [3.0 * scale, 4.0 * scale]) / scale - 5.0)
                .abs()
                < 1e-14
        );
        assert!((between(Distance::Cosine, [scale, 0.0], [0.0, scale]) - 1.0).abs() < 1e-15);
    }
    assert!(
        (between(Distance::Minkowski { p: 500.0 }, [0.0; 2], [30.0, 40.0]) - 40.0).abs() < 1e-12
    );
}

#[test]
fn standardising_ignores_constants_and_survives_huge_values() {
    let rows = array![[0.1 + 0.2, 1e300, 1.7e9], [0.3, -1e300, 1.7e9 + 2.0]];
    let scaling = Normalizer::Standard.for_inputs(rows.view(), None, 5.0, 6).unwrap();
    let unit = 0.5f64.sqrt();
    let expected = array![[0.0, unit, -unit], [0.0, -unit, unit]];
    assert!((scaling.apply(rows.view()).unwrap() - expected).iter().all(|gap| gap.abs() < 1e-15));
}
