//! The caller's labels for classes, columns and rows. No answer depends on them.

use serde::{Deserialize, Serialize};

use crate::runtime::stored;

/// The name of a class or a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject))]
#[non_exhaustive]
pub enum Label {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Integer(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(#[serde(with = "stored::text")] String),
}

/// The names in a model's training data. A list is empty where they are not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
#[non_exhaustive]
pub struct Names {
    /// The label of each class.
    #[serde(with = "stored::list")]
    pub classes: Vec<Label>,
    /// The name of each input column.
    #[serde(with = "stored::texts")]
    pub inputs: Vec<String>,
    /// The name of each base model.
    #[serde(with = "stored::texts")]
    pub models: Vec<String>,
    /// Whether each prediction is an index into `classes`, and then into `other_labels`.
    pub predictions_are_classes: bool,
    /// Labels that base models gave, and that are no class.
    #[serde(with = "stored::list")]
    pub other_labels: Vec<Label>,
    /// The name of each column of predictions.
    #[serde(with = "stored::texts")]
    pub predictions: Vec<String>,
    /// Whether Python was given the predictions as X.
    pub(crate) as_predictions: bool,
    /// The label of each training row, for [`Explanation::rows`](crate::Explanation::rows).
    #[serde(with = "stored::list")]
    pub rows: Vec<Label>,
}
