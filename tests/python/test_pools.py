"""The local stacks' default base models: their losses, their threads, and their held-out rows."""

import threading

import numpy as np
import pytest
from cases import STACK, small_defaults
from helpers import STACKS, outputs, problem, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold
from threadpoolctl import ThreadpoolController, threadpool_limits

from mixcobra.core.wrappers import StandardizedRegressor

X, Y, _ = problem(150)


def fitting_threads(monkeypatch, model):
    threads, fit = set(), StandardizedRegressor.fit

    def noted(self, *args):
        threads.add(threading.get_ident())
        return fit(self, *args)

    monkeypatch.setattr(StandardizedRegressor, "fit", noted)
    with threadpool_limits(3, "mixcobra"):
        model.fit(X, Y)
    return threads


def test_the_default_models_are_fitted_on_the_crates_threads(monkeypatch):
    model = small_defaults(STACK).set_params(extra_trees="drop")
    assert 1 < len(fitting_threads(monkeypatch, model)) <= 3


def test_a_users_model_keeps_the_fits_on_one_thread(monkeypatch):
    model = small_defaults(STACK).set_params(ridge=StandardizedRegressor(Ridge()))
    assert fitting_threads(monkeypatch, model) == {threading.get_ident()}


@pytest.mark.parametrize("kind", STACKS)
def test_the_number_of_threads_changes_nothing(kind):
    model, found, libraries = small_defaults(kind), [], ThreadpoolController()
    for threads in 1, 3:
        with threadpool_limits(threads):
            limits = libraries.info()
            found.append(outputs(model.fit(X, target_for(model, Y)), X))
            assert libraries.info() == limits
    assert_array_equal(*found)


def test_no_target_of_a_group_reaches_its_out_of_fold_predictions():
    model, groups = small_defaults(STACK, cross_fit=GroupKFold(3)), np.arange(len(Y)) % 3
    before, after = (
        model.fit(X, y, groups=groups).pred_l_ for y in (Y, np.where(groups == 0, -Y, Y))
    )
    assert_array_equal(before[groups == 0], after[groups == 0])
    assert (before[groups != 0] != after[groups != 0]).all()


def test_no_later_target_reaches_an_out_of_fold_prediction():
    model = small_defaults(STACK, half_life=1000)
    before, after = (model.fit(X, y).pred_l_ for y in (Y, np.r_[Y[:-20], -Y[-20:]]))
    assert_array_equal(before, after)


@pytest.mark.parametrize(("loss", "tau"), [("quantile", 0.9), ("mae", 0.5)])
def test_a_booster_aims_at_the_losss_quantile(loss, tau):
    y = Y + np.random.default_rng(0).exponential(size=len(Y)) ** 2 * 4
    model = small_defaults(STACK, loss=loss, loss_params={"tau": tau} if tau != 0.5 else None)
    booster = model.fit(X, y).named_estimators_.shallow_boosting
    assert_allclose(np.mean(y <= booster.predict(X)), tau, atol=0.05)


@pytest.mark.parametrize("drop_first", [False, True])
def test_a_users_objective_wins_over_the_losss(drop_first):
    model = small_defaults(STACK, loss="mae", cross_fit=2)
    if drop_first:
        model.set_params(extra_trees="drop")
    model.set_params(shallow_boosting__objective="l2").fit(X, Y)
    assert model.named_estimators_.shallow_boosting.estimator_.objective_ == "l2"


def test_a_fold_may_train_on_one_row():
    model = small_defaults(STACK, cross_fit=2).fit(X[:2], Y[:2])
    assert_allclose(model.pred_l_, np.tile(Y[1::-1, None], 4))


@pytest.mark.parametrize(
    ("loss", "params"), [("poisson", None), ("tweedie", {"power": 1.5}), ("tweedie", {"power": 3})]
)
def test_under_a_deviance_each_model_predicts_positive_rates_by_exposure(loss, params):
    # Short exposures have ten times the rate, so the unweighted mean is five times too large.
    exposure = np.where(np.arange(len(Y)) % 2, 0.01, 1.0)
    rate = np.exp(Y / 2) * np.where(exposure < 1, 10, 1)
    rate *= (X[:, 2] > -0.5) | (params == {"power": 3})
    model = small_defaults(STACK, loss=loss, loss_params=params, cross_fit=2)
    model.fit(X, rate, sample_weight=exposure)
    for member in model.estimators_:
        assert (member.predict(5 * X) > 0).all()
        assert_allclose(exposure @ member.predict(X), exposure @ rate, rtol=0.25)


def test_a_fold_may_have_no_claim():
    model = small_defaults(STACK, loss="poisson", cross_fit=2).fit(X, 1.0 * (Y.max() == Y))
    assert (model.pred_l_ > 0).all()
