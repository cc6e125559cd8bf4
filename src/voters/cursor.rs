//! One thread's pass over queries. Their distances are computed in batches, and each query then
//! gets its [`Neighbours`].

use super::neighbours::Neighbours;
use super::packed_fold::{self, PackedFold};
use super::{Voters, capped};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::{Control, Features};

#[derive(Default)]
pub(crate) struct Cursor {
    /// The fold and group that the voters were selected for.
    pub(crate) key: Option<(usize, Option<usize>)>,
    /// Whether every row votes, in order, so that nothing need be gathered.
    in_order: bool,
    targets: Vec<f64>,
    /// For inputs and predictions, `[query of the batch][row]`.
    distances: [Vec<f64>; 2],
    /// The first query of the batch.
    first: usize,
    /// The length of a query's line in `distances`.
    stride: usize,
    /// Replaces `distances` while many queries share their voters.
    packed: Option<PackedFold>,
    pub(crate) neighbours: Neighbours,
}

impl Cursor {
    /// Gathers the weights and targets of `neighbours.rows`, after those have changed.
    pub(crate) fn select(&mut self, voters: &Voters) -> Result<()> {
        self.packed = None;
        let Neighbours { rows, u, weights, ends, .. } = &mut self.neighbours;
        weights.refill(rows.iter().map(|&row| voters.weights[row]))?;
        if let Some(values) = voters.targets.values() {
            self.targets.refill(rows.iter().map(|&row| values[row]))?;
        }
        u.try_resize(rows.len())?;
        self.in_order = rows.iter().copied().eq(0..voters.len());
        let end = |class| rows.partition_point(|&row| voters.targets.class(row) <= class);
        ends.refill((0..voters.targets.outputs()).map(end))
    }

    /// Lets all eligible rows vote, on a cursor that has no voters yet.
    pub(super) fn select_all(&mut self, voters: &Voters) -> Result<()> {
        if self.neighbours.rows.is_empty() {
            self.neighbours.rows.refill(voters.eligible.iter().copied())?;
            self.select(voters)?;
            self.center(0.0)?;
        }
        Ok(())
    }

    /// Whether the next visit may use a [`PackedFold`]. It must then keep the selected voters, and
    /// its queries must be rows of `voters`.
    pub(crate) fn set_packed(&mut self, voters: &Voters, packed: bool) -> Result<()> {
        self.packed = match self.packed.take() {
            _ if !packed => None,
            None => PackedFold::pack(voters, &self.neighbours.rows)?,
            kept => kept,
        };
        Ok(())
    }

    /// Subtracts `center` from the targets.
    pub(crate) fn center(&mut self, center: f64) -> Result<()> {
        let Neighbours { values, weights, .. } = &mut self.neighbours;
        let targets = self.targets.iter().zip(&*weights);
        values.refill(targets.map(|(target, weight)| (target - center) * weight))
    }

    /// The neighbours of the query being visited. Ask once for each query.
    pub(crate) fn neighbours(&mut self, query: usize) -> Result<&Neighbours> {
        if let Some(packed) = &mut self.packed {
            packed.swap_distances(query - self.first, &mut self.neighbours);
            return Ok(&self.neighbours);
        }
        let start = (query - self.first) * self.stride;
        let Neighbours { rows, u, v, .. } = &mut self.neighbours;
        for (distances, out) in self.distances.iter().zip([u, v]) {
            let Some(distances) = distances.get(start..start + self.stride) else { continue };
            match self.in_order {
                true => out.refill(distances.iter().copied().map(capped))?,
                false => out.refill(rows.iter().map(|&row| capped(distances[row])))?,
            }
        }
        Ok(&self.neighbours)
    }

    /// Calls `work` with the index of each query, once its distances are known.
    pub(crate) fn visit(
        &mut self,
        voters: &Voters,
        queries: Features,
        control: &Control,
        mut work: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<()> {
        self.stride = voters.len();
        let size = if self.packed.is_some() { packed_fold::BATCH } else { voters.batch() };
        for first in (0..queries.len()).step_by(size) {
            let batch = first..(first + size).min(queries.len());
            let queries = queries.slice(batch.clone());
            match &mut self.packed {
                Some(packed) => packed.measure(control.level, queries)?,
                None => voters.measure(queries, control, &mut self.distances)?,
            }
            self.first = first;
            for query in batch {
                control.check()?;
                work(query, self)?;
            }
        }
        Ok(())
    }
}
