//! A stack stored in format 1, as a setting of today's: a plain metric, no process, and the local
//! ridge solved at each query from the stored rows.

use ndarray::Array2;

use super::Stack;
use super::global::{Global, Term};
use super::learners::Learners;
use super::linear::LinearStack;
use super::link::Link;
use super::local::features::{FeatureMap, LocalFeatures};
use super::local::ridge::LocalRidge;
use super::local::{Grid, Local, Solutions};
use super::metric::Metric;
use super::numbers::{Fade, inner};
use super::units::UnitMap;
use crate::data::features::Table;
use crate::data::sample::HeldOut;
use crate::data::weights::relative_weights;
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::{TryVec, copied_matrix, zero_matrix};
use crate::{Candidate, Control, Folds, Scaling, Validation};

/// The rows that format 1 scored at most.
const HELD_OUT_ROWS: usize = 5000;

/// The pickled attributes of these names.
pub(crate) struct V1 {
    pub(crate) input_scaling: Scaling,
    pub(crate) prediction_scaling: Scaling,
    /// `X_l_norm_` and `Y_l_norm_`.
    pub(crate) voters: Table,
    pub(crate) targets: Vec<f64>,
    pub(crate) weights: Option<Vec<f64>>,
    pub(crate) prediction_design: Array2<f64>,
    pub(crate) local_columns: Vec<usize>,
    pub(crate) input_scale: f64,
    pub(crate) stack_offset: f64,
    pub(crate) candidates: Array2<f64>,
    pub(crate) column_weights: Vec<f64>,
}

impl Stack {
    pub(crate) fn from_v1(parts: V1) -> Result<Self> {
        let V1 { input_scaling, prediction_scaling, voters, targets, prediction_design, .. } =
            parts;
        let (count, inputs, models) =
            (targets.len(), voters.view().input_width(), voters.predictions.ncols());
        voters.view().check()?;
        require_some("the list of models", models)?;
        require_size("rows of predictions", count, voters.view().len())?;
        input_scaling.check(inputs)?;
        prediction_scaling.check(models)?;
        require_size("column weights", inputs, parts.column_weights.len())?;
        require_size("rows of the prediction design", models, prediction_design.nrows())?;
        require_size("columns of the prediction design", models + 1, prediction_design.ncols())?;

        // The stored spreads were divided by the column weights, which become the inverse lengths.
        let weights = &parts.column_weights;
        let spreads =
            input_scaling.spread.iter().zip(weights).map(|(spread, weight)| spread * weight);
        let mut metric =
            Metric::standard((0..inputs).collect(), input_scaling.center, spreads.collect());
        metric.axes.inverse_lengths =
            weights.iter().map(|weight| weight * input_scaling.factor).try_vec()?;
        let factor = prediction_scaling.factor;
        require(factor > 0.0, "the factor of the predictions", "positive", factor)?;
        let link = Link::Values {
            center: prediction_scaling.center[0],
            spread: prediction_scaling.spread[0],
            floor: None,
        };

        let mut directions = copied_matrix(prediction_design.t())?;
        directions *= factor;
        let mut prediction_axes = zero_matrix(models, models)?;
        prediction_axes.diag_mut().fill(factor);
        let global = Global::new(
            Vec::new(),
            (0..models).map(Term::Value).try_vec()?,
            directions.row(models).iter().copied().try_vec()?,
            vec![parts.stack_offset],
        );
        let features = FeatureMap {
            distance_scale: 1.0,
            prediction_axes,
            directions,
            axes: parts.local_columns,
            input_scale: parts.input_scale,
            ranges: Vec::new(),
            fade: Fade::FITTED,
        };
        features.check(inputs, models)?;

        let (mut design, mut residuals, mut local) =
            (zero_matrix(count, features.design_width())?, targets, LocalFeatures::default());
        for (row, (mut design, residual)) in design.outer_iter_mut().zip(&mut residuals).enumerate()
        {
            let coordinates =
                voters.inputs.iter().flat_map(|inputs| inputs.row(row)).copied().try_vec()?;
            let gradient =
                voters.predictions.row(row).iter().map(|value| value / factor).try_vec()?;
            features.apply(&coordinates, &gradient, &mut local);
            design.assign(&ndarray::aview1(&local.design));
            *residual = link.standardised(*residual)
                - inner(&global.weights, &gradient)
                - parts.stack_offset;
        }
        let weights = relative_weights(parts.weights.as_deref(), count)?;
        let solutions =
            Solutions::AtQuery(LocalRidge::new(voters, design, residuals, weights, |_| 1.0));
        let local = Local { features, grid: grid(&parts.candidates)?, solutions };
        let units = vec![UnitMap::IDENTITY; models];
        let learners = Learners { link, inputs, units, metric, process: None };
        let stack =
            Self { linear: LinearStack::of(&global, models), learners, gate: None, global, local };
        stack.check(inputs, models, None).map(|()| stack)
    }

    /// Held-out predictions for the stored rows, of a stack that has them.
    pub(crate) fn v1_held_out(&self, folds: &Folds, control: &Control) -> Result<HeldOut> {
        let Solutions::AtQuery(ridge) = &self.local.solutions else {
            return Err(Error::WrongMethod { method: "this stack", request: "rows to score" });
        };
        let validation = Validation::new(ridge.voters()?, folds)?.sample(HELD_OUT_ROWS)?;
        let mut predicted = ridge.held_out(&self.local.grid, &validation, control)?;
        let rows: Vec<usize> = validation.rows().map(|(row, _)| row).collect();
        let stacked = ridge.design.column(self.local.features.directions.nrows() - 1);
        for (score, &row) in predicted.iter_mut().zip(&rows) {
            *score += self.global.offsets[0] + stacked[row];
            self.learners.link.predict(std::slice::from_mut(score));
        }
        Ok(HeldOut { predicted, rows })
    }
}

/// From rows of alpha, beta, penalty and weight, kernel by kernel.
fn grid(candidates: &Array2<f64>) -> Result<Grid> {
    require_size("columns of candidates", 4, candidates.ncols())?;
    if candidates.nrows() == 0 {
        let kernels = vec![Candidate { alpha: 0.5, beta: 0.0 }];
        return Ok(Grid { kernels, penalties: vec![1.0], weights: vec![0.0] });
    }
    let kernels =
        candidates.outer_iter().map(|row| Candidate { alpha: row[0], beta: row[1] }).try_vec()?;
    let each = kernels.iter().take_while(|&&kernel| kernel == kernels[0]).count().max(1);
    Ok(Grid {
        kernels: kernels.into_iter().step_by(each).try_vec()?,
        penalties: candidates.column(2).iter().take(each).copied().try_vec()?,
        weights: candidates.column(3).iter().copied().try_vec()?,
    })
}
