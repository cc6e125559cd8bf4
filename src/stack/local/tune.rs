//! Fits the local part, and weighs its kernels and penalties by their held-out loss.

use ndarray::{Array2, aview1};

use super::frame::{Frame, Line, Site};
use super::rows::Rows;
use super::{Anchors, Local, Mix, Solutions, value};
use crate::data::features::Table;
use crate::data::sample::Sample;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, filled, zero_matrix, zeros};
use crate::stack::global::{Global, Surrogate};
use crate::stack::metric::Metric;
use crate::stack::numbers::{mean, quantile, softmax, sorted};
use crate::stack::panel::Panel;
use crate::stack::rounds::drawn;
use crate::voters::ballot::Candidate;

pub(in crate::stack) const ALPHAS: [f64; 3] = [0.5, 2.0, 4.0];
pub(in crate::stack) const BETAS: [f64; 2] = [0.0, 3.0];
pub(in crate::stack) const PENALTIES: [f64; 3] = [2.0, 10.0, 50.0];
pub(in crate::stack) const FITS: usize = ALPHAS.len() * BETAS.len() * PENALTIES.len();
/// The expert sees to the fine detail, so few anchors do.
const ANCHORS: usize = 64;
const ROWS_AN_ANCHOR: usize = 8;
/// A fit's weight falls by `e` for each time that this many rows' worth of loss separates it from
/// the best.
const TEMPERATURE: f64 = 10.0;
/// The logarithm of the number of fits that the global stack alone counts as.
const HANDICAP: f64 = 2.5;

/// The panel as the local fit sees it.
pub(in crate::stack) struct Scene<'a> {
    panel: &'a Panel,
    frame: Frame,
    sites: Vec<Site>,
    /// For each row: the output that is corrected, the Newton step towards its target, and the
    /// loss's curvature there.
    pub(in crate::stack) outputs: Vec<usize>,
    residuals: Vec<f64>,
    curvatures: Vec<f64>,
    seed: u32,
}

impl<'a> Scene<'a> {
    pub(in crate::stack) fn new(
        sample: &Sample,
        panel: &'a Panel,
        metric: &Metric,
        global: &Global,
        surrogate: Surrogate,
    ) -> Result<Self> {
        let count = panel.len();
        let (mut places, mut lines) =
            (zero_matrix(count, metric.width())?, zero_matrix(count, global.terms.len())?);
        let (mut outputs, mut residuals, mut curvatures) =
            (zeros(count)?, zeros::<f64>(count)?, filled(1.0, count)?);
        let (mut line, mut features, mut scores) =
            (Line::default(), zeros(global.width())?, zeros(panel.link.outputs())?);
        for (place, &row) in panel.rows.iter().enumerate() {
            if let Some(inputs) = sample.rows.inputs {
                metric.place(
                    inputs.row(row),
                    places.row_mut(place).into_slice().expect("rows are whole"),
                );
            }
            global.features(panel.members(place), &mut features);
            global.scores(&features, &mut scores);
            line.draw(&features, &scores)?;
            lines.row_mut(place).assign(&aview1(&line.terms));
            outputs[place] = line.output;
            if surrogate == Surrogate::Log {
                softmax(&mut scores);
                let share = scores[line.output];
                // The floor bounds the step that one surprising row asks for.
                curvatures[place] = (share * (1.0 - share)).max(0.01);
                residuals[place] = (f64::from(panel.targets.class(place) == line.output) - share)
                    / curvatures[place];
            } else {
                residuals[place] = panel.value(place) - scores[0];
            }
        }
        let noise = if surrogate == Surrogate::Log {
            1.0
        } else {
            steps(&mut residuals, &panel.weights, surrogate)?
        };
        let frame = Frame::new(metric, global, &places, &lines, noise)?;
        let mut sites = (0..count).map(|_| Site::default()).try_vec()?;
        for ((site, place), line) in
            sites.iter_mut().zip(places.outer_iter()).zip(lines.outer_iter())
        {
            let [place, line] = [place, line].map(|row| row.to_slice().expect("rows are whole"));
            frame.locate(place, line, site)?;
        }
        Ok(Self { panel, frame, sites, outputs, residuals, curvatures, seed: sample.seed })
    }

