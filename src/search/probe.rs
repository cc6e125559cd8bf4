//! The sizes of the distances, estimated from a few rows. They place the first candidates and
//! steer the search's speed, but never a score's accuracy.

use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::extent;
use crate::{Control, Voters};

/// Rows that are measured against all. Four share one pass over the voters.
const PROBES: usize = 4;

/// A summary of the positive distances in one space; all 0 if there is none.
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
    let queries = voters.table.view().select(&rows)?;
    let mut summaries = [Distances::default(); 2];
    for (summary, lines) in
        summaries.iter_mut().zip(voters.distances(queries.view(), control.level)?)
    {
        let mut distances = Vec::new();
        distances.make_room(lines.len() * voters.len())?;
        distances.extend(lines.iter().flatten().filter(|&&distance| distance > 0.0));
        if !distances.is_empty() {
            let ((least, greatest), middle) =
                (extent(control.level, &distances), distances.len() / 2);
            let median = *distances.select_nth_unstable_by(middle, f64::total_cmp).1;
            *summary = Distances { least, median, greatest };
        }
    }
    Ok(summaries)
}
