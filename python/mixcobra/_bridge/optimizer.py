"""Chooses an estimator's search: one of the crate's strategies, or a user's optimizer."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _mixcobra
from .._data.arrays import Floats, as_floats
from .._data.settings import candidate_list, require_choice
from ..core._component import accepted, overrides, resolve
from ..core.optimizers import (
    AdaptiveOptimizer,
    BaseGradientOptimizer,
    BaseOptimizer,
    BaseSearchOptimizer,
    GradientDescentOptimizer,
    GridSearchOptimizer,
    OptimizerFactory,
)

_GRID_METHODS = ("optimize", "candidates", "select_best_index", "reduce_risk")


@dataclass
class SearchSettings:
    optimizer: Any
    params: Mapping[str, Any] | None
    #: For each tuned parameter, the user's candidates or None.
    lists: dict[str, Floats | None]
    #: The estimator's parameters that hold those lists, for error messages.
    list_names: str
    points: int
    opt_method: str = "grid"
    #: The estimator's settings for a gradient optimizer, and those that the user changed.
    steps: dict[str, Any] = field(default_factory=dict)
    changed_steps: list[str] = field(default_factory=list)
    #: Whether the score has a gradient at all, and whether the crate can compute it.
    smooth: bool = True
    native: bool = True


class SearchPlan(NamedTuple):
    optimizer: BaseOptimizer
    lists: dict[str, Floats | None]
    #: Whether the crate calls `optimizer`, rather than only following its settings.
    is_custom: bool


def plan(settings: SearchSettings) -> SearchPlan:
    """The optimizer and its candidates. Raises for a setting that would have no effect."""
    optimizer, lists = _create(settings), settings.lists
    listed = any(values is not None for values in lists.values())
    if isinstance(optimizer, BaseGradientOptimizer):
        optimizer.check()
        if settings.smooth:
            return SearchPlan(optimizer, lists, not (settings.native and optimizer._is_built_in()))
        optimizer = GridSearchOptimizer(show_process=optimizer.show_process)
    elif settings.opt_method == "grad":
        raise ValueError(f"opt_method='grad' needs a gradient optimizer, not {optimizer!r}")
    else:
        for name in set(settings.changed_steps) - set(accepted(type(optimizer), settings.steps)):
            raise ValueError(
                f"{name} is for gradient optimizers: drop it, or pass opt_method='grad'"
            )

    if isinstance(optimizer, GridSearchOptimizer):
        if optimizer.param_grid is not None:
            if listed:
                raise ValueError(
                    f"pass {settings.list_names} or the optimizer's param_grid, not both"
                )
            if set(optimizer.param_grid) != set(lists):
                raise ValueError(f"param_grid must have the keys {list(lists)}")
            lists = {name: candidate_list(optimizer.param_grid[name], name) for name in lists}
        optimizer.param_grid = _full_grid(lists, settings.points)
        if not overrides(optimizer, GridSearchOptimizer, *_GRID_METHODS):
            return SearchPlan(optimizer, lists, False)
    elif not _takes_grid(settings.optimizer):
        if listed and isinstance(optimizer, AdaptiveOptimizer | BaseSearchOptimizer):
            raise ValueError(
                f"{type(optimizer).__name__} chooses its own candidates: "
                f"drop {settings.list_names}, or use optimizer='grid'"
            )
        return SearchPlan(optimizer, lists, overrides(optimizer, AdaptiveOptimizer, "optimize"))
    # The optimizer has the lists itself.
    return SearchPlan(optimizer, dict.fromkeys(lists), True)


def _class_of(choice: Any) -> Any:
    return OptimizerFactory.get_class(choice) if isinstance(choice, str) else choice


def _takes_grid(choice: Any) -> bool:
    kind = _class_of(choice)
    return isinstance(kind, type) and bool(accepted(kind, {"param_grid": None}))


def _full_grid(lists: dict[str, Floats | None], points: int) -> dict[str, Floats]:
    return {
        name: _mixcobra.grid_axis(points) if values is None else values
        for name, values in lists.items()
    }


def _create(settings: SearchSettings) -> BaseOptimizer:
    require_choice(settings.opt_method, "opt_method", ("grid", "grad"))
    kind, params = _class_of(settings.optimizer), dict(settings.params or {})
    if settings.opt_method == "grad" and kind is GridSearchOptimizer:
        kind = GradientDescentOptimizer
    if isinstance(kind, type):
        params = accepted(kind, settings.steps) | params
        if _takes_grid(kind) and not issubclass(kind, BaseGradientOptimizer | GridSearchOptimizer):
            params = {"param_grid": _full_grid(settings.lists, settings.points)} | params
    elif isinstance(kind, BaseGradientOptimizer):
        params = {name: settings.steps[name] for name in settings.changed_steps} | params
    return resolve("optimizer", kind, params, OptimizerFactory, "optimize")


class Point(NamedTuple):
    x: list[float]
    score: float | None


class _Objective:
    """What an optimizer minimises: a function of `[alpha, beta]`, or of `[bandwidth]`."""

    def __init__(self, score_function: _mixcobra.ScoreFunction) -> None:
        self.many = score_function.values

    def __call__(self, params: ArrayLike) -> float:
        return float(self.many(as_floats(params, "the parameters").reshape(1, -1))[0])


def minimise(optimizer: BaseOptimizer, score_function: _mixcobra.ScoreFunction) -> list[Point]:
    """Runs a user's optimizer. Returns its result, and then its history."""
    optimize: Any = optimizer.optimize
    if isinstance(optimizer, BaseGradientOptimizer) and score_function.has_slope:
        optimize = functools.partial(optimize, grad_fn=score_function.slope)
    result = optimize(_Objective(score_function), score_function.start)
    history = result.get("history")
    steps = [
        step
        for step in (history if isinstance(history, list) else [])
        if isinstance(step, Mapping) and "x" in step
    ]
    return [Point(np.ravel(step["x"]).tolist(), step.get("score")) for step in (result, *steps)]
