//! Fits the gate's network by Adam. With shares g, predictions p and a loss l, it minimises
//!
//! ```text
//! sum over rows of ((1 - SELECTION) l(sum g p) + SELECTION sum g l(p)) / scale + ridge penalties
//! ```
//!
//! The first term rewards averaging. The second rewards picking, and keeps errors that cancel by
//! chance from being learned. `scale` makes the sum a negative log likelihood, so the penalties are
//! normal priors that hold a small or noisy table to the global weights.

use ndarray::{Array2, s};
use rand_mt::Mt;

use super::features::Rows;
use super::{Network, softplus};
use crate::formula::loss::tweedie_deviance;
use crate::runtime::error::Result;
use crate::runtime::memory::{filled, zero_matrix, zeros};
use crate::runtime::simd::{Strided, add_product, granule, product};
use crate::solve::adam::Adam;
use crate::stack::global::symmetric;
use crate::stack::numbers::{add_scaled, flat, inner, quantiles, range, row_of};
use crate::stack::out_of_fold::OutOfFold;
use crate::stack::splits::subsample;
use crate::{Control, Loss};

const HIDDEN_UNITS: usize = 8;
const SELECTION: f64 = 0.25;
/// The priors' precisions: of a slope, of a hidden unit's weights, and of a level's effect.
const SLOPE_PRIOR: f64 = 2.0;
const HIDDEN_PRIOR: f64 = 5.0;
const LEVEL_PRIOR: f64 = 0.25;
const STEPS: usize = 40;
/// Adam's step, which falls to 0 over the second half of them.
const RATE: f64 = 0.2;
/// A step sees at most this many rows, of which a block stays in cache.
const BATCH: usize = 1024;
const BLOCK: usize = 64;
/// Keeps the log loss of a mixture finite.
const LEAST_PROBABILITY: f64 = 1e-3;

/// The loss of a mixture of some models, on the rows of a table.
pub(super) struct Objective<'a> {
    table: &'a OutOfFold,
    rows: &'a Rows,
    levels: usize,
    loss: Loss,
    /// A kink is rounded over this width.
    smoothing: f64,
    /// Rows by models: the standardised prediction, or the probability of the true class.
    predicted: Array2<f64>,
    /// The loss of each.
    losses: Array2<f64>,
    pub(super) weights: Vec<f64>,
}

