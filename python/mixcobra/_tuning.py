"""Chooses the optimizer for an estimator's settings, and runs it on the objective."""

import functools
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _mixcobra
from ._data.arrays import Floats
from ._data.settings import candidate_list, require_choice
from ._objective import Objective
from ._search import Search
from .core._component import accepted, overrides, resolve
from .core.optimizers import (
    AdaptiveOptimizer,
    BaseGradientOptimizer,
    BaseOptimizer,
    GridSearchOptimizer,
    OptimizerFactory,
)
from .core.optimizers.base import Result

#: A user's candidates, or the number of points on the default axis.
Axis = Floats | int

_NO_ALPHA = np.zeros(1)
_GRID_METHODS = ("optimize", "candidates", "select_best_index", "reduce_risk")
_TINY = 1e-300
#: Rows that are scored to pick the start of a descent.
_START_ROWS = 256
#: Gradient steps stay within this factor of their start, on the log scale.
_LOG_REACH = math.log(1e12)


@dataclass
class Tuner:
    optimizer: BaseOptimizer
    axes: dict[str, Axis]

    @classmethod
    def of(
        cls,
        choice: Any,
        params: Mapping[str, Any] | None,
        axes: dict[str, Axis],
        opt_method: str,
        steps: dict[str, Any],
        differentiable: bool,
    ) -> "Tuner":
        """`steps` are the estimator's settings for a gradient optimizer."""
        require_choice(opt_method, "opt_method", ("grid", "grad"))
        spelled = dict(zip(axes, _mixcobra.grid_axes(*_padded(axes))[-len(axes) :], strict=True))
        params = dict(params or {})
        kind = OptimizerFactory.get_class(choice) if isinstance(choice, str) else choice
        if opt_method == "grad" and kind is GridSearchOptimizer:
            kind = OptimizerFactory.get_class("gd")
        if isinstance(kind, type) and issubclass(kind, BaseGradientOptimizer):
            params = accepted(kind, steps) | params
        elif isinstance(kind, type) and kind is not GridSearchOptimizer:
            params = accepted(kind, {"param_grid": spelled} | steps) | params
        optimizer = resolve("optimizer", kind, params, OptimizerFactory, "optimize")
        if isinstance(optimizer, BaseGradientOptimizer):
            optimizer.check()
            if not differentiable:
                optimizer = GridSearchOptimizer(show_process=optimizer.show_process)
        if isinstance(optimizer, GridSearchOptimizer):
            if optimizer.param_grid is not None and optimizer.param_grid is not spelled:
                if set(optimizer.param_grid) != set(axes):
                    raise ValueError(f"param_grid must have the keys {list(axes)}")
                spelled = {name: candidate_list(optimizer.param_grid[name], name) for name in axes}
                axes = dict(spelled)
            optimizer.param_grid = spelled
        return cls(optimizer, axes)

    def tune(self, objective: Objective) -> Search:
        optimizer = self.optimizer
        if isinstance(optimizer, GridSearchOptimizer) and not overrides(
            optimizer, GridSearchOptimizer, *_GRID_METHODS
        ):
            search = _from_surfaces(
                "grid", objective, _mixcobra.search_grid(*_padded(self.axes), objective.grid)
            )
            self._warn_at_edge(search)
            return search
        if isinstance(optimizer, AdaptiveOptimizer) and not overrides(
            optimizer, AdaptiveOptimizer, "optimize"
        ):
            return _adapt(objective)
        if isinstance(optimizer, BaseGradientOptimizer):
            return _descend(optimizer, objective)
        result = optimizer.optimize(objective, np.ones(len(objective.names)))
        return _from_result(getattr(optimizer, "method", "custom"), objective, result)

    def _warn_at_edge(self, search: Search) -> None:
        for (name, axis), best in zip(self.axes.items(), search.params, strict=True):
            if not isinstance(axis, int) and best == axis.max() and best > axis.min():
                warnings.warn(
                    f"the best {name}, {best:g}, lies on the upper edge of its grid: "
                    "larger values may be better",
                    UserWarning,
                    stacklevel=6,
                )


