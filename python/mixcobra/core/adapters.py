"""Adapters: the tuned parameters, applied to distance matrices."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import Floats, as_floats
from ._component import Component
from .factory import BaseFactory

__all__ = [
    "BaseKernelAdapter",
    "KernelAdapterFactory",
    "OneParameterKernelAdapter",
    "TwoParameterKernelAdapter",
]


class BaseKernelAdapter(Component, ABC):
    @abstractmethod
    def transform(self, *distances: ArrayLike) -> Floats:
        """The mixed distance that the kernel acts on."""

    def parameter_vector(self) -> Floats:
        return np.array(list(self.get_params().values()), dtype=np.float64)


class KernelAdapterFactory(BaseFactory[BaseKernelAdapter]):
    """The registry of adapters."""


@KernelAdapterFactory.register("one_parameter")
class OneParameterKernelAdapter(BaseKernelAdapter):
    """`bandwidth * D`."""

    def __init__(self, bandwidth: float = 1.0) -> None:
        self.bandwidth = bandwidth

    def transform(self, *distances: ArrayLike) -> Floats:
        if len(distances) != 1:
            raise ValueError(f"expected one distance matrix, got {len(distances)}")
        return self.bandwidth * as_floats(distances[0], "the distances")


@KernelAdapterFactory.register("two_parameter")
class TwoParameterKernelAdapter(BaseKernelAdapter):
    """`alpha * D_X + beta * D_R`, or `alpha * D_X` when given one matrix."""

    def __init__(self, alpha: float = 1.0, beta: float = 0.0) -> None:
        self.alpha = alpha
        self.beta = beta

    def transform(self, *distances: ArrayLike) -> Floats:
        matrices = [as_floats(matrix, "the distances") for matrix in distances]
        if len(matrices) not in (1, 2) or matrices[0].shape != matrices[-1].shape:
            raise ValueError("expected one distance matrix, or two of the same shape")
        mixed = self.alpha * matrices[0]
        return mixed + self.beta * matrices[1] if len(matrices) == 2 else mixed
