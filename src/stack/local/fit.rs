//! Fits the local regressions to a global stack's residuals, for every kernel and penalty.

use ndarray::{Array2, aview1, s};

use super::features::{FeatureMap, LocalFeatures, Margin};
use super::ridge::LocalRidge;
use super::{Anchors, Correction, Grid, Local, Solutions, plane_at};
use crate::data::features::{Table, select_rows};
use crate::data::sample::Sample;
use crate::runtime::error::Result;
use crate::runtime::memory::{copied_matrix, zero_matrix};
use crate::solve::softmax::softmax;
use crate::stack::global::{Global, majorant};
use crate::stack::metric::Metric;
use crate::stack::numbers::{inner, mean, quantiles, row_of};
use crate::stack::out_of_fold::OutOfFold;
use crate::stack::splits::subsample;
use crate::{Candidate, Control, Loss};

pub(in crate::stack) const ALPHAS: [f64; 1] = [2.0];
pub(in crate::stack) const BETAS: [f64; 2] = [0.0, 3.0];
pub(in crate::stack) const PENALTIES: [f64; 3] = [2.0, 10.0, 50.0];
pub(in crate::stack) const FITS: usize = ALPHAS.len() * BETAS.len() * PENALTIES.len();
/// The Gaussian process fits the fine detail, so few anchors are needed.
const ANCHORS: usize = 64;
const ROWS_PER_ANCHOR: usize = 8;
/// See [`exponential_weights`].
const TEMPERATURE: f64 = 10.0;
const LOG_PRIOR_OF_NO_CORRECTION: f64 = 2.5;

/// The local fits to one global stack, on some training rows of the table.
pub(in crate::stack) struct LocalFits {
    map: FeatureMap,
    /// With every fit's plane.
    anchors: Anchors,
    /// For every row of the table: its features, and the output that is corrected.
    points: Array2<f64>,
    design: Array2<f64>,
    pub(in crate::stack) outputs: Vec<usize>,
}

impl LocalFits {
    /// One step of iteratively reweighted least squares for the `loss`, from the global stack.
    pub(in crate::stack) fn new(
        sample: &Sample,
        table: &OutOfFold,
        (metric, global): (&Metric, &Global),
        loss: Loss,
        train: &[usize],
        control: &Control,
    ) -> Result<Self> {
        let (count, axes) = (table.len(), metric.width());
        let mut coordinates = zero_matrix(count, axes)?;
        let mut gradients = zero_matrix(count, global.terms.len())?;
        let (mut outputs, mut responses) = (Vec::new(), Vec::new());
        let (mut curvatures, mut margin) = (table.precisions.clone(), Margin::default());
        for (index, point) in coordinates.outer_iter_mut().enumerate() {
            if let (Some(inputs), Some(point)) = (sample.rows.inputs, point.into_slice()) {
                metric.embed(inputs.row(table.rows[index]), point);
            }
            margin.set(global, table.predictions(index))?;
            gradients.row_mut(index).assign(&aview1(&margin.gradient));
            outputs.push(margin.output);
            responses.push(if loss == Loss::Log {
                softmax(&mut margin.scores);
                let probability = margin.scores[margin.output];
                // The floor bounds the step that one surprising row asks for.
                curvatures[index] = (probability * (1.0 - probability)).max(0.01);
                (table.targets.truth(index, margin.output) - probability) / curvatures[index]
            } else {
                table.value(index) - margin.scores[0]
            });
        }
        let [mut responses, curvatures, weights] = [&responses, &curvatures, &table.weights]
            .map(|all| train.iter().map(|&index| all[index]).collect::<Vec<_>>());
        let noise = match loss {
            Loss::Log => 1.0,
            _ => newton_steps(&mut responses, &weights, &curvatures, loss)?,
        };

        let training = |all: &Array2<f64>| select_rows(all.view(), train);
        let mut map =
            FeatureMap::fit(global, &training(&coordinates)?, &training(&gradients)?, noise);
        let mut points = zero_matrix(count, axes + 1)?;
        let mut design = zero_matrix(count, map.design_width())?;
        let mut features = LocalFeatures::default();
        for index in 0..count {
            map.apply(row_of(&coordinates, index), row_of(&gradients, index), &mut features);
            points.row_mut(index).assign(&aview1(&features.point));
            design.row_mut(index).assign(&aview1(&features.design));
        }
        let (train_points, train_design) = (training(&points)?, training(&design)?);
        map.set_ranges(&train_points, &train_design);
        // A row outside the ranges loses its weight too, which bounds its leverage.
        let curvature = |row: usize| {
            let support = map.support(row_of(&points, train[row]), row_of(&design, train[row]));
            curvatures[row] * (support * support).max(1e-90)
        };
        let inputs = (axes > 0).then(|| copied_matrix(train_points.slice(s![.., ..axes])));
        let predictions = copied_matrix(train_points.slice(s![.., axes..]))?;
        let rows = Table { inputs: inputs.transpose()?, predictions };
        let ridge = LocalRidge::new(rows, train_design, responses, weights, curvature);

        let most = ANCHORS.min(train.len().div_ceil(ROWS_PER_ANCHOR));
        let at = subsample(0..train.len(), most, sample.seed)?;
        let queries = ridge.points.view().select(&at)?;
        let center = |anchor: usize| row_of(&design, train[at[anchor]]);
        let anchors = Anchors {
            points: copied_matrix(select_rows(train_points.view(), &at)?.t())?,
            planes: ridge.planes(&grid(&[0.0; FITS]), queries.view(), center, control)?,
            core: 0.05,
        };
        Ok(Self { map, anchors, points, design, outputs })
    }

