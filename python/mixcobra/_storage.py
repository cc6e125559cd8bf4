"""The model file, which Rust programs read too."""

import os
from typing import Any

import numpy as np

from . import _mixcobra
from ._data.arrays import Floats, Labels, Rows, as_floats, code_labels
from ._data.tables import Table, require_columns
from ._kernel_rule import Tunable
from ._predicting import Predicting
from .core.distances import built_in_distance

Path = str | os.PathLike[str]


class StoredModel:
    """A fitted aggregation without its base models, as `load_model` returns it.

    Attributes
    ----------
    classes_ : ndarray or None
        The labels of a classifier; class numbers if it was fitted in Rust.
    input_names_, model_names_ : list of str
        The input columns and the base models, where fit knew their names.
    """

    def __init__(self, contents: bytes) -> None:
        self._adopt(_mixcobra.Model.from_bytes(contents))

    def _adopt(self, model: _mixcobra.Model) -> None:
        self._model = model
        self._input_width, _, count = model.shape()
        labels, self.input_names_, self.model_names_, self._takes_labels = model.names()
        self.classes_ = None if count is None else np.array(labels or range(count))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredModel, (self._model.to_bytes(),)

    def predict(self, X: Table | None, pred_X: Table) -> Labels:
        """Values or labels. `X` may be None for a model that compares only predictions."""
        outputs = self._evaluate(X, pred_X)
        return outputs[:, 0] if self.classes_ is None else self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, X: Table | None, pred_X: Table) -> Floats:
        """The probability of each of `classes_`."""
        if self.classes_ is None:
            raise ValueError("a regression model has no class probabilities")
        return self._evaluate(X, pred_X)

    def _evaluate(self, X: Table | None, pred_X: Table) -> Floats:
        require_columns(X, self.input_names_, "X")
        if set(getattr(pred_X, "columns", ())) == set(self.model_names_):
            require_columns(pred_X, self.model_names_, "pred_X")
        if self._takes_labels and self.classes_ is not None:
            pred_X = code_labels(pred_X, self.classes_)
            if (pred_X < 0).any():
                raise ValueError("pred_X holds a label that is not one of classes_")
        inputs = None if X is None or self._input_width == 0 else as_floats(X, "X", 2)
        return self._model.evaluate(Rows(inputs, as_floats(pred_X, "pred_X", 2)))


def save_model(estimator: Predicting | StoredModel, path: Path) -> None:
    """Writes a fitted estimator's aggregation, without its base models, atomically.

    Raises ValueError, with the reason, for a model that the file cannot express.
    """
    model = estimator._model if isinstance(estimator, StoredModel) else _export(estimator)
    model.save(path)


def load_model(path: Path) -> StoredModel:
    """Reads a file that Python or Rust saved. Unlike a pickle, it cannot run code."""
    stored = object.__new__(StoredModel)
    stored._adopt(_mixcobra.Model.load(path))
    return stored


def _export(estimator: Predicting) -> _mixcobra.Model:
    if not isinstance(estimator, Tunable):
        raise _refusal(f"{type(estimator).__name__}, which is not a weighted mean or vote")
    fitted, engine = estimator._state(), estimator._engine
    spaces, distance = fitted.spaces, built_in_distance(engine.distance)
    if distance is None or engine.native is None:
        raise _refusal("a distance, kernel or aggregator written in Python")
    if spaces.input_normalizer is not None or spaces.target_normalizer is not None:
        raise _refusal("a normalizer written in Python")
    if spaces.encoder is not None and not set(spaces.encoder.columns_["kind"]) <= {
        "number",
        "quantity",
    }:
        raise _refusal("inputs with text, categories or dates; encode them as numbers first")
    takes_labels = spaces.vocabulary is not None
    if takes_labels and (
        spaces.indicators or not np.array_equal(np.asarray(spaces.vocabulary), estimator.classes_)
    ):
        raise _refusal("predicted labels, except classes under the hamming distance")
    labels = [] if engine.classes is None else engine.classes.tolist()
    if not all(
        isinstance(label, str | float) or (isinstance(label, int) and abs(label) < 2**63)
        for label in labels
    ):
        raise _refusal("class labels other than strings, booleans, floats and 64-bit integers")

    width = estimator.Y_l_norm_.shape[1]
    unscaled = np.zeros(width), np.ones(width), 1.0
    inputs = list(getattr(estimator, "feature_names_in_", [])) if spaces.input_scaling else []
    return _mixcobra.Model(
        engine.rows,
        engine.outcomes,
        engine.weights,
        (spaces.input_scaling, spaces.prediction_scaling or unscaled, spaces.joined),
        (distance, engine.native, estimator._candidate()),
        (labels, inputs, fitted.model_names, takes_labels),
    )


def _refusal(what: str) -> ValueError:
    return ValueError(f"a model file cannot hold {what}. Pickle the estimator instead")
