"""The answers that an estimator and a stored model both give, from one model of the crate."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _mixcobra
from .._data import Layout, Table, read_columns, read_predictions, require_aligned
from .._data.arrays import Floats, Indices, Labels, as_floats
from .._data.predictions import named_models
from .._data.settings import candidate_list, require_integer, require_number
from .explanation import Explanation


class Queries(NamedTuple):
    inputs: Floats | None
    predictions: Floats


class Overrides(NamedTuple):
    """Values that replace the tuned ones for one call."""

    alpha: float | None = None
    beta: float | None = None
    epsilon: float | None = None
    min_agree: int | None = None
    #: Whether only the winning class is wanted.
    decide: bool = False


@dataclass
class EngineModel:
    """The crate's model, with what it takes to read queries and to label answers."""

    model: _mixcobra.Model
    layout: Layout
    #: How X is read; None where the model compares no inputs.
    columns: list[_mixcobra.Column] | None
    classes: Labels | None
    #: The caller's label of each training row.
    index: Labels

    _lacking = "the stored model has no base models for {}: pass their predictions as pred_X"

    def labels(self, rows: Indices) -> Labels:
        """The index labels of training rows. Those of `partial_fit` continue the numbering."""
        known, is_integer = len(self.index), self.index.dtype.kind in "iu"
        if known == 0 or rows.max(initial=0) < known:
            return self.index[rows] if known else rows
        later = rows - known + (int(self.index.max()) + 1 if is_integer else known)
        earlier = self.index[rows.clip(max=known - 1)]
        if not is_integer:
            import pandas as pd

            earlier = pd.Index(earlier.ravel()).to_numpy(object).reshape(rows.shape)
        return np.where(rows < known, earlier, later)

    @functools.cached_property
    def used(self) -> list[int]:
        """The positions of the base models that any answer depends on."""
        # A vote uses all, and cannot tell how many raw scores belong to each.
        if self.model.parts(0)["weights"] is None:
            return list(range(len(self.layout.names)))
        return self.model.used_models()

    def queries(
        self, X: Any, table: Table | None, pred_X: Any, wanted: list[int], n_jobs: int | None = None
    ) -> Queries:
        """Reads `table`, the checked X, and runs the `wanted` models that pred_X lacks."""
        inputs = None if self.columns is None else read_columns(table, self.columns)
        if pred_X is None:
            return Queries(inputs, self.run_base_models(table, inputs, wanted, n_jobs))
        require_aligned(X=X, pred_X=pred_X)
        rows, name = None if table is None else table.shape[0], "X" if pred_X is X else "pred_X"
        layout, classes = self.layout, self.classes
        if (given := named_models(pred_X, layout, rows, name, classes)) is None:
            return Queries(inputs, read_predictions(pred_X, layout, rows, name, classes))
        some = read_predictions(pred_X, layout.only(given), rows, name, classes)
        if lacking := [model for model in wanted if model not in given]:
            predictions = self.run_base_models(table, inputs, lacking, n_jobs)
        else:
            predictions = np.full((len(some), layout.width), np.nan)
        predictions[:, layout.columns_of(given)] = some
        return Queries(inputs, predictions)

    def run_base_models(
        self, table: Table | None, inputs: Floats | None, wanted: list[int], n_jobs: int | None
    ) -> Floats:
        """The predictions of the models that the crate's model holds, and NaN for the others."""
        base = self.model.base_models()
        if lacking := [model for model in wanted if base is None or model not in base.present]:
            names = ", ".join(self.layout.names[model] for model in lacking)
            raise ValueError(self._lacking.format(names))
        if base is None or table is None:
            raise ValueError("the base models need X, and got none")
        return base.predict(read_columns(table, base.columns) if inputs is None else inputs, wanted)

    def overrides(self, decide: bool = False, **values: Any) -> Overrides | None:
        given = {name: value for name, value in values.items() if value is not None}
        if not given:
            return Overrides(decide=True) if decide else None
        parts = self.model.parts(0)
        two_parameters = parts["input_scaling"] is not None and not parts["joined"]
        # With one_parameter, alpha_list holds the bandwidths.
        fields = {"alpha": "alpha", "beta": "beta"} if two_parameters else {"bandwidth": "beta"}
        fields |= {"alpha": "beta"} if parts["joined"] else {}
        found: dict[str, Any] = {"decide": decide}
        for name, value in given.items():
            if np.ndim(value) != 0 or name not in (*fields, "epsilon", "min_agree"):
                raise ValueError(
                    f"expected one number for {' or '.join(fields)}, got {name}={value!r}"
                )
            if name == "min_agree":
                found[name] = require_integer(value, name, 1)
            else:
                most = np.inf if name == "epsilon" else _mixcobra.MAX_PARAMETER
                found[fields.get(name, name)] = float(candidate_list(value, name, most)[0])
        return Overrides(**found)


