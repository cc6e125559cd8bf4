//! From a table's matrix (see [`columns`](super::columns)) to finite numbers that can be compared.
//!
//! A number stays itself, with the column's mean in its gaps. A category becomes a unit vector
//! for each level that two rows share: an indicator among few levels, and among many a fixed
//! vector of random signs, since those are nearly orthogonal too. Any other level is the zero
//! vector, so identifiers count for nothing. No target is used, so none can leak.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use super::columns::{Column, Kind};
use super::scaling::Scaling;
use super::weights::relative_weights;
use crate::runtime::error::{Result, require, require_finite, require_size, require_some};
use crate::runtime::limits::{MAX_MATRIX_ENTRIES, require_within};
use crate::runtime::memory::{Grow, TryVec, into_matrix, zeros};
use crate::runtime::stored;

/// The most outputs of one category, which bounds the cost of a distance. The squared distance
/// between two vectors of this many signs is within 18% (one standard deviation) of indicators'.
const WIDEST: usize = 32;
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
    /// The levels are sorted.
    Signs(#[serde(with = "stored::floats")] Vec<f64>),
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
        let (mut numbers, mut levels) = (Vec::new(), Vec::new());
        for (source, column) in columns.iter().enumerate() {
            let values = inputs.column(source);
            let counted = || values.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0);
            let counted = || counted().map(|(&value, _)| value);
            let category = matches!(column.kind, Kind::Category { .. });
            let mut has_levels = category || column.kind == Kind::Code;
            if !category {
                let fill = mean_of_known(values, &weights);
                numbers.try_push(Block { source, term: Term::Number { fill } })?;
                // In a column of ticks and blanks, the mean would hide all that there is.
                let mut known = counted().filter(|value| !value.is_nan());
                has_levels |= known.next().is_some_and(|first| known.all(|value| value == first));
            }
            if has_levels && let Some(term) = shared_levels(counted(), category)? {
                levels.try_push(Block { source, term })?;
            }
        }
        Self::of(columns, numbers.into_iter().chain(levels))
    }

    /// The encoder of a format 1 pickle. It has an indicator for each of a category's `levels`,
    /// where NaN is the gap, and the other columns have their `fills`.
    pub fn of_format_1(columns: Vec<Column>, fills: &[f64], levels: &[Vec<f64>]) -> Result<Self> {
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
        require_usable(&self.columns, inputs)?;
        let (rows, width) = (inputs.nrows(), self.width());
        let size = require_within("the encoded table", [rows, width], MAX_MATRIX_ENTRIES)?;
        let mut encoded = zeros(size)?;
        for (row, mut out) in inputs.outer_iter().zip(encoded.chunks_exact_mut(width)) {
            for Block { source, term } in &self.blocks {
                let (own, rest) = out.split_at_mut(term.width());
                term.write(row[*source], own);
                out = rest;
            }
        }
        Ok(into_matrix(encoded, rows, width))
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
    pub fn many_levelled(&self) -> Result<Vec<usize>> {
        let signed = self.blocks.iter().filter(|block| matches!(block.term, Term::Signs(_)));
        signed.map(|block| block.source).try_vec()
    }

    /// A name for each output, to follow its column's: empty for the number itself.
    pub fn suffixes(&self) -> Result<Vec<String>> {
        let suffix = |Block { source, term }: &Block, place: usize| match term {
            Term::Number { .. } => String::new(),
            Term::Signs(_) => format!("_code{place}"),
            Term::Indicators(levels) if levels[place] == GAP => "_missing".into(),
            Term::Indicators(levels) => match &self.columns[*source].kind {
                Kind::Category { levels: all } => {
                    format!("_{}", all.names().get(levels[place] as usize).map_or("", |name| name))
                }
                _ => format!("_{}", levels[place]),
            },
        };
        let of_block = |block| (0..Block::width(block)).map(move |place| suffix(block, place));
        self.blocks.iter().flat_map(of_block).try_vec()
    }

    /// Gives a category's outputs one spread, with which they weigh as one column together.
    /// `scaling` standardises the encoded rows. Returns how many such columns vary.
    pub fn balance(&self, scaling: &mut Scaling) -> usize {
        let (mut spreads, mut varying) = (scaling.spread.as_mut_slice(), 0);
        for block in &self.blocks {
            let Some((own, rest)) = spreads.split_at_mut_checked(block.width()) else { break };
            let joint = own.iter().copied().fold(0.0, f64::hypot);
            own.iter_mut().filter(|spread| **spread > 0.0).for_each(|spread| *spread = joint);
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
            require((1..=WIDEST).contains(&width), "a column's outputs", "1 to 32", width as f64)?;
            if let Term::Number { fill } = term { require_finite([fill], "a mean") } else { Ok(()) }
        })
    }
}

