//! A kernel as a *mixture*: a short sum of exponentials, `K(D) = sum c exp(-s D)`.
//!
//! Each term is the radial kernel at `(s alpha, s beta)`, so the same moments serve them all. The
//! rates `s` follow from the kernel, and the coefficients `c` from least squares on the relative
//! error, which is then checked at far more distances than there are terms.

use std::ops::RangeInclusive;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::{factor, solve};
use faer::{Mat, MatMut, MatRef, Par};

use crate::Kernel;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied};
use crate::runtime::simd::*;

/// The relative error allowed in a weight: a tenth of what is allowed in a sum.
const TOLERANCE: f64 = 1e-10;
/// A term is left out where its share of every weight is below this.
const FADED: f64 = TOLERANCE / 20.0;
/// Kernels without an exponential tail are fitted to this weight. Below it their error is absolute.
const FAINT: f64 = 6e-6;
/// The numbers of terms that are tried. With more, direct sums are seldom slower.
const TERMS: RangeInclusive<usize> = 8..=64;
/// Distances that are fitted: six or more for each term.
const SAMPLES: usize = 400;
/// Up to this distance, a kernel that is smooth at zero needs one sample only.
const FLAT: f64 = 1e-3;
/// From this distance on, `cosh` is an exponential to within rounding.
const EXPONENTIAL: f64 = 20.0;

pub(super) struct Term {
    pub(super) rate: f64,
    pub(super) coefficient: f64,
    /// The distance from which this term may be left out.
    pub(super) fades_at: f64,
}

pub(super) struct Mixture {
    /// By rising rate.
    pub(super) terms: Vec<Term>,
    /// The distances at which it holds.
    pub(super) range: RangeInclusive<f64>,
    /// Whether the first term is the kernel's own tail. Distances can then be measured from the
    /// nearest, which changes all weights by one factor and keeps them from underflowing.
    pub(super) has_tail: bool,
}

impl Mixture {
    /// A mixture that holds at least from `nearest` to `farthest`, if a short one exists.
    pub(super) fn of(
        kernel: Kernel,
        nearest: f64,
        farthest: f64,
        level: Level,
    ) -> Result<Option<Self>> {
        let farthest = farthest.max(1.0);
        match kernel {
            _ if kernel.separates() => {
                let terms = vec![Term { rate: 1.0, coefficient: 1.0, fades_at: f64::INFINITY }];
                Ok(Some(Self { terms, range: 0.0..=f64::INFINITY, has_tail: true }))
            }
            // cosh(D)^-p is exp(-p D) times a smooth function of exp(-2 D).
            Kernel::ReverseCosh { exponent } => {
                let rate = |term: usize, _| exponent + 2.0 * term as f64;
                Self::fit(kernel, 0.0..=f64::INFINITY, true, rate, level)
            }
            // These two are integrals of exponentials over all rates. The least rate that matters
            // is a little below the slope of ln K at the far end, and the greatest has all but
            // died out at the near end. The factors are those that needed the fewest terms.
            Kernel::Cauchy => {
                let rate = geometric(0.5 / farthest.min(1.0 / FAINT), 18.0, 0.0);
                Self::fit(kernel, 0.0..=farthest, false, rate, level)
            }
            Kernel::Exponential { exponent } if exponent < 1.0 => {
                let nearest = nearest.clamp(1e-6, 0.1);
                let far = farthest.min((-FAINT.ln()).powf(1.0 / exponent));
                let slope = exponent * far.powf(exponent - 1.0);
                let rate = geometric(0.4 * slope, 10.0 / nearest, exponent.min(0.7));
                Self::fit(kernel, nearest..=farthest, false, rate, level)
            }
            // A kernel that falls faster than any exponential is no sum of them.
            _ => Ok(None),
        }
    }

    /// The mean weight of a voter below which the mixture's error is no longer small.
    pub(super) fn least_weight(&self) -> f64 {
        if self.has_tail { 0.0 } else { FAINT }
    }

