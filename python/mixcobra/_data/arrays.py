"""Array types, and the conversion of users' numbers to what the engine reads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._mixcobra import MAX_MATRIX_ENTRIES
from .arrow import with_plain_arrow_types

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Labels = NDArray[Any]


def as_array(values: ArrayLike, name: str) -> Labels:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: fill or drop them")
    return np.asarray(values if type(values) is np.ndarray else with_plain_arrow_types(values))


def as_floats(values: ArrayLike, name: str, ndim: int | None = None) -> Floats:
    """Aligned float64 values, copied only if they are not that already."""
    try:
        array = as_array(values, name)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got dtype {array.dtype}")
        array = array.astype(np.float64, copy=not array.flags.aligned)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D, got shape {array.shape}")
    return array


def require_finite(values: Floats, name: str) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return values


def require_entries(count: int, what: str) -> None:
    if count > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"{what} would have {count:,} entries, above the limit of {MAX_MATRIX_ENTRIES:,}"
        )


def or_ones(weights: Floats | None, count: int) -> Floats:
    return np.ones(count) if weights is None else weights


def code_labels(labels: ArrayLike, classes: Labels) -> Indices:
    """The position of each label in `classes`, or -1."""
    values = as_array(labels, "y")
    positions = {label: code for code, label in enumerate(classes.tolist())}
    if values.dtype == object:
        codes = [positions.get(label, -1) for label in values.ravel().tolist()]
        return np.array(codes, dtype=np.intp).reshape(values.shape)
    distinct, inverse = np.unique(values, return_inverse=True)
    known = np.array([positions.get(label, -1) for label in distinct.tolist()], dtype=np.intp)
    return known[inverse].reshape(values.shape)


def one_hot(codes: Indices, count: int) -> Floats:
    """A last axis of `count` indicators; all zero for the code -1."""
    indicators: Floats = (codes[..., None] == np.arange(count)).astype(np.float64)
    return indicators


def batches(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
