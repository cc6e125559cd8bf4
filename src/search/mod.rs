//! The cross-validated grid search.
//!
//! For one scored row, let `u` and `v` be its distances to the voters. Each candidate
//! `(alpha, beta)` needs the kernel sums over `K(alpha u + beta v)` that `Neighbours` describes.
//! They are computed a [`Block`] of candidates at a time, and turned into losses or predictions
//! while they are in cache. `docs/search-method.md` explains the methods and their errors.
//!
//! | Step | Modules |
//! | --- | --- |
//! | Which rows, and which candidates | `validation`, `grid` |
//! | Kernel sums | `compact` for kernels of bounded support, `smooth` for the others |
//! | From sums to losses | `block`, `gradient` |

mod block;
mod compact;
mod gradient;
mod grid;
mod probe;
mod smooth;
mod validation;

use std::ops::Range;

use ndarray::{Array2, Array3, s};

use self::block::Block;
pub(crate) use self::grid::Ranked;
use self::grid::{Grid, Method, Scratch};
pub(crate) use self::probe::typical_distances;
use self::smooth::Tolerance;
pub(crate) use self::validation::ScoredRow;
pub use self::validation::Validation;
use crate::formula::loss::LEAST_PROBABILITY;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::Result;
use crate::runtime::limits;
use crate::runtime::memory::{into_matrix, zeros};
use crate::runtime::simd::LANES;
use crate::voters::cursor::Cursor;
use crate::{Control, Kernel, Loss, Normalizer};

/// The first guess at a typical residual, as a share of the targets' standard deviation.
const USUAL_RESIDUAL: f64 = 0.05;
/// Residuals below this share are lost in the rounding of any summation.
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
        loss.check_of_residuals(self.voters.targets.are_classes())?;
        let grid = Grid::new(kernel, [alphas, betas])?;
        let (spread, distances) = (self.spread()?, grid.probe(self.voters, control)?);
        let search = |axes: [&[f64]; 2]| {
            Grid::new(kernel, axes)?.scores(self.voters.targets.outputs(), |axes| {
                let method = Method::new(kernel, axes, distances, self.voters, control.level)?;
                self.scores_by(&method, loss, spread, control)
            })
        };
        // Other losses have kinks, and steeper kernels switch from voter to voter too abruptly.
        let steep = matches!(kernel, Kernel::Exponential { exponent } if exponent > 1.0);
        if matches!(loss, Loss::Squared | Loss::Log) && kernel.support().is_none() && !steep {
            grid.scores(1, |axes| smooth::scores(kernel, axes, distances, control.level, search))
        } else {
            search([alphas, betas])
        }
    }

    /// Sums are accurate relative to a typical residual. If the best score shows that the residuals
    /// are far smaller than we guessed, the search is run again.
    fn scores_by(
        &self,
        method: &Method,
        loss: Loss,
        spread: f64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let scores = self.total_losses(method, loss, USUAL_RESIDUAL * spread, control)?;
        let best = scores.fold(f64::INFINITY, |best, &score| best.min(score));
        let residual = loss.typical_residual(best.max(0.0) / self.total_share());
        if method.approximates() && residual < USUAL_RESIDUAL * spread / 4.0 {
            return self.total_losses(method, loss, residual.max(LEAST_RESIDUAL * spread), control);
        }
        Ok(scores)
    }

    fn total_losses(
        &self,
        method: &Method,
        loss: Loss,
        residual: f64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let ([height, width], targets) = (method.axes.map(<[f64]>::len), &self.voters.targets);
        let true_class = if loss == Loss::Log { LEAST_PROBABILITY } else { residual };
        // Each line of totals has room for a last, partial vector.
        let (stride, pool) = (width + LANES, ScratchPool::default());
        control.begin(self.len());
        let totals = control.sum(0..self.len(), |rows| {
            let mut totals = zeros(height * stride)?;
            self.sum_rows(rows, method, [true_class, residual], &pool, control, |index, block| {
                let (level, row) = (control.level, self.scored[index]);
                block.add_losses(level, loss, targets, row, &mut totals, stride);
            })?;
            Ok(totals)
        })?;
        Ok(into_matrix(totals, height, stride).slice_move(s![.., ..width]))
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
        let (grid, targets) = (Grid::new(kernel, [alphas, betas])?, &self.voters.targets);
        let ([height, width], outputs) = (grid.shape(), targets.outputs());
        let (candidates, per_row) = (alphas.len() * betas.len(), height * width * outputs);
        let mut out = limits::matrix("the held-out predictions", self.len(), candidates * outputs)?;
        let mut sorted = zeros(self.len() * per_row)?;
        let scales = [LEAST_PROBABILITY, LEAST_RESIDUAL * self.spread()?];
        let distances = grid.probe(self.voters, control)?;
        for part in grid.parts(outputs) {
            let (corner, axes) = (part[0].start * width + part[1].start, grid.axes(part));
            let method = Method::new(kernel, axes, distances, self.voters, control.level)?;
            let pool = ScratchPool::default();
            control.fill(self.len(), &mut sorted, |rows, out| {
                self.sum_rows(rows.clone(), &method, scales, &pool, control, |index, block| {
                    let out = &mut out[(index - rows.start) * per_row + corner * outputs..];
                    block.write_predictions(targets, self.scored[index].row, out, width);
                })
            })?;
        }
        for (out, sorted) in out.chunks_mut(candidates * outputs).zip(sorted.chunks(per_row)) {
            grid.unsort(sorted, outputs, out);
        }
        let shape = (self.len(), candidates, outputs);
        Ok(Array3::from_shape_vec(shape, out).expect("the buffer was sized from this shape"))
    }

    /// Hands `consume` the kernel sums of some scored rows, each with its index.
    fn sum_rows(
        &self,
        rows: Range<usize>,
        method: &Method,
        [true_class, residual]: [f64; 2],
        pool: &ScratchPool<(Cursor, Scratch)>,
        control: &Control,
        mut consume: impl FnMut(usize, Block),
    ) -> Result<()> {
        pool.with(|(cursor, scratch)| {
            self.visit(rows, cursor, control, |index, row, near| {
                let class = self.voters.targets.class(row);
                let true_class = if near.is_regression() { 0.0 } else { true_class };
                let tolerance = Tolerance { class, true_class, residual };
                method.sum(near, tolerance, scratch, &mut |block| consume(index, block), control)
            })
        })
    }

    /// The targets' standard deviation; 1 for classes.
    fn spread(&self) -> Result<f64> {
        Ok(Normalizer::Standard.of_targets(&self.voters.targets, Some(&self.voters.weights))?.1)
    }
}
