"""Consensus in the predictions alone, with one bandwidth."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data import Task, Training
from .._data.settings import RandomSource
from .._pool import defaults
from .base import Setup
from .voting import KernelClassifier, KernelRegressor


class GradientCOBRA(KernelRegressor):
    """A mean of observed targets, weighted by `K(bandwidth * D_R)` (Has).

    Only the base models see the inputs, so these may be sparse, or any DataFrame. The candidates
    are `bandwidth_list`, and `norm_constant` (30) multiplies the normalised predictions. The other
    parameters and attributes are those of `MixCOBRARegressor`. The default base models are
    linear_regression, ridge_cv, lasso_cv, k_neighbors_regressor, random_forest_regressor and svr.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import GradientCOBRA
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = GradientCOBRA(["ridge", "svr"], random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.6
    True
    """

    __module__ = "mixcobra"
    _method = "gradient"
    _task = Task("values", inputs=False)
    _default_estimators = staticmethod(defaults.cobra_regressors)

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        distance: Any = "euclidean",
        distance_params: Mapping[str, Any] | None = None,
        kernel: Any = "rbf",
        kernel_params: Mapping[str, Any] | None = None,
        aggregator: Any = "weighted_mean",
        aggregator_params: Mapping[str, Any] | None = None,
        loss: Any = "mse",
        loss_params: Mapping[str, Any] | None = None,
        optimizer: Any = "grid",
        optimizer_params: Mapping[str, Any] | None = None,
        opt_method: str = "grid",
        bandwidth_list: ArrayLike | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 300,
        n_cv: int = 5,
        norm_constant: float | None = None,
        n_jobs: int | None = -1,
        random_state: RandomSource = None,
        *,
        speed: str = "constant",
        normalizer: Any = "standard",
        cv: Any = None,
        cross_fit: Any = None,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.distance = distance
        self.distance_params = distance_params
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.aggregator = aggregator
        self.aggregator_params = aggregator_params
        self.loss = loss
        self.loss_params = loss_params
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.opt_method = opt_method
        self.bandwidth_list = bandwidth_list
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_cv = n_cv
        self.norm_constant = norm_constant
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.speed = speed
        self.normalizer = normalizer
        self.cv = cv
        self.cross_fit = cross_fit
        self.split_ratio = split_ratio
        self.overlap = overlap

    @property
    def normalize_constant_(self) -> Any:
        """The last factor of the normalised predictions."""
        return self._constant("prediction_scaling")


class CombinedClassifier(KernelClassifier):
    """A vote among the rows that the base classifiers label as they label the query.

    A row's weight is `K(bandwidth * D_R)`, where `D_R` is by default the share of models that
    disagree. Other built-in distances compare one-hot labels. `loss="mse"` is the Brier score.
    The candidates are `bandwidth_list`; the other parameters and attributes are those of
    `MixCOBRARegressor`. The default base models are logistic_regression,
    decision_tree_classifier, svc and k_neighbors_classifier.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mixcobra import CombinedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CombinedClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    __module__ = "mixcobra"
    _method = "combined"
    _task = Task("labels", inputs=False)
    _default_estimators = staticmethod(defaults.combined_classifiers)

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        distance: Any = "hamming",
        distance_params: Mapping[str, Any] | None = None,
        kernel: Any = "rbf",
        kernel_params: Mapping[str, Any] | None = None,
        aggregator: Any = "weighted_vote",
        aggregator_params: Mapping[str, Any] | None = None,
        loss: Any = "mse",
        loss_params: Mapping[str, Any] | None = None,
        optimizer: Any = "grid",
        optimizer_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = 1,
        bandwidth_list: ArrayLike | None = None,
        max_iter: int = 300,
        n_cv: int = 5,
        random_state: RandomSource = None,
        *,
        opt_method: str = "grid",
        learning_rate: float = 0.1,
        speed: str = "constant",
        cv: Any = None,
        cross_fit: Any = None,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.distance = distance
        self.distance_params = distance_params
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.aggregator = aggregator
        self.aggregator_params = aggregator_params
        self.loss = loss
        self.loss_params = loss_params
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.n_jobs = n_jobs
        self.bandwidth_list = bandwidth_list
        self.max_iter = max_iter
        self.n_cv = n_cv
        self.random_state = random_state
        self.opt_method = opt_method
        self.learning_rate = learning_rate
        self.speed = speed
        self.cv = cv
        self.cross_fit = cross_fit
        self.split_ratio = split_ratio
        self.overlap = overlap

    def _configure(self, training: Training) -> Setup:
        setup, given = super()._configure(training), training.sample.predictions
        if (
            given is not None
            and setup.engine_params.distance == ("hamming", 0.0)
            and (given > np.floor(given)).any()
        ):
            raise ValueError(
                "CombinedClassifier compares labels, and these predictions are probabilities or "
                "scores: use LocalStackingClassifier or MixCOBRAClassifier, or pass labels"
            )
        return setup
