"""A pool's models in the crate, each converted when it is first needed."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgpack
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .. import _mixcobra
from .._data import Table, read_columns, take
from .._data.arrays import Floats, batches, code_labels, one_hot
from .._data.columns import learn_and_read
from .._data.tables import is_frame, is_pandas
from .._pool import Pool
from .._pool.fork import fork_safe
from .._pool.routing import STANDARDIZED
from . import composites, kernels, linear, transformers, trees  # noqa: F401  They register.
from .chain import Chain, Slot, Unsupported, lookup
from .check import Check
from .registry import convert, convert_classifier

#: The differences that pass as rounding, as shares of the predictions' spread. Kernel ridge's own
#: rounding reaches 1e-9.
_FLOAT64, _FLOAT32 = 1e-7, 1e-4
#: Queries that a model in Python sees at a time, so that its memory does not grow with the table.
_BATCH = 2**15
#: One conversion at a time, as `catch_warnings` is not thread-safe. A forked child gets its own.
_LOCKS: dict[int, threading.RLock] = {}


class ConvertedPool:
    """`columns` are those that the combiner reads, if it reads any. `training` is some of X."""

    def __init__(self, pool: Pool, columns: list[_mixcobra.Column] | None, training: Table) -> None:
        self._pool, self._columns, self._training = pool, columns, training
        self._models: dict[int, _mixcobra.BaseModel] = {}
        self._together: dict[tuple[int, ...], _mixcobra.BaseModels | None] = {}
        #: Why each model that was not converted stays in Python, by its label.
        self.reasons: dict[str, str] = {}

    def predict(
        self, table: Table, inputs: Floats | None, wanted: list[int], n_jobs: int | None
    ) -> Floats:
        """The `wanted` models' predictions, and NaN for the others. `inputs` is the table, read."""
        base, layout, rows = self.base_models(wanted), self._pool.layout, table.shape[0]
        predictions, left = None, wanted
        # Where the crate refuses the rows, the originals answer, or say what is wrong.
        if base is not None and not sparse.issparse(table):
            with contextlib.suppress(ValueError, TypeError):
                matrix = read_columns(table, base.columns) if inputs is None else inputs
                predictions = base.predict(matrix, wanted)
                left = [model for model in wanted if model not in self._models]
        if predictions is None:
            predictions = np.full((rows, layout.width), np.nan)
        if left:
            models = {layout.names[model]: self._pool.models[layout.names[model]] for model in left}
            pool = replace(self._pool, models=models)
            for batch in batches(rows, _BATCH):
                part = table if rows <= _BATCH and is_frame(table) else take(table, batch)
                predictions[batch, layout.columns_of(left)] = pool.predict(part, n_jobs)
        return predictions

    def base_models(self, positions: Sequence[int]) -> _mixcobra.BaseModels | None:
        """Holds those of the models at these positions that can be converted, if any can."""
        if (key := tuple(positions)) not in self._together:
            layout = self._pool.layout
            models = [self._model(at) if at in key else None for at in range(len(layout.names))]
            self._together[key] = (
                _mixcobra.BaseModels(self._check.columns, models, layout.width)
                if any(models)
                else None
            )
        return self._together[key]

    @fork_safe
    def _model(self, position: int) -> _mixcobra.BaseModel | None:
        label = self._pool.layout.names[position]
        with _LOCKS.setdefault(os.getpid(), threading.RLock()):
            if position not in self._models and label not in self.reasons:
                try:
                    # The rows that are made up for the check are no cause to warn the user.
                    with warnings.catch_warnings(action="ignore"):
                        self._models[position] = self._checked(label, self._pool.models[label])
                except MemoryError:
                    raise
                except Exception as error:  # Whatever a library raises, Python can still predict.
                    self.reasons[label] = str(error) if type(error) is Unsupported else repr(error)
        return self._models.get(position)

    def _checked(self, label: str, model: Any) -> _mixcobra.BaseModel:
        def build() -> _mixcobra.BaseModel:
            return _mixcobra.BaseModel(msgpack.packb({"name": label, "steps": chain.steps}))

        _write_columns(model, self._pool, chain := Chain(self._slots))
        converted, ties = build(), chain.rounding.ties
        for step in ties:
            step["marks_ties"] = True
        self._check.require_same(
            build() if ties else converted,
            functools.partial(self._pool.read, label, model),
            _FLOAT32 if chain.rounding.float32 or "float32" in self._dtypes else _FLOAT64,
        )
        return converted

    @functools.cached_property
    def _check(self) -> Check:
        X = self._training
        if not (is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2)):
            raise Unsupported("X is a sparse matrix or a list of documents")
        # The pool's own encoders were given the columns of all rows, and not only of the voters.
        ours = (model for model in self._pool.models.values() if isinstance(model, STANDARDIZED))
        given = next((list(model.columns) for model in ours if model.columns), None)
        return Check(self._columns or given or learn_and_read(X)[0], X)

    @functools.cached_property
    def _dtypes(self) -> list[str]:
        X = self._check.rows
        if not is_frame(X):
            return [str(X.dtype)] * X.shape[1]
        dtypes = X.dtypes if is_pandas(X) else nw.from_native(X, eager_only=True).schema.values()
        return [str(dtype).lower() for dtype in dtypes]

    @functools.cached_property
    def _slots(self) -> list[Slot]:
        return [
            Slot(
                column.name,
                None if column.kind in ("number", "code", "quantity") else column,
                dtype.startswith(("categor", "enum")),
            )
            for column, dtype in zip(self._check.columns, self._dtypes, strict=True)
        ]


def _write_columns(model: Any, pool: Pool, chain: Chain) -> None:
    """The steps that give what `Pool.read` gives."""
    classes, layout = pool.classes, pool.layout
    if classes is None:
        return convert(model, chain)
    soft = layout.kind == "probabilities" and hasattr(model, "predict_proba")
    convert_classifier(model, chain, soft)
    known = np.fromiter(layout.vocabulary, object) if layout.kind == "labels" else classes
    places = code_labels(np.ravel(model.classes_), known)
    indicators = one_hot(places, len(known))
    if not soft:
        chain.add("Argmax", slots=1)
        values = places[:, None] if layout.kind == "labels" else indicators
        chain.read([(0, lookup(range(len(places)), values, np.nan))], values.shape[1])
    elif not np.array_equal(places, range(len(known))):
        chain.linear(indicators.T)
    if (places < 0).any():
        chain.by_column("Add", 1e-300)
        chain.add("Normalise")
    return None
