//! The cross-validated grid search.
//!
//! A scored row's [`Neighbours`] lists its voters: their distances `u` and `v` from it, and their
//! *masses* `m`, which are sample weights and sample weights times targets. Each *candidate*
//! `(alpha, beta)` needs the sums of `m K(alpha u + beta v)`, one for each *channel* (the weight and
//! the target, or each class). A method computes them, and a *sink* turns them into losses or
//! predictions while they are in cache. `docs/search-method.md` explains the methods and their errors.
//!
//! | Step | Modules |
//! | --- | --- |
//! | Which rows, and which candidates | `validation`, `grid`, `surface` |
//! | Compact kernels | `compact` |
//! | Smooth kernels: choices made once | `probe`, `plan`, `axis`, `mixture`, `cells`, `expansion` |
//! | Their work on each row | `smooth`, `prune`, `exact`, `interpolate` |
//! | Their sums over many voters | `queues`, `moments`, `transform` |
//! | From sums to losses | `sink`, `gradient` |

mod axis;
mod cells;
mod compact;
mod exact;
mod expansion;
mod gradient;
mod grid;
mod interpolate;
mod mixture;
mod moments;
mod plan;
mod probe;
mod prune;
mod queues;
mod sink;
mod smooth;
mod surface;
mod transform;
mod validation;

use ndarray::{Array2, Array3, aview1, s};

use crate::runtime::control::ScratchPool;
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{zero_matrix, zeros};
use crate::voters::cursor::Cursor;
use crate::voters::neighbours::Neighbours;
use crate::{Control, Kernel, Loss, Normalizer};
use grid::{Grid, Method, Scratch};
use probe::Distances;
pub(crate) use probe::typical_distances;
use sink::{LossSink, PredictionSink};
pub(crate) use validation::Item;
pub use validation::Validation;

/// The first guess at a typical residual, as a share of the targets' spread. Few fits do four
/// times better, and those are searched again.
const USUAL_RESIDUAL: f64 = 0.05;
/// Residuals below this share of the spread are lost in the rounding of any summation.
const LEAST_RESIDUAL: f64 = 1e-7;

