//! The voters, with the distance, kernel and aggregator that turn them into predictions.
//!
//! With a built-in kernel and aggregator this only forwards to the fast sums. Otherwise the crate
//! measures one cache-sized block of queries at a time, and the caller's formulas weigh it.

use std::sync::Arc;

use ndarray::{Array2, Array3, Axis, s};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::data::features::Table;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{TryVec, copied, into_matrix, zero_matrix, zeros};
use crate::runtime::simd::{Level, dot};
use crate::runtime::{limits, stored};
use crate::voters::DistanceSource;
use crate::{Candidate, Control, Distance, Features, Kernel, Targets, Validation, Voters};

/// Distances in a block, which then stays in the second-level cache while it is weighed.
const BLOCK_ENTRIES: usize = 1 << 15;

#[derive(Clone)]
pub(crate) struct Smoother {
    pub(crate) voters: Arc<Voters>,
    pub(crate) distance: Distance,
    pub(crate) kernel: Kernel,
    pub(crate) custom: CustomFormulas,
}

/// Some of the voters, as a caller's own formula sees them.
struct Bench {
    rows: Vec<usize>,
    targets: Targets,
    weights: Vec<f64>,
}

/// The distances from a block of queries to a [`Bench`], row by row.
struct Distances {
    inputs: Vec<f64>,
    predictions: Vec<f64>,
}

impl Smoother {
    /// `rows` are normalised.
    pub(crate) fn new(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        distance: Distance,
        kernel: Kernel,
        custom: CustomFormulas,
    ) -> Result<Self> {
        kernel.check()?;
        let voters = match custom.distance.clone() {
            None => Voters::new(rows, targets, weights, distance)?,
            Some(measure) => {
                let source = DistanceSource::Callback(Box::new(move |queries, voters| {
                    measure.matrix(queries, voters)
                }));
                Voters::with_source(rows, targets, weights, source)?
            }
        };
        Ok(Self { voters: Arc::new(voters), distance, kernel, custom })
    }

    /// The same voters under another distance, or with other formulas of the caller's.
    pub(crate) fn with(&self, distance: Distance, custom: CustomFormulas) -> Result<Self> {
        if distance == self.distance && custom.distance.is_none() {
            return Ok(Self { custom, ..self.clone() });
        }
        let Voters { table, targets, weights, .. } = &*self.voters;
        Self::new(table.view(), targets.try_clone()?, Some(weights), distance, self.kernel, custom)
    }

    /// Some of the voters, with these weights.
    pub(crate) fn subset(&self, rows: std::ops::Range<usize>, weights: &[f64]) -> Result<Self> {
        let Voters { table, targets, .. } = &*self.voters;
        let (table, targets) =
            (table.view().slice(rows.clone()), targets.select(&rows.try_vec()?)?);
        Self::new(table, targets, Some(weights), self.distance, self.kernel, self.custom.clone())
    }

    /// Makes the voters this smoother's alone, and [`Smoother::push`] infallible for these rows.
    pub(crate) fn make_room(&mut self, rows: Features) -> Result<()> {
        if Arc::get_mut(&mut self.voters).is_none() {
            *self = self.subset(0..self.voters.len(), &self.voters.weights)?;
        }
        Arc::get_mut(&mut self.voters).expect("they have just been copied").make_room(rows)
    }

    /// See [`Voters::push`].
    pub(crate) fn push(
        &mut self,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
        heaviest: &mut f64,
    ) {
        Arc::get_mut(&mut self.voters)
            .expect("room was made")
            .push(rows, targets, weights, heaviest);
    }

    /// Writes the vote of the voters from `first` on, whose `weights` add up to 1.
    pub(crate) fn aggregate(
        &self,
        level: Level,
        first: usize,
        weights: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let rows = first..first + weights.len();
        match &self.voters.targets {
            _ if self.custom.aggregator.is_some() => {
                let weights = into_matrix(copied(weights)?, 1, rows.len());
                let vote = self.vote(weights, &self.bench(rows.try_vec()?)?, false)?;
                ndarray::aview_mut1(out).assign(&vote.row(0));
            }
            Targets::Values(values) => out[0] = dot(level, &values[rows], weights),
            Targets::Classes { codes, .. } => {
                out.fill(0.0);
                codes[rows].iter().zip(weights).for_each(|(&class, weight)| out[class] += weight);
            }
        }
        Ok(())
    }

    pub(crate) fn outputs(&self) -> usize {
        self.voters.targets.outputs()
    }

