"""The one way to read a table: each column gets a kind at fit, and is read by it ever after.

The result is one matrix, with NaN for a gap, dates in years since 1970 (UTC), durations in days,
and a category as its level's number. Text is parsed once for each distinct value.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._mixcobra import Column, parse_numbers
from .arrays import Floats, Indices
from .cells import KINDS, Cells, as_quantities, cells_of, each_column, names_of
from .tables import Table, is_frame, is_pandas, is_plain, require_columns

#: As many levels as get indicators. Read as a category, a column with no more loses nothing.
_FEW_LEVELS = 32
#: The distinct values that suggest a kind; all the others are then held to it.
_TRIAL = 25
#: Numbers and dates in any local spelling: "0,53", "$1 200", "(7.5%)", "12 kg", "3-Apr-20".
_QUANTITY = re.compile(
    r"[^\w#]{0,3}\d[\d\s.,':]*([eE][-+]?\d+)?\D{0,5}|[A-Z]{1,3}[ $]+-?[\d ]+[.,][\d.,]+"
    r"|(\d{1,2}|\d{4})[-/. ](\d{1,2}|[^\W\d]{3,9}\.?)[-/. ](\d\d){1,2}([ T].*)?"
)
_CLOCK = re.compile(r"(-?\d+ days?,? )?[-+]?\d+:\d\d:\d\d(\.\d+)?")


def learn_and_read(X: Table) -> tuple[list[Column], Floats]:
    """The kind of each column, and the matrix. A column that would take a guess is an error."""
    if (matrix := _only_numbers(X)) is not None:
        return [Column(name) for name in names_of(X)], matrix
    columns, matrix = [], np.empty(X.shape, order="F")
    for place, (name, values) in enumerate(each_column(X)):
        cells = cells_of(name, values)
        columns.append(_learn(cells))
        matrix[:, place] = _read(cells, columns[-1])
        if columns[-1].kind == "category":
            # Rows that differ only in an identifier are then seen to be copies.
            matrix[:, place].clip(min=-1, out=matrix[:, place])
    return columns, matrix


def read_columns(X: Table, columns: Sequence[Column]) -> Floats:
    """The matrix of a frame or a 2-D array. It may share memory with X."""
    if X.shape[1] != len(columns):
        raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {len(columns)}")
    if is_frame(X):
        require_columns(X, [column.name for column in columns], "X")
    if are_numbers(columns) and (matrix := _only_numbers(X)) is not None:
        return matrix
    matrix = np.empty(X.shape, order="F")
    for place, ((_, values), column) in enumerate(zip(each_column(X), columns, strict=True)):
        matrix[:, place] = _read(cells_of(column.name, values, column.kind == "category"), column)
    return matrix


def are_numbers(columns: Sequence[Column]) -> bool:
    return {column.kind for column in columns} <= {"number", "quantity"}


def has_only_numbers(X: Table) -> bool:
    """Whether each column has a numeric or boolean dtype."""
    if is_pandas(X):
        return all(dtype.kind in "fiub" for dtype in X.dtypes)
    if is_frame(X):
        dtypes = nw.from_native(X, eager_only=True).schema.values()
        return all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)
    return bool(X.dtype.kind in "fiub")


def fingerprints(X: Table) -> Floats:
    """Numbers that are equal where rows are, for any X that only the base models must read."""
    import pandas as pd

    if sparse.issparse(X):
        matrix: Any = X
        return np.asarray(matrix @ np.random.default_rng(0).normal(size=(matrix.shape[1], 1)))
    if X.shape[1:] == ():
        X = X[:, None]
    try:
        return learn_and_read(X)[1]
    except ValueError:
        texts = (np.array([str(value) for value in values], object) for _, values in each_column(X))
        return np.column_stack([pd.factorize(column)[0] for column in texts]).astype(np.float64)


def describe_columns(columns: Sequence[Column], sources: Sequence[int] | None = None) -> Any:
    """A frame with a line for each column. `sources` are an encoder's."""
    import pandas as pd

    frame = pd.DataFrame(
        [(column.kind, len(column.levels), column.format) for column in columns],
        index=[column.name for column in columns],
        columns=["kind", "levels", "format"],
    )
    if sources is not None:
        frame["outputs"] = np.bincount(sources, minlength=len(columns))
    return frame


def _only_numbers(X: Table) -> Floats | None:
    if is_plain(X):
        return X.astype(np.float64, copy=not X.flags.aligned)  # type: ignore[no-any-return]
    if is_pandas(X) and has_only_numbers(X):
        return np.asarray(X.to_numpy(np.float64, na_value=np.nan))
    return None


def _learn(cells: Cells) -> Column:
    if cells.kind in KINDS.values():
        return Column(cells.name, cells.kind)
    counts = np.bincount(cells.places + 1, minlength=len(cells.texts) + 1)[1:]
    if cells.kind == "text" and (column := _spelled(cells, counts)):
        return column
    # The most frequent level comes first, so that their names never matter.
    order = np.argsort(-counts, kind="stable")
    levels = [cells.texts[place] for place in order[counts[order] > 1]]
    if levels:
        # A value seen once is no level, unless it would pass for one.
        single = [cells.texts[place] for place in np.flatnonzero(counts == 1)]
        alike = Column(cells.name, "category", levels).numbers(single) >= 0
        levels += [single[place] for place in np.flatnonzero(alike)]
    return Column(cells.name, "category", levels)


