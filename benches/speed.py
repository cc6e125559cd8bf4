"""Times mixcobra beside its peers, in one run, through the public Python calls."""

import functools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import kfc_procedure.cobra.core as kfc_core
import numpy as np
import peers
from report import DOCS, duration, main, rounded, seconds
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits
from workloads import CORES, GRID, Floats, Problem, dense_seconds, friedman, real_table, search

import mixcobra
from mixcobra import core

Rows = Iterator[Sequence[str]]
HEADER = "Work", "mixcobra", "Against", "Its time", "Ratio", "Target"
partial = functools.partial


def row(work: str, ours: float, peer: str, theirs: float, target: float | None) -> Sequence[str]:
    ratio = theirs / ours
    verdict = "" if target is None else f"{target:,g}x" + ("" if ratio >= target else " **missed**")
    return work, duration(ours), peer, duration(theirs), f"{rounded(ratio)}x", verdict


def against_dense(name: str, problem: Problem, grid: Floats, target: float | None) -> Sequence[str]:
    ours = seconds(partial(search, problem, grid), 2)
    return row(name, ours, "dense baseline", dense_seconds(search(problem, grid[:1]), grid), target)


def default_search() -> Rows:
    yield HEADER
    X, y = make_friedman1(800, noise=1, random_state=1)
    ours = seconds(lambda: mixcobra.MixCOBRARegressor(random_state=0).fit(X, y), 2)
    yield row(
        "Whole default fit, 800 rows", ours, "kfc-procedure", peers.kfc_default_fit(X, y), 1000
    )
    for rows, target in ((400, 5), (2000, 30), (10_000, 80)):
        yield against_dense(f"300 x 300, {rows:,} rows", friedman(rows), GRID, target)
    for name in ("diamonds", "Computers"):
        yield against_dense(f"300 x 300, {name}, 2,000 rows", real_table(name), GRID, 30)
    for width in (1, 1000):
        yield against_dense(
            f"300 x 300, 2,000 rows, width {width:,}", friedman(2000, width), GRID, 30
        )


def small_grids() -> Rows:
    yield HEADER
    for points in (10, 20):
        for rows in (100, 400, 2000, 10_000):
            yield against_dense(
                f"{points} x {points}, {rows:,} rows",
                friedman(rows),
                np.linspace(0.001, 10, points),
                3,
            )


def family() -> Rows:
    yield HEADER
    for rows in (400, 2000):
        yield from family_on(friedman(rows), f"{rows:,} rows")


