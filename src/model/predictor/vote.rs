//! The combiner of the COBRA family: a mean of observed targets, weighted by
//! `K(alpha D_X + beta D_R)`.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

use super::{Preprocessor, Spaces};
use crate::data::features::Table;
use crate::data::sample::Sample;
use crate::model::options::{Plugins, Reference};
use crate::model::params::VoteKind;
use crate::runtime::error::{Error, Result, require, require_size};
use crate::runtime::memory::zero_matrix;
use crate::tune::classical::reciprocal;
use crate::tune::duplicates::{distinct_rows, merge_duplicates};
use crate::tune::objective::Objective;
use crate::tune::smoother::Smoother;
use crate::{
    Candidate, Candidates, Control, Distance, Features, Folds, Kernel, Loss, Overrides, Strategy,
    Targets, Tuned, VoteParams,
};

/// What a new vote needs beside its training rows.
pub(crate) struct VoteSetup<'a, 'b> {
    pub(crate) params: &'a VoteParams,
    pub(crate) preprocessor: &'a Preprocessor,
    /// The encoded inputs in the caller's units.
    pub(crate) inputs: Option<Array2<f64>>,
    pub(crate) reference: Option<Reference<'b>>,
    pub(crate) plugins: &'a Plugins,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) spaces: Spaces,
    pub(crate) smoother: Smoother,
    /// The tuned alpha and beta.
    pub(crate) at: Candidate,
    /// Whether the rows are labels, so that many are equal, and each distinct one is computed once.
    pub(crate) by_labels: bool,
}

impl Vote {
    /// The `sample`'s weights are at most 1.
    pub(crate) fn fit(
        setup: VoteSetup,
        loss: Loss,
        sample: Sample,
        folds: &Arc<Folds>,
        control: &Control,
    ) -> Result<(Self, Tuned)> {
        let (params, plugins, custom) = (setup.params, setup.plugins, &setup.plugins.custom);
        let inputs = setup.inputs.as_ref().map(|inputs| inputs.view());
        let encoded = Features { inputs, predictions: sample.rows.predictions.view() };
        let spaces = Spaces::fit(&setup, encoded, sample.targets, sample.weights)?;
        let rows = spaces.normalise(encoded, custom.normalizer.as_deref())?;
        drop(setup);
        let (distance, kernel) = match params.kind {
            VoteKind::Classical(_) => {
                (Distance::Agreement { columns: 1 }, Kernel::Window { threshold: 1.0 })
            }
            _ => (params.distance, params.kernel),
        };
        let smoother = Smoother::new(
            rows.view(),
            sample.targets.try_clone()?,
            Some(sample.weights),
            distance,
            kernel,
            custom.clone(),
        )?;
        drop(rows);

        let by_labels = params.kind == VoteKind::Labels;
        // A standard error, or a custom formula, needs the rows themselves.
        let may_merge = by_labels
            && params.strategy != Strategy::Adaptive
            && !custom.votes()
            && custom.loss.is_none();
        let objective =
            match may_merge.then(|| merge_duplicates(&smoother, folds)).transpose()?.flatten() {
                Some((smoother, folds)) => Objective::new(smoother, Arc::new(folds), loss)?,
                None => Objective::new(smoother.clone(), folds.clone(), loss)?,
            };
        let objective =
            objective.on_cluster(plugins.cluster.as_deref().map(|cluster| cluster as _))?;
        let VoteKind::Classical(classical) = &params.kind else {
            let tuned = search(&params.strategy, &objective, plugins, sample.targets, control)?;
            return Ok((Self { spaces, smoother, at: tuned.best, by_labels }, tuned));
        };
        let (multiplier, adaptive) =
            (spaces.predictions.multiplier(), params.strategy == Strategy::Adaptive);
        let tuned =
            classical.tune(&objective, sample.rows.predictions, multiplier, adaptive, control)?;
        let Candidate { alpha: epsilon, beta: min_agree } = tuned.best;
        let smoother =
            smoother.with(Distance::Agreement { columns: min_agree as usize }, custom.clone())?;
        let at = Candidate { alpha: 0.0, beta: reciprocal(epsilon, multiplier) };
        Ok((Self { spaces, smoother, at, by_labels }, tuned))
    }

