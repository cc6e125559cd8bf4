"""The voters, with the distance, kernel and aggregator that turn them into predictions.

With a built-in kernel and aggregator, everything happens in Rust. Otherwise Rust supplies
distances for one cache-sized block of rows at a time, and the user's code is called on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _mixcobra
from ._data.arrays import (
    Floats,
    Indices,
    Labels,
    Outcomes,
    Rows,
    as_floats,
    batches,
    code_labels,
    one_hot,
    or_ones,
)
from ._progress import Report
from .core._component import overrides
from .core.aggregators import BaseAggregator, WeightedMeanAggregator, WeightedVoteAggregator
from .core.distances import BaseDistance, built_in_distance
from .core.kernels import BaseKernel, built_in_kernel

#: Alpha and beta. With one space, alpha is 0 and beta is the bandwidth.
Candidate = tuple[float, float]

_BLOCK_ENTRIES = 2**15
#: A user's distance may round a true 0 this far below it.
_ROUNDING = 1e-6
_HARD = ("aggregate", "aggregate_matrix")
_SOFT = ("aggregate_proba", "aggregate_proba_batch")


@dataclass
class Engine:
    rows: Rows
    #: Values, or labels when there are `classes`.
    targets: Labels
    classes: Labels | None
    weights: Floats | None
    distance: BaseDistance
    kernel: BaseKernel
    aggregator: BaseAggregator

    def __post_init__(self) -> None:
        self.outcomes = outcomes_of(self.targets, self.classes)
        self.outputs = 1 if self.classes is None else len(self.classes)
        self._kernel = built_in_kernel(self.kernel)
        standard = WeightedMeanAggregator if self.classes is None else WeightedVoteAggregator
        #: Whether the aggregator has its own rule for one prediction.
        self.decides = overrides(self.aggregator, standard, *_HARD)
        self._own_shares = self.classes is not None and all(
            overrides(self.aggregator, base, *_SOFT) for base in (standard, BaseAggregator)
        )
        #: The kernel's name, if the votes can be summed in Rust.
        self.native = None if self.decides or self._own_shares else self._kernel
        measure = built_in_distance(self.distance) or _Measure(self.distance, self.rows)
        self.voters = _mixcobra.Voters(self.rows, self.outcomes, self.weights, measure)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __len__(self) -> int:
        return len(self.targets)

    def eligible(self) -> Indices:
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def predict(
        self, queries: Rows, at: Candidate, hard: bool = False, report: Report | None = None
    ) -> Floats:
        """One column of means, or the class shares. `hard` asks for an aggregator's own choice."""
        if self.native is not None:
            return self.voters.predict(queries, self.native, at, report)
        count, voters = len(queries.predictions), self.eligible()
        out = np.empty((count, self.outputs))
        for block, u, v in self._blocks(queries, voters):
            out[block] = self._vote(self._weigh(u, v, at, voters), voters, hard)
            if report is not None:
                report(block.stop / count)
        return out

    def shares(self, queries: Rows, at: Candidate) -> Floats:
        """Each voter's share of each query's weight; zeros for a query that no voter reaches."""
        if self._kernel is not None:
            return self.voters.shares(queries, self._kernel, at)
        voters = self.eligible()
        out = np.zeros((len(queries.predictions), len(self)))
        for block, u, v in self._blocks(queries, voters):
            weights = np.nan_to_num(self._weigh(u, v, at, voters), posinf=0.0, neginf=0.0)
            totals = weights.sum(axis=1, keepdims=True)
            out[block, voters] = weights / np.where(totals == 0, 1.0, totals)
        return out

    def held_out(
        self,
        validation: _mixcobra.Validation,
        alphas: Floats,
        betas: Floats,
        report: Report | None = None,
    ) -> Floats:
        """The predictions for the scored rows: rows by candidates by outputs."""
        if self.native is not None:
            return validation.predictions(self.native, alphas, betas, report)
        rows = validation.rows()[0]
        out = np.empty((len(rows), len(alphas) * len(betas), self.outputs))
        start = 0
        while start < len(rows):
            voters, stop = validation.electorate(start)
            voters.sort()
            for block, u, v in self._blocks(self.rows.take(rows[start:stop]), voters):
                for a, alpha in enumerate(alphas):
                    for b, beta in enumerate(betas):
                        weights = self._weigh(u, v, (alpha, beta), voters)
                        out[start:stop][block, a * len(betas) + b] = self._vote(weights, voters)
                    if report is not None:
                        done = block.start + (block.stop - block.start) * (a + 1) / len(alphas)
                        report((start + done) / len(rows))
            start = stop
        return out

    def _blocks(self, queries: Rows, voters: Indices) -> Iterator[tuple[slice, Floats, Floats]]:
        for block in batches(len(queries.predictions), _BLOCK_ENTRIES // len(voters)):
            u, v = self.voters.distances(queries.take(block))
            v = v.take(voters, axis=1)
            yield block, np.zeros_like(v) if u is None else u.take(voters, axis=1), v

    def _weigh(self, u: Floats, v: Floats, at: Candidate, voters: Indices) -> Floats:
        """Kernel times sample weights."""
        if self._kernel is not None:
            weights = _mixcobra.mix(u, v, at, self._kernel)
        else:
            mixed = _mixcobra.mix(u, v, at, None)
            weights = as_floats(self.kernel(mixed), "the kernel's result")
            if weights.shape != mixed.shape:
                raise ValueError(
                    f"the kernel returned shape {weights.shape} for distances {mixed.shape}"
                )
        return weights if self.weights is None else weights * self.weights[voters]

    def _vote(self, weights: Floats, voters: Indices, hard: bool = False) -> Floats:
        if self.decides or self._own_shares:
            reached = weights.any(axis=1)
            if reached.all():
                return self._ask_aggregator(weights, voters, hard)
            out = np.full((len(weights), self.outputs), np.nan)
            if reached.any():
                out[reached] = self._ask_aggregator(weights[reached], voters, hard)
        else:
            out = self._average(weights, voters)
        unreached = np.isnan(out[:, 0])
        if unreached.any():
            out[unreached] = self._average(or_ones(self.weights, len(self))[None, voters], voters)
        return out

    def _average(self, weights: Floats, voters: Indices) -> Floats:
        return _mixcobra.aggregate((self.outcomes[0][voters], self.outcomes[1]), weights)

    def _ask_aggregator(self, weights: Floats, voters: Indices, hard: bool) -> Floats:
        targets = self.targets[voters]
        answer: Any
        if self._own_shares and not (hard and self.decides):
            answer = self.aggregator.aggregate_proba_batch(targets, weights, self.classes)
        else:
            answer = self.aggregator.aggregate_matrix(targets, weights)
            if self.classes is not None:
                codes = code_labels(answer, self.classes)
                if (codes < 0).any():
                    raise ValueError("the aggregator returned a label that is not a class of y")
                answer = one_hot(codes, self.outputs)
        result = as_floats(answer, "the aggregator's result")
        if result.size != len(weights) * self.outputs or not np.isfinite(result).all():
            raise ValueError(
                f"the aggregator must return {self.outputs} finite value(s) for each query"
            )
        return result.reshape(len(weights), self.outputs)


def as_candidate(params: Sequence[float]) -> Candidate:
    """From `[alpha, beta]` or `[bandwidth]`."""
    return params[0] if len(params) == 2 else 0.0, params[-1]


def outcomes_of(targets: Labels, classes: Labels | None) -> Outcomes:
    return (
        (as_floats(targets, "y"), None)
        if classes is None
        else (code_labels(targets, classes), len(classes))
    )


@dataclass
class _Measure:
    """A user's distance, as the function that Rust calls on each block of queries."""

    distance: BaseDistance
    voters: Rows

    def __call__(self, queries: Floats, are_inputs: bool) -> Floats:
        voters = np.asarray(self.voters.inputs if are_inputs else self.voters.predictions).view()
        voters.flags.writeable = False
        matrix = as_floats(self.distance.matrix(queries, voters), "the distance's result", 2)
        return np.where(matrix > -_ROUNDING, np.maximum(matrix, 0.0), matrix)
