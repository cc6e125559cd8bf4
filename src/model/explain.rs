//! Why a model answered as it did: the rows behind a prediction and, for a stack, its terms.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, s};

use super::Model;
use super::answers::batches;
use super::head::{Head, Query, Rule, Training};
use super::vote::Overrides;

use crate::data::weights::relative_weights;
use crate::runtime::error::{Result, require_some};
use crate::runtime::limits;
use crate::runtime::memory::{Grow, TryVec, copied_matrix, filled, into_matrix, zero_matrix};
use crate::stack::Terms;
use crate::stream::{Recency, Stream};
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
        queries.check_rows()?;
        let grown = head.has_fresh_rows().then(|| head.rows_from(0)).transpose()?;
        let all = grown.as_ref().unwrap_or(&head.training);
        let (count, targets, neighbours) = (queries.len(), &all.targets, head.neighbours(all)?);
        let (kept, even) =
            (neighbors.min(targets.len()), relative_weights(Some(&all.weights), targets.len())?);
        // Each query's rows, their shares, its effective neighbours, and whether it fell back.
        let width = 2 * kept + 2;
        limits::require_within("the explanation", [count, kept], limits::MAX_MATRIX_ENTRIES)?;
        let mut found = crate::runtime::memory::zeros(count * width)?;
        let query = head.read(queries)?;
        for batch in batches(count, (SHARE_ENTRIES / targets.len()).max(LEAST_BATCH)) {
            let shares =
                head.shares(&neighbours, &head.read(queries.slice(batch.clone()))?, control)?;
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
                .expect("it was sized from this shape")
                + head.growth.forgotten,
            weights: copied_matrix(found.slice(s![.., kept..2 * kept]))?,
            effective_neighbors: found.column(2 * kept).iter().copied().try_vec()?,
            fallback: found.column(2 * kept + 1).iter().map(|&flag| flag > 0.0).try_vec()?,
            novelty: head.novelty_of(&query, control)?,
            model_weights: None,
            terms: Vec::new(),
        };
        if let Some(Terms { model_weights, others }) = head.terms(&query, control)? {
            explanation.terms = others;
            explanation.terms.extend(head.adjustments(&query, &model_weights, control)?);
            explanation.model_weights = Some(model_weights);
        }
        Ok(explanation)
    }
}

impl Head {
    /// `all` the rows, as they are compared with a query.
    fn neighbours(&self, all: &Training) -> Result<Arc<Voters>> {
        let stack = match &self.rule {
            Rule::Vote(vote) => return Ok(vote.smoother.voters.clone()),
            Rule::Stack(stack) => stack,
        };
        let place = || {
            let (placed, targets) = (stack.place(all.rows.view())?, all.targets.try_clone()?);
            Voters::new(placed.view(), targets, Some(&all.weights), Distance::Euclidean)
                .map(Arc::new)
        };
        if self.has_fresh_rows() { place() } else { self.derived.neighbours.get_or(place).cloned() }
    }

    /// Each row's share of each query's weight.
    fn shares(&self, voters: &Voters, query: &Query, control: &Control) -> Result<Array2<f64>> {
        let mut shares = match &self.rule {
            Rule::Vote(vote) => {
                vote.smoother.shares(vote.normalise(query.read.view())?.view(), vote.at, control)?
            }
            Rule::Stack(stack) => {
                let queries = stack.place(self.reader.standardise(&query.read)?.view())?;
                voters.mixed_shares(queries.view(), Kernel::Radial, &stack.kernels(), control)?
            }
        };
        let Some(stream) = self.steering() else { return Ok(shares) };
        // A stack's filters have no one half-life to show, unless they were given one.
        let mixture = match self.rule {
            Rule::Vote(_) => self.expert_weights(stream, query, control)?,
            Rule::Stack(_) => into_matrix(filled(1.0, shares.nrows())?, shares.nrows(), 1),
        };
        let (memories, mut recent) =
            (Recency::each(self.settings.half_life, voters.len())?, Vec::new());
        for (mut shares, mixture) in shares.outer_iter_mut().zip(mixture.outer_iter()) {
            let timeless = shares.iter().copied().try_vec()?;
            shares.fill(0.0);
            for (memory, &weight) in memories.iter().zip(mixture) {
                let first = memory.weigh(control.level, &timeless, &voters.weights, &mut recent)?;
                shares
                    .slice_mut(s![first..first + recent.len()])
                    .scaled_add(weight, &ndarray::aview1(&recent));
            }
        }
        Ok(shares)
    }

    /// Queries by the stream's experts.
    fn expert_weights(
        &self,
        stream: &Stream,
        query: &Query,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (forecaster, width) = (&stream.forecaster(1, control), stream.config().experts);
        self.forecasts(
            forecaster,
            query,
            Overrides::default(),
            width,
            control,
            |row, forecast, out| {
                out.copy_from_slice(&forecaster.weights(&row, forecast));
            },
        )
    }

    /// A stack's terms, and as "recent" what the stream adds to them.
    pub(super) fn terms(&self, query: &Query, control: &Control) -> Result<Option<Terms>> {
        let Rule::Stack(stack) = &self.rule else { return Ok(None) };
        let Some(stream) = &self.growth.stream else {
            return stack.explain(self.reader.standardise(&query.read)?.view(), control).map(Some);
        };
        let mut terms = self.credit(
            stack,
            query,
            self.expert_weights(stream, query, control)?.view(),
            control,
        )?;
        let (mut recent, outputs) =
            (self.center(query, Overrides::default(), control)?, stream.config().outputs());
        terms.others.iter().for_each(|(_, term)| recent -= term);
        for ((row, column), value) in query.read.predictions.indexed_iter() {
            recent[[row, column % outputs]] -= terms.model_weights[[row, column / outputs]] * value;
        }
        terms.others.push(("recent", recent));
        Ok(Some(terms))
    }

    /// The terms that the stack itself knows nothing of: stand-ins for missing answers, and bounds.
    fn adjustments(
        &self,
        query: &Query,
        weights: &Array2<f64>,
        control: &Control,
    ) -> Result<Vec<(&'static str, Array2<f64>)>> {
        let (mut terms, outputs) = (Vec::new(), self.training.targets.outputs());
        let (given, read) = (self.given_predictions(query)?, &query.read);
        if given.iter().any(|x| x.is_nan()) {
            let mut missing = zero_matrix(given.nrows(), outputs)?;
            for ((query, column), _) in given.indexed_iter().filter(|(_, x)| x.is_nan()) {
                let weight = weights.get((query, column / outputs)).unwrap_or(&0.0);
                missing[[query, column % outputs]] += weight * read.predictions[[query, column]];
            }
            terms.push(("missing", missing));
        }
        let bounds = self.settings.bounds;
        if bounds != Bounds::default() {
            let centers = self.center(query, Overrides::default(), control)?;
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
