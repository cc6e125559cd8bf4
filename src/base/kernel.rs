//! Kernel machines: `intercept + sum of c K(x, point)`, as in support vector machines and kernel ridge.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::points::Points;
use super::step::{map_rows, rows};
use crate::runtime::error::{Result, require};
use crate::runtime::memory::zeros;
use crate::runtime::simd::*;
use crate::runtime::stored;

#[derive(Serialize, Deserialize)]
pub(super) struct KernelMachine {
    points: Points,
    kernel: Kernel,
    #[serde(with = "stored::list")]
    sums: Vec<Sum>,
    /// One for each output.
    #[serde(with = "stored::floats")]
    intercepts: Vec<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kernel {
    /// `exp(-gamma d)`, for the points' distance d.
    Exponential { gamma: f64 },
    /// `(gamma x.point + offset)^degree`
    Polynomial { gamma: f64, offset: f64, degree: f64 },
    /// `tanh(gamma x.point + offset)`
    Sigmoid { gamma: f64, offset: f64 },
}

/// What adjacent points add to one output. Each pair of an SVC's classes needs only its own points.
#[derive(Serialize, Deserialize)]
struct Sum {
    output: usize,
    first_point: usize,
    #[serde(with = "stored::floats")]
    coefficients: Vec<f64>,
}

impl KernelMachine {
    pub(super) fn width(&self, inputs: usize) -> Result<usize> {
        self.points.check(inputs)?;
        for Sum { output, first_point, coefficients } in &self.sums {
            let end = first_point.saturating_add(coefficients.len());
            require(end <= self.points.len(), "a coefficient", "a point's", end as f64)?;
            require(*output < self.intercepts.len(), "a sum", "an output's", *output as f64)?;
        }
        Ok(self.intercepts.len())
    }

    pub(super) fn apply(&self, queries: &Array2<f64>, level: Level) -> Result<Array2<f64>> {
        match self.kernel {
            Kernel::Exponential { gamma } => {
                self.points.map_distances(queries, self.intercepts.len(), level, |line, out| {
                    dispatch!(level, simd => for at in offsets(line.len()) {
                        store(exp(simd, load_or(simd, line, at, 0.0) * -gamma), line, at);
                    });
                    self.add_up(line, out, level);
                })
            }
            Kernel::Polynomial { gamma, offset, degree } => {
                self.of_products(queries, level, |product| (gamma * product + offset).powf(degree))
            }
            Kernel::Sigmoid { gamma, offset } => {
                self.of_products(queries, level, |product| (gamma * product + offset).tanh())
            }
        }
    }

    fn of_products(
        &self,
        queries: &Array2<f64>,
        level: Level,
        kernel: impl Fn(f64) -> f64,
    ) -> Result<Array2<f64>> {
        let mut line = zeros::<f64>(self.points.len())?;
        map_rows(queries, self.intercepts.len(), |query, out| {
            for (value, point) in line.iter_mut().zip(rows(&self.points.rows)) {
                *value = kernel(dot(level, query, point));
            }
            self.add_up(&line, out, level);
        })
    }

    fn add_up(&self, kernel_values: &[f64], out: &mut [f64], level: Level) {
        out.copy_from_slice(&self.intercepts);
        for Sum { output, first_point, coefficients } in &self.sums {
            let values = &kernel_values[*first_point..][..coefficients.len()];
            out[*output] += dot(level, values, coefficients);
        }
    }
}
