//! The type of each column of a table, and how one cell becomes a number.
//!
//! A table enters the crate as one matrix: NaN for a missing value, a date in years since 1970,
//! a duration in days, and a category as the number of its level.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::times::{parse_date, parse_duration};
use crate::runtime::error::{Error, Result, require_size};
use crate::runtime::memory::TryVec;
use crate::runtime::stored;

const DAY_SECONDS: f64 = 86_400.0;
pub(super) const YEAR_SECONDS: f64 = 365.25 * DAY_SECONDS;
/// How programs and people write a missing number. pandas' CSV reader knows most, polars' none.
const GAPS: [&str; 9] = ["", "?", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"];

/// One column of the table that a model was fitted on.
///
/// ```
/// use mixcobra::{Column, Kind, Levels, Value};
///
/// let levels = Levels::new(vec!["Ayr".into(), "Ely".into()])?;
/// let town = Column { name: "town".into(), kind: Kind::Category { levels } };
/// assert_eq!(town.number_of(Value::Text("ely "))?, 1.0);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name, or its position in digits where it had none.
    #[serde(with = "stored::text")]
    pub name: String,
    /// How it is read.
    pub kind: Kind,
}

/// How a column is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// Numbers and booleans.
    Number,
    /// Whole numbers that came as text. They may be amounts or names, so they count as both.
    Code,
    /// Points in time.
    Date {
        /// The `strptime` format, where the dates came as text other than ISO 8601; else empty.
        #[serde(with = "stored::text")]
        format: String,
    },
    /// Lengths of time.
    Duration,
    /// One of several names.
    Category {
        /// The names that are told apart.
        levels: Levels,
    },
    /// Numbers, dates or durations: a format 1 pickle does not say which.
    Untyped,
    /// Points in time, whose hour and weekday are those of a time zone other than UTC.
    ZonedDate {
        /// As in [`Kind::Date`].
        #[serde(with = "stored::text")]
        format: String,
        /// Each change of the zone's offset, in order: when, in seconds since 1970, and the
        /// seconds that it is then ahead of UTC. The first holds for earlier times too.
        #[serde(with = "stored::list")]
        offsets: Vec<(i64, i32)>,
    },
}

/// One cell of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// No value.
    Missing,
    /// A number, or a level that is one.
    Number(f64),
    /// A level, a number, a duration, or a date in ISO 8601 or in its column's format.
    Text(&'a str),
    /// A point in time. A date without a time zone counts as UTC.
    Date(SystemTime),
    /// A length of time, in seconds.
    Seconds(f64),
}

impl Column {
    /// Columns of numbers, named by their positions.
    pub fn numbers(count: usize) -> Result<Vec<Self>> {
        (0..count).map(|place| Self { name: place.to_string(), kind: Kind::Number }).try_vec()
    }

    /// What stands for `value` in this column of a matrix of inputs.
    pub fn number_of(&self, value: Value) -> Result<f64> {
        use Kind::{Category, Code, Date, Duration, Number, Untyped, ZonedDate};
        let number = match (&self.kind, value) {
            (_, Value::Missing) => Some(f64::NAN),
            (_, Value::Number(number)) if number.is_nan() => Some(number),
            (Category { levels }, Value::Text(text)) => Some(levels.number_of(text)),
            (Category { levels }, Value::Number(number)) => {
                Some(levels.number_of(&number.to_string()))
            }
            (Number | Code | Untyped, Value::Number(number)) => Some(number),
            (Number | Code | Untyped, Value::Text(text)) => parse_number(text),
            (_, Value::Text(text)) if parse_number(text).is_some_and(f64::is_nan) => Some(f64::NAN),
            (Date { .. } | ZonedDate { .. } | Untyped, Value::Date(time)) => {
                Timestamp::try_from(time).ok().map(years)
            }
            (Date { format } | ZonedDate { format, .. }, Value::Text(text)) => {
                let date = parse_date(text, format);
                if matches!((&self.kind, date), (ZonedDate { .. }, Some((_, false)))) {
                    let reason = format!("holds '{text}', but its dates had a time zone at fit");
                    return Err(self.refusal(&reason));
                }
                date.map(|(time, _)| years(time))
            }
            (Duration, Value::Text(text)) => parse_duration(text).map(|time| time / DAY_SECONDS),
            (Duration | Untyped, Value::Seconds(seconds)) => Some(seconds / DAY_SECONDS),
            _ => None,
        };
        number.ok_or_else(|| {
            let found = match value {
                Value::Text(text) => format!("'{text}'"),
                other => format!("{other:?}"),
            };
            self.refusal(&format!("holds {found}, which is not a {}", self.kind.name()))
        })
    }

