"""Optimizers that follow the gradient.

An estimator hands them the log of its score as a function of the log of its parameters, so the
parameters stay positive and the path does not depend on the units of y.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._data.arrays import Floats, as_floats
from ..._data.settings import require_choice, require_integer, require_positive
from .base import BaseOptimizer, Objective, OptimizerFactory, Result

State = dict[str, Any]

#: How the rate grows with the step number.
_SPEEDS: dict[str, Callable[[int], float]] = {
    "constant": lambda step: 1.0,
    "linear": float,
    "log": math.log1p,
    "sqrt_root": math.sqrt,
    "quad": lambda step: float(step * step),
    "exp": lambda step: math.exp(min(step - 1, 100)),
}


def _rate_factor(change: float, predicted: float) -> float:
    """The multiple of a step that minimises a parabola through its ends, within safe bounds."""
    curvature = change - predicted
    ideal = -predicted / (2 * curvature) if curvature > 0 else math.inf
    factor = max(0.05, min(ideal, 10.0 if change < 0 else 0.5))
    # A coarse value keeps rounding in the scores from steering the path.
    return float(f"{factor:.2g}")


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
        require_choice(self.speed, "speed", _SPEEDS)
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
        x = as_floats(init_param, "init_param").ravel().copy()
        score, grad = float(objective(x)), self.gradient(objective, x, grad_fn)
        unit = float(np.linalg.norm(grad))
        history = [{"iter": 0, "x": x, "score": score, "grad": grad, "lr": 0.0}]
        state: State = {}
        rate, change, quiet_steps = float(self.learning_rate), 0.0, 0
        for step in range(1, self.max_iter + 1 if 0 < unit < math.inf else 0):
            lr = rate * _SPEEDS[self.speed](step)
            trial, state = self.step(x, lr, grad / unit, state)
            predicted = float(grad @ (trial - x))
            # The last quiet step need not be scored if the slope already shows that it is quiet.
            if quiet_steps + 1 >= len(x) ** 2 and abs(predicted) <= min(self.tol, change):
                break
            trial_score = float(objective(trial))
            history.append({"iter": step, "x": trial, "score": trial_score, "grad": grad, "lr": lr})
            previous, change = change, abs(trial_score - score)
            rate = min(rate * _rate_factor(trial_score - score, predicted), 1e30)
            if trial_score < score:
                x, score = trial, trial_score
                grad = self.gradient(objective, x, grad_fn)
            else:
                state = {}
            # Small changes that still grow only show a small rate, and one small change may be a
            # step across a valley.
            quiet_steps = quiet_steps + 1 if change <= min(self.tol, previous) else 0
            if quiet_steps >= len(x) ** 2 or not np.isfinite(grad).all():
                break
        return {"x": x, "score": score, "history": history}


@OptimizerFactory.register("gd", "grad", categories=("gradient", "optimizer"))
class GradientDescentOptimizer(BaseGradientOptimizer):
    """Steps straight down the gradient."""

    def step(self, x: Floats, lr: float, grad: Floats, state: State) -> tuple[Floats, State]:
        return x - lr * grad, state


@OptimizerFactory.register("momentum", categories=("gradient", "optimizer"))
class MomentumOptimizer(BaseGradientOptimizer):
    """Adds a share `momentum` of the previous step to each."""

    def __init__(self, momentum: float = 0.9, **params: Any) -> None:
        super().__init__(**params)
        self.momentum = momentum

    def step(self, x: Floats, lr: float, grad: Floats, state: State) -> tuple[Floats, State]:
        velocity = self.momentum * state.get("v", 0.0) - lr * grad
        return x + velocity, {"v": velocity}


@OptimizerFactory.register("adam", categories=("gradient", "optimizer"))
class AdamOptimizer(BaseGradientOptimizer):
    """Divides a running mean of the gradient by its running root mean square."""

    def __init__(self, beta1: float = 0.9, beta2: float = 0.999, **params: Any) -> None:
        super().__init__(**params)
        self.beta1 = beta1
        self.beta2 = beta2

    def step(self, x: Floats, lr: float, grad: Floats, state: State) -> tuple[Floats, State]:
        count = state.get("t", 0) + 1
        mean = self.beta1 * state.get("m", 0.0) + (1 - self.beta1) * grad
        square = self.beta2 * state.get("v", 0.0) + (1 - self.beta2) * grad**2
        size = np.sqrt(square / (1 - self.beta2**count)) + 1e-8
        return x - lr * mean / (1 - self.beta1**count) / size, {"m": mean, "v": square, "t": count}
