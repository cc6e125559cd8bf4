"""The long table of statsforecast and mlforecast, read into the crate's arrays."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypedDict

import narwhals.stable.v2 as nw
import numpy as np

from .._data.arrays import Floats, Indices
from .._data.arrow import with_plain_arrow_types
from .._data.cells import as_quantities, cells_of, each_column
from .._data.columns import learn_and_read, read_columns
from .._data.tables import Table, as_table, column_names, is_frame, is_pandas
from .._mixcobra import Column, parse_numbers

_BAND = re.compile(r"(.*)-(lo|hi)-(\d+(?:\.\d+)?)", re.DOTALL)
#: Of a model's bands, the one nearest to this level is read.
_BAND_LEVEL = 80
#: What `reset_index` and `to_csv` call the row numbers.
_ROW_NUMBERS = re.compile(r"|index|level_0|Unnamed: \d+")


class Schema(TypedDict):
    id: str
    time: Column
    cutoff: Column
    target: str
    models: list[str]
    #: The lower and the upper column of each.
    bands: list[tuple[str, str]]
    inputs: list[Column]


class LongTable(NamedTuple):
    ids: list[str]
    series: Indices
    times: Floats
    forecasts: Floats
    cutoffs: Floats | None
    targets: Floats | None
    widths: Floats | None
    inputs: Floats | None


class Frame:
    """A pandas, polars or pyarrow frame, whose columns are read by name. `title` names it."""

    def __init__(self, table: Table, title: str, keys: Sequence[str]) -> None:
        if not is_frame(table) and not hasattr(table, "collect"):
            raise TypeError(f"{title} must be a pandas or polars frame, got {type(table).__name__}")
        self.table, self.title = with_plain_arrow_types(as_table(table, title, False)), title
        #: The levels of a pandas index that stand in for columns.
        self._levels = [
            key
            for key in keys
            if is_pandas(table) and key in table.index.names and key not in table.columns
        ]
        self.names = column_names(table) + self._levels
        #: Other libraries' columns are converted when they are first needed.
        self._columns = dict(each_column(table)) if is_pandas(table) else {}
        for key in self._levels:
            self._columns[key] = table.index.get_level_values(key).to_series()

    def require(self, names: Sequence[str], role: str) -> None:
        if missing := [name for name in names if name not in self.names]:
            raise ValueError(
                f"{self.title} has no column {missing[0]!r} for {role}, only {self.names}"
            )

    def values(self, name: str) -> Any:
        """A pandas Series or an array."""
        if name not in self._columns:
            column = nw.from_native(self.table, eager_only=True).get_column(name)
            is_plain = column.dtype.is_float() or column.dtype.is_integer()
            self._columns[name] = (
                column.to_numpy()
                if is_plain
                else next(each_column(column.to_frame().to_native()))[1]
            )
        return self._columns[name]

    def ids(self, name: str) -> tuple[list[str], Indices]:
        """The distinct ids as text, so that 7, 7.0 and "7" are one series, and each row's."""
        with self._errors():
            cells = cells_of(name, self.values(name), as_levels=True)
        if cells.places.min() < 0:
            raise ValueError(f"row {cells.places.argmin()} of {self.title} has no {name!r}")
        return cells.texts, cells.places

    def levels(self, column: Column) -> list[str]:
        """The distinct texts of a category. Any other column has none."""
        if column.kind != "category":
            return []
        return cells_of(column.name, self.values(column.name), as_levels=True).texts

    def read(self, column: Column) -> Floats:
        import pandas as pd

        values, places = self.values(column.name), None
        if isinstance(values.dtype, pd.CategoricalDtype) and column.kind != "category":
            places, distinct = pd.factorize(values)
            values = pd.Series(distinct.astype(distinct.categories.dtype))
        elif column.kind == "number" and values.dtype.kind in "fiu" and values.ndim == 1:
            return np.require(as_quantities(values), np.float64, ["C", "A"])
        with self._errors():
            found = read_columns(_as_frame(column.name, values), [column])[:, 0]
        return np.ascontiguousarray(found if places is None else np.append(found, np.nan)[places])

    def matrix(self, columns: Sequence[Column]) -> Floats:
        matrix = np.empty((self.table.shape[0], len(columns)), order="F")
        for place, column in enumerate(columns):
            matrix[:, place] = self.read(column)
        return matrix

    def learn(self, name: str, is_input: bool = True) -> Column:
        with self._errors(is_input):
            return learn_and_read(_as_frame(name, self.values(name)))[0][0]

    def holds_numbers(self, name: str) -> bool:
        """Whether it has a numeric dtype, or text that mostly spells numbers."""
        values = self.values(name)
        if values.dtype.kind in "fiubmM":
            return bool(values.dtype.kind in "fiu")
        try:
            cells = cells_of(name, values)
        except TypeError:
            return False
        if cells.kind not in ("text", "category"):
            return cells.kind == "number"
        numbers = cells.by_row(parse_numbers(cells.texts))
        if np.isfinite(numbers).sum() >= np.isinf(numbers).sum():
            return True
        # Numbers in a local spelling, such as "0,53", get their error here.
        return self.learn(name, is_input=False).kind == "number"

    def learn_times(self, *names: str) -> list[Column]:
        """Columns of times. Their texts are read together, since few cutoffs can hide a format."""
        import pandas as pd

        with self._errors():
            cells = [cells_of(name, self.values(name)) for name in names]
        spelled = [own for own in cells if own.kind in ("text", "category")]
        texts = list(dict.fromkeys(text for own in spelled for text in own.texts))
        columns = []
        for own in cells:
            if own.kind not in ("text", "category"):
                sample = self.values(own.name)[: 1 + int(np.isnan(own.values).argmin())]
            else:
                # A lone text would be a category, so it comes in two spellings.
                sample = pd.Series([*texts, *(f"{text} " for text in texts[:1])], dtype=object)
            with self._errors():
                column = learn_and_read(_as_frame(own.name, sample))[0][0]
            if column.kind in ("category", "code"):
                if (unread := np.isinf(parse_numbers(texts))).any():
                    raise ValueError(
                        f"column {own.name!r} of {self.title} must hold dates or numbers, but "
                        f"{texts[unread.argmax()]!r} is neither: convert it"
                    )
                column = Column(own.name)
            columns.append(column)
        if len({column.kind for column in columns}) > 1:
            kinds = " and ".join(f"{own.name!r} holds {own.kind}s" for own in columns)
            raise ValueError(f"in {self.title}, {kinds}: convert one of them")
        if len({own.zone is None for own in cells if own.kind == "date"}) > 1:
            raise ValueError(f"in {self.title}, only one of {list(names)} has a time zone")
        return columns

    def beside(self, names: Sequence[str], new: dict[str, Floats]) -> Table:
        """A frame of the same library, with these columns as they are, and then the `new` ones."""
        if is_pandas(self.table):
            import pandas as pd

            kept = {name: self.values(name).reset_index(drop=True) for name in names}
            frame = pd.DataFrame(kept | new, copy=False)
            return frame if self._levels else frame.set_axis(self.table.index)
        table = nw.from_native(self.table, eager_only=True)[:, list(names)]
        columns = (
            nw.new_series(name, values, backend=table.implementation).fill_nan(None)
            for name, values in new.items()
        )
        return table.with_columns(*columns).to_native()

    @contextmanager
    def _errors(self, are_inputs: bool = False) -> Iterator[None]:
        """The shared readers call every table X, and offer categories, which only inputs take."""
        try:
            yield
        except ValueError as error:
            text = str(error).replace(" of X ", f" of {self.title} ", 1)
            error.args = (text if are_inputs else text.partition(", or give it a categorical")[0],)
            raise


