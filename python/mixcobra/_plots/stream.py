"""A blend's model weights and cumulative losses over a replayed history."""

import copy
from typing import Any, Self

import numpy as np

from .._annotations import Axes
from .._data import Table
from .._estimators.stream import Replay
from .base import ACCENT, COLOURS, MOST_LINES, Display, draw_legend

#: The weights are averaged over about this many stretches of the history.
_STRETCHES = 100


class ReplayDisplay(Display):
    """The weights over time, above the cumulative loss of each model and of the ensemble.

    Of many models, those with the largest weights are drawn. The loss is the squared error or the
    Brier score, and its axis stops a little above the typical model's.

    Parameters
    ----------
    replay : Replay
    output : int
        Which of several outputs' weights to draw.

    Attributes
    ----------
    weights_ax_, loss_ax_ : Axes
        The two panels, after `plot`.

    Examples
    --------
    >>> import numpy as np
    >>> from mixcobra import LocalStackingRegressor, ReplayDisplay
    >>> y = np.sin(np.arange(600) / 9)
    >>> P = y[:, None] + np.random.default_rng(0).normal(size=(600, 2)) * [0.1, 0.3]
    >>> model = LocalStackingRegressor(half_life="auto").fit(P[:200], y[:200], as_predictions=True)
    >>> display = ReplayDisplay.from_estimator(model, P[200:], y[200:])
    >>> [line.get_label() for line in display.loss_ax_.lines]
    ['model_0', 'model_1', 'ensemble']
    """

    __module__ = "mixcobra"

    def __init__(self, replay: Replay, output: int = 0) -> None:
        self.replay = replay
        self.output = output

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any,
        pred_features: Any = None,
        *,
        batch_size: int = 1,
        output: int = 0,
        ax: Axes | None = None,
    ) -> Self:
        """Replays a history on a copy of the estimator, and draws it.

        Parameters
        ----------
        estimator : fitted estimator or StoredModel
        X, y, pred_features, batch_size
            As in its `replay`.
        output : int
        ax : Axes, optional

        Returns
        -------
        ReplayDisplay
        """
        replay = copy.deepcopy(estimator).replay(X, y, pred_features, batch_size=batch_size)
        return cls(replay, output).plot(ax)

    def _draw(self, ax: Axes) -> None:
        weights, losses = self.replay.weights, self.replay.losses
        weights = (
            weights[[self.output]].droplevel(0, axis=1) if weights.columns.nlevels > 1 else weights
        )
        index = losses.index
        times = np.asarray(index if index.dtype.kind in "iufM" else range(len(index)))
        heaviest = weights.abs().mean().nlargest(MOST_LINES).index
        members = [name for name in weights if name in heaviest]
        models = losses.columns[:-1]
        if members and members[0] in models:
            models, colours = models[models.isin(members)], COLOURS
        else:
            models, colours = models[:MOST_LINES], COLOURS[::-1]

        ax.set_axis_off()
        self.loss_ax_ = lower = ax.inset_axes((0, 0, 1, 0.46))
        self.weights_ax_ = upper = ax.inset_axes((0, 0.54, 1, 0.46), sharex=lower)
        smooth = weights.rolling(max(1, len(times) // _STRETCHES), 1, center=True).mean()
        for name, colour in zip(members, COLOURS, strict=False):
            upper.plot(times, smooth[name].to_numpy(), color=colour, linewidth=1.2, label=name)
        # A model's line breaks off while it is missing.
        totals = losses.cumsum()
        for name, colour in zip(models, colours, strict=False):
            lower.plot(times, totals[name].to_numpy(), color=colour, linewidth=1.2, label=name)
        lower.plot(
            times, totals["ensemble"].to_numpy(), color=ACCENT, linewidth=2.2, label="ensemble"
        )
        ends = totals[[*models, "ensemble"]].max()
        if (top := min(ends.max(), 3 * max(ends.median(), ends["ensemble"]))) > 0:
            lower.set_ylim(0, 1.05 * top)
        measure = "squared error" if self.replay.sets is None else "Brier score"
        upper.set(ylabel="weight")
        upper.tick_params(labelbottom=False)
        lower.set(ylabel=f"cumulative\n{measure}")
        lower.set_xlabel("row" if index.name is None else str(index.name), parse_math=False)
        for panel in (upper, lower):
            panel.spines[["top", "right"]].set_visible(False)
            if panel.lines:
                draw_legend(panel, list(panel.lines))
