"""Accuracy on real tables, against scikit-learn's stacking, and on two published models."""

import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from report import main
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor, StackingClassifier, StackingRegressor
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from tables import CLASSIFICATION, OTHER_REGRESSION, REGRESSION, Table

import mixcobra

Rows = Iterator[Sequence[str]]
SEEDS = tuple(range(5))
#: Brier scores on small tables are noisy. The recipes were developed on the seeds 10 to 19.
MORE_SEEDS = (*range(10), *range(20, 30))


def default_models(seed: int, X: Any, y: Any) -> list[tuple[str, Any]]:
    """MixCOBRA's six default base models, seeded and unfitted."""
    fitted = mixcobra.MixCOBRARegressor(max_iter=1, random_state=seed).fit(X[:20], y[:20])
    return [(name, clone(model)) for name, model in fitted.named_estimators_.items()]


def timed_fit(model: Any, X: Any, y: Any) -> float:
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def regression_run(table: Table, seed: int) -> dict[str, float]:
    X, y = table.load()
    X, X_new, y, y_new = train_test_split(X, y.astype(float), random_state=seed)
    six = default_models(seed, X, y)
    stack, local = StackingRegressor(six), mixcobra.LocalStackingRegressor(six, random_state=seed)
    result = {"fit time": timed_fit(local, X, y) / timed_fit(stack, X, y)}

    def rmse(predicted: Any) -> float:
        return float(np.sqrt(np.mean((predicted - y_new) ** 2)))

    # Out-of-fold predictions are shared, as cross_fit=5 would compute the same ones again.
    P, P_new = local.pred_l_, np.column_stack([model.predict(X_new) for model in local.estimators_])
    crossed, adaptive = (
        mixcobra.MixCOBRARegressor(optimizer=optimizer, random_state=seed).fit(
            X, y, pred_features=P
        )
        for optimizer in ("grid", "adaptive")
    )
    halved = mixcobra.MixCOBRARegressor(random_state=seed).fit(X, y)
    errors = {
        "Best single model": rmse(P_new[:, local.held_out_errors_["rmse"][:-1].argmin()]),
        "MixCOBRA": rmse(halved.predict(X_new)),
        "MixCOBRA, cross_fit": rmse(crossed.predict(X_new, P_new)),
        "LocalStacking": rmse(local.predict(X_new, P_new)),
        "LocalStacking, own models": rmse(
            mixcobra.LocalStackingRegressor(random_state=seed).fit(X, y).predict(X_new)
        ),
    }
    result |= {name: error / rmse(stack.predict(X_new)) for name, error in errors.items()}
    result["adaptive"] = (
        adaptive.optimization_outputs_["score"] / crossed.optimization_outputs_["score"]
    )
    return result


def classification_run(table: Table, seed: int) -> dict[str, float]:
    X, y = table.load()
    X, X_new, y, y_new = train_test_split(X, y, random_state=seed, stratify=y)
    crossed = mixcobra.MixCOBRAClassifier(cross_fit=5, random_state=seed).fit(X, y)
    stack = StackingClassifier(
        [(name, clone(model)) for name, model in crossed.named_estimators_.items()]
    ).fit(X, y)

    def brier(model: Any) -> float:
        return float(
            ((model.predict_proba(X_new) - (y_new[:, None] == model.classes_)) ** 2)
            .sum(axis=1)
            .mean()
        )

    models = {
        "Best single model": crossed.estimators_[crossed.held_out_errors_["brier"][:-1].argmin()],
        "CombinedClassifier": mixcobra.CombinedClassifier(random_state=seed).fit(X, y),
        "MixCOBRA": mixcobra.MixCOBRAClassifier(random_state=seed).fit(X, y),
        "MixCOBRA, cross_fit": crossed,
    }
    return {name: brier(model) / brier(stack) for name, model in models.items()}


