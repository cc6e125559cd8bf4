//! From a table's matrix (see [`columns`](super::columns)) to finite numbers that can be compared.
//!
//! A number stays itself, with the column's mean in its gaps. A date also gives its hour, weekday
//! and month. A category becomes a unit vector for each level that two rows share: an indicator
//! among few levels, and among many a fixed vector of random signs, since those are nearly
//! orthogonal too. Any other level is the zero vector, so identifiers count for nothing. No target
//! is used, so none can leak.

mod calendar;

use ndarray::{Array2, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use self::calendar::{Field, informative_fields, local_seconds};
use super::columns::{Column, Kind};
use super::outliers::Fences;
use super::scaling::Scaling;
use super::weights::relative_weights;
use crate::runtime::error::{Result, require, require_finite, require_size, require_some};
use crate::runtime::limits::{MAX_MATRIX_ENTRIES, require_within};
use crate::runtime::memory::{Grow, TryVec, into_matrix, zeros};
use crate::runtime::stored;

/// The most outputs of one category, which bounds the cost of a distance. The squared distance
/// between two vectors of this many signs is within 18% (one standard deviation) of indicators'.
const MAX_OUTPUTS: usize = 32;
/// The rows that are encoded together, column by column, while their outputs are in cache.
const BATCH: usize = 128;
/// A gap is a level too. This stands for it, since NaN equals nothing.
const GAP: f64 = f64::NEG_INFINITY;

/// Turns the matrix of a table into finite numbers.
///
/// ```
/// use mixcobra::{Encoder, ndarray::array};
///
/// let inputs = array![[1.0], [f64::NAN], [3.0]];
/// let encoder = Encoder::fit(None, inputs.view(), None)?;
/// assert_eq!(encoder.encode(inputs.view())?, array![[1.0], [2.0], [3.0]]);
/// # Ok::<(), mixcobra::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoder {
    #[serde(with = "stored::list")]
    columns: Vec<Column>,
    #[serde(with = "stored::list")]
    blocks: Vec<Block>,
}

