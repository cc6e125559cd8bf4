//! Why a model answered as it did: the rows behind a prediction and, for a stack, its terms.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, Axis, aview1, s};

use super::Model;
use super::answers::{batches, zero_array};
use super::output::Output;
use super::predictor::{Combiner, Query};
use super::training::TrainingRows;
use crate::data::weights::relative_weights;
use crate::runtime::error::{Result, require_some};
use crate::runtime::memory::{Grow, TryVec, copied_matrix, zero_matrix};
use crate::stack::{Stack, Terms};
use crate::stream::Recency;
use crate::{Bounds, Control, Distance, Features, Kernel, Targets, Voters};

/// Shares that are held at once: 4 MiB, which stay in the last cache.
pub(super) const SHARE_ENTRIES: usize = 1 << 19;
/// Fewer queries than this could not keep two threads busy.
const LEAST_BATCH: usize = 8;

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
    /// For each query, one over the summed squared shares of all the rows; NaN [without them](Model::without_rows).
    pub effective_neighbors: Vec<f64>,
    /// Whether no row was in reach, so that all counted alike.
    pub fallback: Vec<bool>,
    /// How unusual the query is beside the training rows: about 1 for a usual one, and more beyond.
    pub novelty: Vec<f64>,
    /// For a local stack, queries by models: what multiplies each model's prediction.
    pub model_weights: Option<Array2<f64>>,
    /// For a local stack, each query's weight on its Gaussian process and neighbours' vote.
    pub expert_weights: Option<Vec<f64>>,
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
        let output = self.output(output)?;
        queries.check_rows()?;
        let query = output.predictor.query(queries)?;
        let mut explanation = output.neighbours(queries, neighbors, control)?;
        explanation.novelty = output.calibrator.novelty_of(output.trained(), &query, control)?;
        if let Some(Terms { model_weights, process_weights, others }) =
            output.terms(&query, control)?
        {
            explanation.expert_weights = Some(process_weights);
            explanation.terms = others;
            explanation.terms.extend(output.adjustments(&query, &model_weights, control)?);
            explanation.model_weights = Some(output.trained().for_all_models(model_weights)?);
        }
        Ok(explanation)
    }
}

impl Output {
    /// An explanation that has only its neighbours. A model without its rows lists none.
    fn neighbours(&self, queries: Features, most: usize, control: &Control) -> Result<Explanation> {
        let (data, count) = (&self.training.data, queries.len());
        let joined = (!self.recent.is_empty()).then(|| self.recent.joined(data, 0)).transpose()?;
        let all = joined.as_ref().unwrap_or(data);
        let kept = self.training.omitted.map_or(most.min(all.len()), |_| 0);
        // Each query's rows, their shares, its effective neighbours, and whether it fell back.
        let width = 2 * kept + 2;
        let mut found = zero_array::<f64, _>("the explanation", (count, width))?;
        if kept == 0 {
            found.column_mut(0).fill(f64::NAN);
        } else {
            let (voters, weights) =
                (self.voters(all)?, relative_weights(Some(&all.weights), all.len())?);
            for batch in batches(count, (SHARE_ENTRIES / all.len()).max(LEAST_BATCH)) {
                let query = self.predictor.query(queries.slice(batch.clone()))?;
                let shares = self.shares(&voters, &query, control)?;
                let out = found.slice_mut(s![batch.clone(), ..]).into_slice();
                control.fill(batch.len(), out.expect("rows are contiguous"), |block, out| {
                    block
                        .zip(out.chunks_mut(width))
                        .try_for_each(|(row, out)| summarise(shares.row(row), &weights, out))
                })?;
            }
        }
        let rows = found.slice(s![.., ..kept]).iter().map(|&row| row as usize).try_vec()?;
        Ok(Explanation {
            targets: all.targets.select(&rows)?,
            rows: Array2::from_shape_vec((count, kept), rows)
                .expect("it was sized from this shape")
                + self.recent.forgotten,
            weights: copied_matrix(found.slice(s![.., kept..2 * kept]))?,
            effective_neighbors: found.column(2 * kept).iter().copied().try_vec()?,
            fallback: found.column(2 * kept + 1).iter().map(|&flag| flag > 0.0).try_vec()?,
            novelty: Vec::new(),
            model_weights: None,
            expert_weights: None,
            terms: Vec::new(),
        })
    }

    /// `all` the stored rows, as they are compared with a query.
    fn voters(&self, all: &TrainingRows) -> Result<Arc<Voters>> {
        let stack = match &self.predictor.combiner {
            Combiner::Vote(vote) => return Ok(vote.smoother.voters.clone()),
            Combiner::Stack(stack) => stack,
        };
        let build = || {
            let (points, targets) = (stack.place(all.rows.view())?, all.targets.try_clone()?);
            Voters::new(points.view(), targets, Some(&all.weights), Distance::Euclidean)
                .map(Arc::new)
        };
        if self.recent.is_empty() {
            self.training.neighbours.get_or(build).cloned()
        } else {
            build()
        }
    }

