"""Which function converts which class.

A class is known by its package and name, so no library is imported for it, and a user's subclass,
which may predict otherwise, stays in Python.
"""

from collections.abc import Callable
from typing import Any

from .chain import Chain, Unsupported

#: Appends the steps of a transformer's `transform` or a regressor's `predict`.
type Converter = Callable[[Any, Chain], None]
#: Appends a classifier's steps: its probabilities if asked for them, or else scores whose largest
#: is its prediction. Both have a column for each of its `classes_`.
type ClassConverter = Callable[[Any, Chain, bool], None]


class Registry[T]:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], T] = {}

    def register(self, package: str, names: str) -> Callable[[T], T]:
        def add(converter: T) -> T:
            self._known |= {(package, name): converter for name in names.split()}
            return converter

        return add

    def of(self, model: Any) -> T:
        kind = type(model)
        if (found := self._known.get((kind.__module__.partition(".")[0], kind.__name__))) is None:
            raise Unsupported(f"{kind.__name__} has no counterpart in Rust")
        return found


NUMBERS, CLASSES = Registry[Converter](), Registry[ClassConverter]()


def register_both(
    package: str, regressors: str, classifiers: str
) -> Callable[[Callable[..., None]], None]:
    """For a converter whose third argument, `probabilities`, is left out for a regressor."""

    def add(converter: Callable[..., None]) -> None:
        NUMBERS.register(package, regressors)(converter)
        CLASSES.register(package, classifiers)(converter)

    return add


def convert(model: Any, chain: Chain) -> None:
    if model not in (None, "passthrough"):
        NUMBERS.of(model)(model, chain)


def convert_classifier(model: Any, chain: Chain, probabilities: bool) -> None:
    CLASSES.of(model)(model, chain, probabilities)


def from_log_odds(chain: Chain, probabilities: bool) -> None:
    """Ends a classifier that has a score for each class, or one for the second of two."""
    if chain.width == 1:
        chain.linear([0.0, 1.0])
    if probabilities:
        chain.add("Softmax")
