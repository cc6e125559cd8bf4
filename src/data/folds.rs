//! Cross-validation folds: which rows are scored, and which may vote for them.

use std::collections::HashMap;

use rand_mt::Mt;
use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_size, require_some};
use crate::runtime::memory::{Grow, TryVec, check_allocation, copied};
use crate::runtime::stored;

/// One round of cross-validation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    /// The rows that are predicted and scored.
    #[serde(with = "stored::packed")]
    pub held_out: Vec<usize>,
    /// The rows that vote; `None` for all that are not held out.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "stored::optional_indices")]
    pub voters: Option<Vec<usize>>,
}

/// How a search validates. A score is the mean over folds of each fold's mean loss.
///
/// ```
/// let folds = mixcobra::Folds::k_fold(10, 5, Some(0), None)?;
/// assert_eq!(folds.folds[0].held_out, [2, 6]);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Folds {
    /// The rounds.
    #[serde(with = "stored::list")]
    pub folds: Vec<Fold>,
    /// Which rows count towards the score; `None` for all. The others only vote.
    #[serde(with = "stored::optional_flags")]
    pub scored: Option<Vec<bool>>,
    /// The group of each row. A row never votes for its own group.
    #[serde(with = "stored::optional_indices")]
    pub groups: Option<Vec<usize>>,
}

impl Folds {
    /// Cuts the rows into `count + 1` runs. Each but the first is a fold, for which only earlier rows vote.
    pub fn in_time_order(rows: usize, count: usize) -> Result<Self> {
        require(
            (1..rows).contains(&count),
            "the number of folds",
            "at least 1 and below the number of rows",
            count as f64,
        )?;
        let (size, mut folds) = (rows / (count + 1), Vec::new());
        for start in (rows - count * size..rows).step_by(size) {
            let (held_out, voters) = ((start..start + size).try_vec()?, (0..start).try_vec()?);
            folds.try_push(Fold { held_out, voters: Some(voters) })?;
        }
        Ok(Self { folds, ..Self::default() })
    }

    /// Whether only earlier rows vote for a held-out one.
    pub(crate) fn keep_time_order(&self, rows: usize) -> bool {
        self.folds.iter().all(|Fold { held_out, voters }| {
            let first = held_out.iter().copied().min().unwrap_or(rows);
            voters.as_ref().map_or(first + held_out.len() >= rows, |voters| {
                voters.iter().all(|&row| row < first)
            })
        })
    }

    /// These folds of `known` rows, with later ones up to `rows`: each a fold of its own where the
    /// others are, in the last fold where folds list their voters, and otherwise dealt round.
    pub(crate) fn extended(&self, known: usize, rows: usize) -> Result<Self> {
        let mut all = self.try_clone()?;
        let (count, listed) =
            (self.folds.len(), self.folds.iter().any(|fold| fold.voters.is_some()));
        let leave_one_out = !listed && count == known;
        for row in known..rows {
            if leave_one_out {
                all.folds.try_push(Fold { held_out: copied(&[row])?, voters: None })?;
            } else {
                all.folds[if listed { count - 1 } else { row % count }].held_out.try_push(row)?;
            }
            all.scored.iter_mut().try_for_each(|scored| scored.try_push(true))?;
        }
        all.groups =
            self.groups.as_ref().map(|groups| with_new_groups(groups, rows)).transpose()?;
        Ok(all)
    }

    /// Deals the rows round-robin into `count` folds.
    ///
    /// A `seed` first shuffles them as NumPy's `RandomState(seed).permutation` does. With
    /// `classes`, each class is dealt in turn, which stratifies the folds.
    pub fn k_fold(
        rows: usize,
        count: usize,
        seed: Option<u32>,
        classes: Option<&[usize]>,
    ) -> Result<Self> {
        require(
            (2..=rows).contains(&count),
            "the number of folds",
            "between 2 and the number of rows",
            count as f64,
        )?;
        let mut order = (0..rows).try_vec()?;
        if let Some(seed) = seed {
            shuffle(&mut order, seed);
        }
        if let Some(classes) = classes {
            require_size("classes", rows, classes.len())?;
            order = class_by_class(&order, classes)?;
        }
        let mut folds = Vec::new();
        for first in 0..count {
            let held_out = order[first..].iter().copied().step_by(count).try_vec()?;
            folds.try_push(Fold { held_out, voters: None })?;
        }
        Ok(Self { folds, ..Self::default() })
    }

