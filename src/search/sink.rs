//! A *sink* is where kernel sums end up: in a running loss, or in predictions.
//!
//! Both need only the ratios of a candidate's channels: the target's sum over the weight's, or each
//! class's over that of all.

use std::ops::Range;

use crate::runtime::simd::*;
use crate::voters::neighbours;
use crate::{Loss, Targets};

/// One row's channels on a rectangle of the grid. Each candidate's may share any positive factor.
pub(super) struct Block<'a> {
    /// `[alpha][channel][beta]`
    pub(super) sums: &'a [f64],
    /// The step between channels: a whole number of vectors, at least `betas.len()`.
    pub(super) width: usize,
    pub(super) alphas: Range<usize>,
    pub(super) betas: Range<usize>,
}

pub(super) trait Sink {
    fn take(&mut self, block: Block);
}

/// Adds `share` times the loss of `row` to `totals`.
pub(super) struct LossSink<'a> {
    pub(super) totals: &'a mut [f64],
    pub(super) stride: usize,
    pub(super) share: f64,
    pub(super) level: Level,
    pub(super) loss: Loss,
    pub(super) targets: &'a Targets,
    pub(super) row: usize,
}

impl Sink for LossSink<'_> {
    fn take(&mut self, block: Block) {
        let (loss, width, own) = (self.loss, block.width, self.targets.class(self.row));
        // Naming the usual loss and class counts lets the compiler specialise the inner loop.
        dispatch!(self.level, simd => match (self.targets, loss) {
            (Targets::Values(_), Loss::Squared) => self.add(simd, &block, 2, #[inline(always)] |sums, at| {
                Loss::Squared.of(simd, load(simd, sums, width + at) / load(simd, sums, at))
            }),
            (Targets::Values(_), _) => self.add(simd, &block, 2, #[inline(always)] |sums, at| {
                loss.of(simd, load(simd, sums, width + at) / load(simd, sums, at))
            }),
            (Targets::Classes { count: 2, .. }, Loss::Squared) => self.add_votes(simd, &block, Loss::Squared, own, 2),
            (Targets::Classes { count: 3, .. }, Loss::Squared) => self.add_votes(simd, &block, Loss::Squared, own, 3),
            (Targets::Classes { count, .. }, _) => self.add_votes(simd, &block, loss, own, *count),
        });
    }
}

impl LossSink<'_> {
    #[inline(always)]
    fn add_votes<S: Simd>(&mut self, simd: S, block: &Block, loss: Loss, own: usize, count: usize) {
        let width = block.width;
        self.add(
            simd,
            block,
            count,
            #[inline(always)]
            |sums, at| {
                loss.of_votes(
                    simd,
                    own,
                    count,
                    #[inline(always)]
                    |class| load(simd, sums, class * width + at),
                )
            },
        );
    }

    #[inline(always)]
    fn add<S: Simd>(
        &mut self,
        simd: S,
        block: &Block,
        channels: usize,
        loss: impl Fn(&[f64], usize) -> Vector<S>,
    ) {
        let share = splat(simd, self.share);
        let whole = block.betas.len() / LANES * LANES;
        let spare = block.betas.len() - whole;
        let wanted = lanes_before(simd, 0, spare);
        for (alpha, sums) in block.alphas.clone().zip(block.sums.chunks(channels * block.width)) {
            let totals = &mut self.totals[alpha * self.stride + block.betas.start..];
            for (index, totals) in totals[..whole].chunks_exact_mut(LANES).enumerate() {
                loss(sums, index * LANES).mul_add(share, load(simd, totals, 0)).store_slice(totals);
            }
            if spare > 0 {
                let before = load(simd, totals, whole);
                store(
                    wanted.select(loss(sums, whole).mul_add(share, before), before),
                    totals,
                    whole,
                );
            }
        }
    }
}

/// Writes the predictions for `row` to `out`, laid out `[alpha][beta < width][output]`.
pub(super) struct PredictionSink<'a> {
    pub(super) out: &'a mut [f64],
    pub(super) width: usize,
    pub(super) targets: &'a Targets,
    pub(super) row: usize,
}

impl Sink for PredictionSink<'_> {
    fn take(&mut self, block: Block) {
        let (outputs, regression) = (self.targets.outputs(), !self.targets.are_classes());
        let channels = outputs + usize::from(regression);
        for (alpha, sums) in block.alphas.zip(block.sums.chunks(channels * block.width)) {
            for (column, beta) in block.betas.clone().enumerate() {
                let out = &mut self.out[(alpha * self.width + beta) * outputs..][..outputs];
                neighbours::predict(
                    regression,
                    self.targets.value(self.row),
                    |channel| sums[channel * block.width + column],
                    out,
                );
            }
        }
    }
}
