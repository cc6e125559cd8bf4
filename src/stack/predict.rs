//! Answers queries, one row at a time: members, global stack, local correction.

use ndarray::{Array2, aview1, s};
use serde::{Deserialize, Serialize};

use super::expert::{Expert, Seat};
use super::local::frame::{Line, Site};
use super::metric::Metric;
use super::numbers::{add_scaled, inner};
use super::panel::Link;
use super::units::Unit;
use super::{Stack, Terms};
use crate::data::features::{Features, Table};
use crate::runtime::control::{Control, Spares};
use crate::runtime::error::{Result, require_finite, require_size};
use crate::runtime::limits;
use crate::runtime::memory::{Grow, copied_matrix, into_matrix, zero_matrix};
use crate::runtime::simd::Level;
use crate::runtime::stored;

/// Turns a row into the members' predictions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Members {
    pub(super) link: Link,
    pub(super) inputs: usize,
    /// One for each base model.
    #[serde(with = "stored::list")]
    pub(super) units: Vec<Unit>,
    pub(super) metric: Metric,
    pub(super) expert: Option<Expert>,
}

/// What is known of the current row.
#[derive(Default)]
pub(super) struct Scratch {
    place: Vec<f64>,
    pub(super) members: Vec<f64>,
    features: Vec<f64>,
    scores: Vec<f64>,
    line: Line,
    site: Site,
    plane: Vec<f64>,
    spare: Vec<f64>,
}

impl Scratch {
    /// Fills `width` numbers for each of `rows`.
    pub(super) fn map(
        rows: usize,
        width: usize,
        control: &Control,
        work: impl Fn(usize, &mut Self, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let (mut out, spares) =
            (limits::matrix("the result", rows, width)?, Spares::<Self>::default());
        control.fill(rows, &mut out, |block, out| {
            spares.lend(|scratch| {
                block
                    .zip(out.chunks_exact_mut(width))
                    .try_for_each(|(row, out)| work(row, scratch, out))
            })
        })?;
        Ok(into_matrix(out, rows, width))
    }
}

impl Members {
    pub(super) fn models(&self) -> usize {
        self.units.len()
    }

    /// Turns the weights of the first members into those of the models' own predictions.
    pub(super) fn convert(&self, weights: &mut [f64]) {
        weights.iter_mut().zip(&self.units).for_each(|(weight, unit)| *weight *= unit.slope);
    }

    /// The numbers in a row of the members' predictions.
    pub(super) fn width(&self) -> usize {
        self.models() * self.link.outputs() + self.expert.as_ref().map_or(0, Expert::outputs)
    }

    pub(super) fn count(&self) -> usize {
        self.width() / self.link.outputs()
    }

    pub(super) fn consult(
        &self,
        level: Level,
        rows: Features,
        row: usize,
        seat: Option<Seat>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { place, members, spare, .. } = scratch;
        place.try_resize(self.metric.width())?;
        if let Some(inputs) = rows.inputs {
            self.metric.place(inputs.row(row), place);
        }
        members.try_resize(self.width())?;
        let (models, own) = members.split_at_mut(rows.predictions.ncols());
        models.iter_mut().zip(rows.predictions.row(row)).for_each(|(out, value)| *out = *value);
        if self.link.classes().is_none() {
            models
                .iter_mut()
                .zip(&self.units)
                .for_each(|(value, unit)| *value = unit.apply(*value));
        }
        if let Some(expert) = &self.expert {
            expert.predict(level, place, seat, spare, own)?;
        }
        members.iter_mut().for_each(|value| *value = self.link.standardised(*value));
        Ok(())
    }

    fn check_queries(&self, rows: Features) -> Result<()> {
        require_size("columns of inputs", self.inputs, rows.input_width())?;
        require_size(
            "columns of predictions",
            self.models() * self.link.outputs(),
            rows.predictions.ncols(),
        )?;
        rows.check_rows()?;
        rows.inputs.map_or(Ok(()), |inputs| require_finite(inputs, "inputs"))?;
        require_finite(rows.predictions, "predictions")
    }
}

impl Stack {
    /// Goes as far as the row's site.
    fn locate(
        &self,
        level: Level,
        rows: Features,
        row: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        self.members.consult(level, rows, row, None, scratch)?;
        let Scratch { place, members, features, scores, line, site, .. } = scratch;
        // Far from its rows the expert only returns to the mean, where a model may extrapolate.
        if let (Link::Values { .. }, Some(inputs)) = (self.members.link, rows.inputs) {
            self.plain.relieve(members, self.members.metric.strangeness(inputs.row(row)));
        }
        features.try_resize(self.global.width())?;
        scores.try_resize(self.members.link.outputs())?;
        self.global.features(members, features);
        self.global.scores(features, scores);
        line.draw(features, scores)?;
        self.local.frame.locate(place, &line.terms, site)
    }

