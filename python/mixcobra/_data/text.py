"""Decides whether a column of text spells numbers, dates or durations, and reads those."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._mixcobra import Column, parse_numbers
from .arrays import Floats, Indices
from .cells import Cells
from .dates import (
    CLOCK,
    are_codes,
    date_formats,
    digit_formats,
    parse_dates,
    parse_durations,
    written_offsets,
)

#: As many levels as get indicators. Read as a category, a column with no more loses nothing.
_FEW_LEVELS = 32
#: The distinct values that suggest a kind; all the others are then held to it.
_TRIAL = 25
_CURRENCY = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|HKD|SGD|INR|KRW|BRL|MXN|ZAR|SEK|NOK|DKK|PLN"
#: Numbers and dates in any local spelling: "0,53", "$1 200", "(7.5%)", "12 kg", "3-Apr-20".
_QUANTITY = re.compile(
    r"[^\w#]{0,3}\d[\d\s.,':]*([eE][-+]?\d+)?\D{0,5}|[A-Z]{1,3}[ $]+-?[\d ]+[.,][\d.,]+"
    rf"|[-(]?({_CURRENCY}|[A-Z]{{1,2}}\$|Rs\.?|kr\.?)\s*-?\d[\d\s.,']*\D{{0,3}}"
    r"|(\d{1,2}|(1[6-9]|2[01])\d\d)[-/. ](\d{1,2}|[^\W\d]{3,9}\.?)[-/. ](\d\d){1,2}([ T].*)?"
)
#: Other signs of a time: a clock, a month's name beside a number, or a count of periods.
_TIME = re.compile(
    r"(?<![\w:])\d\d?:[0-5]\d(:[0-5]\d)?(?![\d:])|^(hour|day|week|month|year)[ _]?\d+$"
    r"|\b(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\W{1,2}\d",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL = re.compile(r"\.0\d")
_VERSION = re.compile(r"\d+\.(\d+)")


def learn_text(cells: Cells, counts: Indices) -> Column | None:
    """The numbers, dates or durations that a column spells. `counts` are its texts' rows."""
    values = parse_numbers(cells.texts)
    present = np.flatnonzero(~np.isnan(values))
    if len(present) < 2:
        return None
    texts = (
        cells.texts if len(present) == len(values) else [cells.texts[place] for place in present]
    )
    values, counts = values[present], counts[present]
    trial = [text.strip() for text in texts[:_TRIAL]]
    repeated = bool(np.count_nonzero(counts == 1) <= 0.1 * counts.sum())
    if np.isfinite(values).all():
        # A few codes may all look like dates by chance.
        if (
            len(texts) > _FEW_LEVELS
            and digit_formats(trial)
            and (spellings := digit_formats(texts))
        ):
            return _dates(cells, texts, spellings)
        return _numerals(cells, texts, values, repeated)
    if _mostly(map(CLOCK.fullmatch, trial)):
        return Column(cells.name, "duration")
    if spellings := date_formats(trial):
        return _dates(cells, texts, spellings)
    if repeated and len(counts) <= _FEW_LEVELS:
        return None
    if np.isfinite(values).mean() > 0.5 or _mostly(map(_QUANTITY.fullmatch, trial)):
        raise _unread(cells, texts[np.isinf(values).argmax()], "number")
    if not repeated and _mostly(len(text) <= 40 and _TIME.search(text) for text in trial):
        raise _unread(cells, trial[0], "date")
    return None


def read_text(cells: Cells, column: Column) -> Floats:
    """The value of each distinct text, in a column that is no category."""
    kind, texts = column.kind, cells.texts
    if kind in ("number", "code"):
        values = column.numbers(texts)
        _require_decimal_points(cells, texts, values, kind)
        return values
    spelled = parse_numbers(texts)
    if kind == "duration":
        values = parse_durations(texts)
    else:
        values = parse_dates(texts, column.format) if cells.dates is None else cells.dates
        if column.format and (other := np.flatnonzero(np.isnan(values))).size:
            values[other] = parse_dates([texts[place] for place in other], None)
        dated = [texts[place] for place in np.flatnonzero(~np.isnan(values))[:_TRIAL]]
        if len(written_offsets(dated)) < len(dated):
            require_no_zone(cells, column)
        # ISO 8601 would read "2019" as a year. A numeral needs eight digits to be a date.
        for place in np.flatnonzero(np.abs(spelled) < 1e7):
            if len(texts[place].strip()) < len("01012019"):
                values[place] = np.nan
    if kind == "quantity":
        values = np.where(np.isinf(spelled), values, spelled)
    unread = np.isnan(values) & ~np.isnan(spelled)
    if unread.any():
        raise cells.refusal(
            f"holds {texts[unread.argmax()]!r}, which is not a {kind} like its other values at "
            "fit: convert it"
        )
    return values


