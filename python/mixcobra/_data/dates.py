"""Dates and durations that come as text, and time zones."""

import calendar
import functools
import itertools
import re
from typing import Any

import numpy as np

from .arrays import Floats
from .cells import as_quantities

#: A duration or a time of day, as Python and pandas print it.
CLOCK = re.compile(r"\s*(-?\d+ days?,? )?[-+]?\d+:[0-5]\d:[0-5]\d(\.\d+)?\s*")
_WITH_UNITS = re.compile(r"\s*-?(P[\dWDTHMS.]+|(\d+(\.\d+)? ?[a-zA-Zµ]+\s*)+)\s*")
_TIME = re.compile(
    r"(?<!\d)\d\d?(?=:\d\d|\s*[AP]M\b)(:\d\d)?(:\d\d)?([.,]\d+)?(\s*[AP]M\b)?(\s*[-+]\d\d:?\d\d\b)?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"\d{8}([T _-])\d{4}(\d\d)?(Z|[-+]\d{4})?")
_OFFSET = re.compile(
    r"(?::\d\d|\d{8}[T _-]\d{4,6})[\d.,]*(?:\s*[AP]M)?\s*(?:([-+])(\d\d):?(\d\d)?\b|Z|UTC|GMT)"
)
#: The words that a format may hold as they are. An upper-case one after a time names its zone.
_LITERAL = re.compile(r"T|Z|at|[A-Z]{1,4}T|UTC|[年月日년월일]")
_NAMES = {
    "%b": {name.lower() for name in calendar.month_abbr},
    "%B": {name.lower() for name in calendar.month_name},
    "%a": {name.lower() for name in calendar.day_abbr},
    "%A": {name.lower() for name in calendar.day_name},
}
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
_ISO_START = re.compile(r"\d{4}([-/. ]\d\d?[-/. ]\d|[-/]\d\d?$)|\d{8}T")
_YEAR_AND_MONTH = re.compile(r"\d{4}[-/]\d\d?|\d\d?[-/]\d{4}")
#: The formats of dates without separators, by their number of digits.
_DIGIT_FORMATS = {8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}
#: Such digits are dates only within this many years of 1970.
_NEAR_YEARS = 130
#: The years that pandas' nanoseconds reach, counted from 1970. Beyond them, digits are a code.
_EARLIEST, _LATEST = 1678 - 1970, 2262 - 1970


def parse_dates(texts: list[str], spelling: str | None) -> Floats:
    """Years since 1970, or NaN. A `spelling` of None is ISO 8601."""
    import pandas as pd

    # pandas reads these two words, under any format, as the time on the clock.
    stripped = ["" if text in ("now", "today") else text for text in map(str.strip, texts)]
    return as_quantities(
        pd.to_datetime(stripped, format=spelling or "ISO8601", errors="coerce", utc=True)
    )


def parse_durations(texts: list[str]) -> Floats:
    """Days, or NaN. pandas alone would read "90" as nanoseconds, and "1,5 h" as 15 hours."""
    import pandas as pd

    # One look at all the text spares most columns a match for each value.
    joined = "".join(texts).encode(errors="replace")
    if joined.translate(None, b"0123456789.+- days") != b"::" * len(texts):
        texts = [
            text if CLOCK.fullmatch(text) or _WITH_UNITS.fullmatch(text) else "" for text in texts
        ]
    return as_quantities(pd.to_timedelta(texts, errors="coerce"))


def date_formats(texts: list[str]) -> list[str | None]:
    """The `strptime` formats that read most of these texts, if they look like dates.

    None stands for ISO 8601.
    """
    iso = [bool(_ISO_START.match(text)) for text in texts]
    if 2 * sum(iso) > len(texts) and 2 * np.isnan(parse_dates(texts, None)).sum() < len(texts):
        return [None]
    found = [_formats_of(text) for text in texts]
    if 2 * sum(map(bool, found)) <= len(texts):
        return []
    formats = sorted({*itertools.chain(*found)})
    unread = [np.isnan(parse_dates(texts, candidate)).sum() for candidate in formats]
    return [
        candidate for candidate, count in zip(formats, unread, strict=True) if count == min(unread)
    ]


def digit_formats(texts: list[str]) -> list[str | None]:
    """The formats that read all of these numerals, such as "20190111", as recent dates."""
    lengths = {len(text) for text in texts}
    formats = _DIGIT_FORMATS.get(lengths.pop(), ()) if len(lengths) == 1 else ()
    return [
        candidate
        for candidate in formats
        if (np.abs(parse_dates(texts, candidate)) < _NEAR_YEARS).all()
    ]


def are_codes(texts: list[str], years: Floats) -> bool:
    """Whether texts that mostly read as dates are codes of that shape, such as "4010-01"."""
    unread = np.isnan(years)
    if 2 * np.count_nonzero(years >= _LATEST) > len(years):
        return True
    if unread.all() or not _YEAR_AND_MONTH.fullmatch(texts[unread.argmin()].strip()):
        return False
    # A year and a month are too few digits to tell from a code, unless all of them fit.
    misfits = np.flatnonzero(~((years >= _EARLIEST) & (years < _LATEST)))
    return any(_YEAR_AND_MONTH.fullmatch(texts[place].strip()) for place in misfits)


def _formats_of(text: str) -> list[str]:
    """Each format that fits the shape of `text`: a four-digit year, a month, and maybe more."""
    if compact := _COMPACT.fullmatch(text):
        return [f"%Y%m%d{compact[1]}%H%M{'%S' if compact[2] else ''}{'%z' if compact[3] else ''}"]
    if len(text) > 60 or "%" in text or not _YEAR.search(text):
        return []
    time = _TIME.search(text)
    date = text.replace(time[0], "\0", 1) if time else text
    tokens = re.findall(r"\d+|[^\W\d_]+|.", date, re.DOTALL)
    if sum(map(str.isalnum, tokens)) > 7:
        return []
    formats = []
    for parts in itertools.product(*map(_directives, tokens)):
        fields = "".join(part[1] for part in parts if part[0] == "%" and part[1] not in "aA")
        fields = fields.replace("b", "m").replace("B", "m")
        named = "%b" in parts or "%B" in parts
        monthly = named or _YEAR_AND_MONTH.fullmatch(text) or "月" in text
        if fields in ("Ymd", "dmY", "mdY") or (monthly and fields in ("Ym", "mY") and not time):
            formats.append("".join(parts).replace("\0", _time_format(time) if time else ""))
    return formats


def _directives(token: str) -> list[str]:
    if token.isdigit():
        return ["%Y"] if len(token) == 4 else ["%d", "%m"] if len(token) <= 2 else []
    if not token.isalpha():
        return [token]
    found = [code for code, words in _NAMES.items() if token.lower() in words]
    return found or ([token] if _LITERAL.fullmatch(token) else [])


def _time_format(time: re.Match[str]) -> str:
    minutes, seconds, fraction, half, offset = time.groups("")
    parts = [
        "%I" if half else "%H",
        minutes and ":%M",
        seconds and ":%S",
        fraction and f"{fraction[0]}%f",
        half and f"{half[:-2]}%p",
        offset and (" %z" if offset[0].isspace() else "%z"),
    ]
    return "".join(parts)


@functools.lru_cache
def zone_offsets(zone: Any) -> list[tuple[int, int]]:
    """A `DatetimeTZDtype`'s offsets from 1900 to 2100, as `Column` takes them. UTC has none."""
    import pandas as pd

    def offsets_at(seconds: Any) -> Any:
        local = pd.DatetimeIndex(seconds.ravel().astype("M8[s]"), tz="UTC").tz_convert(zone.tz)
        return local.tz_localize(None).to_numpy("M8[s]").view(np.int64) - seconds.ravel()

    # Find the weeks in which the offset changes, and bisect each down to the second.
    weeks = np.arange(-70 * 365, 130 * 366, 7, dtype=np.int64) * 86_400
    offsets = offsets_at(weeks)
    changed = np.flatnonzero(np.diff(offsets))
    before, after = weeks[changed], weeks[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        same = offsets_at(middle) == offsets[changed]
        before, after = np.where(same, middle, before), np.where(same, after, middle)
    starts, values = (
        np.r_[weeks[0], after].tolist(),
        np.r_[offsets[0], offsets[changed + 1]].tolist(),
    )
    return list(zip(starts, values, strict=True)) if any(values) else []


def written_offsets(texts: list[str]) -> list[int]:
    """The offsets from UTC, in seconds, that follow the times in these texts."""
    found = filter(None, map(_OFFSET.search, texts))
    return [
        int(f"{match[1]}60") * (60 * int(match[2]) + int(match[3] or 0)) if match[1] else 0
        for match in found
    ]