class Answers:
    def _engine(self) -> EngineModel:
        raise NotImplementedError

    def _queries(self, X: Table, pred_X: Any, every_model: bool = False) -> Queries:
        """`every_model` also runs the base models that no answer depends on, if it can."""
        raise NotImplementedError

    def explain(
        self, X: Table, n_neighbors: int = 10, pred_X: Any = None, *, output: int = 0
    ) -> Explanation:
        """The training rows that weigh most in each prediction, and a local stack's terms.

        Parameters
        ----------
        X : table
        n_neighbors : int
            The most rows to list for each query.
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.
        output : int
            Which of several outputs to explain.

        Returns
        -------
        Explanation
        """
        engine = self._engine()
        found = engine.model.explain(
            *self._queries(X, pred_X),
            require_integer(n_neighbors, "n_neighbors", 1),
            require_integer(output, "output", 0),
        )
        if engine.classes is None:
            found["terms"] = {name: term[:, 0] for name, term in found["terms"].items()}
        else:
            found["targets"] = engine.classes[found["targets"]]
        if found["model_weights"] is not None:
            import pandas as pd

            index = X.index if isinstance(X, pd.DataFrame) else None
            found["model_weights"] = pd.DataFrame(
                found["model_weights"], index, engine.layout.names
            )
        rows = found.pop("rows")
        return Explanation(engine.labels(rows), **found)


class ValueAnswers(Answers):
    def predict_interval(self, X: Table, coverage: float = 0.9, pred_X: Any = None) -> Floats:
        """Conformal bounds that hold a share `coverage` of new targets.

        Parameters
        ----------
        X : table
        coverage : float
            Between 0 and 1. Where the held-out rows are too few for it, the bounds are infinite.
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.

        Returns
        -------
        ndarray of shape (queries, 2), or (queries, outputs, 2)
        """
        coverage = require_number(coverage, "coverage")
        return by_output(self._engine().model.intervals(*self._queries(X, pred_X), coverage))

    def predict_quantiles(self, X: Table, quantiles: ArrayLike, pred_X: Any = None) -> Floats:
        """Quantiles of each query's target, which never cross.

        Parameters
        ----------
        X : table
        quantiles : list of float
            Levels from 0 to 1.
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.

        Returns
        -------
        ndarray of shape (queries, quantiles), or (queries, outputs, quantiles)
        """
        levels = as_floats(np.atleast_1d(quantiles), "quantiles", 1)
        return by_output(self._engine().model.quantiles(*self._queries(X, pred_X), levels))


class ClassAnswers(Answers):
    def predict_set(
        self, X: Table, coverage: float = 0.9, pred_X: Any = None, *, per_class: bool = False
    ) -> NDArray[np.bool_]:
        """Conformal sets of classes, never empty, that hold the truth for a share `coverage`.

        Parameters
        ----------
        X : table
        coverage : float
            Between 0 and 1.
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.
        per_class : bool
            Hold that share within each class, rather than overall.

        Returns
        -------
        boolean ndarray of shape (queries, classes), in the order of `classes_`
        """
        coverage = require_number(coverage, "coverage")
        return self._engine().model.sets(*self._queries(X, pred_X), coverage, bool(per_class))


def by_output(answers: Floats) -> Floats:
    """Drops the axis of the outputs where there is only one."""
    return answers[:, 0] if answers.shape[1] == 1 else answers
