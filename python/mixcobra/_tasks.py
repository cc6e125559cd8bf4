"""What regression and classification each add to the pipeline."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from . import _mixcobra
from ._data.arrays import Floats, Indices, Labels, Rows, as_floats, code_labels, one_hot, or_ones
from ._data.sample import Sample, Table, as_labels, as_values
from ._data.settings import require_number
from ._engine import outcomes_of
from ._inspection import Inspectable
from ._intervals import Calibration
from ._spaces import Spaces
from .core.distances import built_in_distance


class Regression(RegressorMixin, Inspectable):
    def _read_targets(self, y: Any, name: str) -> Labels:
        return as_values(y, name)

    def _summarise_voters(self, voters: Sample) -> None:
        self.global_mean_ = float(_even_vote(voters, None)[0])

    def _model_predictions(self, rows: Indices) -> dict[str, Floats]:
        columns = as_floats(self.pred_l_[rows], "the predictions").T
        return {
            name: column[:, None]
            for name, column in zip(self._fitted.model_names, columns, strict=True)
        }

    def _error_columns(
        self, truth: Labels, predictions: Floats, shares: Floats
    ) -> dict[str, float]:
        mse, mae = (
            shares @ _mixcobra.loss_of_rows((name, 0.0), (truth, None), predictions)
            for name in ("mse", "mae")
        )
        return {"rmse": float(np.sqrt(mse)), "mae": float(mae)}

    def _point_predictions(self, queries: Rows) -> Floats:
        return self._engine.predict(queries, self._candidate())

    def predict_quantiles(
        self, X: Table, quantiles: ArrayLike, *, pred_X: Table | None = None
    ) -> Floats:
        """Quantiles of each query's target, shape (queries, quantiles).

        They are calibrated on held-out residuals, and spread out where the neighbours' targets
        disagree with their predictions.
        """
        levels = np.array(as_floats(quantiles, "quantiles"), ndmin=1)
        if levels.ndim != 1 or len(levels) == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be a list of levels from 0 to 1, got {quantiles!r}")
        return self._quantiles(X, pred_X, levels)

    def _quantiles(self, X: Table, pred_X: Table | None, levels: Floats) -> Floats:
        count, queries = self._queries(X, pred_X)
        calibration = self._calibration()
        multipliers = calibration.multipliers(levels)
        out = np.empty((count, len(levels)))
        for batch, rows in queries:
            out[batch] = self._point_predictions(rows) + calibration.sizes(rows) * multipliers
        return out

    def predict_interval(
        self, X: Table, coverage: float = 0.9, *, pred_X: Table | None = None
    ) -> Floats:
        """Bounds, shape (queries, 2), that hold a share `coverage` of new targets."""
        if not 0 < require_number(coverage, "coverage") < 1:
            raise ValueError(f"coverage must lie strictly between 0 and 1, got {coverage}")
        return self._quantiles(X, pred_X, np.array([1 - coverage, 1 + coverage]) / 2)

    def _calibration(self) -> Calibration:
        if "calibration" not in self._cache:
            rows, _, shares, predictions = self._held_out()
            # Repeated folds score a row twice, and it must not vouch for itself.
            groups = rows if self._fitted.groups is None else self._fitted.groups[rows]
            residuals = self.y_l_[rows] - predictions[:, 0]
            self._cache["calibration"] = Calibration.of(
                self._engine.rows.take(rows), residuals, shares, groups
            )
        calibration: Calibration = self._cache["calibration"]
        return calibration


class Classification(ClassifierMixin, Inspectable):
    #: Whether base models are compared by their probabilities rather than their labels.
    _compares_probabilities: ClassVar[bool]

    def _read_targets(self, y: Any, name: str) -> Labels:
        return as_labels(y, name)

    def _learn_targets(self, *targets: Labels) -> None:
        if len({labels.dtype.kind in "OSU" for labels in targets}) > 1:
            raise ValueError("y and y_l mix strings and numbers")
        self.classes_ = np.unique(np.concatenate(targets))

    def _summarise_voters(self, voters: Sample) -> None:
        self.global_majority_class_ = self.classes_[_even_vote(voters, self.classes_).argmax()]

    def _choose_coding(self, spaces: Spaces, predictions: Labels, given: bool) -> None:
        are_labels = not self._compares_probabilities
        vocabulary = self.classes_
        if given:
            numeric = predictions.dtype.kind in "fiub" or not any(
                isinstance(value, str) for value in predictions.flat
            )
            known = bool((code_labels(predictions, self.classes_) >= 0).all())
            # A tree's probabilities may all be 0.0 or 1.0.
            certain = (
                self._compares_probabilities
                and predictions.dtype.kind == "f"
                and np.isin(predictions, (0, 1)).all()
            )
            are_labels = not numeric or (known and not certain)
            if are_labels and not known:
                vocabulary = np.array(
                    list(dict.fromkeys([*self.classes_, *predictions.flat])), dtype=object
                )
        if are_labels:
            name = (built_in_distance(self.distance_) or ("hamming", 0.0))[0]
            spaces.vocabulary = vocabulary
            # A geometric distance on class numbers would depend on the labels' names.
            spaces.indicators = self._compares_probabilities or name != "hamming"

    def _count_models(self, names: list[str], predictions: Floats) -> int:
        count, rest = divmod(predictions.shape[1], len(self.classes_))
        return count if self._compares_probabilities and rest == 0 else len(names)

    def _model_predictions(self, rows: Indices) -> dict[str, Floats]:
        names, count, given = self._fitted.model_names, len(self.classes_), self.pred_l_[rows]
        if self._fitted.spaces.vocabulary is not None:
            votes = one_hot(code_labels(given, self.classes_), count)
            return {
                name: votes[:, model]
                for model, name in enumerate(names)
                if votes[:, model].any(axis=1).all()
            }
        # Given columns only count as models if they read as rows of probabilities.
        shares = as_floats(given, "the predictions")
        if shares.shape[1] % count or not np.allclose(
            shares.reshape(-1, count).sum(axis=1), 1, atol=1e-4
        ):
            return {}
        models = shares.reshape(len(rows), -1, count).transpose(1, 0, 2)
        labels = (
            names
            if len(names) == len(models)
            else [f"model_{number}" for number in range(len(models))]
        )
        return dict(zip(labels, models, strict=True))

    def _error_columns(
        self, truth: Labels, predictions: Floats, shares: Floats
    ) -> dict[str, float]:
        outcomes = truth, len(self.classes_)
        losses = {"brier": "mse", "error_rate": "zero_one"}
        return {
            column: float(shares @ _mixcobra.loss_of_rows((name, 0.0), outcomes, predictions))
            for column, name in losses.items()
        }


def _even_vote(voters: Sample, classes: Labels | None) -> Floats:
    weights = or_ones(voters.weights, len(voters))
    if not weights.any():
        raise ValueError("sample_weight is zero on all the aggregation rows")
    vote: Floats = _mixcobra.aggregate(outcomes_of(voters.y, classes), weights[None, :])[0]
    return vote
