//! Splits each prediction into the base models' parts and a few other terms.
//!
//! In regression the split is the prediction's own linear form. Probabilities are pooled as
//! logarithms, so there the weights are the learners' shares in the pool, and the last term is what
//! the pool adds to their weighted mean.

use ndarray::s;

use super::global::Term;
use super::link::Link;
use super::numbers::{add_scaled, inner, map_rows, row_of};
use super::predict::Workspace;
use super::{Stack, Terms};
use crate::data::features::Features;
use crate::runtime::control::Control;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied_matrix};

impl Stack {
    pub(crate) fn explain(&self, rows: Features, control: &Control) -> Result<Terms> {
        self.learners.check_queries(rows)?;
        let (models, link) = (self.learners.models(), self.learners.link);
        // "expert" is the Gaussian process's name in the Python API.
        let names: &[_] = match link {
            Link::Values { .. } => &["intercept", "expert", "inputs"],
            Link::Classes(_) => &["expert", "calibration"],
        };
        let (outputs, width) = (link.outputs(), models + 1 + names.len() * link.outputs());
        let all = map_rows(rows.len(), width, control, |row, work, out| {
            let (of_models, rest) = out.split_at_mut(models);
            let (of_process, others) = rest.split_first_mut().expect("it was sized for this");
            let last = others.len() - outputs;
            self.predict_row(control, rows, row, None, work, &mut others[last..])?;
            let (of_terms, mut of_learners) = self.weights_at(work);
            *of_process = of_learners[models..].iter().sum();
            match link {
                Link::Values { center, spread, .. } => {
                    // A prediction that was raised to the floor acts as a constant.
                    let mut floors = 0.0;
                    for &(model, floor) in &work.learners.raised {
                        floors += std::mem::take(&mut of_learners[model]) * floor;
                    }
                    let mut terms =
                        self.value_terms(work, &of_terms, &of_learners, [center, spread]);
                    terms[0] += spread * floors;
                    others.copy_from_slice(&terms);
                }
                Link::Classes(_) => {
                    let (process, rest) = others.split_at_mut(outputs);
                    let shares = work.learners.predictions.chunks_exact(outputs);
                    for (&weight, shares) in of_learners.iter().zip(shares).skip(models) {
                        add_scaled(process, weight, shares);
                    }
                    add_scaled(rest, -1.0, process);
                    for (column, share) in rows.predictions.row(row).iter().enumerate() {
                        rest[column % outputs] -= of_learners[column / outputs] * share;
                    }
                }
            }
            of_models.copy_from_slice(&of_learners[..models]);
            self.learners.to_model_units(of_models);
            Ok(())
        })?;
        let others = names.iter().zip((models + 1..).step_by(outputs)).map(|(&name, first)| {
            Ok((name, copied_matrix(all.slice(s![.., first..first + outputs]))?))
        });
        let others = others.collect::<Result<_>>()?;
        let process_weights = all.column(models).iter().copied().try_vec()?;
        Ok(Terms {
            model_weights: copied_matrix(all.slice(s![.., ..models]))?,
            process_weights,
            others,
        })
    }

    /// The weights of the terms and of the learners: the global ones, plus the local slopes.
    fn weights_at(&self, work: &Workspace) -> (Vec<f64>, Vec<f64>) {
        let (mut of_terms, directions) =
            (self.global.weights.clone(), &self.local.features.directions);
        for (direction, &slope) in work.correction.plane[..directions.nrows()].iter().enumerate() {
            add_scaled(&mut of_terms, slope, row_of(directions, direction));
        }
        let mut of_learners = self.learner_weights(&of_terms, Some(&work.gating));
        work.shrinkage.move_weights(&mut of_learners);
        // Constant targets are predicted without any learner.
        if matches!(self.learners.link, Link::Values { spread, .. } if spread == 0.0) {
            of_learners.fill(0.0);
        }
        (of_terms, of_learners)
    }

    /// The intercept, the Gaussian process's part, and the local correction's slopes on the inputs.
    fn value_terms(
        &self,
        work: &Workspace,
        of_terms: &[f64],
        of_learners: &[f64],
        [center, spread]: [f64; 2],
    ) -> [f64; 3] {
        let (plane, design) = (&work.correction.plane, &work.local.design);
        let mut offset = self.global.offsets[0] + plane[design.len()];
        if let Some(term) = self.global.terms.iter().position(|&term| term == Term::Disagreement) {
            offset += of_terms[term] * work.margin.terms[term];
        }
        let learners = of_learners.iter().zip(&work.learners.predictions);
        let process = learners.skip(self.learners.models());
        let first_input = self.local.features.directions.nrows();
        [
            self.learners.intercept(offset, of_learners),
            process.map(|(weight, score)| weight * (center + spread * score)).sum(),
            spread * inner(&design[first_input..], &plane[first_input..]),
        ]
    }
}
