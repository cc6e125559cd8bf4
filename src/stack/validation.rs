//! Cross-validates the global stack and the local fits, and chooses among them.

use ndarray::{Array2, aview_mut1, s};

use super::Tuning;
use super::global::{Global, Surrogate, pattern_search};
use super::link::Link;
use super::local::fit::{
    ALPHAS, BETAS, Corrections, FITS, LocalProblem, PENALTIES, exponential_weights,
};
use super::metric::Metric;
use super::numbers::{inner, smallest};
use super::out_of_fold::OutOfFold;
use super::splits::Split;
use crate::Candidate;
use crate::data::sample::{HeldOut, Sample};
use crate::formula::criterion::Criterion;
use crate::formula::loss::Loss;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, copied, filled, into_matrix, zero_matrix, zeros};
use crate::tune::grid::Surface;

pub(super) struct CrossValidation<'a> {
    table: &'a OutOfFold,
    /// Their rows are indices into the table.
    splits: Vec<Split>,
    /// The validation rows of all splits.
    scored: Vec<usize>,
    /// The rows' weights in every choice.
    weights: Vec<f64>,
    criterion: Criterion<'a>,
    control: &'a Control,
}

impl<'a> CrossValidation<'a> {
    pub(super) fn new(
        table: &'a OutOfFold,
        splits: &[Split],
        criterion: Criterion<'a>,
        control: &'a Control,
    ) -> Result<Self> {
        let splits = splits.iter().map(|Split { train, validation }| {
            Ok(Split { train: table.indices(train)?, validation: table.indices(validation)? })
        });
        let splits = splits.collect::<Result<Vec<_>>>()?;
        let mut scored =
            splits.iter().flat_map(|split| split.validation.iter().copied()).try_vec()?;
        scored.sort_unstable();
        // A caller's own loss already says how rows of different levels compare.
        let weights = match criterion {
            Criterion::BuiltIn(_) => table.fit_weights()?,
            Criterion::Custom(_) => copied(&table.weights)?,
        };
        Ok(Self { table, splits, scored, weights, criterion, control })
    }

    /// The criterion, or whichever differentiable loss leads to the stack that it scores best.
    pub(super) fn surrogate(&self) -> Result<Surrogate> {
        const LEVELS: [f64; 5] = [0.5, 0.25, 0.75, 0.1, 0.9];
        match (self.criterion, self.table.link) {
            (Criterion::BuiltIn(loss), link) => return Ok(Surrogate::of(loss, link)),
            (_, Link::Classes(_)) => return Ok(Surrogate::Log),
            _ => {}
        }
        let all =
            [Surrogate::Squared].into_iter().chain(LEVELS.map(Surrogate::Quantile)).try_vec()?;
        let scores = self.control.map(all.len(), |surrogate| {
            self.scores(std::iter::repeat(&Global::fit(self.table, all[surrogate])?))
        })?;
        Ok(all[self.best(&scores)?])
    }

    /// Adds a row of each class that `indices` lack, without which a score such as ROC AUC fails.
    fn with_every_class(&self, indices: &[usize]) -> Result<Vec<usize>> {
        let (targets, mut indices) = (&self.table.targets, copied(indices)?);
        if let Criterion::Custom(_) = self.criterion {
            let mut seen = filled(false, targets.outputs())?;
            indices.iter().for_each(|&index| seen[targets.class(index)] = true);
            for &index in &self.scored {
                if !std::mem::replace(&mut seen[targets.class(index)], true) {
                    indices.try_push(index)?;
                }
            }
        }
        Ok(indices)
    }

