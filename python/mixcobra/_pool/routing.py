"""Brings weights, groups and other fit parameters to the models that take them, nested or not.

scikit-learn's metadata routing does the work, whether or not the user has turned it on: on our
own clone of a model, each request that the user left unset is set first.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from .._data import Sample, TableEncoder
from .._data.arrays import Floats
from ..core._component import parameters_of
from ..core.losses import scorer_takes
from ..core.wrappers import StandardizedClassifier, StandardizedRegressor
from .proxies import CandidateProxy, Proxy, ScorerProxy, unwrapped

STANDARDIZED = StandardizedClassifier, StandardizedRegressor
#: Rows below this share of the mean weight are left out: a tree would give each a leaf of its own.
_NEGLIGIBLE = 1e-4
#: The same, for a model that takes no weights. Such rows hold under this share of all the weight.
_LIGHT = 0.03
#: Rows are not left out for being light if fewer than this would remain.
_LEAST_ROWS = 20
_GRIDS = "param_grid", "param_distributions"


def parts(model: Any) -> list[Any]:
    """The model and the unfrozen estimators nested in it, or in the grid of a search in it."""
    nested = [model, *model.get_params().values()] if hasattr(model, "get_params") else [model]
    frozen = [part for part in nested if isinstance(part, FrozenEstimator)]
    excluded = {id(model) for part in frozen for model in (part, part.estimator)}
    found = [part for part in nested if _is_estimator(part) and id(part) not in excluded]
    grids = [getattr(part, name, None) for part in found if _is_search(part) for name in _GRIDS]
    return found + [part for candidate in _estimators_in(grids) for part in parts(candidate)]


def _is_estimator(value: Any) -> bool:
    # SciPy's distributions have a `fit` too.
    return hasattr(value, "fit") and not (isinstance(value, type) or hasattr(value, "rvs"))


def _is_search(part: Any) -> bool:
    return hasattr(part, "error_score") and hasattr(part, "estimator")


def _estimators_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _estimators_in(item)
    elif _is_estimator(value):
        yield value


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
    unweighted = any(
        hasattr(part, "predict") and not {"sample_weight", "**"} & _parameters(part.fit)
        for part in parts(model)
    )
    rows = np.flatnonzero(weights > (_LIGHT if unweighted else _NEGLIGIBLE))
    sample = sample.take(rows if len(rows) >= _LEAST_ROWS else np.flatnonzero(weights))
    if np.ptp(weights[weights > 0] if len(rows) < _LEAST_ROWS else weights[rows]) > 0:
        sample.params["sample_weight"] = _relative(np.asarray(sample.weights))
    return sample


def _relative(weights: Floats) -> Floats:
    # The last bits depend on the weights' scale, and would break ties between a tree's splits.
    fractions, exponents = np.frexp(weights / weights.max())
    rounded: Floats = np.ldexp(np.round(fractions * 2.0**36), exponents - 36)
    return rounded / float(rounded[rounded > 0].mean())


def fit_routed(model: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Fits `model`, which must be our own clone, with those of `params` that it takes."""
    if not params:
        model.fit(X, y)
        return model
    direct = {key: params[name] for name in params for key in _keywords(model, name)}
    if _takes_keywords(model, params) or not _fit_by_requests(model, X, y, params):
        with config_context(enable_metadata_routing=False):
            model.fit(X, y, **direct)
    _remove_routing(model)
    return model


def _fit_by_requests(model: Any, X: Any, y: Any, params: dict[str, Any]) -> bool:
    """Fits through metadata routing. False if that can deliver nothing to this model."""
    with config_context(enable_metadata_routing=True):
        for part in parts(model):
            _set_requests(part, params)
        try:
            if names := _consumed(model, params):
                model.fit(X, y, **{name: params[name] for name in names})
        except UnsetMetadataPassedError:
            return False  # Raised before any work, for a part that `get_params` does not show.
    return bool(names)


def _remove_routing(model: Any) -> None:
    """Removes the proxies, and the requests: each refers to its owner, which skops cannot store."""
    waiting, seen = [model], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, (FrozenEstimator, type)):
            continue
        seen.add(id(value))
        if isinstance(value, (list, tuple)):
            waiting += value
        elif isinstance(value, dict):
            value |= {
                key: unwrapped(item) for key, item in value.items() if isinstance(item, Proxy)
            }
            waiting += value.values()
        elif hasattr(value, "get_metadata_routing") or "estimator" in getattr(
            value, "__dict__", ()
        ):
            vars(value).pop("_metadata_request", None)
            waiting.append(vars(value))


