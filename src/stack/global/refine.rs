//! Fits the global weights and offsets by Newton's method, under a prior at the mixture.
//!
//! The loss is divided by its own typical size, which makes it a negative log likelihood; the
//! prior then counts for much on a small or noisy table and for nothing on a large one. Members'
//! weights stay at 0 or above. The offsets' Hessian is bounded by a diagonal and eliminated, so a
//! step is linear in the classes.

use super::{Global, Term};
use crate::formula::loss::Loss;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled, zeros};
use crate::runtime::simd::{Level, dot};
use crate::stack::numbers::{add_scaled, inner, quantile, softmax, sorted};
use crate::stack::panel::{Link, Panel};

/// The priors' precisions: of a weight in regression, among classes, and of a class's offset.
const VALUE_PRIOR: f64 = 100.0;
const LOG_PRIOR: f64 = 15.0;
const LINEAR_PRIOR: f64 = 3.0;
const OFFSET_PRIOR: f64 = 5.0;
/// Steps for the log loss, and for those losses that are bounded by a parabola at each step.
const NEWTON_STEPS: usize = 12;
const REWEIGHTINGS: usize = 30;
const SWEEPS: usize = 200;
/// Keeps the log loss of a mixture finite.
const LEAST_PROBABILITY: f64 = 1e-3;

/// A loss with slopes, of standardised residuals or of classes.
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

    /// Members are judged before any offset shifts them, so without a preference for either side.
    pub(super) fn symmetric(self) -> Self {
        if let Self::Quantile(_) = self { Self::Quantile(0.5) } else { self }
    }

    /// The weighted sum of the losses of residuals, or of the true classes' probabilities.
    pub(super) fn total(self, values: &mut [f64], weights: &[f64]) -> f64 {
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
        dot(Level::new(), values, weights)
    }

    /// The slope at a residual, and the curvature of a parabola that touches the loss there and
    /// stays above it. Residuals within `flat` of a kink count as lying in a parabola.
    pub(in crate::stack) fn bound(self, residual: f64, flat: f64) -> (f64, f64) {
        let (curvature, tilt) = match self {
            Self::Huber(delta) => (delta / residual.abs().max(delta).max(flat), 0.0),
            Self::Quantile(tau) => (0.5 / residual.abs().max(flat), 0.5 - tau),
            _ => (1.0, 0.0),
        };
        (curvature * residual + tilt, curvature)
    }
}

/// A parabola in the weights and the offsets.
struct Parabola {
    slopes: Vec<f64>,
    /// Terms by terms.
    hessian: Vec<f64>,
    offset_slopes: Vec<f64>,
    offset_curvatures: Vec<f64>,
    /// Outputs by terms.
    mixed: Vec<f64>,
}

impl Parabola {
    fn new(terms: usize, outputs: usize) -> Result<Self> {
        Ok(Self {
            slopes: zeros(terms)?,
            hessian: zeros(terms * terms)?,
            offset_slopes: zeros(outputs)?,
            offset_curvatures: zeros(outputs)?,
            mixed: zeros(outputs * terms)?,
        })
    }

    /// Adds a score that moves by `line` with the weights, and by 1 with the output's offset.
    fn add(&mut self, output: usize, line: &[f64], slope: f64, curvature: f64) {
        add_scaled(&mut self.slopes, slope, line);
        for (row, value) in self.hessian.chunks_exact_mut(line.len()).zip(line) {
            add_scaled(row, curvature * value, line);
        }
        add_scaled(&mut self.mixed[output * line.len()..], curvature, line);
        self.offset_slopes[output] += slope;
    }

