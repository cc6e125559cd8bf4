"""From raw inputs and predictions to the normalised rows that are compared."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _mixcobra
from ._data.arrays import (
    Floats,
    Labels,
    Outcomes,
    Rows,
    as_floats,
    code_labels,
    one_hot,
    require_finite,
)
from ._data.encoder import TableEncoder
from ._data.sample import Table
from .core.normalizers import BaseNormalizer, built_in_normalizer

#: The centres, the spreads and the factor.
Scaling = tuple[Floats, Floats, float]


@dataclass
class Spaces:
    """`fit_inputs` is optional, and comes before `fit_predictions`."""

    #: Whether inputs and predictions are compared as one space.
    joined: bool = False
    #: The labels that predictions are coded by; None when they are numbers.
    vocabulary: Labels | None = None
    #: Whether coded labels are spread into indicators.
    indicators: bool = False
    encoder: TableEncoder | None = None
    #: A user's own normalizer, fitted to the inputs and to the targets.
    input_normalizer: BaseNormalizer | None = None
    target_normalizer: BaseNormalizer | None = None
    input_scaling: Scaling | None = None
    prediction_scaling: Scaling | None = None

    def fit_inputs(
        self,
        inputs: Floats,
        weights: Floats | None,
        normalizer: BaseNormalizer,
        constant: float,
        models: int,
    ) -> None:
        name = built_in_normalizer(normalizer)
        if name is None:
            self.input_normalizer = _fitted(normalizer, inputs)
            inputs = _transformed(self.input_normalizer, inputs)
        self.input_scaling = _mixcobra.input_scaling(
            name or "identity", inputs, weights, constant, models
        )

    def fit_predictions(
        self,
        predictions: Floats,
        outcomes: Outcomes,
        weights: Floats | None,
        normalizer: BaseNormalizer,
        constant: float,
        models: int,
    ) -> None:
        name = built_in_normalizer(normalizer)
        if name is None and outcomes[1] is None:
            self.target_normalizer = _fitted(normalizer, outcomes[0][:, None])
        self.prediction_scaling = _mixcobra.prediction_scaling(
            name or "identity", predictions, outcomes, weights, constant, models
        )

    def encode(self, X: Table, allow_missing: bool) -> Floats | None:
        return None if self.encoder is None else self.encoder.transform(X)

    def code(self, predictions: Labels) -> Floats:
        if self.vocabulary is None:
            return require_finite(
                as_floats(predictions, "the predictions"), "the matrix of predictions"
            )
        codes = code_labels(predictions, self.vocabulary)
        if (codes < 0).any():
            raise ValueError(
                f"the predictions hold {predictions[codes < 0][0]!r}, a label that fit never saw"
            )
        if self.indicators:
            return one_hot(codes, len(self.vocabulary)).reshape(len(codes), -1)
        return codes.astype(np.float64)

    def normalise(self, inputs: Floats | None, predictions: Floats) -> Rows:
        if inputs is not None and self.input_scaling is not None:
            if self.input_normalizer is not None:
                inputs = _transformed(self.input_normalizer, inputs)
            inputs = _mixcobra.apply_scaling(self.input_scaling, inputs)
        if self.target_normalizer is not None:
            predictions = _transformed(self.target_normalizer, predictions.reshape(-1, 1)).reshape(
                predictions.shape
            )
        if self.prediction_scaling is not None:
            predictions = _mixcobra.apply_scaling(self.prediction_scaling, predictions)
        return Rows(inputs, predictions)

    def arrange(self, rows: Rows) -> Rows:
        """The normalised rows as the engine compares them."""
        if self.joined and rows.inputs is not None:
            return Rows(None, np.hstack([rows.inputs, rows.predictions]))
        return rows


def multiplier(scaling: Scaling) -> float:
    """What a raw difference in the first column is multiplied by."""
    _, spread, factor = scaling
    return factor / float(spread[0]) if spread[0] > 0 else 0.0


def _fitted(normalizer: BaseNormalizer, rows: Any) -> BaseNormalizer:
    fresh = copy.deepcopy(normalizer)
    fresh.fit(np.array(rows))
    return fresh


def _transformed(normalizer: BaseNormalizer, rows: Floats) -> Floats:
    result = as_floats(normalizer.transform(rows.copy()), "the normalizer's result", 2)
    return require_finite(result, "the normalizer's result")
