//! A file that holds its base models answers from the raw row alone.

use std::time::{Duration, UNIX_EPOCH};

use mixcobra::ndarray::{array, s};
use mixcobra::{Column, Control, Error, Features, Kind, Model, Value};

use crate::file::fixture;

fn model() -> Model {
    Model::load(fixture("served_vote.mixcobra")).unwrap()
}

const ROW: [(&str, Value); 4] = [
    ("a", Value::Number(0.5)),
    ("town", Value::Text("Ely")),
    ("shop", Value::Text("shop 3")),
    ("b", Value::Missing),
];

#[test]
fn rows_by_name_get_the_answers_that_python_gave() {
    for name in ["served_vote", "served_stack", "served_classes", "served_gate"] {
        let model = Model::load(fixture(&format!("{name}.mixcobra"))).unwrap();
        let mut table = csv::Reader::from_path(fixture(&format!("{name}.csv"))).unwrap();
        let (names, width) = (table.headers().unwrap().clone(), model.table_columns().len());
        let rows: Vec<_> = table.records().map(Result::unwrap).collect();
        assert_eq!(rows.len(), 10);
        for row in rows {
            let cells = row
                .iter()
                .map(|text| if text.is_empty() { Value::Missing } else { Value::Text(text) });
            let mut cells: Vec<_> = names.iter().zip(cells).take(width).collect();
            cells.reverse();
            let query = model.query(cells).unwrap();
            let found = model.evaluate(query.features(), &Control::new()).unwrap();
            assert_eq!(found.len(), row.len() - width);
            for (found, expected) in found.iter().zip(row.iter().skip(width)) {
                assert!(
                    (found - expected.parse::<f64>().unwrap()).abs() < 1e-12,
                    "{name}: {row:?}"
                );
            }
        }
    }
}

#[test]
fn a_column_that_is_missing_unknown_or_repeated_is_named() {
    let error = |cells: &[(&str, Value)]| model().query(cells.to_vec()).unwrap_err().to_string();
    assert_eq!(error(&ROW[1..]), "column 'a' of X is missing");
    assert_eq!(error(&[ROW[0], ROW[0]]), "column 'a' of X is given twice");
    assert_eq!(error(&[("c", Value::Missing)]), "column 'c' of X was not there at fit");
    assert!(error(&[("a", Value::Text("half"))]).contains("'half', which is not a number"));
    assert!(error(&[("a", Value::Text("inf")), ROW[1], ROW[2], ROW[3]]).contains("infinity"));
}

#[test]
fn given_predictions_replace_a_stored_model_and_stand_in_for_a_missing_one() {
    let (model, control, given) = (model(), &Control::new(), array![[7.0]]);
    let (inputs, name) = (model.read_row(ROW).unwrap(), model.names().models[1].as_str());
    let mut expected = model.base_predictions(inputs.view(), &[], control).unwrap();
    expected.slice_mut(s![.., 1..2]).assign(&given);
    let found = model.base_predictions(inputs.view(), &[(name, given.view())], control).unwrap();
    assert_eq!(found, expected);
    assert!(model.base_predictions(inputs.view(), &[("other", given.view())], control).is_err());

    let bare = Model::load(fixture("regressor_v1.mixcobra")).unwrap();
    let (inputs, names) = (array![[0.0, 1.0, 0.5]], &bare.names().models);
    let all: Vec<_> = names.iter().map(|name| (name.as_str(), given.view())).collect();
    assert_eq!(
        bare.base_predictions(inputs.view(), &all, control).unwrap(),
        array![[7.0, 7.0, 7.0]]
    );
    let outcome = bare.base_predictions(inputs.view(), &all[..2], control);
    assert!(matches!(outcome, Err(Error::MissingBaseModel(name)) if name == names[2]));
}

#[test]
fn a_model_without_its_rows_answers_alike_and_does_not_learn() {
    let (model, control) = (model(), &Control::new());
    let mut light =
        Model::from_bytes(&model.without_rows(control).unwrap().to_bytes().unwrap()).unwrap();
    let query = light.query(ROW).unwrap();
    let rows: Features = query.features();
    assert_eq!(
        light.predict_interval(rows, 0.8, control).unwrap(),
        model.predict_interval(rows, 0.8, control).unwrap()
    );
    assert!(light.explain(rows, 3, 0, control).unwrap().rows.is_empty());
    let error = light.partial_fit(rows, &mixcobra::Targets::Values(vec![1.0])).unwrap_err();
    assert!(error.to_string().contains("without its rows"), "{error}");
}

#[test]
fn dates_and_durations_as_text_equal_their_values() {
    let column = |kind| Column { name: "when".into(), kind };
    let date = |format: &str| column(Kind::Date { format: format.into() });
    let march =
        |seconds: u64| Value::Date(UNIX_EPOCH + Duration::from_secs(1_583_020_800 + seconds));
    let duration = || column(Kind::Duration);
    for (column, text, value) in [
        (date(""), "2020-03-01", march(0)),
        (date(""), " 2020-03 ", march(0)),
        (date(""), "2020/3/1", march(0)),
        (date(""), "2020-03-01 00:01:05", march(65)),
        (date(""), "2020-03-01T02:00:00+01:00", march(3600)),
        (date(""), "2020-03-01T01:00Z", march(3600)),
        (date(""), "NaT", Value::Missing),
        (date("%d/%m/%Y %I:%M %p"), "1/03/2020 1:00 PM", march(13 * 3600)),
        (date("%d/%m/%Y"), "2020-03-01", march(0)),
        (date("%b %Y"), "mar 2020", march(0)),
        (duration(), "3 days 04:00:00", Value::Seconds(273_600.0)),
        (duration(), "-1 days +23:00:00", Value::Seconds(-3600.0)),
        (duration(), "1 day, 0:00:01.5", Value::Seconds(86_401.5)),
        (duration(), "90 min", Value::Seconds(5400.0)),
        (duration(), "PT90M", Value::Seconds(5400.0)),
    ] {
        let found = column.number_of(Value::Text(text)).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(found.to_bits(), column.number_of(value).unwrap().to_bits(), "{text}");
    }
    let zoned = column(Kind::ZonedDate { format: String::new(), offsets: vec![(0, 3600)] });
    for (column, text) in [
        (zoned, "2020-03-01"),
        (date(""), "01/03/2020"),
        (date(""), "2020-02-30"),
        (date(""), "3/1/20"),
        (date(""), "12/05"),
        (date("%d/%m/%Y"), "13/03/20"),
        (duration(), "90"),
    ] {
        assert!(column.number_of(Value::Text(text)).is_err(), "{text}");
    }
}
