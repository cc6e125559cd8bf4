"""MixCOBRA: consensus in the inputs and in the predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data import Task
from .._data.settings import RandomSource
from .._pool import defaults
from .voting import KernelClassifier, KernelRegressor, Voting


class _Mix(Voting):
    _method = "mix"

    one_parameter: bool
    alpha_list: ArrayLike | None
    beta_list: ArrayLike | None

    def _candidate_lists(self) -> dict[str, str]:
        if not self.one_parameter:
            return {"alpha": "alpha_list", "beta": "beta_list"}
        if self.beta_list is not None and not np.array_equal(
            self.beta_list, np.asarray(self.alpha_list)
        ):
            raise ValueError("one_parameter takes its bandwidths from alpha_list: drop beta_list")
        return {"bandwidth": "alpha_list"}

    @property
    def normalize_constant_x_(self) -> Any:
        """The last factor of the normalised inputs."""
        return self._constant("input_scaling")

    @property
    def normalize_constant_y_(self) -> Any:
        """The last factor of the normalised predictions."""
        return self._constant("prediction_scaling")

    kappa_cross_validation_error_1d = Voting.kappa_cross_validation_error
    kappa_cross_validation_error_2d = Voting.kappa_cross_validation_error


class MixCOBRARegressor(KernelRegressor, _Mix):
    """A mean of observed targets, weighted by `K(alpha * D_X + beta * D_R)`.

    `D_X` is the distance between inputs, and `D_R` the distance between the base models'
    predictions. Cross-validation chooses alpha and beta (Fischer and Mougeot, 2019).

    Parameters
    ----------
    estimators : list, optional
        Base models: registry names, `(name, params)`, estimator objects, or `(label, estimator)`.
        By default linear_regression, ridge, lasso, k_neighbors_regressor,
        random_forest_regressor and svr, each made independent of units.
    estimators_params : dict, optional
        Parameters for the base models, by label.
    distance, kernel, aggregator, loss, optimizer : str or object
        A registry name or an instance. A distance, kernel or loss may be a plain function, and a
        loss a scikit-learn scorer or its name.
    distance_params, kernel_params, aggregator_params, loss_params, optimizer_params : dict
        Their parameters. `optimizer_params={"show_process": False}` hides the progress bar.
    norm_constant_x, norm_constant_y : float, optional
        Multiply the normalised inputs (5) and predictions (50).
    alpha_list, beta_list : list of float, optional
        The candidates. By default `max_iter` points from 0.001 to 10, and the search goes on at
        a better scale if the optimum lies at either end. A descent stays within the range of
        a given list.
    opt_method : "grid" or "grad"
        "grad" turns the default optimizer into gradient descent.
    learning_rate, speed : float and str
        The first step of a gradient optimizer, and the schedule of its rate.
    max_iter : int
        The points on a default axis, or the most gradient steps.
    n_cv : int
        The number of folds.
    n_jobs : int
        Jobs for the base models. Under joblib's Dask backend, any but 1 distributes the search.
    one_parameter : bool
        Use one distance on the joined columns, with bandwidths from `alpha_list`.
    random_state : int, RandomState or Generator, optional
        Seeds the split, the folds, and every base model that has no seed.
    normalizer : str or object
        "standard" ignores units and offsets; "max_abs" is the published formula.
    cv : splitter, name, "loo", or list of index pairs, optional
        Folds of the aggregation rows, instead of `n_cv` shuffled ones.
    cross_fit : int or splitter, optional
        Let every row vote with its out-of-fold predictions, instead of splitting the rows.
    split_ratio, overlap : float
        The share of rows that train the base models, and the share that also vote.
    half_life : float or "auto", optional
        Declares that the rows are in time order, and how many it takes for one to count half.
    delay : int
        With a half-life, the rows whose targets are still out when a batch is predicted. The
        weights and the intervals are then those for forecasts that far ahead.

    Attributes
    ----------
    alpha_, beta_ : float
        The tuned values; `bandwidth_` with `one_parameter`.
    estimators_, named_estimators_ : list and Bunch
        The fitted base models.
    optimization_outputs_ : dict
        The search's `method`, `params`, `score`, `evaluations` and `history`.
    held_out_errors_ : DataFrame
        Each base model's held-out error beside the ensemble's.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import MixCOBRARegressor
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = MixCOBRARegressor(["ridge", "svr"], random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.6
    True
    """

    __module__ = "mixcobra"
    _task = Task("values", inputs=True)
    _default_estimators = staticmethod(defaults.mixcobra_regressors)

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
        norm_constant_x: float | None = None,
        norm_constant_y: float | None = None,
        alpha_list: ArrayLike | None = None,
        beta_list: ArrayLike | None = None,
        opt_method: str = "grid",
        learning_rate: float = 0.01,
        max_iter: int = 300,
        n_cv: int = 5,
        speed: str = "constant",
        n_jobs: int | None = 1,
        one_parameter: bool = False,
        random_state: RandomSource = None,
        *,
        normalizer: Any = "standard",
        cv: Any = None,
        cross_fit: Any = None,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
        half_life: float | str | None = None,
        delay: int = 0,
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
        self.norm_constant_x = norm_constant_x
        self.norm_constant_y = norm_constant_y
        self.alpha_list = alpha_list
        self.beta_list = beta_list
        self.opt_method = opt_method
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_cv = n_cv
        self.speed = speed
        self.n_jobs = n_jobs
        self.one_parameter = one_parameter
        self.random_state = random_state
        self.normalizer = normalizer
        self.cv = cv
        self.cross_fit = cross_fit
        self.split_ratio = split_ratio
        self.overlap = overlap
        self.half_life = half_life
        self.delay = delay


class MixCOBRAClassifier(KernelClassifier, _Mix):
    """MixCOBRA's weighted vote among any number of classes.

    It compares inputs and predicted probabilities; a model without probabilities gives one-hot
    labels. `loss="mse"` is the Brier score. The parameters and attributes are those of
    `MixCOBRARegressor`. The default base models are a scaled logistic regression, extra
    trees and histogram boosting.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mixcobra import MixCOBRAClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MixCOBRAClassifier(["gaussian_nb"], random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    __module__ = "mixcobra"
    _task = Task("probabilities", inputs=True)
    _default_estimators = staticmethod(defaults.mixcobra_classifiers)

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        distance: Any = "euclidean",
        distance_params: Mapping[str, Any] | None = None,
        kernel: Any = "rbf",
        kernel_params: Mapping[str, Any] | None = None,
        aggregator: Any = "weighted_vote",
        aggregator_params: Mapping[str, Any] | None = None,
        loss: Any = "mse",
        loss_params: Mapping[str, Any] | None = None,
        optimizer: Any = "grid",
        optimizer_params: Mapping[str, Any] | None = None,
        norm_constant_x: float | None = None,
        norm_constant_y: float | None = None,
        alpha_list: ArrayLike | None = None,
        beta_list: ArrayLike | None = None,
        opt_method: str = "grid",
        learning_rate: float = 0.01,
        max_iter: int = 300,
        n_cv: int = 5,
        speed: str = "constant",
        n_jobs: int | None = 1,
        one_parameter: bool = False,
        random_state: RandomSource = None,
        *,
        normalizer: Any = "standard",
        cv: Any = None,
        cross_fit: Any = None,
        split_ratio: float = 0.5,
        overlap: float = 0.0,
        half_life: float | str | None = None,
        delay: int = 0,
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
        self.norm_constant_x = norm_constant_x
        self.norm_constant_y = norm_constant_y
        self.alpha_list = alpha_list
        self.beta_list = beta_list
        self.opt_method = opt_method
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_cv = n_cv
        self.speed = speed
        self.n_jobs = n_jobs
        self.one_parameter = one_parameter
        self.random_state = random_state
        self.normalizer = normalizer
        self.cv = cv
        self.cross_fit = cross_fit
        self.split_ratio = split_ratio
        self.overlap = overlap
        self.half_life = half_life
        self.delay = delay
