//! Blends the forecasts of many series at every horizon. `docs/panels.md` has the method.
//!
//! | File | Job |
//! | --- | --- |
//! | `table`, `calendar`, `rows` | The caller's table, each row's step, and the backtests in order |
//! | `history`, `case`, `sample` | A series' past, a row's features, and the rows that are fitted on |
//! | `blend`, `intervals`, `newton` | The forecast, its intervals, and their solver |
//! | `predictor`, `validation` | Training and answering; the folds |
//! | `file` | The stored form |

mod blend;
mod calendar;
mod case;
mod file;
mod history;
mod intervals;
mod newton;
mod predictor;
mod rows;
mod sample;
mod table;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use self::calendar::Calendar;
use self::predictor::{Answer, Predictor, Query};
use self::rows::{Renumbering, Rows};
pub use self::table::LongTable;
use crate::runtime::error::{Error, Result, require, require_all, require_some};
use crate::runtime::memory::{Grow, TryVec, check_allocation, zeros};
use crate::runtime::stored::{self, Lazy};
use crate::{Column, Control, Errors, Kind, Levels, Loss};

/// The names of a long table's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The column that names the series.
    #[serde(with = "stored::text")]
    pub id: String,
    /// The column of times, which are dates or numbers.
    pub time: Column,
    /// The column of cutoffs, of the same kind.
    pub cutoff: Column,
    /// The column of targets.
    #[serde(with = "stored::text")]
    pub target: String,
    /// The column of each model's forecasts.
    #[serde(with = "stored::texts")]
    pub models: Vec<String>,
    /// The models' own bands that the intervals read.
    #[serde(with = "stored::list")]
    pub bands: Vec<Band>,
    /// The inputs that are known ahead, such as a promotion.
    #[serde(with = "stored::list")]
    pub inputs: Vec<Column>,
}

/// The two columns of a model's own band, whose difference is its width.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Band {
    /// Such as `Theta-lo-80`.
    #[serde(with = "stored::text")]
    pub lower: String,
    /// Such as `Theta-hi-80`.
    #[serde(with = "stored::text")]
    pub upper: String,
}

impl Schema {
    /// statsforecast's names, with times that are numbers, and no bands or inputs.
    pub fn new(models: Vec<String>) -> Self {
        let number = |name: &str| Column { name: name.into(), kind: Kind::Number };
        let (id, target) = ("unique_id".into(), "y".into());
        Self {
            id,
            time: number("ds"),
            cutoff: number("cutoff"),
            target,
            models,
            bands: vec![],
            inputs: vec![],
        }
    }

    /// Gives each category input the `names` that it lacks, and tells which numbers that changes.
    fn add_levels(&mut self, names: &[Vec<String>]) -> Result<Vec<Renumbering>> {
        let add = |(column, names): (&mut Column, &Vec<String>)| {
            let Kind::Category { levels } = &mut column.kind else { return Ok(Vec::new()) };
            // A name without a level is read as a negative hash, which its spellings share.
            let numbered = names.iter().map(|name| (levels.number_of(name), name));
            let mut unseen = numbered.filter(|&(number, _)| number < 0.0).try_vec()?;
            unseen.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
            unseen.dedup_by_key(|own| own.0);
            let (mut all, mut changes) = (levels.names().iter().cloned().try_vec()?, Vec::new());
            for (hash, name) in unseen {
                changes.try_push((hash, all.len() as f64))?;
                all.try_push(name.clone())?;
            }
            *levels = Levels::new(all)?;
            Ok(changes)
        };
        self.inputs.iter_mut().zip(names).map(add).collect()
    }

    fn check(&self) -> Result<()> {
        require_some("the list of models", self.models.len())?;
        self.inputs.iter().chain([&self.time, &self.cutoff]).try_for_each(Column::check)
    }
}

/// How a [`ForecastBlender`] is fitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub(crate) loss: Loss,
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { loss: Loss::Absolute, low: f64::NEG_INFINITY, high: f64::INFINITY, seed: 0 }
    }
}

