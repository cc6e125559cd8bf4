use std::path::PathBuf;

use mixcobra::ndarray::{Array2, s};
use mixcobra::{Error, Features, Label, Model};
use proptest::prelude::*;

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

#[test]
fn saving_writes_the_bytes_that_python_writes_and_leaves_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    for classifier in [false, true] {
        Model::from_bytes(&contents(classifier)).unwrap().save(&path).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), contents(classifier));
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

proptest! {
    #![proptest_config(config(20_000))]

    /// The checksum is made to match, so that the damage reaches the parser.
    #[test]
    fn a_forged_file_is_refused_or_predicts_finitely(
        classifier: bool,
        edits in prop::collection::vec((prop_oneof![0..200usize, 2000..2800usize], 0..3usize, prop::collection::vec(prop_oneof![any::<u8>(), Just(0xFF), 0..4u8], 0..10)), 1..4),
    ) {
        let mut bytes = contents(classifier);
        for (position, mode, patch) in edits {
            let start = (24 + position).min(bytes.len());
            let end = (start + [0, 1, patch.len()][mode]).min(bytes.len());
            bytes.splice(start..end, patch);
        }
        let (length, checksum) = (bytes.len() as u64 - 24, crc32fast::hash(&bytes[24..]));
        bytes.splice(12..24, length.to_le_bytes().into_iter().chain(checksum.to_le_bytes()));
        match Model::from_bytes(&bytes) {
            Ok(model) => {
                let (inputs, predictions) = (Array2::ones((2, model.widths().0)), Array2::ones((2, model.widths().1)));
                let outputs = model.evaluate(Features::new(inputs.view(), predictions.view()), &Default::default()).unwrap();
                prop_assert!(outputs.iter().all(|value| value.is_finite()));
            }
            Err(error) => prop_assert!(matches!(error, Error::CorruptFile(_)), "{error}"),
        }
    }
}
