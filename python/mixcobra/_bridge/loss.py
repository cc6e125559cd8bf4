"""A user's loss, score or scorer, as a weighted loss of many candidates' predictions.

A plain function does not say what it takes, or whether more is better. Calls on a few
made-up rows, with good and with bad predictions, settle both.
"""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._data.arrays import Floats, Labels, one_hot
from .._data.settings import require_choice
from ..core._component import parameters_of
from ..core.losses import BaseLoss, FunctionLoss, ScorerLoss

#: A loss that takes no weights sees each row this often on average, in proportion to its weight.
_COPIES = 16
#: What a function raises for arguments of a kind that it was not written for.
_REFUSALS = (TypeError, ValueError, LookupError, ArithmeticError)


class CustomLoss:
    def __init__(self, loss: BaseLoss, classes: Labels | None) -> None:
        self._loss, self._classes = loss, classes
        self._function: Any = loss
        if type(loss) is FunctionLoss:
            self._function = functools.partial(loss.function, **loss.arguments)
        elif isinstance(loss, ScorerLoss):
            self._function = functools.partial(loss.of_classes, classes)
        weights = parameters_of(self._function).get("sample_weight")
        self._takes_weights = weights is not None and getattr(loss, "takes_weights", True)
        self._needs_weights = weights is not None and weights.default is weights.empty
        self._response = "values" if classes is None else self._choose_response(len(classes))
        self._sign = -1.0 if self._is_a_score() else 1.0

    def __call__(self, truth: Labels, predicted: Floats, weights: Floats) -> Floats:
        """`predicted` is candidates by rows by outputs, and `truth` holds values or class codes."""
        return self._sign * self._values(self._response, truth, predicted, weights)

    def _values(self, response: str, truth: Labels, predicted: Floats, weights: Floats) -> Floats:
        uneven, extra = np.ptp(weights) > 1e-12 * weights.max(), {}
        if self._needs_weights or (uneven and self._takes_weights):
            extra = {"sample_weight": weights / weights.mean()}
        rows = _in_proportion(weights) if uneven and not extra else slice(None)
        guesses: Labels = predicted
        if response == "proba":
            truth = one_hot(truth, predicted.shape[2])
        elif response == "labels" and self._classes is not None:
            truth, guesses = self._classes[truth], self._classes[predicted.argmax(axis=2)]
        elif predicted.shape[2] <= 2:
            guesses = predicted[:, :, -1]
        values = [self._function(truth[rows].copy(), guess[rows], **extra) for guess in guesses]
        return np.array(values, dtype=np.float64).reshape(len(predicted))

    def _difference(self, response: str, truth: Labels, first: Floats, second: Floats) -> float:
        """The value at `first` minus that at `second`; 0 if the function cannot tell them apart."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                a, b = self._values(response, truth, np.stack([first, second]), np.ones(len(truth)))
        except _REFUSALS:
            return 0.0
        return 0.0 if np.isnan([a, b]).any() or np.isclose(a, b, 1e-9, 0) else float(a - b)

    def _choose_response(self, count: int) -> str:
        declared: str | None = getattr(self._loss, "response", None)
        if declared is not None:
            require_choice(declared, "the loss's response", ("proba", "labels"))
            return declared
        # Both pick the same classes, so only a function of the probabilities tells them apart.
        truth, picked = np.tile(np.arange(count), 3), np.tile(np.arange(count), 3)
        picked[:count] = np.roll(picked[:count], 1)
        right = (truth == picked)[:, None]
        calibrated, miscalibrated = (
            _probabilities(picked, count, confidence)
            for confidence in (np.where(right, 0.9, 0.2), np.where(right, 0.2, 0.9))
        )
        # Under "proba" the truth is one-hot, which scikit-learn's metrics would read as several
        # labels a row. Under "codes" it holds class numbers.
        function = getattr(self._loss, "function", None)
        module = getattr(getattr(function, "func", function), "__module__", None) or ""
        for response in ("proba", "codes")[:: -1 if module.startswith("sklearn") else 1]:
            if self._difference(response, truth, calibrated, miscalibrated):
                return response
        return "labels"

    def _is_a_score(self) -> bool:
        examples = _value_examples() if self._classes is None else _class_examples(self._classes)
        if isinstance(self._loss, ScorerLoss):
            truth, good, _ = next(examples)
            try:
                self._values(self._response, truth, good[None], np.ones(len(truth)))
            except (AttributeError, ValueError) as error:
                raise ValueError(
                    f"the loss {self._loss.scorer!r} does not suit y: {error}"
                ) from error
            return False
        differences = (self._difference(self._response, *example) for example in examples)
        return next(filter(None, differences), 0.0) > 0


def _value_examples() -> Iterator[tuple[Labels, Floats, Floats]]:
    """Targets, good predictions and bad ones. Later examples serve measures of sign or of size.

    The bad ones are shuffled and biased: reversed ones have a perfect squared correlation.
    """
    signs, order = np.resize([1.0, -1.0], 16), np.arange(16) * 7 % 16
    narrow, wide = np.linspace(1, 2, 16), np.geomspace(1e-6, 1e12, 16)
    for error in (1e-3, 0.0):
        for truth in (narrow, narrow - 1.5, wide, wide * np.sign(narrow - 1.5), narrow - 1):
            bad = 1.25 * np.roll(truth[order], 5)
            yield truth, (truth * (1 + error * signs))[:, None], bad[:, None]


def _class_examples(classes: Labels) -> Iterator[tuple[Labels, Floats, Floats]]:
    """Class codes, right predictions and mostly wrong ones.

    Some of the bad ones are right: a clustering score ignores a mere renaming of the classes.
    """
    count = len(classes)
    truth = np.tile(np.arange(count), 3)
    wrong = (truth + (np.arange(len(truth)) < 2 * count)) % count
    for bad in (wrong, np.zeros_like(truth), np.full_like(truth, count - 1)):
        yield truth, _probabilities(truth, count, 0.9), _probabilities(bad, count, 0.9)


def _probabilities(codes: Labels, count: int, confidence: Any) -> Floats:
    """The share `confidence` goes to each row's class, and the rest evenly to all."""
    return np.asarray(confidence * one_hot(codes, count) + (1 - confidence) / count)


def _in_proportion(weights: Floats) -> Labels:
    """Row numbers, each repeated in proportion to its weight; exactly so for whole multiples."""
    copies = weights / weights.min()
    if copies.mean() > _COPIES or not np.allclose(copies, copies.round(), rtol=1e-9):
        copies = _COPIES * weights / weights.mean()
    return np.repeat(
        np.arange(len(weights)), np.diff(copies.cumsum().round(), prepend=0).astype(int)
    )
