"""Nested parameters of the base models."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from .fitting import Member, instantiate, read_members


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
        params: dict[str, Any] = super().get_params(deep)
        if not deep:
            return params
        try:
            members = [member for member in self._members() if member.label not in params]
            # A model that the caller did not build is described by its overrides alone.
            for label, source, overrides in members:
                if self.estimators is not None and not isinstance(source, str):
                    params[label] = source
                    overrides = getattr(source, "get_params", dict)() | overrides
                params |= {f"{label}__{name}": value for name, value in overrides.items()}
        except (ValueError, TypeError, AttributeError):
            pass  # As in scikit-learn, bad settings are only reported by fit.
        return params

    def set_params(self, **params: Any) -> Self:
        own = super().get_params(deep=False)
        super().set_params(
            **{key: value for key, value in params.items() if key.split("__")[0] in own}
        )
        for key in sorted((key for key in params if key.split("__")[0] not in own), key=len):
            self._set_member(key, params[key])
        return self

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
        _, source, overrides = members[position]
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
