"""Intervals, explanations, the table of errors, local stacking, and the plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import mixcobra


def fanning(rows, seed):
    """The noise grows tenfold along the first column."""
    random = np.random.default_rng(seed)
    X = random.uniform(size=(rows, 2))
    return X, 3 * X[:, 0] + X[:, 1] + (0.05 + 0.45 * X[:, 0]) * random.normal(size=rows)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_cover_and_widen_with_the_noise(kind):
    model, (X, y) = quick(kind, cross_fit=3).fit(*fanning(1500, 0)), fanning(4000, 1)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.035)
    width = high - low
    assert width[X[:, 0] > 0.8].mean() > 2 * width[X[:, 0] < 0.2].mean()
    quantiles = model.predict_quantiles(X, [0.95, 0.05, 0.5])
    assert_allclose(quantiles[:, [1, 0]], np.c_[low, high])
    assert ((low <= quantiles[:, 2]) & (quantiles[:, 2] <= high)).all()


def test_levels_are_checked_and_too_few_rows_warn():
    X, y, _ = problem(30)
    model = quick().fit(X, y)
    with pytest.warns(UserWarning, match="15 held-out rows"):
        model.predict_interval(X, 0.99)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="quantiles"):
        model.predict_quantiles(X, [0.5, np.nan])


@pytest.mark.parametrize(
    "kind", [kind for kind in ESTIMATORS if kind is not mixcobra.LocalStackingRegressor]
)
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
    if kind is mixcobra.LocalStackingRegressor:
        assert table["rmse"].idxmin() == "ensemble"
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
    assert_allclose(model.coef_, [1, 0, 0], atol=0.02)
    assert_allclose(model.predict(10 * X), 10 * X @ [1, 2, 3] + 5, rtol=0.03, atol=0.5)
    assert_allclose(model.pred_l_ @ model.coef_ + model.intercept_, y, atol=0.5)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


@pytest.mark.parametrize(
    "model",
    [
        *map(quick, ESTIMATORS),
        quick(optimizer="adam"),
        quick(optimizer="adaptive"),
        quick(alpha_list=0, beta_list=[2, 1, 2]),
    ],
)
def test_the_search_plot_marks_the_optimum(model, ax, friedman):
    found = model.fit(friedman[0], target_for(model, friedman[1])).optimization_outputs_
    display = mixcobra.SearchDisplay.from_estimator(model, ax=ax)
    assert_allclose(display.ax_.lines[-1].get_xydata()[0], [*found["params"], found["score"]][:2])


def test_users_text_stays_text_in_the_bar_plots(ax, friedman):
    X, y, _, _ = friedman
    awkward = r"$\cost^$ model"
    frame = pd.DataFrame(X, [rf"$\row{{{number}$" for number in range(300)])
    model = MIX([(awkward, LinearRegression())], max_iter=5).fit(frame, y)
    mixcobra.HeldOutErrorDisplay.from_estimator(model, ax=ax).figure_.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == [awkward, "ensemble"]
    assert_allclose([bar.get_width() for bar in ax.patches], model.held_out_errors_["rmse"])
    ax.clear()
    mixcobra.NeighborsDisplay.from_estimator(model, frame, query=4, n_neighbors=20, ax=ax)
    assert_allclose([bar.get_width() for bar in ax.patches], model.explain(frame, 20).weights[4])
