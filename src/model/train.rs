//! The training function and the planner of folds, which the fit and every renewal call.

use std::sync::Arc;

use super::predictor::{Combiner, Settings, Vote, VoteSetup};
use super::training::OutOfFold;
use crate::data::copies::group_copies;
use crate::data::outliers::without_gross_errors;
use crate::data::sample::Sample;
use crate::data::weights::relative_weights;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled};
use crate::stack::Stack;
use crate::{Control, Features, Folds, Loss, Targets, Tuned};

/// What is trained.
pub(super) enum Task<'a, 'b> {
    /// A vote whose alpha and beta are searched for.
    NewVote(VoteSetup<'a, 'b>),
    /// A vote that keeps its alpha and beta. The rows are the latest of its voters.
    TunedVote(&'a Vote),
    Stack {
        max_models: usize,
    },
}

impl Task<'_, '_> {
    /// A stack that may weigh all the models that it is shown.
    pub(super) const STACK: Self = Self::Stack { max_models: usize::MAX };
}

pub(super) struct TrainResult {
    pub(super) combiner: Combiner,
    /// `None` for a vote, which computes them on first use.
    pub(super) out_of_fold: Option<OutOfFold>,
    /// `None` if nothing was tuned.
    pub(super) search: Option<Tuned>,
}

pub(super) fn train(
    task: Task,
    sample: Sample,
    folds: &Arc<Folds>,
    settings: &Settings,
    control: &Control,
) -> Result<TrainResult> {
    // A vote is a mean, which one gross error can move without bound.
    let is_robust = matches!(settings.loss, Loss::Absolute | Loss::Huber { .. });
    let vote_weights = || {
        let weights = relative_weights(Some(sample.weights), sample.len())?;
        if is_robust {
            without_gross_errors(sample.rows, sample.targets, &weights)
        } else {
            Ok(weights)
        }
    };
    let (vote, search) = match task {
        Task::NewVote(setup) => {
            let (vote, search) = Vote::fit(
                setup,
                settings.loss,
                sample.with_weights(&vote_weights()?),
                folds,
                control,
            )?;
            (vote, Some(search))
        }
        Task::TunedVote(vote) => {
            let (mut vote, voters) = (vote.clone(), vote.smoother.voters.len());
            if is_robust || voters > sample.len() {
                vote.smoother =
                    vote.smoother.subset(voters - sample.len()..voters, &vote_weights()?)?;
            }
            (vote, None)
        }
        Task::Stack { max_models } => {
            let criterion = settings.criterion()?;
            let (stack, tuning) =
                control.install(|| Stack::fit(sample, folds, criterion, max_models, control))?;
            return Ok(TrainResult {
                combiner: Combiner::Stack(Arc::new(stack)),
                out_of_fold: Some(OutOfFold::new(
                    tuning.held_out,
                    sample.weights,
                    settings.bounds,
                )?),
                search: Some(Tuned::new(tuning.best, tuning.score, vec![tuning.surface])),
            });
        }
    };
    Ok(TrainResult { combiner: Combiner::Vote(Box::new(vote)), out_of_fold: None, search })
}

/// Where the folds come from.
pub(crate) enum FoldPlan<'a> {
    Given(&'a Folds),
    /// Stratified among classes.
    Shuffled {
        count: usize,
        seed: u32,
    },
    InTimeOrder {
        count: usize,
    },
    LeaveOneOut,
    /// The `folds` of the first `rows`, with the later rows added. The `unscored` ones only train.
    Extended {
        folds: &'a Folds,
        rows: usize,
        unscored: &'a [usize],
    },
}

impl FoldPlan<'_> {
    /// Folds in which no row helps to predict a row of its own group.
    pub(crate) fn folds(self, targets: &Targets, groups: Option<&[usize]>) -> Result<Arc<Folds>> {
        let all = targets.len();
        let mut folds = match self {
            Self::Given(folds) => folds.try_clone()?,
            Self::Shuffled { count, seed } => {
                Folds::k_fold(all, count, Some(seed), targets.codes())?
            }
            Self::InTimeOrder { count } => Folds::in_time_order(all, count)?,
            Self::LeaveOneOut => Folds::leave_one_out(all)?,
            Self::Extended { folds, rows, unscored } => {
                let mut folds = folds.extended(rows, all)?;
                folds.groups.take_if(|_| groups.is_some());
                if !unscored.is_empty() {
                    let mut scored = folds.scored.map_or_else(|| filled(true, all), Ok)?;
                    unscored.iter().for_each(|&row| scored[row] = false);
                    folds.scored = Some(scored);
                }
                folds
            }
        };
        folds.check(all)?;
        if let Some(groups) = groups
            && folds.groups.is_none()
            && !folds.keep_apart(groups)?
        {
            folds.groups = Some(copied(groups)?);
        }
        Ok(Arc::new(folds))
    }
}

/// The `groups`, merged so that the copies of a row share one; `None` if there are no copies.
/// A merged group keeps the number of its first row's group.
pub(super) fn groups_with_copies(
    rows: Features,
    targets: &[Targets],
    weights: Option<&[f64]>,
    groups: Option<&[usize]>,
) -> Result<Option<Vec<usize>>> {
    let firsts = group_copies(rows.inputs.unwrap_or(rows.predictions), targets, weights, groups)?;
    let group = |row: usize| groups.map_or(singleton_group(row), |groups| groups[row]);
    firsts.map(|firsts| firsts.into_iter().map(group).try_vec()).transpose()
}

/// The group of a row that was given none: a number that no caller would pick.
pub(super) fn singleton_group(row: usize) -> usize {
    usize::MAX - row
}
