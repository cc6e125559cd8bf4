//! The best non-negative blend of several classifiers' probabilities.

use ndarray::{Array1, ArrayView2, Zip, s};

use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{TryVec, filled, zero_matrix, zeros};

/// A few weights gain nothing from more rows than this.
const MAX_ROWS: usize = 10_000;
const SWEEPS: usize = 500;

/// Least-squares weights that add up to 1, for `predictions` of `classes` columns a model.
pub(crate) fn blend_weights(
    predictions: ArrayView2<f64>,
    codes: &[usize],
    classes: usize,
    weights: &[f64],
) -> Result<Vec<f64>> {
    require_size("rows of predictions", codes.len(), predictions.nrows())?;
    require_moderate(predictions, "predictions")?;
    let models = predictions.ncols() / classes;
    let (mut gram, mut fit) = (zero_matrix(models, models)?, Array1::from(zeros::<f64>(models)?));
    let counted = (0..codes.len()).filter(|&row| weights[row] > 0.0);
    for row in counted.clone().step_by(counted.count().div_ceil(MAX_ROWS)) {
        for class in 0..classes {
            let shares = predictions.slice(s![row, class..;classes]);
            Zip::from(gram.rows_mut())
                .and(shares)
                .for_each(|mut line, share| line.scaled_add(weights[row] * share, &shares));
        }
        fit.scaled_add(weights[row], &predictions.slice(s![row, codes[row]..;classes]));
    }
    // Projected coordinate descent from equal weights; models that predict alike keep them.
    let mut blend = Array1::from(filled(1.0 / models as f64, models)?);
    for _ in 0..SWEEPS {
        Zip::indexed(&fit).and(gram.rows()).for_each(|model, fit, line| {
            let step = (fit - line.dot(&blend)) / line[model];
            blend[model] = if step.is_finite() { (blend[model] + step).max(0.0) } else { 0.0 };
        });
    }
    let total = blend.sum();
    blend
        .iter()
        .map(|weight| if total.is_normal() { weight / total } else { 1.0 / models as f64 })
        .try_vec()
}
