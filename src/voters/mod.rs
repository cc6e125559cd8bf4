//! The *voters*: the rows whose targets are averaged. A walk over queries gives each its
//! [`Ballot`], the list of its voters with their distances.

pub(crate) mod ballot;
mod electorate;
mod grow;
mod tiled;

use ndarray::{Array2, ArrayView2};

use self::ballot::{Ballot, Candidate, Tally};
use self::electorate::Electorate;
use self::tiled::Tiled;
use crate::data::features::{Features, Table};
use crate::data::weights::relative_weights;
use crate::formula::distance::Packed;
use crate::runtime::control::{MAX_BLOCK, Spares};
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::limits;
use crate::runtime::memory::{Grow, TryVec, copied_matrix};
use crate::{Control, Distance, Kernel, Targets};

/// Larger distances count as this one, so that a cube of it times a target stays finite.
const FARTHEST: f64 = 1e60;

/// A caller's own distance: the matrix from some queries to the voters, in one space.
pub(crate) type DistanceFn =
    dyn Fn(ArrayView2<f64>, ArrayView2<f64>) -> Result<Array2<f64>> + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Inputs,
    Predictions,
}

pub(crate) enum Ruler {
    BuiltIn { inputs: Option<Packed>, predictions: Packed },
    Callback(Box<DistanceFn>),
}

/// The rows that vote, already normalised: the search and the prediction without the rest of a
/// [`Model`](crate::Model).
///
/// ```
/// use mixcobra::{Candidate, Control, Distance, Features, Kernel, Targets, Voters, ndarray::array};
///
/// let predictions = array![[0.0], [2.0]];
/// let targets = Targets::Values(vec![10.0, 20.0]);
/// let voters = Voters::new(Features::predictions(predictions.view()), targets, None, Distance::Euclidean)?;
///
/// let halfway = array![[1.0]];
/// let at = Candidate { alpha: 0.0, beta: 1.0 };
/// let mean = voters.predict(Features::predictions(halfway.view()), Kernel::Radial, at, &Control::new())?;
/// assert!((mean[[0, 0]] - 15.0).abs() < 1e-12);
/// # Ok::<(), mixcobra::Error>(())
/// ```
pub struct Voters {
    pub(crate) table: Table,
    pub(crate) targets: Targets,
    /// Relative to the largest.
    pub(crate) weights: Vec<f64>,
    /// The rows of positive weight, class by class.
    pub(crate) eligible: Vec<usize>,
    ruler: Ruler,
}

impl Voters {
    /// Copies the rows. `weights` multiply a row's votes and its loss.
    pub fn new(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        distance: Distance,
    ) -> Result<Self> {
        let inputs = rows.inputs.map(|inputs| Packed::new(distance, inputs)).transpose()?;
        let ruler =
            Ruler::BuiltIn { inputs, predictions: Packed::new(distance, rows.predictions)? };
        Self::with_ruler(rows, targets, weights, ruler)
    }

