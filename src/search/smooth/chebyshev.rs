//! Chebyshev interpolation on [-1, 1].

use std::f64::consts::PI;

/// The `N` extrema of the polynomial of degree `N - 1`, rising.
pub(super) fn nodes<const N: usize>() -> [f64; N] {
    std::array::from_fn(|node| -(PI * node as f64 / (N - 1) as f64).cos())
}

/// `[node][degree]`: the cosine transform from values at the [`nodes`] to Chebyshev coefficients.
pub(super) fn transform<const N: usize>() -> [[f64; N]; N] {
    let halved_at_ends = |index| if index == 0 || index == N - 1 { 0.5 } else { 1.0 };
    let entry = |node: usize, degree: usize| {
        // Whole turns are removed exactly, as they would cost digits.
        let angle = PI * ((N - 1 - node) * degree % (2 * (N - 1))) as f64 / (N - 1) as f64;
        angle.cos() * halved_at_ends(node) * halved_at_ends(degree) * 2.0 / (N - 1) as f64
    };
    std::array::from_fn(|node| std::array::from_fn(|degree| entry(node, degree)))
}

/// The polynomials at `x`, by degree: `T(k+1) = 2 x T(k) - T(k-1)`.
pub(super) fn polynomials<const N: usize>(x: f64) -> [f64; N] {
    let mut values = [x; N];
    values[0] = 1.0;
    for degree in 2..N {
        values[degree] = 2.0 * x * values[degree - 1] - values[degree - 2];
    }
    values
}

/// `[degree][power]`: the polynomials' coefficients, by the same recurrence.
pub(super) fn monomials<const N: usize>() -> [[f64; N]; N] {
    let mut table = [[0.0; N]; N];
    (table[0][0], table[1][1]) = (1.0, 1.0);
    for degree in 2..N {
        table[degree] = std::array::from_fn(|power| {
            let raised = power.checked_sub(1).map_or(0.0, |lower| 2.0 * table[degree - 1][lower]);
            raised - table[degree - 2][power]
        });
    }
    table
}
