//! Finds the rows that would mislead a fit: copies of other rows, and wild values.
//!
//! A copy on the far side of a split makes a model that memorises look perfect. So the first
//! copy takes the weight of all, and all share a group. Rows that repeat by nature, as in a table
//! of a few discrete columns, are no copies: new rows will repeat them too.
//!
//! With `d_1 >= d_2 >= ...` a column's distances from its median, the scaled spacings
//! `k ln(d_k / d_(k+1))` of a Pareto tail are exponential with one mean, and those of a lighter
//! tail shrink outwards. The top `k` values are wild if their spacing is far above the next ones.

use ndarray::{ArrayView1, ArrayView2, aview1};

use super::encoder::{level_of, scramble};
use super::targets::Targets;
use super::weights::relative_weights;
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{TryVec, copied, filled};

/// Fewer copies than this share of the rows move no score, and leave the split as it is.
const LEAST_COPIES: f64 = 0.02;
/// Equal inputs are no accident where chance would give a row fewer twins than this.
const CHANCE_TWINS: f64 = 0.05;
/// Fewer distinct rows than this, each met over `MANY_REPEATS` times, list all that can occur.
const FEW_ROWS: usize = 100;
const MANY_REPEATS: usize = 10;
/// Fewer distinct rows than this could not be split, with every fold getting some.
const LEAST_ROWS: usize = 20;

/// At most one row in `ROWS_PER_WILD` is wild, and `MOST_WILD` in all: more are a population.
const ROWS_PER_WILD: usize = 200;
const MOST_WILD: usize = 5;
/// The spacings that measure the tail: enough for its mean within 20%, and at least half of that.
const TAIL: usize = 30;
/// A real tail has a spacing this many times its mean about once in 20,000 tables.
const WILD_SPACING: f64 = 12.0;
/// A target that is less than this many times as far out as the next does little harm.
const WILD_TARGET_RATIO: f64 = 5.0;
/// An input harms only by squashing its column's scale, for which it must lie further out.
const WILD_INPUT_RATIO: f64 = 20.0;

/// The weights and groups to fit with. For a clean table they are the given ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Screened {
    /// The weight of each row.
    pub weights: Option<Vec<f64>>,
    /// The group of each row.
    pub groups: Option<Vec<usize>>,
    /// The rows whose weight went to an earlier copy.
    pub copies: Vec<usize>,
    /// The rows that lost their weight for a wild target or input.
    pub wild: Vec<usize>,
}

/// Screens a table, which may hold NaN. `targets` has one entry for each output. Rows that are
/// `ordered` in time are never copies. Screen a table once only.
pub fn screen(
    inputs: ArrayView2<f64>,
    targets: &[Targets],
    weights: Option<&[f64]>,
    groups: Option<&[usize]>,
    ordered: bool,
) -> Result<Screened> {
    let rows = inputs.nrows();
    let mut kept = relative_weights(weights, rows)?;
    require_size("groups", rows, groups.map_or(rows, <[_]>::len))?;
    for output in targets {
        output.check()?;
        require_size("targets", rows, output.len())?;
    }
    let mut screened = Screened { groups: groups.map(copied).transpose()?, ..Screened::default() };

    if !ordered && let Some(firsts) = first_copies(inputs, targets, &kept)? {
        screened.copies = (0..rows).filter(|&row| firsts[row] != row).try_vec()?;
        for &row in &screened.copies {
            kept[firsts[row]] += std::mem::take(&mut kept[row]);
        }
        let group_of = |&first: &usize| groups.map_or(first, |groups| groups[first]);
        screened.groups = Some(firsts.iter().map(group_of).try_vec()?);
    }

    let counted = (0..rows).filter(|&row| kept[row] > 0.0).try_vec()?;
    let mut wild = filled(false, rows)?;
    for column in inputs.columns() {
        for row in cut_off(column, &counted, WILD_INPUT_RATIO)? {
            wild[row] = true;
        }
    }
    // Many columns with a wild value each are a table of heavy tails.
    if wild.iter().filter(|&&wild| wild).count() > (counted.len() / ROWS_PER_WILD).max(1) {
        wild.fill(false);
    }
    for values in targets.iter().filter_map(Targets::values) {
        let found = cut_off(aview1(values), &counted, WILD_TARGET_RATIO)?;
        if !found.is_empty() && !stand_apart(inputs, &found, &counted) {
            found.into_iter().for_each(|row| wild[row] = true);
        }
    }
    screened.wild = (0..rows).filter(|&row| wild[row]).try_vec()?;
    screened.wild.iter().for_each(|&row| kept[row] = 0.0);

    let clean = screened.copies.is_empty() && screened.wild.is_empty();
    screened.weights = if clean { weights.map(copied).transpose()? } else { Some(kept) };
    Ok(screened)
}

/// A row by the 64-bit hashes of its two parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Print {
    inputs: u64,
    targets: u64,
    row: usize,
}

fn hash(values: impl Iterator<Item = f64>) -> u64 {
    values.fold(0, |hash, value| scramble(hash ^ level_of(value).to_bits()))
}

