//! Distances between rows.

mod packed;
mod reduction;

use ndarray::{Array2, ArrayView2, s};

use crate::Control;
use crate::runtime::error::{Error, Result, require, require_finite, require_size, require_some};
use crate::runtime::limits;
use crate::runtime::memory::into_matrix;
pub(crate) use packed::Packed;

/// How far apart two rows are. A row's distance to itself is exactly 0.
///
/// ```
/// use mixcobra::{Control, Distance, ndarray::array};
///
/// let (origin, point) = (array![[0.0, 0.0]], array![[3.0, 4.0]]);
/// let matrix = Distance::Euclidean.matrix(origin.view(), point.view(), &Control::new())?;
/// assert_eq!(matrix, array![[5.0]]);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Distance {
    /// The root of the summed squared gaps.
    #[default]
    Euclidean,
    /// The summed squared gaps.
    SquaredEuclidean,
    /// The summed absolute gaps.
    Manhattan,
    /// `(sum |gap|^p)^(1/p)`.
    Minkowski {
        /// Positive. Infinity gives the largest gap.
        p: f64,
    },
    /// One minus the cosine of the angle. A row of zeros is at 1 from any other row.
    Cosine,
    /// The share of unequal columns.
    Hamming,
    /// The smallest tolerance within which `columns` columns agree: classical COBRA's distance.
    Agreement {
        /// From 1 to the number of columns.
        columns: usize,
    },
}

impl Distance {
    /// The distance from each row of `x` to each row of `y`.
    pub fn matrix(
        self,
        x: ArrayView2<f64>,
        y: ArrayView2<f64>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let mut out = limits::matrix("the distance matrix", x.nrows(), y.nrows())?;
        self.fill_matrix(x, y, &mut out, control)?;
        Ok(into_matrix(out, x.nrows(), y.nrows()))
    }

    pub(crate) fn fill_matrix(
        self,
        x: ArrayView2<f64>,
        y: ArrayView2<f64>,
        out: &mut [f64],
        control: &Control,
    ) -> Result<()> {
        require_size("columns of y", x.ncols(), y.ncols())?;
        require_finite(x, "x")?;
        require_finite(y, "y")?;
        let packed = Packed::new(self, y)?;
        control.fill(if out.is_empty() { 0 } else { x.nrows() }, out, |rows, out| {
            let mut lines: Vec<_> = out.chunks_mut(y.nrows()).collect();
            packed.measure(control.level, x.slice(s![rows, ..]), &mut lines)
        })
    }

    pub(crate) fn check(self, width: usize) -> Result<()> {
        require_some("a row", width)?;
        match self {
            Self::Minkowski { p } => require(p > 0.0, "p", "positive", p),
            Self::Agreement { columns } => require(
                (1..=width).contains(&columns),
                "min_agree",
                "between 1 and the number of models",
                columns as f64,
            ),
            _ => Ok(()),
        }
    }

    /// The distance that has this name in Python and in the oldest model files.
    pub(crate) fn from_name(name: &str, parameter: f64) -> Result<Self> {
        Ok(match name {
            "euclidean" => Self::Euclidean,
            "sqeuclidean" => Self::SquaredEuclidean,
            "manhattan" => Self::Manhattan,
            "minkowski" => Self::Minkowski { p: parameter },
            "cosine" => Self::Cosine,
            "hamming" => Self::Hamming,
            "agreement" => Self::Agreement { columns: parameter as usize },
            _ => {
                let (setting, expected) = ("the distance", "a built-in one");
                return Err(Error::UnknownName { setting, expected, name: name.into() });
            }
        })
    }
}
