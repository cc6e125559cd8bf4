//! Fits the global weights and offsets by Newton's method, under a normal prior at the mixture.
//!
//! The loss is divided by its own typical size, which makes it a negative log likelihood; the
//! prior then counts for much on a small or noisy table and for nothing on a large one. Learners'
//! weights stay at 0 or above. The offsets' Hessian is bounded by a diagonal and eliminated, so a
//! step is linear in the classes. A loss with a kink is minimised through quadratic majorants
//! (Hunter and Lange, 2000).

use super::{Global, Term};
use crate::formula::loss::Loss;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled, zeros};
use crate::solve::quadratic::minimise;
use crate::stack::link::Link;
use crate::stack::numbers::{add_scaled, inner, quantile, softmax, sorted};
use crate::stack::out_of_fold::OutOfFold;

/// The priors' precisions: of a weight in regression, among classes, and of a class's offset.
const VALUE_PRIOR: f64 = 100.0;
const LOG_PRIOR: f64 = 15.0;
const LINEAR_PRIOR: f64 = 3.0;
const OFFSET_PRIOR: f64 = 5.0;
/// Steps for the log loss, and for those losses that are bounded by a parabola at each step.
const NEWTON_STEPS: usize = 12;
const REWEIGHTINGS: usize = 30;
/// Keeps the log loss of a mixture finite.
const LEAST_PROBABILITY: f64 = 1e-3;

/// A differentiable stand-in for the loss, of standardised residuals or of classes.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::stack) enum Surrogate {
    Squared,
    Huber(f64),
    Quantile(f64),
    Log,
}

impl Surrogate {
    /// Log loss stands in for every loss of classes.
    pub(in crate::stack) fn of(loss: Loss, link: Link) -> Self {
        match (link, loss) {
            (Link::Classes(_), _) => Self::Log,
            (_, Loss::Absolute) => Self::Quantile(0.5),
            (_, Loss::Quantile { tau }) => Self::Quantile(tau),
            (Link::Values { spread, .. }, Loss::Huber { delta }) => {
                Self::Huber((delta / spread).clamp(1e-12, 1e12))
            }
            _ => Self::Squared,
        }
    }

    /// Learners are compared before any offset shifts them, so without a preference for either side.
    pub(in crate::stack) fn symmetric(self) -> Self {
        if let Self::Quantile(_) = self { Self::Quantile(0.5) } else { self }
    }

    /// Replaces residuals, or the true classes' probabilities, by their losses.
    pub(in crate::stack) fn apply(self, values: &mut [f64]) {
        let loss = match self {
            Self::Squared => Loss::Squared,
            Self::Huber(delta) => Loss::Huber { delta },
            Self::Quantile(tau) => Loss::Quantile { tau },
            Self::Log => {
                values.iter_mut().for_each(|value| {
                    *value = value.max(0.0) * (1.0 - LEAST_PROBABILITY) + LEAST_PROBABILITY
                });
                Loss::Log
            }
        };
        loss.apply(values);
    }

    /// The slope at a residual, and the curvature of a parabola that touches the loss there and
    /// stays above it. Residuals within `flat` of a kink count as lying in a quadratic.
    pub(in crate::stack) fn majorant(self, residual: f64, flat: f64) -> (f64, f64) {
        let (curvature, tilt) = match self {
            Self::Huber(delta) => (delta / residual.abs().max(delta).max(flat), 0.0),
            Self::Quantile(tau) => (0.5 / residual.abs().max(flat), 0.5 - tau),
            _ => (1.0, 0.0),
        };
        (curvature * residual + tilt, curvature)
    }
}

/// A quadratic model of the loss, in the weights and the offsets.
struct Quadratic {
    slopes: Vec<f64>,
    /// Terms by terms.
    hessian: Vec<f64>,
    offset_slopes: Vec<f64>,
    offset_curvatures: Vec<f64>,
    /// Outputs by terms.
    cross_terms: Vec<f64>,
}