    /// The stack at the least point of this parabola and the prior.
    fn descend(mut self, global: &Global, prior: &Prior) -> Result<Global> {
        let (terms, mut next) = (self.slopes.len(), global.clone());
        for (output, mixed) in self.mixed.chunks_exact(terms).enumerate() {
            self.offset_slopes[output] += prior.of_offsets * global.offsets[output];
            self.offset_curvatures[output] += prior.of_offsets;
            let inverse = 1.0 / self.offset_curvatures[output];
            add_scaled(&mut self.slopes, -inverse * self.offset_slopes[output], mixed);
            for (row, value) in self.hessian.chunks_exact_mut(terms).zip(mixed) {
                add_scaled(row, -inverse * value, mixed);
            }
        }
        // The members of a regression move together, which stalls single coordinates; so every
        // sweep also moves weight between each pair.
        let rank = |a: usize, b: usize| {
            self.hessian[a * terms + b] + if a == b { prior.precisions[a] } else { 0.0 }
        };
        let least =
            |term: usize| if global.terms[term] == Term::Disagreement { f64::MIN } else { 0.0 };
        let mut slopes = (0..terms)
            .map(|term| {
                self.slopes[term]
                    + prior.precisions[term] * (global.weights[term] - prior.center[term])
            })
            .try_vec()?;
        for _ in 0..SWEEPS {
            let mut moved = 0.0;
            for (a, b) in (0..terms).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                let other = f64::from(a != b);
                let curvature = rank(a, a) + other * (rank(b, b) - 2.0 * rank(a, b));
                let most = if a == b { f64::MAX } else { next.weights[b] - least(b) };
                let step = ((other * slopes[b] - slopes[a]) / curvature.max(prior.precisions[a]))
                    .min(most)
                    .max(least(a) - next.weights[a]);
                if step != 0.0 {
                    next.weights[a] += step;
                    next.weights[b] -= other * step;
                    slopes.iter_mut().enumerate().for_each(|(term, slope)| {
                        *slope += step * (rank(a, term) - other * rank(b, term))
                    });
                    moved += step.abs();
                }
            }
            if moved < 1e-9 {
                break;
            }
        }
        let steps =
            next.weights.iter().zip(&global.weights).map(|(new, old)| new - old).try_vec()?;
        for (output, offset) in next.offsets.iter_mut().enumerate() {
            *offset -= (self.offset_slopes[output] + inner(&self.mixed[output * terms..], &steps))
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

pub(super) fn refine(global: &mut Global, panel: &Panel, surrogate: Surrogate) -> Result<()> {
    let features = global.all_features(panel)?;
    match surrogate {
        Surrogate::Log => refine_classes(global, panel, &features),
        _ => refine_values(global, panel, &features, surrogate),
    }
}

fn refine_values(
    global: &mut Global,
    panel: &Panel,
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
        let lines = features.chunks_exact(terms).enumerate();
        lines
            .map(|(place, line)| {
                global.offsets[0] + inner(&global.weights, line) - panel.value(place)
            })
            .try_vec()
    };
    let first = residuals(global)?;
    let typical = quantile(&sorted(first.iter().map(|residual| residual.abs()))?, 0.5).max(1e-6);
    let flat = 0.05 * typical;
    // For a likelihood, the mean of the slope times the residual is 1. Gross errors are left out
    // of it wherever the loss itself discounts them.
    let cap = if surrogate == Surrogate::Squared { f64::MAX } else { 10.0 * typical };
    let products = first.iter().zip(&panel.weights).map(|(residual, weight)| {
        let size = residual.abs().min(cap).max(1e-6);
        weight * size * surrogate.symmetric().bound(size, flat).0
    });
    let scale = products.sum::<f64>() / panel.weights.iter().sum::<f64>();
    if let Surrogate::Quantile(tau) = surrogate {
        global.offsets[0] = quantile(&sorted(first.iter().map(|residual| -residual))?, tau);
    }
    for _ in 0..if surrogate == Surrogate::Squared { 1 } else { REWEIGHTINGS } {
        let mut parabola = Parabola::new(terms, 1)?;
        for ((line, residual), weight) in
            features.chunks_exact(terms).zip(residuals(global)?).zip(&panel.weights)
        {
            let (slope, curvature) = surrogate.bound(residual, flat);
            parabola.add(0, line, slope * weight / scale, curvature * weight / scale);
            parabola.offset_curvatures[0] += curvature * weight / scale;
        }
        *global = parabola.descend(global, &prior)?;
    }
    Ok(())
}

fn refine_classes(global: &mut Global, panel: &Panel, features: &[f64]) -> Result<()> {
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
    let (mut shares, mut line, mut usual) =
        (zeros(classes)?, zeros::<f64>(terms)?, filled(0.0, terms)?);
    let mut survey = |global: &Global| -> Result<(f64, Parabola)> {
        let mut parabola = Parabola::new(terms, classes)?;
        let strays = global.weights.iter().zip(&prior.center).zip(&prior.precisions);
        let mut cost = 0.5
            * strays
                .map(|((weight, center), precision)| precision * (weight - center).powi(2))
                .sum::<f64>()
            + 0.5 * prior.of_offsets * inner(&global.offsets, &global.offsets);
        for (place, (features, weight)) in
            features.chunks_exact(terms * classes).zip(&panel.weights).enumerate()
        {
            global.scores(features, &mut shares);
            softmax(&mut shares);
            let own = panel.targets.class(place);
            cost -= weight * shares[own].max(1e-300).ln();
            usual
                .iter_mut()
                .zip(features.chunks_exact(classes))
                .for_each(|(usual, feature)| *usual = inner(feature, &shares));
            for (class, &share) in shares.iter().enumerate() {
                line.iter_mut()
                    .enumerate()
                    .for_each(|(term, out)| *out = features[term * classes + class] - usual[term]);
                parabola.add(
                    class,
                    &line,
                    weight * (share - f64::from(class == own)),
                    weight * share,
                );
                parabola.offset_curvatures[class] += 2.0 * weight * share * (1.0 - share);
            }
        }
        Ok((cost, parabola))
    };
    let (mut least, parabola) = survey(global)?;
    let mut trial = parabola.descend(global, &prior)?;
    for _ in 0..NEWTON_STEPS {
        let (cost, parabola) = survey(&trial)?;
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
        (least, trial) = (cost, parabola.descend(global, &prior)?);
    }
    Ok(())
}
