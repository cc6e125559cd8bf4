"""The containers that X comes in: frames of any library, arrays, sparse matrices, documents."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from .arrays import Indices, as_array
from .arrow import with_plain_arrow_types

#: A pandas, polars or pyarrow frame, a CSR matrix, or an array.
Table = Any


def is_frame(X: Table) -> bool:
    return hasattr(X, "shape") and hasattr(X, "columns")


def is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc")


def is_plain(X: Table) -> bool:
    """Whether X is a matrix of numbers, which needs no reading."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"


def column_names(X: Table) -> list[str]:
    """A frame's column names as text; none for anything else."""
    return [str(name) for name in getattr(X, "column_names", X.columns)] if is_frame(X) else []


def as_table(X: Any, name: str, accept_sparse: bool) -> Table:
    """Frames stay as they are, for the base models. So do documents, with `accept_sparse`."""
    if is_plain(X) and X.size > 0:
        return X
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(f"{name} is empty: it has shape {X.shape}")
        names = column_names(X)
        if len(set(names)) < len(names):
            twice = next(label for label in names if names.count(label) > 1)
            raise ValueError(f"{name} has several columns named {twice!r}: rename or drop one")
        if len(names) == 1 and max(map(names[0].count, ";\t|")) > 1:
            raise ValueError(
                f"{name} has the one column {names[0]!r}: read its file with the right separator"
            )
        return X
    if sparse.issparse(X):
        if not accept_sparse:
            raise TypeError(
                f"{name} is sparse, but this estimator needs dense rows: pass {name}.toarray(), "
                "or use an estimator that compares only predictions"
            )
        return check_array(X, "csr", dtype=None, ensure_all_finite=False, input_name=name)
    if hasattr(X, "collect"):
        raise TypeError(f"{name} is a lazy frame: pass {name}.collect()")
    array = as_array(X, name)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} is an array of dates or durations: put them in a DataFrame")
    if array.dtype.kind == "U" and array.ndim == 2 and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # NumPy made text of the numbers beside it.
    if accept_sparse and array.ndim == 1 and len(array) > 0 and isinstance(array[0], str):
        return array
    return check_array(array, dtype=None, ensure_all_finite=False, input_name=name)


def check_features(estimator: Any, X: Table, reset: bool, name: str = "X") -> None:
    """Sets, or holds X to, the estimator's `n_features_in_` and `feature_names_in_`."""
    # scikit-learn's check takes longer than a whole prediction, so plain arrays skip it.
    if is_plain(X) and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return
    # So does a frame with the very columns of the fit.
    if not reset and column_names(X) == list(getattr(estimator, "feature_names_in_", [None])):
        return
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    # scikit-learn does not see the names of every frame, such as a pyarrow RecordBatch.
    if reset and is_frame(X) and not is_pandas(X):
        estimator.feature_names_in_ = np.array(column_names(X), dtype=object)
    require_columns(X, list(getattr(estimator, "feature_names_in_", [])), name)


def require_columns(X: Table, names: list[str], what: str) -> None:
    """Refuses other names than at fit. Mere positions match any names, but not a reordering."""
    given = column_names(X)
    if given and names and given != names:
        positions = [str(place) for place in range(len(names))]
        if positions not in (given, names) or sorted(given) == sorted(names):
            raise ValueError(f"{what} has the columns {given}, but the model was fitted on {names}")


def pandas_parts(given: Any) -> list[Any]:
    """The pandas object itself, or those in a list or dictionary that has one for each model."""
    # A one-row step calls this a dozen times, and the test for a mapping is slow.
    if given is None or isinstance(given, np.ndarray):
        return []
    items = list(given.values()) if isinstance(given, Mapping) else given
    listed = isinstance(items, list | tuple) and any(
        getattr(item, "shape", ()) for item in items[:1]
    )
    return list(filter(is_pandas, items if listed else [given]))


def require_aligned(**parts: Any) -> None:
    """Rows are matched by position, so pandas objects must not list them in different orders."""
    indexed = [(name, item.index) for name, part in parts.items() for item in pandas_parts(part)]
    for place, (name, index) in enumerate(indexed):
        for other, theirs in indexed[:place]:
            if len(index) == len(theirs) and not index.equals(theirs) and set(index) == set(theirs):
                raise ValueError(
                    f"the index of {name} is a reordering of that of {other}: align them with "
                    f"{name}.loc[{other}.index], or pass {name}.to_numpy() to match by position"
                )


def take(X: Table, rows: Indices | slice) -> Table:
    """Some rows, in the container and the dtype that they came in."""
    if isinstance(X, np.ndarray):
        return np.require(X[rows], X.dtype.newbyteorder("="), ["C", "A", "E"])
    X = with_plain_arrow_types(X)
    if is_frame(X) and not is_pandas(X):
        return nw.from_native(X, eager_only=True)[rows].to_native()
    return _safe_indexing(X, rows)
