//! Adds voters in place, at a cost that does not grow with those already there.

use ndarray::Array2;

use super::{DistanceSource, Voters, spaces};
use crate::data::weights::LEAST_WEIGHT;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, into_matrix};
use crate::{Features, Targets};

impl Voters {
    /// After this, [`Voters::push`] cannot fail for these rows. No prediction changes.
    pub(crate) fn make_room(&mut self, rows: Features) -> Result<()> {
        self.check_queries(rows)?;
        let total = self.len() + rows.len();
        for matrix in self.table.inputs.iter_mut().chain([&mut self.table.predictions]) {
            let width = matrix.ncols();
            with_values(matrix, |values| values.make_room_to_grow(total * width))?;
        }
        match &mut self.targets {
            Targets::Values(values) => values.make_room_to_grow(total)?,
            Targets::Classes { codes, .. } => codes.make_room_to_grow(total)?,
        }
        if let DistanceSource::BuiltIn(packed) = &mut self.source {
            packed.iter_mut().flatten().try_for_each(|packed| packed.make_room(rows.len()))?;
        }
        self.weights.make_room_to_grow(total)?;
        self.eligible.make_room_to_grow(total)
    }

    /// `heaviest` is the largest weight so far, in the units of `weights`. It is kept up to date.
    pub(crate) fn push(
        &mut self,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
        heaviest: &mut f64,
    ) {
        let matrices = [self.table.inputs.as_mut(), Some(&mut self.table.predictions)];
        for (matrix, rows) in matrices.into_iter().flatten().zip(spaces(rows).iter().flatten()) {
            with_values(matrix, |values| values.extend(rows));
        }
        if let DistanceSource::BuiltIn(packed) = &mut self.source {
            let pairs = packed.iter_mut().flatten().zip(spaces(rows).into_iter().flatten());
            pairs.for_each(|(packed, rows)| packed.push(rows));
        }
        match &mut self.targets {
            Targets::Values(values) => values.extend(targets.values().unwrap_or_default()),
            Targets::Classes { codes, .. } => codes.extend(targets.codes().unwrap_or_default()),
        }
        let largest = weights.iter().copied().fold(*heaviest, f64::max);
        let relative = |weight: f64| if weight < LEAST_WEIGHT { 0.0 } else { weight };
        if largest > *heaviest {
            let factor = std::mem::replace(heaviest, largest) / largest;
            self.weights.iter_mut().for_each(|weight| *weight = relative(*weight * factor));
            self.eligible.retain(|&row| self.weights[row] > 0.0);
        }
        let first = self.weights.len();
        self.weights.extend(weights.iter().map(|weight| relative(weight / largest)));
        let new = (first..self.weights.len()).filter(|&row| self.weights[row] > 0.0);
        let class = |row: usize| self.targets.class(row);
        // A few insertions move less memory than a sort does.
        if weights.len() <= 64 || !targets.are_classes() {
            for row in new {
                let index = self.eligible.partition_point(|&other| class(other) <= class(row));
                self.eligible.insert(index, row);
            }
        } else {
            self.eligible.extend(new);
            self.eligible.sort_unstable_by_key(|&row| (class(row), row));
        }
    }
}

/// Gives `work` the matrix's buffer, to which it may add whole rows.
fn with_values<T>(matrix: &mut Array2<f64>, work: impl FnOnce(&mut Vec<f64>) -> T) -> T {
    let width = matrix.ncols();
    let mut values = std::mem::take(matrix).into_raw_vec_and_offset().0;
    let outcome = work(&mut values);
    let rows = values.len() / width;
    *matrix = into_matrix(values, rows, width);
    outcome
}
