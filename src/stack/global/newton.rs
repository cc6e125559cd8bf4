//! Fits the global weights and offsets by Newton's method, under a normal prior at the mixture.
//!
//! The loss is divided by its own typical size, which makes it a negative log likelihood; the
//! prior then counts for much on a small or noisy table and for nothing on a large one. Learners'
//! weights stay at 0 or above. The offsets' Hessian is bounded by a diagonal and eliminated, so a
//! step is linear in the classes. A loss with a kink is minimised through quadratic majorants
//! (Hunter and Lange, 2000).

use ndarray::{Array2, aview1};

use super::{Global, Term};
use crate::Loss;
use crate::runtime::error::Result;
use crate::solve::quadratic::minimise;
use crate::solve::softmax::softmax;
use crate::stack::link::Link;
use crate::stack::numbers::{add_scaled, inner, quantiles, row_of};
use crate::stack::out_of_fold::OutOfFold;

/// Steps for the log loss, and for those losses that are bounded by a parabola at each step.
const NEWTON_STEPS: usize = 12;
const REWEIGHTINGS: usize = 30;

/// What the stack minimises for a `loss`: the log loss among classes, and else the squared, Huber
/// or quantile loss of standardised residuals.
pub(in crate::stack) fn surrogate(loss: Loss, link: Link) -> Loss {
    match (link, loss) {
        (Link::Classes(_), _) => Loss::Log,
        (_, Loss::Absolute) => Loss::Quantile { tau: 0.5 },
        (Link::Values { spread, .. }, Loss::Huber { delta }) => {
            Loss::Huber { delta: (delta / spread).clamp(1e-12, 1e12) }
        }
        _ => loss,
    }
}

/// Learners are compared before any offset shifts them, so without a preference for either side.
pub(in crate::stack) fn symmetric(loss: Loss) -> Loss {
    if let Loss::Quantile { .. } = loss { Loss::Quantile { tau: 0.5 } } else { loss }
}

/// The slope at a residual, and the curvature of a parabola that touches the loss there and stays
/// above it. The loss is taken as quadratic within `smoothing` of a kink.
pub(in crate::stack) fn majorant(loss: Loss, residual: f64, smoothing: f64) -> (f64, f64) {
    let (curvature, tilt) = match loss {
        Loss::Huber { delta } => (delta / residual.abs().max(delta).max(smoothing), 0.0),
        Loss::Quantile { tau } => (0.5 / residual.abs().max(smoothing), 0.5 - tau),
        _ => (1.0, 0.0),
    };
    (curvature * residual + tilt, curvature)
}

/// A quadratic model of the negative log posterior around a stack, in its weights and offsets.
#[derive(Clone)]
struct Quadratic {
    value: f64,
    slopes: Vec<f64>,
    /// Terms by terms.
    hessian: Vec<f64>,
    offset_slopes: Vec<f64>,
    offset_curvatures: Vec<f64>,
    /// Outputs by terms.
    cross_terms: Vec<f64>,
}

