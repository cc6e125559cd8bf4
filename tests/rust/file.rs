use std::cell::Cell;
use std::path::PathBuf;
use std::sync::LazyLock;

use mixcobra::ndarray::{Array2, s};
use mixcobra::{Error, Features, Label, Model};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use rmpv::Value;

use crate::combiners::{MODELS, answers};
use crate::problems::config;

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "fixtures", name].iter().collect()
}

fn contents(classifier: bool) -> Vec<u8> {
    std::fs::read(fixture(if classifier {
        "classifier_v1.mixcobra"
    } else {
        "regressor_v1.mixcobra"
    }))
    .unwrap()
}

#[test]
fn files_that_python_wrote_predict_as_python_did() {
    for name in ["regressor_v1", "classifier_v1"] {
        let text = std::fs::read_to_string(fixture(&format!("{name}.csv"))).unwrap();
        let numbers: Vec<f64> =
            text.split([',', '\n']).filter_map(|number| number.trim().parse().ok()).collect();
        let table = Array2::from_shape_vec((5, numbers.len() / 5), numbers).unwrap();
        let model = Model::load(fixture(&format!("{name}.mixcobra"))).unwrap();
        let queries = Features::new(table.slice(s![.., ..3]), table.slice(s![.., 3..6]));
        let gaps = model.evaluate(queries, &Default::default()).unwrap() - table.slice(s![.., 6..]);
        assert!(gaps.iter().all(|gap| gap.abs() < 1e-12), "{gaps}");
        assert_eq!(model.names().inputs, ["a", "b", "c"]);
    }
    assert_eq!(
        Model::from_bytes(&contents(true)).unwrap().names().classes[1],
        Label::Text("low".into())
    );
}

fn all_answers(model: &Model) -> Vec<Vec<f64>> {
    answers(model).into_iter().map(Result::unwrap).collect()
}

#[test]
fn every_model_answers_alike_from_its_file_and_leaves_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    let migrated =
        [false, true].map(|classifier| Model::from_bytes(&contents(classifier)).unwrap());
    for model in MODELS.iter().chain(&migrated) {
        model.save(&path).unwrap();
        let stored = Model::load(&path).unwrap();
        assert_eq!(all_answers(&stored), all_answers(model));
        assert_eq!(stored.to_bytes().unwrap(), std::fs::read(&path).unwrap());
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert!(matches!(Model::load(&path).unwrap().save(path.join("nowhere")), Err(Error::Io(_))));
}

#[test]
fn every_truncation_and_every_changed_byte_is_noticed() {
    let whole = contents(true);
    for position in 0..whole.len() {
        assert!(matches!(Model::from_bytes(&whole[..position]), Err(Error::CorruptFile(_))));
        let mut altered = whole.clone();
        altered[position] ^= 0x10;
        match Model::from_bytes(&altered) {
            Err(Error::NewerFile { .. }) => assert!((8..12).contains(&position)),
            outcome => assert!(matches!(outcome, Err(Error::CorruptFile(_)))),
        }
    }
}

/// The files that `make.py` wrote, with each format from 2 on.
fn released() -> Vec<Vec<u8>> {
    let paths = (2..10).flat_map(|format| {
        ["vote", "stack", "vote_stream"].map(|name| fixture(&format!("{name}_v{format}.mixcobra")))
    });
    paths.filter(|path| path.exists()).map(|path| std::fs::read(path).unwrap()).collect()
}

/// Files that hold every step of a base model.
fn served() -> [Vec<u8>; 2] {
    ["served_vote.mixcobra", "served_classes.mixcobra"]
        .map(|name| std::fs::read(fixture(name)).unwrap())
}

/// Files of this release.
static CURRENT: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| MODELS.iter().map(|model| model.to_bytes().unwrap()).collect());

/// Files of every format.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    released().into_iter().chain([false, true].map(contents)).chain(CURRENT[..4].to_vec()).collect()
});

