//! Intervals, sets and novelty, calibrated on the out-of-fold predictions when first asked for.

mod incomplete;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::incomplete::Incomplete;
use super::predictor::{Combiner, Query};
use super::training::{OutOfFold, Trained};
use crate::data::features::select_rows;
use crate::data::sample::{Sample, Subsample};
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::{TryVec, copied, copied_matrix};
use crate::runtime::stored::Lazy;
use crate::uncertainty::{Novelty, Residuals, Sets, effective_rows, inlier_weights};
use crate::{Control, Features};

/// Each part is fitted on first use, since most models never need it. A renewal empties it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Calibrator {
    pub(crate) residuals: Lazy<Residuals>,
    sets: Lazy<Sets>,
    novelty: Lazy<Novelty>,
    #[serde(skip)]
    incomplete: Incomplete,
}

impl Calibrator {
    /// Whether the intervals or the sets have been fitted.
    #[cfg(feature = "python")]
    pub(super) fn is_fitted(&self) -> bool {
        self.residuals.get().is_some() || self.sets.get().is_some()
    }

    /// Queries by `levels`, within the bounds. What a query lacks only ever widens its interval.
    pub(super) fn quantiles(
        &self,
        model: Trained,
        query: &Query,
        centers: &Array2<f64>,
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (residuals, bounds) =
            (self.residuals(model, control)?, model.predictor.settings.bounds);
        for &level in levels.iter().filter(|&&level| !residuals.supports(level)) {
            refuse_few_groups(model, level.max(1.0 - level), control)?;
        }
        let mut centers = copied_matrix(centers.view())?;
        centers.mapv_inplace(|center| bounds.clamp(center));
        let column = centers.as_slice().expect("it is row-major");
        let (rows, stack) = (query.standardised()?, model.predictor.stack());
        let spacing = stack
            .filter(|_| residuals.has_extras())
            .map(|stack| stack.spacing(rows, false, control));
        let spacing = spacing.transpose()?.flatten();
        let extras = spacing.as_ref().map(|spacing| spacing.view());
        let mut out = residuals.quantiles(rows, extras, column, levels, control)?;
        self.widen_quantiles(model, query, || Ok(centers), levels, out.view_mut(), control)?;
        Ok(out.mapv_into(|quantile| bounds.clamp(quantile)))
    }

    /// Queries by classes. What a query lacks only ever enlarges its set.
    pub(super) fn prediction_sets(
        &self,
        model: Trained,
        query: &Query,
        probabilities: &Array2<f64>,
        coverage: f64,
        per_class: bool,
        control: &Control,
    ) -> Result<Array2<bool>> {
        let sets = self.sets(model, control)?;
        if !sets.supports(coverage) {
            refuse_few_groups(model, coverage, control)?;
        }
        let mut out = sets.sets(probabilities.view(), coverage, per_class)?;
        let predict = || copied_matrix(probabilities.view());
        self.enlarge_sets(model, query, predict, (coverage, per_class), out.view_mut(), control)?;
        Ok(out)
    }

    /// Replaces a vote's means by the target's quantile at `level`.
    pub(super) fn move_to_quantile(
        &self,
        model: Trained,
        query: &Query,
        level: f64,
        means: &mut Array2<f64>,
        control: &Control,
    ) -> Result<()> {
        let (rows, centers) = (query.standardised()?, means.iter().copied().try_vec()?);
        let quantiles = self.residuals(model, control)?.estimate(rows, &centers, level, control)?;
        means.iter_mut().zip(quantiles).for_each(|(slot, quantile)| *slot = quantile);
        Ok(())
    }

    pub(super) fn residuals(&self, model: Trained, control: &Control) -> Result<&Residuals> {
        self.residuals.get_or(|| {
            let (rows, predicted) = held_out(model, control)?;
            let (sample, predicted) = (rows.view(), predicted.view());
            // A quantile vote's predictions depend on the support, and stored ones must not move.
            let support = match model.predictor.settings.quantile {
                Some(_) => copied(sample.weights)?,
                None => inlier_weights(sample)?,
            };
            let spacing = held_out_spacing(model, sample, control)?;
            let extras = spacing.as_ref().map(|spacing| spacing.view());
            let residuals =
                control.install(|| Residuals::fit(sample, &support, extras, predicted, control))?;
            let fitted = || predict_as_trained(model, sample.rows, control);
            residuals.with_numerical_error(sample, predicted, fitted)
        })
    }

