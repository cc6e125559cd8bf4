"""What the tests of untidy inputs share."""

import numpy as np
import pandas as pd
import pytest
from helpers import outputs, quick, target_for
from sklearn.base import BaseEstimator
from sklearn.datasets import make_friedman1

import mixcobra

STACK = mixcobra.LocalStackingRegressor


def friedman_frame(rows=300):
    X, y = make_friedman1(rows, n_features=5, noise=1, random_state=0)
    return pd.DataFrame(X, columns=list("abcde")), y


def answers(kind, X, y, X_new, settings=None, **arguments):
    """What a quick estimator predicts, with classes of `y` for a classifier."""
    model = quick(kind, **settings or {})
    return outputs(model.fit(X, target_for(model, y), **arguments), X_new)


def small_defaults(kind, **settings):
    """The default base models, with few trees."""
    model = quick(kind, estimators=None, **settings)
    for label, member in model._default_estimators():
        name = type(member.estimator).__name__
        if "Forest" in name or "Trees" in name:
            model.set_params(**{f"{label}__n_estimators": 5})
        elif "Boosting" in name:
            model.set_params(**{f"{label}__max_iter": 8})
        elif "LGBM" in name:
            model.set_params(**{f"{label}__n_estimators": 30})
    return model


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


class Untouchable(BaseEstimator):
    def fit(self, X, y):
        pytest.fail("a base model was fitted before the error was raised")
