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
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Unsupported(String),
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
    /// A caller's own function failed.
    #[error(transparent)]
    Callback(Box<dyn std::error::Error + Send + Sync>),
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