impl Settings {
    /// The absolute (by default), squared, Huber or quantile loss of the scaled errors.
    #[must_use]
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss, ..self }
    }

    /// Forecasts and intervals stay within these. Either may be infinite.
    #[must_use]
    pub fn bounds(self, low: f64, high: f64) -> Self {
        Self { low, high, ..self }
    }

    /// Draws the rows that the shared coefficients are fitted on, where there are over 50,000.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn check(&self) -> Result<()> {
        if !matches!(
            self.loss,
            Loss::Absolute | Loss::Squared | Loss::Huber { .. } | Loss::Quantile { .. }
        ) {
            let request = "loss but mae, mse, huber and quantile";
            return Err(Error::WrongMethod { method: "a forecast blender", request });
        }
        self.loss.check()?;
        require(self.low < self.high, "the lower of bounds", "below the upper", self.low)
    }
}

/// Blends several models' forecasts of many series, with intervals.
///
/// ```
/// use mixcobra::ndarray::array;
/// use mixcobra::panel::{LongTable, Schema, Settings};
/// use mixcobra::{Control, ForecastBlender};
///
/// let ids = ["shop".to_string()];
/// let forecasts = array![[10.2, 14.0], [10.9, 15.0], [12.1, 7.0], [13.0, 9.0]];
/// let mut backtests = LongTable::new(&ids, &[0; 4], &[1.0, 2.0, 3.0, 4.0], forecasts.view());
/// backtests.cutoffs = Some(&[0.0, 0.0, 2.0, 2.0]);
/// backtests.targets = Some(&[10.0, 11.0, 12.0, 13.0]);
/// let (schema, control) = (Schema::new(vec!["good".into(), "poor".into()]), Control::new());
/// let blender = ForecastBlender::fit(schema, Settings::default(), &backtests, &control)?;
///
/// let next = array![[14.0, 20.0]];
/// let answer = blender.predict(&LongTable::new(&ids, &[0], &[5.0], next.view()), &[0.8], &control)?;
/// let [forecast, lower, upper] = [0, 1, 2].map(|column| answer[[0, column]]);
/// assert!(lower < forecast && forecast < upper && forecast < 15.5);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone)]
pub struct ForecastBlender {
    schema: Schema,
    pub(crate) settings: Settings,
    calendar: Calendar,
    /// The names of the series, sorted.
    ids: Arc<Vec<String>>,
    predictor: Arc<Predictor>,
    /// What `partial_fit` adds to. A file may leave it out.
    rows: Option<Arc<Rows>>,
    held_out: Lazy<Array2<f64>>,
}

impl ForecastBlender {
    /// Learns from backtests, which need cutoffs and targets. A row without a target is skipped.
    pub fn fit(
        schema: Schema,
        settings: Settings,
        backtests: &LongTable,
        control: &Control,
    ) -> Result<Self> {
        schema.check()?;
        settings.check()?;
        Self::train(&schema, settings, None, backtests, &[], control)
    }

    /// Adds windows, with the same result as one fit on all of them. An error changes nothing.
    pub fn partial_fit(&mut self, backtests: &LongTable, control: &Control) -> Result<()> {
        self.partial_fit_with_levels(backtests, &[], control)
    }

    /// [`Self::partial_fit`] that also learns new levels. `names` has for each input the texts
    /// that it holds in `backtests`, which are read with the present [`Self::schema`].
    pub fn partial_fit_with_levels(
        &mut self,
        backtests: &LongTable,
        names: &[Vec<String>],
        control: &Control,
    ) -> Result<()> {
        let (earlier, mut schema) = (self.rows()?.table(&self.ids), self.schema.clone());
        let changes = schema.add_levels(names)?;
        *self = Self::train(&schema, self.settings, Some(earlier), backtests, &changes, control)?;
        Ok(())
    }

