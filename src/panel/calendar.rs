//! A row's horizon: its step after its cutoff.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::table::Key;
use crate::runtime::error::Result;
use crate::runtime::memory::{Grow, TryVec, check_allocation};

/// A gap within this share of the spacing is one step. That admits months, and days of 23 hours.
const TOLERANCE: f64 = 0.25;
/// The share of gaps that are one step on an even calendar. Business days have 80%.
const EVEN_SHARE: f64 = 0.95;
/// A gap of more steps is no row left out, but a jump such as that from 202452 to 202501.
const LONGEST_GAP: f64 = 8.0;
/// In years, like all dates.
const DAY: f64 = 1.0 / 365.25;
/// Saturday and Sunday, as bits. 1970 began on a Thursday.
const WEEKEND: u8 = 0b1100;
/// Numbers from here on may spell a year and then a month or a week.
const FIRST_CODE: f64 = 100_000.0;

/// How steps are counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Calendar {
    /// The time since the cutoff over `spacing`, rounded. A table may then leave rows out.
    Even { spacing: f64 },
    /// The rank among the times that the series share for the cutoff, as for business days.
    Uneven,
}

impl Calendar {
    pub(super) fn fit(keys: &[Key], are_dates: bool) -> Result<Self> {
        let mut gaps = Vec::new();
        // The time zone is not known, so a time may be of its own day or of the nearest midnight's.
        let weekday =
            |time: f64, shift: f64| 1 << ((time / DAY + shift).floor() as i64).rem_euclid(7);
        let mut weekdays = [0u8; 2];
        for (&cutoff, times) in &times_by_cutoff(keys)? {
            let mut last = f64::from_bits(cutoff);
            for &time in times {
                gaps.try_push(time - last)?;
                for (seen, shift) in weekdays.iter_mut().zip([1e-6, 0.5]) {
                    *seen |= weekday(last, shift) | weekday(time, shift);
                }
                last = time;
            }
        }
        gaps.sort_unstable_by(f64::total_cmp);
        let median = gaps[(gaps.len() - 1) / 2];
        let steps = gaps.iter().filter(|&&gap| near(gap, median));
        let count = steps.clone().count() as f64;
        let spacing = steps.sum::<f64>() / count;
        // Short windows of business days may never have met a weekend.
        let may_skip_weekends =
            are_dates && near(spacing, DAY) && weekdays.iter().any(|seen| seen & WEEKEND == 0);
        let is_even = count >= EVEN_SHARE * gaps.len() as f64
            && near(gaps[0], median)
            && gaps[gaps.len() - 1] <= LONGEST_GAP * spacing
            && !may_skip_weekends
            && !keys.chunk_by(|a, b| a.series == b.series).any(|own| has_own_pace(own, spacing));
        Ok(if is_even { Self::Even { spacing } } else { Self::Uneven })
    }

    /// The step of each of the sorted `keys`, from 1.
    pub(super) fn steps(self, keys: &[Key]) -> Result<Vec<usize>> {
        let pooled = if self == Self::Uneven { times_by_cutoff(keys)? } else { BTreeMap::new() };
        let mut steps = Vec::new();
        steps.make_room(keys.len())?;
        for window in keys.chunk_by(Key::shares_window) {
            let Key { cutoff, time: first, .. } = window[0];
            let shared = pooled.get(&cutoff.to_bits()).filter(|times| belongs(window, times));
            let mut step = 0usize;
            // Steps are counted from `start`, which is step `base`.
            let (mut start, mut base) = if cutoff.is_finite() { (cutoff, 0) } else { (first, 1) };
            let mut last = start;
            for key in window {
                let counted = match (self, shared) {
                    (Self::Even { spacing }, _) => {
                        if rolls_over(std::mem::replace(&mut last, key.time), key.time, spacing) {
                            (start, base) = (key.time, step.saturating_add(1));
                        }
                        base.saturating_add(((key.time - start) / spacing + 0.5) as u32 as usize)
                    }
                    (_, Some(times)) => times.partition_point(|&time| time <= key.time),
                    (_, None) => 0,
                };
                step = counted.max(step.saturating_add(1));
                steps.push(step);
            }
        }
        Ok(steps)
    }
}

fn near(gap: f64, spacing: f64) -> bool {
    (gap - spacing).abs() <= TOLERANCE * spacing
}

/// Whether a code such as 202452 or 202412 goes on to the next year's.
fn rolls_over(last: f64, time: f64, spacing: f64) -> bool {
    last >= FIRST_CODE
        && spacing < LONGEST_GAP
        && time - last > LONGEST_GAP * spacing
        && last % 100.0 <= 53.0
        && time % 100.0 < last % 100.0
}

/// Whether a series has even steps of another length, as a weekly one among daily ones.
fn has_own_pace(series: &[Key], spacing: f64) -> bool {
    let pairs = series.array_windows().filter(|[a, b]| a.shares_window(b));
    let mut gaps = pairs.map(|[a, b]| b.time - a.time).peekable();
    let pace = series[0].time - series[0].cutoff;
    !near(pace, spacing)
        && gaps.peek().is_some()
        && gaps.all(|gap| near(gap, pace) && !near(gap, spacing))
}

/// Whether most of a window's times are among the sorted `times`.
fn belongs(window: &[Key], times: &[f64]) -> bool {
    let is_among = |key: &&Key| times.binary_search_by(|time| time.total_cmp(&key.time)).is_ok();
    2 * window.iter().filter(is_among).count() > window.len()
}

/// The sorted times that the series share for each cutoff, by the cutoff's bits.
///
/// They are those of the most typical window, and of the windows that [belong](belongs) with it.
fn times_by_cutoff(keys: &[Key]) -> Result<BTreeMap<u64, Vec<f64>>> {
    let windows = keys.chunk_by(Key::shares_window).filter(|own| own[0].cutoff.is_finite());
    let mut windows = windows.map(|own| (own[0].cutoff.to_bits(), own)).try_vec()?;
    windows.sort_unstable_by_key(|&(cutoff, own)| (cutoff, own.as_ptr()));
    let mut pooled = BTreeMap::new();
    for same in windows.chunk_by(|a, b| a.0 == b.0) {
        // Neighbours with the same times are read once, and counted.
        let alike = same.chunk_by(|a, b| times_of(a.1).eq(times_of(b.1)));
        let kinds = alike.map(|run| (run[0].1, run.len())).try_vec()?;
        let mut votes = BTreeMap::<u64, usize>::new();
        for &(window, count) in &kinds {
            // A map's own nodes cannot report failure.
            check_allocation::<u8>(64 * window.len(), true)?;
            times_of(window).for_each(|time| *votes.entry(time.to_bits()).or_default() += count);
        }
        let support =
            |window: &&[Key]| times_of(window).map(|time| votes[&time.to_bits()]).sum::<usize>();
        let windows = || kinds.iter().map(|kind| kind.0);
        let mut times = times_of(windows().max_by_key(support).unwrap_or_default()).try_vec()?;
        for window in windows() {
            if belongs(window, &times) {
                times = times.iter().copied().chain(times_of(window)).try_vec()?;
                times.sort_unstable_by(f64::total_cmp);
                times.dedup();
            }
        }
        pooled.insert(same[0].0, times);
    }
    Ok(pooled)
}

fn times_of(window: &[Key]) -> impl Iterator<Item = f64> {
    window.iter().map(|key| key.time)
}
