//! Vector `exp`, `ln` and `pow`, good to a few units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{Vector, splat};
use fearless_simd::prelude::*;

/// Adding this rounds a small float to an integer, which lands in the low mantissa bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// ln 2 in two parts; multiples of the first are exact.
const LN_2_HIGH: f64 = f64::from_bits(0x3FE6_2E42_FEE0_0000);
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

const INVERSE_FACTORIALS: [f64; 13] = {
    let mut table = [1.0; 13];
    let mut k = 1;
    while k < table.len() {
        table[k] = table[k - 1] / k as f64;
        k += 1;
    }
    table
};

/// Results that would be subnormal are zero, and those that would overflow stay near 1e308.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let c = &INVERSE_FACTORIALS;
    let clamped = x.max(-708.0).min(709.0);
    let rounded = clamped.mul_add(LOG2_E, ROUNDER);
    let twos = rounded - ROUNDER;
    let r = twos.mul_add(-LN_2_LOW, twos.mul_add(-LN_2_HIGH, clamped));
    // Even and odd terms apart: two short dependency chains overlap.
    let square = r * r;
    let (mut even, mut odd) = (square.mul_add(c[12], c[10]), splat(simd, c[11]));
    for k in [8, 6, 4, 2, 0] {
        even = even.mul_add(square, c[k]);
        odd = odd.mul_add(square, c[k + 1]);
    }
    let scaled = Vector::<S>::from_bits(odd.mul_add(r, even).to_bits() + (rounded.to_bits() << 52));
    x.simd_lt(-708.0).select(splat(simd, 0.0), scaled)
}

/// Arguments below the least normal float count as that float.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let bits = x.max(f64::MIN_POSITIVE).to_bits();
    let biased = (bits + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let mantissa = Vector::<S>::from_bits(bits - (biased << 52) + 1f64.to_bits());
    let twos = Vector::<S>::from_bits(biased + ROUNDER.to_bits()) - (ROUNDER + 1023.0);
    // ln m = 2 atanh s, with |s| < 0.172.
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let square = s * s;
    let fourth = square * square;
    let (mut even, mut odd) = (splat(simd, 2.0 / 17.0), splat(simd, 2.0 / 19.0));
    for k in [13.0, 9.0, 5.0, 1.0] {
        even = even.mul_add(fourth, 2.0 / k);
        odd = odd.mul_add(fourth, 2.0 / (k + 2.0));
    }
    let series = odd.mul_add(square, even);
    twos.mul_add(LN_2, series * s)
}

/// `x` to a positive power, for `x >= 0`.
#[inline(always)]
pub(crate) fn pow<S: Simd>(simd: S, x: Vector<S>, power: f64) -> Vector<S> {
    if power == 1.0 {
        x
    } else if power == 2.0 {
        (x * x).min(f64::MAX)
    } else if power == 0.5 {
        x.sqrt()
    } else {
        x.simd_gt(0.0).select(exp(simd, ln(simd, x) * power), splat(simd, 0.0))
    }
}
