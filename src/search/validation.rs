//! The rows that a search scores, and who may vote for each.
//!
//! A score is the mean over the folds of each fold's weighted mean loss, so it is a sum over the
//! held-out rows of a fixed *share* times the row's loss.

use std::borrow::Cow;
use std::iter::repeat_n;
use std::ops::Range;

use crate::data::folds::shuffle;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, TryVec, copied, zeros};
use crate::voters::cursor::Cursor;
use crate::voters::neighbours::Neighbours;
use crate::{Control, Folds, Voters};

/// This many scored rows with the same voters repay a packed copy of those voters.
const PACKING_ROWS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct ScoredRow {
    fold: usize,
    pub(super) row: usize,
    /// This row's part in the score.
    pub(super) share: f64,
}

impl ScoredRow {
    fn key(&self, folds: &Folds) -> (usize, Option<usize>) {
        (self.fold, folds.groups.as_ref().map(|groups| groups[self.row]))
    }
}

/// Cross-validation of some [`Voters`] on some [`Folds`].
///
/// ```
/// use mixcobra::{Control, Distance, Features, Folds, Kernel, Loss, Targets, Validation, Voters};
/// use mixcobra::ndarray::Array2;
///
/// let rows = Array2::from_shape_fn((40, 1), |(row, _)| row as f64 / 10.0);
/// let targets = Targets::Values(rows.iter().map(|x| x.sin()).collect());
/// let voters = Voters::new(Features::new(rows.view(), rows.view()), targets, None, Distance::Euclidean)?;
/// let folds = Folds::k_fold(40, 5, Some(0), None)?;
///
/// let grid = [0.1, 1.0, 10.0];
/// let scores = Validation::new(&voters, &folds)?.scores(Kernel::Radial, Loss::Squared, &grid, &grid, &Control::new())?;
/// assert!(scores[[2, 2]] < scores[[0, 0]]);
/// # Ok::<(), mixcobra::Error>(())
/// ```
pub struct Validation<'a> {
    pub(crate) voters: &'a Voters,
    folds: &'a Folds,
    pub(super) scored: Cow<'a, [ScoredRow]>,
}

impl<'a> Validation<'a> {
    /// Scores every held-out row of positive weight.
    pub fn new(voters: &'a Voters, folds: &'a Folds) -> Result<Self> {
        folds.check(voters.len())?;
        let is_scored = |row: &&usize| {
            voters.weights[**row] > 0.0 && folds.scored.as_ref().is_none_or(|scored| scored[**row])
        };
        // In folds of one row, a fold's mean would cancel the row's weight.
        let leave_one_out = folds.folds.iter().all(|fold| fold.held_out.len() == 1);
        let mut scored = Vec::new();
        scored.make_room(folds.folds.iter().map(|fold| fold.held_out.len()).sum())?;
        for (fold, rows) in folds.folds.iter().enumerate() {
            let rows = rows.held_out.iter().filter(is_scored);
            let total: f64 = rows.clone().map(|&row| voters.weights[row]).sum();
            let share = |row: usize| voters.weights[row] / if leave_one_out { 1.0 } else { total };
            scored.extend(rows.map(|&row| ScoredRow { fold, row, share: share(row) }));
        }
        if scored.is_empty() {
            return Err(Error::NoValidationRows(
                "no held-out row can be scored: each has zero weight, or a base model saw it or its group",
            ));
        }
        Ok(Self { voters, folds, scored: normalised(scored, folds).into() })
    }

    /// Scores at most `rows` of the rows, picked at random. A larger sample contains a smaller one.
    pub fn sample(&self, rows: usize) -> Result<Self> {
        let mut scored = copied(&self.scored)?;
        if rows < scored.len() {
            shuffle(&mut scored, 0);
            scored.truncate(rows.max(1));
            scored = normalised(scored, self.folds);
        }
        Ok(Self { scored: scored.into(), ..*self })
    }

    /// Scores a range of the rows. The scores of ranges that cover them all add up to the whole.
    pub fn part(&self, rows: Range<usize>) -> Result<Self> {
        let part = self.scored.get(rows).filter(|scored| !scored.is_empty());
        let scored = copied(part.ok_or(Error::Empty("the range of scored rows"))?)?;
        Ok(Self { scored: scored.into(), ..*self })
    }