    pub(super) fn sets(&self, model: Trained, control: &Control) -> Result<&Sets> {
        self.sets.get_or(|| {
            let (rows, predicted) = held_out(model, control)?;
            Sets::fit(rows.view(), predicted.view())
        })
    }

    pub(super) fn novelty(&self, model: Trained, control: &Control) -> Result<&Novelty> {
        self.novelty
            .get_or(|| Novelty::fit(model.sample().with_weights(&unit_weights(model)?), control))
    }

    /// Computes all that a model file holds.
    pub(super) fn fit_all(&self, model: Trained, control: &Control) -> Result<()> {
        self.novelty(model, control)?;
        if model.classes().is_some() {
            self.sets(model, control).map(drop)
        } else {
            self.residuals(model, control).map(drop)
        }
    }

    pub(super) fn check(&self, model: Trained) -> Result<()> {
        let ((inputs, columns), classes) = (model.predictor.preprocessor.widths(), model.classes());
        let Self { residuals, sets, novelty, .. } = self;
        require_size(
            "classes of a model with intervals",
            0,
            residuals.get().and(classes).unwrap_or(0),
        )?;
        residuals.get().map_or(Ok(()), |part| part.check(inputs, columns))?;
        sets.get().map_or(Ok(()), |part| part.check(classes))?;
        novelty.get().map_or(Ok(()), |part| part.check(inputs, columns))
    }
}

/// The held-out rows and their predictions. Repeated folds score a row twice; it counts once.
pub(super) fn held_out(model: Trained, control: &Control) -> Result<(Subsample, Array2<f64>)> {
    let OutOfFold { scored, predicted } = model.out_of_fold(control)?;
    let mut places = (0..scored.rows.len()).try_vec()?;
    places.sort_unstable_by_key(|&place| (scored.rows[place], place));
    places.dedup_by_key(|place| scored.rows[*place]);
    let rows = places.iter().map(|&place| scored.rows[place]).try_vec()?;
    let sample = model.sample().with_weights(&unit_weights(model)?).select(&rows)?;
    Ok((sample, select_rows(predicted.view(), &places)?))
}

/// A stack's spacing at the held-out rows. `None` if more than a quarter of them repeat a group:
/// their neighbours are then their own group's rows, which did not help to predict them.
fn held_out_spacing(
    model: Trained,
    rows: Sample,
    control: &Control,
) -> Result<Option<Array2<f64>>> {
    let mut groups = copied(rows.groups.unwrap_or_default())?;
    groups.sort_unstable();
    let repeats = groups.array_windows().filter(|[a, b]| a == b).count();
    match model.predictor.stack() {
        Some(stack) if 4 * repeats <= rows.len() => stack.spacing(rows.rows, true, control),
        _ => Ok(None),
    }
}

/// The training weights over a power of two, which is exact, so that no weighted sum overflows.
fn unit_weights(model: Trained) -> Result<Vec<f64>> {
    let weights = model.sample().weights;
    let largest = weights.iter().copied().fold(0.0, f64::max);
    let unit = largest.log2().floor().min(1023.0).exp2();
    weights.iter().map(|weight| weight / unit).try_vec()
}

/// The predictions for standardised `rows`, without the voters that came since the last renewal.
/// So it does not matter when the calibrator is first used.
fn predict_as_trained(model: Trained, rows: Features, control: &Control) -> Result<Array2<f64>> {
    let (mut predictor, weights) = (model.predictor.clone(), model.sample().weights);
    if let Combiner::Vote(vote) = &mut predictor.combiner
        && model.training.omitted.is_none()
    {
        vote.smoother = vote.smoother.subset(0..weights.len(), weights)?;
    }
    predictor.predict_standardised(rows, control)
}

/// For a `level` with no finite bound: an error if the rows are enough, and their groups are not.
fn refuse_few_groups(model: Trained, level: f64, control: &Control) -> Result<()> {
    if model.sample().groups.is_none() {
        return Ok(());
    }
    let (rows, _) = held_out(model, control)?;
    let (sample, needed) = (rows.view(), level / (1.0 - level) - 1e-6);
    if effective_rows(&[], sample.weights, None)? < needed {
        return Ok(());
    }
    let mut groups = copied(sample.groups.unwrap_or_default())?;
    groups.sort_unstable();
    groups.dedup();
    let needed = needed.ceil() as usize;
    Err(Error::TooFewGroups { rows: sample.len(), groups: groups.len(), needed })
}
