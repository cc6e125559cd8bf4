//! Losses: what cross-validation minimises.

use ndarray::ArrayView2;

use crate::data::targets::Targets;
use crate::runtime::error::{
    Error, Result, require, require_all, require_finite, require_positive, require_size,
};
use crate::runtime::memory::{TryVec, zeros};
use crate::runtime::simd::*;

/// The log loss treats smaller probabilities as this one.
pub(crate) const LEAST_PROBABILITY: f64 = 1e-12;
/// Class shares closer than this are tied, and the first class wins.
const TIE: f64 = 1e-9;

/// The cost of one prediction. `r` is the prediction minus the truth.
///
/// On classes, the losses of `r` compare the probabilities with the one-hot truth, summed over
/// the classes and halved when there are two: [`Loss::Squared`] is the Brier score.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Loss {
    /// `r^2`.
    #[default]
    Squared,
    /// `|r|`.
    Absolute,
    /// `r^2 / 2` up to `delta`, and linear beyond.
    Huber {
        /// Positive, in the units of the target.
        delta: f64,
    },
    /// The pinball loss. Regression only.
    Quantile {
        /// Between 0 and 1.
        tau: f64,
    },
    /// Minus the log of the true class's probability, taken as at least 1e-12. Classes only.
    Log,
    /// One minus the true class's lead over its best rival. Classes only.
    Hinge,
    /// 1 when another class is the most probable. Classes only.
    ZeroOne,
    /// The deviance of a positive mean, for targets whose variance grows as `mean^power`. It is
    /// infinite for any other mean. Only a local stack without a time order can follow it.
    Tweedie {
        /// From 1 to 3. Below 2 the targets may be 0, and from 2 on they must be positive.
        power: f64,
    },
}

/// `2 (y^(2-p) / ((1-p)(2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p))` for a target y and a mean m,
/// or its limit at a power p of 1 or 2.
pub(crate) fn tweedie_deviance(power: f64, truth: f64, mean: f64) -> f64 {
    if mean <= 0.0 {
        return if mean == truth { 0.0 } else { f64::INFINITY };
    }
    let scale = if power == 1.0 { mean } else { mean.powf(2.0 - power) };
    if truth == 0.0 {
        return 2.0 * scale / (2.0 - power);
    }
    // The Box-Cox transform `(r^k - 1) / k` of r = y / m is exact near the limits too.
    let log = truth.ln() - mean.ln();
    let box_cox = |k: f64| if k == 0.0 { log } else { (k * log).exp_m1() / k };
    let half = scale * (truth / mean * box_cox(1.0 - power) - box_cox(2.0 - power));
    if half.is_nan() { f64::INFINITY } else { 2.0 * half.max(0.0) }
}

impl Loss {
    /// The deviance for counts.
    pub const POISSON: Self = Self::Tweedie { power: 1.0 };
    /// The deviance for positive amounts.
    pub const GAMMA: Self = Self::Tweedie { power: 2.0 };

