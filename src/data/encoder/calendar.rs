//! The hour, weekday and month of a date, on the clock of its column's time zone.

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

use crate::data::columns::{Kind, YEAR_SECONDS};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// About 30 million years. Later dates count as this, so that no sum overflows.
const MOST_SECONDS: f64 = 1e15;

/// A part of a date, numbered as pandas numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Field {
    /// 0 to 23.
    Hour,
    /// 0 for Monday, to 6.
    Weekday,
    /// 1 to 12.
    Month,
}

impl Field {
    const ALL: [Self; 3] = [Self::Hour, Self::Weekday, Self::Month];

    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Hour => "_hour",
            Self::Weekday => "_weekday",
            Self::Month => "_month",
        }
    }

    /// `seconds` are those of [`local_seconds`].
    #[inline]
    pub(super) fn of(self, seconds: i64) -> f64 {
        let days = seconds.div_euclid(DAY);
        (match self {
            Self::Hour => seconds.rem_euclid(DAY) / HOUR,
            // 1 January 1970 was a Thursday.
            Self::Weekday => (days + 3).rem_euclid(7),
            Self::Month => month_and_day(days).0,
        }) as f64
    }

    /// The seconds after which it repeats.
    fn period(self) -> i64 {
        match self {
            Self::Hour => DAY,
            Self::Weekday => 7 * DAY,
            Self::Month => 366 * DAY,
        }
    }
}

/// The fields that say something new about a column of dates, each with its weighted mean.
///
/// Such a field varies, and has begun to repeat: within one period, the date itself says it all.
pub(super) fn informative_fields(
    kind: &Kind,
    years: ArrayView1<f64>,
    weights: &[f64],
) -> impl Iterator<Item = (Field, f64)> + use<> {
    let known = years.iter().zip(weights).filter(|(year, weight)| !year.is_nan() && **weight > 0.0);
    let times = known.map(|(&year, &weight)| (local_seconds(kind, year), weight));
    let (mut earliest, mut latest, mut total, mut sums) = (i64::MAX, i64::MIN, 0.0, [0.0; 3]);
    for (time, weight) in times.clone() {
        (earliest, latest, total) = (earliest.min(time), latest.max(time), total + weight);
        for (sum, field) in sums.iter_mut().zip(Field::ALL) {
            *sum += weight * field.of(time);
        }
    }
    let differs = |of: &dyn Fn(i64) -> f64| {
        let first = of(earliest);
        times.clone().any(|(time, _)| of(time) != first)
    };
    // Monthly dates fall on one day of the month, or on its last. Their weekday is noise.
    let day_of_month = |time: i64| month_and_day(time.div_euclid(DAY)).1.min(28) as f64;
    let informative = Field::ALL.map(|field| {
        latest.saturating_sub(earliest) >= field.period()
            && differs(&|time| field.of(time))
            && (field != Field::Weekday || differs(&day_of_month))
    });
    let fields = Field::ALL.into_iter().zip(sums).zip(informative).filter(|(_, keep)| *keep);
    fields.map(move |((field, sum), _)| (field, sum / total))
}

/// Whole seconds since 1970 on the local clock, of a date in years since 1970 (UTC).
#[inline]
pub(super) fn local_seconds(kind: &Kind, years: f64) -> i64 {
    // Years are exact to about a microsecond, which must not put 9:00:00 into the hour before.
    let seconds = (years * YEAR_SECONDS + 1e-4).clamp(-MOST_SECONDS, MOST_SECONDS);
    let utc = seconds as i64 - i64::from((seconds as i64 as f64) > seconds);
    let Kind::ZonedDate { offsets, .. } = kind else { return utc };
    let in_force = offsets.partition_point(|&(start, _)| start <= utc).saturating_sub(1);
    utc + offsets.get(in_force).map_or(0, |&(_, offset)| i64::from(offset))
}

/// The Gregorian month and day, both from 1, so many days after 1 January 1970.
///
/// Counts in years that start on 1 March, so that a leap day comes last (Neri and Schneider 2023,
/// "Euclidean affine functions and their application to calendar algorithms").
#[inline]
fn month_and_day(days: i64) -> (i64, i64) {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    const DAYS_FROM_1_MARCH_0000: i64 = 719_468;
    let day_of_century =
        (4 * (days + DAYS_FROM_1_MARCH_0000) + 3).rem_euclid(DAYS_IN_400_YEARS) / 4;
    let day_of_year = (4 * day_of_century as u32 + 3) % 1461 / 4;
    let (month, day) = ((5 * day_of_year + 461) / 153, (5 * day_of_year + 461) % 153 / 5);
    (i64::from((month - 1) % 12 + 1), i64::from(day + 1))
}