/// Adjacent outputs that come from one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Block {
    source: usize,
    term: Term,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Term {
    Number {
        fill: f64,
    },
    Indicators(#[serde(with = "stored::floats")] Vec<f64>),
    Signs {
        /// Sorted.
        #[serde(with = "stored::floats")]
        levels: Vec<f64>,
        /// [`MAX_OUTPUTS`], as it was at the fit.
        width: usize,
    },
    Calendar {
        field: Field,
        fill: f64,
    },
}

impl Encoder {
    /// Learns the means and the levels from the rows of positive weight. Without `columns`, all
    /// are numbers.
    pub fn fit(
        columns: Option<&[Column]>,
        inputs: ArrayView2<f64>,
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        let columns = match columns {
            Some(columns) => columns.iter().cloned().try_vec()?,
            None => Column::numbers(inputs.ncols())?,
        };
        require_usable(&columns, inputs)?;
        let weights = relative_weights(weights, inputs.nrows())?;
        let (mut numbers, mut levels, mut calendar) = (Vec::new(), Vec::new(), Vec::new());
        for (source, column) in columns.iter().enumerate() {
            let values = inputs.column(source);
            let counted = || values.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0);
            let counted = || counted().map(|(&value, _)| value);
            let category = matches!(column.kind, Kind::Category { .. });
            let mut has_levels = category || column.kind == Kind::Code;
            if !category {
                let fill = mean_of_known(values, &weights);
                numbers.try_push(Block { source, term: Term::Number { fill } })?;
                // With one distinct value, filling gaps with the mean would make it constant.
                let mut known = counted().filter(|value| !value.is_nan());
                has_levels |= known.next().is_some_and(|first| known.all(|value| value == first));
            }
            if has_levels && let Some(term) = shared_levels(counted(), &column.kind)? {
                levels.try_push(Block { source, term })?;
            }
            if column.kind.is_date() {
                for (field, fill) in informative_fields(&column.kind, values, &weights) {
                    calendar.try_push(Block { source, term: Term::Calendar { field, fill } })?;
                }
            }
        }
        Self::of(columns, numbers.into_iter().chain(levels).chain(calendar))
    }

    /// The encoder of a format 1 pickle. It has an indicator for each of a category's `levels`,
    /// where NaN is the gap, and the other columns have their `fills`.
    #[cfg(feature = "python")]
    pub(crate) fn of_format_1(
        columns: Vec<Column>,
        fills: &[f64],
        levels: &[Vec<f64>],
    ) -> Result<Self> {
        require_size("means", columns.len(), fills.len())?;
        require_size("lists of levels", columns.len(), levels.len())?;
        let mut blocks = Vec::new();
        for (source, column) in columns.iter().enumerate() {
            let term = match column.kind {
                Kind::Category { .. } => {
                    Term::Indicators(levels[source].iter().copied().map(level_of).try_vec()?)
                }
                _ => Term::Number { fill: fills[source] },
            };
            blocks.try_push(Block { source, term })?;
        }
        blocks.sort_by_key(|block| !matches!(block.term, Term::Number { .. }));
        Self::of(columns, blocks.into_iter().filter(|block| block.term.width() > 0))
    }

    fn of(columns: Vec<Column>, blocks: impl Iterator<Item = Block>) -> Result<Self> {
        let mut blocks = blocks.try_vec()?;
        if blocks.is_empty() {
            // A table of identifiers alone still needs a column: this one is always zero.
            blocks.push(Block { source: 0, term: Term::Indicators(vec![f64::INFINITY]) });
        }
        let encoder = Self { columns, blocks };
        encoder.check().map(|()| encoder)
    }

    /// The encoded rows. Numbers keep their units.
    pub fn encode(&self, inputs: ArrayView2<f64>) -> Result<Array2<f64>> {
        let mut encoded = zeros(self.encoded_size(inputs)?)?;
        self.encode_into(inputs, &mut encoded);
        Ok(into_matrix(encoded, inputs.nrows(), self.width()))
    }

    /// The number of encoded values, for inputs that can be encoded.
    pub(crate) fn encoded_size(&self, inputs: ArrayView2<f64>) -> Result<usize> {
        require_usable(&self.columns, inputs)?;
        require_within("the encoded table", [inputs.nrows(), self.width()], MAX_MATRIX_ENTRIES)
    }

    /// `encoded` holds [`Encoder::encoded_size`] zeros, row after row.
    pub(crate) fn encode_into(&self, inputs: ArrayView2<f64>, encoded: &mut [f64]) {
        let width = self.width();
        let batches = inputs.axis_chunks_iter(Axis(0), BATCH);
        for (batch, out) in batches.zip(encoded.chunks_mut(BATCH.saturating_mul(width))) {
            let mut start = 0;
            for Block { source, term } in &self.blocks {
                let outputs = out.chunks_exact_mut(width).map(|row| &mut row[start..]);
                term.write(batch.column(*source), &self.columns[*source].kind, outputs);
                start += term.width();
            }
        }
    }

    /// The columns of the table.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of outputs.
    pub fn width(&self) -> usize {
        self.blocks.iter().map(|block| block.term.width()).sum()
    }

    /// The table's column behind each output.
    pub fn sources(&self) -> Result<Vec<usize>> {
        let repeated = |block: &Block| std::iter::repeat_n(block.source, block.term.width());
        self.blocks.iter().flat_map(repeated).try_vec()
    }

    /// The columns with too many levels for indicators.
    #[cfg(feature = "python")]
    pub(crate) fn many_levelled(&self) -> Result<Vec<usize>> {
        let signed = self.blocks.iter().filter(|block| matches!(block.term, Term::Signs { .. }));
        signed.map(|block| block.source).try_vec()
    }

    /// A name for each output, to follow its column's: empty for the number itself.
    pub fn suffixes(&self) -> Result<Vec<String>> {
        let suffix = |Block { source, term }: &Block, place: usize| match term {
            Term::Number { .. } => String::new(),
            Term::Calendar { field, .. } => field.suffix().into(),
            Term::Signs { .. } => format!("_code{place}"),
            Term::Indicators(levels) if levels[place] == GAP => "_missing".into(),
            Term::Indicators(levels) => match &self.columns[*source].kind {
                Kind::Category { levels: all } => {
                    format!("_{}", all.names().get(levels[place] as usize).map_or("", |name| name))
                }
                _ => format!("_{}", levels[place]),
            },
        };
        let blocks = self.blocks.iter();
        blocks.flat_map(|block| (0..block.term.width()).map(move |at| suffix(block, at))).try_vec()
    }

    /// Divides all outputs of a category by the root of their total variance, so that together
    /// they count as one column. `scaling` standardises the encoded rows. Returns how many
    /// columns vary.
    pub fn balance(&self, scaling: &mut Scaling) -> usize {
        let (mut spreads, mut varying) = (scaling.spread.as_mut_slice(), 0);
        for width in self.blocks.iter().map(|block| block.term.width()) {
            let Some((outputs, rest)) = spreads.split_at_mut_checked(width) else { break };
            let joint = outputs.iter().copied().fold(0.0, f64::hypot);
            outputs.iter_mut().filter(|spread| **spread > 0.0).for_each(|spread| *spread = joint);
            varying += usize::from(joint > 0.0);
            spreads = rest;
        }
        varying
    }

    pub(crate) fn check(&self) -> Result<()> {
        require_some("the list of encoded columns", self.blocks.len())?;
        self.columns.iter().try_for_each(Column::check)?;
        self.blocks.iter().try_for_each(|Block { source, term }| {
            let (listed, width) = (*source < self.columns.len(), term.width());
            require(listed, "an encoded column", "one of the table's", *source as f64)?;
            // A level's signs are the bits of one 64-bit hash.
            require((1..=64).contains(&width), "a column's outputs", "1 to 64", width as f64)?;
            match term {
                Term::Number { fill } | Term::Calendar { fill, .. } => {
                    require_finite([fill], "a mean")
                }
                _ => Ok(()),
            }
        })
    }
}

