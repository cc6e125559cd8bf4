"""The COBRA family: estimators that weigh observed targets by a kernel of one or two distances."""

import warnings
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._bridge.optimizer import SearchPlan, SearchSettings, plan
from .._bridge.plugins import Components, CustomAggregator
from .._data import Table, Training
from .._data.arrays import Floats, Labels, as_floats
from .._data.settings import candidate_list, require_integer, require_positive
from ..core._component import resolve
from ..core.adapters import OneParameterKernelAdapter, TwoParameterKernelAdapter
from ..core.aggregators import (
    AggregatorFactory,
    BaseAggregator,
    WeightedMeanAggregator,
    WeightedVoteAggregator,
)
from ..core.distances import DistanceFactory, FunctionDistance, built_in_distance
from ..core.kernels import FunctionKernel, KernelFactory, built_in_kernel
from ..core.losses import as_loss, built_in_loss
from ..core.normalizers import NormalizerFactory, built_in_normalizer
from ..core.optimizers import AdaptiveOptimizer, BaseGradientOptimizer
from .answers import by_output
from .base import Classifier, Combiner, Regressor, Setup
from .engine_inputs import EngineParams


def as_aggregator(choice: Any, params: Any, classifying: bool) -> BaseAggregator:
    aggregator = resolve("aggregator", choice, params, AggregatorFactory, "aggregate_matrix")
    if isinstance(aggregator, WeightedMeanAggregator if classifying else WeightedVoteAggregator):
        raise ValueError(
            "the aggregator weighted_mean is for regressors, and weighted_vote for classifiers"
        )
    return aggregator


