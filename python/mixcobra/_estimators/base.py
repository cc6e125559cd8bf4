"""The one fit of all the estimators: table -> base models -> the crate's model.

An estimator declares its parameters, what it compares (`_task`), its default base models, and how
its parameters become the crate's (`_configure`).
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Bunch, Tags

from .. import _mixcobra
from .._bridge.cluster import Serialised, Workers, dask_backend
from .._bridge.optimizer import minimise
from .._bridge.plugins import Components, Plugins
from .._bridge.progress import Progress
from .._convert import ConvertedPool
from .._data import (
    Table,
    Task,
    Training,
    as_table,
    check_features,
    order_outputs,
    read_predictions,
    read_training,
)
from .._data.arrays import Floats, Labels, code_labels, or_ones
from .._data.order import require_oldest_first
from .._data.settings import as_seed, require_integer, require_number
from .._pool import FittedPartition, PoolParams, SplitSettings, defaults, fit_pool
from ..core._component import parameters_of_class
from ..core.optimizers import BaseOptimizer
from . import pickling
from .answers import ClassAnswers, Overrides, Queries, ValueAnswers
from .attributes import Attributes, Fitted
from .engine_inputs import EngineParams, Rows, Voters, as_columns, outcomes
from .repeats import KnownRows
from .search import Search
from .stream import ClassLearning, NewRows


@dataclass
class Setup:
    """An estimator's checked parameters."""

    engine_params: EngineParams
    components: Components
    #: What the search's record is called, and the parameters that it tunes.
    method: str
    tuned: list[str]
    optimizer: BaseOptimizer | None = None
    #: Whether the crate calls `optimizer`, rather than only following its settings.
    custom_optimizer: bool = False


