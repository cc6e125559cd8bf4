"""What an optimizer is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from ..._data.arrays import Floats
from .._component import Component
from ..factory import BaseFactory

#: A vector of parameters to the score that is minimised.
Objective = Callable[[Floats], Any]
#: Holds "x" and "score", and may hold a "history" of dictionaries with the same two keys.
Result = dict[str, Any]


class BaseOptimizer(Component, ABC):
    #: What `optimization_outputs_["method"]` reports.
    method = "custom"

    def __init__(self, show_process: bool = True, **params: Any) -> None:
        super().__init__(**params)
        self.show_process = show_process

    @abstractmethod
    def optimize(self, objective: Objective, init_param: ArrayLike | None = None) -> Result:
        """Minimises `objective`."""

    def __call__(self, objective: Objective, init_param: ArrayLike | None = None) -> Result:
        return self.optimize(objective, init_param)


class OptimizerFactory(BaseFactory[BaseOptimizer]):
    """The registry of optimizers, in the categories "search" and "gradient"."""