class Voting(Combiner):
    #: The crate's name for the method.
    _method: ClassVar[str]

    def _candidate_lists(self) -> dict[str, str]:
        """The parameter that lists the candidates of each tuned one."""
        return {"bandwidth": "bandwidth_list"}

    def _configure(self, training: Training) -> Setup:
        params = self.__dict__
        parts = Components(
            resolve(
                "distance",
                params["distance"],
                params["distance_params"],
                DistanceFactory,
                "matrix",
                FunctionDistance,
            ),
            resolve(
                "kernel",
                params["kernel"],
                params["kernel_params"],
                KernelFactory,
                "__call__",
                FunctionKernel,
            ),
            as_aggregator(
                params["aggregator"], params["aggregator_params"], training.classes is not None
            ),
            as_loss(params["loss"], params["loss_params"], training.classes),
            resolve("normalizer", params["normalizer"], None, NormalizerFactory, "transform")
            if "normalizer" in params
            else None,
            training.classes,
        )
        constants = {
            name: require_positive(value, name)
            for name, value in params.items()
            if name.startswith("norm_constant") and value is not None
        }
        optimizer, lists, called = self._plan_search(params, parts)
        # A user's optimizer needs no default grid, which could exceed the limit on candidates.
        points = 1 if called else params["max_iter"]
        *_, alphas, betas = 1, *(points if values is None else values for values in lists.values())
        engine_params = EngineParams(
            self._method,
            built_in_loss(parts.loss),
            built_in_distance(parts.distance),
            built_in_kernel(parts.kernel),
            None if parts.normalizer is None else built_in_normalizer(parts.normalizer),
            constants.get("norm_constant_x"),
            constants.get("norm_constant_y", constants.get("norm_constant")),
            alphas,
            betas,
            adaptive=isinstance(optimizer, AdaptiveOptimizer),
            descent=optimizer if isinstance(optimizer, BaseGradientOptimizer) else None,
            one_parameter=bool(params.get("one_parameter")),
        )
        return Setup(
            engine_params,
            parts,
            getattr(optimizer, "method", "custom"),
            list(lists),
            optimizer,
            called,
        )

    def _plan_search(self, params: dict[str, Any], parts: Components) -> SearchPlan:
        sources, aggregator = (
            self._candidate_lists(),
            CustomAggregator(parts.aggregator, parts.classes),
        )
        steps = {name: params[name] for name in ("learning_rate", "max_iter", "speed")}
        settings = SearchSettings(
            params["optimizer"],
            params["optimizer_params"],
            {
                name: None if params[source] is None else candidate_list(params[source], source)
                for name, source in sources.items()
            },
            " and ".join(sources.values()),
            require_integer(params["max_iter"], "max_iter", 1),
            params["opt_method"],
            steps,
            [name for name in ("learning_rate", "speed") if self._is_changed(name)],
            smooth=getattr(parts.kernel, "requires_grad", True)
            and built_in_loss(parts.loss) != ("zero_one", 0.0),
            native=bool(built_in_kernel(parts.kernel) and built_in_loss(parts.loss))
            and not aggregator.is_needed,
        )
        return plan(settings)

    def _set_attributes(self, setup: Setup) -> None:
        searches, self.optimizer_ = self._engine().searches, setup.optimizer
        adapter = OneParameterKernelAdapter if len(setup.tuned) == 1 else TwoParameterKernelAdapter
        self.adapter_ = self._each([adapter(*search.params) for search in searches])
        axes = [setup.engine_params.alphas, setup.engine_params.betas][-len(setup.tuned) :]
        for name, axis, best in zip(
            setup.tuned, axes, np.transpose([search.params for search in searches]), strict=True
        ):
            setattr(self, f"{name}_", self._each(best.tolist()))
            if np.ndim(axis) and best.max() >= np.max(axis) * (1 - 1e-12) > np.min(axis):
                edge = f"the best {name}, {best.max():g}, lies on the upper edge of its grid"
                warnings.warn(f"{edge}: larger values may be better", UserWarning, stacklevel=5)

    def _constant(self, space: str) -> Any:
        """What multiplies the raw values under "max_abs", and the normalised ones otherwise."""
        scalings = [self._engine().model.parts(output)[space] for output in self._outputs()]
        normalizer = resolve(
            "normalizer", vars(self)["normalizer"], None, NormalizerFactory, "transform"
        )
        key = "multiplier" if built_in_normalizer(normalizer) == "max_abs" else "factor"
        return self._each([scaling[key] for scaling in scalings])

    def kappa_cross_validation_error(self, params: ArrayLike) -> Any:
        """The cross-validated score of one candidate.

        Parameters
        ----------
        params : list of float
            `[alpha, beta]`, or `[bandwidth]`.

        Returns
        -------
        float, or one for each output
        """
        names, values = self._search().names, as_floats(params, "the parameters").ravel()
        if len(values) != len(names):
            raise ValueError(f"expected values for {names}, got {values}")
        *_, alpha, beta = 0.0, *values.clip(0, 1e30)
        return self._each(
            [self._engine().model.score_at(output, alpha, beta) for output in self._outputs()]
        )


class KernelRegressor(Regressor, Voting):
    def predict(
        self,
        X: Table,
        pred_X: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Floats:
        """The weighted mean of the voters' targets; under the quantile loss, that quantile.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.
        alpha, beta, bandwidth : float, optional
            Replace the tuned values for this call alone.

        Returns
        -------
        ndarray of shape (queries,), or (queries, outputs)
        """
        overrides = self._engine().overrides(alpha=alpha, beta=beta, bandwidth=bandwidth)
        return by_output(self._evaluate(X, pred_X, overrides))


class KernelClassifier(Classifier, Voting):
    def predict(
        self,
        X: Table,
        pred_X: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Labels:
        """The class with the most weight.

        Parameters
        ----------
        X, pred_X, alpha, beta, bandwidth
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (queries,)
        """
        overrides = self._engine().overrides(True, alpha=alpha, beta=beta, bandwidth=bandwidth)
        labels: Labels = self.classes_[self._evaluate(X, pred_X, overrides).argmax(axis=1)]
        return labels

    def predict_proba(
        self,
        X: Table,
        pred_X: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Floats:
        """Each class's share of the weight.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.
        alpha, beta, bandwidth : float, optional
            Replace the tuned values for this call alone.

        Returns
        -------
        ndarray of shape (queries, classes), in the order of `classes_`
        """
        return self._evaluate(
            X, pred_X, self._engine().overrides(alpha=alpha, beta=beta, bandwidth=bandwidth)
        )
