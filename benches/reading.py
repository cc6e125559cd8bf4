"""Reading large frames beside scikit-learn's encoders, and the default fits on a large table."""

import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from report import duration, main, peak_mebibytes, seconds
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from threadpoolctl import threadpool_limits

import mixcobra

Rows = Iterator[Sequence[str]]
LARGE = 200_000
ESTIMATORS = [
    "MixCOBRARegressor",
    "GradientCOBRA",
    "COBRARegressor",
    "LocalStackingRegressor",
    "MixCOBRAClassifier",
    "CombinedClassifier",
    "LocalStackingClassifier",
]


def mixed_frame(rows: int) -> pd.DataFrame:
    """Twenty columns: ten of floats with gaps, two of integers, two of dates, six of text."""
    random = np.random.default_rng(0)
    floats = np.where(
        random.uniform(size=(10, rows)) < 0.02, np.nan, random.normal(size=(10, rows))
    )
    columns: dict[str, Any] = {f"float {place}": own for place, own in enumerate(floats)}
    for place in range(2):
        columns[f"integer {place}"] = random.integers(0, 1000, rows)
        columns[f"date {place}"] = random.integers(0, 10**9, rows).astype("M8[s]")
    for place, count in enumerate((2, 3, 5, 8, 12, 20)):
        names = np.array([f"level {level}" for level in range(count)], dtype=object)
        columns[f"text {place}"] = names[random.integers(0, count, rows)]
    return pd.DataFrame(columns)


def column_transformer(frame: pd.DataFrame) -> Any:
    def named(*kinds: str) -> list[str]:
        return [name for name in frame if name.startswith(kinds)]

    return make_column_transformer(
        (SimpleImputer(), named("float", "integer")),
        (FunctionTransformer(lambda dates: dates.astype("int64")), named("date")),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), named("text")),
    )


def traced_peak(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def reading() -> Rows:
    yield (
        "Rows",
        "`TableEncoder`, pandas",
        "polars",
        "`ColumnTransformer`",
        "Memory beside the result",
    )
    for rows in (100_000, 1_000_000):
        frame = mixed_frame(rows)
        tables = frame, pl.from_pandas(frame), frame
        encoders = mixcobra.TableEncoder(), mixcobra.TableEncoder(), column_transformer(frame)
        jobs = [
            lambda encoder=encoder, table=table: encoder.fit_transform(table)
            for encoder, table in zip(encoders, tables, strict=True)
        ]
        times = [duration(seconds(job)) for job in jobs]
        yield f"{rows:,}", *times, f"{traced_peak(jobs[0]) / 2**20:.0f} MiB"


def large_fit(name: str) -> None:
    """Prints the fit's seconds, its peak memory in MiB and its score. Forests get one core."""
    X, y = make_friedman1(LARGE + 2000, noise=1, random_state=0)
    forests = {kind.__name__: kind for kind in (RandomForestRegressor, RandomForestClassifier)}
    model = forests[name](10) if name in forests else getattr(mixcobra, name)()
    y = y > 14 if is_classifier(model) else y
    start = time.perf_counter()
    with threadpool_limits(1 if name in forests else None):
        model.set_params(random_state=0).fit(X[:LARGE], y[:LARGE])
    elapsed, peak = time.perf_counter() - start, peak_mebibytes()
    print(elapsed, peak, model.score(X[LARGE:], y[LARGE:]))


def large_fits() -> Rows:
    def measured(name: str) -> list[float]:
        # A process of its own, so that the peak is this fit's.
        printed = subprocess.check_output([sys.executable, __file__, "--fit", name], text=True)
        return [float(word) for word in printed.split()]

    forest = {kind: measured(f"RandomForest{kind}")[0] for kind in ("Regressor", "Classifier")}
    yield "Estimator", "Fit", "Over a forest of 10 trees", "Peak memory", "R² or accuracy"
    for name in ESTIMATORS:
        elapsed, peak, score = measured(name)
        ratio = elapsed / forest["Classifier" if "Classifier" in name else "Regressor"]
        yield (
            f"`{name}`",
            duration(elapsed),
            f"{ratio:.1f}",
            f"{peak:,.0f} MiB",
            f"{score:.3f}",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--fit"]:
        large_fit(sys.argv[2])
    else:
        main("tables.md", {section.__name__: section for section in (reading, large_fits)}, __doc__)
