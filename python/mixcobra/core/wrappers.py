"""Wrappers that standardise a base model's data, or translate its labels."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._data import Table, TableEncoder, as_table, take
from .._data.arrays import Floats, Indices, Labels
from .._data.settings import RandomSource, as_seed
from .._mixcobra import Column, gross_errors
from ._component import parameters_of

__all__ = ["CodedClassifier", "StandardizedClassifier", "StandardizedRegressor"]

#: Standardised values are rounded to multiples of this. Their last bits depend on the units, and
#: would break ties between splits or neighbours.
GRID = 2.0**-30
#: Trees refuse what float32 cannot hold.
LARGEST = 1e30
#: A sample of the rows has at least this many of each class, or all that there are.
_ROWS_PER_CLASS = 20


def sample_rows(y: Labels, most: int, seed: int, classes: bool = False) -> Indices:
    """About `most` of the rows, drawn at random, in their order."""
    order = np.random.default_rng(seed).permutation(len(y))
    chosen = np.arange(len(y)) < most
    if classes:
        codes = np.unique(y, return_inverse=True)[1][order]
        by_class = np.argsort(codes, kind="stable")
        places = np.argsort(by_class) - np.searchsorted(codes[by_class], codes)
        chosen |= places < _ROWS_PER_CLASS
    return np.sort(order[chosen])


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class _Standardized(BaseEstimator):
    _target: ClassVar[str]
    # For the pickles that predate these.
    limits_: Floats | None = None
    robust = log_link = False

    def __init__(
        self,
        estimator: Any,
        max_rows: int | None = None,
        columns: Sequence[Column] | None = None,
        random_state: RandomSource = None,
        by_relevance: bool = False,
        robust: bool = False,
        log_link: bool = False,
    ) -> None:
        self.estimator = estimator
        self.max_rows = max_rows
        self.columns = columns
        self.random_state = random_state
        self.by_relevance = by_relevance
        self.robust = robust
        self.log_link = log_link

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's clone reads signatures, which takes as long as a small model's fit.
        twin = object.__new__(type(self))
        # A fit's attributes end in "_". The rest are parameters and metadata requests.
        settings = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        columns = {"columns": settings.pop("columns")}
        twin.__dict__ = copy.deepcopy(settings, {id(self): twin}) | columns
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        return tags

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. Those of `estimator` need no prefix."""
        outer, inner = self.get_params(), self.estimator.get_params()
        super().set_params(**{name: params[name] for name in params if name in outer})
        self.estimator.set_params(
            **{name: params[name] for name in params if name in inner or name not in outer}
        )
        return self

    def _fit(self, X: Table, y: Labels, weights: Floats | None) -> Self:
        X = as_table(X, "X", True)
        rows = None
        if self.max_rows is not None and len(y) > self.max_rows:
            seed = as_seed(self.random_state)
            rows = sample_rows(y, self.max_rows, seed, self._target == "classes")
        elif len(y) == 1:
            rows = np.zeros(2, np.intp)  # LightGBM refuses a single row.
        if rows is not None:
            X, y, weights = take(X, rows), y[rows], None if weights is None else weights[rows]
        weighted = {} if weights is None else {"sample_weight": weights}
        with config_context(enable_metadata_routing=False, transform_output="default"):
            self.stretch_: Floats | float = 1.0
            if sparse.issparse(X):
                self.encoder_ = MaxAbsScaler()
                inputs = self.encoder_.fit_transform(X)
            else:
                self.encoder_ = TableEncoder(self.columns, standardize=True, target=self._target)
                inputs = self.encoder_.fit_transform(X, y, **weighted)
                self.limits_ = _leverage_limits(inputs, y if self._target == "values" else None)
                if self.log_link:
                    # Through exp, a straight line would grow without bound beyond the rows.
                    reach = np.abs(inputs).max(axis=0) + 2
                    self.limits_ = np.minimum(
                        reach, np.inf if self.limits_ is None else self.limits_
                    )
                inputs = self._limited(inputs)
                if self.by_relevance and self._target == "values":
                    self.stretch_ = _relevance(inputs, y)
                inputs = _rounded(inputs * self.stretch_)
            self.estimator_ = clone(self.estimator)
            takes_weights = weighted and "sample_weight" in parameters_of(self.estimator_.fit)
            self.estimator_.fit(inputs, y, **weighted if takes_weights else {})
        return self

    def _limited(self, inputs: Floats) -> Floats:
        """Beyond its column's limit a value grows as a logarithm, which keeps the order."""
        if self.limits_ is None:
            return inputs
        within = inputs.clip(-self.limits_, self.limits_)
        compressed: Floats = within + np.sign(inputs) * np.log1p(np.abs(inputs - within)) / 8
        return compressed

    def _call(self, method: str, X: Table) -> Labels:
        check_is_fitted(self, "estimator_")
        is_default = get_config()["transform_output"] == "default"
        with nullcontext() if is_default else config_context(transform_output="default"):
            inputs = self.encoder_.transform(X)
            if not sparse.issparse(inputs):
                inputs = _rounded(self._limited(np.asarray(inputs)) * self.stretch_)
            return np.asarray(getattr(self.estimator_, method)(inputs))


def _leverage_limits(inputs: Floats, y: Labels | None) -> Floats | None:
    """Where each standardised column stops being linear, so that one row cannot flatten its slope.

    A column is limited just beyond its other values if it has some over 20 spreads out, unless
    those rows' targets are extreme too, as they are under a straight line.
    """
    far = np.abs(inputs) > 20
    if not far.any():
        return None
    extreme = np.zeros(len(inputs), bool)
    if y is not None:
        low, high = np.quantile(y, [0.02, 0.98])
        extreme = np.maximum(y - high, low - y) > (high - low) / 2
    limited = far[~extreme].sum(axis=0) > far[extreme].sum(axis=0)
    return np.where(limited, np.where(far, 0, np.abs(inputs)).max(axis=0) + 2, np.inf)


