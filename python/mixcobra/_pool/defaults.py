"""The default base models. All ignore units, take gaps, and are quick on large tables."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .._data import Table
from .._data.arrays import Floats
from .._data.settings import RandomSource, as_seed
from ..core._component import Named
from ..core.estimators import EstimatorFactory
from ..core.wrappers import StandardizedClassifier, StandardizedRegressor, sample_rows
from .members import Member
from .routing import STANDARDIZED

#: A support vector machine's time grows with the square of its rows.
_SVM_ROWS = 5000
#: Each query meets all of a nearest-neighbour model's rows.
_NEIGHBOR_ROWS = 20_000
#: A hundred full trees on this many rows take about 400 MB.
_FOREST_ROWS = 30_000
#: Some hundreds of coefficients gain little from more rows than this.
_LANDMARK_ROWS = 50_000
#: No booster stops early, so none reads a held-out row. The folds share the threads among them.
_BOOSTING: dict[str, Any] = {
    "reg_lambda": 3.0,
    "min_data_in_bin": 1,
    "force_col_wise": True,
    "n_jobs": 1,
    "verbose": -1,
}

NamedModels = list[tuple[str, Any]]


def mixcobra_regressors() -> NamedModels:
    # With standardised targets, the lasso's usual alpha of 1 would zero every coefficient.
    linear = [_model("linear_regression"), _model("ridge"), _model("lasso", alpha=0.01)]
    return linear + _nonlinear_regressors()


def cobra_regressors() -> NamedModels:
    # On standardised data this is all the useful range, in a quarter of the usual steps.
    lasso = _model("lasso_cv", alphas=np.logspace(-3.5, 0, 25))
    return [_model("linear_regression"), _model("ridge_cv"), lasso, *_nonlinear_regressors()]


def stacking_regressors() -> NamedModels:
    """Trees and a line. The stack's Gaussian process is the kernel method."""
    from lightgbm import LGBMRegressor

    forest: dict[str, Any] = {"n_estimators": 30, "max_features": 0.5, "max_leaf_nodes": 8192}
    deep = LGBMRegressor(
        n_estimators=300,
        learning_rate=0.07,
        num_leaves=24,
        min_child_samples=5,
        colsample_bytree=0.6,
        max_bin=63,
        **_BOOSTING,
    )
    # Random thresholds smooth the steps of a sum of small trees.
    shallow = LGBMRegressor(
        n_estimators=300,
        learning_rate=0.15,
        num_leaves=8,
        min_child_samples=2,
        extra_trees=True,
        **_BOOSTING,
    )
    return [
        _model("ridge_cv", "ridge", alphas=np.logspace(-3, 3, 13)),
        _model("extra_trees_regressor", "extra_trees", _FOREST_ROWS, **forest),
        ("boosting", StandardizedRegressor(deep)),
        ("shallow_boosting", StandardizedRegressor(shallow)),
    ]


def combined_classifiers() -> NamedModels:
    return [
        _model("logistic_regression", max_iter=1000),
        _model("decision_tree_classifier"),
        _model("svc", max_rows=_SVM_ROWS),
        _model("k_neighbors_classifier", max_rows=_NEIGHBOR_ROWS, algorithm="brute"),
    ]


def mixcobra_classifiers() -> NamedModels:
    return [
        _model("logistic_regression", max_iter=1000),
        _model("extra_trees_classifier", max_rows=_FOREST_ROWS),
        _model("hist_gradient_boosting_classifier"),
    ]


def stacking_classifiers() -> NamedModels:
    from lightgbm import LGBMClassifier

    forest: dict[str, Any] = {"n_estimators": 40, "max_features": 0.5}
    # A split's gain grows with its rows, so a least gain gives small tables small trees.
    boosting = LGBMClassifier(
        min_split_gain=0.5,
        min_child_samples=5,
        feature_fraction_bynode=0.3,
        max_bin=63,
        **_BOOSTING,
    )
    return [
        _model("logistic_regression", max_iter=1000),
        _model("extra_trees_classifier", "extra_trees", _FOREST_ROWS, **forest),
        ("boosting", StandardizedClassifier(boosting)),
    ]


def for_loss(
    loss: Named | None, members: list[Member], defaults: Callable[[], NamedModels]
) -> list[Member]:
    """`members`, with the default ones marked and set to follow the loss. Users' settings win."""
    ours = [isinstance(member.source, STANDARDIZED) for member in members]
    originals = dict(defaults()) if any(ours) else {}
    changes = _stacking_changes(loss) if defaults is stacking_regressors else {}
    robust = loss is not None and loss.name in ("mae", "huber")

    def adapted(member: Member) -> Member:
        source, original = member.source, originals[member.label]
        params = {"robust": True} if robust and isinstance(source, StandardizedRegressor) else {}
        if type(source.estimator) is not type(original.estimator):
            return member._replace(params=params | member.params)
        own, usual = source.estimator.get_params(), original.estimator.get_params()
        wanted = changes.get(member.label, {})
        params |= {name: wanted[name] for name in wanted if own.get(name) == usual.get(name)}
        return member._replace(params=params | member.params, default=True)

    return [
        adapted(member) if wrapped and member.label in originals else member
        for member, wrapped in zip(members, ours, strict=True)
    ]


