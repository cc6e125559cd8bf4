"""Ready-made predictions, in any of the forms that people hold them in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import Floats, Labels, as_array, code_labels
from .tables import column_names, is_frame, require_columns

#: Probabilities that were saved with two decimals still sum to 1 within this.
_ROUNDING = 0.03


@dataclass(frozen=True)
class Layout:
    """What the columns of a matrix of predictions are. All of a model's columns stand together."""

    #: The name of each model.
    names: list[str]
    #: "values" (one column for each output), "probabilities" (one for each class), "chances" (of
    #: the second of two classes), "scores" (other numbers about classes), or "labels".
    kind: str
    width: int
    #: The labels that "labels" are numbered by, the classes first.
    vocabulary: list[Any] = field(default_factory=list)
    #: The column names of the frame that fit was given, if it was one.
    columns: list[str] = field(default_factory=list)

    def decode(self, predictions: Floats) -> Labels:
        """Predictions as the user knows them: labels in place of their numbers."""
        if self.kind != "labels":
            return predictions
        gaps = np.isnan(predictions)
        alike = len({type(label) for label in self.vocabulary}) == 1 and not gaps.any()
        labels = np.array(self.vocabulary) if alike else _objects([*self.vocabulary, None])
        return labels[np.where(gaps, -1, predictions).astype(np.intp)]


def learn_layout(
    given: Any, rows: int, classes: Labels | None, outputs: int, prefers_labels: bool, name: str
) -> Layout:
    """`prefers_labels` settles floats that are all 0 or 1, which might also be probabilities."""
    array, columns = _stacked(given, rows, name)
    flat = array.reshape(rows, -1)
    width, vocabulary = flat.shape[1], []
    if classes is None:
        kind, each = "values", outputs
    else:
        kind = _kind(flat, classes, prefers_labels, array.ndim == 3)
        each = len(classes) if kind == "probabilities" else 1
        if kind == "scores" and array.ndim == 3:
            each = array.shape[2]
        if kind == "labels":
            found = flat[~_gaps(flat)]
            others = found[code_labels(found, classes) < 0].tolist()
            vocabulary = list(dict.fromkeys([*classes.tolist(), *others]))
    if width % each or array.shape[2:] not in ((), (each,)):
        raise ValueError(
            f"{name} has shape {array.shape}, but each model needs {each} column(s): one for "
            f"each {'output' if classes is None else 'class'} of y"
        )
    models = width // each
    names = columns if len(columns) == models else [f"model_{place}" for place in range(models)]
    return Layout(names, kind, width, vocabulary, columns)


def read_predictions(given: Any, layout: Layout, rows: int | None, name: str = "pred_X") -> Floats:
    """A matrix with labels as their numbers, and NaN where a model had no answer."""
    array, columns = _stacked(given, rows, name)
    flat = array.reshape(len(array), -1)
    if isinstance(given, Mapping) and layout.columns not in ([], columns):
        raise ValueError(f"{name} has the keys {columns}, but fit had {layout.columns}")
    if columns:
        require_columns(given, layout.columns, name)
    if flat.shape[1] != layout.width:
        raise ValueError(f"{name} has {flat.shape[1]} columns, but fit had {layout.width}")
    if layout.kind == "labels":
        gaps, codes = _gaps(flat), np.full(flat.shape, np.nan)
        codes[~gaps] = code_labels(flat[~gaps], _objects(layout.vocabulary))
        if (codes < 0).any():
            unknown = flat[codes < 0].tolist()[0]
            raise ValueError(f"{name} holds {unknown!r}, a label that fit never saw")
        return codes
    values = _numbers(flat)
    if values is None:
        raise ValueError(f"{name} must hold real numbers: convert its text or dates")
    if np.isinf(values).any():
        raise ValueError(f"{name} contains infinity: use NaN where a model has no answer")
    if layout.kind in ("probabilities", "chances") and not _are_shares(values):
        raise ValueError(f"{name} must hold probabilities from 0 to 1, as it did at fit")
    return values


def _stacked(given: Any, rows: int | None, name: str) -> tuple[Labels, list[str]]:
    """An array of shape (rows, columns) or (rows, models, each), and its column or model names."""
    if type(given) is np.ndarray and given.ndim == 2 and len(given) == rows and given.size > 0:
        return given, []
    names = column_names(given)
    if isinstance(given, Mapping):
        given, names = [np.asarray(own) for own in given.values()], [str(key) for key in given]
    if is_frame(given):
        array = np.asarray(given)
    elif isinstance(given, list | tuple) and _one_for_each_model(given, rows):
        parts = [as_array(own, name) for own in given]
        if len({part.shape for part in parts}) > 1:
            shapes = [part.shape for part in parts]
            raise ValueError(f"the models in {name} must predict one shape, got {shapes}")
        mixed = len({part.dtype.kind in "fiub" for part in parts}) > 1
        array = np.stack(parts, axis=1, dtype=object if mixed else None)
    else:
        array = as_array(given, name)
    if not 1 <= array.ndim <= 3 or array.size == 0 or rows not in (None, len(array)):
        raise ValueError(
            f"{name} must have one row for each of X's {rows}, got shape {array.shape}"
        )
    return array.reshape(len(array), -1) if array.shape[2:] in ((), (1,)) else array, names


def _one_for_each_model(items: Any, rows: int | None) -> bool:
    """Arrays in a list are models, and lists in a list are rows, unless the lengths disagree."""
    if len(items) == 0 or np.ndim(items[0]) == 0:
        return False
    if rows is None or len(items) == len(items[0]) == rows:
        return hasattr(items[0], "shape")
    return len(items[0]) == rows


def _kind(flat: Labels, classes: Labels, prefers_labels: bool, nested: bool) -> str:
    values = _numbers(flat)
    if values is None or (classes.dtype.kind in "OSU" and (code_labels(flat, classes) >= 0).any()):
        return "labels"
    shares, count = _are_shares(values), len(classes)
    in_blocks = shares and values.shape[1] % count == 0
    sums = values.reshape(-1, count).sum(axis=1) if in_blocks else np.zeros(1)
    normalised = not (np.abs(sums - 1) > _ROUNDING).any()
    if nested:
        return "probabilities" if shares else "scores"
    found = flat[~np.isnan(values)]
    # A tree's probabilities may all be 0.0 or 1.0.
    certain = (
        flat.dtype.kind == "f" and not prefers_labels and (normalised or count == 2) and shares
    )
    if not certain and (code_labels(found, classes) >= 0).all():
        return "labels"
    return "probabilities" if normalised else "chances" if shares and count == 2 else "scores"


def _numbers(flat: Labels) -> Floats | None:
    if flat.dtype.kind in "fiub":
        return flat.astype(np.float64, copy=not flat.flags.aligned)
    try:
        numbers = np.where(_gaps(flat), np.nan, flat.astype(object)).astype(np.float64)
    except (TypeError, ValueError):
        return None
    return numbers if flat.dtype.kind in "OSU" else None


def _are_shares(values: Floats) -> bool:
    return not (np.abs(values - 0.5) > 0.5 + 1e-6).any()


def _gaps(flat: Labels) -> Any:
    import pandas as pd

    return pd.isna(flat)


def _objects(values: list[Any]) -> Labels:
    return np.fromiter(values, dtype=object, count=len(values))