impl Quadratic {
    fn new(terms: usize, outputs: usize) -> Result<Self> {
        Ok(Self {
            slopes: zeros(terms)?,
            hessian: zeros(terms * terms)?,
            offset_slopes: zeros(outputs)?,
            offset_curvatures: zeros(outputs)?,
            cross_terms: zeros(outputs * terms)?,
        })
    }

    /// Adds a score that moves by `gradient` with the weights, and by 1 with the output's offset.
    fn add(&mut self, output: usize, gradient: &[f64], slope: f64, curvature: f64) {
        add_scaled(&mut self.slopes, slope, gradient);
        for (row, value) in self.hessian.chunks_exact_mut(gradient.len()).zip(gradient) {
            add_scaled(row, curvature * value, gradient);
        }
        add_scaled(&mut self.cross_terms[output * gradient.len()..], curvature, gradient);
        self.offset_slopes[output] += slope;
    }

    /// The stack that minimises this model plus the prior.
    fn minimum(mut self, global: &Global, prior: &Prior) -> Result<Global> {
        let (terms, mut next) = (self.slopes.len(), global.clone());
        for (output, cross_terms) in self.cross_terms.chunks_exact(terms).enumerate() {
            self.offset_slopes[output] += prior.of_offsets * global.offsets[output];
            self.offset_curvatures[output] += prior.of_offsets;
            let inverse = 1.0 / self.offset_curvatures[output];
            add_scaled(&mut self.slopes, -inverse * self.offset_slopes[output], cross_terms);
            for (row, value) in self.hessian.chunks_exact_mut(terms).zip(cross_terms) {
                add_scaled(row, -inverse * value, cross_terms);
            }
        }
        for (term, precision) in prior.precisions.iter().enumerate() {
            self.hessian[term * terms + term] += precision;
            self.slopes[term] += precision * (global.weights[term] - prior.center[term]);
        }
        let lower = global.terms.iter().zip(&global.weights).map(|(&term, weight)| match term {
            Term::Disagreement => f64::NEG_INFINITY,
            _ => -weight,
        });
        let steps = minimise(&self.hessian, &self.slopes, &lower.try_vec()?)?;
        add_scaled(&mut next.weights, 1.0, &steps);
        for (output, offset) in next.offsets.iter_mut().enumerate() {
            *offset -= (self.offset_slopes[output]
                + inner(&self.cross_terms[output * terms..], &steps))
                / self.offset_curvatures[output];
        }
        Ok(next)
    }
}

struct Prior {
    center: Vec<f64>,
    precisions: Vec<f64>,
    of_offsets: f64,
}

pub(super) fn fit(global: &mut Global, table: &OutOfFold, surrogate: Surrogate) -> Result<()> {
    let features = global.all_terms(table)?;
    match surrogate {
        Surrogate::Log => fit_classes(global, table, &features),
        _ => fit_values(global, table, &features, surrogate),
    }
}

