"""Classical COBRA: a row votes when enough models agree on it.

That is a window kernel on the `min_agree`-th smallest gap between predictions, so the shared
engine searches it, once for each `min_agree`.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _mixcobra
from ._data.arrays import Floats, as_floats
from ._data.sample import Table
from ._data.settings import RandomSource, candidate_list, require_integer
from ._engine import Candidate, Engine
from ._kernel_rule import PREDICTION_CONSTANT, Tunable
from ._objective import Objective
from ._pool import defaults
from ._search import Search
from ._spaces import multiplier
from ._tasks import Regression
from ._tuning import Tuner
from .core.adapters import OneParameterKernelAdapter
from .core.distances import AgreementDistance
from .core.kernels import NaiveKernel
from .core.normalizers import BaseNormalizer, StandardNormalizer
from .core.optimizers import AdaptiveOptimizer, GridSearchOptimizer

#: Widens the window by a hair, so that a gap of exactly epsilon survives normalisation.
_INCLUSIVE = 1 - 1e-9
#: With more models than this, the default candidates for `min_agree` are spread evenly.
_MAX_COUNTS = 20
_NAMES = ["epsilon", "min_agree"]


class COBRARegressor(Regression, Tunable):
    """The mean target of the rows on which at least `min_agree` models are within `epsilon`.

    This is the rule of Biau, Fischer, Guedj and Malley (2016), with both numbers tuned together.

    Parameters
    ----------
    epsilon : float or list of float, optional
        The candidates, in the units of y. By default `max_iter` points, evenly spaced in the log,
        from the smallest to the largest gaps between the voters' predictions.
    min_agree : int or list of int, optional
        The candidates. By default every count from 1 to the number of models.
    optimizer : "grid" or "adaptive"
        The rule has no gradient.

    The other parameters and attributes are those of `MixCOBRARegressor`, with `epsilon_` and
    `min_agree_` as the tuned values. The default base models are those of `GradientCOBRA`.
    """

    _compares_inputs = False

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        epsilon: ArrayLike | None = None,
        min_agree: ArrayLike | None = None,
        aggregator: Any = "weighted_mean",
        aggregator_params: Mapping[str, Any] | None = None,
        loss: Any = "mse",
        loss_params: Mapping[str, Any] | None = None,
        optimizer: Any = "grid",
        optimizer_params: Mapping[str, Any] | None = None,
        max_iter: int = 300,
        n_cv: int = 5,
        n_jobs: int | None = 1,
        random_state: RandomSource = None,
        *,
        cv: Any = None,
        cross_fit: Any = None,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.epsilon = epsilon
        self.min_agree = min_agree
        self.aggregator = aggregator
        self.aggregator_params = aggregator_params
        self.loss = loss
        self.loss_params = loss_params
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.max_iter = max_iter
        self.n_cv = n_cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.cv = cv
        self.cross_fit = cross_fit
        self.split_ratio = split_ratio
        self.overlap = overlap

    def predict(
        self,
        X: Table,
        pred_X: Table | None = None,
        epsilon: float | None = None,
        min_agree: int | None = None,
    ) -> Floats:
        """The mean target of the agreeing rows, or of all rows if none agrees.

        `pred_X` gives the base predictions instead of the fitted models. `epsilon` and
        `min_agree` replace the tuned values for this call alone.
        """
        at = self._candidate()
        if epsilon is not None:
            at = 0.0, self._reciprocal(candidate_list(epsilon, "epsilon", np.inf)).item()
        engine = self._engine if min_agree is None else self._agreeing(min_agree)
        return self._evaluate(X, pred_X, engine, at)[:, 0]

    def _default_estimators(self) -> list[Any]:
        return defaults.cobra_regressors()

    def _normalisation(self) -> tuple[BaseNormalizer, float, float]:
        return StandardNormalizer(), 1.0, PREDICTION_CONSTANT

    def _prepare(self) -> None:
        self._prepare_scoring()
        self.distance_, self.kernel_ = AgreementDistance(), NaiveKernel()
        points = require_integer(self.max_iter, "max_iter", 1)
        self.optimizer_ = Tuner.of(
            self.optimizer, self.optimizer_params, {"epsilon": points}, "grid", {}, False
        ).optimizer
        if type(self.optimizer_) not in (GridSearchOptimizer, AdaptiveOptimizer):
            raise ValueError(
                "COBRARegressor counts agreeing models, so its optimizer must be grid or adaptive"
            )
        if self.epsilon is not None:
            candidate_list(self.epsilon, "epsilon", _mixcobra.MAX_VALUE)
        self._counts(2**31)

    def _counts(self, models: int) -> list[int]:
        if self.min_agree is None:
            return sorted(
                {round(count) for count in np.linspace(1, models, min(models, _MAX_COUNTS))}
            )
        counts = [
            require_integer(count, "min_agree", 1, models) for count in np.ravel(self.min_agree)
        ]
        if not counts:
            raise ValueError("min_agree is empty")
        return counts

    def _epsilons(self) -> Floats:
        if self.epsilon is not None:
            return candidate_list(self.epsilon, "epsilon", _mixcobra.MAX_VALUE)
        predictions = as_floats(self.pred_l_, "the predictions")[self._engine.eligible()]
        gaps = np.diff(np.sort(predictions, axis=0), axis=0)
        widest = np.ptp(predictions, axis=0).max()
        if widest == 0:
            return np.zeros(1)
        # Gaps far below the widest are rounding noise on equal predictions.
        narrowest = np.median(gaps[gaps > widest * min(1e-7, 0.5 / len(gaps))]) / 2
        return np.geomspace(narrowest, widest, self.max_iter)

    def _tune(self) -> Search:
        counts, shared = self._counts(self.Y_l_norm_.shape[1]), self._objective()
        objectives = (shared.measuring(AgreementDistance(count)) for count in counts)
        adaptive = isinstance(self.optimizer_, AdaptiveOptimizer) and self.epsilon is None
        search = (self._search_adaptively if adaptive else self._search_grid)(counts, objectives)
        self.epsilon_, self.min_agree_ = search.params[0], int(search.params[1])
        self._engine = self._agreeing(self.min_agree_)
        self.distance_ = self._engine.distance
        self.adapter_ = OneParameterKernelAdapter(self._reciprocal(np.array(self.epsilon_)).item())
        return search

    def _search_grid(self, counts: list[int], objectives: Iterable[Objective]) -> Search:
        epsilons = self._epsilons()
        _mixcobra.grid_axes(len(epsilons), len(counts))
        bandwidths = self._reciprocal(epsilons)
        table = np.vstack([objective.grid(np.zeros(1), bandwidths) for objective in objectives]).T
        row, column = divmod(_mixcobra.choose(table.ravel()), len(counts))
        surface = epsilons, np.array(counts, dtype=np.float64), table, None
        return Search(
            "grid",
            _NAMES,
            [float(epsilons[row]), counts[column]],
            float(table[row, column]),
            [surface],
        )

    def _search_adaptively(self, counts: list[int], objectives: Iterable[Objective]) -> Search:
        searches = [Tuner(self.optimizer_, {}).tune(objective) for objective in objectives]
        surfaces = [
            (self._reciprocal(bandwidths), np.array([float(count)]), scores.T, sample)
            for count, search in zip(counts, searches, strict=True)
            for _, bandwidths, scores, sample in search.surfaces
        ]
        best = _mixcobra.choose(np.array([search.score for search in searches]))
        params = [self._reciprocal(np.array(searches[best].params)).item(), counts[best]]
        return dataclasses.replace(searches[best], names=_NAMES, params=params, surfaces=surfaces)

    def _agreeing(self, count: int) -> Engine:
        distance = AgreementDistance(
            require_integer(count, "min_agree", 1, self.Y_l_norm_.shape[1])
        )
        return dataclasses.replace(self._engine, distance=distance)

    def _reciprocal(self, values: Floats) -> Floats:
        """From epsilons to the window's bandwidths, and back."""
        assert self._fitted.spaces.prediction_scaling is not None
        widths = values * (multiplier(self._fitted.spaces.prediction_scaling) or 1.0)
        return _INCLUSIVE / np.maximum(widths, 1 / _mixcobra.MAX_PARAMETER)

    def _candidate(self) -> Candidate:
        self._state()
        return 0.0, self.adapter_.bandwidth