class Combiner(Attributes, TransformerMixin, PoolParams):
    _task: ClassVar[Task]
    #: What `cv=None` stands for, where there is no time order.
    _default_cv: ClassVar[str | None] = None

    n_jobs: int | None
    random_state: Any
    cv: Any
    cross_fit: Any
    X_k_: Table | None
    y_k_: Labels | None

    def _configure(self, training: Training) -> Setup:
        """Checks the parameters, before any base model is fitted."""
        raise NotImplementedError

    def _set_attributes(self, setup: Setup) -> None:
        """Sets the estimator's own fitted attributes."""

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        X_l: Table | None = None,
        y_l: ArrayLike | None = None,
        split_ratio: float | None = None,
        overlap: float | None = None,
        pred_features: Any = None,
        as_predictions: bool = False,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fits the base models and tunes their combination. A failed fit changes nothing.

        Parameters
        ----------
        X, y : table and targets
            The training rows. Base models get X as it came. A regressor takes several outputs.
        X_l, y_l : table and targets, optional
            The rows that vote. `X` and `y` then only train the base models.
        split_ratio, overlap : float, optional
            Override the constructor's.
        pred_features : predictions, optional
            For the rows of `X`, by models that did not see them: (rows, models), (rows, models,
            classes or outputs), a list of one array for each model, or a frame that names them.
            Every row votes, no base model is fitted, and `predict` needs `pred_X`.
        as_predictions : bool
            `X` is itself the predictions, here and in `predict`.
        sample_weight : vector, optional
            Counts in the base models, in the votes and in the loss.
        groups : vector, optional
            No row trains a model for, or votes for, a scored row of its own group. With `X_l`,
            this and `sample_weight` cover the rows of `X` and then those of `X_l`.
        **fit_params
            For the base models that take them.

        Returns
        -------
        self
        """
        return self._refit(
            X,
            y,
            split_ratio,
            overlap,
            X_l=X_l,
            y_l=y_l,
            pred_features=pred_features,
            as_predictions=as_predictions,
            sample_weight=sample_weight,
            groups=groups,
            fit_params=fit_params,
        )

    def _refit(
        self, X: Table, y: ArrayLike, split_ratio: float | None, overlap: float | None, **rest: Any
    ) -> Self:
        fresh = object.__new__(type(self))
        fresh.__dict__ = {
            name: value for name, value in vars(self).items() if not _is_fitted_state(name)
        }
        training = read_training(fresh, self._task, X, y, **rest)
        if getattr(self, "half_life", None) is not None:
            tables = [X, y, rest.get("pred_features")]
            require_oldest_first(tables, training.columns, training.sample.inputs)
            if training.explicit is not None:
                tables = [rest["X_l"], rest["y_l"]]
                require_oldest_first(tables, training.columns, training.explicit.inputs)
        fresh.as_predictions_ = bool(rest["as_predictions"])
        fresh._fit(training, self._split_settings(training, split_ratio, overlap))
        self.__dict__ = fresh.__dict__
        return self

    def _start(self, X: Table, y: ArrayLike, **arguments: Any) -> bool:
        if self.__sklearn_is_fitted__():
            return False
        self._refit(X, y, None, None, **arguments)
        return True

    def _is_changed(self, name: str) -> bool:
        """Whether a parameter differs from its default."""
        default, value = _defaults(self).get(name), getattr(self, name, None)
        return value is not default and not (np.isscalar(value) and value == default)

    def _split_settings(
        self, training: Training, split_ratio: float | None, overlap: float | None
    ) -> SplitSettings:
        ratio = getattr(self, "split_ratio", 0.5) if split_ratio is None else split_ratio
        overlap = getattr(self, "overlap", 0.0) if overlap is None else overlap
        settled = training.layout is not None or training.explicit is not None
        if settled and self.cross_fit is not None and self._is_changed("cross_fit"):
            raise ValueError("cross_fit has no use beside X_l or given predictions: drop it")
        if (ratio, overlap) != (0.5, 0.0) and (settled or self.cross_fit is not None):
            rival = "X_l or given predictions" if settled else "cross_fit"
            raise ValueError(f"split_ratio and overlap have no use beside {rival}: drop them")
        folds = require_integer(getattr(self, "n_cv", 5), "n_cv", 2)
        ordered = getattr(self, "half_life", None) is not None
        return SplitSettings(
            as_seed(self.random_state),
            self.cv,
            folds,
            self.cross_fit,
            ratio,
            overlap,
            self._default_cv,
            ordered,
        )

    def _fit(self, training: Training, splits: SplitSettings) -> None:
        setup, classes = self._configure(training), training.classes
        setup.engine_params.seed = splits.seed
        half_life = getattr(self, "half_life", None)
        if half_life is not None and not isinstance(half_life, str):
            half_life = require_number(half_life, "half_life")
        setup.engine_params.half_life = half_life
        setup.engine_params.delay = require_integer(getattr(self, "delay", 0), "delay", 0)
        params = _mixcobra.Params(setup.engine_params, classes is not None, self._task.inputs)
        plugins, shown = Plugins(setup.components), getattr(setup.optimizer, "show_process", True)
        with Progress("Fitting the base models", shown) as progress:
            members = self._members() if training.layout is None else []
            members = defaults.for_loss(setup.engine_params.loss, members, self._default_estimators)
            partition = fit_pool(members, training, splits, self.n_jobs, progress)
            backend = dask_backend(self.n_jobs)
            found = _mixcobra.fit(
                params,
                self._voters(training, partition, setup.engine_params),
                plugins=plugins,
                optimizer=functools.partial(minimise, setup.optimizer)
                if setup.optimizer and setup.custom_optimizer
                else None,
                cluster=backend
                and (
                    lambda contents: Workers(
                        backend, Serialised(_mixcobra.Objective, contents, plugins), progress
                    )
                ),
                progress=progress,
            )
        searches = [Search.of(setup.method, setup.tuned, record) for record in found["searches"]]
        train, voters, layout = partition.train, partition.voters, partition.pool.layout
        self._fitted = Fitted(
            found["model"],
            layout,
            training.columns,
            classes,
            voters.index,
            partition.pool,
            partition.folds,
            searches,
            plugins,
            ConvertedPool(partition.pool, training.columns, voters.X),
        )
        self.named_estimators_ = Bunch(**partition.pool.models)
        self.estimators_ = list(partition.pool.models.values())
        self.X_k_, self.y_k_ = (None, None) if train is None else (train.X, train.y)
        self.X_l_, self.y_l_ = voters.X, voters.y
        self.pred_l_ = layout.decode(np.asarray(voters.predictions))
        self.cv_ = partition.splitter
        parts = setup.components
        self.distance_, self.kernel_ = parts.distance, parts.kernel
        self.aggregator_, self.loss_ = parts.aggregator, parts.loss
        # The mean target, or the class shares: the answer where no voter is in reach.
        overall = [
            _mixcobra.aggregate(output, or_ones(voters.weights, len(voters))[None])[0]
            for output in outcomes(voters.y, classes)
        ]
        if classes is None:
            self.global_mean_ = self._each([float(mean[0]) for mean in overall])
        else:
            self.classes_, self.global_majority_class_ = classes, classes[overall[0].argmax()]
        self._set_attributes(setup)

    def _voters(
        self, training: Training, partition: FittedPartition, engine_params: EngineParams
    ) -> Voters:
        voters = Voters(partition.voters, training.classes, partition.pool.layout, partition.folds)
        voters.columns = training.columns
        # A stack has no use for a second copy of the predictions.
        voters.predictions_as_inputs = self.as_predictions_ and engine_params.method == "mix"
        if engine_params.normalizer == "max_abs":
            voters.reference = Rows(partition.sample, training.classes)
        return voters

    def _queries(self, X: Table, pred_X: Any, every_model: bool = False) -> Queries:
        fitted = self._engine()
        if self.as_predictions_:
            return fitted.queries(X, None, X if pred_X is None else pred_X, fitted.used)
        table = as_table(X, "X", not self._task.inputs)
        check_features(self, table, reset=False)
        wanted = list(range(len(fitted.pool.models))) if every_model else []
        return fitted.queries(X, table, pred_X, wanted or fitted.used, self.n_jobs)

    def _out_of_fold(self, X: Table, new_rows: NewRows) -> NewRows:
        fitted = self._engine()
        if self.y_k_ is None:
            return new_rows
        if not fitted.known_rows:
            fitted.known_rows = [
                KnownRows(table, as_columns(outcomes(y, fitted.classes)))
                for table, y in ((self.X_k_, self.y_k_), (self.X_l_, self.y_l_))
            ]
        (trained, voters), targets = fitted.known_rows, as_columns(new_rows.targets)
        X = as_table(X, "X", not self._task.inputs)
        if not (seen := trained.places(X, targets) >= 0).any():
            return new_rows
        places = voters.places(X, targets)
        predictions, voted = new_rows.predictions.copy(), places >= 0
        if voted.any():
            known = self.pred_l_[places[voted]]
            predictions[voted] = read_predictions(
                known, fitted.layout, None, classes=fitted.classes
            )
        return new_rows._replace(predictions=predictions, in_sample=seen & ~voted)

    def _evaluate(self, X: Table, pred_X: Any, overrides: Overrides | None = None) -> Floats:
        """One column for each output, or the class shares."""
        fitted, (inputs, predictions) = self._engine(), self._queries(X, pred_X)
        if len(predictions) == 1:
            return fitted.model.evaluate(inputs, predictions, overrides)
        shown = getattr(vars(self).get("optimizer_"), "show_process", True)
        with Progress(f"Predicting {len(predictions):,} rows", shown) as progress:
            if (backend := dask_backend(self.n_jobs)) is None:
                return fitted.model.evaluate(inputs, predictions, overrides, progress)
            workers = Workers(
                backend,
                Serialised(_mixcobra.Model, fitted.model.encode(), fitted.plugins),
                progress,
            )
            blocks = workers.blocks(len(predictions))
            jobs = [
                (None if inputs is None else inputs[rows], predictions[rows], overrides)
                for rows in blocks
            ]
            return np.concatenate(workers.call("evaluate", jobs))

    def transform(self, X: Table, pred_X: Any = None) -> Floats:
        """The base models' predictions, as scikit-learn's stacks give them.

        Parameters
        ----------
        X : table
        pred_X : predictions, optional
            The base predictions, instead of those of the fitted models.

        Returns
        -------
        ndarray of shape (queries, columns)
            Model after model, and valid as `pred_X`. Of two classes only the second is kept. A
            label that is a number stays itself, and any other is its position in `classes_`.
        """
        fitted, predictions = self._engine(), self._queries(X, pred_X, True).predictions
        return fitted.layout.as_numbers(predictions[:, fitted.shown_columns()], fitted.classes)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Labels:
        """The names of the columns of `transform`.

        Parameters
        ----------
        input_features : list of str, optional
            Only checked against the names seen in `fit`.

        Returns
        -------
        ndarray of str
        """
        fitted = self._engine()
        if input_features is not None:
            if np.size(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}"
                )
            if not np.array_equal(
                input_features, getattr(self, "feature_names_in_", input_features)
            ):
                raise ValueError("input_features is not equal to feature_names_in_")
        each = len(range(fitted.layout.width)[fitted.shown_columns()]) // len(fitted.layout.names)
        suffixes = [""] if each == 1 else list(map(str, range(each)))
        stem = type(self).__name__.lower()
        return np.array(
            [f"{stem}_{name}{suffix}" for name in fitted.layout.names for suffix in suffixes],
            dtype=object,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not self._task.inputs
        tags.target_tags.multi_output = self._task.predictions == "values"
        return tags

    def _sk_visual_block_(self) -> Any:
        """In a notebook, the base models stand side by side, as in scikit-learn's ensembles."""
        from sklearn.ensemble import VotingRegressor

        if self.__sklearn_is_fitted__():
            models = list(self._engine().pool.models.items()) or [
                (name, "given") for name in self._engine().layout.names
            ]
        else:
            models = [(member.label, member.source) for member in self._members()]
        return VotingRegressor(models)._sk_visual_block_()

    def __getstate__(self) -> dict[str, Any]:
        return pickling.state_of(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that a later release added keep their defaults.
        self.__dict__ = _defaults(self) | pickling.attributes_of(state, self._task)


class Regressor(RegressorMixin, ValueAnswers, Combiner):
    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The R², averaged over the outputs, which are matched by name.

        Parameters
        ----------
        X, y : table and targets
        sample_weight : vector, optional

        Returns
        -------
        float
        """
        targets = order_outputs(y, self._engine().layout.outputs, "y")
        return float(super().score(X, targets, sample_weight))


class Classifier(ClassifierMixin, ClassAnswers, ClassLearning, Combiner):
    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, for labels of any type.

        Parameters
        ----------
        X, y : table and labels
        sample_weight : vector, optional

        Returns
        -------
        float
        """
        from sklearn.metrics import accuracy_score

        predicted, truth = (code_labels(labels, self.classes_) for labels in (self.predict(X), y))
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))


def _defaults(estimator: object) -> dict[str, Any]:
    """Each parameter's default, also where a subclass's constructor leaves it to its parent's."""
    return {
        name: parameter.default
        for owner in reversed(type(estimator).__mro__)
        if "__init__" in vars(owner)
        for name, parameter in parameters_of_class(owner).items()
        if parameter.default is not parameter.empty
    }


def _is_fitted_state(name: str) -> bool:
    return name == "_fitted" or (name.endswith("_") and not name.startswith("__"))
