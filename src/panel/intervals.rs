//! Intervals: a log-linear model of an error's size, and conformal bounds on the errors over it.

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

use super::blend::Blend;
use super::case::{Case, FLOOR};
use super::history::{History, ROUNDING, mean};
use super::newton::{Term, dot, minimise};
use super::rows::Rows;
use super::sample::Sample;
use crate::runtime::error::{Result, require, require_positive, require_size};
use crate::runtime::limits::require_moderate;
use crate::runtime::memory::{Grow, TryVec, zeros};
use crate::runtime::stored;
use crate::uncertainty::{effective_rows, quantiles};
use crate::{Control, Loss};

/// In windows, on every coefficient but the intercept.
const PENALTY: f64 = 3.0;
const INTERCEPT_PENALTY: f64 = 0.01;
/// The shape of the Lomax distribution that the sizes are fitted under. Its tail is heavy, so that
/// a sale in a series of zeros decides nothing.
const TAIL: f64 = 8.0;
/// A history counts from this many windows.
const LEAST_WINDOWS: f64 = 0.25;
/// A kind of evidence is used if this share of the rows has it.
const LEAST_SHARE: f64 = 0.2;
/// The share of each side's length that is taken from the other. Skew often comes from one shock.
const SYMMETRY: f64 = 0.25;
/// The scores are kept at the levels `1 - exp(-knot / KNOT_DENSITY)`, which reach 99.997%.
const KNOTS: usize = 128;
const KNOT_DENSITY: f64 = 12.0;

/// What is known about the size of one row's error.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub(super) case: Case<'a>,
    pub(super) forecast: f64,
    pub(super) history: History<'a>,
    pub(super) widths: Option<ArrayView1<'a, f64>>,
}

/// Which evidence a [`Spread`] reads, beside the models' disagreement and the forecast's size.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Needs {
    history: bool,
    /// The number of bands, or 0.
    bands: usize,
}

impl Needs {
    fn are_met(self, evidence: &Evidence) -> bool {
        let has_bands =
            || evidence.widths.is_some_and(|own| own.iter().any(|width| !width.is_nan()));
        (!self.history || evidence.history.windows() >= LEAST_WINDOWS)
            && (self.bands == 0 || has_bands())
    }

    fn size(self, contexts: usize) -> usize {
        contexts + 2 + 3 * usize::from(self.history) + self.bands
    }

    /// Writes the features, which have no unit, and returns the rough size that they are ratios to.
    fn describe(self, evidence: &Evidence, features: &mut [f64]) -> f64 {
        let Evidence { case, forecast, history, widths } = *evidence;
        let (context, sizes) = features.split_at_mut(case.context.len());
        context.copy_from_slice(case.context);
        context[1] = case.step.ln();
        sizes[0] = mean(case.deviations.iter().map(|own| (case.centre + own - forecast).abs()));
        sizes[1] = forecast.abs() * case.growth;
        let mut reference = sizes[0];
        if self.history {
            let past = [history.scale(), history.level(), history.change()];
            sizes[2..5].copy_from_slice(&past.map(|size| size * case.growth));
            reference += sizes[2];
        } else {
            reference += sizes[1] / 10.0;
        }
        if let Some(widths) = widths.filter(|_| self.bands > 0) {
            // An 80% band is about three mean absolute errors wide.
            let typical = mean(widths.iter().copied());
            for (size, &width) in sizes.iter_mut().rev().zip(widths.iter().rev()) {
                *size = if width.is_nan() { typical } else { width } / 3.0;
            }
            reference += typical / 3.0;
        }
        let divisor = reference.max(ROUNDING * sizes[1]).max(ROUNDING * history.level());
        sizes
            .iter_mut()
            .for_each(|size| *size = (*size / divisor.max(f64::MIN_POSITIVE) + FLOOR).ln());
        reference
    }
}