    /// One column of means, or the class shares. `decide` is passed on to an own aggregator.
    pub(crate) fn predict(
        &self,
        queries: Features,
        at: Candidate,
        decide: bool,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if !self.custom.votes() {
            return self.voters.predict(queries, self.kernel, at, control);
        }
        at.check()?;
        let bench = self.bench(self.voters.eligible.iter().copied().try_vec()?)?;
        let mut out = zero_matrix(queries.len(), self.outputs())?;
        for block in bench.blocks(queries.len()) {
            let distances = self.measure(queries.slice(block.clone()), &bench, control)?;
            let weights = self.weigh(&distances, at, &bench, control)?;
            out.slice_mut(s![block.clone(), ..]).assign(&self.vote(weights, &bench, decide)?);
            control.poll(block.end as f64 / queries.len() as f64)?;
        }
        Ok(out)
    }

    /// Each voter's share of each query's weight; zeros for a query that no voter reaches.
    pub(crate) fn shares(
        &self,
        queries: Features,
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        if self.custom.kernel.is_none() {
            return self.voters.shares(queries, self.kernel, at, control);
        }
        let bench = self.bench(self.voters.eligible.iter().copied().try_vec()?)?;
        let mut weights =
            self.weigh(&self.measure(queries, &bench, control)?, at, &bench, control)?;
        weights.mapv_inplace(|weight| if weight.is_finite() { weight } else { 0.0 });
        let mut out = zero_matrix(queries.len(), self.voters.len())?;
        for (weights, mut out) in weights.outer_iter().zip(out.outer_iter_mut()) {
            let total = weights.sum();
            if total != 0.0 {
                bench.rows.iter().zip(weights).for_each(|(&row, weight)| out[row] = weight / total);
            }
        }
        Ok(out)
    }

    /// The predictions for the scored rows: rows by candidates, alpha-major, by outputs.
    pub(crate) fn held_out(
        &self,
        validation: &Validation,
        alphas: &[f64],
        betas: &[f64],
        control: &Control,
    ) -> Result<Array3<f64>> {
        if !self.custom.votes() {
            return validation.predictions(self.kernel, alphas, betas, control);
        }
        let shape = (validation.len(), alphas.len() * betas.len(), self.outputs());
        let out = limits::matrix("the held-out predictions", shape.0, shape.1 * shape.2)?;
        let mut out = Array3::from_shape_vec(shape, out).expect("it was sized from this shape");
        let rows = validation.rows().map(|(row, _)| row).try_vec()?;
        let mut start = 0;
        while start < rows.len() {
            let alike = (start..rows.len())
                .take_while(|&index| validation.key(index) == validation.key(start))
                .count();
            let mut voter_rows = Vec::new();
            validation.voters_of(start, &mut voter_rows)?;
            let bench = self.bench(voter_rows)?;
            for block in bench.blocks(alike) {
                let block = start + block.start..start + block.end;
                let queries = self.voters.table.view().select(&rows[block.clone()])?;
                let distances = self.measure(queries.view(), &bench, control)?;
                for candidate in 0..shape.1 {
                    let at = Candidate {
                        alpha: alphas[candidate / betas.len()],
                        beta: betas[candidate % betas.len()],
                    };
                    let votes =
                        self.vote(self.weigh(&distances, at, &bench, control)?, &bench, false)?;
                    out.slice_mut(s![block.clone(), candidate, ..]).assign(&votes);
                    let done =
                        block.start as f64 + (block.len() * candidate) as f64 / shape.1 as f64;
                    control.poll(done / rows.len() as f64)?;
                }
            }
            start += alike;
        }
        Ok(out)
    }

    fn bench(&self, mut rows: Vec<usize>) -> Result<Bench> {
        rows.sort_unstable();
        let weights = rows.iter().map(|&row| self.voters.weights[row]).try_vec()?;
        Ok(Bench { targets: self.voters.targets.select(&rows)?, weights, rows })
    }

    fn measure(&self, queries: Features, bench: &Bench, control: &Control) -> Result<Distances> {
        let Table { inputs, predictions } = self.voters.distances(queries, control)?;
        let size = queries.len() * bench.rows.len();
        let seated = |all: Array2<f64>| -> Result<Vec<f64>> {
            let mut some = zeros(size)?;
            for (some, all) in some.chunks_mut(bench.rows.len()).zip(all.outer_iter()) {
                some.iter_mut().zip(&bench.rows).for_each(|(slot, &row)| *slot = all[row]);
            }
            Ok(some)
        };
        Ok(Distances {
            inputs: inputs.map_or_else(|| zeros(size), seated)?,
            predictions: seated(predictions)?,
        })
    }

