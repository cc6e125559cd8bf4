"""The one pipeline of all the estimators.

rows -> base models -> normalise -> distances -> kernel sums -> loss -> choice -> predict

This module fits. `_predicting` and `_inspection` build on it, `_tasks` adds what differs between
regression and classification, and each estimator declares what it compares and how it is tuned.
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import validate_data

from ._data.arrays import Floats, Labels, Rows
from ._data.encoder import TableEncoder
from ._data.sample import (
    Sample,
    Table,
    as_groups,
    as_predictions_matrix,
    as_table,
    as_weights,
    column_names,
    require_columns,
)
from ._data.settings import as_seed, require_integer
from ._engine import Engine, outcomes_of
from ._fitted import PICKLE_FORMAT, Fitted
from ._objective import Objective
from ._pool import fitting as _pool
from ._pool.members import PoolParams
from ._pool.partition import Partition, Partitioner
from ._search import Search
from ._spaces import Spaces
from .core.aggregators import BaseAggregator
from .core.distances import BaseDistance
from .core.kernels import BaseKernel
from .core.losses import BaseLoss
from .core.normalizers import BaseNormalizer, built_in_normalizer

_DERIVED = ("_fitted", "_engine", "_cache")


class Consensus(PoolParams):
    #: Whether inputs are compared as well as predictions.
    _compares_inputs: ClassVar[bool]
    _default_cv: ClassVar[str | None] = None

    n_cv: int
    n_jobs: int | None
    random_state: Any
    cv: Any
    cross_fit: Any
    split_ratio: float
    overlap: float
    distance_: BaseDistance
    kernel_: BaseKernel
    aggregator_: BaseAggregator
    loss_: BaseLoss
    as_predictions_: bool
    estimators_: list[Any]
    named_estimators_: Bunch
    X_k_: Table | None
    y_k_: Labels | None
    _cache: dict[str, Any]

    # What subclasses supply.

    def _read_targets(self, y: Any, name: str) -> Labels:
        raise NotImplementedError

    def _learn_targets(self, *targets: Labels) -> None:
        """Sees all of y before it is split."""

    def _summarise_voters(self, voters: Sample) -> None:
        raise NotImplementedError

    def _reader(self) -> _pool.Reader:
        raise NotImplementedError

    def _choose_coding(self, spaces: Spaces, predictions: Labels, given: bool) -> None:
        """Decides how predictions that are labels become numbers."""

    def _prepare(self) -> None:
        """Checks the settings, and sets `distance_`, `kernel_`, `aggregator_` and `loss_`."""
        raise NotImplementedError

    def _normalisation(self) -> tuple[BaseNormalizer, float, float] | None:
        """The normalizer, and the constants of the inputs and of the predictions."""
        raise NotImplementedError

    def _tune(self) -> Search:
        raise NotImplementedError

    def _members_for(self, rows: int) -> list[_pool.Member]:
        return self._members()

    def _joins_spaces(self) -> bool:
        return False

    def _shows_progress(self) -> bool:
        return True

    # Fitting.

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        X_l: Table | None = None,
        y_l: ArrayLike | None = None,
        split_ratio: float | None = None,
        overlap: float | None = None,
        pred_features: Table | None = None,
        as_predictions: bool = False,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fits the base models and tunes the aggregation. A failed fit changes nothing.

        Parameters
        ----------
        X, y : table and vector
            The training rows. Base models get a DataFrame as it is.
        X_l, y_l : table and vector, optional
            The rows that vote. `X` and `y` then only train the base models.
        split_ratio, overlap : float, optional
            Override the constructor's.
        pred_features : table, optional
            Predictions for the rows of `X` by models that did not see them. Every row votes, no
            base model is fitted, and `predict` needs `pred_X`.
        as_predictions : bool
            `X` is itself the matrix of predictions, here and in `predict`.
        sample_weight : vector, optional
            Counts in the base models that take weights, in the votes and in the loss.
        groups : vector, optional
            No row trains a model for, or votes for, a scored row of its own group. With `X_l`,
            this and `sample_weight` cover the rows of `X` and then those of `X_l`.
        """
        if (X_l is None) != (y_l is None):
            raise ValueError("X_l and y_l must be passed together")
        if (X_l is not None) + (pred_features is not None) + bool(as_predictions) > 1:
            raise ValueError("pass at most one of X_l, pred_features and as_predictions")
        fresh = object.__new__(type(self))
        fresh.__dict__ = {
            name: value for name, value in vars(self).items() if not _is_fitted_state(name)
        }
        fresh.as_predictions_ = bool(as_predictions)
        fresh._cache = {}
        fresh._prepare()
        sample, explicit = fresh._read_samples(X, y, X_l, y_l, sample_weight, groups)
        given = sample.X if as_predictions else pred_features
        fresh._fit(sample, explicit, given, split_ratio, overlap)
        self.__dict__ = fresh.__dict__
        return self

    def _read_samples(
        self, X: Any, y: Any, X_l: Any, y_l: Any, sample_weight: Any, groups: Any
    ) -> tuple[Sample, Sample | None]:
        targets = self._read_targets(y, "y")
        table = self._read_table(X, "X", reset=True)
        rows = len(targets)
        if X_l is None:
            self._learn_targets(targets)
            return Sample.of(
                table, targets, as_weights(sample_weight, rows), as_groups(groups, rows)
            ), None
        voting_targets = self._read_targets(y_l, "y_l")
        self._learn_targets(targets, voting_targets)
        total = rows + len(voting_targets)
        # Weights may also cover X alone.
        weights = as_weights(sample_weight, rows if np.shape(sample_weight) == (rows,) else total)
        labels = as_groups(groups, total)

        def part(values: Any, which: slice) -> Any:
            return None if values is None or len(values[which]) == 0 else values[which]

        first, second = slice(rows), slice(rows, total)
        return (
            Sample.of(table, targets, part(weights, first), part(labels, first)),
            Sample.of(
                self._read_table(X_l, "X_l"),
                voting_targets,
                part(weights, second),
                part(labels, second),
            ),
        )

    def _read_table(self, X: Any, name: str, reset: bool = False) -> Table:
        table = as_table(X, name, accept_sparse=not (self._compares_inputs or self.as_predictions_))
        # scikit-learn's check takes longer than a whole prediction, so plain arrays skip it.
        plain = (
            type(table) is np.ndarray and table.ndim == 2 and not hasattr(self, "feature_names_in_")
        )
        if plain and reset:
            self.n_features_in_ = table.shape[1]
        elif not plain or table.shape[1] != getattr(self, "n_features_in_", None):
            validate_data(self, table, reset=reset, skip_check_array=True)
            # Older scikit-learn does not see the names in a polars frame.
            if reset and column_names(table):
                self.feature_names_in_ = np.array(column_names(table), dtype=object)
            require_columns(table, list(getattr(self, "feature_names_in_", [])), name)
        return table

    def _fit(
        self,
        sample: Sample,
        explicit: Sample | None,
        given: Table | None,
        split_ratio: float | None,
        overlap: float | None,
    ) -> None:
        seed = as_seed(self.random_state)
        partitioner = Partitioner(
            self.cv,
            require_integer(self.n_cv, "n_cv", 2),
            seed,
            self._classes is not None,
            self._default_cv,
        )
        if given is not None:
            partition = partitioner.given(sample)
        elif explicit is not None:
            partition = partitioner.given(explicit, sample)
        elif self.cross_fit is not None:
            partition = partitioner.cross(sample, self.cross_fit)
        else:
            ratio = self.split_ratio if split_ratio is None else split_ratio
            partition = partitioner.split(
                sample, ratio, self.overlap if overlap is None else overlap
            )
        train, voters = partition.train, partition.voters
        self.X_k_, self.y_k_ = (None, None) if train is None else (train.X, train.y)
        self.X_l_, self.y_l_, self.cv_ = voters.X, voters.y, partition.splitter
        self._summarise_voters(voters)

        spaces, inputs = Spaces(joined=self._joins_spaces()), None
        if self._compares_inputs and not self.as_predictions_:
            spaces.encoder = TableEncoder().fit(voters.X)
            inputs = spaces.encode(voters.X, allow_missing=given is None)
        if given is None:
            self.pred_l_ = self._fit_models(partition, seed)
            names = list(self.named_estimators_)
        else:
            self.estimators_ = []
            self.named_estimators_ = Bunch()
            self.pred_l_ = np.array(
                as_predictions_matrix(given, "pred_features", len(voters)), order="C"
            )
            names = column_names(given) or [
                f"model_{number}" for number in range(self.pred_l_.shape[1])
            ]
        self._choose_coding(spaces, self.pred_l_, given is not None)
        predictions = spaces.code(self.pred_l_)
        if self._compares_inputs and self.as_predictions_:
            inputs = predictions
        self._fit_spaces(
            spaces,
            Rows(inputs, predictions),
            sample,
            voters,
            self._count_models(names, predictions),
            seed,
        )
        self.X_l_norm_, self.Y_l_norm_ = spaces.normalise(inputs, predictions)
        del inputs, predictions

        named = given is not None and bool(column_names(given))
        untuned = Search("", [], [], np.nan)
        self._fitted = Fitted(
            spaces,
            partition.folds,
            voters.weights,
            voters.groups,
            voters.index,
            names,
            named,
            untuned,
        )
        self._start_engine()
        self._fitted.search = self._tune()

    def _fit_models(self, partition: Partition, seed: int) -> Labels:
        """Returns the voters' predictions."""
        train = partition.train
        assert train is not None
        members = self._members_for(len(train))
        models = _pool.build(
            members, train.X, seed, self.estimators is None, self._classes is not None
        )
        _pool.warn_if_slow(members, len(train), 1 + len(partition.crossing))
        self.named_estimators_ = Bunch(**_pool.fit_models(models, train, self.n_jobs))
        self.estimators_ = list(dict.values(self.named_estimators_))
        if partition.crossing:
            return _pool.cross_predict(
                models, train, partition.crossing, self._reader(), self.n_jobs
            )
        return _pool.predict(
            dict(self.named_estimators_), partition.voters.X, self._reader(), self.n_jobs
        )

    def _count_models(self, names: list[str], predictions: Floats) -> int:
        return len(names)

    def _fit_spaces(
        self, spaces: Spaces, raw: Rows, sample: Sample, voters: Sample, models: int, seed: int
    ) -> None:
        settings = self._normalisation()
        if settings is None:
            return
        normalizer, input_constant, prediction_constant = settings
        # The published formula looks at all that was passed to fit; the others, at the voters.
        published = built_in_normalizer(normalizer) == "max_abs"
        reference = sample if published else voters
        if raw.inputs is not None:
            inputs = spaces.encode(sample.X, allow_missing=True) if published else None
            spaces.fit_inputs(
                raw.inputs if inputs is None else inputs,
                reference.weights,
                normalizer,
                input_constant,
                models,
            )
        outcomes = outcomes_of(reference.y, self._classes)
        spaces.fit_predictions(
            raw.predictions,
            outcomes,
            reference.weights,
            normalizer,
            prediction_constant,
            models,
        )

    def _start_engine(self) -> None:
        rows = self._fitted.spaces.arrange(Rows(self.X_l_norm_, self.Y_l_norm_))
        self._engine = Engine(
            rows,
            self.y_l_,
            self._classes,
            self._fitted.weights,
            self.distance_,
            self.kernel_,
            self.aggregator_,
        )

    def _objective(self) -> Objective:
        return Objective(
            self._engine, self._fitted.folds, self.loss_, self.n_jobs, self._shows_progress()
        )

    @property
    def _classes(self) -> Labels | None:
        return getattr(self, "classes_", None)

    def _state(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet: call fit first"
            )
        return self._fitted

    # scikit-learn's protocols.

    def __sklearn_is_fitted__(self) -> bool:
        return "_engine" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self._compares_inputs
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": PICKLE_FORMAT,
            "attributes": {
                name: value for name, value in vars(self).items() if name not in _DERIVED
            },
            "fitted": self._fitted.to_plain() if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise ValueError(
                f"pickle format {state['format']} is newer than {PICKLE_FORMAT}: upgrade mixcobra"
            )
        self.__dict__ = dict(state["attributes"])
        if state["fitted"] is not None:
            self._fitted, self._cache = Fitted.from_plain(state["fitted"]), {}
            self._start_engine()


def _is_fitted_state(name: str) -> bool:
    return name in _DERIVED or (name.endswith("_") and not name.startswith("__"))