    fn train(
        schema: &Schema,
        settings: Settings,
        earlier: Option<LongTable>,
        backtests: &LongTable,
        changes: &[Renumbering],
        control: &Control,
    ) -> Result<Self> {
        backtests.check(schema)?;
        backtests.cutoffs.ok_or(Error::Empty("the column of cutoffs"))?;
        backtests.targets.ok_or(Error::Empty("the column of targets"))?;
        let tables = earlier.iter().map(|table| table.reborrow()).chain([backtests.reborrow()]);
        let tables: Vec<_> = tables.collect();
        control.install(|| {
            let (ids, keys) = table::sort(&tables)?;
            let calendar = Calendar::fit(&keys, schema.time.kind.is_date())?;
            let mut rows = Rows::gather(&tables, &keys, calendar, schema)?;
            rows.renumber(changes);
            drop(keys);
            check_allocation::<u8>(ids.iter().map(|id| id.len() + 16).sum(), true)?;
            let (ids, scored) = (ids.into_iter().map(String::from).try_vec()?, rows.scored()?);
            require_some("the set of rows with both a target and a forecast", scored.len())?;
            let predictor =
                Predictor::train((&rows, &ids, &scored), (schema, &settings), false, control)?;
            // What cannot be loaded again must not be fitted.
            predictor.check(schema, ids.len())?;
            let (ids, predictor, rows) = (ids.into(), predictor.into(), Some(rows.into()));
            Ok(Self {
                schema: schema.clone(),
                settings,
                calendar,
                ids,
                predictor,
                rows,
                held_out: Lazy::default(),
            })
        })
    }

    /// For each row its forecast, and then the lower and upper end for each of `coverages`, which
    /// lie between 0 and 1. A row where every model failed gets NaN.
    pub fn predict(
        &self,
        table: &LongTable,
        coverages: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        require_all(coverages, "coverage", "strictly between 0 and 1", |own| {
            own > 0.0 && own < 1.0
        })?;
        self.answer(table, Answer::Forecast(coverages), control)
    }

    /// Each model's weight in each row's forecast. They add up to 1, and may be negative.
    pub fn model_weights(&self, table: &LongTable, control: &Control) -> Result<Array2<f64>> {
        self.answer(table, Answer::Weights, control)
    }

    fn answer(&self, table: &LongTable, answer: Answer, control: &Control) -> Result<Array2<f64>> {
        let steps = self.steps(table)?;
        let known = table.ids.iter().map(|id| self.ids.binary_search(id).ok()).try_vec()?;
        let query = |row: usize| Query { row, step: steps[row], series: known[table.series[row]] };
        self.predictor.answer((table, table.len()), query, (answer, &self.settings), control)
    }

    /// Each row's horizon: its step after its cutoff, from 1.
    pub fn steps(&self, table: &LongTable) -> Result<Vec<usize>> {
        table.check(&self.schema)?;
        let (keys, mut steps) = (table::sort(&[*table])?.1, zeros(table.len())?);
        keys.iter().zip(self.calendar.steps(&keys)?).for_each(|(key, step)| steps[key.row] = step);
        Ok(steps)
    }

    /// Each model's errors, and then the blend's, on windows that the blend had not learned from.
    /// They are over each series' scale, and are computed on first use.
    pub fn held_out_errors(&self, control: &Control) -> Result<Vec<Errors>> {
        let models = self.schema.models.len();
        let errors = |(line, own): (usize, ArrayView1<f64>)| Errors {
            model: (line < models).then_some(line),
            loss: own[0],
            squared: own[1],
            absolute: own[2],
        };
        let compute =
            || control.install(|| validation::held_out_errors(self, self.rows()?, control));
        self.held_out.get_or(compute)?.outer_iter().enumerate().map(errors).try_vec()
    }

    /// A line for each step of the backtests: the step, and then each model's mean weight there.
    pub fn weights_by_step(&self) -> ArrayView2<'_, f64> {
        self.predictor.weights.view()
    }

    /// The names of the columns.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The names of the series that have backtests, sorted.
    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    /// The typical size of the models' errors on each of [`Self::ids`].
    pub fn scales(&self) -> impl Iterator<Item = f64> {
        (0..self.ids.len()).map(|series| self.predictor.history(series).scale())
    }

    /// A copy without the backtests, which only `partial_fit` needs.
    pub fn without_rows(&self, control: &Control) -> Result<Self> {
        self.held_out_errors(control)?;
        Ok(Self { rows: None, ..self.clone() })
    }

    fn rows(&self) -> Result<&Rows> {
        let method = "a forecast blender that was saved without its rows";
        self.rows.as_deref().ok_or(Error::WrongMethod { method, request: "backtests to add to" })
    }
}