def _as_frame(name: str, values: Any) -> Table:
    import pandas as pd

    if isinstance(values, pd.Series):
        return values.to_frame(name)
    return pd.DataFrame({name: values if values.ndim == 1 else list(values)}, copy=False)


def learn_schema(
    frame: Frame, keys: dict[str, str], models: list[str] | None, inputs: list[str]
) -> Schema:
    """`keys` maps the settings `id_col`, `time_col`, `cutoff_col` and `target_col` to columns."""
    for setting, names in [*((role, [key]) for role, key in keys.items()), ("inputs", inputs)]:
        frame.require(names, setting)
    frame.require(models or [], "models")
    named = [*keys.values(), *inputs, *(models or [])]
    if twice := [name for name in named if named.count(name) > 1]:
        raise ValueError(f"the column {twice[0]!r} is named twice among the settings")
    others = [name for name in frame.names if name not in named]
    ends = [match for match in map(_BAND.fullmatch, others) if match]
    pairs = {end[0]: f"{end[1]}-hi-{end[3]}" for end in ends if end[2] == "lo"}
    ends_of = {end[0]: end for end in ends}
    pairs = {lower: upper for lower, upper in pairs.items() if upper in ends_of}
    unused = [name for name in ends_of if name not in {*pairs, *pairs.values()}]
    if models is None:
        rest = [name for name in others if name not in ends_of]
        models = [
            name for name in rest if not _ROW_NUMBERS.fullmatch(name) and frame.holds_numbers(name)
        ]
        unused += [name for name in rest if name not in models]
        if models and unused:
            warnings.warn(
                f"the columns {unused} are neither forecasts nor whole bands, and are not used: "
                "name them in inputs, or name the models",
                stacklevel=4,
            )
    if not models:
        raise ValueError(f"{frame.title} has no column of forecasts among {frame.names}")
    bands = []
    for model in models:
        # neuralforecast calls the forecast "Name-median" beside the band "Name-lo-80".
        own = [end for end in pairs if ends_of[end][1] in (model, model.removesuffix("-median"))]
        if own:
            lower = min(sorted(own), key=lambda end: abs(float(ends_of[end][3]) - _BAND_LEVEL))
            bands.append((lower, pairs[lower]))
    time, cutoff = frame.learn_times(keys["time_col"], keys["cutoff_col"])
    return Schema(
        id=keys["id_col"],
        time=time,
        cutoff=cutoff,
        target=keys["target_col"],
        models=models,
        bands=bands,
        inputs=[frame.learn(name) for name in inputs],
    )


