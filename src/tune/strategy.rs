//! The ways to search, and the one call that runs any of them.

use super::descent::Descent;
use super::grid::{Candidates, Tuned, check_grid, search_adaptively, search_grid};
use super::objective::Objective;
use super::score_function::{CustomOptimizer, ScoreFunction};
use crate::Control;
use crate::runtime::error::Result;
use crate::search::typical_distances;

/// How alpha and beta are chosen.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Strategy {
    /// Every pair is scored on every held-out row.
    Grid {
        /// Candidates for alpha.
        alphas: Candidates,
        /// Candidates for beta.
        betas: Candidates,
    },
    /// Coarse to fine from the data's own scale; on large data, on a growing sample of rows.
    Adaptive,
    /// Exact gradient steps from the best of a coarse grid.
    Descent(Descent),
}

impl Default for Strategy {
    /// The default grid of 300 x 300.
    fn default() -> Self {
        Self::Grid { alphas: Candidates::Default(300), betas: Candidates::Default(300) }
    }
}

impl Strategy {
    /// Without inputs, the alphas do not count.
    pub(crate) fn check(&self, has_inputs: bool) -> Result<()> {
        match self {
            Self::Grid { alphas, betas } => {
                check_grid([if has_inputs { alphas } else { &Candidates::Default(1) }, betas])
            }
            Self::Adaptive => Ok(()),
            Self::Descent(descent) => descent.check(),
        }
    }

    /// A custom optimizer gets the function that a descent would, or else the range of the given lists.
    pub(crate) fn tune(
        &self,
        objective: &Objective,
        custom: Option<&dyn CustomOptimizer>,
        control: &Control,
    ) -> Result<Tuned> {
        let mut scorer =
            |alphas: &[f64], betas: &[f64], sample| objective.grid(alphas, betas, sample, control);
        let (function, path);
        match (self, custom) {
            (Self::Grid { alphas, betas }, None) => {
                let no_alpha = Candidates::Given(vec![0.0]);
                let alphas = if objective.has_inputs() { alphas } else { &no_alpha };
                return search_grid([alphas, betas], &mut scorer);
            }
            (Self::Adaptive, None) => {
                let voters = &objective.smoother.voters;
                let typical = typical_distances(voters, control)?;
                let tuned = search_adaptively(typical, voters.len(), &mut scorer)?;
                let sample = tuned.history.last().and_then(|surface| surface.sample);
                let error = objective.standard_error(tuned.best, sample, control)?;
                return Ok(Tuned { standard_error: Some(error), ..tuned });
            }
            (Self::Descent(descent), _) => {
                function = ScoreFunction::logarithmic(objective.clone(), descent, control)?;
                path = match custom {
                    Some(custom) => custom.minimise(&function)?,
                    None => function.descend(descent, control)?,
                };
            }
            (_, Some(custom)) => {
                let lists = match self {
                    Self::Grid { alphas, betas } => [alphas.given(), betas.given()],
                    _ => [None, None],
                };
                function = ScoreFunction::natural(objective.clone(), lists, control)?;
                path = custom.minimise(&function)?;
            }
        }
        function.to_tuned(path, control)
    }
}
