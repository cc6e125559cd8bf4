"""Bar charts: the models' held-out errors, and the rows behind a prediction."""

from typing import Any, Self

import numpy as np

from .._annotations import Axes, Series
from .._data.arrays import Floats, Labels
from .._data.settings import require_integer
from .._data.tables import Table, require_aligned, take
from .base import ACCENT, MUTED, Display, draw_bars, number
from .models import MOST_MODELS, PROCESS, fold, has_process

_UNUSED = "#d9dee3"


class HeldOutErrorDisplay(Display):
    """Each base model's held-out error beside the ensemble's, from the least to the largest.

    Parameters
    ----------
    errors : Series
        By model, with the ensemble last. Its name is that of the metric.
    weights : Series, optional
        A local stack's global weights, with its Gaussian process's as "expert".
    n_models : int
        The most models to name. Where there are more, one bar stands for the worst and the unused.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import GradientCOBRA, HeldOutErrorDisplay
    >>> model = GradientCOBRA(["ridge", "svr"]).fit(*make_friedman1(200, random_state=0))
    >>> HeldOutErrorDisplay.from_estimator(model).errors.index.tolist()
    ['ridge', 'svr', 'ensemble']
    """

    __module__ = "mixcobra"

    def __init__(
        self, errors: Series, weights: Series | None = None, n_models: int = MOST_MODELS
    ) -> None:
        self.errors = errors
        self.weights = weights
        self.n_models = n_models

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        metric: str | None = None,
        n_models: int = MOST_MODELS,
        output: int = 0,
        ax: Axes | None = None,
    ) -> Self:
        """Plots a column of `held_out_errors_`.

        Parameters
        ----------
        estimator : fitted estimator
        metric : str, optional
            The column; by default the RMSE or the Brier score.
        n_models : int
            The most models to name.
        output : int
            Which of several outputs to show.
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        HeldOutErrorDisplay
            Its `errors` holds every model's number.
        """
        table = estimator.held_out_errors_
        if metric is not None and metric not in table:
            raise ValueError(f"metric must be one of {list(table)}, got {metric!r}")
        weights = getattr(estimator, "weights_", None)
        several = table.index.nlevels > 1
        output = require_integer(output, "output", 0, table.index[-1][0] if several else 0)
        if several:
            table, weights = table.loc[output], None if weights is None else weights.loc[output]
        if weights is not None and not has_process(estimator):
            weights = weights.iloc[:-1]
        return cls(table[metric or table.columns[1]], weights, n_models).plot(ax)

    def _bars(self) -> list[tuple[str, float, str, str]]:
        """Each bar's name, length, colour and note."""
        *names, ensemble = map(str, self.errors.index)
        errors = self.errors.to_numpy(np.float64)
        weights = None if self.weights is None else self.weights.to_numpy(np.float64)
        used = np.ones(len(names), bool) if weights is None else weights[: len(names)] != 0
        most = require_integer(self.n_models, "n_models", 1)
        named, others, name = fold(np.argsort(errors[:-1], kind="stable"), used, most)
        bars: list[tuple[str, float, str, str]] = []
        for model in named:
            note = "" if weights is None else f" (weight {weights[model]:z.2f})"
            colour = MUTED if used[model] else _UNUSED
            bars.append((names[model], errors[model], colour, number(errors[model]) + note))
        if len(others):
            least, largest = errors[others[0]], np.nanmax(errors[others])
            bars.append((name, least, _UNUSED, f"{number(least)} to {number(largest)}"))
        if weights is not None and len(weights) > len(names):
            bars.append((PROCESS, 0.0, MUTED, f"not scored alone (weight {weights[-1]:z.2f})"))
        return [*bars, (ensemble, float(errors[-1]), ACCENT, number(errors[-1]))]

    def _draw(self, ax: Axes) -> None:
        names, lengths, colours, notes = zip(*self._bars(), strict=True)
        draw_bars(ax, list(names), np.array(lengths), colours, list(notes))
        if self.weights is not None:
            ax.margins(x=0.5)
        ax.set_xlabel(f"held-out {self.errors.name}", parse_math=False)


class NeighborsDisplay(Display):
    """The training rows behind one prediction, with their weights and targets.

    Parameters
    ----------
    index, weights, targets : arrays
        One query's part of an `Explanation`.
    title : str

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import GradientCOBRA, NeighborsDisplay
    >>> X, y = make_friedman1(200, random_state=0)
    >>> model = GradientCOBRA(["ridge", "svr"]).fit(X, y)
    >>> len(NeighborsDisplay.from_estimator(model, X, query=7, n_neighbors=5).weights)
    5
    """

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
        output: int = 0,
        pred_X: Table | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Explains one row of `X`.

        Parameters
        ----------
        estimator : fitted estimator
        X : table
        query : int
            The row's position.
        n_neighbors : int
            The most training rows to show.
        output : int
            Which of several outputs to explain.
        pred_X : predictions, optional
            The base predictions, as in `predict`.
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        NeighborsDisplay
        """
        row = require_integer(query, "query", 0, np.shape(X)[0] - 1)
        # Only the estimator knows whether a list of predictions goes by rows or by models.
        if hasattr(X, "shape") and (pred_X is None or hasattr(pred_X, "shape")):
            require_aligned(X=X, pred_X=pred_X)
            only, row = np.array([row]), 0
            X, pred_X = take(X, only), None if pred_X is None else take(pred_X, only)
        found = estimator.explain(X, n_neighbors, pred_X, output=output)
        support = (
            "no neighbour in reach"
            if found.fallback[row]
            else f"{found.effective_neighbors[row]:,.1f} effective neighbours"
        )
        predicted = np.ravel(estimator.predict(X, pred_X)[row])[output]
        title = f"Prediction {number(predicted)}, from {support}"
        return cls(found.index[row], found.weights[row], found.targets[row], title).plot(ax)

    def _draw(self, ax: Axes) -> None:
        draw_bars(
            ax,
            list(self.index),
            self.weights,
            MUTED,
            [f"y = {number(target)}" for target in self.targets],
        )
        ax.set(xlabel="share of the weight", ylabel="training row")
        ax.set_title(self.title, parse_math=False)
