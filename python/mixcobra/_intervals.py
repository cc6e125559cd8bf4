"""Conformal quantiles: held-out residuals, scaled by how wrong the neighbours are."""

import warnings
from dataclasses import dataclass

import numpy as np

from . import _mixcobra
from ._data.arrays import Floats, Labels, Rows
from ._engine import Candidate, Engine
from ._objective import Objective
from ._pool.folds import Folds
from .core.aggregators import WeightedMeanAggregator
from .core.distances import EuclideanDistance
from .core.kernels import RadialKernel
from .core.losses import MSELoss

#: The share of the overall error in each local one, which keeps a quiet corner from collapsing.
_POOLED = 0.1
#: Candidate bandwidths, in units of one over a typical distance. 0 gives constant widths.
_BANDWIDTHS = np.array([0.0, 1.0, 2.0, 3.0, 4.5, 6.5, 9.0, 13.0, 18.0, 25.0])


@dataclass(frozen=True)
class Calibration:
    #: Predicts the size of the residual.
    engine: Engine
    at: Candidate
    overall: float
    #: The sorted residuals over their local sizes, and the level of each.
    scores: Floats
    levels: Floats

    @classmethod
    def of(
        cls, rows: Rows, residuals: Floats, weights: Floats, groups: Labels | None
    ) -> "Calibration":
        count, sizes = len(residuals), np.abs(residuals)
        overall = float(weights @ sizes)
        engine = Engine(
            rows,
            sizes,
            None,
            weights,
            EuclideanDistance(),
            RadialKernel(),
            WeightedMeanAggregator(),
        )
        at, local = (0.0, 0.0), np.full(count, overall)
        if count > 1 and (groups is None or np.ptp(groups) > 0):
            objective = Objective(
                engine,
                Folds(count, np.arange(count), np.arange(1, count + 1), groups=groups),
                MSELoss(),
            )
            axes = [
                _BANDWIDTHS / distance if distance > 1e-28 else np.zeros(1)
                for distance in engine.voters.typical_distances()
            ]
            at = _mixcobra.search_grid(axes[0], axes[1], objective.grid)[:2]
            local[objective.scored_rows()[0]] = objective.held_out_at(at, None)[:, 0]
        scores = residuals / _pooled(local, overall) if overall > 0 else residuals
        order = np.argsort(scores)
        # With equal weights, the k-th of n scores has the level k / (n + 1).
        ordered, slot = weights[order], weights @ weights
        levels = (np.cumsum(ordered) - ordered / 2 + slot / 2) / (1 + slot)
        return cls(engine, at, overall, scores[order], levels)

    def multipliers(self, quantiles: Floats) -> Floats:
        if quantiles.min() < self.levels[0] - 1e-12 or quantiles.max() > self.levels[-1] + 1e-12:
            warnings.warn(
                f"{len(self.scores)} held-out rows only calibrate quantiles from "
                f"{self.levels[0]:.3g} to {self.levels[-1]:.3g}; the extremes stand in for others",
                UserWarning,
                stacklevel=4,
            )
        multipliers: Floats = np.interp(quantiles, self.levels, self.scores)
        return multipliers

    def sizes(self, queries: Rows) -> Floats:
        """The expected size of each query's residual, as a column."""
        return _pooled(self.engine.predict(queries, self.at), self.overall)


def _pooled(local: Floats, overall: float) -> Floats:
    return (1 - _POOLED) * local + _POOLED * overall
