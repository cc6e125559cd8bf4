"""The base models: from users' descriptions to fitted models and their predictions."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from .._data.arrays import Floats, Indices, Labels, as_floats, code_labels, one_hot
from .._data.encoder import TableEncoder, has_only_numbers
from .._data.sample import Sample, Table
from .._threads import fork_safe
from ..core.estimators import EstimatorFactory, snake_case

#: Fitting a support vector machine on more rows than this takes many minutes.
_SVM_ROWS = 50_000
#: Fewer queries than this are not worth a thread for each model.
_PARALLEL_QUERIES = 2000


class Member(NamedTuple):
    label: str
    #: A registry name, or the user's object.
    source: Any
    params: dict[str, Any]


def read_members(items: Any, estimators_params: Mapping[str, Any] | None) -> list[Member]:
    """Labels each item of `estimators`, and gathers its parameters."""
    if isinstance(items, str) or not isinstance(items, Sequence) or len(items) == 0:
        raise ValueError(f"estimators must be a non-empty list, got {items!r}")
    members: dict[str, Member] = {}
    for item in items:
        label, source, params = None, item, {}
        if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
            if item[1] is None or isinstance(item[1], Mapping):
                source, params = item[0], dict(item[1] or {})
            else:
                label, source = item
        if not isinstance(source, str) and (isinstance(source, type) or not hasattr(source, "fit")):
            raise ValueError(
                f"estimators holds {item!r}, which is neither a name nor an estimator object"
            )
        if label is None:
            stem = (
                source.strip().lower()
                if isinstance(source, str)
                else snake_case(type(source).__name__)
            )
            numbered = (f"{stem}_{number}" for number in range(2, len(items) + 2))
            label = next(name for name in (stem, *numbered) if name not in members)
        if label in members or "__" in label:
            raise ValueError(f"labels in estimators must be unique and free of '__', got {label!r}")
        members[label] = Member(label, source, params)
    for label, params in (estimators_params or {}).items():
        member = members.get(label) or members.get(str(label).strip().lower())
        if member is None:
            raise ValueError(
                f"estimators_params names {label!r}, which is not among {list(members)}"
            )
        member.params.update(params)
    return list(members.values())


def build(
    members: list[Member], X: Table, seed: int, own: bool, classifying: bool
) -> dict[str, Any]:
    """Fresh, seeded models by label. `own` says that the list is our default one."""
    models = {}
    encode = not has_only_numbers(X)
    for label, source, params in members:
        if source == "drop":
            continue
        model = instantiate(source, params)
        kind = sklearn.base.RegressorMixin if classifying else sklearn.base.ClassifierMixin
        if isinstance(model, kind):
            raise ValueError(
                f"{label} is a {'regressor' if classifying else 'classifier'}, unlike this ensemble"
            )
        settings = model.get_params() if hasattr(model, "set_params") else {}
        unseeded = [
            name
            for name, value in settings.items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        if unseeded:
            model.set_params(**dict.fromkeys(unseeded, seed))
        # A model given by name cannot be told how to read text or categories.
        if encode and (own or isinstance(source, str)):
            model = Pipeline([("encode", TableEncoder()), ("model", model)])
        models[label] = model
    if not models:
        raise ValueError("estimators holds only dropped models")
    return models


def instantiate(source: Any, params: dict[str, Any]) -> Any:
    if not isinstance(source, str):
        model = clone(source, safe=False)
        return model.set_params(**params) if params else model
    try:
        return EstimatorFactory.create(source, **params)
    except TypeError as error:
        raise ValueError(f"cannot create the base model {source!r}: {error}") from error


def warn_if_slow(members: list[Member], rows: int, fits: int) -> None:
    slow = [label for label, source, _ in members if source in ("svr", "svc", "nu_svr", "nu_svc")]
    if slow and rows**2 * fits > _SVM_ROWS**2:
        warnings.warn(
            f"fitting {slow[0]} on {rows:,} rows takes many minutes, as its time grows with their "
            "square: pass estimators= without it, for example with histogram boosting instead",
            UserWarning,
            stacklevel=5,
        )


@fork_safe()
def fit_models(models: dict[str, Any], sample: Sample, n_jobs: int | None) -> dict[str, Any]:
    jobs = (delayed(_fit)(model, sample) for model in models.values())
    return dict(zip(models, Parallel(n_jobs, prefer="threads")(jobs), strict=True))


@fork_safe()
def cross_predict(
    models: dict[str, Any],
    sample: Sample,
    folds: list[tuple[Indices, Indices]],
    reader: "Reader",
    n_jobs: int | None,
) -> Labels:
    """Out-of-fold predictions of the held-out rows, in the order of `sample`."""
    jobs = (
        delayed(_fit_and_predict)(label, model, sample, fold, reader)
        for label, model in models.items()
        for fold in folds
    )
    parts = Parallel(n_jobs, prefer="threads")(jobs)
    order = np.argsort(np.concatenate([held_out for _, held_out in folds]))
    by_model = [
        np.concatenate(parts[start : start + len(folds)])
        for start in range(0, len(parts), len(folds))
    ]
    predictions: Labels = np.hstack(by_model)[order]
    return predictions


@fork_safe()
def predict(models: Mapping[str, Any], X: Table, reader: "Reader", n_jobs: int | None) -> Labels:
    if X.shape[0] < _PARALLEL_QUERIES:
        return np.hstack([reader(label, model, X) for label, model in models.items()])
    jobs = (delayed(reader)(label, model, X) for label, model in models.items())
    return np.hstack(Parallel(n_jobs, require="sharedmem")(jobs))


def _fit_and_predict(
    label: str, model: Any, sample: Sample, fold: tuple[Indices, Indices], reader: "Reader"
) -> Labels:
    return reader(label, _fit(model, sample.take(fold[0])), sample.take(fold[1]).X)


def _fit(template: Any, sample: Sample) -> Any:
    model = clone(template, safe=False)
    if sample.weights is None:
        model.fit(sample.X, sample.y)
        return model
    # Dropping the rows of zero weight works for models that take no weights, too.
    sample = sample.take(np.flatnonzero(sample.weights))
    if len(sample) == 0:
        raise ValueError("sample_weight is zero on all the rows that train the base models")
    routing = sklearn.get_config()["enable_metadata_routing"]
    if routing and get_routing_for_object(model).consumes("fit", ["sample_weight"]):
        model.fit(sample.X, sample.y, sample_weight=sample.weights)
    else:
        with sklearn.config_context(enable_metadata_routing=False):
            model.fit(
                sample.X,
                sample.y,
                **dict.fromkeys(_weight_keywords(model, routing), sample.weights),
            )
    return model


def _weight_keywords(model: Any, routing: bool) -> list[str]:
    """The keyword of `fit` that brings sample weights to the model, if there is one."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return [f"{name}__{keyword}" for keyword in _weight_keywords(last, routing)]
    # These wrappers forward any keyword to the model inside.
    if getattr(model, "regressor", None) is not None:
        return _weight_keywords(model.regressor, routing)
    if isinstance(model, GridSearchCV | RandomizedSearchCV):
        return _weight_keywords(model.estimator, routing)
    if not has_fit_parameter(model, "sample_weight"):
        return []
    requests = (
        getattr(getattr(get_routing_for_object(model), "fit", None), "requests", {})
        if routing
        else {}
    )
    return [] if requests.get("sample_weight") is False else ["sample_weight"]


