"""Refuses rows whose dates contradict the time order that a half-life declares."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._mixcobra import Column
from .arrays import Floats
from .cells import as_quantities
from .columns import learn_and_read
from .tables import pandas_parts

#: A column of dates may hold anything, such as dates of birth, which fall this often in a row only
#: once in 40 million tables.
_LEAST_FALLS = 10


def require_oldest_first(
    tables: list[Any], columns: list[Column] | None, inputs: Floats | None
) -> None:
    """`tables` may have an index of dates. `inputs` are the numbers of X's `columns`."""
    if (times := next(_index_times(tables), None)) is not None:
        rises, falls = _steps(times[~np.isnan(times)])
        # A few rows may come late, and clocks go back an hour.
        if falls > max(1, rises / 3):
            _refuse("the index", rises, falls)
    elif columns and inputs is not None and len(inputs) > _LEAST_FALLS:
        dates = ((place, column) for place, column in enumerate(columns) if column.kind == "date")
        steps = {column.name: _steps(inputs[:, place]) for place, column in dates}
        if not any(rises > 9 * falls for rises, falls in steps.values()):
            for name, (rises, falls) in steps.items():
                if falls >= max(_LEAST_FALLS, 9 * rises):
                    _refuse(f"the column {name!r}", rises, falls)


def _index_times(tables: list[Any]) -> Iterator[Floats]:
    """Each level of their indexes that holds dates: as timestamps, periods, objects or text."""
    indexes = (part.index for table in tables for part in pandas_parts(table) if len(part) > 2)
    for index in indexes:
        for level in map(index.get_level_values, range(index.nlevels)):
            if level.dtype.kind == "M":
                yield as_quantities(level)
            elif level.dtype.kind in "OU":
                try:
                    (column,), values = learn_and_read(level.to_frame(index=False))
                except ValueError:
                    continue  # An index need not be readable.
                if column.kind == "date":
                    yield values[:, 0]


def _steps(times: Any) -> tuple[int, int]:
    return int(np.sum(times[1:] > times[:-1])), int(np.sum(times[1:] < times[:-1]))


def _refuse(where: str, rises: int, falls: int) -> None:
    order = "newest first" if falls > 3 * rises else "out of order"
    raise ValueError(
        f"half_life needs the rows in time order, oldest first, but the dates in {where} are "
        f"{order}: sort the rows by date"
    )
