//! A service that blends forecasts, learns from each target when it comes, and survives a restart.
//!
//! The feed is simulated: a daily cycle, and three forecasters of which the best breaks on day 40.

use std::f64::consts::TAU;

use mixcobra::ndarray::Array2;
use mixcobra::{Control, Features, Model, Params, Result, StackParams, Targets, TimeOrder};

const DAY: usize = 24;

struct Feed {
    inputs: Array2<f64>,
    forecasts: Array2<f64>,
    load: Vec<f64>,
}

impl Feed {
    fn of(days: std::ops::Range<usize>) -> Self {
        let (first, rows) = (days.start * DAY, days.len() * DAY);
        let noise = |hour: usize, source: usize| ((hour * hour * (source + 3)) as f64).sin();
        let expected =
            |hour: usize| 50.0 + 10.0 * (TAU * hour as f64 / 24.0).sin() + 5.0 * noise(hour, 0);
        let forecast = |hour: usize, model: usize| match model {
            0 if hour >= 40 * DAY => 0.0,
            _ => expected(hour) + (0.5 + 2.0 * model as f64) * noise(hour, model + 1),
        };
        Self {
            inputs: Array2::from_shape_fn((rows, 1), |(row, _)| (row % DAY) as f64),
            forecasts: Array2::from_shape_fn((rows, 3), |(row, model)| {
                forecast(first + row, model)
            }),
            load: (first..first + rows).map(|hour| expected(hour) + noise(hour, 9)).collect(),
        }
    }

    fn rows(&self) -> Features<'_> {
        Features::new(self.inputs.view(), self.forecasts.view())
    }
}

fn main() -> Result<()> {
    let history = Feed::of(0..20);
    let params = Params::from(StackParams::default().time_order(TimeOrder::auto()));
    let mut model = params.fit(history.rows(), Targets::Values(history.load.clone()))?;

    println!("day  mean error  within the 90% interval");
    for day in 20..46 {
        let feed = Feed::of(day..day + 1);
        let blend = model.predict(feed.rows())?;
        let bounds = model.predict_interval(feed.rows(), 0.9, &Control::serial())?;

        // A day later the load is known.
        let error: f64 =
            blend.iter().zip(&feed.load).map(|(blend, load)| (blend - load).abs()).sum();
        let within = |hour: &usize| {
            (bounds[[*hour, 0, 0]]..=bounds[[*hour, 0, 1]]).contains(&feed.load[*hour])
        };
        println!(
            "{day:3}  {:10.2}  {:2} of {DAY}",
            error / DAY as f64,
            (0..DAY).filter(within).count()
        );
        model.partial_fit(feed.rows(), &Targets::Values(feed.load.clone()))?;

        // The bytes, or the file of `Model::save`, hold all that it needs to go on.
        model = Model::from_bytes(&model.to_bytes()?)?;
    }
    Ok(())
}
