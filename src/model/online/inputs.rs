//! The inputs of the stream: the standardised inputs, the base models' median in regression, and a
//! few signs for each category, which hash the levels that the fit never saw.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::Online;
use crate::data::encoder::scramble;
use crate::model::predictor::{Predictor, Preprocessor, Query};
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, filled, zero_matrix};
use crate::{Features, Kind};

/// Two new levels share all their signs with probability 2^-SIGNS.
const SIGNS: usize = 4;
/// A column that was constant in the fit counts as this many standard deviations once it moves.
const FIRST_MOVE: f64 = 2.0;

/// The numbers of the caller's columns that are categories.
fn categories(preprocessor: &Preprocessor) -> impl Iterator<Item = usize> {
    let columns = preprocessor.format.input_columns();
    (0..columns.len()).filter(|&column| matches!(columns[column].kind, Kind::Category { .. }))
}

fn first_sign(preprocessor: &Preprocessor, classes: Option<usize>) -> usize {
    preprocessor.widths().0 + usize::from(classes.is_none())
}

pub(super) fn width(preprocessor: &Preprocessor, classes: Option<usize>) -> usize {
    first_sign(preprocessor, classes) + SIGNS * categories(preprocessor).count()
}

/// How much each input is thought to matter. A category's signs add up to one input.
pub(super) fn relevance(predictor: &Predictor, classes: Option<usize>) -> Result<Vec<f64>> {
    let mut relevance = filled(1.0 / SIGNS as f64, width(&predictor.preprocessor, classes))?;
    relevance[..first_sign(&predictor.preprocessor, classes)].fill(1.0);
    Ok(relevance)
}

impl Online {
    /// The inputs of stored rows, which show neither new levels nor moves of a constant column.
    pub(super) fn stored_inputs(&self, standardised: Features) -> Result<Array2<f64>> {
        let mut out = zero_matrix(standardised.len(), self.stream.config().inputs)?;
        let next = standardised.input_width();
        standardised.inputs.iter().for_each(|inputs| out.slice_mut(s![.., ..next]).assign(inputs));
        if let Some(scaling) = &self.median_scaling {
            let medians = scaling.apply(medians(standardised.predictions)?.view())?;
            out.column_mut(next).assign(&medians.column(0));
        }
        Ok(out)
    }

    pub(super) fn inputs(&self, preprocessor: &Preprocessor, query: &Query) -> Result<Array2<f64>> {
        let mut out = self.stored_inputs(query.standardised()?)?;
        if let Some((scaling, encoded)) = preprocessor.standard.as_ref().zip(query.encoded().inputs)
        {
            for column in (0..encoded.ncols()).filter(|&column| scaling.spread[column] == 0.0) {
                let center = scaling.center[column];
                out.column_mut(column).zip_mut_with(&encoded.column(column), |out, &value| {
                    let moved = (value - center).abs() > 1e-9 * center.abs();
                    *out = f64::from(moved) * FIRST_MOVE.copysign(value - center);
                });
            }
        }
        let first = first_sign(preprocessor, self.stream.config().classes);
        for (category, column) in categories(preprocessor).enumerate() {
            let levels = query
                .given
                .inputs
                .iter()
                .flat_map(|inputs| inputs.index_axis_move(Axis(1), column));
            // A new level comes as a negative number.
            for (row, level) in levels.enumerate().filter(|(_, level)| **level < 0.0) {
                for sign in 0..SIGNS {
                    let is_plus = scramble(level.to_bits()) >> sign & 1 == 1;
                    out[[row, first + SIGNS * category + sign]] = if is_plus { 1.0 } else { -1.0 };
                }
            }
        }
        Ok(out)
    }
}

/// Each row's median prediction, as a column.
pub(super) fn medians(predictions: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (mut medians, mut sorted) = (zero_matrix(predictions.nrows(), 1)?, Vec::new());
    for (median, row) in medians.iter_mut().zip(predictions.outer_iter()) {
        sorted.refill(row.iter().copied())?;
        sorted.sort_unstable_by(f64::total_cmp);
        *median = (sorted[(row.len() - 1) / 2] + sorted[row.len() / 2]) / 2.0;
    }
    Ok(medians)
}
