"""The reference base models, their out-of-fold predictions, and greedy selection on them."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import File, Table

Floats = NDArray[np.float64]
#: The base models take most of a benchmark's time, and their predictions never change.
CACHE = Memory(os.environ.get("MIXCOBRA_BENCH_CACHE"), verbose=0)
#: The seeds that are reported. Recipes are developed on others, from 10 up.
SEEDS = tuple(range(5))


class Split(NamedTuple):
    """Predictions are rows by models, or rows by models by classes. Classes count from 0."""

    X: Floats
    y: NDArray[Any]
    P: Floats
    X_new: Floats
    y_new: NDArray[Any]
    P_new: Floats
    #: The processor time of cross-fitting and refitting the pool.
    seconds: float


def regressors(columns: int, seed: int) -> list[Any]:
    landmarks = Nystroem(gamma=0.3 / columns, n_components=300, random_state=seed)
    boosting = ensemble.HistGradientBoostingRegressor
    return [
        make_pipeline(StandardScaler(), RidgeCV()),
        make_pipeline(StandardScaler(), landmarks, RidgeCV()),
        ensemble.ExtraTreesRegressor(random_state=seed),
        boosting(random_state=seed),
        boosting(max_depth=3, max_iter=200, min_samples_leaf=10, random_state=seed),
    ]


def classifiers(seed: int) -> list[Any]:
    return [
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        make_pipeline(StandardScaler(), KNeighborsClassifier(15)),
        ensemble.ExtraTreesClassifier(random_state=seed),
        ensemble.RandomForestClassifier(random_state=seed),
        ensemble.HistGradientBoostingClassifier(max_iter=60, random_state=seed),
    ]


def cross_fit(X: Floats, y: Any, X_new: Floats, y_new: Any, seed: int, classify: bool) -> Split:
    models = classifiers(seed) if classify else regressors(X.shape[1], seed)
    folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=seed)
    method, start = "predict_proba" if classify else "predict", time.process_time()
    held_out = [cross_val_predict(model, X, y, cv=folds, method=method) for model in models]
    fitted = [model.fit(X, y) for model in models]
    seconds = time.process_time() - start
    new = [getattr(model, method)(X_new) for model in fitted]
    return Split(X, y, np.stack(held_out, 1), X_new, y_new, np.stack(new, 1), seconds)


@CACHE.cache
def split(table: Table | File, seed: int, classify: bool) -> Split:
    """A 75/25 split of the table, with the reference pool's predictions."""
    X, y = table.load()
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    X, X_new, y, y_new = train_test_split(X, y, random_state=seed, stratify=y if classify else None)
    return cross_fit(X, y, X_new, y_new, seed, classify)


def greedy_weights(P: Floats, loss: Callable[[Floats], float]) -> Floats:
    """Caruana and others (2004): 50 times, add the model that most lowers the average's loss."""
    total, picks, losses = np.zeros_like(P[:, 0]), [], []
    for size in range(1, 51):
        trials = [loss((total + P[:, model]) / size) for model in range(P.shape[1])]
        picks.append(int(np.argmin(trials)))
        losses.append(min(trials))
        total += P[:, picks[-1]]
    kept = picks[: int(np.argmin(losses)) + 1]
    return np.bincount(kept, minlength=P.shape[1]) / len(kept)
