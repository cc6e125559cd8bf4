"""The arguments of `fit`, read and checked against each other."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._mixcobra import Column, Encoder
from .arrays import Labels, as_array
from .columns import learn_and_read, read_columns
from .predictions import Layout, learn_layout, order_outputs, read_predictions
from .sample import Sample, as_groups, as_labels, as_values, as_weights, has_rows
from .tables import (
    Table,
    as_table,
    check_features,
    column_names,
    is_frame,
    is_pandas,
    require_aligned,
)


@dataclass(frozen=True)
class Task:
    """What an estimator compares."""

    #: "values", "probabilities" or "labels".
    predictions: str
    inputs: bool


@dataclass(frozen=True)
class Training:
    task: Task
    #: The rows of X, with their predictions if those were given.
    sample: Sample
    #: The rows of X_l.
    explicit: Sample | None
    classes: Labels | None
    #: How `Sample.inputs` were read; None if they were not.
    columns: list[Column] | None
    #: None unless the predictions were given.
    layout: Layout | None
    #: The names of y's columns, if it was a frame.
    outputs: list[str] = field(default_factory=list)


def read_training(
    estimator: Any,
    task: Task,
    X: Table,
    y: Any,
    *,
    X_l: Table | None = None,
    y_l: Any = None,
    pred_features: Any = None,
    as_predictions: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    fit_params: dict[str, Any] | None = None,
    classes: Any = None,
) -> Training:
    """Also sets the estimator's `n_features_in_` and `feature_names_in_`.

    With `as_predictions`, `Sample.X` is the matrix of predictions, and `inputs` is None.
    """
    if (X_l is None) != (y_l is None):
        raise ValueError("X_l and y_l must be passed together")
    if (X_l is not None) + (pred_features is not None) + bool(as_predictions) > 1:
        raise ValueError("pass at most one of X_l, pred_features and as_predictions")
    params = dict(fit_params or {})
    per_row = {"sample_weight": sample_weight, "groups": groups, "pred_features": pred_features}
    require_aligned(X=X, y=y, **per_row, **params)
    require_aligned(X_l=X_l, y_l=y_l)
    output_names = column_names(y)
    y_l = order_outputs(y_l, output_names, "y_l")
    read_targets = as_values if task.predictions == "values" else as_labels
    targets = [read_targets(y, "y"), *([] if y_l is None else [read_targets(y_l, "y_l")])]
    if len({(labels.dtype.kind in "OSU", labels.shape[1:]) for labels in targets}) > 1:
        raise ValueError("y and y_l mix strings and numbers, or differ in their outputs")
    listed = None if classes is None else np.unique(as_labels(classes, "classes"))
    classes = None if task.predictions == "values" else np.unique(np.concatenate(targets))
    if listed is not None:
        if unlisted := set(classes.tolist()) - set(listed.tolist()):
            raise ValueError(f"y has the class {unlisted.pop()!r}, which classes does not list")
        classes = listed
    rows, total = len(targets[0]), sum(map(len, targets))

    layout = predictions = None
    given, name = (X, "X") if as_predictions else (pred_features, "pred_features")
    if as_predictions and is_frame(X):
        as_table(X, "X", False)
    if given is not None:
        outputs, prefers_labels = targets[0][:1].size, task.predictions == "labels"
        layout = learn_layout(given, rows, classes, outputs, prefers_labels, name, output_names)
        predictions = read_predictions(given, layout, rows, name, classes)
        if np.isnan(predictions).all():
            raise ValueError(f"{name} holds only NaN: no model has any answer")
        if as_predictions and not is_frame(X):
            X = layout.decode(predictions)
    X = as_table(X, "X", not task.inputs)
    check_features(estimator, X, reset=True)
    columns = inputs = None
    if task.inputs and not as_predictions:
        columns, inputs = learn_and_read(X, targets[0], classes is not None)

    # Weights cover X and then X_l, or X alone.
    weights = as_weights(sample_weight, rows if has_rows(sample_weight, rows) else total)
    codes = as_groups(groups, total)
    labels = None if groups is None else as_array(groups, "groups")
    if labels is not None:
        params["groups"] = labels[:rows]
    sample = _sample(X, targets[0], weights, codes, slice(rows))
    sample = replace(sample, inputs=inputs, predictions=predictions, params=params)
    explicit = None
    if X_l is not None:
        X_l = as_table(X_l, "X_l", not task.inputs)
        check_features(estimator, X_l, reset=False, name="X_l")
        explicit = _sample(X_l, targets[1], weights, codes, slice(rows, total))
        explicit = replace(explicit, inputs=read_columns(X_l, columns) if columns else None)
        if labels is not None:
            explicit.params["groups"] = labels[rows:]
    for part in (sample, explicit):
        if part is not None and columns:
            require_no_infinity(part.inputs, columns)
    return Training(task, sample, explicit, classes, columns, layout, output_names)


def require_no_infinity(inputs: Any, columns: list[Column]) -> None:
    infinite = np.isinf(inputs).any(axis=1)
    if infinite.any():
        Encoder.fit(columns, inputs[infinite], None)  # It raises, naming the column.


def _sample(X: Table, y: Labels, weights: Any, groups: Any, part: slice) -> Sample:
    if X.shape[0] != len(y):
        raise ValueError(f"inconsistent numbers of samples: {X.shape[0]} rows and {len(y)} targets")
    weights, groups = (
        values[part] if values is not None and len(values[part]) else None
        for values in (weights, groups)
    )
    index = np.asarray(X.index) if is_pandas(X) else np.arange(len(y))
    return Sample(X, y, weights, groups, index)
