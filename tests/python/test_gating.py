"""A local stack trusts the right model for each row, and follows the deviances of counts."""

import numpy as np
import pandas as pd
import pytest
from helpers import MIX, all_answers, problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics

import mixcobra
from mixcobra import LocalStackingClassifier, LocalStackingRegressor
from mixcobra.core.losses import TweedieLoss

FITTED, NEW = slice(800), slice(800, None)


def specialists(by):
    """X, a signal that X does not show, three models' views of it, and each row's best model."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(2000, 3)), columns=list("abc"))
    shop, signal = random.integers(40, size=2000), 3 * random.normal(size=2000)
    best = np.digitize(X["a"] + X["b"], [-0.6, 0.6]) if by == "region" else shop % 3
    if by != "region":
        X["shop"] = shop if by == "number" else [f"shop {own}" for own in shop]
    noise = np.where(np.arange(3) == best[:, None], 0.3, 3) * random.normal(size=(2000, 3))
    return X, signal, signal[:, None] + noise, best


@pytest.mark.parametrize("by", ["region", "category", "number"])
def test_each_row_trusts_its_best_model(by, tmp_path):
    X, signal, P, best = specialists(by)
    y = signal + np.random.default_rng(1).normal(size=2000)
    model = LocalStackingRegressor(random_state=0).fit(
        X[FITTED], y[FITTED], pred_features=P[FITTED]
    )
    X, y, P, right = X[NEW], y[NEW], P[NEW], (np.arange(1200), best[NEW])
    rmse = metrics.root_mean_squared_error
    # A region's sharp edges are learned less exactly than a category's levels.
    bar = (1.25 if by == "region" else 1.1) * rmse(y, P[right])
    assert rmse(y, model.predict(X, P)) < bar < 0.8 * rmse(y, P.mean(axis=1))
    found = model.explain(X, pred_X=P)
    assert found.model_weights.to_numpy()[right].mean() > 0.7
    assert abs(found.expert_weights.mean()) < 0.1
    mixcobra.save_model(model, tmp_path / "model")
    stored = all_answers(mixcobra.load_model(tmp_path / "model"), X[:20], P[:20])
    for name, expected in all_answers(model, X[:20], P[:20]).items():
        assert_array_equal(stored[name], expected, name)


def test_a_classifier_trusts_each_rows_best_model():
    X, signal, odds, best = specialists("region")
    y, P = (np.random.default_rng(1).random(2000) < expit(signal)).astype(int), expit(odds)
    model = LocalStackingClassifier(random_state=0)
    model.fit(X[FITTED], y[FITTED], pred_features=P[FITTED])
    right = P[np.arange(2000), best][NEW]
    loss = metrics.log_loss(y[NEW], model.predict_proba(X[NEW], P[NEW]))
    assert loss < 1.1 * metrics.log_loss(y[NEW], right)
    weights = model.explain(X[NEW], pred_X=P[NEW]).model_weights.to_numpy()
    assert np.mean(weights.argmax(axis=1) == best[NEW]) > 0.75


def test_the_gate_obeys_max_models():
    X, y, P, best = specialists("region")
    model = LocalStackingRegressor(max_models=2, random_state=0)
    weights = model.fit(X[:400], y[:400], pred_features=P[:400]).explain(X, pred_X=P).model_weights
    assert len(model.used_models_) == 2
    for name in model.used_models_:
        assert weights[name][best == weights.columns.get_loc(name)].mean() > 0.7


def rates(rows, seed=0):
    """X, counts over exposures, the exposures, the true rates, and models that go negative."""
    X, _, logs = problem(rows, seed)
    random, rate = np.random.default_rng(seed + 50), np.exp(np.sin(2 * X[:, 0]) + X[:, 1] - 1)
    exposure, P = random.uniform(0.2, 3, rows), np.exp(logs - 1)
    P[:, 2] = 0.8 + 0.8 * X[:, 1]
    return X, random.poisson(rate * exposure) / exposure, exposure, rate, P


def test_poisson_means_are_positive_and_nearly_as_good_as_the_true_rates():
    (X, y, exposure, _, P), (X_new, y_new, weights, rate, P_new) = rates(500), rates(2000, 1)
    model = LocalStackingRegressor(loss="poisson", random_state=0)
    model.fit(X, y, pred_features=P, sample_weight=exposure)
    low, high = model.predict_interval(X_new, 0.9, P_new).T
    assert low.min() == 0
    assert np.mean((low <= y_new) & (y_new <= high)) > 0.87
    for rows in (slice(10), slice(10, 100), slice(0, 1)):
        means = model.predict(X_new, P_new)
        ours, least = (
            metrics.mean_poisson_deviance(y_new, own, sample_weight=weights)
            for own in (means, rate)
        )
        assert ours < 1.1 * least
        assert model.predict(1e3 * X_new[:9], -abs(P_new[:9])).min() > 0
        model.partial_fit(X_new[rows], y_new[rows], P_new[rows], sample_weight=weights[rows])


def test_a_row_counts_by_its_exposure():
    y, exposure = np.tile([1.0, 3.0], 200), np.tile([9.0, 1.0], 200)
    model = LocalStackingRegressor(loss="poisson", random_state=0)
    model.fit(np.full((400, 1), 2.0), y, as_predictions=True, sample_weight=exposure)
    assert model.predict([[2.0]]) == pytest.approx(1.2, rel=0.1)


@pytest.mark.parametrize("power", [1, 1 + 1e-9, 1.5, 2, 2.5, 3])
def test_the_deviance_is_scikit_learns(power):
    _, y, _, rate, _ = rates(200)
    y = y + 0.01 * (power >= 2)
    expected = metrics.mean_tweedie_deviance(y, rate, power=round(power, 3))
    assert TweedieLoss(power)(y, rate) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("loss", "power"),
    [
        ("neg_mean_poisson_deviance", 1),
        ("neg_mean_gamma_deviance", 2),
        ("gamma", 2),
        (metrics.make_scorer(metrics.d2_tweedie_score, power=1.3), 1.3),
    ],
)
def test_scorers_are_the_built_in_deviances(loss, power):
    X, y, _, _, P = rates(60)
    own, named = (
        LocalStackingRegressor(random_state=0, **settings).fit(X, y + 0.1, pred_features=P)
        for settings in ({"loss": loss}, {"loss": "tweedie", "loss_params": {"power": power}})
    )
    assert_allclose(own.predict(X, P), named.predict(X, P), rtol=0)


@pytest.mark.parametrize(
    ("model", "shift", "message"),
    [
        (LocalStackingRegressor(loss="poisson"), -0.5, "y must be 0 or more"),
        (LocalStackingRegressor(loss="gamma"), 0, "y must be positive"),
        (LocalStackingRegressor(loss="tweedie", loss_params={"power": 0.5}), 0, "from 1 to 3"),
        (LocalStackingRegressor(loss="poisson", half_life=50), 0, "without a half-life"),
        (MIX(loss="poisson"), 0, "use a local stack"),
        (LocalStackingClassifier(loss="poisson"), 0, "cannot tune a classifier"),
    ],
)
def test_what_a_deviance_cannot_do_is_refused(model, shift, message):
    X, y, *_ = rates(60)
    with pytest.raises(ValueError, match=message):
        model.fit(X, (y > 0) + shift)


def test_later_targets_and_all_zeros_are_refused_too():
    X, y, _, _, P = rates(60)
    model = LocalStackingRegressor(loss="poisson", random_state=0)
    with pytest.raises(ValueError, match="the mean of y must be positive"):
        model.fit(X, 0 * y, pred_features=P)
    with pytest.raises(ValueError, match="y must be 0 or more"):
        model.fit(X, y, pred_features=P).partial_fit(X[:1], [-1.0], P[:1])
