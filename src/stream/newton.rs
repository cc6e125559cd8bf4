//! The losses that a stream follows, as functions of `error`, the forecast less the target.
//!
//! Any loss but Huber's and the pinball loss is followed as the squared error.

use crate::Loss;

pub(super) fn loss_at(loss: Loss, error: f64) -> f64 {
    let slope = slope_at(loss, error);
    match loss {
        Loss::Huber { .. } => slope * (error - slope / 2.0),
        Loss::Quantile { .. } => slope * error,
        _ => error * error,
    }
}

pub(super) fn slope_at(loss: Loss, error: f64) -> f64 {
    match loss {
        Loss::Huber { delta } => error.clamp(-delta, delta),
        Loss::Quantile { tau } if error != 0.0 => f64::from(error > 0.0) - tau,
        _ => 2.0 * error,
    }
}

/// The Newton step `-l'(error) / E l''`, where errors have the median size `typical`. It replaces
/// the residual, so that least squares can fit any of the losses.
pub(super) fn newton_step(loss: Loss, error: f64, typical: f64) -> f64 {
    -match loss {
        // E l'' is the share of errors within delta.
        Loss::Huber { delta } => slope_at(loss, error) / delta * typical.max(delta),
        // E l'' is the density at the quantile: ln(3) tau (1 - tau) / typical for logistic noise.
        Loss::Quantile { tau } => {
            slope_at(loss, error) * typical / (3f64.ln() * (tau * (1.0 - tau)).max(1e-3))
        }
        _ => error,
    }
}

/// The precision of that step, beside its precision for a mean or a median.
pub(super) fn step_precision(loss: Loss) -> f64 {
    if let Loss::Quantile { tau } = loss { 4.0 * tau * (1.0 - tau) } else { 1.0 }
}
