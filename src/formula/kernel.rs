//! Kernels: the weight that a row gets at a distance.

use std::f64::consts::LN_2;

use crate::runtime::error::{Error, Result, require_all, require_positive};
use crate::runtime::simd::*;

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
        let anchor = self.decay(simd, splat(simd, reference));
        for at in offsets(distances.len()) {
            let weight = self.relative(simd, load_or(simd, distances, at, reference), anchor);
            store(weight, distances, at);
        }
    }

    /// The weight at `distance`, over that at a reference whose [`Kernel::decay`] is `anchor`.
    #[inline(always)]
    pub(crate) fn relative<S: Simd>(
        self,
        simd: S,
        distance: Vector<S>,
        anchor: Vector<S>,
    ) -> Vector<S> {
        if let Some(Support { radius, degree }) = self.support() {
            let mut weight = splat(simd, 1.0);
            for _ in 0..degree {
                weight *= splat(simd, radius) - distance;
            }
            return distance.simd_lt(radius).select(weight, splat(simd, 0.0));
        }
        self.after_decay(simd, self.decay(simd, distance), anchor)
    }

    /// The second half of [`Kernel::relative`], for the kernels without a [`Support`].
    #[inline(always)]
    pub(crate) fn after_decay<S: Simd>(
        self,
        simd: S,
        decay: Vector<S>,
        anchor: Vector<S>,
    ) -> Vector<S> {
        match self {
            Self::Cauchy => splat(simd, 1.0) / (decay + 1.0),
            _ => exp(simd, anchor - decay),
        }
    }

    /// `-ln K` for the kernels that fall exponentially, and otherwise the distance itself.
    #[inline(always)]
    pub(crate) fn decay<S: Simd>(self, simd: S, distance: Vector<S>) -> Vector<S> {
        self.finish_decay(simd, distance, self.begin_decay(simd, distance))
    }

    /// The first logarithm or exponential in [`Kernel::decay`], for loops that take them in turn.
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
        begun: Vector<S>,
    ) -> Vector<S> {
        match self {
            Self::Exponential { exponent } => finish_pow(simd, begun, exponent),
            Self::ReverseCosh { exponent } => {
                let ln_cosh = distance + ln(simd, begun.mul_add(0.5, 0.5));
                (ln_cosh * exponent).min(f64::MAX)
            }
            _ => begun,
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
                let echo = exp(simd, distance * -2.0);
                (echo - 1.0) / (echo + 1.0) * exponent
            }
            Self::Cauchy => splat(simd, -1.0) / (distance + 1.0),
            _ => splat(simd, -1.0),
        }
    }

    /// How far beyond `reference` the weight has fallen by at least `exp(-fall)`.
    pub(crate) fn reach(self, reference: f64, fall: f64) -> f64 {
        match self {
            Self::Radial => fall,
            Self::ReverseCosh { exponent } => fall / exponent + LN_2,
            Self::Exponential { exponent } => match reference.powf(exponent) {
                decay if decay < 1.0 => (decay + fall).powf(1.0 / exponent) - reference,
                decay => reference * ((fall / decay).ln_1p() / exponent).exp_m1(),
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

    /// Whether the weight is a product of one factor for each space.
    pub(crate) fn separates(self) -> bool {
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

    /// The name and parameter that stand for this kernel in Python and in model files.
    pub(crate) fn to_name(self) -> (&'static str, f64) {
        match self {
            Self::Radial => ("radial", 0.0),
            Self::Exponential { exponent } => ("exponential", exponent),
            Self::ReverseCosh { exponent } => ("reverse_cosh", exponent),
            Self::Cauchy => ("cauchy", 0.0),
            Self::Triangular => ("triangular", 0.0),
            Self::Biweight => ("biweight", 0.0),
            Self::Triweight => ("triweight", 0.0),
            Self::Window { threshold } => ("window", threshold),
        }
    }

    pub(crate) fn from_name(name: &str, parameter: f64) -> Result<Self> {
        [
            Self::Radial,
            Self::Exponential { exponent: parameter },
            Self::ReverseCosh { exponent: parameter },
            Self::Cauchy,
            Self::Triangular,
            Self::Biweight,
            Self::Triweight,
            Self::Window { threshold: parameter },
        ]
        .into_iter()
        .find(|kernel| kernel.to_name().0 == name)
        .ok_or_else(|| Error::UnknownName {
            setting: "the kernel",
            expected: "a built-in one",
            name: name.into(),
        })
    }
}