/// Makes the length and the checksum match, so that damage reaches the parser.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (bytes.len() as u64 - 24, crc32fast::hash(&bytes[24..]));
    bytes.splice(12..24, length.to_le_bytes().into_iter().chain(checksum.to_le_bytes()));
    bytes
}

fn is_refused_or_answers(bytes: Vec<u8>) -> Result<bool, TestCaseError> {
    match Model::from_bytes(&sealed(bytes)) {
        Ok(model) => {
            let predicted = answers(&model).swap_remove(0).unwrap_or_default();
            prop_assert!(predicted.iter().all(|value| value.is_finite()), "{predicted:?}");
            // Enough rows for each way through a tree.
            let shape = (17, model.table_columns().len());
            let rows = Array2::from_shape_fn(
                shape,
                |(row, _)| if row == 1 { f64::NAN } else { row as f64 },
            );
            for rows in [rows.view(), rows.slice(s![..1, ..])] {
                let predictions = model.base_predictions(rows, &[], &Default::default());
                prop_assert!(!predictions.unwrap_or_default().iter().any(|x| x.is_infinite()));
            }
            Ok(true)
        }
        Err(Error::CorruptFile(_) | Error::NewerSection { .. }) => Ok(false),
        Err(error) => Err(TestCaseError::fail(error.to_string())),
    }
}

#[test]
fn released_files_open_and_are_stored_again() {
    assert!(released().len() >= 3);
    for bytes in released() {
        let model = Model::from_bytes(&bytes).unwrap();
        let again = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
        assert_eq!(all_answers(&again), all_answers(&model));
        assert_eq!(again.names().inputs[..2], ["a", "b"]);
    }
}

#[test]
fn nesting_is_limited() {
    // An unknown field that holds a list within a list, a million deep.
    let payload = [&b"\x81\xa1x"[..], &[0x91; 1_000_000], &[0]].concat();
    let error = Model::from_bytes(&sealed([&CURRENT[0][..24], &payload].concat())).unwrap_err();
    assert!(error.to_string().contains("depth limit"), "{error}");
}

/// Most of a file is floats. Its lengths, indices and flags lie beside its small bytes.
fn structural_places(bytes: &[u8]) -> Vec<usize> {
    (24..bytes.len() - 1).filter(|&place| bytes[place] < 4 || bytes[place + 1] < 4).collect()
}

fn floats() -> impl Strategy<Value = f64> {
    select(vec![f64::NAN, f64::INFINITY, -1e308, 1e308, 1e99, 0.0, -1.0, 5e-324])
}

fn patches() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        prop::collection::vec(prop_oneof![any::<u8>(), Just(0xFF), 0..4u8], 0..10),
        (0..80u8).prop_map(|byte| vec![byte]),
        floats().prop_map(|float| float.to_le_bytes().to_vec()),
    ]
}

proptest! {
    #![proptest_config(config(10_000))]

    #[test]
    fn a_file_with_forged_bytes_is_refused_or_answers_without_a_panic(
        file: Index,
        edits in prop::collection::vec((any::<Index>(), any::<bool>(), 0..4usize, patches()), 1..3),
    ) {
        let mut bytes = file.get(&FILES).clone();
        for (place, anywhere, mode, patch) in edits {
            let start = if anywhere { 24 + place.index(bytes.len() - 24) } else { *place.get(&structural_places(&bytes)) };
            let end = (start + [0, 1, patch.len(), patch.len()][mode]).min(bytes.len());
            bytes.splice(start..end, patch);
        }
        is_refused_or_answers(bytes)?;
    }
}

/// A base model has a name and steps, and a step is a map with one field, its kind.
fn is_model_or_step(value: &Value) -> bool {
    value.as_map().is_some_and(|fields| fields.len() == 1 || !value["steps"].is_nil())
}