def keys_of(schema: Schema) -> dict[str, str]:
    return {
        "id_col": schema["id"],
        "time_col": schema["time"].name,
        "cutoff_col": schema["cutoff"].name,
        "target_col": schema["target"],
    }


def new_columns(frame: Frame, schema: Schema, seen: Sequence[str]) -> list[str]:
    """The columns of numbers that `schema` does not read, and that the fit has not `seen`."""
    known = {*seen, *keys_of(schema).values(), *schema["models"]}
    known |= {column.name for column in schema["inputs"]}
    banded = {end[1] for lower, _ in schema["bands"] if (end := _BAND.fullmatch(lower))}
    return [
        name
        for name in frame.names
        if name not in known
        and not _ROW_NUMBERS.fullmatch(name)
        and not ((end := _BAND.fullmatch(name)) and end[1] in banded)
        and frame.holds_numbers(name)
    ]


def read_table(frame: Frame, schema: Schema, targets: bool, bands: bool = True) -> LongTable:
    """With `targets` the table is one of backtests, and must have cutoffs too."""
    for role, key in list(keys_of(schema).items())[: 4 if targets else 2]:
        frame.require([key], role)
    frame.require(schema["models"], "a model's forecasts (fill it with NaN if the model failed)")
    frame.require([column.name for column in schema["inputs"]], "inputs")
    ids, series = frame.ids(schema["id"])
    return LongTable(
        ids,
        series,
        frame.read(schema["time"]),
        frame.matrix([Column(model) for model in schema["models"]]),
        frame.read(schema["cutoff"]) if schema["cutoff"].name in frame.names else None,
        frame.read(Column(schema["target"])) if targets else None,
        _widths(frame, schema["bands"]) if bands and schema["bands"] else None,
        frame.matrix(schema["inputs"]) if schema["inputs"] else None,
    )


def _widths(frame: Frame, bands: list[tuple[str, str]]) -> Floats:
    widths = np.empty((frame.table.shape[0], len(bands)), order="F")
    for width, ends in zip(widths.T, bands, strict=True):
        if {*ends} <= {*frame.names}:
            with np.errstate(invalid="ignore", over="ignore"):
                np.abs(
                    np.subtract(*(frame.read(Column(end)) for end in ends), out=width), out=width
                )
        else:
            width[:] = np.nan
    if missing := [end for ends in bands for end in ends if end not in frame.names]:
        warnings.warn(
            f"{frame.title} lacks the bands {missing} that fit saw, so the intervals do without",
            stacklevel=4,
        )
    return widths
