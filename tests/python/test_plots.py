"""The displays draw the estimators' own numbers, and leave users' text alone."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ESTIMATORS, MIX, STACKS, problem, quick, target_for
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import mixcobra
from mixcobra import CoverageDisplay, NeighborsDisplay, TrustDisplay

AWKWARD = r"$\cost^$"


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


def test_coverage_is_drawn_against_what_was_asked(ax, friedman):
    X, y, X_new, y_new = friedman
    model = quick().fit(X, y)
    display = CoverageDisplay.from_estimator(model, X_new, y_new, coverage=[0.999, 0.5], ax=ax)
    low, high = model.predict_interval(X_new, 0.5).T
    achieved = np.mean((low <= y_new) & (y_new <= high))
    assert_allclose(ax.lines[0].get_xydata(), [[0.5, achieved], [0.999, 1]])
    assert_allclose(display.table["width"], [np.mean(high - low), np.inf])


def test_coverage_by_class(ax):
    X, y, _ = problem(900)
    labels = np.where(y > 1, AWKWARD, "plain")
    model, X, labels = quick(STACKS[1]).fit(X[:600], labels[:600]), X[600:], labels[600:]
    table = CoverageDisplay.from_estimator(model, X, labels, by=labels, per_class=True, ax=ax).table
    sets = model.predict_set(X, per_class=True)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(model.classes_)
    for column, label in enumerate(model.classes_):
        assert table["achieved"][label] == pytest.approx(sets[labels == label, column].mean())
        assert table["classes"][label] == pytest.approx(sets[labels == label].sum(axis=1).mean())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("values", "bands"),
    [
        ([1.0, 2.0, 3.0, 4.0, 5.0, None], {"1 to 2": 40, "3": 20, "4 to 5": 40, "(missing)": 20}),
        (list("abbccd"), {"b": 40, "c": 40, "(others)": 40}),
        ([True, False, True] * 2, {"False": 40, "True": 80}),
        (
            np.arange("2020-01-01", "2020-01-07", dtype="M8[D]").astype("M8[us]").tolist(),
            {f"2020-01-0{day} to 2020-01-0{day + 1}": 40 for day in (1, 3, 5)},
        ),
    ],
)
def test_any_column_gives_bands(frame, values, bands, ax):
    X, y, P = problem(120)
    table = frame({"x": X[:, 0], AWKWARD: values * 20})
    model = quick(estimators=None).fit(table, y, pred_features=P)
    display = CoverageDisplay.from_estimator(model, table, y, by=AWKWARD, n_bins=3, pred_X=P, ax=ax)
    assert display.table["rows"].to_dict() == bands
    assert ax.get_ylabel() == AWKWARD


def test_the_trust_plot_shows_each_model_where_it_is_right(ax):
    random = np.random.default_rng(0)
    X, y = random.uniform(-1, 1, (800, 1)), random.normal(size=800)
    errors = random.normal(size=(800, 2)) * np.where(X < 0, [0.1, 1], [1, 0.1])
    P = pd.DataFrame(y[:, None] + errors, columns=["left", AWKWARD])
    model = STACKS[0](random_state=0).fit(X, y, pred_features=P)
    weights = TrustDisplay.from_estimator(model, X, by=0, n_bins=2, pred_X=P, ax=ax).weights
    assert weights.idxmax(axis=1).tolist() == ["left", AWKWARD]
    drawn = [label.get_text() for label in ax.get_xticklabels()]
    assert_allclose(ax.images[0].get_array()[:, :-1], weights[drawn[:-1]])
    assert_allclose(weights.mean(), model.explain(X, pred_X=P).model_weights.mean())


def test_the_trust_plot_sorts_fifty_models_and_folds_the_rest(ax):
    weights = pd.DataFrame(np.zeros((2, 50)), ["low", "high"]).add_prefix("m")
    weights[["m7", "m30", "m41"]] = [[0.1, 0.6, -0.4], [0.1, 0.2, 0.0]]
    expert = pd.Series([0.7, 0.5])
    for most, names, rest in (10, ["m7", "47 unused"], [0.1, 0]), (2, ["48 more"], [0.1]):
        ax.clear()
        TrustDisplay(weights, expert, most).plot(ax)
        drawn = [label.get_text() for label in ax.get_xticklabels()]
        assert drawn == ["m30", "m41", *names, "Gaussian process"]
        assert_allclose(ax.images[0].get_array(), [[0.6, -0.4, *rest, 0.7], [0.2, 0, *rest, 0.5]])


def test_the_displays_of_a_stack_of_fifty_models_show_the_used_ones_and_the_process(ax):
    X, y, P = problem(200)
    noise = np.random.default_rng(1).normal(size=(200, 47))
    P = pd.DataFrame(np.c_[P[:, :1] + 3 * noise, P]).add_prefix("m")
    model = STACKS[0](max_models=3, random_state=0).fit(X, y, pred_features=P)
    errors = mixcobra.HeldOutErrorDisplay.from_estimator(model, ax=ax).errors
    used, unused = (
        errors[model.used_models_].sort_values(),
        errors[P.columns].drop(model.used_models_),
    )
    drawn = [label.get_text() for label in ax.get_yticklabels()]
    assert drawn == [*used.index, f"{len(unused)} unused", "Gaussian process", "ensemble"]
    assert_allclose([bar.get_width() for bar in ax.patches][:-2], [*used, unused.min()])
    assert f"weight {model.weights_['expert']:.2f}" in ax.texts[-2].get_text()
    ax.clear()
    TrustDisplay.from_estimator(model, X, n_bins=2, pred_X=P, ax=ax)
    process = model.explain(X, pred_X=P).expert_weights.mean()
    assert_allclose(ax.images[0].get_array()[:, -2:].mean(axis=0), [0, process])


def test_the_displays_take_several_outputs_and_stored_models(ax, tmp_path):
    X, y, P = problem(200)
    Y, P = np.c_[y, 100 - y], np.stack([P, 100 - P], axis=2)
    fitted = STACKS[0](random_state=0).fit(X, Y, pred_features=P)
    errors = mixcobra.HeldOutErrorDisplay.from_estimator(fitted, output=1, ax=ax).errors
    assert errors.equals(fitted.held_out_errors_.loc[1, "rmse"])
    mixcobra.save_model(fitted, tmp_path / "model")
    model = mixcobra.load_model(tmp_path / "model")
    ends = model.predict_interval(X, 0.8, P)
    table = CoverageDisplay.from_estimator(model, X, Y, coverage=0.8, pred_X=P, ax=ax).table
    assert_allclose(table["achieved"], np.mean((ends[..., 0] <= Y) & (ends[..., 1] >= Y)))
    weights = TrustDisplay.from_estimator(model, X, output=1, pred_X=P, ax=ax).weights
    assert float(weights.index[0].split()[0]) > 90
    neighbors = NeighborsDisplay.from_estimator(model, X, output=1, pred_X=P, ax=ax)
    assert neighbors.targets.min() > 90
    by_model = NeighborsDisplay.from_estimator(model, X, query=5, pred_X=[*P.swapaxes(0, 1)], ax=ax)
    assert_allclose(by_model.weights, model.explain(X, pred_X=P).weights[5])


def test_the_displays_name_what_is_wrong(friedman):
    X, y, _, _ = friedman
    model = quick().fit(X, y)
    for settings, cause in [
        ({"by": "age"}, "'age' is not a column"),
        ({"by": 5}, "5 is not a column"),
        ({"by": [1, 2]}, "one value for each row"),
        ({"by": 0, "coverage": [0.5, 0.9]}, "coverage"),
        ({"by": 0, "n_bins": 0}, "n_bins"),
        ({"per_class": True}, "classifiers"),
        ({"y": y[1:]}, "shape"),
        ({"y": y * np.nan}, "missing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            CoverageDisplay.from_estimator(model, X, **{"y": y, **settings})
    with pytest.raises(ValueError, match="reordering"):
        CoverageDisplay.from_estimator(model, pd.DataFrame(X), pd.Series(y)[::-1])
    with pytest.raises(ValueError, match="weighs rows, not models"):
        TrustDisplay.from_estimator(model, X)


@pytest.mark.parametrize("index_name", ["$x_$", AWKWARD, ("day", "$_$")])
def test_a_replay_shows_names_as_text(index_name, ax):
    _, y, P = problem(260)
    names = [AWKWARD, r"\$_$", "_private"]
    given = pd.DataFrame(P, columns=names).rename_axis([index_name])
    model = STACKS[0](half_life="auto").fit(given[:200], y[:200], as_predictions=True)
    panel = mixcobra.ReplayDisplay.from_estimator(model, given[200:], y[200:], ax=ax).loss_ax_
    assert panel.get_xlabel() == str(index_name)
    assert [text.get_text() for text in panel.get_legend().get_texts()] == [*names, "ensemble"]
