//! The exact gradient of the score.
//!
//! A kernel sum's derivative in alpha has `K'(D) u` in place of `K(D)`, and that in beta `K'(D) v`.
//! The quotient rule gives the prediction's derivatives, and the chain rule those of the loss.

use super::Validation;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::Grow;
use crate::runtime::simd::*;
use crate::voters::cursor::Cursor;
use crate::voters::neighbours::{Neighbours, predict};
use crate::{Candidate, Control, Kernel, Loss};

#[derive(Default)]
struct Scratch {
    kernel_weights: Vec<f64>,
    /// For each component, the kernel sum and its derivatives in alpha and in beta.
    sums: Vec<[f64; 3]>,
    prediction: Vec<f64>,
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
        loss.check_of_residuals(self.voters.targets.are_classes())?;
        at.check()?;
        if kernel.support().is_some() || loss == Loss::ZeroOne {
            let method = "a compact kernel or the zero_one loss";
            return Err(Error::WrongMethod { method, request: "gradient" });
        }
        control.begin(self.len());
        let pool = ScratchPool::<(Cursor, Scratch)>::default();
        let totals = control.sum(0..self.len(), |rows| {
            let mut totals = [0.0; 3];
            pool.with(|(cursor, scratch)| {
                self.visit(rows, cursor, control, |index, row, near| {
                    scratch.sum(control.level, kernel, at, near)?;
                    let terms =
                        scratch.loss(control.level, loss, near, self.voters.targets.class(row))?;
                    totals = [0, 1, 2].map(|i| totals[i] + self.scored[index].share * terms[i]);
                    Ok(())
                })
            })?;
            Ok(totals.to_vec())
        })?;
        Ok((totals[0], [totals[1], totals[2]]))
    }
}

impl Scratch {
    fn sum(
        &mut self,
        level: Level,
        kernel: Kernel,
        at: Candidate,
        near: &Neighbours,
    ) -> Result<()> {
        near.kernel_weights(level, kernel, at, &mut self.kernel_weights)?;
        self.sums.try_resize(near.components())?;
        let classes = self.sums.chunks_mut(near.components_per_class()).enumerate();
        // Naming the usual kernel lets the compiler specialise the loop.
        dispatch!(level, simd => for (class, sums) in classes {
            let voters = near.of_class(class);
            let (columns, weights) = (near.columns(voters.clone()), &self.kernel_weights[voters]);
            match kernel {
                Kernel::Radial => sum_class(simd, Kernel::Radial, at, columns, weights, sums),
                _ => sum_class(simd, kernel, at, columns, weights, sums),
            }
        });
        Ok(())
    }

    /// The loss of a row of `class`, and its two derivatives.
    fn loss(
        &mut self,
        level: Level,
        loss: Loss,
        near: &Neighbours,
        class: usize,
    ) -> Result<[f64; 3]> {
        let (Self { sums, prediction, .. }, regression) = (self, near.is_regression());
        prediction.try_resize(near.classes())?;
        predict(regression, 0.0, |component| sums[component][0], prediction);
        let value = dispatch!(level, simd => match regression {
            true => loss.of(simd, splat(simd, prediction[0]))[0],
            false => loss.of_votes(simd, class, near.classes(), #[inline(always)] |class| splat(simd, prediction[class]))[0],
        });
        let total = |i: usize| sums[..near.classes()].iter().map(|sum| sum[i]).sum::<f64>();
        let [by_alpha, by_beta] = [1, 2].map(|i| {
            // (S / W)' = (S' - (S / W) W') / W
            let (weight, weight_slope) = (total(0), total(i));
            let slope = |output: usize| {
                (sums[output + usize::from(regression)][i] - prediction[output] * weight_slope)
                    / weight
            };
            match regression {
                true => loss.slope(prediction[0]) * slope(0),
                false => loss.slope_of_shares(class, prediction, slope),
            }
        });
        Ok([value, by_alpha, by_beta])
    }
}

/// One class's kernel sums with their derivatives, given each voter's kernel weight `k`.
#[inline(always)]
fn sum_class<S: Simd>(
    simd: S,
    kernel: Kernel,
    Candidate { alpha, beta }: Candidate,
    [u, v, w, wy]: [&[f64]; 4],
    k: &[f64],
    sums: &mut [[f64; 3]],
) {
    let mut totals = [[splat(simd, 0.0); 3]; 2];
    for at in offsets(k.len()) {
        let (u, v, k) =
            (load_or(simd, u, at, 0.0), load_or(simd, v, at, 0.0), load_or(simd, k, at, 0.0));
        let (w, wy) = (load_or(simd, w, at, 0.0), load_or(simd, wy, at, 0.0));
        let slope = kernel.log_slope(simd, u * alpha + v * beta) * k;
        let terms = [k, slope * u, slope * v];
        totals[0] = each!(simd, |i| terms[i].mul_add(w, totals[0][i]); 3);
        totals[1] = each!(simd, |i| terms[i].mul_add(wy, totals[1][i]); 3);
    }
    for (sums, [value, by_alpha, by_beta]) in sums.iter_mut().zip(totals) {
        *sums = [value.reduce_sum(), by_alpha.reduce_sum(), by_beta.reduce_sum()];
    }
}
