//! The two spaces in which a vote compares rows, scaled so that alpha and beta mean the same for
//! any data.

use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use serde::{Deserialize, Serialize};

use super::{Inputs, VoteSetup};
use crate::data::features::Table;
use crate::data::predictions::turn_down_poor_models;
use crate::formula::custom::{CustomNormalizer, TableId};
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
    /// Whether the predictions pass through it too. Probabilities do not.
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
        let mut spaces = Self {
            inputs: None,
            predictions: Scaling {
                center: zeros(columns)?,
                spread: filled(1.0, columns)?,
                factor: 1.0,
            },
            joined: params.one_parameter,
            custom_output: custom.map(|_| output),
            custom_predictions: custom.is_some() && !targets.are_classes(),
        };
        if params.kind == VoteKind::Labels {
            return Ok(spaces);
        }
        let normalizer = if custom.is_some() { Normalizer::Identity } else { params.normalizer };
        let reference = setup.reference.filter(|_| normalizer == Normalizer::MaxAbs);
        // A classifier's predictions are usually one probability for each class and model.
        let models = match columns.is_multiple_of(targets.outputs()) && format.columns == columns {
            true => columns / targets.outputs(),
            false => format.columns,
        };
        if let Some(inputs) = rows.inputs {
            let (constant, table) = (params.input_constant, TableId { output, inputs: true });
            let all_inputs = reference.and_then(|all| Some((all.inputs?, all.weights)));
            spaces.inputs = Some(match (custom, &format.inputs, all_inputs) {
                (Some(custom), ..) => {
                    custom.fit(table, inputs)?;
                    normalizer.for_inputs(
                        transformed(custom, table, inputs)?.view(),
                        Some(weights),
                        constant,
                        models,
                    )?
                }
                (None, Inputs::Encoded(encoder), Some((all, weights))) => normalizer.for_inputs(
                    encoder.encode(all.view())?.view(),
                    weights,
                    constant,
                    models,
                )?,
                (None, Inputs::Encoded(encoder), None) if normalizer == Normalizer::Standard => {
                    let mut scaling = normalizer.fit(inputs, Some(weights))?;
                    let varying = encoder.balance(&mut scaling);
                    Scaling {
                        factor: normalizer.input_factor(constant, varying, models)?,
                        ..scaling
                    }
                }
                _ => normalizer.for_inputs(inputs, Some(weights), constant, models)?,
            });
        }
        if let (Some(custom), Some(values)) = (custom, targets.values()) {
            custom.fit(TableId { output, inputs: false }, aview1(values).insert_axis(Axis(1)))?;
        }
        let (all_targets, all_weights) = match reference {
            Some(all) => (
                all.targets.get(output).ok_or(Error::Empty("the reference's targets"))?,
                all.weights,
            ),
            None => (targets, Some(weights)),
        };
        spaces.predictions = normalizer.for_predictions(
            rows.predictions,
            all_targets,
            all_weights,
            params.prediction_constant,
            models,
        )?;
        // Classical COBRA's epsilon is in the units of y for every model, and max_abs is as published.
        if let (VoteKind::Kernel, Some(values), false) =
            (&params.kind, targets.values(), normalizer == Normalizer::MaxAbs)
        {
            turn_down_poor_models(&mut spaces.predictions, rows.predictions, values, weights);
        }
        Ok(spaces)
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
        self.arrange(Table { inputs: Some(inputs), predictions })
    }

    /// Joins normalised rows, if they are compared as one space.
    pub(crate) fn arrange(&self, rows: Table) -> Result<Table> {
        rows.view().check_rows()?;
        let Some(inputs) = rows.inputs.as_ref().filter(|_| self.joined) else { return Ok(rows) };
        let mut joined = zero_matrix(inputs.nrows(), inputs.ncols() + rows.predictions.ncols())?;
        joined.slice_mut(s![.., ..inputs.ncols()]).assign(inputs);
        joined.slice_mut(s![.., inputs.ncols()..]).assign(&rows.predictions);
        Ok(Table { inputs: None, predictions: joined })
    }

    /// The reverse of [`Spaces::arrange`].
    pub(crate) fn part<'a>(&self, rows: Features<'a>) -> Features<'a> {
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

fn transformed(
    custom: &dyn CustomNormalizer,
    table: TableId,
    rows: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let result = custom.transform(table, rows)?;
    require_size("rows from the normalizer", rows.nrows(), result.nrows())?;
    require_finite(&result, "the normalizer's result").map(|()| result)
}
