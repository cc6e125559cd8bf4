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
use crate::runtime::memory::copied_matrix;

impl Stack {
    pub(crate) fn explain(&self, rows: Features, control: &Control) -> Result<Terms> {
        self.learners.check_queries(rows)?;
        let (models, link) = (self.learners.models(), self.learners.link);
        // "expert" is the Gaussian process's name in the Python API.
        let names: &[_] = match link {
            Link::Values { .. } => &["intercept", "expert", "inputs"],
            Link::Classes(_) => &["expert", "calibration"],
        };
        let (outputs, width) = (link.outputs(), models + names.len() * link.outputs());
        let all = map_rows(rows.len(), width, control, |row, work, out| {
            let (of_models, others) = out.split_at_mut(models);
            let last = others.len() - outputs;
            self.predict_row(control, rows, row, work, &mut others[last..])?;
            let (of_terms, of_learners) = self.weights_at(work);
            match link {
                Link::Values { center, spread } => others.copy_from_slice(&self.value_terms(
                    work,
                    &of_terms,
                    &of_learners,
                    [center, spread],
                )),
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
        let others = names.iter().zip((models..).step_by(outputs)).map(|(&name, first)| {
            Ok((name, copied_matrix(all.slice(s![.., first..first + outputs]))?))
        });
        let others = others.collect::<Result<_>>()?;
        Ok(Terms { model_weights: copied_matrix(all.slice(s![.., ..models]))?, others })
    }

    /// The weights of the terms and of the learners: the global ones, plus the local slopes.
    fn weights_at(&self, work: &Workspace) -> (Vec<f64>, Vec<f64>) {
        let (mut of_terms, directions) =
            (self.global.weights.clone(), &self.local.features.directions);
        for (direction, &slope) in work.correction.plane[..directions.nrows()].iter().enumerate() {
            add_scaled(&mut of_terms, slope, row_of(directions, direction));
        }
        let mut of_learners = self.global.learner_weights(&of_terms, self.learners.count());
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
