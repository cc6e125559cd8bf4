"""A user's loss, score or scorer, as a weighted loss of many candidates' predictions.

A plain function does not say what it takes, or whether more is better. Two small sets of
predictions, one clearly better than the other, settle both.
"""

import functools
import inspect
from typing import Any

import numpy as np

from .._data.arrays import Floats, Labels, one_hot
from .._data.settings import require_choice
from ..core.losses import BaseLoss, FunctionLoss, ScorerLoss

#: A loss that takes no weights sees each row this often on average, in proportion to its weight.
_COPIES = 16
_MISFITS = (TypeError, ValueError, IndexError, KeyError)


class OwnLoss:
    def __init__(self, loss: BaseLoss, classes: Labels | None) -> None:
        self._loss, self._classes = loss, classes
        self._function: Any = loss
        if type(loss) is FunctionLoss:
            self._function = functools.partial(loss.function, **loss.arguments)
        elif isinstance(loss, ScorerLoss):
            self._function = functools.partial(loss.of_classes, classes)
        weights = inspect.signature(self._function).parameters.get("sample_weight")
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

    def _probe(self, response: str, truth: Labels, *predicted: Floats) -> Floats:
        try:
            with np.errstate(all="ignore"):
                return self._values(response, truth, np.stack(predicted), np.ones(len(truth)))
        except _MISFITS:
            return np.full(len(predicted), np.nan)

    def _choose_response(self, count: int) -> str:
        declared: str | None = getattr(self._loss, "response", None)
        if declared is not None:
            require_choice(declared, "the loss's response", ("proba", "labels"))
            return declared
        # Both pick the same classes, but only the first is sure when right and unsure when wrong.
        truth, picked = np.tile(np.arange(count), 3), np.tile(np.arange(count), 3)
        picked[:count] = np.roll(picked[:count], 1)
        right = (truth == picked)[:, None]
        wise, rash = (
            sureness * one_hot(picked, count) + (1 - sureness) / count
            for sureness in (np.where(right, 0.9, 0.2), np.where(right, 0.2, 0.9))
        )
        # scikit-learn's metrics would read one-hot rows as several labels a row.
        from_sklearn = getattr(getattr(self._loss, "function", None), "__module__", None) or ""
        for response in ("proba", "chances")[:: -1 if from_sklearn.startswith("sklearn") else 1]:
            if np.ptp(self._probe(response, truth, wise, rash)) > 0:
                return response
        return "labels"

    def _is_a_score(self) -> bool:
        if self._classes is None:
            truth: Labels = np.linspace(1, 2, 8)
            good, bad = (truth + np.resize([0.01, -0.01], 8))[:, None], truth[::-1, None]
        else:
            count = len(self._classes)
            truth = np.tile(np.arange(count), 2)
            good, bad = (
                0.9 * one_hot(codes % count, count) + 0.1 / count for codes in (truth, truth + 1)
            )
        if isinstance(self._loss, ScorerLoss):
            try:
                self._values(self._response, truth, good[None], np.ones(len(truth)))
            except (AttributeError, ValueError) as error:
                raise ValueError(
                    f"the loss {self._loss.scorer!r} does not suit y: {error}"
                ) from error
            return False
        better, worse = self._probe(self._response, truth, good, bad)
        return bool(better > worse)


def _in_proportion(weights: Floats) -> Labels:
    """Row numbers, each repeated in proportion to its weight; exactly so for whole multiples."""
    copies = weights / weights.min()
    if copies.mean() > _COPIES or not np.allclose(copies, copies.round(), rtol=1e-9):
        copies = _COPIES * weights / weights.mean()
    return np.repeat(
        np.arange(len(weights)), np.diff(copies.cumsum().round(), prepend=0).astype(int)
    )
