//! The caller's folds, merged into a few splits into training and validation rows.
//!
//! Everything that a stack learns is learned once for each split, so splits must be few. Merging
//! folds only ever takes training rows away, so whatever a fold forbids stays forbidden.

use crate::data::folds::{Fold, Folds, shuffle};
use crate::data::sample::Sample;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, TryVec, copied, filled};

/// As many as the base models usually had, so that the process trains on as many rows as they did.
const SPLITS: usize = 5;
/// A few dozen weights gain nothing from more rows than this.
const MAX_SCORED: usize = 8000;

/// A scale, a quantile or a slope is estimated from at most this many rows.
pub(super) const SAMPLED: usize = 2000;

/// Both lists rise, and hold rows of positive weight only.
pub(super) struct Split {
    pub(super) train: Vec<usize>,
    pub(super) validation: Vec<usize>,
}

pub(super) struct Plan {
    /// The rows of positive weight.
    pub(super) rows: Vec<usize>,
    /// The splits that are scored. No row is validated twice.
    pub(super) scored: Vec<Split>,
    /// The splits that give the Gaussian process's out-of-fold predictions. Their validation rows
    /// include all scored ones, and are the rows that the weights are learned from.
    pub(super) cross_fitted: Vec<Split>,
    /// Whether the other validation rows of its split may help to predict a row.
    pub(super) leaves_one_out: bool,
}

impl Plan {
    pub(super) fn new(sample: &Sample, folds: &Folds) -> Result<Self> {
        folds.check(sample.len())?;
        let rows = (0..sample.len()).filter(|&row| sample.weights[row] > 0.0).try_vec()?;
        let planner = Planner { sample, folds, rows: &rows };
        let mut held = filled(false, sample.len())?;
        folds.folds.iter().flat_map(|fold| &fold.held_out).for_each(|&row| held[row] = true);
        let is_scored = |row: usize| held[row] && folds.scored.as_ref().is_none_or(|is| is[row]);
        let validation =
            subsample(rows.iter().copied().filter(|&row| is_scored(row)), MAX_SCORED, sample.seed)?;

        let leave_one_out =
            folds.folds.iter().all(|fold| fold.held_out.len() == 1 && fold.voters.is_none());
        let (scored, mut cross_fitted) = if leave_one_out {
            // Where the scored rows are a small part of the table, fewer splits can hold them all
            // out, unless their groups take too many training rows with them.
            let count = (SPLITS * validation.len()).div_ceil(rows.len().max(1));
            let mut cross_fitted = planner.deal(&validation, &rows, count)?;
            let large = cross_fitted.iter().filter(|split| 4 * split.train.len() >= 3 * rows.len());
            if large.count() < count {
                cross_fitted = planner.deal(&validation, &rows, SPLITS)?;
            }
            (planner.deal(&validation, &rows, SPLITS)?, cross_fitted)
        } else {
            (planner.merge(&validation)?, planner.merge(&validation)?)
        };
        if scored.is_empty() {
            return Err(Error::NoValidationRows(
                "no held-out row can be scored: each has zero weight, or its fold leaves no row of positive weight outside its group",
            ));
        }
        if !leave_one_out {
            // In time order the earliest rows are never held out, yet the first split has only
            // them to learn its weights from.
            let early = scored.iter().min_by_key(|split| split.train.len());
            let early = early.iter().flat_map(|split| &split.train).copied();
            let early = early.filter(|&row| !held[row]).try_vec()?;
            let validation = subsample(early.iter().copied(), MAX_SCORED / SPLITS, sample.seed)?;
            cross_fitted.extend(planner.deal(&validation, &early, 2)?);
        }
        let leaves_one_out = leave_one_out && planner.groupings().next().is_none();
        Ok(Self { rows, scored, cross_fitted, leaves_one_out })
    }
}

/// At most `most` of `rows`, in random order.
pub(super) fn subsample(
    rows: impl Iterator<Item = usize>,
    most: usize,
    seed: u32,
) -> Result<Vec<usize>> {
    let mut rows = rows.try_vec()?;
    shuffle(&mut rows, seed);
    rows.truncate(most);
    Ok(rows)
}

struct Planner<'a, 'b> {
    sample: &'a Sample<'b>,
    folds: &'a Folds,
    rows: &'a [usize],
}

