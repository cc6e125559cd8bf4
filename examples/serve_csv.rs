//! Answers for the rows of a CSV file from one model file, with no Python.
//!
//! ```sh
//! cargo run --release --example serve_csv model.mixcobra < rows.csv
//! ```
//!
//! The header names the model's columns, in any order. Each line of output has a regressor's
//! prediction with its 90% interval, or a classifier's probabilities.

use std::error::Error;
use std::io::{stdin, stdout};

use mixcobra::{Control, Model, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let model = Model::load(std::env::args().nth(1).ok_or("usage: serve_csv MODEL < rows.csv")?)?;
    let (mut rows, mut out) =
        (csv::Reader::from_reader(stdin()), csv::Writer::from_writer(stdout()));
    let (names, control) = (rows.headers()?.clone(), Control::serial());
    for (number, row) in (1..).zip(rows.records()) {
        let row = row?;
        let cells =
            row.iter().map(|text| if text.is_empty() { Value::Missing } else { Value::Text(text) });
        let query = model.query(names.iter().zip(cells));
        let query = query.map_err(|error| format!("row {number}: {error}"))?;

        let mut answers: Vec<f64> =
            model.evaluate(query.features(), &control)?.into_iter().collect();
        if model.classes().is_none() {
            answers.extend(model.predict_interval(query.features(), 0.9, &control)?);
        }
        out.write_record(answers.iter().map(f64::to_string))?;
    }
    Ok(out.flush()?)
}
