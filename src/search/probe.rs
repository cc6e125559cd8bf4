//! The sizes of the distances, seen from a few rows. They place the tuners' first candidates and
//! steer the search's speed, but never a score's accuracy.

use crate::runtime::error::Result;
use crate::{Control, Voters};

/// Rows that are measured against all. Four share one pass over the voters, and they are the same
/// for any part of the scored rows.
const PROBES: usize = 4;

/// Positive distances in one space. All are 0 if there is none.
#[derive(Clone, Copy, Default)]
pub(super) struct Distances {
    pub(super) least: f64,
    pub(super) median: f64,
    pub(super) greatest: f64,
}

/// The median positive distance in each space; 0 where there is none.
pub(crate) fn typical_distances(voters: &Voters, control: &Control) -> Result<[f64; 2]> {
    Ok(probe(voters, control)?.map(|distances| distances.median))
}

/// The distances between inputs, and those between predictions.
pub(super) fn probe(voters: &Voters, control: &Control) -> Result<[Distances; 2]> {
    let step = voters.eligible.len().div_ceil(PROBES);
    let rows: Vec<usize> = voters.eligible.iter().copied().step_by(step).collect();
    let table = voters.distances(voters.table.view().select(&rows)?.view(), control)?;
    Ok([table.inputs.unwrap_or_default(), table.predictions].map(|matrix| {
        let mut distances = matrix.into_raw_vec_and_offset().0;
        distances.retain(|&distance| distance > 0.0);
        if distances.is_empty() {
            return Distances::default();
        }
        let (least, greatest) = crate::runtime::simd::extent(control.level, &distances);
        let middle = distances.len() / 2;
        Distances {
            least,
            median: *distances.select_nth_unstable_by(middle, f64::total_cmp).1,
            greatest,
        }
    }))
}
