"""Series as they really come: idle, spiky, weighted, reversed, repeated, and with late classes."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import TimeSeriesSplit
from test_streams import ORDERED, answers, covered, data_for, fitted, replayed, rmse, told, values

import mixcobra
from mixcobra import (
    GradientCOBRA,
    LocalStackingClassifier,
    LocalStackingRegressor,
    MixCOBRAClassifier,
    MixCOBRARegressor,
)

REGRESSORS = [LocalStackingRegressor, MixCOBRARegressor]


def lag_and_mean(y):
    return np.c_[y, pd.Series(y).ewm(alpha=0.3, adjust=False).mean()][:-1], y[1:]


def followed(P, y, start=200, kind=LocalStackingRegressor, **params):
    params |= {"max_iter": 20} if kind is MixCOBRARegressor else {}
    model = kind(half_life="auto", random_state=0, **params)
    return model.fit(P[:start], y[:start], as_predictions=True).replay(P[start:], y[start:])


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
@pytest.mark.parametrize(("constant", "unit"), [(0, 1), (3, 1), (0, 1e-80), (40, 1e80)])
def test_a_constant_stretch_leaves_forecasts_near_the_experts(constant, unit, loss):
    y = np.random.default_rng(0).gamma(2, 1, 1500)
    y[400:1000] = constant
    P, y = lag_and_mean(unit * y)
    replay = followed(P, y, loss=loss)
    errors = (replay.predictions - y[200:]) / unit
    assert rmse(errors) < 1.05 * min(rmse((own - y)[200:] / unit) for own in P.T)
    assert np.abs(errors[500:790]).max() < 1e-5
    assert covered(replay.intervals[800:900], y[1000:1100]) >= 0.8


def test_one_sale_after_a_run_of_zeros_stays_between_the_experts_and_the_targets():
    y = np.r_[np.zeros(97), 2, 0, 0, 5, 0]
    P, y = lag_and_mean(y)
    model = LocalStackingRegressor(half_life="auto").fit(P[:99], y[:99], as_predictions=True)
    model.partial_fit(P[99:100], y[99:100])
    assert 0 <= model.predict(P[100:])[0] <= 5


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(("level", "length"), [(0, 500), (7, 2500)])
def test_the_rows_after_a_shutdown_are_covered(kind, level, length):
    X, y, P = values(700 + length)
    y[500:-200], P[500:-200] = level, level
    replay = replayed(X, y, P, 300, kind)
    assert covered(replay.intervals[-200:-100], y[-200:-100]) >= 0.83
    assert rmse(replay.predictions[-200:] - y[-200:]) < 1.2 * rmse(
        replay.predictions[:200] - y[300:500]
    )


@pytest.mark.parametrize("unaware", [None, 10])
def test_the_rows_after_a_shutdown_that_one_model_misses_are_covered(unaware):
    X, y, P = values(1100)
    y[400:1000], P[400:1000, :2] = 0, 0
    if unaware:
        P[400:1000, 2] = unaware
    assert covered(replayed(X, y, P, 300).intervals[-100:], y[-100:]) >= 0.8


def test_a_stack_that_extrapolates_stays_near_the_models_and_the_targets():
    X, y, P = values(320)
    P[:300] /= 100
    forecasts = replayed(X, y, P, 300, batch_size=20).predictions
    known = np.r_[y[:300], P[300:].ravel()]
    assert forecasts.max() <= known.max() + 0.1001 * np.ptp(known)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intermittent_demand_is_forecast_in_full(kind):
    rng = np.random.default_rng(0)
    P, y = lag_and_mean((rng.random(6000) < 0.02) * rng.gamma(2, 10, 6000))
    replay = followed(np.c_[P, np.full(len(y), 0.4)], y, 500, kind)
    assert 0.8 < replay.predictions.sum() / y[500:].sum() < 1.2


@pytest.mark.parametrize("height", [200, 2e6])
def test_a_spike_that_one_expert_foresees_is_followed(height):
    rng = np.random.default_rng(0)
    spikes = height * (np.arange(2000) % 100 == 50)
    y = 100 + spikes + rng.normal(size=2000)
    P = 100 + rng.normal(size=(2000, 3)) * 0.3 + np.c_[0 * y, spikes, 0 * y]
    assert rmse(followed(P, y, 300).predictions - y[300:]) < 1.05 * rmse(P[300:, 1] - y[300:])


@pytest.mark.parametrize("kind", REGRESSORS)
def test_heavy_noisy_rows_get_intervals_of_their_own_size(kind):
    X, y, P = values(3000)
    heavy = np.arange(3000) % 5 == 0
    y += np.random.default_rng(1).normal(size=3000) * np.where(heavy, 3, 0.5)
    weights = np.where(heavy, 100.0, 1.0)
    model = kind(half_life="auto", random_state=0)
    model.fit(X[:500], y[:500], pred_features=P[:500], sample_weight=weights[:500])
    intervals = model.replay(X[500:], y[500:], P[500:], sample_weight=weights[500:]).intervals
    # The heavy rows' own 90% interval is 10 wide.
    assert np.quantile(np.diff(intervals), 0.9) < 20
    assert np.diff(intervals).max() < 30
    assert 0.85 < covered(intervals[heavy[500:]], y[500:][heavy[500:]]) < 0.95


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("batch_size", [1, 24])
def test_solar_output_is_zero_at_night_and_covered_by_day(kind, batch_size):
    rng, hour = np.random.default_rng(0), np.arange(2400) % 24
    sun = 500 * np.maximum(np.sin((hour - 6) * np.pi / 12), 0) * (hour < 18)
    sun = sun * rng.uniform(0.5, 1, 100).repeat(24)
    y = sun * rng.lognormal(0, 0.2, 2400)
    P = sun[:, None] * rng.lognormal([0.1, -0.2, 0], [0.1, 0.1, 0.3], (2400, 3))
    replay, day = replayed(hour[:, None] + 0.0, y, P, 480, kind, batch_size), sun[480:] > 0
    assert np.abs(replay.predictions[~day]).max() <= (0 if kind is LocalStackingRegressor else 1)
    assert 0.875 < covered(replay.intervals[day], y[480:][day]) < 0.925


@pytest.mark.parametrize("kind", ORDERED)
@pytest.mark.parametrize("batch_size", [100, 2000])
def test_a_replay_in_long_batches_is_the_loop(kind, batch_size):
    X, y, P = data_for(kind, 120 + 2 * batch_size + 70)
    model = fitted(kind, "auto", X, y, P)
    looped, expected = copy.deepcopy(model), []
    for rows in (slice(start, start + batch_size) for start in range(120, len(y), batch_size)):
        expected.append(answers(looped, X[rows], P[rows]))
        looped.partial_fit(X[rows], y[rows], P[rows])
    replay = model.replay(X[120:], y[120:], P[120:], batch_size=batch_size)
    assert_array_equal(told(replay), np.vstack(expected))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_are_sized_for_a_long_batch_from_the_first_on(kind):
    hits = []
    for seed in range(12):
        X, y, P = values(900, seed)
        y += np.cumsum(np.random.default_rng(seed + 99).normal(size=900)) / 3
        intervals = replayed(X, y, P, 600, kind, 100).intervals
        hits.append(((intervals[:, 0] <= y[600:]) & (y[600:] <= intervals[:, 1])).reshape(3, -1))
    assert np.mean(hits, axis=(0, 2)).min() > 0.78


def test_a_long_query_is_not_widened_where_nothing_drifts():
    X, y, P = values(2000)
    model = fitted(LocalStackingRegressor, "auto", X, y, P, 1000)
    intervals = model.predict_interval(X[1000:], 0.9, P[1000:])
    assert 0.86 < covered(intervals, y[1000:]) < 0.95
    assert_array_equal(model.predict_interval(X[1000:1010], 0.9, P[1000:1010]), intervals[:10])


@pytest.mark.parametrize("rows", [1001, 1005])
def test_with_base_models_the_newest_rows_count(rows):
    X, y, _ = values(rows)
    model = LocalStackingRegressor(["ridge"], half_life="auto").fit(X, y)
    assert model.oof_predictions_.index[-1] == model.held_out_predictions_.index[-1] == rows - 1
    for fold, (train, validation) in zip(
        model.cv_folds_, TimeSeriesSplit(5).split(model.y_l_), strict=True
    ):
        assert_array_equal(fold.train_idx, train)
        assert_array_equal(fold.eval_idx, validation)


@pytest.mark.parametrize("kind", ORDERED)
def test_rows_that_come_newest_first_are_refused(kind, tmp_path):
    X, y, P = data_for(kind, 200)
    days = pd.date_range("2020", periods=200)
    frame = pd.DataFrame(X, columns=list("abc"))
    for forwards, backwards in [
        (frame.set_index(days), frame.set_index(days[::-1])),
        (frame.set_index(days.to_period()), frame.set_index(days.to_period()[::-1])),
        (frame.set_index([y, days]), frame.set_index([y, days[::-1]])),
        (frame.assign(day=days), frame.assign(day=days[::-1])),
        (frame.assign(day=days.astype(str)), frame.assign(day=days[::-1].astype(str))),
    ]:
        with pytest.raises(ValueError, match="newest first"):
            fitted(kind, "auto", backwards, y, P)
        model = fitted(kind, "auto", forwards, y, P)
        mixcobra.save_model(model, tmp_path / "model")
        for learn in (
            model.partial_fit,
            model.replay,
            mixcobra.load_model(tmp_path / "model").replay,
        ):
            with pytest.raises(ValueError, match="newest first"):
                learn(backwards[120:], y[120:], P[120:])
    shuffled = np.random.default_rng(0).permutation(days)
    with pytest.raises(ValueError, match="out of order"):
        fitted(kind, "auto", frame.set_index(shuffled), y, P)
    assert fitted(kind, "auto", frame.assign(born=shuffled), y, P).n_samples_seen_ == 120


@pytest.mark.parametrize("kind", [*REGRESSORS, GradientCOBRA])
@pytest.mark.parametrize("own_models", [False, True])
def test_learning_the_same_rows_again_is_as_one_fit_on_all(kind, own_models):
    X, y, P = values(1000)
    trees = [ExtraTreesRegressor(20, random_state=0)] if own_models else None
    given = [None if own_models else P[rows] for rows in (slice(300), slice(300, None))]
    model = kind(trees, random_state=0).fit(X[:300], y[:300], pred_features=given[0])
    once = np.diff(model.predict_interval(X[300:], 0.9, given[1])).mean()
    intervals = model.partial_fit(X[:300], y[:300], given[0]).predict_interval(
        X[300:], 0.9, given[1]
    )
    assert covered(intervals, y[300:]) > 0.84
    assert_allclose(np.diff(intervals).mean(), once, rtol=0.25)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_later_row_joins_the_group_that_its_label_names(kind, tmp_path):
    X, y, P = values(900)
    rng, shops = np.random.default_rng(1), np.array([f"shop {own}" for own in range(200)])
    first = kind(random_state=0).fit(X[:200], y[:200], pred_features=P[:200], groups=shops)
    mixcobra.save_model(first, tmp_path / "model")
    # Each shop comes again, much as it was: too far off for a copy, and near enough to leak.
    again = [own[:200][::-1] + 0.03 * rng.normal(size=own[:200].shape) for own in (X, y, P)]
    for model in (first, mixcobra.load_model(tmp_path / "model")):
        model.partial_fit(*again, groups=shops[::-1])
        assert covered(model.predict_interval(X[200:], 0.9, P[200:]), y[200:]) > 0.84
    with pytest.raises(ValueError, match="groups must have shape"):
        first.partial_fit(*again, groups=shops[:5])


@pytest.mark.parametrize("half_life", [None, "auto"])
@pytest.mark.parametrize(
    ("kind", "params"),
    [(LocalStackingClassifier, {"class_weight": "balanced"}), (MixCOBRAClassifier, {})],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_declared_class_that_comes_late_is_learned(kind, params, half_life, seed):
    rng = np.random.default_rng(seed)
    y = np.r_[rng.integers(2, size=300), rng.integers(3, size=1200)]
    X = np.array([[-2, 0], [2, 0], [2, 4]])[y] + rng.normal(size=(1500, 2))
    model = kind(["logistic_regression"], half_life=half_life, random_state=0, **params)
    model.partial_fit(X[:300], y[:300], classes=[0, 1, 2])
    model.replay(X[300:1000], y[300:1000], batch_size=20)
    assert model.score(X[1000:], y[1000:]) > 0.93


@pytest.mark.parametrize("half_life", [None, "auto"])
@pytest.mark.parametrize("kind", REGRESSORS)
def test_the_scale_of_the_weights_never_matters(kind, half_life):
    X, y, P = values(140)
    y[7], found = 1e4, []
    for weight in (1, 1024):
        model = kind(half_life=half_life, random_state=0)
        model.fit(X[:120], y[:120], pred_features=P[:120], sample_weight=weight)
        model.partial_fit(X[120:123], y[120:123], P[120:123], sample_weight=weight)
        found.append(answers(model, X[123:], P[123:]))
    assert_allclose(*found, rtol=1e-9)


def test_a_series_of_long_steps_is_covered_despite_rounding():
    values = pd.Series(np.repeat(np.arange(12) / 7, 100))
    means = [values.ewm(alpha=alpha, adjust=False).mean() for alpha in (0.3, 0.03)]
    P, y = np.column_stack([values, *means, values.expanding().mean()])[:-1], values.to_numpy()[1:]
    assert covered(followed(P, y, loss="mae").intervals, y[200:]) > 0.9
