//! The cross-validated score that every search minimises, here or on other machines.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Array3, ArrayView3, Axis, s};
use serde::{Deserialize, Serialize};

use super::smoother::Smoother;
use crate::formula::criterion::Criterion;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Error, Result, require, require_finite, require_size};
use crate::runtime::memory::{TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::runtime::{limits, stored};
use crate::search::Item;
use crate::{Candidate, Control, Distance, Folds, Loss, Targets, Validation};

/// The most held-out predictions that are kept at once for a caller's own formulas: 32 MiB.
const HELD_ENTRIES: usize = 1 << 22;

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
    items: Arc<Vec<Item>>,
    loss: Loss,
    workers: Option<Arc<dyn Workers>>,
}

#[derive(Serialize, Deserialize)]
struct Task {
    distance: Distance,
    sample: Option<usize>,
    block: Option<Range<usize>>,
    want: Want,
    #[serde(with = "stored::floats")]
    alphas: Vec<f64>,
    #[serde(with = "stored::floats")]
    betas: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Want {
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
        let items = Arc::new(Validation::new(&smoother.voters, &folds)?.into_items());
        Ok(Self { smoother, folds, items, loss, workers: None })
    }

    pub(crate) fn on(self, cluster: Option<&dyn Cluster>) -> Result<Self> {
        Ok(Self { workers: cluster.map(|cluster| cluster.share(&self)).transpose()?, ..self })
    }

    /// The objective under another distance. Its workers keep the rows that they have.
    pub(crate) fn measuring(&self, distance: Distance) -> Result<Self> {
        if distance == self.smoother.distance {
            return Ok(self.clone());
        }
        Ok(Self {
            smoother: self.smoother.with(distance, self.smoother.custom.clone())?,
            ..self.clone()
        })
    }

