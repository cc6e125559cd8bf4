"""One column of any frame library, as numbers or as codes into its distinct texts."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .arrays import Floats, Indices
from .arrow import with_plain_arrow_types
from .tables import Table, column_names, is_frame, is_pandas

#: The kind that each NumPy kind of dtype is read as.
KINDS = dict.fromkeys("fiub", "number") | {"M": "date", "m": "duration"}
_DAY = 86_400e6
_YEAR = 365.25 * _DAY


class NestedValuesError(TypeError, ValueError):
    """scikit-learn expects a TypeError here."""


@dataclass
class Cells:
    """One column: `values`, or else `texts` and each row's place in them (-1 for a gap)."""

    name: str
    #: A kind of `Column`, or "text".
    kind: str
    values: Floats
    texts: list[str]
    places: Indices
    #: The time zone of dates that have one, as a `DatetimeTZDtype`, which can be hashed.
    zone: Any = None
    #: The date of each text, once finding their format has parsed them all.
    dates: Floats | None = None

    def by_row(self, by_text: Floats) -> Floats:
        """The value of each row's text, and NaN in the gaps."""
        return np.asarray(np.append(by_text, np.nan)[self.places])

    def refusal(self, reason: str) -> ValueError:
        """An error that names the column."""
        return ValueError(
            f"column {self.name if self.name.isdigit() else repr(self.name)} of X {reason}"
        )


def as_text(value: Any) -> str:
    """A level's name. A gap turns a column of integers into floats, and must not rename them."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_dictionary(dtype: Any) -> bool:
    """Whether a pandas column holds an Arrow dictionary. Its `kind` is that of its values."""
    return hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type")


def names_of(X: Table) -> list[str]:
    return column_names(X) or [str(place) for place in range(X.shape[1])]


def rows_of(X: Table) -> list[Sequence[Any]]:
    """A frame's rows, as Python's own values."""
    if is_pandas(X):
        return X.to_numpy(object).tolist()  # type: ignore[no-any-return]
    return list(nw.from_native(with_plain_arrow_types(X), eager_only=True).rows())


def each_column(X: Table, places: Sequence[int] | None = None) -> Iterator[tuple[str, Any]]:
    """The name of each column, or of those at `places`, and its values as a Series or an array."""
    if not (places := range(X.shape[1]) if places is None else places):
        return
    X, names = with_plain_arrow_types(X), names_of(X)
    if is_pandas(X) or not is_frame(X):
        cells = X.iloc if is_frame(X) else X
        yield from ((names[place], cells[:, place]) for place in places)
        return
    frame = nw.from_native(X, eager_only=True)
    for column in (frame.get_column(names[place]) for place in places):
        if zone := getattr(column.dtype, "time_zone", None):
            import pandas as pd

            utc = pd.Series(
                column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
            )
            yield column.name, utc.dt.tz_localize("UTC").dt.tz_convert(zone)
            continue
        if column.dtype not in (nw.String, nw.Categorical, nw.Enum) or column.is_null().all():
            yield column.name, column.to_numpy()
            continue
        import pandas as pd

        # The library finds the distinct texts, which spares a Python string for each row.
        text = column.cast(nw.String)
        distinct = text.drop_nulls().unique().to_list()
        coded = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
        codes, texts = coded.fill_null(-1).to_numpy(), pd.Index(distinct, dtype=object)
        levels = pd.Series(pd.Categorical.from_codes(codes, texts))
        levels.attrs["text"] = column.dtype == nw.String
        yield column.name, levels


def cells_of(name: str, values: Any, as_levels: bool = False) -> Cells:
    import pandas as pd

    cells = Cells(name, "text", np.empty(0), [], np.empty(0, np.intp))
    if isinstance(values.dtype, pd.PeriodDtype) and not as_levels:
        values = values.dt.to_timestamp()
    if is_dictionary(values.dtype):
        plain = pd.ArrowDtype(values.dtype.pyarrow_dtype.value_type)
        values = values.astype(plain).astype("category")
    if values.dtype.kind == "c":
        raise cells.refusal("is complex: split it into its real and imaginary parts")
    if values.dtype.kind in KINDS and values.ndim == 1 and not as_levels:
        cells.kind, cells.values = KINDS[values.dtype.kind], as_quantities(values)
        if zone := getattr(getattr(values.dtype, "pyarrow_dtype", values.dtype), "tz", None):
            cells.zone = pd.DatetimeTZDtype(tz=zone)
        return cells
    try:
        # polars gives a nested column as a matrix, which must fail as other nested values do.
        cells.places, found = pd.factorize(values if values.ndim == 1 else np.array([{}]))
    except (TypeError, NotImplementedError) as error:
        reason = "holds nested values, but each argument must be a string, a date or a number"
        raise NestedValuesError(*cells.refusal(f"{reason}: flatten or drop it").args) from error
    distinct = found.tolist()
    if isinstance(values.dtype, pd.CategoricalDtype | pd.IntervalDtype):
        cells.kind = "text" if values.attrs.get("text") else "category"
    elif distinct and all(
        getattr(value, "tzinfo", None) and hasattr(value, "date") for value in distinct
    ):
        cells.kind, cells.zone = "date", pd.DatetimeTZDtype(tz=distinct[0].tzinfo)
        cells.values = cells.by_row(as_quantities(pd.to_datetime(distinct, utc=True)))
        if not as_levels:
            return cells
    elif distinct and all(isinstance(value, numbers.Number | np.bool_) for value in distinct):
        cells.kind, cells.values = "number", cells.by_row(np.array(distinct, np.float64))
        if not as_levels:
            return cells
    cells.texts = [value if type(value) is str else as_text(value) for value in distinct]
    return cells


def as_quantities(values: Any) -> Floats:
    """Numbers as they are, dates in years and durations in days."""
    kind = values.dtype.kind
    if kind not in "Mm":
        plain = isinstance(values, np.ndarray)
        return np.asarray(values if plain else values.to_numpy(np.float64, na_value=np.nan), float)
    if not isinstance(values.dtype, np.dtype):
        import pandas as pd

        values = pd.DatetimeIndex(values) if kind == "M" else pd.TimedeltaIndex(values)
        values = values.tz_convert(None) if getattr(values, "tz", None) else values
    times = np.asarray(values).astype(f"{kind}8[us]")
    return np.where(
        np.isnat(times), np.nan, times.view(np.int64) / (_YEAR if kind == "M" else _DAY)
    )
