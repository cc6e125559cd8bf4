//! Groups the copies and near-copies of a row, so that they share a fold.
//!
//! A copy on the far side of a split makes a model that memorises look perfect. Rows that repeat
//! by nature, as in a table of a few discrete columns, are no copies: new rows will repeat them too.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, aview1};

use super::encoder::{level_of, scramble};
use super::scaling::Normalizer;
use super::targets::Targets;
use super::weights::relative_weights;
use crate::runtime::error::{Result, require_size};
use crate::runtime::memory::{Grow, TryVec, copied, filled, zero_matrix, zeros};
use crate::runtime::simd::{Level, dispatch};

/// Fewer copies than this share of the rows move no score, and leave the split as it is.
const LEAST_COPIES: f64 = 0.02;
/// Equal inputs are no accident where chance would give a row fewer repeats than this.
const MAX_EXPECTED_REPEATS: f64 = 0.05;
/// Fewer distinct rows than this, each met over `MANY_REPEATS` times, list all that can occur.
const FEW_ROWS: usize = 100;
const MANY_REPEATS: usize = 10;
/// Fewer distinct rows than this could not be split, with every fold getting some.
const LEAST_ROWS: usize = 20;
/// Rows that are near in this many columns, and in their targets, are near in the rest too.
const COMPARED_COLUMNS: usize = 24;

/// The `groups`, merged so that each row shares one with its copies and near-copies. Without
/// `groups`, each row starts in a group of its own. `None` if there is nothing to merge.
///
/// `inputs` may hold NaN, and `targets` has one entry for each output. Rows of zero weight are
/// never copies. Columns that only number the rows, or say when they were entered, are ignored.
pub fn group_copies(
    inputs: ArrayView2<f64>,
    targets: &[Targets],
    weights: Option<&[f64]>,
    groups: Option<&[usize]>,
) -> Result<Option<Vec<usize>>> {
    let count = inputs.nrows();
    require_size("groups", count, groups.map_or(count, <[_]>::len))?;
    let Some(mut sets) = copies(inputs, targets, weights)? else { return Ok(None) };
    if let Some(groups) = groups {
        let mut by_group = groups.iter().zip(0..count).try_vec()?;
        by_group.sort_unstable();
        for group in by_group.chunk_by(|a, b| a.0 == b.0) {
            group.iter().for_each(|member| sets.join(group[0].1, member.1));
        }
    }
    let merged = sets.into_firsts();
    // Rows that recur across most of the caller's groups would leave nothing to validate on.
    let mut sizes = zeros::<usize>(count)?;
    merged.iter().for_each(|&first| sizes[first] += 1);
    Ok(sizes.iter().all(|&size| 2 * size <= count).then_some(merged))
}

fn copies(
    inputs: ArrayView2<f64>,
    targets: &[Targets],
    weights: Option<&[f64]>,
) -> Result<Option<DisjointSets>> {
    let weights = relative_weights(weights, inputs.nrows())?;
    for output in targets {
        output.check()?;
        require_size("targets", inputs.nrows(), output.len())?;
    }
    let rows = (0..weights.len()).filter(|&row| weights[row] > 0.0).try_vec()?;
    if rows.len() <= LEAST_ROWS {
        return Ok(None);
    }
    // Exact copies cannot agree in a column without ties, nor near-copies in a serial number.
    let (mut tied, mut measured) = (Vec::new(), Vec::new());
    for column in inputs.columns() {
        let values = rows.iter().map(|&row| level_of(column[row]));
        let has_ties = ties(values.clone()).next().is_some();
        if has_ties {
            tied.try_push(column)?;
        }
        if has_ties || !is_serial(values) {
            measured.try_push(column)?;
        }
    }
    // Identifiers are few: where most columns look like one, they are the data.
    let mut sets = DisjointSets((0..weights.len()).try_vec()?);
    if 2 * tied.len() >= inputs.ncols() {
        join_equal_rows(&shared_by_copies(&tied, targets, &rows)?, targets, &rows, &mut sets)?;
    }
    if 2 * measured.len() < inputs.ncols() {
        measured.refill(inputs.columns().into_iter())?;
    }
    let measured =
        measured.iter().copied().step_by(measured.len().div_ceil(COMPARED_COLUMNS).max(1));
    let mut measured = measured.try_vec()?;
    measured.extend(targets.iter().filter_map(Targets::values).map(aview1));
    if !measured.is_empty() {
        join_near_rows(&standardised(&measured, &rows)?, &rows, &mut sets)?;
    }
    let distinct = rows.iter().filter(|&&row| sets.0[row] == row).count();
    Ok(are_copies(rows.len(), distinct).then_some(sets))
}

