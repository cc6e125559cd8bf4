//! From the forest's guess to the shape of a row's residual, and from a residual to its score.
//!
//! A residual is `centre + below score` for a negative score, and `centre + above score` otherwise.
//! The few numbers here are fitted on guesses for rows that the trees had not seen, so a forest
//! that learned only noise is ignored.

use serde::{Deserialize, Serialize};

use super::cues::Sizes;
use super::forest::Guess;
use super::ranking::Ranking;
use crate::runtime::error::{Result, require_all, require_finite};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::TryVec;

/// The size of a residual beyond the data, in units, for each standard deviation of distance.
const WIDENING: f64 = 0.7;
/// Added to a guessed size, in units, so that a quiet corner keeps some width.
const QUIETEST: f64 = 0.02;
/// The power of a size above the mean. Few rows are that noisy, so their size is the least certain,
/// and too small a one loses more coverage than too large a one gains.
const CAUTION: f64 = 1.06;
/// The largest belief or lean. A belief above 1 undoes the way that trees flatten their guesses.
const FIRMEST: f64 = 1.5;
/// The step in which a power is sought. Half of it changes a tenfold size by 6%.
const STEP: f64 = 0.05;
/// A lean is pulled to 0 as if by this many more rows that show none.
const UPRIGHT_ROWS: f64 = 100.0;
/// The quantiles of the consensus that place a row among the others.
const KNOTS: usize = 8;

/// What is known of a row before its target, in units of the mean residual.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    pub(super) guess: Guess,
    /// The base models' consensus.
    pub(super) consensus: f64,
    /// How far the row lies beyond the held-out ones.
    pub(super) beyond: f64,
}

/// The shape of one row's residual.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) centre: f64,
    pub(super) below: f64,
    pub(super) above: f64,
}

impl Shape {
    pub(super) fn score(self, residual: f64) -> f64 {
        (residual - self.centre) / if residual < self.centre { self.below } else { self.above }
    }

    pub(super) fn residual(self, score: f64) -> f64 {
        self.centre + score * if score < 0.0 { self.below } else { self.above }
    }
}

/// Makes a [`Shape`] of an [`Outlook`]. The default gives all rows within the data the same one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Shaper {
    /// How far the forest is believed: what multiplies its centre, and the power of its size.
    centre_belief: f64,
    size_belief: f64,
    /// Where the two sides meet, in sizes from the forest's centre.
    median: f64,
    /// How the logarithm of each side grows with the consensus. Near a floor of the targets, say,
    /// the lower side is short.
    lean_below: f64,
    lean_above: f64,
    knots: [f64; KNOTS],
}

impl Shaper {
    /// The rows are worth `effective` independent ones.
    pub(super) fn fit(
        rows: &[Outlook],
        residuals: &[f64],
        weights: &[f64],
        effective: f64,
    ) -> Result<Self> {
        let each = |term: &dyn Fn(Outlook, f64) -> f64| {
            rows.iter().zip(residuals).map(|(&row, &residual)| term(row, residual)).try_vec()
        };
        let mut shaper = Self::default();

        // Least squares, in which a row counts by its precision.
        let pull = |row: Outlook| row.guess.centre / (row.guess.size + QUIETEST).powi(2);
        let agreement = mean(&each(&|row, residual| pull(row) * residual)?, weights);
        let variance = mean(&each(&|row, _| pull(row) * row.guess.centre)?, weights);
        shaper.centre_belief = (agreement / variance.max(f64::MIN_POSITIVE)).clamp(0.0, FIRMEST);

        let misses = each(&|row, residual| residual - shaper.centre_belief * row.guess.centre)?;
        let logs = each(&|row, _| (row.guess.size + QUIETEST).ln())?;
        shaper.size_belief = likeliest_slope(&misses, &logs, weights, 0.0)?.max(0.0);

        let scores = each(&|row, residual| shaper.shape(row).score(residual))?;
        shaper.median = Ranking::new(&scores, weights, None)?.estimate(0.5);
        let consensus = Ranking::new(&each(&|row, _| row.consensus)?, weights, None)?;
        shaper.knots = std::array::from_fn(|i| consensus.estimate((i as f64 + 0.5) / KNOTS as f64));

        let places = each(&|row, _| shaper.place(row.consensus))?;
        let lean = |side: f64| {
            // The rows at the median itself belong to neither side, however they were rounded.
            let gaps = scores.iter().map(|score| side * (score - shaper.median)).try_vec()?;
            let weights = gaps.iter().zip(weights).map(|(&gap, w)| w * f64::from(gap > 1e-6));
            let weights = weights.try_vec()?;
            if weights.iter().all(|&weight| weight == 0.0) {
                return Ok(0.0);
            }
            let cap = Sizes::of(&gaps, &weights)?.cap;
            let gaps = gaps.iter().map(|gap| gap.min(cap)).try_vec()?;
            likeliest_slope(&gaps, &places, &weights, UPRIGHT_ROWS / effective)
        };
        Ok(Self { lean_below: lean(-1.0)?, lean_above: lean(1.0)?, ..shaper })
    }

