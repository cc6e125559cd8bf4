//! Quantiles and intervals around a regressor's prediction: locally weighted conformal prediction
//! (Lei and others 2018).
//!
//! A forest learns from the held-out rows where residuals are large or off centre, which gives each
//! row a [`Shape`]. A residual standardised by its shape is a score, and the scores' conformal
//! quantiles, put back through a query's shape, are its quantiles. The two tails are ranked apart,
//! so an interval may be asymmetric.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::conformal::{Scores, effective_rows};
use super::features::{FeatureRow, ResidualFeatures};
use super::forest::Forest;
use super::shape::{Covariates, Shape, ShapeModel};
use super::statistics::{ErrorScale, quantiles};
use super::subgroups::Subgroup;
use crate::data::features::Features;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::{Result, require_finite};
use crate::runtime::limits::{self, MAX_VALUE};
use crate::runtime::memory::{Grow, TryVec, into_matrix};
use crate::runtime::stored;

/// Fewer effective rows get no forest: it would learn little, and plain ranks are exact.
const FOREST_ROWS: f64 = 60.0;
/// Errors below this share of the targets' interquartile range are the solver's, and not noise.
const EXACT_FIT: f64 = 1e-3;

/// A model of a regressor's held-out residuals.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Residuals {
    features: ResidualFeatures,
    forest: Option<Forest>,
    shape_model: ShapeModel,
    scores: Scores,
    #[serde(with = "stored::list")]
    subgroups: Vec<Subgroup>,
    /// Where the fit is exact, the size of its numerical error.
    numerical_error: Option<f64>,
}

