//! Fits the local regressions to a global stack's residuals, for every kernel and penalty.

use ndarray::{Array2, ArrayRef2, aview1, s};

use super::features::{FeatureMap, LocalFeatures, Margin};
use super::rows::Rows;
use super::{Anchors, Grid, Local, Solutions, plane_at};
use crate::Candidate;
use crate::data::features::Table;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied, copied_matrix, zero_matrix, zeros};
use crate::stack::global::{Global, Surrogate};
use crate::stack::metric::Metric;
use crate::stack::numbers::{inner, mean, quantile, softmax, sorted};
use crate::stack::out_of_fold::OutOfFold;
use crate::stack::splits::subsample;

pub(in crate::stack) const ALPHAS: [f64; 3] = [0.5, 2.0, 4.0];
pub(in crate::stack) const BETAS: [f64; 2] = [0.0, 3.0];
pub(in crate::stack) const PENALTIES: [f64; 3] = [2.0, 10.0, 50.0];
pub(in crate::stack) const FITS: usize = ALPHAS.len() * BETAS.len() * PENALTIES.len();
/// The Gaussian process fits the fine detail, so few anchors are needed.
const ANCHORS: usize = 64;
const ROWS_AN_ANCHOR: usize = 8;
/// A fit's weight falls by a factor `e` when its total loss rises by that of this many rows.
const TEMPERATURE: f64 = 10.0;
/// The logarithm of the prior weight of no correction, against 1 for each fit.
const LOG_PRIOR_OF_NONE: f64 = 2.5;

/// The regression of one global stack's residuals on some training rows.
pub(in crate::stack) struct LocalProblem<'a> {
    source: Source<'a>,
    /// `None` where there are no training rows.
    training: Option<(FeatureMap, Rows)>,
    seed: u32,
}

/// What the local fits add to some validation rows.
pub(in crate::stack) struct Corrections {
    /// For each row, the output that is corrected.
    pub(in crate::stack) outputs: Vec<usize>,
    pub(in crate::stack) by_fit: Array2<f64>,
}

/// Gives each row of the table its coordinates in the metric, and its margin.
struct Source<'a> {
    inputs: Option<&'a ArrayRef2<f64>>,
    table: &'a OutOfFold,
    metric: &'a Metric,
    global: &'a Global,
}

#[derive(Default)]
struct Row {
    coordinates: Vec<f64>,
    terms: Vec<f64>,
    scores: Vec<f64>,
    margin: Margin,
}

impl Source<'_> {
    fn read(&self, index: usize, row: &mut Row) -> Result<()> {
        row.coordinates.try_resize(self.metric.width())?;
        row.terms.try_resize(self.global.width())?;
        row.scores.try_resize(self.table.link.outputs())?;
        if let Some(inputs) = self.inputs {
            self.metric.embed(inputs.row(self.table.rows[index]), &mut row.coordinates);
        }
        self.global.evaluate_terms(self.table.predictions(index), &mut row.terms);
        self.global.scores(&row.terms, &mut row.scores);
        row.margin.set(&row.terms, &row.scores)
    }

    /// The working response and weights of iteratively reweighted least squares, with their features.
    fn training(&self, train: &[usize], surrogate: Surrogate) -> Result<(FeatureMap, Rows)> {
        let (table, count, axes) = (self.table, train.len(), self.metric.width());
        let mut coordinates = zero_matrix(count, axes)?;
        let mut gradients = zero_matrix(count, self.global.terms.len())?;
        let weights = train.iter().map(|&index| table.weights[index]).try_vec()?;
        let mut curvatures = train.iter().map(|&index| table.precisions[index]).try_vec()?;
        let (mut steps, mut row) = (zeros::<f64>(count)?, Row::default());
        for (position, &index) in train.iter().enumerate() {
            self.read(index, &mut row)?;
            coordinates.row_mut(position).assign(&aview1(&row.coordinates));
            gradients.row_mut(position).assign(&aview1(&row.margin.gradient));
            steps[position] = if surrogate == Surrogate::Log {
                softmax(&mut row.scores);
                let share = row.scores[row.margin.output];
                // The floor bounds the step that one surprising row asks for.
                curvatures[position] = (share * (1.0 - share)).max(0.01);
                (f64::from(table.targets.class(index) == row.margin.output) - share)
                    / curvatures[position]
            } else {
                table.value(index) - row.scores[0]
            };
        }
        let noise = match surrogate {
            Surrogate::Log => 1.0,
            _ => {
                let weights = weights.iter().zip(&curvatures).map(|(a, b)| a * b).try_vec()?;
                newton_steps(&mut steps, &weights, surrogate)?
            }
        };

        let mut map = FeatureMap::fit(self.global, &coordinates, &gradients, noise)?;
        let (mut points, mut design) =
            (zero_matrix(count, axes + 1)?, zero_matrix(count, map.design_width())?);
        let mut features = LocalFeatures::default();
        for position in 0..count {
            let [coordinates, gradient] = [&coordinates, &gradients]
                .map(|all| all.row(position).to_slice().expect("rows are whole"));
            map.apply(coordinates, gradient, &mut features)?;
            points.row_mut(position).assign(&aview1(&features.point));
            design.row_mut(position).assign(&aview1(&features.design));
        }
        map.set_ranges(&points, &design)?;
        // Where the correction fades, a row cannot shape it either: its leverage would be boundless.
        for (position, curvature) in curvatures.iter_mut().enumerate() {
            let support = map.support(points.row(position).into_iter().chain(design.row(position)));
            *curvature *= (support * support).max(1e-90);
        }
        let inputs = (axes > 0).then(|| copied_matrix(points.slice(s![.., ..axes]))).transpose()?;
        let points = Table { inputs, predictions: copied_matrix(points.slice(s![.., axes..]))? };
        Ok((map, Rows::new(points, design, steps, &weights, |position| curvatures[position])?))
    }
}

