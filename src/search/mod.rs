//! The cross-validated grid search.
//!
//! Each scored row becomes a [`Ballot`]. A method turns the ballot into kernel sums at every
//! candidate, and a sink turns the sums into losses or predictions while they are in cache.
//! `docs/search.md` explains the methods and what bounds their error.

mod axis;
mod compact;
mod exact;
mod expansion;
mod gradient;
mod grid;
mod interpolate;
mod moments;
mod sink;
mod smooth;
mod transform;
mod validation;

use ndarray::{Array2, Array3};

use crate::runtime::control::Spares;
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{zero_matrix, zeros};
use crate::voters::Walk;
use crate::voters::ballot::Ballot;
use crate::{Control, Kernel, Loss, Normalizer};
use grid::{Grid, Method, Scratch};
use sink::{LossSink, PredictionSink};
pub(crate) use validation::Item;
pub use validation::Validation;

/// The first guess at a typical residual, as a share of the targets' spread.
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
        let spread = self.spread()?;
        let mut sorted = zero_matrix(grid.alphas.sorted.len(), grid.betas.sorted.len())?;
        let slabs = grid.slabs(self.voters.targets.outputs())?;
        control.begin(self.len() * slabs.len());
        for (rows, columns) in slabs {
            let method = grid.method(self, rows.clone(), columns.clone(), control)?;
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
                totals = self.total_losses(
                    &method,
                    loss,
                    residual.max(LEAST_RESIDUAL * spread),
                    control,
                )?;
            }
            for (row, totals) in rows.zip(totals.chunks(method.stride())) {
                sorted
                    .slice_mut(ndarray::s![row, columns.clone()])
                    .assign(&ndarray::aview1(&totals[..columns.len()]));
            }
        }
        let mut scores = zero_matrix(alphas.len(), betas.len())?;
        for (mut line, &row) in scores.outer_iter_mut().zip(&grid.alphas.ranks) {
            line.iter_mut()
                .zip(&grid.betas.ranks)
                .for_each(|(score, &column)| *score = sorted[[row, column]]);
        }
        Ok(scores)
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
        for (rows, columns) in grid.slabs(outputs)? {
            let method = grid.method(self, rows.clone(), columns.clone(), control)?;
            let spares = Spares::<(Walk, Scratch)>::default();
            control.fill(self.len(), &mut sorted, |block, out| {
                spares.lend(|(walk, scratch)| {
                    self.visit(block.clone(), walk, control, |index, row, ballot| {
                        let start = (index - block.start) * per_row
                            + (rows.start * width + columns.start) * outputs;
                        let mut sink = PredictionSink {
                            out: &mut out[start..],
                            width,
                            targets: &self.voters.targets,
                            row,
                        };
                        method.sum(
                            ballot,
                            floors.of(ballot, self.voters.targets.class(row)),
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
        let spares = Spares::<(Walk, Scratch)>::default();
        control.sum(0..self.len(), |block| {
            let mut totals = zeros(method.alphas.len() * method.stride())?;
            spares.lend(|(walk, scratch)| {
                self.visit(block, walk, control, |index, row, ballot| {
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
                        ballot,
                        floors.of(ballot, targets.class(row)),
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
    fn of(self, ballot: &Ballot, own: usize) -> impl Fn(usize) -> f64 + Copy {
        let first = if ballot.is_regression() { 0.0 } else { self.own_class };
        move |channel| if channel == own { first } else { self.residual }
    }
}