    /// An error that names this column.
    pub(crate) fn refusal(&self, reason: &str) -> Error {
        Error::InvalidColumn { name: self.name.clone(), reason: reason.into() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Kind::Category { levels } = &self.kind else { return Ok(()) };
        let listed = levels.index.iter().filter(|entry| entry.level < levels.names.len());
        require_size("indexed levels", levels.index.len(), listed.count())
    }
}

impl Kind {
    /// Whether it holds points in time, with or without a zone.
    pub fn is_date(&self) -> bool {
        matches!(self, Self::Date { .. } | Self::ZonedDate { .. })
    }

    /// The kind in one word.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Code => "code",
            Self::Date { .. } | Self::ZonedDate { .. } => "date",
            Self::Duration => "duration",
            Self::Category { .. } => "category",
            Self::Untyped => "quantity",
        }
    }
}

/// The names of a category's levels. A level's number is its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    #[serde(with = "stored::texts")]
    names: Vec<String>,
    /// Sorted, so that the names that are spelled alike stand together.
    #[serde(with = "stored::list")]
    index: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    loose_hash: u32,
    level: usize,
}

impl Levels {
    /// Levels with these names.
    pub fn new(names: Vec<String>) -> Result<Self> {
        let entry = |(level, name): (usize, &String)| Entry {
            loose_hash: crc32fast::hash(normalised(name).as_bytes()),
            level,
        };
        let mut index = names.iter().enumerate().map(entry).try_vec()?;
        index.sort_unstable();
        Ok(Self { names, index })
    }

    /// The names, by level.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The level of that very name, or else the only one that is spelled alike. Any other name
    /// gets a negative hash, so that `partial_fit` can learn new levels.
    pub(crate) fn number_of(&self, text: &str) -> f64 {
        let loose = normalised(text);
        let hash = crc32fast::hash(loose.as_bytes());
        let start = self.index.partition_point(|entry| entry.loose_hash < hash);
        let near = self.index[start..].iter().take_while(|entry| entry.loose_hash == hash);
        let near = near.map(|entry| entry.level);
        let found = near.clone().find(|&level| self.names[level] == text).or_else(|| {
            let mut alike = near.filter(|&level| {
                let name = &self.names[level];
                if is_version(text) {
                    name.trim() == text.trim()
                } else {
                    normalised(name) == loose
                }
            });
            alike.next().filter(|_| alike.next().is_none())
        });
        found.map_or(-1.0 - f64::from(hash), |level| level as f64)
    }
}

/// Since 1970, to the microsecond, as Python reads a date.
fn years(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / (YEAR_SECONDS * 1e6)
}

/// A name in lower case without outer spaces, or a numeral in its shortest form.
fn normalised(name: &str) -> String {
    let name = name.trim();
    // Beyond 15 digits a float would confuse different numerals.
    let numeral = name.parse::<f64>().ok().filter(|number| number.abs() < 1e15);
    numeral.map_or_else(|| name.to_lowercase(), |number| number.to_string())
}

/// Whether `name` is like "3.10", which no program prints for the number 3.1.
fn is_version(name: &str) -> bool {
    let name = name.trim();
    name.ends_with('0') && name.parse::<f64>().is_ok_and(|number| number.fract() != 0.0)
}

/// The number or boolean that `text` spells, or NaN where it marks a gap.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let text = text.trim();
    let spells = |word: &&str| text.eq_ignore_ascii_case(word);
    text.parse()
        .ok()
        .or_else(|| GAPS.iter().any(spells).then_some(f64::NAN))
        .or_else(|| ["false", "true"].iter().position(spells).map(|truth| truth as f64))
}
