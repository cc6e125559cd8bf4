"""Splitters: which rows fit the base models (`train_idx`) and which vote (`eval_idx`)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit

from .._data.arrays import Indices
from .._data.settings import RandomSource, as_seed, require_number
from ._component import Component
from .factory import BaseFactory
from .types import SplitIndices

__all__ = ["BaseDataSplitter", "OverlapSplitter", "RandomHoldoutSplitter", "SplitterFactory"]


class BaseDataSplitter(Component, ABC):
    @abstractmethod
    def split(self, x: Any, y: Any = None, *, groups: ArrayLike | None = None) -> SplitIndices:
        """The two parts."""


class SplitterFactory(BaseFactory[BaseDataSplitter]):
    """The registry of splitters."""


@SplitterFactory.register("split_overlap")
class OverlapSplitter(BaseDataSplitter):
    """Cuts the shuffled rows at `split_ratio`; a share `overlap` of them lands in both parts.

    Shuffling keeps groups whole. With `stratify`, each class is spread evenly over the order.
    """

    def __init__(
        self,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
        shuffle: bool = True,
        random_state: RandomSource = None,
        stratify: bool = False,
    ) -> None:
        self.split_ratio = split_ratio
        self.overlap = overlap
        self.shuffle = shuffle
        self.random_state = random_state
        self.stratify = stratify
        self._shares()

    def _shares(self) -> tuple[float, float]:
        ratio = require_number(self.split_ratio, "split_ratio")
        overlap = require_number(self.overlap, "overlap")
        if not 0 <= overlap < ratio < 1:
            raise ValueError(
                f"need 0 <= overlap < split_ratio < 1, got {overlap=} and split_ratio={ratio}"
            )
        return ratio, overlap

    def split(self, x: Any, y: Any = None, *, groups: ArrayLike | None = None) -> SplitIndices:
        (ratio, overlap), rows = self._shares(), np.shape(x)[0]
        cuts = [int(rows * (ratio + overlap / 2)), int(rows * (ratio - overlap / 2))]
        if not self.shuffle:
            order = np.arange(rows)
        elif groups is None:
            order = self._shuffled(rows, y)
        else:
            _, first_rows, members = np.unique(groups, return_index=True, return_inverse=True)
            labels = np.asarray(y)[first_rows] if self.stratify else None
            places = np.argsort(self._shuffled(len(first_rows), labels))[members]
            order = np.argsort(places, kind="stable")
            borders = np.flatnonzero(np.diff(places[order])) + 1
            if len(borders) == 0:
                raise ValueError("all rows are in one group, so they cannot be split")
            cuts = [int(borders[np.abs(borders - cut).argmin()]) for cut in cuts]
        return SplitIndices(order[: cuts[0]], order[cuts[1] :])

    def _shuffled(self, count: int, labels: Any) -> Indices:
        order = np.random.default_rng(as_seed(self.random_state)).permutation(count)
        if not self.stratify:
            return order
        classes = np.unique(np.ravel(labels), return_inverse=True)[1][order]
        by_class = np.argsort(classes, kind="stable")
        starts = np.searchsorted(classes[by_class], classes)
        # Each row's place within its class, from 0 to 1.
        places = (np.argsort(by_class) - starts + 0.5) / np.bincount(classes)[classes]
        return np.asarray(order[np.argsort(places, kind="stable")])


@SplitterFactory.register("holdout", "random_holdout")
class RandomHoldoutSplitter(BaseDataSplitter):
    """Holds out a random share of the rows, or of the groups."""

    def __init__(self, calibration_size: float = 0.5, random_state: RandomSource = None) -> None:
        self.calibration_size = calibration_size
        self.random_state = random_state

    def split(self, x: Any, y: Any = None, *, groups: ArrayLike | None = None) -> SplitIndices:
        kind = ShuffleSplit if groups is None else GroupShuffleSplit
        splitter = kind(1, test_size=self.calibration_size, random_state=as_seed(self.random_state))
        return SplitIndices(*next(splitter.split(x, y, groups)))
