"""What all components share, and how a name, class, instance or function becomes one."""

import annotationlib
import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from .factory import BaseFactory


class Named(NamedTuple):
    """A built-in component as the crate knows it."""

    name: str
    parameter: float = 0.0


class Outcomes(NamedTuple):
    """Targets as the crate takes them: values, or the codes of so many `classes`."""

    values: Any
    classes: int | None = None


class Component:
    """Public attributes are the parameters, so `kernel__exponent` works in `set_params`."""

    def __init__(self, **params: Any) -> None:
        vars(self).update(params)

    @property
    def params(self) -> dict[str, Any]:
        return self.get_params()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name == name.strip("_")}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if not hasattr(self, name):
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}")
            setattr(self, name, value)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({params})"


class BuiltIn(Component):
    """A misspelt parameter is an error here. Users' subclasses may still pass any they like."""

    def __init__(self, **params: Any) -> None:
        if params and type(self).__module__.startswith("mixcobra."):
            raise TypeError(f"{type(self).__name__} has no parameter {next(iter(params))!r}")
        super().__init__(**params)


def overrides(component: object, base: type, *methods: str) -> bool:
    """Whether the component brings its own version of any of the methods of `base`."""
    kind = type(component)
    return kind is not base and any(
        getattr(kind, name, None) is not getattr(base, name) for name in methods
    )


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its parameters, even if their annotations name types that are not imported."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters


parameters_of_class = functools.lru_cache(parameters_of)


def accepted(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """The offered keyword arguments that `function` can take."""
    parameters = (parameters_of_class if isinstance(function, type) else parameters_of)(function)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_any or name in parameters}


def resolve[T](
    role: str,
    choice: Any,
    params: Mapping[str, Any] | None,
    factory: type[BaseFactory[T]],
    method: str,
    wrapper: Callable[..., T] | None = None,
) -> T:
    """A fresh component that has `method`. `wrapper` makes one from a plain function."""
    params = params or {}
    if isinstance(choice, str):
        choice = factory.get_class(choice)
    component: Any
    if isinstance(choice, type):
        try:
            component = choice(**params)
        except TypeError as error:
            raise ValueError(f"cannot create the {role} from {role}_params: {error}") from error
    elif isinstance(choice, Component):
        component = copy.deepcopy(choice).set_params(**params)
    elif (
        wrapper is not None
        and callable(choice)
        and (method == "__call__" or not hasattr(choice, method))
    ):
        component = wrapper(choice, **params)
    elif params:
        raise ValueError(f"{role}_params cannot be applied to {choice!r}")
    else:
        component = copy.deepcopy(choice)
    if not hasattr(component, method):
        raise ValueError(f"{role} must be a registry name or have {method}(), got {choice!r}")
    resolved: T = component
    return resolved