impl Validation<'_> {
    /// The score of every `(alpha, beta)` pair, alphas down the rows, within a relative 1e-8 of
    /// direct summation. The lists may be in any order. Without an input space alpha has no
    /// effect, so pass `&[0.0]`.
    pub fn scores(
        &self,
        kernel: Kernel,
        loss: Loss,
        alphas: &[f64],
        betas: &[f64],
        control: &Control,
    ) -> Result<Array2<f64>> {
        loss.check_for(self.voters.targets.are_classes())?;
        let grid = Grid::new(kernel, alphas, betas)?;
        let (spread, distances) = (self.spread()?, grid.probe(self, control)?);
        let search = |alphas: &[f64], betas: &[f64]| {
            self.search(&Grid::new(kernel, alphas, betas)?, loss, spread, distances, control)
        };
        // Other losses have kinks, and steeper kernels switch from voter to voter too abruptly.
        let steep = matches!(kernel, Kernel::Exponential { exponent } if exponent > 1.0);
        let smooth =
            matches!(loss, Loss::Squared | Loss::Log) && kernel.support().is_none() && !steep;
        let mut sorted = zero_matrix(grid.alphas.sorted.len(), grid.betas.sorted.len())?;
        for (rows, columns) in grid.slabs(1)? {
            let values = [&grid.alphas.sorted[rows.clone()], &grid.betas.sorted[columns.clone()]];
            let spacings =
                [0, 1].map(|axis| plan::spacing_of_scores(kernel, distances[axis], values[axis]));
            let scores = match smooth {
                true => surface::scores(values, spacings, search)?,
                false => search(values[0], values[1])?,
            };
            sorted.slice_mut(s![rows, columns]).assign(&scores);
        }
        grid.unsorted(&sorted)
    }

    /// Scores every candidate of a grid on every row.
    fn search(
        &self,
        grid: &Grid,
        loss: Loss,
        spread: f64,
        distances: [Distances; 2],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut sorted = zero_matrix(grid.alphas.sorted.len(), grid.betas.sorted.len())?;
        let slabs = grid.slabs(self.voters.targets.outputs())?;
        control.begin(self.len() * slabs.len());
        for (rows, columns) in slabs {
            let method = grid.method(self, rows.clone(), columns.clone(), distances, control)?;
            let mut totals = self.total_losses(&method, loss, USUAL_RESIDUAL * spread, control)?;
            // Sums are made accurate relative to a residual. If the fit is better than we
            // guessed, they are not yet accurate enough.
            let best = totals
                .chunks(method.stride())
                .flat_map(|row| &row[..columns.len()])
                .fold(f64::INFINITY, |a, &b| a.min(b));
            let residual = loss.sensitivity(best.max(0.0) / self.total_share());
            if method.approximates() && residual < USUAL_RESIDUAL * spread / 4.0 {
                control.begin(self.len());
                let residual = residual.max(LEAST_RESIDUAL * spread);
                totals = self.total_losses(&method, loss, residual, control)?;
            }
            for (row, totals) in rows.zip(totals.chunks(method.stride())) {
                sorted
                    .slice_mut(s![row, columns.clone()])
                    .assign(&aview1(&totals[..columns.len()]));
            }
        }
        grid.unsorted(&sorted)
    }

    /// The held-out prediction of each of [`Validation::rows`] at each candidate, alpha-major:
    /// rows by candidates by outputs.
    pub fn predictions(
        &self,
        kernel: Kernel,
        alphas: &[f64],
        betas: &[f64],
        control: &Control,
    ) -> Result<Array3<f64>> {
        let grid = Grid::new(kernel, alphas, betas)?;
        let outputs = self.voters.targets.outputs();
        let (height, width) = (grid.alphas.sorted.len(), grid.betas.sorted.len());
        let per_row = height * width * outputs;
        let mut out = limits::matrix(
            "the held-out predictions",
            self.len(),
            alphas.len() * betas.len() * outputs,
        )?;
        let mut sorted = limits::matrix("the held-out predictions", self.len(), per_row)?;
        let floors = Floors {
            residual: LEAST_RESIDUAL * self.spread()?,
            own_class: crate::formula::loss::LEAST_PROBABILITY,
        };
        let distances = grid.probe(self, control)?;
        for (rows, columns) in grid.slabs(outputs)? {
            let method = grid.method(self, rows.clone(), columns.clone(), distances, control)?;
            let pool = ScratchPool::<(Cursor, Scratch)>::default();
            control.fill(self.len(), &mut sorted, |block, out| {
                pool.with(|(cursor, scratch)| {
                    self.visit(block.clone(), cursor, control, |index, row, neighbours| {
                        let start = (index - block.start) * per_row
                            + (rows.start * width + columns.start) * outputs;
                        let mut sink = PredictionSink {
                            out: &mut out[start..],
                            width,
                            targets: &self.voters.targets,
                            row,
                        };
                        method.sum(
                            neighbours,
                            floors.of(neighbours, self.voters.targets.class(row)),
                            scratch,
                            &mut sink,
                            control,
                        )
                    })
                })
            })?;
        }
        let cells = sorted.chunks(per_row).flat_map(|row| {
            let ranks = grid
                .alphas
                .ranks
                .iter()
                .flat_map(|a| grid.betas.ranks.iter().map(move |b| a * width + b));
            ranks.map(move |cell| &row[cell * outputs..][..outputs])
        });
        out.chunks_mut(outputs).zip(cells).for_each(|(slot, cell)| slot.copy_from_slice(cell));
        let shape = (self.len(), alphas.len() * betas.len(), outputs);
        Ok(Array3::from_shape_vec(shape, out).expect("the buffer was sized from this shape"))
    }

    fn total_losses(
        &self,
        method: &Method,
        loss: Loss,
        residual: f64,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let own_class =
            if loss == Loss::Log { crate::formula::loss::LEAST_PROBABILITY } else { residual };
        let floors = Floors { residual, own_class };
        let pool = ScratchPool::<(Cursor, Scratch)>::default();
        control.sum(0..self.len(), |block| {
            let mut totals = zeros(method.alphas.len() * method.stride())?;
            pool.with(|(cursor, scratch)| {
                self.visit(block, cursor, control, |index, row, neighbours| {
                    let targets = &self.voters.targets;
                    let mut sink = LossSink {
                        totals: &mut totals,
                        stride: method.stride(),
                        share: self.share(index),
                        level: control.level,
                        loss,
                        targets,
                        row,
                    };
                    method.sum(
                        neighbours,
                        floors.of(neighbours, targets.class(row)),
                        scratch,
                        &mut sink,
                        control,
                    )
                })
            })?;
            Ok(totals)
        })
    }

    fn spread(&self) -> Result<f64> {
        Ok(Normalizer::Standard.of_targets(&self.voters.targets, Some(&self.voters.weights))?.1)
    }
}

/// Errors in a prediction are judged against its residual, or these if they are larger.
#[derive(Clone, Copy)]
struct Floors {
    residual: f64,
    own_class: f64,
}

impl Floors {
    /// The floor of each channel.
    fn of(self, neighbours: &Neighbours, own: usize) -> impl Fn(usize) -> f64 + Copy {
        let first = if neighbours.is_regression() { 0.0 } else { self.own_class };
        move |channel| if channel == own { first } else { self.residual }
    }
}
