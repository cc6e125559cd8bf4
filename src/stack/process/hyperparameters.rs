//! Learns the metric, the covariance and the warp, by Adam on the marginal likelihood of blocks.
//!
//! Normal priors shrink the log length scales to their mean, and the shear and the warp to 0.

use rand_mt::Mt;

use super::Hyperparameters;
use super::likelihood::{AXES, Likelihood, WARP, covariance};
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::into_matrix;
use crate::solve::adam::Adam;
use crate::stack::metric::Metric;
use crate::stack::numbers::{inner, mean};

/// The number of steps grows with the square root of the rows, between these bounds.
const LEAST_STEPS: usize = 60;
const MOST_STEPS: usize = 240;
/// Adam's first step for the logarithms, which must travel several units in all.
const RATE: f64 = 0.25;
/// The rank shares' step, as a share of that.
const RANK_RATE: f64 = 0.3;
/// The same for the shear, whose entries share one step size so that noise moves them little.
const SHEAR_RATE: f64 = 0.3;
/// The priors' precisions: of a log length scale about the others', and of an entry of the shear.
const LENGTH_PRIOR: f64 = 1.0;
const SHEAR_PRIOR: f64 = 3.0;
/// At this warp, its slopes at the two ends of the range differ 400-fold.
const MAX_WARP: f64 = 6.0;

/// The hyperparameters, on a scale where averaging makes sense.
#[derive(Clone)]
pub(in crate::stack) struct Estimate {
    initial: Metric,
    parameters: Vec<f64>,
}

impl Estimate {
    pub(in crate::stack) fn fit(
        sample: &Sample,
        initial: Metric,
        train: &[usize],
        seed: u32,
        control: &Control,
    ) -> Result<Self> {
        let width = initial.width();
        let mut parameters = vec![0.0; AXES + width * (2 + width)];
        // Mostly smooth and long-range, with little noise and no warp.
        parameters[..AXES].copy_from_slice(&[-2.0, -1.5, 0.0, 0.0, -2.5, 0.0]);
        // Length scales of sqrt(width) put typical rows about 1 apart.
        parameters[AXES..][..width].fill(-0.5 * (width as f64).ln());
        parameters[AXES + width..][..width].fill(0.5);
        let mut estimate = Self { initial, parameters };
        if width > 0 {
            let mut likelihood = Likelihood::new(sample, &estimate.initial, train, seed)?;
            estimate.descend(&mut likelihood, Mt::new(seed), control)?;
        }
        Ok(estimate)
    }

    /// The mean of several, with the median of each rank share, if they use the same columns.
    pub(in crate::stack) fn average(all: &[&Self]) -> Option<Self> {
        let mut average = (*all.first()?).clone();
        if all.iter().any(|other| other.initial.axes.columns != average.initial.axes.columns) {
            return None;
        }
        let width = average.initial.width();
        let (rank_shares, shear) = (AXES + width, AXES + 2 * width);
        for index in 0..average.parameters.len() {
            let values = all.iter().map(|estimate| estimate.parameters[index]);
            average.parameters[index] = if index < rank_shares {
                mean(values)
            } else if index < shear {
                // A linear column needs a share of exactly 0, which one stray estimate would spoil.
                let mut values: Vec<f64> = values.collect();
                values.sort_unstable_by(f64::total_cmp);
                values[(values.len() - 1) / 2]
            } else {
                // The mean is of the products `(I + shear) / length`, so that a direction that
                // every estimate ignores stays ignored.
                let (row, column) = ((index - shear) / width, (index - shear) % width);
                let (identity, log) = (f64::from(row == column), average.parameters[AXES + row]);
                let ratios =
                    all.iter().map(|estimate| (estimate.parameters[AXES + row] - log).exp());
                mean(ratios.zip(values).map(|(ratio, value)| ratio * (identity + value))) - identity
            };
        }
        Some(average)
    }

    pub(in crate::stack) fn hyperparameters(&self) -> Hyperparameters {
        let (mut metric, width) = (self.initial.clone(), self.initial.width());
        let (inverse_lengths, rest) = self.parameters[AXES..].split_at(width);
        metric.axes.inverse_lengths = inverse_lengths.iter().map(|log| log.exp()).collect();
        metric.axes.rank_shares.copy_from_slice(&rest[..width]);
        metric.shear = into_matrix(rest[width..].to_vec(), width, width);
        let (covariance, warp) = (covariance(&self.parameters), self.parameters[WARP]);
        Hyperparameters { metric, covariance, warp }
    }

    fn descend(
        &mut self,
        likelihood: &mut Likelihood,
        mut random: Mt,
        control: &Control,
    ) -> Result<()> {
        let (width, parameters) = (self.initial.width(), &mut self.parameters);
        let (rank_shares, shear) = (AXES + width, AXES + 2 * width);
        let mut moments = vec![[0.0; 2]; parameters.len()];
        let steps = (3 * likelihood.rows.len().isqrt() / 2)
            .clamp(LEAST_STEPS, MOST_STEPS)
            .min(likelihood.rows.len());
        for step in 1..=steps {
            control.check()?;
            let block = likelihood.block(parameters, &mut random);
            let mut slopes = likelihood.gradient(control.level, parameters, &block)?;
            // The priors count once for the whole table, of which a block is a part.
            let part = block.len() as f64 / likelihood.rows.len() as f64;
            let center = mean(parameters[AXES..rank_shares].iter().copied());
            for (index, (slope, parameter)) in slopes.iter_mut().zip(&*parameters).enumerate() {
                *slope += part
                    * match index {
                        _ if index >= shear => SHEAR_PRIOR * width as f64 * parameter,
                        _ if index >= rank_shares => 4.0 * (parameter - 0.5),
                        _ if index >= AXES => LENGTH_PRIOR * (parameter - center),
                        WARP => *parameter,
                        _ => 0.0,
                    };
            }
            let shared = inner(&slopes[shear..], &slopes[shear..]) / width as f64;
            // Small betas suit so few steps.
            let adam = Adam::at(step as f64, [0.7, 0.9], 0.01);
            let rate = RATE * (2.0 * (1.0 - (step - 1) as f64 / steps as f64)).min(1.0);
            for (index, (parameter, moments)) in parameters.iter_mut().zip(&mut moments).enumerate()
            {
                let (relative_rate, low, high) = match index {
                    _ if index >= shear => (SHEAR_RATE, -10.0, 10.0),
                    _ if index >= rank_shares => (RANK_RATE, 0.0, 1.0),
                    WARP => (1.0, -MAX_WARP, MAX_WARP),
                    _ => (1.0, -15.0, 8.0),
                };
                let square = if index >= shear { shared } else { slopes[index].powi(2) };
                let stride = rate * relative_rate * adam.direction(moments, slopes[index], square);
                *parameter = (*parameter - stride).clamp(low, high);
            }
        }
        Ok(())
    }
}
