//! Intervals, sets and novelty, calibrated on the out-of-fold predictions when first asked for.

mod incomplete;

use ndarray::{Array2, Axis, aview1};
use serde::{Deserialize, Serialize};

use self::incomplete::{Incomplete, Suspects};
use super::predictor::Query;
use super::training::{HELD_OUT_ROWS, OutOfFold, Trained};
use crate::Control;
use crate::data::sample::Subsample;
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::{TryVec, copied};
use crate::runtime::stored::Lazy;
use crate::uncertainty::{
    Novelty, Residuals, Sets, effective_rows, inlier_weights, reweighted, select_rows,
};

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
            self.refuse_few_groups(model, level.max(1.0 - level), control)?;
        }
        let centers = centers.iter().map(|&center| bounds.clamp(center)).try_vec()?;
        let standard = query.standardised()?;
        let (rows, missing) = (standard, self.missing(model, query, standard, Suspects::Masked)?);
        let mut out = residuals.quantiles(rows, &centers, levels, control)?;
        self.for_each_pattern(model, &missing, control, |masking, adjustment, queries| {
            let centers = select_rows(aview1(&centers).insert_axis(Axis(1)), queries)?;
            let rows = rows.select(queries)?;
            let wider = masking.quantiles(
                adjustment,
                residuals,
                rows.view(),
                centers.view(),
                levels,
                control,
            )?;
            for ((query, place), &wider) in wider.indexed_iter() {
                let own = &mut out[[queries[query], place]];
                if (levels[place] - 0.5) * (wider - *own) > 0.0 {
                    *own = wider;
                }
            }
            Ok(())
        })?;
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
            self.refuse_few_groups(model, coverage, control)?;
        }
        let mut out = sets.sets(probabilities.view(), coverage, per_class)?;
        if !self.may_be_incomplete(model, query)? {
            return Ok(out);
        }
        let standard = query.standardised()?;
        let (rows, missing) = (standard, self.missing(model, query, standard, Suspects::Masked)?);
        self.for_each_pattern(model, &missing, control, |masking, adjustment, queries| {
            let (rows, own) = (rows.select(queries)?, select_rows(probabilities.view(), queries)?);
            let sets =
                masking.sets(adjustment, rows.view(), own.view(), coverage, per_class, control)?;
            queries.iter().zip(sets.outer_iter()).for_each(|(&row, set)| {
                out.row_mut(row).zip_mut_with(&set, |own, more| *own |= more)
            });
            Ok(())
        })?;
        Ok(out)
    }

    /// For a `level` with no finite bound: an error if the rows are enough, and their groups are not.
    fn refuse_few_groups(&self, model: Trained, level: f64, control: &Control) -> Result<()> {
        if model.sample().groups.is_none() {
            return Ok(());
        }
        let (rows, _) = self.calibration(model, control)?;
        let (sample, needed) = (rows.view(), level / (1.0 - level) - 1e-6);
        if effective_rows(&[], sample.weights, None)? < needed {
            return Ok(());
        }
        let mut groups = copied(sample.groups.unwrap_or_default())?;
        groups.sort_unstable();
        groups.dedup();
        Err(Error::TooFewGroups {
            rows: sample.len(),
            groups: groups.len(),
            needed: needed.ceil() as usize,
        })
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

    /// The root of the summed squares of three things: the distance from the data, how far the
    /// inputs contradict each other, and the effect of what is missing.
    pub(super) fn novelty_of(
        &self,
        model: Trained,
        query: &Query,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let standard = query.standardised()?;
        let (rows, dependence) = (standard, self.dependence(model)?);
        rows.check()?;
        let missing = self.missing(model, query, rows, Suspects::Kept)?;
        let mut out = self.novelty(model, control)?.of(missing.observed(rows), control)?;
        for (out, row) in out.iter_mut().zip(missing.observed(rows).outer_iter()) {
            *out = out.hypot(dependence.violation(row));
        }
        self.for_each_pattern(model, &missing, control, |_, adjustment, queries| {
            queries.iter().for_each(|&row| out[row] = out[row].hypot(adjustment.novelty));
            Ok(())
        })?;
        Ok(out)
    }

    /// The training weights over a power of two, which is exact, so that no weighted sum overflows.
    fn unit_weights(&self, model: Trained) -> Result<Vec<f64>> {
        let weights = model.sample().weights;
        let largest = weights.iter().copied().fold(0.0, f64::max);
        let unit = largest.log2().floor().min(1023.0).exp2();
        weights.iter().map(|weight| weight / unit).try_vec()
    }

    /// The held-out rows and their predictions. Repeated folds score a row twice; it counts once.
    fn calibration(&self, model: Trained, control: &Control) -> Result<(Subsample, Array2<f64>)> {
        let OutOfFold { scored, predicted } = model.out_of_fold(control)?;
        let mut places = (0..scored.rows.len()).try_vec()?;
        places.sort_unstable_by_key(|&place| (scored.rows[place], place));
        places.dedup_by_key(|place| scored.rows[*place]);
        if places.len() > HELD_OUT_ROWS {
            crate::data::folds::shuffle(&mut places, model.predictor.settings.seed);
            places.truncate(HELD_OUT_ROWS);
        }
        let rows = places.iter().map(|&place| scored.rows[place]).try_vec()?;
        let weights = self.unit_weights(model)?;
        Ok((
            reweighted(model.sample(), &weights).select(&rows)?,
            select_rows(predicted.view(), &places)?,
        ))
    }

    pub(super) fn residuals(&self, model: Trained, control: &Control) -> Result<&Residuals> {
        self.residuals.get_or(|| {
            let (rows, predicted) = self.calibration(model, control)?;
            let (sample, predicted) = (rows.view(), predicted.view());
            // A quantile vote's predictions depend on the support, and stored ones must not move.
            let support = match model.predictor.settings.quantile {
                Some(_) => copied(sample.weights)?,
                None => inlier_weights(sample)?,
            };
            let residuals =
                control.install(|| Residuals::fit(sample, &support, predicted, control))?;
            let fitted = || model.predictor.predict_standardised(sample.rows, control);
            residuals.with_numerical_error(sample, predicted, fitted)
        })
    }

    pub(super) fn sets(&self, model: Trained, control: &Control) -> Result<&Sets> {
        self.sets.get_or(|| {
            let (rows, predicted) = self.calibration(model, control)?;
            Sets::fit(rows.view(), predicted.view())
        })
    }

    pub(super) fn novelty(&self, model: Trained, control: &Control) -> Result<&Novelty> {
        self.novelty.get_or(|| {
            Novelty::fit(reweighted(model.sample(), &self.unit_weights(model)?), control)
        })
    }

    /// Computes all that a model file holds.
    pub(super) fn fit_all(&self, model: Trained, control: &Control) -> Result<()> {
        self.novelty(model, control)?;
        if model.predictor.is_ordered() {
            Ok(())
        } else if model.classes().is_some() {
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
