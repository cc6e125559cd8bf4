//! Interpolation of the scores themselves.
//!
//! Under a smooth loss, the score is as smooth in alpha and beta as each row's prediction. So the
//! rows are scored only at the nodes of narrow panels, and their total is interpolated, once. Tiles
//! whose Chebyshev coefficients have not died out are then searched candidate by candidate.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};

use super::axis::{ANALYSIS, NODES, Panel, Spacing};
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, zero_matrix};

/// The last two coefficients, as a share of a tile's least score. The error is several times less.
const TOLERANCE: f64 = 4e-9;
/// Saving fewer candidates than this, or than a third, does not repay the risk of a second pass.
const LEAST_SAVING: usize = 8000;

type Square = [[f64; NODES]; NODES];

/// An axis's panels, and all their nodes in order.
struct Nodes {
    panels: Vec<Panel>,
    values: Vec<f64>,
}

impl Nodes {
    fn new(values: &[f64], spacing: Spacing) -> Result<Self> {
        let mut panels = Vec::new();
        for piece in spacing.pieces(values)? {
            panels.try_push(Panel::new(values, piece, spacing)?)?;
        }
        let values = panels
            .iter()
            .flat_map(|panel| &panel.nodes[..panel.node_count()])
            .copied()
            .try_vec()?;
        Ok(Self { panels, values })
    }

    /// Each panel with the places of its nodes.
    fn placed(&self) -> impl Iterator<Item = (&Panel, Range<usize>)> {
        self.panels.iter().scan(0, |end, panel| {
            *end += panel.node_count();
            Some((panel, *end - panel.node_count()..*end))
        })
    }
}

/// The scores on two rising lists, from as few calls of `search` on other lists as will do.
pub(super) fn scores(
    [alphas, betas]: [&[f64]; 2],
    spacings: [Spacing; 2],
    search: impl Fn(&[f64], &[f64]) -> Result<Array2<f64>>,
) -> Result<Array2<f64>> {
    let nodes = [Nodes::new(alphas, spacings[0])?, Nodes::new(betas, spacings[1])?];
    let saving = alphas.len() * betas.len() - nodes[0].values.len() * nodes[1].values.len();
    if saving < LEAST_SAVING.max(alphas.len() * betas.len() / 3) {
        return search(alphas, betas);
    }
    let at_nodes = search(&nodes[0].values, &nodes[1].values)?;
    let mut scores = zero_matrix(alphas.len(), betas.len())?;
    let mut rough: Option<[Range<usize>; 2]> = None;
    for (alpha, rows) in nodes[0].placed() {
        for (beta, columns) in nodes[1].placed() {
            let Some(coefficients) =
                analyse(alpha, beta, at_nodes.slice(s![rows.clone(), columns]))
            else {
                let tile = [alpha.points.clone(), beta.points.clone()];
                let before = rough.unwrap_or(tile.clone());
                rough = Some([0, 1].map(|axis| {
                    before[axis].start.min(tile[axis].start)..before[axis].end.max(tile[axis].end)
                }));
                continue;
            };
            for (row, point) in alpha.points.clone().enumerate() {
                let line = synthesise(alpha, row, |degree| coefficients[degree]);
                let mut out = scores.slice_mut(s![point, beta.points.clone()]);
                for (column, score) in out.iter_mut().enumerate() {
                    [*score] = synthesise(beta, column, |degree| [line[degree]]);
                }
            }
        }
    }
    if let Some([rows, columns]) = rough {
        let exact = search(&alphas[rows.clone()], &betas[columns.clone()])?;
        scores.slice_mut(s![rows, columns]).assign(&exact);
    }
    Ok(scores)
}

/// A tile's Chebyshev coefficients, if they have died out. Short panels keep their values.
fn analyse(alpha: &Panel, beta: &Panel, scores: ArrayView2<f64>) -> Option<Square> {
    let mut square = Square::default();
    scores.indexed_iter().for_each(|((row, column), &score)| square[row][column] = score);
    let allowed = TOLERANCE * scores.fold(f64::INFINITY, |least, &score| least.min(score));
    // Each turn works on the rows, and then swaps them with the columns.
    for panel in [beta, alpha] {
        let coefficient = |line: &[f64; NODES], degree: usize| match panel.is_short() {
            true => line[degree],
            false => (0..NODES).map(|node| line[node] * ANALYSIS[node * NODES + degree]).sum(),
        };
        square =
            std::array::from_fn(|degree| square.each_ref().map(|line| coefficient(line, degree)));
        if !panel.is_short()
            && !square[NODES - 2..].as_flattened().iter().all(|tail| tail.abs() <= allowed)
        {
            return None;
        }
    }
    Some(square)
}

/// The values at a panel's `point`-th candidate of `N` series.
fn synthesise<const N: usize>(
    panel: &Panel,
    point: usize,
    coefficients: impl Fn(usize) -> [f64; N],
) -> [f64; N] {
    if panel.is_short() {
        return coefficients(point);
    }
    let mut values = [0.0; N];
    for (degree, term) in
        panel.synthesis[point..].iter().step_by(panel.synthesis_step()).enumerate()
    {
        values
            .iter_mut()
            .zip(coefficients(degree))
            .for_each(|(value, coefficient)| *value += coefficient * term);
    }
    values
}