impl Planner<'_, '_> {
    fn groupings(&self) -> impl Iterator<Item = &[usize]> {
        self.sample.groups.into_iter().chain(self.folds.groups.as_deref())
    }

    /// Deals the `validation` rows into `count` splits: whole groups, or else each class evenly.
    fn deal(&self, validation: &[usize], train: &[usize], count: usize) -> Result<Vec<Split>> {
        let groups = self.groupings().next();
        let key = |row: usize| groups.map_or(self.sample.targets.class(row), |groups| groups[row]);
        let mut keyed =
            validation.iter().map(|&row| key(row)).zip(0..validation.len()).try_vec()?;
        keyed.sort_unstable();
        // Going by first appearance makes the numbering of classes and groups irrelevant.
        let mut runs = keyed.chunk_by(|a, b| a.0 == b.0).try_vec()?;
        runs.sort_unstable_by_key(|run| run[0].1);
        let mut parts = filled(Vec::new(), count.max(1))?;
        for run in runs {
            for entries in run.chunks(if groups.is_some() { run.len() } else { 1 }) {
                let part = parts.iter_mut().min_by_key(|part| part.len()).expect("there is a part");
                entries.iter().try_for_each(|entry| part.try_push(validation[entry.1]))?;
            }
        }
        let splits = parts.into_iter().map(|part| self.split(part, train));
        splits.filter_map(Result::transpose).collect()
    }

    /// Follows the caller's folds, and merges neighbouring ones where there are many.
    fn merge(&self, validation: &[usize]) -> Result<Vec<Split>> {
        let mut unassigned = filled(false, self.sample.len())?;
        validation.iter().for_each(|&row| unassigned[row] = true);
        // A row is validated where it is first held out, so repeated folds add nothing.
        let mut unseen = copied(&unassigned)?;
        let mut adds_rows = |fold: &&Fold| {
            fold.held_out.iter().filter(|&&row| std::mem::take(&mut unseen[row])).count() > 0
        };
        let folds = self.folds.folds.iter().filter(|fold| adds_rows(fold)).try_vec()?;
        let mut splits = Vec::new();
        for batch in folds.chunks(folds.len().div_ceil(2 * SPLITS).max(1)) {
            // For each row, the number of folds from the first on that all list it for training.
            let mut listed_by = filled(0, self.sample.len())?;
            let (mut listing, mut excluded, mut validation) = (0, 0, Vec::new());
            for fold in batch {
                // Folds that would leave too few training rows between them go unscored.
                if SPLITS * excluded >= self.sample.len() {
                    break;
                }
                excluded += fold.held_out.len();
                if let Some(voters) = &fold.voters {
                    // So do sliding windows, which soon have little in common.
                    let common = voters.iter().filter(|&&row| listed_by[row] == listing).count();
                    if 2 * common < voters.len() {
                        break;
                    }
                    voters
                        .iter()
                        .for_each(|&row| listed_by[row] += usize::from(listed_by[row] == listing));
                    listing += 1;
                }
                for &row in &fold.held_out {
                    listed_by[row] = usize::MAX;
                    if std::mem::take(&mut unassigned[row]) {
                        validation.try_push(row)?;
                    }
                }
            }
            let train =
                self.rows.iter().copied().filter(|&row| listed_by[row] == listing).try_vec()?;
            // Folds that cut through groups would lose most training rows to the validated groups.
            let whole = self.deal(&validation, &train, 1)?;
            let enough = whole.first().is_some_and(|split| 2 * split.train.len() >= train.len());
            splits.extend(if enough { whole } else { self.deal(&validation, &train, 3)? });
        }
        Ok(splits)
    }

    /// Keeps the validation rows and their groups out of training. `None` if a side is empty.
    fn split(&self, mut validation: Vec<usize>, train: &[usize]) -> Result<Option<Split>> {
        validation.sort_unstable();
        let mut excluded = filled(false, self.sample.len())?;
        validation.iter().for_each(|&row| excluded[row] = true);
        let mut train = train.iter().copied().filter(|&row| !excluded[row]).try_vec()?;
        for groups in self.groupings() {
            let mut validated = validation.iter().map(|&row| groups[row]).try_vec()?;
            validated.sort_unstable();
            train.retain(|&row| validated.binary_search(&groups[row]).is_err());
        }
        Ok((!validation.is_empty() && !train.is_empty()).then_some(Split { train, validation }))
    }
}