impl Block {
    fn width(&self) -> usize {
        self.term.width()
    }
}

impl Term {
    fn width(&self) -> usize {
        match self {
            Self::Number { .. } => 1,
            Self::Indicators(levels) => levels.len(),
            Self::Signs(_) => WIDEST,
        }
    }

    /// `out` is zero beforehand.
    fn write(&self, value: f64, out: &mut [f64]) {
        let level = level_of(value);
        match self {
            Self::Number { fill } => out[0] = if value.is_nan() { *fill } else { value },
            Self::Indicators(levels) => {
                out.iter_mut().zip(levels).for_each(|(out, &own)| *out = f64::from(own == level));
            }
            Self::Signs(levels) => {
                if levels.binary_search_by(|own| own.total_cmp(&level)).is_ok() {
                    let (signs, size) = (scramble(level.to_bits()), (WIDEST as f64).sqrt().recip());
                    for (bit, out) in out.iter_mut().enumerate() {
                        *out = if signs >> bit & 1 == 1 { size } else { -size };
                    }
                }
            }
        }
    }
}

/// A value as a level, with one form for all gaps and for both zeros.
pub(super) fn level_of(value: f64) -> f64 {
    if value.is_nan() { GAP } else { value + 0.0 }
}

/// SplitMix64's step. Stored models depend on it.
pub(crate) fn scramble(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn require_usable(columns: &[Column], inputs: ArrayView2<f64>) -> Result<()> {
    require_size("columns of inputs", columns.len(), inputs.ncols())?;
    if !inputs.fold(false, |any, value| any | value.is_infinite()) {
        return Ok(());
    }
    let infinite = inputs.indexed_iter().find(|(_, value)| value.is_infinite());
    let source = infinite.map_or(0, |((_, source), _)| source);
    Err(columns[source].refusal("contains infinity: replace it with a number, or with NaN"))
}

/// The weighted mean of the values that are not NaN; 0 if there are none.
fn mean_of_known(values: ArrayView1<f64>, weights: &[f64]) -> f64 {
    // Dividing each weight by the count keeps the sum from overflowing.
    let share = (weights.len() as f64).recip();
    let known = values.iter().zip(weights).filter(|(value, _)| !value.is_nan());
    let (sum, total) = known.fold((0.0, 0.0), |(sum, total), (value, weight)| {
        (sum + value * (weight * share), total + weight * share)
    });
    if total > 0.0 { (sum / total).clamp(f64::MIN, f64::MAX) } else { 0.0 }
}

/// The term for the levels that two rows share, unless they tell hardly a row from the others.
fn shared_levels(values: impl Iterator<Item = f64>, category: bool) -> Result<Option<Term>> {
    let mut all = values.map(level_of).try_vec()?;
    all.sort_unstable_by(f64::total_cmp);
    let runs = all.chunk_by(|a, b| a == b);
    let unknown = |level: f64| category && level < 0.0 && level != GAP;
    let shared = runs.filter(|run| run.len() > 1 && !unknown(run[0]));
    if shared.clone().all(|run| run.len() + 1 >= all.len()) {
        return Ok(None);
    }
    let levels = shared.map(|run| run[0]).try_vec()?;
    Ok(Some(if levels.len() > WIDEST { Term::Signs(levels) } else { Term::Indicators(levels) }))
}
