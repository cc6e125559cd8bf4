"""Seeded property tests: what must never change a fit, and what always must."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, STACKS, outputs, problem, quick, scores, target_for
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

ROWS = 90
SEEDS = st.integers(0, 2**16)
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS)
few = settings(max_examples=2)


def table(seed):
    """A frame of every kind of column, targets that follow them, and weights."""
    random = np.random.default_rng(seed)
    size, rooms = random.normal(size=ROWS), random.integers(1, 6, ROWS)
    town, days = random.choice(["Ayr", "Ely", "Rye"], ROWS), random.integers(0, 900, ROWS)
    frame = pd.DataFrame(
        {
            "size": np.where(random.uniform(size=ROWS) < 0.05, np.nan, size),
            "rooms": rooms,
            "town": np.where(random.uniform(size=ROWS) < 0.05, None, town),
            "new": random.uniform(size=ROWS) > 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    y = size + rooms + 2 * (town == "Ely") + days / 300 + 0.2 * random.normal(size=ROWS)
    return frame, y, random.uniform(0.5, 2, ROWS)


def assert_same_fit(model, first, second, tolerance=1e-7):
    """Each of `first` and `second` is X, y and weights."""
    expected, found = (
        outputs(model.fit(X, y, sample_weight=weights), X) for X, y, weights in (first, second)
    )
    assert_allclose(found, expected, atol=tolerance * expected.std(), rtol=0)


@each_estimator
@few
@given(seed=SEEDS, power=st.integers(-9, 9), offset=st.floats(-1e3, 1e3))
def test_units(kind, seed, power, offset):
    (X, y, weights), model = table(seed), small_defaults(kind, cross_fit=2)
    # After 28 years, each date has the same weekday and month.
    y, later = target_for(model, y), X["sold"] + pd.Timedelta(10227, "D")
    moved = X.assign(size=(X["size"] + offset) * 10.0**power, rooms=X["rooms"] * 12, sold=later)
    # An iterative solver stops a little earlier or later.
    assert_same_fit(model, (X, y, weights), (moved, y, weights), 5e-3)


@each_estimator
@few
@given(seed=SEEDS, scale=st.floats(1e-12, 1e12))
def test_the_scale_of_the_weights(kind, seed, scale):
    (X, y, weights), model = table(seed), quick(kind)
    y = target_for(model, y)
    assert_same_fit(model, (X, y, weights), (X, y, weights * scale), 1e-4)


DTYPES = {
    "size": ["Float64", object, "string"],
    "rooms": [np.uint8, "Int64", float],
    "town": ["category", "string", object],
    "new": ["boolean", int, str],
    "sold": ["datetime64[s]", str, object],
}
CASTS = st.fixed_dictionaries({name: st.sampled_from(own) for name, own in DTYPES.items()})


@each_estimator
@few
@given(
    seed=SEEDS,
    casts=CASTS,
)
def test_column_types(kind, seed, casts):
    (X, y, weights), model = table(seed), quick(kind)
    y, retyped = target_for(model, y), X.assign(town=X["town"].str[::-1]).astype(casts)
    assert_same_fit(model, (X, y, weights), (retyped, y, weights))


@each_estimator
@few
@given(seed=SEEDS)
def test_frame_library(kind, seed):
    (X, y, weights), model = table(seed), quick(kind)
    y, cells = target_for(model, y), X.astype(object).where(X.notna(), None)
    polars = pl.DataFrame(cells.to_dict("list"))
    assert_same_fit(model, (X, y, weights), (polars, pl.Series(y), pl.Series(weights)))
    assert_allclose(outputs(model, X), outputs(model, polars), atol=1e-9)
    assert_same_fit(model, (X, y, weights), (cells.to_numpy(), y.tolist(), weights.tolist()))


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "c"],
        [-7, 0, 2**40],
        [1.0, 2.0, 5.0],
        pd.date_range("2020", periods=3),
        pd.Categorical(list("abc")),
    ],
)
def test_label_type(kind, labels):
    (X, y, weights), model = table(0), quick(kind)
    y = target_for(model, y)
    assert_same_fit(model, (X, y, weights), (X, pd.Series(labels)[y].set_axis(X.index), weights))


@each_estimator
@few
@given(seed=SEEDS)
def test_row_order_where_no_split_is_drawn(kind, seed):
    (X, y, weights), model = table(seed), quick(kind, cv="loo")
    random = np.random.default_rng(seed)
    P, order = y[:, None] + random.normal(size=(ROWS, 3)), random.permutation(ROWS)
    y, P = target_for(model, y), target_for(model, P)
    expected, found = (
        outputs(
            model.fit(X.iloc[own], y[own], pred_features=P[own], sample_weight=weights[own]), X, P
        )
        for own in (np.arange(ROWS), order)
    )
    # A stack still draws the folds in which its expert learns.
    gap = np.sqrt(np.mean((found - expected) ** 2))
    assert gap < (0.25 if kind in STACKS else 1e-7) * expected.std()


#: Another value for each setting.
OTHERS = {
    "aggregator": "no such",
    "aggregator_params": {"unknown": 1},
    "alpha_list": [0.3],
    "bandwidth_list": [0.3],
    "beta_list": [0.3],
    "bounds": (0, 0.5),
    "class_weight": {0: 5},
    "cross_fit": 3,
    "cv": 3,
    "delay": 3,
    "distance": "manhattan",
    "distance_params": {"p": 1},
    "epsilon": 0.3,
    "estimators": None,
    "estimators_params": {"unknown": {}},
    "half_life": 20,
    "kernel": "cauchy",
    "kernel_params": {"exponent": 2},
    "learning_rate": 0.5,
    "loss": "huber",
    "loss_params": {"delta": 0.1},
    "max_iter": 7,
    "max_models": 1,
    "min_agree": 1,
    "n_cv": 3,
    "norm_constant": 1,
    "norm_constant_x": 1,
    "norm_constant_y": 1,
    "normalizer": "minmax",
    "one_parameter": True,
    "opt_method": "grad",
    "optimizer": "adaptive",
    "optimizer_params": {"unknown": 1},
    "overlap": 0.2,
    "random_state": 1,
    "speed": "linear",
    "split_ratio": 0.7,
}


@each_estimator
def test_each_setting_changes_the_fit_or_is_refused(kind):
    X, y, _ = problem(120)

    def trace(**changed):
        model = small_defaults(kind) if "estimators" in changed else quick(kind, **changed)
        return np.r_[outputs(model.fit(X, target_for(model, y)), X).ravel(), scores(model)]

    usual, ignored = trace(), []
    for name in kind().get_params(deep=False).keys() - {"n_jobs"}:
        value = OTHERS[name]
        try:
            ignored += [name] * np.array_equal(trace(**{name: value}), usual)
        except ValueError:
            continue
    assert ignored == []