    /// Every fit at some anchors, from the rows at `places`.
    fn anchors(&self, places: &[usize], mix: &Mix, control: &Control) -> Result<Anchors> {
        let axes = self.sites[0].place.len() - 1;
        let gather = |part: &dyn Fn(&Site) -> &[f64]| -> Result<Array2<f64>> {
            let mut matrix = zero_matrix(places.len(), part(&self.sites[0]).len())?;
            matrix
                .outer_iter_mut()
                .zip(places)
                .for_each(|(mut out, &place)| out.assign(&aview1(part(&self.sites[place]))));
            Ok(matrix)
        };
        let inputs = (axes > 0).then(|| gather(&|site| &site.place[..axes])).transpose()?;
        let table = Table { inputs, predictions: gather(&|site| &site.place[axes..])? };
        let [residuals, weights] = [&self.residuals, &self.panel.weights]
            .map(|all| places.iter().map(|&place| all[place]).try_vec());
        let rows = Rows::new(table, gather(&|site| &site.design)?, residuals?, &weights?, |row| {
            self.curvatures[places[row]]
        })?;
        let at =
            drawn(0..places.len(), ANCHORS.min(places.len().div_ceil(ROWS_AN_ANCHOR)), self.seed)?;
        Anchors::solve(&rows, &at, mix, control)
    }

    /// Each fit's correction for each of the `pupils`, learned from the `teachers`.
    pub(in crate::stack) fn corrections(
        &self,
        teachers: &[usize],
        pupils: &[usize],
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut corrections = zero_matrix(pupils.len(), FITS)?;
        if !teachers.is_empty() {
            let anchors = self.anchors(teachers, &grid(Vec::new()), control)?;
            let (mut shares, mut planes) = (Vec::new(), Vec::new());
            for (mut out, &pupil) in corrections.outer_iter_mut().zip(pupils) {
                let Site { place, design } = &self.sites[pupil];
                anchors.blend(control.level, place, &mut shares, &mut planes)?;
                out.iter_mut()
                    .zip(planes.chunks_exact(design.len() + 1))
                    .for_each(|(out, plane)| *out = value(plane, design));
            }
        }
        Ok(corrections)
    }

    pub(in crate::stack) fn finish(self, weights: &[f64], control: &Control) -> Result<Local> {
        let mix = grid(copied(weights)?);
        let anchors = self.anchors(&self.panel.everyone()?, &mix, control)?.averaged(weights)?;
        Ok(Local { frame: self.frame, mix, solutions: Solutions::AtAnchors(anchors) })
    }
}

fn grid(weights: Vec<f64>) -> Mix {
    let kernels = ALPHAS.iter().flat_map(|&alpha| BETAS.map(|beta| Candidate { alpha, beta }));
    Mix { kernels: kernels.collect(), penalties: PENALTIES.into(), weights }
}

/// Replaces residuals by the loss's slopes over its mean curvature, and returns their variance.
fn steps(residuals: &mut [f64], weights: &[f64], surrogate: Surrogate) -> Result<f64> {
    let sizes = sorted(residuals.iter().map(|residual| residual.abs()))?;
    // A kink's curvature is the density of the residuals there, taken over the nearest fifth.
    let window = quantile(&sizes, 0.2).max(1e-9);
    let slope = |residual: f64| -surrogate.bound(-residual, 0.25 * window).0;
    let curvature =
        mean(residuals.iter().map(|&residual| {
            (slope(residual + window) - slope(residual - window)) / (2.0 * window)
        }));
    let curvature = if surrogate == Surrogate::Squared { 1.0 } else { curvature.max(1e-30) };
    residuals.iter_mut().for_each(|residual| *residual = slope(*residual) / curvature);
    // The global offset is the loss's own business, and is not to be undone.
    let center = residuals.iter().zip(weights).map(|(step, weight)| step * weight).sum::<f64>()
        / weights.iter().sum::<f64>();
    residuals.iter_mut().for_each(|step| *step -= center);
    Ok(mean(residuals.iter().map(|step| step * step)) + 1e-12)
}

/// The weight of each fit, from its loss on so many `rows`. The last loss is the global stack's.
pub(in crate::stack) fn weigh(losses: &[f64], rows: f64) -> Result<Vec<f64>> {
    let least = losses.iter().copied().fold(f64::INFINITY, f64::min);
    if !least.is_finite() {
        return zeros(FITS);
    }
    let excess = |loss: &f64| (loss - least) / least.abs().max(1e-300);
    let mut weights =
        losses.iter().map(|loss| (-excess(loss) * rows / TEMPERATURE).max(f64::MIN)).try_vec()?;
    weights[FITS] += HANDICAP;
    softmax(&mut weights);
    weights.truncate(FITS);
    Ok(weights)
}