    fn answer(
        &self,
        control: &Control,
        rows: Features,
        row: usize,
        scratch: &mut Scratch,
        out: &mut [f64],
    ) -> Result<()> {
        control.check()?;
        self.locate(control.level, rows, row, scratch)?;
        let Scratch { scores, line, site, plane, spare, .. } = scratch;
        out.copy_from_slice(scores);
        out[line.output] += self.local.correction(control.level, site, spare, plane)?;
        self.members.link.predict(out);
        Ok(())
    }

    /// Rows by one value, or by classes.
    pub(crate) fn predict(&self, rows: Features, control: &Control) -> Result<Array2<f64>> {
        self.members.check_queries(rows)?;
        Scratch::map(rows.len(), self.members.link.outputs(), control, |row, scratch, out| {
            self.answer(control, rows, row, scratch, out)
        })
    }

    /// The rows where the local kernels measure them.
    pub(crate) fn place(&self, rows: Features) -> Result<Table> {
        self.members.check_queries(rows)?;
        let (axes, control) = (self.members.metric.width(), Control::serial());
        let places = Scratch::map(
            rows.len(),
            axes + self.local.frame.guesses.nrows(),
            &control,
            |row, scratch, out| {
                self.locate(control.level, rows, row, scratch)
                    .map(|()| out.copy_from_slice(&scratch.site.place))
            },
        )?;
        let inputs = || {
            if axes > 0 {
                copied_matrix(places.slice(s![.., ..axes]))
            } else {
                zero_matrix(rows.len(), 1)
            }
        };
        Ok(Table {
            inputs: rows.inputs.map(|_| inputs()).transpose()?,
            predictions: copied_matrix(places.slice(s![.., axes..]))?,
        })
    }

    /// Splits each prediction into the models' parts and a few others.
    ///
    /// In regression the split is the prediction's own linear form. Probabilities are pooled as
    /// logarithms, so there the weights are the members' shares in the pool, and the last term is
    /// what the pool adds to their weighted mean.
    pub(crate) fn explain(&self, rows: Features, control: &Control) -> Result<Terms> {
        self.members.check_queries(rows)?;
        let (models, outputs) = (self.members.models(), self.members.link.outputs());
        let (frame, link) = (&self.local.frame, self.members.link);
        let all = Scratch::map(rows.len(), models + 3 * outputs, control, |row, scratch, out| {
            let (weights, others) = out.split_at_mut(models);
            let (rest, others) = others.split_at_mut(outputs);
            let (expert, inputs) = others.split_at_mut(outputs);
            self.answer(control, rows, row, scratch, rest)?;
            let Scratch { members, site, plane, line, spare, .. } = scratch;
            line.terms.copy_from_slice(&self.global.weights);
            for (direction, &slope) in frame.directions.outer_iter().zip(&*plane) {
                line.terms
                    .iter_mut()
                    .zip(direction)
                    .for_each(|(weight, part)| *weight += slope * part);
            }
            spare.refill(std::iter::repeat_n(0.0, self.members.count()))?;
            self.global.credit(&line.terms, spare);
            weights.copy_from_slice(&spare[..models]);
            self.members.convert(weights);
            for (&weight, guess) in spare.iter().zip(members.chunks_exact_mut(outputs)).skip(models)
            {
                if link.classes().is_none() {
                    link.predict(guess);
                }
                add_scaled(expert, weight, guess);
            }
            if let Link::Values { spread, .. } = link {
                let first = frame.directions.nrows();
                inputs[0] = spread * inner(&site.design[first..], &plane[first..]);
            }
            let predictions = rows.predictions.row(row);
            for (output, rest) in rest.iter_mut().enumerate() {
                *rest -= predictions.slice(s![output..;outputs]).dot(&aview1(weights))
                    + expert[output]
                    + inputs[output];
            }
            Ok(())
        })?;
        let part = |index: usize| {
            copied_matrix(
                all.slice(s![.., models + index * outputs..models + (index + 1) * outputs]),
            )
        };
        let others = match link {
            Link::Values { .. } => {
                vec![("intercept", part(0)?), ("expert", part(1)?), ("inputs", part(2)?)]
            }
            Link::Classes(_) => vec![("expert", part(1)?), ("calibration", part(0)?)],
        };
        Ok(Terms { model_weights: copied_matrix(all.slice(s![.., ..models]))?, others })
    }
}
