//! The *voters*: the training rows whose targets are averaged, with their distances from queries.

mod append;
pub(crate) mod cursor;
mod fused;
pub(crate) mod neighbours;

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, aview_mut1, aview1};

use self::cursor::Cursor;
use self::neighbours::{Candidate, DirectScratch, Neighbours};
use crate::data::features::{Features, Table};
use crate::data::weights::relative_weights;
use crate::formula::custom::CustomDistance;
use crate::formula::distance::Packed;
use crate::runtime::control::ScratchPool;
use crate::runtime::error::{Result, require_all, require_size};
use crate::runtime::limits;
use crate::runtime::memory::{Grow, TryVec, into_matrix};
use crate::runtime::simd::{Level, dot};
use crate::{Control, Distance, Kernel, Targets};

/// Greater distances count as this one, so that its cube times a target stays finite.
const FARTHEST: f64 = 1e60;

/// Distances between inputs, if there are any, and between predictions: `[space][query][voter]`.
type Lines = [Vec<Vec<f64>>; 2];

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
    /// The rows of positive weight, sorted by class.
    pub(crate) eligible: Vec<usize>,
    source: DistanceSource,
}

pub(crate) enum DistanceSource {
    /// The inputs, if there are any, and the predictions.
    BuiltIn([Option<Packed>; 2]),
    Custom(Arc<dyn CustomDistance>),
}

impl Voters {
    /// Copies the rows. `weights` multiply a row's votes and its loss.
    pub fn new(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        distance: Distance,
    ) -> Result<Self> {
        let [u, v] = spaces(rows).map(|rows| rows.map(|rows| Packed::new(distance, rows)));
        let source = DistanceSource::BuiltIn([u.transpose()?, v.transpose()?]);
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
        Ok(Self { table: rows.try_to_owned()?, targets, weights, eligible, source })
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
        let directly = |near: &Neighbours, _, scratch: &mut DirectScratch, out: &mut [f64]| {
            let sums = near.sums(control.level, kernel, at, scratch)?;
            neighbours::predict(near.is_regression(), 0.0, |component| sums[component], out);
            Ok(())
        };
        match fused::Fused::new(self, kernel, at) {
            Some(fused) => fused.predict(queries, control, directly),
            None => self.map_queries(queries, self.targets.outputs(), control, directly),
        }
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

    /// The weighted sum of the [`Voters::shares`] at several candidates.
    pub(crate) fn mixed_shares(
        &self,
        queries: Features,
        kernel: Kernel,
        mixture: &[(Candidate, f64)],
        control: &Control,
    ) -> Result<Array2<f64>> {
        kernel.check()?;
        mixture.iter().try_for_each(|(at, _)| at.check())?;
        self.map_queries(queries, self.len(), control, |near, _, scratch, out| {
            let [kernel_weights, sums]: &mut [Vec<f64>; 2] = scratch;
            sums.refill(std::iter::repeat_n(0.0, near.len()))?;
            for &(at, weight) in mixture {
                near.kernel_weights(control.level, kernel, at, kernel_weights)?;
                let total = dot(control.level, kernel_weights, &near.weights);
                if total > 0.0 {
                    aview_mut1(sums).scaled_add(weight / total, &aview1(kernel_weights));
                }
            }
            for ((&row, sum), weight) in near.rows.iter().zip(&*sums).zip(&near.weights) {
                out[row] = sum * weight;
            }
            Ok(())
        })
    }

    /// Fills `width` columns for each query from its distances to all eligible rows.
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
                cursor.visit_all(self, queries.slice(rows.clone()), control, |index, near| {
                    work(near, rows.start + index, scratch, &mut out[index * width..][..width])
                })
            })
        })?;
        Ok(into_matrix(out, queries.len(), width))
    }

    fn check_queries(&self, queries: Features) -> Result<()> {
        let (table, columns) = (self.table.view(), queries.predictions.ncols());
        require_size("columns of inputs", table.input_width(), queries.input_width())?;
        require_size("columns of predictions", table.predictions.ncols(), columns)?;
        queries.check()
    }

    pub(crate) fn distances(&self, queries: Features, level: Level) -> Result<Lines> {
        self.check_queries(queries)?;
        let mut lines = Lines::default();
        self.source.measure(level, queries, self.table.view(), &mut lines)?;
        lines.iter_mut().flatten().flatten().for_each(|distance| *distance = capped(*distance));
        Ok(lines)
    }
}

impl DistanceSource {
    /// Fills the first line of each space for the first query, and so on.
    fn measure(
        &self,
        level: Level,
        queries: Features,
        voters: Features,
        out: &mut Lines,
    ) -> Result<()> {
        for (space, lines) in out.iter_mut().enumerate() {
            let Some((queries, voters)) = spaces(queries)[space].zip(spaces(voters)[space]) else {
                continue;
            };
            lines.try_resize(lines.len().max(queries.nrows()))?;
            let lines = &mut lines[..queries.nrows()];
            match self {
                Self::BuiltIn(packed) => {
                    let Some(packed) = &packed[space] else { continue };
                    lines.iter_mut().try_for_each(|line| line.try_resize(packed.len()))?;
                    let mut lines = lines.iter_mut().map(Vec::as_mut_slice).try_vec()?;
                    packed.measure(level, queries, &mut lines)?;
                }
                Self::Custom(distance) => {
                    let matrix = distance.matrix(queries, voters)?;
                    require_size("rows of the distance matrix", queries.nrows(), matrix.nrows())?;
                    require_size("columns of the distance matrix", voters.nrows(), matrix.ncols())?;
                    require_all(&matrix, "distances", "0 or more", |distance| distance >= 0.0)?;
                    for (line, distances) in lines.iter_mut().zip(matrix.outer_iter()) {
                        line.refill(distances.iter().copied())?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// The inputs, if there are any, and the predictions.
fn spaces<'a>(rows: Features<'a>) -> [Option<ArrayView2<'a, f64>>; 2] {
    [rows.inputs, Some(rows.predictions)]
}

#[inline(always)]
fn capped(distance: f64) -> f64 {
    if distance < FARTHEST { distance } else { FARTHEST }
}
