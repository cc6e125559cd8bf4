"""Optimizers that follow the gradient. The loop and the built-in steps run in Rust.

An estimator hands them the log of its score as a function of the log of its parameters, so the
parameters stay positive and the path does not depend on the units of y.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import _mixcobra
from ..._data.arrays import Floats, as_floats
from ..._data.settings import require_choice, require_integer, require_positive
from .._component import overrides
from .base import BaseOptimizer, Objective, OptimizerFactory, Result

State = dict[str, Any]


class BaseGradientOptimizer(BaseOptimizer):
    """Takes steps that lower the score, and retries the others with a smaller rate.

    The first step is `learning_rate` long. Later rates follow the curvature seen, times the
    `speed` schedule. The search ends when steps change the score by less than `tol`. Without
    `init_param` it starts from the best of `n_tries` points in `init_range`.
    """

    method = "grad"

    def __init__(
        self,
        learning_rate: float = 0.01,
        max_iter: int = 300,
        tol: float = 1e-7,
        speed: str = "constant",
        gradient_method: str = "central",
        eps: float = 1e-7,
        n_tries: int = 16,
        init_range: tuple[float, float] | None = None,
        show_process: bool = True,
    ) -> None:
        super().__init__(show_process)
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.speed = speed
        self.gradient_method = gradient_method
        self.eps = eps
        self.n_tries = n_tries
        self.init_range = init_range

    @abstractmethod
    def step(self, x: Floats, lr: float, grad: Floats, state: State) -> tuple[Floats, State]:
        """The next point and state."""

    def check(self) -> None:
        """Raises ValueError on a bad setting."""
        require_positive(self.learning_rate, "learning_rate")
        require_positive(self.eps, "eps")
        require_integer(self.max_iter, "max_iter", 1)
        require_integer(self.n_tries, "n_tries", 1, 1000)
        require_choice(self.gradient_method, "gradient_method", ("central", "forward"))

    def gradient(
        self, objective: Objective, params: Floats, grad_fn: Objective | None = None
    ) -> Floats:
        """`grad_fn(params)`, or finite differences where there is no exact gradient."""
        if grad_fn is not None:
            return as_floats(grad_fn(params), "the gradient").ravel()
        back = float(self.gradient_method == "central")
        shifts = self.eps * np.eye(len(params))
        rises = [objective(params + shift) - objective(params - back * shift) for shift in shifts]
        return np.array([rise / ((1 + back) * self.eps) for rise in rises])

    def optimize(
        self,
        objective: Objective,
        init_param: ArrayLike | None = None,
        grad_fn: Objective | None = None,
    ) -> Result:
        self.check()
        if init_param is None:
            tries = np.linspace(*(self.init_range or (1e-4, 3.0)), self.n_tries)[:, None]
            init_param = min(tries, key=objective)
        state: State = {}

        def step(x: Floats, lr: float, grad: Floats, afresh: bool) -> list[float]:
            nonlocal state
            trial, state = self.step(x, lr, grad, {} if afresh else state)
            return list(as_floats(trial, "the step").ravel())

        path = _mixcobra.descend(
            self,
            as_floats(init_param, "init_param").ravel().tolist(),
            lambda x: float(objective(x)),
            lambda x: self.gradient(objective, x, grad_fn).tolist(),
            step,
        )
        history: list[Result] = [
            visit | {"iter": number, "x": np.array(visit["x"]), "grad": np.array(visit["grad"])}
            for number, visit in enumerate(path)
        ]
        best = min(history, key=lambda visit: visit["score"])
        return {"x": best["x"], "score": best["score"], "history": history}

    @property
    def _rule(self) -> dict[str, float]:
        """What tells the crate's steps apart."""
        return {}

    def _is_built_in(self) -> bool:
        return not overrides(self, _RustOptimizer, "step", "optimize", "gradient")


class _RustOptimizer(BaseGradientOptimizer):
    def step(self, x: Floats, lr: float, grad: Floats, state: State) -> tuple[Floats, State]:
        found = _mixcobra.step(self._rule, list(x), lr, list(grad), state.get("memory", []))
        return np.array(found["x"]), {"memory": found["memory"]}


@OptimizerFactory.register("gd", "grad", categories=("gradient", "optimizer"))
class GradientDescentOptimizer(_RustOptimizer):
    """Steps straight down the gradient."""


@OptimizerFactory.register("momentum", categories=("gradient", "optimizer"))
class MomentumOptimizer(_RustOptimizer):
    """Adds a share `momentum` of the previous step to each."""

    def __init__(self, momentum: float = 0.9, **params: Any) -> None:
        super().__init__(**params)
        self.momentum = momentum

    @property
    def _rule(self) -> dict[str, float]:
        return {"momentum": self.momentum}


@OptimizerFactory.register("adam", categories=("gradient", "optimizer"))
class AdamOptimizer(_RustOptimizer):
    """Divides a running mean of the gradient by its running root mean square."""

    def __init__(self, beta1: float = 0.9, beta2: float = 0.999, **params: Any) -> None:
        super().__init__(**params)
        self.beta1 = beta1
        self.beta2 = beta2

    @property
    def _rule(self) -> dict[str, float]:
        return {"beta1": self.beta1, "beta2": self.beta2}
