//! Whatever a damaged file decodes to is refused, or answers without a panic.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;
use crate::runtime::error::Result;
use crate::runtime::stored;
use crate::uncertainty::{Novelty, Sets};

fn survives_damage<T: Serialize + DeserializeOwned, A: PartialEq + std::fmt::Debug>(
    fitted: &T,
    check: impl Fn(&T) -> Result<()>,
    answer: impl Fn(&T) -> A,
) {
    let mut bytes = stored::encode(fitted, 0).unwrap();
    assert_eq!(answer(&stored::decode(&bytes).unwrap()), answer(fitted));
    for place in (0..bytes.len()).step_by(bytes.len().div_ceil(4000)) {
        let kept = bytes[place];
        for damage in [0, 0x7f, 0xff, kept ^ 1] {
            bytes[place] = damage;
            if let Some(found) = stored::decode(&bytes).ok().filter(|found| check(found).is_ok()) {
                answer(&found);
            }
        }
        bytes[place] = kept;
    }
}

#[test]
fn damaged_files_cause_no_panic() {
    let (problem, control) = (Problem::new(80, 2, 0, fanning), Control::serial());
    let queries = problem.select(&[0, 1, 2]).in_units(|y| 5.0 * y);
    survives_damage(
        &problem.fit(),
        |found| found.check(2, 3),
        |found| queries.intervals(found, 0.9),
    );
    survives_damage(
        &Novelty::fit(problem.sample(), &control).unwrap(),
        |found| found.check(2, 3),
        |found| found.of(queries.inputs.view(), &control).unwrap(),
    );
    let shares = Array2::eye(4);
    survives_damage(
        &ranks::fitted_sets(40, 0),
        |found: &Sets| found.check(Some(4)),
        |found| [false, true].map(|each| found.sets(shares.view(), 0.5, each).unwrap()),
    );
}
