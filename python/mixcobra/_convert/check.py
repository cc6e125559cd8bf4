"""Compares a converted model with the original, on some training rows and on copies with gaps."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from .._data import Table, read_columns, take
from .._data.arrays import Floats
from .._data.tables import is_frame, is_pandas
from .._mixcobra import BaseModel, Column
from .chain import Unsupported

#: The training rows that are compared, and the least number of rows with gaps.
_ROWS = 200


@dataclass
class Check:
    columns: list[Column]
    training: Table

    @functools.cached_property
    def rows(self) -> Table:
        count = self.training.shape[0]
        return take(self.training, np.arange(0, count, max(count // _ROWS, 1)))

    @functools.cached_property
    def inputs(self) -> Floats:
        return read_columns(self.rows, self.columns)

    def require_same(
        self, converted: BaseModel, original: Callable[[Table], Floats], tolerance: float
    ) -> None:
        """`tolerance` is a share of the predictions' size. NaN marks a row that is not compared."""
        for table, inputs in self._cases(converted):
            ours, theirs = converted.apply(inputs), original(table)
            if ours.shape != theirs.shape:
                raise Unsupported(f"in Rust it has {ours.shape[1]} outputs, not {theirs.shape[1]}")
            # A sum rounds at the size of its terms, and a large offset must not hide a difference.
            allowed = np.ptp(theirs, axis=0) * tolerance + np.abs(theirs).max() * tolerance / 10
            if (differences := np.abs(ours - theirs))[differences > allowed].size:
                raise Unsupported(f"in Rust its predictions differ by {np.nanmax(differences):.2g}")

    def _cases(self, converted: BaseModel) -> Iterator[tuple[Table, Floats]]:
        yield self.rows, self.inputs
        count, width = self.inputs.shape
        rows = np.arange(max(count, width))
        # Each row lacks one column, and each column is lacking in some row.
        gaps = rows[:, None] % width == np.arange(width)
        gaps &= self._takes_gaps(converted)
        if gaps.any():
            table = _with_gaps(take(self.rows, rows % count), gaps)
            yield table, read_columns(table, self.columns)

    def _takes_gaps(self, converted: BaseModel) -> NDArray[np.bool_]:
        """For each column, whether the converted model answers without it."""

        def answers(lacking: NDArray[np.bool_]) -> bool:
            with contextlib.suppress(ValueError):
                converted.apply(np.where(lacking, np.nan, self.inputs[:1]))
                return True
            return False

        each = np.eye(len(self.columns), dtype=bool)
        return np.array([True] if answers(each.any(axis=0)) else list(map(answers, each)))


def _with_gaps(table: Table, gaps: NDArray[np.bool_]) -> Table:
    if is_pandas(table):
        # A column of booleans would become one of objects.
        flags = table.select_dtypes(bool).columns[gaps.any(axis=0)[table.dtypes == np.dtype(bool)]]
        return table.astype(dict.fromkeys(flags, float)).mask(gaps)
    if not is_frame(table):
        return np.where(gaps, np.nan, table.astype(object) if table.dtype.kind in "SU" else table)
    frame = nw.from_native(table, eager_only=True)
    kept = (nw.new_series("", ~column, backend=frame.implementation) for column in gaps.T)
    columns = zip(frame.columns, kept, strict=True)
    return frame.select(nw.when(keep).then(name).alias(name) for name, keep in columns).to_native()
