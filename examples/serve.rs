//! Serves a model that Python saved with `mixcobra.save_model`.
//!
//! Each line of standard input is one query: its inputs, then its base predictions, with commas
//! between. Each line of output is its prediction, or its class probabilities.

use std::error::Error;

use mixcobra::ndarray::{Axis, aview1};
use mixcobra::{Control, Features, Model};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: serve MODEL < queries.csv")?;
    let model = Model::load(path)?;
    for line in std::io::stdin().lines() {
        let numbers: Vec<f64> =
            line?.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>()?;
        let (inputs, predictions) =
            numbers.split_at_checked(model.widths().0).ok_or("too few numbers on a line")?;
        let query = Features::new(
            aview1(inputs).insert_axis(Axis(0)),
            aview1(predictions).insert_axis(Axis(0)),
        );
        let outputs: Vec<String> =
            model.evaluate(query, &Control::serial())?.iter().map(f64::to_string).collect();
        println!("{}", outputs.join(","));
    }
    Ok(())
}
