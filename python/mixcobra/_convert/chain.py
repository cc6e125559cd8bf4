"""A list of the crate's steps, as it is being written. `docs/storage.md` defines each step."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import Floats
from .._data.cells import as_text
from .._mixcobra import Column


class Unsupported(Exception):
    """A model cannot be converted, for the reason given."""


class Slot(NamedTuple):
    """What one column holds between two steps."""

    name: str | None = None
    #: The table's column, where it is no plain number: a level's number, a date, or a duration.
    coded: Column | None = None
    #: Whether the table gave it a categorical dtype, which some libraries act on.
    categorical: bool = False


@dataclass
class Rounding:
    """Where the library's own rounding shows in its predictions. The check allows for it."""

    #: Whether it adds up in float32.
    float32: bool = False
    #: The steps of neighbour models in which it decides between equally near rows.
    ties: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Chain:
    """Steps, and the columns that they end with."""

    slots: list[Slot]
    steps: list[Any] = field(default_factory=list)
    #: It is shared with the branches of a join.
    rounding: Rounding = field(default_factory=Rounding)
    has_no_gaps: bool = False

    @property
    def width(self) -> int:
        return len(self.slots)

    def add(self, kind: str, contents: Any = None, slots: list[Slot] | int | None = None) -> None:
        """Appends a step, which ends with these `slots`, or with so many numbers."""
        self.steps.append(kind if contents is None else {kind: contents})
        if slots is not None:
            self.slots = [Slot()] * slots if isinstance(slots, int) else slots

    def require_numbers(self, gaps: bool = False) -> None:
        """For a model that reads only numbers, and no gaps unless it takes them."""
        for slot in self.slots:
            if slot.coded is not None:
                raise Unsupported(f"it reads the {slot.coded.kind} column {slot.name} as numbers")
        if not (gaps or self.has_no_gaps):
            self.add("Complete")
            self.has_no_gaps = True

    def by_column(self, operation: str, numbers: ArrayLike) -> None:
        self.add("ByColumn", [operation, floats(np.broadcast_to(numbers, self.width))])

    def clip(self, low: ArrayLike, high: ArrayLike) -> None:
        self.by_column("AtLeast", low)
        self.by_column("AtMost", high)

    def linear(self, weights: ArrayLike, intercepts: ArrayLike = 0.0) -> None:
        """`weights` has a row for each output."""
        weights = np.reshape(weights, (-1, self.width))
        intercepts = np.broadcast_to(np.ravel(intercepts), len(weights))
        contents = {"weights": matrix(weights), "intercepts": floats(intercepts)}
        self.add("Linear", contents, len(weights))

    def select(self, columns: Sequence[int]) -> None:
        self.read([(column, "Value") for column in columns], [self.slots[at] for at in columns])

    def read(self, readings: Sequence[tuple[int, Any]], slots: list[Slot] | int) -> None:
        sources = [{"column": int(column), "reading": reading} for column, reading in readings]
        self.add("Columns", sources, slots)

    def recode(self, lookups: dict[int, Any]) -> None:
        """Replaces some columns by one number each."""
        slots = [Slot(slot.name) if at in lookups else slot for at, slot in enumerate(self.slots)]
        self.read([(at, lookups.get(at, "Value")) for at in range(self.width)], slots)
        self.has_no_gaps = False

    def levels(self, column: int, categories: Sequence[Any]) -> Floats:
        """The numbers that stand for a library's categories in this column."""
        import pandas as pd

        coded, known = self.slots[column].coded, ~pd.isna(pd.Series(categories, dtype=object))
        values = list(itertools.compress(categories, known))
        if coded is not None and coded.kind != "category":
            raise Unsupported(f"it reads the {coded.kind} column {coded.name} as categories")
        numbers = np.full(len(categories), np.nan)
        numbers[known] = values if coded is None else coded.numbers(list(map(as_text, values)))
        return numbers

    def join(self, writers: Sequence[Callable[[Chain], None]]) -> None:
        """Lets each writer continue from here, and sets their columns side by side."""
        branches = [copy.replace(self, steps=[]) for _ in writers]
        for write, branch in zip(writers, branches, strict=True):
            write(branch)
        slots = [slot for branch in branches for slot in branch.slots]
        self.add("Join", [branch.steps for branch in branches], slots)
        self.has_no_gaps = all(branch.has_no_gaps for branch in branches)

    def mean(self, writers: Sequence[Callable[[Chain], None]], weights: Any = None) -> None:
        self.join(writers)
        weights = np.ones(len(writers)) if weights is None else np.asarray(weights, float)
        self.linear(np.kron(weights, np.eye(self.width // len(writers))))
        self.by_column("Divide", weights.sum())


def lookup(levels: ArrayLike, values: ArrayLike, others: ArrayLike | None) -> Any:
    """A row of `values` for each level, of which NaN is the gap. No `others` refuses the rest."""
    keys = np.asarray(levels, np.float64) + 0.0
    keys, first = np.unique(np.where(np.isnan(keys), -np.inf, keys), return_index=True)
    rows = np.asarray(values, np.float64)
    if len(first) < len(rows):
        raise Unsupported("it tells apart levels that differ only in letter case or spelling")
    rows = (rows[:, None] if rows.ndim == 1 else rows)[first]
    if others is not None:
        rows = np.vstack([rows, np.broadcast_to(others, rows.shape[1])])
    return {"Lookup": {"levels": floats(keys), "values": matrix(rows)}}


def floats(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f8").tobytes()


def matrix(values: ArrayLike) -> dict[str, Any]:
    rows, columns = np.shape(values)
    return {"rows": rows, "columns": columns, "values": floats(values)}