@functools.cache
def runs(
    run: Callable[[Table, int], dict[str, float]],
    tables: tuple[Table, ...],
    seeds: tuple[int, ...] = SEEDS,
) -> pd.DataFrame:
    """One line for each table and seed. Each runs on one core."""
    results = Parallel(-1)(delayed(run)(table, seed) for table in tables for seed in seeds)
    return pd.DataFrame(results, index=np.repeat([table.name for table in tables], len(seeds)))


def geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))


def by_table(results: pd.DataFrame) -> Rows:
    yield "Table", *results.columns
    for name in results.index.unique():
        yield name, *(f"{value:.3f}" for value in geometric_mean(results.loc[name]))
    yield "**Geometric mean**", *(f"**{value:.3f}**" for value in geometric_mean(results))


def voting_regression() -> Rows:
    return by_table(runs(regression_run, tuple(REGRESSION)).iloc[:, 1:6])


def other_tables() -> Rows:
    return by_table(runs(regression_run, tuple(OTHER_REGRESSION)).iloc[:, 1:6])


def voting_classification() -> Rows:
    return by_table(runs(classification_run, tuple(CLASSIFICATION), MORE_SEEDS))


def costs() -> Rows:
    results = runs(regression_run, tuple(REGRESSION))
    times = results["fit time"].groupby(level=0).agg(geometric_mean)
    yield "Ratio", "Geometric mean", "Worst"
    yield (
        "LocalStacking's fit time over Stacking's, by table",
        f"{geometric_mean(times):.2f}",
        f"{times.max():.2f}",
    )
    yield (
        "The adaptive search's score over the default grid's, by run",
        f"{geometric_mean(results['adaptive']):.5f}",
        f"{results['adaptive'].max():.5f}",
    )


def published_run(model: int, seed: int) -> list[float]:
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (800 if model == 1 else 600, 50))
    if model == 1:
        y = X[:, 0] ** 2 + np.exp(-(X[:, 1] ** 2))
    else:
        y = 1.0 * (
            X[:, 0]
            + X[:, 3] ** 3
            + X[:, 8]
            + np.sin(X[:, 11] * X[:, 17])
            + random.normal(0, 0.1, len(X))
            > 0.38
        )
    X, X_new, y, y_new = train_test_split(X, y, train_size=0.8, random_state=seed)
    # The tree and the forest follow R's defaults, which the papers used.
    forest = RandomForestRegressor(min_samples_leaf=5, max_features=1 / 3)
    models = [
        LassoCV(),
        RidgeCV(),
        KNeighborsRegressor(),
        DecisionTreeRegressor(min_samples_leaf=7),
        forest,
    ]
    ensembles = (
        mixcobra.COBRARegressor(models, random_state=seed),
        mixcobra.GradientCOBRA(models, distance="sqeuclidean", n_jobs=1, random_state=seed),
    )
    return [
        float(np.mean((ensemble.fit(X, y).predict(X_new) - y_new) ** 2)) for ensemble in ensembles
    ]


def published() -> Rows:
    yield "Model", "Estimator", "Test MSE (sd)", "Published (sd)", "Within one sd or better"
    for model, references in {
        1: [(0.0259, 0.0036), (0.018, 0.002)],
        8: [(0.1021, 0.0155), (0.091, 0.011)],
    }.items():
        errors = np.array(Parallel(-1)(delayed(published_run)(model, seed) for seed in range(30)))
        for name, ours, (mean, sd) in zip(
            ("COBRARegressor", "GradientCOBRA"), errors.T, references, strict=True
        ):
            yield (
                str(model),
                name,
                f"{ours.mean():.4f} ({ours.std():.4f})",
                f"{mean} ({sd})",
                "yes" if ours.mean() <= mean + sd else "**no**",
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"  # for joblib's workers
    sections = [published, voting_classification, voting_regression, costs, other_tables]
    main("accuracy.md", {section.__name__: section for section in sections}, __doc__)