impl<'a> LocalProblem<'a> {
    pub(in crate::stack) fn new(
        sample: &'a Sample,
        table: &'a OutOfFold,
        metric: &'a Metric,
        global: &'a Global,
        surrogate: Surrogate,
        train: &[usize],
    ) -> Result<Self> {
        let source = Source { inputs: sample.rows.inputs.as_deref(), table, metric, global };
        let training =
            (!train.is_empty()).then(|| source.training(train, surrogate)).transpose()?;
        Ok(Self { source, training, seed: sample.seed })
    }

    pub(in crate::stack) fn corrections(
        &self,
        validation: &[usize],
        control: &Control,
    ) -> Result<Corrections> {
        let (mut outputs, mut by_fit) =
            (zeros(validation.len())?, zero_matrix(validation.len(), FITS)?);
        if let Some((map, rows)) = &self.training {
            let anchors = anchors(rows, &grid(Vec::new()), self.seed, control)?;
            let (mut row, mut features) = (Row::default(), LocalFeatures::default());
            let (mut shares, mut planes) = (Vec::new(), Vec::new());
            for (position, &index) in validation.iter().enumerate() {
                self.source.read(index, &mut row)?;
                outputs[position] = row.margin.output;
                map.apply(&row.coordinates, &row.margin.gradient, &mut features)?;
                let LocalFeatures { point, design } = &features;
                anchors.interpolate(control.level, point, &mut shares, &mut planes)?;
                let support = map.support(point.iter().chain(design));
                let fits =
                    by_fit.row_mut(position).into_iter().zip(planes.chunks(design.len() + 1));
                fits.for_each(|(out, plane)| *out = support * plane_at(plane, design));
            }
        }
        Ok(Corrections { outputs, by_fit })
    }

    /// Averages the fits with these `weights`.
    pub(in crate::stack) fn finish(self, weights: &[f64], control: &Control) -> Result<Local> {
        let (features, rows) = self.training.expect("the final fit has training rows");
        let grid = grid(copied(weights)?);
        let anchors = anchors(&rows, &grid, self.seed, control)?.averaged(weights)?;
        Ok(Local { features, grid, solutions: Solutions::AtAnchors(anchors) })
    }
}

fn anchors(rows: &Rows, grid: &Grid, seed: u32, control: &Control) -> Result<Anchors> {
    let count = rows.design().nrows();
    let at = subsample(0..count, ANCHORS.min(count.div_ceil(ROWS_AN_ANCHOR)), seed)?;
    Anchors::solve(rows, &at, grid, control)
}

fn grid(weights: Vec<f64>) -> Grid {
    let kernels = ALPHAS.iter().flat_map(|&alpha| BETAS.map(|beta| Candidate { alpha, beta }));
    Grid { kernels: kernels.collect(), penalties: PENALTIES.into(), weights }
}

/// Replaces each residual by the Newton step `-l' / mean(l'')`, so that least squares can fit any
/// loss `l`. Returns the steps' variance.
fn newton_steps(residuals: &mut [f64], weights: &[f64], surrogate: Surrogate) -> Result<f64> {
    let sizes = sorted(residuals.iter().map(|residual| residual.abs()))?;
    // A kink's curvature is the density of the residuals there, taken over the nearest fifth.
    let window = quantile(&sizes, 0.2).max(1e-9);
    let slope = |residual: f64| -surrogate.majorant(-residual, 0.25 * window).0;
    let secant =
        |residual: &f64| (slope(residual + window) - slope(residual - window)) / (2.0 * window);
    let curvature = match surrogate {
        Surrogate::Squared => 1.0,
        _ => mean(residuals.iter().map(secant)).max(1e-30),
    };
    residuals.iter_mut().for_each(|residual| *residual = slope(*residual) / curvature);
    // Centring keeps the local fits from undoing an offset that the caller's own loss chose.
    let center = inner(residuals, weights) / weights.iter().sum::<f64>();
    residuals.iter_mut().for_each(|step| *step -= center);
    Ok(mean(residuals.iter().map(|step| step * step)) + 1e-12)
}

/// Exponential weighting (Leung and Barron, 2006): a fit's weight is in proportion to
/// `exp(-rows (loss / least loss - 1) / TEMPERATURE)`. The last loss is that of no correction.
pub(in crate::stack) fn exponential_weights(losses: &[f64], rows: f64) -> Result<Vec<f64>> {
    let least = losses.iter().copied().fold(f64::INFINITY, f64::min);
    if !least.is_finite() {
        return zeros(FITS);
    }
    let excess = |loss: &f64| (loss - least) / least.abs().max(1e-300);
    let mut weights =
        losses.iter().map(|loss| (-excess(loss) * rows / TEMPERATURE).max(f64::MIN)).try_vec()?;
    weights[FITS] += LOG_PRIOR_OF_NONE;
    softmax(&mut weights);
    weights.truncate(FITS);
    Ok(weights)
}
