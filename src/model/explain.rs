//! Why a model answered as it did: the rows behind a prediction and, for a stack, its terms.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayView2, s};

use super::Model;
use super::answers::batches;
use super::head::{Head, Rule};
use super::vote::Overrides;
use crate::data::features::Table;
use crate::data::weights::relative_weights;
use crate::runtime::error::{Result, require_some};
use crate::runtime::limits;
use crate::runtime::memory::{Grow, TryVec, copied_matrix, into_matrix, zero_matrix};
use crate::{Bounds, Control, Distance, Features, Kernel, Targets, Voters};

/// Shares that are held at once: 16 MiB.
const SHARE_ENTRIES: usize = 1 << 21;

/// The training rows behind each prediction, heaviest first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// Queries by neighbours: their numbers, in the order in which the model was given its rows.
    pub rows: Array2<usize>,
    /// Their shares of the query's whole weight.
    pub weights: Array2<f64>,
    /// Their targets, query after query.
    pub targets: Targets,
    /// For each query, one over the summed squared shares of all the rows.
    pub effective_neighbors: Vec<f64>,
    /// Whether no row was in reach, so that all counted alike.
    pub fallback: Vec<bool>,
    /// How unusual the query is beside the training rows: about 1 for a usual one, and more beyond.
    pub novelty: Vec<f64>,
    /// For a local stack, queries by models: what multiplies each model's prediction.
    pub model_weights: Option<Array2<f64>>,
    /// For a local stack, what the weighted models leave to the prediction. Each term has one
    /// column, or one for each class.
    pub terms: Vec<(&'static str, Array2<f64>)>,
}

impl Model {
    /// Explains one `output`'s predictions by at most `neighbors` training rows each.
    pub fn explain(
        &self,
        queries: Features,
        neighbors: usize,
        output: usize,
        control: &Control,
    ) -> Result<Explanation> {
        require_some("the list of neighbours", neighbors)?;
        let head = self.head(output)?;
        let (count, targets) = (queries.len(), &head.training.targets);
        let (kept, even) = (
            neighbors.min(targets.len()),
            relative_weights(Some(&head.training.weights), targets.len())?,
        );
        // Each query's rows, their shares, its effective neighbours, and whether it fell back.
        let width = 2 * kept + 2;
        limits::require_within("the explanation", [count, kept], limits::MAX_MATRIX_ENTRIES)?;
        let mut found = crate::runtime::memory::zeros(count * width)?;
        let read = head.reader.read(queries)?;
        for batch in batches(count, SHARE_ENTRIES / targets.len()) {
            let block = read.view().slice(batch.clone()).try_to_owned()?;
            let shares = head.shares(&block, control)?;
            control.fill(
                batch.len(),
                &mut found[batch.start * width..batch.end * width],
                |queries, out| {
                    queries
                        .zip(out.chunks_mut(width))
                        .try_for_each(|(query, out)| summarise(shares.row(query), &even, out))
                },
            )?;
        }
        let found = into_matrix(found, count, width);
        let rows = found.slice(s![.., ..kept]).iter().map(|&row| row as usize).try_vec()?;
        let mut explanation = Explanation {
            targets: targets.select(&rows)?,
            rows: Array2::from_shape_vec((count, kept), rows)
                .expect("it was sized from this shape"),
            weights: copied_matrix(found.slice(s![.., kept..2 * kept]))?,
            effective_neighbors: found.column(2 * kept).iter().copied().try_vec()?,
            fallback: found.column(2 * kept + 1).iter().map(|&flag| flag > 0.0).try_vec()?,
            novelty: head.novelty(control)?.of(head.reader.standardise(&read)?.view(), control)?,
            model_weights: None,
            terms: Vec::new(),
        };
        if let Rule::Stack(stack) = &head.rule {
            let terms = stack.explain(head.reader.standardise(&read)?.view(), control)?;
            (explanation.model_weights, explanation.terms) =
                (Some(terms.model_weights), terms.others);
            let given = head.reader.format.expand(queries.predictions, output)?;
            explanation.terms.extend(head.adjustments(
                &read,
                given.view(),
                explanation.model_weights.as_ref(),
                control,
            )?);
        }
        Ok(explanation)
    }
}

impl Head {
    /// Each training row's share of each query's weight.
    fn shares(&self, read: &Table, control: &Control) -> Result<Array2<f64>> {
        let stack = match &self.rule {
            Rule::Vote(vote) => {
                return vote.jury.shares(vote.normalise(read.view())?.view(), vote.at, control);
            }
            Rule::Stack(stack) => stack,
        };
        let voters = self.derived.neighbours.get_or(|| {
            let (placed, training) = (stack.place(self.training.rows.view())?, &self.training);
            Voters::new(
                placed.view(),
                training.targets.try_clone()?,
                Some(&training.weights),
                Distance::Euclidean,
            )
            .map(Arc::new)
        })?;
        let queries = stack.place(self.reader.standardise(read)?.view())?;
        let mut total = zero_matrix(queries.view().len(), voters.len())?;
        for (at, weight) in stack.kernels() {
            total.scaled_add(weight, &voters.shares(queries.view(), Kernel::Radial, at, control)?);
        }
        Ok(total)
    }

    /// The terms that the stack itself knows nothing of: stand-ins for missing answers, and bounds.
    fn adjustments(
        &self,
        read: &Table,
        given: ArrayView2<f64>,
        model_weights: Option<&Array2<f64>>,
        control: &Control,
    ) -> Result<Vec<(&'static str, Array2<f64>)>> {
        let (mut terms, outputs) = (Vec::new(), self.training.targets.outputs());
        if let Some(weights) = model_weights.filter(|_| given.iter().any(|x| x.is_nan())) {
            let mut missing = zero_matrix(given.nrows(), outputs)?;
            for ((query, column), _) in given.indexed_iter().filter(|(_, x)| x.is_nan()) {
                let weight = weights.get((query, column / outputs)).unwrap_or(&0.0);
                missing[[query, column % outputs]] += weight * read.predictions[[query, column]];
            }
            terms.push(("missing", missing));
        }
        let bounds = self.settings.bounds;
        if bounds != Bounds::default() {
            let centers = self.center(read, Overrides::default(), control)?;
            terms.push(("bounds", centers.mapv_into(|center| bounds.clamp(center) - center)));
        }
        Ok(terms)
    }
}

/// Writes the heaviest rows, their shares, the effective neighbours and the fallback flag.
fn summarise(shares: ArrayView1<f64>, even: &[f64], out: &mut [f64]) -> Result<()> {
    let kept = out.len() / 2 - 1;
    let fallback = shares.iter().all(|&share| share == 0.0);
    let (shares, total) =
        if fallback { (ndarray::aview1(even), even.iter().sum()) } else { (shares.view(), 1.0) };
    let heavier = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    // Cutting the list back now and then raises the bar, which most rows then fail at a glance.
    let (mut best, mut bar) = (Vec::new(), f64::NEG_INFINITY);
    best.make_room(2 * kept)?;
    for (row, &share) in shares.iter().enumerate() {
        if share > bar {
            best.push((share, row));
            if best.len() == 2 * kept {
                bar = best.select_nth_unstable_by(kept - 1, heavier).1.0;
                best.truncate(kept);
            }
        }
    }
    best.sort_unstable_by(heavier);
    for (place, (share, row)) in best.into_iter().take(kept).enumerate() {
        (out[place], out[kept + place]) = (row as f64, share / total);
    }
    (out[2 * kept], out[2 * kept + 1]) = (total * total / shares.dot(&shares), f64::from(fallback));
    Ok(())
}
