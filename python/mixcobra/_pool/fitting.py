"""Fits the base models, and reads their predictions."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from joblib.parallel import parallel_config
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from .._data import Layout, Sample, Table, Training
from .._data.arrays import Floats, Labels, as_floats, code_labels, one_hot
from ..core.wrappers import CodedClassifier
from .folds import Pair
from .fork import fork_safe
from .jobs import run_jobs
from .leaks import memorised
from .members import Member, build, is_frozen, require_type
from .partition import Partition, SplitSettings
from .routing import counted_rows, fit_routed, parts

#: Fewer queries than this are not worth a thread for each model.
_PARALLEL_QUERIES = 2000


@contextlib.contextmanager
def _calling(label: str, action: str) -> Iterator[None]:
    """Surrounds a call of a base model. Its errors keep their type, and gain its label."""
    try:
        # A forest needs shared memory to predict, which joblib refuses under prefer="processes".
        with parallel_config(prefer=None):
            yield
    except Exception as error:
        context = f"the base model {label} failed {action}"
        if len(error.args) <= 1:
            error.args = (": ".join([context, *map(str, error.args)]),)
        if context not in str(error):
            error.add_note(context)
        raise


@dataclass(frozen=True)
class Pool:
    """Base models by label. It has none where the predictions were given."""

    models: dict[str, Any]
    layout: Layout
    classes: Labels | None

    @fork_safe
    def predict(self, X: Table, n_jobs: int | None) -> Floats:
        """The models' predictions, as `layout` describes them."""
        if X.shape[0] < _PARALLEL_QUERIES:
            return np.hstack([self.read(label, model, X) for label, model in self.models.items()])
        jobs = (delayed(self.read)(label, model, X) for label, model in self.models.items())
        return np.hstack(Parallel(n_jobs, prefer="threads", require="sharedmem")(jobs))

    def read(self, label: str, model: Any, X: Table) -> Floats:
        """One fitted model's columns."""
        rows, classes = X.shape[0], self.classes
        soft = self.layout.kind == "probabilities" and hasattr(model, "predict_proba")
        with _calling(label, "to predict"):
            answer = model.predict_proba(X) if soft else model.predict(X)
        if classes is None:
            return _checked(label, answer, rows, self.layout.width // len(self.layout.names))
        if self.layout.kind == "labels":
            vocabulary = np.fromiter(self.layout.vocabulary, object)
            return _checked(label, _codes(label, model, answer, vocabulary), rows, 1)
        if soft:
            model_classes = getattr(model, "classes_", classes)
            given = _checked(label, answer, rows, len(model_classes))
            places = _codes(label, model, model_classes, classes)
            shares = np.zeros((rows, len(classes)))
            shares[:, places[places >= 0]] = given[:, places >= 0]
        else:
            places = _codes(label, model, answer, classes)
            shares = _checked(label, one_hot(places, len(classes)), rows, len(classes))
        if (places < 0).any():
            # Condition on y's classes. A row that gives them all zero becomes uniform.
            shares += 1e-300
            shares /= shares.sum(axis=1, keepdims=True)
        return shares


@dataclass(frozen=True)
class FittedPartition(Partition):
    """A partition with its fitted base models. The voters have their `predictions`."""

    pool: Pool


def fit_pool(
    members: list[Member],
    training: Training,
    splits: SplitSettings,
    n_jobs: int | None,
    report: Callable[[float], None] | None = None,
) -> FittedPartition:
    """Splits the rows and fits the base models. All checks come before the first fit."""
    partition = splits.partition(training)
    voters = partition.voters
    if training.layout is None:
        templates = build(members, training, splits.seed)
        pool = Pool({}, _layout(templates, training), training.classes)
        for label, model in templates.items():
            if is_frozen(model):
                _require_unseen(pool, label, model, training.explicit or training.sample)
        thread_safe = all(member.default for member in members if member.label in templates)
        pool, predictions = _fit_all(pool, templates, partition, n_jobs, thread_safe, report)
        voters = replace(voters, predictions=predictions)
    elif unused := training.sample.params.keys() - {"groups"}:
        raise TypeError(f"fit got the parameter {unused.pop()!r}, but fits no base model")
    else:
        pool = Pool({}, training.layout, training.classes)
    return FittedPartition(**vars(replace(partition, voters=voters)), pool=pool)


def _layout(templates: dict[str, Any], training: Training) -> Layout:
    names, kind, classes = list(templates), training.task.predictions, training.classes
    if classes is None:
        return Layout(names, kind, len(names) * training.sample.y[0].size).with_outputs(
            training.outputs
        )
    if kind == "probabilities":
        return Layout(names, kind, len(names) * len(classes))
    frozen = [getattr(model, "classes_", []) for model in templates.values() if is_frozen(model)]
    known = [label for labels in (classes, *frozen) for label in np.asarray(labels).tolist()]
    return Layout(names, kind, len(names), list(dict.fromkeys(known)))


@fork_safe
def _require_unseen(pool: Pool, label: str, model: Any, voters: Sample) -> None:
    classes, truth = pool.classes, voters.y.reshape(len(voters), -1)
    if classes is not None:
        if (code_labels(getattr(model, "classes_", classes), classes) < 0).all():
            raise ValueError(f"the frozen model {label} knows none of y's classes, {classes}")
        pool = replace(pool, layout=replace(pool.layout, kind="probabilities"))
        truth = one_hot(code_labels(voters.y, classes), len(classes))
    predict = functools.partial(pool.read, label, model)
    if memorised(model.estimator, predict, voters.X, truth, classes is not None):
        raise ValueError(
            f"the predictions of the frozen model {label} reproduce y, so they are not held out: "
            "fit on rows that it was not trained on, or pass it unfrozen"
        )


def _fit_all(
    pool: Pool,
    templates: dict[str, Any],
    partition: Partition,
    n_jobs: int | None,
    thread_safe: bool,
    report: Callable[[float], None] | None,
) -> tuple[Pool, Floats]:
    """The pool with its fitted models, and the voters' predictions."""
    train, folds = cast("Sample", partition.train), partition.cross_fit_folds
    jobs = [
        functools.partial(_fit, pool, label, template, train, fold)
        for label, template in templates.items()
        for fold in (None, *folds)
    ]
    results = run_jobs(jobs, n_jobs, thread_safe, report)
    step = 1 + len(folds)
    pool = replace(pool, models=dict(zip(templates, results[::step], strict=True)))
    if not folds:
        return pool, pool.predict(partition.voters.X, n_jobs)
    stacked = np.hstack(
        [np.vstack(results[start + 1 : start + step]) for start in range(0, len(results), step)]
    )
    held_out = np.concatenate([rows for _, rows in folds])
    _, first, places, counts = np.unique(held_out, True, True, True)
    if pool.layout.kind == "labels" or counts.max() == 1:
        return pool, stacked[first]
    # Repeated folds: the mean of a row's predictions.
    sums = np.zeros((len(first), stacked.shape[1]))
    np.add.at(sums, places, stacked)
    return pool, sums / counts[:, None]


@fork_safe
def _fit(pool: Pool, label: str, template: Any, sample: Sample, fold: Pair | None) -> Any:
    """The model fitted on all of `sample`, or its predictions for a fold's held-out rows."""
    model = template
    if not is_frozen(template):
        rows = counted_rows(template, sample if fold is None else sample.take(fold[0]))
        with _calling(label, "to fit" if fold is None else "to fit a fold of cross_fit"):
            if pool.classes is None:
                model = fit_routed(clone(template, safe=False), rows.X, rows.y, rows.params)
            else:
                model = _fit_classifier(template, rows, pool.classes)
        # A model without tags may show that it is a classifier only once it is fitted.
        require_type(label, model, pool.classes is not None)
    return model if fold is None else pool.read(label, model, sample.take(fold[1]).X)


def _fit_classifier(template: Any, rows: Sample, all_classes: Labels) -> Any:
    """Fits on the labels, or on their codes if the model refuses the labels."""
    classes, codes, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
    if len(classes) == 1:
        from sklearn.dummy import DummyClassifier

        return CodedClassifier(DummyClassifier().fit(codes, codes), classes)

    def fitted(y: Labels) -> Any:
        model = clone(template, safe=False)
        for part in parts(model) if y is codes or counts.min() < 2 else ():
            # Boosting's own stratified split needs two rows of each class.
            if counts.min() < 2 and getattr(part, "early_stopping", None) == "auto":
                part.early_stopping = False
            if y is codes and isinstance(by_label := getattr(part, "class_weight", None), dict):
                if unknown := [label for label in by_label if label not in all_classes.tolist()]:
                    raise ValueError(f"class_weight names {unknown[0]!r}, not a class of y")
                part.class_weight = dict(enumerate(by_label.get(label, 1.0) for label in classes))
        return fit_routed(model, rows.X, y, rows.params)

    try:
        return fitted(rows.y)
    except ValueError:
        # XGBoost takes only the labels 0, 1, ..., and scikit-learn no intervals or periods.
        if rows.y.dtype.kind in "iu" and np.array_equal(rows.y, codes):
            raise
        return CodedClassifier(fitted(codes), classes)


def _codes(label: str, model: Any, labels: Any, classes: Labels) -> Any:
    """The labels' positions in `classes`. Only a frozen model may give another, coded -1."""
    labels = np.ravel(labels)
    codes = code_labels(labels, classes)
    if (codes < 0).any() and not is_frozen(model):
        raise ValueError(f"the base model {label} gives {labels[codes < 0][0]!r}, not a class of y")
    return codes


def _checked(label: str, predictions: Any, rows: int, columns: int) -> Floats:
    values = as_floats(predictions, f"the predictions of {label}")
    if values.size != rows * columns:
        raise ValueError(f"the base model {label} predicted shape {values.shape} for {rows} rows")
    if not np.isfinite(values).all():
        raise ValueError(f"the base model {label} predicted NaN or infinity")
    return values.reshape(rows, columns)
