"""What crosses into the crate for a fit: the settings, and the rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _mixcobra
from .._data import Layout, Sample
from .._data.arrays import Floats, Indices, Labels, code_labels
from .._data.sample import as_groups
from .._pool import Folds
from ..core._component import Named, Outcomes


@dataclass
class EngineParams:
    """The crate's `Params`. None keeps the method's default, or stands for a user's component."""

    method: str
    loss: Named | None
    distance: Named | None = None
    kernel: Named | None = None
    normalizer: str | None = None
    input_constant: float | None = None
    prediction_constant: float | None = None
    #: The candidates, or the number of points on the default axis. Classical COBRA's are `betas`.
    alphas: Floats | int = 1
    betas: Floats | int = 1
    adaptive: bool = False
    descent: Any = None
    min_agree: list[int] | None = None
    max_models: int | None = None
    seed: int = 0
    one_parameter: bool = False
    low: float = -math.inf
    high: float = math.inf
    class_weights: Floats | None = None
    half_life: float | str | None = None
    delay: int = 0


class Rows:
    """The crate's targets, weights and inputs of a sample."""

    def __init__(self, sample: Sample, classes: Labels | None) -> None:
        self.inputs, self.weights = sample.inputs, sample.weights
        self.targets = outcomes(sample.y, classes)


class Voters(Rows):
    """All that the crate learns from."""

    def __init__(
        self, sample: Sample, classes: Labels | None, layout: Layout, folds: Folds
    ) -> None:
        super().__init__(sample, classes)
        self.predictions = sample.predictions
        self.groups = sample.groups
        if sample.groups is not None and (labels := sample.params.get("groups")) is not None:
            # Groups that copies have joined go by their first row's label.
            _, firsts, members = np.unique(sample.groups, return_index=True, return_inverse=True)
            self.groups = group_numbers(labels, len(sample))[firsts[members]]
        self.folds = folds.for_engine()
        self.binary_probability = layout.kind == "binary_probability"
        self.labels = len(layout.vocabulary) if layout.kind == "labels" else None
        self.columns: list[_mixcobra.Column] | None = None
        self.predictions_as_inputs = False
        #: All the rows of X, which the published normalisation looks at.
        self.reference: Rows | None = None


def group_numbers(groups: Any, rows: int) -> Indices:
    """A hash of each row's group label, so that a later call names the same groups."""
    import pandas as pd

    _, firsts, members = np.unique(np.asarray(as_groups(groups, rows)), True, True)
    labels = np.asarray(groups)[firsts].tolist()
    whole = (
        int(label) if isinstance(label, float) and label.is_integer() else label for label in labels
    )
    hashes = pd.util.hash_array(np.fromiter(map(str, whole), object), categorize=False)
    numbers: Indices = (hashes >> np.uint64(2)).astype(np.intp)[members]
    return numbers


def outcomes(y: Labels, classes: Labels | None) -> list[Outcomes]:
    """The targets of each output."""
    if classes is None:
        return [Outcomes(column) for column in y.reshape(len(y), -1).T]
    return [Outcomes(code_labels(y, classes), len(classes))]


def as_columns(targets: list[Outcomes]) -> Floats:
    """Rows by outputs, or one column of class numbers."""
    return np.array([output.values for output in targets], np.float64).T
