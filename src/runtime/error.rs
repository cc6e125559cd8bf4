//! The one error type of the crate.

/// Everything that can go wrong. No public call panics on bad input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A number lies outside its allowed range.
    #[error("{name} must be {expected}, got {value:?}")]
    OutOfRange {
        /// The parameter or array that holds the number.
        name: &'static str,
        /// The allowed range, in words.
        expected: &'static str,
        /// The offending number.
        value: f64,
    },
    /// Two sizes that must agree do not.
    #[error("{what}: expected {expected}, got {found}")]
    Shape {
        /// The size that is wrong.
        what: &'static str,
        /// The size needed.
        expected: usize,
        /// The size given.
        found: usize,
    },
    /// Something that needs at least one element has none.
    #[error("{0} is empty")]
    Empty(&'static str),
    /// A name is none of those that the crate knows.
    #[error("{setting} must be {expected}, got {name:?}")]
    UnknownName {
        /// What was named.
        setting: &'static str,
        /// The known names, in words.
        expected: &'static str,
        /// The name given.
        name: String,
    },
    /// A regressor was asked for what only a classifier has, or the reverse.
    #[error("a {} has no {request}", task(*classifying))]
    WrongTask {
        /// Whether the targets are classes.
        classifying: bool,
        /// What was asked for.
        request: &'static str,
    },
    /// The loss is not defined for this kind of target.
    #[error("{loss} cannot tune a {}", task(*classifying))]
    WrongLoss {
        /// The loss, in words.
        loss: &'static str,
        /// Whether the targets are classes.
        classifying: bool,
    },
    /// The method does not have what was asked for.
    #[error("{method} has no {request}")]
    WrongMethod {
        /// The method, in words.
        method: &'static str,
        /// What was asked for.
        request: &'static str,
    },
    /// A column of inputs holds a value that does not suit its kind.
    #[error("column {} of X {reason}", quoted(name))]
    InvalidColumn {
        /// The column's name, or its number.
        name: String,
        /// What is wrong, with the value.
        reason: String,
    },
    /// A row of a long table cannot be used.
    #[error("row {row} of the table, in the series '{series}', {reason}")]
    InvalidRow {
        /// Its position, from 0.
        row: usize,
        /// The name of its series.
        series: String,
        /// What is wrong.
        reason: &'static str,
    },
    /// A base model predicted infinity. NaN marks a missing prediction.
    #[error("the matrix of predictions contains infinity, in row {row} and column {column}")]
    InfinitePrediction {
        /// Its row.
        row: usize,
        /// Its column.
        column: usize,
    },
    /// A base model has no prediction for any training row.
    #[error(
        "the matrix of predictions contains NaN in every row of column {column}: drop that model"
    )]
    NoPredictions {
        /// Its column.
        column: usize,
    },
    /// The answer depends on this base model, which is not stored, and whose predictions are not given.
    #[error("the base model {0} is not stored in this model: pass its predictions")]
    MissingBaseModel(String),
    /// A stored base model has no prediction for some row.
    #[error("the base model {name} failed to predict: {reason}")]
    BaseModelFailed {
        /// Its name.
        name: String,
        /// Why.
        reason: String,
    },
    /// The model was fitted with inputs, and the query has none.
    #[error("this model also compares inputs, and got none")]
    MissingInputs,
    /// The rows are in time order, and a fold trains on rows that are later than it scores.
    #[error("a half-life puts the rows in time order, which the folds must keep")]
    FoldsLookAhead,
    /// There are enough held-out rows for this coverage, but too few groups of them.
    #[error(
        "the {rows} held-out rows fall into only {groups} groups (those of `groups`, or copies of a \
         row) whose errors go together, and this coverage needs about {needed} for it to hold on a \
         new group. Ask for less coverage, or fit on more groups; if new rows will come from these \
         same groups, make the group a column of X and leave `groups` out"
    )]
    TooFewGroups {
        /// The held-out rows.
        rows: usize,
        /// Their groups.
        groups: usize,
        /// The groups that the coverage needs.
        needed: usize,
    },
    /// A model that predicts through custom formulas cannot be saved.
    #[error(
        "a model file cannot hold a distance, kernel, aggregator or normalizer of your own, such as \
         one written in Python: pickle the estimator instead"
    )]
    CannotStoreCustom,
    /// A loaded model lacks this custom formula of its fit.
    #[error(
        "this needs the {0} that the model was fitted with, which a model file cannot hold: use the \
         estimator"
    )]
    MissingCustom(&'static str),
    /// A computation broke down, in the way given.
    #[error("{0}")]
    Numerical(&'static str),
    /// The request exceeds one of the [`limits`](crate::runtime::limits).
    #[error("{what} would have {size} entries, above the limit of {limit}")]
    TooLarge {
        /// What was asked for.
        what: &'static str,
        /// Its size.
        size: usize,
        /// The largest size allowed.
        limit: usize,
    },
    /// The allocator refused the memory that the request needs.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// [`Control::cancel`](crate::Control::cancel) was called.
    #[error("cancelled")]
    Cancelled,
    /// The bytes are not a whole, unaltered model file.
    #[error("not a valid mixcobra model file: {0}")]
    CorruptFile(String),
    /// The file is sound, but holds another type than was asked for.
    #[error("the file holds a {found}, not a {expected}: read it with {found}::load")]
    WrongFile {
        /// The type in the file.
        found: &'static str,
        /// The type asked for.
        expected: &'static str,
    },
    /// The model file comes from a later release.
    #[error("the model file has format version {found}, newer than {supported}: upgrade mixcobra")]
    NewerFile {
        /// The file's format version.
        found: u32,
        /// The latest version that this release reads.
        supported: u32,
    },
    /// A section of the model file that predictions need comes from a later release.
    #[error(
        "the model file's {section} section has version {found}, newer than {supported}: upgrade mixcobra"
    )]
    NewerSection {
        /// The section's name.
        section: &'static str,
        /// Its version in the file.
        found: u32,
        /// The latest version that this release reads.
        supported: u32,
    },
    /// The folds leave no held-out row that can be scored, for the reason given.
    #[error("{0}")]
    NoValidationRows(&'static str),
    /// Reading or writing a file failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A custom function failed.
    #[error(transparent)]
    Callback(Box<dyn std::error::Error + Send + Sync>),
}