impl Term {
    fn width(&self) -> usize {
        match self {
            Self::Number { .. } | Self::Calendar { .. } => 1,
            Self::Indicators(levels) => levels.len(),
            Self::Signs { width, .. } => *width,
        }
    }

    /// Writes each value's outputs at the start of its slice, which is zero beforehand.
    fn write<'a>(
        &self,
        values: ArrayView1<f64>,
        kind: &Kind,
        outputs: impl Iterator<Item = &'a mut [f64]>,
    ) {
        let rows = values.iter().copied().zip(outputs);
        match self {
            Self::Number { fill } => {
                rows.for_each(|(value, out)| out[0] = if value.is_nan() { *fill } else { value });
            }
            Self::Calendar { field, fill } => rows.for_each(|(value, out)| {
                out[0] = if value.is_nan() { *fill } else { field.of(local_seconds(kind, value)) };
            }),
            Self::Indicators(levels) => {
                let gaps = usize::from(levels[0] == GAP);
                for (value, out) in rows {
                    // A category's levels are usually the gap and then 0, 1, 2 ...
                    let (level, usual) = (level_of(value), (value as usize).saturating_add(gaps));
                    if levels.get(usual) == Some(&level) {
                        out[usual] = 1.0;
                    } else if let Some(place) = levels.iter().position(|&listed| listed == level) {
                        out[place] = 1.0;
                    }
                }
            }
            Self::Signs { levels, width } => {
                let size = (*width as f64).sqrt().recip();
                for (level, out) in rows.map(|(value, out)| (level_of(value), out)) {
                    if levels.binary_search_by(|listed| listed.total_cmp(&level)).is_ok() {
                        let signs = scramble(level.to_bits());
                        for (bit, out) in out[..*width].iter_mut().enumerate() {
                            *out = if signs >> bit & 1 == 1 { size } else { -size };
                        }
                    }
                }
            }
        }
    }
}

/// A value as a level, with one form for all gaps and for both zeros.
pub(crate) fn level_of(value: f64) -> f64 {
    if value.is_nan() { GAP } else { value + 0.0 }
}

/// SplitMix64's step. Stored models depend on it.
pub(crate) fn scramble(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

pub(crate) fn require_usable(columns: &[Column], inputs: ArrayView2<f64>) -> Result<()> {
    require_size("columns of inputs", columns.len(), inputs.ncols())?;
    if !inputs.fold(false, |any, value| any | value.is_infinite()) {
        return Ok(());
    }
    let infinite = inputs.indexed_iter().find(|(_, value)| value.is_infinite());
    let source = infinite.map_or(0, |((_, source), _)| source);
    Err(columns[source].refusal("contains infinity: replace it with a number, or with NaN"))
}

/// The weighted mean of the values that are neither NaN nor far outside the bulk; 0 if none is.
fn mean_of_known(values: ArrayView1<f64>, weights: &[f64]) -> f64 {
    let counted =
        values.iter().zip(weights).map(|(&x, &weight)| if weight > 0.0 { x } else { f64::NAN });
    let fences = Fences::of_scale(counted);
    // Dividing each weight by the count keeps the sum from overflowing.
    let share = (weights.len() as f64).recip();
    let known = values.iter().zip(weights).filter(|(value, _)| fences.contain(**value));
    let (sum, total) = known.fold((0.0, 0.0), |(sum, total), (value, weight)| {
        (sum + value * (weight * share), total + weight * share)
    });
    if total > 0.0 { (sum / total).clamp(f64::MIN, f64::MAX) } else { 0.0 }
}

/// The term for the levels that two rows share. None if one level has all rows, or all but one.
fn shared_levels(values: impl Iterator<Item = f64>, kind: &Kind) -> Result<Option<Term>> {
    // A category's own levels are counted in a table. Only other values need sorting.
    let named =
        if let Kind::Category { levels } = kind { Some(levels.names().len()) } else { None };
    let (mut counts, mut others) = (zeros::<usize>(named.unwrap_or(0))?, Vec::new());
    let (mut rows, mut gaps) = (0, 0);
    for value in values {
        rows += 1;
        match counts.get_mut(value as usize) {
            Some(count) if value as usize as f64 == value => *count += 1,
            _ if value.is_nan() => gaps += 1,
            // A negative number stands for a name that is no level.
            _ if named.is_some() && value < 0.0 => {}
            _ => others.try_push(level_of(value))?,
        }
    }
    others.sort_unstable_by(f64::total_cmp);
    let shared = std::iter::once((GAP, gaps))
        .chain(counts.iter().enumerate().map(|(level, &count)| (level as f64, count)))
        .chain(others.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())))
        .filter(|&(_, count)| count > 1);
    if shared.clone().all(|(_, count)| count + 1 >= rows) {
        return Ok(None);
    }
    let mut levels = shared.map(|(level, _)| level).try_vec()?;
    levels.sort_unstable_by(f64::total_cmp);
    Ok(Some(if levels.len() > MAX_OUTPUTS {
        Term::Signs { levels, width: MAX_OUTPUTS }
    } else {
        Term::Indicators(levels)
    }))
}
