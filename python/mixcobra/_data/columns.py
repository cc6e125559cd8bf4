"""The one way to read a table: each column gets a kind at fit, and is read by it ever after.

The result is one matrix, with NaN for a gap, dates in years since 1970 (UTC), durations in days,
and a category as its level's number. Text is parsed once for each distinct value.
"""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._mixcobra import Column, parse_numbers, read_cells
from .arrays import Floats, Labels
from .arrow import with_plain_arrow_types
from .cells import KINDS, Cells, cells_of, each_column, is_dictionary, names_of, rows_of
from .dates import zone_offsets
from .identifiers import require_uninformative
from .tables import Table, is_frame, is_pandas, is_plain, require_columns
from .text import learn_text, read_text, require_no_zone

#: A frame library takes tens of microseconds to hand over a column, so a few rows are read by cell.
_FEW_ROWS = 16


def learn_and_read(
    X: Table, y: Labels | None = None, classes: bool = False
) -> tuple[list[Column], Floats]:
    """The kind of each column, and the matrix. An ambiguous column is an error.

    So is text that would count for nothing, although its digits predict the targets `y`.
    """
    if (matrix := _only_numbers(X)) is not None:
        return [Column(name) for name in names_of(X)], matrix
    columns, matrix = [], np.empty(X.shape, order="F")
    for place, (name, values) in enumerate(each_column(X)):
        cells = cells_of(name, values)
        columns.append(_learn(cells))
        matrix[:, place] = _read(cells, columns[-1])
        if columns[-1].kind == "category":
            # All values without a level become -1, so an identifier cannot hide copied rows.
            matrix[:, place].clip(min=-1, out=matrix[:, place])
            if y is not None and cells.kind == "text" and len(y) == len(matrix):
                require_uninformative(cells, np.flatnonzero(matrix[:, place] == -1), y, classes)
    return columns, matrix


def read_columns(X: Table, columns: Sequence[Column]) -> Floats:
    """The matrix of a frame or a 2-D array. It may share memory with X."""
    if X.shape[1] != len(columns):
        raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {len(columns)}")
    if is_frame(X):
        require_columns(X, [column.name for column in columns], "X")
    if is_frame(X) and X.shape[0] <= _FEW_ROWS:
        matrix, unread = read_cells(rows_of(X), columns)
    elif are_numbers(columns) and (numbers := _only_numbers(X)) is not None:
        return numbers
    else:
        matrix, unread = np.empty(X.shape, order="F"), list(range(len(columns)))
    for place, (_, values) in zip(unread, each_column(X, unread), strict=True):
        column = columns[place]
        matrix[:, place] = _read(cells_of(column.name, values, column.kind == "category"), column)
    return matrix


def are_numbers(columns: Sequence[Column]) -> bool:
    return {column.kind for column in columns} <= {"number", "quantity"}


def has_only_numbers(X: Table) -> bool:
    """Whether each column has a numeric or boolean dtype."""
    if is_pandas(X):
        return all(dtype.kind in "fiub" and not is_dictionary(dtype) for dtype in X.dtypes)
    if is_frame(X):
        dtypes = nw.from_native(with_plain_arrow_types(X), eager_only=True).schema.values()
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
        return Column(
            cells.name, cells.kind, offsets=zone_offsets(cells.zone) if cells.zone else []
        )
    counts = np.bincount(cells.places + 1, minlength=len(cells.texts) + 1)[1:]
    if cells.kind == "text" and (column := learn_text(cells, counts)):
        return column
    # Levels are ordered by frequency, so renaming them changes no result.
    order = np.argsort(-counts, kind="stable")
    levels = _one_per_name([cells.texts[place] for place in order[counts[order] > 1]])
    if levels:
        # A value seen once gets a level only where it would else match another by its case.
        single = [cells.texts[place] for place in np.flatnonzero(counts == 1)]
        alike = Column(cells.name, "category", levels).numbers(single) >= 0
        levels = _one_per_name(levels + [single[place] for place in np.flatnonzero(alike)])
    return Column(cells.name, "category", levels)


def _one_per_name(texts: list[str]) -> list[str]:
    """The first of the texts that differ only in outer spaces. The others will match it."""
    first: dict[str, str] = {}
    for text in texts:
        first.setdefault(text.strip(), text)
    return list(first.values())


def _read(cells: Cells, column: Column) -> Floats:
    kind = column.kind
    if kind == "category":
        codes = column.numbers(cells.texts)
        if cells.kind == "number":
            _require_numerals(cells, column.levels, codes)
        return cells.by_row(codes)
    if cells.kind in KINDS.values():
        fits = kind in (cells.kind, "quantity") or (kind, cells.kind) == ("code", "number")
        if not (fits or np.isnan(cells.values).all()):
            raise cells.refusal(f"holds {cells.kind}s, but it held {kind}s at fit: convert it")
        if cells.kind == "date" and cells.zone is None and not np.isnan(cells.values).all():
            require_no_zone(cells, column)
        return cells.values
    return cells.by_row(read_text(cells, column))


def _require_numerals(cells: Cells, levels: list[str], codes: Floats) -> None:
    """Numbers may stand for levels, as after a CSV reader, where each can mean only one."""
    spelled = parse_numbers(levels)
    if levels and np.isinf(spelled).all() and (codes < 0).all():
        raise cells.refusal(f"holds numbers, but fit saw names like {levels[0]!r}")
    values, counts = np.unique(spelled[np.abs(spelled) < 2**53], return_counts=True)
    for value in np.intersect1d(values[counts > 1], parse_numbers(cells.texts)):
        first, second, *_ = (levels[place] for place in np.flatnonzero(spelled == value))
        raise cells.refusal(
            f"holds the number {value:g}, which may be the level {first!r} or {second!r}: read it "
            "as text"
        )