/// Whether the repeats among so many `rows` are enough to matter, and not all that can occur.
fn are_copies(rows: usize, distinct: usize) -> bool {
    let lists_all = distinct < FEW_ROWS && rows > MANY_REPEATS * distinct;
    (rows - distinct) as f64 >= LEAST_COPIES * rows as f64 && distinct >= LEAST_ROWS && !lists_all
}

/// Pairs of places with equal values, for a sample of the values. Enough copies to matter would
/// show in it.
fn ties(values: impl ExactSizeIterator<Item = f64> + Clone) -> impl Iterator<Item = [usize; 2]> {
    const PROBES: usize = 256;
    let step = values.len().div_ceil(PROBES);
    let mut probes: Vec<u64> = values.clone().step_by(step).map(f64::to_bits).collect();
    probes.sort_unstable();
    // A filter on 14 bits of a hash spares most values the search.
    let slot = |bits: u64| (bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 50) as usize;
    let (mut filter, mut last_places) = ([false; 1 << 14], [None; PROBES]);
    probes.iter().for_each(|&bits| filter[slot(bits)] = true);
    let candidates =
        values.map(f64::to_bits).enumerate().filter(move |&(_, bits)| filter[slot(bits)]);
    candidates.filter_map(move |(place, bits)| {
        let probe = probes.binary_search(&bits).ok()?;
        last_places[probe].replace(place).map(|earlier| [earlier, place])
    })
}

/// The `columns` without those in which copies differ, such as the batch that they came in. A
/// column shows the copies if its tied rows all agree in their targets and in most columns.
fn shared_by_copies<'a>(
    columns: &[ArrayView1<'a, f64>],
    targets: &[Targets],
    rows: &[usize],
) -> Result<Vec<ArrayView1<'a, f64>>> {
    for key in columns.iter().take(COMPARED_COLUMNS) {
        let mut shared = copied(columns)?;
        let shows_copies = ties(rows.iter().map(|&row| level_of(key[row]))).all(|places| {
            let [a, b] = places.map(|place| rows[place]);
            shared.retain(|column| level_of(column[a]) == level_of(column[b]));
            2 * shared.len() > columns.len() && hash_targets(targets, a) == hash_targets(targets, b)
        });
        if shows_copies {
            return Ok(shared);
        }
    }
    copied(columns)
}

/// Whether distinct values could number their rows: they rise, or are whole or evenly spaced.
fn is_serial(values: impl ExactSizeIterator<Item = f64> + Clone) -> bool {
    let is_even = || {
        let (low, high) =
            values.clone().fold((f64::MAX, f64::MIN), |(low, high), x| (low.min(x), high.max(x)));
        let step = (high - low) / (values.len() - 1) as f64;
        values.clone().all(|x| (((x - low) / step + 0.5).fract() - 0.5).abs() < 1e-3)
    };
    values.clone().is_sorted() || values.clone().all(|x| x.fract() == 0.0) || is_even()
}

/// Union-find, in which each row points to an earlier row of its set, or to itself.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn first(&mut self, mut row: usize) -> usize {
        while self.0[row] != row {
            self.0[row] = self.0[self.0[row]];
            row = self.0[row];
        }
        row
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.first(a), self.first(b));
        self.0[a.max(b)] = a.min(b);
    }

    fn into_firsts(mut self) -> Vec<usize> {
        (0..self.0.len()).for_each(|row| self.0[row] = self.0[self.0[row]]);
        self.0
    }
}

/// A row by the 64-bit hashes of its two parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Hashed {
    inputs: u64,
    targets: u64,
    row: usize,
}

