//! The steps of a base model. [`Step::width`] checks one, and after that [`Step::apply`] cannot panic.

use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use super::columns::Sources;
use super::kernel::KernelMachine;
use super::neighbours::NearestNeighbours;
use super::trees::Forest;
use crate::Encoder;
use crate::formula::aggregate::argmax;
use crate::runtime::error::{Error, Result, require, require_size};
use crate::runtime::memory::{Grow, copied_matrix, zero_matrix};
use crate::runtime::simd::{Level, dispatch, dot};
use crate::runtime::stored;
use crate::solve::softmax::softmax;

/// The most columns between two steps. Without a limit, a short file could double them many times.
const MAX_WIDTH: usize = 100_000;

/// Steps that run one after another.
#[derive(Serialize, Deserialize)]
pub(super) struct Steps(#[serde(with = "stored::list")] Vec<Step>);

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    Encode(Encoder),
    /// Picks columns, and looks up their levels.
    Columns(Sources),
    /// Runs each list on the same rows, and sets their outputs side by side.
    Join(#[serde(with = "stored::list")] Vec<Steps>),
    /// Refuses a gap, as a library does that cannot take one.
    Complete,
    /// Combines each column with its own number.
    ByColumn(Operation, #[serde(with = "stored::floats")] Vec<f64>),
    Apply(Function),
    /// `intercepts + weights x`, with a row of `weights` for each output.
    Linear {
        #[serde(with = "stored::matrix")]
        weights: Array2<f64>,
        #[serde(with = "stored::floats")]
        intercepts: Vec<f64>,
    },
    Kernel(KernelMachine),
    Neighbours(NearestNeighbours),
    Trees(Forest),
    Softmax,
    /// Divides each row by its sum.
    Normalise,
    /// The position of each row's first largest value.
    Argmax,
}

/// Of a value x and its column's number c. Only `Fill` changes a gap.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Operation {
    Add,
    Multiply,
    Divide,
    AtLeast,
    AtMost,
    /// c in place of a gap.
    Fill,
    /// Beyond ±c, the excess e becomes `ln(1 + e) / 8`.
    Compress,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Function {
    Exp,
    Logistic,
    /// 1 above zero, and else 0.
    Positive,
    /// To the nearest whole number, and the even one of two.
    Round,
    /// To the nearest 32-bit float.
    Float32,
}

impl Steps {
    pub(super) fn width(&self, inputs: usize) -> Result<usize> {
        self.0.iter().try_fold(inputs, |inputs, step| {
            let width = step.width(inputs)?;
            let allowed = (1..=MAX_WIDTH).contains(&width);
            require(allowed, "a base model's columns", "1 to 100,000", width as f64).map(|()| width)
        })
    }

    pub(super) fn apply(&self, rows: Array2<f64>, level: Level) -> Result<Array2<f64>> {
        self.0.iter().try_fold(rows, |rows, step| step.apply(rows, level))
    }
}

impl Step {
    fn width(&self, inputs: usize) -> Result<usize> {
        let takes = |expected| require_size("the inputs of a step", expected, inputs);
        match self {
            Self::Encode(encoder) => {
                encoder.check().and(takes(encoder.columns().len())).map(|()| encoder.width())
            }
            Self::Columns(sources) => sources.width(inputs),
            Self::Join(branches) => branches.iter().map(|steps| steps.width(inputs)).sum(),
            Self::ByColumn(_, numbers) => takes(numbers.len()).map(|()| inputs),
            Self::Linear { weights, intercepts } => {
                require_size("intercepts", weights.nrows(), intercepts.len())?;
                takes(weights.ncols()).map(|()| weights.nrows())
            }
            Self::Kernel(machine) => machine.width(inputs),
            Self::Neighbours(neighbours) => neighbours.width(inputs),
            Self::Trees(forest) => forest.width(inputs),
            Self::Complete | Self::Apply(_) | Self::Softmax | Self::Normalise => Ok(inputs),
            Self::Argmax => Ok(1),
        }
    }

    fn apply(&self, mut matrix: Array2<f64>, level: Level) -> Result<Array2<f64>> {
        match self {
            Self::Encode(encoder) => return encoder.encode(matrix.view()),
            Self::Columns(sources) => return sources.apply(&matrix),
            Self::Join(branches) => return join(branches, &matrix, level),
            Self::Linear { weights, intercepts } => {
                return map_rows(&matrix, intercepts.len(), |row, out| {
                    for ((out, weights), intercept) in
                        out.iter_mut().zip(rows(weights)).zip(intercepts)
                    {
                        *out = dot(level, row, weights) + intercept;
                    }
                });
            }
            Self::Kernel(machine) => return machine.apply(&matrix, level),
            Self::Neighbours(neighbours) => return neighbours.apply(&matrix, level),
            Self::Trees(forest) => return forest.apply(&matrix, level),
            Self::Argmax => {
                return map_rows(&matrix, 1, |row, out| {
                    out[0] = if has_gap(row) { f64::NAN } else { argmax(row.into()) as f64 };
                });
            }
            Self::Complete if rows(&matrix).any(has_gap) => {
                return Err(Error::Numerical("it takes no gaps (NaN) in its inputs"));
            }
            Self::Complete => {}
            Self::ByColumn(operation, numbers) => {
                dispatch!(level, _ => operation.apply(&mut matrix, numbers))
            }
            Self::Apply(function) => dispatch!(level, _ => function.apply(&mut matrix)),
            Self::Softmax => rows_mut(&mut matrix).for_each(softmax),
            Self::Normalise => rows_mut(&mut matrix).for_each(|row| {
                let total: f64 = row.iter().sum();
                row.iter_mut().for_each(|share| *share /= total);
            }),
        }
        Ok(matrix)
    }
}

impl Operation {
    #[inline(always)]
    fn apply(self, matrix: &mut Array2<f64>, numbers: &[f64]) {
        #[inline(always)]
        fn each(matrix: &mut Array2<f64>, numbers: &[f64], operation: impl Fn(f64, f64) -> f64) {
            for row in rows_mut(matrix) {
                for (x, &c) in row.iter_mut().zip(numbers) {
                    *x = operation(*x, c);
                }
            }
        }
        match self {
            Self::Add => each(matrix, numbers, |x, c| x + c),
            Self::Multiply => each(matrix, numbers, |x, c| x * c),
            Self::Divide => each(matrix, numbers, |x, c| x / c),
            Self::AtLeast => each(matrix, numbers, |x, c| if x < c { c } else { x }),
            Self::AtMost => each(matrix, numbers, |x, c| if x > c { c } else { x }),
            Self::Fill => each(matrix, numbers, |x, c| if x.is_nan() { c } else { x }),
            Self::Compress => each(matrix, numbers, |x, c| {
                if x.abs() > c { (c + (x.abs() - c).ln_1p() / 8.0).copysign(x) } else { x }
            }),
        }
    }
}

impl Function {
    #[inline(always)]
    fn apply(self, matrix: &mut Array2<f64>) {
        #[inline(always)]
        fn each(matrix: &mut Array2<f64>, function: impl Fn(f64) -> f64) {
            for x in matrix.as_slice_mut().expect("it is row-major") {
                *x = function(*x);
            }
        }
        match self {
            Self::Exp => each(matrix, f64::exp),
            Self::Logistic => each(matrix, |x| 1.0 / (1.0 + (-x).exp())),
            Self::Positive => each(matrix, |x| f64::from(x > 0.0)),
            Self::Round => each(matrix, f64::round_ties_even),
            Self::Float32 => each(matrix, |x| f64::from(x as f32)),
        }
    }
}

fn join(branches: &[Steps], matrix: &Array2<f64>, level: Level) -> Result<Array2<f64>> {
    let mut parts = Vec::new();
    for steps in branches {
        parts.try_push(steps.apply(copied_matrix(matrix.view())?, level)?)?;
    }
    let mut joined = zero_matrix(matrix.nrows(), parts.iter().map(Array2::ncols).sum())?;
    let mut start = 0;
    for part in parts {
        joined.slice_mut(s![.., start..start + part.ncols()]).assign(&part);
        start += part.ncols();
    }
    Ok(joined)
}

fn has_gap(row: &[f64]) -> bool {
    row.iter().fold(false, |any, x| any | x.is_nan())
}

/// The rows of a row-major matrix that has columns.
pub(super) fn rows(matrix: &Array2<f64>) -> std::slice::ChunksExact<'_, f64> {
    matrix.as_slice().expect("it is row-major").chunks_exact(matrix.ncols())
}

pub(super) fn rows_mut(matrix: &mut Array2<f64>) -> std::slice::ChunksExactMut<'_, f64> {
    let width = matrix.ncols();
    matrix.as_slice_mut().expect("it is row-major").chunks_exact_mut(width)
}

/// A new matrix, in which `write` fills the `width` zeros of each row.
pub(super) fn map_rows(
    matrix: &Array2<f64>,
    width: usize,
    mut write: impl FnMut(&[f64], &mut [f64]),
) -> Result<Array2<f64>> {
    let mut out = zero_matrix(matrix.nrows(), width)?;
    rows(matrix).zip(rows_mut(&mut out)).for_each(|(row, out)| write(row, out));
    Ok(out)
}
