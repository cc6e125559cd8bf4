//! The cross-validated score that every search minimises, here or on other machines.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Array3, ArrayView3, Axis, s};
use serde::{Deserialize, Serialize};

use super::custom_vote::CustomVote;
use super::smoother::Smoother;
use crate::formula::criterion::Criterion;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require, require_finite, require_size};
use crate::runtime::memory::{Grow, TryVec, copied, into_matrix, zeros};
use crate::runtime::{limits, stored};
use crate::search::ScoredRow;
use crate::{Candidate, Control, Distance, Folds, Loss, Targets, Validation};

/// The most held-out predictions that are kept at once for custom formulas: 32 MiB.
const MAX_PREDICTIONS: usize = 1 << 22;

/// Machines that share a search.
pub trait Cluster {
    /// Sends the objective to the workers, once for all its tasks.
    fn share(&self, objective: &Objective) -> Result<Arc<dyn Workers>>;
}

/// The workers that hold one [`Objective`].
pub trait Workers: Send + Sync {
    /// The blocks into which so many rows should be cut.
    fn blocks(&self, rows: usize) -> Result<Vec<Range<usize>>>;
    /// What [`Objective::work`] returns for each task, in order.
    fn run(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<f64>>>;
}

/// The held-out loss of some voters, as a function of alpha and beta.
#[derive(Clone)]
pub struct Objective {
    pub(crate) smoother: Smoother,
    folds: Arc<Folds>,
    scored_rows: Arc<Vec<ScoredRow>>,
    loss: Loss,
    workers: Option<Arc<dyn Workers>>,
}

#[derive(Serialize, Deserialize)]
struct Task {
    distance: Distance,
    sample: Option<usize>,
    block: Option<Range<usize>>,
    quantity: Quantity,
    #[serde(with = "stored::floats")]
    alphas: Vec<f64>,
    #[serde(with = "stored::floats")]
    betas: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Quantity {
    Scores,
    Gradient,
    Predictions,
}

/// The scored rows, with the fold of each and its share in the score.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScoredRows {
    #[serde(with = "stored::packed")]
    pub(crate) rows: Vec<usize>,
    #[serde(with = "stored::packed")]
    pub(crate) folds: Vec<usize>,
    #[serde(with = "stored::floats")]
    pub(crate) shares: Vec<f64>,
}

impl ScoredRows {
    /// Each candidate's mean over the folds, from predictions that are rows by candidates by outputs.
    pub(crate) fn scores(
        &self,
        criterion: Criterion,
        targets: &Targets,
        predicted: ArrayView3<f64>,
    ) -> Result<Vec<f64>> {
        // A loss such as the RMSE or the AUC means nothing on one row, so such folds are pooled.
        let pooled = self.folds.windows(2).all(|pair| pair[0] != pair[1]);
        let (mut totals, mut start) = (zeros(predicted.dim().1)?, 0);
        for fold in self.folds.chunk_by(|a, b| pooled || a == b) {
            let part = start..start + fold.len();
            let (truth, shares) =
                (targets.select(&self.rows[part.clone()])?, &self.shares[part.clone()]);
            let scores = criterion.scores(&truth, predicted.slice(s![part, .., ..]), shares)?;
            let share: f64 = shares.iter().sum();
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += share * score);
            start += fold.len();
        }
        Ok(totals)
    }

    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        require_size("folds of scored rows", self.rows.len(), self.folds.len())?;
        require_size("shares of scored rows", self.rows.len(), self.shares.len())?;
        require_finite(&self.shares, "shares")?;
        let largest =
            self.rows.iter().copied().max().ok_or(Error::Empty("the list of scored rows"))?;
        require(largest < rows, "a scored row", "below the number of rows", largest as f64)
    }
}

impl Objective {
    pub(crate) fn new(smoother: Smoother, folds: Arc<Folds>, loss: Loss) -> Result<Self> {
        let scored_rows = Arc::new(Validation::new(&smoother.voters, &folds)?.into_scored());
        Ok(Self { smoother, folds, scored_rows, loss, workers: None })
    }

    pub(crate) fn on_cluster(self, cluster: Option<&dyn Cluster>) -> Result<Self> {
        Ok(Self { workers: cluster.map(|cluster| cluster.share(&self)).transpose()?, ..self })
    }

