"""Linear and logistic models, and constants."""

from typing import Any

import numpy as np

from .chain import Chain, Unsupported
from .registry import CLASSES, NUMBERS, from_log_odds


@NUMBERS.register(
    "sklearn",
    """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso LassoCV
    LassoLars LassoLarsCV LassoLarsIC LinearRegression LinearSVR MultiTaskElasticNet
    MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
    OrthogonalMatchingPursuitCV QuantileRegressor Ridge RidgeCV SGDRegressor TheilSenRegressor""",
)
def _linear(model: Any, chain: Chain) -> None:
    chain.require_numbers()
    chain.linear(model.coef_, model.intercept_)


@NUMBERS.register("sklearn", "GammaRegressor PoissonRegressor TweedieRegressor")
def _generalised(model: Any, chain: Chain) -> None:
    _linear(model, chain)
    link = getattr(model, "link", "log")
    if link == "log" or (link == "auto" and model.power > 0):
        chain.add("Apply", "Exp")


@CLASSES.register(
    "sklearn",
    """LinearDiscriminantAnalysis LinearSVC LogisticRegression LogisticRegressionCV Perceptron
    RidgeClassifier RidgeClassifierCV""",
)
def _logistic(model: Any, chain: Chain, probabilities: bool) -> None:
    _linear(model, chain)
    from_log_odds(chain, probabilities)


@CLASSES.register("sklearn", "SGDClassifier")
def _one_against_rest(model: Any, chain: Chain, probabilities: bool) -> None:
    if probabilities and model.loss != "log_loss":
        raise Unsupported(f"SGDClassifier's probabilities under {model.loss} are not logistic")
    _linear(model, chain)
    from_log_odds(chain, probabilities and len(model.classes_) == 2)
    if probabilities and len(model.classes_) > 2:
        chain.add("Apply", "Logistic")
        chain.add("Normalise")


@NUMBERS.register("mixcobra", "MeanRegressor")
def _mean(model: Any, chain: Chain) -> None:
    _constant(model.mean_, chain)


@NUMBERS.register("sklearn", "DummyRegressor")
def _dummy(model: Any, chain: Chain) -> None:
    _constant(model.constant_, chain)


@CLASSES.register("sklearn", "DummyClassifier")
def _prior(model: Any, chain: Chain, probabilities: bool) -> None:
    if model.strategy != "prior":
        raise Unsupported(f"its DummyClassifier has the strategy {model.strategy}")
    _constant(model.class_prior_, chain)


def _constant(values: Any, chain: Chain) -> None:
    chain.read([(0, {"Indicators": 1})], 1)
    chain.linear(np.zeros(np.size(values)), values)
