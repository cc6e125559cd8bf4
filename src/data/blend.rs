//! The best non-negative blend of several classifiers' probabilities.

use ndarray::{Array1, ArrayView2, Zip, s};

use crate::runtime::error::{Result, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{TryVec, filled, zero_matrix, zeros};
use crate::solve::quadratic::minimise;

/// A few weights gain nothing from more rows than this.
const MAX_ROWS: usize = 10_000;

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
    // A slight ridge towards equal weights keeps them for models that predict alike.
    let equal = Array1::from(filled(1.0 / models as f64, models)?);
    let (slopes, ridge) = (gram.dot(&equal) - fit, 1e-6 * gram.diag().sum() / models as f64);
    gram.diag_mut().mapv_inplace(|diagonal| diagonal + ridge);
    let [gram, slopes] =
        [gram.as_slice(), slopes.as_slice()].map(|all| all.expect("it is contiguous"));
    let steps = minimise(gram, slopes, &filled(-equal[0], models)?)?;
    let blend = equal + Array1::from(steps);
    let total = blend.sum();
    blend
        .iter()
        .map(|weight| if total.is_normal() { weight / total } else { 1.0 / models as f64 })
        .try_vec()
}
