"""Quick versions of the estimators, and small problems with ready-made predictions."""

import numpy as np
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
