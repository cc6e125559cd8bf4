"""Measures `ForecastBlender` on real panels, on random walks, and at scale.

Set MIXCOBRA_BENCH_CACHE to a folder to keep statsforecast's backtests, which take 7 minutes.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import report
from pools import SEEDS, Floats, greedy_weights
from scipy.stats import gmean

from mixcobra import ForecastBlender

MODELS = ["AutoETS", "Theta", "SeasonalNaive", "RWD", "Naive"]
Rows = Iterator[Sequence[str]]


def scaled_greedy(forecasts: Floats, y: Floats, scale: Floats) -> Floats:
    """Greedy selection on the absolute errors over each series' MASE scale."""
    errors = np.asfortranarray((forecasts - y[:, None]) / scale[:, None])
    return greedy_weights(errors, lambda error: float(np.abs(error).mean()))


def interval_score(lower: pd.Series, upper: pd.Series, test: pd.DataFrame) -> float:
    """Winkler's score of 80% intervals, over each series' MASE scale."""
    missed = (lower - test["y"]).clip(lower=0) + (test["y"] - upper).clip(lower=0)
    return float(((upper - lower + 10 * missed) / test["scale"]).mean())


def measure(table: pd.DataFrame, learned: int) -> tuple[list[float], list[str]]:
    """Ratios to the rivals and ranges of coverage, on the window after the `learned` ones."""
    table = table.assign(step=table["ds"] - table["cutoff"])
    window = table.groupby("unique_id")["cutoff"].rank(method="dense")
    train, test = table[window <= learned], table[window == learned + 1]
    found = ForecastBlender(MODELS).fit(train).predict(test, level=[80])
    lower, upper = found["blend-lo-80"], found["blend-hi-80"]

    def mase(forecast: pd.Series) -> float:
        return float(((forecast - test["y"]).abs() / test["scale"]).mean())

    weights = scaled_greedy(*(train[name].to_numpy() for name in (MODELS, "y", "scale")))
    rival, mean = mase(test[MODELS] @ weights), test[MODELS].mean(axis=1)
    own = min(interval_score(test[f"{m}-lo-80"], test[f"{m}-hi-80"], test) for m in MODELS)
    # Split conformal around the mean: for each horizon, the scaled errors of all series.
    errors = (train[MODELS].mean(axis=1) - train["y"]).abs() / train["scale"]
    bound = errors.groupby(train["step"]).quantile(0.8, interpolation="higher")
    reach = test["step"].map(bound) * test["scale"]
    score = interval_score(lower, upper, test)
    ratios = [mase(mean) / rival, mase(found["blend"]) / rival, score / own]
    ratios.append(score / interval_score(mean - reach, mean + reach, test))

    covered = test["y"].between(lower, upper)
    sizes = train["y"].abs().groupby(train["unique_id"]).mean().rank(method="first")
    groups = [test["unique_id"].map(pd.qcut(sizes, 4, False)), pd.qcut(test["step"], 3, False)]
    shares = [covered.groupby(group).mean() for group in groups]
    return ratios, [f"{share.min():.0%} to {share.max():.0%}" for share in shares]


def on_panels(names: Iterable[str], learned: int = 3) -> Rows:
    from backtests import backtests

    yield [
        "Panel",
        "Series",
        "The mean's MASE",
        "MASE",
        "Score to own bands",
        "Score to conformal",
        "Coverage by size",
        "Coverage by horizon",
    ]
    found = []
    for name in names:
        table = backtests(name)
        ratios, coverages = measure(table, learned)
        found.append(ratios)
        count = str(table["unique_id"].nunique())
        yield [name, count, *(f"{ratio:.3f}" for ratio in ratios), *coverages]
    yield ["Geometric mean", "", *(f"{ratio:.3f}" for ratio in gmean(found)), "", ""]


def main() -> Rows:
    from backtests import MAIN

    return on_panels(MAIN)


def earlier() -> Rows:
    from backtests import MAIN

    return on_panels(MAIN, learned=2)


def development() -> Rows:
    from backtests import DEVELOPMENT

    return on_panels(DEVELOPMENT)


def held_back() -> Rows:
    from backtests import HELD_BACK

    return on_panels(HELD_BACK)


def random_walks(series: int, windows: int, seed: int) -> pd.DataFrame:
    """Backtests of five simple models, 12 steps ahead, on random walks of many sizes."""
    random = np.random.default_rng(seed)
    scale, steps = np.exp(random.normal(0, 2, (series, 1))), np.arange(1, 13)
    y = scale * (100 + random.normal(size=(series, 48 + 12 * windows)).cumsum(axis=1))
    ids, parts = pd.array([f"series {place}" for place in range(series)], dtype="str"), []
    for seen in range(48, y.shape[1], 12):
        last = y[:, seen - 1, None]
        columns = {
            "ds": seen + steps,
            "cutoff": seen,
            "scale": scale,
            "y": y[:, seen : seen + 12],
            "Naive": last,
            "Drift": last + steps * (last - y[:, :1]) / (seen - 1),
            "SeasonalNaive": y[:, seen - 12 : seen],
            "WindowAverage": y[:, seen - 4 : seen].mean(axis=1, keepdims=True),
            "Mean": y[:, :seen].mean(axis=1, keepdims=True),
        }
        flat = {name: np.broadcast_to(own, (series, 12)).ravel() for name, own in columns.items()}
        parts.append(pd.DataFrame({"unique_id": ids.repeat(12)} | flat))
    return pd.concat(parts, ignore_index=True)


def walks() -> Rows:
    yield ["Seed", "MASE to the naive forecast's", "The same, as `held_out_errors_` reports it"]
    for seed in SEEDS:
        table = random_walks(100, 4, seed)
        is_last = table["cutoff"] == table["cutoff"].max()
        blender, test = ForecastBlender().fit(table[~is_last].drop(columns="scale")), table[is_last]
        both = pd.concat([blender.predict(test)["blend"], test["Naive"]], axis=1)
        blend, naive = both.sub(test["y"], axis=0).abs().div(test["scale"], axis=0).mean()
        reported = blender.held_out_errors_["mae"]
        yield [str(seed), f"{blend / naive:.4f}", f"{reported.iloc[-1] / reported['Naive']:.4f}"]


def time_one(series: int) -> list[str]:
    table = random_walks(series, 3, 0)
    scale, models = table.pop("scale").to_numpy(), list(table)[4:]
    future = table[table["cutoff"] == table["cutoff"].max()].drop(columns=["cutoff", "y"])
    blender, budget = ForecastBlender(), 2.0
    fit = report.seconds(lambda: blender.fit(table), budget)
    memory = report.peak_mebibytes()
    predict = report.seconds(lambda: blender.predict(future, level=[80]), budget)
    start = time.perf_counter()
    _ = blender.held_out_errors_
    folds = time.perf_counter() - start
    forecasts, y = table[models].to_numpy(), table["y"].to_numpy()
    greedy = report.seconds(lambda: scaled_greedy(forecasts, y, scale), budget)
    times = map(report.duration, (greedy, fit, folds, predict))
    return [f"{series:,}", *times, f"{memory:,.0f} MiB"]


def speed() -> Rows:
    yield ["Series", "Greedy selection", "`fit`", "`held_out_errors_`", "`predict`", "Peak memory"]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        yield from fresh.map(time_one, (100, 1000, 10_000, 100_000))


if __name__ == "__main__":
    sections = (main, earlier, development, held_back, walks, speed)
    report.main("panels.md", {section.__name__: section for section in sections}, __doc__)
