"""Models that hold other models."""

import functools
from collections.abc import Callable
from typing import Any

from ..core.wrappers import GRID, LARGEST
from .chain import Chain, Unsupported
from .registry import CLASSES, NUMBERS, convert, convert_classifier


def _holder(package: str, names: str, prepare: Callable[[Any, Chain], Any]) -> None:
    """Registers models that answer as the one that `prepare` returns, after its steps."""

    @NUMBERS.register(package, names)
    def numbers(model: Any, chain: Chain) -> None:
        convert(prepare(model, chain), chain)

    @CLASSES.register(package, names)
    def classes(model: Any, chain: Chain, probabilities: bool) -> None:
        convert_classifier(prepare(model, chain), chain, probabilities)


def _pipeline(pipeline: Any, chain: Chain) -> Any:
    for _, step in pipeline.steps[:-1]:
        convert(step, chain)
    return pipeline.steps[-1][1]


def _standardized(model: Any, chain: Chain) -> Any:
    convert(model.encoder_, chain)
    if model.limits_ is not None:
        chain.by_column("Compress", model.limits_)
    chain.by_column("Multiply", model.stretch_)
    chain.clip(-LARGEST, LARGEST)
    chain.by_column("Multiply", 1 / GRID)
    chain.add("Apply", "Round")
    chain.by_column("Multiply", GRID)
    return model.estimator_


_holder("sklearn", "Pipeline", _pipeline)
_holder("sklearn", "FrozenEstimator", lambda model, _: model.estimator)
_holder(
    "sklearn",
    "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV",
    lambda search, _: search.best_estimator_,
)
_holder("mixcobra", "CodedClassifier", lambda model, _: model.estimator)
_holder("mixcobra", "StandardizedClassifier", _standardized)


@NUMBERS.register("mixcobra", "StandardizedRegressor")
def _standardized_regressor(model: Any, chain: Chain) -> None:
    convert(_standardized(model, chain), chain)
    chain.by_column("Multiply", model.spread_)
    chain.by_column("Add", model.center_)


@NUMBERS.register("sklearn", "MultiOutputRegressor")
def _outputs(model: Any, chain: Chain) -> None:
    chain.join([functools.partial(convert, member) for member in model.estimators_])


@NUMBERS.register("sklearn", "VotingRegressor")
def _voting(model: Any, chain: Chain) -> None:
    if len(model.estimators_) < len(model.estimators):
        raise Unsupported("its VotingRegressor has dropped models")
    chain.mean([functools.partial(convert, member) for member in model.estimators_], model.weights)
