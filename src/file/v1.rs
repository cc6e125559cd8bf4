//! Format version 1, which is frozen and only read. It held a vote's normalised rows, and no folds.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Zip};
use serde::Deserialize;

use crate::data::encoder::Encoder;
use crate::data::features::Table;
use crate::data::weights::relative_weights;
use crate::formula::custom::CustomFormulas;
use crate::model::Contents;
use crate::model::head::{Head, Rule, Settings, Training};
use crate::model::reader::{Format, Inputs, Reader};
use crate::model::spaces::Spaces;
use crate::model::vote::Vote;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{TryVec, copied_matrix};
use crate::runtime::stored;
use crate::tune::smoother::Smoother;
use crate::{Candidate, Coding, Distance, Features, Folds, Kernel, Loss};

/// The folds on which a version 1 model's intervals are calibrated.
const FOLDS: usize = 5;

#[derive(Deserialize)]
struct Payload<'a> {
    #[serde(borrow)]
    distance: (&'a str, f64),
    kernel: (&'a str, f64),
    alpha: f64,
    beta: f64,
    input_scaling: Option<Scaling>,
    prediction_scaling: Scaling,
    joined: bool,
    inputs: Option<Floats>,
    predictions: Floats,
    targets: Targets,
    weights: Floats,
    #[serde(with = "stored::list")]
    classes: Vec<Label>,
    #[serde(with = "stored::texts")]
    input_names: Vec<String>,
    #[serde(with = "stored::texts")]
    model_names: Vec<String>,
    predictions_are_classes: bool,
}

#[derive(Deserialize)]
struct Floats(#[serde(with = "stored::list")] Vec<f64>);

#[derive(Deserialize)]
struct Scaling(Floats, Floats, f64);

#[derive(Deserialize)]
enum Targets {
    Values(Floats),
    Classes(#[serde(with = "stored::list")] Vec<usize>, usize),
}

#[derive(Deserialize)]
enum Label {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(#[serde(with = "stored::text")] String),
}

pub(super) fn read(body: &[u8]) -> Result<Contents> {
    let payload: Payload = postcard::from_bytes(body).map_err(stored::failure)?;
    let targets = match payload.targets {
        Targets::Values(Floats(values)) => crate::Targets::Values(values),
        Targets::Classes(codes, count) => crate::Targets::Classes { codes, count },
    };
    let scaling =
        |Scaling(Floats(center), Floats(spread), factor)| crate::Scaling { center, spread, factor };
    let spaces = Spaces {
        inputs: payload.input_scaling.map(scaling),
        predictions: scaling(payload.prediction_scaling),
        joined: payload.joined,
        custom_output: None,
        custom_predictions: false,
    };
    let count = targets.len().max(1);
    let shaped = |Floats(values)| {
        Array2::from_shape_vec((count, values.len() / count), values).map_err(super::corrupt)
    };
    let voters = Table {
        inputs: payload.inputs.map(shaped).transpose()?,
        predictions: shaped(payload.predictions)?,
    };
    let distance = Distance::from_name(payload.distance.0, payload.distance.1)?;
    let kernel = Kernel::from_name(payload.kernel.0, payload.kernel.1)?;
    let smoother = Smoother::new(
        voters.view(),
        targets.try_clone()?,
        Some(&payload.weights.0),
        distance,
        kernel,
        CustomFormulas::default(),
    )?;
    spaces.check(voters.view())?;

    let normalised = spaces.part(voters.view());
    let inputs = spaces
        .inputs
        .as_ref()
        .zip(normalised.inputs)
        .map(|(scaling, rows)| restored(scaling, rows))
        .transpose()?;
    let rows =
        Table { inputs, predictions: restored(&spaces.predictions, normalised.predictions)? };
    let format = Format {
        inputs: match &rows.inputs {
            Some(inputs) => {
                Inputs::Encoded(Encoder::fit(None, inputs.view(), Some(&payload.weights.0))?.into())
            }
            None => Inputs::None,
        },
        coding: if payload.predictions_are_classes {
            Coding::Labels { count: targets.outputs() }
        } else {
            Coding::Numbers
        },
        indicators: false,
        probabilities: false,
        columns: rows.predictions.ncols(),
        outputs: 1,
    };
    let folds = match count {
        1 => Folds {
            folds: vec![crate::Fold { held_out: vec![0], voters: None }],
            ..Folds::default()
        },
        _ => Folds::k_fold(count, FOLDS.min(count), Some(0), targets.codes())?,
    };
    let at = Candidate { alpha: payload.alpha, beta: payload.beta };
    let rule = Rule::Vote(Box::new(Vote {
        spaces,
        smoother,
        at,
        by_labels: payload.predictions_are_classes,
    }));
    let old = Old {
        format,
        rows: rows.view(),
        targets,
        weights: payload.weights.0,
        groups: None,
        folds,
        loss: Loss::Squared,
    };
    let classes = payload.classes.into_iter().map(|label| match label {
        Label::Bool(flag) => crate::Label::Bool(flag),
        Label::Integer(number) => crate::Label::Integer(number),
        Label::Float(number) => crate::Label::Float(number),
        Label::Text(text) => crate::Label::Text(text),
    });
    let names = crate::Names {
        classes: classes.try_vec()?,
        inputs: payload.input_names,
        models: payload.model_names,
        predictions_are_classes: payload.predictions_are_classes,
        ..crate::Names::default()
    };
    Ok(Contents { heads: vec![old.into_head(|_| Ok(rule))?], names: Arc::new(names) })
}

/// The rows before they were normalised, up to rounding.
fn restored(scaling: &crate::Scaling, rows: ArrayView2<f64>) -> Result<Array2<f64>> {
    if scaling.factor == 0.0 {
        return Err(Error::Empty("a space's factor"));
    }
    let mut raw = copied_matrix(rows)?;
    Zip::from(&mut raw).and_broadcast(&scaling.center).and_broadcast(&scaling.spread).for_each(
        |x, center, spread| {
            *x = (*x / scaling.factor * spread + center).clamp(-f64::MAX, f64::MAX);
        },
    );
    Ok(raw)
}

/// What a version 1 file and a version 1 pickle both come down to, beside their rule.
pub(crate) struct Old<'a> {
    pub(crate) format: Format,
    /// The training rows as a query would bring them.
    pub(crate) rows: Features<'a>,
    pub(crate) targets: crate::Targets,
    pub(crate) weights: Vec<f64>,
    pub(crate) groups: Option<Vec<usize>>,
    pub(crate) folds: Folds,
    pub(crate) loss: Loss,
}

impl Old<'_> {
    pub(crate) fn into_head(self, rule: impl FnOnce(&Reader) -> Result<Rule>) -> Result<Head> {
        let Self { format, rows, targets, weights, groups, folds, loss } = self;
        let relative = relative_weights(Some(&weights), targets.len())?;
        crate::runtime::error::require_size("rows", targets.len(), rows.len())?;
        let (reader, read) = Reader::fit(format, 0, rows, &targets, &relative)?;
        let rows =
            Table { inputs: reader.standardise(&read)?.inputs, predictions: read.predictions };
        let settings = Settings {
            loss,
            has_custom_loss: false,
            custom_loss: None,
            quantile: None,
            bounds: crate::Bounds::default(),
            class_weights: None,
            half_life: crate::HalfLife::None,
            delay: 0,
            seed: 0,
        };
        let training = Arc::new(Training { rows, targets, weights, groups });
        Ok(Head {
            settings,
            rule: rule(&reader)?,
            reader,
            training,
            folds: Arc::new(folds),
            derived: Arc::default(),
            growth: Default::default(),
        })
    }
}
