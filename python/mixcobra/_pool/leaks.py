"""Detects a frozen model that was trained on the rows that are meant to be held out.

Such a model reproduces y, but so does an exact model of noise-free data. Two tests tell them apart:
training rows reach every leaf of a tree, and an interpolating model has a kink at each of them.
"""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.pipeline import Pipeline

from .._data import Table, take
from .._data.arrays import Floats
from .._data.columns import fingerprints
from .._data.tables import is_frame, is_pandas, is_plain

#: The rows, and the directions from each, of the test for kinks: about 50 small predictions.
_ROWS, _DIRECTIONS = 1000, 4
#: A column with more distinct values than this counts as continuous.
_LEVELS = 30
#: Where new rows are expected to miss this many leaves, P(none is missed) = exp(-14) < 1e-6.
_MISSED_LEAVES = 14
#: Step sizes, as shares of the distance to another row. Denser rows need smaller steps.
_STEPS = (0.1, 0.02, 0.002)
#: The sign test's threshold in standard errors, for a p-value under 1e-6.
_Z_THRESHOLD = 5.0


def memorised(
    model: Any, predict: Callable[[Table], Floats], X: Table, truth: Floats, classes: bool
) -> bool:
    """Whether the model was trained on X. `truth` holds the targets, one-hot for classes."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(truth))[:_ROWS]
    subset, truth = take(X, rows), truth[rows]
    predicted, spread = predict(subset), np.sqrt(truth.var(axis=0).mean())
    # Even on pure noise, a forest explains four fifths of its own rows' variance.
    if np.mean((predicted - truth) ** 2) < 0.3 * spread**2 and _fills_every_leaf(model, X):
        return True
    right = predicted.argmax(axis=1) == truth.argmax(axis=1)
    close = np.abs(predicted - truth).max(axis=1) < 0.01 * spread
    reproduces = right.mean() > 0.99 if classes else close.mean() > 0.5
    return bool(
        reproduces
        and (is_frame(X) or is_plain(X))
        and _has_kinks(predict, subset, predicted, spread)
    )


def _fills_every_leaf(model: Any, X: Table) -> bool:
    """Whether the rows reach all the leaves of a tree, of which new rows would miss many."""
    if isinstance(model, Pipeline):
        return _fills_every_leaf(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    trees = getattr(model, "estimators_", [model])
    if not (hasattr(model, "apply") and isinstance(trees, list) and hasattr(trees[0], "tree_")):
        return False
    tree = trees[0].tree_
    sizes = tree.n_node_samples[tree.children_left < 0]
    reached = np.unique(model.apply(X).reshape(X.shape[0], -1)[:, 0])
    missed_by_chance = np.exp(-X.shape[0] * sizes / sizes.sum()).sum()
    return bool(len(reached) == len(sizes) and missed_by_chance > _MISSED_LEAVES)


def _has_kinks(
    predict: Callable[[Table], Floats], X: Table, predicted: Floats, spread: float
) -> bool:
    """A sign test: whether second differences are larger at the rows than two steps away."""
    random, inputs = np.random.default_rng(0), fingerprints(X)
    # Any model may have kinks at the values of a discrete column, so those stay fixed.
    continuous = [
        place for place in _float_columns(X) if len(np.unique(inputs[:, place])) > _LEVELS
    ]
    for step in _STEPS if continuous else ():
        signs = np.zeros(len(inputs))
        for _ in range(_DIRECTIONS):
            offsets = np.nan_to_num(random.permutation(inputs) - inputs)
            offsets *= step * random.choice([-1, 1], (len(inputs), 1))
            a, c, d, e = (
                predict(_moved(X, inputs + t * offsets, continuous)) for t in (-1, 1, 2, 3)
            )
            excess = np.abs(a + c - 2 * predicted).sum(axis=1) - np.abs(c + e - 2 * d).sum(axis=1)
            signs += np.sign(excess) * (np.abs(excess) > 1e-5 * spread)
        if signs.sum() > _Z_THRESHOLD * np.sqrt((signs**2).sum()):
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
        moved = [nw.new_series(names[place], inputs[:, place], backend=backend) for place in places]
        return frame.with_columns(*moved).to_native()
    X = X.copy()
    if is_frame(X):
        X.isetitem(places, inputs[:, places])
    else:
        X[:, places] = inputs[:, places]
    return X
