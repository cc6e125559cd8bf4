//! Custom formulas, which replace the built-in ones. Each sees a block of rows.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};

use super::criterion::CustomLoss;
use crate::data::targets::Targets;
use crate::runtime::error::Result;

/// Replaces a [`Distance`](crate::Distance). The fast search still serves it.
pub trait CustomDistance: Send + Sync {
    /// The distance, 0 or more, from each query to each voter.
    fn matrix(&self, queries: ArrayView2<f64>, voters: ArrayView2<f64>) -> Result<Array2<f64>>;
}

/// Replaces a [`Kernel`](crate::Kernel). It is called for every candidate.
pub trait CustomKernel: Send + Sync {
    /// The weight at each mixed distance, in the same shape.
    fn weights(&self, distances: Array2<f64>) -> Result<Array2<f64>>;
}

/// Replaces the weighted mean or vote. It is called for every candidate.
pub trait CustomAggregator: Send + Sync {
    /// For each row of `weights`, one value, or each class's share. With `decide`, the shares only
    /// serve to pick a class.
    fn aggregate(
        &self,
        targets: &Targets,
        weights: Array2<f64>,
        decide: bool,
    ) -> Result<Array2<f64>>;
}

/// Which of a model's tables a [`CustomNormalizer`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TableId {
    /// The output that the table belongs to.
    pub output: usize,
    /// True for the inputs. False for one column of targets, and then of predictions.
    pub inputs: bool,
}

/// Replaces a [`Normalizer`](crate::Normalizer). It keeps what it learns of each table.
pub trait CustomNormalizer: Send + Sync {
    /// Learns from `rows`.
    fn fit(&self, table: TableId, rows: ArrayView2<f64>) -> Result<()>;
    /// The normalised `rows`.
    fn transform(&self, table: TableId, rows: ArrayView2<f64>) -> Result<Array2<f64>>;
}

/// The formulas that the caller brings. A model file cannot hold them.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "each field is described by its trait")]
#[non_exhaustive]
pub struct CustomFormulas {
    pub distance: Option<Arc<dyn CustomDistance>>,
    pub kernel: Option<Arc<dyn CustomKernel>>,
    pub aggregator: Option<Arc<dyn CustomAggregator>>,
    pub normalizer: Option<Arc<dyn CustomNormalizer>>,
    pub loss: Option<Arc<dyn CustomLoss>>,
}

impl CustomFormulas {
    /// Whether a prediction, and not only the fit, calls any of them.
    pub(crate) fn predicts(&self) -> bool {
        self.distance.is_some() || self.votes() || self.normalizer.is_some()
    }

    /// Whether the kernel or the aggregator is custom, so that the fast sums do not apply.
    pub(crate) fn votes(&self) -> bool {
        self.kernel.is_some() || self.aggregator.is_some()
    }
}
