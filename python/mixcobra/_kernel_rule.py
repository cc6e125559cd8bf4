"""Estimators that weigh rows by a kernel of one or two distances."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from . import _mixcobra
from ._data.arrays import Floats, Labels
from ._data.sample import Table
from ._data.settings import candidate_list, require_integer, require_positive
from ._engine import Candidate, Engine, as_candidate
from ._inspection import Inspectable
from ._objective import Objective
from ._pool.folds import Folds
from ._search import Search
from ._spaces import multiplier
from ._tasks import Classification, Regression
from ._tuning import Axis, Tuner
from .core._component import resolve
from .core.adapters import OneParameterKernelAdapter, TwoParameterKernelAdapter
from .core.aggregators import AggregatorFactory, WeightedMeanAggregator, WeightedVoteAggregator
from .core.distances import DistanceFactory, FunctionDistance, built_in_distance
from .core.kernels import FunctionKernel, KernelFactory, built_in_kernel
from .core.losses import FunctionLoss, LossFactory, built_in_loss
from .core.normalizers import BaseNormalizer, NormalizerFactory, built_in_normalizer

INPUT_CONSTANT, PREDICTION_CONSTANT = 5.0, 50.0


class Tunable(Inspectable):
    """An estimator whose aggregator, loss and optimizer are the user's choice."""

    aggregator: Any
    aggregator_params: Any
    loss: Any
    loss_params: Any
    optimizer: Any
    optimizer_params: Any
    max_iter: int
    optimizer_: Any

    def _prepare_scoring(self) -> None:
        classifying = isinstance(self, Classification)
        self.aggregator_ = resolve(
            "aggregator",
            self.aggregator,
            self.aggregator_params,
            AggregatorFactory,
            "aggregate_matrix",
        )
        if isinstance(
            self.aggregator_, WeightedMeanAggregator if classifying else WeightedVoteAggregator
        ):
            raise ValueError(
                "the aggregator weighted_mean is for regressors, and weighted_vote for classifiers"
            )
        self.loss_ = resolve(
            "loss", self.loss, self.loss_params, LossFactory, "__call__", FunctionLoss
        )
        _mixcobra.check_components(loss=built_in_loss(self.loss_), classifying=classifying)

    def _shows_progress(self) -> bool:
        return bool(getattr(self.optimizer_, "show_process", True))

    @property
    def n_iter_(self) -> int:
        """The number of candidates scored."""
        return self._state().search.evaluations


class KernelRule(Tunable):
    #: The parameter that lists the candidates of each tuned one.
    _candidate_lists: ClassVar[dict[str, str]] = {"bandwidth": "bandwidth_list"}

    distance: Any
    distance_params: Any
    kernel: Any
    kernel_params: Any
    opt_method: str
    learning_rate: float
    speed: str

    def _prepare(self) -> None:
        self._prepare_scoring()
        self.distance_ = resolve(
            "distance",
            self.distance,
            self.distance_params,
            DistanceFactory,
            "matrix",
            FunctionDistance,
        )
        self.kernel_ = resolve(
            "kernel", self.kernel, self.kernel_params, KernelFactory, "__call__", FunctionKernel
        )
        _mixcobra.check_components(
            distance=built_in_distance(self.distance_), kernel=built_in_kernel(self.kernel_)
        )
        self._normalisation()

        points = require_integer(self.max_iter, "max_iter", 1)
        lists = {"bandwidth": "alpha_list"} if self._joins_spaces() else self._candidate_lists
        axes: dict[str, Axis] = {
            name: points
            if getattr(self, source) is None
            else candidate_list(getattr(self, source), source)
            for name, source in lists.items()
        }
        steps = {"learning_rate": self.learning_rate, "max_iter": points, "speed": self.speed}
        smooth = (
            getattr(self.kernel_, "requires_grad", True)
            and (built_in_loss(self.loss_) or ("",))[0] != "zero_one"
        )
        self._cache["tuner"] = Tuner.of(
            self.optimizer, self.optimizer_params, axes, self.opt_method, steps, smooth
        )
        self.optimizer_ = self._cache["tuner"].optimizer

    def _tune(self) -> Search:
        objective = Objective(*self._search_rows(), self.loss_, self.n_jobs, self._shows_progress())
        search: Search = self._cache.pop("tuner").tune(objective)
        for name, value in zip(search.names, search.params, strict=True):
            setattr(self, f"{name}_", value)
        adapter = (
            OneParameterKernelAdapter if len(search.params) == 1 else TwoParameterKernelAdapter
        )
        self.adapter_ = adapter(*search.params)
        return search

    def _search_rows(self) -> tuple[Engine, Folds]:
        return self._engine, self._fitted.folds

    def _chosen_normalizer(self, choice: Any) -> BaseNormalizer:
        return resolve("normalizer", choice, None, NormalizerFactory, "transform")

    def _constant(self, scaling: Any, normalizer: Any) -> float:
        """What multiplies the raw values under "max_abs", and the normalised ones otherwise."""
        published = built_in_normalizer(self._chosen_normalizer(normalizer)) == "max_abs"
        return multiplier(scaling) if published else float(scaling[2])

    def _overridden(
        self, alpha: float | None, beta: float | None, bandwidth: float | None
    ) -> Candidate:
        search = self._state().search
        values = dict(zip(search.names, search.params, strict=True))
        for name, value in {"alpha": alpha, "beta": beta, "bandwidth": bandwidth}.items():
            if value is not None:
                # With one_parameter, alpha_list holds the bandwidths.
                target = "bandwidth" if name == "alpha" and self._fitted.spaces.joined else name
                if target not in values or np.ndim(value) != 0:
                    raise ValueError(
                        f"expected one number for {' or '.join(values)}, got {name}={value!r}"
                    )
                values[target] = float(candidate_list(value, name)[0])
        return as_candidate(list(values.values()))

    def kappa_cross_validation_error(self, params: ArrayLike) -> float:
        """The cross-validated score of `[alpha, beta]`, or of `[bandwidth]`."""
        self._state()
        return self._objective()(params)


def constant_or(value: Any, name: str, default: float) -> float:
    return default if value is None else require_positive(value, name)


class KernelRegressor(Regression, KernelRule):
    def predict(
        self,
        X: Table,
        pred_X: Table | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Floats:
        """The weighted mean of the voters' targets.

        `pred_X` gives the base predictions instead of the fitted models. `alpha`, `beta` and
        `bandwidth` replace the tuned values for this call alone.
        """
        at = self._overridden(alpha, beta, bandwidth)
        return self._evaluate(X, pred_X, self._engine, at)[:, 0]


class KernelClassifier(Classification, KernelRule):
    def predict(
        self,
        X: Table,
        pred_X: Table | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Labels:
        """The class with the most weight. The arguments are those of `predict_proba`."""
        at = self._overridden(alpha, beta, bandwidth)
        labels: Labels = self.classes_[
            self._evaluate(X, pred_X, self._engine, at, hard=True).argmax(axis=1)
        ]
        return labels

    def predict_proba(
        self,
        X: Table,
        pred_X: Table | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Floats:
        """Each class's share of the weight, in the order of `classes_`.

        `pred_X` gives the base predictions instead of the fitted models. `alpha`, `beta` and
        `bandwidth` replace the tuned values for this call alone.
        """
        at = self._overridden(alpha, beta, bandwidth)
        return self._evaluate(X, pred_X, self._engine, at)
