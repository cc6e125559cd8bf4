"""Rust programs and Python agree: the examples serve Python's files, and fit Python's models."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, outputs, problem, quick, target_for, untidy_frame
from numpy.testing import assert_allclose, assert_array_equal

import mixcobra


def run_example(name, *arguments, lines=()):
    command = ["cargo", "run", "--locked", "--quiet", "--profile", "test", "--example", name]
    done = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        input="\n".join(lines),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_rust_serves_what_python_fitted(kind, tmp_path):
    frame, model = untidy_frame(), quick(kind, cross_fit=5)
    # The first rows are before 1970, and have negative durations.
    frame["sold"] = pd.date_range("1969-11-15", periods=80, freq="163h", tz="America/New_York")
    frame["wait"] = pd.to_timedelta(np.arange(80) * 7919 % 5000 - 900, "s")
    model.fit(frame, target_for(model, problem(80)[1]))
    mixcobra.save_model(model, tmp_path / "model")
    X, P = frame[:12].assign(town=frame["town"].str.lower()), model.pred_l_[12:24]
    fields = X.assign(sold=X["sold"].map(lambda day: day.timestamp()))
    fields["wait"] = X["wait"].dt.total_seconds()
    fields = fields if hasattr(model, "columns_") else fields[[]]
    lines = fields.assign(**{f"p{place}": column for place, column in enumerate(P.T)}).to_csv(
        header=False, index=False
    )
    answers = [
        line.split(";")
        for line in run_example("serve", tmp_path / "model", 0.8, lines=lines.splitlines())
    ]
    predicted, bounds, neighbors = (
        np.loadtxt(part, delimiter=",") for part in zip(*answers, strict=True)
    )
    assert_allclose(predicted, outputs(model, X, P), rtol=1e-12, atol=1e-14)
    assert_allclose(
        bounds,
        (model.predict_set if kind in CLASSIFIERS else model.predict_interval)(X, 0.8, P),
        rtol=1e-12,
    )
    assert_array_equal(frame.index.to_numpy()[neighbors.astype(int)], model.explain(X, 3, P).index)


def test_rust_fits_what_python_fits(tmp_path):
    run_example("fit", tmp_path)
    X, values, chances, y = np.hsplit(
        np.loadtxt(tmp_path / "mixcobra.csv", delimiter=","), [1, 3, 5]
    )
    for kind in ESTIMATORS:
        P = (
            chances.round()
            if kind is mixcobra.CombinedClassifier
            else chances
            if kind in CLASSIFIERS
            else values
        )
        model = kind(random_state=0).fit(
            X, 1 * (y[:, 0] > 1) if kind in CLASSIFIERS else y[:, 0], pred_features=P
        )
        stored = mixcobra.load_model(tmp_path / f"{kind.__name__}.mixcobra")
        found = (stored.predict_proba if kind in CLASSIFIERS else stored.predict)(X + 0.01, P)
        assert_allclose(
            found, outputs(model, X + 0.01, P), rtol=1e-12, atol=1e-14, err_msg=kind.__name__
        )


def served_from_csv(model, frame, folder):
    mixcobra.save_model(model, folder / "model")
    lines = frame[frame.columns[::-1]].to_csv(index=False).splitlines()
    return np.loadtxt(run_example("serve_csv", folder / "model", lines=lines), delimiter=",")


def test_rust_serves_the_readme_s_model_from_csv(tmp_path):
    readme = runpy.run_path(Path(__file__).parents[2] / "examples" / "readme.py")
    model, rows = readme["model"], readme["X_new"]
    expected = np.c_[model.predict(rows), model.predict_interval(rows)]
    assert_allclose(served_from_csv(model, rows, tmp_path), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", [mixcobra.GradientCOBRA, mixcobra.LocalStackingClassifier])
def test_rust_reads_text_dates_and_gaps_as_python_does(kind, tmp_path):
    frame, model = untidy_frame(), kind(random_state=0)
    frame["seen"] = pd.date_range("1969-11-15", periods=80, freq="163h", tz="America/New_York")
    frame["wait"] = pd.to_timedelta(np.arange(80) * 7919 % 5000 - 900, "s")
    frame["paid"] = pd.date_range("2021-01-01", periods=80, freq="100h").strftime("%d %b %Y %I %p")
    model.fit(frame, target_for(model, problem(80)[1]))
    rows = frame[:25].assign(town=frame["town"].replace("Ayr", "Rye, Kent"))
    expected = np.c_[outputs(model, rows)]
    found = served_from_csv(model, rows, tmp_path)[:, : expected.shape[1]]
    assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
