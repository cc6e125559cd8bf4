"""The cross-validated score, as the function that optimizers minimise."""

import copy
import dataclasses
import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _mixcobra
from ._cluster import active_cluster
from ._data.arrays import Floats, Indices, Named, as_floats, batches
from ._engine import Candidate, Engine, as_candidate
from ._pool.folds import Folds
from ._progress import Progress, Report, portion
from ._scoring import Scorer
from .core.distances import BaseDistance
from .core.losses import BaseLoss

#: The most held-out predictions that are kept at once for a loss or kernel in Python.
_HELD_ENTRIES = 2**22


class Objective:
    """Takes `[alpha, beta]`, or `[bandwidth]` when there is one space."""

    def __init__(
        self,
        engine: Engine,
        folds: Folds,
        loss: BaseLoss,
        n_jobs: int | None = 1,
        show: bool = False,
    ) -> None:
        self.engine = engine
        self.names = ["bandwidth"] if engine.rows.inputs is None else ["alpha", "beta"]
        self.scorer = Scorer(loss, engine.classes)
        self._job = _Job(engine, folds)
        self._cluster = active_cluster(n_jobs, self._job)
        self._show = show
        self._distance: BaseDistance | None = None

    def measuring(self, distance: BaseDistance) -> "Objective":
        """The objective under another distance. A cluster keeps the data that it already has."""
        other = copy.copy(self)
        other._job, other._distance = self._job.measuring(distance), distance
        other.engine = other._job.engine
        return other

    def candidate(self, params: ArrayLike) -> Candidate:
        """Optimizers may step outside the range; such a point counts as the nearest inside."""
        values = as_floats(params, "the parameters").ravel().tolist()
        if len(values) != len(self.names) or any(map(math.isnan, values)):
            raise ValueError(f"expected values for {self.names}, got {values}")
        return as_candidate([min(max(0.0, value), _mixcobra.MAX_PARAMETER) for value in values])

    def __call__(self, params: ArrayLike) -> float:
        alpha, beta = self.candidate(params)
        return float(self.grid(np.array([alpha]), np.array([beta]))[0, 0])

    def many(self, points: Floats) -> Floats:
        """The score of each row of `points`."""
        pairs = np.array([self.candidate(point) for point in points]).reshape(-1, 2)
        (alphas, rows), (betas, columns) = [
            np.unique(axis, return_inverse=True) for axis in pairs.T
        ]
        # In Rust, a whole grid costs about as much as a few single points.
        spare = 1000 if self.is_native else 1
        if len(alphas) * len(betas) <= min(spare * len(points), max(len(points), 10**6)):
            return self.grid(alphas, betas)[rows, columns]
        return np.array([self(point) for point in points])

    @property
    def is_native(self) -> bool:
        return self.engine.native is not None and self.scorer.named is not None

    def grid(self, alphas: Floats, betas: Floats, sample: int | None = None) -> Floats:
        """The score of every pair, on at most `sample` rows."""
        with Progress(f"Scoring {len(alphas) * len(betas):,} candidates", self._show) as report:
            if self.is_native:
                return reduce(
                    np.add, self._run("scores", sample, report, self.scorer.named, alphas, betas)
                )
            rows, folds, shares = self.scored_rows(sample)
            scores = np.empty((len(alphas), len(betas)))
            room = _HELD_ENTRIES // (len(rows) * self.engine.outputs)
            tiles = [
                (a, b)
                for a in batches(len(alphas), room // len(betas))
                for b in batches(len(betas), room)
            ]
            for number, (a, b) in enumerate(tiles):
                part = portion(report, slice(number, number + 1), len(tiles))
                predictions = self.held_out(alphas[a], betas[b], sample, part)
                truth = self.engine.outcomes[0][rows]
                scores[a, b] = self.scorer.scores(truth, predictions, folds, shares).reshape(
                    scores[a, b].shape
                )
            return scores

    def value_and_gradient(self, params: ArrayLike) -> tuple[float, Floats]:
        """Exact, from Rust; only for an objective that `is_native`."""
        with Progress("Scoring a step", self._show) as report:
            total = reduce(
                np.add,
                self._run("gradient", None, report, self.scorer.named, self.candidate(params)),
            )
        return float(total[0]), total[-len(self.names) :]

    def held_out(
        self, alphas: Floats, betas: Floats, sample: int | None = None, report: Report | None = None
    ) -> Floats:
        """Predictions for the scored rows: rows by candidates by outputs."""
        parts = self._run("held_out", sample, report, alphas, betas)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def held_out_at(self, at: Candidate, sample: int | None) -> Floats:
        return self.held_out(np.array(at[:1]), np.array(at[1:]), sample)[:, 0]

    def scored_rows(self, sample: int | None = None) -> tuple[Indices, Indices, Floats]:
        """The index, the fold and the share in the score of each scored row."""
        return self._job.validation(sample).rows()

    def _run(
        self, task: str, sample: int | None, report: Report | None, *arguments: Any
    ) -> list[Floats]:
        if self._cluster is None:
            return [_work(self._job, None, task, sample, None, arguments, report)]
        blocks = self._cluster.blocks(len(self.scored_rows(sample)[0]))
        return self._cluster.map(
            _work, [(self._distance, task, sample, block, arguments) for block in blocks], report
        )


class _Job:
    """All that a worker needs in order to score any block of rows."""

    def __init__(self, engine: Engine, folds: Folds) -> None:
        self.engine = engine
        self._folds = folds
        self._engine_folds = folds.for_engine()
        self._whole = _mixcobra.Validation(engine.voters, self._engine_folds, None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self.engine, self._folds)

    def measuring(self, distance: BaseDistance) -> "_Job":
        return _Job(dataclasses.replace(self.engine, distance=distance), self._folds)

    def validation(self, sample: int | None, block: slice | None = None) -> _mixcobra.Validation:
        if sample is None and block is None:
            return self._whole
        part = None if block is None else (block.start, block.stop)
        return _mixcobra.Validation(self.engine.voters, self._engine_folds, sample, part)

    def scores(
        self,
        validation: _mixcobra.Validation,
        loss: Named,
        alphas: Floats,
        betas: Floats,
        report: Report | None,
    ) -> Floats:
        assert self.engine.native is not None
        return validation.scores(self.engine.native, loss, alphas, betas, report)

    def gradient(
        self, validation: _mixcobra.Validation, loss: Named, at: Candidate, report: Report | None
    ) -> Floats:
        assert self.engine.native is not None
        value, gradient = validation.gradient(self.engine.native, loss, at, report)
        return np.array([value, *gradient])

    def held_out(
        self, validation: _mixcobra.Validation, alphas: Floats, betas: Floats, report: Report | None
    ) -> Floats:
        return self.engine.held_out(validation, alphas, betas, report)


def _work(
    job: _Job,
    distance: BaseDistance | None,
    task: str,
    sample: int | None,
    block: slice | None,
    arguments: tuple[Any, ...],
    report: Report | None = None,
) -> Floats:
    job = job if distance is None else job.measuring(distance)
    result: Floats = getattr(job, task)(job.validation(sample, block), *arguments, report)
    return result