def _spelled(cells: Cells, counts: Indices) -> Column | None:
    """The numbers, dates or durations that a column of text spells, if it does."""
    values = parse_numbers(cells.texts)
    present = np.flatnonzero(~np.isnan(values))
    if len(present) < 2:
        return None
    values, texts = values[present], [cells.texts[place].strip() for place in present[:_TRIAL]]
    if np.isfinite(values).all():
        if (values % 1).any() or len(values) == 2:
            return Column(cells.name)
        # No amount has leading zeros, or more digits than a float holds.
        padded = any(text[0] == "0" and text[1:].isdigit() for text in cells.texts if text)
        return None if padded or np.abs(values).max() >= 2**53 else Column(cells.name, "code")
    if all(_CLOCK.fullmatch(text) for text in texts):
        return Column(cells.name, "duration")
    spellings = _date_formats(texts)
    readings = {spelling: _parse_dates(cells.texts, spelling)[present] for spelling in spellings}
    whole = [spelling for spelling in spellings if not np.isnan(readings[spelling]).any()]
    if whole:
        unsure = np.flatnonzero(readings[whole[0]] != readings[whole[-1]])
        if len(unsure) > 0:
            raise cells.refusal(
                f"holds dates such as {cells.texts[present[unsure[0]]]!r}, which may have the day "
                "or the month first: convert it with pandas.to_datetime(..., format=...)"
            )
        return Column(cells.name, "date", format=whole[0])
    counts = counts[present]
    if len(counts) <= _FEW_LEVELS and (counts == 1).sum() <= 0.1 * counts.sum():
        return None
    if readings:
        unread, kind = min((np.isnan(own) for own in readings.values()), key=np.sum), "date"
    elif np.isfinite(values).mean() > 0.5 or _mostly([_QUANTITY.fullmatch(text) for text in texts]):
        unread, kind = np.isinf(values), "number"
    else:
        return None
    raise cells.refusal(
        f"seems to hold numbers or dates as text, but {cells.texts[present[unread.argmax()]]!r} is "
        f"not a {kind} that can be read: convert the column, or give it a categorical dtype"
    )


def _mostly(matches: list[Any]) -> bool:
    return 2 * sum(map(bool, matches)) > len(matches)


def _date_formats(texts: list[str]) -> list[str | None]:
    """The formats that pandas sees in most of `texts`. None is ISO 8601."""
    from pandas.tseries.api import guess_datetime_format

    dated = [re.search(r"(?<!\d)\d{4}(?!\d)", text) and not text.isdigit() for text in texts]
    if not _mostly(dated):
        return []
    if _mostly(list(~np.isnan(_parse_dates(texts, None)))):
        return [None]
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            [guess_datetime_format(text, first) for first in (False, True)] for text in texts
        ]
    found = {guess for two in guesses for guess in two if guess and "%Y-%d" not in guess}
    return [*sorted(found)] if _mostly([any(two) for two in guesses]) else []


def _parse_dates(texts: list[str], spelling: str | None) -> Floats:
    import pandas as pd

    stripped = [text.strip() for text in texts]
    return as_quantities(
        pd.to_datetime(stripped, format=spelling or "ISO8601", errors="coerce", utc=True)
    )


def _read(cells: Cells, column: Column) -> Floats:
    kind = column.kind
    if kind == "category":
        codes = column.numbers(cells.texts)
        names = column.levels if cells.kind == "number" else []
        if names and np.isinf(parse_numbers(names)).all() and (codes < 0).all():
            raise cells.refusal(f"holds numbers, but fit saw names like {names[0]!r}")
        return cells.spread(codes)
    if cells.kind in KINDS.values():
        fits = kind in (cells.kind, "quantity") or (kind, cells.kind) == ("code", "number")
        if not (fits or np.isnan(cells.values).all()):
            raise cells.refusal(f"holds {cells.kind}s, but it held {kind}s at fit: convert it")
        return cells.values
    if kind in ("number", "code"):
        return cells.spread(column.numbers(cells.texts))
    spelled = parse_numbers(cells.texts)
    if kind == "duration":
        import pandas as pd

        values = as_quantities(pd.to_timedelta(cells.texts, errors="coerce"))
    else:
        values = _parse_dates(cells.texts, column.format)
        if column.format and np.isnan(values).any():
            values = np.where(np.isnan(values), _parse_dates(cells.texts, None), values)
    if kind == "quantity":
        values = np.where(np.isinf(spelled), values, spelled)
    unread = np.isnan(values) & ~np.isnan(spelled)
    if unread.any():
        raise cells.refusal(
            f"holds {cells.texts[unread.argmax()]!r}, which is not a {kind} as at fit: convert it"
        )
    return cells.spread(values)
