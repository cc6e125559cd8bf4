//! Kernels: the weight that a row gets at a distance.

use std::f64::consts::LN_2;

use crate::runtime::error::{Error, Result, require_all, require_positive};
use crate::runtime::simd::*;

/// A total kernel weight below this may have lost digits to underflow.
pub(crate) const LEAST_SUM: f64 = 1e-150;

/// The weight of a row at the mixed distance `D = alpha * D_X + beta * D_R`.
///
/// Kernels act on the distance as given: [`Kernel::Radial`] is a Laplace kernel with
/// [`Distance::Euclidean`](crate::Distance::Euclidean) and a Gaussian one with
/// [`Distance::SquaredEuclidean`](crate::Distance::SquaredEuclidean).
///
/// ```
/// use mixcobra::Kernel;
///
/// let mut values = [0.0, 1.0, 3.0];
/// Kernel::Cauchy.apply(&mut values)?;
/// assert_eq!(values, [1.0, 0.5, 0.25]);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Kernel {
    /// `exp(-D)`.
    #[default]
    Radial,
    /// `exp(-D^exponent)`.
    Exponential {
        /// Positive.
        exponent: f64,
    },
    /// `cosh(D)^-exponent`.
    ReverseCosh {
        /// Positive.
        exponent: f64,
    },
    /// `1 / (1 + D)`.
    Cauchy,
    /// `1 - D` for `D < 1`: Epanechnikov's kernel on a squared distance.
    Triangular,
    /// `(1 - D)^2` for `D < 1`.
    Biweight,
    /// `(1 - D)^3` for `D < 1`.
    Triweight,
    /// 1 for `D < threshold`.
    Window {
        /// Positive.
        threshold: f64,
    },
}

/// `(radius - D)^degree` for `D < radius`, and zero beyond.
#[derive(Clone, Copy)]
pub(crate) struct Support {
    pub(crate) radius: f64,
    pub(crate) degree: usize,
}

impl Support {
    #[inline(always)]
    fn weight<S: Simd>(self, simd: S, distance: Vector<S>) -> Vector<S> {
        let mut weight = splat(simd, 1.0);
        for _ in 0..self.degree {
            weight *= splat(simd, self.radius) - distance;
        }
        distance.simd_lt(self.radius).select(weight, splat(simd, 0.0))
    }
}

impl Kernel {
    /// Replaces each distance, which must be 0 or more, by its weight.
    pub fn apply(self, distances: &mut [f64]) -> Result<()> {
        self.check_with(distances)?;
        self.apply_relative(Level::new(), distances, 0.0);
        Ok(())
    }

    /// Like [`Kernel::apply`], but weights that would all lie below 1e-100 are scaled up together.
    pub fn apply_without_underflow(self, distances: &mut [f64]) -> Result<()> {
        self.check_with(distances)?;
        let level = Level::new();
        let nearest = extent(level, distances).0.min(f64::MAX);
        let mut largest = [nearest];
        self.apply_relative(level, &mut largest, 0.0);
        self.apply_relative(level, distances, if largest[0] < 1e-100 { nearest } else { 0.0 });
        Ok(())
    }

    fn check_with(self, distances: &[f64]) -> Result<()> {
        self.check()?;
        require_all(distances, "distances", "0 or more", |distance| distance >= 0.0)
    }

    /// Replaces each distance by its weight, times a factor that keeps the weight at `reference`
    /// near 1. Ratios of weights then survive however small the true weights are.
    pub(crate) fn apply_relative(self, level: Level, distances: &mut [f64], reference: f64) {
        // Naming the usual kernel lets the compiler specialise the loop.
        dispatch!(level, simd => match self {
            Self::Radial => Self::Radial.replace_each(simd, distances, reference),
            _ => self.replace_each(simd, distances, reference),
        });
    }

    #[inline(always)]
    fn replace_each<S: Simd>(self, simd: S, distances: &mut [f64], reference: f64) {
        let reference_decay = self.decay(simd, splat(simd, reference));
        for at in offsets(distances.len()) {
            let distance = load_or(simd, distances, at, reference);
            let weight = match self.support() {
                Some(support) => support.weight(simd, distance),
                None => self.weight_from_decay(simd, self.decay(simd, distance), reference_decay),
            };
            store(weight, distances, at);
        }
    }

    /// The weight at a [`Kernel::decay`], relative to that at a `reference` decay. Cauchy's weights
    /// cannot underflow, and are left unscaled.
    #[inline(always)]
    pub(crate) fn weight_from_decay<S: Simd>(
        self,
        simd: S,
        decay: Vector<S>,
        reference: Vector<S>,
    ) -> Vector<S> {
        match self {
            Self::Cauchy => splat(simd, 1.0) / (decay + 1.0),
            _ => exp(simd, reference - decay),
        }
    }

