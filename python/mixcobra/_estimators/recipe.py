"""What crosses into the crate for a fit: the settings, and the rows."""

import math
from dataclasses import dataclass
from typing import Any

from .. import _mixcobra
from .._data import Layout, Sample
from .._data.arrays import Floats, Labels, code_labels
from .._pool import Folds
from ..core._component import Named, Outcomes


@dataclass
class Recipe:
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
        self.folds = folds.for_engine()
        self.chances = layout.kind == "chances"
        self.labels = len(layout.vocabulary) if layout.kind == "labels" else None
        self.columns: list[_mixcobra.Column] | None = None
        self.predictions_as_inputs = False
        #: All the rows of X, which the published normalisation looks at.
        self.reference: Rows | None = None


def outcomes(y: Labels, classes: Labels | None) -> list[Outcomes]:
    """The targets of each output."""
    if classes is None:
        return [Outcomes(column) for column in y.reshape(len(y), -1).T]
    return [Outcomes(code_labels(y, classes), len(classes))]
