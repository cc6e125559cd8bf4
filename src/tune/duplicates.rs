//! Merges duplicate rows, of which a few models' predicted labels have many.

use std::collections::HashMap;
use std::hash::Hash;

use ndarray::ArrayView2;

use super::smoother::Smoother;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, check_allocation, filled, zeros};
use crate::{Fold, Folds};

pub(crate) struct DistinctRows {
    /// The first occurrence of each distinct row.
    pub(crate) firsts: Vec<usize>,
    /// For each row, its index in `firsts`.
    pub(crate) of_row: Vec<usize>,
}

/// Rows are duplicates if both their numbers and their `tag` are equal.
pub(crate) fn distinct_rows<T: Hash + Eq>(
    table: ArrayView2<f64>,
    tag: impl Fn(usize) -> T,
) -> Result<DistinctRows> {
    let bits = table.iter().map(|value| value.to_bits()).try_vec()?;
    let (mut known, mut firsts, mut of_row) = (HashMap::new(), Vec::new(), zeros(table.nrows())?);
    for (row, bits) in bits.chunks(table.ncols().max(1)).enumerate() {
        check_allocation::<usize>(1, known.try_reserve(1).is_ok())?;
        of_row[row] = *known.entry((tag(row), bits)).or_insert(firsts.len());
        if of_row[row] == firsts.len() {
            firsts.try_push(row)?;
        }
    }
    Ok(DistinctRows { firsts, of_row })
}

/// One row of summed weight for each fold, class and vector of predictions; `None` unless the folds
/// partition the rows. A weight multiplies both votes and loss, so every score stays the same.
pub(crate) fn merge_duplicates(
    smoother: &Smoother,
    folds: &Folds,
) -> Result<Option<(Smoother, Folds)>> {
    let voters = &*smoother.voters;
    folds.check(voters.len())?;
    let mut fold_of = filled(usize::MAX, voters.len())?;
    for (number, fold) in folds.folds.iter().enumerate() {
        fold.held_out.iter().for_each(|&row| fold_of[row] = number);
    }
    let listed: usize = folds.folds.iter().map(|fold| fold.held_out.len()).sum();
    let partition = listed == voters.len() && !fold_of.contains(&usize::MAX);
    let plain_folds =
        folds.groups.is_none() && folds.folds.iter().all(|fold| fold.voters.is_none());
    if !partition || !plain_folds || !voters.targets.are_classes() || voters.table.inputs.is_some()
    {
        return Ok(None);
    }
    let is_scored = |row: usize| folds.scored.as_ref().is_none_or(|scored| scored[row]);
    let DistinctRows { firsts, of_row } = distinct_rows(voters.table.predictions.view(), |row| {
        (fold_of[row], is_scored(row), voters.targets.class(row))
    })?;
    // Folds of one row would be scored as leave-one-out is.
    if firsts.len() == folds.folds.len() {
        return Ok(None);
    }
    let mut weights = zeros(firsts.len())?;
    of_row.iter().zip(&voters.weights).for_each(|(&index, weight)| weights[index] += weight);
    let mut merged_folds = filled(Fold { held_out: Vec::new(), voters: None }, folds.folds.len())?;
    for (index, &row) in firsts.iter().enumerate() {
        merged_folds[fold_of[row]].held_out.try_push(index)?;
    }
    let rows = voters.table.view().select(&firsts)?;
    let smoother = Smoother::new(
        rows.view(),
        voters.targets.select(&firsts)?,
        Some(&weights),
        smoother.distance,
        smoother.kernel,
        smoother.custom.clone(),
    )?;
    let scored = firsts.iter().map(|&row| is_scored(row)).try_vec()?;
    Ok(Some((smoother, Folds { folds: merged_folds, scored: Some(scored), groups: None })))
}