def _takes_keywords(model: Any, params: dict[str, Any]) -> bool:
    """Whether plain keywords bring every parameter where it belongs, with no routing."""
    nested = parts(model)
    if "groups" in params and (_consumed(model, ["groups"]) or any(map(_has_own_splitter, nested))):
        return False
    if isinstance(model, Pipeline):
        usual = params.keys() <= {"sample_weight", "groups"} and not requested(model)
        return usual and _takes_keywords(model[-1], params)
    return len(nested) == 1 or isinstance(model, STANDARDIZED)


def _has_own_splitter(part: Any) -> bool:
    """Whether `cv` is a user's splitter that takes groups, but that routing would pass over."""
    splitter = getattr(part, "cv", None)
    return (
        hasattr(splitter, "split")
        and not isinstance(splitter, str)
        and "groups" not in _parameters(part.fit)
        and not type(splitter).__module__.startswith("sklearn.")
        and "groups" in _parameters(splitter.split)  # type: ignore[union-attr]
        and _requests(splitter, "split").get("groups") is None
    )


def _set_requests(part: Any, names: Collection[str]) -> None:
    if isinstance(part, Proxy):
        return
    # As in a plain Pipeline, the user's transformers get no weights.
    wants_weights = isinstance(part, TableEncoder) or hasattr(part, "predict")
    for method in ("fit", "score"):
        if hasattr(type(part), f"set_{method}_request"):
            setter, known = getattr(part, f"set_{method}_request"), _requests(part, method)
            unset = [name for name in _parameters(setter) & {*names} if known.get(name) is None]
            setter(**{name: wants_weights or name != "sample_weight" for name in unset})
    if "groups" in names and _has_own_splitter(part):
        part.cv = Proxy(part.cv, {"split": ["groups"]})
    if _is_search(part) and not isinstance(part.estimator, Proxy):
        part.estimator = CandidateProxy(part.estimator, names, fit_routed)
    if hasattr(part, "cv") and hasattr(part, "scoring"):
        from sklearn.feature_selection import RFECV
        from sklearn.linear_model import LogisticRegressionCV

        weighted = "sample_weight" in names
        # These two make their default scorer anew at each call, so it holds no request.
        remakes = isinstance(part, LogisticRegressionCV | RFECV)
        if weighted and remakes and part.scoring in (None, "warn"):
            part.scoring = "accuracy" if is_classifier(part) else "r2"
        part.scoring = _with_request(part.scoring, weighted)


def _with_request(scoring: Any, weighted: bool) -> Any:
    """`scoring` in any of its forms, where each scorer requests weights if it takes them."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _with_request(scorer, weighted) for name, scorer in scoring.items()}
    if scoring is None or isinstance(scoring, Proxy) or not (weighted or callable(scoring)):
        return scoring
    scorer = get_scorer(scoring)
    wanted = weighted and scorer_takes(scorer, "sample_weight")
    if not hasattr(scorer, "set_score_request"):
        return ScorerProxy(scorer, {"score": ["sample_weight"] if wanted else []})
    requests = _requests(scorer, "score")
    if wanted and requests.get("sample_weight") is None:
        scorer.set_score_request(**requests | {"sample_weight": True})
    return scorer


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
    if "**" not in taken:
        return []
    if _is_search(model):
        return [name]  # Its `CandidateProxy` takes any.
    if name == "groups":
        return []
    inner = getattr(model, "regressor", getattr(model, "estimator", None))
    if inner is not None:
        return _keywords(inner, name)
    return [name] if name == "sample_weight" and hasattr(model, "named_estimators") else []


def _routing(model: Any) -> Any:
    try:
        # With routing off, RidgeCV's answer recurses without end.
        with config_context(enable_metadata_routing=True):
            return get_routing_for_object(model)
    # AdaBoost has no routing, and scikit-learn fails on annotations whose types are not imported.
    except NotImplementedError, NameError:
        return get_routing_for_object(None)


def _consumed(model: Any, names: Collection[str]) -> set[str]:
    """Those of `names` that routing delivers to some part of the model."""
    routing = _routing(model)
    found = set(routing.consumes("fit", names))
    # A pipeline's own answer leaves out what the splitter of a feature selector requests.
    if "groups" in names and isinstance(routing, MetadataRouter):
        found = found.union(*(_routing(part).consumes("fit", ["groups"]) for part in parts(model)))
    return found


def _requests(part: Any, method: str) -> dict[str, Any]:
    """The part's own requests for a method. A meta-estimator has none."""
    return dict(getattr(getattr(_routing(part), method, None), "requests", {}))


def _parameters(function: Any) -> set[str]:
    """The names of the function's parameters, with "**" for `**kwargs`."""
    found = parameters_of(function).values()
    return {
        "**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in found
    }
