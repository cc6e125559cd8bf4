//! One thread's pass over queries. Their distances are computed in batches, and each query then
//! gets its [`Neighbours`].

use super::neighbours::Neighbours;
use super::{DistanceSource, FARTHEST, Lines, Voters, capped};
use crate::runtime::control::MAX_BLOCK;
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;
use crate::runtime::simd::{Level, dispatch};
use crate::{Control, Features};

/// Each thread packs its own copy of the voters, so wider tables would take too much memory.
const MAX_PACKED_COLUMNS: usize = 32;

#[derive(Default)]
pub(crate) struct Cursor {
    /// The fold and group that the voters were selected for.
    pub(crate) key: Option<(usize, Option<usize>)>,
    pub(crate) neighbours: Neighbours,
    targets: Vec<f64>,
    /// Whether every row votes, in order.
    all_rows: bool,
    /// A copy of the selected voters alone. Distances to it are used as they are.
    packed: Option<DistanceSource>,
    /// The distances of the current batch.
    lines: Lines,
}

impl Cursor {
    /// Gathers the weights and targets of `neighbours.rows`, after those have changed.
    pub(crate) fn select(&mut self, voters: &Voters) -> Result<()> {
        let Neighbours { rows, u, weights, ends, .. } = &mut self.neighbours;
        weights.refill(rows.iter().map(|&row| voters.weights[row]))?;
        if let Some(values) = voters.targets.values() {
            self.targets.refill(rows.iter().map(|&row| values[row]))?;
        }
        u.try_resize(rows.len())?;
        (self.all_rows, self.packed) = (rows.iter().copied().eq(0..voters.len()), None);
        let end = |class| rows.partition_point(|&row| voters.targets.class(row) <= class);
        ends.refill((0..voters.targets.outputs()).map(end))
    }

    /// Whether the next visit may pack the selected voters. It must then select no others.
    pub(crate) fn set_packed(&mut self, voters: &Voters, packed: bool) -> Result<()> {
        let table = voters.table.view();
        if !packed || table.input_width() + table.predictions.ncols() > MAX_PACKED_COLUMNS {
            self.packed = None;
        } else if let (None, DistanceSource::BuiltIn(spaces)) = (&self.packed, &voters.source)
            && spaces.iter().flatten().all(|all| all.diameter() <= FARTHEST / 2.0)
        {
            let rows = &self.neighbours.rows;
            let [u, v] = spaces.each_ref().map(|all| all.as_ref().map(|all| all.select(rows)));
            self.packed = Some(DistanceSource::BuiltIn([u.transpose()?, v.transpose()?]));
        }
        Ok(())
    }

    /// Subtracts `center` from the targets.
    pub(crate) fn center(&mut self, level: Level, center: f64) -> Result<()> {
        let Neighbours { values, weights, .. } = &mut self.neighbours;
        values.try_resize(self.targets.len())?;
        dispatch!(level, _ => for ((value, y), w) in values.iter_mut().zip(&self.targets).zip(&*weights) {
            *value = (y - center) * w;
        });
        Ok(())
    }

    /// Calls `work` with the index of each query. `prepare` runs first, and may select its voters.
    pub(crate) fn visit(
        &mut self,
        voters: &Voters,
        queries: Features,
        control: &Control,
        mut prepare: impl FnMut(usize, &mut Self) -> Result<()>,
        mut work: impl FnMut(usize, &Neighbours) -> Result<()>,
    ) -> Result<()> {
        // Four queries share a pass over the voters. A batch holds about 4 MB of distances.
        let size = match self.packed {
            Some(_) => 4,
            None => ((1 << 19) / voters.len() / 4 * 4).clamp(8, MAX_BLOCK),
        };
        for first in (0..queries.len()).step_by(size) {
            let batch = first..(first + size).min(queries.len());
            let source = self.packed.as_ref().unwrap_or(&voters.source);
            let rows = queries.slice(batch.clone());
            source.measure(control.level, rows, voters.table.view(), &mut self.lines)?;
            for query in batch {
                control.check()?;
                prepare(query, self)?;
                self.gather(query - first)?;
                work(query, &self.neighbours)?;
            }
        }
        Ok(())
    }

    /// Like [`Cursor::visit`], with all eligible rows as voters.
    pub(super) fn visit_all(
        &mut self,
        voters: &Voters,
        queries: Features,
        control: &Control,
        work: impl FnMut(usize, &Neighbours) -> Result<()>,
    ) -> Result<()> {
        if self.neighbours.rows.is_empty() {
            self.neighbours.rows.refill(voters.eligible.iter().copied())?;
            self.select(voters)?;
            self.center(control.level, 0.0)?;
        }
        self.visit(voters, queries, control, |_, _| Ok(()), work)
    }

    /// Moves the voters' distances from one query of the batch to `neighbours`.
    fn gather(&mut self, query: usize) -> Result<()> {
        let Neighbours { rows, u, v, .. } = &mut self.neighbours;
        for (lines, out) in self.lines.iter_mut().zip([u, v]) {
            match lines.get_mut(query) {
                Some(line) if self.packed.is_some() => std::mem::swap(line, out),
                Some(line) if self.all_rows => out.refill(line.iter().copied().map(capped))?,
                Some(line) => out.refill(rows.iter().map(|&row| capped(line[row])))?,
                None => {}
            }
        }
        Ok(())
    }
}
