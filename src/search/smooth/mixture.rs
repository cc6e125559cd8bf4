//! A kernel as a *mixture*: a short sum of exponentials, `K(D) = sum c exp(-s D)`.
//!
//! Each term is the radial kernel at `(s alpha, s beta)`, so the same moments serve them all. The
//! rates `s` follow from the kernel, and the coefficients `c` from least squares on the relative
//! error, at far more distances than there are terms.

use std::ops::RangeInclusive;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::{factor, solve};
use faer::{Mat, MatMut, MatRef, Par};

use super::RELATIVE_ERROR;
use crate::Kernel;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied};
use crate::runtime::simd::*;

/// The relative error allowed in a weight.
const WEIGHT_ERROR: f64 = RELATIVE_ERROR / 10.0;
/// Kernels with heavy tails are fitted down to this weight. Below it their error is absolute.
const LEAST_WEIGHT: f64 = 6e-6;
/// The numbers of terms that are tried. With more, direct sums are seldom slower.
const TERMS: RangeInclusive<usize> = 8..=64;
/// Distances that are fitted: six or more for each term.
const SAMPLES: usize = 400;

pub(super) struct Term {
    pub(super) rate: f64,
    pub(super) coefficient: f64,
    /// The distance from which this term may be left out.
    pub(super) negligible_from: f64,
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
            _ if kernel.is_radial() => {
                let terms =
                    vec![Term { rate: 1.0, coefficient: 1.0, negligible_from: f64::INFINITY }];
                Ok(Some(Self { terms, range: 0.0..=f64::INFINITY, has_tail: true }))
            }
            // cosh(D)^-p is exp(-p D) times a smooth function of exp(-2 D). That function is nearly
            // linear below D = 0.001, and constant to within rounding from D = 20.
            Kernel::ReverseCosh { exponent } => {
                let rate = |term: usize, _| exponent + 2.0 * term as f64;
                Self::fit(kernel, 0.0..=f64::INFINITY, [1e-3, 20.0], rate, level)
            }
            // These two are integrals of exponentials over all rates. The least rate that matters
            // is a little below the slope of ln K at the far end, and the greatest has all but
            // died out at the near end. The factors are those that needed the fewest terms.
            Kernel::Cauchy => {
                let rate = geometric(0.5 / farthest.min(1.0 / LEAST_WEIGHT), 18.0, 0.0);
                Self::fit(kernel, 0.0..=farthest, [1e-3, farthest], rate, level)
            }
            Kernel::Exponential { exponent } if exponent < 1.0 => {
                let nearest = nearest.clamp(1e-6, 0.1);
                let far = farthest.min((-LEAST_WEIGHT.ln()).powf(1.0 / exponent));
                let slope = exponent * far.powf(exponent - 1.0);
                let rate = geometric(0.4 * slope, 10.0 / nearest, exponent.min(0.7));
                Self::fit(kernel, nearest..=farthest, [nearest, farthest], rate, level)
            }
            // A kernel that falls faster than any exponential is no sum of them.
            _ => Ok(None),
        }
    }

    /// The mean kernel weight below which the mixture's error is no longer small.
    pub(super) fn least_weight(&self) -> f64 {
        if self.has_tail { 0.0 } else { LEAST_WEIGHT }
    }

    /// The shortest mixture whose rates are `rate(term, terms)`. It is fitted at the start of its
    /// `range`, and at distances between `first` and `last`.
    fn fit(
        kernel: Kernel,
        range: RangeInclusive<f64>,
        [first, last]: [f64; 2],
        rate: impl Fn(usize, usize) -> f64,
        level: Level,
    ) -> Result<Option<Self>> {
        let (has_tail, distance) = (!kernel.has_heavy_tail(), geometric(first, last, 0.0));
        let mut distances: [f64; SAMPLES] = std::array::from_fn(|sample| distance(sample, SAMPLES));
        distances[0] = *range.start();
        let mut weights = distances;
        kernel.apply_relative(level, &mut weights, 0.0);
        let units = weights.map(|weight| weight.max(if has_tail { 0.0 } else { LEAST_WEIGHT }));
        let wanted: [f64; SAMPLES] = std::array::from_fn(|sample| weights[sample] / units[sample]);
        let mut count = *TERMS.start();
        while TERMS.contains(&count) {
            let column = |term| {
                let rate = rate(term, count);
                let mut column = distances.map(|distance| rate * distance);
                Kernel::Radial.apply_relative(level, &mut column, 0.0);
                column.iter_mut().zip(&units).for_each(|(value, unit)| *value /= unit);
                column
            };
            let design = (0..count).map(column).try_vec()?;
            let coefficients = least_squares(design.as_flattened(), wanted)?;
            let share = |term: usize, sample: usize| coefficients[term] * design[term][sample];
            let fitted = |sample| (0..count).map(|term| share(term, sample)).sum::<f64>();
            let errors = (0..SAMPLES).map(|sample| (fitted(sample) - wanted[sample]).abs());
            let error = errors.max_by(f64::total_cmp).unwrap_or(f64::NAN);
            if error <= WEIGHT_ERROR {
                let terms = (0..count).map(|term| {
                    // Twenty such terms may be left out together.
                    let matters = |&sample: &usize| share(term, sample).abs() > WEIGHT_ERROR / 20.0;
                    let end = (0..SAMPLES).rfind(matters).map_or(0, |last| last + 1);
                    let negligible_from = distances.get(end).copied().unwrap_or(f64::INFINITY);
                    Term {
                        rate: rate(term, count),
                        coefficient: coefficients[term],
                        negligible_from,
                    }
                });
                return Ok(Some(Self { terms: terms.collect(), range, has_tail }));
            }
            // No term gains more than a decimal digit.
            count += ((error / WEIGHT_ERROR).log10() as usize).clamp(1, *TERMS.end());
        }
        Ok(None)
    }
}

/// The `index`-th of `count` values from `first` to `last`. Their logarithms are evenly spaced, or
/// with a `curvature` up to 1, closer at first.
fn geometric(first: f64, last: f64, curvature: f64) -> impl Fn(usize, usize) -> f64 {
    move |index, count| {
        let x = index as f64 / (count - 1) as f64;
        first * (last / first).powf(x * (1.0 - curvature + curvature * x))
    }
}

/// Solves by QR, as the columns are close to dependent. The result starts with the coefficients.
fn least_squares(design: &[f64], mut wanted: [f64; SAMPLES]) -> Result<[f64; SAMPLES]> {
    let (columns, mut factors) = (design.len() / SAMPLES, copied(design)?);
    // Blocks of one column: the matrix is small, and faer then allocates nothing large.
    let mut reflections = Mat::<f64>::zeros(1, columns);
    let to_factor =
        factor::qr_in_place_scratch::<f64>(SAMPLES, columns, 1, Par::Seq, Default::default());
    let to_solve = solve::solve_lstsq_in_place_scratch::<f64>(SAMPLES, columns, 1, 1, Par::Seq);
    let mut memory = MemBuffer::new(to_factor.or(to_solve));
    let stack = MemStack::new(&mut memory);
    let matrix = MatMut::from_column_major_slice_mut(&mut factors, SAMPLES, columns);
    factor::qr_in_place(matrix, reflections.as_mut(), Par::Seq, stack, Default::default());
    let matrix = MatRef::from_column_major_slice(&factors, SAMPLES, columns);
    let right = MatMut::from_column_major_slice_mut(&mut wanted, SAMPLES, 1);
    solve::solve_lstsq_in_place(matrix, reflections.as_ref(), matrix, right, Par::Seq, stack);
    Ok(wanted)
}