impl Quadratic {
    /// The prior's part. The weights are normal around `center`, and the offsets around 0.
    fn of_prior(global: &Global, center: &[f64], classifying: bool) -> Self {
        let precision = |term: Term| match (term, classifying) {
            (Term::Disagreement, _) => 1.0,
            (_, false) => 100.0,
            (Term::Value(_), true) => 3.0,
            (_, true) => 15.0,
        };
        let offset_precision = if classifying { 5.0 } else { 1e-9 };
        let (terms, outputs) = (center.len(), global.offsets.len());
        let mut model = Self {
            value: 0.5 * offset_precision * inner(&global.offsets, &global.offsets),
            slopes: Vec::new(),
            hessian: vec![0.0; terms * terms],
            offset_slopes: global.offsets.iter().map(|offset| offset_precision * offset).collect(),
            offset_curvatures: vec![offset_precision; outputs],
            cross_terms: vec![0.0; outputs * terms],
        };
        for (index, &term) in global.terms.iter().enumerate() {
            let deviation = global.weights[index] - center[index];
            model.value += 0.5 * precision(term) * deviation * deviation;
            model.slopes.push(precision(term) * deviation);
            model.hessian[index * terms + index] = precision(term);
        }
        model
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

    /// The model of a regression whose `offset` must move to 0.
    fn without_offset(mut self, offset: f64) -> Self {
        add_scaled(&mut self.slopes, -offset, &self.cross_terms);
        self.cross_terms.fill(0.0);
        (self.offset_slopes[0], self.offset_curvatures[0]) = (offset, 1.0);
        self
    }

    /// The stack that minimises this model around `global`.
    fn minimum(mut self, global: &Global) -> Result<Global> {
        let (terms, mut next) = (self.slopes.len(), global.clone());
        // The Schur complement eliminates the offsets.
        for (output, cross_terms) in self.cross_terms.chunks_exact(terms).enumerate() {
            let inverse = 1.0 / self.offset_curvatures[output];
            add_scaled(&mut self.slopes, -inverse * self.offset_slopes[output], cross_terms);
            for (row, value) in self.hessian.chunks_exact_mut(terms).zip(cross_terms) {
                add_scaled(row, -inverse * value, cross_terms);
            }
        }
        let lower = global.terms.iter().zip(&global.weights).map(|(&term, weight)| match term {
            Term::Disagreement => f64::NEG_INFINITY,
            _ => -weight,
        });
        let steps = minimise(&self.hessian, &self.slopes, &lower.collect::<Vec<_>>())?;
        add_scaled(&mut next.weights, 1.0, &steps);
        for (output, offset) in next.offsets.iter_mut().enumerate() {
            let coupling = inner(&self.cross_terms[output * terms..], &steps);
            *offset -= (self.offset_slopes[output] + coupling) / self.offset_curvatures[output];
        }
        Ok(next)
    }
}

pub(super) fn fit(start: Global, table: &OutOfFold, loss: Loss) -> Result<Global> {
    let terms = &start.all_terms(table)?;
    match loss {
        Loss::Log => fit_classes(start, table, terms),
        Loss::Tweedie { power } => fit_means(start, table, terms, power),
        _ => fit_values(start, table, terms, loss),
    }
}

/// Each row's score less its target, in regression.
pub(super) fn residuals(global: &Global, table: &OutOfFold, terms: &Array2<f64>) -> Vec<f64> {
    let scores = terms.dot(&aview1(&global.weights)) + global.offsets[0];
    scores.iter().enumerate().map(|(index, score)| score - table.value(index)).collect()
}

fn fit_values(
    mut global: Global,
    table: &OutOfFold,
    terms: &Array2<f64>,
    loss: Loss,
) -> Result<Global> {
    let (center, first) = (global.weights.clone(), residuals(&global, table, terms));
    let typical = quantiles(first.iter().map(|residual| residual.abs()), [0.5])?[0].max(1e-6);
    let (smoothing, weights) = (0.05 * typical, table.fit_weights());
    // For a likelihood, the mean of the slope times the residual is 1. Gross errors are left out
    // of it wherever the loss itself discounts them.
    let cap = if loss == Loss::Squared { f64::MAX } else { 10.0 * typical };
    let products = first.iter().zip(&weights).map(|(residual, weight)| {
        let size = residual.abs().min(cap).max(1e-6);
        weight * size * majorant(symmetric(loss), size, smoothing).0
    });
    let scale = products.sum::<f64>() / table.effective_size();
    if let Loss::Quantile { tau } = loss {
        global.offsets[0] = quantiles(first.iter().map(|residual| -residual), [tau])?[0];
    }
    for _ in 0..if loss == Loss::Squared { 1 } else { REWEIGHTINGS } {
        let mut model = Quadratic::of_prior(&global, &center, false);
        for (index, residual) in residuals(&global, table, terms).into_iter().enumerate() {
            let ((slope, curvature), weight) =
                (majorant(loss, residual, smoothing), weights[index] / scale);
            model.add(0, row_of(terms, index), slope * weight, curvature * weight);
            model.offset_curvatures[0] += curvature * weight;
        }
        global = model.minimum(&global)?;
    }
    Ok(global)
}

/// Fisher scoring (McCullagh and Nelder, 1989): least squares with the weights `mean^-power`. The
/// offset stays at 0 or above, like the weights, so that every mean is positive.
fn fit_means(
    mut global: Global,
    table: &OutOfFold,
    terms: &Array2<f64>,
    power: f64,
) -> Result<Global> {
    let (center, floor) = (global.weights.clone(), table.link.floor());
    // Each row's mean less its target, and its weight over its variance.
    let rows = |global: &Global| {
        residuals(global, table, terms).into_iter().enumerate().map(move |(index, residual)| {
            let mean = (table.value(index) + residual).max(floor);
            (residual, table.weights[index] / mean.powf(power))
        })
    };
    for _ in 0..NEWTON_STEPS {
        let rows: Vec<_> = rows(&global).collect();
        // Pearson's estimate of the dispersion.
        let squares = rows.iter().map(|(residual, weight)| weight * residual * residual);
        let dispersion = (squares.sum::<f64>() / table.effective_size()).max(1e-12);
        let mut model = Quadratic::of_prior(&global, &center, false);
        for (index, (residual, weight)) in rows.into_iter().enumerate() {
            model.add(0, row_of(terms, index), residual * weight / dispersion, weight / dispersion);
            model.offset_curvatures[0] += weight / dispersion;
        }
        let mut next = model.clone().minimum(&global)?;
        if next.offsets[0] < 0.0 {
            next = model.without_offset(global.offsets[0]).minimum(&global)?;
        }
        // Half steps cannot overshoot to a mean of 0.
        move_halfway(&mut global, &next);
    }
    Ok(global)
}

fn move_halfway(global: &mut Global, towards: &Global) {
    let own = global.weights.iter_mut().chain(&mut global.offsets);
    own.zip(towards.weights.iter().chain(&towards.offsets)).for_each(|(a, b)| *a = a.midpoint(*b));
}

/// Multinomial logistic regression, with step halving.
fn fit_classes(mut global: Global, table: &OutOfFold, terms: &Array2<f64>) -> Result<Global> {
    let (center, classes) = (global.weights.clone(), global.offsets.len());
    let (mut probabilities, mut gradient, mut means) =
        (vec![0.0; classes], center.clone(), center.clone());
    let mut model_at = |global: &Global| {
        let mut model = Quadratic::of_prior(global, &center, true);
        for (index, weight) in table.weights.iter().enumerate() {
            let terms = row_of(terms, index);
            global.scores(terms, &mut probabilities);
            softmax(&mut probabilities);
            model.value -= weight * probabilities[table.targets.class(index)].max(1e-300).ln();
            for (mean, term) in means.iter_mut().zip(terms.chunks_exact(classes)) {
                *mean = inner(term, &probabilities);
            }
            for (class, &p) in probabilities.iter().enumerate() {
                for (term, out) in gradient.iter_mut().enumerate() {
                    *out = terms[term * classes + class] - means[term];
                }
                let slope = weight * (p - table.targets.truth(index, class));
                model.add(class, &gradient, slope, weight * p);
                model.offset_curvatures[class] += 2.0 * weight * p * (1.0 - p);
            }
        }
        model
    };
    let model = model_at(&global);
    let (mut least, mut next) = (model.value, model.minimum(&global)?);
    for _ in 0..NEWTON_STEPS {
        let model = model_at(&next);
        if model.value > least + 1e-9 {
            move_halfway(&mut next, &global);
            continue;
        }
        global = next;
        // A gain below 0.01 in the log posterior of the whole table is convergence.
        if least - model.value < 0.01 {
            break;
        }
        (least, next) = (model.value, model.minimum(&global)?);
    }
    Ok(global)
}