    /// Encoded rows, as the voters are compared with them.
    pub(crate) fn normalise(&self, rows: Features) -> Result<Table> {
        self.spaces.normalise(rows, self.smoother.custom.normalizer.as_deref())
    }

    /// The tuned values, or the overrides.
    pub(crate) fn candidate(&self, overrides: Overrides) -> Result<Candidate> {
        let Overrides { alpha, beta, epsilon, min_agree, .. } = overrides;
        let classical = matches!(self.smoother.distance, Distance::Agreement { .. });
        if !classical && (epsilon.is_some() || min_agree.is_some()) {
            return Err(Error::WrongMethod {
                method: "a kernel vote",
                request: "epsilon or min_agree",
            });
        }
        epsilon
            .iter()
            .try_for_each(|&epsilon| require(epsilon >= 0.0, "epsilon", "0 or more", epsilon))?;
        let beta = beta
            .or(epsilon.map(|epsilon| reciprocal(epsilon, self.spaces.predictions.multiplier())));
        let at =
            Candidate { alpha: alpha.unwrap_or(self.at.alpha), beta: beta.unwrap_or(self.at.beta) };
        at.check().map(|()| at)
    }

    pub(crate) fn predict(
        &self,
        rows: Features,
        overrides: Overrides,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (at, Overrides { min_agree, decide, .. }) = (self.candidate(overrides)?, overrides);
        let agreeing = min_agree
            .map(|columns| {
                self.smoother.with(Distance::Agreement { columns }, self.smoother.custom.clone())
            })
            .transpose()?;
        let (smoother, rows) = (agreeing.as_ref().unwrap_or(&self.smoother), self.normalise(rows)?);
        if !self.by_labels || rows.inputs.is_some() {
            return smoother.predict(rows.view(), at, decide, control);
        }
        let distinct = distinct_rows(rows.predictions.view(), |_| ())?;
        let votes =
            smoother.predict(rows.view().select(&distinct.firsts)?.view(), at, decide, control)?;
        let mut out = zero_matrix(distinct.of_row.len(), smoother.outputs())?;
        out.axis_iter_mut(Axis(0))
            .zip(distinct.of_row)
            .for_each(|(mut out, index)| out.assign(&votes.row(index)));
        Ok(out)
    }

    pub(crate) fn check(&self, rows: usize, classes: Option<usize>) -> Result<()> {
        let voters = &self.smoother.voters;
        self.at.check()?;
        self.spaces.check(voters.table.view())?;
        require_size("voters", rows, voters.len())?;
        require_size("classes", classes.unwrap_or(0), voters.targets.classes().unwrap_or(0))
    }
}

/// Tunes alpha and beta. If a class has no row yet, the base models cannot know it, and only the
/// inputs can tell it apart later. Alpha is then at least the best one at beta = 0.
fn search(
    strategy: &Strategy,
    objective: &Objective,
    plugins: &Plugins,
    targets: &Targets,
    control: &Control,
) -> Result<Tuned> {
    let optimizer = plugins.optimizer.as_deref().map(|optimizer| optimizer as _);
    let mut tuned = strategy.tune(objective, optimizer, control)?;
    if objective.has_inputs() && lacks_a_class(targets) {
        let alphas = match strategy {
            Strategy::Grid { alphas, .. } => alphas.clone(),
            _ => Candidates::Default(300),
        };
        let inputs_alone = Strategy::Grid { alphas, betas: Candidates::Given(vec![0.0]) };
        let least = inputs_alone.tune(objective, None, control)?.best.alpha;
        tuned.best.alpha = tuned.best.alpha.max(least);
        tuned.score = objective.score(tuned.best, control)?;
    }
    Ok(tuned)
}

/// Whether a declared class has no row yet.
fn lacks_a_class(targets: &Targets) -> bool {
    let Some(codes) = targets.codes() else { return false };
    let mut seen = vec![false; targets.outputs()];
    codes.iter().for_each(|&code| seen[code] = true);
    seen.contains(&false)
}
