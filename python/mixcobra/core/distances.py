"""Distances between rows. The built-in ones compute in Rust, on all allowed cores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _mixcobra
from .._data.arrays import Floats, as_floats
from ._component import BuiltIn, Component, Named, overrides
from .factory import BaseFactory

__all__ = [
    "AgreementDistance",
    "BaseDistance",
    "CosineDistance",
    "DistanceFactory",
    "EuclideanDistance",
    "FunctionDistance",
    "HammingDistance",
    "ManhattanDistance",
    "MinkowskiDistance",
    "SquaredEuclideanDistance",
]


class BaseDistance(Component, ABC):
    @abstractmethod
    def matrix(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """The distance from each row of `x` to each row of `y`."""


class DistanceFactory(BaseFactory[BaseDistance]):
    """The registry of distances."""


class FunctionDistance(BaseDistance):
    """A plain `function(x, y, **params)` that returns the matrix of distances."""

    def __init__(self, function: Callable[..., ArrayLike], **params: Any) -> None:
        self.function = function
        self.arguments = params

    def matrix(self, x: ArrayLike, y: ArrayLike) -> Floats:
        return as_floats(self.function(x, y, **self.arguments), "the distance's result")


class _RustDistance(BuiltIn, BaseDistance):
    _name: str

    def _named(self) -> Named:
        return Named(self._name, 0.0)

    def matrix(self, x: ArrayLike, y: ArrayLike) -> Floats:
        return _mixcobra.distance_matrix(self._named(), as_floats(x, "x", 2), as_floats(y, "y", 2))


def built_in_distance(distance: BaseDistance) -> Named | None:
    """The crate's name for the distance, unless it is a user's own."""
    base = HammingDistance if isinstance(distance, HammingDistance) else _RustDistance
    if isinstance(distance, _RustDistance) and not overrides(distance, base, "matrix"):
        return distance._named()
    return None


@DistanceFactory.register("euclidean", "l2")
class EuclideanDistance(_RustDistance):
    """The root of the summed squared gaps."""

    _name = "euclidean"


@DistanceFactory.register("sqeuclidean")
class SquaredEuclideanDistance(_RustDistance):
    """The summed squared gaps. With it, the "gaussian" kernel is the textbook Gaussian."""

    _name = "sqeuclidean"


@DistanceFactory.register("manhattan", "l1")
class ManhattanDistance(_RustDistance):
    """The summed absolute gaps."""

    _name = "manhattan"


@DistanceFactory.register("minkowski", "lp")
class MinkowskiDistance(_RustDistance):
    """`sum(|gap| ** p) ** (1 / p)`; the largest gap for `p=inf`."""

    def __init__(self, p: float = 3) -> None:
        self.p = p

    def _named(self) -> Named:
        return Named("minkowski", float(as_floats(self.p, "p", 0)))


@DistanceFactory.register("cosine")
class CosineDistance(_RustDistance):
    """One minus the cosine of the angle. A row of zeros is at 1 from any other row."""

    _name = "cosine"


@DistanceFactory.register("hamming")
class HammingDistance(_RustDistance):
    """The share of unequal columns, which may hold labels of any type."""

    _name = "hamming"

    def matrix(self, x: ArrayLike, y: ArrayLike) -> Floats:
        tables = [np.asarray(x), np.asarray(y)]
        if any(table.dtype.kind in "OUS" for table in tables):
            codes: dict[Any, int] = {}
            encode = np.vectorize(lambda label: codes.setdefault(label, len(codes)), otypes=[float])
            tables = [encode(table) for table in tables]
        return super().matrix(*tables)


class AgreementDistance(_RustDistance):
    """The least tolerance within which `min_agree` columns agree: classical COBRA's distance."""

    def __init__(self, min_agree: int = 1) -> None:
        self.min_agree = min_agree

    def _named(self) -> Named:
        return Named("agreement", float(self.min_agree))
