"""A local stack's mean model weights, in bands of one column."""

from typing import Any, Self

import numpy as np

from .._annotations import Axes, DataFrame
from .._data.tables import Table
from .bands import bands_by, bands_of
from .base import Display

#: Beyond this share of the darkest colour, a cell's number is written in white.
_DARK = 0.6


class TrustDisplay(Display):
    """Each base model's mean weight in a local stack, in bands of one column.

    The weights need not add up to 1: the stack's own kernel expert takes a share too.

    Parameters
    ----------
    weights : DataFrame
        Bands by models. The name of its index says what the bands divide.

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

    def __init__(self, weights: DataFrame) -> None:
        self.weights = weights

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        *,
        by: Any = None,
        n_bins: int = 8,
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
        output : int
            Which of several outputs to show.
        pred_X : table, optional
            The base predictions, as in `predict`.
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        TrustDisplay
            Its `weights` holds the numbers.
        """
        import pandas as pd

        weights = estimator.explain(X, 1, pred_X, output=output).model_weights
        if weights is None:
            raise ValueError(
                f"this {type(estimator).__name__} weighs rows, not models: "
                "use NeighborsDisplay, or a local stack"
            )
        if by is None:
            predicted = np.reshape(estimator.predict(X, pred_X), (len(weights), -1))
            bands = bands_of(predicted[:, output], "prediction", n_bins)
        else:
            bands = bands_by(X, by, n_bins)
        means = weights.groupby(bands.codes).mean()
        return cls(means.set_axis(pd.Index(bands.names, name=bands.title))).plot(ax)

    def _draw(self, ax: Axes) -> None:
        values = self.weights.to_numpy(np.float64)
        darkest = np.abs(values).max() or 1.0
        ax.imshow(values, cmap="RdBu", vmin=-darkest, vmax=darkest, aspect="auto")
        for (band, model), value in np.ndenumerate(values):
            colour = "white" if abs(value) > _DARK * darkest else "black"
            ax.text(model, band, f"{value:z.2f}", ha="center", va="center", color=colour)
        models = [str(name) for name in self.weights.columns]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(models)), models, parse_math=False, **slant)
        ax.set_yticks(range(len(values)), list(self.weights.index), parse_math=False)
        ax.set_ylabel(str(self.weights.index.name or ""), parse_math=False)
        ax.set_title("Mean weight of each model")
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
