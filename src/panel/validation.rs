//! Held-out errors: each fold trains a whole predictor on what was known at its cutoff.

use ndarray::Array2;

use super::ForecastBlender;
use super::history::drop_diverged;
use super::predictor::{Answer, Predictor, Query};
use super::rows::Rows;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::{Control, Loss};

const FOLDS: usize = 3;

/// The rows to train on, and those to score.
type Fold = (Vec<usize>, Vec<usize>);

/// The loss, the squared error and the absolute error of each model, and last of the blend. Errors
/// are over their series' scale. A line is NaN if it has no row.
pub(super) fn held_out_errors(
    blender: &ForecastBlender,
    rows: &Rows,
    control: &Control,
) -> Result<Array2<f64>> {
    let ForecastBlender { schema, settings, ids, predictor, .. } = blender;
    let (table, lines) = (rows.table(ids), schema.models.len() + 1);
    let (mut sums, mut counts) = (zero_matrix(lines, 3)?, vec![0.0; lines]);
    let scale_in = |fitted: &Predictor, row: usize| fitted.history(rows.series[row]).scale();
    for (train, mut scored) in folds(rows, &rows.scored()?)? {
        scored.retain(|&row| scale_in(predictor, row) > 0.0);
        let fitted = Predictor::train((rows, ids, &train), (schema, settings), true, control)?;
        // A scale that had seen the scored window would favour the models' median. The final one
        // only stands in where the fold's is missing or far too small.
        let scales =
            scored.iter().map(|&row| match (scale_in(&fitted, row), scale_in(predictor, row)) {
                (0.0, last) => last,
                (known, last) => known.max(last / 4.0),
            });
        let scales = scales.try_vec()?;
        let query = |at: usize| {
            let row = scored[at];
            Query { row, step: rows.steps[row], series: Some(rows.series[row]) }
        };
        let blend = fitted.answer(
            (&table, scored.len()),
            query,
            (Answer::Forecast(&[]), settings),
            control,
        )?;
        // A forecast that has diverged is a failure, here as in the blend.
        let (mut forecasts, mut scratch) = (zero_matrix(scored.len(), lines - 1)?, Vec::new());
        for (mut own, &row) in forecasts.outer_iter_mut().zip(&scored) {
            own.assign(&rows.forecasts.row(row));
            let level = predictor.history(rows.series[row]).level();
            drop_diverged(own.as_slice_mut().unwrap_or_default(), level, &mut scratch);
        }
        for (line, mut sums) in sums.outer_iter_mut().enumerate() {
            let errors = scored.iter().enumerate().map(|(at, &row)| {
                let forecast = forecasts.get([at, line]).copied().unwrap_or(blend[[at, 0]]);
                (forecast - rows.targets[row]) / scales[at]
            });
            let mut errors = errors.filter(|error| !error.is_nan()).try_vec()?;
            counts[line] += errors.len() as f64;
            sums[1] += errors.iter().map(|error| error * error).sum::<f64>();
            sums[2] += errors.iter().map(|error| error.abs()).sum::<f64>();
            Loss::apply(settings.loss, &mut errors);
            sums[0] += errors.iter().sum::<f64>();
        }
    }
    sums.outer_iter_mut().zip(counts).for_each(|(mut sums, count)| sums /= count);
    Ok(sums)
}

/// A fold starts at a cutoff, trains on the times up to it, and scores the windows from there to
/// the next fold's. The starts are the quartiles of the cutoffs that follow an earlier window.
///
/// With one window for each series there is no past. Each half of the series then scores the other.
pub(super) fn folds(rows: &Rows, scored: &[usize]) -> Result<Vec<Fold>> {
    let earliest = scored.iter().map(|&row| rows.times[row]).fold(f64::INFINITY, f64::min);
    let windows = || scored.chunk_by(|&a, &b| rows.share_window(a, b)).map(|window| window[0]);
    let later = windows().zip(windows().skip(1)).filter(|&(a, b)| rows.series[a] == rows.series[b]);
    let has_past = |&cutoff: &f64| cutoff >= earliest;
    let mut cutoffs = later.map(|(_, row)| rows.cutoffs[row]).filter(has_past).try_vec()?;
    if cutoffs.is_empty() {
        cutoffs = windows().map(|row| rows.cutoffs[row]).filter(has_past).try_vec()?;
    }
    cutoffs.sort_unstable_by(f64::total_cmp);
    let quartile = |fold: usize| cutoffs.get(fold * cutoffs.len() / (FOLDS + 1)).copied();
    let mut starts: Vec<f64> = (1..=FOLDS).filter_map(quartile).collect();
    starts.dedup();

    let those =
        |holds: &dyn Fn(usize) -> bool| scored.iter().copied().filter(|&row| holds(row)).try_vec();
    if starts.is_empty() {
        let [even, odd] = [0, 1].map(|half| those(&|row| rows.series[row] % 2 == half));
        let (even, odd) = (even?, odd?);
        if even.is_empty() || odd.is_empty() {
            return Ok(Vec::new());
        }
        return Ok(vec![
            (even.iter().copied().try_vec()?, odd.iter().copied().try_vec()?),
            (odd, even),
        ]);
    }
    let ends = starts.iter().copied().skip(1).chain([f64::INFINITY]);
    let fold = |(&start, end): (&f64, f64)| {
        let train = those(&|row| rows.times[row] <= start)?;
        Ok((train, those(&|row| (start..end).contains(&rows.cutoffs[row]))?))
    };
    starts.iter().zip(ends).map(fold).collect()
}
