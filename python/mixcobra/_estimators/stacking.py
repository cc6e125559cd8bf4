"""Local stacking: a cross-fitted stack, with an expert of its own, whose weights vary by query."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._annotations import DataFrame, Series
from .._bridge.plugins import Components
from .._data import Table, Task, Training
from .._data.arrays import Floats, Labels, code_labels, or_ones
from .._data.settings import (
    RandomSource,
    as_bounds,
    candidate_list,
    require_choice,
    require_integer,
)
from .._pool import defaults
from ..core.aggregators import WeightedMeanAggregator, WeightedVoteAggregator
from ..core.distances import EuclideanDistance
from ..core.kernels import RadialKernel
from ..core.losses import Deviance, as_deviance, as_loss, built_in_loss
from .answers import by_output
from .base import Classifier, Combiner, Regressor, Setup
from .engine_inputs import EngineParams


class _LocalStacking(Combiner):
    _default_cv = "loo"

    loss: Any
    loss_params: Mapping[str, Any] | None
    max_models: int | None

    def _configure(self, training: Training) -> Setup:
        classes = training.classes
        loss = as_loss(self.loss, self.loss_params, classes)
        if classes is None:
            loss = as_deviance(loss)
        if classes is None and isinstance(loss, Deviance):
            # Refuses targets outside its domain, before a base model stumbles on them.
            loss(training.sample.y, np.ones(training.sample.y.shape))
        aggregator = WeightedMeanAggregator() if classes is None else WeightedVoteAggregator()
        parts = Components(EuclideanDistance(), RadialKernel(), aggregator, loss, None, classes)
        params = EngineParams("stack", built_in_loss(loss))
        if self.max_models is not None:
            params.max_models = require_integer(self.max_models, "max_models", 1)
        elif training.layout is None:
            # Its own models leave no gaps to fill, so one without weight need never be run.
            params.max_models = sys.maxsize
        return Setup(params, parts, "local_stacking", ["alpha", "beta"])

    def _set_attributes(self, setup: Setup) -> None:
        best = np.transpose([search.params for search in self._engine().searches])
        self.alpha_, self.beta_ = (self._each(values.tolist()) for values in best)

    def _part(self, name: str) -> list[Any]:
        return [self._engine().model.parts(output)[name] for output in self._outputs()]

    def _by_model(self, name: str, labels: list[str]) -> Series | DataFrame:
        import pandas as pd

        table = pd.DataFrame(self._part(name), columns=labels)
        return table.iloc[0].rename(None) if len(table) == 1 else table

    @property
    def weights_(self) -> Series | DataFrame:
        """The global weight of each base model, and of the stack's own expert."""
        return self._by_model("member_weights", [*self._engine().layout.names, "expert"])

    @property
    def used_models_(self) -> list[str]:
        """The names of the base models that any answer depends on."""
        fitted = self._engine()
        return [fitted.layout.names[model] for model in fitted.used]

    @property
    def column_weights_(self) -> Any:
        """How much each column of X counts in the learned distance."""
        return np.array(self._each(self._part("column_weights")))

    @property
    def columns_(self) -> DataFrame:
        """What became of each column of X, with its weight in the learned distance."""
        return super().columns_.assign(weight=np.mean(self._part("column_weights"), axis=0))

    @property
    def candidates_(self) -> Any:
        """One row of alpha, beta, penalty and weight for each local fit that is averaged."""
        return self._each(self._part("candidates"))


class LocalStackingRegressor(Regressor, _LocalStacking):
    """Stacking whose weights adapt to each query. Pick it when accuracy matters most.

    The base models' out-of-fold predictions are joined by an expert of the stack's own, a Gaussian
    process with a learned length for each column, and by a gate that learns where each model is
    good. A global stack weighs them, and local fits correct it from place to place. Each part is
    scored on rows that it did not learn from, so a small or noisy table falls back to the plain
    stack.

    Parameters
    ----------
    estimators : list, optional
        `StackingRegressor`'s list of named estimators, or any form that `MixCOBRARegressor`
        takes. By default a ridge, extra trees, and deep and shallow LightGBM boosters, which
        follow the loss.
    estimators_params : dict, optional
        Parameters for the base models, by label.
    loss : str, callable or scorer
        "mse", "mae", "huber", "quantile", "poisson", "gamma", "tweedie", a function, or a
        scikit-learn scorer or its name. The prediction is the one that it calls for: a median for
        mae, a quantile for quantile, a positive mean for the last three.
    loss_params : dict, optional
        Its parameters, such as `{"tau": 0.9}`, `{"delta": 2}` or `{"power": 1.5}`.
    bounds : (low, high), optional
        Predictions, intervals and quantiles stay inside. Either may be None.
    max_models : int, optional
        The most base models that the answers may depend on, over all outputs. With any limit, or
        with models that the stack fits itself, those without weight are dropped too. Given
        predictions otherwise all stay in use, since they fill each other's gaps.
    half_life : float or "auto", optional
        Declares that the rows are in time order, and how many it takes for one to count half.
    delay : int
        With a half-life, the rows whose targets are still out when a batch is predicted. The
        weights and the intervals are then those for forecasts that far ahead.
    cross_fit : int or splitter
        The folds that give out-of-fold predictions.
    cv : splitter, name, or list of index pairs, optional
        The folds that tune the stack; by default leave-one-out.
    n_jobs : int
        Jobs for the base models. With 1, the default models still share the crate's threads. Under
        joblib's Dask backend, any but 1 distributes `predict` too.
    random_state : int, RandomState or Generator, optional
        Seeds the folds, the stack, and every base model that has no seed.

    Attributes
    ----------
    weights_ : Series
        The global weight of each base model, and of the expert.
    used_models_ : list of str
        The base models that any answer depends on. The others' predictions are never read.
    linear_weights_, intercept_ : Series and float
        The plain linear stack of the used base models alone.
    column_weights_ : ndarray
        How much each column of X counts in the learned distance; `columns_` labels them.
    oof_predictions_, held_out_errors_ : DataFrame
        The base models' out-of-fold predictions, and each one's error beside the blend's.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from mixcobra import LocalStackingRegressor
    >>> X, y = make_friedman1(400, noise=1, random_state=0)
    >>> model = LocalStackingRegressor(["ridge", "svr"], random_state=0).fit(X[:300], y[:300])
    >>> model.score(X[300:], y[300:]) > 0.85
    True
    >>> model.predict_interval(X[300:], coverage=0.9).shape
    (100, 2)
    """

    __module__ = "mixcobra"
    _task = Task("values", inputs=True)
    _default_estimators = staticmethod(defaults.stacking_regressors)

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        *,
        loss: Any = "mse",
        loss_params: Mapping[str, Any] | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        max_models: int | None = None,
        half_life: float | str | None = None,
        delay: int = 0,
        cross_fit: Any = 5,
        cv: Any = None,
        n_jobs: int | None = 1,
        random_state: RandomSource = None,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.loss = loss
        self.loss_params = loss_params
        self.bounds = bounds
        self.max_models = max_models
        self.half_life = half_life
        self.delay = delay
        self.cross_fit = cross_fit
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _configure(self, training: Training) -> Setup:
        setup = super()._configure(training)
        setup.engine_params.low, setup.engine_params.high = as_bounds(self.bounds)
        return setup

    def predict(self, X: Table, pred_X: Any = None) -> Floats:
        """The blend's prediction.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.

        Returns
        -------
        ndarray of shape (queries,), or (queries, outputs)
        """
        return by_output(self._evaluate(X, pred_X))

    @property
    def linear_weights_(self) -> Series | DataFrame:
        """Each base model's weight in the plain linear stack."""
        return self._by_model("weights", self._engine().layout.names)

    @property
    def intercept_(self) -> Any:
        """The plain stack's constant."""
        return self._each(self._part("intercept"))


