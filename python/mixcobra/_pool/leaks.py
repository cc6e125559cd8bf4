"""Refuses a frozen model that was trained on the rows that it is to be judged on.

Such a model reproduces y, but so does an exact model of noise-free data. What tells them apart is
that the rows are special points of a model that memorised them: it spikes there, or is flat there
and steps nearby. So its second differences at the rows are compared with those a little way off.
"""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._data import Table, take
from .._data.arrays import Floats
from .._data.columns import fingerprints
from .._data.tables import is_frame, is_pandas, is_plain

_ROWS, _DIRECTIONS = 1000, 4
#: Steps as shares of the way to another row; the right one depends on how dense the rows are.
_STEPS = (0.1, 0.02, 0.002)
#: In standard errors. A model that never saw the rows gets there once in a million times.
_EVIDENCE = 5.0


def memorised(predict: Callable[[Table], Floats], X: Table, truth: Floats, classes: bool) -> bool:
    """`truth` is shaped like the predictions: values, or indicators of the classes."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(truth))[:_ROWS]
    X, truth = take(X, rows), truth[rows]
    at_rows, size = predict(X), truth.std()
    right = at_rows.argmax(axis=1) == truth.argmax(axis=1)
    close = np.abs(at_rows - truth).max(axis=1) < 0.01 * size
    if not (right.mean() > 0.99 if classes else close.mean() > 0.5):
        return False
    if not (is_frame(X) or is_plain(X)):
        return False
    inputs = fingerprints(X)
    # Rows of discrete columns are special points of any model.
    moving = [
        place
        for place in _float_columns(X)
        if len(np.unique(inputs[:, place])) > min(len(rows) / 2, 30)
    ]
    for step in _STEPS if moving else ():
        signs, rough = np.zeros(len(rows)), 0.0
        for _ in range(_DIRECTIONS):
            ways = np.nan_to_num(random.permutation(inputs) - inputs)
            ways *= step * random.choice([-1, 1], (len(rows), 1))
            a, c, d, e = (predict(_moved(X, inputs + t * ways, moving)) for t in (-1, 1, 2, 3))
            here, nearby = np.abs(a + c - 2 * at_rows).sum(1), np.abs(c + e - 2 * d).sum(1)
            signs += np.sign(here - nearby) * (np.abs(here - nearby) > 1e-5 * size)
            rough += np.mean(here > 0.1 * size) / _DIRECTIONS
        evidence = signs.sum() / (np.sqrt((signs**2).sum()) or 1.0)
        # Classes with a margin between them are flat at the rows too, but hardly ever step there.
        if evidence > _EVIDENCE or (evidence < -_EVIDENCE and rough > 0.05):
            return True
    return False


def _float_columns(X: Table) -> list[int]:
    if not is_frame(X):
        return list(range(X.shape[1])) if X.dtype.kind == "f" else []
    dtypes = nw.from_native(X, eager_only=True).schema.values()
    return [place for place, dtype in enumerate(dtypes) if dtype.is_float()]


def _moved(X: Table, inputs: Floats, places: list[int]) -> Any:
    if is_frame(X) and not is_pandas(X):
        frame = nw.from_native(X, eager_only=True)
        names, backend = frame.columns, frame.implementation
        moved = [nw.new_series(names[own], inputs[:, own], backend=backend) for own in places]
        return frame.with_columns(*moved).to_native()
    X = X.copy()
    if is_frame(X):
        X.isetitem(places, inputs[:, places])
    else:
        X[:, places] = inputs[:, places]
    return X