    /// All that a worker needs, but for the caller's own formulas.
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
        self.measuring(task.distance)?.perform(&task, control)
    }

    /// Whether there is an alpha to tune.
    pub(crate) fn has_inputs(&self) -> bool {
        self.smoother.voters.table.inputs.is_some()
    }

    /// Whether scores and gradients come from the crate alone.
    pub(crate) fn is_native(&self) -> bool {
        !self.smoother.custom.votes() && self.smoother.custom.loss.is_none()
    }

    fn criterion(&self) -> Criterion<'_> {
        self.smoother
            .custom
            .loss
            .as_deref()
            .map_or(Criterion::BuiltIn(self.loss), Criterion::Custom)
    }

    /// At most `sample` of the scored rows.
    fn validation(&self, sample: Option<usize>) -> Result<Validation<'_>> {
        let whole = Validation::from_items(&self.smoother.voters, &self.folds, &self.items);
        match sample {
            Some(rows) => whole.sample(rows),
            None => Ok(whole),
        }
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
        if self.is_native() {
            let scores = self.gather(Want::Scores, alphas, betas, sample, control)?;
            require_size("scores", alphas.len() * betas.len(), scores.len())?;
            return Ok(into_matrix(scores, alphas.len(), betas.len()));
        }
        let scored = self.scored(sample)?;
        let room = (HELD_ENTRIES / (scored.rows.len() * self.smoother.outputs())).max(1);
        let height = (room / betas.len().max(1)).max(1);
        let mut scores = zero_matrix(alphas.len(), betas.len())?;
        for (alphas, mut band) in
            alphas.chunks(height).zip(scores.axis_chunks_iter_mut(Axis(0), height))
        {
            for (betas, mut tile) in
                betas.chunks(room).zip(band.axis_chunks_iter_mut(Axis(1), room))
            {
                let predicted = self.held_out(alphas, betas, sample, control)?;
                let found = scored.scores(
                    self.criterion(),
                    &self.smoother.voters.targets,
                    predicted.view(),
                )?;
                tile.iter_mut().zip(found).for_each(|(slot, score)| *slot = score);
            }
        }
        Ok(scores)
    }

    pub(crate) fn score(&self, at: Candidate, control: &Control) -> Result<f64> {
        Ok(self.grid(&[at.alpha], &[at.beta], None, control)?[[0, 0]])
    }

    /// The score and its exact derivatives in alpha and beta.
    pub(crate) fn gradient(&self, at: Candidate, control: &Control) -> Result<[f64; 3]> {
        if !self.is_native() {
            return Err(Error::WrongMethod {
                method: "a custom formula",
                request: "exact gradient",
            });
        }
        let found = self.gather(Want::Gradient, &[at.alpha], &[at.beta], None, control)?;
        found.try_into().map_err(|_| Error::Empty("a worker's gradient"))
    }

    /// Predictions for the scored rows: rows by candidates by outputs.
    pub(crate) fn held_out(
        &self,
        alphas: &[f64],
        betas: &[f64],
        sample: Option<usize>,
        control: &Control,
    ) -> Result<Array3<f64>> {
        let rows = self.items.len().min(sample.unwrap_or(usize::MAX));
        let values = self.gather(Want::Predictions, alphas, betas, sample, control)?;
        Array3::from_shape_vec((rows, alphas.len() * betas.len(), self.smoother.outputs()), values)
            .map_err(|_| Error::Empty("a worker's predictions"))
    }

    /// The standard error of the score at one candidate.
    pub(crate) fn standard_error(
        &self,
        at: Candidate,
        sample: Option<usize>,
        control: &Control,
    ) -> Result<f64> {
        /// A caller's own loss may need many rows, so it is scored on this many parts of them.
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
                let parts = scored
                    .rows
                    .chunks(size)
                    .zip(scored.shares.chunks(size))
                    .zip(predicted.axis_chunks_iter(Axis(0), size));
                parts
                    .map(|((rows, shares), predicted)| {
                        Ok((
                            custom.score(&targets.select(rows)?, predicted, shares)?,
                            shares.iter().sum::<f64>(),
                        ))
                    })
                    .collect::<Result<_>>()?
            }
        };
        let mean: f64 = losses.iter().zip(&shares).map(|(loss, share)| loss * share).sum();
        Ok(losses
            .iter()
            .zip(&shares)
            .map(|(loss, share)| share * (loss - mean))
            .fold(0.0, f64::hypot))
    }

    /// Blocks' predictions are joined, and their scores or gradients added.
    fn gather(
        &self,
        want: Want,
        alphas: &[f64],
        betas: &[f64],
        sample: Option<usize>,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let (alphas, betas) = (copied(alphas)?, copied(betas)?);
        let mut task =
            Task { distance: self.smoother.distance, sample, block: None, want, alphas, betas };
        let Some(workers) = &self.workers else { return self.perform(&task, control) };
        let tasks = workers.blocks(self.validation(sample)?.len())?.into_iter().map(|block| {
            task.block = Some(block);
            stored::encode(&task, 0)
        });
        let parts = workers.run(tasks.collect::<Result<_>>()?)?.into_iter();
        if want == Want::Predictions {
            return parts.flatten().try_vec();
        }
        let total = parts.reduce(|mut total, part| {
            total.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
            total
        });
        Ok(total.unwrap_or_default())
    }

    fn perform(&self, task: &Task, control: &Control) -> Result<Vec<f64>> {
        let Task { alphas, betas, .. } = task;
        limits::require_parameters("alphas", alphas)?;
        limits::require_parameters("betas", betas)?;
        let mut validation = self.validation(task.sample)?;
        if let Some(block) = task.block.clone() {
            validation = validation.part(block)?;
        }
        let kernel = self.smoother.kernel;
        Ok(match task.want {
            // A search probes some distances first, which then stay off the calling thread too.
            Want::Scores => {
                control
                    .install(|| validation.scores(kernel, self.loss, alphas, betas, control))?
                    .into_raw_vec_and_offset()
                    .0
            }
            Want::Predictions => {
                self.smoother
                    .held_out(&validation, alphas, betas, control)?
                    .into_raw_vec_and_offset()
                    .0
            }
            Want::Gradient => {
                let at = Candidate { alpha: alphas[0], beta: betas[0] };
                let (score, [by_alpha, by_beta]) =
                    validation.gradient(kernel, self.loss, at, control)?;
                vec![score, by_alpha, by_beta]
            }
        })
    }
}
