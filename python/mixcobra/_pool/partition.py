"""Which rows train the base models, which vote, and which are scored."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _mixcobra
from .._data import Sample, Training
from .._data.arrays import Labels, code_labels, or_ones
from .._data.columns import fingerprints, has_only_numbers
from ..core.cv import KFoldCV, TimeSeriesCV
from ..core.splitters import OverlapSplitter
from .folds import (
    Folds,
    Pair,
    among,
    as_splitter,
    declares_time_order,
    keeps_time_order,
    make_folds,
    pairs,
)


@dataclass(frozen=True)
class Partition:
    #: Fits the base models that predict new rows; None when predictions are given.
    train: Sample | None
    voters: Sample
    #: What made the voters' folds.
    splitter: Any
    folds: Folds
    #: With cross-fitting, the folds of `train` that give the voters' predictions.
    cross_fit_folds: list[Pair]
    #: The rows of X, with each row's copies in its group.
    sample: Sample


@dataclass(frozen=True)
class SplitSettings:
    """An estimator's settings that divide the rows."""

    seed: int
    cv: Any = None
    n_cv: int = 5
    cross_fit: Any = None
    split_ratio: float = 0.5
    overlap: float = 0.0
    #: What `cv=None` stands for, where there is no time order.
    default_cv: Any = None
    #: Whether the rows are declared to be in time order.
    ordered: bool = False

    def partition(self, training: Training) -> Partition:
        sample, explicit = training.sample, training.explicit
        given, stratify = training.layout is not None, training.classes is not None
        cross_fits = self.cross_fit is not None and not given and explicit is None
        splitter, cross_fitter, ordered = self._splitters(explicit or sample, stratify, cross_fits)
        if not ordered:
            sample, explicit = _with_copies_grouped(training)
        train, cross_fit_folds, share = None, [], 1.0
        unseen: Any = np.True_
        if given:
            voters = sample.copy()
        elif explicit is not None:
            train, voters = sample.copy(), explicit.copy()
        elif cross_fits:
            _require_rows(cross_fitter, len(sample), "cross-fitting", 1.0)
            cross_fit_folds = [
                _apart(fold, sample) for fold in pairs(cross_fitter, sample, "cross_fit")
            ]
            if not cross_fit_folds:
                raise ValueError("cross_fit gave no folds")
            held_out = np.unique(np.concatenate([rows for _, rows in cross_fit_folds]))
            train, voters = sample.copy(), sample.take(held_out)
            splitter = among(splitter, held_out, len(sample))
        else:
            ratio, overlap = self.split_ratio, self.overlap
            cutter = OverlapSplitter(ratio, overlap, not ordered, self.seed, stratify)
            first, second = cutter.split(sample.X, sample.y, groups=sample.groups)
            if len(first) == 0:
                raise ValueError(
                    f"split_ratio={ratio} of {len(sample)} sample(s) leaves base models no rows"
                )
            train, voters = sample.take(first), sample.take(second)
            unseen, share = ~np.isin(second, first), 1 - ratio + overlap / 2
        if train is not None and not cross_fits and train.groups is not None:
            seen = train.groups[or_ones(train.weights, len(train)) > 0]
            unseen = unseen & ~np.isin(np.asarray(voters.groups), seen)
        _require_rows(splitter, len(voters), "cross-validation", share)
        if not unseen.any():
            raise ValueError("no aggregation row can be scored: base models see each or its group")
        if voters.weights is not None and not voters.weights.any():
            raise ValueError("sample_weight is zero on all the aggregation rows")
        folds = make_folds(splitter, voters, None if unseen.all() else np.asarray(unseen))
        return Partition(train, voters, splitter, folds, cross_fit_folds, sample)

    def _splitters(self, sample: Sample, stratify: bool, cross_fits: bool) -> tuple[Any, Any, bool]:
        """The splitters of `cv` and `cross_fit`, and whether time order is declared."""
        choices = {"cv": self.cv} | ({"cross_fit": self.cross_fit} if cross_fits else {})
        # A count follows the other settings; a splitter has an order of its own.
        splitters = {
            name: as_splitter(choice, name, self.n_cv, self.seed, stratify, False)
            for name, choice in choices.items()
            if not (choice is None or isinstance(choice, numbers.Integral))
        }
        ordered = self.ordered or any(map(declares_time_order, splitters.values()))
        for name, splitter in splitters.items():
            if ordered and not keeps_time_order(splitter, sample):
                raise ValueError(
                    f"half_life puts the rows in time order, which {name} must keep"
                    if self.ordered
                    else "cv and cross_fit must both keep time order, or neither"
                )
        if self.cv is None and not ordered:
            choices["cv"] = self.default_cv
        for name in choices.keys() - splitters.keys():
            splitters[name] = as_splitter(
                choices[name], name, self.n_cv, self.seed, stratify, ordered
            )
        return splitters["cv"], splitters.get("cross_fit"), ordered


def _with_copies_grouped(training: Training) -> tuple[Sample, Sample | None]:
    """X's and X_l's rows, with the copies and near-copies of each row in its group."""
    sample, explicit, classes = training.sample, training.explicit, training.classes
    if explicit is None:
        return _group_copies([sample], classes)[0], None
    if sample.inputs is not None or has_only_numbers(sample.X):
        train, voters = _group_copies([sample, explicit], classes)
        seen = np.asarray(train.groups)
        if train is sample or np.isin(np.asarray(voters.groups), seen).mean() < 0.5:
            return train, voters
    # The user has asked to train on voters, or the two tables' numbers cannot be compared.
    return sample, explicit if sample.groups is not None else _group_copies([explicit], classes)[0]


def _group_copies(samples: list[Sample], classes: Labels | None) -> list[Sample]:
    def joined(arrays: list[Any]) -> Any:
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    y = joined([sample.y for sample in samples])
    targets = y if classes is None else code_labels(y, classes).astype(np.float64)
    ungrouped = samples[0].groups is None
    groups = _mixcobra.group_copies(
        joined(
            [
                fingerprints(sample.X) if sample.inputs is None else sample.inputs
                for sample in samples
            ]
        ),
        targets.reshape(len(y), -1),
        None if classes is None else len(classes),
        joined([or_ones(sample.weights, len(sample)) for sample in samples]),
        None if ungrouped else joined([sample.groups for sample in samples]),
    )
    if groups is None:
        return samples
    parts = np.split(groups, np.cumsum([len(sample) for sample in samples[:-1]], dtype=np.intp))
    return [
        replace(sample, groups=part, copied=ungrouped)
        for sample, part in zip(samples, parts, strict=True)
    ]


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