    pub(crate) fn with_ruler(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        ruler: Ruler,
    ) -> Result<Self> {
        targets.check()?;
        require_size("rows of predictions", targets.len(), rows.len())?;
        rows.check()?;
        let weights = relative_weights(weights, rows.len())?;
        let mut eligible = (0..rows.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
        eligible.sort_unstable_by_key(|&row| (targets.class(row), row));
        let table = Table {
            inputs: rows.inputs.map(copied_matrix).transpose()?,
            predictions: copied_matrix(rows.predictions)?,
        };
        Ok(Self { table, targets, weights, eligible, ruler })
    }

    pub(crate) fn len(&self) -> usize {
        self.targets.len()
    }

    /// For each query, the weighted mean in one column, or each class's share of the weight.
    ///
    /// A query outside the reach of every voter gets the mean, or the shares, of all of them.
    pub fn predict(
        &self,
        queries: Features,
        kernel: Kernel,
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        kernel.check()?;
        at.check()?;
        if let Ruler::BuiltIn { inputs, predictions } = &self.ruler
            && kernel.separates()
            && predictions.is_euclidean()
            && self.targets.outputs() <= tiled::MAX_OUTPUTS
        {
            let inputs = inputs.as_ref();
            return Tiled { voters: self, inputs, predictions, kernel, at }
                .predict(queries, control);
        }
        self.map_queries(
            queries,
            self.targets.outputs(),
            control,
            |ballot, _, tally: &mut Tally, out| {
                ballot.predict(control.level, kernel, at, tally, out)
            },
        )
    }

    /// Each voter's share of each query's weight: queries by voters, and zeros for a query that
    /// no voter reaches.
    pub fn shares(
        &self,
        queries: Features,
        kernel: Kernel,
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        self.mixed_shares(queries, kernel, &[(at, 1.0)], control)
    }

    /// The weighted sum of the [`Voters::shares`] at several candidates, which share the distances.
    pub(crate) fn mixed_shares(
        &self,
        queries: Features,
        kernel: Kernel,
        mixture: &[(Candidate, f64)],
        control: &Control,
    ) -> Result<Array2<f64>> {
        kernel.check()?;
        mixture.iter().try_for_each(|(at, _)| at.check())?;
        self.map_queries(
            queries,
            self.len(),
            control,
            |ballot, _, [closeness, sums]: &mut [Vec<f64>; 2], out| {
                sums.clear();
                sums.try_resize(ballot.len())?;
                for &(at, weight) in mixture {
                    ballot.closeness(control.level, kernel, at, closeness)?;
                    let total =
                        crate::runtime::simd::dot(control.level, closeness, &ballot.weights);
                    if total > 0.0 {
                        ndarray::aview_mut1(sums)
                            .scaled_add(weight / total, &ndarray::aview1(closeness));
                    }
                }
                for ((&row, sum), weight) in self.eligible.iter().zip(&*sums).zip(&ballot.weights) {
                    out[row] = sum * weight;
                }
                Ok(())
            },
        )
    }

    /// Fills `width` columns for each query from its ballot, on which all eligible rows vote.
    pub(crate) fn map_queries<T: Default + Send>(
        &self,
        queries: Features,
        width: usize,
        control: &Control,
        work: impl Fn(&Ballot, usize, &mut T, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let mut out = limits::matrix("the result", queries.len(), width)?;
        self.check_queries(queries)?;
        let spares = Spares::<(Walk, T)>::default();
        control.fill(queries.len(), &mut out, |rows, out| {
            spares.lend(|(walk, scratch)| {
                walk.seat_everyone(self)?;
                walk.visit(self, queries.slice(rows.clone()), control, |index, walk| {
                    work(
                        walk.ballot(index)?,
                        rows.start + index,
                        scratch,
                        &mut out[index * width..][..width],
                    )
                })
            })
        })?;
        Ok(crate::runtime::memory::into_matrix(out, queries.len(), width))
    }

    fn check_queries(&self, queries: Features) -> Result<()> {
        let own = self.table.view();
        require_size("columns of inputs", own.input_width(), queries.input_width())?;
        require_size(
            "columns of predictions",
            own.predictions.ncols(),
            queries.predictions.ncols(),
        )?;
        queries.check()
    }

    /// The matrices of distances from a few queries to every voter.
    pub(crate) fn distances(&self, queries: Features, control: &Control) -> Result<Table> {
        self.check_queries(queries)?;
        let mut distances = <[Vec<f64>; 2]>::default();
        self.measure(queries, control, &mut distances)?;
        distances.iter_mut().flatten().for_each(|distance| *distance = capped(*distance));
        let [u, v] = distances;
        let shaped =
            |distances| crate::runtime::memory::into_matrix(distances, queries.len(), self.len());
        Ok(Table { inputs: queries.inputs.map(|_| shaped(u)), predictions: shaped(v) })
    }

    /// How many queries have their distances computed together: about 4 MB of them in a space, and
    /// at least two of the groups of four that share a pass over the voters.
    fn batch(&self) -> usize {
        ((1 << 19) / self.len() / 4 * 4).clamp(8, MAX_BLOCK)
    }

    fn measure(
        &self,
        queries: Features,
        control: &Control,
        [u, v]: &mut [Vec<f64>; 2],
    ) -> Result<()> {
        for (space, rows, out) in
            [(Space::Inputs, queries.inputs, u), (Space::Predictions, Some(queries.predictions), v)]
        {
            let Some(rows) = rows else { continue };
            out.try_resize(rows.nrows().saturating_mul(self.len()))?;
            match &self.ruler {
                Ruler::BuiltIn { inputs: Some(packed), .. } if space == Space::Inputs => {
                    packed.measure(control.level, rows, out)?
                }
                Ruler::BuiltIn { predictions, .. } => {
                    predictions.measure(control.level, rows, out)?
                }
                Ruler::Callback(distance) => {
                    let inputs = self.table.inputs.as_ref().filter(|_| space == Space::Inputs);
                    let matrix = distance(rows, inputs.unwrap_or(&self.table.predictions).view())?;
                    require_size("rows of the distance matrix", rows.nrows(), matrix.nrows())?;
                    require_size("columns of the distance matrix", self.len(), matrix.ncols())?;
                    require_all(&matrix, "distances", "0 or more", |distance| distance >= 0.0)?;
                    out.iter_mut().zip(&matrix).for_each(|(slot, distance)| *slot = *distance);
                }
            }
        }
        Ok(())
    }
}

/// One thread's passage over queries: their distances, and the ballot of the current one.
#[derive(Default)]
pub(crate) struct Walk {
    /// The fold and group that the ballot's rows were chosen for.
    pub(crate) key: Option<(usize, Option<usize>)>,
    /// Whether the ballot lists every row in order, so that nothing need be gathered.
    in_order: bool,
    targets: Vec<f64>,
    distances: [Vec<f64>; 2],
    /// The query that the first row of `distances` belongs to, and the length of a row.
    first: usize,
    stride: usize,
    /// The ballot's rows, if they have been packed. `distances` is then not used.
    electorate: Option<Electorate>,
    pub(crate) ballot: Ballot,
}

impl Walk {
    /// Completes the ballot after its rows have changed.
    pub(crate) fn seat(&mut self, voters: &Voters) -> Result<()> {
        self.electorate = None;
        let ballot = &mut self.ballot;
        gather(&voters.weights, &ballot.rows, &mut ballot.weights)?;
        if let Some(values) = voters.targets.values() {
            gather(values, &ballot.rows, &mut self.targets)?;
        }
        ballot.u.try_resize(ballot.rows.len())?;
        self.in_order = ballot.rows.iter().copied().eq(0..voters.len());
        let end = |class| ballot.rows.partition_point(|&row| voters.targets.class(row) <= class);
        ballot.ends.refill((0..voters.targets.outputs()).map(end))
    }

    /// Says whether the coming visit keeps the ballot's rows, and is one of many that do. Its
    /// queries must then be rows of `voters`.
    pub(crate) fn settle(&mut self, voters: &Voters, stays: bool) -> Result<()> {
        self.electorate = match self.electorate.take() {
            _ if !stays => None,
            None => Electorate::pack(voters, &self.ballot.rows)?,
            packed => packed,
        };
        Ok(())
    }

    /// Gives a new walk the ballot on which all eligible rows vote.
    fn seat_everyone(&mut self, voters: &Voters) -> Result<()> {
        if self.ballot.rows.is_empty() {
            self.ballot.rows.refill(voters.eligible.iter().copied())?;
            self.seat(voters)?;
            self.center(0.0)?;
        }
        Ok(())
    }

    /// Measures the targets from `center`.
    pub(crate) fn center(&mut self, center: f64) -> Result<()> {
        let Ballot { values, weights, .. } = &mut self.ballot;
        values.refill(
            self.targets.iter().zip(&*weights).map(|(target, weight)| (target - center) * weight),
        )
    }

    /// The ballot of the query being visited. Ask once for each.
    pub(crate) fn ballot(&mut self, query: usize) -> Result<&Ballot> {
        if let Some(electorate) = &mut self.electorate {
            electorate.hand_over(query - self.first, &mut self.ballot);
            return Ok(&self.ballot);
        }
        let start = (query - self.first) * self.stride;
        for (distances, out) in self.distances.iter().zip([&mut self.ballot.u, &mut self.ballot.v])
        {
            if let Some(distances) = distances.get(start..start + self.stride) {
                match self.in_order {
                    true => out.refill(distances.iter().copied().map(capped))?,
                    false => {
                        out.refill(self.ballot.rows.iter().map(|&row| capped(distances[row])))?
                    }
                }
            }
        }
        Ok(&self.ballot)
    }

    pub(crate) fn visit(
        &mut self,
        voters: &Voters,
        queries: Features,
        control: &Control,
        mut work: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<()> {
        self.stride = voters.len();
        let size = if self.electorate.is_some() { electorate::BATCH } else { voters.batch() };
        for first in (0..queries.len()).step_by(size) {
            let batch = first..(first + size).min(queries.len());
            let queries = queries.slice(batch.clone());
            match &mut self.electorate {
                Some(electorate) => electorate.measure(control.level, queries)?,
                None => voters.measure(queries, control, &mut self.distances)?,
            }
            self.first = first;
            for query in batch {
                control.check()?;
                work(query, self)?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn capped(distance: f64) -> f64 {
    if distance < FARTHEST { distance } else { FARTHEST }
}

fn gather(values: &[f64], rows: &[usize], out: &mut Vec<f64>) -> Result<()> {
    out.refill(rows.iter().map(|&row| values[row]))
}