def _relevance(inputs: Floats, y: Labels) -> Floats:
    """A factor for each standardised column, from the variance of y that it explains.

    That variance, v, is the column's squared ridge slope, plus the between-octile variance of the
    residuals above chance. The factor is sqrt(s / mean(s) + 0.05), with s = sqrt(v). The roots and
    the floor were chosen on the benchmark's tables, and keep a weak column from vanishing.
    """
    from sklearn.linear_model import ridge_regression

    rows = len(inputs)
    slopes = ridge_regression(inputs, y, 0.05 * rows)
    residuals, explained = y - inputs @ slopes, slopes**2
    octiles = np.quantile(inputs, np.arange(1, 8) / 8, axis=0, method="lower")
    for place, column in enumerate(inputs.T):
        bins = np.searchsorted(octiles[:, place], column)
        counts, sums = np.bincount(bins), np.bincount(bins, residuals)
        by_chance = np.count_nonzero(counts) - 1
        explained[place] += max((sums**2 / counts.clip(1)).sum() - by_chance, 0) / rows
    sizes = np.sqrt(explained)
    return np.asarray(np.sqrt(sizes / (sizes.mean() or 1.0) + 0.05))


def _without_gross_errors(
    X: Table, y: Floats, weights: Floats | None, columns: Sequence[Column] | None
) -> tuple[Table, Floats, Floats | None]:
    inputs = np.empty((len(y), 0))
    # Encoding X costs more than the test, and only matters where some target is far.
    if not gross_errors(inputs, y, weights).any():
        return X, y, weights
    X = as_table(X, "X", True)
    if not sparse.issparse(X):
        inputs = np.asarray(TableEncoder(columns).fit_transform(X))
    rows = np.flatnonzero(~gross_errors(inputs, y, weights))
    return take(X, rows), y[rows], None if weights is None else weights[rows]


def _rounded(values: Floats) -> Floats:
    values = np.clip(values, -LARGEST, LARGEST) / GRID
    values.round(out=values)
    values *= GRID
    return values


class StandardizedRegressor(RegressorMixin, _Standardized):
    """A regressor that reads any table, takes gaps, and ignores the units of X and y.

    Parameters
    ----------
    estimator : regressor
        It learns from `TableEncoder`'s standardised columns, and from standardised targets.
    max_rows : int, optional
        It learns from a random sample of this many rows, where there are more.
    columns : list of Column, optional
        As in `TableEncoder`.
    random_state : int, optional
        Seeds that sample.
    by_relevance : bool
        Stretch each column by how much of y it explains, which suits a kernel method.
    robust : bool
        Do not learn from gross errors: far targets that no input explains.
    log_link : bool
        For a regressor that needs positive targets: they are divided by their mean, not centred.
        An input over two spreads beyond its training values then grows only as a logarithm.

    Attributes
    ----------
    estimator_, encoder_
        The fitted regressor, and what prepares its inputs.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from mixcobra.core.wrappers import StandardizedRegressor
    >>> model = StandardizedRegressor(LinearRegression()).fit([[1], [2], [3]], [10, 20, 30])
    >>> model.predict([[4], [float("nan")]]).round().tolist()
    [40.0, 20.0]
    """

    _target = "values"

    def fit(self, X: Table, y: Any, sample_weight: Floats | None = None) -> Self:
        values = np.asarray(y, np.float64)
        if self.robust:
            X, values, sample_weight = _without_gross_errors(X, values, sample_weight, self.columns)
        mean = float(np.average(values, weights=sample_weight))
        if self.log_link:
            self.center_, self.spread_ = 0.0, mean or 1.0
            # One step above zero, so that a fold without a claim has a mean to take the log of.
            return self._fit(X, _rounded(values / self.spread_) + GRID, sample_weight)
        self.center_ = mean
        variance = np.average((values - self.center_) ** 2, weights=sample_weight)
        self.spread_ = float(np.sqrt(variance)) or 1.0
        return self._fit(X, _rounded((values - self.center_) / self.spread_), sample_weight)

    def predict(self, X: Table) -> Floats:
        standardized = self._call("predict", X)
        return np.asarray(self.center_ + self.spread_ * standardized)


class StandardizedClassifier(ClassifierMixin, _Standardized):
    """`StandardizedRegressor` for classes, without `by_relevance`, `robust` and `log_link`.

    A sample of the rows keeps the rare classes.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from mixcobra.core.wrappers import StandardizedClassifier
    >>> model = StandardizedClassifier(SVC()).fit([[1e-9], [2e-9]], ["low", "top"])
    >>> model.predict([[2.1e-9]]).tolist()
    ['top']
    """

    _target = "classes"

    def fit(self, X: Table, y: Any, sample_weight: Floats | None = None) -> Self:
        self._fit(X, np.asarray(y), sample_weight)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Table) -> Labels:
        return self._call("predict", X)

    @_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Table) -> Floats:
        return self._call("predict_proba", X)


class CodedClassifier(ClassifierMixin, BaseEstimator):
    """Maps the predictions of a classifier that was fitted on class codes back to labels.

    Parameters
    ----------
    estimator : classifier
        Fitted on positions in `classes`.
    classes : ndarray
    """

    def __init__(self, estimator: Any, classes: Labels) -> None:
        self.estimator = estimator
        self.classes = classes

    @property
    def classes_(self) -> Labels:
        return self.classes

    def predict(self, X: Table) -> Labels:
        return self.classes[np.asarray(self.estimator.predict(X), np.intp).ravel()]

    @_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Table) -> Floats:
        return np.asarray(self.estimator.predict_proba(X))