def family_on(problem: Problem, size: str) -> Rows:
    def fit(model: Any, P: Any = problem.P, y: Any = problem.y) -> float:
        return seconds(lambda: model.fit(P, y, as_predictions=True))

    def faster(kfc: float, gradientcobra: float) -> tuple[str, float]:
        return ("kfc-procedure", kfc) if kfc < gradientcobra else ("gradientcobra", gradientcobra)

    peer = faster(
        peers.scaled(partial(peers.kfc_gradient_cobra, problem), 1),
        peers.scaled(partial(peers.gradientcobra_gradient_cobra, problem, opt_method="grid"), 1),
    )
    yield row(f"GradientCOBRA, {size}", fit(mixcobra.GradientCOBRA(random_state=0)), *peer, 100)
    peer = faster(
        seconds(
            partial(peers.kfc_gradient_cobra, problem, None, opt_method="grad", optimizer="gd")
        ),
        seconds(partial(peers.gradientcobra_gradient_cobra, problem, None, "grad")),
    )
    ours = fit(mixcobra.GradientCOBRA(opt_method="grad", random_state=0))
    yield row(f"Gradient descent, {size}", ours, *peer, 100)
    theirs = peers.scaled(partial(peers.gradientcobra_mix, problem, one_parameter=True), 1)
    yield row(
        f"one_parameter, {size}",
        seconds(partial(search, problem, one_parameter=True)),
        "gradientcobra",
        theirs,
        100,
    )
    y = problem.classes(3)
    labels = np.digitize(problem.P[:, 2:], np.quantile(problem.y, [1 / 3, 2 / 3]))
    theirs = peers.scaled(partial(peers.kfc_combined_classifier, labels, y), 1)
    yield row(
        f"CombinedClassifier, {size}",
        fit(mixcobra.CombinedClassifier(random_state=0), labels, y),
        "kfc-procedure",
        theirs,
        100,
    )

    cobra = mixcobra.COBRARegressor(max_iter=50, min_agree=6, random_state=0)
    ours, rows = fit(cobra), len(problem.y)
    theirs = peers.pycobra_query(problem.head(rows * 4 // 5), cobra.epsilon_) * rows * 50
    yield row(f"COBRARegressor, 50 epsilons, {size}", ours, "pycobra", theirs, 100)
    theirs = peers.pycobra_query(problem, cobra.epsilon_) * rows
    yield row(
        f"COBRARegressor.predict, {size}",
        seconds(lambda: cobra.predict(problem.P)),
        "pycobra",
        theirs,
        100,
    )


def distances() -> Rows:
    """Each cell is the ratio to scipy's cdist, then to scikit-learn's pairwise_distances."""
    widths = 2, 8, 64, 1000
    yield "Distance", *(f"{width:,} columns" for width in widths)
    random = np.random.default_rng(0)
    for name in ("euclidean", "sqeuclidean", "manhattan", "minkowski", "cosine", "hamming"):
        metric, params = (
            "cityblock" if name == "manhattan" else name,
            {"p": 3} if name == "minkowski" else {},
        )
        cells = []
        for width in widths:
            rows = 2000 if width < 64 else 1000 if width < 1000 else 400
            x, y = random.normal(size=(2, rows, width)).round(0 if name == "hamming" else 15)
            ours = seconds(partial(core.DistanceFactory.create(name).matrix, x, y), 0.3)
            scipy, sklearn = (
                seconds(partial(peer, x, y, metric=metric, **params), 0.3) / ours
                for peer in (cdist, pairwise_distances)
            )
            missed = scipy < 2 or (width <= 64 and sklearn < 1)
            cells.append(f"{rounded(scipy)}x, {rounded(sklearn)}x" + " **missed**" * missed)
        yield name, *cells


def own_components() -> Rows:
    yield HEADER
    for package in (core, kfc_core):

        @package.KernelFactory.register("own")
        class Kernel(package.BaseKernel):
            def __call__(self, D: Floats) -> Floats:
                return np.exp(-D)

        @package.LossFactory.register("own")
        class Loss(package.BaseLoss):
            def __call__(self, y_true: Floats, y_pred: Floats) -> float:
                return float(np.mean(np.abs(y_true - y_pred) ** 1.5))

        @package.AggregatorFactory.register("own")
        class Aggregator(package.BaseAggregator):
            def aggregate(self, values: Floats, weights: Floats, **_: Any) -> float:
                return float((weights @ values + 1e-9 * values[0]) / (weights.sum() + 1e-9))

    grid = np.linspace(0.1, 5, 6)
    for rows in (400, 2000):
        problem = friedman(rows)
        for role in ("kernel", "loss", "aggregator"):
            ours, theirs = (
                seconds(partial(fit, problem, grid, **{role: "own"}))
                for fit in (search, peers.kfc_mix)
            )
            yield row(f"Python {role}, 6 x 6, {rows:,} rows", ours, "kfc-procedure", theirs, 2)


def rust_api() -> Rows:
    yield "Work", "Rust", "Python", "Ratio"
    for rows, points in ((100, 10), (400, 300), (2000, 300)):
        problem = friedman(rows)
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/table"
            np.column_stack([problem.X, problem.P, problem.y]).astype("<f8").tofile(path)
            command = ["cargo", "bench", "--quiet", "--bench", "same_data", "--", path, str(points)]
            rust = float(subprocess.check_output(command, cwd=DOCS.parent))
        python = seconds(partial(search, problem, np.linspace(0.001, 10, points)), 4)
        yield (
            f"{points} x {points}, {rows:,} rows",
            duration(rust),
            duration(python),
            f"{python / rust:.2f}x",
        )


def machine() -> Rows:
    yield "Measure", "Value"
    problem, square = friedman(10_000), np.ones((2500, 2500))
    times = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            times.append(seconds(partial(search, problem), 8))
    yield "Two threads against one, 10,000 rows (target 1.8x)", f"{times[0] / times[1]:.2f}x"
    with threadpool_limits(1):
        multiply_add = seconds(lambda: square @ square, 2) / len(square) ** 3
    pair = times[0] / (0.8 * len(problem.y) ** 2)
    yield "One multiply-add in OpenBLAS's dgemm, one core", f"{multiply_add * 1e12:.0f} ps"
    yield "One pair of rows in that search, one core", duration(pair)
    yield "The same, in dgemm multiply-adds", rounded(pair / multiply_add)
    code = (
        "import time, narwhals.stable.v2, sklearn.model_selection, sklearn.pipeline;"
        "start = time.perf_counter(); import mixcobra; print(time.perf_counter() - start)"
    )
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]
    yield "Import, beyond its dependencies (target 100 ms)", duration(min(imports))
    yield "Cores", str(CORES)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = [
        default_search,
        small_grids,
        family,
        distances,
        own_components,
        machine,
        rust_api,
    ]
    main("performance.md", {section.__name__: section for section in sections}, __doc__)