    /// The scores of each split's validation rows, under that split's global stack.
    fn scores<'g>(&self, by_split: impl Iterator<Item = &'g Global>) -> Result<Array2<f64>> {
        let mut scores = zero_matrix(self.table.len(), self.table.link.outputs())?;
        for (split, global) in self.splits.iter().zip(by_split) {
            let mut terms = zeros(global.width())?;
            for &index in &split.validation {
                global.evaluate_terms(self.table.predictions(index), &mut terms);
                global.scores(&terms, scores.row_mut(index).into_slice().expect("rows are whole"));
            }
        }
        Ok(scores)
    }

    /// Which of several tables of scores has the least loss; the earlier wins a tie.
    fn best(&self, scores: &[Array2<f64>]) -> Result<usize> {
        let rows = (self.scored.as_slice(), self.weights.as_slice());
        let losses = self.table.losses(self.criterion, rows, scores.len(), |index, own, out| {
            aview_mut1(out).assign(&scores[own].row(index))
        })?;
        Ok(smallest(&losses))
    }

    /// The global stack of all rows, and that of each split's training rows.
    pub(super) fn global_stacks(&self, surrogate: Surrogate) -> Result<(Global, Vec<Global>)> {
        let (table, all) = (self.table, self.table.all()?);
        let trains = self.splits.iter().map(|split| &split.train).chain([&all]).try_vec()?;
        let mut stacks =
            self.control.map(trains.len(), |split| match trains[split].is_empty() {
                true => Global::even(table, surrogate),
                false => Global::fit(&table.select(trains[split])?, surrogate),
            })?;
        let exact = matches!(self.criterion, Criterion::BuiltIn(loss) if loss == Loss::Log || surrogate != Surrogate::Log);
        if !exact {
            // On this thread only: the criterion may be Python's.
            let searched = stacks.iter().zip(&trains).map(|(start, train)| {
                self.control.check()?;
                if train.is_empty() {
                    return Ok(start.clone());
                }
                pattern_search(
                    start,
                    &table.select(&self.with_every_class(train)?)?,
                    self.criterion,
                )
            });
            let searched = searched.collect::<Result<Vec<_>>>()?;
            if self.best(&[self.scores(stacks.iter())?, self.scores(searched.iter())?])? == 1 {
                stacks = searched;
            }
        }
        Ok((stacks.pop().expect("the last stack is that of all rows"), stacks))
    }

    /// Each split's local fits, to its own global stack, which has not seen its validation rows.
    pub(super) fn local_corrections(
        &self,
        sample: &Sample,
        metrics: &[Metric],
        by_split: &[Global],
        surrogate: Surrogate,
    ) -> Result<Vec<Corrections>> {
        self.control.map(self.splits.len(), |split| {
            let (Split { train, validation }, metric) =
                (&self.splits[split], &metrics[split % metrics.len()]);
            LocalProblem::new(sample, self.table, metric, &by_split[split], surrogate, train)?
                .corrections(validation, self.control)
        })
    }

    /// The weight of each local fit, from each split's global stack and corrections to it.
    pub(super) fn weigh_local_fits(
        &self,
        by_split: &[Global],
        corrections: &[Corrections],
    ) -> Result<(Vec<f64>, Tuning)> {
        let (table, scores) = (self.table, self.scores(by_split.iter())?);
        // The last column stays 0, for the global stack alone.
        let (mut by_fit, mut outputs) = (zero_matrix(table.len(), FITS + 1)?, zeros(table.len())?);
        for (split, own) in self.splits.iter().zip(corrections) {
            for (position, &index) in split.validation.iter().enumerate() {
                by_fit.slice_mut(s![index, ..FITS]).assign(&own.by_fit.row(position));
                outputs[index] = own.outputs[position];
            }
        }
        let corrected = |index: usize, correction: f64, out: &mut [f64]| {
            aview_mut1(out).assign(&scores.row(index));
            out[outputs[index]] += correction;
        };
        let losses_at = |indices: &[usize], weights: &[f64]| {
            table.losses(self.criterion, (indices, weights), FITS + 1, |index, fit, out| {
                corrected(index, by_fit[[index, fit]], out)
            })
        };
        let size = |indices: &[usize]| indices.iter().map(|&index| table.weights[index]).sum();

        // Nested validation: a split's own validation rows have no say in the weights scored on them.
        let mut averaged = zeros(table.len())?;
        for Split { train, validation } in &self.splits {
            let others =
                self.scored.iter().copied().filter(|index| train.binary_search(index).is_ok());
            let others = others.try_vec()?;
            if !others.is_empty() {
                let others = self.with_every_class(&others)?;
                let weights =
                    exponential_weights(&losses_at(&others, &self.weights)?, size(&others))?;
                for &index in validation {
                    averaged[index] =
                        inner(&weights, by_fit.row(index).to_slice().expect("rows are whole"));
                }
            }
        }
        let score =
            table.losses(self.criterion, (&self.scored, &table.weights), 1, |index, _, out| {
                corrected(index, averaged[index], out)
            })?[0];
        let mut predicted = zeros(self.scored.len() * scores.ncols())?;
        for (out, &index) in predicted.chunks_exact_mut(scores.ncols()).zip(&self.scored) {
            corrected(index, averaged[index], out);
            table.link.predict(out);
        }
        let rows = self.scored.iter().map(|&index| table.rows[index]).try_vec()?;
        let held_out =
            HeldOut { predicted: into_matrix(predicted, rows.len(), scores.ncols()), rows };

        let mut losses = losses_at(&self.scored, &self.weights)?;
        let weights = exponential_weights(&losses, size(&self.scored))?;
        if self.weights != table.weights {
            // What is reported is the caller's loss, under the caller's weights.
            losses = losses_at(&self.scored, &table.weights)?;
        }
        let (surface, best) = kernel_surface(&losses[..FITS])?;
        Ok((weights, Tuning { held_out, surface, best, score }))
    }
}

/// Each local kernel's loss at its best penalty, and the best kernel.
fn kernel_surface(losses: &[f64]) -> Result<(Surface, Candidate)> {
    let least = losses.chunks(PENALTIES.len()).map(|own| own[smallest(own)]).try_vec()?;
    let best = smallest(&least);
    let best = Candidate { alpha: ALPHAS[best / BETAS.len()], beta: BETAS[best % BETAS.len()] };
    let scores = into_matrix(least, ALPHAS.len(), BETAS.len());
    Ok((Surface { alphas: ALPHAS.into(), betas: BETAS.into(), scores, sample: None }, best))
}
