//! The two spaces in which a vote compares rows, scaled so that alpha and beta mean the same for
//! any data.

use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use serde::{Deserialize, Serialize};

use super::{Inputs, VoteSetup};
use crate::data::features::Table;
use crate::data::predictions::turn_down_poor_models;
use crate::formula::custom::{CustomNormalizer, TableId};
use crate::model::options::Reference;
use crate::model::params::VoteKind;
use crate::runtime::error::{Error, Result, require_finite, require_size};
use crate::runtime::memory::{TryVec, filled, into_matrix, zero_matrix, zeros};
use crate::{Features, Normalizer, Scaling, Targets};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spaces {
    pub(crate) inputs: Option<Scaling>,
    pub(crate) predictions: Scaling,
    /// Whether both are compared as one space.
    pub(crate) joined: bool,
    /// The output whose rows first pass through the custom normalizer, if they do.
    pub(crate) custom_output: Option<usize>,
    /// Whether the predictions pass through it too, as one long column. Probabilities do not.
    pub(crate) custom_predictions: bool,
}

impl Spaces {
    /// `rows` are encoded, and `weights` are at most 1.
    pub(super) fn fit(
        setup: &VoteSetup,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
    ) -> Result<Self> {
        let VoteSetup { params, preprocessor, plugins, .. } = setup;
        let (format, custom) = (&preprocessor.format, plugins.custom.normalizer.as_deref());
        let (output, columns) = (preprocessor.output, rows.predictions.ncols());
        // A classifier's predictions are usually one probability for each class and model.
        let has_all_classes =
            format.columns == columns && columns.is_multiple_of(targets.outputs());
        let models = if has_all_classes { columns / targets.outputs() } else { format.columns };
        let inputs =
            rows.inputs.map(|inputs| input_scaling(setup, inputs, weights, models)).transpose()?;
        let predictions = match params.kind {
            VoteKind::Labels => {
                Scaling { center: zeros(columns)?, spread: filled(1.0, columns)?, factor: 1.0 }
            }
            _ => prediction_scaling(setup, rows.predictions, targets, weights, models)?,
        };
        Ok(Self {
            inputs,
            predictions,
            joined: params.one_parameter,
            custom_output: custom.map(|_| output),
            custom_predictions: custom.is_some() && !targets.are_classes(),
        })
    }

    /// The rows as the voters are compared with them.
    pub(crate) fn normalise(
        &self,
        rows: Features,
        custom: Option<&dyn CustomNormalizer>,
    ) -> Result<Table> {
        let custom = self.custom_output.zip(custom);
        let predictions = match custom.filter(|_| self.custom_predictions) {
            Some((output, custom)) => {
                let (height, width) = rows.predictions.dim();
                let column =
                    into_matrix(rows.predictions.iter().copied().try_vec()?, height * width, 1);
                let column = transformed(custom, TableId { output, inputs: false }, column.view())?;
                require_size("values from the normalizer", height * width, column.len())?;
                self.predictions
                    .apply(into_matrix(column.into_iter().try_vec()?, height, width).view())?
            }
            None => self.predictions.apply(rows.predictions)?,
        };
        let inputs = match (self.inputs.as_ref().zip(rows.inputs), custom) {
            (None, _) => return Ok(Table { inputs: None, predictions }),
            (Some((scaling, inputs)), None) => scaling.apply(inputs)?,
            (Some((scaling, inputs)), Some((output, custom))) => scaling
                .apply(transformed(custom, TableId { output, inputs: true }, inputs)?.view())?,
        };
        self.join(Table { inputs: Some(inputs), predictions })
    }

    /// Joins normalised rows, if they are compared as one space.
    pub(crate) fn join(&self, rows: Table) -> Result<Table> {
        rows.view().check_rows()?;
        let Some(inputs) = rows.inputs.as_ref().filter(|_| self.joined) else { return Ok(rows) };
        let mut joined = zero_matrix(inputs.nrows(), inputs.ncols() + rows.predictions.ncols())?;
        joined.slice_mut(s![.., ..inputs.ncols()]).assign(inputs);
        joined.slice_mut(s![.., inputs.ncols()..]).assign(&rows.predictions);
        Ok(Table { inputs: None, predictions: joined })
    }

