//! Cross-validates the global stack and the local fits, and chooses among them.

use ndarray::Array2;

use super::Tuning;
use super::global::{Global, pattern_search, prune, surrogate};
use super::link::Link;
use super::local::features::Margin;
use super::local::fit::{ALPHAS, BETAS, FITS, LocalFits, PENALTIES, exponential_weights};
use super::metric::Metric;
use super::numbers::{argmin, inner, row_of};
use super::out_of_fold::OutOfFold;
use super::splits::Split;
use crate::data::features::select_rows;
use crate::data::sample::{HeldOut, Sample};
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{copied_matrix, into_matrix, zero_matrix};
use crate::tune::grid::Surface;
use crate::{Candidate, Control, Loss};

pub(super) struct CrossValidation<'a> {
    table: &'a OutOfFold,
    /// Their rows are indices into the table.
    pub(super) splits: Vec<Split>,
    /// The validation rows of all splits.
    scored: Vec<usize>,
    /// The rows' weights in every choice.
    weights: Vec<f64>,
    criterion: Criterion<'a>,
    control: &'a Control,
}

/// For each row of the table, the output that is corrected, and what each local fit adds to it.
type Corrections = Vec<(usize, [f64; FITS])>;

impl<'a> CrossValidation<'a> {
    pub(super) fn new(
        table: &'a OutOfFold,
        splits: &[Split],
        criterion: Criterion<'a>,
        control: &'a Control,
    ) -> Self {
        let in_table = |Split { train, validation }: &Split| Split {
            train: table.indices(train),
            validation: table.indices(validation),
        };
        let splits: Vec<_> = splits.iter().map(in_table).collect();
        let mut scored: Vec<_> = splits.iter().flat_map(|split| split.validation.clone()).collect();
        scored.sort_unstable();
        // A custom loss already says how rows of different levels compare.
        let weights = match criterion {
            Criterion::BuiltIn(_) => table.fit_weights(),
            Criterion::Custom(_) => table.weights.clone(),
        };
        Self { table, splits, scored, weights, criterion, control }
    }

    /// The criterion's surrogate. A custom one gets the loss whose stack it scores best.
    pub(super) fn surrogate(&self) -> Result<Loss> {
        match (self.criterion, self.table.link) {
            (Criterion::BuiltIn(loss), link) => return Ok(surrogate(loss, link)),
            (_, Link::Classes(_)) => return Ok(Loss::Log),
            _ => {}
        }
        let mut losses = vec![Loss::Squared];
        losses.extend([0.5, 0.25, 0.75, 0.1, 0.9].map(|tau| Loss::Quantile { tau }));
        let scores = self.control.map(losses.len(), |loss| {
            self.scores(std::iter::repeat(&Global::fit(
                self.table,
                &self.table.all_learners(),
                losses[loss],
                usize::MAX,
            )?))
        })?;
        Ok(losses[self.best(&scores)?])
    }

    /// Adds a row of each class that `indices` lack, without which a score such as ROC AUC fails.
    fn with_every_class(&self, mut indices: Vec<usize>) -> Vec<usize> {
        if let Criterion::Custom(_) = self.criterion {
            let class = |index: usize| self.table.targets.class(index);
            let mut missing = vec![true; self.table.link.outputs()];
            indices.iter().for_each(|&index| missing[class(index)] = false);
            let firsts = self.scored.iter().filter(|&&at| std::mem::take(&mut missing[class(at)]));
            indices.extend(firsts);
        }
        indices
    }

