"""Takes queries through the fitted pipeline, one batch at a time."""

from collections.abc import Iterator

import numpy as np

from ._base import Consensus
from ._cluster import active_cluster
from ._data.arrays import Floats, Rows, batches
from ._data.predictions import _stacked
from ._data.tables import Table, is_frame, require_columns, take
from ._engine import Candidate, Engine, as_candidate
from ._progress import Progress, Report, portion

#: Queries handled at a time, so that memory does not grow with their number.
_BATCH = 2**15


class Predicting(Consensus):
    def _candidate(self) -> Candidate:
        return as_candidate(self._state().search.params)

    def _queries(self, X: Table, pred_X: Table | None) -> tuple[int, Iterator[tuple[slice, Rows]]]:
        """The number of queries, and batches of them as the engine compares them."""
        fitted = self._state()
        table = self._read_table(X, "X")
        count = table.shape[0]
        if pred_X is None and self.as_predictions_:
            pred_X = table
        if pred_X is not None:
            require_columns(pred_X, fitted.model_names if fitted.named_columns else [], "pred_X")
            pred_X = _stacked(pred_X, count, "pred_X")[0].reshape(count, -1)
            if pred_X.shape[1] != self.pred_l_.shape[1]:
                raise ValueError(
                    f"pred_X has {pred_X.shape[1]} columns, but fit had {self.pred_l_.shape[1]}"
                )
        elif not self.estimators_:
            raise ValueError(
                "this model was fitted with pred_features and has no base models: pass pred_X"
            )

        def normalised(batch: slice) -> Rows:
            rows, spaces = (
                table if count <= _BATCH and is_frame(table) else take(table, batch),
                fitted.spaces,
            )
            inputs = spaces.encode(rows, allow_missing=pred_X is None)
            if pred_X is None:
                predictions = spaces.code(
                    (pool := self._pool()).layout.decode(pool.predict(rows, self.n_jobs))
                )
            else:
                predictions = spaces.code(pred_X[batch])
            if self._compares_inputs and self.as_predictions_:
                inputs = predictions
            return self._arrange(inputs, predictions)

        return count, ((batch, normalised(batch)) for batch in batches(count, _BATCH))

    def _arrange(self, inputs: Floats | None, predictions: Floats) -> Rows:
        spaces = self._fitted.spaces
        return spaces.arrange(spaces.normalise(inputs, predictions))

    def _evaluate(
        self, X: Table, pred_X: Table | None, engine: Engine, at: Candidate, hard: bool = False
    ) -> Floats:
        """One column of means, or the class shares."""
        count, queries = self._queries(X, pred_X)
        out = np.empty((count, engine.outputs))
        cluster = active_cluster(self.n_jobs, engine) if count > 1 else None
        with Progress(f"Predicting {count:,} rows", self._shows_progress()) as progress:
            for batch, rows in queries:
                report = portion(progress, batch, count)
                if cluster is None:
                    out[batch] = self._predict_rows(engine, rows, at, hard, report)
                else:
                    jobs = [
                        (rows.take(block), at, hard)
                        for block in cluster.blocks(len(rows.predictions))
                    ]
                    out[batch] = np.concatenate(cluster.map(Engine.predict, jobs, report))
        return out

    def _predict_rows(
        self, engine: Engine, rows: Rows, at: Candidate, hard: bool, report: Report | None
    ) -> Floats:
        return engine.predict(rows, at, hard, report)
