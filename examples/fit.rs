//! Fits, saves, loads and serves each estimator's combiner in pure Rust, on two crude models that
//! are each right on half of the line.
//!
//! The model files and their table go to the folder that is named, or to the temporary one.

use std::error::Error;
use std::path::PathBuf;

use mixcobra::ndarray::{Array1, Array2, Axis, concatenate};
use mixcobra::{Coding, Control, Features, FitOptions, Model, Params, Targets};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).map_or_else(std::env::temp_dir, PathBuf::from);
    let x = Array1::linspace(-2.0f64, 2.0, 300);
    let y = x.mapv(|x| if x < 0.0 { -x } else { x * x } + 0.2 * (1000.0 * x).sin());
    let inputs = x.clone().insert_axis(Axis(1));
    let values = concatenate![Axis(1), -&inputs, &inputs * &inputs];
    // For the classifiers, the question is whether y is above 1.
    let probabilities = values.mapv(|value| 1.0 / (1.0 + (4.0 - 4.0 * value).exp()));
    let labels = probabilities.mapv(f64::round);
    let numbers = Targets::Values(y.to_vec());
    let classes =
        Targets::Classes { codes: y.iter().map(|&y| usize::from(y > 1.0)).collect(), count: 2 };

    let combiners = [
        ("LocalStackingRegressor", Params::local_stacking(), Some(&inputs), Coding::Numbers),
        ("MixCOBRARegressor", Params::default(), Some(&inputs), Coding::Numbers),
        ("GradientCOBRA", Params::gradient_cobra(), None, Coding::Numbers),
        ("COBRARegressor", Params::cobra(), None, Coding::Numbers),
        (
            "LocalStackingClassifier",
            Params::local_stacking_classifier(),
            Some(&inputs),
            Coding::BinaryProbability,
        ),
        ("MixCOBRAClassifier", Params::default(), Some(&inputs), Coding::BinaryProbability),
        ("CombinedClassifier", Params::combined_classifier(), None, Coding::Labels { count: 2 }),
    ];
    for (name, params, inputs, coding) in combiners {
        let (predictions, targets) = match coding {
            Coding::Numbers => (&values, &numbers),
            Coding::BinaryProbability => (&probabilities, &classes),
            _ => (&labels, &classes),
        };
        let rows = Features {
            inputs: inputs.map(|inputs| inputs.view()),
            predictions: predictions.view(),
        };
        let options = FitOptions::default().coding(coding);
        let path = folder.join(name).with_extension("mixcobra");
        params.fit_with(rows, targets.clone(), options)?.0.save(&path)?;

        let (model, control) = (Model::load(path)?, &Control::new());
        let row = |table: &Array2<f64>| table.select(Axis(0), &[260]);
        let (input, prediction) = (inputs.map(row), row(predictions));
        let query = Features {
            inputs: input.as_ref().map(|input| input.view()),
            predictions: prediction.view(),
        };
        print!("{name}: at x = {:.2}, {:.2}", x[260], model.evaluate(query, control)?);
        match model.classes() {
            None => print!(" within {:.2}", model.predict_interval(query, 0.9, control)?),
            Some(_) => print!(" in the set {}", model.predict_set(query, 0.9, false, control)?),
        }
        println!(", from the rows {}", model.explain(query, 3, 0, control)?.rows);
    }

    let table = concatenate![Axis(1), inputs, values, probabilities, y.insert_axis(Axis(1))];
    let lines =
        table.outer_iter().map(|row| row.iter().map(f64::to_string).collect::<Vec<_>>().join(","));
    Ok(std::fs::write(folder.join("mixcobra.csv"), lines.collect::<Vec<_>>().join("\n"))?)
}
