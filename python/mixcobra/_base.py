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

from ._data import Layout, Sample, Table, Task, Training, as_table, check_features, read_training
from ._data.arrays import Floats, Labels, Rows
from ._data.encoder import TableEncoder
from ._data.settings import as_seed, require_integer
from ._engine import Engine, outcomes_of
from ._fitted import PICKLE_FORMAT, Fitted
from ._objective import Objective
from ._pool import Plan, Pool, fit_pool
from ._pool.members import PoolParams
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
        **fit_params: Any,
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
        fresh = object.__new__(type(self))
        fresh.__dict__ = {
            name: value for name, value in vars(self).items() if not _is_fitted_state(name)
        }
        fresh.as_predictions_ = bool(as_predictions)
        fresh._cache = {}
        fresh._prepare()
        task = Task(self._compared(), self._compares_inputs)
        training = read_training(
            fresh,
            task,
            X,
            y,
            X_l=X_l,
            y_l=y_l,
            pred_features=pred_features,
            as_predictions=as_predictions,
            sample_weight=sample_weight,
            groups=groups,
            fit_params=fit_params,
        )
        fresh._fit(training, split_ratio, overlap)
        self.__dict__ = fresh.__dict__
        return self

    def _compared(self) -> str:
        kind = getattr(self, "_compares_probabilities", None)
        return "values" if kind is None else "probabilities" if kind else "labels"

    def _pool(self) -> Pool:
        names, kind = list(self.named_estimators_), self._compared()
        vocabulary = [] if kind != "labels" else list(self._fitted.spaces.vocabulary)
        layout = Layout(names, kind, self.pred_l_.shape[1], vocabulary)
        return Pool(dict(self.named_estimators_), layout, self._classes)

    def _read_table(self, X: Any, name: str) -> Table:
        table = as_table(X, name, accept_sparse=not (self._compares_inputs or self.as_predictions_))
        check_features(self, table, False, name)
        return table

    def _fit(self, training: Training, split_ratio: float | None, overlap: float | None) -> None:
        seed = as_seed(self.random_state)
        if training.classes is not None:
            self.classes_ = training.classes
        plan = Plan(
            seed,
            self.cv,
            require_integer(self.n_cv, "n_cv", 2),
            self.cross_fit,
            self.split_ratio if split_ratio is None else split_ratio,
            self.overlap if overlap is None else overlap,
            self._default_cv,
        )
        partition = fit_pool(self._members(), training, plan, self.n_jobs)
        train, voters, sample = partition.train, partition.voters, partition.sample
        self.X_k_, self.y_k_ = (None, None) if train is None else (train.X, train.y)
        self.X_l_, self.y_l_, self.cv_ = voters.X, voters.y, partition.splitter
        self._summarise_voters(voters)

        spaces, inputs = Spaces(joined=self._joins_spaces()), None
        if training.columns is not None:
            spaces.encoder = TableEncoder(training.columns).fit(voters.X, None, voters.weights)
            inputs = spaces.encode(voters.X, True)
        layout = partition.pool.layout
        self.named_estimators_ = Bunch(**partition.pool.models)
        self.estimators_ = list(partition.pool.models.values())
        self.pred_l_, names = layout.decode(voters.predictions), layout.columns or layout.names
        self._choose_coding(spaces, self.pred_l_, training.layout is not None)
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

        named = bool(layout.columns)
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
