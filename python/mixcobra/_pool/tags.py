"""What base models declare of themselves in scikit-learn's tags."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from .._data import TableEncoder


def tags_of(model: Any) -> Tags:
    """The default tags, for a model that declares none."""
    if isinstance(model, FrozenEstimator):
        return tags_of(model.estimator)
    return get_tags(model if hasattr(model, "__sklearn_tags__") else BaseEstimator())


def estimator_type(model: Any) -> str | None:
    """The type that the model declares, or "classifier" for another that deals in classes."""
    if isinstance(model, FrozenEstimator):
        return estimator_type(model.estimator)
    if isinstance(model, Pipeline):
        return estimator_type(model.steps[-1][1])
    declared: str | None = tags_of(model).estimator_type or getattr(model, "_estimator_type", None)
    if declared is None and (hasattr(model, "predict_proba") or hasattr(model, "classes_")):
        return "classifier"
    return declared


def allows_nan(model: Any) -> bool:
    """A pipeline's tags do not say: it does if a step fills gaps, or if every step takes them."""
    steps = list(_steps(model))
    fills = any(isinstance(step, TableEncoder) or hasattr(step, "add_indicator") for step in steps)
    return fills or all(tags_of(step).input_tags.allow_nan for step in steps)


def _steps(model: Any) -> Iterator[Any]:
    """The estimators inside pipelines, unions, column transformers and searches."""
    if isinstance(model, FrozenEstimator) or hasattr(model, "error_score"):
        yield from _steps(model.estimator)
        return
    for name in ("steps", "transformer_list", "transformers"):
        if isinstance(items := getattr(model, name, None), list):
            for item in items:
                yield from _steps(item[1])
            return
    if hasattr(model, "fit"):
        yield model
