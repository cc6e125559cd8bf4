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

/// This many scored rows with the same voters repay packing those, on each of a few threads.
const MANY_ROWS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Item {
    fold: usize,
    row: usize,
    /// This row's part in the score.
    share: f64,
}

impl Item {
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
    items: Cow<'a, [Item]>,
}

impl<'a> Validation<'a> {
    /// Scores every held-out row of positive weight.
    pub fn new(voters: &'a Voters, folds: &'a Folds) -> Result<Self> {
        folds.check(voters.len())?;
        let counts = |row: &&usize| {
            voters.weights[**row] > 0.0 && folds.scored.as_ref().is_none_or(|scored| scored[**row])
        };
        // In folds of one row, a fold's mean would cancel the row's weight.
        let singly = folds.folds.iter().all(|fold| fold.held_out.len() == 1);
        let mut items = Vec::new();
        items.make_room(folds.folds.iter().map(|fold| fold.held_out.len()).sum())?;
        for (fold, rows) in folds.folds.iter().enumerate() {
            let rows = rows.held_out.iter().filter(counts);
            let total =
                if singly { 1.0 } else { rows.clone().map(|&row| voters.weights[row]).sum() };
            items.extend(rows.map(|&row| Item { fold, row, share: voters.weights[row] / total }));
        }
        if items.is_empty() {
            return Err(Error::NoValidationRows(
                "no held-out row can be scored: each has zero weight, or a base model saw it or its group",
            ));
        }
        Ok(Self { voters, folds, items: settle(items, folds).into() })
    }

    /// Scores at most `rows` of the rows, picked at random. A larger sample contains a smaller one.
    pub fn sample(&self, rows: usize) -> Result<Self> {
        let mut items = copied(&self.items)?;
        if rows < items.len() {
            shuffle(&mut items, 0);
            items.truncate(rows.max(1));
            items = settle(items, self.folds);
        }
        Ok(Self { items: items.into(), ..*self })
    }

    /// Scores a range of the rows. The scores of ranges that cover them all add up to the whole.
    pub fn part(&self, rows: Range<usize>) -> Result<Self> {
        let part = self.items.get(rows).filter(|items| !items.is_empty());
        let items = copied(part.ok_or(Error::Empty("the range of scored rows"))?)?;
        Ok(Self { items: items.into(), ..*self })
    }

    /// The scored rows, fold by fold, each with its part in the score.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (usize, f64)> {
        self.items.iter().map(|item| (item.row, item.share))
    }

    /// The fold of each of [`Validation::rows`].
    pub fn folds(&self) -> impl ExactSizeIterator<Item = usize> {
        self.items.iter().map(|item| item.fold)
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn share(&self, index: usize) -> f64 {
        self.items[index].share
    }

    pub(crate) fn total_share(&self) -> f64 {
        self.items.iter().map(|item| item.share).sum()
    }

    /// Scored rows with the same key have the same voters.
    pub(crate) fn key(&self, index: usize) -> (usize, Option<usize>) {
        self.items[index].key(self.folds)
    }

    /// The rows that vote for the scored row at `index`, class by class.
    pub(crate) fn voters_of(&self, index: usize, rows: &mut Vec<usize>) -> Result<()> {
        let (fold, group) = self.key(index);
        let fold = &self.folds.folds[fold];
        let eligible = self.voters.eligible.iter().copied();
        // How often the fold names each row: a resampled one may vote twice.
        let mut named = zeros::<u32>(self.voters.len())?;
        fold.voters.as_ref().unwrap_or(&fold.held_out).iter().for_each(|&row| named[row] += 1);
        match fold.voters {
            Some(_) => rows.refill(eligible.flat_map(|row| repeat_n(row, named[row] as usize)))?,
            None => rows.refill(eligible.filter(|&row| named[row] == 0))?,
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

    /// Calls `work` with the index, the row and the neighbours of each scored row in `block`. The
    /// neighbours's targets are measured from the row's own, so its weighted mean is the residual.
    pub(crate) fn visit(
        &self,
        block: Range<usize>,
        cursor: &mut Cursor,
        control: &Control,
        mut work: impl FnMut(usize, usize, &Neighbours) -> Result<()>,
    ) -> Result<()> {
        let rows = self.items[block.clone()].iter().map(|item| item.row).try_vec()?;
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
        let key = self.key(block.start);
        let first = self.items[..block.start].partition_point(|item| item.key(self.folds) < key);
        let last = (first + MANY_ROWS).max(block.end) - 1;
        cursor.set_packed(self.voters, last < self.len() && self.key(last) == key)?;
        cursor.visit(self.voters, queries.view(), control, |offset, cursor| {
            let index = block.start + offset;
            select_voters(index, cursor)?;
            cursor.center(self.voters.targets.value(rows[offset]))?;
            work(index, rows[offset], cursor.neighbours(offset)?)
        })
    }
}

/// Puts rows that share their voters side by side, and makes the shares add up to 1.
fn settle(mut items: Vec<Item>, folds: &Folds) -> Vec<Item> {
    items.sort_unstable_by_key(|item| item.key(folds));
    let total: f64 = items.iter().map(|item| item.share).sum();
    items.iter_mut().for_each(|item| item.share /= total);
    items
}

/// An objective that owns its voters and folds cannot also borrow them, so it keeps the parts.
impl<'a> Validation<'a> {
    pub(crate) fn into_items(self) -> Vec<Item> {
        self.items.into_owned()
    }

    pub(crate) fn from_items(voters: &'a Voters, folds: &'a Folds, items: &'a [Item]) -> Self {
        Self { voters, folds, items: items.into() }
    }
}
