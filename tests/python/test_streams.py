"""partial_fit, half_life and replay."""

import _thread
import copy
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import mixcobra
from mixcobra import (
    COBRARegressor,
    CombinedClassifier,
    GradientCOBRA,
    LocalStackingClassifier,
    LocalStackingRegressor,
    MixCOBRAClassifier,
    MixCOBRARegressor,
    ReplayDisplay,
)
from mixcobra.core.aggregators import WeightedMeanAggregator

START = 120
ORDERED = [LocalStackingRegressor, LocalStackingClassifier, MixCOBRARegressor, MixCOBRAClassifier]
KINDS = [
    *((kind, None) for kind in (*ORDERED, GradientCOBRA, COBRARegressor, CombinedClassifier)),
    *((kind, half_life) for kind in ORDERED for half_life in ("auto", 40)),
]
every_kind = pytest.mark.parametrize(("kind", "half_life"), KINDS)


def values(rows, seed=0):
    """The experts know more than the inputs tell, and the first is the best."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    signal = 10 + 3 * np.sin(X[:, 0]) + 2 * X[:, 1] + 2 * rng.normal(size=rows)
    P = signal[:, None] + rng.normal(size=(rows, 3)) * [0.1, 1, 2]
    return X, signal + 0.3 * rng.normal(size=rows), P


def classes(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    y = (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1)
    P = np.exp(2 * X[:, None] + rng.normal(size=(rows, 2, 3)) * [[0.2], [1.0]])
    return X, y, P / P.sum(axis=2, keepdims=True)


def data_for(kind, rows):
    X, y, P = (classes if "Classifier" in kind.__name__ else values)(rows)
    return X, y, P.argmax(axis=2) if kind is CombinedClassifier else P


def fitted(kind, half_life, X, y, P, start=START, **params):
    params |= {} if half_life is None else {"half_life": half_life}
    params |= {"max_iter": 8} if "max_iter" in kind().get_params() else {}
    return kind(random_state=0, **params).fit(X[:start], y[:start], pred_features=P[:start])


def replayed(X, y, P, start=START, kind=LocalStackingRegressor, batch_size=1, **params):
    model = fitted(kind, params.pop("half_life", "auto"), X, y, P, start, **params)
    return model.replay(X[start:], y[start:], P[start:], batch_size=batch_size)


def answers(model, X, P):
    if getattr(model, "classes_", None) is not None:
        return np.c_[model.predict_proba(X, P), model.predict_set(X, 0.9, P)]
    return np.c_[model.predict(X, P), model.predict_interval(X, 0.9, P)]


def told(replay):
    if replay.sets is not None:
        return np.c_[replay.probabilities, replay.sets]
    return np.c_[replay.predictions, replay.intervals]


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def covered(intervals, y):
    return np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1]))


@every_kind
def test_a_replay_is_a_loop_of_predict_and_partial_fit(kind, half_life):
    X, y, P = data_for(kind, 190)
    model = fitted(kind, half_life, X, y, P)
    looped, expected = copy.deepcopy(model), []
    for rows in (slice(start, start + 4) for start in range(START, len(y), 4)):
        expected.append(answers(looped, X[rows], P[rows]))
        looped.partial_fit(X[rows], y[rows], P[rows])
    replay = model.replay(X[START:], y[START:], P[START:], batch_size=4)
    assert_array_equal(told(replay), np.vstack(expected))
    assert_array_equal(answers(model, X, P), answers(looped, X, P))
    assert model.n_samples_seen_ == len(y)


@every_kind
def test_saving_and_loading_changes_nothing_that_follows(kind, half_life, tmp_path):
    X, y, P = data_for(kind, 190)
    weights = np.random.default_rng(1).choice([0.0, 0.5, 3.0], len(y))
    model = fitted(kind, half_life, X, y, P)
    model.partial_fit(X[START:123], y[START:123], P[START:123], sample_weight=[2, 0, 1])
    unpickled = pickle.loads(pickle.dumps(model))
    mixcobra.save_model(model, tmp_path / "model")
    outcomes = []
    for own in (model, unpickled, mixcobra.load_model(tmp_path / "model")):
        for rows in (slice(start, start + 7) for start in range(123, len(y), 7)):
            own.partial_fit(X[rows], y[rows], P[rows], sample_weight=weights[rows])
        outcomes.append(answers(own, X, P))
    assert_array_equal(outcomes[1], outcomes[0])
    assert_array_equal(outcomes[2], outcomes[0])


@pytest.mark.parametrize("delay", [0, 5])
@pytest.mark.parametrize("kind", ORDERED)
def test_future_targets_change_no_earlier_answer(kind, delay):
    X, y, P = data_for(kind, 260)
    changed = np.r_[y[:200], y[200:][::-1]]
    first, second = (told(replayed(X, own, P, kind=kind, delay=delay)) for own in (y, changed))
    unchanged = 200 - START + delay + 1
    # Rows that are held back still round a vote's shares.
    assert_allclose(first[:unchanged], second[:unchanged], rtol=1e-12 * delay)
    assert (first[unchanged : unchanged + 3] != second[unchanged : unchanged + 3]).any()


@pytest.mark.parametrize("kind", [LocalStackingRegressor, MixCOBRARegressor])
def test_with_a_half_life_fit_keeps_time_order(kind):
    X, y, _ = values(200)
    model = kind(["ridge"], half_life="auto", random_state=0).fit(X, y)
    assert all(fold.train_idx.max() < fold.eval_idx.min() for fold in model.cv_folds_)
    with pytest.raises(ValueError, match="time order"):
        kind(["ridge"], half_life="auto", cv=KFold(3)).fit(X, y)


@pytest.mark.parametrize("half_life", [None, 15])
def test_a_vote_is_the_kernel_times_recency_over_all_its_rows(half_life):
    X, y, P = values(200)
    weights = np.r_[np.ones(START), np.linspace(0, 4, 80)]
    model = fitted(MixCOBRARegressor, half_life, X, y, P)
    for rows in np.array_split(np.arange(START, 199), 30):
        model.partial_fit(X[rows], y[rows], P[rows], sample_weight=weights[rows])
    probe = copy.deepcopy(model).partial_fit(X[199:], y[199:], P[199:])
    spaces = (probe.X_l_norm_, probe.Y_l_norm_)
    u, v = (np.linalg.norm(rows[:-1] - rows[-1], axis=1) for rows in spaces)
    shares = np.exp(-model.alpha_ * u - model.beta_ * v) * weights[:-1]
    shares *= 0.5 ** (np.arange(199)[::-1] / (half_life or np.inf))
    assert_allclose(model.predict(X[199:], P[199:]), shares @ y[:-1] / shares.sum(), rtol=1e-12)
    found = model.explain(X[199:], 1, P[199:])
    assert found.index[0, 0] == shares.argmax()
    assert_allclose(found.weights[0, 0], shares.max() / shares.sum())


def test_an_automatic_vote_is_a_mean_of_real_targets_and_follows_a_shift():
    X, y, P = values(700)
    y[400:] += 8
    model = fitted(MixCOBRARegressor, "auto", X, y, P, 300)
    replay = model.replay(X[300:], y[300:], P[300:])
    timeless = replayed(X, y, P, 300, MixCOBRARegressor, 10, half_life=None)
    assert rmse(replay.predictions[200:] - y[500:]) < 0.5 * rmse(
        timeless.predictions[200:] - y[500:]
    )
    assert_allclose(replay.weights.sum(axis=1), 1)
    found = model.explain(X[:5], 700, P[:5])
    assert found.weights.min() >= 0
    assert_allclose((found.weights * found.targets).sum(axis=1), model.predict(X[:5], P[:5]))


def test_own_components_learn_as_the_built_in_ones_do():
    class Mean(WeightedMeanAggregator):
        def aggregate_matrix(self, values, weights, **_):
            return weights @ values / weights.sum(axis=1)

    def distance(a, b):
        return np.linalg.norm(a[:, None] - b, axis=2)

    X, y, P = values(140)
    own = {"distance": distance, "kernel": lambda D: np.exp(-D), "aggregator": Mean()}
    grid = {"kind": MixCOBRARegressor, "alpha_list": [0.5], "beta_list": [0.2]}
    assert_allclose(told(replayed(X, y, P, **grid, **own)), told(replayed(X, y, P, **grid)), 1e-3)


@pytest.mark.parametrize("kind", [LocalStackingRegressor, GradientCOBRA])
def test_without_a_half_life_predictions_and_intervals_take_new_rows_in(kind):
    X, y, P = values(900)
    y[START:] += 2 * np.random.default_rng(1).normal(size=900 - START)
    model, refitted = (fitted(kind, None, X, y, P, start) for start in (START, 600))
    before = answers(model, X[600:], P[600:])
    model.partial_fit(X[START:125], y[START:125], P[START:125])
    assert (model.predict(X[600:], P[600:]) != before[:, 0]).any()
    model.partial_fit(X[125:600], y[125:600], P[125:600])
    widths = [np.diff(answers(own, X[600:], P[600:])[:, 1:]).mean() for own in (model, refitted)]
    assert np.diff(before[:, 1:]).mean() < 0.8 * widths[1]
    assert_allclose(*widths, rtol=0.1)


@pytest.mark.parametrize(
    "broken",
    [
        lambda p: p + 50,
        lambda p: p + 1e12,
        lambda p: 0 * p,
        lambda p: p[::-1],
        lambda p: p * np.nan,
    ],
)
def test_the_error_recovers_within_50_rows_of_a_break(broken):
    X, y, P = values(900)
    P[750:, 0] = broken(P[750:, 0])
    errors = replayed(X, y, P, 600).predictions - y[600:]
    assert rmse(errors[:150]) < 0.4
    assert rmse(errors[200:]) < 1.2 * rmse(P[800:, 1] - y[800:])


@pytest.mark.parametrize("rows", [48, 300])
def test_one_batch_is_enough_to_learn_a_break(rows):
    X, y, P = values(1100)
    P[600:, 0] = P[600:, 0][::-1]
    model = fitted(LocalStackingRegressor, "auto", X, y, P, 600)
    model.partial_fit(X[600:][:rows], y[600:][:rows], P[600:][:rows])
    assert rmse(model.predict(X[900:], P[900:]) - y[900:]) < 1.2 * rmse(P[900:, 1] - y[900:])


@pytest.mark.parametrize("glitch", [np.nan, 1e9])
def test_an_expert_that_returns_is_trusted_again(glitch):
    X, y, P = values(900)
    P[400:500, 0] += glitch
    replay = replayed(X, y, P, 300)
    assert rmse(replay.predictions[400:] - y[700:]) < 0.45
    assert np.isnan(glitch) == (replay.weights["model_0"][100:200] == 0).all()


@pytest.mark.parametrize("kind", [LocalStackingRegressor, LocalStackingClassifier])
def test_an_expert_may_join_after_the_fit(kind):
    X, y, P = data_for(kind, 600)
    P[:200, 0] = np.nan
    losses = replayed(X, y, P, kind=kind).losses[-200:].mean()
    assert losses["ensemble"] < 1.2 * losses["model_0"]


@pytest.mark.parametrize("half_life", ["auto", 200])
def test_a_level_that_no_expert_knows_is_learned(half_life):
    X, y, P = values(900)
    y[500:] += 100
    assert rmse(replayed(X, y, P, 300, half_life=half_life).predictions[-300:] - y[600:]) < 1


@pytest.mark.parametrize("wild_target", [False, True])
def test_a_wild_expert_or_one_wild_target_is_soon_forgotten(wild_target):
    X, y, P = values(900)
    y += np.cumsum(np.random.default_rng(6).normal(size=900)) / 20
    y[300] += 1e12 * wild_target
    # Under the squared loss a large target counts in full.
    loss, P = ("mae", P) if wild_target else ("mse", np.c_[P, 1e30 * P[:, 0]])
    replay = replayed(X, y, P, loss=loss)
    assert rmse(replay.predictions[-300:] - y[600:]) < 0.45
    assert np.diff(replay.intervals[-300:]).mean() < 2


def test_a_row_that_no_expert_answers_is_still_predicted():
    X, y, P = values(200)
    P[[3, 150]] = np.nan
    assert np.isfinite(told(replayed(X, y, P))).all()


def test_new_categories_and_a_column_that_starts_to_move_are_learned():
    X, y, P = values(1500)
    rng = np.random.default_rng(2)
    shop = np.r_[rng.choice(["a", "b"], 300), rng.choice(["a", "b", "c", "d"], 1200)]
    sale = np.r_[np.zeros(300), rng.random(1200) < 0.3]
    y += 4 * (shop == "c") - 4 * (shop == "d") + 3 * sale
    replay = replayed(pd.DataFrame({"x": X[:, 0], "shop": shop, "sale": sale}), y, P, 300)
    assert rmse(replay.predictions[-500:] - y[-500:]) < 0.6


@pytest.mark.parametrize(("batch_size", "delay"), [(1, 0), (24, 0), (1, 24)])
def test_intervals_keep_their_coverage_under_drift(batch_size, delay):
    X, y, P = values(4000)
    rng = np.random.default_rng(3)
    y += np.cumsum(rng.normal(size=4000)) / 3 + rng.normal(size=4000) * (np.arange(4000) > 2000)
    replay = replayed(X, y, P, 300, batch_size=batch_size, delay=delay)
    assert 0.88 < covered(replay.intervals, y[300:]) < 0.92


def test_too_few_rows_give_infinite_bounds_and_quantiles_never_cross():
    X, y, P = values(30)
    model = fitted(LocalStackingRegressor, "auto", X, y, P)
    quantiles = model.predict_quantiles(X, [0.005, 0.2, 0.5, 0.8, 0.995], P)
    assert np.isinf(quantiles[:, [0, -1]]).all()
    assert np.isfinite(quantiles[:, 1:-1]).all()
    assert (np.diff(quantiles) >= 0).all()


@pytest.mark.parametrize("kind", [LocalStackingClassifier, MixCOBRAClassifier])
def test_classifiers_follow_a_change_of_concept_and_their_sets_hold(kind):
    X, y, P = classes(2500)
    y[700:] = (y[700:] + 1) % 3
    model = fitted(kind, "auto", X, y, P, 300)
    replay = model.replay(X[300:2000], y[300:2000], P[300:2000])
    assert_allclose(replay.probabilities.sum(axis=1), 1)
    assert np.mean(replay.predictions[-700:] == y[1300:2000]) > 0.62
    assert 0.87 < replay.sets[np.arange(1700), y[300:2000]].mean() < 0.93
    sets = model.predict_set(X[2000:], 0.9, P[2000:], per_class=True)
    assert all(sets[y[2000:] == own, own].mean() > 0.82 for own in range(3))


def test_a_new_category_is_not_forgotten_when_the_stack_is_refitted():
    X, y, P = values(700)
    shop = np.where((np.arange(700) > 200) & (X[:, 2] > 1.5), "new", "old")
    y += 6 * (shop == "new")
    replay = replayed(pd.DataFrame({"x": X[:, 0], "shop": shop}), y, P, 200)
    errors = (replay.predictions - y[200:])[shop[200:] == "new"]
    assert rmse(errors[len(errors) // 2 :]) < 2


def pinball(truth, predicted):
    return np.mean(np.maximum(0.8 * (truth - predicted), 0.2 * (predicted - truth)))


@pytest.mark.parametrize(
    ("kind", "params", "share"),
    [
        (LocalStackingRegressor, {"loss": "quantile", "loss_params": {"tau": 0.9}}, 0.9),
        (LocalStackingRegressor, {"loss": "mae"}, 0.5),
        (LocalStackingRegressor, {"loss": "huber", "loss_params": {"delta": 0.05}}, 0.5),
        (LocalStackingRegressor, {"loss": pinball}, 0.8),
        (LocalStackingRegressor, {}, 0.6),
        (MixCOBRARegressor, {"loss": "quantile", "loss_params": {"tau": 0.9}}, 0.9),
    ],
)
def test_the_prediction_stays_the_one_that_the_loss_calls_for(kind, params, share):
    X, y, P = values(2000)
    y += 3 * np.random.default_rng(4).exponential(size=2000) + 2 * (np.arange(2000) > 400)
    below = y[400:] < replayed(X, y, P, 400, kind, **params).predictions
    assert abs(below.mean() - share) < 0.055


def test_spoiled_targets_and_rows_without_weight_do_no_harm():
    X, y, P = values(1000)
    spoiled = y + 1000 * (np.arange(1000) % 100 == 50) * (np.arange(1000) > 300)
    assert rmse(replayed(X, spoiled, P, 300, loss="mae").predictions - y[300:]) < 0.4
    model = fitted(LocalStackingRegressor, "auto", X, y, P, 300)
    before = answers(model, X, P)
    model.partial_fit(X[:20], y[:20] + 100, P[:20], sample_weight=0)
    assert_array_equal(answers(model, X, P), before)


@pytest.mark.parametrize("kind", [LocalStackingRegressor, MixCOBRARegressor])
def test_units_do_not_matter_and_each_output_is_learned_by_itself(kind):
    X, y, P = values(145)
    both = replayed(X, np.c_[y, 1e6 * y + 5], np.dstack([P, 1e6 * P + 5]), kind=kind)
    alone = replayed(X, y, P, kind=kind)
    assert_array_equal(both.intervals[:, 0], alone.intervals)
    assert_allclose(both.predictions[:, 1], 1e6 * alone.predictions + 5, rtol=1e-3)
    assert_array_equal(both.weights[0], alone.weights)


def test_a_stream_that_wakes_from_a_constant_stays_finite_and_in_bounds():
    X, y, P = values(900)
    y[:400], P[:400] = 0, 0
    replay = replayed(X, y, P, bounds=(0, 15))
    assert told(replay).min() >= 0
    assert told(replay).max() <= 15
    assert rmse(replay.predictions[-200:] - y[-200:].clip(0, 15)) < 0.6


@pytest.mark.parametrize("half_life", [None, "auto"])
@pytest.mark.parametrize("kind", [LocalStackingRegressor, LocalStackingClassifier])
def test_an_explanation_adds_up(kind, half_life):
    X, y, P = data_for(kind, 150)
    model = fitted(kind, half_life, X, y, P).partial_fit(X[START:140], y[START:140], P[START:140])
    P[145, 0] = np.nan
    found = model.explain(X[140:], pred_X=P[140:])
    weighted = np.einsum("qm,qm...->q...", found.model_weights, np.nan_to_num(P[140:]))
    predict = getattr(model, "predict_proba", model.predict)
    assert_allclose(weighted + sum(found.terms.values()), predict(X[140:], P[140:]), atol=1e-10)
    replay = model.replay(X[140:], y[140:], P[140:], batch_size=10)
    assert_allclose(replay.weights, found.model_weights)


def test_the_weights_of_an_explanation_are_slopes_and_a_shift_is_recent():
    """The term "recent" is a remainder, so no sum of the terms can show an error in them."""
    X, y, P = values(600)
    y[300:] += 5
    P[300:, 0] = P[300:, 0][::-1]
    model = fitted(LocalStackingRegressor, "auto", X, y, P, 300)
    model.replay(X[300:550], y[300:550], P[300:550])
    X, P = X[550:], P[550:]
    found = model.explain(X, pred_X=P)
    slopes = [
        (model.predict(X, P + step) - model.predict(X, P)) / 1e-4 for step in 1e-4 * np.eye(3)
    ]
    assert_allclose(np.mean(found.model_weights, axis=0), np.mean(slopes, axis=1), atol=0.02)
    assert_allclose(np.mean(found.terms["recent"]), 5, atol=0.5)


@pytest.mark.parametrize("kind", [LocalStackingRegressor, MixCOBRARegressor])
def test_memory_is_bounded_and_rows_keep_their_numbers(kind):
    X, y, P = values(7000)
    y += np.cumsum(np.random.default_rng(5).normal(size=7000))
    model, sizes = fitted(kind, 10, X, y, P), []
    for rows in (slice(START, 2500), slice(2500, 7000)):
        model.replay(X[rows], y[rows], P[rows], batch_size=20)
        sizes.append(len(pickle.dumps(model)))
    assert sizes[1] < 1.2 * sizes[0]
    found = model.explain(X[-1:], pred_X=P[-1:])
    assert_array_equal(found.targets, y[found.index])
    assert model.held_out_predictions_.index.max() > 6800


@every_kind
def test_a_refused_batch_changes_nothing(kind, half_life):
    X, y, P = data_for(kind, 1300)
    model = fitted(kind, half_life, X, y, P)
    before, P = pickle.dumps(model), P.astype(float)
    P[-1] = np.inf
    for rows in (slice(-3, None), slice(-40, None)):
        with pytest.raises(ValueError, match=r"inf|labels"):
            model.partial_fit(X[rows], y[rows], P[rows])
    for wrong, message in [
        ({"y": y[:2]}, "inconsistent numbers"),
        ({"y": [0, 1, np.nan]}, "NaN"),
        ({"sample_weight": [1, 1, -1]}, "sample weights"),
        ({"pred_features": P[:3, :1]}, "pred_X"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(**{"X": X[:3], "y": y[:3], "pred_features": P[:3]} | wrong)
    assert pickle.dumps(model) == before


def test_an_interrupted_replay_changes_nothing():
    X, y, P = values(300_000)
    model = fitted(LocalStackingRegressor, "auto", X, y, P)
    before = pickle.dumps(model)
    # A process that a shell starts in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.replay(X, y, P)
    assert pickle.dumps(model) == before


def test_one_thread_may_predict_while_another_teaches():
    X, y, P = values(400)
    model, alone = (fitted(MixCOBRARegressor, "auto", X, y, P) for _ in range(2))
    steps = [(X[row : row + 1], y[row : row + 1], P[row : row + 1]) for row in range(START, 400)]
    possible = {alone.predict(X[:1], P[:1])[0]}
    possible |= {alone.partial_fit(*step).predict(X[:1], P[:1])[0] for step in steps}
    teacher = threading.Thread(target=lambda: [model.partial_fit(*step) for step in steps])
    teacher.start()
    while teacher.is_alive():
        assert model.predict(X[:1], P[:1])[0] in possible
    assert_array_equal(answers(model, X, P), answers(alone, X, P))


def test_the_first_partial_fit_is_fit_and_no_later_one_refits_a_base_model():
    X, y, _ = values(200)
    model = LocalStackingRegressor(["ridge", "svr"], half_life="auto", random_state=0)
    expected = copy.deepcopy(model).fit(X[:150], y[:150]).predict(X)
    with pytest.raises(NotFittedError):
        model.replay(X, y)
    assert_array_equal(model.partial_fit(X[:150], y[:150]).predict(X), expected)
    base = model.transform(X)
    assert (model.partial_fit(X[150:], y[150:] + 5).predict(X) > expected + 1).mean() > 0.9
    assert_array_equal(model.transform(X), base)


@pytest.mark.parametrize("kind", [LocalStackingClassifier, MixCOBRAClassifier, CombinedClassifier])
def test_a_class_that_is_declared_may_come_later(kind):
    X, codes, _ = classes(600)
    y, early = np.array(["a", "b", "c"])[codes], np.flatnonzero(codes < 2)[:150]
    model = kind(["gaussian_nb"], random_state=0)
    with pytest.raises(ValueError, match="class 'c', which the first fit did not know"):
        copy.deepcopy(model).partial_fit(X[early], y[early]).partial_fit(X, y)
    model.partial_fit(X[early], y[early], classes=["a", "b", "c"]).partial_fit(X, y)
    assert model.predict_proba(X)[:, 2].mean() > 0.15
    with pytest.raises(ValueError, match="classes must be those of the first fit"):
        model.partial_fit(X, y, classes=["a", "b"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"half_life": 0}, "half_life"),
        ({"half_life": "soon"}, "half_life"),
        ({"delay": 3}, "delay without a half_life"),
        ({"half_life": 9, "delay": -1}, "delay"),
    ],
)
def test_bad_settings_are_named(params, message):
    X, y, P = values(50)
    with pytest.raises(ValueError, match=message):
        LocalStackingRegressor(**params).fit(X, y, pred_features=P)


def test_the_display_draws_a_replay_and_leaves_the_model_alone():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, y, P = values(140)
    P = pd.DataFrame(P, pd.date_range("2020", periods=140), ["good", "fair", "_poor"])
    model = fitted(LocalStackingRegressor, "auto", X, y, P)
    display = ReplayDisplay.from_estimator(model, X[START:], y[START:], P[START:])
    display.figure_.canvas.draw()
    assert model.n_samples_seen_ == START
    assert display.replay.weights.index.equals(P.index[START:])
    assert len(display.weights_ax_.lines) == 3
    ensemble = display.loss_ax_.lines[-1].get_ydata()
    assert_allclose(ensemble, np.cumsum((display.replay.predictions - y[START:]) ** 2))
    pyplot.close(display.figure_)
