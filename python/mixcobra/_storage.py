"""The model file, which Rust programs read too."""

import os
import warnings
from typing import Any

import numpy as np

from . import _mixcobra
from ._data import Layout, Table, as_table
from ._data.arrays import Floats, Labels
from ._data.columns import are_numbers
from ._data.tables import require_columns
from ._estimators.answers import ClassAnswers, EngineModel, Queries, ValueAnswers, by_output
from ._estimators.attributes import Fitted
from ._estimators.base import Combiner
from ._estimators.stream import ClassLearning
from ._panel.blender import ForecastBlender

Path = str | os.PathLike[str]


class StoredModel(ValueAnswers, ClassAnswers, ClassLearning):
    """A fitted estimator as `load_model` returns it, which runs wholly in Rust.

    It has the estimator's methods. `pred_X` must bring the predictions of each used model that is
    not stored. With it, `X` may be None for a model that compares only predictions.

    Attributes
    ----------
    classes_ : ndarray or None
        The labels of a classifier; class numbers if it was fitted in Rust.
    input_names_, model_names_ : list of str
        The input columns and the base models, where fit knew their names.
    used_models_, stored_models_ : list of str
        The base models that any answer depends on, and those of them that the file holds.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import mixcobra
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(200, noise=1, random_state=0)
    >>> model = mixcobra.LocalStackingRegressor(["ridge", "svr"], random_state=0).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mixcobra.save_model(model, pathlib.Path(folder, "model"))
    ...     stored = mixcobra.load_model(pathlib.Path(folder, "model"))
    >>> bool((stored.predict(X) == model.predict(X)).all())
    True
    """

    __module__ = "mixcobra"

    def __init__(self, contents: bytes) -> None:
        self._adopt(_mixcobra.Model(contents))

    def _adopt(self, model: _mixcobra.Model) -> None:
        found = model.describe()
        names, count, columns = found["names"], found["classes"], found["columns"]
        self.input_names_, self.model_names_ = names["inputs"], names["models"]
        self.classes_ = None if count is None else _array(names["classes"] or list(range(count)))
        kind, vocabulary, each = "values", [], found["outputs"]
        if found["labels"] is not None:
            kind, vocabulary = "labels", names["classes"] + names["other_labels"]
            vocabulary += range(len(vocabulary), found["labels"])
        elif count is not None:
            kind, each = (
                ("binary_probability", 1) if found["binary_probability"] else ("scores", count)
            )
        models = names["models"] or [f"model_{place}" for place in range(found["width"] // each)]
        layout = Layout(models, kind, found["width"], vocabulary, names["predictions"])
        self._state = EngineModel(model, layout, columns, self.classes_, _array(names["rows"]))
        base = model.base_models()
        self.used_models_ = [models[place] for place in self._state.used]
        self.stored_models_ = [models[place] for place in (base.present if base else [])]
        self._as_predictions = names["as_predictions"]
        self._takes_floats = kind != "labels" and are_numbers(columns or [])
        is_whole = self.stored_models_ == self.used_models_
        self._takes_floats_alone = is_whole and base is not None and are_numbers(base.columns)

    def _engine(self) -> EngineModel:
        return self._state

    def _queries(self, X: Table | None, pred_X: Any, every_model: bool = False) -> Queries:
        engine = self._state
        if pred_X is None and self._as_predictions:
            pred_X = X
        if X is None and engine.columns is not None:
            raise ValueError("this model also compares inputs, and got none")
        table = None
        if X is not None and (engine.columns is not None or self.stored_models_):
            table = as_table(X, "X", engine.columns is None)
            require_columns(table, self.input_names_, "X")
        return engine.queries(X, table, pred_X, engine.used)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredModel, (self._state.model.encode(),)

    def predict(
        self,
        X: Table | None,
        pred_X: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
        **overrides: Any,
    ) -> Labels:
        """The estimator's `predict`.

        Parameters
        ----------
        X : table or None
        pred_X : predictions, optional
        alpha, beta, bandwidth, epsilon, min_agree : float, optional
            Replace a vote's tuned values for this call alone.

        Returns
        -------
        ndarray of values or labels
        """
        found = self._values_or_shares(X, pred_X, alpha, beta, bandwidth, **overrides)
        if self.classes_ is not None:
            labels: Labels = self.classes_[found.argmax(axis=1)]
            return labels
        return by_output(found)

    def predict_proba(
        self,
        X: Table | None,
        pred_X: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bandwidth: float | None = None,
    ) -> Floats:
        """The estimator's `predict_proba`.

        Parameters
        ----------
        X, pred_X, alpha, beta, bandwidth
            As in `predict`.

        Returns
        -------
        ndarray of shape (queries, classes), in the order of `classes_`
        """
        if self.classes_ is None:
            raise ValueError("a regression model has no class probabilities")
        return self._values_or_shares(X, pred_X, alpha, beta, bandwidth)

    def _values_or_shares(
        self,
        X: Table | None,
        pred_X: Any,
        alpha: float | None,
        beta: float | None,
        bandwidth: float | None,
        **overrides: Any,
    ) -> Floats:
        engine, plain = self._state, alpha is beta is bandwidth is None and not overrides
        if pred_X is None:
            takes = self._takes_floats_alone
        else:
            takes = self._takes_floats and getattr(pred_X, "shape", ())[1:] == (
                engine.layout.width,
            )
        # Reading takes longer than a whole answer, and the crate checks plain floats itself.
        found = engine.model.evaluate_floats(X, pred_X) if plain and takes else None
        if found is not None:
            return found
        changes = engine.overrides(alpha=alpha, beta=beta, bandwidth=bandwidth, **overrides)
        return engine.model.evaluate(*self._queries(X, pred_X), changes)


def save_model(
    estimator: Combiner | StoredModel | ForecastBlender, path: Path, *, keep_rows: bool = True
) -> None:
    """Writes a fitted estimator with the base models that it uses, atomically.

    A warning names each base model that cannot be stored. Queries must then bring its predictions.

    Parameters
    ----------
    estimator : fitted estimator, ForecastBlender or StoredModel
        One whose predictions call a component written in Python is refused with a ValueError.
    path : str or path
    keep_rows : bool
        False leaves out what only `explain`'s neighbours and `partial_fit` need. The file is
        smaller, but not anonymous.

    Returns
    -------
    None
    """
    if isinstance(estimator, ForecastBlender):
        blender = estimator._core()
        (blender if keep_rows else blender.without_rows()).save(path)
        return
    engine = estimator._engine()
    model, layout = engine.model, engine.layout
    if not isinstance(estimator, StoredModel):
        classes = [] if engine.classes is None else _storable(engine.classes)
        base = _base_models(estimator._engine())
        reads_table = engine.columns is not None or base is not None
        names = {
            "classes": classes,
            "inputs": list(getattr(estimator, "feature_names_in_", [])) if reads_table else [],
            "models": layout.names,
            "predictions_are_classes": layout.kind == "labels",
            "other_labels": _storable(_array(layout.vocabulary[len(classes) :])),
            "predictions": layout.columns,
            "as_predictions": estimator.as_predictions_,
            "rows": _storable(engine.index),
        }
        model = model.with_names(names)
        model = model if base is None else model.with_base_models(base)
    (model if keep_rows else model.without_rows()).save(path)


def _base_models(fitted: Fitted) -> _mixcobra.BaseModels | None:
    if not fitted.pool.models:
        return None
    base = fitted.converted.base_models(fitted.used)
    for name in (fitted.layout.names[model] for model in fitted.used):
        if reason := fitted.converted.reasons.get(name):
            message = f"the base model {name} is not stored, so pass its predictions: {reason}"
            warnings.warn(message, stacklevel=3)
    return base


def load_model(path: Path) -> StoredModel | ForecastBlender:
    """Reads a file that Python or Rust saved. Unlike a pickle, it cannot run code.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    StoredModel, or the ForecastBlender that was saved
    """
    found = _mixcobra.load(path)
    if isinstance(found, _mixcobra.Blender):
        return ForecastBlender._of(found)
    stored = object.__new__(StoredModel)
    stored._adopt(found)
    return stored


def _storable(labels: Labels) -> list[Any]:
    """A label that is no string, boolean, float or 64-bit integer is stored as its text."""
    if labels.dtype.kind in "bifU":
        return list(labels.tolist())
    plain = [label.item() if isinstance(label, np.number | np.bool_) else label for label in labels]
    return [
        label
        if isinstance(label, float) or (isinstance(label, int) and abs(label) < 2**63)
        else str(label)
        for label in plain
    ]


def _array(labels: list[Any]) -> Labels:
    return np.array(labels) if len(set(map(type, labels))) == 1 else np.fromiter(labels, object)