def _stacking_changes(loss: Named | None) -> dict[str, dict[str, Any]]:
    """The parameters that a loss changes in `stacking_regressors`, by label."""
    # Only one booster aims at a quantile: squares learn a shape from fewer rows.
    match loss:
        case Named("mae" | "huber"):
            return {"shallow_boosting": {"objective": "l1"}}
        case Named("quantile", tau):
            return {"shallow_boosting": {"objective": "quantile", "alpha": tau}}
        case Named("poisson" | "gamma" | "tweedie", power):
            return _deviance_changes(power)
    return {}


def _deviance_changes(power: float) -> dict[str, dict[str, Any]]:
    from sklearn.linear_model import TweedieRegressor

    # LightGBM takes powers below 2. Every power aims at the mean, so gamma serves beyond.
    boosting: dict[str, Any] = {"objective": "gamma"}
    if power < 2:
        boosting = {"objective": "tweedie", "tweedie_variance_power": power}
    glm = TweedieRegressor(power=min(power, 2), link="log", alpha=0.1, max_iter=300)
    # Counts and claims are noisy, so the forest and one booster learn with more caution.
    changes = {
        "ridge": {"estimator": glm},
        "extra_trees": {"min_samples_leaf": 5},
        "boosting": boosting,
        "shallow_boosting": boosting | {"learning_rate": 0.05, "reg_lambda": 100.0},
    }
    return {label: params | {"log_link": True} for label, params in changes.items()}


def _nonlinear_regressors() -> NamedModels:
    svr = EstimatorFactory.create("svr", C=3.0)
    return [
        # A search tree is slower than brute force beyond a few columns.
        _model("k_neighbors_regressor", max_rows=_NEIGHBOR_ROWS, algorithm="brute"),
        _model("random_forest_regressor", max_rows=_FOREST_ROWS),
        ("svr", StandardizedRegressor(svr, _SVM_ROWS, by_relevance=True)),
    ]


def _model(
    name: str, label: str | None = None, max_rows: int | None = None, **params: Any
) -> tuple[str, Any]:
    regressor = EstimatorFactory.supports(name, "regressor")
    wrapper = StandardizedRegressor if regressor else StandardizedClassifier
    return label or name, wrapper(EstimatorFactory.create(name, **params), max_rows)


class LandmarkRidge(RegressorMixin, BaseEstimator):
    """Gaussian kernel ridge on a few landmarks: like SVR, but in time linear in the rows.

    Parameters
    ----------
    n_landmarks : int
        The most rows that the kernel is centred on.
    random_state : int, optional
        Seeds their choice.
    scale : bool
        Standardise each column first.

    Examples
    --------
    >>> import numpy as np
    >>> from mixcobra import LandmarkRidge
    >>> x = np.linspace(0, 6, 200)[:, None]
    >>> LandmarkRidge(random_state=0).fit(x, np.sin(x[:, 0])).score(x, np.sin(x[:, 0])) > 0.99
    True
    """

    __module__ = "mixcobra"

    scale = True  # for the pickles that predate it

    def __init__(
        self, n_landmarks: int = 300, random_state: RandomSource = None, *, scale: bool = True
    ) -> None:
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.scale = scale

    def fit(self, X: Table, y: ArrayLike, sample_weight: Floats | None = None) -> Self:
        """Draws the landmarks and fits the ridge.

        Parameters
        ----------
        X, y : matrix and vector
        sample_weight : vector, optional

        Returns
        -------
        self
        """
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import RidgeCV

        seed, targets = as_seed(self.random_state), np.asarray(y)
        rows = sample_rows(targets, _LANDMARK_ROWS, seed)
        inputs = np.asarray(X, dtype=np.float64)[rows]
        variance = inputs.shape[1] if self.scale else inputs.var(axis=0).sum() or 1.0
        count = min(self.n_landmarks, len(rows))
        steps = [
            ("scale", StandardScaler(with_std=self.scale)),
            ("landmarks", Nystroem(gamma=0.3 / variance, n_components=count, random_state=seed)),
            ("ridge", RidgeCV(np.logspace(-4, 1, 11))),
        ]
        self.pipeline_ = Pipeline(steps)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        self.pipeline_[-1].fit(self.pipeline_[:-1].fit_transform(inputs), targets[rows], weights)
        return self

    def predict(self, X: Table) -> Floats:
        """The ridge's prediction.

        Parameters
        ----------
        X : matrix

        Returns
        -------
        ndarray of shape (rows,)
        """
        return np.asarray(self.pipeline_.predict(np.asarray(X, dtype=np.float64)))
