//! From kernel sums to losses or predictions. Both need only the ratios of a candidate's sums.

use std::ops::Range;

use super::ScoredRow;
use crate::runtime::simd::*;
use crate::voters::neighbours::predict;
use crate::{Loss, Targets};

/// One row's kernel sums on part of the grid. A candidate's sums may be rescaled together.
pub(super) struct Block<'a> {
    /// `[alpha][component][beta]`
    pub(super) sums: &'a [f64],
    /// The step between components: a whole number of vectors, at least `betas.len()`.
    pub(super) width: usize,
    pub(super) alphas: Range<usize>,
    pub(super) betas: Range<usize>,
}

/// Receives each [`Block`] while it is in cache.
pub(super) type Consumer<'a> = dyn FnMut(Block) + 'a;

impl Block<'_> {
    /// Adds the row's share of its loss to `totals`, laid out `[alpha][beta < stride]`.
    pub(super) fn add_losses(
        &self,
        level: Level,
        loss: Loss,
        targets: &Targets,
        ScoredRow { row, share, .. }: ScoredRow,
        totals: &mut [f64],
        stride: usize,
    ) {
        let (class, totals) = (targets.class(row), (totals, stride, share));
        // Naming the usual loss and numbers of classes lets the compiler specialise the loops.
        dispatch!(level, simd => match (loss, targets.classes()) {
            (Loss::Squared, None) => self.add(simd, Loss::Squared, None, class, totals),
            (_, None) => self.add(simd, loss, None, class, totals),
            (Loss::Squared, Some(2)) => self.add(simd, Loss::Squared, Some(2), class, totals),
            (Loss::Squared, Some(3)) => self.add(simd, Loss::Squared, Some(3), class, totals),
            (_, Some(classes)) => self.add(simd, loss, Some(classes), class, totals),
        });
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        loss: Loss,
        classes: Option<usize>,
        true_class: usize,
        (totals, stride, share): (&mut [f64], usize, f64),
    ) {
        let (width, count) = (self.width, self.betas.len());
        for (alpha, sums) in self.alphas.clone().zip(self.sums.chunks(classes.unwrap_or(2) * width))
        {
            let totals = totals[alpha * stride + self.betas.start..].as_chunks_mut::<LANES>().0;
            for (at, totals) in offsets(count).zip(totals) {
                // In regression the targets are centred on the row's, so the ratio is the residual.
                let losses = match classes {
                    None => loss.of(simd, load(simd, sums, width + at) / load(simd, sums, at)),
                    Some(classes) => loss.of_votes(
                        simd,
                        true_class,
                        classes,
                        #[inline(always)]
                        |class| load(simd, sums, class * width + at),
                    ),
                };
                let before = load(simd, totals, 0);
                let mut after = losses.mul_add(share, before);
                if at + LANES > count {
                    after = lanes_before(simd, at, count).select(after, before);
                }
                after.store_slice(totals);
            }
        }
    }

    /// Writes the predictions for `row` to `out`, laid out `[alpha][beta < stride][output]`.
    pub(super) fn write_predictions(
        &self,
        targets: &Targets,
        row: usize,
        out: &mut [f64],
        stride: usize,
    ) {
        let (outputs, step) = (targets.outputs(), targets.classes().unwrap_or(2) * self.width);
        for (alpha, sums) in self.alphas.clone().zip(self.sums.chunks(step)) {
            for (column, beta) in self.betas.clone().enumerate() {
                let out = &mut out[(alpha * stride + beta) * outputs..][..outputs];
                let sum = |component| sums[component * self.width + column];
                predict(!targets.are_classes(), targets.value(row), sum, out);
            }
        }
    }
}
