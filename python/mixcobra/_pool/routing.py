"""Brings weights, groups and other fit parameters to the models that take them, nested or not.

scikit-learn's metadata routing does the work, whether or not the user has turned it on: on our
own clone of a model, each request that the user left open is settled first.
"""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from .._data import Sample, TableEncoder
from .._data.arrays import Floats
from ..core.wrappers import StandardizedClassifier, StandardizedRegressor

STANDARDIZED = StandardizedClassifier, StandardizedRegressor
#: Rows below this share of the mean weight are left out: a tree would give each a leaf of its own.
_NEGLIGIBLE = 1e-4
#: The same, for a model that would count them in full. Together they hold less than this share.
_LIGHT = 0.03
#: Rows are not left out for being light if fewer than this would remain.
_LEAST_ROWS = 20


def parts(model: Any) -> list[Any]:
    """The model and the unfrozen estimators nested in it."""
    nested = [model, *model.get_params().values()] if hasattr(model, "get_params") else [model]
    frozen = [own for own in nested if isinstance(own, FrozenEstimator)]
    spared = {id(own) for part in frozen for own in (part, part.estimator)}
    return [
        own
        for own in nested
        if hasattr(own, "fit") and not isinstance(own, type) and id(own) not in spared
    ]


def requested(model: Any) -> set[str]:
    """The fit parameters that the user has asked to be routed to the model."""
    asked = {
        name if alias is True else alias
        for part in parts(model)
        for name, alias in _requests(part, "fit").items()
        if alias
    }
    return asked | _consumed(model, ["groups"])


def takes(model: Any, name: str) -> bool:
    return name in requested(model) or any(name in _parameters(part.fit) for part in parts(model))


def counted_rows(model: Any, sample: Sample) -> Sample:
    """The rows that the model may learn from, with weights of mean 1, or none if all are equal."""
    if sample.weights is None:
        return sample
    if not sample.weights.any():
        raise ValueError("sample_weight is zero on all the rows that train the base models")
    weights = _relative(sample.weights)
    deaf = any(
        hasattr(part, "predict") and not {"sample_weight", "**"} & _parameters(part.fit)
        for part in parts(model)
    )
    rows = np.flatnonzero(weights > (_LIGHT if deaf else _NEGLIGIBLE))
    sample = sample.take(rows if len(rows) >= _LEAST_ROWS else np.flatnonzero(weights))
    if np.ptp(weights[weights > 0] if len(rows) < _LEAST_ROWS else weights[rows]) > 0:
        sample.params["sample_weight"] = _relative(np.asarray(sample.weights))
    return sample


def _relative(weights: Floats) -> Floats:
    # Rounding keeps the last digits, and so the scale, from breaking ties between splits.
    fractions, exponents = np.frexp(weights / weights.max())
    rounded: Floats = np.ldexp(np.round(fractions * 2.0**36), exponents - 36)
    return rounded / float(rounded[rounded > 0].mean())


def fit_routed(model: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Fits `model`, which must be our own clone, with those of `params` that it takes."""
    if not params:
        model.fit(X, y)
        return model
    direct = {key: params[name] for name in params for key in _keywords(model, name)}
    if not _is_simple(model, params):
        with config_context(enable_metadata_routing=True):
            for part in parts(model):
                _settle_requests(part, params)
            try:
                if names := _consumed(model, params):
                    model.fit(X, y, **{name: params[name] for name in names})
                    _forget_requests(model)
                    return model
            except UnsetMetadataPassedError:
                pass  # Raised before any work, by a part whose requests are out of reach.
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **direct)
    _forget_requests(model)
    return model


def _forget_requests(model: Any) -> None:
    """A request refers back to its owner, and skops cannot store that cycle."""
    waiting, seen = [model], set()
    while waiting:
        own = waiting.pop()
        if id(own) in seen or isinstance(own, (FrozenEstimator, type)):
            continue
        seen.add(id(own))
        if isinstance(own, (list, tuple, dict)):
            waiting += own.values() if isinstance(own, dict) else own
        elif hasattr(own, "get_metadata_routing"):
            vars(own).pop("_metadata_request", None)
            waiting += vars(own).values()


def _is_simple(model: Any, params: dict[str, Any]) -> bool:
    """Whether keywords are enough."""
    if _consumed(model, {"groups"} & params.keys()):
        return False
    if isinstance(model, Pipeline):
        usual = params.keys() <= {"sample_weight", "groups"} and not requested(model)
        return usual and _is_simple(model[-1], params)
    return len(parts(model)) == 1 or isinstance(model, STANDARDIZED)


def _settle_requests(part: Any, names: Collection[str]) -> None:
    # A transformer stays as the user knows it: unweighted.
    wanted = isinstance(part, TableEncoder) or hasattr(part, "predict")
    for method in ("fit", "score"):
        if hasattr(type(part), f"set_{method}_request"):
            setter, known = getattr(part, f"set_{method}_request"), _requests(part, method)
            unset = [name for name in _parameters(setter) & {*names} if known.get(name) is None]
            setter(**{name: wanted or name != "sample_weight" for name in unset})
    searches = hasattr(part, "cv") and isinstance(getattr(part, "scoring", None), str)
    if searches and "sample_weight" in names:
        part.scoring = get_scorer(part.scoring).set_score_request(sample_weight=True)


def _keywords(model: Any, name: str) -> list[str]:
    """The keyword that brings `name` to a model without routing, if there is one."""
    if isinstance(model, Pipeline):
        steps = [step for step in model.steps[:-1] if isinstance(step[1], TableEncoder)]
        steps.append(model.steps[-1])
        return [f"{step}__{keyword}" for step, part in steps for keyword in _keywords(part, name)]
    taken = _parameters(getattr(model, "fit", print))
    requests = _requests(model, "fit")
    if aliased := [keyword for keyword, alias in requests.items() if alias == name]:
        return aliased
    if name in taken:
        return [name] if requests.get(name) in (None, True) else []
    if name == "groups":
        return [name] if hasattr(model, "refit") and "**" in taken else []
    inner = getattr(model, "regressor", getattr(model, "estimator", None))
    if "**" not in taken:
        return []
    if inner is not None:
        return _keywords(inner, name)
    return [name] if name == "sample_weight" and hasattr(model, "named_estimators") else []


def _routing(model: Any) -> Any:
    try:
        # With routing off, RidgeCV's answer recurses without end.
        with config_context(enable_metadata_routing=True):
            return get_routing_for_object(model)
    except NotImplementedError:  # AdaBoost, for one
        return get_routing_for_object(None)


def _consumed(model: Any, names: Collection[str]) -> set[str]:
    return set(_routing(model).consumes("fit", names)) if names else set()


def _requests(part: Any, method: str) -> dict[str, Any]:
    """Empty for a router, which shows only those of its parts."""
    return dict(getattr(getattr(_routing(part), method, None), "requests", {}))


def _parameters(function: Any) -> set[str]:
    """Their names, with "**" for any keyword."""
    found = inspect.signature(function).parameters.values()
    return {"**" if own.kind is own.VAR_KEYWORD else own.name for own in found}