    /// The reverse of [`Spaces::join`].
    pub(crate) fn split<'a>(&self, rows: Features<'a>) -> Features<'a> {
        match &self.inputs {
            Some(scaling) if self.joined => {
                let (inputs, predictions) =
                    rows.predictions.split_at(Axis(1), scaling.center.len());
                Features::new(inputs, predictions)
            }
            _ => rows,
        }
    }

    /// Refuses scalings that do not belong to the normalised `voters`.
    pub(crate) fn check(&self, voters: Features) -> Result<()> {
        let inputs = self.inputs.as_ref().map_or(0, |scaling| scaling.center.len());
        let predictions = self.predictions.center.len();
        self.inputs.iter().try_for_each(|scaling| scaling.check(inputs))?;
        self.predictions.check(predictions)?;
        let apart = if self.joined { 0 } else { inputs };
        require_size("columns of inputs", apart, voters.input_width())?;
        require_size(
            "columns of predictions",
            inputs + predictions - apart,
            voters.predictions.ncols(),
        )
    }
}

fn input_scaling(
    setup: &VoteSetup,
    inputs: ArrayView2<f64>,
    weights: &[f64],
    models: usize,
) -> Result<Scaling> {
    let (normalizer, constant) = (setup.params.normalizer, setup.params.input_constant);
    if let Some(custom) = setup.plugins.custom.normalizer.as_deref() {
        let table = TableId { output: setup.preprocessor.output, inputs: true };
        custom.fit(table, inputs)?;
        let inputs = transformed(custom, table, inputs)?;
        return Normalizer::Identity.for_inputs(inputs.view(), Some(weights), constant, models);
    }
    match (normalizer, &setup.preprocessor.format.inputs, setup.reference) {
        (
            Normalizer::MaxAbs,
            Inputs::Encoded(encoder),
            Some(Reference { inputs: Some(all), weights, .. }),
        ) => normalizer.for_inputs(encoder.encode(all.view())?.view(), weights, constant, models),
        // All the columns of a category count as one input.
        (Normalizer::Standard, Inputs::Encoded(encoder), _) => {
            let mut scaling = normalizer.fit(inputs, Some(weights))?;
            let varying = encoder.balance(&mut scaling);
            Ok(Scaling { factor: normalizer.input_factor(constant, varying, models)?, ..scaling })
        }
        _ => normalizer.for_inputs(inputs, Some(weights), constant, models),
    }
}

fn prediction_scaling(
    setup: &VoteSetup,
    predictions: ArrayView2<f64>,
    targets: &Targets,
    weights: &[f64],
    models: usize,
) -> Result<Scaling> {
    let (params, output, custom) =
        (setup.params, setup.preprocessor.output, &setup.plugins.custom.normalizer);
    if let (Some(custom), Some(values)) = (custom, targets.values()) {
        custom.fit(TableId { output, inputs: false }, aview1(values).insert_axis(Axis(1)))?;
    }
    let normalizer = if custom.is_some() { Normalizer::Identity } else { params.normalizer };
    let (constant, is_max_abs) = (params.prediction_constant, normalizer == Normalizer::MaxAbs);
    if let Some(all) = setup.reference.filter(|_| is_max_abs) {
        let targets = all.targets.get(output).ok_or(Error::Empty("the reference's targets"))?;
        return normalizer.for_predictions(predictions, targets, all.weights, constant, models);
    }
    let mut scaling =
        normalizer.for_predictions(predictions, targets, Some(weights), constant, models)?;
    // Classical COBRA's epsilon is in the units of y for every model, and max_abs is as published.
    if let Some(values) =
        targets.values().filter(|_| params.kind == VoteKind::Kernel && !is_max_abs)
    {
        turn_down_poor_models(&mut scaling, predictions, values, weights);
    }
    Ok(scaling)
}

fn transformed(
    custom: &dyn CustomNormalizer,
    table: TableId,
    rows: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let result = custom.transform(table, rows)?;
    require_size("rows from the normalizer", rows.nrows(), result.nrows())?;
    require_finite(&result, "the normalizer's result").map(|()| result)
}
