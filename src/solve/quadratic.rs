//! Convex quadratic programs with lower bounds, by the active-set method (Nocedal and Wright,
//! 2006, algorithm 16.3).

use super::cholesky::{solve, view_mut};
use crate::runtime::error::Result;
use crate::runtime::memory::Grow;

/// The `x >= lower` that minimises `x' H x / 2 + g' x`. The `hessian` is symmetric and positive
/// definite, and no bound is above 0. An `x` at its bound equals it exactly.
pub(crate) fn minimise(hessian: &[f64], gradient: &[f64], lower: &[f64]) -> Result<Vec<f64>> {
    /// Added to the diagonal in proportion, so that rounding leaves the matrix definite.
    const JITTER: f64 = 1e-13;
    let size = gradient.len();
    let (mut x, mut matrix) = (vec![0.0; size], Vec::new());
    let mut is_free: Vec<bool> = lower.iter().map(|&bound| bound < 0.0).collect();
    let slope = |x: &[f64], i: usize| {
        gradient[i] + hessian[i * size..].iter().zip(x).map(|(h, x)| h * x).sum::<f64>()
    };
    // The limit only ends a cycle that rounding causes.
    for _ in 0..4 * size {
        let free: Vec<usize> = (0..size).filter(|&i| is_free[i]).collect();
        let (count, mut step) =
            (free.len(), free.iter().map(|&i| -slope(&x, i)).collect::<Vec<_>>());
        matrix.try_resize(count * count)?;
        for (index, entry) in matrix.iter_mut().enumerate() {
            let (i, j) = (free[index / count], free[index % count]);
            *entry = hessian[i * size + j] * (1.0 + JITTER * f64::from(i == j));
        }
        if count > 0
            && !solve(view_mut(&mut matrix, count, count), view_mut(&mut step, count, count))?
        {
            break;
        }
        let falling = free.iter().zip(&step).filter(|(_, step)| **step < 0.0);
        let reaches = falling.map(|(&i, step)| ((lower[i] - x[i]) / step, i));
        let blocking = reaches.filter(|reach| reach.0 < 1.0).min_by(|a, b| a.0.total_cmp(&b.0));
        let length = blocking.map_or(1.0, |reach| reach.0);
        free.iter().zip(&step).for_each(|(&i, step)| x[i] = (x[i] + length * step).max(lower[i]));
        if let Some((_, i)) = blocking {
            (x[i], is_free[i]) = (lower[i], false);
            continue;
        }
        let multipliers = (0..size).filter(|&i| !is_free[i]).map(|i| (slope(&x, i), i));
        match multipliers.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((multiplier, i)) if multiplier < 0.0 => is_free[i] = true,
            _ => break,
        }
    }
    Ok(x)
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, aview1};
    use rand_mt::Mt;

    #[test]
    fn the_solution_meets_the_karush_kuhn_tucker_conditions() {
        let mut random = Mt::new(0);
        let mut uniform = || f64::from(random.next_u32()) / 2f64.powi(31) - 1.0;
        for size in (1..12).cycle().take(200) {
            let root = Array2::from_shape_simple_fn((size + 1, size), &mut uniform);
            let hessian = root.t().dot(&root).as_standard_layout().into_owned();
            let gradient: Vec<f64> = (0..size).map(|_| uniform()).collect();
            let lower: Vec<f64> = (0..size).map(|_| uniform().min(0.0)).collect();
            let x = super::minimise(hessian.as_slice().unwrap(), &gradient, &lower).unwrap();
            for (i, slope) in (hessian.dot(&aview1(&x)) + aview1(&gradient)).iter().enumerate() {
                assert!(if x[i] == lower[i] { *slope > -1e-9 } else { slope.abs() < 1e-9 });
                assert!(x[i] >= lower[i]);
            }
        }
    }
}