    pub(super) fn shape(&self, Outlook { guess, consensus, beyond }: Outlook) -> Shape {
        let log_size = self.size_belief * (guess.size + QUIETEST).ln();
        let size = log_size.max(CAUTION * log_size).exp();
        let place = self.place(consensus);
        // Far out, having left by a quiet corner is no comfort.
        let far = WIDENING * beyond * size.max(1.0);
        let side = |lean: f64| ((size * (lean * place).exp()).powi(2) + far * far).sqrt();
        Shape {
            centre: self.centre_belief * guess.centre + self.median * size,
            below: side(self.lean_below),
            above: side(self.lean_above),
        }
    }

    /// A smooth rank, from -1 to 1.
    fn place(&self, consensus: f64) -> f64 {
        let ramp = (self.knots[KNOTS - 1] - self.knots[0]).abs() / KNOTS as f64 + QUIETEST;
        let steps = self.knots.iter().map(|knot| (consensus - knot).clamp(-ramp, ramp));
        steps.sum::<f64>() / (ramp * KNOTS as f64)
    }

    pub(super) fn check(&self) -> Result<()> {
        let slopes = [self.centre_belief, self.size_belief, self.lean_below, self.lean_above];
        require_all(&slopes, "the residuals' slopes", "at most 1.5", |x| x.abs() <= FIRMEST)?;
        require_moderate(&[self.median], "the median score")?;
        require_finite(
            &[4.0 * KNOTS as f64 * self.knots.map(f64::abs).iter().sum::<f64>()],
            "knots",
        )
    }
}

fn mean(values: &[f64], weights: &[f64]) -> f64 {
    let sum: f64 = values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
    sum / weights.iter().sum::<f64>()
}

/// The likeliest b, for Laplace `errors` whose size is proportional to `exp(b cue)`, less
/// `penalty b^2 / 4`. The loss is convex, so it walks downhill from 0.
fn likeliest_slope(errors: &[f64], cues: &[f64], weights: &[f64], penalty: f64) -> Result<f64> {
    let middle = mean(cues, weights);
    let (mut slope, mut least) = (0.0, f64::INFINITY);
    for step in [STEP, -STEP] {
        let factors = cues.iter().map(|cue| (step * (middle - cue)).exp()).try_vec()?;
        let mut sizes = errors.iter().map(|error| error.abs()).try_vec()?;
        least = least.min(mean(&sizes, weights).ln());
        for trial in (1..=(FIRMEST / STEP).round() as u32).map(|count| f64::from(count) * step) {
            sizes.iter_mut().zip(&factors).for_each(|(size, factor)| *size *= factor);
            let loss = mean(&sizes, weights).ln() + penalty * trial * trial / 4.0;
            if loss >= least - 1e-9 {
                break;
            }
            (slope, least) = (trial.clamp(-FIRMEST, FIRMEST), loss);
        }
    }
    Ok(slope)
}
