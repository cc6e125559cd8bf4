"""Normalizers: the centre and scale of each column. The built-in ones compute in Rust."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from .. import _mixcobra
from .._data.arrays import Floats, as_floats
from ._component import BuiltIn, Component, overrides
from .factory import BaseFactory

__all__ = [
    "BaseNormalizer",
    "MaxAbsNormalizer",
    "MinMaxNormalizer",
    "NormalizerFactory",
    "StandardNormalizer",
]


class BaseNormalizer(Component, ABC):
    @abstractmethod
    def fit(self, x: ArrayLike, **kwargs: Any) -> Self:
        """Learns from the rows of `x`."""

    @abstractmethod
    def transform(self, x: ArrayLike, **kwargs: Any) -> Floats:
        """The normalised rows."""

    def fit_transform(self, x: ArrayLike, **kwargs: Any) -> Floats:
        self.fit(x, **kwargs)
        return self.transform(x, **kwargs)


class NormalizerFactory(BaseFactory[BaseNormalizer]):
    """The registry of normalizers."""


class _RustNormalizer(BuiltIn, BaseNormalizer):
    """`(x - center_) / spread_`, and 0 in a constant column."""

    _name: str
    center_: Floats
    spread_: Floats

    def fit(self, x: ArrayLike, **kwargs: Any) -> Self:
        scaling = _mixcobra.column_scaling(self._name, _columns(x))
        self.center_, self.spread_ = scaling["center"], scaling["spread"]
        return self

    def transform(self, x: ArrayLike, **kwargs: Any) -> Floats:
        if not hasattr(self, "center_"):
            raise NotFittedError(f"call {type(self).__name__}.fit first")
        scaling = {"center": self.center_, "spread": self.spread_, "factor": 1.0}
        return _mixcobra.apply_scaling(scaling, _columns(x)).reshape(np.shape(x))


def _columns(x: ArrayLike) -> Floats:
    values = as_floats(x, "x")
    return values[:, None] if values.ndim == 1 else as_floats(values, "x", 2)


def built_in_normalizer(normalizer: BaseNormalizer) -> str | None:
    """The engine's name for the normalizer, unless it is a user's own."""
    if isinstance(normalizer, _RustNormalizer) and not overrides(
        normalizer, _RustNormalizer, "fit", "transform"
    ):
        return normalizer._name
    return None


@NormalizerFactory.register("standard", "zscore")
class StandardNormalizer(_RustNormalizer):
    """Centres each column on its mean, and divides by its standard deviation."""

    _name = "standard"

    @property
    def mean_(self) -> Floats:
        return self.center_

    @property
    def std_(self) -> Floats:
        return self.spread_


@NormalizerFactory.register("minmax")
class MinMaxNormalizer(_RustNormalizer):
    """Maps each column's range to [0, 1]."""

    _name = "minmax"

    @property
    def min_(self) -> Floats:
        return self.center_

    @property
    def max_(self) -> Floats:
        return self.center_ + self.spread_


@NormalizerFactory.register("max_abs")
class MaxAbsNormalizer(_RustNormalizer):
    """Divides the whole table by its largest magnitude: the published formula."""

    _name = "max_abs"
