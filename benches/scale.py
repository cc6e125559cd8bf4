"""Time and peak memory on large tables. Each job runs in a fresh process (Linux or macOS)."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from report import duration, main, peak_mebibytes, rounded
from sklearn.datasets import make_friedman1
from workloads import GRID, QUIET, Problem, dense_seconds, search

from mixcobra import MixCOBRARegressor


def large_problem(rows: int) -> Problem:
    """Friedman's first problem. Six noisy copies of its signal stand in for fitted models."""
    X, signal = make_friedman1(rows, random_state=rows)
    random = np.random.default_rng(rows)
    P = np.empty((rows, 6))
    for model in range(6):
        P[:, model] = signal + random.normal(0, 1 + model / 2, rows)
    return Problem(X, signal + random.normal(size=rows), P)


def exact(problem: Problem) -> Callable[[], str]:
    model = search(problem)
    return lambda: str(dense_seconds(model, GRID))


def adaptive(problem: Problem) -> Callable[[], str]:
    model = MixCOBRARegressor(optimizer="adaptive", optimizer_params=QUIET, random_state=0)
    outputs = model.fit(problem.X, problem.y, pred_features=problem.P).optimization_outputs_
    return lambda: f"score {outputs['score']:.3f} ± {outputs['standard_error']:.3f}"


def predict(problem: Problem) -> Callable[[], str]:
    predicted = search(problem.head(3000), GRID[::10]).predict(problem.X, problem.P)
    return lambda: f"its output is {predicted.nbytes / 2**20:.0f} MiB"


def measure(
    job: Callable[[Problem], Callable[[], str]], rows: int
) -> tuple[float, float, float, str]:
    """Seconds, peak memory, its growth over the loaded data, and the job's own remark."""
    warnings.simplefilter("ignore")
    problem = large_problem(rows)
    before, start = peak_mebibytes(), time.perf_counter()
    remark = job(problem)
    elapsed, peak = time.perf_counter() - start, peak_mebibytes()
    return elapsed, peak, peak - before, remark()


def large_tables() -> Iterator[Sequence[str]]:
    yield "Work", "Rows", "Time", "Peak memory", "Above the data", "Note"
    jobs: list[tuple[str, Any, int]] = [
        ("Adaptive search", adaptive, 100_000),
        ("Adaptive search", adaptive, 1_000_000),
        ("Exact 300 x 300 search", exact, 100_000),
        ("Predict, on 3,000 voters", predict, 1_000_000),
    ]
    for name, job, rows in jobs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            elapsed, peak, growth, remark = process.submit(measure, job, rows).result()
        if job is exact:
            remark = f"{rounded(float(remark) / elapsed)}x the dense baseline"
        yield name, f"{rows:,}", duration(elapsed), f"{peak:,.0f} MiB", f"{growth:,.0f} MiB", remark


if __name__ == "__main__":
    main("performance.md", {"large_tables": large_tables}, __doc__)
