//! Fits MixCOBRA in pure Rust, on two crude models that are each right on half of the line.

use mixcobra::ndarray::{Array1, Array2, Axis};
use mixcobra::{Features, Params, Targets};

fn truth(x: f64) -> f64 {
    if x < 0.0 { -x } else { x * x }
}

/// The inputs, and the two models' predictions for them.
fn observe(points: &Array1<f64>) -> (Array2<f64>, Array2<f64>) {
    let predictions = Array2::from_shape_fn((points.len(), 2), |(row, model)| {
        [-points[row], points[row].powi(2)][model]
    });
    (points.clone().insert_axis(Axis(1)), predictions)
}

fn main() -> mixcobra::Result<()> {
    let points = Array1::linspace(-2.0, 2.0, 500);
    let (inputs, predictions) = observe(&points);
    let noisy = points.iter().map(|&x| truth(x) + 0.1 * (1000.0 * x).sin()).collect();
    let model = Params::default()
        .fit(Features::new(inputs.view(), predictions.view()), Targets::Values(noisy))?;
    println!("{:?}", model.candidate());

    let queries = Array1::linspace(-1.5, 1.5, 4);
    let (inputs, predictions) = observe(&queries);
    for (x, guess) in
        queries.iter().zip(model.predict(Features::new(inputs.view(), predictions.view()))?)
    {
        println!("x = {x:4.1}: predicted {guess:.2}, true {:.2}", truth(*x));
    }
    Ok(())
}