impl Residuals {
    /// `predicted` is one column of held-out predictions for the rows of `sample`. `support` are
    /// the weights by which those rows define where the data lie. `extras` are further features.
    pub(crate) fn fit(
        sample: Sample,
        support: &[f64],
        extras: Option<ArrayView2<f64>>,
        predicted: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Self> {
        let targets = sample.targets.values().expect("only a regressor has residuals");
        let (count, weights) = (targets.len(), sample.weights);
        let mut residuals = targets.iter().zip(predicted).map(|(y, p)| y - p).try_vec()?;
        let scale = ErrorScale::of(&residuals, weights)?;
        let rounding = 1e-14 * ErrorScale::of(targets, weights)?.cap;
        let unit = scale.mean.max(rounding).max(1.0 / MAX_VALUE);
        residuals.iter_mut().for_each(|residual| *residual /= unit);

        let (mut features, landmarks) = ResidualFeatures::fit(sample, support, unit, control)?;
        let columns = extras.iter().flat_map(|extras| extras.columns());
        features.usual_extras = columns.map(|column| column.sum() / count as f64).collect();
        let mut table = limits::matrix("the held-out rows' features", count, features.len())?;
        let (mut rows, mut feature_row) = (Vec::new(), FeatureRow::default());
        for (row, out) in table.chunks_exact_mut(features.len()).enumerate() {
            control.check()?;
            let skip = |landmark| landmarks.same_group(row, landmark);
            features.compute(control.level, sample.rows, extras, row, skip, &mut feature_row)?;
            out.copy_from_slice(&feature_row.values);
            rows.try_push(covariates(&feature_row, None))?;
        }
        let table = into_matrix(table, count, features.len());

        let effective = effective_rows(&residuals, weights, sample.groups)?;
        let (mut forest, mut shape_model) = (None, ShapeModel::default());
        if effective > FOREST_ROWS - 0.5 && scale.mean >= unit {
            // The cap limits a gross error, and is above most errors of a noisy tenth of the rows.
            let cap = 1.5 * scale.cap / unit;
            let capped = residuals.iter().map(|residual| residual.clamp(-cap, cap)).try_vec()?;
            let (grown, out_of_bag) =
                Forest::fit(sample, table.view(), &capped, effective, control)?;
            rows.iter_mut().zip(out_of_bag).for_each(|(row, means)| row.forest = means);
            shape_model = ShapeModel::fit(&rows, &capped, weights, effective)?;
            forest = Some(grown);
        }
        let scores = (rows.iter().zip(residuals))
            .map(|(&row, r)| shape_model.shape(row).score(r).clamp(-MAX_VALUE, MAX_VALUE))
            .try_vec()?;
        let scales = rows.iter().map(|&row| shape_model.shape(row).mean_scale()).try_vec()?;
        let total: f64 = weights.iter().sum();
        let counts = weights.iter().map(|weight| weight / total * effective).try_vec()?;
        Ok(Self {
            subgroups: Subgroup::find(table.view(), &scores, &scales, &counts)?,
            scores: Scores::new(&scores, weights, sample.groups)?,
            numerical_error: None,
            features,
            forest,
            shape_model,
        })
    }

    /// Where the target is an exact function of the row, the errors come from the solver. The final
    /// fit's then differ from the held-out fits', and show on its own training rows. `fitted` gives
    /// its predictions for the rows of `sample`, and is called only in that case.
    pub(crate) fn with_numerical_error(
        mut self,
        sample: Sample,
        predicted: ArrayView2<f64>,
        fitted: impl FnOnce() -> Result<Array2<f64>>,
    ) -> Result<Self> {
        let targets = sample.targets.values().unwrap_or_default();
        let error_quantile = |predicted: ArrayView2<f64>, level: f64| {
            let errors = targets.iter().zip(predicted).map(|(y, p)| (y - p).abs()).try_vec()?;
            quantiles(&errors, sample.weights, [level]).map(|[error]| error)
        };
        let [lower, upper] = quantiles(targets, sample.weights, [0.25, 0.75])?;
        let limit = EXACT_FIT * (upper - lower);
        if error_quantile(predicted, 0.5)? < limit {
            let error = error_quantile(fitted()?.view(), 0.95)?;
            self.numerical_error = (error < limit).then_some(error);
        }
        Ok(self)
    }

    pub(crate) fn has_extras(&self) -> bool {
        !self.features.usual_extras.is_empty()
    }

    /// Whether the held-out rows are enough for a finite bound at `level`.
    pub(crate) fn supports(&self, level: f64) -> bool {
        self.scores.quantile(level).is_finite()
    }

    /// Rows by `levels`. A quantile is infinite where the held-out rows are too few for its level.
    pub(crate) fn quantiles(
        &self,
        rows: Features,
        extras: Option<ArrayView2<f64>>,
        predicted: &[f64],
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let scores = levels.iter().map(|&level| self.scores.quantile(level)).try_vec()?;
        let quantiles =
            self.map_rows(rows, extras, levels.len(), control, |row, feature_row, out| {
                let shape = self.shape(feature_row, &self.subgroups);
                for ((out, &score), &level) in out.iter_mut().zip(&scores).zip(levels) {
                    *out = self.allow_for_rounding(predicted[row], shape.residual(score), level);
                }
            })?;
        Ok(into_matrix(quantiles, rows.len(), levels.len()))
    }

    /// `predicted + residual`, moved away from the median by the rounding and numerical errors.
    fn allow_for_rounding(&self, predicted: f64, mut residual: f64, level: f64) -> f64 {
        let outwards = f64::from(level > 0.5) - f64::from(level < 0.5);
        if let Some(error) = self.numerical_error.filter(|_| outwards != 0.0) {
            residual = outwards * error.max(outwards * residual);
        }
        let quantile = predicted + residual;
        quantile + outwards * 64.0 * f64::EPSILON * quantile.abs().min(f64::MAX)
    }

    /// The point estimate of a quantile, which is finite however few the held-out rows are.
    pub(crate) fn estimate(
        &self,
        rows: Features,
        predicted: &[f64],
        level: f64,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let score = self.scores.estimate(level);
        let estimates = self.map_rows(rows, None, 1, control, |row, feature_row, out| {
            out[0] = predicted[row] + self.shape(feature_row, &[]).residual(score);
        })?;
        require_finite(&estimates, "the quantiles").map(|()| estimates)
    }

    /// Each row's mean scale, in the target's units.
    pub(super) fn scales(&self, rows: Features, control: &Control) -> Result<Vec<f64>> {
        self.map_rows(rows, None, 1, control, |_, feature_row, out| {
            out[0] = self.shape(feature_row, &self.subgroups).mean_scale();
        })
    }

    /// A row's shape, in the target's units.
    fn shape(&self, feature_row: &FeatureRow, subgroups: &[Subgroup]) -> Shape {
        let shape = self.shape_model.shape(covariates(feature_row, self.forest.as_ref()));
        let factor: f64 =
            subgroups.iter().map(|subgroup| subgroup.factor(&feature_row.values)).product();
        let [centre, below, above] = [shape.centre, factor * shape.below, factor * shape.above]
            .map(|part| (part * self.features.unit).clamp(-MAX_VALUE, MAX_VALUE));
        Shape { centre, below, above }
    }

    /// `width` numbers for each row, which `work` fills from the row's number and features.
    fn map_rows(
        &self,
        rows: Features,
        extras: Option<ArrayView2<f64>>,
        width: usize,
        control: &Control,
        work: impl Fn(usize, &FeatureRow, &mut [f64]) + Sync,
    ) -> Result<Vec<f64>> {
        let mut out = limits::matrix("the quantiles", rows.len(), width)?;
        control.fill(rows.len(), &mut out, |block, out| {
            let mut feature_row = FeatureRow::default();
            for (row, out) in block.zip(out.chunks_exact_mut(width.max(1))) {
                self.features.compute(
                    control.level,
                    rows,
                    extras,
                    row,
                    |_| false,
                    &mut feature_row,
                )?;
                work(row, &feature_row, out);
            }
            Ok(())
        })?;
        Ok(out)
    }

    pub(crate) fn check(&self, inputs: usize, columns: usize) -> Result<()> {
        self.features.check(inputs, columns)?;
        let features = self.features.len();
        self.forest.iter().try_for_each(|forest| forest.check(features))?;
        self.subgroups.iter().try_for_each(|subgroup| subgroup.check(features))?;
        self.shape_model.check()
    }
}

fn covariates(feature_row: &FeatureRow, forest: Option<&Forest>) -> Covariates {
    Covariates {
        forest: forest.map(|forest| forest.predict(&feature_row.values)).unwrap_or_default(),
        consensus: feature_row.values[0],
        extrapolation: feature_row.extrapolation,
    }
}
