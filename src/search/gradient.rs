//! The exact gradient of the score.

use super::Validation;
use crate::ballot::{self, Ballot, Candidate, Tally};
use crate::control::Spares;
use crate::error::{Error, Result};
use crate::limits::require_memory;
use crate::simd::*;
use crate::voters::Walk;
use crate::{Control, Kernel, Loss};

#[derive(Default)]
struct Scratch {
    tally: Tally,
    slopes: Vec<f64>,
    changes: Vec<f64>,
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
        loss.check_for(&self.voters.targets)?;
        at.check()?;
        if kernel.support().is_some() || loss == Loss::ZeroOne {
            return Err(Error::Unsupported(
                "compact kernels and the zero_one loss have no gradient".into(),
            ));
        }
        require_memory(self.voters.walk_memory() * control.workers(self.len()))?;
        control.begin(self.len());
        let spares = Spares::<(Walk, Scratch)>::default();
        let totals = control.sum(0..self.len(), |block| {
            let mut totals = vec![0.0; 3];
            spares.lend(|(walk, scratch)| {
                self.visit(block, walk, control, |index, row, ballot| {
                    let terms = scratch.differentiate(
                        control.level,
                        kernel,
                        loss,
                        at,
                        ballot,
                        self.voters.targets.class(row),
                    );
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
        ballot: &Ballot,
        own: usize,
    ) -> [f64; 3] {
        let Self { tally, slopes, changes, shares, rates } = self;
        let (regression, outputs) = (ballot.is_regression(), ballot.weight_channels());
        let sums = ballot.vote(level, kernel, at, tally);
        let weight: f64 = sums[..outputs].iter().sum();
        shares.resize(outputs, 0.0);
        ballot::predict(regression, 0.0, |channel| sums[channel], shares);
        let value = dispatch!(level, simd => match regression {
            true => loss.of(simd, splat(simd, shares[0]))[0],
            false => loss.of_votes(simd, own, outputs, #[inline(always)] |class| splat(simd, shares[class]))[0],
        });

        ballot.mix(level, at, slopes);
        dispatch!(level, simd => for at in offsets(simd, ballot.len()) {
            let slope = kernel.log_slope(simd, load_or(simd, slopes, at, 0.0)) * load_or(simd, &tally.closeness, at, 0.0);
            store(simd, slope, slopes, at);
        });
        let [by_alpha, by_beta] = [&ballot.u, &ballot.v].map(|distances| {
            changes.clear();
            changes.extend(slopes.iter().zip(distances).map(|(slope, distance)| slope * distance));
            ballot.tally(level, changes, &mut tally.sums);
            let growth: f64 = tally.sums[..outputs].iter().sum();
            // The quotient rule.
            rates.clear();
            rates.extend(
                tally.sums[usize::from(regression)..]
                    .iter()
                    .zip(&*shares)
                    .map(|(change, share)| (change - share * growth) / weight),
            );
            if regression {
                loss.slope(shares[0]) * rates[0]
            } else {
                loss.slope_of_shares(own, shares, rates)
            }
        });
        [value, by_alpha, by_beta]
    }
}
