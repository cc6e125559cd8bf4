"""Applies any loss to held-out predictions."""

import numpy as np

from . import _mixcobra
from ._data.arrays import Floats, Indices, Labels, one_hot
from ._data.settings import require_choice
from .core.losses import BaseLoss, built_in_loss


class Scorer:
    """`truth` holds values or class codes, and predictions have a column for each output."""

    def __init__(self, loss: BaseLoss, classes: Labels | None) -> None:
        self._loss = loss
        #: The loss as the engine knows it; None for a user's own.
        self.named = built_in_loss(loss)
        self._classes = classes
        self.wants_labels = classes is not None and self._response(len(classes)) == "labels"

    def of_rows(self, truth: Labels, predictions: Floats) -> Floats:
        if self.named is not None:
            count = None if self._classes is None else len(self._classes)
            return _mixcobra.loss_of_rows(self.named, (truth, count), predictions)
        singly = np.arange(len(truth))[:, None]
        return np.array([self._of_group(truth[row], predictions[row, None])[0] for row in singly])

    def scores(self, truth: Labels, predictions: Floats, folds: Indices, shares: Floats) -> Floats:
        """The score of each candidate, from predictions that are rows by candidates by outputs."""
        _, candidates, outputs = predictions.shape
        if self.named is not None:
            losses = self.of_rows(np.repeat(truth, candidates), predictions.reshape(-1, outputs))
            weighted: Floats = np.einsum("r,rc->c", shares, losses.reshape(-1, candidates))
            return weighted
        # A user's loss sees a whole fold at once; with sample weights, its rows of equal weight.
        order = np.lexsort((shares, folds))
        borders = np.flatnonzero((np.diff(folds[order]) != 0) | (np.diff(shares[order]) != 0)) + 1
        total = np.zeros(candidates)
        for rows in np.split(order, borders):
            total += shares[rows].sum() * self._of_group(truth[rows], predictions[rows])
        return total

    def _of_group(self, truth: Labels, predictions: Floats) -> Floats:
        guesses: Labels = np.ascontiguousarray(predictions.transpose(1, 0, 2))
        if self._classes is None:
            guesses = guesses[:, :, 0]
        elif self.wants_labels:
            truth, guesses = self._classes[truth], self._classes[guesses.argmax(axis=2)]
        else:
            truth = one_hot(truth, len(self._classes))
        return np.array([float(self._loss(truth.copy(), guess)) for guess in guesses])

    def _response(self, count: int) -> str:
        declared: str | None = getattr(self._loss, "response", None)
        if declared is not None:
            require_choice(declared, "the loss's response", ("proba", "labels"))
            return declared
        # A loss written for labels would score every matrix of probabilities alike, or fail.
        truth = np.eye(count)
        sharp, blunt = (confidence * truth + (1 - confidence) / count for confidence in (0.9, 0.6))
        try:
            return "proba" if self._loss(truth, sharp) != self._loss(truth, blunt) else "labels"
        except (TypeError, ValueError, IndexError, KeyError):
            return "labels"
