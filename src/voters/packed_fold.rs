//! A packed copy of one neighbours's rows, for the many scored rows that share them.
//!
//! Distances to the copy come out in the neighbours's order, so each query's line becomes the neighbours's
//! as it is. No other row is measured, and nothing is gathered.

use super::neighbours::Neighbours;
use super::{DistanceSource, FARTHEST, Voters};
use crate::data::features::Features;
use crate::formula::distance::Packed;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec};
use crate::runtime::simd::Level;

/// Queries that share a pass over the copy. It is narrow, so the distances of more would cost
/// more in cache than they save.
pub(super) const BATCH: usize = 4;
/// Each thread holds a copy, so its size is capped: at twice that of eight queries' distances.
const MAX_COLUMNS: usize = 32;

pub(super) struct PackedFold {
    len: usize,
    /// Inputs and predictions.
    spaces: [Option<Space>; 2],
}

struct Space {
    rows: Packed,
    /// `[query of the batch][voter]`
    lines: Vec<Vec<f64>>,
}

impl PackedFold {
    /// `None` for a caller's own distance, a wide table, or distances that may need capping.
    pub(super) fn pack(voters: &Voters, rows: &[usize]) -> Result<Option<Self>> {
        let DistanceSource::BuiltIn { inputs, predictions } = &voters.source else {
            return Ok(None);
        };
        let (table, spaces) = (voters.table.view(), [inputs.as_ref(), Some(predictions)]);
        if table.input_width() + table.predictions.ncols() > MAX_COLUMNS
            || spaces.iter().flatten().any(|packed| packed.diameter() > FARTHEST / 2.0)
        {
            return Ok(None);
        }
        let select = |all: &Packed| all.select(rows).map(|rows| Space { rows, lines: Vec::new() });
        let [inputs, predictions] = spaces.map(|all| all.map(select).transpose());
        Ok(Some(Self { len: rows.len(), spaces: [inputs?, predictions?] }))
    }

    /// Measures a batch of queries, which are rows of the voters' own table.
    pub(super) fn measure(&mut self, level: Level, queries: Features) -> Result<()> {
        for pair in self.spaces.iter_mut().zip([queries.inputs, Some(queries.predictions)]) {
            let (Some(Space { rows, lines }), Some(queries)) = pair else { continue };
            lines.try_resize(lines.len().max(queries.nrows()))?;
            let lines = &mut lines[..queries.nrows()];
            lines.iter_mut().try_for_each(|line| line.try_resize(self.len))?;
            let mut lines = lines.iter_mut().map(Vec::as_mut_slice).try_vec()?;
            rows.measure_lines(level, queries, &mut lines)?;
        }
        Ok(())
    }

    /// Trades the distances of the batch's `query` for the neighbours's old ones.
    pub(super) fn swap_distances(&mut self, query: usize, neighbours: &mut Neighbours) {
        for (space, distances) in self.spaces.iter_mut().zip([&mut neighbours.u, &mut neighbours.v])
        {
            if let Some(space) = space {
                std::mem::swap(&mut space.lines[query], distances);
            }
        }
    }
}