impl<'a> Objective<'a> {
    pub(super) fn new(
        (table, loss): (&'a OutOfFold, Loss),
        models: &[usize],
        (rows, levels): (&'a Rows, usize),
    ) -> Result<Self> {
        // Beyond this an error tells the gate no more.
        let [low, high] = range((0..table.len()).map(|index| table.value(index)));
        let reach = (high - low).max(1.0);
        let mut predicted = zero_matrix(table.len(), models.len())?;
        for ((index, at), out) in predicted.indexed_iter_mut() {
            *out = table.of_truth(index, models[at]).clamp(low - reach, high + reach);
        }
        let least_error = |index: usize| {
            let errors = row_of(&predicted, index).iter().map(|x| (x - table.value(index)).abs());
            errors.fold(f64::MAX, f64::min)
        };
        let smoothing = quantiles((0..table.len()).map(least_error), [0.5])?[0].max(1e-6);
        let (losses, weights, loss) =
            (Array2::default((0, 0)), table.fit_weights(), symmetric(loss));
        let objective = Self { table, rows, levels, loss, smoothing, predicted, losses, weights };
        let mut losses = zero_matrix(table.len(), models.len())?;
        for ((index, at), out) in losses.indexed_iter_mut() {
            *out = objective.loss_at(index, objective.predicted[[index, at]]).0;
        }
        Ok(Self { losses, ..objective })
    }

    /// A row's loss for a prediction, and its slope.
    fn loss_at(&self, index: usize, predicted: f64) -> (f64, f64) {
        let truth = self.table.value(index);
        let (error, width) = match self.loss {
            Loss::Log => {
                let probability = predicted + LEAST_PROBABILITY;
                return (-probability.ln(), -probability.recip());
            }
            Loss::Tweedie { power } => {
                let slope = 2.0 * (predicted - truth) / predicted.powf(power);
                return (tweedie_deviance(power, truth, predicted), slope);
            }
            Loss::Squared => return ((predicted - truth).powi(2), 2.0 * (predicted - truth)),
            Loss::Huber { delta } => (predicted - truth, delta.clamp(self.smoothing, 1e3)),
            _ => (predicted - truth, self.smoothing),
        };
        // The pseudo-Huber loss.
        let root = error.hypot(width);
        (error * error / (root + width), error / root)
    }

    /// A row's loss under these `shares`.
    pub(super) fn of_mixture(&self, index: usize, shares: &[f64]) -> f64 {
        self.loss_at(index, inner(shares, row_of(&self.predicted, index))).0
    }

    /// Fits the `train` rows, from the global `shares`.
    pub(super) fn fit(
        &self,
        train: &[usize],
        shares: &[f64],
        seed: u32,
        control: &Control,
    ) -> Result<Network> {
        let (mut network, models) = (self.start(shares, seed)?, shares.len());
        let center = network.first.row(0).to_owned();
        let order = subsample(train.iter().copied(), usize::MAX, seed)?;
        let mut batches = order.chunks(train.len().div_ceil(train.len().div_ceil(BATCH))).cycle();
        let sizes = [&network.first, &network.outputs, &network.effects].map(Array2::len);
        let mut moments = filled([0.0; 2], sizes.iter().sum())?;
        for step in 1..=STEPS {
            control.check()?;
            let batch = batches.next().expect("there is a training row");
            let (_, mut slopes) = self.gradient(&network, batch, control)?;
            // The priors count once for all rows, of which a batch is a part.
            let part = batch.len() as f64 / train.len() as f64;
            for ((feature, column), slope) in slopes.first.indexed_iter_mut() {
                let center = if feature == 0 && column < models { center[column] } else { 0.0 };
                let precision = if column < models { SLOPE_PRIOR } else { HIDDEN_PRIOR };
                *slope += part * precision * (network.first[[feature, column]] - center);
            }
            slopes.outputs.scaled_add(part * HIDDEN_PRIOR, &network.outputs);
            slopes.effects.scaled_add(part * LEVEL_PRIOR, &network.effects);
            let adam = Adam::at(step as f64, [0.8, 0.9], 0.1);
            let rate = RATE * (2.0 * (1.0 - (step - 1) as f64 / STEPS as f64)).min(1.0);
            let Network { first, outputs, effects, .. } = &mut network;
            let slopes = slopes.first.iter().chain(&slopes.outputs).chain(&slopes.effects);
            let parameters = first.iter_mut().chain(outputs).chain(effects);
            for ((parameter, &slope), moments) in parameters.zip(slopes).zip(&mut moments) {
                *parameter -= rate * adam.direction(moments, slope, slope * slope);
            }
        }
        Ok(network)
    }

    /// A network that gives nearly these `shares` everywhere. Only its hidden units are random.
    pub(super) fn start(&self, shares: &[f64], seed: u32) -> Result<Network> {
        let (features, models, mut random) =
            (self.rows.values.ncols(), shares.len(), Mt::new(seed));
        let mut first = zero_matrix(features, models + HIDDEN_UNITS)?;
        first.slice_mut(s![.., models..]).map_inplace(|weight| {
            *weight =
                (f64::from(random.next_u32()) / 2f64.powi(31) - 1.0) / (features as f64).sqrt()
        });
        for (bias, share) in first.iter_mut().zip(shares) {
            // A model without global weight may yet be the best somewhere.
            *bias = (share + 0.5 / models as f64).ln() / self.rows.values[[0, 0]];
        }
        let (outputs, effects) =
            (zero_matrix(HIDDEN_UNITS, models)?, zero_matrix(self.levels, models)?);
        Ok(Network { first, outputs, effects, trim: 0.005 })
    }

    /// The negative log likelihood of a `batch`, and its slope in each of the network's weights.
    pub(super) fn gradient(
        &self,
        network: &Network,
        batch: &[usize],
        control: &Control,
    ) -> Result<(f64, Network)> {
        let ((features, width), models) = (network.first.dim(), network.outputs.ncols());
        let (level, step) = (control.level, width.next_multiple_of(granule(control.level)));
        let mut first = zero_matrix(features, step)?;
        first.slice_mut(s![.., ..width]).assign(&network.first);
        let (mut of_first, mut slopes) = (zeros(features * step)?, network.clone());
        slopes.outputs.fill(0.0);
        slopes.effects.fill(0.0);
        let (mut values, mut layers) = (zeros(BLOCK * features)?, zeros(BLOCK * step)?);
        let (mut total, mut size) = (0.0, 0.0);
        for block in batch.chunks(BLOCK) {
            for (&index, out) in block.iter().zip(values.chunks_exact_mut(features)) {
                out.copy_from_slice(row_of(&self.rows.values, index));
            }
            let rows = Strided::by_rows(&values, block.len(), features, features);
            product(level, rows, (flat(&first), step), (&mut layers, step), step);
            // Each number of a layer is replaced by the loss's slope in it.
            for (&index, layer) in block.iter().zip(layers.chunks_exact_mut(step)) {
                let (levels, weight) = (&self.rows.levels[index], self.weights[index]);
                network.activate(layer, levels);
                let (shares, hidden) = layer[..width].split_at_mut(models);
                let (predicted, losses) =
                    (row_of(&self.predicted, index), row_of(&self.losses, index));
                let (mixed, picked) = (inner(shares, predicted), inner(shares, losses));
                let (loss, slope) = self.loss_at(index, mixed);
                total += weight * (loss + SELECTION * (picked - loss));
                size += weight;
                for ((share, own), loss) in shares.iter_mut().zip(predicted).zip(losses) {
                    let averaging = (1.0 - SELECTION) * slope * (own - mixed);
                    *share *= weight * (averaging + SELECTION * (loss - picked));
                }
                for (unit, z) in hidden.iter_mut().enumerate() {
                    let (value, slope) = softplus(*z);
                    add_scaled(row_mut(&mut slopes.outputs, unit), value, shares);
                    *z = slope * inner(row_of(&network.outputs, unit), shares);
                }
                for &level in levels {
                    add_scaled(row_mut(&mut slopes.effects, level), 1.0, shares);
                }
            }
            let columns = Strided::by_columns(&values, features, block.len(), features);
            add_product(level, columns, (&layers, step), (&mut of_first, step), step);
        }
        for (mut out, found) in slopes.first.outer_iter_mut().zip(of_first.chunks_exact(step)) {
            out.assign(&ndarray::aview1(&found[..width]));
        }
        // In regression the noise's scale is profiled out: `rows ln(mean loss)`, halved for a square.
        let mean = total / size + 1e-12;
        let (value, factor) = match self.loss {
            Loss::Log => (total, 1.0),
            Loss::Quantile { .. } => (size * mean.ln(), 1.0 / mean),
            _ => (0.5 * size * mean.ln(), 0.5 / mean),
        };
        for part in [&mut slopes.first, &mut slopes.outputs, &mut slopes.effects] {
            *part *= factor;
        }
        Ok((value, slopes))
    }
}

fn row_mut(matrix: &mut Array2<f64>, row: usize) -> &mut [f64] {
    let width = matrix.ncols();
    &mut matrix.as_slice_mut().expect("it is stored row by row")[row * width..][..width]
}
