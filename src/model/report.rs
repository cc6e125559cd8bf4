//! What a practitioner looks at after a fit: held-out errors, and a stack's weights.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::Model;
use super::predictor::Format;
use super::training::OutOfFold;
use crate::data::features::select_rows;
use crate::formula::criterion::Criterion;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, zero_matrix, zeros};
use crate::{Candidate, Coding, Control, Loss};

/// One model's errors on the held-out rows.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
#[non_exhaustive]
pub struct Errors {
    /// The base model's number; `None` for the combination.
    pub model: Option<usize>,
    /// Under the loss of the fit.
    pub loss: f64,
    /// The mean squared error, or the Brier score.
    pub squared: f64,
    /// The mean absolute error, or the share of wrong classes.
    pub absolute: f64,
}

/// What a local stack learned for all rows alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StackSummary {
    /// The global weight of each base model, and last that of the Gaussian process.
    pub member_weights: Vec<f64>,
    /// The weights of the linear stack of the used base models alone.
    pub weights: Vec<f64>,
    /// Its intercept.
    pub intercept: f64,
    /// How much each column of the inputs counts in the distance.
    pub column_weights: Vec<f64>,
    /// One row of alpha, beta, penalty and weight for each local fit that is averaged.
    pub candidates: Array2<f64>,
}

impl Model {
    /// Each base model's held-out errors, and then the combination's. Columns that do not read as a
    /// model's probabilities or classes are left out. So is an unused model, once the stack has been
    /// refitted on later rows, or if it had to be fitted again to meet `max_models`.
    pub fn held_out_errors(&self, output: usize, control: &Control) -> Result<Vec<Errors>> {
        let trained = self.output(output)?.trained();
        trained.training.require_all_rows("held-out errors")?;
        let OutOfFold { scored, predicted } = trained.out_of_fold(control)?;
        let (data, targets) = (&trained.training.data, trained.sample().targets);
        let absolute = if targets.are_classes() { Loss::ZeroOne } else { Loss::Absolute };
        let errors = |model, predicted: ArrayView2<f64>| -> Result<Errors> {
            let score = |criterion| {
                scored
                    .scores(criterion, targets, predicted.insert_axis(Axis(1)))
                    .map(|scores| scores[0])
            };
            Ok(Errors {
                model,
                loss: score(trained.predictor.settings.criterion()?)?,
                squared: score(Criterion::BuiltIn(Loss::Squared))?,
                absolute: score(Criterion::BuiltIn(absolute))?,
            })
        };
        let used = trained.used_models();
        let unused = (0..trained.given_models()).filter(|model| used.binary_search(model).is_err());
        let tables = [
            (Some(&data.rows.predictions), used.clone()),
            (trained.training.unused.as_ref(), unused.try_vec()?),
        ];
        let mut lines = Vec::new();
        for (table, models) in tables {
            let Some(table) = table else { continue };
            let answers = select_rows(table.view(), &scored.rows)?;
            for (place, model) in models.into_iter().enumerate() {
                if let Some(predicted) =
                    answers_of(place, answers.view(), self.format(), self.classes())?
                {
                    lines.try_push(errors(Some(model), predicted.view())?)?;
                }
            }
        }
        lines.sort_by_key(|line| line.model);
        lines.try_push(errors(None, predicted.view())?)?;
        Ok(lines)
    }

    /// A vote's cross-validated score at one candidate.
    pub fn score_at(&self, output: usize, at: Candidate, control: &Control) -> Result<f64> {
        let trained = self.output(output)?.trained();
        trained.predictor.settings.criterion()?;
        trained.objective()?.score(at, control)
    }

    /// `None` unless the model is a local stack.
    pub fn stack_summary(&self, output: usize) -> Result<Option<StackSummary>> {
        let trained = self.output(output)?.trained();
        let predictor = trained.predictor;
        let Some(stack) = predictor.stack() else { return Ok(None) };
        let sources = &predictor.preprocessor.sources;
        let columns = sources.iter().max().map_or(0, |last| last + 1).max(self.columns().len());
        // A category's indicators add up as they do in a distance.
        let mut column_weights = zeros::<f64>(columns)?;
        for (&source, weight) in sources.iter().zip(stack.column_weights()) {
            column_weights[source] = column_weights[source].hypot(weight);
        }
        let of_learners = stack.member_weights();
        let (of_models, of_process) = of_learners.split_at(of_learners.len() - 1);
        Ok(Some(StackSummary {
            member_weights: [&trained.weights_of_all(of_models)?, of_process].concat(),
            weights: trained.weights_of_all(&stack.global_weights())?,
            intercept: stack.intercept(),
            column_weights,
            candidates: stack.candidates(),
        }))
    }
}

/// One model's values or probabilities, if there is such a model and it has any.
fn answers_of(
    model: usize,
    answers: ArrayView2<f64>,
    format: &Format,
    classes: Option<usize>,
) -> Result<Option<Array2<f64>>> {
    /// Probabilities that were rounded or stored as float32 still add up within this.
    const SLACK: f64 = 1e-4;
    let outputs = classes.unwrap_or(1);
    let mut out = zero_matrix(answers.nrows(), outputs)?;
    let step = if format.coding == Coding::Numbers {
        outputs
    } else {
        format.coding.spread(format.indicators)
    };
    if (model + 1) * step > answers.ncols() || !answers.ncols().is_multiple_of(step) {
        return Ok(None);
    }
    if step < outputs {
        for (mut out, &label) in out.outer_iter_mut().zip(answers.column(model)) {
            out.iter_mut()
                .enumerate()
                .for_each(|(class, share)| *share = f64::from(class as f64 == label));
        }
    } else {
        out.assign(&answers.slice(s![.., model * step..model * step + outputs]));
    }
    let adds_up = |row: ndarray::ArrayView1<f64>| (row.sum() - 1.0).abs() <= SLACK;
    Ok((classes.is_none() || out.outer_iter().all(adds_up)).then_some(out))
}
