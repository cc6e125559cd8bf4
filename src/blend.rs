//! The best non-negative blend of several classifiers' probabilities.

use ndarray::{Array1, Array2, ArrayView2, Zip};

use crate::error::{Result, require_size};
use crate::limits::{require_memory, require_moderate};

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
    require_memory(models.saturating_mul(2 * models + 8))?;
    let (mut gram, mut fit) =
        (Array2::<f64>::zeros((models, models)), Array1::<f64>::zeros(models));
    let counted: Vec<usize> = (0..codes.len()).filter(|&row| weights[row] > 0.0).collect();
    for &row in counted.iter().step_by(counted.len().div_ceil(MAX_ROWS)) {
        let shares = Array2::from_shape_fn((models, classes), |(model, class)| {
            predictions[[row, model * classes + class]]
        });
        ndarray::linalg::general_mat_mul(weights[row], &shares, &shares.t(), 1.0, &mut gram);
        fit.scaled_add(weights[row], &shares.column(codes[row]));
    }
    // Projected coordinate descent from equal weights; models that predict alike keep them.
    let mut blend = Array1::from_elem(models, 1.0 / models as f64);
    for _ in 0..SWEEPS {
        Zip::indexed(&fit).and(gram.rows()).for_each(|model, fit, line| {
            let step = (fit - line.dot(&blend)) / line[model];
            blend[model] = if step.is_finite() { (blend[model] + step).max(0.0) } else { 0.0 };
        });
    }
    let total = blend.sum();
    Ok(blend
        .iter()
        .map(|weight| if total.is_normal() { weight / total } else { 1.0 / models as f64 })
        .collect())
}
