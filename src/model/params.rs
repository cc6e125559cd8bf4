//! Fitting a [`Model`] from inputs, base predictions and targets.

use crate::model::Spaces;
use crate::runtime::error::{Result, require_size};
use crate::tune::grid::{check_grid, search_adaptively, search_grid};
use crate::{
    Candidates, Control, Distance, Features, Folds, Kernel, Loss, Model, Names, Normalizer,
    Strategy, Targets, Tuned, Validation, Voters,
};

/// The settings of a fit.
///
/// | Field | Default | Purpose | Range |
/// | --- | --- | --- | --- |
/// | `distance` | Euclidean | Compares rows in both spaces | |
/// | `kernel` | radial | Turns the mixed distance into a weight | |
/// | `loss` | squared | What the search minimises | Must suit the targets |
/// | `normalizer` | standard | Centres and scales both spaces | |
/// | `input_constant` | 5 | Multiplies the inputs | Above 0, up to 1e30 |
/// | `prediction_constant` | 50 | Multiplies the predictions | Above 0, up to 1e30 |
/// | `strategy` | 300 x 300 grid | The candidates | See [`limits`](crate::runtime::limits) |
/// | `folds` | 5 | Folds, stratified among classes | 2 to the number of rows |
/// | `seed` | 0 | Shuffles the folds | |
/// | `one_parameter` | false | One distance on the joined columns; only beta is tuned | |
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the table above covers each field")]
pub struct Params {
    pub distance: Distance,
    pub kernel: Kernel,
    pub loss: Loss,
    pub normalizer: Normalizer,
    pub input_constant: f64,
    pub prediction_constant: f64,
    pub strategy: Strategy,
    pub folds: usize,
    pub seed: u32,
    pub one_parameter: bool,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            distance: Distance::default(),
            kernel: Kernel::default(),
            loss: Loss::default(),
            normalizer: Normalizer::default(),
            input_constant: 5.0,
            prediction_constant: 50.0,
            strategy: Strategy::default(),
            folds: 5,
            seed: 0,
            one_parameter: false,
        }
    }
}

/// The optional parts of [`Params::fit_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct FitOptions<'a> {
    /// Multiply each row's votes and its loss.
    pub weights: Option<&'a [f64]>,
    /// Replace the shuffled folds.
    pub folds: Option<&'a Folds>,
    /// Reports progress, and cancels.
    pub control: Option<&'a Control>,
}

impl Params {
    /// Tunes and fits a model. The predictions must come from base models that did not see these
    /// rows.
    pub fn fit(&self, rows: Features, targets: Targets) -> Result<Model> {
        Ok(self.fit_with(rows, targets, FitOptions::default())?.0)
    }

    /// Like [`Params::fit`], with options, and returns the search's history too.
    pub fn fit_with(
        &self,
        rows: Features,
        targets: Targets,
        options: FitOptions,
    ) -> Result<(Model, Tuned)> {
        let FitOptions { weights, folds, control } = options;
        let default_control = Control::new();
        let control = control.unwrap_or(&default_control);
        self.kernel.check()?;
        targets.check()?;
        self.loss.check_for(targets.are_classes())?;
        require_size("rows of predictions", targets.len(), rows.len())?;
        let one_space = self.one_parameter || rows.inputs.is_none();
        let no_alpha = Candidates::Given(vec![0.0]);
        let axes = match &self.strategy {
            Strategy::Grid { alphas, betas } => {
                Some([if one_space { &no_alpha } else { alphas }, betas])
            }
            Strategy::Adaptive => None,
        };
        axes.map(check_grid).transpose()?;
        let dealt;
        let folds = match (folds, &targets) {
            (Some(folds), _) => folds,
            (None, targets) => {
                dealt = Folds::k_fold(rows.len(), self.folds, Some(self.seed), targets.codes())?;
                &dealt
            }
        };

        let columns = rows.predictions.ncols();
        // A classifier's predictions are usually one probability for each class and model.
        let models = if columns.is_multiple_of(targets.outputs()) {
            columns / targets.outputs()
        } else {
            columns
        };
        let spaces = Spaces {
            inputs: rows
                .inputs
                .map(|inputs| {
                    self.normalizer.for_inputs(inputs, weights, self.input_constant, models)
                })
                .transpose()?,
            predictions: self.normalizer.for_predictions(
                rows.predictions,
                &targets,
                weights,
                self.prediction_constant,
                models,
            )?,
            joined: self.one_parameter,
        };
        let voters = Voters::new(spaces.normalise(rows)?.view(), targets, weights, self.distance)?;
        let validation = Validation::new(&voters, folds)?;
        let mut scorer = |alphas: &[f64], betas: &[f64], sample: Option<usize>| {
            validation.sample(sample.unwrap_or(usize::MAX))?.scores(
                self.kernel,
                self.loss,
                alphas,
                betas,
                control,
            )
        };
        let tuned = match axes {
            Some(axes) => search_grid(axes, &mut scorer)?,
            None => {
                search_adaptively(voters.typical_distances(control)?, voters.len(), &mut scorer)?
            }
        };
        let Self { distance, kernel, .. } = *self;
        Ok((
            Model {
                spaces,
                voters,
                distance,
                kernel,
                candidate: tuned.best,
                names: Names::default(),
            },
            tuned,
        ))
    }
}
