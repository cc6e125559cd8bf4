"""Classical COBRA: a row votes when enough models agree on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _mixcobra
from .._bridge.plugins import Components
from .._data import Table, Task, Training
from .._data.arrays import Floats
from .._data.settings import RandomSource, candidate_list, require_integer
from .._pool import defaults
from ..core._component import resolve
from ..core.adapters import OneParameterKernelAdapter
from ..core.distances import AgreementDistance
from ..core.kernels import NaiveKernel
from ..core.losses import as_loss, built_in_loss
from ..core.optimizers import AdaptiveOptimizer, GridSearchOptimizer, OptimizerFactory
from .answers import by_output
from .base import Regressor, Setup
from .engine_inputs import EngineParams
from .voting import as_aggregator


class COBRARegressor(Regressor):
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

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import COBRARegressor
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = COBRARegressor(["ridge", "svr"], random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.6
    True
    """

    __module__ = "mixcobra"
    _task = Task("values", inputs=False)
    _default_estimators = staticmethod(defaults.cobra_regressors)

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
        pred_X: Any = None,
        epsilon: float | None = None,
        min_agree: int | None = None,
    ) -> Floats:
        """The mean target of the agreeing rows, or of all rows if none agrees.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.
        epsilon, min_agree : float and int, optional
            Replace the tuned values for this call alone.

        Returns
        -------
        ndarray of shape (queries,), or (queries, outputs)
        """
        overrides = self._engine().overrides(epsilon=epsilon, min_agree=min_agree)
        return by_output(self._evaluate(X, pred_X, overrides))

    def _configure(self, training: Training) -> Setup:
        aggregator, loss = (
            as_aggregator(self.aggregator, self.aggregator_params, False),
            as_loss(self.loss, self.loss_params),
        )
        optimizer = resolve(
            "optimizer", self.optimizer, self.optimizer_params, OptimizerFactory, "optimize"
        )
        if type(optimizer) not in (GridSearchOptimizer, AdaptiveOptimizer):
            raise ValueError(
                "COBRARegressor counts agreeing models, so its optimizer must be grid or adaptive"
            )
        lists, grid = (
            {"epsilon": self.epsilon, "min_agree": self.min_agree},
            getattr(optimizer, "param_grid", None) or {},
        )
        if any(lists.get(name, True) is not None for name in grid):
            raise ValueError(
                "param_grid may list only epsilon and min_agree, and not beside those parameters"
            )
        epsilon, counts = (lists | dict(grid)).values()
        adaptive = isinstance(optimizer, AdaptiveOptimizer)
        if adaptive and epsilon is not None:
            raise ValueError(
                "optimizer='adaptive' chooses its own candidates: drop epsilon, or use 'grid'"
            )
        engine_params = EngineParams("classical", built_in_loss(loss), adaptive=adaptive)
        points = require_integer(self.max_iter, "max_iter", 1)
        engine_params.betas = (
            points if epsilon is None else candidate_list(epsilon, "epsilon", _mixcobra.MAX_VALUE)
        )
        if counts is not None:
            models = len(training.layout.names if training.layout else self._members())
            engine_params.min_agree = [
                require_integer(count, "min_agree", 1, models) for count in np.ravel(counts)
            ]
        parts = Components(AgreementDistance(), NaiveKernel(), aggregator, loss)
        return Setup(engine_params, parts, optimizer.method, list(lists), optimizer)

    def _set_attributes(self, setup: Setup) -> None:
        fitted, self.optimizer_ = self._engine(), setup.optimizer
        self.epsilon_ = self._each([search.params[0] for search in fitted.searches])
        self.min_agree_ = self._each([int(search.params[1]) for search in fitted.searches])
        self.distance_ = AgreementDistance(int(fitted.searches[0].params[1]))
        self.adapter_ = self._each(
            [
                OneParameterKernelAdapter(fitted.model.parts(output)["beta"])
                for output in self._outputs()
            ]
        )
