"""Plots in scikit-learn's Display style. They need the `plot` extra."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._data.arrays import Floats, Labels
from ._data.sample import Table
from ._data.settings import require_integer
from ._inspection import Inspectable
from ._search import Surface

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MUTED, _ACCENT = "#9db4c8", "#d1495b"


class _Display:
    """After `plot`, `ax_` and `figure_` hold the axes and the figure."""

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draws on `ax`, or on a new figure."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError("plots need matplotlib: install mixcobra's plot extra") from error
            ax = plt.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: "Axes") -> None:
        raise NotImplementedError


class SearchDisplay(_Display):
    """The cross-validated loss over (alpha, beta), or along the bandwidth, with the optimum."""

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
    def from_estimator(cls, estimator: Inspectable, *, ax: "Axes | None" = None) -> Self:
        """Plots a fitted estimator's search."""
        search = estimator._state().search
        return cls(search.names, search.params, search.score, search.surfaces, search.path).plot(ax)

    def _draw(self, ax: "Axes") -> None:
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
            color=_ACCENT,
            markeredgecolor="white",
            markersize=16,
            label=values,
            clip_on=False,
            zorder=5,
        )
        ax.set_xlabel(self.names[0])
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)

    def _draw_curve(self, ax: "Axes") -> None:
        curves = [np.column_stack([values, scores[0]]) for _, values, scores, _ in self.surfaces]
        points = np.vstack([*curves, *([] if self.path is None else [self.path])])
        points = points[np.argsort(points[:, 0])]
        ax.plot(points[:, 0], points[:, 1], marker="." if len(points) < 50 else "")
        ax.set(
            xscale=_scale([points[:, 0]] if not curves else [curve[:, 0] for curve in curves]),
            ylabel="cross-validated loss",
        )

    def _draw_surface(self, ax: "Axes") -> None:
        from matplotlib.colors import PowerNorm
        from matplotlib.ticker import MaxNLocator

        first = self.surfaces[0][2] if self.surfaces else np.asarray(self.path)[:, 2]
        # The colours resolve the valley; the worst corner is far too high to share their scale.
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


class HeldOutErrorDisplay(_Display):
    """Each base model's held-out error beside the ensemble's."""

    def __init__(self, errors: "pd.Series[float]") -> None:
        self.errors = errors

    @classmethod
    def from_estimator(
        cls, estimator: Inspectable, *, metric: str | None = None, ax: "Axes | None" = None
    ) -> Self:
        """Plots a column of `held_out_errors_`; by default the RMSE or the Brier score."""
        table = estimator.held_out_errors_
        if metric is not None and metric not in table:
            raise ValueError(f"metric must be one of {list(table)}, got {metric!r}")
        return cls(table[metric or table.columns[1]]).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        values = np.asarray(self.errors, dtype=np.float64)
        colours = [_MUTED] * (len(values) - 1) + [_ACCENT]
        _bars(ax, list(self.errors.index), values, colours, [_number(value) for value in values])
        ax.set_xlabel(f"held-out {self.errors.name}", parse_math=False)


class NeighborsDisplay(_Display):
    """The training rows behind one prediction, with their weights and targets."""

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
        title = f"Prediction {_number(estimator.predict(X, pred_X)[0])}, from {support}"
        return cls(found.index[0], found.weights[0], found.targets[0], title).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        _bars(
            ax,
            list(self.index),
            self.weights,
            _MUTED,
            [f"y = {_number(target)}" for target in self.targets],
        )
        ax.set(xlabel="share of the weight", ylabel="training row")
        ax.set_title(self.title, parse_math=False)


def _bars(ax: "Axes", names: list[Any], lengths: Floats, colours: Any, notes: list[str]) -> None:
    # Users' labels may hold dollar signs, which matplotlib would otherwise read as formulas.
    bars = ax.barh(range(len(names)), lengths, color=colours)
    ax.set_yticks(range(len(names)), [str(name) for name in names], parse_math=False)
    ax.bar_label(bars, notes, padding=3, parse_math=False)
    ax.margins(x=0.2)
    ax.yaxis.set_inverted(True)
    ax.spines[["top", "right"]].set_visible(False)


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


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
