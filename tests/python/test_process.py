"""Life inside other people's programs: forks, signals, threads and memory caps."""

import io
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest
from helpers import problem, quick, scores
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

from mixcobra import _mixcobra
from mixcobra._bridge import progress

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")
PRELUDE = """
import os, signal, threading, time
import numpy as np
from helpers import *
"""


def run(script):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@linux_only
def test_a_forked_child_fits_the_same_numbers():
    assert run("""
        X, y, _ = problem(3000)
        fit = lambda: scores(quick(estimators=["hist_gradient_boosting_regressor"]).fit(X, y))
        expected = fit()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if (fit() == expected).all() else 1)
        print(os.wait()[1])
    """) == ["0"]


@linux_only
def test_a_forked_child_runs_boosters_that_choose_their_own_threads():
    pytest.importorskip("lightgbm")
    assert run("""
        from lightgbm import LGBMRegressor
        X, y, _ = problem(2100)
        booster = LGBMRegressor(n_estimators=3, n_jobs=2, verbose=-1)
        model = quick(estimators=[booster], max_iter=2).fit(X, y)
        expected = model.predict(X)
        if os.fork() == 0:
            signal.alarm(60)
            found = model.predict(X), model.predict(X[:50]), model.fit(X, y).predict(X)
            os._exit(0 if all(np.allclose(own, expected[: len(own)]) for own in found) else 1)
        print(os.wait()[1])
    """) == ["0"]


@pytest.mark.parametrize(
    "config", [{"prefer": "processes"}, {"require": "sharedmem"}, {"backend": "multiprocessing"}]
)
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_joblibs_configuration_changes_nothing(config, n_jobs):
    X, y, _ = problem(2100)
    models = ["ridge", ("extra_trees_regressor", {"n_estimators": 2})]
    model = quick(estimators=models, n_jobs=n_jobs, max_iter=2)
    expected = model.fit(X, y).predict(X)
    with joblib.parallel_config(**config):
        assert_array_equal(model.fit(X, y).predict(X), expected)
        assert_allclose(model.predict(X[:9]), expected[:9])


@linux_only
def test_sigint_stops_a_search_and_a_prediction_and_later_fits_work():
    # Each job would take minutes, so ending at all shows that the signal got through.
    assert run("""
        X, y, P = problem(300_000)
        one_fold = [(np.arange(1, len(y)), [0])]
        model = MIX(alpha_list=1, beta_list=1, cv=one_fold).fit(X, y, pred_features=P)
        fit = lambda kernel: lambda: MIX(kernel=kernel).fit(X, y, pred_features=P)
        predict = lambda: model.predict(np.tile(X, (8, 1)), np.tile(P, (8, 1)))
        for job in [fit("rbf"), fit("cauchy"), fit("biweight"), predict]:
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                job()
            except KeyboardInterrupt:
                print("stopped")
        print(quick().fit(X[:200], y[:200]).score(X[:200], y[:200]) > 0.5)
    """) == ["stopped"] * 4 + ["True"]


@linux_only
def test_a_memory_cap_ends_in_an_exception_never_an_abort(tmp_path):
    outcomes = run(f"""
        import resource
        X, y, P = problem(400_000)
        few = [(np.arange(16, len(y)), np.arange(16))]
        grid = np.linspace(0, 1, 1500)
        path = {str(tmp_path / "model")!r}
        mixcobra.save_model(MIX(cv=few, max_iter=2).fit(X, y, pred_features=P), path)
        jobs = [
            lambda: mixcobra.load_model(path).__reduce__(),
            lambda: MIX(cv=few, max_iter=40).fit(X, y, pred_features=P).predict(X[:40], P[:40]),
            lambda: MIX(alpha_list=grid, beta_list=grid).fit(X[:10], y[:10], pred_features=P[:10]),
            lambda: mixcobra.core.EuclideanDistance().matrix(X[:6000], X[:6000]),
        ]
        quick().fit(X[:500], y[:500], pred_features=P[:500])
        for spare in [*range(0, 200, 8), 300, 400, 600]:
            for job in jobs:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (spare + 2) * 2**20, -1))
                try:
                    outcome = job() is not None
                except MemoryError:
                    outcome = False
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                print(outcome)
    """)
    assert set(outcomes) == {"True", "False"}


