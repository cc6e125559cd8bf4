//! The *voters*: the rows whose targets are averaged. A cursor over queries gives each its
//! [`Neighbours`], the list of its voters with their distances.

mod append;
pub(crate) mod cursor;
mod fused;
pub(crate) mod neighbours;
mod packed_fold;

use ndarray::{Array2, ArrayView2};

use self::cursor::Cursor;
use self::fused::Fused;
use self::neighbours::{Candidate, DirectScratch, Neighbours};
use crate::data::features::{Features, Table};
use crate::data::weights::relative_weights;
use crate::formula::distance::Packed;
use crate::runtime::control::{MAX_BLOCK, ScratchPool};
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

pub(crate) enum DistanceSource {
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
    source: DistanceSource,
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
        let source = DistanceSource::BuiltIn {
            inputs,
            predictions: Packed::new(distance, rows.predictions)?,
        };
        Self::with_source(rows, targets, weights, source)
    }

    pub(crate) fn with_source(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        source: DistanceSource,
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
        Ok(Self { table, targets, weights, eligible, source })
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
        if let DistanceSource::BuiltIn { inputs, predictions } = &self.source
            && kernel.separates()
            && predictions.is_euclidean()
            && self.targets.outputs() <= fused::MAX_OUTPUTS
        {
            let inputs = inputs.as_ref();
            return Fused { voters: self, inputs, predictions, kernel, at }
                .predict(queries, control);
        }
        self.map_queries(
            queries,
            self.targets.outputs(),
            control,
            |neighbours, _, tally: &mut DirectScratch, out| {
                neighbours.predict(control.level, kernel, at, tally, out)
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
            |neighbours, _, [closeness, sums]: &mut [Vec<f64>; 2], out| {
                sums.clear();
                sums.try_resize(neighbours.len())?;
                for &(at, weight) in mixture {
                    neighbours.kernel_weights(control.level, kernel, at, closeness)?;
                    let total =
                        crate::runtime::simd::dot(control.level, closeness, &neighbours.weights);
                    if total > 0.0 {
                        ndarray::aview_mut1(sums)
                            .scaled_add(weight / total, &ndarray::aview1(closeness));
                    }
                }
                for ((&row, sum), weight) in
                    self.eligible.iter().zip(&*sums).zip(&neighbours.weights)
                {
                    out[row] = sum * weight;
                }
                Ok(())
            },
        )
    }

    /// Fills `width` columns for each query from its neighbours, on which all eligible rows vote.
    pub(crate) fn map_queries<T: Default + Send>(
        &self,
        queries: Features,
        width: usize,
        control: &Control,
        work: impl Fn(&Neighbours, usize, &mut T, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let mut out = limits::matrix("the result", queries.len(), width)?;
        self.check_queries(queries)?;
        let pool = ScratchPool::<(Cursor, T)>::default();
        control.fill(queries.len(), &mut out, |rows, out| {
            pool.with(|(cursor, scratch)| {
                cursor.select_all(self)?;
                cursor.visit(self, queries.slice(rows.clone()), control, |index, cursor| {
                    work(
                        cursor.neighbours(index)?,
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
            match &self.source {
                DistanceSource::BuiltIn { inputs: Some(packed), .. } if space == Space::Inputs => {
                    packed.measure(control.level, rows, out)?
                }
                DistanceSource::BuiltIn { predictions, .. } => {
                    predictions.measure(control.level, rows, out)?
                }
                DistanceSource::Callback(distance) => {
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

#[inline(always)]
fn capped(distance: f64) -> f64 {
    if distance < FARTHEST { distance } else { FARTHEST }
}