    /// The loss of each row. `predicted` has one column, or one for each class.
    ///
    /// ```
    /// use mixcobra::{Loss, Targets, ndarray::array};
    ///
    /// let truth = Targets::Values(vec![1.0, 2.0]);
    /// assert_eq!(Loss::Squared.of_rows(&truth, array![[1.0], [5.0]].view())?, [0.0, 9.0]);
    /// # Ok::<(), mixcobra::Error>(())
    /// ```
    pub fn of_rows(self, truth: &Targets, predicted: ArrayView2<f64>) -> Result<Vec<f64>> {
        truth.check()?;
        self.check_targets(truth)?;
        require_size("rows of predictions", truth.len(), predicted.nrows())?;
        require_size("columns of predictions", truth.outputs(), predicted.ncols())?;
        require_finite(predicted, "predictions")?;
        Ok(match truth {
            Targets::Values(values) if let Self::Tweedie { power } = self => {
                let pairs = values.iter().zip(predicted);
                pairs.map(|(&truth, &mean)| tweedie_deviance(power, truth, mean)).try_vec()?
            }
            Targets::Values(values) => {
                let mut losses = predicted
                    .iter()
                    .zip(values)
                    .map(|(prediction, value)| prediction - value)
                    .try_vec()?;
                self.apply(&mut losses);
                losses
            }
            Targets::Classes { codes, count } => {
                let mut losses = zeros(codes.len())?;
                dispatch!(Level::new(), simd => for (loss, (row, &true_class)) in losses.iter_mut().zip(predicted.outer_iter().zip(codes)) {
                    *loss = self.of_votes(simd, true_class, *count, #[inline(always)] |class| splat(simd, row[class]))[0];
                });
                losses
            }
        })
    }

    /// [`Loss::of`] in place.
    pub(crate) fn apply(self, values: &mut [f64]) {
        dispatch!(Level::new(), simd => for at in offsets(values.len()) {
            store(self.of(simd, load_or(simd, values, at, 0.0)), values, at);
        });
    }

    /// The loss of a residual. For `Log`, `x` is the true class's probability, and for `Hinge` and
    /// `ZeroOne` its lead over the best other class. A deviance is no function of one number.
    #[inline(always)]
    pub(crate) fn of<S: Simd>(self, simd: S, x: Vector<S>) -> Vector<S> {
        match self {
            Self::Squared => x * x,
            Self::Absolute => x.abs(),
            Self::Huber { delta } => {
                let inner = x.abs().min(delta);
                inner * inner.mul_add(-0.5, x.abs())
            }
            Self::Quantile { tau } => (x * -tau).max(x * (1.0 - tau)),
            Self::Tweedie { .. } => splat(simd, f64::NAN),
            Self::Log => -ln(simd, x.max(LEAST_PROBABILITY)),
            Self::Hinge => (splat(simd, 1.0) - x).max(0.0),
            Self::ZeroOne => x.simd_gt(0.0).select(splat(simd, 0.0), splat(simd, 1.0)),
        }
    }

    /// The loss of a row of class `true_class`, from each class's unnormalised votes.
    #[inline(always)]
    pub(crate) fn of_votes<S: Simd>(
        self,
        simd: S,
        true_class: usize,
        count: usize,
        votes: impl Fn(usize) -> Vector<S>,
    ) -> Vector<S> {
        let zero = splat(simd, 0.0);
        let mut others = zero;
        for class in 0..count {
            if class != true_class {
                others += votes(class);
            }
        }
        let inverse_total = splat(simd, 1.0) / (others + votes(true_class));
        match self {
            Self::Log => self.of(simd, votes(true_class) * inverse_total),
            Self::Hinge | Self::ZeroOne => {
                let tie = if self == Self::ZeroOne { TIE } else { 0.0 };
                let mut rival = zero;
                for class in 0..count {
                    if class != true_class {
                        rival =
                            rival.max(votes(class).mul_add(
                                inverse_total,
                                if class < true_class { tie } else { -tie },
                            ));
                    }
                }
                self.of(simd, votes(true_class) * inverse_total - rival)
            }
            _ => {
                let mut total = zero;
                for class in 0..count {
                    total += self.of(
                        simd,
                        if class == true_class { -others } else { votes(class) } * inverse_total,
                    );
                }
                total * class_factor(count)
            }
        }
    }

    /// The derivative of [`Loss::of`].
    pub(crate) fn slope(self, x: f64) -> f64 {
        match self {
            Self::Squared => 2.0 * x,
            Self::Absolute => f64::from(x > 0.0) - f64::from(x < 0.0),
            Self::Huber { delta } => x.clamp(-delta, delta),
            Self::Quantile { tau } => f64::from(x > 0.0) - tau,
            Self::Log if x > LEAST_PROBABILITY => -1.0 / x,
            Self::Hinge => -1.0,
            Self::Tweedie { .. } => f64::NAN,
            Self::Log | Self::ZeroOne => 0.0,
        }
    }

    /// The derivative of [`Loss::of_votes`] as the class `shares` change at the rates `slope(class)`.
    pub(crate) fn slope_of_shares(
        self,
        true_class: usize,
        shares: &[f64],
        slope: impl Fn(usize) -> f64,
    ) -> f64 {
        let classes = 0..shares.len();
        match self {
            Self::Log => self.slope(shares[true_class]) * slope(true_class),
            Self::Hinge | Self::ZeroOne => {
                let rival = classes
                    .filter(|&class| class != true_class)
                    .max_by(|&a, &b| shares[a].total_cmp(&shares[b]));
                rival.map_or(0.0, |rival| {
                    self.slope(shares[true_class] - shares[rival])
                        * (slope(true_class) - slope(rival))
                })
            }
            _ => {
                let slopes = classes.map(|class| {
                    self.slope(shares[class] - f64::from(class == true_class)) * slope(class)
                });
                slopes.sum::<f64>() * class_factor(shares.len())
            }
        }
    }

    /// A length `s` such that moving every prediction by `e * s` changes a mean loss of `score` by
    /// at most a share `2 e` of itself.
    pub(crate) fn typical_residual(self, score: f64) -> f64 {
        match self {
            Self::Squared => score.sqrt(),
            Self::Huber { delta } => (2.0 * score).sqrt().max(score / delta),
            Self::ZeroOne => f64::INFINITY,
            _ => score,
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Huber { delta } => require_positive("delta", delta),
            Self::Quantile { tau } => {
                require(tau > 0.0 && tau < 1.0, "tau", "strictly between 0 and 1", tau)
            }
            Self::Tweedie { power } => {
                require((1.0..=3.0).contains(&power), "power", "from 1 to 3", power)
            }
            _ => Ok(()),
        }
    }

    /// Refuses targets of the wrong kind, or outside the loss's domain.
    pub(crate) fn check_targets(self, targets: &Targets) -> Result<()> {
        self.check_for(targets.are_classes())?;
        let (Self::Tweedie { power }, Some(values)) = (self, targets.values()) else {
            return Ok(());
        };
        match power < 2.0 {
            true => require_all(
                values,
                "y",
                "0 or more under the poisson loss, or tweedie below power 2",
                |y| y >= 0.0,
            ),
            false => require_all(
                values,
                "y",
                "positive under the gamma loss, or tweedie from power 2",
                |y| y > 0.0,
            ),
        }
    }

    /// Like [`Loss::check_for`], for the votes and the streams, which see only residuals.
    pub(crate) fn check_of_residuals(self, classifying: bool) -> Result<()> {
        self.check_for(classifying)?;
        let Self::Tweedie { .. } = self else { return Ok(()) };
        Err(Error::WrongMethod {
            method: "a vote, or a model with a half-life,",
            request: "poisson, gamma or tweedie loss: use a local stack without a half-life",
        })
    }

    pub(crate) fn check_for(self, classifying: bool) -> Result<()> {
        self.check()?;
        let loss = match (self, classifying) {
            (Self::Log | Self::Hinge | Self::ZeroOne, false) => {
                "a loss of class probabilities (log_loss, hinge or zero_one)"
            }
            (Self::Quantile { .. }, true) => "the quantile loss, which needs ordered targets,",
            (Self::Tweedie { .. }, true) => "the poisson, gamma or tweedie loss",
            _ => return Ok(()),
        };
        Err(Error::WrongLoss { loss, classifying })
    }
}

/// With two classes the second probability repeats the first one's error.
fn class_factor(count: usize) -> f64 {
    if count == 2 { 0.5 } else { 1.0 }
}