    /// The shortest mixture whose rates are `rate(term, terms)`.
    fn fit(
        kernel: Kernel,
        range: RangeInclusive<f64>,
        has_tail: bool,
        rate: impl Fn(usize, usize) -> f64,
        level: Level,
    ) -> Result<Option<Self>> {
        let from_zero = *range.start() == 0.0;
        let first = if from_zero { FLAT } else { *range.start() };
        let sample = geometric(first, if has_tail { EXPONENTIAL } else { *range.end() }, 0.0);
        let mut distances = (0..SAMPLES).map(|index| sample(index, SAMPLES)).try_vec()?;
        distances[0] = *range.start();
        let mut weights = copied(&distances)?;
        kernel.apply_relative(level, &mut weights, 0.0);
        let unit = |sample: usize| weights[sample].max(if has_tail { 0.0 } else { FAINT });
        let wanted = (0..SAMPLES).map(|sample| weights[sample] / unit(sample)).try_vec()?;
        let mut count = *TERMS.start();
        while TERMS.contains(&count) {
            let rates = (0..count).map(|term| rate(term, count)).try_vec()?;
            let cells =
                rates.iter().flat_map(|rate| distances.iter().map(move |distance| rate * distance));
            let mut design = cells.try_vec()?;
            Kernel::Radial.apply_relative(level, &mut design, 0.0);
            design.iter_mut().enumerate().for_each(|(cell, value)| *value /= unit(cell % SAMPLES));
            let coefficients = least_squares(&design, &wanted)?;
            let share =
                |term: usize, sample: usize| coefficients[term] * design[term * SAMPLES + sample];
            let errors = (0..SAMPLES).map(|sample| {
                (0..count).map(|term| share(term, sample)).sum::<f64>() - wanted[sample]
            });
            let error = errors.map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN);
            if error <= TOLERANCE {
                let terms = (0..count).map(|term| {
                    let last = (0..SAMPLES).rfind(|&sample| share(term, sample).abs() > FADED);
                    let faded = distances.get(last.map_or(0, |last| last + 1));
                    Term {
                        rate: rates[term],
                        coefficient: coefficients[term],
                        fades_at: faded.copied().unwrap_or(f64::INFINITY),
                    }
                });
                return Ok(Some(Self { terms: terms.try_vec()?, range, has_tail }));
            }
            // No term gains more than a decimal digit.
            count += ((error / TOLERANCE).log10() as usize).clamp(1, *TERMS.end());
        }
        Ok(None)
    }
}

/// The `index`-th of `count` values from `first` to `last`. Their logarithms are evenly spaced, or
/// with a `bend` up to 1, closer at first.
fn geometric(first: f64, last: f64, bend: f64) -> impl Fn(usize, usize) -> f64 {
    move |index, count| {
        let x = index as f64 / (count - 1) as f64;
        first * (last / first).powf(x * (1.0 - bend + bend * x))
    }
}

/// Solves by QR, as the columns of `design` are close to dependent.
fn least_squares(design: &[f64], wanted: &[f64]) -> Result<Vec<f64>> {
    let (rows, columns) = (wanted.len(), design.len() / wanted.len());
    let (mut factors, mut solution) = (copied(design)?, copied(wanted)?);
    // Blocks of one column: the matrix is small, and faer then allocates nothing.
    let mut reflections = Mat::<f64>::zeros(1, columns);
    let room = factor::qr_in_place_scratch::<f64>(rows, columns, 1, Par::Seq, Default::default());
    let mut memory = MemBuffer::new(room.or(solve::solve_lstsq_in_place_scratch::<f64>(
        rows,
        columns,
        1,
        1,
        Par::Seq,
    )));
    let stack = MemStack::new(&mut memory);
    let matrix = MatMut::from_column_major_slice_mut(&mut factors, rows, columns);
    factor::qr_in_place(matrix, reflections.as_mut(), Par::Seq, stack, Default::default());
    let matrix = MatRef::from_column_major_slice(&factors, rows, columns);
    let right = MatMut::from_column_major_slice_mut(&mut solution, rows, 1);
    solve::solve_lstsq_in_place(matrix, reflections.as_ref(), matrix, right, Par::Seq, stack);
    solution.truncate(columns);
    Ok(solution)
}
