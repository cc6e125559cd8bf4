//! Distances between rows.

mod fold;
mod packed;

use ndarray::{Array2, ArrayView2, s};

use crate::Control;
use crate::runtime::error::{Error, Result, require, require_finite, require_size, require_some};
use crate::runtime::limits;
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
        Ok(crate::runtime::memory::into_matrix(out, x.nrows(), y.nrows()))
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
        control.fill(x.nrows(), out, |rows, out| {
            packed.measure(control.level, x.slice(s![rows, ..]), out)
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

    /// The name and parameter that stand for this distance in Python and in model files.
    pub(crate) fn to_name(self) -> (&'static str, f64) {
        match self {
            Self::Euclidean => ("euclidean", 0.0),
            Self::SquaredEuclidean => ("sqeuclidean", 0.0),
            Self::Manhattan => ("manhattan", 0.0),
            Self::Minkowski { p } => ("minkowski", p),
            Self::Cosine => ("cosine", 0.0),
            Self::Hamming => ("hamming", 0.0),
            Self::Agreement { columns } => ("agreement", columns as f64),
        }
    }

    pub(crate) fn from_name(name: &str, parameter: f64) -> Result<Self> {
        [
            Self::Euclidean,
            Self::SquaredEuclidean,
            Self::Manhattan,
            Self::Minkowski { p: parameter },
            Self::Cosine,
            Self::Hamming,
            Self::Agreement { columns: parameter as usize },
        ]
        .into_iter()
        .find(|distance| distance.to_name().0 == name)
        .ok_or_else(|| Error::UnknownName {
            setting: "the distance",
            expected: "a built-in one",
            name: name.into(),
        })
    }
}