def require_no_zone(cells: Cells, column: Column) -> None:
    """Dates without a zone may be local or UTC, unless fit read them as UTC too."""
    if column.offsets:
        raise cells.refusal(
            "holds dates without a time zone, but they had one at fit: give them theirs, for "
            "example with .dt.tz_localize(...)"
        )


def _numerals(cells: Cells, texts: list[str], values: Floats, repeated: bool) -> Column | None:
    if (values % 1).any():
        _require_decimal_points(cells, texts, values, None)
        return None if _are_versions(texts, values, repeated) else Column(cells.name)
    if len(values) == 2 and values[0] != values[1]:
        return Column(cells.name)
    # No amount has leading zeros, or more digits than a float holds.
    padded = any(text[0] == "0" and text[1:].isdigit() for text in map(str.strip, texts))
    return None if padded or np.abs(values).max() >= 2**53 else Column(cells.name, "code")


def _are_versions(texts: list[str], values: Floats, repeated: bool) -> bool:
    """No program prints numbers as both "3.9" and "3.10". Nor does a version look like "3.05"."""
    merged = len(values) <= _FEW_LEVELS and len(np.unique(values)) < len(values)
    if not merged and (not repeated or any(map(_DECIMAL.search, texts))):
        return False
    found = [_VERSION.fullmatch(text.strip()) for text in texts]
    minors = {match[1] for match in found if match}
    return len(set(map(len, minors))) > 1 and any(
        minor[-1] == "0" and int(minor) for minor in minors
    )


def _require_decimal_points(
    cells: Cells, texts: list[str], values: Floats, kind: str | None
) -> None:
    """Refuses "1.200" beside "950", where the point may part thousands. `kind` is None at fit."""
    first = next((text for text in texts if "." in text), None)
    if first is None or not _GROUPED.fullmatch(first.strip()):
        return
    pointed = [text.strip() for text in texts if "." in text]
    whole = any(
        "." not in text and abs(value) > 0 for text, value in zip(texts, values, strict=True)
    )
    # A few queries may have three decimals by chance, but then none ends in a zero.
    padded = kind is None or any(text[-1] == "0" for text in pointed)
    if (kind == "code" or (whole and padded)) and all(map(_GROUPED.fullmatch, pointed)):
        raise cells.refusal(
            f"holds {first!r} beside whole numbers, so the point may part thousands or decimals: "
            "convert it, for example with pandas.read_csv(..., thousands='.')"
        )


def _dates(cells: Cells, texts: list[str], spellings: list[str | None]) -> Column | None:
    readings = [parse_dates(texts, spelling) for spelling in spellings]
    unread = [np.count_nonzero(np.isnan(reading)) for reading in readings]
    best = int(np.argmin(unread))
    if are_codes(texts, readings[best]) or (2 * unread[best] > len(texts) and _are_digits(texts)):
        return None
    if unread[best]:
        raise _unread(cells, texts[np.isnan(readings[best]).argmax()], "date")
    for other in (reading for reading, count in zip(readings, unread, strict=True) if count == 0):
        if (differs := other != readings[best]).any():
            raise cells.refusal(
                f"holds dates such as {texts[differs.argmax()]!r}, which may have the day or the "
                "month first: convert it with pandas.to_datetime(..., format=...)"
            )
    cells.dates = readings[best] if texts is cells.texts else None
    # Text does not name its zone. Of several offsets, the least is standard time.
    offset = min(written_offsets(texts[:: 1 + len(texts) // 200]), default=0)
    return Column(cells.name, "date", [], spellings[best], [(0, offset)] if offset else [])


def _are_digits(texts: list[str]) -> bool:
    return all(re.fullmatch(r"[\d ./-]+", text) for text in texts[:_TRIAL])


def _unread(cells: Cells, text: str, kind: str) -> ValueError:
    return cells.refusal(
        f"seems to hold numbers or dates as text, but {text!r} is not a {kind} that can be read: "
        "convert the column, or give it a categorical dtype"
    )


def _mostly(matches: Iterable[Any]) -> bool:
    found = list(map(bool, matches))
    return 2 * sum(found) > len(found)
