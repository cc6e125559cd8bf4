//! The model of one output. It holds one part for each section of the file, and asks the right
//! part for each answer.

use std::sync::Arc;

use ndarray::Array2;

use super::calibration::Calibrator;
use super::online::Online;
use super::predictor::{Predictor, Query};
use super::recent::Recent;
use super::training::{Trained, Training};
use crate::runtime::error::{Error, Result};
use crate::{Bounds, Control, Overrides};

#[derive(Clone)]
pub(crate) struct Output {
    pub(crate) predictor: Predictor,
    pub(crate) training: Arc<Training>,
    pub(crate) calibrator: Arc<Calibrator>,
    /// Always there in time order. Otherwise only a stack has one, while it has recent rows.
    pub(crate) online: Option<Arc<Online>>,
    pub(crate) recent: Recent,
}

impl Output {
    pub(crate) fn new(predictor: Predictor, training: Training) -> Self {
        let (training, calibrator) = (Arc::new(training), Arc::default());
        Self { predictor, training, calibrator, online: None, recent: Recent::default() }
    }

    pub(super) fn trained(&self) -> Trained<'_> {
        Trained { predictor: &self.predictor, training: &self.training }
    }

    /// The number of training rows and recent rows.
    pub(super) fn len(&self) -> usize {
        let Training { data, omitted, .. } = &*self.training;
        data.len() + omitted.unwrap_or(0) + self.recent.len(data)
    }

    /// The online state of a model in time order. It gives the intervals and sets of complete queries.
    pub(super) fn time_ordered(&self) -> Option<&Online> {
        self.online.as_deref().filter(|_| self.predictor.is_ordered())
    }

    /// The prediction before any quantile or bound: one column, or one for each class.
    pub(super) fn center(&self, query: &Query, control: &Control) -> Result<Array2<f64>> {
        match &self.online {
            Some(online) => online.center(&self.predictor, query, control),
            None => self.predictor.predict(query, Overrides::default(), control),
        }
    }

    /// The prediction that the loss calls for, within the bounds.
    pub(super) fn predict(
        &self,
        query: &Query,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if let Some(online) = &self.online {
            return online.predict(&self.predictor, query, overrides, control);
        }
        let (settings, mut out) =
            (&self.predictor.settings, self.predictor.predict(query, overrides, control)?);
        if let Some(level) = settings.quantile {
            self.calibrator.move_to_quantile(self.trained(), query, level, &mut out, control)?;
        }
        if settings.bounds != Bounds::default() {
            out.mapv_inplace(|value| settings.bounds.clamp(value));
        }
        Ok(out)
    }

    /// Queries by `levels`. In time order, the queries lie from `first` on among `horizon` rows.
    pub(super) fn quantiles(
        &self,
        query: &Query,
        levels: &[f64],
        [first, horizon]: [usize; 2],
        control: &Control,
    ) -> Result<Array2<f64>> {
        if let Some(online) = self.time_ordered() {
            let mut out =
                online.quantiles(&self.predictor, query, levels, [first, horizon], control)?;
            let (model, predict) =
                (self.trained(), || self.predict(query, Overrides::default(), control));
            self.calibrator.widen_quantiles(
                model,
                query,
                predict,
                levels,
                out.view_mut(),
                control,
            )?;
            return Ok(out);
        }
        let centers = self.center(query, control)?;
        self.calibrator.quantiles(self.trained(), query, &centers, levels, control)
    }

    /// Queries by classes.
    pub(super) fn sets(
        &self,
        query: &Query,
        coverage: f64,
        per_class: bool,
        control: &Control,
    ) -> Result<Array2<bool>> {
        let (model, predict) =
            (self.trained(), || self.predict(query, Overrides::default(), control));
        let Some(online) = self.time_ordered() else {
            return self.calibrator.prediction_sets(
                model,
                query,
                &predict()?,
                coverage,
                per_class,
                control,
            );
        };
        let (mut out, request) = (
            online.sets(&self.predictor, query, coverage, per_class, control)?,
            (coverage, per_class),
        );
        self.calibrator.enlarge_sets(model, query, predict, request, out.view_mut(), control)?;
        Ok(out)
    }

    /// In time order the calibrator serves few queries, so a file leaves it to their first use.
    pub(crate) fn stores_calibrator(&self) -> bool {
        !self.predictor.is_ordered()
    }

    /// Whether its predictions, and not only its intervals, use the calibrator's residuals.
    pub(crate) fn predicts_from_residuals(&self) -> bool {
        self.predictor.settings.quantile.is_some() && !self.predictor.is_ordered()
    }

    /// Fits the calibrator, which is otherwise left until first use.
    pub(crate) fn calibrate(&self, control: &Control) -> Result<()> {
        match self.calibrator.fit_all(self.trained(), control) {
            // A model that has no row to calibrate on is stored without.
            Err(Error::NoValidationRows(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Replays the stored rows, if a file lacks the online state that the model needs.
    pub(super) fn restore_online(&mut self, control: &Control) -> Result<()> {
        let corrects_stack = self.predictor.is_corrected_online() && !self.recent.is_empty();
        if self.online.is_none() && (self.predictor.is_ordered() || corrects_stack) {
            let all = self.recent.joined(&self.training.data, 0)?;
            self.online = Some(Arc::new(Online::rebuild(self.trained(), &all, control)?));
        }
        Ok(())
    }

    /// Refuses parts that do not belong together, so that no answer can panic.
    pub(super) fn check(&self) -> Result<()> {
        self.predictor.preprocessor.check()?;
        self.training.check(&self.predictor)?;
        self.recent.check(&self.training.data)?;
        if self.predictor.is_ordered() || self.online.is_some() || !self.recent.is_empty() {
            self.training.require_all_rows("way to learn")?;
        }
        self.predictor.check(self.len(), self.trained().classes())?;
        self.online.iter().try_for_each(|online| online.check(self.trained()))?;
        self.calibrator.check(self.trained())
    }
}
