//! The long table that callers pass, and the order of its rows.

use ndarray::ArrayView2;

use crate::runtime::error::{Error, Result, require_size, require_some};
use crate::runtime::limits::MAX_VALUE;
use crate::runtime::memory::{Grow, TryVec, zeros};

/// Forecasts in long form: a row for each series, cutoff and time, in any order.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LongTable<'a> {
    /// The names of the series. A name may come more than once.
    pub ids: &'a [String],
    /// Each row's series, as a position in `ids`.
    pub series: &'a [usize],
    /// The time that each row forecasts, as [`Column::number_of`](crate::Column::number_of) gives it.
    pub times: &'a [f64],
    /// A column for each model, with NaN where it failed.
    pub forecasts: ArrayView2<'a, f64>,
    /// The last time that each row's models saw. Without it, a series' first time is step 1.
    pub cutoffs: Option<&'a [f64]>,
    /// What happened, with NaN where that is not known.
    pub targets: Option<&'a [f64]>,
    /// The width of each of the schema's [`bands`](super::Schema::bands), with NaN for a gap.
    pub widths: Option<ArrayView2<'a, f64>>,
    /// A column for each of the schema's [`inputs`](super::Schema::inputs).
    pub inputs: Option<ArrayView2<'a, f64>>,
}

impl<'a> LongTable<'a> {
    /// A table without the optional columns. Set their fields to add them.
    pub fn new(
        ids: &'a [String],
        series: &'a [usize],
        times: &'a [f64],
        forecasts: ArrayView2<'a, f64>,
    ) -> Self {
        let (cutoffs, targets, widths, inputs) = (None, None, None, None);
        Self { ids, series, times, forecasts, cutoffs, targets, widths, inputs }
    }

    /// The same table for a shorter time, which `ndarray`'s views do not give by themselves.
    pub(super) fn reborrow(&self) -> LongTable<'_> {
        let Self { ids, series, times, cutoffs, targets, .. } = *self;
        let [widths, inputs] =
            [&self.widths, &self.inputs].map(|own| own.as_ref().map(|own| own.view()));
        LongTable {
            ids,
            series,
            times,
            cutoffs,
            targets,
            forecasts: self.forecasts.view(),
            widths,
            inputs,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.series.len()
    }

    /// Refuses shapes that disagree with each other or with `schema`, and values without a meaning.
    pub(super) fn check(&self, schema: &super::Schema) -> Result<()> {
        require_some("the table", self.len())?;
        let columns = |matrix: Option<ArrayView2<f64>>| matrix.map(|own| own.ncols());
        require_size("columns of forecasts", schema.models.len(), self.forecasts.ncols())?;
        let bands = schema.bands.len();
        require_size("columns of widths", bands, columns(self.widths).unwrap_or(bands))?;
        require_size("columns of inputs", schema.inputs.len(), columns(self.inputs).unwrap_or(0))?;
        let lists = [Some(self.times), self.cutoffs, self.targets].into_iter().flatten();
        let matrices = [Some(self.forecasts), self.widths, self.inputs];
        let heights = matrices.iter().flatten().map(|matrix| matrix.nrows());
        for rows in lists.map(<[f64]>::len).chain(heights) {
            require_size("rows of a column", self.len(), rows)?;
        }
        let named = self.series.iter().filter(|&&series| series < self.ids.len());
        require_size("rows whose series is in ids", self.len(), named.count())?;

        let refuse =
            |row: Option<usize>, reason| row.map_or(Ok(()), |row| Err(self.refusal(row, reason)));
        let unknown = |times: &[f64]| times.iter().position(|&time| time.is_nan() || huge(time));
        refuse(unknown(self.times), "has no time")?;
        refuse(self.cutoffs.and_then(unknown), "has no cutoff")?;
        let early = |cutoffs: &[f64]| cutoffs.iter().zip(self.times).position(|(c, t)| t <= c);
        refuse(self.cutoffs.and_then(early), "has a time that is not after its cutoff")?;
        let target = self.targets.and_then(|targets| targets.iter().position(|&y| huge(y)));
        refuse(
            target,
            "has a target that is infinite or beyond 1e100: make it NaN to skip the row",
        )?;
        let reasons = [
            "has a forecast that is infinite or beyond 1e100: NaN marks a model that failed",
            "has a band that is infinite or wider than 1e100: NaN marks one that is missing",
            "has an input that is infinite or beyond 1e100: NaN marks one that is missing",
        ];
        for (matrix, reason) in matrices.into_iter().zip(reasons) {
            refuse(matrix.and_then(|matrix| first_row(matrix, huge)), reason)?;
        }
        let crossed = self.widths.and_then(|widths| first_row(widths, |width| width < 0.0));
        refuse(crossed, "has a band whose lower end is above its upper end")
    }

