"""Does a local stack trust the right model for each row, and what does `max_models` cost it?"""

from typing import Any

import numpy as np
import pandas as pd
import report
from blending import Lines, rmse
from lightgbm import LGBMRegressor
from pools import CACHE, SEEDS, Floats, Split
from scipy.stats import gmean
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.preprocessing import scale
from tables import BLEND_REGRESSION

from mixcobra import LocalStackingRegressor

TABLES = {table.name: table for table in BLEND_REGRESSION}
CLUSTERS, BLENDED_ROWS = 6, 500
LEVELS, BOOSTERS = 100, 32


def blend(data: Split, seed: int, **settings: Any) -> LocalStackingRegressor:
    model = LocalStackingRegressor(random_state=seed, **settings)
    return model.fit(data.X, data.y, pred_features=data.P)


def error(model: LocalStackingRegressor, data: Split) -> float:
    return rmse(data.y_new, model.predict(data.X_new, data.P_new))


@CACHE.cache
def clustered(name: str, seed: int) -> tuple[Split, Floats]:
    """One booster for each k-means cluster, and the right one's predictions for the test rows."""
    X, y = TABLES[name]._replace(rows=12_000).load()
    y = y.astype(float)
    cluster = KMeans(CLUSTERS, random_state=seed).fit_predict(scale(X))
    order = np.random.default_rng(seed).permutation(len(y))
    blended, new, train = np.split(order, [BLENDED_ROWS, BLENDED_ROWS + len(y) // 4])
    P = np.empty((len(y), CLUSTERS))
    for own in range(CLUSTERS):
        rows = train[cluster[train] == own]
        P[:, own] = (
            HistGradientBoostingRegressor(random_state=seed).fit(X[rows], y[rows]).predict(X)
        )
    data = Split(X[blended], y[blended], P[blended], X[new], y[new], P[new], 0.0)
    return data, P[new, cluster[new]]


@CACHE.cache
def deskit_error(name: str, seed: int) -> float:
    from deskit.des.lwsei import LWSEI

    def named(P: Floats) -> dict[str, Floats]:
        return {str(model): column for model, column in enumerate(P.T)}

    data = clustered(name, seed)[0]
    center, spread = data.X.mean(axis=0), data.X.std(axis=0).clip(1e-12)
    rival = LWSEI(task="regression", k=50, preset="exact")
    rival.fit((data.X - center) / spread, data.y, named(data.P))
    return rmse(data.y_new, rival.predict((data.X_new - center) / spread, named(data.P_new)))


def specialists() -> Lines:
    def trial(name: str, seed: int) -> list[float]:
        data, right = clustered(name, seed)
        errors = error(blend(data, seed), data), deskit_error(name, seed)
        return [own / rmse(data.y_new, right) for own in errors]

    yield "RMSE over the right specialist's", "Local stack", "deskit's `LWSEI(k=50)`"
    for name in ("casp", "Computers", "diamonds", "compactiv"):
        yield name, *(f"{own:.3f}" for own in gmean([trial(name, seed) for seed in SEEDS]))


def by_category(rows: int, seed: int) -> tuple[Split, Floats]:
    """Four models see a signal that no input shows, and each level's best one has an eighth of
    the others' noise. Also returns that one's predictions for the test rows."""
    random, count = np.random.default_rng(seed), rows + 5000
    level, signal = random.integers(LEVELS, size=count), 5 * random.normal(size=count)
    best = random.integers(4, size=LEVELS)[level]
    noise = np.where(np.arange(4) == best[:, None], 0.5, 4.0) * random.normal(size=(count, 4))
    X: Any = pd.DataFrame(random.normal(size=(count, 3)), columns=list("abc"))
    X["shop"] = [f"shop {own}" for own in level]
    y, P = signal + random.normal(size=count), signal[:, None] + noise
    data = Split(X[:rows], y[:rows], P[:rows], X[rows:], y[rows:], P[rows:], 0.0)
    return data, P[np.arange(count), best][rows:]


def categories() -> Lines:
    def trial(rows: int, seed: int) -> float:
        data, right = by_category(rows, seed)
        return error(blend(data, seed), data) / rmse(data.y_new, right)

    yield f"Rows, in {LEVELS} categories", "RMSE over that of each category's best model"
    for rows in (1000, 2000, 5000):
        yield f"{rows:,}", f"{gmean([trial(rows, seed) for seed in SEEDS]):.3f}"


@CACHE.cache
def tuned_boosters(name: str) -> Split:
    """The trials of a random search, with five-fold out-of-fold predictions."""
    X, y = TABLES[name].load()
    X, X_new, y, y_new = train_test_split(X, y.astype(float), random_state=0)
    random, folds = np.random.default_rng(0), KFold(5, shuffle=True, random_state=0)
    P, P_new = np.empty((len(y), BOOSTERS)), np.empty((len(y_new), BOOSTERS))
    for trial in range(BOOSTERS):
        booster = LGBMRegressor(
            learning_rate=np.exp(random.uniform(np.log(0.03), np.log(0.2))),
            n_estimators=int(random.integers(80, 250)),
            num_leaves=int(2 ** random.uniform(2, 5)),
            min_child_samples=int(random.integers(3, 30)),
            colsample_bytree=random.uniform(0.4, 1),
            extra_trees=bool(random.integers(2)),
            random_state=trial,
            n_jobs=1,
            verbose=-1,
        )
        P[:, trial] = cross_val_predict(booster, X, y, cv=folds)
        P_new[:, trial] = booster.fit(X, y).predict(X_new)
    return Split(X, y, P, X_new, y_new, P_new, 0.0)


def max_models() -> Lines:
    limits, ratios = (1, 3, 5), []
    yield (
        "RMSE over the full blend's",
        *(f"`max_models={most}`" for most in limits),
        "Models it uses",
    )
    for name in ("concrete", "Computers", "diamonds", "airfoil", "Wage", "quakes"):
        data = tuned_boosters(name)
        full, *limited = (blend(data, 0, max_models=most) for most in (BOOSTERS, *limits))
        ratios.append([error(own, data) / error(full, data) for own in limited])
        yield name, *(f"{own:.3f}" for own in ratios[-1]), str(len(full.used_models_))
    yield "**Geometric mean**", *(f"{own:.3f}" for own in gmean(ratios)), ""


SECTIONS = {"specialists": specialists, "categories": categories, "max-models": max_models}

if __name__ == "__main__":
    report.main("blending.md", SECTIONS, __doc__)