def _padded(axes: Mapping[str, Axis]) -> tuple[Axis, Axis]:
    *_, alphas, betas = _NO_ALPHA, *axes.values()
    return alphas, betas


def _from_surfaces(method: str, objective: Objective, outcome: Any) -> Search:
    alpha, beta, score, surfaces = outcome
    return Search(method, objective.names, [alpha, beta][-len(objective.names) :], score, surfaces)


def _from_result(method: str, objective: Objective, result: Result) -> Search:
    count = len(objective.names)
    best = objective.candidate(result["x"])[-count:]
    score = float(result["score"]) if "score" in result else objective(best)
    history = result.get("history")
    steps = (
        [step for step in history if isinstance(step, Mapping) and {"x", "score"} <= set(step)]
        if isinstance(history, list)
        else []
    )
    path = [(*objective.candidate(step["x"])[-count:], step["score"]) for step in steps]
    return Search(
        method, objective.names, list(best), score, path=np.array(path or [(*best, score)])
    )


def _adapt(objective: Objective) -> Search:
    engine = objective.engine
    outcome = _mixcobra.search_adaptively(
        engine.voters.typical_distances(), len(engine), objective.grid
    )
    search = _from_surfaces("adaptive", objective, outcome)
    sample = search.surfaces[-1][3]
    rows, _, shares = objective.scored_rows(sample)
    predictions = objective.held_out_at(objective.candidate(search.params), sample)
    losses = objective.scorer.of_rows(engine.outcomes[0][rows], predictions)
    search.standard_error = float(np.hypot.reduce(shares * (losses - shares @ losses), initial=0))
    return search


def _descend(optimizer: BaseGradientOptimizer, objective: Objective) -> Search:
    """Minimises the log of the score over the logs of the parameters, from a coarse grid's best."""
    count = len(objective.names)
    if optimizer.init_range is None:
        typical = [distance or 1.0 for distance in objective.engine.voters.typical_distances()]
        ranges = [(0.1 / distance, 300 / distance) for distance in typical]
    else:
        ranges = [optimizer.init_range] * 2
    lows, highs = np.clip(ranges, 1e-30, _mixcobra.MAX_PARAMETER).T
    alphas, betas = np.geomspace(lows, highs, optimizer.n_tries, axis=1)
    alpha, beta, first_score, _ = _mixcobra.search_grid(
        alphas if count == 2 else _NO_ALPHA,
        betas,
        lambda alphas, betas, _: objective.grid(alphas, betas, _START_ROWS),
    )
    start = np.log([alpha, beta][-count:])
    lowest, highest = start - _LOG_REACH, start + _LOG_REACH

    def natural(point: Any) -> Floats:
        params: Floats = np.exp(np.fmin(np.fmax(point, lowest), highest))
        return params

    @functools.lru_cache(maxsize=1)
    def exact(*point: float) -> tuple[float, Floats]:
        params = natural(point)
        score, gradient = objective.value_and_gradient(params)
        return score, gradient * params

    # A user's loss may be negative, which has no log.
    logarithmic = objective.is_native
    unit = abs(first_score) or 1.0

    def value(point: Floats) -> float:
        if logarithmic:
            return math.log(max(exact(*point)[0] / unit, _TINY))
        return objective(natural(point)) / unit

    def natural_score(value: float) -> float:
        if logarithmic:
            return unit * math.exp(value) if value > math.log(_TINY) else 0.0
        return unit * value

    def slope(point: Floats) -> Floats:
        score, gradient = exact(*point)
        # Dropping the last digits keeps rounding, and so the units of y, from steering the path.
        return np.array([float(f"{rate:.5e}") for rate in gradient / max(score, _TINY)])

    result = optimizer.optimize(value, start, slope if logarithmic else None)
    steps = [result, *result.get("history", [])]
    restored = [{"x": natural(step["x"]), "score": natural_score(step["score"])} for step in steps]
    return _from_result("grad", objective, restored[0] | {"history": restored[1:]})