    pub(super) fn refusal(&self, row: usize, reason: &'static str) -> Error {
        Error::InvalidRow { row, series: self.ids[self.series[row]].clone(), reason }
    }
}

fn huge(value: f64) -> bool {
    value.abs() > MAX_VALUE
}

fn first_row(matrix: ArrayView2<f64>, is_bad: impl Fn(f64) -> bool) -> Option<usize> {
    // A fold follows the order in memory; only a failure pays for the search.
    let any = matrix.fold(false, |any, &value| any | is_bad(value));
    any.then(|| matrix.outer_iter().position(|row| row.iter().any(|&value| is_bad(value))))?
}

/// A row's cutoff and time, and where it came from.
#[derive(Clone, Copy, Default)]
pub(super) struct Key {
    /// Minus infinity where the table has no cutoffs.
    pub(super) cutoff: f64,
    pub(super) time: f64,
    pub(super) series: usize,
    pub(super) table: usize,
    pub(super) row: usize,
}

impl Key {
    pub(super) fn shares_window(&self, other: &Self) -> bool {
        self.series == other.series && self.cutoff == other.cutoff
    }
}

/// The sorted names of the series in some tables, and their rows by series, cutoff and time.
///
/// A repeated key is an error, except that a later table replaces a row that had no target.
pub(super) fn sort<'a>(tables: &[LongTable<'a>]) -> Result<(Vec<&'a str>, Vec<Key>)> {
    let mut names = Vec::new();
    for (table, own) in tables.iter().enumerate() {
        names.make_room(names.len() + own.ids.len())?;
        names.extend(own.ids.iter().enumerate().map(|(place, id)| (id.as_str(), table, place)));
    }
    names.sort_unstable();
    let mut codes = tables.iter().map(|own| zeros(own.ids.len())).collect::<Result<Vec<_>>>()?;
    let mut ids = Vec::new();
    for same in names.chunk_by(|a, b| a.0 == b.0) {
        same.iter().for_each(|&(_, table, place)| codes[table][place] = ids.len());
        ids.try_push(same[0].0)?;
    }

    // A counting sort by series, and then a small sort within each.
    let mut starts: Vec<usize> = zeros(ids.len() + 1)?;
    for (own, codes) in tables.iter().zip(&codes) {
        own.series.iter().for_each(|&series| starts[codes[series] + 1] += 1);
    }
    (1..starts.len()).for_each(|series| starts[series] += starts[series - 1]);
    let mut keys = (0..starts[ids.len()]).map(|_| Key::default()).try_vec()?;
    for (table, own) in tables.iter().enumerate() {
        for (row, (&series, &time)) in own.series.iter().zip(own.times).enumerate() {
            let series = codes[table][series];
            // Adding zero turns -0 into 0, which would sort apart.
            let cutoff = own.cutoffs.map_or(f64::NEG_INFINITY, |cutoffs| cutoffs[row] + 0.0);
            keys[starts[series]] = Key { cutoff, time: time + 0.0, series, table, row };
            starts[series] += 1;
        }
    }
    for own in keys.chunk_by_mut(|a, b| a.series == b.series) {
        own.sort_unstable_by(|a, b| {
            let by_time = a.cutoff.total_cmp(&b.cutoff).then(a.time.total_cmp(&b.time));
            by_time.then((a.table, a.row).cmp(&(b.table, b.row)))
        });
    }

    let mut repeated = None;
    keys.dedup_by(|later, earlier| {
        let same = later.shares_window(earlier) && later.time == earlier.time;
        if same {
            let was_open = tables[earlier.table].targets.is_some_and(|y| y[earlier.row].is_nan());
            if earlier.table == later.table || !was_open {
                repeated.get_or_insert((*earlier, *later));
            }
            *earlier = *later;
        }
        same
    });
    let Some((earlier, later)) = repeated else { return Ok((ids, keys)) };
    let reason = match (earlier.table == later.table, later.cutoff.is_finite()) {
        (false, _) => "repeats the cutoff and time of a row that was learned before",
        (true, true) => "repeats the cutoff and time of an earlier row",
        (true, false) => "repeats the time of an earlier row, and the table has no cutoffs",
    };
    Err(tables[later.table].refusal(later.row, reason))
}
