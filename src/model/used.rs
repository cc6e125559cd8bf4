//! Which base models the answers depend on.
//!
//! A stack's preprocessor reads only the columns of its used models, so no later part can see the
//! others. They are numbered among all the models again where an answer lists models.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis, aview1};

use super::Model;
use super::output::Output;
use super::predictor::{Combiner, Format, Inputs, Preprocessor};
use super::training::{Trained, TrainingRows};
use crate::data::features::select_rows;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied_matrix, zero_matrix, zeros};

impl Model {
    /// The positions of the base models that any answer depends on, rising. The others need not be
    /// run: their columns are never read, in a query or in later learning, and may hold NaN.
    ///
    /// All models are used unless [`max_models`](crate::StackParams::max_models) is set, since any
    /// of them may have to fill another's gaps. With it, a stack drops those without weight. In time
    /// order, or if a weighted model had gaps in the fit, it drops only as many as it must.
    pub fn used_models(&self) -> Vec<usize> {
        // Only the names tell how many raw scores of a classifier's vote belong to one model.
        match self.names.models.len() {
            named @ 1.. if self.predictor().vote().is_some() => (0..named).collect(),
            _ => used_by_any(&self.outputs),
        }
    }
}

pub(super) fn used_by_any(outputs: &[Output]) -> Vec<usize> {
    let mut used: Vec<_> =
        outputs.iter().flat_map(|output| output.trained().used_models()).collect();
    used.sort_unstable();
    used.dedup();
    used
}

impl Format {
    /// How many of one output's columns, as they are given, belong to each model.
    pub(super) fn columns_of_a_model(&self, classes: Option<usize>) -> usize {
        let is_whole = |classes: &usize| self.columns.is_multiple_of(*classes);
        classes.filter(|_| self.coding == crate::Coding::Numbers).filter(is_whole).unwrap_or(1)
    }

    /// Those columns of the rising `models`.
    pub(super) fn columns_of(&self, models: &[usize], classes: Option<usize>) -> Vec<usize> {
        let each = self.columns_of_a_model(classes);
        models.iter().flat_map(|model| model * each..(model + 1) * each).collect()
    }
}

impl Trained<'_> {
    pub(super) fn given_models(self) -> usize {
        let format = &self.predictor.preprocessor.format;
        format.columns / format.columns_of_a_model(self.classes())
    }

    pub(super) fn used_models(self) -> Vec<usize> {
        let Preprocessor { format, read, .. } = &*self.predictor.preprocessor;
        let Some(read) = read else { return (0..self.given_models()).collect() };
        let each = format.columns_of_a_model(self.classes());
        read.iter().step_by(each).map(|column| column / each).collect()
    }

    /// From a column for each used model to one for each given model, with 0 for the unused.
    pub(super) fn for_all_models(self, of_used: Array2<f64>) -> Result<Array2<f64>> {
        if self.predictor.preprocessor.read.is_none() {
            return Ok(of_used);
        }
        let mut all = zero_matrix(of_used.nrows(), self.given_models())?;
        for (model, column) in self.used_models().into_iter().zip(of_used.columns()) {
            all.column_mut(model).assign(&column);
        }
        Ok(all)
    }

    /// The same for one list of weights.
    pub(super) fn weights_of_all(self, of_used: &[f64]) -> Result<Vec<f64>> {
        let all = self.for_all_models(copied_matrix(aview1(of_used).insert_axis(Axis(0)))?)?;
        Ok(all.into_raw_vec_and_offset().0)
    }
}

/// Leaves the models without weight out of a new stack, its preprocessor and its rows, and returns
/// their predictions. `given` are this output's, with their gaps.
pub(super) fn drop_unweighted(
    combiner: &mut Combiner,
    preprocessor: &mut Preprocessor,
    data: &mut TrainingRows,
    given: ArrayView2<f64>,
) -> Result<Option<Array2<f64>>> {
    let Combiner::Stack(stack) = combiner else { return Ok(None) };
    let (format, models) = (&preprocessor.format, stack.weighted_models());
    let (read, each) = (format.columns_of(&models, data.targets.classes()), data.targets.outputs());
    let are_whole = format.columns_of_a_model(data.targets.classes()) * format.spread() == each;
    // Gaps are filled from the other models, and so depend on them.
    if !are_whole
        || read.len() == format.columns
        || matches!(format.inputs, Inputs::Predictions)
        || read.iter().any(|&column| given.column(column).iter().any(|x| x.is_nan()))
    {
        return Ok(None);
    }
    Arc::make_mut(stack).keep_models(&models);
    preprocessor.read_only(read);
    let all = data.rows.predictions.t();
    let (used, unused): (Vec<_>, Vec<_>) =
        (0..all.nrows()).partition(|column| models.contains(&(column / each)));
    let [used, unused] =
        [used, unused].map(|columns| copied_matrix(select_rows(all, &columns)?.t()));
    data.rows.predictions = used?;
    unused.map(Some)
}

/// The `count` models with the most weight over all `outputs`, rising. A model's weight counts by
/// the share of the `given` rows that it answered, since the other models filled its gaps.
pub(super) fn heaviest_models(
    outputs: &[Output],
    given: ArrayView2<f64>,
    count: usize,
) -> Result<Vec<usize>> {
    let mut totals = zeros::<f64>(outputs[0].trained().given_models())?;
    let each = given.ncols() / totals.len();
    for trained in outputs.iter().map(Output::trained) {
        let weights = trained.predictor.stack().map(|stack| stack.model_shares());
        for (model, weight) in trained.used_models().into_iter().zip(weights.unwrap_or_default()) {
            let answers = given.column(model * each).into_iter().filter(|x| !x.is_nan()).count();
            totals[model] += weight * answers as f64;
        }
    }
    let mut models = (0..totals.len()).try_vec()?;
    models.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
    models.truncate(count);
    models.sort_unstable();
    Ok(models)
}
