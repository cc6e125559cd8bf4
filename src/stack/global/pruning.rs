//! Drops the learners that hardly count, so that their models need not be run or stored.

use super::{Global, Term};
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::stack::numbers::largest;
use crate::stack::out_of_fold::OutOfFold;

/// A learner may go if it has less than this share of the weight.
const LIGHT: f64 = 0.03;
/// All that go may raise the loss by this share together.
const TOLERANCE: f64 = 1e-3;

/// Tries the light learners from the lightest up. `weights` are the rows' in the loss.
pub(in crate::stack) fn prune(
    mut global: Global,
    table: &OutOfFold,
    criterion: Criterion,
    weights: &[f64],
) -> Result<Global> {
    let loss = |global: &Global| -> Result<f64> {
        let mut terms = vec![0.0; global.width()];
        let losses = table.losses(criterion, (&table.all(), weights), 1, |index, _, out| {
            global.evaluate_terms(table.predictions(index), &mut terms);
            global.scores(&terms, out);
        });
        Ok(losses?[0])
    };
    let (full, shares) =
        (loss(&global)?, global.learner_weights(&global.weights, table.learners()));
    let light = LIGHT * shares.iter().sum::<f64>();
    for learner in largest(&shares, usize::MAX).into_iter().rev() {
        if global.has_learner(learner) && shares[learner] <= light && global.mixture.len() > 1 {
            let smaller = global.without(learner, table.learners());
            if loss(&smaller)? <= full + TOLERANCE * full.abs() {
                global = smaller;
            }
        }
    }
    Ok(global)
}

impl Global {
    /// The others take over the `learner`'s weight, in proportion to their own.
    fn without(&self, learner: usize, count: usize) -> Self {
        let mut global = self.clone();
        global.mixture.retain(|part| part.learner != learner);
        let total = global.mixture.iter().map(|part| part.share).sum::<f64>().max(1e-300);
        global.mixture.iter_mut().for_each(|part| part.share /= total);
        let weighted = self.terms.iter().copied().zip(self.weights.iter().copied());
        (global.terms, global.weights) = weighted
            .filter(|(term, _)| *term != Term::Value(learner) && *term != Term::Log(learner))
            .unzip();
        let sum = |of: &Self| of.learner_weights(&of.weights, count).iter().sum::<f64>();
        let factor = sum(self) / sum(&global);
        for (term, weight) in global.terms.iter().zip(&mut global.weights) {
            if matches!(term, Term::Value(_)) && factor.is_finite() {
                *weight *= factor;
            }
        }
        global
    }
}