/// The distribution of the errors, for the rows that have one kind of evidence.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spread {
    needs: Needs,
    #[serde(with = "stored::floats")]
    coefficients: Vec<f64>,
    /// The lengths below and above the forecast, in sizes, that have a score of 1.
    below: f64,
    above: f64,
    #[serde(with = "stored::floats")]
    scores: Vec<f64>,
    /// The effective number of scores.
    count: f64,
    /// The quantile that the loss calls for, in sizes. Otherwise 0.
    pub(super) offset: f64,
}

impl Spread {
    /// One for each kind of evidence that enough rows have. The last needs none.
    pub(super) fn fit_all(
        (rows, sample): (&Rows, &Sample),
        blend: &Blend,
        loss: Loss,
        control: &Control,
    ) -> Result<Vec<Self>> {
        let (mut weights, mut terms) = (vec![0.0; sample.describer.models], Vec::new());
        let evidence = sample.rows.iter().enumerate().map(|(at, &row)| Evidence {
            case: sample.case(at),
            forecast: blend.predict(sample.case(at), &mut weights, &mut terms),
            history: sample.elsewhere(at),
            widths: Some(rows.widths.row(row)),
        });
        let (evidence, bands) = (evidence.try_vec()?, rows.widths.ncols());
        let mut kinds = vec![(true, bands), (true, 0), (false, bands), (false, 0)];
        kinds.dedup();
        let spreads = control.map(kinds.len(), |kind| {
            let needs = Needs { history: kinds[kind].0, bands: kinds[kind].1 };
            let met = (0..evidence.len()).filter(|&at| needs.are_met(&evidence[at])).try_vec()?;
            let is_rare = met.len() as f64 <= LEAST_SHARE * evidence.len() as f64;
            let fit = || Self::fit(needs, (rows, sample), &evidence, &met, loss, control);
            (!is_rare || kind == kinds.len() - 1).then(fit).transpose()
        })?;
        Ok(spreads.into_iter().flatten().collect())
    }

    fn fit(
        needs: Needs,
        (rows, sample): (&Rows, &Sample),
        evidence: &[Evidence],
        met: &[usize],
        loss: Loss,
        control: &Control,
    ) -> Result<Self> {
        let size = needs.size(sample.describer.contexts());
        let mut features: Vec<f64> = zeros((met.len() + 1) * size)?;
        let (mut errors, mut weights, mut windows) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first, mut window) = (met.first().map_or(0, |&at| sample.rows[at]), 0);
        for &at in met {
            let reference =
                needs.describe(&evidence[at], &mut features[errors.len() * size..][..size]);
            if !rows.share_window(first, sample.rows[at]) {
                (first, window) = (sample.rows[at], window + 1);
            }
            // No multiple of a reference of 0 can cover an error.
            if reference > ROUNDING * evidence[at].case.scale {
                errors.try_push((sample.targets[at] - evidence[at].forecast) / reference)?;
                // Old windows count in full, since few shocks have been seen as it is.
                weights.try_push(sample.portions[at])?;
                windows.try_push(window)?;
            }
        }
        let features_of = |at: usize| &features[at * size..][..size];
        let (prior, mut penalties) = (vec![0.0; size], vec![PENALTY; size]);
        penalties[0] = INTERCEPT_PENALTY;
        let coefficients = minimise(&weights, &prior, &penalties, control, |at, x, jacobian| {
            jacobian.copy_from_slice(features_of(at));
            let log_size = dot(x, jacobian);
            let ratio = errors[at].abs() * (-log_size).exp() / TAIL;
            let pull = (TAIL + 1.0) * ratio / (1.0 + ratio);
            // An error of exactly 0 would reward a size of 0 without end.
            let floor = FLOOR * FLOOR * (-log_size).exp();
            let loss = log_size + (TAIL + 1.0) * ratio.ln_1p() + floor;
            Term { loss, slope: 1.0 - pull - floor, curvature: pull / (1.0 + ratio) + floor }
        })?;
        for (at, error) in errors.iter_mut().enumerate() {
            *error /= multiplier(&coefficients, features_of(at));
        }

