"""What a fitted estimator holds, and the attributes that are computed from that when read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from .._annotations import DataFrame
from .._bridge.plugins import Plugins
from .._convert import ConvertedPool
from .._data import Table, describe_columns
from .._data.arrays import Floats, Labels, require_entries
from .._pool import Folds, Pool
from ..core.distances import BaseDistance
from ..core.types import SplitIndices
from .answers import EngineModel
from .repeats import KnownRows
from .search import Search
from .stream import Learning


@dataclass
class Fitted(EngineModel):
    pool: Pool
    folds: Folds
    #: One for each output.
    searches: list[Search]
    plugins: Plugins
    converted: ConvertedPool
    #: The base models' training rows and the voters, once `partial_fit` has needed them.
    known_rows: list[KnownRows] = field(default_factory=list)

    _lacking = (
        "this model was fitted on predictions, and has no base models for {}: pass pred_X, or "
        "pred_features to learn from the rows"
    )

    def run_base_models(
        self, table: Table | None, inputs: Floats | None, wanted: list[int], n_jobs: int | None
    ) -> Floats:
        if table is None or not self.pool.models:
            return super().run_base_models(table, inputs, wanted, n_jobs)
        return self.converted.predict(table, inputs, wanted, n_jobs)

    def shown_columns(self) -> slice:
        """The columns that `transform` returns: of two classes, only the second's probability."""
        layout = self.layout
        paired = layout.kind == "probabilities" and layout.width == 2 * len(layout.names)
        return slice(1, None, 2) if paired else slice(None)


class Attributes(Learning):
    """With several outputs, an attribute of one output has an entry for each."""

    _fitted: Fitted
    as_predictions_: bool
    n_features_in_: int
    distance_: BaseDistance
    pred_l_: Labels

    #: `dir` and a notebook's display would compute these, so `dir` does not list them.
    _COSTLY = (
        "optimization_outputs_",
        "held_out_errors_",
        "held_out_predictions_",
        "oof_predictions_",
        "X_l_norm_",
        "Y_l_norm_",
        "distance_matrix_",
        "distance_matrix_x_",
        "distance_matrix_y_",
    )

    def __dir__(self) -> list[str]:
        return [
            name
            for name in object.__dir__(self)
            if name not in self._COSTLY and hasattr(self, name)
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _engine(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet: call fit first"
            )
        return self._fitted

    def _outputs(self) -> range:
        return range(len(self._engine().searches))

    def _search(self) -> Search:
        return self._engine().searches[0]

    @staticmethod
    def _each(values: list[Any]) -> Any:
        """The only output's value, or those of all: an array of numbers, and a list otherwise."""
        if len(values) == 1:
            return values[0]
        return np.array(values) if np.isscalar(values[0]) else values

    @property
    def optimization_outputs_(self) -> Any:
        """The search's `method`, `params`, `score`, `evaluations` and `history`."""
        chosen = {"optimizer": getattr(self, "optimizer", None)}
        return self._each([search.outputs() | chosen for search in self._engine().searches])

    @property
    def n_iter_(self) -> int:
        """The number of candidates scored."""
        return sum(search.evaluations for search in self._engine().searches)

    @property
    def cv_folds_(self) -> Sequence[SplitIndices]:
        """The folds of the voters."""
        return self._engine().folds

    @property
    def columns_(self) -> DataFrame:
        """How each column of X is read for the distance: its kind, levels and date format."""
        columns = self._engine().columns
        if columns is None:
            raise AttributeError(f"this {type(self).__name__} compares no inputs")
        frame: DataFrame = describe_columns(columns)
        return frame

    @property
    def oof_predictions_(self) -> DataFrame:
        """The base models' predictions for rows that they did not see, by row and model."""
        import pandas as pd

        fitted = self._engine()
        names, each = fitted.layout.names, fitted.layout.width // len(fitted.layout.names)
        inner = fitted.classes if fitted.layout.kind == "probabilities" else range(each)
        columns = (
            pd.Index(names)
            if each == 1
            else pd.MultiIndex.from_product([names, list(np.asarray(inner))])
        )
        return pd.DataFrame(self.pred_l_, fitted.index[: len(self.pred_l_)], columns)

    @property
    def held_out_predictions_(self) -> Any:
        """The combination's predictions for scored rows, each made without that row's target."""
        import pandas as pd

        fitted = self._engine()
        tables = [fitted.model.held_out(output) for output in self._outputs()]
        columns = ["ensemble"] if fitted.classes is None else fitted.classes
        return self._each(
            [
                pd.DataFrame(table[:, 1:], fitted.labels(table[:, 0].astype(int)), columns)
                for table in tables
            ]
        )

    @property
    def held_out_errors_(self) -> DataFrame:
        """Each base model's held-out error beside the combination's."""
        import pandas as pd

        fitted, tables = self._engine(), []
        for output in self._outputs():
            lines = fitted.model.errors(output)
            # Raw scores are not probabilities, so only the ensemble has an error.
            lines = lines[-1:] if fitted.layout.kind == "scores" else lines
            names = [
                "ensemble" if line["model"] is None else fitted.layout.names[line["model"]]
                for line in lines
            ]
            table = pd.DataFrame(
                lines, pd.Index(names, name="model"), ["loss", "squared", "absolute"]
            )
            if fitted.classes is None:
                table["squared"] **= 0.5
            measures = ["rmse", "mae"] if fitted.classes is None else ["brier", "error_rate"]
            tables.append(table.set_axis(["loss", *measures], axis=1))
        return (
            tables[0] if len(tables) == 1 else pd.concat(dict(enumerate(tables)), names=["output"])
        )

    @property
    def X_l_norm_(self) -> Any:
        """The voters' inputs as they are compared; None if they are not."""
        return self._each([self._engine().model.placed(output, True) for output in self._outputs()])

    @property
    def Y_l_norm_(self) -> Any:
        """The voters' predictions as they are compared."""
        return self._each(
            [self._engine().model.placed(output, False) for output in self._outputs()]
        )

    @property
    def distance_matrix_x_(self) -> Any:
        """The distances between the voters' normalised inputs."""
        return self._distances([True], "does not compare inputs")

    @property
    def distance_matrix_y_(self) -> Any:
        """The distances between the voters' normalised predictions."""
        return self._distances([False], "")

    @property
    def distance_matrix_(self) -> Any:
        """The distances between the voters, for an estimator with one bandwidth."""
        if self._search().names == ["alpha", "beta"]:
            raise AttributeError(f"this {type(self).__name__} has two distances")
        return self._distances(
            [True, False] if self._engine().model.parts(0)["joined"] else [False], ""
        )

    def _distances(self, spaces: list[bool], otherwise: str) -> Any:
        matrices = []
        for output in self._outputs():
            parts = [self._engine().model.placed(output, inputs) for inputs in spaces]
            if parts[0] is None:
                raise AttributeError(f"this {type(self).__name__} {otherwise}")
            rows = np.hstack([np.asarray(part) for part in parts])
            require_entries(len(rows) ** 2, "the distance matrix")
            matrices.append(self.distance_.matrix(rows, rows))
        return self._each(matrices)
