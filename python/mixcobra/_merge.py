"""Merges voters that no kernel can tell apart. A few models' labels take few distinct values."""

import dataclasses

import numpy as np

from ._data.arrays import Floats, Indices
from ._engine import Engine
from ._pool.folds import Folds


def distinct_rows(table: Floats) -> tuple[Indices, Indices]:
    """The first row of each kind, and the kind of each row."""
    as_bytes = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
    _, first_rows, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return first_rows, kinds


def merged(engine: Engine, folds: Folds) -> tuple[Engine, Folds]:
    """One row of summed weight for each fold, class and vector of predictions.

    A weight multiplies both the votes and the loss, so every score stays the same.
    """
    rows = len(engine)
    partition = len(folds.held_out) == rows and np.bincount(folds.held_out).max() == 1
    if not partition or folds.voters or folds.groups is not None:
        return engine, folds
    fold_of = np.empty(rows)
    fold_of[folds.held_out] = np.searchsorted(folds.ends, np.arange(rows), side="right")
    scored = np.ones(rows, bool) if folds.scored is None else folds.scored
    kept, kinds = distinct_rows(
        np.column_stack([fold_of, scored, engine.outcomes[0], engine.rows.predictions])
    )
    # Folds of one row would be scored as leave-one-out is.
    if len(kept) == len(folds):
        return engine, folds
    weights = np.bincount(kinds, engine.weights).astype(np.float64)
    small = dataclasses.replace(
        engine, rows=engine.rows.take(kept), targets=engine.targets[kept], weights=weights
    )
    order = np.argsort(fold_of[kept], kind="stable")
    ends = np.searchsorted(fold_of[kept][order], np.arange(len(folds)), side="right")
    return small, Folds(len(kept), order, ends, scored=scored[kept])