fn hash(values: impl Iterator<Item = f64>) -> u64 {
    values.fold(0, |hash, value| scramble(hash ^ level_of(value).to_bits()))
}

fn hash_targets(targets: &[Targets], row: usize) -> u64 {
    hash(targets.iter().map(|output| output.value(row) + output.class(row) as f64))
}

/// Joins the rows that are equal in `columns` and targets, unless chance explains that.
fn join_equal_rows(
    columns: &[ArrayView1<f64>],
    targets: &[Targets],
    rows: &[usize],
    sets: &mut DisjointSets,
) -> Result<()> {
    let hashed = rows.iter().map(|&row| Hashed {
        inputs: hash(columns.iter().map(|column| column[row])),
        targets: hash_targets(targets, row),
        row,
    });
    let mut hashed = hashed.try_vec()?;
    hashed.sort_unstable();
    let equal = hashed.chunk_by(|a, b| (a.inputs, a.targets) == (b.inputs, b.targets)).try_vec()?;
    if !are_copies(rows.len(), equal.len()) {
        return Ok(());
    }

    let repeated = equal.iter().filter(|set| set.len() > 1).count();
    let disagreeing = equal.windows(2).filter(|two| two[0][0].inputs == two[1][0].inputs).count();
    // Equal inputs with unequal targets show that inputs do meet by chance. Then only equal
    // targets give a copy away, and only if nine sets in ten have a target of their own.
    let repeats = if 10 * disagreeing > repeated {
        let others = others_alike(equal.iter().map(|set| set[0].targets))?;
        if 10 * others.iter().filter(|&&others| others > 0.0).count() > equal.len() {
            return Ok(());
        }
        others
    } else {
        // The repeats that a row would have if the columns were independent.
        let mut repeats = filled(equal.len() as f64, equal.len())?;
        for column in columns {
            let values = equal.iter().map(|set| level_of(column[set[0].row]).to_bits());
            for (repeats, others) in repeats.iter_mut().zip(others_alike(values)?) {
                *repeats *= others / equal.len() as f64;
            }
        }
        repeats
    };
    // One row that is far more common than the others, such as a row of zeros, recurs by nature.
    let mean_size = rows.len() as f64 / equal.len() as f64;
    let largest_size = (MANY_REPEATS as f64 * mean_size).max(LEAST_COPIES * rows.len() as f64);
    for (set, repeats) in equal.iter().zip(repeats) {
        if repeats < MAX_EXPECTED_REPEATS && set.len() as f64 <= largest_size {
            set.iter().for_each(|copy| sets.join(set[0].row, copy.row));
        }
    }
    Ok(())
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

/// Columns by `rows`, in standard deviations. A gap is 0.
fn standardised(columns: &[ArrayView1<f64>], rows: &[usize]) -> Result<Array2<f64>> {
    let mut table = zero_matrix(columns.len(), rows.len())?;
    for (mut out, column) in table.outer_iter_mut().zip(columns) {
        let sample = rows.iter().step_by(rows.len().div_ceil(256)).map(|&row| column[row]);
        let known = sample.filter(|value| value.is_finite()).try_vec()?;
        if !known.is_empty() {
            let scaling = Normalizer::Standard.fit(aview1(&known).insert_axis(Axis(1)), None)?;
            let scaled =
                rows.iter().map(|&row| (column[row] - scaling.center[0]) / scaling.spread[0]);
            out.iter_mut()
                .zip(scaled)
                .for_each(|(out, z)| *out = if z.is_finite() { z } else { 0.0 });
        }
    }
    Ok(table)
}

/// The distance within which rows are near-copies, if there are any.
///
/// The number `C(r)` of pairs within a distance `r` (the correlation sum of Grassberger and
/// Procaccia, 1983) grows at least as fast as `r` under any density. Near-copies give it a
/// plateau, where `C(4 r)` hardly exceeds `C(r)`. It is counted around a sample of the rows.
fn near_copy_radius(table: &Array2<f64>) -> Result<Option<f64>> {
    const PROBES: usize = 48;
    const LEAST_PROBES: usize = 7;
    /// Radius `k` is `WIDEST / 2^k` standard deviations.
    const WIDEST: f64 = 0.4;
    const RADII: usize = 30;
    const BLOCK: usize = 256;
    let count = table.ncols();
    let probes: Vec<usize> = (0..count).step_by(count.div_ceil(PROBES)).collect();
    // For each probe and radius, the rows within it. The distance is the largest gap in any column.
    let (mut within, level) = (filled([0; RADII], probes.len())?, Level::new());
    let columns = || table.as_slice().expect("the table is whole").chunks_exact(count);
    for first in (0..count).step_by(BLOCK) {
        for (&probe, within) in probes.iter().zip(&mut within) {
            let gaps = &mut [0.0; BLOCK][..BLOCK.min(count - first)];
            dispatch!(level, _ => for column in columns() {
                let center = column[probe];
                for (gap, value) in gaps.iter_mut().zip(&column[first..]) {
                    let here = (value - center).abs();
                    *gap = if here > *gap { here } else { *gap };
                }
            });
            for gap in gaps.iter().filter(|&&gap| gap <= WIDEST && gap > 0.0) {
                within[(((WIDEST / gap) as u64).ilog2() as usize).min(RADII - 1)] += 1;
            }
        }
    }
    within.iter_mut().for_each(|rows| (1..RADII).rev().for_each(|k| rows[k - 1] += rows[k]));
    let pairs: [usize; RADII] = std::array::from_fn(|k| within.iter().map(|rows| rows[k]).sum());
    let probes: [usize; RADII] =
        std::array::from_fn(|k| within.iter().filter(|rows| rows[k] > 0).count());
    let is_plateau = |&k: &usize| {
        probes[k] >= LEAST_PROBES
            && 4 * pairs[k - 2] <= 5 * pairs[k]
            && pairs[k] < MANY_REPEATS * probes[k]
    };
    // Copies with unequal noise give several plateaus: take the least radius that has most pairs.
    let Some(widest) = (2..RADII).find(is_plateau) else { return Ok(None) };
    let has_most_pairs = |&k: &usize| 4 * pairs[k] >= 3 * pairs[widest];
    Ok((2..RADII)
        .rev()
        .filter(is_plateau)
        .find(has_most_pairs)
        .map(|k| 4.0 * WIDEST / (1u64 << k) as f64))
}

/// Joins near-copies, by locality-sensitive hashing (Datar and others, 2004): rows are sorted by
/// their cell in a random grid, and each is compared with the few before it.
fn join_near_rows(table: &Array2<f64>, rows: &[usize], sets: &mut DisjointSets) -> Result<()> {
    const PASSES: u64 = 3;
    const WINDOW: usize = 16;
    let Some(radius) = near_copy_radius(table)? else { return Ok(()) };
    let uniform = |seed: u64| scramble(seed) as f64 / u64::MAX as f64;
    let cell_width = 2.0 * radius * (table.nrows() as f64).sqrt();
    for pass in 0..PASSES {
        let mut keys = (0..rows.len()).map(|place| (0, 0.0, place)).try_vec()?;
        // Four projections give the cell, and the last one also the order within it.
        for projection in 4 * pass..4 * pass + 4 {
            keys.iter_mut().for_each(|key| key.1 = uniform(!projection));
            for (column, values) in (0..).zip(table.outer_iter()) {
                let factor = (2.0 * uniform(projection << 32 | column) - 1.0) / cell_width;
                keys.iter_mut().zip(values).for_each(|(key, value)| key.1 += factor * value);
            }
            keys.iter_mut().for_each(|key| key.0 = scramble(key.0 ^ key.1.floor().to_bits()));
        }
        keys.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        for (index, &(cell, _, place)) in keys.iter().enumerate() {
            for earlier in keys[..index].iter().rev().take(WINDOW).take_while(|key| key.0 == cell) {
                if table.outer_iter().all(|x| (x[place] - x[earlier.2]).abs() <= radius) {
                    sets.join(rows[place], rows[earlier.2]);
                }
            }
        }
    }
    Ok(())
}