fn fit_values(
    global: &mut Global,
    table: &OutOfFold,
    features: &[f64],
    surrogate: Surrogate,
) -> Result<()> {
    let terms = global.terms.len();
    let precisions =
        global.terms.iter().map(|&term| if term == Term::Disagreement { 1.0 } else { VALUE_PRIOR });
    let prior = Prior {
        center: copied(&global.weights)?,
        precisions: precisions.try_vec()?,
        of_offsets: 1e-9,
    };
    let residuals = |global: &Global| {
        let gradients = features.chunks_exact(terms).enumerate();
        gradients
            .map(|(index, gradient)| {
                global.offsets[0] + inner(&global.weights, gradient) - table.value(index)
            })
            .try_vec()
    };
    let first = residuals(global)?;
    let typical = quantile(&sorted(first.iter().map(|residual| residual.abs()))?, 0.5).max(1e-6);
    let flat = 0.05 * typical;
    // For a likelihood, the mean of the slope times the residual is 1. Gross errors are left out
    // of it wherever the loss itself discounts them.
    let cap = if surrogate == Surrogate::Squared { f64::MAX } else { 10.0 * typical };
    let weights = table.fit_weights()?;
    let products = first.iter().zip(&weights).map(|(residual, weight)| {
        let size = residual.abs().min(cap).max(1e-6);
        weight * size * surrogate.symmetric().majorant(size, flat).0
    });
    let scale = products.sum::<f64>() / table.effective_size();
    if let Surrogate::Quantile(tau) = surrogate {
        global.offsets[0] = quantile(&sorted(first.iter().map(|residual| -residual))?, tau);
    }
    for _ in 0..if surrogate == Surrogate::Squared { 1 } else { REWEIGHTINGS } {
        let mut quadratic = Quadratic::new(terms, 1)?;
        for ((gradient, residual), weight) in
            features.chunks_exact(terms).zip(residuals(global)?).zip(&weights)
        {
            let (slope, curvature) = surrogate.majorant(residual, flat);
            quadratic.add(0, gradient, slope * weight / scale, curvature * weight / scale);
            quadratic.offset_curvatures[0] += curvature * weight / scale;
        }
        *global = quadratic.minimum(global, &prior)?;
    }
    Ok(())
}

fn fit_classes(global: &mut Global, table: &OutOfFold, features: &[f64]) -> Result<()> {
    let (terms, classes) = (global.terms.len(), global.offsets.len());
    let precisions = global
        .terms
        .iter()
        .map(|term| if matches!(term, Term::Value(_)) { LINEAR_PRIOR } else { LOG_PRIOR });
    let prior = Prior {
        center: copied(&global.weights)?,
        precisions: precisions.try_vec()?,
        of_offsets: OFFSET_PRIOR,
    };
    let (mut shares, mut gradient, mut means) =
        (zeros(classes)?, zeros::<f64>(terms)?, filled(0.0, terms)?);
    let mut expand = |global: &Global| -> Result<(f64, Quadratic)> {
        let mut quadratic = Quadratic::new(terms, classes)?;
        let deviations = global.weights.iter().zip(&prior.center).zip(&prior.precisions);
        let mut cost = 0.5
            * deviations
                .map(|((weight, center), precision)| precision * (weight - center).powi(2))
                .sum::<f64>()
            + 0.5 * prior.of_offsets * inner(&global.offsets, &global.offsets);
        for (index, (features, weight)) in
            features.chunks_exact(terms * classes).zip(&table.weights).enumerate()
        {
            global.scores(features, &mut shares);
            softmax(&mut shares);
            let own = table.targets.class(index);
            cost -= weight * shares[own].max(1e-300).ln();
            means
                .iter_mut()
                .zip(features.chunks_exact(classes))
                .for_each(|(means, feature)| *means = inner(feature, &shares));
            for (class, &share) in shares.iter().enumerate() {
                gradient
                    .iter_mut()
                    .enumerate()
                    .for_each(|(term, out)| *out = features[term * classes + class] - means[term]);
                quadratic.add(
                    class,
                    &gradient,
                    weight * (share - f64::from(class == own)),
                    weight * share,
                );
                quadratic.offset_curvatures[class] += 2.0 * weight * share * (1.0 - share);
            }
        }
        Ok((cost, quadratic))
    };
    let (mut least, quadratic) = expand(global)?;
    let mut trial = quadratic.minimum(global, &prior)?;
    for _ in 0..NEWTON_STEPS {
        let (cost, quadratic) = expand(&trial)?;
        if cost > least + 1e-9 {
            let pairs = trial
                .weights
                .iter_mut()
                .zip(&global.weights)
                .chain(trial.offsets.iter_mut().zip(&global.offsets));
            pairs.for_each(|(new, old)| *new = 0.5 * (*new + old));
            continue;
        }
        *global = trial;
        // A hundredth of a nat over the whole table is nothing.
        if least - cost < 0.01 {
            break;
        }
        (least, trial) = (cost, quadratic.minimum(global, &prior)?);
    }
    Ok(())
}