    /// What each fit adds to a row of the table.
    pub(in crate::stack) fn corrections(&self, index: usize, control: &Control) -> [f64; FITS] {
        let (point, design) = (row_of(&self.points, index), row_of(&self.design, index));
        let mut planes = Correction::default();
        self.anchors.interpolate(
            control.level,
            point,
            self.map.support(point, design),
            &mut planes,
        );
        std::array::from_fn(|fit| plane_at(&planes.plane[fit * (design.len() + 1)..], design))
    }

    /// Averages the fits with these `weights`.
    pub(in crate::stack) fn average(self, weights: &[f64]) -> Local {
        let (grid, all) = (grid(weights), &self.anchors.planes);
        let mut planes = Array2::zeros((all.nrows(), all.ncols() / FITS));
        for (anchor, plane) in planes.outer_iter_mut().enumerate() {
            grid.average(row_of(all, anchor), plane.into_slice().expect("a row is contiguous"));
        }
        let solutions = Solutions::AtAnchors(Anchors { planes, ..self.anchors });
        Local { features: self.map, grid, solutions }
    }
}

fn grid(weights: &[f64]) -> Grid {
    let kernels = ALPHAS.iter().flat_map(|&alpha| BETAS.map(|beta| Candidate { alpha, beta }));
    Grid { kernels: kernels.collect(), penalties: PENALTIES.into(), weights: weights.into() }
}

/// Replaces each residual by the Newton step `-l' / mean(l'')`, so that least squares can fit any
/// loss `l`. Returns the steps' variance.
fn newton_steps(
    residuals: &mut [f64],
    weights: &[f64],
    precisions: &[f64],
    loss: Loss,
) -> Result<f64> {
    // A kink's curvature is the density of the residuals there, taken over the nearest fifth.
    let window = quantiles(residuals.iter().map(|residual| residual.abs()), [0.2])?[0].max(1e-9);
    let slope = |residual: f64| -majorant(loss, -residual, 0.25 * window).0;
    let secant =
        |residual: &f64| (slope(residual + window) - slope(residual - window)) / (2.0 * window);
    let curvature =
        if loss == Loss::Squared { 1.0 } else { mean(residuals.iter().map(secant)).max(1e-30) };
    residuals.iter_mut().for_each(|residual| *residual = slope(*residual) / curvature);
    // Centring keeps the local fits from undoing an offset that a custom loss chose.
    let weights: Vec<f64> = weights.iter().zip(precisions).map(|(a, b)| a * b).collect();
    let center = inner(residuals, &weights) / weights.iter().sum::<f64>();
    residuals.iter_mut().for_each(|step| *step -= center);
    Ok(mean(residuals.iter().map(|step| step * step)) + 1e-12)
}

/// Exponential weighting (Leung and Barron, 2006): a fit's weight is in proportion to
/// `prior exp(-rows (loss / least loss - 1) / TEMPERATURE)`. Each fit has a prior of 1. The last
/// loss is that of no correction, which has its own prior, and whose weight is not returned.
pub(in crate::stack) fn exponential_weights(losses: &[f64], rows: f64) -> Vec<f64> {
    let least = losses.iter().copied().fold(f64::INFINITY, f64::min);
    if !least.is_finite() {
        return vec![0.0; FITS];
    }
    let excess = |loss: &f64| (loss - least) / least.abs().max(1e-300);
    let mut weights: Vec<f64> =
        losses.iter().map(|loss| (-excess(loss) * rows / TEMPERATURE).max(f64::MIN)).collect();
    weights[FITS] += LOG_PRIOR_OF_NO_CORRECTION;
    softmax(&mut weights);
    weights.truncate(FITS);
    weights
}
