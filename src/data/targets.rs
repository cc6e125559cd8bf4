//! The targets: values or classes.

use serde::{Deserialize, Serialize};

use crate::runtime::error::{Result, require, require_some};
use crate::runtime::limits::{MAX_CLASSES, require_moderate, require_within};
use crate::runtime::memory::{TryVec, copied};
use crate::runtime::stored;

/// The observed outcome of each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Targets {
    /// Numbers, for regression.
    Values(#[serde(with = "stored::floats")] Vec<f64>),
    /// Classes, numbered from 0.
    Classes {
        /// The class of each row.
        #[serde(with = "stored::packed")]
        codes: Vec<usize>,
        /// How many classes there are. Some may have no row.
        count: usize,
    },
}

impl Targets {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Classes { codes, .. } => codes.len(),
        }
    }

    pub(crate) fn are_classes(&self) -> bool {
        matches!(self, Self::Classes { .. })
    }

    /// The columns of a prediction: one value, or one probability for each class.
    pub(crate) fn outputs(&self) -> usize {
        match self {
            Self::Values(_) => 1,
            Self::Classes { count, .. } => *count,
        }
    }

    /// The class of a row; 0 in regression.
    pub(crate) fn class(&self, row: usize) -> usize {
        self.codes().map_or(0, |codes| codes[row])
    }

    pub(crate) fn codes(&self) -> Option<&[usize]> {
        match self {
            Self::Values(_) => None,
            Self::Classes { codes, .. } => Some(codes),
        }
    }

    /// The value of a row; 0 among classes.
    pub(crate) fn value(&self, row: usize) -> f64 {
        self.values().map_or(0.0, |values| values[row])
    }

    pub(crate) fn values(&self) -> Option<&[f64]> {
        match self {
            Self::Values(values) => Some(values),
            Self::Classes { .. } => None,
        }
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(match self {
            Self::Values(values) => Self::Values(copied(values)?),
            Self::Classes { codes, count } => {
                Self::Classes { codes: copied(codes)?, count: *count }
            }
        })
    }

    /// The number of classes; `None` in regression.
    pub(crate) fn classes(&self) -> Option<usize> {
        self.are_classes().then(|| self.outputs())
    }

    /// What a perfect prediction holds in one column: the value, or whether that is the class.
    pub(crate) fn truth(&self, row: usize, column: usize) -> f64 {
        self.values().map_or_else(|| f64::from(self.class(row) == column), |values| values[row])
    }

    pub(crate) fn select(&self, rows: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Values(values) => Self::Values(rows.iter().map(|&row| values[row]).try_vec()?),
            Self::Classes { codes, count } => Self::Classes {
                codes: rows.iter().map(|&row| codes[row]).try_vec()?,
                count: *count,
            },
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        require_some("the list of targets", self.len())?;
        match self {
            Self::Values(values) => require_moderate(values, "targets"),
            Self::Classes { codes, count } => {
                require_within("the list of classes", [*count, 1], MAX_CLASSES)?;
                let largest = codes.iter().copied().max().unwrap_or(0);
                require(
                    largest < *count,
                    "class codes",
                    "below the number of classes",
                    largest as f64,
                )
            }
        }
    }
}
