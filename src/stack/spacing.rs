//! How near a row's neighbours are in the learned metric. The process errs more where they are
//! far, so the intervals take this as a feature.

use ndarray::Array2;

use super::Stack;
use super::numbers::{map_rows, mean};
use crate::data::features::Features;
use crate::runtime::control::Control;
use crate::runtime::error::Result;

const NEIGHBOURS: usize = 5;

impl Stack {
    /// For each row, the distance to the process's nearest row, and the mean to its five nearest.
    /// Rows that `were_trained_on` do not count themselves. `None` without a process.
    pub(crate) fn spacing(
        &self,
        rows: Features,
        were_trained_on: bool,
        control: &Control,
    ) -> Result<Option<Array2<f64>>> {
        let (Some(process), Some(inputs)) = (&self.learners.process, rows.inputs) else {
            return Ok(None);
        };
        let metric = &self.learners.metric;
        let spacing = map_rows(rows.len(), 2, control, |row, work: &mut [Vec<f64>; 2], out| {
            let [point, squares] = work;
            point.resize(metric.width(), 0.0);
            metric.embed(inputs.row(row), point);
            process.distances(control.level, point, squares);
            let mut nearest = [f64::INFINITY; NEIGHBOURS + 1];
            for &square in &*squares {
                if square < nearest[NEIGHBOURS] {
                    nearest[NEIGHBOURS] = square;
                    nearest.sort_unstable_by(f64::total_cmp);
                }
            }
            let others = &nearest[usize::from(were_trained_on && nearest[0] == 0.0)..];
            let found = others[..NEIGHBOURS].iter().filter(|square| square.is_finite());
            let distances = found.map(|square| square.sqrt());
            out.copy_from_slice(&[distances.clone().next().unwrap_or(0.0), mean(distances)]);
            Ok(())
        });
        spacing.map(Some)
    }
}