#: Takes a label, a fitted model and rows, and returns that model's columns of predictions.
Reader = Callable[[str, Any, Table], Labels]


def read_values(label: str, model: Any, X: Table) -> Floats:
    return _checked(label, model.predict(X), X.shape[0], 1)


def read_labels(classes: Labels, label: str, model: Any, X: Table) -> Labels:
    labels: Labels = classes[_predicted_codes(classes, label, model, X)][:, None]
    return labels


def read_probabilities(classes: Labels, label: str, model: Any, X: Table) -> Floats:
    """One column for each class, though the model may not have met them all."""
    if not hasattr(model, "predict_proba"):
        return one_hot(_predicted_codes(classes, label, model, X), len(classes))
    known = _codes(getattr(model, "classes_", classes), classes, label)
    probabilities = np.zeros((X.shape[0], len(classes)))
    probabilities[:, known] = _checked(label, model.predict_proba(X), X.shape[0], len(known))
    return probabilities


def _predicted_codes(classes: Labels, label: str, model: Any, X: Table) -> Indices:
    codes = _codes(np.ravel(model.predict(X)), classes, label)
    if len(codes) != X.shape[0]:
        raise ValueError(
            f"the base model {label} made {len(codes)} predictions for {X.shape[0]} rows"
        )
    return codes


def _codes(labels: Labels, classes: Labels, label: str) -> Indices:
    codes = code_labels(labels, classes)
    if (codes < 0).any():
        raise ValueError(
            f"the base model {label} gives {np.asarray(labels)[codes < 0][0]!r}, not a class of y"
        )
    return codes


def _checked(label: str, predictions: Any, rows: int, columns: int) -> Floats:
    values = as_floats(predictions, f"the predictions of {label}")
    if values.size != rows * columns:
        raise ValueError(f"the base model {label} predicted shape {values.shape} for {rows} rows")
    if not np.isfinite(values).all():
        raise ValueError(f"the base model {label} predicted NaN or infinity")
    return values.reshape(rows, columns)
