"""Users' tables, targets and per-row values, as they really hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .. import _mixcobra
from .arrays import Floats, Indices, Labels, as_array, as_floats, require_finite

#: A pandas or polars DataFrame, a CSR matrix, or an array.
Table = Any


def is_frame(X: Table) -> bool:
    return hasattr(X, "shape") and hasattr(X, "columns")


def as_table(X: Any, name: str, accept_sparse: bool) -> Table:
    """Frames stay as they are, for the base models. So does a list of documents."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub":
        return X
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(f"{name} is empty: it has shape {X.shape}")
        return X
    if sparse.issparse(X):
        if not accept_sparse:
            raise TypeError(
                f"{name} is sparse, but this estimator needs dense rows: pass {name}.toarray(), "
                "or use an estimator that compares only predictions"
            )
        return check_array(X, "csr", dtype=None, ensure_all_finite=False, input_name=name)
    array = as_array(X, name)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} is an array of dates or durations: put them in a DataFrame")
    if accept_sparse and array.ndim == 1 and len(array) > 0 and isinstance(array[0], str):
        return array
    return check_array(array, dtype=None, ensure_all_finite=False, input_name=name)


def take(X: Table, rows: Indices | slice) -> Table:
    """Some rows. Numeric arrays become C-ordered float64, whatever they were."""
    if not isinstance(X, np.ndarray):
        return _safe_indexing(X, rows)
    return np.require(X[rows], np.float64, ["C", "A", "E"]) if X.dtype.kind in "fiub" else X[rows]


def column_names(X: Table) -> list[str]:
    """The names of a frame's columns, if they are all strings."""
    names = list(X.columns) if is_frame(X) else []
    return names if all(isinstance(name, str) for name in names) else []


def require_columns(X: Table, names: list[str], what: str) -> None:
    if names and column_names(X) not in ([], names):
        raise ValueError(
            f"{what} has the columns {column_names(X)}, but the model was fitted on {names}"
        )


def as_predictions_matrix(given: Table, name: str, rows: int) -> Labels:
    predictions = as_array(given, name)
    if predictions.ndim == 0 or len(predictions) != rows or predictions.size == 0:
        raise ValueError(
            f"{name} must have one row for each of X's {rows}, got shape {predictions.shape}"
        )
    # A vector is one model, and rows by models by classes is flattened.
    return predictions.reshape(rows, -1)


def as_vector(y: Any, name: str) -> Labels:
    if y is None:
        raise ValueError(f"this estimator requires y to be passed, but the target {name} is None")
    vector = as_array(y, name)
    return vector if vector.ndim == 1 else column_or_1d(vector, warn=True)


def as_values(y: Any, name: str) -> Floats:
    vector = as_vector(y, name)
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    values = require_finite(as_floats(vector, name), name)
    size = np.abs(values).max(initial=0)
    if size > _mixcobra.MAX_VALUE or 0 < size < 1 / _mixcobra.MAX_VALUE:
        raise ValueError(
            f"the largest size in {name} is {size:g}: rescale it to between 1e-100 and 1e100"
        )
    return values


def as_labels(y: Any, name: str) -> Labels:
    labels = as_vector(y, name)
    if labels.dtype == object:
        kinds = {isinstance(label, str) for label in labels}
        if len(kinds) > 1:
            raise ValueError(f"{name} mixes strings with missing values or other types")
        if kinds == {False}:
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        require_finite(labels, name)
    if labels.dtype.kind not in "SUiub":
        check_classification_targets(labels)
    return labels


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

    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups must have shape ({rows},), got {labels.shape}")
    codes: Indices = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise ValueError("groups has missing values")
    return codes


@dataclass(frozen=True)
class Sample:
    """Rows with all that belongs to them."""

    X: Table
    y: Labels
    weights: Floats | None
    groups: Indices | None
    #: What the caller calls each row: a pandas index, or its position.
    index: Labels

    @classmethod
    def of(cls, X: Table, y: Labels, weights: Floats | None, groups: Indices | None) -> "Sample":
        if X.shape[0] != len(y):
            raise ValueError(
                f"inconsistent numbers of samples: {X.shape[0]} rows and {len(y)} targets"
            )
        index = np.asarray(X.index) if is_frame(X) and hasattr(X, "index") else np.arange(len(y))
        return cls(X, y, weights, groups, index)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "Sample":
        """A copy of some rows, which the caller's later changes cannot reach."""
        return Sample(
            take(self.X, rows),
            self.y[rows],
            None if self.weights is None else self.weights[rows],
            None if self.groups is None else self.groups[rows],
            self.index[rows],
        )

    def copy(self) -> "Sample":
        return self.take(np.arange(len(self)))
