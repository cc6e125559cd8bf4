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

/// How steps are counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Calendar {
    /// The time since the cutoff over `spacing`, rounded. A table may then leave rows out.
    Even { spacing: f64 },
    /// The rank among the times that any series has for the cutoff, as for business days.
    Uneven,
}

impl Calendar {
    pub(super) fn fit(keys: &[Key], are_dates: bool) -> Result<Self> {
        let mut gaps = Vec::new();
        let mut weekdays = 0u8;
        for (&cutoff, times) in &times_by_cutoff(keys)? {
            let mut last = f64::from_bits(cutoff);
            for &time in times {
                gaps.try_push(time - last)?;
                weekdays |= 1 << ((time / DAY).round() as i64).rem_euclid(7);
                last = time;
            }
        }
        gaps.sort_unstable_by(f64::total_cmp);
        let median = gaps[(gaps.len() - 1) / 2];
        let near = |gap: f64, spacing: f64| (gap - spacing).abs() <= TOLERANCE * spacing;
        let steps = gaps.iter().filter(|&&gap| near(gap, median));
        let count = steps.clone().count() as f64;
        let spacing = steps.sum::<f64>() / count;
        // Short windows of business days may never have met a weekend.
        let may_skip_weekends = are_dates && near(spacing, DAY) && weekdays.count_ones() < 7;
        let is_even = count >= EVEN_SHARE * gaps.len() as f64
            && near(gaps[0], median)
            && gaps[gaps.len() - 1] <= LONGEST_GAP * spacing
            && !may_skip_weekends;
        Ok(if is_even { Self::Even { spacing } } else { Self::Uneven })
    }

    /// The step of each of the sorted `keys`, from 1.
    pub(super) fn steps(self, keys: &[Key]) -> Result<Vec<usize>> {
        let pooled = if self == Self::Uneven { times_by_cutoff(keys)? } else { BTreeMap::new() };
        let mut steps = Vec::new();
        steps.make_room(keys.len())?;
        for window in keys.chunk_by(Key::shares_window) {
            let Key { cutoff, time: first, .. } = window[0];
            let shared = pooled.get(&cutoff.to_bits());
            let mut step = 0usize;
            for key in window {
                let counted = match (self, shared) {
                    (Self::Even { spacing }, _) => {
                        let start = if cutoff.is_finite() { cutoff } else { first - spacing };
                        ((key.time - start) / spacing + 0.5) as u32 as usize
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

/// The sorted times that any series has for each cutoff, by the cutoff's bits.
fn times_by_cutoff(keys: &[Key]) -> Result<BTreeMap<u64, Vec<f64>>> {
    let mut pooled = BTreeMap::<u64, Vec<f64>>::new();
    for window in keys.chunk_by(Key::shares_window).filter(|own| own[0].cutoff.is_finite()) {
        let times = pooled.entry(window[0].cutoff.to_bits()).or_default();
        let own = window.iter().map(|key| key.time);
        if !own.clone().eq(times.iter().copied().take(window.len())) {
            *times = times.iter().copied().chain(own).try_vec()?;
            times.sort_unstable_by(f64::total_cmp);
            times.dedup();
            // The map's own nodes cannot report failure.
            check_allocation::<u8>(64, true)?;
        }
    }
    Ok(pooled)
}