/// Adds the way to each value within `value`. Of a list of like elements it takes the first and the last.
fn find_paths(value: &Value, path: &mut Vec<usize>, paths: &mut Vec<Vec<usize>>) {
    let children: Vec<_> = match value {
        Value::Map(fields) => fields.iter().map(|(_, field)| field).enumerate().collect(),
        Value::Array(list) => {
            let is_end = |at: usize| at == 0 || at + 1 == list.len();
            list.iter()
                .enumerate()
                .filter(|(at, item)| is_end(*at) || is_model_or_step(item))
                .collect()
        }
        _ => Vec::new(),
    };
    for (at, child) in children {
        path.push(at);
        paths.push(path.clone());
        find_paths(child, path, paths);
        path.pop();
    }
}

/// Changes one value, mostly into another of its type, so that the damage reaches the checks.
fn forge(value: &mut Value, path: &[usize], choice: Index, float: f64) {
    match (value, path) {
        (Value::Map(fields), [at, rest @ ..]) => forge(&mut fields[*at].1, rest, choice, float),
        (Value::Array(list), [at, rest @ ..]) => forge(&mut list[*at], rest, choice, float),
        (Value::Boolean(flag), _) => *flag = !*flag,
        (Value::F64(number), _) => *number = float,
        (Value::Integer(number), _) => {
            let old = number.as_u64().unwrap_or(0);
            let others = [0, 1, old.saturating_sub(1), old + 1, 2 * old, 1 << 31, u64::MAX];
            *number = (*choice.get(&others)).into();
        }
        (Value::Binary(bytes), _) => match (choice.index(4), bytes.len() / 8) {
            (0, _) | (_, 0) => bytes.extend(float.to_le_bytes()),
            (1, count) => bytes.truncate(8 * (count - 1)),
            (2, count) => *bytes = float.to_le_bytes().repeat(count),
            (_, count) => {
                bytes[8 * choice.index(count)..][..8].copy_from_slice(&float.to_le_bytes())
            }
        },
        (Value::Array(list), _) => match choice.index(3) {
            0 => list.clear(),
            1 => drop(list.pop()),
            _ => list.extend(list.first().cloned()),
        },
        (Value::Map(fields), _) if fields.len() > 1 && choice.index(2) == 0 => {
            fields.remove(choice.index(2 * fields.len()));
        }
        (other, _) => *other = Value::Nil,
    }
}

#[test]
fn a_file_with_a_forged_value_is_refused_or_answers_without_a_panic() {
    forge_values(&CURRENT, |_| true);
}

#[test]
fn a_file_with_a_forged_base_model_is_refused_or_answers_without_a_panic() {
    forge_values(&served(), |part| part == "base_models");
}

/// Forges values within the `chosen` parts of each file's payload.
fn forge_values(files: &[Vec<u8>], chosen: fn(&str) -> bool) {
    let files = files.iter().map(|bytes| {
        let (payload, mut paths) = (rmpv::decode::read_value(&mut &bytes[24..]).unwrap(), vec![]);
        find_paths(&payload, &mut Vec::new(), &mut paths);
        paths.retain(|path| chosen(payload.as_map().unwrap()[path[0]].0.as_str().unwrap()));
        (payload, paths)
    });
    let (files, outcomes) = (files.collect::<Vec<_>>(), [Cell::new(0), Cell::new(0)]);
    let cases = (any::<[Index; 3]>(), floats());
    let outcome = TestRunner::new(config(10_000)).run(&cases, |([file, path, choice], float)| {
        let (payload, paths) = file.get(&files);
        let (mut payload, mut bytes) = (payload.clone(), CURRENT[0][..24].to_vec());
        forge(&mut payload, path.get::<Vec<_>>(paths), choice, float);
        rmpv::encode::write_value(&mut bytes, &payload).unwrap();
        outcomes[usize::from(is_refused_or_answers(bytes)?)].update(|count| count + 1);
        Ok(())
    });
    outcome.unwrap();
    let [refused, opened] = outcomes.map(Cell::into_inner);
    assert!(opened > refused / 20 && refused > opened / 2, "{opened} opened, {refused} refused");
}
