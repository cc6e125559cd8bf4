"""Ready-made predictions, as one matrix whose columns mean the same at fit and at predict.

Whatever has a name is matched by it: a model, a class, an output. The rest goes by position.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .._mixcobra import parse_numbers
from .arrays import Floats, Labels, code_labels
from .cells import as_text
from .containers import (
    Targets,
    add_up,
    are_shares,
    as_reals,
    distinct_names,
    find_gaps,
    sort_by_target,
    stack_models,
)
from .names import agree_in_place, are_positions, order_by_name
from .tables import column_names, is_frame


@dataclass(frozen=True)
class Layout:
    """What the columns of a matrix of predictions are. All of a model's columns stand together."""

    #: The name of each model.
    names: list[str]
    #: "values" (one column for each output), "probabilities" (one for each class), "labels",
    #: "binary_probability" (of the second of two classes) or "scores" (any other numbers).
    kind: str
    width: int
    #: The labels that "labels" are numbered by, the classes first.
    vocabulary: list[Any] = field(default_factory=list)
    #: The names that fit saw: of each column, of each model, or "model: output" for each column.
    columns: list[str] = field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        """The names of each model's columns, where fit saw any that are no classes."""
        prefix = f"{self.names[0]}: "
        return [column.removeprefix(prefix) for column in self.columns if column.startswith(prefix)]

    def with_outputs(self, outputs: Sequence[str]) -> Self:
        """The same layout, with a name for each of several outputs."""
        if len(outputs) < 2 or are_positions(list(outputs)):
            return self
        columns = [f"{model}: {output}" for model in self.names for output in outputs]
        return type(self)(self.names, self.kind, self.width, self.vocabulary, columns)

    def columns_of(self, models: Sequence[int]) -> list[int]:
        """The columns of the models at these positions."""
        each = self.width // len(self.names)
        return [model * each + place for model in models for place in range(each)]

    def only(self, models: Sequence[int]) -> Self:
        """The layout of the models at these positions."""
        each = len(self.columns) // len(self.names)
        names = [self.names[model] for model in models]
        columns = [self.columns[model * each + place] for model in models for place in range(each)]
        return type(self)(names, self.kind, len(self.columns_of(models)), self.vocabulary, columns)

    def decode(self, predictions: Floats) -> Labels:
        """Predictions as the user knows them: labels in place of their numbers."""
        if self.kind != "labels":
            return predictions
        gaps = np.isnan(predictions)
        alike = len({type(label) for label in self.vocabulary}) == 1 and not gaps.any()
        labels = np.array(self.vocabulary) if alike else _objects([*self.vocabulary, None])
        return labels[np.where(gaps, -1, predictions).astype(np.intp)]

    def as_numbers(self, predictions: Floats, classes: Labels | None) -> Floats:
        """A copy in which a label is the number that `read_predictions` takes for it."""
        if self.kind != "labels":
            return np.array(predictions)
        places = np.nan_to_num(predictions, nan=-1).astype(np.intp)
        return np.asarray(np.append(_label_numbers(self.vocabulary, classes), np.nan)[places])


def learn_layout(
    given: Any,
    rows: int,
    classes: Labels | None,
    outputs: int,
    prefers_labels: bool,
    name: str,
    output_names: Sequence[str] = (),
) -> Layout:
    """`prefers_labels` settles floats that are all 0 or 1, which might also be probabilities."""
    targets = Targets.of(classes, list(output_names) if outputs > 1 else [])
    array, found_names, inner = sort_by_target(
        stack_models(given, rows, targets, name), targets, name
    )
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
            found = flat[~find_gaps(flat)]
            others = found[code_labels(found, classes) < 0].tolist()
            vocabulary = list(dict.fromkeys([*classes.tolist(), *others]))
    if width % each or array.shape[2:] not in ((), (each,)):
        raise ValueError(
            f"{name} has shape {array.shape}, but each model needs {each} column(s): one for "
            f"each {'output' if classes is None else 'class'} of y"
        )
    columns, models = distinct_names(found_names), width // each
    names = columns if len(columns) == models else _numbered(models)
    layout = Layout(names, kind, width, vocabulary, columns)
    if len(columns) > models:
        return layout
    return layout.with_outputs(inner if classes is not None else targets.labels or inner)


def read_predictions(
    given: Any,
    layout: Layout,
    rows: int | None,
    name: str = "pred_X",
    classes: Labels | None = None,
) -> Floats:
    """A matrix with labels as their numbers, and NaN where a model had no answer."""
    array = given
    plain = type(given) is np.ndarray and given.ndim == 2 and given.size > 0
    if not (plain and rows in (None, len(given))):
        array = _in_order(given, layout, rows, classes, name)
    flat = array.reshape(len(array), -1)
    if flat.shape[1] != layout.width and classes is not None and len(classes) == 2:
        flat = _two_classes_as_at_fit(array, layout)
    if flat.shape[1] != layout.width:
        raise ValueError(f"{name} has {flat.shape[1]} columns, but fit had {layout.width}")
    if layout.kind == "labels":
        return _label_codes(flat, layout.vocabulary, classes, name)
    values = as_reals(flat)
    if values is None:
        raise ValueError(f"{name} must hold real numbers: convert its text or dates")
    if np.isinf(values).any():
        raise ValueError(f"{name} contains infinity: use NaN where a model has no answer")
    if layout.kind in ("probabilities", "binary_probability") and not are_shares(values):
        raise ValueError(f"{name} must hold probabilities from 0 to 1, as it did at fit")
    return values


