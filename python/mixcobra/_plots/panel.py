"""One series' blended forecast with its bands, and the models' weights by horizon."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._annotations import Axes, DataFrame
from .._data import Table
from .._data.cells import as_text
from .._mixcobra import Column
from .._panel.blender import ForecastBlender
from .._panel.table import Frame
from .base import ACCENT, COLOURS, MOST_LINES, Display, draw_legend

_SECONDS_IN_YEAR = 365.25 * 86_400


class ForecastDisplay(Display):
    """One series: what happened, each model's forecast, and the blend with its bands.

    Parameters
    ----------
    forecasts : DataFrame
        By time: a column for each model, "blend", and pairs such as "blend-lo-80", "blend-hi-80".
    actual : DataFrame
        By time: the targets, in one column.
    title : str

    Examples
    --------
    >>> import pandas as pd
    >>> from mixcobra import ForecastBlender, ForecastDisplay
    >>> table = pd.DataFrame({"unique_id": "shop", "ds": [1, 2, 3, 4], "cutoff": [0, 0, 2, 2]})
    >>> table = table.assign(y=[5, 6, 8, 7], flat=[4, 4, 6, 6], rising=[5, 7, 7, 8])
    >>> blender = ForecastBlender().fit(table)
    >>> future = pd.DataFrame({"unique_id": "shop", "ds": [5, 6], "flat": 7, "rising": [8, 9]})
    >>> display = ForecastDisplay.from_estimator(blender, future, "shop", history=table)
    >>> [text.get_text() for text in display.ax_.get_legend().get_texts()]
    ['y', 'flat', 'rising', 'blend', '80%']
    """

    __module__ = "mixcobra"

    def __init__(self, forecasts: DataFrame, actual: DataFrame, title: str = "") -> None:
        self.forecasts = forecasts
        self.actual = actual
        self.title = title

    @classmethod
    def from_estimator(
        cls,
        estimator: ForecastBlender,
        forecasts: Table,
        series: Any = None,
        *,
        level: Sequence[float] | None = (80,),
        history: Table | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Blends the forecasts, and draws one series. Of several windows it draws the last.

        Parameters
        ----------
        estimator : fitted ForecastBlender
        forecasts, level
            As in its `predict`. Targets are drawn if `forecasts` has them.
        series : id, optional
            By default the first row's.
        history : frame, optional
            Earlier targets, with the id and the time. The backtests will do.
        ax : Axes, optional

        Returns
        -------
        ForecastDisplay
        """
        import pandas as pd

        schema, keys = estimator._core().schema(), estimator._keys
        frame = Frame(forecasts, "forecasts", keys)
        blend = Frame(estimator.predict(forecasts, level), "the blend", keys)
        ids, places = frame.ids(schema["id"])
        name = ids[places[0]] if series is None else as_text(series)
        if name not in ids:
            raise ValueError(f"forecasts has no series {series!r}")

        def table_of(own: Frame, names: list[str], chosen: Any = True) -> DataFrame:
            ids, places = own.ids(schema["id"])
            rows = np.isin(places, np.flatnonzero(np.array(ids, object) == name)) & chosen
            values = own.matrix([Column(name) for name in names])[rows]
            times = _as_times(own.read(schema["time"])[rows], schema["time"])
            return pd.DataFrame(values, times, names)

        last: Any = True
        if schema["cutoff"].name in frame.names:
            cutoffs = frame.read(schema["cutoff"])
            last = cutoffs == cutoffs[places == ids.index(name)].max()
        parts = [table_of(frame, schema["models"], last), table_of(blend, blend.names[2:], last)]
        known = [frame] if schema["target"] in frame.names else []
        if history is not None:
            known.append(Frame(history, "history", keys))
            known[-1].require([keys[0], keys[1], keys[3]], "the id, the time and the target")
        actual = pd.DataFrame()
        if known:
            targets = pd.concat([table_of(own, [schema["target"]]) for own in known])
            actual = targets.groupby(level=0).first()
        return cls(pd.concat(parts, axis=1).sort_index(), actual, name).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib.dates import ConciseDateFormatter

        table, times = self.forecasts, self.forecasts.index
        names = [str(name) for name in table]
        blend = len(names) - 1 - names[::-1].index("blend")
        # One horizon makes no line.
        marker = "o" if len(times) == 1 else None
        shown: list[Any] = []
        for name, values in self.actual.items():
            shown += ax.plot(values, ".-", color="black", linewidth=1, markersize=3, label=name)
        for place in range(blend):
            colour = COLOURS[place] if blend <= MOST_LINES else "#bbbbbb"
            line = ax.plot(times, table.iloc[:, place], color=colour, linewidth=0.9, marker=marker)
            line[0].set_label(names[place] if blend <= MOST_LINES else "models")
            shown += line if blend <= MOST_LINES or place == 0 else []
        shown += ax.plot(
            times, table.iloc[:, blend], color=ACCENT, linewidth=2.2, marker=marker, label="blend"
        )
        levels = [name.removeprefix("blend-hi-") for name in names[blend:] if "-hi-" in name]
        for place, level in enumerate(levels):
            ends = table[f"blend-lo-{level}"], table[f"blend-hi-{level}"]
            style: dict[str, Any] = {"color": ACCENT, "alpha": 0.22 / (1 + place)}
            style |= {"linewidth": 12 if marker else 0, "label": f"{level}%"}
            shown.append((ax.vlines if marker else ax.fill_between)(times, *ends, **style))
        if times.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        ax.set_title(self.title, parse_math=False)
        ax.set_xlabel(str(times.name or ""), parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
        draw_legend(ax, shown)


class HorizonWeightsDisplay(Display):
    """Each model's weight by horizon. Of many models, those with the largest weights are drawn.

    Parameters
    ----------
    weights : DataFrame
        Horizons by models, as `ForecastBlender.weights_`.

    Examples
    --------
    >>> import pandas as pd
    >>> from mixcobra import ForecastBlender, HorizonWeightsDisplay
    >>> table = pd.DataFrame({"unique_id": "shop", "ds": [1, 2, 3, 4], "cutoff": [0, 0, 2, 2]})
    >>> table = table.assign(y=[5, 6, 8, 7], flat=[4, 4, 6, 6], rising=[5, 7, 7, 8])
    >>> HorizonWeightsDisplay.from_estimator(ForecastBlender().fit(table)).weights.shape
    (2, 2)
    """

    __module__ = "mixcobra"

    def __init__(self, weights: DataFrame) -> None:
        self.weights = weights

    @classmethod
    def from_estimator(
        cls,
        estimator: ForecastBlender,
        forecasts: Table | None = None,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Draws the mean weights in the backtests, or in some forecasts, such as one series'.

        Parameters
        ----------
        estimator : fitted ForecastBlender
        forecasts : frame, optional
            As in its `predict`.
        ax : Axes, optional

        Returns
        -------
        HorizonWeightsDisplay
        """
        import pandas as pd

        if forecasts is None:
            return cls(estimator.weights_).plot(ax)
        table, blender = (
            estimator._read(forecasts, "forecasts", bands=False)[1],
            estimator._core(),
        )
        horizons = pd.Index(blender.steps(table), name="horizon")
        weights = pd.DataFrame(blender.model_weights(table), horizons, estimator.models_)
        return cls(weights.groupby(level=0).mean()).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib.ticker import MaxNLocator

        weights = self.weights
        heaviest = weights.abs().mean().nlargest(MOST_LINES).index
        ax.axhline(0, color="#bbbbbb", linewidth=0.8)
        shown = [
            ax.plot(weights[name], ".-", color=colour, linewidth=1.4, label=name)[0]
            for name, colour in zip(filter(heaviest.__contains__, weights), COLOURS, strict=False)
        ]
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="horizon", ylabel="weight")
        ax.spines[["top", "right"]].set_visible(False)
        draw_legend(ax, shown)


def _as_times(values: Any, column: Column) -> Any:
    """Dates come back in UTC."""
    import pandas as pd

    if column.kind == "date":
        values = pd.to_datetime(values * _SECONDS_IN_YEAR, unit="s").round("ms")
    return pd.Index(values, name=column.name)
