"""From the user's list of base models to fresh, seeded ones, and their nested parameters."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from .._data import TableEncoder, Training
from .._data.columns import has_only_numbers, learn_and_read
from .._data.training import require_no_infinity
from ..core.estimators import EstimatorFactory, snake_case
from .routing import STANDARDIZED, parts, requested, takes
from .tags import allows_nan, estimator_type, tags_of

#: Between the seeds of models of one class. It is large, so that nearby seeds share no model.
_SEED_STEP = 1_000_003


class Member(NamedTuple):
    label: str
    #: A registry name, or the user's object.
    source: Any
    params: dict[str, Any]
    #: Whether it is a default model, and so known to be safe on threads.
    default: bool = False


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


def build(members: list[Member], training: Training, seed: int) -> dict[str, Any]:
    """Fresh models by label: seeded, and able to read the table and to predict every output."""
    sample, classifying = training.sample, training.classes is not None
    members = [member for member in members if member.source != "drop"]
    if not members:
        raise ValueError("estimators holds only dropped models")
    columns, inputs = training.columns, sample.inputs
    # A model object reads X itself. A model given by name gets an encoder where X needs one.
    needed = any(isinstance(member.source, (str, *STANDARDIZED)) for member in members)
    if needed and columns is None and len(sample.X.shape) == 2 and not sparse.issparse(sample.X):
        columns, inputs = learn_and_read(sample.X, sample.y, classifying)
        require_no_infinity(inputs, columns)
    mixed = columns is not None and not has_only_numbers(sample.X)
    gaps = inputs is not None and np.isnan(inputs).any()

    models, seen = {}, Counter[type]()
    for label, source, params, _ in members:
        model = instantiate(source, params)
        require_type(label, model, classifying)
        tags = tags_of(model)
        _seed(model, seed, seen)
        if isinstance(model, STANDARDIZED) and mixed and model.columns is None:
            model.columns = columns
        if isinstance(source, str) and (mixed or (gaps and not tags.input_tags.allow_nan)):
            encoder = TableEncoder(columns, target="classes" if classifying else "values")
            encoder.set_output(transform="default")
            model = Pipeline([("encode", encoder), ("model", model)])
        if sample.y.ndim == 2 and not (tags.target_tags.multi_output or is_frozen(model)):
            from sklearn.multioutput import MultiOutputRegressor

            model = MultiOutputRegressor(model)
        models[label] = model
    for name in sample.params.keys() - {"groups"}:
        if not any(takes(model, name) for model in models.values()):
            raise TypeError(f"fit got the parameter {name!r}, which no base model takes")
    return models


def require_type(label: str, model: Any, classifying: bool) -> None:
    wrong = "regressor" if classifying else "classifier"
    if estimator_type(model) == wrong:
        raise ValueError(f"{label} is a {wrong}, unlike this ensemble")


def is_frozen(model: Any) -> bool:
    return isinstance(model, FrozenEstimator)


def _seed(model: Any, seed: int, seen: Counter[type]) -> None:
    """The first unseeded model of a class gets `seed` itself, and each later one another."""
    owners = parts(model)
    splitters = [part.cv for part in owners if hasattr(part, "cv")]
    for owner in owners + [cv for cv in splitters if getattr(cv, "shuffle", True)]:
        if getattr(owner, "random_state", 0) is None:
            owner.random_state = (seed + _SEED_STEP * seen[type(owner)]) % 2**32
            seen[type(owner)] += 1


def instantiate(source: Any, params: dict[str, Any]) -> Any:
    if not isinstance(source, str):
        model = clone(source, safe=False)
        return model.set_params(**params) if params else model
    try:
        return EstimatorFactory.create(source, **params)
    except TypeError as error:
        raise ValueError(f"cannot create the base model {source!r}: {error}") from error


class PoolParams(BaseEstimator):
    """Lets `set_params` reach a base model by its label, as in `ridge__alpha`."""

    estimators: Any
    estimators_params: Any

    def _default_estimators(self) -> list[Any]:
        raise NotImplementedError

    def _members(self) -> list[Member]:
        items = self._default_estimators() if self.estimators is None else self.estimators
        return read_members(items, self.estimators_params)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The estimator's parameters.

        Parameters
        ----------
        deep : bool
            Include those of the base models, as in `ridge__alpha`.

        Returns
        -------
        dict
        """
        params: dict[str, Any] = super().get_params(deep)
        if not deep:
            return params
        try:
            members = [member for member in self._members() if member.label not in params]
            # For a named or default model, only the parameters that the user set are listed.
            for label, source, overrides, _ in members:
                if self.estimators is not None and not isinstance(source, str):
                    params[label] = source
                    overrides = getattr(source, "get_params", dict)() | overrides
                params |= {f"{label}__{name}": value for name, value in overrides.items()}
        except ValueError, TypeError, AttributeError:
            pass  # As in scikit-learn, bad settings are only reported by fit.
        return params

    def set_params(self, **params: Any) -> Self:
        """Sets parameters.

        Parameters
        ----------
        **params
            The estimator's own, a base model's as `label__name`, or a whole model as `label`.

        Returns
        -------
        self
        """
        top_level = super().get_params(deep=False)
        super().set_params(
            **{key: value for key, value in params.items() if key.split("__")[0] in top_level}
        )
        for key in sorted((key for key in params if key.split("__")[0] not in top_level), key=len):
            self._set_member(key, params[key])
        return self

    def get_metadata_routing(self) -> Any:
        """Requests, besides its own, what the user has requested for the base models.

        Returns
        -------
        MetadataRequest
        """
        routing = super().get_metadata_routing()
        for member in self._members():
            for name in () if isinstance(member.source, str) else requested(member.source):
                if routing.fit.requests.get(name) is None:
                    routing.fit.add_request(param=name, alias=True)
        return routing

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs, targets = tags.input_tags, tags.target_tags
        inputs.allow_nan = inputs.sparse = True
        if self.estimators is None:
            return tags
        # As in scikit-learn, bad settings are only reported by fit.
        with contextlib.suppress(ValueError, TypeError, AttributeError, KeyError):
            for _, source, params, _ in self._members():
                if source == "drop":
                    continue
                named = isinstance(source, str)
                model = instantiate(source, params) if named or params else source
                model_tags = tags_of(model)
                # `build` fills the gaps for a model that is given by name.
                inputs.allow_nan &= named or allows_nan(model)
                inputs.sparse &= model_tags.input_tags.sparse
                inputs.positive_only |= model_tags.input_tags.positive_only
                targets.positive_only |= model_tags.target_tags.positive_only
        return tags

    def _set_member(self, key: str, value: Any) -> None:
        label, _, name = key.partition("__")
        members = self._members()
        labels = [member.label for member in members]
        if label not in labels:
            known = [*self.get_params(deep=False), *labels]
            raise ValueError(
                f"Invalid parameter {label!r} for {type(self).__name__}. Valid ones: {known}"
            )
        position = labels.index(label)
        _, source, overrides, _ = members[position]
        if not name:
            if value is not source:
                items = list(
                    self._default_estimators() if self.estimators is None else self.estimators
                )
                items[position] = label, value
                self.estimators = items
        elif self.estimators is not None and not isinstance(source, str) and name not in overrides:
            source.set_params(**{name: value})
        elif name not in overrides or overrides[name] is not value:
            instantiate(source, overrides).set_params(**{name: value})
            settings = dict(self.estimators_params or {})
            self.estimators_params = settings | {label: {**settings.get(label, {}), name: value}}