    /// Scores each row with the votes of all the others.
    pub fn leave_one_out(rows: usize) -> Result<Self> {
        Self::k_fold(rows, rows, None, None)
    }

    /// Whether no fold could let a row vote for its own group, even without [`Folds::groups`].
    pub(crate) fn keep_apart(&self, groups: &[usize]) -> Result<bool> {
        let mut places = Vec::new();
        for (number, fold) in self.folds.iter().enumerate() {
            if fold.voters.is_some() {
                return Ok(false);
            }
            fold.held_out
                .iter()
                .try_for_each(|&row| places.try_push((groups[row], number, row)))?;
        }
        places.sort_unstable();
        let together = |pair: &[(usize, usize, usize)]| {
            pair[0].0 != pair[1].0 || (pair[0].1 == pair[1].1 && pair[0].2 != pair[1].2)
        };
        Ok(places.len() == groups.len() && places.windows(2).all(together))
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let mut folds = Vec::new();
        for fold in &self.folds {
            let voters = fold.voters.as_deref().map(copied).transpose()?;
            folds.try_push(Fold { held_out: copied(&fold.held_out)?, voters })?;
        }
        let scored = self.scored.as_deref().map(copied).transpose()?;
        Ok(Self { folds, scored, groups: self.groups.as_deref().map(copied).transpose()? })
    }

    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        require_some("the list of folds", self.folds.len())?;
        require_size("flags of scored rows", rows, self.scored.as_ref().map_or(rows, Vec::len))?;
        require_size("groups", rows, self.groups.as_ref().map_or(rows, Vec::len))?;
        let listed = self
            .folds
            .iter()
            .flat_map(|fold| fold.held_out.iter().chain(fold.voters.iter().flatten()));
        let largest = listed.copied().max().unwrap_or(0);
        require(
            largest < rows,
            "a fold's row indices",
            "below the number of aggregation rows",
            largest as f64,
        )
    }
}

/// Keeps the `order` within a class. Classes go by first appearance, so that renumbering them
/// changes nothing.
fn class_by_class(order: &[usize], classes: &[usize]) -> Result<Vec<usize>> {
    let mut first_rows = HashMap::new();
    for (row, &class) in classes.iter().enumerate() {
        check_allocation::<(usize, usize)>(1, first_rows.try_reserve(1).is_ok())?;
        first_rows.entry(class).or_insert(row);
    }
    let mut keys =
        order.iter().map(|&row| first_rows[&classes[row]]).zip(0..order.len()).try_vec()?;
    keys.sort_unstable();
    keys.iter().map(|&(_, place)| order[place]).try_vec()
}

/// Fisher-Yates from the back, drawing by masked rejection.
pub(crate) fn shuffle<T>(items: &mut [T], seed: u32) {
    let mut random = Mt::new(seed);
    for last in (1..items.len()).rev() {
        let mask = usize::MAX >> last.leading_zeros();
        let mut pick = usize::MAX;
        while pick > last {
            pick = random.next_u32() as usize & mask;
        }
        items.swap(last, pick);
    }
}

/// `groups`, and then a group for each further row up to `rows`.
pub(crate) fn with_new_groups(groups: &[usize], rows: usize) -> Result<Vec<usize>> {
    let last = groups.iter().copied().max().unwrap_or(0);
    groups
        .iter()
        .copied()
        .chain((1..=rows - groups.len()).map(|new| last.wrapping_add(new)))
        .try_vec()
}
