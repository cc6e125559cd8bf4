"""Times the search beside another build of mixcobra, and predictions beside KeOps, in one run.

To build commit e2451a2 beside this one, and compare with it:

    git worktree add ../old e2451a2
    python -m venv ../old/.venv && ../old/.venv/bin/pip install ../old
    python benches/release.py --against ../old/.venv/bin/python
"""

import argparse
import functools
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from report import duration, main, rounded, seconds
from workloads import GRID, QUIET, Floats, Problem, friedman, real_table, search

from mixcobra import MixCOBRAClassifier

Rows = Iterator[Sequence[str]]
problem_of = functools.cache(friedman)

#: What both builds run, each in a process of its own.
TIMER = """
import pickle, sys, warnings
from mixcobra import MixCOBRARegressor
from report import seconds
warnings.simplefilter("ignore")
X, y, P, settings = pickle.load(sys.stdin.buffer)
print(seconds(lambda: MixCOBRARegressor(**settings).fit(X, y, pred_features=P), 2))
"""


def verdict(target: float, met: bool) -> str:
    return f"{target:g}x" + ("" if met else " **missed**")


def fit_seconds(python: str, problem: Problem, **settings: Any) -> float:
    settings |= {"alpha_list": GRID, "beta_list": GRID, "optimizer_params": QUIET}
    job = pickle.dumps((*problem, {**settings, "random_state": 0}))
    # PYTHONPATH could lead the other Python to this build.
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" or python == sys.executable}
    here = Path(__file__).parent
    return float(subprocess.check_output([python, "-c", TIMER], input=job, env=env, cwd=here))