class LocalStackingClassifier(Classifier, _LocalStacking):
    """Local stacking of class probabilities, for two or many classes. They come out calibrated.

    Parameters
    ----------
    estimators : list, optional
        `StackingClassifier`'s list of named estimators, or any form that `MixCOBRARegressor` takes.
    loss : str, callable or scorer
        "log_loss", "mse" (the Brier score), a function, or a scorer or its name, such as "roc_auc".
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows in the blend.
    estimators_params, loss_params, max_models, half_life, delay
        As in `LocalStackingRegressor`.
    cross_fit, cv, n_jobs, random_state
        As in `LocalStackingRegressor`, whose attributes it shares but for the plain linear stack.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from mixcobra import LocalStackingClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> models = ["gaussian_nb", "linear_discriminant_analysis"]
    >>> model = LocalStackingClassifier(models, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.predict_set(X[:1], coverage=0.9).tolist()
    [[True, False, False]]
    """

    __module__ = "mixcobra"
    _task = Task("probabilities", inputs=True)
    _default_estimators = staticmethod(defaults.stacking_classifiers)

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        estimators_params: Mapping[str, Any] | None = None,
        *,
        loss: Any = "log_loss",
        loss_params: Mapping[str, Any] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        max_models: int | None = None,
        half_life: float | str | None = None,
        delay: int = 0,
        cross_fit: Any = 5,
        cv: Any = None,
        n_jobs: int | None = 1,
        random_state: RandomSource = None,
    ) -> None:
        self.estimators = estimators
        self.estimators_params = estimators_params
        self.loss = loss
        self.loss_params = loss_params
        self.class_weight = class_weight
        self.max_models = max_models
        self.half_life = half_life
        self.delay = delay
        self.cross_fit = cross_fit
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _configure(self, training: Training) -> Setup:
        layout, classes, sample = training.layout, np.asarray(training.classes), training.sample
        if layout is not None and (
            layout.kind == "scores" or len(layout.vocabulary) > len(classes)
        ):
            raise ValueError(
                "these predictions are neither probabilities nor classes of y, which a stack "
                "blends: pass each model's predict_proba, or use MixCOBRAClassifier"
            )
        setup = super()._configure(training)
        if isinstance(self.class_weight, Mapping):
            if unknown := [label for label in self.class_weight if label not in classes.tolist()]:
                raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class of y")
            by_class = [self.class_weight.get(label, 1.0) for label in classes.tolist()]
            setup.engine_params.class_weights = candidate_list(by_class, "class_weight")
        elif self.class_weight is not None:
            require_choice(self.class_weight, "class_weight", ("balanced",))
            # A declared class that has no row yet counts as the rarest of the others.
            totals = np.bincount(
                code_labels(sample.y, classes), or_ones(sample.weights, len(sample)), len(classes)
            )
            setup.engine_params.class_weights = totals.mean() / totals.clip(
                totals[totals > 0].min()
            )
        return setup

    def predict(self, X: Table, pred_X: Any = None) -> Labels:
        """The most probable class.

        Parameters
        ----------
        X, pred_X
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (queries,)
        """
        winners = self._evaluate(X, pred_X).argmax(axis=1)
        labels: Labels = self.classes_[winners]
        return labels

    def predict_proba(self, X: Table, pred_X: Any = None) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.

        Returns
        -------
        ndarray of shape (queries, classes), in the order of `classes_`
        """
        return self._evaluate(X, pred_X)
