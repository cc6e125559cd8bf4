"""A local stack's mean model weights, in bands of one column."""

from typing import Any, Self

import numpy as np

from .._annotations import Axes, DataFrame, Series
from .._data.settings import require_integer
from .._data.tables import Table
from .bands import bands_by, bands_of
from .base import Display
from .models import MOST_MODELS, PROCESS, fold, has_process

#: Beyond this share of the darkest colour, a cell's number is written in white.
_DARK = 0.6


class TrustDisplay(Display):
    """Each base model's mean weight in a local stack, in bands of one column.

    The heaviest model comes first, and the stack's Gaussian process last. The weights need not add
    up to 1.

    Parameters
    ----------
    weights : DataFrame
        Bands by models. The name of its index says what the bands divide.
    expert_weights : Series, optional
        The Gaussian process's weight in each band.
    n_models : int
        The most models to name. Where there are more, one column sums the lightest and the unused.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import LocalStackingRegressor, TrustDisplay
    >>> X, y = make_friedman1(300, noise=1, random_state=0)
    >>> model = LocalStackingRegressor(["ridge", "svr"], random_state=0).fit(X, y)
    >>> display = TrustDisplay.from_estimator(model, X, by=0, n_bins=4)
    >>> len(display.weights)
    4
    """

    __module__ = "mixcobra"

    def __init__(
        self, weights: DataFrame, expert_weights: Series | None = None, n_models: int = MOST_MODELS
    ) -> None:
        self.weights = weights
        self.expert_weights = expert_weights
        self.n_models = n_models

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        *,
        by: Any = None,
        n_bins: int = 8,
        n_models: int = MOST_MODELS,
        output: int = 0,
        pred_X: Table | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plots the `model_weights` of `estimator.explain(X)`.

        Parameters
        ----------
        estimator : fitted local stack
        X : table
            The queries.
        by : str, int or array, optional
            A column of `X`, or one value for each row; by default the prediction.
        n_bins : int
            The most bands.
        n_models : int
            The most models to name.
        output : int
            Which of several outputs to show.
        pred_X : table, optional
            The base predictions, as in `predict`.
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        TrustDisplay
            Its `weights` holds every model's numbers.
        """
        import pandas as pd

        found = estimator.explain(X, 1, pred_X, output=output)
        if (weights := found.model_weights) is None:
            raise ValueError(
                f"this {type(estimator).__name__} weighs rows, not models: "
                "use NeighborsDisplay, or a local stack"
            )
        if by is None:
            predicted = np.reshape(estimator.predict(X, pred_X), (len(weights), -1))
            bands = bands_of(predicted[:, output], "prediction", n_bins)
        else:
            bands = bands_by(X, by, n_bins)
        index = pd.Index(bands.names, name=bands.title)
        means = weights.groupby(bands.codes).mean().set_axis(index)
        expert = pd.Series(found.expert_weights).groupby(bands.codes).mean().set_axis(index)
        return cls(means, expert if has_process(estimator) else None, n_models).plot(ax)

    def _columns(self) -> list[tuple[str, Any]]:
        values = self.weights.to_numpy(np.float64)
        sizes = np.abs(values).mean(axis=0)
        most = require_integer(self.n_models, "n_models", 1)
        named, others, name = fold(np.argsort(-sizes, kind="stable"), sizes > 0, most)
        columns = [(str(self.weights.columns[model]), values[:, model]) for model in named]
        if len(others):
            columns.append((name, values[:, others].sum(axis=1)))
        if self.expert_weights is not None:
            columns.append((PROCESS, self.expert_weights.to_numpy()))
        return columns

    def _draw(self, ax: Axes) -> None:
        models, columns = zip(*self._columns(), strict=True)
        values = np.column_stack(columns)
        darkest = np.abs(values).max() or 1.0
        ax.imshow(values, cmap="RdBu", vmin=-darkest, vmax=darkest, aspect="auto")
        size = "medium" if len(models) <= 8 else "small"
        for (band, model), value in np.ndenumerate(values):
            colour = "white" if abs(value) > _DARK * darkest else "black"
            ax.text(model, band, f"{value:z.2f}", ha="center", va="center", color=colour, size=size)
        if self.expert_weights is not None:
            ax.axvline(len(models) - 1.5, color="white", linewidth=4)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(models)), models, parse_math=False, **slant)
        ax.set_yticks(range(len(values)), list(self.weights.index), parse_math=False)
        ax.set_ylabel(str(self.weights.index.name or ""), parse_math=False)
        ax.set_title("Mean weight of each model")
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
