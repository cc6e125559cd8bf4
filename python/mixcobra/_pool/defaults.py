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

#: A support vector machine's time grows with the square of its rows.
_SVM_ROWS = 5000
#: Each query meets all of a nearest-neighbour model's rows.
_NEIGHBOR_ROWS = 20_000
#: A hundred full trees on this many rows take about 400 MB.
_FOREST_ROWS = 30_000
#: Some hundreds of coefficients gain little from more rows than this.
_LANDMARK_ROWS = 50_000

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
    boosting = "hist_gradient_boosting_regressor"
    return [
        _model("ridge_cv", "ridge", alphas=np.logspace(-3, 3, 13)),
        ("kernel_ridge", StandardizedRegressor(LandmarkRidge(scale=False), _LANDMARK_ROWS)),
        _model("extra_trees_regressor", "extra_trees", _FOREST_ROWS, max_leaf_nodes=8192),
        _model(boosting, "boosting"),
        _model(boosting, "shallow_boosting", max_depth=3, max_iter=200, min_samples_leaf=10),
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
    return [
        _model("logistic_regression", max_iter=1000),
        _model("extra_trees_classifier", "extra_trees", _FOREST_ROWS),
        _model("hist_gradient_boosting_classifier", "boosting", max_iter=60, l2_regularization=1.0),
    ]


def for_loss(
    loss: Named | None, members: list[Member], defaults: Callable[[], NamedModels]
) -> list[Member]:
    """`members`, with the default ones made as robust to gross errors in y as the loss is."""
    if loss is None or loss.name not in ("mae", "huber"):
        return members
    labels = dict(defaults()).keys()
    return [
        member._replace(params={"robust": True} | member.params)
        if member.label in labels and isinstance(member.source, StandardizedRegressor)
        else member
        for member in members
    ]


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
