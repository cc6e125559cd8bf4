//! Vector `exp`, `ln` and `pow`, good to a few units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{Vector, each, splat};
use fearless_simd::prelude::*;

/// Adding this rounds a small float to an integer, which lands in the low mantissa bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// ln 2 in two parts; multiples of the first are exact.
const LN_2_HIGH: f64 = f64::from_bits(0x3FE6_2E42_FEE0_0000);
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

/// `exp r` for `|r| <= ln 2 / 2`: one plus `r` times the Chebyshev series of `(exp r - 1) / r`.
const EXP_SERIES: [f64; 11] = [
    1.0,
    1.0000000000000013,
    0.5000000000000006,
    0.16666666666615634,
    0.04166666666657312,
    0.008333333367317994,
    0.0013888888932495963,
    0.00019841190638194759,
    2.480150433805519e-05,
    2.7632644916066987e-06,
    2.762636083441051e-07,
];
/// The Chebyshev series of `2 atanh(s) / s` for `|s| < 0.172`, in powers of `s^2`.
const ATANH_SERIES: [f64; 7] = [
    2.0000000000000004,
    0.6666666666655234,
    0.4000000006197017,
    0.28571415987800264,
    0.22223436740950572,
    0.18121867867412747,
    0.16838417364590869,
];

/// A polynomial of even degree. Even and odd terms go apart, so two short dependency chains overlap.
#[inline(always)]
fn polynomial<S: Simd, const TERMS: usize, const N: usize>(
    simd: S,
    terms: &[f64; TERMS],
    x: [Vector<S>; N],
) -> [Vector<S>; N] {
    let square = each!(simd, |i| x[i] * x[i]; N);
    let mut even = each!(simd, |i| square[i].mul_add(terms[TERMS - 1], terms[TERMS - 3]); N);
    let mut odd = [splat(simd, terms[TERMS - 2]); N];
    for pair in (0..TERMS / 2 - 1).rev() {
        even = each!(simd, |i| even[i].mul_add(square[i], terms[2 * pair]); N);
        odd = each!(simd, |i| odd[i].mul_add(square[i], terms[2 * pair + 1]); N);
    }
    each!(simd, |i| odd[i].mul_add(x[i], even[i]); N)
}

/// Results that would be subnormal are zero, and those that would overflow stay near 1e308.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    exp_each(simd, [x])[0]
}

/// [`exp`] of several vectors, step by step. One alone waits on its own chain half of the time.
#[inline(always)]
pub(crate) fn exp_each<S: Simd, const N: usize>(simd: S, x: [Vector<S>; N]) -> [Vector<S>; N] {
    let clamped = each!(simd, |i| x[i].min(709.0); N);
    let rounded = each!(simd, |i| clamped[i].mul_add(LOG2_E, ROUNDER); N);
    let octaves = each!(simd, |i| rounded[i] - ROUNDER; N);
    let r = each!(simd, |i| octaves[i].mul_add(-LN_2_LOW, octaves[i].mul_add(-LN_2_HIGH, clamped[i])); N);
    let series = polynomial(simd, &EXP_SERIES, r);
    each!(simd, |i| {
        let scaled = Vector::<S>::from_bits(series[i].to_bits() + (rounded[i].to_bits() << 52));
        x[i].simd_ge(-708.0).select(scaled, splat(simd, 0.0))
    }; N)
}

/// Arguments below the least normal float count as that float.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let bits = x.max(f64::MIN_POSITIVE).to_bits();
    let biased = (bits + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let mantissa = Vector::<S>::from_bits(bits - (biased << 52) + 1f64.to_bits());
    let octaves = Vector::<S>::from_bits(biased + ROUNDER.to_bits()) - (ROUNDER + 1023.0);
    // ln m = 2 atanh s.
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    octaves.mul_add(LN_2, polynomial(simd, &ATANH_SERIES, [s * s])[0] * s)
}

/// `x` to a positive power, for `x >= 0`.
#[inline(always)]
pub(crate) fn pow<S: Simd>(simd: S, x: Vector<S>, power: f64) -> Vector<S> {
    finish_pow(simd, begin_pow(simd, x, power), power)
}

/// The logarithm of [`pow`], or the power itself where that is as quick.
#[inline(always)]
pub(crate) fn begin_pow<S: Simd>(simd: S, x: Vector<S>, power: f64) -> Vector<S> {
    match power {
        1.0 => x,
        2.0 => (x * x).min(f64::MAX),
        0.5 => x.sqrt(),
        _ => x.simd_gt(0.0).select(ln(simd, x) * power, splat(simd, f64::NEG_INFINITY)),
    }
}

#[inline(always)]
pub(crate) fn finish_pow<S: Simd>(simd: S, partial: Vector<S>, power: f64) -> Vector<S> {
    if matches!(power, 1.0 | 2.0 | 0.5) { partial } else { exp(simd, partial) }
}
