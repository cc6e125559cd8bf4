"""From any `cv` to compact folds on the aggregation rows."""

import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, TimeSeriesSplit

from .. import _mixcobra
from .._data import Sample
from .._data.arrays import Indices, require_entries
from ..core._component import accepted, overrides
from ..core.cv import CVFactory, KFoldCV, StratifiedKFoldCV, TimeSeriesCV
from ..core.types import SplitIndices

Pair = tuple[Indices, Indices]


@dataclass(frozen=True, eq=False)
class Folds(Sequence[SplitIndices]):
    """Only validation rows are stored where all others vote, so leave-one-out stays small."""

    rows: int
    held_out: Indices
    #: Where each fold ends in `held_out`.
    ends: Indices
    #: The voters of the folds in which not all other rows vote.
    voters: dict[int, Indices] = field(default_factory=dict)
    #: Which rows count towards the score; None for all.
    scored: NDArray[np.bool_] | None = None
    #: Set where a fold would otherwise let a row vote for its own group.
    groups: Indices | None = None

    def __len__(self) -> int:
        return len(self.ends)

    @overload
    def __getitem__(self, fold: int) -> SplitIndices: ...
    @overload
    def __getitem__(self, fold: slice) -> list[SplitIndices]: ...
    def __getitem__(self, fold: int | slice) -> SplitIndices | list[SplitIndices]:
        number = range(len(self))[fold]
        if isinstance(number, range):
            return [self[index] for index in number]
        held_out = self.held_out[self.ends[number - 1] if number else 0 : self.ends[number]]
        train = (
            self.voters[number]
            if number in self.voters
            else np.delete(np.arange(self.rows), held_out)
        )
        return SplitIndices(
            train, held_out if self.scored is None else held_out[self.scored[held_out]], number
        )

    def __repr__(self) -> str:
        return f"<{len(self)} folds of {self.rows} rows>"

    def for_engine(self) -> _mixcobra.Folds:
        return _mixcobra.Folds(self.held_out, self.ends, self.voters, self.scored, self.groups)


def as_splitter(
    choice: Any, name: str, count: int, seed: int, stratify: bool, ordered: bool
) -> Any:
    """A splitter, "loo", or a list of index pairs. None or a number gives the default kind."""
    if choice is None or isinstance(choice, numbers.Integral):
        count = count if choice is None else int(choice)
        if count < 2:
            raise ValueError(f"{name} must be at least 2, got {choice!r}")
        if ordered:
            return TimeSeriesCV(count)
        return StratifiedKFoldCV(count, seed) if stratify else KFoldCV(count, True, seed)
    if type(choice) is LeaveOneOut or (isinstance(choice, str) and choice.strip().lower() == "loo"):
        return "loo"
    if isinstance(choice, str):
        kind = CVFactory.get_class(choice)
        return kind(**accepted(kind, {"n_splits": count, "random_state": seed}))
    if hasattr(choice, "split"):
        return choice
    if isinstance(choice, Iterable):
        return list(choice)
    raise ValueError(f"{name} must be a number, a name, a splitter or index pairs, got {choice!r}")


def pairs(splitter: Any, sample: Sample, name: str) -> Iterator[Pair]:
    """The checked (train, validation) rows of each fold."""
    splits: Iterable[Any]
    if isinstance(splitter, str):
        splits = LeaveOneOut().split(sample.index)
    elif isinstance(splitter, list):
        splits = splitter
    elif sample.copied and not isinstance(splitter, PredefinedSplit):
        # The splitter divides the distinct rows, and each takes its copies along.
        groups = np.asarray(sample.groups)
        distinct = np.sort(np.unique(groups, return_index=True)[1])
        once = replace(sample.take(distinct), groups=None, copied=False)
        splits = (
            [np.isin(groups, groups[distinct[side]]) for side in fold]
            for fold in pairs(splitter, once, name)
        )
    else:
        offered = {} if sample.groups is None else {"groups": sample.groups}
        with warnings.catch_warnings():
            # We keep groups apart ourselves.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = splitter.split(sample.X, sample.y, **accepted(splitter.split, offered))
    for train, held_out in splits:
        yield _row_numbers(train, len(sample), name), _row_numbers(held_out, len(sample), name)


def among(splitter: Any, voters: Indices, rows: int) -> Any:
    """Folds that name rows of X, renumbered for the rising `voters` among those `rows`."""
    if len(voters) == rows or not isinstance(splitter, list | PredefinedSplit):
        return splitter
    folds = []
    for fold in splitter if isinstance(splitter, list) else splitter.split():
        train, held_out = (_row_numbers(side, rows, "cv") for side in fold)
        if len(missing := np.setdiff1d(held_out, voters)):
            raise ValueError(f"cv scores row {missing[0]}, which no fold of cross_fit holds out")
        train = train[np.isin(train, voters)]
        folds.append((np.searchsorted(voters, train), np.searchsorted(voters, held_out)))
    return folds


def declares_time_order(splitter: Any) -> bool:
    return isinstance(splitter, TimeSeriesSplit | TimeSeriesCV)


def keeps_time_order(splitter: Any, sample: Sample) -> bool:
    """Whether every fold trains on earlier rows only."""
    if isinstance(splitter, str | KFoldCV):
        return False
    folds = splitter if isinstance(splitter, list) else pairs(splitter, sample, "cv")
    count = 0
    for train, held_out in folds:
        if np.size(train) == 0 or np.size(held_out) == 0 or np.max(train) >= np.min(held_out):
            return False
        count += 1
    return count > 0


def make_folds(splitter: Any, sample: Sample, scored: NDArray[np.bool_] | None) -> Folds:
    rows = len(sample)
    if isinstance(splitter, str):
        if rows < 2:
            raise ValueError(f"leave-one-out needs 2 aggregation rows, got {rows} sample(s)")
        return Folds(rows, np.arange(rows), np.arange(1, rows + 1), {}, scored, sample.groups)
    voters, groups = {}, None
    if isinstance(splitter, KFoldCV) and not overrides(splitter, KFoldCV, "split"):
        held_out = splitter.held_out(rows, sample.y, sample.groups)
    else:
        held_out, listed, groups = [], 0, sample.groups
        for fold, (train, validation) in enumerate(pairs(splitter, sample, "cv")):
            held_out.append(validation)
            if (np.bincount(np.concatenate([train, validation]), minlength=rows) != 1).any():
                voters[fold] = train
            listed += len(validation) + len(voters.get(fold, ())) + 100
            require_entries(listed, "the folds of cv")
        if not held_out:
            raise ValueError("cv gave no folds")
    ends = np.cumsum([len(validation) for validation in held_out])
    return Folds(rows, np.concatenate(held_out), ends, voters, scored, groups)


def _row_numbers(rows: Any, count: int, name: str) -> Indices:
    given = np.asarray(rows)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or len(given) == 0 or given.dtype.kind not in "iu":
        raise ValueError(f"each side of a fold of {name} must be a non-empty list of row numbers")
    if given.min() < 0 or given.max() >= count:
        raise ValueError(f"{name} has row numbers outside the {count} rows that it divides")
    return given.astype(np.intp)
