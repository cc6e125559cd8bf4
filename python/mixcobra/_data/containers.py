"""Predictions in a frame, a list or a dictionary, stacked into one array.

Columns that are named after y's classes or outputs are put in y's order.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._mixcobra import parse_numbers
from .arrays import Floats, Labels, as_array
from .cells import as_text
from .names import agree_in_place, are_positions, matches, order_by_name
from .tables import column_names, is_frame, is_pandas

#: Probabilities that were saved with two decimals still sum to 1 within this.
_ROUNDING = 0.03


class Named(NamedTuple):
    #: (rows, columns) or (rows, models, each).
    array: Labels
    #: The names along its second axis, and along its third. Empty where there are none.
    names: list[Any]
    outputs: list[str]


class Targets(NamedTuple):
    """What each model's columns should be: y's classes, or its outputs where those have names."""

    labels: list[str]
    are_classes: bool
    #: The names that fit saw in place of the classes.
    aliases: list[str]

    @classmethod
    def of(cls, classes: Labels | None, outputs: list[str]) -> Self:
        if classes is None:
            return cls([] if are_positions(outputs) else outputs, False, [])
        if classes.dtype.kind in "mM":
            import pandas as pd

            classes = pd.Index(classes).to_numpy(object)
        return cls([as_text(label) for label in classes.tolist()], True, outputs)


def stack_models(given: Any, rows: int | None, targets: Targets, name: str) -> Named:
    """One array. The columns of a model that has a frame of its own are put in y's order."""
    listed = isinstance(given, list | tuple) and len(given) > 0
    if isinstance(given, Mapping) and given:
        found = _from_models(list(given.values()), list(given), targets, name)
    elif listed and _one_for_each_model(given, rows):
        found = _from_models(given, [], targets, name)
    else:
        given = _records_as_frame(given)
        names = _names(given) if is_frame(given) else []
        found = Named(as_array(given, name), names, [])
    array = found.array
    if not 1 <= array.ndim <= 3 or array.size == 0 or rows not in (None, len(array)):
        raise ValueError(
            f"{name} must have one row for each of X's {rows}, got shape {array.shape}"
        )
    flat = array.shape[2:] in ((), (1,))
    return found._replace(array=array.reshape(len(array), -1)) if flat else found


def sort_by_target(found: Named, targets: Targets, name: str, models: int | None = None) -> Named:
    """Sorts flat columns whose names hold y's classes or outputs. `models` is their known count."""
    if found.array.ndim == 3 or not found.names or found.names == list(range(len(found.names))):
        return found
    grouped = None if len(found.names) == models else _grouped(found, targets)
    return grouped or _of_second_class(found, targets, name)


def _one_for_each_model(items: Any, rows: int | None) -> bool:
    """Arrays in a list are models, and lists in a list are rows, unless the lengths disagree."""
    if isinstance(items[0], Mapping):
        return any(np.ndim(value) for value in items[0].values())
    if not is_frame(items[0]) and np.ndim(items[0]) == 0:
        return False
    if rows is None or len(items) == len(items[0]) == rows:
        return not isinstance(items[0], list | tuple)
    return len(items[0]) == rows


def _from_models(items: Sequence[Any], keys: list[Any], targets: Targets, name: str) -> Named:
    parts, names, outputs = [], [], []
    for item in map(_records_as_frame, items):
        if isinstance(item, Mapping):
            import pandas as pd

            item = pd.DataFrame(dict(item))
        item_names, part = _names(item), np.atleast_1d(as_array(item, name))
        if len(item_names) > 1:
            part, unknown = _one_model(part, item_names, targets, name)
            outputs += [unknown] if unknown else []
        elif len(item_names) == 1 and not (is_frame(item) and are_positions(item_names)):
            names += item_names
        parts.append(part[:, 0] if part.shape[1:] == (1,) else part)
    if len({part.shape for part in parts}) > 1:
        shapes = [part.shape for part in parts]
        raise ValueError(f"the models in {name} must predict one shape, got {shapes}")
    if other := next(
        (columns for columns in outputs if columns != outputs[0] and {*columns} & {*outputs[0]}), []
    ):
        raise ValueError(
            f"one model in {name} has the columns {outputs[0]}, and another {other}: name them "
            f"after the {'classes' if targets.are_classes else 'columns'} of y"
        )
    mixed = len({part.dtype.kind in "fiub" for part in parts}) > 1
    array = np.stack(parts, axis=1, dtype=object if mixed else None)
    if 0 < len(names) < len(parts):
        names = [(_names(item) or [f"model_{place}"])[0] for place, item in enumerate(items)]
    if keys and names:
        array = _of_second_class(Named(array, names, []), targets, name).array
    return Named(array, keys or names, outputs[0] if outputs else [])


