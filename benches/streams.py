"""Blending forecasts as they arrive. `speed` and `length` are timings, and the rest accuracy.

python benches/streams.py [sections] [--write]
"""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import report
from pools import SEEDS, Floats, split
from series import SERIES, Stream, ml_poly, swept
from sklearn.linear_model import SGDRegressor
from tables import BLEND_REGRESSION

from mixcobra import LocalStackingRegressor, MixCOBRARegressor, Replay

Rows = Iterator[Sequence[str]]


def rmse(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def fitted(stream: Stream, kind: Any = LocalStackingRegressor, half_life: Any = "auto") -> Any:
    X, y, P = (own[: stream.start] for own in stream[:3])
    return kind(half_life=half_life, random_state=0).fit(X, y, pred_features=P)


def replayed(stream: Stream, model: Any) -> Replay:
    X, y, P = (own[stream.start :] for own in stream[:3])
    replay: Replay = model.replay(X, y, P, batch_size=stream.batch)
    return replay


def covered(intervals: Any, y: Floats) -> float:
    return float(np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])))


def coverage(intervals: Any, y: Floats) -> str:
    return f"{covered(intervals, y):.1%}"


def simulated(rows: int, start: int, seed: int = 0, drift: float = 0.0) -> Stream:
    """Three experts, with noise of 0.1, 1 and 2 beside the target's 0.3, and a wandering level."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5))
    signal = 10 + 3 * np.sin(X[:, 0]) + 2 * X[:, 1] + 2 * rng.normal(size=rows)
    y = signal + 0.3 * rng.normal(size=rows) + drift * np.cumsum(rng.normal(size=rows))
    return Stream(X, y, signal[:, None] + rng.normal(size=(rows, 3)) * [0.1, 1, 2], start, 1)


def sweep() -> Rows:
    start, records = 200, []
    for name, y, P in swept():
        later, found = y[start:], {}
        for loss in ("mse", "mae"):
            model = LocalStackingRegressor(half_life="auto", loss=loss, random_state=0)
            model.fit(P[:start], y[:start], as_predictions=True)
            found[loss] = model.replay(P[start:], later)
        rivals = rmse(ml_poly(P, y, 0, 1)[start:] - later), np.abs(P.T - y)[:, start:].mean(1).min()
        errors = (
            rmse(found["mse"].predictions - later),
            np.abs(found["mae"].predictions - later).mean(),
        )
        records += [
            (kind, name, error / rival, covered(found[loss].intervals, later))
            for kind, (loss, error, rival) in enumerate(zip(found, errors, rivals, strict=True))
            if rival > 0
        ]
    yield "Loss", "Series", "Geometric mean", "Median", "Above 1.05", "Worst", "Least coverage"
    for kind, title in enumerate(
        ("Squared: RMSE over ML-Poly's", "Absolute: over the best expert's")
    ):
        _, names, ratios, shares = zip(*(own for own in records if own[0] == kind), strict=True)
        yield (
            *(title, str(len(ratios))),
            *(f"{own:.3f}" for own in (np.exp(np.mean(np.log(ratios))), np.median(ratios))),
            f"{np.mean(np.array(ratios) > 1.05):.1%}",
            f"{max(ratios):.2f} ({names[np.argmax(ratios)]})",
            f"{min(shares):.1%}",
        )


def series() -> Rows:
    yield (
        *("Series", "Rows", "Batch", "Best expert", "Fitted once", "**Local stack**"),
        *("Its coverage", "MixCOBRA", "Its coverage"),
    )
    for own in SERIES:
        stream = own.load()
        X, y, P = (part[stream.start :] for part in stream[:3])
        rival = rmse(ml_poly(stream.P, stream.y, stream.start, stream.batch)[stream.start :] - y)
        once = fitted(stream, half_life=None).predict(X, P)
        stack, vote = (
            replayed(stream, fitted(stream, kind))
            for kind in (LocalStackingRegressor, MixCOBRARegressor)
        )
        yield (
            *(f"{own.kind} ({own.package}, {own.name})", f"{len(y):,}", str(stream.batch)),
            f"{min(rmse(expert - y) for expert in P.T) / rival:.2f}",
            f"{rmse(once - y) / rival:.2f}",
            *(f"**{rmse(stack.predictions - y) / rival:.3f}**", coverage(stack.intervals, y)),
            *(f"{rmse(vote.predictions - y) / rival:.2f}", coverage(vote.intervals, y)),
        )


def breaks() -> Rows:
    ways: dict[str, Callable[[Floats], Floats]] = {
        "is 3 too high": lambda own: own + 3,
        "is a million too high": lambda own: own + 1e6,
        "gains noise of 2": lambda own: own + 2 * np.random.default_rng(99).normal(size=len(own)),
        "sticks at its last value": lambda own: np.full_like(own, own[0]),
        "is missing": lambda own: own * np.nan,
    }
    yield "The best expert", "Local stack", "Its worst seed", "In batches of 24", "ML-Poly"
    at, later = 1500, slice(1550, 1600)
    for name, broken in ways.items():
        ratios = []
        for seed in SEEDS:
            stream = simulated(later.stop, at - 240, seed)
            stream.P[at:, 0] = broken(stream.P[at:, 0])
            blends = [
                replayed(stream._replace(batch=batch), fitted(stream)).predictions
                for batch in (1, 24)
            ]
            blends.append(ml_poly(stream.P, stream.y, 0, 1))
            best = rmse((stream.P[:, 1] - stream.y)[later])
            ratios.append([rmse(blend[-50:] - stream.y[later]) / best for blend in blends])
        cells = [*np.mean(ratios, axis=0), np.max(ratios, axis=0)[0]]
        yield name, *(f"{cells[place]:.2f}".replace("nan", "fails") for place in (0, 3, 1, 2))


def shuffled() -> Rows:
    yield "Estimator", "Geometric mean", "Median table", "Worst table"
    for kind in (LocalStackingRegressor, MixCOBRARegressor):
        ratios = {}
        for table in BLEND_REGRESSION:
            logs = []
            for seed in SEEDS[:2]:
                X, y, P, X_new, y_new, P_new, _ = split(table, seed, False)
                stream = Stream(X, y, P, len(y) // 4, 1)
                model, whole = (
                    fitted(stream, kind),
                    fitted(stream._replace(start=len(y)), kind, None),
                )
                replayed(stream, model)
                errors = [rmse(own.predict(X_new, P_new) - y_new) for own in (model, whole)]
                logs.append(np.log(errors[0] / errors[1]))
            ratios[table.name] = float(np.exp(np.mean(logs)))
        each, worst = list(ratios.values()), max(ratios, key=ratios.__getitem__)
        yield (
            f"`{kind.__name__}`",
            *(f"{own:.3f}" for own in (np.exp(np.mean(np.log(each))), np.median(each))),
            f"{ratios[worst]:.2f} ({worst})",
        )


def step(stream: Stream, model: Any, rows: int) -> float:
    """The mean time to predict one of the last `rows` and then learn from it."""
    X, y, P = (own[-rows:, None] for own in stream[:3])
    start = time.perf_counter()
    for row in range(rows):
        model.predict(X[row], P[row])
        model.partial_fit(X[row], y[row], P[row])
    return (time.perf_counter() - start) / rows


def speed() -> Rows:
    yield "Job", "Local stack", "MixCOBRA", "Peer"
    kinds, times = (LocalStackingRegressor, MixCOBRARegressor), report.duration
    stream = simulated(13_000, 10_000, drift=0.03)
    refits = [report.seconds(lambda kind=kind: fitted(stream, kind, None)) for kind in kinds]
    yield "Refit on 10,000 rows", *map(times, refits), ""
    joined = np.c_[stream.X, stream.P][-1000:, None]
    peer, start = SGDRegressor(eta0=1e-3).partial_fit(joined[0], [0]), time.perf_counter()
    for row, target in zip(joined, stream.y[-1000:, None], strict=True):
        peer.predict(row)
        peer.partial_fit(row, target)
    descent = f"{times((time.perf_counter() - start) / 1000)} (`SGDRegressor`)"
    for half_life in ("auto", None):
        steps = [step(stream, fitted(stream, kind, half_life), 3000) for kind in kinds]
        cells = (
            f"{times(own)} (1/{refit / own:,.0f})" for own, refit in zip(steps, refits, strict=True)
        )
        yield f"A step after them, `half_life={half_life!r}`", *cells, descent
    for name, own in (
        ("daily ridership", SERIES[1].load()),
        ("half-hourly load", SERIES[0].load()),
        ("simulated rows with drift", simulated(33_000, 3000, drift=0.03)),
        ("simulated rows in no order", simulated(11_000, 1000)),
    ):
        rival = report.seconds(
            lambda own=own: ml_poly(own.P[own.start :], own.y[own.start :], 0, own.batch)
        )
        replays = []
        for model in (fitted(own, kind) for kind in kinds):
            start = time.perf_counter()
            replayed(own, model)
            replays.append(time.perf_counter() - start)
        cells = (f"{times(taken)} ({taken / rival:.1f}x)" for taken in replays)
        yield f"Replay, {name} ({len(own.y) - own.start:,})", *cells, f"{times(rival)} (ML-Poly)"


def length() -> Rows:
    yield "Rows seen", "A step", "Pickle"
    stream = simulated(1_003_000, 3000, drift=0.03)
    model, seen = fitted(stream), stream.start
    for rows in (100_000, 1_000_000):
        X, y, P = (own[seen:rows] for own in stream[:3])
        model.replay(X, y, P, batch_size=10)
        size, seen = len(pickle.dumps(model)), rows + 3000
        taken = step(Stream(*(own[:seen] for own in stream[:3]), 0, 1), model, 3000)
        yield f"{rows:,}", report.duration(taken), f"{size / 1e6:.2f} MB"


if __name__ == "__main__":
    sections = {own.__name__: own for own in (sweep, series, breaks, shuffled, speed, length)}
    report.main("forecasting.md", sections, __doc__)
