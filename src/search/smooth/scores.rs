//! Interpolation of the scores themselves.
//!
//! Under a smooth loss, the score is as smooth in alpha and beta as each row's prediction. So the
//! rows are scored only at the nodes of narrow intervals, and their total is interpolated, once.

use std::ops::Range;

use ndarray::{Array2, aview_mut2, aview1, s};

use super::RELATIVE_ERROR;
use super::axis::{Interval, NODES, Tile};
use super::interpolate::Interpolator;
use super::plan::spacing_of_scores;
use crate::Kernel;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, zero_matrix};
use crate::runtime::simd::Level;
use crate::search::probe::Distances;

/// Saving fewer candidates than this, or than a third, does not repay the risk of a second pass.
const LEAST_SAVING: usize = 8000;

/// The scores on two rising lists, from one or two calls of `search` on shorter ones.
pub(in crate::search) fn scores(
    kernel: Kernel,
    axes @ [alphas, betas]: [&[f64]; 2],
    distances: [Distances; 2],
    level: Level,
    search: impl Fn([&[f64]; 2]) -> Result<Array2<f64>>,
) -> Result<Array2<f64>> {
    // For each axis, all nodes, and each interval with the range of its nodes.
    let (mut nodes, mut intervals) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (axis, values) in axes.into_iter().enumerate() {
        let spacing = spacing_of_scores(kernel, distances[axis], values);
        nodes[axis].make_room(values.len())?;
        for points in spacing.partition(values)? {
            let (interval, first) = (Interval::new(values, points, spacing)?, nodes[axis].len());
            nodes[axis].extend(&interval.nodes[..interval.node_count()]);
            intervals[axis].try_push((interval, first..nodes[axis].len()))?;
        }
    }
    let candidates = alphas.len() * betas.len();
    if candidates - nodes[0].len() * nodes[1].len() < LEAST_SAVING.max(candidates / 3) {
        return search(axes);
    }
    let at_nodes = search([&nodes[0], &nodes[1]])?;
    let (mut scores, mut interpolator) =
        (zero_matrix(alphas.len(), betas.len())?, Interpolator::default());
    // The rectangle around the tiles that cannot be interpolated.
    let mut rough: Option<[Range<usize>; 2]> = None;
    for (alpha, rows) in &intervals[0] {
        for (beta, columns) in &intervals[1] {
            let known = at_nodes.slice(s![rows.clone(), columns.clone()]);
            let mut values = [[0.0; NODES]; NODES];
            aview_mut2(&mut values).slice_mut(s![..rows.len(), ..columns.len()]).assign(&known);
            let least = known.fold(f64::INFINITY, |least, &score| least.min(score));
            interpolator.precisions =
                vec![1.0 / (RELATIVE_ERROR / 2.0 * least).max(f64::MIN_POSITIVE)];
            let values = values[..rows.len()].as_flattened_mut();
            let too_rough =
                interpolator.interpolate(level, Tile { alpha, beta }, values, &mut |block| {
                    for (row, line) in block.alphas.zip(block.sums.chunks(block.width)) {
                        let line = aview1(&line[..block.betas.len()]);
                        scores.slice_mut(s![row, block.betas.clone()]).assign(&line);
                    }
                })?;
            if too_rough.contains(&true) {
                let tile = [alpha.points.clone(), beta.points.clone()];
                let so_far = rough.unwrap_or(tile.clone());
                rough =
                    Some([0, 1].map(|i| {
                        so_far[i].start.min(tile[i].start)..so_far[i].end.max(tile[i].end)
                    }));
            }
        }
    }
    if let Some([rows, columns]) = rough {
        let exact = search([&alphas[rows.clone()], &betas[columns.clone()]])?;
        scores.slice_mut(s![rows, columns]).assign(&exact);
    }
    Ok(scores)
}