def named_models(
    given: Any, layout: Layout, rows: int | None, name: str, classes: Labels | None
) -> list[int] | None:
    """The positions of the models that `given` names, if it names only some."""
    if type(given) is np.ndarray and not given.dtype.names:
        return None
    if is_frame(given) and given.shape[1] == layout.width:
        return None
    targets = Targets.of(classes, layout.outputs)
    found = stack_models(given, rows, targets, name)
    if layout.kind != "labels" and not set(map(str, found.names)) <= set(layout.names):
        found = sort_by_target(found, targets, name, len(layout.names))
    texts = set(map(str, found.names))
    if texts and texts < set(layout.names) and len(found.names) < len(layout.names):
        return [model for model, label in enumerate(layout.names) if label in texts]
    return None


def order_outputs(y: Any, outputs: Sequence[str], name: str) -> Any:
    """Targets with their columns in the order of fit's, where both have names."""
    names, known = column_names(y), list(outputs)
    if len(known) < 2 or names in ([], known):
        return y
    if sorted(names) == sorted(known):
        return np.asarray(y)[:, [names.index(output) for output in known]]
    if are_positions(names) or are_positions(known):
        return y
    raise ValueError(f"{name} has the columns {names}, but the outputs are {known}")


def _in_order(
    given: Any, layout: Layout, rows: int | None, classes: Labels | None, name: str
) -> Labels:
    """The array of `given`, with whatever it names in the order of `layout`."""
    targets = Targets.of(classes, layout.outputs)
    found = stack_models(given, rows, targets, name)
    texts = [str(label) for label in found.names]
    if not texts or texts in (layout.columns, layout.names):
        return found.array
    if layout.kind != "labels" and sorted(texts) not in map(sorted, (layout.columns, layout.names)):
        found = sort_by_target(found, targets, name, len(layout.names))
    array, names, models = found.array, [str(label) for label in found.names], layout.names
    each = range(layout.width // len(models))
    transformed = [f"{model}{place}" for model in models for place in each]
    for known in (layout.columns, models, transformed) if names else ():
        if (order := order_by_name(names, known)) is not None:
            return array[:, order]
    known = layout.columns if len(layout.columns) == len(names) and not layout.outputs else models
    unnamed = are_positions(known) or known == _numbered(len(known))
    if unnamed or len(names) != len(known) or are_positions(names):
        return array
    # A list declares an order, and a base model's label is not the user's name for its column.
    by_position = isinstance(given, list | tuple) or not layout.columns
    if by_position and agree_in_place(names, known):
        return array
    raise ValueError(f"{name} has the columns {names}, but the model was fitted on {known}")


def _two_classes_as_at_fit(array: Labels, layout: Layout) -> Labels:
    """Adds or drops the first class's probabilities, which follow from the second's."""
    flat, models = array.reshape(len(array), -1), len(layout.names)
    values = as_reals(flat)
    if values is None or layout.kind == "labels" or not are_shares(values):
        return flat
    if array.shape[1:] == (models,) and layout.width == 2 * models:
        return np.dstack([1 - values, values]).reshape(len(values), -1)
    paired = layout.kind == "binary_probability" and values.shape[1] == 2 * models
    return values[:, 1::2] if paired and add_up(values.reshape(-1, 2)) else flat


def _label_numbers(vocabulary: list[Any], classes: Labels | None) -> Floats:
    """Numerals stand for themselves, so no number has two meanings. Other labels are counted on."""
    numbers = parse_numbers([as_text(label) for label in vocabulary])
    others = ~np.isfinite(numbers)
    dated = classes is not None and classes.dtype.kind in "mM"
    if dated or len(set(numbers[~others])) < np.count_nonzero(~others):
        others[:] = True
    numbers[others] = numbers[~others].max(initial=-1) + 1 + np.arange(np.count_nonzero(others))
    return numbers


def _label_codes(flat: Labels, vocabulary: list[Any], classes: Labels | None, name: str) -> Floats:
    gaps, codes = find_gaps(flat), np.full(flat.shape, np.nan)
    given = flat[~gaps]
    found = code_labels(given, _objects(vocabulary))
    if (found < 0).any() and flat.dtype.kind in "fiu":
        numbered = code_labels(given.astype(np.float64), _label_numbers(vocabulary, classes))
        found = numbered if (numbered >= 0).all() else found
    if (found < 0).any():
        raise ValueError(
            f"{name} holds {given[found < 0].tolist()[0]!r}, a label that fit never saw"
        )
    codes[~gaps] = found
    return codes


def _numbered(models: int) -> list[str]:
    return [f"model_{place}" for place in range(models)]


def _kind(flat: Labels, classes: Labels, prefers_labels: bool, nested: bool) -> str:
    values = as_reals(flat)
    if values is None or (classes.dtype.kind in "OSU" and (code_labels(flat, classes) >= 0).any()):
        return "labels"
    shares, count = are_shares(values), len(classes)
    normalised = values.shape[1] % count == 0 and add_up(values.reshape(-1, count))
    if nested:
        return "probabilities" if shares else "scores"
    found = flat[~np.isnan(values)]
    # A tree's probabilities may all be 0.0 or 1.0.
    certain = (
        flat.dtype.kind == "f" and not prefers_labels and (normalised or count == 2) and shares
    )
    if not certain and (code_labels(found, classes) >= 0).all():
        return "labels"
    if normalised:
        return "probabilities"
    return "binary_probability" if shares and count == 2 else "scores"


def _objects(values: list[Any]) -> Labels:
    return np.fromiter(values, dtype=object, count=len(values))