    /// The scored rows, fold by fold, each with its part in the score.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (usize, f64)> {
        self.scored.iter().map(|scored| (scored.row, scored.share))
    }

    /// The fold of each of [`Validation::rows`].
    pub fn folds(&self) -> impl ExactSizeIterator<Item = usize> {
        self.scored.iter().map(|scored| scored.fold)
    }

    pub(crate) fn len(&self) -> usize {
        self.scored.len()
    }

    pub(crate) fn total_share(&self) -> f64 {
        self.scored.iter().map(|scored| scored.share).sum()
    }

    /// Scored rows with the same key have the same voters.
    pub(crate) fn key(&self, index: usize) -> (usize, Option<usize>) {
        self.scored[index].key(self.folds)
    }

    /// The rows that vote for the scored row at `index`, class by class.
    pub(crate) fn voters_of(&self, index: usize, rows: &mut Vec<usize>) -> Result<()> {
        let (fold, group) = self.key(index);
        let fold = &self.folds.folds[fold];
        let eligible = self.voters.eligible.iter().copied();
        // How often the fold names each row: a resampled one may vote twice.
        let mut counts = zeros::<u32>(self.voters.len())?;
        fold.voters.as_ref().unwrap_or(&fold.held_out).iter().for_each(|&row| counts[row] += 1);
        match fold.voters {
            Some(_) => rows.refill(eligible.flat_map(|row| repeat_n(row, counts[row] as usize)))?,
            None => rows.refill(eligible.filter(|&row| counts[row] == 0))?,
        }
        if let Some(groups) = &self.folds.groups {
            rows.retain(|&row| Some(groups[row]) != group);
        }
        if rows.is_empty() {
            return Err(Error::NoValidationRows(
                "a fold leaves no row that may vote: the others have zero weight or share the scored row's group",
            ));
        }
        Ok(())
    }

    /// Calls `work` with the index, the row and the neighbours of each scored row in `block`. Their
    /// targets are centred on the row's, so their weighted mean is the residual.
    pub(crate) fn visit(
        &self,
        block: Range<usize>,
        cursor: &mut Cursor,
        control: &Control,
        mut work: impl FnMut(usize, usize, &Neighbours) -> Result<()>,
    ) -> Result<()> {
        let rows = self.scored[block.clone()].iter().map(|scored| scored.row).try_vec()?;
        let queries = self.voters.table.view().select(&rows)?;
        let select_voters = |index: usize, cursor: &mut Cursor| -> Result<()> {
            if cursor.key != Some(self.key(index)) {
                self.voters_of(index, &mut cursor.neighbours.rows)?;
                cursor.select(self.voters)?;
                cursor.key = Some(self.key(index));
            }
            Ok(())
        };
        select_voters(block.start, cursor)?;
        // Packing pays if the whole block, and many rows in all, share their voters.
        let key = self.key(block.start);
        let first =
            self.scored[..block.start].partition_point(|scored| scored.key(self.folds) < key);
        let last = (first + PACKING_ROWS).max(block.end) - 1;
        cursor.set_packed(self.voters, last < self.len() && self.key(last) == key)?;
        let prepare = |offset: usize, cursor: &mut Cursor| {
            select_voters(block.start + offset, cursor)?;
            cursor.center(control.level, self.voters.targets.value(rows[offset]))
        };
        cursor.visit(self.voters, queries.view(), control, prepare, |offset, near| {
            work(block.start + offset, rows[offset], near)
        })
    }
}

/// Puts rows that share their voters side by side, and makes the shares add up to 1.
fn normalised(mut scored: Vec<ScoredRow>, folds: &Folds) -> Vec<ScoredRow> {
    scored.sort_unstable_by_key(|scored| scored.key(folds));
    let total: f64 = scored.iter().map(|scored| scored.share).sum();
    scored.iter_mut().for_each(|scored| scored.share /= total);
    scored
}

/// An objective owns its voters and folds, so it cannot borrow them. It keeps the scored rows.
impl<'a> Validation<'a> {
    pub(crate) fn into_scored(self) -> Vec<ScoredRow> {
        self.scored.into_owned()
    }

    pub(crate) fn from_scored(
        voters: &'a Voters,
        folds: &'a Folds,
        scored: &'a [ScoredRow],
    ) -> Self {
        Self { voters, folds, scored: scored.into() }
    }
}
