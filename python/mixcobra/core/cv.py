"""Cross-validators for the aggregation rows. Any scikit-learn splitter works as well."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _mixcobra
from .._data.arrays import Indices
from .._data.settings import RandomSource, as_seed, require_integer
from ._component import Component
from .factory import BaseFactory
from .types import SplitIndices

__all__ = ["BaseCrossValidator", "CVFactory", "KFoldCV", "StratifiedKFoldCV", "TimeSeriesCV"]


class BaseCrossValidator(Component, ABC):
    @abstractmethod
    def split(
        self, x: Any, y: Any = None, groups: ArrayLike | None = None
    ) -> Iterator[SplitIndices]:
        """The folds."""

    @abstractmethod
    def get_n_splits(self, x: Any = None, y: Any = None, groups: ArrayLike | None = None) -> int:
        """The number of folds."""


class CVFactory(BaseFactory[BaseCrossValidator]):
    """The registry of cross-validators."""


class _CountedCV(BaseCrossValidator):
    n_splits: int

    def get_n_splits(self, x: Any = None, y: Any = None, groups: ArrayLike | None = None) -> int:
        return require_integer(self.n_splits, "n_splits", 2)


@CVFactory.register("kfold")
class KFoldCV(_CountedCV):
    """Shuffles the rows, or whole groups, and deals them round-robin."""

    def __init__(
        self, n_splits: int = 5, shuffle: bool = True, random_state: RandomSource = None
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def split(
        self, x: Any, y: Any = None, groups: ArrayLike | None = None
    ) -> Iterator[SplitIndices]:
        rows = np.shape(x)[0]
        for fold, held_out in enumerate(self.held_out(rows, y, groups)):
            yield SplitIndices(np.delete(np.arange(rows), held_out), held_out, fold)

    def held_out(self, rows: int, y: Any = None, groups: ArrayLike | None = None) -> list[Indices]:
        """The validation rows of each fold."""
        count = self.get_n_splits()
        seed = as_seed(self.random_state) if self.shuffle else None
        strata = self._strata(y)
        if groups is None:
            return _mixcobra.deal_folds(rows, count, seed, strata)
        _, first_rows, members = np.unique(groups, return_index=True, return_inverse=True)
        if len(first_rows) < count:
            raise ValueError(f"{count} folds need at least {count} groups, got {len(first_rows)}")
        # Groups go by first appearance, so that their names never matter.
        order = np.argsort(first_rows)
        dealt = _mixcobra.deal_folds(
            len(order), count, seed, None if strata is None else strata[first_rows[order]]
        )
        return [np.flatnonzero(np.isin(members, order[fold])) for fold in dealt]

    def _strata(self, y: Any) -> Indices | None:
        return None


@CVFactory.register("stratified_kfold")
class StratifiedKFoldCV(KFoldCV):
    """Deals one class after another, so that each fold has its share of each."""

    def __init__(self, n_splits: int = 5, random_state: RandomSource = None) -> None:
        super().__init__(n_splits, True, random_state)

    def _strata(self, y: Any) -> Indices | None:
        return np.unique(np.ravel(y), return_inverse=True)[1]


@CVFactory.register("time_series", "tscv")
class TimeSeriesCV(_CountedCV):
    """Validates each block on all the rows before it.

    The blocks end with the last row. With a `test_size`, they start after the first so many rows.
    """

    def __init__(self, n_splits: int = 5, test_size: int | None = None) -> None:
        self.n_splits = n_splits
        self.test_size = test_size

    def split(
        self, x: Any, y: Any = None, groups: ArrayLike | None = None
    ) -> Iterator[SplitIndices]:
        rows, count = np.shape(x)[0], self.get_n_splits()
        size = (
            max(rows // (count + 1), 1)
            if self.test_size is None
            else require_integer(self.test_size, "test_size", 1)
        )
        if size * (count + 1) > rows:
            raise ValueError(
                f"{count} folds in time order need {size * (count + 1)} rows, got {rows}"
            )
        first = rows - size * count if self.test_size is None else size
        for fold in range(count):
            start = first + size * fold
            yield SplitIndices(np.arange(start), np.arange(start, start + size), fold)
