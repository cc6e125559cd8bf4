"""Bar charts: the models' held-out errors, and the rows behind a prediction."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._data.arrays import Floats, Labels
from .._data.sample import Table
from .._data.settings import require_integer
from .base import ACCENT, MUTED, Display, draw_bars, number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class HeldOutErrorDisplay(Display):
    """Each base model's held-out error beside the ensemble's."""

    __module__ = "mixcobra"

    def __init__(self, errors: "pd.Series[float]") -> None:
        self.errors = errors

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, metric: str | None = None, ax: "Axes | None" = None
    ) -> Self:
        """Plots a column of `held_out_errors_`; by default the RMSE or the Brier score."""
        table = estimator.held_out_errors_
        if metric is not None and metric not in table:
            raise ValueError(f"metric must be one of {list(table)}, got {metric!r}")
        return cls(table[metric or table.columns[1]]).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        values = np.asarray(self.errors, dtype=np.float64)
        colours = [MUTED] * (len(values) - 1) + [ACCENT]
        draw_bars(ax, list(self.errors.index), values, colours, [number(value) for value in values])
        ax.set_xlabel(f"held-out {self.errors.name}", parse_math=False)


class NeighborsDisplay(Display):
    """The training rows behind one prediction, with their weights and targets."""

    __module__ = "mixcobra"

    def __init__(self, index: Labels, weights: Floats, targets: Labels, title: str) -> None:
        self.index = index
        self.weights = weights
        self.targets = targets
        self.title = title

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        *,
        query: int = 0,
        n_neighbors: int = 10,
        pred_X: Table | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Explains the row of `X` at the position `query`."""
        from sklearn.utils import _safe_indexing

        row = [require_integer(query, "query", 0, np.shape(X)[0] - 1)]
        X, pred_X = _safe_indexing(X, row), None if pred_X is None else _safe_indexing(pred_X, row)
        found = estimator.explain(X, n_neighbors, pred_X=pred_X)
        support = (
            "no neighbour in reach"
            if found.fallback[0]
            else f"{found.effective_neighbors[0]:,.1f} effective neighbours"
        )
        title = f"Prediction {number(estimator.predict(X, pred_X)[0])}, from {support}"
        return cls(found.index[0], found.weights[0], found.targets[0], title).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        draw_bars(
            ax,
            list(self.index),
            self.weights,
            MUTED,
            [f"y = {number(target)}" for target in self.targets],
        )
        ax.set(xlabel="share of the weight", ylabel="training row")
        ax.set_title(self.title, parse_math=False)
