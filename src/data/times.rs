//! Dates and durations that come as text.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

/// A point in time, and whether the text gave its offset from UTC. Without one it counts as UTC.
///
/// The text follows the `strptime` `format`, or else ISO 8601.
pub(super) fn parse_date(text: &str, format: &str) -> Option<(Timestamp, bool)> {
    let text = text.trim();
    let (time, offset) = formatted(text, format).or_else(|| iso_8601(text))?;
    Some((offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?, offset.is_some()))
}

fn formatted(text: &str, format: &str) -> Option<(civil::DateTime, Option<Offset>)> {
    let mut parts = BrokenDownTime::parse(format, text).ok()?;
    // A month stands for its first day.
    parts.set_day(parts.day().or(Some(1))).ok()?;
    let time = parts.to_datetime().ok()?;
    // `%Y` alone would read the "20" of "13/03/20" as the year 20.
    text.contains(&format!("{:04}", time.year())).then_some((time, parts.offset()))
}

/// Like pandas, this also takes "2020/01/31" and "2020-01".
fn iso_8601(text: &str) -> Option<(civil::DateTime, Option<Offset>)> {
    let text = text.replacen('/', "-", 2);
    let Ok(pieces) = Pieces::parse(&text) else {
        return formatted(&text, "%Y-%m-%d").or_else(|| formatted(&text, "%Y-%m"));
    };
    Some((pieces.date().to_datetime(pieces.time().unwrap_or_default()), pieces.to_numeric_offset()))
}

/// The seconds in "3 days 04:00:00", "90 min" or "PT90M".
pub(super) fn parse_duration(text: &str) -> Option<f64> {
    let seconds = |text: &str| {
        let span: Span = text.trim().parse().ok()?;
        Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64())
    };
    // Python and pandas give the days a sign of their own: "-1 days +23:00:00" is minus one hour.
    match text.split_once(" day").filter(|(_, clock)| clock.contains(':')) {
        Some((days, clock)) => {
            let clock = seconds(clock.trim_start_matches(['s', ',']))?;
            Some(f64::from(days.trim().parse::<i32>().ok()?) * 86_400.0 + clock)
        }
        None => seconds(text),
    }
}