    /// The scores of each split's validation rows, under that split's global stack.
    fn scores<'g>(&self, by_split: impl Iterator<Item = &'g Global>) -> Result<Array2<f64>> {
        let mut scores = zero_matrix(self.table.len(), self.table.link.outputs())?;
        let mut margin = Margin::default();
        for (split, global) in self.splits.iter().zip(by_split) {
            for &index in &split.validation {
                margin.set(global, self.table.predictions(index))?;
                scores.row_mut(index).assign(&ndarray::aview1(&margin.scores));
            }
        }
        Ok(scores)
    }

    /// Which of several tables of scores has the least loss; the earlier wins a tie.
    fn best(&self, scores: &[Array2<f64>]) -> Result<usize> {
        let rows = (self.scored.as_slice(), self.weights.as_slice());
        let losses =
            self.table.losses(self.criterion, rows, scores.len(), |index, which, out| {
                out.copy_from_slice(row_of(&scores[which], index))
            })?;
        Ok(argmin(&losses))
    }

    /// The training rows of each split, and then all rows.
    fn trains(&self) -> Vec<Vec<usize>> {
        self.splits.iter().map(|split| split.train.clone()).chain([self.table.all()]).collect()
    }

    /// The global stack of each split's training rows, and last that of all rows.
    pub(super) fn global_stacks(
        &self,
        learners: &[usize],
        loss: Loss,
        max_models: usize,
    ) -> Result<Vec<Global>> {
        let (table, trains) = (self.table, self.trains());
        self.control.map(trains.len(), |split| match trains[split].is_empty() {
            true => Ok(Global::uniform(table, loss)),
            false => Global::fit(&table.select(&trains[split])?, learners, loss, max_models),
        })
    }

    /// The `loss` of each scored row under its split's stack.
    pub(super) fn row_losses(&self, stacks: &[Global], loss: Loss) -> Result<Vec<f64>> {
        let (table, mut scores) = (self.table, self.scores(stacks.iter())?);
        let value = |(index, mut scores): (usize, ndarray::ArrayViewMut1<f64>)| {
            let scores = scores.as_slice_mut().expect("a row is contiguous");
            if loss != Loss::Log {
                return scores[0] - table.value(index);
            }
            table.link.predict(scores);
            scores[table.targets.class(index)]
        };
        let mut losses: Vec<f64> = scores.outer_iter_mut().enumerate().map(value).collect();
        table.apply_loss(loss, &mut losses);
        Ok(self.scored.iter().map(|&index| table.weights[index] * losses[index]).collect())
    }

    /// Adapts the `stacks` to the criterion, and splits off that of all rows, pruned.
    pub(super) fn finish(
        &self,
        mut stacks: Vec<Global>,
        loss: Loss,
    ) -> Result<(Global, Vec<Global>)> {
        let (table, trains) = (self.table, self.trains());
        // The Brier score is proper, so the log loss aims at the same probabilities.
        let is_minimised = match self.criterion {
            Criterion::BuiltIn(Loss::Log | Loss::Squared) => true,
            Criterion::BuiltIn(_) => loss != Loss::Log,
            Criterion::Custom(_) => false,
        };
        if !is_minimised {
            let mut searched = stacks.clone();
            // On this thread only: the criterion may be Python's.
            for (stack, train) in searched.iter_mut().zip(trains).filter(|both| !both.1.is_empty())
            {
                self.control.check()?;
                let rows = table.select(&self.with_every_class(train))?;
                *stack = pattern_search(stack, &rows, self.criterion)?;
            }
            if self.best(&[self.scores(stacks.iter())?, self.scores(searched.iter())?])? == 1 {
                stacks = searched;
            }
        }
        let global = stacks.pop().expect("the last stack is that of all rows");
        // Pruning must not cost the probabilities anything, even where it keeps every decision.
        let criterion = if loss == Loss::Log { Criterion::BuiltIn(loss) } else { self.criterion };
        Ok((prune(global, table, criterion, &self.weights)?, stacks))
    }

    /// Each split's local fits, to its own global stack, which has not seen its validation rows.
    /// Rows that get no correction have zeros.
    pub(super) fn local_corrections(
        &self,
        sample: &Sample,
        metrics: &[Metric],
        by_split: &[Global],
        loss: Loss,
    ) -> Result<Corrections> {
        let found = self.control.map(self.splits.len(), |split| {
            let Split { train, validation } = &self.splits[split];
            // A correction could take a mean down to 0, where a deviance has no bound.
            if train.is_empty() || matches!(loss, Loss::Tweedie { .. }) {
                return Ok(Vec::new());
            }
            let parts = (&metrics[split % metrics.len()], &by_split[split]);
            let fits = LocalFits::new(sample, self.table, parts, loss, train, self.control)?;
            let of_row = |&at: &usize| (at, (fits.outputs[at], fits.corrections(at, self.control)));
            Ok(validation.iter().map(of_row).collect())
        })?;
        let mut corrections = vec![(0, [0.0; FITS]); self.table.len()];
        found.into_iter().flatten().for_each(|(index, row)| corrections[index] = row);
        Ok(corrections)
    }

    /// The weight of each local fit, from each split's global stack and corrections to it.
    pub(super) fn weigh_local_fits(
        &self,
        by_split: &[Global],
        corrections: &Corrections,
    ) -> Result<(Vec<f64>, Tuning)> {
        let (table, scores) = (self.table, self.scores(by_split.iter())?);
        // The last candidate is the global stack alone.
        let losses_at = |indices: &[usize], weights: &[f64]| {
            table.losses(self.criterion, (indices, weights), FITS + 1, |index, fit, out| {
                let (output, by_fit) = &corrections[index];
                out.copy_from_slice(row_of(&scores, index));
                out[*output] += by_fit.get(fit).unwrap_or(&0.0);
            })
        };
        let size = |indices: &[usize]| indices.iter().map(|&index| table.weights[index]).sum();

        // Nested validation: the weights that are scored on a split come from the other splits.
        let mut corrected = copied_matrix(scores.view())?;
        for Split { train, validation } in &self.splits {
            let mut others = self.scored.clone();
            others.retain(|index| train.binary_search(index).is_ok());
            if !others.is_empty() {
                let others = self.with_every_class(others);
                let weights =
                    exponential_weights(&losses_at(&others, &self.weights)?, size(&others));
                for &index in validation {
                    let (output, by_fit) = &corrections[index];
                    corrected[[index, *output]] += inner(&weights, by_fit);
                }
            }
        }
        let rows = (self.scored.as_slice(), table.weights.as_slice());
        let score = table.losses(self.criterion, rows, 1, |index, _, out| {
            out.copy_from_slice(row_of(&corrected, index))
        })?[0];
        let mut predicted = select_rows(corrected.view(), &self.scored)?;
        for row in predicted.outer_iter_mut() {
            table.link.predict(row.into_slice().expect("a row is contiguous"));
        }
        let rows = self.scored.iter().map(|&index| table.rows[index]).collect();

        let mut losses = losses_at(&self.scored, &self.weights)?;
        let weights = exponential_weights(&losses, size(&self.scored));
        if self.weights != table.weights {
            // What is reported is the caller's loss, under the caller's weights.
            losses = losses_at(&self.scored, &table.weights)?;
        }
        let (surface, best) = kernel_surface(&losses[..FITS]);
        Ok((weights, Tuning { held_out: HeldOut { predicted, rows }, surface, best, score }))
    }
}

/// Each local kernel's loss at its best penalty, and the best kernel.
fn kernel_surface(losses: &[f64]) -> (Surface, Candidate) {
    let least: Vec<f64> = losses.chunks(PENALTIES.len()).map(|each| each[argmin(each)]).collect();
    let best = argmin(&least);
    let best = Candidate { alpha: ALPHAS[best / BETAS.len()], beta: BETAS[best % BETAS.len()] };
    let scores = into_matrix(least, ALPHAS.len(), BETAS.len());
    (Surface { alphas: ALPHAS.into(), betas: BETAS.into(), scores, sample: None }, best)
}
