//! Columns, the encoder and the search for copies.

use std::time::{Duration, UNIX_EPOCH};

use mixcobra::ndarray::{Array2, Axis, array};
use mixcobra::{Column, Encoder, Kind, Levels, Normalizer, Targets, Value, group_copies};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn category(names: impl IntoIterator<Item = impl ToString>) -> Column {
    let levels = Levels::new(names.into_iter().map(|name| name.to_string()).collect()).unwrap();
    Column { name: "town".into(), kind: Kind::Category { levels } }
}

/// Numbers spread evenly over 0 to 1, all different.
fn spread(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        ((row + 1) as f64 * (column as f64 + 1.5).sqrt()).fract()
    })
}

#[test]
fn a_cell_is_read_by_its_column() {
    let town = category(["Ayr", "ayr", "Ely", "07"]);
    let read = |text| town.number_of(Value::Text(text)).unwrap();
    assert_eq!([read("ayr"), read(" ELY"), read("7.0")], [1.0, 2.0, 3.0]);
    assert!(read("AYR") < 0.0 && read("Rye") < 0.0 && read("AYR") != read("Rye"));
    assert_eq!(town.number_of(Value::Number(7.0)).unwrap(), 3.0);

    let sold = Column { name: "sold".into(), kind: Kind::Date { format: String::new() } };
    let before = UNIX_EPOCH - Duration::from_secs(1461 * 86_400);
    assert_eq!(sold.number_of(Value::Date(before)).unwrap(), -4.0);
    assert!(sold.number_of(Value::Missing).unwrap().is_nan());
    let refusal = sold.number_of(Value::Number(3.0)).unwrap_err().to_string();
    assert!(refusal.contains("'sold'") && refusal.contains("not a date"), "{refusal}");
}

#[test]
fn many_levels_are_nearly_orthogonal_and_weigh_as_one_column() {
    let inputs = Array2::from_shape_fn((601, 1), |(row, _)| (row / 2) as f64);
    let encoder = Encoder::fit(Some(&[category(0..301)]), inputs.view(), None).unwrap();
    let encoded = encoder.encode(inputs.view()).unwrap();
    let products = encoded.dot(&encoded.t());
    for ((a, b), &product) in products.indexed_iter().filter(|((a, b), _)| *a.max(b) < 600) {
        assert!(if a / 2 == b / 2 { (product - 1.0).abs() < 1e-12 } else { product < 0.8 });
    }
    assert_eq!(products[[600, 600]], 0.0, "a level seen once counts for nothing");
    let mut scaling = Normalizer::Standard.fit(encoded.view(), None).unwrap();
    assert_eq!(encoder.balance(&mut scaling), 1);
    let variance = scaling.apply(encoded.view()).unwrap().var_axis(Axis(0), 0.0).sum();
    assert!((variance - 1.0).abs() < 1e-9);
}

#[test]
fn infinity_and_a_wrong_width_are_refused() {
    let encoder = Encoder::fit(None, array![[1.0, 2.0]].view(), None).unwrap();
    let refusal = encoder.encode(array![[1.0, f64::INFINITY]].view()).unwrap_err();
    assert!(refusal.to_string().contains("column 1 of X"));
    assert!(encoder.encode(array![[1.0]].view()).is_err());
}

#[test]
fn copies_share_a_group_and_join_the_groups_of_the_caller() {
    let once = spread(100, 3);
    let values = once.sum_axis(Axis(1)).to_vec();
    let targets = [Targets::Values(values.clone())];
    assert_eq!(group_copies(once.view(), &targets, None, None).unwrap(), None);

    let firsts: Vec<usize> = (0..200).map(|row| row % 100).collect();
    let targets = [Targets::Values(values.repeat(2))];
    for noise in [0.0, 1e-9, 1e-4] {
        let twice = once.select(Axis(0), &firsts) + noise * spread(200, 3);
        let found = group_copies(twice.view(), &targets, None, None).unwrap();
        assert_eq!(found.as_ref(), Some(&firsts));
        let pairs: Vec<usize> = (0..200).map(|row| row / 2).collect();
        let found = group_copies(twice.view(), &targets, None, Some(&pairs)).unwrap();
        assert_eq!(found, Some(firsts.iter().map(|row| row / 2 * 2).collect()));
    }
}

#[test]
fn copies_may_differ_in_a_column_with_ties() {
    let firsts: Vec<usize> = (0..200).map(|row| row % 100).collect();
    let mut twice = spread(100, 4).select(Axis(0), &firsts);
    let targets = [Targets::Values(twice.sum_axis(Axis(1)).to_vec())];
    for rows_in_a_batch in [100, 7, 2] {
        let batches = twice.column_mut(0).into_iter().enumerate();
        batches.for_each(|(row, batch)| *batch = (row / rows_in_a_batch) as f64);
        let found = group_copies(twice.view(), &targets, None, None).unwrap();
        assert_eq!(found.as_ref(), Some(&firsts));
    }
}

#[test]
fn near_copies_are_found_at_unequal_distances() {
    let firsts: Vec<usize> = (0..300).map(|row| row % 100).collect();
    let once = spread(100, 3).select(Axis(0), &firsts);
    let targets = [Targets::Values(once.sum_axis(Axis(1)).to_vec())];
    let noise = Array2::from_shape_fn((300, 3), |(row, _)| [0.0, 1e-7, 1e-4][row / 100]);
    let found = group_copies((once + noise).view(), &targets, None, None).unwrap().unwrap();
    // Hashing may miss a few.
    assert!(found.iter().zip(&firsts).filter(|(found, first)| found == first).count() > 290);
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_encoder_matches_a_plain_one(
        rows in prop::collection::vec((prop::option::of(-9.0..9.0), prop::option::of(0..6u8)), 12..40),
    ) {
        let cell = |(row, column): (usize, usize)| {
            [rows[row].0, rows[row].1.map(f64::from)][column].unwrap_or(f64::NAN)
        };
        let inputs = Array2::from_shape_fn((rows.len(), 2), cell);
        let columns = [Column { name: "size".into(), kind: Kind::Number }, category(0..6)];
        let encoded = Encoder::fit(Some(&columns), inputs.view(), None)?.encode(inputs.view())?;

        let known: Vec<f64> = rows.iter().filter_map(|row| row.0).collect();
        let count = |level| rows.iter().filter(|row| row.1 == level).count();
        let levels: Vec<_> = [None].into_iter().chain((0..6).map(Some)).filter(|&known| count(known) > 1).collect();
        prop_assume!(known.len() > 1 && levels.len() > 1);
        for (found, (size, level)) in encoded.outer_iter().zip(&rows) {
            let mean = known.iter().sum::<f64>() / known.len() as f64;
            prop_assert!((found[0] - size.unwrap_or(mean)).abs() < 1e-12);
            prop_assert!(found.iter().skip(1).copied().eq(levels.iter().map(|known| f64::from(known == level))));
        }
    }

    #[test]
    fn a_row_is_grouped_with_an_earlier_one_whatever_the_cells(
        values in prop::collection::vec(prop::sample::select(&[0.0, 1.0, 2.5, -1e100, 1e-300, 7e3][..]), 1..90),
        cell in prop::sample::select(&[f64::NAN, f64::INFINITY, -0.0, 1e308][..]),
    ) {
        let inputs = spread(values.len(), 2).mapv(|x| if x < 0.5 { cell } else { x });
        let found = group_copies(inputs.view(), &[Targets::Values(values)], None, None)?;
        prop_assert!(found.iter().flatten().enumerate().all(|(row, &first)| first <= row));
    }
}
