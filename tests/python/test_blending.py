"""Local stacks, as a user with out-of-fold predictions meets them."""

import numpy as np
import pytest
from helpers import problem
from scipy.special import softmax
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

from mixcobra import LocalStackingClassifier, LocalStackingRegressor

#: Every problem's noise has this standard deviation, and so has each model's.
NOISE = 0.3
X_NEW, Y_NEW, P_NEW = problem(2000, seed=1)


def regressor(X, y, P, *, sample_weight=None, groups=None, **settings):
    model = LocalStackingRegressor(random_state=0, **settings)
    return model.fit(X, y, pred_features=P, sample_weight=sample_weight, groups=groups)


def classifier(X, y, P, **settings):
    return LocalStackingClassifier(random_state=0, **settings).fit(X, y, pred_features=P)


def rmse(guess, y=Y_NEW):
    return np.sqrt(np.mean((guess - y) ** 2))


def held_out_rmse(model, y):
    held_out = model.held_out_predictions_["ensemble"]
    return rmse(held_out, y[held_out.index])


def labelled(rows, offsets=(0, 0, 0), seed=0):
    """X, classes, three overconfident models' probabilities, and the true ones."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    odds = np.column_stack([2 * np.sin(2 * X[:, 0]), 2 * X[:, 1], 0 * X[:, 2]])
    odds = odds[:, : len(offsets)] + offsets
    y = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    seen = odds[:, None] + random.normal(size=(rows, 3, len(offsets)))
    return X, y, softmax(2 * seen, axis=2), softmax(odds, axis=1)


def test_the_gaussian_process_finds_what_every_model_missed():
    X, y, _ = problem(300)
    model = regressor(X, y, X[:, 1:])
    assert rmse(model.predict(X_NEW, X_NEW[:, 1:])) < 1.15 * NOISE
    assert model.weights_["expert"] > 0.8
    assert model.column_weights_[2] < 0.3 * model.column_weights_[0]


@pytest.mark.parametrize("columns", [10, 300])
def test_on_noise_it_falls_back_and_its_held_out_score_says_so(columns):
    random = np.random.default_rng(0)
    X, y, P = random.normal(size=(1150, columns)), random.normal(size=1150), np.zeros((1150, 2))
    model = regressor(X[:150], y[:150], P[:150])
    assert rmse(model.predict(X[150:], P[150:]), y[150:]) < 1.02 * y[150:].std()
    assert held_out_rmse(model, y) > 0.98 * y[:150].std()


def test_near_copies_and_useless_or_wild_models_do_no_harm():
    def crowd(P, random):
        copies = np.repeat(P, 100, axis=1) + 1e-3 * random.normal(size=(len(P), 300))
        return np.column_stack([copies, random.normal(size=len(P)), 1e12 * P[:, 0], 0 * P[:, 0]])

    (X, y, P), random = problem(300), np.random.default_rng(2)
    crowded = regressor(X, y, crowd(P, random)).predict(X_NEW, crowd(P_NEW, random))
    assert rmse(crowded) < 1.01 * rmse(regressor(X, y, P).predict(X_NEW, P_NEW))


@pytest.mark.parametrize(("scale", "shift"), [(1, 50), (1000, 5e4), (0.1, 0)])
def test_models_in_other_units_are_still_used(scale, shift):
    X, y, P = problem(300)
    model = regressor(X[:, 2:], y, scale * P + shift)
    P_new = scale * P_NEW + shift
    assert rmse(model.predict(X_NEW[:, 2:], P_new)) < 1.2 * NOISE
    assert rmse(P_new @ model.linear_weights_ + model.intercept_) < 1.2 * NOISE


def test_a_deviance_is_never_asked_about_a_negative_count():
    X, y, P = problem(200)
    counts = np.random.default_rng(0).poisson(np.exp(y))
    model = regressor(X, counts, np.exp(P), loss="neg_mean_poisson_deviance", bounds=(1e-3, None))
    assert np.corrcoef(model.predict(X_NEW, np.exp(P_NEW)), np.exp(Y_NEW))[0, 1] > 0.8


@pytest.mark.parametrize(
    "cv", [RepeatedKFold(random_state=0), ShuffleSplit(60, test_size=0.3, random_state=0)]
)
def test_folds_may_hold_a_row_out_many_times(cv):
    model = regressor(*problem(200), cv=cv)
    assert len(model.held_out_predictions_) > 150
    assert rmse(model.predict(X_NEW, P_NEW)) < 1.15 * NOISE


@pytest.mark.parametrize("loss", ["mae", "huber", lambda y, guess: np.abs(y - guess).mean()])
def test_a_robust_loss_ignores_gross_errors(loss):
    X, y, P = problem(300)
    y[:9] = 1e4
    assert rmse(regressor(X, y, P, loss=loss).predict(X_NEW, P_NEW)) < 1.15 * NOISE


def pinball(y, guess):
    return np.maximum(0.8 * (y - guess), 0.2 * (guess - y)).mean()


@pytest.mark.parametrize(
    "settings", [{"loss": "quantile", "loss_params": {"tau": 0.8}}, {"loss": pinball}]
)
def test_an_asymmetric_loss_gives_its_quantile(settings):
    fits = [regressor(*problem(600, seed), **settings) for seed in (0, 2, 3)]
    assert np.mean([fit.predict(X_NEW, P_NEW) >= Y_NEW for fit in fits]) == pytest.approx(
        0.8, abs=0.03
    )


def test_a_quantile_widens_where_the_noise_does():
    X, _, _ = problem(1500)
    y = np.exp(0.5 * X[:, 0]) * np.random.default_rng(3).normal(size=1500)
    model = regressor(X, y, 0 * X, loss="quantile", loss_params={"tau": 0.9})
    calm, wild = model.predict([[-1.0, 0, 0], [1.0, 0, 0]], np.zeros((2, 3)))
    assert (calm, wild) == pytest.approx(1.28 * np.exp([-0.5, 0.5]), rel=0.25)


def test_the_delta_of_huber_is_in_the_units_of_y():
    X, y, P = problem(200)
    y = y + np.random.default_rng(0).exponential(size=200) ** 2
    plain, scaled = (
        regressor(X, unit * y, unit * P, loss="huber", loss_params={"delta": 0.5 * unit}).predict(
            X_NEW, unit * P_NEW
        )
        for unit in (1, 1000)
    )
    np.testing.assert_allclose(scaled / 1000, plain, atol=1e-5)
    wide = regressor(X, y, P, loss="huber", loss_params={"delta": 500}).predict(X_NEW, P_NEW)
    assert wide.mean() > plain.mean() + 0.5


def test_without_inputs_the_weights_follow_the_predictions():
    def halves(y, seed):
        spread = np.where(y[:, None] > 0, [0.05, 1], [1, 0.05])
        return y[:, None] + spread * np.random.default_rng(seed).normal(size=(len(y), 2))

    y, y_new = 3 * problem(1000)[1], 3 * Y_NEW
    model = LocalStackingRegressor(random_state=0).fit(halves(y, 5), y, as_predictions=True)
    P_new = halves(y_new, 6)
    assert rmse(model.predict(P_new), y_new) < 0.7 * rmse(P_new.mean(axis=1), y_new)


@pytest.mark.parametrize("cv", [None, GroupKFold(4), KFold(4, shuffle=True, random_state=0)])
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_row_never_learns_from_its_own_group(cv):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    X, y = random.normal(size=(60, 3))[groups], random.normal(size=60)[groups]
    X, y = X + 0.1 * random.normal(size=X.shape), y + 0.1 * random.normal(size=y.shape)
    assert held_out_rmse(regressor(X, y, 0 * X), y) < 0.7 * y.std()
    apart = regressor(X, y, 0 * X, groups=groups, cv=cv)
    assert held_out_rmse(apart, y) > 0.9 * y.std()


def test_in_time_order_the_future_is_not_seen():
    time = np.arange(400.0)[:, None]
    y = np.random.default_rng(0).normal(size=400).cumsum()
    ordered = regressor(time, y, 0 * time, cv=TimeSeriesSplit(4))
    assert ordered.held_out_predictions_.index.tolist() == list(range(80, 400))
    assert held_out_rmse(ordered, y) > 3 * held_out_rmse(regressor(time, y, 0 * time), y)


def test_rows_of_zero_weight_have_no_say():
    (X, y, P), weights = problem(200), np.tile([1.0, 2, 0, 1], 50)
    first, second = (
        regressor(X, np.where(weights > 0, y, junk), P, sample_weight=scale * weights)
        for junk, scale in ((5, 1), (-900, 1e-9))
    )
    np.testing.assert_allclose(first.predict(X_NEW, P_NEW), second.predict(X_NEW, P_NEW), atol=1e-6)


@pytest.mark.parametrize("offsets", [(0, 0), (0, 0, 0)])
def test_overconfident_models_come_out_calibrated(offsets):
    X_new, y_new, P_new, truth = labelled(3000, offsets, seed=1)
    shares = classifier(*labelled(600, offsets)[:3]).predict_proba(X_new, P_new)
    best, plain = log_loss(y_new, truth), log_loss(y_new, P_new.mean(axis=1))
    assert log_loss(y_new, shares) < (best + plain) / 2
    assert shares.max(axis=1).mean() == pytest.approx(np.mean(shares.argmax(1) == y_new), abs=0.04)


@pytest.mark.parametrize("classes", [2, 5])
def test_separable_classes_lose_no_more_than_under_a_near_perfect_model(classes):
    X = problem(900)[0]
    y = np.random.default_rng(0).integers(0, classes, 900)
    P = softmax(12 * np.eye(classes)[y], axis=1)[:, None]
    shares = classifier(X[:600], y[:600], P[:600]).predict_proba(X[600:], P[600:])
    assert log_loss(y[600:], shares) < 2 * log_loss(y[600:], P[600:, 0])


def test_the_order_of_classes_does_not_matter():
    X, y, P, _ = labelled(200)
    forward = classifier(X, y, P).predict_proba(X, P)
    backward = classifier(X, 2 - y, P[:, :, ::-1]).predict_proba(X, P[:, :, ::-1])
    np.testing.assert_allclose(backward[:, ::-1], forward, atol=1e-6)


@pytest.mark.parametrize("loss", ["log_loss", "roc_auc_ovr"])
def test_a_class_of_one_row_keeps_a_small_probability(loss):
    X, y, P, _ = labelled(200, (0, 0, -30))
    y[0] = 2
    rare = classifier(X, y, P, loss=loss).predict_proba(X[1:], P[1:])[:, 2]
    assert rare.min() > 1e-9
    assert rare.mean() < 0.02


def test_balanced_class_weights_find_more_of_a_rare_class():
    offsets = (0, -4)
    X_new, y_new, P_new, _ = labelled(3000, offsets, seed=1)
    plain, balanced = (
        classifier(*labelled(600, offsets)[:3], class_weight=weights).predict(X_new, P_new)
        for weights in (None, "balanced")
    )
    assert recall_score(y_new, balanced) > recall_score(y_new, plain) + 0.2


@pytest.mark.parametrize("loss", ["roc_auc", "mse", "zero_one", "hinge"])
def test_every_loss_of_classes_gives_probabilities_that_rank_well(loss):
    X_new, y_new, P_new, truth = labelled(2000, (0, 0), seed=1)
    shares = classifier(*labelled(200, (0, 0))[:3], loss=loss).predict_proba(X_new, P_new)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert roc_auc_score(y_new, shares[:, 1]) > roc_auc_score(y_new, truth[:, 1]) - 0.03


def test_the_classifier_follows_an_own_loss():
    def costly_misses(truth, shares):
        return ((truth - shares)[:, 1] ** 2 * (1 + 9 * truth[:, 1])).mean()

    X, y, P, _ = labelled(300, (0, 0))
    plain, wary = (classifier(X, y, P, loss=loss) for loss in ("mse", costly_misses))
    assert wary.predict_proba(X, P)[:, 1].mean() > plain.predict_proba(X, P)[:, 1].mean() + 0.15
