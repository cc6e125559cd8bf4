"""Base models by name: every scikit-learn regressor and classifier, in snake case."""

import importlib
import inspect
import re
import threading
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.base
from numpy.typing import ArrayLike
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._data.arrays import Floats, Labels, as_floats
from ._component import Component
from .factory import BaseFactory, _Entry

__all__ = [
    "BaseEstimator",
    "EstimatorFactory",
    "MeanRegressor",
    "SklearnEstimator",
    "register_all_sklearn_estimators",
]


class BaseEstimator(Component, sklearn.base.BaseEstimator, ABC):
    """A base model of your own. Any scikit-learn estimator serves as well."""

    @abstractmethod
    def fit(self, x: Any, y: ArrayLike) -> Self:
        """Learns from the rows."""

    @abstractmethod
    def predict(self, x: Any) -> Labels:
        """One prediction for each row."""


class EstimatorFactory(BaseFactory[Any]):
    """The registry of base models. scikit-learn's are found when first asked for."""

    # Modules still to import, common ones first. None stands for all the rest of scikit-learn.
    _unsearched: ClassVar[list[str | None]] = [
        "linear_model",
        "neighbors",
        "svm",
        "tree",
        "ensemble",
        None,
    ]
    _searching = threading.RLock()

    @classmethod
    def _registry(cls, wanted: str | None = None) -> dict[str, _Entry]:
        with cls._searching:
            while cls._unsearched and wanted not in cls._entries:
                for name, model in _sklearn_classes(cls._unsearched[0]):
                    for category, mixin in _KINDS.items():
                        if issubclass(model, mixin) and snake_case(name) not in cls._entries:
                            cls.register(snake_case(name), categories=category)(model)
                del cls._unsearched[0]
        return cls._entries


_KINDS = {"regressor": sklearn.base.RegressorMixin, "classifier": sklearn.base.ClassifierMixin}


def _sklearn_classes(module: str | None) -> list[tuple[str, type]]:
    if module is None:
        return list(sklearn.utils.all_estimators(list(_KINDS)))
    classes = inspect.getmembers(importlib.import_module(f"sklearn.{module}"), inspect.isclass)
    return [(name, model) for name, model in classes if not inspect.isabstract(model)]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def register_all_sklearn_estimators() -> None:
    """Finds all of scikit-learn's models now, rather than when each is first asked for."""
    EstimatorFactory.available()


@EstimatorFactory.register("mean", "mean_regressor", categories="regressor")
class MeanRegressor(sklearn.base.RegressorMixin, BaseEstimator):
    """Predicts the mean target. With it alone, the vote depends only on the inputs."""

    def fit(self, x: Any, y: ArrayLike, sample_weight: Floats | None = None) -> Self:
        self.mean_ = float(np.average(as_floats(y, "y"), weights=sample_weight))
        return self

    def predict(self, x: Any) -> Labels:
        return np.full(np.shape(x)[0], self.mean_)


class SklearnEstimator(BaseEstimator):
    """Holds `estimator_cls(**params)` as `estimator`, and forwards to it."""

    def __init__(self, estimator_cls: type, **params: Any) -> None:
        self.estimator = estimator_cls(**params)

    def fit(self, x: Any, y: ArrayLike, **params: Any) -> Self:
        self.estimator.fit(x, y, **params)
        return self

    def predict(self, x: Any) -> Labels:
        return np.asarray(self.estimator.predict(x))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, x: Any) -> Floats:
        return np.asarray(self.estimator.predict_proba(x))

    def __sklearn_tags__(self) -> Tags:
        tagged = hasattr(self.estimator, "__sklearn_tags__")
        return get_tags(self.estimator) if tagged else super().__sklearn_tags__()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self.estimator.get_params(deep))

    def set_params(self, **params: Any) -> Self:
        self.estimator.set_params(**params)
        return self
