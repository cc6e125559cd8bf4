"""Kernels: the weight of a row at the mixed distance D. The built-in ones compute in Rust."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .. import _mixcobra
from .._data.arrays import Floats, as_floats
from ._component import BuiltIn, Component, Named, overrides
from .factory import BaseFactory

__all__ = [
    "BaseKernel",
    "BiweightKernel",
    "COBRAKernel",
    "CauchyKernel",
    "EpanechnikovKernel",
    "ExponentialKernel",
    "FunctionKernel",
    "KernelFactory",
    "NaiveKernel",
    "RadialKernel",
    "ReverseCoshKernel",
    "TriangularKernel",
    "TriweightKernel",
]


class BaseKernel(Component, ABC):
    #: Whether gradient optimizers may be used with this kernel.
    requires_grad = True
    #: "continuous", "compact" or "discrete".
    mode = "continuous"

    @abstractmethod
    def __call__(self, D: ArrayLike) -> Floats:
        """The weight at each distance, in the same shape."""

    def is_continuous(self) -> bool:
        return self.mode == "continuous"

    def is_discrete(self) -> bool:
        return self.mode == "discrete"


class KernelFactory(BaseFactory[BaseKernel]):
    """The registry of kernels."""


class FunctionKernel(BaseKernel):
    """A plain `function(D, **params)`."""

    def __init__(self, function: Callable[..., ArrayLike], **params: Any) -> None:
        self.function = function
        self.arguments = params

    def __call__(self, D: ArrayLike) -> Floats:
        return as_floats(self.function(D, **self.arguments), "the kernel's result")


class _RustKernel(BuiltIn, BaseKernel):
    _name: str

    def _named(self) -> Named:
        return Named(self._name, 1.0)

    def __call__(self, D: ArrayLike) -> Floats:
        distances = as_floats(D, "D")
        return _mixcobra.kernel_weights(self._named(), distances.ravel()).reshape(distances.shape)


class _CompactKernel(_RustKernel):
    requires_grad = False
    mode = "compact"


class _ExponentKernel(_RustKernel):
    def __init__(self, exponent: float = 1.0) -> None:
        self.exponent = exponent

    def _named(self) -> Named:
        return Named(self._name, float(as_floats(self.exponent, "exponent", 0)))


def built_in_kernel(kernel: BaseKernel) -> Named | None:
    """The crate's name for the kernel, unless it is a user's own."""
    if isinstance(kernel, _RustKernel) and not overrides(kernel, _RustKernel, "__call__"):
        return kernel._named()
    return None


@KernelFactory.register("radial", "gaussian", "rbf")
class RadialKernel(_RustKernel):
    """`exp(-D)`: Laplace's kernel on "euclidean", and Gauss's on "sqeuclidean"."""

    _name = "radial"


@KernelFactory.register("exponential")
class ExponentialKernel(_ExponentKernel):
    """`exp(-D ** exponent)`."""

    _name = "exponential"


@KernelFactory.register("reverse_cosh")
class ReverseCoshKernel(_ExponentKernel):
    """`cosh(D) ** -exponent`."""

    _name = "reverse_cosh"


@KernelFactory.register("cauchy")
class CauchyKernel(_RustKernel):
    """`1 / (1 + D)`."""

    _name = "cauchy"


@KernelFactory.register("epanechnikov")
class EpanechnikovKernel(_CompactKernel):
    """`1 - D` for `D < 1`: the textbook kernel on "sqeuclidean"."""

    _name = "triangular"


@KernelFactory.register("triangular")
class TriangularKernel(_CompactKernel):
    """`1 - D` for `D < 1`."""

    _name = "triangular"


@KernelFactory.register("biweight")
class BiweightKernel(_CompactKernel):
    """`(1 - D) ** 2` for `D < 1`."""

    _name = "biweight"


@KernelFactory.register("triweight")
class TriweightKernel(_CompactKernel):
    """`(1 - D) ** 3` for `D < 1`."""

    _name = "triweight"


@KernelFactory.register("naive")
class NaiveKernel(_CompactKernel):
    """1 for `D < 1`."""

    mode = "discrete"
    _name = "window"


@KernelFactory.register("cobra")
class COBRAKernel(_CompactKernel):
    """1 for `D < threshold`."""

    mode = "discrete"

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def _named(self) -> Named:
        return Named("window", float(as_floats(self.threshold, "threshold", 0)))
