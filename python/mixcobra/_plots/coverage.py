"""The observed coverage of intervals and sets, against the nominal one."""

from typing import Any, Self

import numpy as np

from .._annotations import Axes, DataFrame
from .._data.arrays import Floats
from .._data.tables import Table, require_aligned
from .bands import bands_by
from .base import ACCENT, MUTED, Display, number

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
#: The level of the shaded binomial interval around the nominal coverage.
_CHANCE = 0.95


class CoverageDisplay(Display):
    """The coverage that intervals or sets achieve on test rows, against what was asked.

    A point outside the shading differs from what was asked by more than the test rows' chance.

    Parameters
    ----------
    table : DataFrame
        A row for each point, with the columns `asked`, `achieved`, `rows`, and either `width`
        (the mean width of an interval) or `classes` (the mean size of a set).
    by : str, optional
        What the table's index divides the rows by. None draws achieved against asked.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import CoverageDisplay, GradientCOBRA
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = GradientCOBRA(["ridge", "svr"], random_state=0).fit(X[:400], y[:400])
    >>> display = CoverageDisplay.from_estimator(model, X[400:], y[400:], by=3, n_bins=4)
    >>> display.table["rows"].tolist()
    [50, 50, 50, 50]
    """

    __module__ = "mixcobra"

    def __init__(self, table: DataFrame, by: str | None = None) -> None:
        self.table = table
        self.by = by

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any,
        *,
        by: Any = None,
        coverage: Any = None,
        n_bins: int = 8,
        per_class: bool = False,
        pred_X: Table | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Measures and plots the coverage on rows that the estimator has not seen.

        Parameters
        ----------
        estimator : fitted regressor or classifier
            Several outputs are counted together.
        X, y : table and array
            The test rows and their targets.
        by : str, int or array, optional
            A column of `X`, or one value for each row (such as `y`, for each class's coverage).
            The plot then shows one coverage in bands of that column.
        coverage : float or list of floats, optional
            What to ask for: by default 10% to 99%, or 90% with `by`.
        n_bins : int
            The most bands.
        per_class : bool
            Passed to a classifier's `predict_set`.
        pred_X : table, optional
            The base predictions, as in `predict`.
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        CoverageDisplay
            Its `table` holds the numbers.
        """
        import pandas as pd

        require_aligned(X=X, y=y)
        default = _LEVELS if by is None else 0.9
        levels = np.sort(np.ravel(default if coverage is None else coverage))
        if len(levels) == 0 or (by is not None and len(levels) > 1):
            raise ValueError(f"coverage must be a number, or a list without `by`; got {coverage!r}")
        bands = None if by is None else bands_by(X, by, n_bins)
        tables = []
        for level in levels.tolist():
            rows = pd.DataFrame(_outcomes(estimator, X, np.asarray(y), level, pred_X, per_class))
            grouped = rows.groupby(np.zeros(len(rows)) if bands is None else bands.codes)
            tables.append(grouped.mean().assign(asked=level, rows=grouped.size()))
        table = pd.concat(tables, ignore_index=True)
        if bands is None:
            return cls(table).plot(ax)
        return cls(table.set_axis(bands.names), bands.title).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from scipy.stats import binom

        asked, achieved, rows = (
            self.table[name].to_numpy() for name in ("asked", "achieved", "rows")
        )
        low, high = np.array(binom.interval(_CHANCE, rows, asked)) / rows
        chance: dict[str, Any] = {"color": MUTED, "alpha": 0.5, "lw": 0, "label": "within chance"}
        promise: dict[str, Any] = {"color": "0.3", "lw": 1, "ls": "--", "label": "asked"}
        if self.by is None:
            ax.plot(asked, achieved, "o-", color=ACCENT, label="achieved", zorder=3)
            ax.axline((asked[0], asked[0]), slope=1, **promise)
            ax.fill_between(asked, low, high, **chance)
            ax.set(xlabel="coverage asked", ylabel="coverage achieved")
            ax.yaxis.set_major_formatter(_percent)
        else:
            places, ax.use_sticky_edges = np.arange(len(asked)), False
            ax.plot(achieved, places, "o", color=ACCENT, label="achieved", zorder=3, clip_on=False)
            ax.barh(places, high - low, 0.6, low, **chance)
            ax.axvline(asked[0], **promise)
            ax.set_yticks(places, list(self.table.index), parse_math=False)
            ax.set_ylabel(self.by, parse_math=False)
            ax.set_xlabel("coverage")
            ax.yaxis.set_inverted(True)
            size = "width" if "width" in self.table else "classes"
            sizes = ax.secondary_yaxis("right")
            sizes.set_yticks(places, [number(value) for value in self.table[size]])
            sizes.set_ylabel("mean width" if size == "width" else "mean classes in a set")
        ax.xaxis.set_major_formatter(_percent)
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def _percent(share: float, _: float) -> str:
    return f"{100 * share:g}%"


def _outcomes(
    estimator: Any, X: Table, y: Any, coverage: float, pred_X: Table | None, per_class: bool
) -> dict[str, Floats]:
    """For each row, whether it was covered, and at what size."""
    classes = getattr(estimator, "classes_", None)
    if classes is not None:
        sets = estimator.predict_set(X, coverage, pred_X, per_class=per_class)
        truth = _shaped(y, sets[:, :1]) == np.asarray(classes)
        return {"achieved": (sets & truth).any(axis=1), "classes": sets.sum(axis=1)}
    if per_class:
        raise ValueError("per_class is for classifiers")
    ends = estimator.predict_interval(X, coverage, pred_X)
    low, high = (ends[..., side].reshape(len(ends), -1) for side in (0, 1))
    y = _shaped(y, low)
    return {"achieved": ((low <= y) & (y <= high)).mean(axis=1), "width": (high - low).mean(axis=1)}


def _shaped(y: Any, like: Any) -> Any:
    import pandas as pd

    if y.shape[:1] != like.shape[:1] or y.size != like.size:
        raise ValueError(f"y must have the predictions' shape {like.shape}, got {y.shape}")
    if pd.isna(y).any():
        raise ValueError("y has missing values, whose coverage is unknown")
    return y.reshape(like.shape)
