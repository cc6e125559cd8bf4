"""Divides rows into bands by one column, for the displays that take `by`."""

from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Labels
from .._data.settings import require_integer
from .._data.tables import Table, column_names, require_aligned
from .base import number


class Bands(NamedTuple):
    #: What the rows were divided by.
    title: str
    names: list[str]
    #: The band of each row.
    codes: Labels


def bands_by(X: Table, by: Any, n_bins: int) -> Bands:
    """`by` is the name or position of a column of `X`, or one value for each row."""
    from sklearn.utils import _safe_indexing

    if isinstance(by, str | int | np.integer):
        table = np.asarray(X, dtype=object) if isinstance(X, list) else X
        try:
            place = column_names(X).index(by) if isinstance(by, str) else by
            values = _safe_indexing(table, place, axis=1)
        except (ValueError, IndexError, KeyError) as error:
            raise ValueError(f"by={by!r} is not a column of X") from error
        title = getattr(values, "name", by if isinstance(by, str) else f"column {by}")
    else:
        require_aligned(X=X, by=by)
        values, title = by, getattr(by, "name", None) or ""
    if np.shape(values) != np.shape(X)[:1]:
        raise ValueError(f"by must have one value for each row of X, got shape {np.shape(values)}")
    return bands_of(values, str(title), n_bins)


def bands_of(values: Any, title: str, n_bins: int) -> Bands:
    """Numbers and dates are cut at their quantiles. The rarest levels of text share a band."""
    import pandas as pd

    n_bins = require_integer(n_bins, "n_bins", 2)
    column = pd.Series(values if isinstance(values, pd.Series) else np.asarray(values))
    codes, levels = pd.factorize(column.infer_objects(), sort=True)
    names, known = [_name(level) for level in levels], codes >= 0
    counts = np.bincount(codes[known])
    if len(levels) > n_bins:
        if levels.dtype.kind in "iufMm":
            middles = (np.cumsum(counts) - counts / 2) / counts.sum()
            merged = np.unique((middles * n_bins).astype(int), return_inverse=True)[1]
            ends = [np.flatnonzero(merged == band)[[0, -1]] for band in range(merged.max() + 1)]
            names = [" to ".join(dict.fromkeys([names[low], names[high]])) for low, high in ends]
        else:
            kept = np.sort(np.argsort(-counts, kind="stable")[: n_bins - 1])
            merged = np.full(len(levels), len(kept))
            merged[kept] = np.arange(len(kept))
            names = [*(names[level] for level in kept), "(others)"]
        codes = merged[codes]
    return Bands(
        title, names if known.all() else [*names, "(missing)"], np.where(known, codes, len(names))
    )


def _name(level: Any) -> str:
    if isinstance(level, float | np.floating):
        return number(float(level))
    return str(level).removesuffix(" 00:00:00")
