"""Learning after the fit, for estimators and stored models: `partial_fit` and `replay`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _mixcobra
from .._annotations import DataFrame
from .._bridge.progress import Progress
from .._data import Table, order_outputs, require_aligned
from .._data.arrays import Floats, Indices, Labels, as_floats, code_labels, one_hot
from .._data.order import require_oldest_first
from .._data.sample import as_labels, as_values
from .._data.settings import require_integer, require_number
from .._data.tables import is_pandas
from ..core._component import Outcomes
from .answers import Answers, by_output
from .engine_inputs import as_columns, group_numbers, outcomes


class NewRows(NamedTuple):
    """Rows with their targets, as the crate takes them."""

    inputs: Floats | None
    predictions: Floats
    targets: list[Outcomes]
    weights: Floats | None
    groups: Indices | None
    #: Whether the base models were trained on each row.
    in_sample: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class Replay:
    """What a model said of each row of a history before it knew the row's target.

    Attributes
    ----------
    predictions : (rows,) or (rows, outputs)
        Values, or the labels of the most probable classes.
    intervals : (rows, 2) or (rows, outputs, 2); None for a classifier
    probabilities, sets : (rows, classes); None for a regressor
    weights : DataFrame
        By row, a local stack's weight for each base model, as in `explain`. For a MixCOBRA, the
        weight of each vote that it mixes. With several outputs, a column's first key is one.
    losses : DataFrame
        By row, the squared error or the Brier score of each base model and of the "ensemble".

    Examples
    --------
    >>> import numpy as np
    >>> from mixcobra import LocalStackingRegressor
    >>> y = np.sin(np.arange(600) / 9)
    >>> P = y[:, None] + np.random.default_rng(0).normal(size=(600, 2)) * [0.1, 0.3]
    >>> P[400:, 0] = 0  # The better model breaks.
    >>> model = LocalStackingRegressor(half_life="auto").fit(P[:200], y[:200], as_predictions=True)
    >>> replay = model.replay(P[200:], y[200:])
    >>> replay.intervals.shape
    (400, 2)
    >>> bool(replay.losses["ensemble"].sum() < replay.losses["model_1"].sum())
    True
    """

    __module__ = "mixcobra"

    predictions: Labels
    intervals: Floats | None
    probabilities: Floats | None
    sets: NDArray[np.bool_] | None
    weights: DataFrame
    losses: DataFrame


class Learning(Answers):
    @property
    def n_samples_seen_(self) -> int:
        """The rows that the combination has learned from, in `fit` and since."""
        return self._engine().model.rows_seen()

    def _start(self, X: Table, y: ArrayLike, **arguments: Any) -> bool:
        """Fits on these rows if there has been no fit, and says whether it did."""
        return False

    def partial_fit(
        self,
        X: Table,
        y: ArrayLike,
        pred_features: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        as_predictions: bool = False,
    ) -> Self:
        """Learns from rows that come after all earlier ones. Before any fit, it is `fit`.

        No base model is refitted. A batch that is refused or interrupted changes nothing. With a
        half-life, pass the rows in the batches in which they were predicted: the weights and the
        intervals are then those for forecasts that far ahead. `replay` learns a long history in
        short batches.

        Parameters
        ----------
        X, y : table and targets
        pred_features : predictions, optional
            The base predictions, instead of those of the fitted models. NaN marks a missing one.
        sample_weight : vector, optional
            In the scale of `fit`'s, in which a row without one has 1.
        groups : vector, optional
            As in `fit`. A label names the same group in every call.
        as_predictions : bool
            As in `fit`. Later calls follow the first.

        Returns
        -------
        self
        """
        return self._learn(X, y, pred_features, sample_weight, groups, as_predictions, None)

    def _learn(
        self,
        X: Table,
        y: ArrayLike,
        given: Any,
        weights: Any,
        groups: Any,
        as_predictions: bool,
        classes: Any,
    ) -> Self:
        first = {"pred_features": given, "sample_weight": weights, "as_predictions": as_predictions}
        if self._start(X, y, classes=classes, groups=groups, **first):
            return self
        engine = self._engine()
        if as_predictions and engine.columns is not None:
            raise ValueError("this model was fitted on inputs, so X cannot be the predictions")
        known = [] if engine.classes is None else engine.classes.tolist()
        if classes is not None and set(np.asarray(classes).tolist()) != set(known):
            raise ValueError(f"classes must be those of the first fit, {known}, got {classes}")
        _mixcobra.partial_fit(engine.model, self._read_new_rows(X, y, given, weights, groups))
        return self

    def _read_new_rows(
        self,
        X: Table,
        y: ArrayLike,
        given: Any,
        sample_weight: Any,
        groups: Any,
        every_model: bool = False,
    ) -> NewRows:
        engine = self._engine()
        classes = engine.classes
        require_aligned(X=X, y=y, pred_features=given, sample_weight=sample_weight, groups=groups)
        inputs, predictions = self._queries(X, given, every_model)
        y = order_outputs(y, self._engine().layout.outputs, "y")
        targets = as_values(y, "y") if classes is None else as_labels(y, "y")
        if len(targets) != len(predictions):
            sizes = f"{len(predictions)} rows and {len(targets)} targets"
            raise ValueError(f"inconsistent numbers of samples: {sizes}")
        if classes is not None:
            codes = code_labels(targets, classes)
            if len(unknown := targets[codes < 0]):
                raise ValueError(
                    f"y has the class {unknown.tolist()[0]!r}, which the first fit did not know: "
                    "list every class as classes= in the first call of partial_fit"
                )
        weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
        if weights is not None and weights.shape != (len(targets),):
            if weights.ndim:
                raise ValueError(f"sample_weight must have shape ({len(targets)},)")
            weights = np.full(len(targets), weights)
        numbers = None if groups is None else group_numbers(groups, len(targets))
        new_rows = NewRows(inputs, predictions, outcomes(targets, classes), weights, numbers)
        if engine.model.is_ordered():
            if len(targets) > 1:
                require_oldest_first([X, y, given], engine.columns, inputs)
            return new_rows
        return new_rows if given is not None else self._out_of_fold(X, new_rows)

    def _out_of_fold(self, X: Table, new_rows: NewRows) -> NewRows:
        """Allows for rows that the base models were trained on."""
        return new_rows

    def replay(
        self,
        X: Table,
        y: ArrayLike,
        pred_features: Any = None,
        *,
        batch_size: int = 1,
        coverage: float = 0.9,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Replay:
        """Predicts each batch of a history and then learns from it, as `partial_fit` does.

        The model must be fitted on earlier rows, and ends up having learned these too.

        Parameters
        ----------
        X, y, pred_features, sample_weight, groups
            As in `partial_fit`.
        batch_size : int
            The rows that are predicted together. No answer has seen a target of its own batch, or
            of the model's `delay` rows before it.
        coverage : float
            Of the intervals or the sets.

        Returns
        -------
        Replay
        """
        import pandas as pd

        engine = self._engine()
        new_rows = self._read_new_rows(X, y, pred_features, sample_weight, groups, True)
        batch = require_integer(batch_size, "batch_size", 1)
        share = require_number(coverage, "coverage")
        with Progress(f"Replaying {len(new_rows.predictions):,} rows", True) as progress:
            found = _mixcobra.replay(engine.model, new_rows, batch, share, progress)
        labelled: list[Any] = [table for table in (X, y, pred_features) if is_pandas(table)]
        index, names = labelled[0].index if labelled else None, engine.layout.names
        answers, weights, classes = found["predictions"], found["weights"], engine.classes
        votes = [f"half-life {rows:g}" for rows in found["half_lives"]]
        members = votes or names[: weights.shape[2]]
        if len(votes) > 1:
            members[-1] = "narrower kernel"
        tables = [pd.DataFrame(output, index, members) for output in weights.swapaxes(0, 1)]
        return Replay(
            by_output(answers) if classes is None else classes[answers.argmax(axis=1)],
            None if classes is not None else by_output(found["intervals"]),
            None if classes is None else answers,
            found["sets"],
            tables[0] if len(tables) == 1 else pd.concat(dict(enumerate(tables)), axis=1),
            pd.DataFrame(self._losses(new_rows, answers), index),
        )

    def _losses(self, new_rows: NewRows, answers: Floats) -> dict[str, Floats]:
        """Summed over outputs or classes, and halved for two classes, as the crate's are."""
        layout, classes = self._engine().layout, self._engine().classes
        truth, given = as_columns(new_rows.targets), new_rows.predictions
        if classes is not None:
            truth = one_hot(truth[:, 0].astype(np.intp), len(classes))
            if layout.kind == "binary_probability":
                given = np.dstack([1 - given, given])
            elif layout.kind == "labels":
                labels = given[..., None]
                given = np.where(np.isnan(labels), np.nan, labels == np.arange(len(classes)))
        models = {}
        if given.size == truth.size * len(layout.names):
            each = given.reshape(len(truth), len(layout.names), -1).swapaxes(0, 1)
            models = dict(zip(layout.names, each, strict=True))
        factor = 0.5 if classes is not None and len(classes) == 2 else 1.0
        return {
            name: factor * np.square(predicted - truth).sum(axis=1)
            for name, predicted in (models | {"ensemble": answers}).items()
        }


class ClassLearning(Learning):
    def partial_fit(
        self,
        X: Table,
        y: ArrayLike,
        pred_features: Any = None,
        *,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        as_predictions: bool = False,
    ) -> Self:
        """Learns from rows that come after all earlier ones. Before any fit, it is `fit`.

        No base model is refitted. A batch that is refused or interrupted changes nothing.

        Parameters
        ----------
        X, y, pred_features, sample_weight, groups, as_predictions
            As in `fit`. With a half-life, pass the batches in which the rows were predicted.
        classes : list, optional
            Every class that will occur. Only a first call whose rows lack some needs it.

        Returns
        -------
        self
        """
        return self._learn(X, y, pred_features, sample_weight, groups, as_predictions, classes)
