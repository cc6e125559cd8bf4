//! Prints the seconds that one query to a model file takes, for `benches/serving.py`.

use std::hint::black_box;
use std::time::Instant;

use mixcobra::ndarray::Array2;
use mixcobra::{Features, Model};

const QUERIES: u32 = 200;

fn main() -> mixcobra::Result<()> {
    let Some(path) = std::env::args().nth(1).filter(|argument| argument != "--bench") else {
        return Ok(());
    };
    let model = Model::load(path)?;
    let (inputs, columns) = model.widths();
    let (inputs, predictions) =
        (Array2::from_elem((1, inputs), 0.5), Array2::from_elem((1, columns), 14.0));
    let mut best = f64::INFINITY;
    for _ in 0..30 {
        let start = Instant::now();
        for _ in 0..QUERIES {
            black_box(model.predict(Features::new(inputs.view(), predictions.view()))?);
        }
        best = best.min(start.elapsed().as_secs_f64());
    }
    println!("{}", best / f64::from(QUERIES));
    Ok(())
}
