"""What a fitted estimator can tell about itself. All of it is computed when read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._data.arrays import Floats, Indices, Labels, Rows, batches, or_ones, require_entries
from ._data.sample import Table
from ._data.settings import require_integer
from ._objective import Objective
from ._predicting import Predicting
from .core.types import SplitIndices

if TYPE_CHECKING:
    import pandas as pd

#: On larger tables, held-out errors and intervals rest on a random sample of this many rows.
HELD_OUT_ROWS = 5000
_SHARE_ENTRIES = 2**21


@dataclass(frozen=True)
class Explanation:
    """The training rows behind each prediction, heaviest first.

    Attributes
    ----------
    index : (queries, n_neighbors)
        Their labels in the pandas index that `fit` was given, or else their positions.
    weights : (queries, n_neighbors)
        Their shares of the query's whole weight.
    targets : (queries, n_neighbors)
        Their observed targets.
    effective_neighbors : (queries,)
        One over the summed squared shares of all the voters.
    fallback : (queries,)
        Whether no voter was in reach, so that all voted alike.
    """

    index: Labels
    weights: Floats
    targets: Labels
    effective_neighbors: Floats
    fallback: NDArray[np.bool_]

    def to_frame(self) -> "pd.DataFrame":
        """One line for each query and neighbour."""
        import pandas as pd

        queries, count = self.weights.shape
        return pd.DataFrame(
            {
                "query": np.repeat(np.arange(queries), count),
                "index": self.index.ravel(),
                "weight": self.weights.ravel(),
                "target": self.targets.ravel(),
                "effective_neighbors": np.repeat(self.effective_neighbors, count),
                "fallback": np.repeat(self.fallback, count),
            }
        )


class Inspectable(Predicting):
    def _model_predictions(self, rows: Indices) -> dict[str, Floats]:
        """Each base model's values or probabilities for some voters."""
        raise NotImplementedError

    def _error_columns(
        self, truth: Labels, predictions: Floats, shares: Floats
    ) -> dict[str, float]:
        raise NotImplementedError

    def _held_out(self) -> tuple[Indices, Indices, Floats, Floats]:
        """Scored rows, their folds, their shares, and the ensemble's held-out predictions."""
        if "held_out" not in self._cache:
            objective = self._objective()
            self._cache["held_out"] = (
                *objective.scored_rows(HELD_OUT_ROWS),
                self._held_out_predictions(objective),
            )
        held_out: tuple[Indices, Indices, Floats, Floats] = self._cache["held_out"]
        return held_out

    def _held_out_predictions(self, objective: Objective) -> Floats:
        return objective.held_out_at(self._candidate(), HELD_OUT_ROWS)

    def _shares(self, queries: Rows) -> Floats:
        return self._engine.shares(queries, self._candidate())

    def explain(
        self, X: Table, n_neighbors: int = 10, *, pred_X: Table | None = None
    ) -> Explanation:
        """The `n_neighbors` training rows that weigh most in each prediction."""
        count, queries = self._queries(X, pred_X)
        fitted, voters = self._fitted, len(self._engine)
        kept = min(require_integer(n_neighbors, "n_neighbors", 1), voters)
        require_entries(count * kept, "the explanation")
        rows, weights = np.empty((count, kept), np.intp), np.empty((count, kept))
        effective, fallback = np.empty(count), np.empty(count, bool)
        even = or_ones(fitted.weights, voters)
        for batch, table in queries:
            for block in batches(len(table.predictions), _SHARE_ENTRIES // voters):
                shares = self._shares(table.take(block))
                unreached = fallback[batch][block] = ~shares.any(axis=1)
                shares[unreached] = even / even.sum()
                effective[batch][block] = 1 / np.einsum("ij,ij->i", shares, shares)
                top = np.sort(np.argpartition(shares, -kept, axis=1)[:, -kept:])
                order = np.argsort(-np.take_along_axis(shares, top, axis=1), kind="stable")
                rows[batch][block] = np.take_along_axis(top, order, axis=1)
                weights[batch][block] = np.take_along_axis(shares, rows[batch][block], axis=1)
        return Explanation(fitted.index[rows], weights, self.y_l_[rows], effective, fallback)

    @property
    def held_out_errors_(self) -> "pd.DataFrame":
        """Each base model's error beside the ensemble's, on the rows that tuned the ensemble."""
        import pandas as pd

        self._state()
        rows, folds, shares, ensemble = self._held_out()
        truth, scorer = self._engine.outcomes[0][rows], self._objective().scorer
        predictions = [*self._model_predictions(rows).items(), ("ensemble", ensemble)]
        lines = [
            {
                "loss": scorer.scores(truth, values[:, None], folds, shares)[0],
                **self._error_columns(truth, values, shares),
            }
            for _, values in predictions
        ]
        return pd.DataFrame(lines, index=pd.Index([name for name, _ in predictions], name="model"))

    @property
    def optimization_outputs_(self) -> dict[str, Any]:
        """The search's `method`, `params`, `score`, `evaluations` and `history`."""
        search = self._state().search
        if "outputs" not in self._cache:
            chosen = getattr(self, "optimizer", None)
            self._cache["outputs"] = search.outputs() | {"optimizer": chosen}
        outputs: dict[str, Any] = self._cache["outputs"]
        return outputs

    @property
    def cv_folds_(self) -> Sequence[SplitIndices]:
        return self._state().folds

    @property
    def distance_matrix_x_(self) -> Floats:
        """The distances between the voters' normalised inputs."""
        return self._distances(self.X_l_norm_, "does not compare inputs")

    @property
    def distance_matrix_y_(self) -> Floats:
        """The distances between the voters' normalised predictions."""
        return self._distances(self.Y_l_norm_, "")

    @property
    def distance_matrix_(self) -> Floats:
        """The distances between the voters, for an estimator with one bandwidth."""
        rows = self._engine.rows
        return self._distances(
            rows.predictions if rows.inputs is None else None, "has two distances"
        )

    def _distances(self, rows: Floats | None, otherwise: str) -> Floats:
        if rows is None:
            raise AttributeError(f"this {type(self).__name__} {otherwise}")
        require_entries(len(rows) ** 2, "the distance matrix")
        return self.distance_.matrix(rows, rows)
