"""Explanations, the table of errors, and what a local stack reports."""

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, STACKS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import mixcobra


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if kind not in STACKS])
def test_the_explanation_adds_up_to_the_prediction(kind, friedman):
    X, y, X_new, _ = friedman
    model, names = quick(kind), [f"row {number}" for number in range(300)]
    y = pd.Series(target_for(model, y), names)
    queries = pd.DataFrame(X_new)
    found = model.fit(pd.DataFrame(X, names), y, sample_weight=np.linspace(1, 3, 300)).explain(
        queries, 1000
    )
    targets = y[found.index.ravel()].to_numpy().reshape(100, 150)
    assert_array_equal(targets, found.targets)
    truth = targets[:, :, None] == model.classes_ if kind in CLASSIFIERS else targets
    assert_allclose(
        np.einsum("qn,qn...->q...", found.weights, truth), outputs(model, queries), atol=1e-12
    )
    assert_allclose(found.effective_neighbors, 1 / (found.weights**2).sum(axis=1))
    assert_array_equal(model.explain(queries, 3).weights, found.weights[:, :3])
    assert (np.diff(found.weights) <= 0).all()
    assert found.to_frame().shape == (100 * 150, 6)


def test_the_explanation_tells_when_the_fallback_was_used(friedman):
    X, y, _, _ = friedman
    model = quick(kernel="biweight").fit(X, y)
    found = model.explain([model.X_l_[0], X[0] + 100])
    assert list(found.fallback) == [False, True]
    assert found.effective_neighbors[1] == pytest.approx(150)
    assert_array_equal(X[found.index[0, 0]], model.X_l_[0])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_table_of_errors(kind, friedman):
    model = quick(kind)
    table = model.fit(friedman[0], target_for(model, friedman[1])).held_out_errors_
    assert list(table.index) == [*model.named_estimators_, "ensemble"]
    if kind in STACKS:
        assert table["loss"].idxmin() == "ensemble"
        return
    assert table.loc["ensemble", "loss"] == pytest.approx(model.optimization_outputs_["score"])
    guesses = model.estimators_[0].predict(model.X_l_)
    if kind in CLASSIFIERS:
        assert table["error_rate"].iloc[0] == pytest.approx(np.mean(guesses != model.y_l_))
    else:
        assert table["mae"].iloc[0] == pytest.approx(np.mean(abs(guesses - model.y_l_)))


def test_local_stacking_wins_where_the_best_model_changes():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (2400, 4))
    y = np.where(X[:, 0] > 0, 3 * X[:, 1:].sum(axis=1), np.sin(4 * X[:, 1])) + 0.1 * random.normal(
        size=2400
    )
    models = [("line", LinearRegression()), ("near", KNeighborsRegressor())]
    local, stack = (
        mixcobra.LocalStackingRegressor(models, random_state=0),
        StackingRegressor(models),
    )
    errors = [
        1 - model.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) for model in (local, stack)
    ]
    assert errors[0] < 0.9 * errors[1]


def test_local_stacking_keeps_to_a_right_global_stack_and_extrapolates():
    X = problem(400)[0]
    y = X @ [1, 2, 3] + 5 + 0.1 * np.random.default_rng(1).normal(size=400)
    model = quick(mixcobra.LocalStackingRegressor).fit(X, y)
    assert_allclose(model.linear_weights_, [1, 0, 0], atol=0.02)
    assert_allclose(model.predict(10 * X), 10 * X @ [1, 2, 3] + 5, rtol=0.03, atol=0.5)
    assert_allclose(model.pred_l_ @ model.linear_weights_ + model.intercept_, y, atol=0.5)
