"""Optimizers that compare candidates."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import _mixcobra
from ..._data.arrays import Floats, as_floats
from ..._data.settings import require_choice, require_integer
from .base import BaseOptimizer, Objective, OptimizerFactory, Result

_RISKS: dict[str, Callable[[Any], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "max": np.max,
    "min": np.min,
    "sum": np.sum,
    "l2": np.linalg.norm,
}


class BaseSearchOptimizer(BaseOptimizer):
    """Scores every row of `candidates()`. `risk_strategy` reduces a vector of scores to one."""

    method = "search"
    risk_strategy = "mean"

    def __init__(
        self, show_process: bool = True, risk_strategy: str = "mean", **params: Any
    ) -> None:
        super().__init__(show_process, **params)
        self.risk_strategy = risk_strategy

    @abstractmethod
    def candidates(self) -> Floats:
        """One row for each candidate, and one column for each parameter."""

    def reduce_risk(self, score: ArrayLike) -> float:
        require_choice(self.risk_strategy, "risk_strategy", _RISKS)
        return score if isinstance(score, float) else float(_RISKS[self.risk_strategy](score))

    def select_best_index(self, risks: ArrayLike) -> int:
        """The middle one of the least risks."""
        return _mixcobra.choose(as_floats(risks, "risks", 1))

    def optimize(self, objective: Objective, init_param: ArrayLike | None = None) -> Result:
        points = as_floats(self.candidates(), "the candidates")
        points = points.reshape(len(points), -1)
        # An estimator's objective scores many candidates in one pass.
        many = getattr(objective, "many", None)
        scores = many(points).tolist() if many else [objective(point) for point in points]
        risks = np.array([self.reduce_risk(score) for score in scores])
        best = self.select_best_index(risks)
        steps = enumerate(zip(points, scores, risks, strict=True))
        return {
            "x": points[best],
            "score": scores[best],
            "risk": risks[best],
            "best_index": best,
            "scores": np.array(scores),
            "risks": risks,
            "history": [
                {"iter": step, "x": x, "score": score, "risk": risk}
                for step, (x, score, risk) in steps
            ],
        }


@OptimizerFactory.register("grid", categories=("search", "derivative_free"))
class GridSearchOptimizer(BaseSearchOptimizer):
    """Every combination of the lists in `param_grid`; the estimator's own lists if it is None."""

    method = "grid"

    def __init__(
        self,
        param_grid: Mapping[str, ArrayLike] | None = None,
        show_process: bool = True,
        risk_strategy: str = "mean",
    ) -> None:
        super().__init__(show_process, risk_strategy)
        self.param_grid = param_grid

    def candidates(self) -> Floats:
        if not self.param_grid:
            raise ValueError("param_grid is empty")
        axes = [as_floats(values, name).ravel() for name, values in self.param_grid.items()]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


@OptimizerFactory.register("adaptive", categories=("search", "derivative_free"))
class AdaptiveOptimizer(BaseOptimizer):
    """Searches six decades, then zooms in. It needs no grid, and finds only positive parameters.

    In an estimator it starts from the data's own distances and, on large data, compares
    candidates on a growing sample of rows. On a plain function it starts from `init_param`.
    """

    method = "adaptive"

    def __init__(self, show_process: bool = True) -> None:
        super().__init__(show_process)

    def optimize(self, objective: Objective, init_param: ArrayLike | None = None) -> Result:
        start = as_floats(1.0 if init_param is None else init_param, "init_param").ravel()
        count = require_integer(len(start), "the number of parameters", 1, 2)
        if not (start > 0).all():
            raise ValueError(f"init_param must be positive, got {start}")

        def score(alphas: Floats, betas: Floats) -> Floats:
            points = [[np.array([alpha, beta][-count:]) for beta in betas] for alpha in alphas]
            return np.array([[float(objective(point)) for point in row] for row in points])

        typical = [0.0, *(1 / start).tolist()][-2:]
        found = _mixcobra.search_adaptively(typical, score)
        return {"x": np.array([found["alpha"], found["beta"]][-count:]), "score": found["score"]}
