//! The training rows that a kernel machine or a nearest-neighbour model compares with each query.

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

use super::step::rows_mut;
use crate::Distance;
use crate::formula::distance::Packed;
use crate::runtime::error::{Result, require_size, require_some};
use crate::runtime::memory::{zero_matrix, zeros};
use crate::runtime::simd::Level;
use crate::runtime::stored::{self, Lazy};

/// So many queries share one pass over the points.
const QUERIES: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Points {
    #[serde(with = "stored::matrix")]
    pub(super) rows: Array2<f64>,
    distance: Distance,
    #[serde(skip)]
    packed: Lazy<Packed>,
}

impl Points {
    pub(super) fn len(&self) -> usize {
        self.rows.nrows()
    }

    pub(super) fn check(&self, inputs: usize) -> Result<()> {
        require_some("the list of points", self.len())?;
        require_size("columns of the points", inputs, self.rows.ncols())?;
        self.distance.check(inputs)
    }

    /// A new matrix. `write` gets each query's distances to all points, and fills its `width` zeros.
    pub(super) fn map_distances(
        &self,
        queries: &Array2<f64>,
        width: usize,
        level: Level,
        mut write: impl FnMut(&mut [f64], &mut [f64]),
    ) -> Result<Array2<f64>> {
        let packed = self.packed.get_or(|| Packed::new(self.distance, self.rows.view()))?;
        let mut distances = zeros(QUERIES.min(queries.nrows()) * self.len())?;
        let mut all = zero_matrix(queries.nrows(), width)?;
        let mut outs = rows_mut(&mut all);
        for queries in queries.axis_chunks_iter(Axis(0), QUERIES) {
            let mut lines: Vec<_> =
                distances.chunks_mut(self.len()).take(queries.nrows()).collect();
            packed.measure(level, queries, &mut lines)?;
            lines.into_iter().zip(&mut outs).for_each(|(line, out)| write(line, out));
        }
        Ok(all)
    }
}
