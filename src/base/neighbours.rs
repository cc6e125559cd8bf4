//! The mean target of a query's k nearest points.

use ndarray::{Array2, aview_mut1};
use serde::{Deserialize, Serialize};

use super::points::Points;
use crate::runtime::error::{Result, require, require_size};
use crate::runtime::memory::filled;
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// Distances that agree to this share are tied: a library's rounding may put either first.
const TIE: f64 = 1e-7;
/// Few points are nearer than the k best so far, so this many are tested at once.
const GROUP: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct NearestNeighbours {
    points: Points,
    /// For each point, its values or the indicators of its class.
    #[serde(with = "stored::matrix")]
    targets: Array2<f64>,
    count: usize,
    /// Whether a neighbour's weight is 1 over its distance.
    by_distance: bool,
    /// Gives NaN where the last neighbour ties with the next, so that a comparison can skip the row.
    #[serde(default)]
    marks_ties: bool,
}

/// A distance, and the number of its point.
type Neighbour = (f64, usize);

impl NearestNeighbours {
    pub(super) fn width(&self, inputs: usize) -> Result<usize> {
        self.points.check(inputs)?;
        require_size("the points' targets", self.points.len(), self.targets.nrows())?;
        let enough = (1..=self.points.len()).contains(&self.count);
        require(enough, "the neighbours", "from 1 to all the points", self.count as f64)?;
        Ok(self.targets.ncols())
    }

    pub(super) fn apply(&self, queries: &Array2<f64>, level: Level) -> Result<Array2<f64>> {
        let mut nearest = filled((0.0, 0), self.count)?;
        self.points.map_distances(queries, self.targets.ncols(), level, |distances, out| {
            find_nearest(distances, &mut nearest);
            self.average(&nearest, out);
            let within = |distance: &&f64| **distance <= nearest[0].0 * (1.0 + TIE);
            if self.marks_ties && distances.iter().filter(within).count() > self.count {
                out.fill(f64::NAN);
            }
        })
    }

    fn average(&self, nearest: &[Neighbour], out: &mut [f64]) {
        let (mut out, mut total) = (aview_mut1(out), 0.0);
        // By distance, points that equal the query take all the weight.
        let is_a_point = nearest.iter().any(|&(distance, _)| distance == 0.0);
        for &(distance, point) in nearest {
            let weight = match (self.by_distance, is_a_point) {
                (false, _) => 1.0,
                (true, false) => distance.recip(),
                (true, true) => f64::from(distance == 0.0),
            };
            out.scaled_add(weight, &self.targets.row(point));
            total += weight;
        }
        out /= total;
    }
}

/// Fills `heap` with the least distances, as a binary heap with the greatest first. Among equal
/// distances this keeps the points that scikit-learn's search by brute force keeps.
fn find_nearest(distances: &[f64], heap: &mut [Neighbour]) {
    heap.fill((f64::INFINITY, 0));
    for (number, group) in distances.chunks(GROUP).enumerate() {
        let farthest = heap[0].0;
        if group.iter().fold(false, |any, &distance| any | (distance < farthest)) {
            for (point, &distance) in (number * GROUP..).zip(group) {
                if distance < heap[0].0 {
                    replace_greatest(heap, (distance, point));
                }
            }
        }
    }
}

fn replace_greatest(heap: &mut [Neighbour], new: Neighbour) {
    let mut parent = 0;
    while let Some(left) = heap.get(2 * parent + 1) {
        let right_is_greater = heap.get(2 * parent + 2).is_some_and(|right| right.0 > left.0);
        let child = 2 * parent + 1 + usize::from(right_is_greater);
        if heap[child].0 <= new.0 {
            break;
        }
        heap[parent] = heap[child];
        parent = child;
    }
    heap[parent] = new;
}