def _one_model(
    array: Labels, names: list[Any], targets: Targets, name: str
) -> tuple[Labels, list[str]]:
    """Its columns in y's order, and their names if those are not y's."""
    labels = targets.labels
    if names == list(range(len(names))):
        return array, []
    positions = [str(place) for place in range(len(names))]
    for known in (labels, targets.aliases, positions, ["False", "True"]):
        if (order := order_by_name(names, known)) is not None:
            return array[:, order], []
    found = _grouped(Named(array, names, []), targets)
    if found is not None and found.array.shape[1] == 1:
        return found.array[:, 0], []
    if not all(agree_in_place(names, known) for known in (labels, targets.aliases)):
        raise ValueError(
            f"a model in {name} has the columns {list(map(as_text, names))}, but y has the "
            f"{'classes' if targets.are_classes else 'outputs'} {labels}"
        )
    return array, [str(label) for label in names]


def _grouped(found: Named, targets: Targets) -> Named | None:
    """(rows, models, targets), if the names say which column is which. A lacking class has 0."""
    values = as_reals(found.array) if len(targets.labels) > 1 else None
    if values is None:
        return None
    complete = []
    for codes, remainders in matches(found.names, targets.labels):
        # A name that comes again, as after pandas.concat, belongs to the next model.
        seen, models = Counter[tuple[str, int]](), dict[tuple[str, int], int]()
        places = []
        for pair in zip(remainders, codes, strict=True):
            places.append(models.setdefault((pair[0], seen[pair]), len(models)))
            seen[pair] += 1
        array = np.zeros((len(values), len(models), len(targets.labels)))
        array[:, places, codes] = values
        grouped = Named(array, distinct_names([model for model, _ in models]), [])
        if array[0].size == len(codes):
            complete.append(grouped)
        else:
            array[np.isnan(array).any(axis=2)] = np.nan
        if targets.are_classes and len(models) < len(codes) and add_up(array):
            return grouped
    # "model_a" and "model_b" are two models, unless their values are those of the classes a and b.
    declared = (
        not targets.are_classes or isinstance(found.names[0], tuple) or _are_words(targets.labels)
    )
    return complete[0] if complete and declared else None


def _of_second_class(found: Named, targets: Targets, name: str) -> Named:
    """Complements the probabilities that are named after the first of two classes."""
    labels, names = targets.labels, found.names
    values = as_reals(found.array) if targets.are_classes and len(labels) == 2 else None
    if values is None or not are_shares(values):
        return found
    numerals = _are_numerals(labels)
    for codes, remainders in matches(names, labels):
        if isinstance(names[0], tuple):
            is_class = len(set(remainders)) == len(names)
        elif any(remainders):
            is_class = _are_words(labels) and bool(distinct_names(remainders))
        else:
            is_class = not numerals or len(set(codes)) < len(names) or len(names) == 1
            if is_class and labels[0] == "0" and not codes.all():
                if not (values % 1 > 0).any():
                    return found
                raise ValueError(
                    f"{name} has a column named 0, which may be that class or a position: pass "
                    "both classes' columns, or an array of the second's probabilities"
                )
        if is_class and not codes.all():
            return Named(np.where(codes == 0, 1 - values, values), distinct_names(remainders), [])
        if is_class and not any(remainders):
            return Named(values, [], [])
    return found


def _are_numerals(labels: list[str]) -> bool:
    return bool(np.isfinite(parse_numbers(labels)).all()) and not labels[0].isalpha()


def _are_words(labels: list[str]) -> bool:
    """In a column's name, a word is a class. A numeral or a letter often numbers a model."""
    return not _are_numerals(labels) and max(map(len, labels)) > 1


def _records_as_frame(given: Any) -> Any:
    """A frame for a record array, or for a list of dictionaries or series that are rows."""
    listed = isinstance(given, list | tuple) and len(given) > 0
    are_rows = listed and (
        isinstance(given[0], Mapping) or (is_pandas(given[0]) and given[0].ndim == 1)
    )
    if are_rows or (isinstance(given, np.ndarray) and given.dtype.names):
        import pandas as pd

        return pd.DataFrame(given)
    return given


def _names(item: Any) -> list[Any]:
    """A frame's column labels, or a series' name."""
    if is_frame(item):
        return list(item.columns) if is_pandas(item) else column_names(item)
    return [] if getattr(item, "name", None) in (None, "") else [item.name]


def distinct_names(names: list[Any]) -> list[str]:
    """The names as text, unless they cannot tell the columns apart."""
    texts = [str(name) for name in names]
    return texts if all(texts) and len(set(texts)) == len(texts) else []


def add_up(values: Floats) -> bool:
    """Whether the last axis holds a probability for each class."""
    return are_shares(values) and not (np.abs(values.sum(axis=-1) - 1) > _ROUNDING).any()


def as_reals(flat: Labels) -> Floats | None:
    if flat.dtype.kind in "fiub":
        return flat.astype(np.float64, copy=not flat.flags.aligned)
    try:
        numbers = np.where(find_gaps(flat), np.nan, flat.astype(object)).astype(np.float64)
    except TypeError, ValueError:
        return None
    return numbers if flat.dtype.kind in "OSU" else None


def are_shares(values: Floats) -> bool:
    return not (np.abs(values - 0.5) > 0.5 + 1e-6).any()


def find_gaps(flat: Labels) -> Any:
    import pandas as pd

    return pd.isna(flat)
