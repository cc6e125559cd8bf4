"""The search and the prediction on a real cluster of worker processes."""

import os
import signal
import sys
import threading

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import MIX, STACKS, outputs, problem, quick, scores, target_for
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import mixcobra
from mixcobra import core

X, Y, P = problem(400)


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(processes=True, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (MIX, {}),
        (MIX, {"optimizer": "adam", "max_iter": 3}),
        (
            MIX,
            {
                "loss": lambda truth, guess: np.median(abs(truth - guess)),
                "alpha_list": [1, 2],
                "beta_list": [1, 3],
            },
        ),
        (mixcobra.GradientCOBRA, {"optimizer": "adaptive"}),
        (mixcobra.COBRARegressor, {"cross_fit": 3}),
        (mixcobra.MixCOBRAClassifier, {}),
        (mixcobra.CombinedClassifier, {}),
        *((kind, {}) for kind in STACKS),
    ],
)
def test_partial_losses_add_up_to_the_single_machine_result(kind, settings, client, monkeypatch):
    tasks, submit = [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda *args, **kwargs: tasks.extend(args[2:3]) or submit(*args, **kwargs)
    )
    local, spread = quick(kind, **settings), quick(kind, n_jobs=-1, **settings)
    y = target_for(local, Y)
    with joblib.parallel_config(backend="dask"):
        found = outputs(spread.fit(X, y), X)
    assert_allclose(found, outputs(local.fit(X, y), X), rtol=1e-8, atol=1e-12)
    assert_allclose(scores(spread), scores(local), rtol=1e-8)
    assert tasks.count("evaluate") == 8
    assert kind in STACKS or tasks.count("work") >= 8


def test_a_registered_kernel_runs_on_the_workers_and_the_data_goes_once(
    client, tmp_path, monkeypatch
):
    @core.KernelFactory.register("traced")
    class Traced(core.BaseKernel):
        def __call__(self, D):
            (tmp_path / str(os.getpid())).touch()
            return np.exp(-D)

    sent, scatter = [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda *args, **kwargs: sent.append(1) or scatter(*args, **kwargs)
    )
    try:
        with joblib.parallel_config(backend="dask", n_jobs=2):
            model = quick(kernel="traced", max_iter=3).fit(X, Y, pred_features=P)
    finally:
        core.KernelFactory.unregister("traced")
    assert {int(path.name) for path in tmp_path.iterdir()} == set(client.run(os.getpid).values())
    assert model.optimization_outputs_["evaluations"] > 9
    assert sent == [1]
    assert_allclose(scores(model), scores(quick(max_iter=3).fit(X, Y, pred_features=P)), rtol=1e-8)


def test_an_exception_on_a_worker_reaches_the_caller(client):
    def broken(D):
        raise ZeroDivisionError("mine")

    with joblib.parallel_config(backend="dask"), pytest.raises(ZeroDivisionError, match="mine"):
        quick(kernel=broken, n_jobs=2).fit(X, Y, pred_features=P)


def test_a_fit_that_already_runs_on_a_worker_stays_there(client):
    model = MIX(["ridge"], max_iter=5, n_jobs=-1, random_state=0)
    with joblib.parallel_config(backend="dask"):
        found = cross_val_score(model, X, Y, cv=3, n_jobs=2)
    assert_allclose(found, cross_val_score(model, X, Y, cv=3))


def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    victim = next(iter(client.run(os.getpid).values()))

    def fatal(D):
        if os.getpid() == victim:
            (tmp_path / "killed").touch()
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
        return np.exp(-D)

    grid = {"alpha_list": [1, 2, 4], "beta_list": [1, 2, 4]}
    with joblib.parallel_config(backend="dask"):
        model = quick(kernel=fatal, n_jobs=-1, **grid).fit(X, Y, pred_features=P)
    assert (tmp_path / "killed").exists()
    assert_allclose(scores(model), scores(quick(**grid).fit(X, Y, pred_features=P)), rtol=1e-8)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
@pytest.mark.parametrize("worker", [0, 1])
def test_a_worker_that_stalls_and_then_dies_changes_nothing(worker, client):
    client.wait_for_workers(2)
    victim = list(client.run(os.getpid).values())[worker]
    os.kill(victim, signal.SIGSTOP)
    threading.Timer(2, os.kill, (victim, signal.SIGKILL)).start()
    with joblib.parallel_config(backend="dask"):
        model = quick(n_jobs=-1).fit(X, Y, pred_features=P)
    assert_allclose(scores(model), scores(quick().fit(X, Y, pred_features=P)), rtol=1e-8)
