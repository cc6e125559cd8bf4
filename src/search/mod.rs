//! The cross-validated grid search.
//!
//! Each scored row becomes a [`Ballot`]. A method turns the ballot into kernel sums at every
//! candidate, and a [`Sink`] turns the sums into losses or predictions while they are in cache.
//! `docs/search.md` explains the methods and what bounds their error.

mod axis;
mod compact;
mod exact;
mod expansion;
mod gradient;
mod interpolate;
mod moments;
mod sink;
mod smooth;
mod validation;

use std::ops::Range;

use ndarray::{Array2, Array3};

use crate::ballot::{Ballot, Candidate, Tally};
use crate::control::Spares;
use crate::error::Result;
use crate::limits::{self, MAX_CANDIDATES, require_memory, require_parameters, require_within};
use crate::simd::{LANES, WIDTH};
use crate::voters::Walk;
use crate::{Control, Kernel, Loss, Normalizer};
use sink::{Block, LossSink, PredictionSink, Sink};
use smooth::Smooth;
#[cfg(feature = "python")]
pub(crate) use validation::Item;
pub use validation::Validation;

/// Grids this small are summed one candidate at a time.
const FEW_CANDIDATES: usize = 4;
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
        loss.check_for(&self.voters.targets)?;
        let grid = Grid::new(kernel, alphas, betas)?;
        require_memory(2 * alphas.len() * betas.len())?;
        let spread = self.spread()?;
        let mut sorted = Array2::zeros((grid.alphas.sorted.len(), grid.betas.sorted.len()));
        let slabs = grid.slabs(self.voters.targets.outputs());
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
        Ok(Array2::from_shape_fn((alphas.len(), betas.len()), |(a, b)| {
            sorted[[grid.alphas.ranks[a], grid.betas.ranks[b]]]
        }))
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
            own_class: crate::loss::LEAST_PROBABILITY,
        };
        for (rows, columns) in grid.slabs(outputs) {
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
        let own_class = if loss == Loss::Log { crate::loss::LEAST_PROBABILITY } else { residual };
        let floors = Floors { residual, own_class };
        let spares = Spares::<(Walk, Scratch)>::default();
        control.sum(0..self.len(), |block| {
            let mut totals = vec![0.0; method.alphas.len() * method.stride()];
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

/// The distinct values of a list in rising order, and where each of its entries went.
struct Ranked {
    sorted: Vec<f64>,
    ranks: Vec<usize>,
}

impl Ranked {
    fn new(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted.dedup();
        let ranks =
            values.iter().map(|value| sorted.partition_point(|other| other < value)).collect();
        Self { sorted, ranks }
    }
}

struct Grid {
    kernel: Kernel,
    alphas: Ranked,
    betas: Ranked,
}

impl Grid {
    fn new(kernel: Kernel, alphas: &[f64], betas: &[f64]) -> Result<Self> {
        kernel.check()?;
        require_within("the grid", [alphas.len(), betas.len()], MAX_CANDIDATES)?;
        require_parameters("alphas", alphas)?;
        require_parameters("betas", betas)?;
        require_memory(3 * (alphas.len() + betas.len()))?;
        Ok(Self { kernel, alphas: Ranked::new(alphas), betas: Ranked::new(betas) })
    }

    /// Rectangles that are searched one after another, so that scratch memory stays bounded.
    fn slabs(&self, outputs: usize) -> Vec<(Range<usize>, Range<usize>)> {
        let side = ((1 << 21) / outputs).isqrt().clamp(WIDTH, 512);
        let cut = |len: usize, across: usize| {
            let longest = (side * side / across.min(side)).min(32 * side);
            let step = len.div_ceil(len.div_ceil(longest));
            (0..len).step_by(step).map(move |start| start..(start + step).min(len))
        };
        let (height, width) = (self.alphas.sorted.len(), self.betas.sorted.len());
        cut(height, width)
            .flat_map(|rows| cut(width, height).map(move |columns| (rows.clone(), columns)))
            .collect()
    }

    fn method(
        &self,
        validation: &Validation,
        rows: Range<usize>,
        columns: Range<usize>,
        control: &Control,
    ) -> Result<Method<'_>> {
        let (alphas, betas) = (&self.alphas.sorted[rows], &self.betas.sorted[columns]);
        let voters = validation.voters;
        let smooth = (self.kernel.support().is_none()
            && alphas.len() * betas.len() > FEW_CANDIDATES)
            .then(|| Smooth::new(self.kernel, alphas, betas, voters, control.level));
        let method = Method { kernel: self.kernel, alphas, betas, smooth };
        // A thread holds one sum of losses for each level of the tree of blocks.
        let totals = alphas.len() * method.stride() * (validation.len().ilog2() as usize + 1);
        let scratch = 3 * voters.walk_memory() + 4096 * voters.targets.outputs() + (5 << 20);
        require_memory((totals + scratch) * control.workers(validation.len()))?;
        Ok(method)
    }
}

/// The way one slab of the grid is summed.
struct Method<'a> {
    kernel: Kernel,
    alphas: &'a [f64],
    betas: &'a [f64],
    smooth: Option<Smooth>,
}

#[derive(Default)]
struct Scratch {
    direct: Tally,
    padded: Vec<f64>,
    compact: compact::Scratch,
    smooth: smooth::Scratch,
}

impl Method<'_> {
    /// The step between rows of totals, which leaves room for a last, partial vector.
    fn stride(&self) -> usize {
        self.betas.len() + LANES
    }

    fn approximates(&self) -> bool {
        self.smooth.is_some()
    }

    fn sum(
        &self,
        ballot: &Ballot,
        floor: impl Fn(usize) -> f64,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) -> Result<()> {
        if let Some(smooth) = &self.smooth {
            return smooth.sum(ballot, &floor, &mut scratch.smooth, sink, control);
        }
        match self.kernel.support() {
            Some(support) if self.alphas.len() * self.betas.len() > FEW_CANDIDATES => compact::sum(
                support,
                self.alphas,
                self.betas,
                ballot,
                &mut scratch.compact,
                sink,
                control,
            ),
            _ => {
                self.sum_directly(ballot, scratch, sink, control);
                Ok(())
            }
        }
    }

    fn sum_directly(
        &self,
        ballot: &Ballot,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
        control: &Control,
    ) {
        for (a, &alpha) in self.alphas.iter().enumerate() {
            for (b, &beta) in self.betas.iter().enumerate() {
                let sums = ballot.vote(
                    control.level,
                    self.kernel,
                    Candidate { alpha, beta },
                    &mut scratch.direct,
                );
                scratch.padded.clear();
                scratch.padded.extend(sums.iter().flat_map(|&sum| [sum; WIDTH]));
                sink.take(Block {
                    sums: &scratch.padded,
                    width: WIDTH,
                    alphas: a..a + 1,
                    betas: b..b + 1,
                });
            }
        }
    }
}