fn task(classifying: bool) -> &'static str {
    if classifying { "classifier" } else { "regressor" }
}

fn quoted(name: &str) -> String {
    if name.parse::<usize>().is_ok() { name.into() } else { format!("'{name}'") }
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(
    holds: bool,
    name: &'static str,
    expected: &'static str,
    value: f64,
) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::OutOfRange { name, expected, value })
}

pub(crate) fn require_all<'a>(
    values: impl IntoIterator<Item = &'a f64> + Clone,
    name: &'static str,
    expected: &'static str,
    holds: impl Fn(f64) -> bool,
) -> Result<()> {
    // A fold that never stops early is vectorised; only a failure pays for the search.
    if values.clone().into_iter().fold(true, |all, &value| all & holds(value)) {
        return Ok(());
    }
    values.into_iter().try_for_each(|&value| require(holds(value), name, expected, value))
}

pub(crate) fn require_finite<'a>(
    values: impl IntoIterator<Item = &'a f64> + Clone,
    name: &'static str,
) -> Result<()> {
    require_all(values, name, "finite (no NaN or infinity)", f64::is_finite)
}

pub(crate) fn require_positive(name: &'static str, value: f64) -> Result<()> {
    require(value > 0.0 && value.is_finite(), name, "positive and finite", value)
}

pub(crate) fn require_size(what: &'static str, expected: usize, found: usize) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(Error::Shape { what, expected, found })
}

pub(crate) fn require_some(what: &'static str, size: usize) -> Result<()> {
    if size == 0 { Err(Error::Empty(what)) } else { Ok(()) }
}
