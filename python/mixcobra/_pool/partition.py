"""Which rows train the base models, which vote, and which are scored."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.sample import Sample
from ..core.cv import KFoldCV, TimeSeriesCV
from ..core.splitters import OverlapSplitter
from .folds import Folds, Pair, as_splitter, keeps_time_order, make_folds, pairs


@dataclass(frozen=True)
class Partition:
    #: Fits the base models that predict new rows; None when predictions are given.
    train: Sample | None
    voters: Sample
    splitter: Any
    folds: Folds
    #: With cross-fitting, the folds of `train` that give the voters' predictions.
    crossing: list[Pair] = field(default_factory=list)


@dataclass(frozen=True)
class Partitioner:
    cv: Any
    n_cv: int
    seed: int
    stratify: bool
    #: What `cv=None` stands for, where there is no time order.
    default_cv: Any = None

    def given(self, voters: Sample, train: Sample | None = None) -> Partition:
        """The caller has settled who votes."""
        return self._finish(train and train.copy(), voters.copy(), self._splitter(), True)

    def split(self, sample: Sample, split_ratio: float, overlap: float) -> Partition:
        splitter = self._splitter()
        shuffle = not keeps_time_order(splitter, sample)
        cutter = OverlapSplitter(split_ratio, overlap, shuffle, self.seed, self.stratify)
        train, voters = cutter.split(sample.X, sample.y, groups=sample.groups)
        if len(train) == 0:
            raise ValueError(
                f"split_ratio={split_ratio} of {len(sample)} sample(s) leaves base models no rows"
            )
        unseen = ~np.isin(voters, train)
        return self._finish(
            sample.take(train), sample.take(voters), splitter, unseen, 1 - split_ratio + overlap / 2
        )

    def cross(self, sample: Sample, cross_fit: Any) -> Partition:
        splitter = self._splitter()
        ordered = keeps_time_order(splitter, sample)
        crosser = as_splitter(cross_fit, "cross_fit", self.n_cv, self.seed, self.stratify, ordered)
        _require_rows(crosser, len(sample), "cross-fitting", 1.0)
        if keeps_time_order(crosser, sample) != ordered:
            if not (self.cv is None or isinstance(self.cv, int)):
                raise ValueError("cv and cross_fit must both keep time order, or neither")
            splitter = self._splitter(ordered=True)
        crossing = [_apart(fold, sample) for fold in pairs(crosser, sample, "cross_fit")]
        held_out = np.sort(
            np.concatenate([rows for _, rows in crossing] or [np.array([], np.intp)])
        )
        if len(held_out) == 0 or (np.diff(held_out) == 0).any():
            raise ValueError("cross_fit must hold out some rows, and each at most once")
        voters = sample.take(held_out)
        return Partition(
            sample.copy(), voters, splitter, self._folds(splitter, voters, True), crossing
        )

    def _splitter(self, ordered: bool = False) -> Any:
        choice = self.default_cv if self.cv is None and not ordered else self.cv
        return as_splitter(choice, "cv", self.n_cv, self.seed, self.stratify, ordered)

    def _finish(
        self, train: Sample | None, voters: Sample, splitter: Any, unseen: Any, share: float = 1.0
    ) -> Partition:
        if train is not None and train.groups is not None and voters.groups is not None:
            unseen = unseen & ~np.isin(voters.groups, train.groups)
        return Partition(train, voters, splitter, self._folds(splitter, voters, unseen, share))

    def _folds(self, splitter: Any, voters: Sample, unseen: Any, share: float = 1.0) -> Folds:
        _require_rows(splitter, len(voters), "cross-validation", share)
        if not np.any(unseen):
            raise ValueError("no aggregation row can be scored: base models see each or its group")
        return make_folds(splitter, voters, None if np.all(unseen) else unseen)


def _require_rows(splitter: Any, rows: int, purpose: str, share: float) -> None:
    """`share` is the part of all rows that these `rows` are."""
    if isinstance(splitter, KFoldCV | TimeSeriesCV):
        needed = splitter.get_n_splits() + isinstance(splitter, TimeSeriesCV)
        if rows < needed:
            raise ValueError(
                f"{splitter.n_splits}-fold {purpose} needs {needed} aggregation rows but has "
                f"{rows} sample(s): pass at least {int(np.ceil(needed / share))} rows or lower n_cv"
            )


def _apart(fold: Pair, sample: Sample) -> Pair:
    """The fold, without training rows that are held out or share a held-out row's group."""
    train, held_out = fold
    groups = np.arange(len(sample)) if sample.groups is None else sample.groups
    train = train[~np.isin(groups[train], groups[held_out])]
    if len(train) == 0:
        raise ValueError(
            "a fold of cross_fit has no training row outside the held-out rows' groups"
        )
    return train, held_out
