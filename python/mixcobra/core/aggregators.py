"""Aggregators: from the voters' targets and weights to a prediction.

The built-in ones compute in Rust, and count weights that are not finite as zero.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _mixcobra
from .._data.arrays import Floats, Labels, as_floats, code_labels
from ._component import BuiltIn, Component, Outcomes, overrides
from .factory import BaseFactory

__all__ = [
    "AggregatorFactory",
    "BaseAggregator",
    "WeightedMeanAggregator",
    "WeightedVoteAggregator",
]


class BaseAggregator(Component, ABC):
    @abstractmethod
    def aggregate(self, values: ArrayLike, weights: ArrayLike | None = None, **kwargs: Any) -> Any:
        """One query's prediction."""

    def aggregate_matrix(
        self, values: ArrayLike, weights: ArrayLike, fallback: Any = None, **kwargs: Any
    ) -> Labels:
        """The prediction for each row of `weights`."""
        if fallback is not None:
            kwargs["fallback"] = fallback
        rows = _weight_matrix(values, weights)
        return np.array([self.aggregate(values, row, **kwargs) for row in rows])

    def aggregate_proba(
        self,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        **kwargs: Any,
    ) -> Floats:
        """One query's class probabilities."""
        raise NotImplementedError(f"{type(self).__name__} gives no probabilities")

    def aggregate_proba_batch(
        self, values: ArrayLike, weights: ArrayLike, classes: ArrayLike | None = None, **kwargs: Any
    ) -> Floats:
        """The class probabilities for each row of `weights`."""
        rows = _weight_matrix(values, weights)
        return np.array([self.aggregate_proba(values, row, classes, **kwargs) for row in rows])


class AggregatorFactory(BaseFactory[BaseAggregator]):
    """The registry of aggregators."""


@AggregatorFactory.register("weighted_mean", "wm")
class WeightedMeanAggregator(BuiltIn, BaseAggregator):
    """`sum(w * y) / sum(w)`. Zero weights give `fallback`, or else the plain mean."""

    def aggregate(
        self,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        fallback: float | None = None,
        **kwargs: Any,
    ) -> float:
        return float(_means(values, _single_row(np.size(values), weights), fallback)[0])

    def aggregate_matrix(
        self, values: ArrayLike, weights: ArrayLike, fallback: Any = None, **kwargs: Any
    ) -> Labels:
        if overrides(self, WeightedMeanAggregator, "aggregate"):
            return super().aggregate_matrix(values, weights, fallback, **kwargs)
        return _means(values, _weight_matrix(values, weights), fallback)

    def aggregate_proba(
        self,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        **kwargs: Any,
    ) -> Floats:
        """The weighted mean of `values` that are rows of probabilities."""
        probabilities = as_floats(values, "values", 2)
        row = _single_row(len(probabilities), weights)
        return np.concatenate([_means(column, row, None) for column in probabilities.T])


@AggregatorFactory.register("weighted_vote", "wv")
class WeightedVoteAggregator(BuiltIn, BaseAggregator):
    """The class with the most weight; the first in sorted order on a tie.

    Zero weights give `fallback`, or else an unweighted vote.
    """

    def aggregate(
        self,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        fallback: Any = None,
        **kwargs: Any,
    ) -> Any:
        return _winners(values, _single_row(np.size(values), weights), fallback)[0]

    def aggregate_matrix(
        self, values: ArrayLike, weights: ArrayLike, fallback: Any = None, **kwargs: Any
    ) -> Labels:
        if overrides(self, WeightedVoteAggregator, "aggregate"):
            return super().aggregate_matrix(values, weights, fallback, **kwargs)
        return _winners(values, _weight_matrix(values, weights), fallback)

    def aggregate_proba(
        self,
        values: ArrayLike,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        **kwargs: Any,
    ) -> Floats:
        row = _single_row(np.size(values), weights)
        shares: Floats = _aggregate(_votes(values, classes), row)[0][0]
        return shares

    def aggregate_proba_batch(
        self, values: ArrayLike, weights: ArrayLike, classes: ArrayLike | None = None, **kwargs: Any
    ) -> Floats:
        if overrides(self, WeightedVoteAggregator, "aggregate_proba"):
            return super().aggregate_proba_batch(values, weights, classes, **kwargs)
        return _aggregate(_votes(values, classes), _weight_matrix(values, weights))[0]


def _single_row(count: int, weights: ArrayLike | None) -> Floats:
    return np.ones((1, count)) if weights is None else as_floats(weights, "weights").reshape(1, -1)


def _weight_matrix(values: ArrayLike, weights: ArrayLike) -> Floats:
    matrix = as_floats(weights, "weights", 2)
    if np.shape(values)[:1] != matrix.shape[1:]:
        raise ValueError(f"values of shape {np.shape(values)} do not match weights {matrix.shape}")
    return matrix


def _votes(values: ArrayLike, classes: ArrayLike | None) -> Outcomes:
    known = np.unique(values) if classes is None else np.asarray(classes)
    codes = code_labels(np.ravel(values), known)
    if (codes < 0).any():
        raise ValueError("values holds a label that is not in classes")
    return Outcomes(codes, len(known))


def _aggregate(outcomes: Outcomes, weights: Floats) -> tuple[Floats, Labels]:
    """The results, unweighted where the weights add up to zero, and where that is."""
    results = _mixcobra.aggregate(outcomes, weights)
    empty = np.isnan(results[:, 0])
    if empty.any():
        results[empty] = _mixcobra.aggregate(outcomes, np.ones((1, weights.shape[1])))
    return results, empty


def _means(values: ArrayLike, weights: Floats, fallback: float | None) -> Floats:
    means, empty = _aggregate(Outcomes(as_floats(values, "values").ravel()), weights)
    return means[:, 0] if fallback is None else np.where(empty, fallback, means[:, 0])


def _winners(values: ArrayLike, weights: Floats, fallback: Any) -> Labels:
    classes = np.unique(values)
    shares, empty = _aggregate(_votes(values, classes), weights)
    winners: Labels = classes[shares.argmax(axis=1)]
    return winners if fallback is None else np.where(empty, fallback, winners)
