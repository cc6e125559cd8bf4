//! Learns the metric, the covariance and the warp, by Adam on the marginal likelihood of blocks.
//!
//! Priors pull the stretches together, and the shear and the warp towards none.

use rand_mt::Mt;

use super::Lesson;
use super::likelihood::{AXES, Study, WARP, covariance};
use super::response::MAX_WARP;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, into_matrix, zeros};
use crate::stack::metric::Metric;
use crate::stack::numbers::{inner, mean};

/// More rows can teach more: the steps grow with their square root, between these bounds.
const LEAST_STEPS: usize = 60;
const MOST_STEPS: usize = 240;
/// Adam's first step for the logarithms, which must travel several units in all.
const RATE: f64 = 0.25;
const BEND_RATE: f64 = 0.3;
/// The same for the shear, whose entries share one step size so that noise moves them little.
const SHEAR_RATE: f64 = 0.3;
/// The priors' precisions: of a log stretch about the others', and of an entry of the shear.
const STRETCH_PRIOR: f64 = 1.0;
const SHEAR_PRIOR: f64 = 3.0;
/// Typical rows start about this far apart.
const FIRST_DISTANCE: f64 = 1.0;

/// Everything that is learned, on a scale where averaging makes sense.
#[derive(Clone)]
pub(in crate::stack) struct Learned {
    surveyed: Metric,
    parameters: Vec<f64>,
}

impl Learned {
    pub(in crate::stack) fn new(
        sample: &Sample,
        surveyed: Metric,
        teachers: &[usize],
        seed: u32,
        control: &Control,
    ) -> Result<Self> {
        let width = surveyed.width();
        let mut parameters = zeros(AXES + width * (2 + width))?;
        parameters[..AXES].copy_from_slice(&[-2.0, -1.5, 0.0, 0.0, -2.5, 0.0]);
        parameters[AXES..][..width].fill((FIRST_DISTANCE / (width as f64).sqrt()).ln());
        parameters[AXES + width..][..width].fill(0.5);
        let mut learned = Self { surveyed, parameters };
        if width > 0 {
            let mut study = Study::new(sample, &learned.surveyed, teachers, seed)?;
            learned.descend(&mut study, Mt::new(seed), control)?;
        }
        Ok(learned)
    }

    /// The mean of several, if they use the same columns.
    pub(in crate::stack) fn average(all: &[&Self]) -> Option<Self> {
        let mut average = (*all.first()?).clone();
        if all.iter().any(|other| other.surveyed.axes.columns != average.surveyed.axes.columns) {
            return None;
        }
        for (place, parameter) in average.parameters.iter_mut().enumerate() {
            *parameter = mean(all.iter().map(|learned| learned.parameters[place]));
        }
        Some(average)
    }

    pub(in crate::stack) fn lesson(&self) -> Result<Lesson> {
        let (mut metric, width) = (self.surveyed.clone(), self.surveyed.width());
        let (stretches, rest) = self.parameters[AXES..].split_at(width);
        metric.axes.stretches = stretches.iter().map(|log| log.exp()).try_vec()?;
        metric.axes.bends.copy_from_slice(&rest[..width]);
        metric.shear = into_matrix(rest[width..].iter().copied().try_vec()?, width, width);
        Ok(Lesson {
            metric,
            covariance: covariance(&self.parameters),
            warp: self.parameters[WARP].clamp(-MAX_WARP, MAX_WARP),
        })
    }

    fn descend(&mut self, study: &mut Study, mut random: Mt, control: &Control) -> Result<()> {
        let (width, parameters) = (self.surveyed.width(), &mut self.parameters);
        let (bends, shear) = (AXES + width, AXES + 2 * width);
        let (mut momentum, mut energy) =
            (zeros::<f64>(parameters.len())?, zeros::<f64>(shear + 1)?);
        let steps =
            (3 * study.rows.len().isqrt() / 2).clamp(LEAST_STEPS, MOST_STEPS).min(study.rows.len());
        for step in 1..=steps {
            control.check()?;
            let block = study.block(parameters, &mut random)?;
            let mut slopes = study.gradient(control.level, parameters, &block)?;
            // The priors count once for the whole table, of which a block is a part.
            let part = block.len() as f64 / study.rows.len() as f64;
            let usual = mean(parameters[AXES..bends].iter().copied());
            for (place, (slope, parameter)) in slopes.iter_mut().zip(&*parameters).enumerate() {
                *slope += part
                    * match place {
                        _ if place >= shear => SHEAR_PRIOR * width as f64 * parameter,
                        _ if place >= bends => 4.0 * (parameter - 0.5),
                        _ if place >= AXES => STRETCH_PRIOR * (parameter - usual),
                        WARP => *parameter,
                        _ => 0.0,
                    };
            }
            let shared = inner(&slopes[shear..], &slopes[shear..]) / width as f64;
            let squares = slopes[..shear].iter().map(|slope| slope * slope).chain([shared]);
            // Short memories suit so few steps.
            let (recent, lasting) =
                (0.3 / (1.0 - 0.7f64.powi(step as i32)), 0.1 / (1.0 - 0.9f64.powi(step as i32)));
            energy
                .iter_mut()
                .zip(squares)
                .for_each(|(energy, square)| *energy += lasting * (square - *energy));
            let rate = RATE * (2.0 * (1.0 - (step - 1) as f64 / steps as f64)).min(1.0);
            for (place, (parameter, momentum)) in
                parameters.iter_mut().zip(&mut momentum).enumerate()
            {
                *momentum += recent * (slopes[place] - *momentum);
                let (pace, low, high) = match place {
                    _ if place >= shear => (SHEAR_RATE, -10.0, 10.0),
                    _ if place >= bends => (BEND_RATE, 0.0, 1.0),
                    WARP => (1.0, -MAX_WARP, MAX_WARP),
                    _ => (1.0, -15.0, 8.0),
                };
                let stride = rate * pace * *momentum / (energy[place.min(shear)].sqrt() + 0.01);
                *parameter = (*parameter - stride).clamp(low, high);
            }
        }
        Ok(())
    }
}
