"""MixCOBRA: consensus in the inputs and in the predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from ._data.settings import RandomSource
from ._kernel_rule import (
    INPUT_CONSTANT,
    PREDICTION_CONSTANT,
    KernelClassifier,
    KernelRegressor,
    KernelRule,
    constant_or,
)
from ._pool import defaults
from .core.normalizers import BaseNormalizer


class _Mix(KernelRule):
    _compares_inputs = True
    _candidate_lists: ClassVar[dict[str, str]] = {"alpha": "alpha_list", "beta": "beta_list"}

    norm_constant_x: float | None
    norm_constant_y: float | None
    normalizer: Any
    one_parameter: bool

    def _joins_spaces(self) -> bool:
        return bool(self.one_parameter)

    def _normalisation(self) -> tuple[BaseNormalizer, float, float]:
        return (
            self._chosen_normalizer(self.normalizer),
            constant_or(self.norm_constant_x, "norm_constant_x", INPUT_CONSTANT),
            constant_or(self.norm_constant_y, "norm_constant_y", PREDICTION_CONSTANT),
        )

    @property
    def normalize_constant_x_(self) -> float:
        return self._constant(self._state().spaces.input_scaling, self.normalizer)

    @property
    def normalize_constant_y_(self) -> float:
        return self._constant(self._state().spaces.prediction_scaling, self.normalizer)

    kappa_cross_validation_error_1d = KernelRule.kappa_cross_validation_error
    kappa_cross_validation_error_2d = KernelRule.kappa_cross_validation_error


class MixCOBRARegressor(KernelRegressor, _Mix):
    """A mean of observed targets, weighted by `K(alpha * D_X + beta * D_R)`.

    `D_X` is the distance between inputs, and `D_R` the distance between the base models'
    predictions. Cross-validation chooses alpha and beta (Fischer and Mougeot, 2019).

    Parameters
    ----------
    estimators : list, optional
        Base models: registry names, `(name, params)`, estimator objects, or `(label, estimator)`.
        By default linear_regression, ridge, lasso, k_neighbors_regressor,
        random_forest_regressor and svr.
    estimators_params : dict, optional
        Parameters for the base models, by label.
    distance, kernel, aggregator, loss, optimizer : str or object
        A registry name or an instance. A distance, kernel or loss may be a plain function.
    distance_params, kernel_params, aggregator_params, loss_params, optimizer_params : dict
        Their parameters. `optimizer_params={"show_process": False}` hides the progress bar.
    norm_constant_x, norm_constant_y : float, optional
        Multiply the normalised inputs (5) and predictions (50).
    alpha_list, beta_list : list of float, optional
        The candidates. By default `max_iter` points from 0.001 to 10, and the search goes on at
        a better scale if the optimum lies at either end.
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
    """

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

    def _default_estimators(self) -> list[Any]:
        return defaults.mixcobra_regressors()


class MixCOBRAClassifier(KernelClassifier, _Mix):
    """MixCOBRA's weighted vote among any number of classes.

    It compares inputs and predicted probabilities; a model without probabilities gives one-hot
    labels. `loss="mse"` is the Brier score. The parameters and attributes are those of
    `MixCOBRARegressor`. The default base models are a scaled logistic regression, extra
    trees and histogram boosting.
    """

    _compares_probabilities = True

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

    def _default_estimators(self) -> list[Any]:
        return defaults.mixcobra_classifiers()