    /// `-ln K` for the kernels that fall exponentially, and otherwise the distance itself.
    #[inline(always)]
    pub(crate) fn decay<S: Simd>(self, simd: S, distance: Vector<S>) -> Vector<S> {
        self.finish_decay(simd, distance, self.begin_decay(simd, distance))
    }

    /// The first logarithm or exponential in [`Kernel::decay`], for loops that take them in two passes.
    #[inline(always)]
    pub(crate) fn begin_decay<S: Simd>(self, simd: S, distance: Vector<S>) -> Vector<S> {
        match self {
            Self::Exponential { exponent } => begin_pow(simd, distance, exponent),
            Self::ReverseCosh { .. } => exp(simd, distance * -2.0),
            _ => distance,
        }
    }

    #[inline(always)]
    pub(crate) fn finish_decay<S: Simd>(
        self,
        simd: S,
        distance: Vector<S>,
        partial: Vector<S>,
    ) -> Vector<S> {
        match self {
            Self::Exponential { exponent } => finish_pow(simd, partial, exponent),
            Self::ReverseCosh { exponent } => {
                // ln cosh D = D + ln((1 + exp(-2 D)) / 2)
                let ln_cosh = distance + ln(simd, partial.mul_add(0.5, 0.5));
                (ln_cosh * exponent).min(f64::MAX)
            }
            _ => partial,
        }
    }

    /// `K' / K`, for the kernels without a [`Support`].
    #[inline(always)]
    pub(crate) fn log_slope<S: Simd>(self, simd: S, distance: Vector<S>) -> Vector<S> {
        match self {
            Self::Exponential { exponent } => {
                let slope = pow(simd, distance, exponent) / distance * -exponent;
                distance
                    .simd_gt(0.0)
                    .select(slope.max(f64::MIN), splat(simd, -f64::from(exponent == 1.0)))
            }
            Self::ReverseCosh { exponent } => {
                // -p tanh D
                let ratio = exp(simd, distance * -2.0);
                (ratio - 1.0) / (ratio + 1.0) * exponent
            }
            Self::Cauchy => splat(simd, -1.0) / (distance + 1.0),
            _ => splat(simd, -1.0),
        }
    }

    /// How far beyond `reference` the weight has fallen by at least `exp(-log_ratio)`.
    pub(crate) fn reach(self, reference: f64, log_ratio: f64) -> f64 {
        match self {
            Self::Radial => log_ratio,
            Self::ReverseCosh { exponent } => log_ratio / exponent + LN_2,
            Self::Exponential { exponent } => match reference.powf(exponent) {
                decay if decay < 1.0 => (decay + log_ratio).powf(1.0 / exponent) - reference,
                decay => reference * ((log_ratio / decay).ln_1p() / exponent).exp_m1(),
            },
            _ => f64::INFINITY,
        }
    }

    #[inline(always)]
    pub(crate) fn support(self) -> Option<Support> {
        let (radius, degree) = match self {
            Self::Window { threshold } => (threshold, 0),
            Self::Triangular => (1.0, 1),
            Self::Biweight => (1.0, 2),
            Self::Triweight => (1.0, 3),
            _ => return None,
        };
        Some(Support { radius, degree })
    }

    /// Whether the weight falls more slowly than any exponential.
    pub(crate) fn has_heavy_tail(self) -> bool {
        self == Self::Cauchy || matches!(self, Self::Exponential { exponent } if exponent < 1.0)
    }

    /// Whether `K(D) = exp(-D)`, which is a product of one factor for each space.
    pub(crate) fn is_radial(self) -> bool {
        matches!(self, Self::Radial | Self::Exponential { exponent: 1.0 })
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Exponential { exponent } | Self::ReverseCosh { exponent } => {
                require_positive("exponent", exponent)
            }
            Self::Window { threshold } => require_positive("threshold", threshold),
            _ => Ok(()),
        }
    }

    /// The kernel that has this name in Python and in the oldest model files.
    pub(crate) fn from_name(name: &str, parameter: f64) -> Result<Self> {
        Ok(match name {
            "radial" => Self::Radial,
            "exponential" => Self::Exponential { exponent: parameter },
            "reverse_cosh" => Self::ReverseCosh { exponent: parameter },
            "cauchy" => Self::Cauchy,
            "triangular" => Self::Triangular,
            "biweight" => Self::Biweight,
            "triweight" => Self::Triweight,
            "window" => Self::Window { threshold: parameter },
            _ => {
                let (setting, expected) = ("the kernel", "a built-in one");
                return Err(Error::UnknownName { setting, expected, name: name.into() });
            }
        })
    }
}