    /// Each voter's share of each query's weight.
    fn shares(&self, voters: &Voters, query: &Query, control: &Control) -> Result<Array2<f64>> {
        let predictor = &self.predictor;
        let mut shares = match &predictor.combiner {
            Combiner::Vote(vote) => {
                vote.smoother.shares(vote.normalise(query.encoded())?.view(), vote.at, control)?
            }
            Combiner::Stack(stack) => {
                let points = stack.place(query.standardised()?)?;
                voters.mixed_shares(points.view(), Kernel::Radial, &stack.kernels(), control)?
            }
        };
        let Some(online) = self.time_ordered() else { return Ok(shares) };
        // A vote mixes the candidate half-lives. A stack shows only the first.
        let mixture = predictor
            .vote()
            .map(|_| online.expert_weights(predictor, query, control))
            .transpose()?;
        let (recencies, mut recent) =
            (Recency::each(predictor.settings.half_life, voters.len())?, Vec::new());
        for (row, mut shares) in shares.outer_iter_mut().enumerate() {
            let mixture = mixture.as_ref().map_or(aview1(&[1.0]), |mixture| mixture.row(row));
            let undiscounted = shares.iter().copied().try_vec()?;
            shares.fill(0.0);
            for (recency, &weight) in recencies.iter().zip(mixture) {
                let first =
                    recency.weigh(control.level, &undiscounted, &voters.weights, &mut recent)?;
                shares
                    .slice_mut(s![first..first + recent.len()])
                    .scaled_add(weight, &aview1(&recent));
            }
        }
        Ok(shares)
    }

    /// A stack's terms, and as "recent" what the online state adds to them.
    pub(super) fn terms(&self, query: &Query, control: &Control) -> Result<Option<Terms>> {
        let Some(stack) = self.predictor.stack() else { return Ok(None) };
        let Some(online) = &self.online else {
            return stack.explain(query.standardised()?, control).map(Some);
        };
        let expert_weights = online.expert_weights(&self.predictor, query, control)?;
        let mut terms = mixed_terms(stack, query, &expert_weights, control)?;
        let mut recent = self.center(query, control)?;
        let outputs = recent.ncols();
        terms.others.iter().for_each(|(_, term)| recent -= term);
        for ((row, column), value) in query.encoded().predictions.indexed_iter() {
            recent[[row, column % outputs]] -= terms.model_weights[[row, column / outputs]] * value;
        }
        terms.others.push(("recent", recent));
        Ok(Some(terms))
    }

    /// The terms that arise outside the stack: the values that filled gaps, and the bounds.
    fn adjustments(
        &self,
        query: &Query,
        model_weights: &Array2<f64>,
        control: &Control,
    ) -> Result<Vec<(&'static str, Array2<f64>)>> {
        let (mut terms, outputs) = (Vec::new(), self.training.data.targets.outputs());
        let (given, filled) = (query.predictions_with_gaps()?, query.encoded().predictions);
        if given.iter().any(|x| x.is_nan()) {
            let mut missing = zero_matrix(given.nrows(), outputs)?;
            for ((row, column), _) in given.indexed_iter().filter(|(_, x)| x.is_nan()) {
                let weight = model_weights.get((row, column / outputs)).unwrap_or(&0.0);
                missing[[row, column % outputs]] += weight * filled[[row, column]];
            }
            terms.push(("missing", missing));
        }
        let bounds = self.predictor.settings.bounds;
        if bounds != Bounds::default() {
            let centers = self.center(query, control)?;
            terms.push(("bounds", centers.mapv_into(|center| bounds.clamp(center) - center)));
        }
        Ok(terms)
    }
}

/// The terms of a stream's mixture of the stack and the base models. A model's weight is its weight
/// as an expert, plus the stack's weight times its weight within the stack.
pub(super) fn mixed_terms(
    stack: &Stack,
    query: &Query,
    expert_weights: &Array2<f64>,
    control: &Control,
) -> Result<Terms> {
    let mut terms = stack.explain(query.standardised()?, control)?;
    let (of_stack, of_models) = expert_weights.view().split_at(Axis(1), 1);
    terms.model_weights *= &of_stack;
    terms.process_weights.iter_mut().zip(&of_stack).for_each(|(weight, share)| *weight *= share);
    terms.others.iter_mut().for_each(|(_, term)| *term *= &of_stack);
    if of_models.ncols() > 0 {
        terms.model_weights += &of_models;
        let given = query.predictions_with_gaps()?;
        let outputs = given.ncols() / of_models.ncols();
        for ((row, column), _) in given.indexed_iter().filter(|(_, x)| x.is_nan()) {
            terms.model_weights[[row, column / outputs]] = 0.0;
        }
    }
    Ok(terms)
}

/// Writes the heaviest rows, their shares, the effective neighbours and the fallback flag. If no
/// row has a share, the sample `weights` are used.
fn summarise(shares: ArrayView1<f64>, weights: &[f64], out: &mut [f64]) -> Result<()> {
    let kept = out.len() / 2 - 1;
    let fallback = shares.iter().all(|&share| share == 0.0);
    let (shares, total) =
        if fallback { (aview1(weights), weights.iter().sum()) } else { (shares.view(), 1.0) };
    let heavier = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    // Each truncation to the best `kept` raises the threshold, below which rows are skipped.
    let (mut best, mut threshold) = (Vec::new(), f64::NEG_INFINITY);
    best.make_room(2 * kept)?;
    for (row, &share) in shares.iter().enumerate() {
        if share > threshold {
            best.push((share, row));
            if best.len() == 2 * kept {
                threshold = best.select_nth_unstable_by(kept - 1, heavier).1.0;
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
