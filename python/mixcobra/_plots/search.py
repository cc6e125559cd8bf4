"""The cross-validated loss over the searched parameters."""

from typing import Any, Self

import numpy as np

from .._annotations import Axes
from .._data.arrays import Floats
from .._estimators.search import Surface
from .base import ACCENT, Display


class SearchDisplay(Display):
    """The cross-validated loss over (alpha, beta), or along the bandwidth, with the optimum.

    Parameters
    ----------
    names, best : lists
        The one or two tuned parameters, and their chosen values.
    score : float
        The loss there.
    surfaces : list
        The grids that were scored.
    path : ndarray, optional
        Candidates that were scored one by one: their parameters, then their loss.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import MixCOBRARegressor, SearchDisplay
    >>> model = MixCOBRARegressor(["ridge", "svr"]).fit(*make_friedman1(200, random_state=0))
    >>> SearchDisplay.from_estimator(model).names
    ['alpha', 'beta']
    """

    __module__ = "mixcobra"

    def __init__(
        self,
        names: list[str],
        best: list[float],
        score: float,
        surfaces: list[Surface],
        path: Floats | None = None,
    ) -> None:
        self.names = names
        self.best = best
        self.score = score
        self.surfaces = surfaces
        self.path = path

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Plots a fitted estimator's search.

        Parameters
        ----------
        estimator : fitted estimator
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        SearchDisplay
        """
        search = estimator._search()
        return cls(search.names, search.params, search.score, search.surfaces, search.path).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if len(self.names) == 1:
            self._draw_curve(ax)
        else:
            self._draw_surface(ax)
        point = (*self.best, self.score)[:2]
        values = ", ".join(
            f"{name} = {value:.3g}" for name, value in zip(self.names, self.best, strict=True)
        )
        ax.plot(
            *point,
            "*",
            color=ACCENT,
            markeredgecolor="white",
            markersize=16,
            label=values,
            clip_on=False,
            zorder=5,
        )
        ax.set_xlabel(self.names[0])
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)

    def _draw_curve(self, ax: Axes) -> None:
        curves = [np.column_stack([values, scores[0]]) for _, values, scores, _ in self.surfaces]
        points = np.vstack([*curves, *([] if self.path is None else [self.path])])
        points = points[np.argsort(points[:, 0])]
        ax.plot(points[:, 0], points[:, 1], marker="." if len(points) < 50 else "")
        ax.set(
            xscale=_scale([points[:, 0]] if not curves else [curve[:, 0] for curve in curves]),
            ylabel="cross-validated loss",
        )

    def _draw_surface(self, ax: Axes) -> None:
        from matplotlib.colors import PowerNorm
        from matplotlib.ticker import MaxNLocator

        first = self.surfaces[0][2] if self.surfaces else np.asarray(self.path)[:, 2]
        # The colour scale stops at the 90th percentile, so that losses near the optimum differ.
        top = float(np.nanquantile(first, 0.9))
        style: dict[str, Any] = {
            "cmap": "viridis_r",
            "norm": PowerNorm(
                0.5, self.score, max(top, self.score + 1e-9 * abs(self.score) + 1e-300)
            ),
        }
        scales = ["linear", "linear"]
        if self.surfaces:
            scales = [
                _scale(list(axes))
                for axes in zip(*(grid[:2] for grid in self.surfaces), strict=True)
            ]
        colours: Any = None
        for firsts, seconds, scores, _ in self.surfaces:
            (xs, rows), (ys, columns) = (
                np.unique(values, return_index=True) for values in (firsts, seconds)
            )
            colours = ax.pcolormesh(
                _edges(xs, scales[0]),
                _edges(ys, scales[1]),
                scores[np.ix_(rows, columns)].T,
                rasterized=True,
                **style,
            )
        if self.path is not None:
            colours = ax.scatter(self.path[:, 0], self.path[:, 1], c=self.path[:, 2], **style)
        ax.set(xscale=scales[0], yscale=scales[1], ylabel=self.names[1])
        ax.set(xlim=(max(ax.get_xlim()[0], 0), None), ylim=(max(ax.get_ylim()[0], 0), None))
        if self.names[1] == "min_agree":
            ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        ax.figure.colorbar(colours, ax=ax, label="cross-validated loss", extend="max")


def _scale(axes: list[Floats]) -> str:
    """Linear for one evenly spaced axis, and logarithmic where the values span decades."""
    values = np.unique(np.concatenate(axes))
    even = len(values) < 3 or np.allclose(np.diff(values), values[1] - values[0])
    return "log" if not even and values[0] > 0 and values[-1] > 20 * values[0] else "linear"


def _edges(centers: Floats, scale: str) -> Floats:
    if scale == "log":
        return np.exp(_edges(np.log(centers), "linear"))
    steps = np.diff(centers) if len(centers) > 1 else np.ones(1)
    return np.concatenate(
        [
            centers[:1] - steps[0] / 2,
            centers[:-1] + steps[: len(centers) - 1] / 2,
            centers[-1:] + steps[-1] / 2,
        ]
    )