def test_an_own_distance_may_call_a_built_in_one_on_many_rows():
    # It runs on a worker thread, which must not take up another block while it waits.
    assert run("""
        X, y, P = problem(20_000)
        fold = [(np.arange(2000, len(y)), np.arange(2000))]
        nested = lambda x, y: mixcobra.core.EuclideanDistance().matrix(x, y)
        model = MIX(alpha_list=1, beta_list=1, cv=fold)
        built_in = scores(model.fit(X, y, pred_features=P))
        own = scores(model.set_params(distance=nested).fit(X, y, pred_features=P))
        print((own == built_in).all())
    """) == ["True"]


def threads_used(X, y, P):
    """The threads on which a search calls its distance."""
    seen = set()

    def distance(x, y):
        seen.add(threading.get_ident())
        time.sleep(0.001)
        return abs(x[:, :1] - y[:, 0])

    quick(distance=distance, alpha_list=[1, 2, 3], beta_list=[1, 2]).fit(X, y, pred_features=P)
    return len(seen)


def test_a_threadpoolctl_limit_holds_and_changes_no_bit():
    X, y, P = problem(2500)
    usual, models = _mixcobra.thread_count(), {}
    for limit in (5, 1, 2):
        with threadpool_limits(limit, "mixcobra"):
            assert min(limit, 2) <= threads_used(X, y, P) <= limit
            models[limit] = quick(max_iter=100).fit(X, y, pred_features=P)
    assert_array_equal(scores(models[1]), scores(models[5]))
    with threadpool_limits(1):
        assert [
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "mixcobra"
        ] == [1]
    assert _mixcobra.thread_count() == usual


@linux_only
def test_repeated_calls_leave_no_more_threads_behind():
    X, y, P = problem(1000)
    model = quick().fit(X, y, pred_features=P)
    before = set(os.listdir("/proc/self/task"))
    for _ in range(20):
        model.predict(X, P)
    assert len(set(os.listdir("/proc/self/task")) - before) <= _mixcobra.thread_count()


def test_workers_and_environment_variables_cap_the_threads(monkeypatch):
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def threads(*_):
        from mixcobra import _mixcobra

        return _mixcobra.thread_count()

    counts = cross_val_score(quick(), *problem(60)[:2], scoring=threads, cv=2, n_jobs=2)
    assert (counts <= max(os.cpu_count() // 2, 1)).all()
    if sys.platform != "win32":
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
        assert threads() == 3
        monkeypatch.setenv("RAYON_NUM_THREADS", "7")
        assert threads() == 7


def test_overrides_from_four_threads_do_not_race():
    X, y, P = problem(800)
    model = quick().fit(X, y, pred_features=P)
    alphas = [0.1, 1, 3, 9] * 4
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda alpha: model.predict(X, P, alpha=alpha), alphas))
    assert_array_equal(found, [model.predict(X, P, alpha=alpha) for alpha in alphas])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "show", "expected"),
    [
        (Terminal, 0, True, True),
        (Terminal, 0, False, False),
        (Terminal, 600, True, False),
        (io.StringIO, 0, True, False),
    ],
)
def test_the_bar_shows_only_on_a_terminal_after_a_while(stream, delay, show, expected, monkeypatch):
    def slow(x, y):
        time.sleep(0.002)
        return abs(x[:, :1] - y[:, 0])

    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    X, y, P = problem(300)
    settings = {
        "alpha_list": [1, 2, 3],
        "beta_list": [1, 2],
        "optimizer_params": {"show_process": show},
    }
    quick(distance=slow, **settings).fit(X, y, pred_features=P).predict(X, P)
    written = sys.stderr.getvalue()
    assert bool(written) == expected
    for phrase in ("Scoring 6 candidates", "Predicting 300 rows", "left"):
        assert (phrase in written) == expected


def test_a_program_without_stderr_or_a_thread_limit_works(monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", None)
    X, y, _ = problem(300)
    usual = _mixcobra.thread_count()
    with threadpool_limits(-1):
        assert quick(kernel=lambda D: 1 / (1 + D) ** 9, max_iter=3).fit(X, y).score(X, y) > 0.5
        assert _mixcobra.thread_count() == usual
