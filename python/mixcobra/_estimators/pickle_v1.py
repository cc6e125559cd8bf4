"""Opens pickles of format 1, which held a model's parts as arrays and attributes."""

from typing import Any

import numpy as np

from .. import _mixcobra
from .._bridge.plugins import CustomNormalizer, Plugins
from .._data import Layout, Sample, Task, read_columns, read_predictions
from .._pool import Folds
from ..core.distances import built_in_distance
from ..core.kernels import built_in_kernel
from ..core.losses import built_in_loss
from .engine_inputs import Voters

_STACK = (
    "prediction_design_",
    "local_columns_",
    "input_scale_",
    "stack_offset_",
    "candidates_",
    "column_weights_",
)


def normalizers(plain: dict[str, Any]) -> dict[str, Any] | None:
    spaces = plain["spaces"]
    found = {
        CustomNormalizer.key(0, True): spaces["input_normalizer"],
        CustomNormalizer.key(0, False): spaces["target_normalizer"],
    }
    return found if any(value is not None for value in found.values()) else None


def migrate(
    attributes: dict[str, Any], plain: dict[str, Any], plugins: Plugins, task: Task
) -> tuple[_mixcobra.Model, dict[str, Any]]:
    """The crate's model, and the rest as format 2 has it. Takes its parts out of `attributes`."""
    spaces, search, classes = plain["spaces"], plain["search"], attributes.get("classes_")
    layout, X = _layout(attributes, plain), attributes["X_l_"]
    encoder = None if spaces["encoder"] is None else spaces["encoder"].encoder_
    inputs = encoder and read_columns(X, encoder.columns)
    predictions = read_predictions(attributes["pred_l_"], layout, None)
    sample = Sample(
        X,
        attributes["y_l_"],
        plain["weights"],
        plain["groups"],
        plain["index"],
        inputs,
        predictions,
    )
    voters = Voters(sample, classes, layout, Folds(**plain["folds"]))
    voters.predictions_as_inputs = task.inputs and attributes["as_predictions_"]

    stack = None
    if "coef_" in attributes:
        stack = {name: attributes.pop(name) for name in _STACK}
        stack["local_columns_"] = stack["local_columns_"].tolist()
        del attributes["coef_"], attributes["intercept_"]
    alpha, beta = [
        0.0,
        *(search["params"] if stack else attributes["adapter_"].parameter_vector()),
    ][-2:]
    normalised = attributes.pop("Y_l_norm_")
    unscaled = np.zeros(normalised.shape[1]), np.ones(normalised.shape[1]), 1.0
    pickled = {
        "encoder": encoder,
        "indicators": spaces["indicators"],
        "joined": spaces["joined"],
        "input_scaling": _scaling(spaces["input_scaling"]),
        "prediction_scaling": _scaling(spaces["prediction_scaling"] or unscaled),
        "inputs": attributes.pop("X_l_norm_"),
        "predictions": normalised,
        "distance": built_in_distance(attributes["distance_"]),
        "kernel": built_in_kernel(attributes["kernel_"]),
        "loss": built_in_loss(attributes["loss_"]),
        "alpha": alpha,
        "beta": beta,
        "stack": stack,
    }
    rest = {
        "layout": vars(layout),
        "folds": plain["folds"],
        "searches": [search],
        "index": plain["index"],
    }
    return _mixcobra.model_of_pickle_v1(voters, pickled, plugins), rest


def _scaling(parts: Any) -> dict[str, Any] | None:
    return None if parts is None else dict(zip(("center", "spread", "factor"), parts, strict=True))


def _layout(attributes: dict[str, Any], plain: dict[str, Any]) -> Layout:
    names, given, vocabulary = (
        plain["model_names"],
        attributes["pred_l_"],
        plain["spaces"]["vocabulary"],
    )
    width, columns = given.shape[1], names if plain["named_columns"] else []
    if vocabulary is not None:
        return Layout(names, "labels", width, vocabulary.tolist(), columns)
    if "classes_" not in attributes:
        return Layout(names, "values", width, [], columns)
    count = len(attributes["classes_"])
    if width % count or not np.allclose(
        given.astype(float).reshape(-1, count).sum(axis=1), 1, atol=1e-4
    ):
        return Layout(names, "scores", width, [], columns)
    models = (
        names
        if len(names) * count == width
        else [f"model_{place}" for place in range(width // count)]
    )
    return Layout(models, "probabilities", width, [], columns)
