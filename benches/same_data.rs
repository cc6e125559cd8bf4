//! Times the Rust API on the very table that `speed.py` gives to Python.
//!
//! The arguments are a file of little-endian floats, with 10 inputs, 6 predictions and the target
//! on each row, and the number of points on an axis. It prints the best time in seconds.

use std::error::Error;
use std::time::{Duration, Instant};

use mixcobra::ndarray::{Array, Array2, s};
use mixcobra::{Candidates, Features, Params, Strategy, Targets, VoteParams};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|word| word != "--bench").collect();
    // A plain `cargo bench` brings no table.
    let [path, points] = arguments.as_slice() else { return Ok(()) };
    let bytes = std::fs::read(path)?;
    let numbers: Vec<f64> = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
    let table = Array2::from_shape_vec((numbers.len() / 17, 17), numbers)?;
    let (inputs, predictions) =
        (table.slice(s![.., ..10]).to_owned(), table.slice(s![.., 10..16]).to_owned());

    let axis = Candidates::Given(Array::linspace(0.001, 10.0, points.parse()?).to_vec());
    let strategy = Strategy::Grid { alphas: axis.clone(), betas: axis };
    let params = Params::from(VoteParams::default().strategy(strategy));
    let (deadline, mut best) = (Instant::now() + Duration::from_secs(4), Duration::MAX);
    while Instant::now() < deadline {
        let start = Instant::now();
        params.fit(
            Features::new(inputs.view(), predictions.view()),
            Targets::Values(table.column(16).to_vec()),
        )?;
        best = best.min(start.elapsed());
    }
    println!("{}", best.as_secs_f64());
    Ok(())
}
