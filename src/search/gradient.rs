//! The exact gradient of the score.
//!
//! A channel's derivative in alpha is the sum of `mass K'(D) u`, and in beta that of `mass K'(D) v`.
//! The quotient rule turns them into a prediction's derivatives, and the chain rule into the loss's.

use super::Validation;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::cursor::Cursor;
use crate::voters::neighbours::{self, Candidate, Neighbours};
use crate::{Control, Kernel, Loss};

#[derive(Default)]
struct Scratch {
    closeness: Vec<f64>,
    /// The channels, and their derivatives in alpha and in beta.
    sums: [Vec<f64>; 3],
    shares: Vec<f64>,
    rates: Vec<f64>,
}

impl Validation<'_> {
    /// The score at one candidate, and its derivatives in alpha and in beta.
    ///
    /// Compact kernels and [`Loss::ZeroOne`] have no useful gradient, and are refused.
    pub fn gradient(
        &self,
        kernel: Kernel,
        loss: Loss,
        at: Candidate,
        control: &Control,
    ) -> Result<(f64, [f64; 2])> {
        kernel.check()?;
        loss.check_for(self.voters.targets.are_classes())?;
        at.check()?;
        if kernel.support().is_some() || loss == Loss::ZeroOne {
            return Err(Error::WrongMethod {
                method: "a compact kernel or the zero_one loss",
                request: "gradient",
            });
        }
        control.begin(self.len());
        let pool = ScratchPool::<(Cursor, Scratch)>::default();
        let totals = control.sum(0..self.len(), |block| {
            let mut totals = vec![0.0; 3];
            pool.with(|(cursor, scratch)| {
                self.visit(block, cursor, control, |index, row, neighbours| {
                    let terms = scratch.differentiate(
                        control.level,
                        kernel,
                        loss,
                        at,
                        neighbours,
                        self.voters.targets.class(row),
                    )?;
                    totals
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(total, term)| *total += self.share(index) * term);
                    Ok(())
                })
            })?;
            Ok(totals)
        })?;
        Ok((totals[0], [totals[1], totals[2]]))
    }
}

impl Scratch {
    /// One row's loss and its two derivatives.
    fn differentiate(
        &mut self,
        level: Level,
        kernel: Kernel,
        loss: Loss,
        at: Candidate,
        neighbours: &Neighbours,
        own: usize,
    ) -> Result<[f64; 3]> {
        self.sum(level, kernel, at, neighbours)?;
        let Self { sums: [sums, changes @ ..], shares, rates, .. } = self;
        let (regression, outputs) = (neighbours.is_regression(), neighbours.weight_channels());
        let weight: f64 = sums[..outputs].iter().sum();
        shares.try_resize(outputs)?;
        rates.make_room(outputs)?;
        neighbours::predict(regression, 0.0, |channel| sums[channel], shares);
        let value = dispatch!(level, simd => match regression {
            true => loss.of(simd, splat(simd, shares[0]))[0],
            false => loss.of_votes(simd, own, outputs, #[inline(always)] |class| splat(simd, shares[class]))[0],
        });
        let [by_alpha, by_beta] = changes.each_ref().map(|changes| {
            // The quotient rule.
            let growth: f64 = changes[..outputs].iter().sum();
            let numerators = changes[usize::from(regression)..].iter().zip(&*shares);
            rates.clear();
            rates.extend(numerators.map(|(change, share)| (change - share * growth) / weight));
            if regression {
                loss.slope(shares[0]) * rates[0]
            } else {
                loss.slope_of_shares(own, shares, rates)
            }
        });
        Ok([value, by_alpha, by_beta])
    }

    fn sum(
        &mut self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        neighbours: &Neighbours,
    ) -> Result<()> {
        neighbours.kernel_weights(level, kernel, at, &mut self.closeness)?;
        for sums in &mut self.sums {
            sums.clear();
            sums.make_room(neighbours.channels())?;
        }
        for segment in 0..neighbours.ends.len() {
            // Naming the usual kernel lets the compiler specialise the loop.
            let totals = dispatch!(level, simd => match kernel {
                Kernel::Radial => sum_segment(simd, Kernel::Radial, at, neighbours, segment, &self.closeness),
                _ => sum_segment(simd, kernel, at, neighbours, segment, &self.closeness),
            });
            for (sums, totals) in self.sums.iter_mut().zip(totals) {
                sums.extend_from_slice(&totals[..neighbours.channels_per_segment()]);
            }
        }
        Ok(())
    }
}

/// A segment's two channels, and their derivatives in alpha and in beta.
#[inline(always)]
fn sum_segment<S: Simd>(
    simd: S,
    kernel: Kernel,
    Candidate { alpha, beta }: Candidate,
    neighbours: &Neighbours,
    segment: usize,
    closeness: &[f64],
) -> [[f64; 2]; 3] {
    let voters = neighbours.segment(segment);
    let (weights, values) = neighbours.mass_pair(voters.clone());
    let (closeness, u, v) =
        (&closeness[voters.clone()], &neighbours.u[voters.clone()], &neighbours.v[voters]);
    let mut totals = [[splat(simd, 0.0); 2]; 3];
    for at in offsets(closeness.len()) {
        let (u, v, closeness) = (
            load_or(simd, u, at, 0.0),
            load_or(simd, v, at, 0.0),
            load_or(simd, closeness, at, 0.0),
        );
        let slope = kernel.log_slope(simd, u * alpha + v * beta) * closeness;
        let terms = [closeness, slope * u, slope * v];
        let masses = [load_or(simd, weights, at, 0.0), load_or(simd, values, at, 0.0)];
        for (total, term) in totals.iter_mut().zip(terms) {
            *total = [term.mul_add(masses[0], total[0]), term.mul_add(masses[1], total[1])];
        }
    }
    let mut sums = [[0.0; 2]; 3];
    for (sums, totals) in sums.iter_mut().zip(totals) {
        *sums = [totals[0].reduce_sum(), totals[1].reduce_sum()];
    }
    sums
}
