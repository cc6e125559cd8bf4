"""Users' own components, as the functions that the crate calls on blocks of rows."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.arrays import Floats, Labels, as_floats, code_labels, one_hot
from ..core._component import overrides
from ..core.aggregators import BaseAggregator, WeightedMeanAggregator, WeightedVoteAggregator
from ..core.distances import BaseDistance, built_in_distance
from ..core.kernels import BaseKernel, built_in_kernel
from ..core.losses import BaseLoss, built_in_loss
from ..core.normalizers import BaseNormalizer, built_in_normalizer
from .loss import CustomLoss

#: A user's distance may round a true 0 this far below it.
_ROUNDING = 1e-6


@dataclass
class Components:
    """An estimator's resolved components, and its classes."""

    distance: BaseDistance
    kernel: BaseKernel
    aggregator: BaseAggregator
    loss: BaseLoss
    normalizer: BaseNormalizer | None = None
    classes: Labels | None = None


class Plugins:
    """Each attribute is None where the crate has the component itself."""

    def __init__(self, parts: Components) -> None:
        aggregator, normalizer = CustomAggregator(parts.aggregator, parts.classes), parts.normalizer
        self.distance = (
            None if built_in_distance(parts.distance) else CustomDistance(parts.distance)
        )
        self.kernel = None if built_in_kernel(parts.kernel) else CustomKernel(parts.kernel)
        self.aggregator = aggregator if aggregator.is_needed else None
        self.loss = None if built_in_loss(parts.loss) else CustomLoss(parts.loss, parts.classes)
        is_custom = normalizer is not None and not built_in_normalizer(normalizer)
        self.normalizer = CustomNormalizer(normalizer) if is_custom else None


@dataclass
class CustomDistance:
    distance: BaseDistance

    def __call__(self, queries: Floats, voters: Floats) -> Floats:
        matrix = as_floats(self.distance.matrix(queries, voters), "the distance's result", 2)
        return np.where(matrix > -_ROUNDING, np.maximum(matrix, 0.0), matrix)


@dataclass
class CustomKernel:
    kernel: BaseKernel

    def __call__(self, distances: Floats) -> Floats:
        weights = as_floats(self.kernel(distances), "the kernel's result")
        if weights.shape != distances.shape:
            raise ValueError(
                f"the kernel returned shape {weights.shape} for distances {distances.shape}"
            )
        return weights


class CustomAggregator:
    def __init__(self, aggregator: BaseAggregator, classes: Labels | None) -> None:
        self._aggregator, self._classes = aggregator, classes
        standard = WeightedMeanAggregator if classes is None else WeightedVoteAggregator
        #: Whether it has its own rule for one prediction, and for class shares.
        self.decides = overrides(aggregator, standard, "aggregate", "aggregate_matrix")
        self.shares = classes is not None and all(
            overrides(aggregator, base, "aggregate_proba", "aggregate_proba_batch")
            for base in (standard, BaseAggregator)
        )
        self.is_needed = self.decides or self.shares

    def __call__(self, targets: Labels, weights: Floats, decide: bool) -> Floats:
        classes = self._classes
        answer: Any
        if classes is None:
            answer = self._aggregator.aggregate_matrix(targets, weights)
        elif self.shares and not (decide and self.decides):
            answer = self._aggregator.aggregate_proba_batch(classes[targets], weights, classes)
        else:
            codes = code_labels(
                self._aggregator.aggregate_matrix(classes[targets], weights), classes
            )
            if (codes < 0).any():
                raise ValueError("the aggregator returned a label that is not a class of y")
            answer = one_hot(codes, len(classes))
        result = as_floats(answer, "the aggregator's result")
        width = 1 if classes is None else len(classes)
        if result.size != len(weights) * width:
            raise ValueError(f"the aggregator must return {width} value(s) for each query")
        return result.reshape(len(weights), width)


@dataclass
class CustomNormalizer:
    template: Any
    #: A fitted copy for the inputs, and one for the targets, of each output.
    fitted: dict[str, Any] = field(default_factory=dict)

    def fit(self, output: int, inputs: bool, rows: Floats) -> None:
        fresh = self.fitted[self.key(output, inputs)] = copy.deepcopy(self.template)
        fresh.fit(rows)

    def transform(self, output: int, inputs: bool, rows: Floats) -> Floats:
        result = self.fitted[self.key(output, inputs)].transform(rows)
        return as_floats(result, "the normalizer's result", 2)

    @staticmethod
    def key(output: int, inputs: bool) -> str:
        return f"{'inputs' if inputs else 'targets'} {output}"