/// For each row the first of its copies, unless the table has next to none.
fn first_copies(
    inputs: ArrayView2<f64>,
    targets: &[Targets],
    weights: &[f64],
) -> Result<Option<Vec<usize>>> {
    let print = |row| Print {
        inputs: hash(inputs.row(row).iter().copied()),
        targets: hash(targets.iter().map(|output| output.value(row) + output.class(row) as f64)),
        row,
    };
    let mut prints = (0..weights.len()).filter(|&row| weights[row] > 0.0).map(print).try_vec()?;
    prints.sort_unstable();
    // Each set holds the rows that are equal in inputs and targets.
    let sets = prints.chunk_by(|a, b| (a.inputs, a.targets) == (b.inputs, b.targets)).try_vec()?;
    let enough = |copies: usize| copies as f64 >= LEAST_COPIES * prints.len() as f64;
    let lists_all = sets.len() < FEW_ROWS && prints.len() > MANY_REPEATS * sets.len();
    if !enough(prints.len() - sets.len()) || lists_all || sets.len() < LEAST_ROWS {
        return Ok(None);
    }

    let repeated = sets.iter().filter(|set| set.len() > 1).count();
    let disagreeing = sets.windows(2).filter(|two| two[0][0].inputs == two[1][0].inputs).count();
    // Equal inputs with unequal targets show that inputs do meet by chance. Then only equal
    // targets give a copy away, and only if nine sets in ten have a target of their own.
    let twins = if 10 * disagreeing > repeated {
        let others = others_alike(sets.iter().map(|set| set[0].targets))?;
        if 10 * others.iter().filter(|&&others| others > 0.0).count() > sets.len() {
            return Ok(None);
        }
        others
    } else {
        // The twins that a row would have if the columns were independent.
        let mut twins = filled(sets.len() as f64, sets.len())?;
        for column in inputs.columns() {
            let values = sets.iter().map(|set| level_of(column[set[0].row]).to_bits());
            for (twins, others) in twins.iter_mut().zip(others_alike(values)?) {
                *twins *= others / sets.len() as f64;
            }
        }
        twins
    };

    let mut firsts = (0..weights.len()).try_vec()?;
    for (set, _) in sets.iter().zip(twins).filter(|(_, twins)| *twins < CHANCE_TWINS) {
        set.iter().for_each(|copy| firsts[copy.row] = set[0].row);
    }
    let copies = firsts.iter().enumerate().filter(|(row, first)| row != *first).count();
    Ok(enough(copies).then_some(firsts))
}

/// For each value, how many of the others equal it.
fn others_alike(values: impl Iterator<Item = u64>) -> Result<Vec<f64>> {
    let mut sorted = values.zip(0..usize::MAX).try_vec()?;
    sorted.sort_unstable();
    let mut others = filled(0.0, sorted.len())?;
    for run in sorted.chunk_by(|a, b| a.0 == b.0) {
        run.iter().for_each(|&(_, place)| others[place] = (run.len() - 1) as f64);
    }
    Ok(others)
}

/// The few of `rows` whose values lie over `least_ratio` times as far out as a tail explains.
fn cut_off(values: ArrayView1<f64>, rows: &[usize], least_ratio: f64) -> Result<Vec<usize>> {
    let known = rows.iter().map(|&row| (values[row], row)).filter(|cell| !cell.0.is_nan());
    let mut cells = known.try_vec()?;
    let count = cells.len();
    if count <= TAIL {
        return Ok(Vec::new());
    }
    let median = cells.select_nth_unstable_by(count / 2, |a, b| a.0.total_cmp(&b.0)).1.0;
    cells.iter_mut().for_each(|cell| cell.0 = (cell.0 - median).abs());
    // Beyond the outer half, or at the median itself, there is no tail to measure.
    let outwards = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0);
    let outer = cells.select_nth_unstable_by((count / 2).min(MOST_WILD + TAIL + 1), outwards).0;
    outer.sort_unstable_by(outwards);
    let tail = outer.partition_point(|cell| cell.0 > 0.0);
    let ratio = |k: usize| outer[k - 1].0 / outer[k].0;
    let spacing = |k: usize| k as f64 * ratio(k).ln();
    let is_gap = |&k: &usize| {
        let next = k + 1..tail.min(k + 1 + TAIL);
        next.len() >= TAIL / 2
            && ratio(k) > least_ratio
            && spacing(k) * next.len() as f64 > WILD_SPACING * next.map(spacing).sum::<f64>()
    };
    let most = (count / ROWS_PER_WILD).clamp(1, MOST_WILD);
    outer[..(1..=most).rev().find(is_gap).unwrap_or(0)].iter().map(|cell| cell.1).try_vec()
}

/// Whether some input sets the `wild` rows far apart from the other `rows`, and so explains them.
fn stand_apart(inputs: ArrayView2<f64>, wild: &[usize], rows: &[usize]) -> bool {
    inputs.columns().into_iter().any(|column| {
        let rest = rows.iter().filter(|row| !wild.contains(row)).map(|&row| column[row]);
        let (low, high) =
            rest.fold((f64::NAN, f64::NAN), |(low, high), x| (low.min(x), high.max(x)));
        wild.iter().all(|&row| (column[row] - high).max(low - column[row]) > high - low)
    })
}