        let levels: [f64; KNOTS] =
            std::array::from_fn(|knot| -(-(knot as f64) / KNOT_DENSITY).exp_m1());
        if errors.is_empty() {
            // Laplace's distribution, for want of any error.
            let scores = levels.iter().map(|level| -(-level).ln_1p()).collect();
            return Ok(Self {
                needs,
                coefficients,
                below: 1.0,
                above: 1.0,
                scores,
                count: 1e6,
                offset: 0.0,
            });
        }
        let tau = if let Loss::Quantile { tau } = loss { Some(tau) } else { None };
        let [low, high, offset] = quantiles(&errors, &weights, [0.1, 0.9, tau.unwrap_or(0.5)])?;
        let (low, high) = ((-low).max(0.0) + ROUNDING, high.max(0.0) + ROUNDING);
        let (below, above) = (low + SYMMETRY * (high - low), high + SYMMETRY * (low - high));
        errors.iter_mut().for_each(|error| *error = f64::max(*error / above, -*error / below));
        Ok(Self {
            needs,
            coefficients,
            below,
            above,
            scores: quantiles(&errors, &weights, levels)?.to_vec(),
            count: effective_rows(&errors, &weights, Some(&windows))?,
            offset: tau.map_or(0.0, |_| offset),
        })
    }

    pub(super) fn applies(&self, evidence: &Evidence) -> bool {
        self.needs.are_met(evidence)
    }

    /// The typical size of the row's error.
    pub(super) fn size(&self, evidence: &Evidence, features: &mut Vec<f64>) -> f64 {
        features.resize(self.coefficients.len(), 0.0);
        self.needs.describe(evidence, features) * multiplier(&self.coefficients, features)
    }

    /// The interval's ends about the forecast, in sizes. They move apart as `coverage` grows.
    ///
    /// A new score is one more among n, so its bound is the quantile at `coverage (n + 1) / n`.
    /// Beyond the largest score, the tail is taken to be exponential.
    pub(super) fn ends(&self, coverage: f64) -> [f64; 2] {
        let depth = |level: f64| -(-level.min(1.0)).ln_1p();
        let last = self.scores.len() - 1;
        let place = (depth(coverage * (1.0 + 1.0 / self.count)) * KNOT_DENSITY).min(last as f64);
        let knot = (place as usize).min(last - 1);
        let (low, high) = (self.scores[knot], self.scores[knot + 1]);
        let score = (low + (place - knot as f64) * (high - low)).min(high);
        let score = score * (depth(coverage) / self.count.ln_1p()).max(1.0);
        [-score * self.below, score * self.above]
    }

    pub(super) fn check_all(spreads: &[Self], contexts: usize, bands: usize) -> Result<()> {
        let general = spreads.last().filter(|own| !own.needs.history && own.needs.bands == 0);
        require_size("intervals that need no evidence", 1, general.iter().count())?;
        for own in spreads {
            if own.needs.bands > 0 {
                require_size("bands", bands, own.needs.bands)?;
            }
            require_size(
                "coefficients of the size",
                own.needs.size(contexts),
                own.coefficients.len(),
            )?;
            require_size("scores", KNOTS, own.scores.len())?;
            let numbers = own.coefficients.iter().chain(&own.scores).chain([&own.offset]);
            require_moderate(numbers, "a number of the intervals")?;
            let rises = own.scores[0] >= 0.0 && own.scores.is_sorted();
            require(rises, "the scores", "sorted, from 0", own.scores[0])?;
            for number in [own.below, own.above, own.count] {
                require_positive("a length or count of the intervals", number)?;
            }
        }
        Ok(())
    }
}

/// The size over the reference. Far from the data, it stays within a factor of about 20,000.
fn multiplier(coefficients: &[f64], features: &[f64]) -> f64 {
    dot(coefficients, features).clamp(-10.0, 10.0).exp()
}
