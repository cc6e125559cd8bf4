//! Serves a model whose queries bring their base predictions. `serve_csv.rs` runs the stored base
//! models instead.
//!
//! Each line of standard input is one query: its inputs, then its base predictions, with commas
//! between. Categories are text, dates are seconds since 1970 (negative before it), durations are
//! seconds, and an empty field is missing.
//!
//! Each line of output is the prediction, or the class probabilities. With a coverage, it goes on
//! with the interval or the set, and the three nearest training rows, with semicolons between.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mixcobra::ndarray::Array2;
use mixcobra::{Column, Control, Features, Kind, Model, Value};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let model =
        Model::load(arguments.next().ok_or("usage: serve MODEL [COVERAGE] < queries.csv")?)?;
    let coverage = arguments.next().map(|text| text.parse::<f64>()).transpose()?;
    let control = &Control::serial();
    for line in std::io::stdin().lines() {
        let line = line?;
        let mut fields = line.split(',').map(str::trim);
        let inputs = row(model
            .columns()
            .iter()
            .zip(&mut fields)
            .map(|(column, field)| number(column, field)))?;
        let predictions =
            row(fields.map(|field| Ok(if field.is_empty() { f64::NAN } else { field.parse()? })))?;
        let query = Features::new(inputs.view(), predictions.view());

        let mut answers = vec![joined(model.evaluate(query, control)?)];
        if let Some(coverage) = coverage {
            answers.push(match model.classes() {
                None => joined(model.predict_interval(query, coverage, control)?),
                Some(_) => {
                    joined(model.predict_set(query, coverage, false, control)?.mapv(u8::from))
                }
            });
            answers.push(joined(model.explain(query, 3, 0, control)?.rows));
        }
        println!("{}", answers.join(";"));
    }
    Ok(())
}

fn number(column: &Column, field: &str) -> Outcome<f64> {
    let value = match column.kind {
        _ if field.is_empty() => Value::Missing,
        Kind::Date { .. } | Kind::ZonedDate { .. } => Value::Date(date(field.parse()?)?),
        Kind::Duration => Value::Seconds(field.parse()?),
        _ => Value::Text(field),
    };
    Ok(column.number_of(value)?)
}

fn date(seconds: f64) -> Outcome<SystemTime> {
    let shift = if seconds < 0.0 { SystemTime::checked_sub } else { SystemTime::checked_add };
    let time = shift(&UNIX_EPOCH, Duration::try_from_secs_f64(seconds.abs())?);
    Ok(time.ok_or("a date is out of range")?)
}

fn row(numbers: impl Iterator<Item = Outcome<f64>>) -> Outcome<Array2<f64>> {
    let numbers = numbers.collect::<Outcome<Vec<f64>>>()?;
    Ok(Array2::from_shape_vec((1, numbers.len()), numbers)?)
}

fn joined(values: impl IntoIterator<Item: ToString>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}
