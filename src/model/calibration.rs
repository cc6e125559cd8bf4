//! Intervals, sets and novelty, calibrated on the out-of-fold predictions when first asked for.

use ndarray::Array2;

use super::head::{Derived, HELD_OUT_ROWS, Head, Query, Trial};
use super::vote::Overrides;
use crate::Control;
use crate::data::sample::Subsample;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{TryVec, zero_matrix};
use crate::uncertainty::{Novelty, Residuals, Sets};

impl Head {
    /// Queries by `levels`, within the bounds.
    pub(super) fn quantiles(
        &self,
        query: &Query,
        levels: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (residuals, bounds) = (self.residuals(control)?, self.settings.bounds);
        let centers = self.center(query, Overrides::default(), control)?;
        let centers = centers.iter().map(|&center| bounds.clamp(center)).try_vec()?;
        let rows = self.reader.standardise(&query.read)?;
        let quantiles = residuals.quantiles(rows.view(), &centers, levels, control)?;
        Ok(quantiles.mapv_into(|quantile| bounds.clamp(quantile)))
    }

    /// Replaces a vote's means by the target's quantile at `level`.
    pub(super) fn move_to_quantile(
        &self,
        query: &Query,
        level: f64,
        means: &mut Array2<f64>,
        control: &Control,
    ) -> Result<()> {
        let (rows, centers) =
            (self.reader.standardise(&query.read)?, means.iter().copied().try_vec()?);
        let quantiles = self.residuals(control)?.estimate(rows.view(), &centers, level, control)?;
        means.iter_mut().zip(quantiles).for_each(|(slot, quantile)| *slot = quantile);
        Ok(())
    }

    pub(super) fn novelty_of(&self, query: &Query, control: &Control) -> Result<Vec<f64>> {
        self.novelty(control)?.of(self.reader.standardise(&query.read)?.view(), control)
    }

    /// The held-out rows and their predictions. Repeated folds score a row twice; it counts once.
    fn calibration(&self, control: &Control) -> Result<(Subsample, Array2<f64>)> {
        let Trial { scored, predicted } = self.trial(control)?;
        let mut places = (0..scored.rows.len()).try_vec()?;
        places.sort_unstable_by_key(|&place| (scored.rows[place], place));
        places.dedup_by_key(|place| scored.rows[*place]);
        if places.len() > HELD_OUT_ROWS {
            crate::data::folds::shuffle(&mut places, self.settings.seed);
            places.truncate(HELD_OUT_ROWS);
        }
        let mut kept = zero_matrix(places.len(), predicted.ncols())?;
        kept.outer_iter_mut()
            .zip(&places)
            .for_each(|(mut out, &place)| out.assign(&predicted.row(place)));
        Ok((
            self.sample().select(&places.iter().map(|&place| scored.rows[place]).try_vec()?)?,
            kept,
        ))
    }

    pub(crate) fn residuals(&self, control: &Control) -> Result<&Residuals> {
        if self.classes().is_some() {
            return Err(Error::Unsupported(
                "a classifier has no intervals or quantiles: ask for a prediction set".into(),
            ));
        }
        self.derived.residuals.get_or(|| {
            let (rows, predicted) = self.calibration(control)?;
            control.install(|| Residuals::fit(rows.view(), predicted.view(), control))
        })
    }

    pub(crate) fn sets(&self, control: &Control) -> Result<&Sets> {
        if self.classes().is_none() {
            return Err(Error::Unsupported(
                "a regression model has no prediction sets: ask for an interval".into(),
            ));
        }
        self.derived.sets.get_or(|| {
            let (rows, predicted) = self.calibration(control)?;
            Sets::fit(rows.view(), predicted.view())
        })
    }

    pub(crate) fn novelty(&self, control: &Control) -> Result<&Novelty> {
        self.derived.novelty.get_or(|| Novelty::fit(self.sample(), control))
    }

    /// Computes all that a model file holds.
    pub(crate) fn derive(&self, control: &Control) -> Result<()> {
        self.novelty(control)?;
        if self.is_ordered() {
            Ok(())
        } else if self.classes().is_some() {
            self.sets(control).map(drop)
        } else {
            self.residuals(control).map(drop)
        }
    }

    pub(super) fn check_calibration(&self) -> Result<()> {
        let ((inputs, columns), classes) = (self.reader.widths(), self.classes());
        let Derived { residuals, sets, novelty, .. } = &*self.derived;
        residuals.get().map_or(Ok(()), |part| part.check(inputs, columns, classes))?;
        sets.get().map_or(Ok(()), |part| part.check(inputs, columns, classes))?;
        novelty.get().map_or(Ok(()), |part| part.check(inputs, columns, classes))
    }
}
