"""Finds the rows of `partial_fit` that the base models were trained on.

The models' predictions for such a row are in-sample. As in one fit on all the rows, it takes the
out-of-fold predictions of its first copy. Where there are none, it votes but is never scored.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._data import Table, take
from .._data.arrays import Floats, Indices
from .._data.columns import fingerprints
from .._data.tables import is_frame


@dataclass
class KnownRows:
    """A table, with its targets as rows by outputs, or as class numbers."""

    X: Table
    targets: Floats

    def places(self, X: Table, targets: Floats) -> Indices:
        """Where each row stands in this table; -1 for a new one."""
        places = np.full(len(targets), -1)
        # Most new targets are unlike any known one, and then no table is read.
        nearest = self._sorted_targets.searchsorted(targets[:, 0]).clip(max=len(self.targets) - 1)
        if len(rows := np.flatnonzero(self._sorted_targets[nearest] == targets[:, 0])):
            places[rows] = [
                self._by_hash.get(key, -1) for key in _hashes(take(X, rows), targets[rows])
            ]
        return places

    @functools.cached_property
    def _sorted_targets(self) -> NDArray[np.float64]:
        return np.sort(self.targets[:, 0])

    @functools.cached_property
    def _by_hash(self) -> dict[int, int]:
        return dict(zip(_hashes(self.X, self.targets), range(len(self.targets)), strict=True))


def _hashes(X: Table, targets: Floats) -> Iterator[int]:
    if is_frame(X):
        rows = nw.from_native(X, eager_only=True).iter_rows()
    else:
        rows = map(
            np.ndarray.tolist, fingerprints(X) if sparse.issparse(X) else X.reshape(len(X), -1)
        )
    for row, target in zip(rows, targets.tolist(), strict=True):
        # As text, NaN equals NaN, and -1 and -2 have different hashes.
        cells = (float(cell) if isinstance(cell, int) else cell for cell in row)
        yield hash(repr((*cells, *target)))
