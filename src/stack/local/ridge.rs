//! Kernel-weighted ridge regression around a point.

use ndarray::{Array2, ArrayView1, ArrayView2};

use crate::runtime::control::ScratchPool;
use crate::runtime::error::{Result, require_positive, require_size};
use crate::runtime::limits::{self, require_moderate, require_within};
use crate::runtime::memory::{Grow, TryVec};
use crate::runtime::simd::*;
use crate::solve::cholesky::{solve, view_mut};
use crate::voters::cursor::Cursor;
use crate::voters::neighbours::{Candidate, Neighbours};
use crate::{Control, Features, Kernel, Validation, Voters};

/// Voters whose terms are held in cache at once.
const BATCH: usize = 48;
const MAX_TERMS: usize = 4096;

/// Regresses the voters' targets on `design`, centred at the query.
/// Every coefficient is penalised, so a heavy penalty gives 0.
pub(super) struct LocalRidge<'a> {
    /// One row for each voter.
    design: ArrayView2<'a, f64>,
    candidates: &'a [Candidate],
    penalties: &'a [f64],
}

#[derive(Default)]
struct Scratch {
    weights: Vec<Vec<f64>>,
    terms: Buffer,
    weighted: Buffer,
    /// For each candidate, the upper triangle of the weighted products of the terms.
    grams: Buffer,
    factor: Vec<f64>,
    solution: Vec<f64>,
}

impl<'a> LocalRidge<'a> {
    pub(super) fn new(
        design: ArrayView2<'a, f64>,
        candidates: &'a [Candidate],
        penalties: &'a [f64],
    ) -> Result<Self> {
        require_within("a row of the local design", [design.ncols(), 1], MAX_TERMS)?;
        require_moderate(design, "the local design")?;
        candidates.iter().try_for_each(|candidate| candidate.check())?;
        penalties.iter().try_for_each(|&penalty| require_positive("a penalty", penalty))?;
        Ok(Self { design, candidates, penalties })
    }

    /// For each query, candidate and penalty, the slopes and then the intercept. `centers` are the
    /// queries' own rows of the design.
    pub(super) fn solve(
        &self,
        voters: &Voters,
        queries: Features,
        centers: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.check(voters)?;
        require_size("rows of the queries' design", queries.len(), centers.nrows())?;
        require_size("columns of the queries' design", self.design.ncols(), centers.ncols())?;
        require_moderate(centers, "the queries' design")?;
        voters.map_queries(
            queries,
            self.outputs() * (self.design.ncols() + 1),
            control,
            |neighbours, query, scratch: &mut Scratch, out| {
                self.fit(control.level, voters, neighbours, centers.row(query), scratch, out)
            },
        )
    }

    /// The intercepts for each scored row, from the rows that may vote for it.
    pub(super) fn held_out(
        &self,
        validation: &Validation,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (voters, width) = (validation.voters, self.outputs());
        self.check(voters)?;
        let mut out = limits::matrix("the held-out predictions", validation.len(), width)?;
        let pool = ScratchPool::<(Cursor, Scratch)>::default();
        control.fill(validation.len(), &mut out, |block, out| {
            pool.with(|(cursor, scratch)| {
                validation.visit(block.clone(), cursor, control, |index, row, neighbours| {
                    let out = &mut out[(index - block.start) * width..][..width];
                    self.fit(control.level, voters, neighbours, self.design.row(row), scratch, out)
                })
            })
        })?;
        Ok(crate::runtime::memory::into_matrix(out, validation.len(), width))
    }

    fn outputs(&self) -> usize {
        self.candidates.len() * self.penalties.len()
    }

    fn check(&self, voters: &Voters) -> Result<()> {
        require_size("rows of the local design", voters.len(), self.design.nrows())
    }

    fn fit(
        &self,
        level: Level,
        voters: &Voters,
        neighbours: &Neighbours,
        center: ArrayView1<f64>,
        scratch: &mut Scratch,
        out: &mut [f64],
    ) -> Result<()> {
        let center = &center.iter().copied().try_vec()?;
        let Scratch { weights, terms, weighted, grams, factor, solution } = scratch;
        // The terms are the centred design, the intercept and the target.
        let count = center.len() + 2;
        let step = count.next_multiple_of(granule(level));
        weights.try_resize(self.candidates.len())?;
        for (weights, &at) in weights.iter_mut().zip(self.candidates) {
            neighbours.kernel_weights(level, Kernel::Radial, at, weights)?;
        }
        let grams = grams.take(self.candidates.len() * step * step)?;
        grams.fill(0.0);
        let (terms, weighted) = (terms.take(BATCH * step)?, weighted.take(BATCH * step)?);
        for (batch, rows) in neighbours.rows.chunks(BATCH).enumerate() {
            for (&row, terms) in rows.iter().zip(terms.chunks_exact_mut(step)) {
                terms
                    .iter_mut()
                    .zip(self.design.row(row))
                    .zip(center)
                    .for_each(|((term, value), center)| *term = value - center);
                terms[count - 2..count].copy_from_slice(&[1.0, voters.targets.value(row)]);
            }
            for (weights, gram) in weights.iter().zip(grams.chunks_exact_mut(step * step)) {
                let weights = weights[batch * BATCH..][..rows.len()]
                    .iter()
                    .zip(&neighbours.weights[batch * BATCH..]);
                dispatch!(level, simd => for ((closeness, weight), (terms, weighted)) in weights.zip(terms.chunks_exact(step).zip(weighted.chunks_exact_mut(step))) {
                    for at in offsets(step) {
                        store(load(simd, terms, at) * (closeness * weight), weighted, at);
                    }
                });
                for column in (0..step).step_by(granule(level)) {
                    let above = Strided::by_columns(
                        terms,
                        (column + granule(level)).min(count - 1),
                        rows.len(),
                        step,
                    );
                    add_product(
                        level,
                        above,
                        (&weighted[column..], step),
                        (&mut gram[column..], step),
                        granule(level),
                    );
                }
            }
        }
        let solutions = grams
            .chunks_exact(step * step)
            .flat_map(|gram| self.penalties.iter().map(move |&penalty| (gram, penalty)));
        let kept = (out.len() / self.outputs().max(1)).max(1);
        for (out, (gram, penalty)) in out.chunks_exact_mut(kept).zip(solutions) {
            // The upper triangle by rows is the lower one by columns, and its last row the right side.
            let unknowns = count - 1;
            factor.refill(gram[..unknowns * step].iter().copied())?;
            factor.iter_mut().step_by(step + 1).for_each(|diagonal| *diagonal += penalty);
            solution.refill(gram[unknowns..].iter().step_by(step).take(unknowns).copied())?;
            let solved =
                solve(view_mut(factor, unknowns, step), view_mut(solution, unknowns, unknowns))?;
            if !(solved && solution.iter().all(|coefficient| coefficient.is_finite())) {
                solution.fill(0.0);
            }
            out.copy_from_slice(&solution[unknowns - out.len()..]);
        }
        Ok(())
    }
}
