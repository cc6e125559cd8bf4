//! Blends a CSV file of forecasts with a `ForecastBlender` that Python saved.
//!
//! ```sh
//! cargo run --release --example serve_panel blender.mixcobra 80 95 < forecasts.csv
//! ```
//!
//! The header names the columns of the fit, in any order. The cutoff and the bands may be left out.
//! The output has the id, the time, the blend, and the two ends of the interval of each level.

use std::error::Error;
use std::io::{stdin, stdout};
use std::process::ExitCode;

use csv::StringRecord;
use mixcobra::ndarray::Array2;
use mixcobra::panel::LongTable;
use mixcobra::{Column, Control, ForecastBlender, Kind, Value};

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Csv {
    header: StringRecord,
    rows: Vec<StringRecord>,
}

fn main() -> ExitCode {
    let outcome = serve().inspect_err(|error| eprintln!("{error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let usage = "usage: serve_panel BLENDER [LEVEL...] < forecasts.csv";
    let blender = ForecastBlender::load(arguments.next().ok_or(usage)?)?;
    let levels = arguments.map(|text| text.parse()).collect::<Result<Vec<f64>, _>>()?;
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(stdin());
    let header = reader.headers()?.clone();
    let csv = Csv { header, rows: reader.records().collect::<Result<_, _>>()? };

    let schema = blender.schema();
    let (id, time) = (csv.place(&schema.id)?, csv.place(&schema.time.name)?);
    // An id may come again in `ids`, so each row can bring its own.
    let ids: Vec<String> = csv.rows.iter().map(|row| row[id].into()).collect();
    let series: Vec<usize> = (0..ids.len()).collect();
    let new = ids.iter().filter(|id| blender.ids().binary_search(id).is_err());
    if let Some(first) = new.clone().next() {
        eprintln!("{} rows are of series without backtests, such as {first:?}", new.count());
    }
    let times = csv.read(&schema.time)?;
    let cutoffs = csv.has(&schema.cutoff.name).then(|| csv.read(&schema.cutoff)).transpose()?;
    let forecasts = csv.matrix(schema.models.iter().map(|model| csv.numbers(model)))?;
    let inputs = csv.matrix(schema.inputs.iter().map(|column| csv.read(column)))?;
    let widths = csv.matrix(schema.bands.iter().map(|band| {
        if !csv.has(&band.lower) && !csv.has(&band.upper) {
            eprintln!("the intervals do without the band {:?}", band.lower);
            return Ok(vec![f64::NAN; ids.len()]);
        }
        let ends = csv.numbers(&band.lower)?.into_iter().zip(csv.numbers(&band.upper)?);
        Ok(ends.map(|(lower, upper)| (upper - lower).abs()).collect())
    }))?;

    let mut table = LongTable::new(&ids, &series, &times, forecasts.view());
    table.cutoffs = cutoffs.as_deref();
    (table.widths, table.inputs) = (Some(widths.view()), Some(inputs.view()));
    let coverages: Vec<f64> = levels.iter().map(|level| level / 100.0).collect();
    let answers = blender.predict(&table, &coverages, &Control::new())?;

    let mut out = csv::Writer::from_writer(stdout());
    let ends =
        levels.iter().flat_map(|level| ["lo", "hi"].map(|end| format!("blend-{end}-{level}")));
    let names = [&schema.id, &schema.time.name, "blend"].map(String::from);
    out.write_record(names.into_iter().chain(ends))?;
    for (row, answer) in csv.rows.iter().zip(answers.outer_iter()) {
        let keys = [&row[id], &row[time]].map(String::from);
        out.write_record(keys.into_iter().chain(answer.iter().map(f64::to_string)))?;
    }
    Ok(out.flush()?)
}

impl Csv {
    fn has(&self, name: &str) -> bool {
        self.header.iter().any(|own| own == name)
    }

    fn place(&self, name: &str) -> Outcome<usize> {
        let places = (0..self.header.len()).filter(|&place| &self.header[place] == name);
        match places.collect::<Vec<_>>()[..] {
            [place] => Ok(place),
            _ => Err(format!("{name:?} must come once in the header {:?}", self.header).into()),
        }
    }

    fn read(&self, column: &Column) -> Outcome<Vec<f64>> {
        let place = self.place(&column.name)?;
        let number = |(number, row): (usize, &StringRecord)| {
            let value =
                if row[place].is_empty() { Value::Missing } else { Value::Text(&row[place]) };
            column.number_of(value).map_err(|error| format!("row {number}: {error}").into())
        };
        self.rows.iter().enumerate().map(number).collect()
    }

    fn numbers(&self, name: &str) -> Outcome<Vec<f64>> {
        self.read(&Column { name: name.into(), kind: Kind::Number })
    }

    fn matrix(&self, columns: impl Iterator<Item = Outcome<Vec<f64>>>) -> Outcome<Array2<f64>> {
        let columns = columns.collect::<Outcome<Vec<_>>>()?;
        let shape = (self.rows.len(), columns.len());
        Ok(Array2::from_shape_fn(shape, |(row, column)| columns[column][row]))
    }
}
