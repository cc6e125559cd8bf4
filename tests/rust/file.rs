use std::path::PathBuf;
use std::sync::LazyLock;

use mixcobra::ndarray::{Array2, s};
use mixcobra::{Error, Features, Label, Model};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::combiners::{MODELS, answers};
use crate::problems::config;

fn fixture(name: &str) -> PathBuf {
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

/// Files of both versions.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    MODELS
        .iter()
        .map(|model| model.to_bytes().unwrap())
        .chain([false, true].map(contents))
        .collect()
});

/// Most of a file is floats. Its lengths, indices and flags lie beside its small bytes.
fn structural_places(bytes: &[u8]) -> Vec<usize> {
    (24..bytes.len() - 1).filter(|&place| bytes[place] < 4 || bytes[place + 1] < 4).collect()
}

fn patches() -> impl Strategy<Value = Vec<u8>> {
    let floats = select(vec![f64::NAN, f64::INFINITY, -1e308, 1e308, 1e99, 0.0, -1.0, 5e-324]);
    prop_oneof![
        prop::collection::vec(prop_oneof![any::<u8>(), Just(0xFF), 0..4u8], 0..10),
        (0..80u8).prop_map(|byte| vec![byte]),
        floats.prop_map(|float| float.to_le_bytes().to_vec()),
    ]
}

proptest! {
    #![proptest_config(config(20_000))]

    /// The checksum is made to match, so that the damage reaches the parser.
    #[test]
    fn a_forged_file_is_refused_or_answers_without_a_panic(
        file: Index,
        edits in prop::collection::vec((any::<Index>(), any::<bool>(), 0..4usize, patches()), 1..3),
    ) {
        let mut bytes = file.get(&FILES).clone();
        for (place, anywhere, mode, patch) in edits {
            let start = if anywhere { 24 + place.index(bytes.len() - 24) } else { *place.get(&structural_places(&bytes)) };
            let end = (start + [0, 1, patch.len(), patch.len()][mode]).min(bytes.len());
            bytes.splice(start..end, patch);
        }
        let (length, checksum) = (bytes.len() as u64 - 24, crc32fast::hash(&bytes[24..]));
        bytes.splice(12..24, length.to_le_bytes().into_iter().chain(checksum.to_le_bytes()));
        match Model::from_bytes(&bytes) {
            Ok(model) => {
                let predicted = answers(&model).swap_remove(0).unwrap_or_default();
                prop_assert!(predicted.iter().all(|value| value.is_finite()), "{predicted:?}");
            }
            Err(error) => prop_assert!(matches!(error, Error::CorruptFile(_)), "{error}"),
        }
    }
}
