//! Format version 1, which is frozen and only read. It held a vote's normalised rows, and no folds.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Zip};
use serde::Deserialize;

use crate::data::encoder::Encoder;
use crate::data::features::Table;
use crate::data::weights::relative_weights;
use crate::formula::custom::CustomFormulas;
use crate::model::output::Output;
use crate::model::params::FOLDS;
use crate::model::predictor::{
    Combiner, Format, Inputs, Predictor, Preprocessor, Settings, Spaces, Vote,
};
use crate::model::training::{OutOfFold, Training, TrainingRows};
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::{TryVec, copied_matrix};
use crate::runtime::stored;
use crate::stack::Stack;
use crate::stack::v1::V1;
use crate::tune::smoother::Smoother;
use crate::{Candidate, Coding, Control, Distance, Features, Folds, Kernel, Loss, Model, Names};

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

pub(super) fn read(body: &[u8]) -> Result<Model> {
    let payload: Payload = postcard::from_bytes_exact(body).map_err(stored::failure)?;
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
    spaces.check(voters.view())?;

    let normalised = spaces.split(voters.view());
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
    let old = ModelV1 {
        format,
        rows: rows.view(),
        targets,
        weights: payload.weights.0,
        groups: None,
        folds,
        loss: Loss::Squared,
        spaces,
        voters,
        combiner: CombinerV1::Vote {
            distance,
            kernel,
            at,
            by_labels: payload.predictions_are_classes,
        },
    };
    let classes = payload.classes.into_iter().map(|label| match label {
        Label::Bool(flag) => crate::Label::Bool(flag),
        Label::Integer(number) => crate::Label::Integer(number),
        Label::Float(number) => crate::Label::Float(number),
        Label::Text(text) => crate::Label::Text(text),
    });
    let names = Names {
        classes: classes.try_vec()?,
        inputs: payload.input_names,
        models: payload.model_names,
        predictions_are_classes: payload.predictions_are_classes,
        ..Names::default()
    };
    old.convert(names, &CustomFormulas::default(), &Control::serial())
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

/// What a file or a pickle of format 1 holds.
pub(crate) struct ModelV1<'a> {
    pub(crate) format: Format,
    /// The training rows as a query would bring them.
    pub(crate) rows: Features<'a>,
    pub(crate) targets: crate::Targets,
    pub(crate) weights: Vec<f64>,
    pub(crate) groups: Option<Vec<usize>>,
    pub(crate) folds: Folds,
    pub(crate) loss: Loss,
    pub(crate) spaces: Spaces,
    /// The training rows, normalised.
    pub(crate) voters: Table,
    pub(crate) combiner: CombinerV1,
}

pub(crate) enum CombinerV1 {
    Vote {
        distance: Distance,
        kernel: Kernel,
        at: Candidate,
        by_labels: bool,
    },
    /// Only a pickle holds one. The fields are attributes of that `LocalStackingRegressor`.
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    Stack {
        prediction_design: Array2<f64>,
        local_columns: Vec<usize>,
        input_scale: f64,
        stack_offset: f64,
        candidates: Array2<f64>,
        column_weights: Vec<f64>,
    },
}

impl ModelV1<'_> {
    pub(crate) fn convert(
        self,
        names: Names,
        custom: &CustomFormulas,
        control: &Control,
    ) -> Result<Model> {
        let Self { format, rows, targets, weights, groups, folds, loss, spaces, voters, combiner } =
            self;
        require_size("rows", targets.len(), rows.len())?;
        let relative = relative_weights(Some(&weights), targets.len())?;
        let (preprocessor, standardised, _) =
            Preprocessor::fit(format, 0, None, rows, &targets, &relative)?;
        let settings =
            Settings { loss, has_custom_loss: custom.loss.is_some(), ..Settings::default() };
        let (combiner, out_of_fold) = match combiner {
            CombinerV1::Vote { distance, kernel, at, by_labels } => {
                let (targets, weights) = (targets.try_clone()?, Some(&weights[..]));
                let smoother = Smoother::new(
                    voters.view(),
                    targets,
                    weights,
                    distance,
                    kernel,
                    custom.clone(),
                )?;
                (Combiner::Vote(Box::new(Vote { spaces, smoother, at, by_labels })), None)
            }
            CombinerV1::Stack {
                prediction_design,
                local_columns,
                input_scale,
                stack_offset,
                candidates,
                column_weights,
            } => {
                let scalings = spaces.inputs.as_ref().zip(preprocessor.standard.as_ref());
                let (scaling, standard) = scalings.ok_or(Error::Empty("the inputs of a stack"))?;
                let stack = Stack::from_v1(V1 {
                    input_scaling: after_standardising(scaling, standard),
                    prediction_scaling: spaces.predictions,
                    voters,
                    targets: targets.values().unwrap_or_default().to_vec(),
                    weights: Some(weights.clone()),
                    prediction_design,
                    local_columns,
                    input_scale,
                    stack_offset,
                    candidates,
                    column_weights,
                })?;
                let out_of_fold =
                    OutOfFold::new(stack.v1_held_out(&folds, control)?, &weights, settings.bounds)?;
                (Combiner::Stack(Arc::new(stack)), Some(out_of_fold))
            }
        };
        let data = TrainingRows::new(standardised, targets, &weights, groups)?;
        let training = Training::new(data, Arc::new(folds), out_of_fold);
        let output = Output::new(Predictor::new(settings, preprocessor, combiner), training);
        Model::from_parts(vec![output], names, custom)
    }
}

/// The scaling that does to inputs after `standard` what `scaling` does to them before.
fn after_standardising(scaling: &crate::Scaling, standard: &crate::Scaling) -> crate::Scaling {
    let over_spread =
        |(value, &spread): (f64, &f64)| if spread > 0.0 { value / spread } else { 0.0 };
    let shifts = scaling.center.iter().zip(&standard.center).map(|(center, mean)| center - mean);
    crate::Scaling {
        center: shifts.zip(&standard.spread).map(over_spread).collect(),
        spread: scaling.spread.iter().copied().zip(&standard.spread).map(over_spread).collect(),
        factor: scaling.factor,
    }
}
