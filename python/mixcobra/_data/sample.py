"""Targets, weights and groups, and rows with all that belongs to them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .. import _mixcobra
from .arrays import Floats, Indices, Labels, as_array, as_floats, require_finite
from .tables import Table, take


def as_values(y: Any, name: str) -> Floats:
    """Finite targets, of shape (rows,) or (rows, outputs)."""
    given = _as_targets(y, name, several=True)
    if given.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    values = require_finite(as_floats(given, name), name)
    for size in np.ravel(np.abs(values).max(axis=0, initial=0)):
        if size > _mixcobra.MAX_VALUE or 0 < size < 1 / _mixcobra.MAX_VALUE:
            raise ValueError(
                f"the largest size in {name} is {size:g}: rescale it to between 1e-100 and 1e100"
            )
    return values


def as_labels(y: Any, name: str) -> Labels:
    """Class labels of any one type."""
    labels = _as_targets(y, name, several=False)
    if labels.dtype.kind in "OmM":
        import pandas as pd

        kinds = {isinstance(label, str) for label in labels}
        if len(kinds) > 1:
            raise ValueError(f"{name} mixes strings with missing values or other types")
        if pd.isna(labels).any():
            raise ValueError(f"{name} contains NaN or other missing values: drop those rows")
        if kinds == {False} and labels.dtype == object:
            plain = np.array(labels.tolist())
            labels = plain if plain.ndim == 1 else labels
    if labels.dtype.kind in "fc":
        check_classification_targets(require_finite(labels, name))
    return labels


def _as_targets(y: Any, name: str, several: bool) -> Labels:
    if y is None:
        raise ValueError(f"this estimator requires y to be passed, but the target {name} is None")
    targets = as_array(y, name)
    if targets.ndim == 1 or (several and targets.ndim == 2 and targets.shape[1] > 1):
        return targets
    return np.asarray(column_or_1d(targets, warn=not several))


def as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weights.shape}")
    if (require_finite(weights, "sample_weight") < 0).any():
        raise ValueError("sample_weight has negative values")
    if not weights.any():
        raise ValueError("sample_weight must hold at least one non-zero weight")
    return weights


def as_groups(groups: ArrayLike | None, rows: int) -> Indices | None:
    """Numbers the groups by first appearance, so that their names never change a split."""
    if groups is None:
        return None
    import pandas as pd

    labels = as_array(groups, "groups")
    if labels.shape != (rows,):
        raise ValueError(f"groups must have shape ({rows},), got {labels.shape}")
    codes: Indices = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise ValueError("groups has missing values")
    return codes


@dataclass(frozen=True)
class Sample:
    """Rows with all that belongs to them."""

    #: As it came, for the base models.
    X: Table
    y: Labels
    weights: Floats | None
    groups: Indices | None
    #: What the caller calls each row: a pandas index, or its position.
    index: Labels
    #: X as `read_columns` gives it; None where the estimator does not compare inputs.
    inputs: Floats | None = None
    #: The base predictions, as `read_predictions` gives them, once they are known.
    predictions: Floats | None = None
    #: Fit parameters for the base models. Those with an entry for each row follow the rows.
    params: dict[str, Any] = field(default_factory=dict)
    #: Whether `groups` only ties copies of a row together.
    copied: bool = False

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> Sample:
        """A copy of some rows, which the caller's later changes cannot reach."""
        arrays = {name: value[rows] for name, value in vars(self).items() if _is_array(name, value)}
        params = {
            name: _safe_indexing(value, rows) if has_rows(value, len(self)) else value
            for name, value in self.params.items()
        }
        return replace(self, X=take(self.X, rows), params=params, **arrays)

    def copy(self) -> Sample:
        return self.take(np.arange(len(self)))


def _is_array(name: str, value: Any) -> bool:
    return name != "X" and isinstance(value, np.ndarray)


def has_rows(value: Any, rows: int) -> bool:
    """Whether a fit parameter has an entry for each row."""
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return tuple(shape[:1]) == (rows,)