def against_release(python: str | None) -> Rows:
    if python is None:
        raise SystemExit("against_release needs --against, the Python of the other build")
    yield "300 x 300 on", "mixcobra", "Commit e2451a2", "Ratio", "Target"

    def row(name: str, ours: float, theirs: float, target: float) -> Sequence[str]:
        ratio = theirs / ours
        times = duration(ours), duration(theirs)
        return name, *times, f"{rounded(ratio)}x", verdict(target, ratio >= target)

    builds = sys.executable, python
    cases = [(f"{rows:,} rows", problem_of(rows)) for rows in (400, 2000, 10_000)]
    cases += [(f"{name}, 2,000 rows", real_table(name)) for name in ("diamonds", "Computers")]
    for name, problem in cases:
        ours, theirs = (fit_seconds(build, problem) for build in builds)
        yield row(name, ours, theirs, 1.5 if len(problem.y) == 400 else 2)

    rows, few, many = 100_000, 2000, 8000

    def scaled_up(build: str) -> float:
        voters = np.arange(rows // 5, rows)
        first, second = (
            fit_seconds(build, problem_of(rows), cv=[(voters, np.arange(scored))])
            for scored in (few, many)
        )
        return first + (second - first) / (many - few) * (rows - few)

    name = f"{rows:,} rows, scaled up from scoring {few:,} and {many:,} of them"
    yield row(name, scaled_up(builds[0]), scaled_up(builds[1]), 2)


def components() -> Rows:
    sizes = 2000, 10_000
    yield "Setting", *(f"{rows:,} rows" for rows in sizes)
    defaults = [seconds(functools.partial(search, problem_of(rows)), 2) for rows in sizes]
    yield "The default", *map(duration, defaults)

    def with_exponent(kernel: str, exponent: float) -> tuple[str, dict[str, Any]]:
        settings = {"kernel": kernel, "kernel_params": {"exponent": exponent}}
        return f"{kernel}, exponent {exponent}", settings

    kernels = "exponential", "cauchy", "reverse_cosh", "epanechnikov", "triweight", "naive"
    distances = "sqeuclidean", "manhattan", "minkowski", "cosine", "hamming"
    cases: list[tuple[str, dict[str, Any]]] = [
        *((name, {"kernel": name}) for name in kernels),
        *((name, {"distance": name}) for name in distances),
        *((name, {"loss": name}) for name in ("mae", "huber", "quantile")),
        ("A log grid over seven decades", {"grid": np.logspace(-3, 4, 300)}),
        with_exponent("reverse_cosh", 2),
        with_exponent("exponential", 0.7),
    ]
    slow: list[tuple[str, dict[str, Any]]] = [
        with_exponent("exponential", 2),
        ("triweight, on a grid up to 1", {"kernel": "triweight", "grid": GRID / 10}),
    ]
    for index, (name, settings) in enumerate(cases + slow):
        cells = ["", ""]
        for size in range(2 if index < len(cases) else 1):
            work = functools.partial(search, problem_of(sizes[size]), **settings)
            ratio = seconds(work, 0.5) / defaults[size]
            cells[size] = f"{rounded(ratio)}x" + " **missed**" * (ratio > 4)
        yield name, *cells
    times = [seconds(three_classes(problem_of(rows)), 0.5) for rows in sizes]
    yield "MixCOBRAClassifier, 3 classes", *(f"{rounded(t)}x" for t in np.divide(times, defaults))


def three_classes(problem: Problem) -> Callable[[], object]:
    labels = problem.classes(3)
    centers = np.array([problem.y[labels == label].mean() for label in range(3)])
    odds = np.exp(-((problem.P[:, :, None] - centers) ** 2) / 10)
    model = MixCOBRAClassifier(
        alpha_list=GRID, beta_list=GRID, optimizer_params=QUIET, random_state=0
    )
    return lambda: model.fit(
        problem.X, labels, pred_features=odds / odds.sum(axis=2, keepdims=True)
    )


def keops_means(voters: Problem, queries: Problem, alpha: float, beta: float) -> Floats:
    from pykeops.numpy import LazyTensor

    def distances(ours: Floats, theirs: Floats) -> Any:
        return LazyTensor(ours[:, None]).sqdist(LazyTensor(theirs[None])).sqrt()

    mixed = alpha * distances(queries.X, voters.X) + beta * distances(queries.P, voters.P)
    sums: Floats = (-mixed).exp() @ np.column_stack([np.ones_like(voters.y), voters.y])
    return sums[:, 1] / sums[:, 0]


def against_keops() -> Rows:
    yield "Voters", "mixcobra", "KeOps", "Ratio", "Target", "mixcobra, one query a call"
    everything, alpha, beta = problem_of(100_000), 2.0, 3.0
    for rows in (2000, 20_000, 100_000):
        voters, count = everything.head(rows), 200_000_000 // rows
        model = search(voters, np.ones(1), cv=[(np.arange(100, rows), np.arange(100))])
        X, P = everything.X[-count:], everything.P[-count:]
        ours = functools.partial(model.predict, X, pred_X=P, alpha=alpha, beta=beta)
        # KeOps gets rows that are already scaled, by the map that the model's own rows show.
        scaled = Problem(model.X_l_norm_, model.y_l_, model.Y_l_norm_)
        asked = Problem(
            rescaled(X, voters.X, scaled.X), np.empty(0), rescaled(P, voters.P, scaled.P)
        )
        theirs = functools.partial(keops_means, scaled, asked, alpha, beta)
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-8)
        times = seconds(ours, 2) / count, seconds(theirs, 3) / count
        ratio = times[1] / times[0]
        alone = seconds(
            functools.partial(ours.func, X[:1], pred_X=P[:1], alpha=alpha, beta=beta), 0.3
        )
        yield (
            f"{rows:,}",
            *map(duration, times),
            f"{rounded(ratio)}x",
            verdict(10, ratio >= 10),
            duration(alone),
        )


def rescaled(rows: Floats, before: Floats, after: Floats) -> Floats:
    scaled: Floats = (rows - before.mean(0)) / before.std(0) * after.std(0) + after.mean(0)
    return np.ascontiguousarray(scaled)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--against")
    options, sys.argv[1:] = parser.parse_known_args()
    sections = {
        "against_release": lambda: against_release(options.against),
        "components": components,
        "against_keops": against_keops,
    }
    main("performance.md", sections, __doc__)
