"""Quick versions of the estimators, and small problems with ready-made predictions."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import mixcobra

MIX = mixcobra.MixCOBRARegressor
REGRESSORS = [MIX, mixcobra.GradientCOBRA, mixcobra.COBRARegressor, mixcobra.LocalStackingRegressor]
VOTING_CLASSIFIERS = [mixcobra.MixCOBRAClassifier, mixcobra.CombinedClassifier]
CLASSIFIERS = [*VOTING_CLASSIFIERS, mixcobra.LocalStackingClassifier]
STACKS = [mixcobra.LocalStackingRegressor, mixcobra.LocalStackingClassifier]
ESTIMATORS = REGRESSORS + CLASSIFIERS


def quick(kind=MIX, **settings):
    trees = {"max_depth": 4}
    if kind in CLASSIFIERS:
        models = ["gaussian_nb", ("decision_tree_classifier", trees), "ridge_classifier"]
    else:
        models = ["linear_regression", ("decision_tree_regressor", trees), "k_neighbors_regressor"]
    grid = {} if kind in STACKS else {"max_iter": 24}
    return kind(**{"estimators": models, "random_state": 0, "n_jobs": 1, **grid, **settings})


def target_for(model, y):
    """`y` itself for a regressor, and three classes of it for a classifier."""
    return np.digitize(y, np.quantile(y, [0.3, 0.7])) if is_classifier(model) else y


def outputs(model, *args, **kwargs):
    return (model.predict_proba if is_classifier(model) else model.predict)(*args, **kwargs)


def scores(model):
    return model.optimization_outputs_["history"]["score"].to_numpy()


def problem(rows, seed=0):
    """X, y, and the predictions of three noisy models."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    signal = np.sin(2 * X[:, 0]) + X[:, 1]
    return (
        X,
        signal + 0.3 * random.normal(size=rows),
        signal[:, None] + 0.3 * random.normal(size=(rows, 3)),
    )


def untidy_frame():
    """The 80 rows of `problem`, with gaps, text, categories and dates."""
    X = problem(80)[0]
    columns = {
        "a": np.where(np.arange(80) % 9 == 4, np.nan, X[:, 0]),
        "town": np.where(np.arange(80) % 11 == 3, None, np.where(X[:, 1] > 0, "Ayr", "Ely")),
        "grade": pd.Categorical(np.digitize(X[:, 2], [-0.5, 0.5])),
        "rooms": pd.array([None, 1, 2, 3, 4] * 16, "Int64"),
        "sold": pd.date_range("2020-01-01", periods=80),
    }
    return pd.DataFrame(columns, [f"row {number}" for number in range(80)])


def all_answers(model, X, P):
    """Whatever an estimator and its stored model both answer, as arrays by name."""
    found = vars(model.explain(X, 3, P))
    answers = {
        name: np.asarray(own)
        for name, own in (found | found["terms"]).items()
        if name != "terms" and own is not None
    }
    answers["predict"] = model.predict(X, P)
    if getattr(model, "classes_", None) is None:
        return answers | {"interval": model.predict_interval(X, 0.8, P)}
    return answers | {"proba": model.predict_proba(X, P), "set": model.predict_set(X, 0.8, P)}
