"""Consensus in the predictions alone, with one bandwidth."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ._data.arrays import Floats, Rows
from ._data.settings import RandomSource
from ._engine import Candidate, Engine
from ._kernel_rule import (
    KernelClassifier,
    KernelRegressor,
    constant_or,
)
from ._merge import distinct_rows, merged
from ._pool import defaults
from ._pool.folds import Folds
from ._progress import Report
from .core.losses import built_in_loss
from .core.normalizers import BaseNormalizer
from .core.optimizers import AdaptiveOptimizer

COBRA_MODELS = [
    "linear_regression",
    "ridge_cv",
    "lasso_cv",
    "k_neighbors_regressor",
    "random_forest_regressor",
    "svr",
]


class GradientCOBRA(KernelRegressor):
    """A mean of observed targets, weighted by `K(bandwidth * D_R)` (Has).

    Only the base models see the inputs, so these may be sparse, or any DataFrame. The candidates
    are `bandwidth_list`, and `norm_constant` (30) multiplies the normalised predictions. The other
    parameters and attributes are those of `MixCOBRARegressor`. The default base models are
    linear_regression, ridge_cv, lasso_cv, k_neighbors_regressor, random_forest_regressor and svr.
    """

    _compares_inputs = False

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

    def _default_estimators(self) -> list[Any]:
        return defaults.cobra_regressors()

    def _normalisation(self) -> tuple[BaseNormalizer, float, float]:
        constant = constant_or(self.norm_constant, "norm_constant", 30.0)
        return self._chosen_normalizer(self.normalizer), constant, constant

    @property
    def normalize_constant_(self) -> float:
        return self._constant(self._state().spaces.prediction_scaling, self.normalizer)


class CombinedClassifier(KernelClassifier):
    """A vote among the rows that the base classifiers label as they label the query.

    A row's weight is `K(bandwidth * D_R)`, where `D_R` is by default the share of models that
    disagree. Other built-in distances compare one-hot labels. `loss="mse"` is the Brier score.
    The candidates are `bandwidth_list`; the other parameters and attributes are those of
    `MixCOBRARegressor`. The default base models are logistic_regression,
    decision_tree_classifier, svc and k_neighbors_classifier.
    """

    _compares_inputs = False
    _compares_probabilities = False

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

    def _default_estimators(self) -> list[Any]:
        return defaults.combined_classifiers()

    def _normalisation(self) -> None:
        return None

    def _search_rows(self) -> tuple[Engine, Folds]:
        engine, folds = super()._search_rows()
        # A standard error, or a user's component, needs the rows themselves.
        if (
            engine.native
            and built_in_loss(self.loss_)
            and not isinstance(self.optimizer_, AdaptiveOptimizer)
        ):
            return merged(engine, folds)
        return engine, folds

    def _predict_rows(
        self, engine: Engine, rows: Rows, at: Candidate, hard: bool, report: Report | None
    ) -> Floats:
        first_rows, kinds = distinct_rows(rows.predictions)
        return engine.predict(rows.take(first_rows), at, hard, report)[kinds]
