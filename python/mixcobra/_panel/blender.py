"""`ForecastBlender`, which checks settings and reads tables. The method is in the crate."""

import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._annotations import DataFrame, Series
from .._data.names import find_labels
from .._data.settings import RandomSource, as_bounds, as_seed
from .._data.tables import Table
from .._mixcobra import Blender
from ..core.losses import as_loss, built_in_loss
from .table import Frame, LongTable, keys_of, learn_schema, new_columns, read_table

#: The losses, and the name of each one's parameter.
_LOSSES = {"mae": None, "mse": None, "huber": "delta", "quantile": "tau"}
_PICKLE_FORMAT = 1


class ForecastBlender(BaseEstimator):
    """Blends several models' forecasts of many series, at every horizon, with intervals.

    It learns from the long table that statsforecast's and mlforecast's `cross_validation` return.
    Each series has its own scale. The weights are shared across series and vary with the horizon,
    and a series gets its own as far as its history supports.

    Parameters
    ----------
    models : list of str, optional
        The columns of forecasts. By default every other numeric column but `inputs` and the
        models' bands, such as "Theta-lo-80". NaN marks a model that failed on a row.
    id_col, time_col, cutoff_col, target_col : str
        The columns of the series' id, the forecast time, the last time that the models saw, and
        what happened.
    inputs : list of str
        Columns that are known ahead, such as a promotion. They move the weights and the forecast.
    loss : "mae", "mse", "huber" or "quantile"
        The loss of the errors over each series' scale.
    loss_params : dict, optional
        `{"tau": 0.9}` for a quantile, or `{"delta": 2}`, in scales, for Huber's loss.
    bounds : (low, high), optional
        Forecasts and intervals stay inside. Either may be None. For demand, pass `(0, None)`.
    random_state : int, RandomState or Generator, optional
        Draws the 50,000 rows that the shared coefficients of a larger table are fitted on. None
        is the seed 0.

    Attributes
    ----------
    models_ : list of str
    weights_ : DataFrame
        Each model's mean weight at each horizon.
    scales_ : Series
        The typical size of the models' errors on each series, by its id as text.
    held_out_errors_ : DataFrame
        Each model's scaled error beside the blend's, on windows after those it learned from.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from mixcobra import ForecastBlender
    >>> table = pd.DataFrame({"unique_id": np.repeat(range(50), 12), "ds": [*range(1, 13)] * 50})
    >>> noise = np.random.default_rng(0).normal(size=(3, 600))
    >>> table = table.assign(cutoff=(table.ds - 1) // 4 * 4, y=noise[0])
    >>> table = table.assign(good=table.y + noise[1], poor=table.y + 3 * noise[2])
    >>> blender = ForecastBlender().fit(table[table.cutoff < 8])
    >>> list(blender.predict(table[table.cutoff == 8], level=[80]))
    ['unique_id', 'ds', 'blend', 'blend-lo-80', 'blend-hi-80']
    >>> blender.weights_.mean().idxmax()
    'good'
    """

    __module__ = "mixcobra"

    def __init__(
        self,
        models: Sequence[str] | None = None,
        *,
        id_col: str = "unique_id",
        time_col: str = "ds",
        cutoff_col: str = "cutoff",
        target_col: str = "y",
        inputs: Sequence[str] = (),
        loss: Any = "mae",
        loss_params: Mapping[str, Any] | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        random_state: RandomSource = None,
    ) -> None:
        self.models = models
        self.id_col = id_col
        self.time_col = time_col
        self.cutoff_col = cutoff_col
        self.target_col = target_col
        self.inputs = inputs
        self.loss = loss
        self.loss_params = loss_params
        self.bounds = bounds
        self.random_state = random_state

    def fit(self, backtests: Table) -> Self:
        """Learns from backtests. A row whose target is missing is skipped.

        Parameters
        ----------
        backtests : pandas or polars frame
            A row for each series, cutoff and time, in any order.

        Returns
        -------
        self
        """
        loss, bounds = self._loss(), as_bounds(self.bounds)
        seed = 0 if self.random_state is None else as_seed(self.random_state)
        roles = ("id_col", "time_col", "cutoff_col", "target_col")
        keys = {role: str(getattr(self, role)) for role in roles}
        if clash := [key for key in list(keys.values())[:2] if key.partition("-")[0] == "blend"]:
            raise ValueError(f"the column {clash[0]!r} would clash with the result's: rename it")
        frame = Frame(backtests, "backtests", list(keys.values()))
        models = None if self.models is None else _names(self.models, "models")
        schema = learn_schema(frame, keys, models, _names(self.inputs, "inputs"))
        table = read_table(frame, schema, targets=True)
        for model, forecasts in zip(schema["models"], table.forecasts.T, strict=True):
            if np.isnan(forecasts[0]) and np.isnan(forecasts).all():
                raise ValueError(f"the model {model!r} has no forecast in backtests: drop it")
        return self._adopt(Blender.fit(schema, table, loss, bounds, seed), frame.names)

    def partial_fit(self, backtests: Table) -> Self:
        """Adds windows. The result is that of one `fit` on all of them.

        Parameters
        ----------
        backtests : pandas or polars frame
            With the columns of the fit: a new model or band needs `fit`. An input may have new
            levels, and a row may repeat one whose target was missing.

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(backtests)
        if changed := [key for key, now in self._settings().items() if now != self._fitted[key]]:
            raise ValueError(f"{changed[0]} has changed since the fit: call fit on all backtests")
        (frame, table), schema = self._read(backtests, "backtests", True), self._blender.schema()
        if new := new_columns(frame, schema, self._seen):
            warnings.warn(
                f"the columns {new} were not part of the fit, and are not used: to add a model or "
                "a band, call fit on all backtests",
                stacklevel=2,
            )
        names = [frame.levels(column) for column in schema["inputs"]]
        return self._adopt(self._blender.partial_fit(table, names), self._seen)

    def predict(self, forecasts: Table, level: Sequence[float] | float | None = None) -> Table:
        """The blend, and its intervals.

        Parameters
        ----------
        forecasts : pandas or polars frame
            The models' forecasts. With no cutoff column, each series' first time is step 1.
        level : list of float, optional
            The intervals' coverages in percent, such as `[80, 95]`.

        Returns
        -------
        frame of the same library
            Row for row: the id, the time, "blend", and "blend-lo-80" and "blend-hi-80" for each
            level. A row where every model failed has no values.
        """
        levels, blender = _levels(level), self._core()
        # A quantile lies on the intervals' scale.
        needs_bands = bool(levels) or blender.settings()[0] == "quantile"
        frame, table = self._read(forecasts, "forecasts", bands=needs_bands)
        found = blender.predict(table, [float(own) / 100 for own in levels])
        if (failed := np.flatnonzero(np.isnan(found[:, 0]))).size:
            warnings.warn(
                f"no model has a forecast in {failed.size} rows, such as row {failed[0]} in the "
                f"series {table.ids[table.series[failed[0]]]!r}, so the blend has none",
                stacklevel=2,
            )
        names = [str(own).removesuffix(".0") for own in levels]
        lower = [(f"blend-lo-{own}", 1 + 2 * place) for place, own in enumerate(names)]
        upper = [(f"blend-hi-{own}", 2 + 2 * place) for place, own in enumerate(names)]
        columns = [("blend", 0), *reversed(lower), *upper]
        return frame.beside(self._keys[:2], {name: found[:, at].copy() for name, at in columns})

    def model_weights(self, forecasts: Table) -> Table:
        """Each model's weight in each row's blend. They add up to 1, and may be negative.

        Parameters
        ----------
        forecasts : pandas or polars frame
            As in `predict`.

        Returns
        -------
        frame of the same library
            Row for row: the id, the time, and a column for each model.
        """
        frame, table = self._read(forecasts, "forecasts", bands=False)
        weights = self._core().model_weights(table).T.copy()
        return frame.beside(self._keys[:2], dict(zip(self.models_, weights, strict=True)))

    @property
    def models_(self) -> list[str]:
        """The columns of forecasts."""
        return self._core().schema()["models"]

    @property
    def weights_(self) -> DataFrame:
        """Each model's weight at each horizon, averaged over the backtests."""
        import pandas as pd

        table = self._core().weights()
        horizons = pd.Index(table[:, 0].astype(int), name="horizon")
        return pd.DataFrame(table[:, 1:], horizons, self.models_)

    @property
    def scales_(self) -> Series:
        """The median over the models of their mean absolute error on each series."""
        import pandas as pd

        blender = self._core()
        return pd.Series(blender.scales(), pd.Index(blender.ids(), name=self._keys[0]))

    @property
    def held_out_errors_(self) -> DataFrame:
        """Each model's held-out error beside the blend's, over each series' scale."""
        import pandas as pd

        names = pd.Index([*self.models_, "ensemble"], name="model")
        table = pd.DataFrame(self._core().errors(), names, ["loss", "squared", "absolute"])
        table["squared"] **= 0.5
        return table.set_axis(["loss", "rmse", "mae"], axis=1)

    def __dir__(self) -> list[str]:
        # scikit-learn's display of an estimator reads every attribute, and this one trains folds.
        listed = (name for name in object.__dir__(self) if name != "held_out_errors_")
        return [name for name in listed if hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return "_blender" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        blender = attributes.pop("_blender", None)
        fitted = blender and blender.encode()
        return {"format": _PICKLE_FORMAT, "attributes": attributes, "fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(
                f"pickle format {state['format']} is newer than {_PICKLE_FORMAT}: upgrade mixcobra"
            )
        self.__dict__.update(state["attributes"])
        if state["fitted"] is not None:
            self._blender = Blender(state["fitted"])

    @classmethod
    def _of(cls, blender: Blender) -> Self:
        """The estimator that a file holds."""
        schema, (loss, parameter, bounds, seed) = blender.schema(), blender.settings()
        low, high = (end if math.isfinite(end) else None for end in bounds)
        return cls(
            schema["models"],
            **keys_of(schema),
            inputs=tuple(column.name for column in schema["inputs"]),
            loss=loss,
            loss_params={name: parameter} if (name := _LOSSES[loss]) else None,
            bounds=None if low is high is None else (low, high),
            random_state=seed,
        )._adopt(blender)

    def _adopt(self, blender: Blender, seen: Sequence[str] = ()) -> Self:
        """`seen` are the columns of the table that `fit` was given."""
        self._blender, self._fitted, self._seen = blender, self._settings(), list(seen)
        return self

    def _settings(self) -> dict[str, str]:
        """What `partial_fit` holds the settings to. A generator prints its address."""
        settings = self.get_params(deep=False).items()
        return {key: repr(own).partition(" at 0x")[0] for key, own in settings}

    def _core(self) -> Blender:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This ForecastBlender instance is not fitted yet: call fit first")
        return self._blender

    @property
    def _keys(self) -> list[str]:
        return list(keys_of(self._core().schema()).values())

    def _read(
        self, table: Table, title: str, targets: bool = False, bands: bool = True
    ) -> tuple[Frame, LongTable]:
        frame, blender = Frame(table, title, self._keys), self._core()
        found = read_table(frame, blender.schema(), targets, bands)
        if not blender.knows_any(found.ids):
            known = blender.ids()
            alike = find_labels(found.ids, known)
            if alike.max() >= 0:
                warnings.warn(
                    f"every series in {title} is new, though {found.ids[alike.argmax()]!r} looks "
                    f"like {known[alike.max()]!r} of the fit: ids match by their exact text",
                    stacklevel=3,
                )
        return frame, found

    def _loss(self) -> Any:
        loss = built_in_loss(as_loss(self.loss, self.loss_params))
        if loss is None or loss.name not in _LOSSES:
            raise ValueError(f"loss must be one of {', '.join(_LOSSES)}, got {self.loss!r}")
        return loss


def _names(given: Any, setting: str) -> list[str]:
    if not isinstance(given, Iterable):
        raise ValueError(f"{setting} must be a list of column names, got {given!r}")
    return [given] if isinstance(given, str) else [str(name) for name in given]


def _levels(level: Any) -> list[Any]:
    """The distinct levels from the lowest, as the caller spelled them."""
    levels = [] if level is None else list(level) if isinstance(level, Iterable) else [level]
    if not all(isinstance(own, numbers.Real) and 1 < float(own) < 100 for own in levels):
        raise ValueError(
            f"level must list percentages between 1 and 100, such as [80, 95], got {level!r}"
        )
    return sorted(set(levels))