    /// The objective under another distance. Its workers keep the rows that they have.
    pub(crate) fn with_distance(&self, distance: Distance) -> Result<Self> {
        if distance == self.smoother.distance {
            return Ok(self.clone());
        }
        Ok(Self {
            smoother: self.smoother.with(distance, self.smoother.custom.clone())?,
            ..self.clone()
        })
    }

    /// All that a worker needs, but for the custom formulas.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        stored::encode(&(&self.smoother, &self.folds, self.loss), 0)
    }

    /// Reads what [`Objective::to_bytes`] of the same release wrote.
    pub fn from_bytes(bytes: &[u8], custom: CustomFormulas) -> Result<Self> {
        let (smoother, folds, loss): (Smoother, _, _) = stored::decode(bytes)?;
        Self::new(smoother.with(smoother.distance, custom)?, folds, loss)
    }

    /// Does one of the tasks that [`Workers::run`] was given.
    pub fn work(&self, task: &[u8], control: &Control) -> Result<Vec<f64>> {
        let task: Task = stored::decode(task)?;
        self.with_distance(task.distance)?.compute_here(&task, control)
    }

    /// Whether there is an alpha to tune.
    pub(crate) fn has_inputs(&self) -> bool {
        self.smoother.voters.table.inputs.is_some()
    }

    /// Whether the kernel, the aggregator and the loss are all built in.
    pub(crate) fn is_built_in(&self) -> bool {
        !self.smoother.custom.votes() && self.smoother.custom.loss.is_none()
    }

    fn criterion(&self) -> Criterion<'_> {
        let custom = self.smoother.custom.loss.as_deref();
        custom.map_or(Criterion::BuiltIn(self.loss), Criterion::Custom)
    }

    /// At most `sample` of the scored rows.
    fn validation(&self, sample: Option<usize>) -> Result<Validation<'_>> {
        let all = Validation::from_scored(&self.smoother.voters, &self.folds, &self.scored_rows);
        if let Some(rows) = sample { all.sample(rows) } else { Ok(all) }
    }

    pub(crate) fn scored(&self, sample: Option<usize>) -> Result<ScoredRows> {
        let validation = self.validation(sample)?;
        Ok(ScoredRows {
            rows: validation.rows().map(|(row, _)| row).try_vec()?,
            folds: validation.folds().try_vec()?,
            shares: validation.rows().map(|(_, share)| share).try_vec()?,
        })
    }

    /// The score of every pair, alphas down the rows, on at most `sample` rows.
    pub(crate) fn grid(
        &self,
        alphas: &[f64],
        betas: &[f64],
        sample: Option<usize>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        control.announce(format_args!("Scoring {} candidates", alphas.len() * betas.len()));
        if self.is_built_in() {
            let scores = self.compute(Quantity::Scores, alphas, betas, sample, control)?;
            require_size("scores", alphas.len() * betas.len(), scores.len())?;
            return Ok(into_matrix(scores, alphas.len(), betas.len()));
        }
        let (scored, targets) = (self.scored(sample)?, &self.smoother.voters.targets);
        // Whole lines of the grid are scored together, or else parts of one line.
        let most = (MAX_PREDICTIONS / (scored.rows.len() * targets.outputs())).max(1);
        let mut scores = Vec::new();
        scores.make_room(alphas.len() * betas.len())?;
        for alphas in alphas.chunks((most / betas.len().max(1)).max(1)) {
            for betas in betas.chunks(most) {
                let predicted = self.held_out(alphas, betas, sample, control)?;
                scores.extend(scored.scores(self.criterion(), targets, predicted.view())?);
            }
        }
        Ok(into_matrix(scores, alphas.len(), betas.len()))
    }

    pub(crate) fn score(&self, at: Candidate, control: &Control) -> Result<f64> {
        Ok(self.grid(&[at.alpha], &[at.beta], None, control)?[[0, 0]])
    }

    /// The score and its exact derivatives in alpha and beta.
    pub(crate) fn gradient(&self, at: Candidate, control: &Control) -> Result<[f64; 3]> {
        if !self.is_built_in() {
            let method = "a custom formula";
            return Err(Error::WrongMethod { method, request: "exact gradient" });
        }
        let values = self.compute(Quantity::Gradient, &[at.alpha], &[at.beta], None, control)?;
        values.try_into().map_err(|_| Error::Empty("a worker's gradient"))
    }

    /// Predictions for the scored rows: rows by candidates by outputs.
    pub(crate) fn held_out(
        &self,
        alphas: &[f64],
        betas: &[f64],
        sample: Option<usize>,
        control: &Control,
    ) -> Result<Array3<f64>> {
        let rows = self.scored_rows.len().min(sample.unwrap_or(usize::MAX));
        let values = self.compute(Quantity::Predictions, alphas, betas, sample, control)?;
        Array3::from_shape_vec((rows, alphas.len() * betas.len(), self.smoother.outputs()), values)
            .map_err(|_| Error::Empty("a worker's predictions"))
    }

    /// The standard error of the score at one candidate: `sqrt(sum (share (loss - mean))^2)`.
    pub(crate) fn standard_error(
        &self,
        at: Candidate,
        sample: Option<usize>,
        control: &Control,
    ) -> Result<f64> {
        /// A custom loss may need many rows, so it is scored on this many parts of them.
        const PARTS: usize = 10;
        let (scored, targets) = (self.scored(sample)?, &self.smoother.voters.targets);
        let predicted =
            self.held_out(&[at.alpha], &[at.beta], sample, control)?.remove_axis(Axis(1));
        let (losses, shares) = match self.criterion() {
            Criterion::BuiltIn(loss) => {
                (loss.of_rows(&targets.select(&scored.rows)?, predicted.view())?, scored.shares)
            }
            custom => {
                let size = scored.rows.len().div_ceil(PARTS);
                let score = |start: usize| {
                    let part = start..(start + size).min(scored.rows.len());
                    let (truth, shares) =
                        (targets.select(&scored.rows[part.clone()])?, &scored.shares[part.clone()]);
                    let loss = custom.score(&truth, predicted.slice(s![part, ..]), shares)?;
                    Ok((loss, shares.iter().sum::<f64>()))
                };
                (0..scored.rows.len()).step_by(size).map(score).collect::<Result<_>>()?
            }
        };
        let terms = losses.iter().zip(&shares);
        let mean: f64 = terms.clone().map(|(loss, share)| loss * share).sum();
        Ok(terms.map(|(loss, share)| share * (loss - mean)).fold(0.0, f64::hypot))
    }

    /// On a cluster, the blocks' predictions are joined, and their scores or gradients added.
    fn compute(
        &self,
        quantity: Quantity,
        alphas: &[f64],
        betas: &[f64],
        sample: Option<usize>,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let (alphas, betas) = (copied(alphas)?, copied(betas)?);
        let mut task =
            Task { distance: self.smoother.distance, sample, block: None, quantity, alphas, betas };
        let Some(workers) = &self.workers else { return self.compute_here(&task, control) };
        let tasks = workers.blocks(self.validation(sample)?.len())?.into_iter().map(|block| {
            task.block = Some(block);
            stored::encode(&task, 0)
        });
        let parts = workers.run(tasks.collect::<Result<_>>()?)?.into_iter();
        if quantity == Quantity::Predictions {
            return parts.flatten().try_vec();
        }
        let total = parts.reduce(|mut total, part| {
            total.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
            total
        });
        Ok(total.unwrap_or_default())
    }

    fn compute_here(&self, task: &Task, control: &Control) -> Result<Vec<f64>> {
        let Task { alphas, betas, .. } = task;
        limits::require_parameters("alphas", alphas)?;
        limits::require_parameters("betas", betas)?;
        let mut validation = self.validation(task.sample)?;
        if let Some(block) = task.block.clone() {
            validation = validation.part(block)?;
        }
        let (Self { smoother, loss, .. }, kernel) = (self, self.smoother.kernel);
        Ok(match task.quantity {
            Quantity::Scores => {
                // The distances that a search probes first are computed on the pool too.
                let scores = || validation.scores(kernel, *loss, alphas, betas, control);
                control.install(scores)?.into_raw_vec_and_offset().0
            }
            Quantity::Predictions => {
                let predictions = match smoother.custom.votes() {
                    true => CustomVote::held_out(smoother, &validation, [alphas, betas], control),
                    false => validation.predictions(kernel, alphas, betas, control),
                };
                predictions?.into_raw_vec_and_offset().0
            }
            Quantity::Gradient => {
                let at = Candidate { alpha: alphas[0], beta: betas[0] };
                let (score, [by_alpha, by_beta]) =
                    validation.gradient(kernel, *loss, at, control)?;
                vec![score, by_alpha, by_beta]
            }
        })
    }
}