    /// Kernel weights times sample weights.
    fn weigh(
        &self,
        distances: &Distances,
        at: Candidate,
        bench: &Bench,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut mixed = zeros(distances.inputs.len())?;
        at.mix(control.level, &distances.inputs, &distances.predictions, &mut mixed);
        let shape = (mixed.len() / bench.rows.len(), bench.rows.len());
        let mut weights = match &self.custom.kernel {
            Some(kernel) => kernel.weights(into_matrix(mixed, shape.0, shape.1))?,
            None => {
                mixed
                    .chunks_mut(shape.1)
                    .try_for_each(|row| self.kernel.apply_without_underflow(row))?;
                into_matrix(mixed, shape.0, shape.1)
            }
        };
        require_size("rows from the kernel", shape.0, weights.nrows())?;
        require_size("columns from the kernel", shape.1, weights.ncols())?;
        if bench.weights.iter().any(|&weight| weight != 1.0) {
            weights *= &ndarray::aview1(&bench.weights);
        }
        Ok(weights)
    }

    /// A query that no voter reaches gets the fallback, without a call to an own aggregator.
    fn vote(&self, weights: Array2<f64>, bench: &Bench, decide: bool) -> Result<Array2<f64>> {
        let mut out = match &self.custom.aggregator {
            None => bench.targets.aggregate(weights.view())?,
            Some(aggregator) => {
                let count = weights.nrows();
                let reached = (0..count)
                    .filter(|&query| weights.row(query).iter().any(|&weight| weight != 0.0))
                    .try_vec()?;
                let mut out = zero_matrix(count, self.outputs())?;
                out.fill(f64::NAN);
                if !reached.is_empty() {
                    let asked = if reached.len() == count {
                        weights
                    } else {
                        weights.select(Axis(0), &reached)
                    };
                    let answers = aggregator.aggregate(&bench.targets, asked, decide)?;
                    require_size(
                        "rows of the aggregator's result",
                        reached.len(),
                        answers.nrows(),
                    )?;
                    require_size(
                        "columns of the aggregator's result",
                        self.outputs(),
                        answers.ncols(),
                    )?;
                    crate::runtime::error::require_finite(&answers, "the aggregator's result")?;
                    reached
                        .iter()
                        .zip(answers.outer_iter())
                        .for_each(|(&query, answer)| out.row_mut(query).assign(&answer));
                }
                out
            }
        };
        if out.column(0).iter().any(|value| value.is_nan()) {
            let even =
                bench.targets.aggregate(ndarray::aview1(&bench.weights).insert_axis(Axis(0)))?;
            out.outer_iter_mut()
                .filter(|row| row[0].is_nan())
                .for_each(|mut row| row.assign(&even.row(0)));
        }
        Ok(out)
    }
}

impl Bench {
    fn blocks(&self, queries: usize) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let size = (BLOCK_ENTRIES / self.rows.len()).max(1);
        (0..queries).step_by(size).map(move |start| start..(start + size).min(queries))
    }
}

/// What a smoother is rebuilt from. The caller's own formulas are attached afterwards.
#[derive(Deserialize)]
struct Parts {
    table: Table,
    targets: Targets,
    #[serde(with = "stored::floats")]
    weights: Vec<f64>,
    distance: Distance,
    kernel: Kernel,
}

/// [`Parts`], borrowed.
#[derive(Serialize)]
struct LentParts<'a> {
    table: &'a Table,
    targets: &'a Targets,
    #[serde(with = "stored::floats")]
    weights: &'a [f64],
    distance: Distance,
    kernel: Kernel,
}

impl Serialize for Smoother {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let Voters { table, targets, weights, .. } = &*self.voters;
        LentParts { table, targets, weights, distance: self.distance, kernel: self.kernel }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Smoother {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let Parts { table, targets, weights, distance, kernel } = Parts::deserialize(deserializer)?;
        table
            .view()
            .check_rows()
            .and_then(|()| {
                Self::new(
                    table.view(),
                    targets,
                    Some(&weights),
                    distance,
                    kernel,
                    CustomFormulas::default(),
                )
            })
            .map_err(|cause| de::Error::custom(stored::remember(cause)))
    }
}
